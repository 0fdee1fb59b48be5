//! Merging by key: each live run becomes a record of its key and its weight, and records with equal keys are summed.
//!
//! The records are sorted by a few bits of their hashes, into partitions whose tables fit the cache. The chunks and the
//! partitions depend on the runs alone, and are taken in order, so any number of threads gives the same bits.

use std::ops::Range;

use hashbrown::HashTable;

use crate::infer::history::{Goal, Node, Share, Transition};
use crate::infer::workers::Workers;
use crate::math::Scaled;
use crate::unions::{Attempt, Bits, Field, GiveUp, Mask, Masks, ones, transpose};

/// About how many records a chunk of states makes, and how many a partition takes.
const CHUNK: usize = 1 << 14;
const PARTITION: usize = 1 << 13;
const MOST_PARTITIONS: usize = 1 << 8;
/// To set so many bits one by one costs more than to transpose a square of them.
const TRANSPOSED_BITS: usize = 256;
/// A record is its key, and then two words for its weight and the state that it came from.
const TRAILER: usize = 2;
/// The lengths of record that there is code for.
const LENGTHS: [usize; 7] = [3, 4, 5, 6, 10, 18, 66];

/// The runs of an evaluation, as they are to be merged.
pub struct Runs<'a> {
    pub masks: &'a Masks,
    /// For each bit of a key, the runs in which it is set.
    pub planes: &'a [Mask],
    /// Its first so many bits say what a run's future is, and the next so many what else it has predicted or drawn.
    pub state_bits: usize,
    pub history_bits: usize,
    /// The bits that the predictions depend on. It is empty if there are none.
    pub predicted: &'a [u64],
    /// A run's weight is its state's, times the factor that each of these fields picks.
    pub weights: &'a [Scaled],
    pub factors: &'a [(Field, Vec<Scaled>)],
    pub goal: Goal,
    pub keeps_edges: bool,
}

/// The memory of the records, to lend to the next merge.
pub type Buffers = Vec<Vec<u64>>;

/// The records of some states, by partition.
struct Chunk {
    records: Vec<u64>,
    /// The number of the first record of each partition, and of the end.
    starts: Vec<usize>,
}

/// The sums of one partition.
#[derive(Default)]
pub struct Partition {
    /// Of the new states.
    pub keys: Vec<u64>,
    pub weights: Vec<Scaled>,
    /// The bits of each combination of predictions. A filter has the sum of its runs' weights too, and of their squares.
    pub combinations: Vec<u64>,
    pub masses: Vec<[Scaled; 2]>,
    /// For each record, the numbers of its state and its combination here.
    targets: Vec<[u32; 2]>,
    /// For the best run, the records that stand in place of those in the chunks.
    winners: Option<Vec<u64>>,
}

pub struct Sums {
    pub partitions: Vec<Partition>,
    chunks: Vec<Chunk>,
    length: usize,
}

/// How the keys of a branch differ from those of the root.
struct Patch<const N: usize> {
    kept: [u64; N],
    set: [u64; N],
    /// The bits that depend on the state, each with the states in which it is set.
    varying: Vec<(usize, Bits)>,
}

