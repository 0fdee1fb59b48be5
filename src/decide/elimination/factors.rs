//! The elimination itself, and the two substitutions of a solve.

use std::array::from_fn;

use multiversion::multiversion;

use super::number::Number;
use super::pattern::{Pattern, Slot};
use super::vectors::add_lanes;

/// Loops that come nearer to 1 than this would last for a billion rounds, and count as endless.
const LEAST_ESCAPE: f64 = 1e-9;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Side {
    /// x(i) = b(i) + Σ M(i, j) x(j)
    Values,
    /// x(j) = b(j) + Σ x(i) M(i, j)
    Visits,
}

pub struct Factors<T> {
    /// For each entry, the sum over the paths through earlier places: from its earlier end to its later, and back.
    up: Vec<T>,
    down: Vec<T>,
    /// For each place that has been eliminated, the sum over any number of its loops through earlier places.
    stays: Vec<T>,
    /// The place at which elimination stopped, if it did, with the sum over its single loops.
    pub endless_loops: Option<(usize, T)>,
}

impl Factors<f64> {
    /// Whether no sum is so great that it could bring back one that has underflowed.
    pub fn is_moderate(&self) -> bool {
        let are_moderate = |sums: &[f64]| sums.iter().fold(true, |all, &sum| all & (sum < 1e30));
        are_moderate(&self.up) && are_moderate(&self.down) && self.endless_loops.is_none_or(|(_, sum)| sum < 1e30)
    }
}

impl<T: Number> Factors<T> {
    /// For the weights of the pattern's `moves`.
    ///
    /// A Markov chain gives its `leaks` too, by place. A node's chance of escape is then the sum of what leaves it, and not
    /// 1 less its loops, so a chain that almost never leaks keeps its digits (Grassmann, Taksar and Heyman 1985).
    pub fn of(pattern: &Pattern, moves: impl Iterator<Item = T>, leaks: Option<Vec<T>>) -> Factors<T> {
        let entries = pattern.later.items().len();
        let mut factors = Factors {
            up: vec![T::ZERO; entries],
            down: vec![T::ZERO; entries],
            stays: Vec::with_capacity(pattern.size()),
            endless_loops: None,
        };
        let leaks_out = leaks.is_some();
        let mut rests = leaks.unwrap_or_else(|| vec![T::ZERO; pattern.size()]);
        for (slot, weight) in pattern.slots.iter().zip(moves) {
            let sum = match *slot {
                Slot::Up(entry) => &mut factors.up[entry as usize],
                Slot::Down(entry) => &mut factors.down[entry as usize],
                Slot::Loop(_) if leaks_out => continue,
                Slot::Loop(place) => &mut rests[place as usize],
            };
            *sum = *sum + weight;
        }
        eliminate(pattern, &mut factors, &mut rests, leaks_out);
        factors
    }

    /// Multiplies each lane of `vectors`, which are by place, by G for the values or by its transpose for the visits.
    pub fn solve<const N: usize>(&self, pattern: &Pattern, side: Side, vectors: &mut [[T; N]]) {
        let entries = if side == Side::Values { &self.down } else { &self.up };
        scatter(pattern, entries, &self.stays, vectors);
        self.substitute_back(pattern, side, vectors);
    }

    /// The second half of [`Factors::solve`], over the places that have been eliminated.
    pub fn substitute_back<const N: usize>(&self, pattern: &Pattern, side: Side, vectors: &mut [[T; N]]) {
        let entries = if side == Side::Values { &self.up } else { &self.down };
        gather(pattern, entries, &self.stays, vectors);
    }
}

/// An earlier place, as a way from a later one to those beyond and back.
struct Detour<T> {
    /// The first of its entries with those beyond.
    start: usize,
    /// The sums over the paths from the later place to it, and from it to the later place.
    sums: [T; 2],
}

