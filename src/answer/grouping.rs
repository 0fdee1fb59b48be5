//! Gathers equal values into one row each.

use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;

use crate::datum::Datum;

type Rows = Vec<(Datum, f64)>;

/// Each distinct value with its probability, or the values back if they hold doubles and more than `most` differ.
pub(super) fn distribution(mut values: Rows, most: Option<usize>) -> Result<Rows, Rows> {
    if gather_small_integers(&mut values).is_some() {
        return Ok(values);
    }
    match Groups::of(&values, most) {
        Some(groups) => Ok(groups.distribution(&values)),
        None => Err(values),
    }
}

/// Integers that lie close together are counted in place, with no hashing or sorting.
fn gather_small_integers(values: &mut Rows) -> Option<()> {
    const WIDEST: usize = 128;
    let integer = |row: &(Datum, f64)| if let Datum::Int(number) = row.0 { Some(number) } else { None };
    let (mut least, mut greatest) = (i64::MAX, i64::MIN);
    for row in values.iter() {
        let number = integer(row)?;
        (least, greatest) = (least.min(number), greatest.max(number));
    }
    let last = greatest.checked_sub(least).filter(|span| (0..WIDEST as i64).contains(span))? as usize;
    let mut weights = [0.0; WIDEST];
    for row in values.iter() {
        weights[(integer(row)? - least) as usize] += row.1;
    }
    let weights = &weights[..=last];
    let whole: f64 = weights.iter().sum();
    values.clear();
    let present = (least..=greatest).zip(weights).filter(|row| *row.1 > 0.0);
    values.extend(present.map(|(number, weight)| (Datum::Int(number), weight / whole)));
    values.shrink_to_fit();
    Some(())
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
        let mut by_value: FxHashMap<&Datum, u32> = FxHashMap::default();
        // Copies of one run share their collections, which then need to be hashed only once.
        let mut by_address: FxHashMap<(*const (), bool), u32> = FxHashMap::default();
        let mut doubles = false;
        for (row, (value, weight)) in values.iter().enumerate() {
            let mut find = || match by_value.entry(value) {
                Entry::Occupied(known) => *known.get(),
                Entry::Vacant(new) => {
                    doubles = doubles || most.is_some() && holds_double(value);
                    groups.members.push((row, 0.0));
                    *new.insert(groups.members.len() as u32 - 1)
                }
            };
            let group = match address(value) {
                Some(address) => *by_address.entry(address).or_insert_with(find),
                None => find(),
            };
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

    /// Numbers come in their order, and other values from the most probable.
    pub(super) fn distribution(&self, values: &[(Datum, f64)]) -> Rows {
        let whole: f64 = self.members.iter().map(|member| member.1).sum();
        let mut rows: Rows =
            self.members.iter().map(|&(row, weight)| (values[row].0.clone(), weight / whole)).collect();
        if rows.iter().all(|row| row.0.as_f64().is_some()) {
            rows.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        } else {
            rows.sort_by(|a, b| b.1.total_cmp(&a.1));
        }
        rows
    }
}

/// Where a collection's parts are, and whether it is a set, which could share them with a vector.
fn address(value: &Datum) -> Option<(*const (), bool)> {
    match value {
        Datum::List(items) | Datum::Vector(items) => Some((items.as_ptr().cast(), false)),
        Datum::Set(members) => Some((members.as_ptr().cast(), true)),
        Datum::Map(entries) => Some((entries.as_ptr().cast(), false)),
        _ => None,
    }
}

fn holds_double(value: &Datum) -> bool {
    match value {
        Datum::Float(_) => true,
        Datum::List(items) | Datum::Vector(items) | Datum::Set(items) => items.iter().any(holds_double),
        Datum::Map(entries) => entries.iter().any(|(key, value)| holds_double(key) || holds_double(value)),
        _ => false,
    }
}