impl Runs<'_> {
    /// The words of a state's key.
    pub fn state_words(&self) -> usize {
        self.state_bits.div_ceil(64).max(1)
    }

    pub fn record_length(&self) -> Attempt<usize> {
        LENGTHS.into_iter().find(|length| 64 * (length - TRAILER) >= self.planes.len()).ok_or(GiveUp)
    }

    /// There are `count` live runs.
    pub fn sum(&self, workers: &Workers, count: usize, buffers: &mut Buffers) -> Attempt<Sums> {
        Ok(match self.record_length()? {
            3 => self.sum_records::<3>(workers, count, buffers),
            4 => self.sum_records::<4>(workers, count, buffers),
            5 => self.sum_records::<5>(workers, count, buffers),
            6 => self.sum_records::<6>(workers, count, buffers),
            10 => self.sum_records::<10>(workers, count, buffers),
            18 => self.sum_records::<18>(workers, count, buffers),
            _ => self.sum_records::<66>(workers, count, buffers),
        })
    }

    fn sum_records<const N: usize>(&self, workers: &Workers, count: usize, buffers: &mut Buffers) -> Sums {
        let (patches, width) = (self.patches::<N>(), self.masks.bitsets.width());
        let partitions = (count / PARTITION).next_power_of_two().min(MOST_PARTITIONS);
        let step = width.div_ceil(count.div_ceil(CHUNK).max(1));
        let tasks =
            (0..width).step_by(step).map(|start| (start..width.min(start + step), buffers.pop().unwrap_or_default()));
        let chunks = workers.map(tasks.collect(), |(blocks, buffer)| {
            self.partitioned(&self.records(blocks, &patches), partitions, buffer)
        });
        let partitions = workers.map((0..partitions).collect(), |number| {
            let slices: Vec<&[[u64; N]]> =
                chunks.iter().map(|chunk| chunk.partition(number, N).as_chunks().0).collect();
            if self.goal != Goal::BestRun {
                return self.sum_partition(&slices);
            }
            let winners = self.winners(&slices);
            Partition { winners: Some(winners.as_flattened().to_vec()), ..self.sum_partition(&[&winners]) }
        });
        Sums { partitions, chunks, length: N }
    }

    fn patches<const N: usize>(&self) -> Vec<Patch<N>> {
        let unpatched = |_| Patch { kept: [u64::MAX; N], set: [0; N], varying: Vec::new() };
        let mut patches: Vec<Patch<N>> = self.masks.alive().iter().map(unpatched).collect();
        for (place, &plane) in self.planes.iter().enumerate() {
            for exception in self.masks.exceptions(plane) {
                let (patch, bit) = (&mut patches[exception.branch as usize], 1 << (place % 64));
                patch.kept[place / 64] &= !bit;
                match exception.bits {
                    Bits::NONE => {}
                    Bits::ALL => patch.set[place / 64] |= bit,
                    bits => patch.varying.push((place, bits)),
                }
            }
        }
        patches
    }

    /// The keys in the root of the states in `blocks`, which have 64 each.
    fn root_keys<const N: usize>(&self, blocks: Range<usize>) -> Vec<[u64; N]> {
        let mut keys = vec![[0; N]; 64 * blocks.len()];
        let planes: Vec<Bits> = self.planes.iter().map(|&plane| self.masks.common(plane)).collect();
        self.masks.bitsets.for_each_key_word(&planes, blocks, |state, word, bits| keys[state][word] = bits);
        keys
    }

    fn records<const N: usize>(&self, blocks: Range<usize>, patches: &[Patch<N>]) -> Vec<[u64; N]> {
        let (bitsets, keys) = (&self.masks.bitsets, self.root_keys::<N>(blocks.clone()));
        let mut records = Vec::with_capacity((CHUNK + CHUNK / 4).min(keys.len() * patches.len()));
        for (&alive, patch) in self.masks.alive().iter().zip(patches).filter(|branch| *branch.0 != Bits::NONE) {
            let alive = bitsets.words(alive);
            for (block, keys) in blocks.clone().zip(keys.as_chunks::<64>().0).filter(|own| alive.at(own.0) != 0) {
                let (states, first) = (alive.at(block), records.len());
                records.extend(ones(states).map(|bit| {
                    let mut record: [u64; N] =
                        std::array::from_fn(|word| keys[bit % 64][word] & patch.kept[word] | patch.set[word]);
                    record[N - 1] = (64 * block + bit) as u64;
                    record
                }));
                for planes in patch.varying.chunk_by(|a, b| a.0 / 64 == b.0 / 64) {
                    let planes = planes.iter().map(|&(place, bits)| (place, bitsets.words(bits).at(block) & states));
                    set_bits(&mut records[first..], planes);
                }
                for record in &mut records[first..] {
                    let mut weight = self.weights[record[N - 1] as usize];
                    self.factors.iter().for_each(|(field, factors)| weight *= factors[field.read(record)]);
                    set_weight(record, weight);
                }
            }
        }
        records
    }

    /// A counting sort of `records` into `buffer`.
    fn partitioned<const N: usize>(&self, records: &[[u64; N]], partitions: usize, mut buffer: Vec<u64>) -> Chunk {
        let future = first_bits::<N>(self.state_bits);
        let numbers: Vec<u8> =
            records.iter().map(|own| ((hash(&masked(own, &future)) >> 32) as usize & (partitions - 1)) as u8).collect();
        let mut starts = vec![0; partitions + 1];
        numbers.iter().for_each(|&number| starts[usize::from(number) + 1] += 1);
        (0..partitions).for_each(|number| starts[number + 1] += starts[number]);
        buffer.resize(buffer.len().max(N * records.len()), 0);
        let (sorted, mut next) = (buffer.as_chunks_mut::<N>().0, starts.clone());
        for (record, number) in records.iter().zip(numbers) {
            sorted[next[usize::from(number)]] = *record;
            next[usize::from(number)] += 1;
        }
        Chunk { records: buffer, starts }
    }

    fn sum_partition<const N: usize>(&self, slices: &[&[[u64; N]]]) -> Partition {
        let count: usize = slices.iter().map(|slice| slice.len()).sum();
        let mut states = Numbering::new(first_bits::<N>(self.state_bits), count.min(4 * PARTITION));
        let mut combinations =
            Numbering::<N>::new(std::array::from_fn(|word| self.predicted.get(word).copied().unwrap_or(0)), 0);
        let mut sums = Partition::default();
        sums.targets.reserve_exact(if self.keeps_edges { count } else { 0 });
        for record in slices.iter().copied().flatten() {
            let (state, weight) = (states.number(record), weight_of(record));
            match sums.weights.get_mut(state) {
                Some(sum) => *sum += weight,
                None => sums.weights.push(weight),
            }
            let combination = if self.predicted.is_empty() { 0 } else { combinations.number(record) };
            if self.keeps_edges {
                sums.targets.push([state as u32, combination as u32]);
            } else if !self.predicted.is_empty() {
                sums.masses.resize(combinations.keys.len(), [Scaled::ZERO; 2]);
                let [mass, squares] = &mut sums.masses[combination];
                *mass += weight;
                *squares += weight * weight;
            }
        }
        sums.keys = states.flattened(self.state_words());
        sums.combinations = combinations.flattened(self.predicted.len());
        sums
    }

    /// The heaviest way into each state. Equal outcomes of one draw are one way, so their weights are summed first.
    fn winners<const N: usize>(&self, slices: &[&[[u64; N]]]) -> Vec<[u64; N]> {
        let mut whole_way = first_bits::<N>(self.state_bits + self.history_bits);
        whole_way[N - 1] = u64::from(u32::MAX);
        let ways = reduce(slices.iter().copied().flatten(), whole_way, |way, same| {
            set_weight(way, weight_of(way) + weight_of(same));
        });
        reduce(ways.iter(), first_bits(self.state_bits), |winner, other| {
            if weight_of(other) > weight_of(winner) {
                *winner = *other;
            }
        })
    }
}