/// Each place in turn takes in the paths through the earlier ones. `rests` has the leak of each, or else its loops.
#[multiversion(targets("x86_64+avx512f+avx512dq+avx512vl", "x86_64+avx2"))]
fn eliminate<T: Number>(pattern: &Pattern, factors: &mut Factors<T>, rests: &mut [T], leaks_out: bool) {
    let Factors { up, down, stays, endless_loops } = factors;
    let later = pattern.later.items();
    let mut added = vec![[T::ZERO; 2]; pattern.size()];
    let (mut detours, mut dense) = (Vec::new(), [Vec::new(), Vec::new()]);
    for place in 0..pattern.size() {
        let mut rest = rests[place];
        for supernode in &pattern.earlier[place] {
            let beyond = supernode.beyond as usize;
            detours.clear();
            let earlier = supernode.places.start as usize..supernode.places.end as usize;
            let each = pattern.later.ends(earlier.clone()).zip(&stays[earlier.clone()]).zip(&rests[earlier]);
            detours.extend(each.map(|((end, &stay), &leak)| {
                let start = end - beyond;
                let (leaving, back) = (down[start - 1] * stay, up[start - 1]);
                rest = rest + leaving * if leaks_out { leak } else { back };
                Detour { start, sums: [leaving, back * stay] }
            }));
            let others = &later[detours[0].start..][..beyond];
            let mut add = |factors: [T; 2], ups: &[T], downs: &[T]| {
                for ((&other, &up), &down) in others.iter().zip(ups).zip(downs) {
                    let sums = &mut added[other as usize];
                    *sums = [sums[0] + factors[0] * up, sums[1] + factors[1] * down];
                }
            };
            if let [Detour { start, sums }] = detours[..] {
                add(sums, &up[start..], &down[start..]);
                continue;
            }
            for (side, (entries, sums)) in [&**up, &**down].into_iter().zip(&mut dense).enumerate() {
                sums.resize(sums.len().max(beyond), T::ZERO);
                let sums = &mut sums[..beyond];
                match beyond {
                    0 => {}
                    1 => add_detours::<T, 1>(&detours, side, entries, sums),
                    2..4 => add_detours::<T, 2>(&detours, side, entries, sums),
                    4..8 => add_detours::<T, 4>(&detours, side, entries, sums),
                    8..16 => add_detours::<T, 8>(&detours, side, entries, sums),
                    16..64 => add_detours::<T, 16>(&detours, side, entries, sums),
                    _ => add_detours::<T, 32>(&detours, side, entries, sums),
                }
            }
            add([T::of(1.0); 2], &dense[0], &dense[1]);
        }
        rests[place] = rest;
        let mut onward = T::ZERO;
        let own = pattern.entries_of(place);
        for ((&other, up), down) in later[own.clone()].iter().zip(&mut up[own.clone()]).zip(&mut down[own]) {
            let sums = std::mem::replace(&mut added[other as usize], [T::ZERO; 2]);
            (*up, *down) = (*up + sums[0], *down + sums[1]);
            onward = onward + *up;
        }
        let escape = if leaks_out { (rest + onward).plain() } else { 1.0 - rest.plain() };
        if !leaks_out && (escape.is_nan() || escape < LEAST_ESCAPE) {
            *endless_loops = Some((place, rest));
            return;
        }
        stays.push(T::of(escape.recip()));
    }
}

/// Sets `sums` to the paths by way of `detours` in one direction, in strips of `N`. The last may overlap the one before.
#[inline(always)]
fn add_detours<T: Number, const N: usize>(detours: &[Detour<T>], side: usize, entries: &[T], sums: &mut [T]) {
    let last = sums.len() - N;
    for first in (0..sums.len()).step_by(N).map(|first| first.min(last)) {
        let mut held = [T::ZERO; N];
        for detour in detours {
            let Some(terms) = entries[detour.start + first..].first_chunk() else { break };
            add_lanes(detour.sums[side], terms, &mut held);
        }
        sums[first..first + N].copy_from_slice(&held);
    }
}

/// Forward substitution. Few places are reached from a few sources, and the rest are passed over.
#[multiversion(targets("x86_64+avx512f+avx512dq+avx512vl", "x86_64+avx2"))]
fn scatter<T: Number, const N: usize>(pattern: &Pattern, entries: &[T], stays: &[T], vectors: &mut [[T; N]]) {
    for (place, &stay) in stays.iter().enumerate() {
        if vectors[place].iter().fold(true, |all, number| all & number.is_zero()) {
            continue;
        }
        let found: [T; N] = from_fn(|lane| stay * vectors[place][lane]);
        vectors[place] = found;
        for (&other, &entry) in pattern.later[place].iter().zip(&entries[pattern.entries_of(place)]) {
            add_lanes(entry, &found, &mut vectors[other as usize]);
        }
    }
}

#[multiversion(targets("x86_64+avx512f+avx512dq+avx512vl", "x86_64+avx2"))]
fn gather<T: Number, const N: usize>(pattern: &Pattern, entries: &[T], stays: &[T], vectors: &mut [[T; N]]) {
    for (place, &stay) in stays.iter().enumerate().rev() {
        let (others, entries) = (&pattern.later[place], &entries[pattern.entries_of(place)]);
        // Two sums in turn do not wait for each other. The nearest place has only just been found, so it comes last.
        let (mut sums, mut odd_sums) = ([T::ZERO; N], [T::ZERO; N]);
        let ((other, pairs_of_others), (entry, pairs_of_entries)) = (others.as_rchunks(), entries.as_rchunks());
        for (&[other, odd_other], &[entry, odd_entry]) in pairs_of_others.iter().zip(pairs_of_entries).rev() {
            add_lanes(odd_entry, &vectors[odd_other as usize], &mut odd_sums);
            add_lanes(entry, &vectors[other as usize], &mut sums);
        }
        if let ([other], [entry]) = (other, entry) {
            add_lanes(*entry, &vectors[*other as usize], &mut odd_sums);
        }
        sums = from_fn(|lane| sums[lane] + odd_sums[lane]);
        add_lanes(stay, &sums, &mut vectors[place]);
    }
}
