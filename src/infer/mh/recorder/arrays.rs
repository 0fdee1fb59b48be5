//! Takes arithmetic on long vectors apart into a node for each row, once the run goes through the rows. A regression in
//! matrix form is then scored as any other is.

use super::super::node::Operation;
use super::Recorder;
use super::sorts::Sort;
use crate::library;
use crate::library::Strictness;
use crate::value::{Items, Tag, Value};

/// A shorter vector is quicker as one node.
const LEAST_ROWS: usize = 12;
/// A wider row is too long for a formula.
const MOST_COLUMNS: usize = 160;
/// The most calls, one inside another, that are taken apart.
const DEEPEST: usize = 16;

impl Recorder<'_, '_> {
    /// If the next instruction looks for the items of a node that can be taken apart, puts its rows in its place.
    pub(super) fn take_apart(&mut self, operands: &[Value]) -> Option<()> {
        let seen = |&index: &usize| {
            operands[index].is(Tag::Traced) && self.machine.sight(operands, index) == Strictness::Shallow
        };
        let whole = operands[(0..operands.len()).find(seen)?];
        let rows = self.rows(whole, DEEPEST)?;
        let mut values = self.machine.live_values();
        values.iter_mut().filter(|value| value.same(whole)).for_each(|value| *value = rows);
        self.machine.go_to(self.machine.pc(), &values);
        Some(())
    }

    /// The vector of the rows of `whole`, if it is a matrix times a vector, or works on vectors by element.
    fn rows(&mut self, whole: Value, depth: usize) -> Option<Value> {
        let node = whole.bits() as usize;
        let (Operation::Apply(builtin), [a, b]) = (self.tape.nodes[node].operation, self.tape.inputs_of(node)) else {
            return None;
        };
        let name = match builtin.name {
            "mmul" | "dot" => "dot",
            "add" => "+",
            "sub" => "-",
            "mul" => "*",
            "div" => "/",
            _ => return None,
        };
        let (sides, present) = ([a.value, b.value], self.present(whole));
        let count = self.machine.cx.heap.length(present).filter(|&count| count >= LEAST_ROWS && depth > 0)?;
        if let Some(&known) = self.rows.get(&(whole.bits() as u32)) {
            return known;
        }
        let rows = self.each_row(name, sides, count, depth);
        self.rows.insert(whole.bits() as u32, rows);
        self.bypassed.extend(rows.map(|_| whole.bits() as u32));
        rows
    }

    fn each_row(&mut self, name: &str, sides: [Value; 2], count: usize, depth: usize) -> Option<Value> {
        let [a, b] =
            sides.map(|side| side.is(Tag::Traced).then(|| self.rows(side, depth - 1)).flatten().unwrap_or(side));
        let pairs: Vec<[Value; 2]> = if name == "dot" {
            let (rows, width) = (self.items(a)?, self.numbers(b).filter(|vector| vector.len() <= MOST_COLUMNS)?.len());
            rows.iter().all(|&row| self.numbers(row).is_some_and(|row| row.len() == width)).then_some(())?;
            rows.iter().map(|&row| [row, b]).collect()
        } else {
            let (a, b) = (self.column(a, count)?, self.column(b, count)?);
            // The matrix functions give doubles, and arithmetic does so only if it is handed one.
            let pairs: Vec<[Value; 2]> = a.into_iter().zip(b).map(Into::into).collect();
            pairs.iter().all(|pair| pair.iter().any(|&side| self.sort(side) == Sort::Double)).then_some(pairs)?
        };
        self.repeats.begin_rows();
        let builtin = library::builtin_named(name)?;
        let rows = pairs.iter().map(|pair| self.apply(builtin, pair)).collect::<Option<Items>>()?;
        Some(self.vector_of_doubles(&rows))
    }

    /// A vector of a node for each of the `count` doubles in the node `whole`.
    pub(super) fn open(&mut self, whole: Value, count: usize) -> Option<Value> {
        let (length, nth) = (library::builtin_named("count")?, library::builtin_named("nth")?);
        let length = self.apply(length, &[whole])?;
        self.compute(Operation::SameValue, &[self.input(length)])?;
        let items = (0..count).map(|at| self.apply(nth, &[whole, Value::int(at as i64)])).collect::<Option<Items>>()?;
        Some(self.vector_of_doubles(&items))
    }

    fn vector_of_doubles(&mut self, nodes: &[Value]) -> Value {
        nodes.iter().for_each(|node| self.sorts[node.bits() as usize] = Sort::Double);
        let vector = self.machine.cx.heap.vector(nodes);
        self.machine.floor = self.machine.cx.heap.top();
        vector
    }

    fn items(&self, value: Value) -> Option<Items> {
        let heap = &self.machine.cx.heap;
        (value.is_sequential() && heap.length(value).is_some()).then(|| heap.walk(value).collect())
    }

    fn numbers(&self, value: Value) -> Option<Items> {
        self.items(value).filter(|items| items.iter().all(|&item| self.is_number(item)))
    }

    /// The number of each of `count` rows, from a vector or from one for all. Constants become doubles.
    fn column(&self, side: Value, count: usize) -> Option<Items> {
        let numbers = if self.is_number(side) { smallvec::smallvec![side; count] } else { self.numbers(side)? };
        let as_double = |number: Value| self.machine.cx.heap.number(number).map_or(number, Value::float);
        (numbers.len() == count).then(|| numbers.into_iter().map(as_double).collect())
    }
}
