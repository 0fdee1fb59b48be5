//! Builds many maps that have the same keys, such as the rows of a table.

use std::convert::Infallible;

use super::marking::Marking;
use crate::value::{Heap, Store, Tag, Value};

/// What the maps have in common.
pub struct Pattern {
    keys: Vec<Value>,
    /// One such map, if they are flat. Its keys are then sorted only once, and all share the note of their order.
    model: Option<Value>,
    /// Its cells, or else the keys and values as they are written.
    cells: Vec<Value>,
    /// Where each key's value lies among those.
    places: Vec<usize>,
}

impl Pattern {
    /// The `keys` must have no cells.
    pub fn new(keys: Vec<Value>, marking: &Marking, constants: &mut Store) -> Pattern {
        let count = keys.len();
        let cells = Vec::from_iter(keys.iter().zip(0..).flat_map(|(&key, number)| [key, Value::int(number)]));
        let Ok(model) = constants.constant::<Infallible>(|heap| Ok(marking.map(heap, &cells)));
        let model = Some(model).filter(|model| model.is(Tag::Map) && model.entry_count() == count && count > 0);
        let cells = model.map_or(cells, |model| Heap::over(constants, Store::none()).cells(model).to_vec());
        let mut places = Vec::from_iter((0..count).map(|entry| 2 * entry + 1));
        places.sort_by_key(|&place| cells[place].as_int());
        Pattern { keys, model, cells, places }
    }

    /// Whether `entries` have its keys, in their order.
    #[inline]
    pub fn fits(&self, entries: &[[Value; 2]]) -> bool {
        entries.len() == self.keys.len() && entries.iter().zip(&self.keys).all(|(entry, key)| entry[0].same(*key))
    }

    /// Gives the key with this `number` its value in the next map.
    #[inline]
    pub fn set(&mut self, number: usize, value: Value) {
        self.cells[self.places[number]] = value;
    }

    #[inline]
    pub fn map(&self, heap: &mut Heap, marking: &Marking) -> Value {
        match self.model {
            Some(model) => heap.map_like(model, &self.cells),
            None => marking.map(heap, &self.cells),
        }
    }
}
