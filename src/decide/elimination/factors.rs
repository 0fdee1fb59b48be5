//! The elimination itself, and the two substitutions of a solve.

use std::array::from_fn;

use multiversion::multiversion;

use super::number::Number;
use super::pattern::{PANEL, Pattern, Slot};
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

pub struct Factors<T: Number> {
    /// For each entry, the sum over the paths through earlier places: from its earlier end to its later, and back.
    up: T::Many,
    down: T::Many,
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
        let mut factors: Factors<T> = Factors {
            up: T::zeros(entries),
            down: T::zeros(entries),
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

/// Sums over paths, with a lane for each place of a panel: those that leave the panel, and those that come back to it.
type BothWays<T> = [[T; PANEL]; 2];

/// An earlier place, as a way from a panel to the places beyond and back.
struct Detour<T> {
    /// The first of its entries with the panel. Those with the places beyond follow.
    start: usize,
    /// Between it and the panel.
    sums: BothWays<T>,
}

/// Each panel in turn takes in the paths through the earlier places. `rests` has the leak of each, or else its loops.
#[multiversion(targets("x86_64+avx512f+avx512dq+avx512vl", "x86_64+avx2"))]
fn eliminate<T: Number>(pattern: &Pattern, factors: &mut Factors<T>, rests: &mut [T], leaks_out: bool) {
    let Factors { up, down, stays, endless_loops } = factors;
    let (up, down, later) = (&mut **up, &mut **down, pattern.later.items());
    let (mut added, mut detours) = (vec![[[T::ZERO; PANEL]; 2]; pattern.size()], Vec::new());
    for (panel, supernodes) in pattern.panels.iter().zip(pattern.earlier.each(0..pattern.panels.len())) {
        let (panel, mut leaks) = (panel.start as usize..panel.end as usize, [T::ZERO; PANEL]);
        for supernode in supernodes {
            let (earlier, count) = (supernode.places.start as usize..supernode.places.end as usize, supernode.entries);
            let others = &later[pattern.entries_of(earlier.start).end - count as usize..][..count as usize];
            let inside = others.iter().take_while(|&&other| (other as usize) < panel.end).count();
            detours.clear();
            for (through, end) in earlier.clone().zip(pattern.later.ends(earlier)) {
                let detour = detours.push_mut(Detour { start: end - others.len(), sums: [[T::ZERO; PANEL]; 2] });
                for (entry, &other) in (detour.start..).zip(&others[..inside]) {
                    let lane = (other as usize - panel.start) % PANEL;
                    detour.sums[0][lane] = down[entry] * stays[through];
                    detour.sums[1][lane] = up[entry] * stays[through];
                }
                if leaks_out {
                    add_lanes(rests[through], &detour.sums[0], &mut leaks);
                }
            }
            let (strips, rest) = others.as_chunks::<4>();
            for (number, strip) in strips.iter().enumerate() {
                add_detours(&detours, [up, down], 4 * number, strip, &mut added);
            }
            for (number, &other) in rest.iter().enumerate() {
                add_detours(&detours, [up, down], 4 * strips.len() + number, &[other], &mut added);
            }
        }
        for (lane, place) in panel.clone().enumerate() {
            let own = pattern.entries_of(place);
            let mut rest = rests[place] + if leaks_out { leaks[lane] } else { added[place][0][lane] };
            let ((earlier_up, own_up), (earlier_down, own_down)) =
                (up[..own.end].split_at_mut(own.start), down[..own.end].split_at_mut(own.start));
            for ((&other, up), down) in later[own.clone()].iter().zip(&mut *own_up).zip(&mut *own_down) {
                let [leaving, coming] = &added[other as usize];
                (*up, *down) = (*up + leaving[lane], *down + coming[lane]);
            }
            for through in panel.start..place {
                let start = pattern.entries_of(through).end - own.len();
                let (leaving, back) = (earlier_down[start - 1] * stays[through], earlier_up[start - 1]);
                rest = rest + leaving * if leaks_out { rests[through] } else { back };
                add_multiple(leaving, &earlier_up[start..], own_up);
                add_multiple(back * stays[through], &earlier_down[start..], own_down);
            }
            rests[place] = rest;
            let escape =
                if leaks_out { own_up.iter().fold(rest, |sum, &up| sum + up).plain() } else { 1.0 - rest.plain() };
            if !leaks_out && (escape.is_nan() || escape < LEAST_ESCAPE) {
                *endless_loops = Some((place, rest));
                return;
            }
            stays.push(T::of(escape.recip()));
        }
        pattern.later[panel.end - 1].iter().for_each(|&other| added[other as usize] = [[T::ZERO; PANEL]; 2]);
    }
}

/// Adds the paths by way of `detours` between a panel and some `others`, whose entries start at the `first` of a detour's.
#[inline(always)]
fn add_detours<T: Number, const N: usize>(
    detours: &[Detour<T>],
    [up, down]: [&[T]; 2],
    first: usize,
    others: &[u32; N],
    added: &mut [BothWays<T>],
) {
    let (mut leaving, mut coming) = ([[T::ZERO; PANEL]; N], [[T::ZERO; PANEL]; N]);
    for Detour { start, sums } in detours {
        let (up, down) = (&up[start + first..start + first + N], &down[start + first..start + first + N]);
        for other in 0..N {
            add_lanes(up[other], &sums[0], &mut leaving[other]);
            add_lanes(down[other], &sums[1], &mut coming[other]);
        }
    }
    for other in 0..N {
        let sums = &mut added[others[other] as usize];
        add_lanes(T::of(1.0), &leaving[other], &mut sums[0]);
        add_lanes(T::of(1.0), &coming[other], &mut sums[1]);
    }
}

#[inline(always)]
fn add_multiple<T: Number>(factor: T, terms: &[T], sums: &mut [T]) {
    sums.iter_mut().zip(terms).for_each(|(sum, &term)| *sum = *sum + factor * term);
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
        add_lanes(T::of(1.0), &odd_sums, &mut sums);
        add_lanes(stay, &sums, &mut vectors[place]);
    }
}
