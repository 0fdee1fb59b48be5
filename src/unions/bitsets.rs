//! Sets of states, with one bit for each. They lie in one arena, which is emptied when the states are merged.

use std::ops::{Not, Range};

/// The number of intersections that are remembered, each in the place that its operands hash to.
const REMEMBERED: usize = 1 << 10;

/// A bitset of the arena, or its complement. The last bit says which, so that negation costs nothing.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Bits(pub(super) u32);

impl Bits {
    pub const NONE: Bits = Bits(0);
    pub const ALL: Bits = Bits(1);

    /// What each stored word is to be xored with.
    #[inline(always)]
    fn flip(self) -> u64 {
        0_u64.wrapping_sub(u64::from(self.0 & 1))
    }
}

impl Not for Bits {
    type Output = Bits;

    #[inline(always)]
    fn not(self) -> Bits {
        Bits(self.0 ^ 1)
    }
}

/// The words of one bitset.
#[derive(Clone, Copy)]
pub struct Words<'a> {
    stored: &'a [u64],
    flip: u64,
}

impl Words<'_> {
    #[inline(always)]
    pub fn at(self, word: usize) -> u64 {
        self.stored[word] ^ self.flip
    }

    #[inline(always)]
    pub fn iter(self) -> impl Iterator<Item = u64> {
        self.stored.iter().map(move |word| word ^ self.flip)
    }
}

/// No bitset but the first is all zeros or all ones, so those are known by their handles.
#[derive(Default)]
pub struct Bitsets {
    words: Vec<u64>,
    /// The words of each bitset.
    width: usize,
    count: usize,
    intersections: Vec<[Bits; 3]>,
    /// The words that have been read.
    pub words_read: u64,
}

impl Bitsets {
    /// Forgets every bitset, and keeps the memory.
    pub fn reset(&mut self, states: usize) {
        (self.width, self.count, self.words_read) = (states.div_ceil(64), 0, 0);
        self.next().1.fill(0);
        self.count = 1;
        self.intersections.clear();
        self.intersections.resize(REMEMBERED, [Bits::NONE; 3]);
    }

    pub fn width(&self) -> usize {
        self.width
    }

    pub fn bytes(&self) -> usize {
        self.count * self.width * size_of::<u64>()
    }

