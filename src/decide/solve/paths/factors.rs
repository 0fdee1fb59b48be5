//! The sparse LU factorisation of I - M, by eliminating one node after another.
//!
//! Eliminating a node replaces each path through it with a move. Nothing is subtracted but in 1 - (the node's loops), so
//! the least sum keeps as many digits as the greatest, and the sums diverge exactly if some node's loops reach 1. The
//! pivoting of a general solver would lose both.

use std::ops::{Add, Div, Mul};

use multiversion::multiversion;

use super::pattern::{Pattern, Slot};
use crate::decide::solve::chain::Side;
use crate::math::{Scaled, exp, ln};

/// Loops that come nearer to 1 than this would last for a billion rounds, and count as endless.
const LEAST_ESCAPE: f64 = 1e-9;

/// What sums over paths are held in.
pub trait Number: Copy + Send + Sync + Add<Output = Self> + Mul<Output = Self> + Div<Output = Self> {
    const ZERO: Self;
    const CAN_BE_NEGATIVE: bool;

    fn of(number: f64) -> Self;

    fn of_log(log: f64) -> Self;

    fn plain(self) -> f64;

    fn ln(self) -> f64;

    fn is_zero(self) -> bool;

    /// Whether it is positive, and so far inside the range that no term of it that matters can have left that.
    fn is_precise(self) -> bool;
}

impl Number for f64 {
    const ZERO: f64 = 0.0;
    const CAN_BE_NEGATIVE: bool = true;

    fn of(number: f64) -> f64 {
        number
    }

    fn of_log(log: f64) -> f64 {
        exp(log)
    }

    fn plain(self) -> f64 {
        self
    }

    fn ln(self) -> f64 {
        ln(self)
    }

    fn is_zero(self) -> bool {
        self == 0.0
    }

    fn is_precise(self) -> bool {
        (1e-240..1e60).contains(&self)
    }
}

impl Number for Scaled {
    const ZERO: Scaled = Scaled::ZERO;
    const CAN_BE_NEGATIVE: bool = false;

    fn of(number: f64) -> Scaled {
        Scaled::of(number)
    }

    fn of_log(log: f64) -> Scaled {
        Scaled::of_log(log)
    }

    fn plain(self) -> f64 {
        Scaled::plain(self)
    }

    fn ln(self) -> f64 {
        Scaled::ln(self)
    }

    fn is_zero(self) -> bool {
        self.fraction == 0.0
    }

    fn is_precise(self) -> bool {
        self.is_ordinary()
    }
}

pub struct Factors<T> {
    /// exp(utility) of each move.
    pub moves: Vec<T>,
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
        let loops = self.endless_loops.iter().map(|(_, sum)| sum);
        self.up.iter().chain(&self.down).chain(loops).all(|&sum| sum < 1e30)
    }
}

impl<T: Number> Factors<T> {
    pub fn of(pattern: &Pattern, utilities: &[f64]) -> Factors<T> {
        let moves: Vec<T> = utilities.iter().map(|&utility| T::of_log(utility)).collect();
        let later = pattern.later.items();
        let mut entries = vec![[T::ZERO; 2]; later.len()];
        let mut own_loops = vec![T::ZERO; pattern.size()];
        for (slot, &weight) in pattern.slots.iter().zip(&moves) {
            let sum = match *slot {
                Slot::Up(entry) => &mut entries[entry as usize][0],
                Slot::Down(entry) => &mut entries[entry as usize][1],
                Slot::Loop(place) => &mut own_loops[place as usize],
            };
            *sum = *sum + weight;
        }

        let mut stays: Vec<T> = Vec::with_capacity(pattern.size());
        let mut endless_loops = None;
        let mut added = vec![[T::ZERO; 2]; pattern.size()];
        for (place, mut loops) in own_loops.into_iter().enumerate() {
            for &(through, entry) in &pattern.earlier[place] {
                let (through, entry) = (through as usize, entry as usize);
                let [back, out] = entries[entry];
                let (leaving, returning) = (out * stays[through], back * stays[through]);
                loops = loops + leaving * back;
                let rest = entry + 1..pattern.later.span(through..through + 1).end;
                for (&other, &[up, down]) in later[rest.clone()].iter().zip(&entries[rest]) {
                    let sums = &mut added[other as usize];
                    *sums = [sums[0] + leaving * up, sums[1] + returning * down];
                }
            }
            let own = pattern.later.span(place..place + 1);
            for (&other, sums) in later[own.clone()].iter().zip(&mut entries[own]) {
                let [up, down] = std::mem::replace(&mut added[other as usize], [T::ZERO; 2]);
                *sums = [sums[0] + up, sums[1] + down];
            }
            let escape = 1.0 - loops.plain();
            if escape.is_nan() || escape < LEAST_ESCAPE {
                endless_loops = Some((place, loops));
                break;
            }
            stays.push(T::of(escape.recip()));
        }
        let (up, down) = entries.into_iter().map(|[up, down]| (up, down)).unzip();
        Factors { moves, up, down, stays, endless_loops }
    }

