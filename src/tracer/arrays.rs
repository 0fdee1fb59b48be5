//! Traces the functions of vectors and matrices as a node for each entry of the result, and a short sort as a network.
//!
//! A regression in matrix form then rolls into a plate as any other does, and a tracker's state is a few columns.

use smallvec::SmallVec;

use super::{Axis, Tracer};
use crate::graph::{NodeId, Op, Type};
use crate::library::{Builtin, Context};
use crate::math::{Primitive, primitive};
use crate::value::{Items, Value};

/// The most entries of an array. Each takes a column where there are rows, and otherwise one node.
const MOST_COLUMNS: usize = 1 << 10;
const MOST_ENTRIES: usize = 1 << 22;
/// A product may have this many terms, or twice as many as its factors have entries.
const FREE_TERMS: usize = 1 << 12;
/// A network's size is the square of this.
const LONGEST_SORT: usize = 8;

/// The order of a sort, in which NaN comes last either way.
static RISES: Primitive =
    primitive!((a, b) -> _ = f64::from(a < b || b.is_nan() && !a.is_nan()), derivative: [0.0, 0.0]);
static FALLS: Primitive =
    primitive!((a, b) -> _ = f64::from(a > b || b.is_nan() && !a.is_nan()), derivative: [0.0, 0.0]);

/// A number, a vector or a matrix, whose entries may be symbolic.
struct Array {
    shape: SmallVec<[usize; 2]>,
    entries: Vec<Value>,
}

impl Array {
    fn value(&self, cx: &mut Context) -> Value {
        match self.shape[..] {
            [] => self.entries[0],
            [_] => cx.heap.vector(&self.entries),
            _ => {
                let rows: Vec<Value> = self.entries.chunks(self.shape[1]).map(|row| cx.heap.vector(row)).collect();
                cx.heap.vector(&rows)
            }
        }
    }
}

impl Tracer {
    fn most_entries(&self) -> usize {
        if self.axis == Axis::Run { MOST_ENTRIES } else { MOST_COLUMNS }
    }

    /// `value` as an array that is not empty, if its shape is concrete.
    fn array(&self, cx: &Context, value: Value) -> Option<Array> {
        let mut array = Array { shape: SmallVec::new(), entries: vec![value] };
        while array.entries[0].is_sequential() && array.shape.len() < 2 {
            let length = cx.heap.length(array.entries[0]).filter(|&length| length > 0)?;
            let fits = |&part: &Value| part.is_sequential() && cx.heap.length(part) == Some(length);
            if length.saturating_mul(array.entries.len()) > MOST_ENTRIES || !array.entries.iter().all(fits) {
                return None;
            }
            array.entries = array.entries.iter().flat_map(|&part| cx.heap.walk(part)).collect();
            array.shape.push(length);
        }
        let is_number = |&entry: &Value| matches!(self.type_of(entry), Type::Real | Type::Number);
        array.entries.iter().all(is_number).then_some(array)
    }

    /// Folds two or more `arguments` from the left.
    fn fold_arrays(
        &mut self,
        cx: &mut Context,
        arguments: &[Value],
        combine: impl Fn(&mut Tracer, &mut Context, Array, Array) -> Option<Array>,
    ) -> Option<Value> {
        let (&first, rest) = arguments.split_first().filter(|split| !split.1.is_empty())?;
        let mut result = self.array(cx, first)?;
        for &next in rest {
            let next = self.array(cx, next)?;
            result = combine(self, cx, result, next)?;
        }
        Some(result.value(cx))
    }

    pub(super) fn elementwise(
        &mut self,
        cx: &mut Context,
        primitive: &'static Primitive,
        arguments: &[Value],
    ) -> Option<Value> {
        self.fold_arrays(cx, arguments, |tracer, cx, a, b| {
            let (larger, smaller) = if a.shape.len() < b.shape.len() { (&b, &a) } else { (&a, &b) };
            if !larger.shape.ends_with(&smaller.shape) || larger.entries.len() > tracer.most_entries() {
                return None;
            }
            let pairs = a.entries.iter().cycle().zip(b.entries.iter().cycle()).take(larger.entries.len());
            let entries = pairs.map(|(&a, &b)| tracer.primitive(cx, primitive, Type::Real, &[a, b]));
            Some(Array { shape: larger.shape.clone(), entries: entries.collect::<Option<_>>()? })
        })
    }

