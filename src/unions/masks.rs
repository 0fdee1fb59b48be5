//! Sets of runs.
//!
//! A run is a state and a *branch*: the outcome of the one draw that the state has made since the last merge. The states
//! that have made none are in the root branch. So a draw copies no state. A mask has one bitset for the root and most
//! other branches, and lists those where it differs, so code after a draw is evaluated once for all its outcomes.

use std::ops::{Not, Range};

use super::bitsets::{Bits, Bitsets};

/// The bit of a mask that has exceptions, and that of one which is a single state.
const BRANCHED: u32 = 1 << 31;
const SINGLE: u32 = 1 << 30;
const ROOT: usize = 0;

/// The handle of a [`Bits`] that holds in every branch, unless it has one of the bits above.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Mask(u32);

impl Mask {
    pub const NONE: Mask = Mask::of(Bits::NONE);
    pub const ALL: Mask = Mask::of(Bits::ALL);

    #[inline(always)]
    pub const fn of(bits: Bits) -> Mask {
        Mask(bits.0)
    }

    /// One state, with no bitset yet. It is only for [`Masks::any`], or to be met with [`Mask::ALL`].
    pub fn single(state: usize) -> Mask {
        Mask(SINGLE | state as u32)
    }

    pub fn is_single(self) -> bool {
        self.0 & SINGLE != 0
    }

    /// Its bitset, if it has no exceptions.
    #[inline(always)]
    pub fn plain(self) -> Option<Bits> {
        (self.0 & BRANCHED == 0).then_some(Bits(self.0))
    }
}

impl Not for Mask {
    type Output = Mask;

