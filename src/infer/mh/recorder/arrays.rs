//! Records arithmetic on long vectors row by row, so that a regression in matrix form is scored as any other is.

use super::super::tape::Operation;
use super::Recorder;
use crate::library::{self, Builtin};
use crate::value::{Items, Tag, Value};

/// A shorter vector is quicker as one node.
const LEAST_ROWS: usize = 12;
/// A wider row is too long for a formula.
const MOST_COLUMNS: usize = 160;

impl Recorder<'_, '_> {
    /// A vector of a node for each row, if the call is a matrix times a vector, or works on two vectors by element.
    pub(super) fn by_rows(&mut self, builtin: &'static Builtin, a: Value, b: Value) -> Option<Value> {
        let (builtin, pairs): (_, Vec<[Value; 2]>) = match builtin.name {
            "mmul" | "dot" => {
                let rows = self.items(a).filter(|rows| rows.len() >= LEAST_ROWS)?;
                let width = self.numbers(b).filter(|vector| vector.len() <= MOST_COLUMNS)?.len();
                rows.iter().all(|&row| self.numbers(row).is_some_and(|row| row.len() == width)).then_some(())?;
                (library::registry()[library::builtin_named("dot")?], rows.iter().map(|&row| [row, b]).collect())
            }
            "add" | "sub" | "mul" | "div" => {
                let rows =
                    [a, b].iter().find_map(|&side| self.items(side)).filter(|rows| rows.len() >= LEAST_ROWS)?.len();
                let column = |side: Value| match self.is_number(side) {
                    true => Some(smallvec::smallvec![side; rows]),
                    false => self.numbers(side).filter(|numbers| numbers.len() == rows),
                };
                (builtin, column(a)?.into_iter().zip(column(b)?).map(Into::into).collect())
            }
            _ => return None,
        };
        self.repeats.begin_rows();
        let mut rows = Items::new();
        for pair in pairs {
            rows.push(self.compute(Operation::Apply(builtin), &pair.map(|side| self.input(side)))?);
        }
        self.numbers.extend(rows.iter().map(|node| node.bits() as u32));
        Some(self.machine.cx.heap.vector(&rows))
    }

    /// A vector of a node for each of the `count` numbers in the node `whole`.
    pub(super) fn open(&mut self, whole: Value, count: usize) -> Option<Value> {
        let (length, nth) = (library::builtin_named("count")?, library::builtin_named("nth")?);
        let length = self.apply(length, &[whole])?;
        self.compute(Operation::SameValue, &[self.input(length)])?;
        let items = (0..count).map(|at| self.apply(nth, &[whole, Value::int(at as i64)])).collect::<Option<Items>>()?;
        self.numbers.extend(items.iter().map(|node| node.bits() as u32));
        Some(self.machine.cx.heap.vector(&items))
    }

    fn items(&self, value: Value) -> Option<Items> {
        let heap = &self.machine.cx.heap;
        (value.is_sequential() && heap.length(value).is_some()).then(|| heap.walk(value).collect())
    }

    fn numbers(&self, value: Value) -> Option<Items> {
        self.items(value).filter(|items| items.iter().all(|&item| self.is_number(item)))
    }

    /// Whether `value` is a number, or a node that any move leaves one.
    pub(super) fn is_number(&self, value: Value) -> bool {
        let Some(node) = value.is(Tag::Traced).then_some(value.bits() as u32) else { return value.is_number() };
        match self.tape.nodes[node as usize].operation {
            Operation::Draw(place) => self.sites[place as usize].is_real(),
            Operation::Arithmetic(..) => true,
            Operation::Apply(builtin) if matches!(builtin.name, "/" | "exp" | "log" | "sqrt") => true,
            _ => self.numbers.contains(&node),
        }
    }
}