/// Sets bits of one word in the `records` of a block of states. Each of `planes` is a bit, with the states that have it.
#[inline(always)]
fn set_bits<const N: usize>(records: &mut [[u64; N]], planes: impl ExactSizeIterator<Item = (usize, u64)>) {
    if planes.len() * records.len() < TRANSPOSED_BITS {
        for (place, states) in planes.filter(|plane| plane.1 != 0) {
            for record in &mut *records {
                record[place / 64] |= (states >> (record[N - 1] % 64) & 1) << (place % 64);
            }
        }
        return;
    }
    let (mut square, mut word) = ([0; 64], 0);
    for (place, states) in planes {
        (square[place % 64], word) = (states, place / 64);
    }
    transpose(&mut square);
    records.iter_mut().for_each(|record| record[word] |= square[record[N - 1] as usize % 64]);
}

/// One record for each value of the bits in `mask`: the first, with the others merged into it.
fn reduce<'r, const N: usize>(
    records: impl Iterator<Item = &'r [u64; N]>,
    mask: [u64; N],
    merge: impl Fn(&mut [u64; N], &[u64; N]),
) -> Vec<[u64; N]> {
    let (mut numbering, mut reduced) = (Numbering::new(mask, 0), Vec::new());
    for record in records {
        match reduced.get_mut(numbering.number(record)) {
            Some(first) => merge(first, record),
            None => reduced.push(*record),
        }
    }
    reduced
}