    /// For each place, the sums over its paths to each of the nodes `terminals`.
    pub fn sums_to<const LANES: usize>(
        &self,
        pattern: &Pattern,
        terminals: impl Iterator<Item = usize>,
    ) -> Vec<[T; LANES]> {
        let mut sums = vec![[T::ZERO; LANES]; pattern.size()];
        for (lane, terminal) in terminals.enumerate() {
            sums[pattern.place(terminal)][lane] = T::of(1.0);
        }
        self.solve(pattern, Side::Values, &mut sums);
        sums
    }

    /// Multiplies each lane of `vectors` by G for the values, or by its transpose for the visits.
    pub fn solve<const LANES: usize>(&self, pattern: &Pattern, side: Side, vectors: &mut [[T; LANES]]) {
        let entries = if side == Side::Values { &self.down } else { &self.up };
        scatter(pattern, entries, &self.stays, vectors);
        self.substitute_back(pattern, side, vectors);
    }

    /// The second half of [`Factors::solve`], over the places that have been eliminated.
    pub fn substitute_back<const LANES: usize>(&self, pattern: &Pattern, side: Side, vectors: &mut [[T; LANES]]) {
        let entries = if side == Side::Values { &self.up } else { &self.down };
        gather(pattern, entries, &self.stays, vectors);
    }
}

#[inline(always)]
pub fn add_scaled<T: Number, const LANES: usize>(factor: T, terms: &[T; LANES], sums: &mut [T; LANES]) {
    for (sum, &term) in sums.iter_mut().zip(terms) {
        *sum = *sum + factor * term;
    }
}

/// Forward substitution. Few places are reached from a few sources, and the rest are passed over.
#[multiversion(targets("x86_64+avx2"))]
fn scatter<T: Number, const LANES: usize>(pattern: &Pattern, entries: &[T], stays: &[T], vectors: &mut [[T; LANES]]) {
    for (place, &stay) in stays.iter().enumerate() {
        if vectors[place].iter().all(|number| number.is_zero()) {
            continue;
        }
        let mut found = [T::ZERO; LANES];
        add_scaled(stay, &vectors[place], &mut found);
        vectors[place] = found;
        for (&other, &entry) in pattern.later[place].iter().zip(&entries[pattern.later.span(place..place + 1)]) {
            add_scaled(entry, &found, &mut vectors[other as usize]);
        }
    }
}

#[multiversion(targets("x86_64+avx2"))]
fn gather<T: Number, const LANES: usize>(pattern: &Pattern, entries: &[T], stays: &[T], vectors: &mut [[T; LANES]]) {
    for (place, &stay) in stays.iter().enumerate().rev() {
        let mut sums = [T::ZERO; LANES];
        for (&other, &entry) in pattern.later[place].iter().zip(&entries[pattern.later.span(place..place + 1)]) {
            add_scaled(entry, &vectors[other as usize], &mut sums);
        }
        add_scaled(stay, &sums, &mut vectors[place]);
    }
}