    pub(super) fn product(&mut self, cx: &mut Context, arguments: &[Value]) -> Option<Value> {
        self.fold_arrays(cx, arguments, |tracer, cx, a, b| {
            let (&inner, outer_a) = a.shape.split_last()?;
            let outer_b = b.shape.strip_prefix(&[inner])?;
            let columns = b.entries.len() / inner;
            let is_large = a.entries.len() * columns > FREE_TERMS.max(2 * (a.entries.len() + b.entries.len()));
            if is_large || a.entries.len() / inner * columns > tracer.most_entries() {
                return None;
            }
            let mut entries = Vec::new();
            let mut factors = Vec::with_capacity(2 * inner);
            for (row, column) in a.entries.chunks(inner).flat_map(|row| (0..columns).map(move |column| (row, column))) {
                factors.clear();
                for (&left, &right) in row.iter().zip(b.entries[column..].iter().step_by(columns)) {
                    factors.extend([tracer.real(cx, left)?, tracer.real(cx, right)?]);
                }
                let sum = tracer.emit(cx, Op::Dot, Type::Real, &factors)?;
                entries.push(tracer.value_of(sum));
            }
            Some(Array { shape: outer_a.iter().chain(outer_b).copied().collect(), entries })
        })
    }

    /// The built-in shows where each entry goes, by rearranging their places.
    pub(super) fn rearrangement(&mut self, cx: &mut Context, builtin: &Builtin, array: Value) -> Option<Value> {
        let Array { shape, entries } = self.array(cx, array)?;
        let places = Array { shape, entries: (0..entries.len()).map(|place| Value::float(place as f64)).collect() };
        let places = places.value(cx);
        let rearranged = (builtin.run)(cx, &[places]).ok()?;
        let mut result = self.array(cx, rearranged)?;
        for entry in &mut result.entries {
            let real = self.real(cx, entries[entry.as_float()? as usize])?;
            *entry = self.value_of(real);
        }
        Some(result.value(cx))
    }

    /// The call itself can be made, if no symbolic value in `nested` could be a sequence.
    pub(super) fn flattening(&mut self, cx: &mut Context, builtin: &Builtin, nested: Value) -> Option<Value> {
        let flat = (builtin.run)(cx, &[Some(nested).filter(|nested| !nested.is_symbolic())?]).ok()?;
        let symbolic = Vec::from_iter(cx.heap.walk(flat).filter(|item| item.is_symbolic()));
        symbolic.iter().all(|&item| self.type_of(item) != Type::Any).then_some(())?;
        symbolic.into_iter().for_each(|item| self.rely_on_type(item));
        Some(flat)
    }

    /// An insertion sort, which is stable, with a choice in place of each exchange.
    pub(super) fn sort(
        &mut self,
        cx: &mut Context,
        builtin: &Builtin,
        comparator: Value,
        keys: Value,
        items: Value,
    ) -> Option<Value> {
        let mut lists: SmallVec<[SmallVec<[NodeId; LONGEST_SORT]>; 2]> = SmallVec::new();
        for &list in &[keys, items][..if keys.same(items) { 1 } else { 2 }] {
            let list = Tracer::items(cx, list, LONGEST_SORT)?;
            let real = |&item: &Value| (self.type_of(item) == Type::Real).then(|| self.real(cx, item))?;
            lists.push(list.iter().map(real).collect::<Option<_>>()?);
        }
        if comparator.as_node().is_some() || lists.iter().any(|list| list.len() != lists[0].len()) {
            return None;
        }
        // The built-in shows which way the comparator goes.
        let rising = cx.heap.list(&[Value::float(0.0), Value::float(1.0)]);
        let sorted = (builtin.run)(cx, &[comparator, rising, rising]).ok()?;
        let goes_before = if cx.heap.equal(sorted, rising) { &RISES } else { &FALLS };
        for later in (1..lists[0].len()).flat_map(|last| (1..=last).rev()) {
            let swaps =
                self.emit(cx, Op::Primitive(goes_before), Type::Boolean, &[lists[0][later], lists[0][later - 1]])?;
            for list in &mut lists {
                let (first, second) = (list[later - 1], list[later]);
                list[later - 1] = self.emit(cx, Op::Select, Type::Real, &[swaps, second, first])?;
                list[later] = self.emit(cx, Op::Select, Type::Real, &[swaps, first, second])?;
            }
        }
        let sorted: Items = lists.last()?.iter().map(|&node| self.value_of(node)).collect();
        Some(cx.heap.list(&sorted))
    }
}
