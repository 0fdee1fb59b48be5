//! From a key to the value that its run has.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::nodes::Kind;
use super::{Field, Layout, deeper};
use crate::fault::Result;
use crate::library;
use crate::value::{FLAT, Holds, Identity, Nursery, Value};
use crate::vm::Machine;

/// A part whose fields lie within so many bits has a table of its values.
const WIDEST_TABLE: usize = 10;

/// Small parts of a state have few values, which most keys share. Each is built once, if the store has it.
pub struct Decoder<'l> {
    layout: &'l Layout,
    tables: FxHashMap<Identity, Option<(Field, Vec<Value>)>>,
    /// Where the parts go that the store lacks. Nothing reads them.
    unstored: Nursery,
}

impl<'l> Decoder<'l> {
    /// It holds values of the store, so it must not outlast a collection.
    pub fn new(layout: &'l Layout) -> Self {
        Decoder { layout, tables: FxHashMap::default(), unstored: Nursery::default() }
    }

    /// What a packed value is in the run that has `key`.
    #[inline]
    pub fn decode(&mut self, machine: &mut Machine, value: Value, key: &[u64]) -> Result<Value> {
        if !value.may_hold(Holds::Symbolic) {
            return Ok(value);
        }
        if let Some(node) = value.as_node() {
            return self.decode_node(machine, node, key);
        }
        let table = self.tables.entry(value.identity()).or_insert_with(|| {
            let field = span_of(self.layout, machine, value, key.len()).filter(|field| field.width <= WIDEST_TABLE)?;
            Some((field, vec![Value::NIL; 1 << field.width]))
        });
        match table.as_ref().map(|(field, values)| values[field.read(key)]) {
            None => self.decode_cells(machine, value, key),
            Some(known) if !known.is_nil() => Ok(known),
            Some(_) => self.decode_into_table(machine, value, key),
        }
    }

    fn decode_into_table(&mut self, machine: &mut Machine, value: Value, key: &[u64]) -> Result<Value> {
        let decoded = self.decode_cells(machine, value, key)?;
        let mut stored = decoded;
        machine.post(&mut self.unstored, &mut stored);
        self.unstored.clear();
        if let Some(Some((field, values))) = self.tables.get_mut(&value.identity()).filter(|_| !stored.is_young()) {
            values[field.read(key)] = stored;
        }
        Ok(if stored.is_young() { decoded } else { stored })
    }

    fn decode_cells(&mut self, machine: &mut Machine, value: Value, key: &[u64]) -> Result<Value> {
        let mut cells = machine.cx.heap.live_cells(value);
        deeper(|| cells.iter_mut().try_for_each(|cell| self.decode(machine, *cell, key).map(|own| *cell = own)))?;
        Ok(machine.cx.heap.rebuilt(value, &cells))
    }

    fn decode_node(&mut self, machine: &mut Machine, node: u32, key: &[u64]) -> Result<Value> {
        let (kind, parts) = self.layout.node(node);
        if kind == Kind::Union {
            return self.decode(machine, parts[parts[0].field.read(key)].value, key);
        }
        // Whether a run has a part is as good as random, so each is written, and is kept or not without a branch.
        let stride = 1 + usize::from(kind.is_map());
        let mut cells = SmallVec::<[Value; 4 * FLAT]>::from_elem(Value::NIL, stride * parts.len());
        let (room, mut length) = (cells.as_mut_slice(), 0);
        for part in parts {
            room[length] = part.key;
            room[length + stride - 1] = part.value;
            length += stride * usize::from(part.field.read(key) == part.code);
        }
        cells.truncate(length);
        for cell in cells.iter_mut().filter(|cell| cell.may_hold(Holds::Symbolic)) {
            *cell = deeper(|| self.decode(machine, *cell, key))?;
        }
        match kind {
            Kind::Choice(constructor) => (library::registry()[constructor].run)(&mut machine.cx, &cells),
            // A layout has them in order.
            Kind::Set => Ok(machine.cx.heap.set_of_sorted(&cells)),
            _ => Ok(kind.assemble(&mut machine.cx.heap, &mut cells)),
        }
    }
}

/// The bits from the first to the last that a packed value depends on, if they lie in one of a key's `words`.
fn span_of(layout: &Layout, machine: &Machine, value: Value, words: usize) -> Option<Field> {
    let mut marked = vec![0; words];
    layout.mark_fields(&machine.cx.heap, value, &mut marked);
    let mut used = marked.into_iter().enumerate().filter(|word| word.1 != 0);
    let Some((word, bits)) = used.next() else { return Some(Field::default()) };
    let (first, end) = (bits.trailing_zeros() as usize, bits.ilog2() as usize + 1);
    used.next().is_none().then_some(Field { start: 64 * word + first, width: end - first })
}