    #[inline(always)]
    pub fn words(&self, bits: Bits) -> Words<'_> {
        words_in(&self.words, self.width, bits)
    }

    /// The bitsets so far, and the room for the next.
    #[inline(always)]
    fn next(&mut self) -> (&[u64], &mut [u64]) {
        let start = self.count * self.width;
        if self.words.len() < start + self.width {
            self.words.resize(start + self.width, 0);
        }
        let (earlier, later) = self.words.split_at_mut(start);
        (earlier, &mut later[..self.width])
    }

    /// Keeps what has been written to [`Bitsets::next`].
    #[inline(always)]
    fn keep(&mut self) -> Bits {
        self.count += 1;
        Bits(2 * (self.count as u32 - 1))
    }

    fn keep_unless_uniform(&mut self) -> Bits {
        let words = self.next().1;
        match words[0] {
            0 if words.iter().all(|&word| word == 0) => Bits::NONE,
            u64::MAX if words.iter().all(|&word| word == u64::MAX) => Bits::ALL,
            _ => self.keep(),
        }
    }

    /// The bitset that `fill` makes of words that start as zeros.
    pub fn build(&mut self, fill: impl FnOnce(&mut [u64])) -> Bits {
        let words = self.next().1;
        words.fill(0);
        fill(words);
        self.words_read += self.width as u64;
        self.keep_unless_uniform()
    }

    #[inline]
    pub fn and(&mut self, a: Bits, b: Bits) -> Bits {
        let (a, b) = (a.min(b), a.max(b));
        match a {
            Bits::NONE => a,
            Bits::ALL => b,
            _ if a == b => a,
            _ if a == !b => Bits::NONE,
            _ => self.recall_or_intersect(a, b),
        }
    }

    #[inline]
    pub fn or(&mut self, a: Bits, b: Bits) -> Bits {
        !self.and(!a, !b)
    }

    fn recall_or_intersect(&mut self, a: Bits, b: Bits) -> Bits {
        let place =
            (a.0.wrapping_mul(0x9e37_79b9).wrapping_add(b.0).wrapping_mul(0x85eb_ca6b) >> 16) as usize % REMEMBERED;
        if let [first, second, both] = self.intersections[place]
            && (first, second) == (a, b)
        {
            return both;
        }
        self.words_read += 32 + self.width as u64;
        let both = self.intersect(a, b);
        self.intersections[place] = [a, b, both];
        both
    }

    /// A result that is empty, or is one of the operands, takes no room. A few words mostly show that it is neither.
    fn intersect(&mut self, a: Bits, b: Bits) -> Bits {
        let (left, right) = (self.words(a), self.words(b));
        let (mut in_both, mut only_left, mut only_right) = (0, 0, 0);
        let is_new = left.stored.chunks(16).zip(right.stored.chunks(16)).any(|(ours, theirs)| {
            for (&our, &their) in ours.iter().zip(theirs) {
                let (our, their) = (our ^ left.flip, their ^ right.flip);
                in_both |= our & their;
                only_left |= our & !their;
                only_right |= their & !our;
            }
            in_both != 0 && only_left != 0 && only_right != 0
        });
        if !is_new {
            return match (in_both, only_left) {
                (0, _) => Bits::NONE,
                (_, 0) => a,
                _ => b,
            };
        }
        let width = self.width;
        let (earlier, both) = self.next();
        let pairs = words_in(earlier, width, a).iter().zip(words_in(earlier, width, b).iter());
        both.iter_mut().zip(pairs).for_each(|(both, (our, their))| *both = our & their);
        self.keep()
    }

    /// The union of `all`, with no room taken for partial results. It may reorder and shorten the list.
    pub fn any(&mut self, all: &mut Vec<Bits>) -> Bits {
        all.retain(|&bits| bits != Bits::NONE);
        match all[..] {
            [] => Bits::NONE,
            [only] => only,
            [a, b] => self.or(a, b),
            _ if all.contains(&Bits::ALL) => Bits::ALL,
            _ => {
                let width = self.width;
                self.words_read += ((8 + width) * all.len()) as u64;
                let (earlier, union) = self.next();
                union.fill(0);
                for &bits in all.iter() {
                    union
                        .iter_mut()
                        .zip(words_in(earlier, width, bits).iter())
                        .for_each(|(union, word)| *union |= word);
                }
                self.keep_unless_uniform()
            }
        }
    }

    /// Whether some state is in both.
    #[inline]
    pub fn meet(&self, a: Bits, b: Bits) -> bool {
        if a == Bits::NONE || b == Bits::NONE {
            return false;
        }
        let (left, right) = (self.words(a), self.words(b));
        let common = |(ours, theirs): (&[u64], &[u64])| {
            ours.iter().zip(theirs).fold(0, |common, (our, their)| common | (our ^ left.flip) & (their ^ right.flip))
        };
        left.at(0) & right.at(0) != 0
            || left.stored.chunks(16).zip(right.stored.chunks(16)).any(|pair| common(pair) != 0)
    }

    pub fn count(&self, bits: Bits) -> usize {
        self.words(bits).iter().map(|word| word.count_ones() as usize).sum()
    }

    /// Visits each word of the key of each state in `blocks` of 64, counted from the first. `planes` are the keys' bits.
    #[inline]
    pub fn for_each_key_word(&self, planes: &[Bits], blocks: Range<usize>, mut visit: impl FnMut(usize, usize, u64)) {
        for (word, planes) in planes.chunks(64).enumerate() {
            let planes: Vec<Words> = planes.iter().map(|&plane| self.words(plane)).collect();
            for block in blocks.clone() {
                let mut square = [0; 64];
                square.iter_mut().zip(&planes).for_each(|(row, plane)| *row = plane.at(block));
                transpose(&mut square);
                (64 * (block - blocks.start)..).zip(square).for_each(|(state, bits)| visit(state, word, bits));
            }
        }
    }

    /// Visits the states that are in both.
    #[inline]
    pub fn for_each(&self, a: Bits, b: Bits, mut visit: impl FnMut(usize)) {
        for (place, (our, their)) in self.words(a).iter().zip(self.words(b).iter()).enumerate() {
            ones(our & their).for_each(|bit| visit(64 * place + bit));
        }
    }
}

#[inline(always)]
fn words_in(arena: &[u64], width: usize, bits: Bits) -> Words<'_> {
    Words { stored: &arena[(bits.0 / 2) as usize * width..][..width], flip: bits.flip() }
}

/// The places of the bits that are set in `word`.
#[inline(always)]
pub fn ones(mut word: u64) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let bit = (word != 0).then(|| word.trailing_zeros() as usize);
        word &= word.wrapping_sub(1);
        bit
    })
}

/// Swaps bit `j` of word `i` with bit `i` of word `j` (Warren, Hacker's Delight, 7-3).
#[inline]
pub fn transpose(square: &mut [u64; 64]) {
    #[inline(always)]
    fn swap_blocks<const SIDE: usize>(square: &mut [u64; 64]) {
        let low_halves = u64::MAX / ((1 << SIDE) + 1);
        for block in square.chunks_exact_mut(2 * SIDE) {
            let (upper, lower) = block.split_at_mut(SIDE);
            for (upper, lower) in upper.iter_mut().zip(lower) {
                let differing = (*upper >> SIDE ^ *lower) & low_halves;
                *upper ^= differing << SIDE;
                *lower ^= differing;
            }
        }
    }
    swap_blocks::<32>(square);
    swap_blocks::<16>(square);
    swap_blocks::<8>(square);
    swap_blocks::<4>(square);
    swap_blocks::<2>(square);
    swap_blocks::<1>(square);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn transposing_swaps_rows_and_columns() {
        let before: [u64; 64] = std::array::from_fn(|row| (row as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15));
        let mut after = before;
        transpose(&mut after);
        for (row, column) in (0..64).flat_map(|row| (0..64).map(move |column| (row, column))) {
            assert_eq!(after[row] >> column & 1, before[column] >> row & 1);
        }
    }
}
