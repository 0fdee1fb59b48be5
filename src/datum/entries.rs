//! The entries of an owned map.

use std::ops::Deref;
use std::sync::Arc;

use super::Datum;

/// The entries of a map, whose keys are distinct. It dereferences to them sorted by key, so that equal maps compare,
/// hash and print alike, and it remembers the order in which they were written.
#[derive(Clone)]
pub struct Entries(Arc<Shared>);

struct Shared {
    sorted: Box<[(Datum, Datum)]>,
    /// The place in `sorted` of each entry as it was written. It is empty if they were written sorted.
    places: Box<[u32]>,
}

impl Entries {
    /// The entries in the order in which their keys were first given, which is how a program lists them.
    pub fn in_order(&self) -> impl Iterator<Item = &(Datum, Datum)> {
        let Shared { sorted, places } = &*self.0;
        (0..sorted.len()).map(|turn| &sorted[places.get(turn).map_or(turn, |&place| place as usize)])
    }

    /// Whether another datum holds these very entries.
    pub(crate) fn is_shared(&self) -> bool {
        Arc::strong_count(&self.0) > 1
    }
}

impl Datum {
    /// What tells this from an equal datum whose maps were written in other orders.
    pub(crate) fn key_orders(&self) -> Vec<u32> {
        let (mut orders, mut pending, mut maps) = (Vec::new(), vec![self], 0);
        while let Some(part) = pending.pop() {
            match part {
                Datum::List(items) | Datum::Vector(items) | Datum::Set(items) => pending.extend(items.iter()),
                Datum::Map(entries) => {
                    maps += 1;
                    if !entries.0.places.is_sorted() {
                        orders.push(maps);
                        orders.extend_from_slice(&entries.0.places);
                    }
                    pending.extend(entries.iter().flat_map(|(key, value)| [key, value]));
                }
                _ => {}
            }
        }
        orders
    }
}

impl Deref for Entries {
    type Target = [(Datum, Datum)];

    fn deref(&self) -> &[(Datum, Datum)] {
        &self.0.sorted
    }
}

/// A key that comes again keeps its first place, and takes its last value.
impl FromIterator<(Datum, Datum)> for Entries {
    fn from_iter<I: IntoIterator<Item = (Datum, Datum)>>(entries: I) -> Entries {
        let entries = Vec::from_iter(entries);
        if entries.is_sorted_by(|a, b| a.0 < b.0) {
            return Entries(Arc::new(Shared { sorted: entries.into(), places: Box::default() }));
        }
        let mut numbered: Vec<_> = entries.into_iter().enumerate().collect();
        numbered.sort_by(|(_, a), (_, b)| a.0.cmp(&b.0));
        numbered.dedup_by(|(_, later), (_, kept)| {
            let repeated = later.0 == kept.0;
            if repeated {
                std::mem::swap(&mut later.1, &mut kept.1);
            }
            repeated
        });
        let mut places: Box<[u32]> = (0..numbered.len() as u32).collect();
        places.sort_unstable_by_key(|&place| numbered[place as usize].0);
        Entries(Arc::new(Shared { sorted: numbered.into_iter().map(|(_, entry)| entry).collect(), places }))
    }
}