    #[inline(always)]
    fn not(self) -> Mask {
        debug_assert!(!self.is_single());
        Mask(self.0 ^ 1)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub struct Exception {
    pub branch: u32,
    pub bits: Bits,
}

/// A mask with its exceptions found. They are in the order of their branches.
#[derive(Clone)]
struct Opened {
    common: Bits,
    exceptions: Range<usize>,
    /// 1 if each of those is to be negated.
    negated: u32,
}

#[derive(Default)]
pub struct Masks {
    pub bitsets: Bitsets,
    branched: Vec<(Bits, Range<u32>)>,
    exceptions: Vec<Exception>,
    /// The states that are alive in each branch, and in any.
    alive: Vec<Bits>,
    alive_anywhere: Bits,
    /// Scratch space.
    operands: Vec<Bits>,
    excepted: Vec<(Exception, usize)>,
    /// The exceptions and branches that have been looked at.
    visits: u64,
}

impl Masks {
    /// Starts again, with so many states, all in the root branch.
    pub fn reset(&mut self, states: usize) {
        self.bitsets.reset(states);
        self.branched.clear();
        self.exceptions.clear();
        self.alive_anywhere = self.bitsets.build(|words| {
            words.fill(u64::MAX);
            words[words.len() - 1] >>= 64 * words.len() - states;
        });
        self.alive.clear();
        self.alive.push(self.alive_anywhere);
        self.visits = 0;
    }

    /// What has been done since then, in about nanoseconds.
    pub fn work(&self) -> u64 {
        self.bitsets.words_read / 2 + 4 * self.visits
    }

    pub fn bytes(&self) -> usize {
        self.bitsets.bytes() + size_of_val(&self.exceptions[..]) + size_of_val(&self.branched[..])
    }

    /// The states that are alive in each branch.
    pub fn alive(&self) -> &[Bits] {
        &self.alive
    }

    pub fn alive_anywhere(&self) -> Bits {
        self.alive_anywhere
    }

    #[inline(always)]
    fn open(&self, mask: Mask) -> Opened {
        if let Some(common) = mask.plain() {
            return Opened { common, exceptions: 0..0, negated: 0 };
        }
        let (common, exceptions) = &self.branched[(mask.0 & !BRANCHED) as usize / 2];
        let negated = mask.0 & 1;
        Opened {
            common: Bits(common.0 ^ negated),
            exceptions: exceptions.start as usize..exceptions.end as usize,
            negated,
        }
    }

    #[inline(always)]
    fn exception(&self, opened: &Opened, place: usize) -> Exception {
        let Exception { branch, bits } = self.exceptions[place];
        Exception { branch, bits: Bits(bits.0 ^ opened.negated) }
    }

    /// The states of `mask` in the root, and in each branch that is no exception.
    pub fn common(&self, mask: Mask) -> Bits {
        self.open(mask).common
    }

    pub fn exceptions(&self, mask: Mask) -> impl Iterator<Item = Exception> {
        let opened = self.open(mask);
        opened.exceptions.clone().map(move |place| self.exception(&opened, place))
    }

    /// The mask with the exceptions from `first` on.
    #[inline]
    fn close(&mut self, common: Bits, first: usize) -> Mask {
        if first == self.exceptions.len() {
            return Mask::of(common);
        }
        self.branched.push((common, first as u32..self.exceptions.len() as u32));
        Mask(BRANCHED | (self.branched.len() as u32 - 1) << 1)
    }

    #[inline]
    pub fn and(&mut self, a: Mask, b: Mask) -> Mask {
        match (a.plain(), b.plain()) {
            (Some(a), Some(b)) => Mask::of(self.bitsets.and(a, b)),
            _ if a == Mask::ALL || a == b => b,
            _ if b == Mask::ALL => a,
            _ if a == Mask::NONE || b == Mask::NONE || a == !b => Mask::NONE,
            _ => self.and_by_branch(a, b),
        }
    }

    #[inline]
    pub fn or(&mut self, a: Mask, b: Mask) -> Mask {
        !self.and(!a, !b)
    }

    /// The runs that are in both or in neither.
    pub fn agreeing(&mut self, a: Mask, b: Mask) -> Mask {
        let (both, neither) = (self.and(a, b), self.and(!a, !b));
        self.or(both, neither)
    }

    fn and_by_branch(&mut self, a: Mask, b: Mask) -> Mask {
        let (mut left, mut right) = (self.open(a), self.open(b));
        let (common, first) = (self.bitsets.and(left.common, right.common), self.exceptions.len());
        self.visits += (4 + left.exceptions.len() + right.exceptions.len()) as u64;
        loop {
            let next = |side: &Opened| side.exceptions.clone().next().map_or(u32::MAX, |at| self.exceptions[at].branch);
            let (on_left, on_right) = (next(&left), next(&right));
            let branch = on_left.min(on_right);
            if branch == u32::MAX {
                return self.close(common, first);
            }
            let take = |side: &mut Opened, own: u32| {
                let place = if own == branch { side.exceptions.next() } else { None };
                place.map_or(side.common, |place| self.exception(side, place).bits)
            };
            let (ours, theirs) = (take(&mut left, on_left), take(&mut right, on_right));
            // What a mask says of a branch with no live run does not matter.
            if self.alive[branch as usize] != Bits::NONE {
                let bits = self.bitsets.and(ours, theirs);
                self.exceptions.extend((bits != common).then_some(Exception { branch, bits }));
            }
        }
    }

    /// The union of `masks`.
    pub fn any(&mut self, masks: &[Mask]) -> Mask {
        if masks.iter().any(|mask| mask.is_single()) {
            return self.any_with_singles(masks);
        }
        match *masks {
            [] => Mask::NONE,
            [only] => only,
            [a, b] => self.or(a, b),
            _ => self.any_of_many(masks),
        }
    }

    fn any_with_singles(&mut self, masks: &[Mask]) -> Mask {
        let states = masks.iter().filter(|mask| mask.is_single()).map(|mask| (mask.0 & !SINGLE) as usize);
        let singles = self.bitsets.build(|words| states.for_each(|state| words[state / 64] |= 1 << (state % 64)));
        masks.iter().filter(|mask| !mask.is_single()).fold(Mask::of(singles), |union, &other| self.or(union, other))
    }

    fn any_of_many(&mut self, masks: &[Mask]) -> Mask {
        let (mut operands, mut excepted) = (std::mem::take(&mut self.operands), std::mem::take(&mut self.excepted));
        excepted.clear();
        for (number, &mask) in masks.iter().enumerate() {
            let is_live = |exception: &Exception| self.alive[exception.branch as usize] != Bits::NONE;
            excepted.extend(self.exceptions(mask).filter(is_live).map(|exception| (exception, number)));
        }
        excepted.sort_by_key(|(exception, _)| exception.branch);
        self.visits += (masks.len() + 4 * excepted.len()) as u64;
        operands.clear();
        operands.extend(masks.iter().map(|&mask| self.common(mask)));
        let (common, first) = (self.bitsets.any(&mut operands), self.exceptions.len());
        // Neighbouring branches mostly differ from the root in the same masks, and share the union of the others.
        let (mut left_out, mut others) = (Vec::new(), common);
        for alike in excepted.chunk_by(|a, b| a.0.branch == b.0.branch) {
            let replaced = alike.iter().map(|own| own.1).filter(|&number| self.common(masks[number]) != Bits::NONE);
            if !replaced.clone().eq(left_out.iter().copied()) {
                left_out = replaced.collect();
                operands.clear();
                operands.extend(masks.iter().map(|&mask| self.common(mask)));
                left_out.iter().for_each(|&number| operands[number] = Bits::NONE);
                self.visits += masks.len() as u64 / 2;
                others = if left_out.is_empty() { common } else { self.bitsets.any(&mut operands) };
            }
            operands.clear();
            operands.extend(alike.iter().map(|own| own.0.bits).chain([others]));
            let bits = self.bitsets.any(&mut operands);
            self.exceptions.extend((bits != common).then_some(Exception { branch: alike[0].0.branch, bits }));
        }
        (self.operands, self.excepted) = (operands, excepted);
        self.close(common, first)
    }

    /// The states of `mask` in each branch.
    fn by_branch(&self, mask: Mask) -> impl Iterator<Item = Bits> {
        let (common, mut exceptions) = (self.common(mask), self.exceptions(mask).peekable());
        (0..self.alive.len() as u32)
            .map(move |branch| exceptions.next_if(|next| next.branch == branch).map_or(common, |own| own.bits))
    }

    /// Whether some live run is in `mask`.
    #[inline]
    pub fn is_live(&self, mask: Mask) -> bool {
        let meets = |(&alive, bits)| self.bitsets.meet(alive, bits);
        match mask.plain() {
            Some(bits) => meets((&self.alive_anywhere, bits)),
            None if self.common(mask) == Bits::NONE => {
                self.exceptions(mask).any(|own| meets((&self.alive[own.branch as usize], own.bits)))
            }
            None => self.alive.iter().zip(self.by_branch(mask)).any(meets),
        }
    }

    /// The states that have a live run in `mask`.
    pub fn states_of(&mut self, mask: Mask) -> Bits {
        if let Some(bits) = mask.plain() {
            return self.bitsets.and(bits, self.alive_anywhere);
        }
        let mut states: Vec<Bits> = self.by_branch(mask).collect();
        states.iter_mut().zip(&self.alive).for_each(|(own, &alive)| *own = self.bitsets.and(*own, alive));
        self.bitsets.any(&mut states)
    }

    /// Whether some live run in `mask` has drawn.
    pub fn has_drawn(&self, mask: Mask) -> bool {
        self.alive.iter().zip(self.by_branch(mask)).skip(1).any(|(&alive, bits)| self.bitsets.meet(alive, bits))
    }

    pub fn kill(&mut self, mask: Mask) {
        let survivors: Vec<Bits> = self.by_branch(!mask).collect();
        for (alive, survivors) in self.alive.iter_mut().zip(survivors) {
            *alive = self.bitsets.and(*alive, survivors);
        }
        self.alive_anywhere = self.bitsets.any(&mut self.alive.clone());
    }

    /// Takes the states of `mask` out of the root, to give them branches.
    pub fn leave_root(&mut self, mask: Mask) -> Bits {
        let leaving = self.bitsets.and(self.alive[ROOT], self.common(mask));
        self.alive[ROOT] = self.bitsets.and(self.alive[ROOT], !leaving);
        leaving
    }

    /// A new branch, for `states` that have left the root.
    pub fn add_branch(&mut self, states: Bits) -> Mask {
        self.exceptions.push(Exception { branch: self.alive.len() as u32, bits: Bits::ALL });
        self.alive.push(states);
        self.close(Bits::NONE, self.exceptions.len() - 1)
    }
}
