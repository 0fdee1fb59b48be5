//! Gathers equal values into one row each.

use std::hash::{BuildHasher, Hasher};
use std::sync::Arc;

use hashbrown::HashTable;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHasher};
use smallvec::SmallVec;

use super::probabilities::Probabilities;
use crate::datum::Datum;

/// So few booleans or keywords are grouped by comparing each with all.
const MOST_COMPARED: usize = 8;

/// The distribution of `values`, unless they hold doubles and more than `most` differ.
pub(super) fn distribution(values: &[(Datum, f64)], most: Option<usize>) -> Option<Probabilities> {
    let is_small = |row: &(Datum, f64)| matches!(row.0, Datum::Bool(_) | Datum::Keyword(_)) && row.1 > 0.0;
    if values.len() <= MOST_COMPARED && values.iter().all(is_small) {
        return Some(of_few(values));
    }
    of_small_integers(values).or_else(|| Some(Groups::of(values, most)?.distribution(values)))
}

fn of_few(values: &[(Datum, f64)]) -> Probabilities {
    let mut rows = SmallVec::<[(&Datum, f64); MOST_COMPARED]>::new();
    for (value, weight) in values {
        match rows.iter_mut().find(|row| row.0 == value) {
            Some(row) => row.1 += weight,
            None => rows.push((value, *weight)),
        }
    }
    rows.sort_by(|a, b| b.1.total_cmp(&a.1));
    Probabilities::new(rows.iter().map(|row| row.0.clone()).collect(), Box::from_iter(rows.iter().map(|row| row.1)))
}

/// Numbers rise, and anything else goes from the most probable.
fn in_order(mut rows: Vec<(Datum, f64)>) -> Probabilities {
    if rows.iter().all(|row| row.0.as_f64().is_some()) {
        rows.sort_unstable_by(|a, b| a.0.cmp(&b.0));
    } else {
        rows.sort_by(|a, b| b.1.total_cmp(&a.1));
    }
    Probabilities::of_rows(rows)
}

/// Integers that lie close together are counted in place, with no hashing or sorting.
fn of_small_integers(values: &[(Datum, f64)]) -> Option<Probabilities> {
    const WIDEST: usize = 128;
    let integer = |row: &(Datum, f64)| if let Datum::Int(number) = row.0 { Some(number) } else { None };
    let (mut least, mut greatest) = (i64::MAX, i64::MIN);
    for row in values {
        let number = integer(row)?;
        (least, greatest) = (least.min(number), greatest.max(number));
    }
    let last = greatest.checked_sub(least).filter(|span| (0..WIDEST as i64).contains(span))? as usize;
    let mut weights = [0.0; WIDEST];
    for row in values {
        weights[(integer(row)? - least) as usize] += row.1;
    }
    let present = (least..=greatest).zip(&weights[..=last]).filter(|row| *row.1 > 0.0);
    let (numbers, weights): (Vec<i64>, Vec<f64>) = present.unzip();
    Some(Probabilities::new(numbers.into_iter().map(Datum::Int).collect(), weights))
}

/// Which rows hold equal values. Groups are numbered as they are first met.
pub(super) struct Groups {
    of_row: Vec<u32>,
    /// The first row of each group, and its weight.
    members: Vec<(usize, f64)>,
}

impl Groups {
    /// Gives up once the values hold doubles and more than `most` differ.
    pub(super) fn of(values: &[(Datum, f64)], most: Option<usize>) -> Option<Groups> {
        let mut groups = Groups { of_row: Vec::new(), members: Vec::new() };
        let mut known: HashTable<(u64, &Datum, u32)> = HashTable::new();
        let (mut fingerprints, mut doubles) = (Fingerprints::default(), false);
        for (row, (value, weight)) in values.iter().enumerate() {
            let Fingerprint { hash, holds_double } = fingerprints.of(value);
            let entry = known.entry(hash, |known| known.0 == hash && known.1 == value, |known| known.0);
            let new = || {
                groups.members.push((row, 0.0));
                (hash, value, groups.members.len() as u32 - 1)
            };
            let group = entry.or_insert_with(new).get().2;
            doubles |= holds_double;
            if doubles && most.is_some_and(|most| groups.len() > most) {
                return None;
            }
            groups.members[group as usize].1 += weight;
            groups.of_row.push(group);
        }
        Some(groups)
    }

    pub(super) fn len(&self) -> usize {
        self.members.len()
    }

    pub(super) fn of_row(&self, row: usize) -> usize {
        self.of_row[row] as usize
    }

    /// Up to `count` groups, from the heaviest.
    pub(super) fn commonest(&self, count: usize) -> Vec<usize> {
        let mut order: Vec<usize> = (0..self.len()).collect();
        order.sort_by(|&a, &b| self.members[b].1.total_cmp(&self.members[a].1));
        order.truncate(count);
        order
    }

    pub(super) fn distribution(&self, values: &[(Datum, f64)]) -> Probabilities {
        in_order(self.members.iter().map(|&(row, weight)| (values[row].0.clone(), weight)).collect())
    }
}

#[derive(Clone, Copy, Default)]
struct Fingerprint {
    hash: u64,
    holds_double: bool,
}

/// Runs share most of their collections, and one that is shared is walked only once. It is known by its address.
#[derive(Default)]
struct Fingerprints(FxHashMap<*const (), Fingerprint>);

impl Fingerprints {
    #[inline]
    fn of(&mut self, value: &Datum) -> Fingerprint {
        match value {
            Datum::List(items) | Datum::Vector(items) | Datum::Set(items) => {
                self.of_parts(items, Arc::strong_count(items) > 1, items.iter())
            }
            Datum::Map(entries) => {
                self.of_parts(entries, entries.is_shared(), entries.iter().flat_map(|(key, value)| [key, value]))
            }
            Datum::Opaque(opaque) => Fingerprint { hash: FxBuildHasher.hash_one(value), ..self.of(&opaque.parts) },
            _ => Fingerprint { hash: FxBuildHasher.hash_one(value), holds_double: matches!(value, Datum::Float(_)) },
        }
    }

    fn of_parts<'a, T>(&mut self, whole: &[T], is_shared: bool, parts: impl Iterator<Item = &'a Datum>) -> Fingerprint {
        let address = is_shared.then(|| whole.as_ptr().cast());
        if let Some(&known) = address.and_then(|address| self.0.get(&address)) {
            return known;
        }
        let (mut hasher, mut holds_double) = (FxHasher::with_seed(whole.len()), false);
        for part in parts.map(|part| self.of(part)) {
            hasher.write_u64(part.hash);
            holds_double |= part.holds_double;
        }
        let fingerprint = Fingerprint { hash: hasher.finish(), holds_double };
        self.0.extend(address.map(|address| (address, fingerprint)));
        fingerprint
    }
}