impl Chunk {
    fn partition(&self, number: usize, length: usize) -> &[u64] {
        &self.records[self.starts[number] * length..self.starts[number + 1] * length]
    }
}

impl Sums {
    /// The edges of a partition into the states that have `children`, from the states that have `parents` as their nodes.
    ///
    /// `combinations` has the number of each of the partition's own.
    pub fn edges(
        &self,
        number: usize,
        parents: &[Node],
        children: &[Option<Node>],
        combinations: &[u32],
    ) -> Vec<Transition> {
        let partition = &self.partitions[number];
        let slices = match &partition.winners {
            Some(winners) => vec![&winners[..]],
            None => self.chunks.iter().map(|chunk| chunk.partition(number, self.length)).collect(),
        };
        let kept = partition.targets.iter().filter(|target| children[target[0] as usize].is_some()).count();
        let (mut edges, mut targets) = (Vec::with_capacity(kept), partition.targets.iter());
        for slice in slices {
            for (record, &[state, combination]) in slice.chunks_exact(self.length).zip(targets.by_ref()) {
                if let Some(child) = children[state as usize] {
                    edges.push(Transition {
                        parent: parents[record[self.length - 1] as u32 as usize],
                        child,
                        combination: combinations.get(combination as usize).copied().unwrap_or(0),
                        share: Share::of(weight_of(record) / partition.weights[state as usize]),
                    });
                }
            }
        }
        edges
    }

    pub fn give_back(self, buffers: &mut Buffers) {
        buffers.extend(self.chunks.into_iter().rev().map(|chunk| chunk.records));
    }
}

/// Numbers the values of some bits of a record, as they are first met.
struct Numbering<const N: usize> {
    mask: [u64; N],
    keys: Vec<[u64; N]>,
    numbers: HashTable<u32>,
}

impl<const N: usize> Numbering<N> {
    fn new(mask: [u64; N], capacity: usize) -> Self {
        Numbering { mask, keys: Vec::with_capacity(capacity), numbers: HashTable::with_capacity(capacity) }
    }

    #[inline(always)]
    fn number(&mut self, record: &[u64; N]) -> usize {
        let (key, keys) = (masked(record, &self.mask), &mut self.keys);
        let is_equal = |&number: &u32| keys[number as usize].iter().zip(&key).fold(0, |odd, (a, b)| odd | a ^ b) == 0;
        if let Some(&number) = self.numbers.find(hash(&key), is_equal) {
            return number as usize;
        }
        self.numbers.insert_unique(hash(&key), keys.len() as u32, |&number| hash(&keys[number as usize]));
        keys.push(key);
        keys.len() - 1
    }

    /// The first so many `words` of each key.
    fn flattened(&self, words: usize) -> Vec<u64> {
        let mut flattened = Vec::with_capacity(words * self.keys.len());
        self.keys.iter().for_each(|key| flattened.extend(key.iter().take(words)));
        flattened
    }
}

fn first_bits<const N: usize>(count: usize) -> [u64; N] {
    std::array::from_fn(|word| !u64::MAX.unbounded_shl(count.saturating_sub(64 * word) as u32))
}

#[inline(always)]
fn masked<const N: usize>(record: &[u64; N], mask: &[u64; N]) -> [u64; N] {
    std::array::from_fn(|word| record[word] & mask[word])
}

#[inline(always)]
fn hash<const N: usize>(key: &[u64; N]) -> u64 {
    let mix = |hash: u64, word: u64| {
        let product = u128::from(hash ^ word) * 0x9e37_79b9_7f4a_7c15;
        product as u64 ^ (product >> 64) as u64
    };
    let start = 0x243f_6a88_85a3_08d3_u64.wrapping_add(key[N - 1] << 20);
    key[..N - TRAILER].iter().copied().fold(start, mix)
}

#[inline(always)]
fn weight_of(record: &[u64]) -> Scaled {
    Scaled { scale: (record[record.len() - 1] >> 32) as i32, fraction: f64::from_bits(record[record.len() - 2]) }
}

#[inline(always)]
fn set_weight<const N: usize>(record: &mut [u64; N], weight: Scaled) {
    record[N - 2] = weight.fraction.to_bits();
    record[N - 1] = u64::from(record[N - 1] as u32) | u64::from(weight.scale as u32) << 32;
}
