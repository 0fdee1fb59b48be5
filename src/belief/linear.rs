//! Calls of built-ins on symbolic numbers, by the [`Linearity`] that each declares.

use smallvec::SmallVec;

use super::conjugates::Scaled;
use super::gaussian::{Form, GREATEST_SD};
use super::noise::Forms;
use super::{Beliefs, Unknown};
use crate::dist::{Family, Likelihood};
use crate::library::{Builtin, Context, Expansion, Linearity, Operator};
use crate::math::Primitive;
use crate::value::{Heap, Items, Value};

const MOST_AXES: usize = 8;
/// The most numbers that a built-in may read and write while its slopes are found.
const MOST_PROBED: usize = 1 << 26;

/// A number, a vector, a matrix or the like, whose entries may be symbolic.
#[derive(Default)]
pub struct Array {
    pub shape: SmallVec<[usize; 4]>,
    pub entries: Items,
}

impl Array {
    /// Becomes `value`, unless that is ragged, empty or not of numbers.
    #[inline]
    pub fn read(&mut self, heap: &Heap, value: Value) -> Option<()> {
        self.shape.clear();
        self.entries.clear();
        self.read_part(heap, value, 0)
    }

    fn read_part(&mut self, heap: &Heap, value: Value, axis: usize) -> Option<()> {
        let is_number = |entry: &Value| entry.is_symbolic() || entry.is_number();
        if !value.is_sequential() {
            self.entries.push(value);
            return (axis == self.shape.len() && is_number(&value)).then_some(());
        }
        let flat = heap.flat_items(value);
        let length =
            flat.map(<[Value]>::len).or_else(|| heap.length(value)).filter(|&length| length > 0 && axis < MOST_AXES)?;
        heap.reserve(self.entries.len() + length).ok()?;
        if self.entries.is_empty() {
            self.shape.push(length);
        }
        self.shape.get(axis).filter(|&&expected| expected == length)?;
        match flat {
            Some(items) if axis + 1 == self.shape.len() && items.iter().all(is_number) => {
                self.entries.extend_from_slice(items);
                Some(())
            }
            Some(items) => items.iter().try_for_each(|&part| self.read_part(heap, part, axis + 1)),
            None => heap.walk(value).try_for_each(|part| self.read_part(heap, part, axis + 1)),
        }
    }
}

/// Nested vectors of this shape.
pub fn nest(heap: &mut Heap, shape: &[usize], entries: &[Value]) -> Value {
    match shape {
        [] => entries[0],
        [_] => heap.vector(entries),
        [length, inner @ ..] => {
            let parts: Items = entries.chunks(entries.len() / length).map(|part| nest(heap, inner, part)).collect();
            heap.vector(&parts)
        }
    }
}

/// Whether the built-in only moves the symbolic numbers among its arguments about.
pub fn passes_through(heap: &Heap, builtin: &Builtin, arguments: &[Value]) -> bool {
    let moves_first = builtin.moves_numbers || builtin.operator == Some(Operator::Flatten);
    !heap.is_inspected_by(builtin, arguments)
        || moves_first && !arguments[1..].iter().any(|&argument| heap.holds_symbolic(argument))
}

impl Beliefs {
    /// The result of a call, unless it needs the value of some symbolic number, or would fault.
    #[inline]
    pub(super) fn call(&mut self, cx: &mut Context, builtin: &Builtin, arguments: &[Value]) -> Option<Value> {
        match (builtin.expansion, arguments) {
            (Expansion::Constructor(family), _) => return self.construct(&mut cx.heap, family, arguments),
            (Expansion::KindTest, [number]) if number.is_symbolic() => {
                return (builtin.run)(cx, &[Value::float(0.0)]).ok();
            }
            (Expansion::Equality, [a, b]) if [a, b].iter().any(|side| side.is_atom() && !side.is_number()) => {
                return Some(Value::FALSE);
            }
            _ => {}
        }
        let is_uncertain = |&argument: &Value| cx.heap.holds_symbolic(argument);
        let first = arguments.iter().position(is_uncertain)?;
        let is_alone = !arguments[first + 1..].iter().any(is_uncertain);
        let is_linear = match builtin.linearity {
            Linearity::Joint => true,
            Linearity::Each => is_alone,
            Linearity::Only(index) => is_alone && index == first && arguments.len() > 1,
            Linearity::Nonlinear => false,
        };
        let heap = &mut cx.heap;
        let expanded = match (builtin.expansion, arguments) {
            _ if !is_linear => return None,
            (Expansion::Real(primitive), &[x]) => self.apply(heap, primitive, x, Value::int(0)),
            (Expansion::Arithmetic(arithmetic), &[x]) => match arithmetic.unary {
                Some(primitive) => self.apply(heap, primitive, x, Value::int(0)),
                None => x.is_symbolic().then_some(x),
            },
            (Expansion::Arithmetic(arithmetic), &[x, ref more @ ..]) => {
                more.iter().try_fold(x, |total, &next| self.apply(heap, arithmetic.binary?, total, next))
            }
            (Expansion::Elementwise(primitive), &[a, ref more @ ..]) if !more.is_empty() => {
                more.iter().try_fold(a, |total, &next| self.elementwise(heap, primitive, total, next))
            }
            (Expansion::Product, &[a, ref more @ ..]) if !more.is_empty() => {
                let mut product = |a, b| self.matrix_times_vector(heap, a, b).or_else(|| self.product(heap, a, b));
                more.iter().try_fold(a, |total, &next| product(total, next))
            }
            _ => None,
        };
        expanded.or_else(|| is_alone.then(|| self.probe(cx, builtin, arguments, first))?)
    }

    /// A distribution with symbolic arguments, if beliefs can take in its values.
    #[inline]
    fn construct(&mut self, heap: &mut Heap, family: &dyn Family, arguments: &[Value]) -> Option<Value> {
        match family.likelihood()? {
            Likelihood::Gaussian(spread) => self.check_gaussian(heap, family, spread, arguments)?,
            likelihood => self.check_counted(heap, family, likelihood, arguments)?,
        }
        Some(family.assemble(heap, arguments))
    }

    /// What a number is where every variable is zero.
    #[inline]
    fn constant(&self, heap: &Heap, number: Value) -> Option<f64> {
        match self.unknown(number) {
            None => heap.number(number),
            Some(Unknown::Gaussian(form)) => Some(form.constant),
            Some(Unknown::Conjugate(scaled)) => Some(scaled.shift),
        }
    }

    /// `constant` plus each factor times what its number has beyond its own [`Beliefs::constant`].
    ///
    /// There is none if that mixes Gaussian and conjugate variables, or several of the latter, or overflows.
    #[inline]
    fn combine(&mut self, constant: f64, terms: impl Iterator<Item = (f64, Value)>) -> Option<Value> {
        let mut forms = SmallVec::<[(f64, Form); 4]>::new();
        let (mut conjugate, mut last) = (None::<Scaled>, Value::NIL);
        for (factor, number) in terms.filter(|term| term.0 != 0.0) {
            match self.unknown(number) {
                None => {}
                Some(Unknown::Gaussian(form)) => {
                    forms.push((factor, form));
                    last = number;
                }
                Some(Unknown::Conjugate(term)) => {
                    let sum = conjugate.get_or_insert(Scaled { shift: constant + 0.0, scale: 0.0, ..term });
                    ((sum.variable, sum.index) == (term.variable, term.index)).then_some(())?;
                    sum.scale += factor * term.scale;
                }
            }
        }
        if !constant.is_finite() {
            return None;
        }
        if let Some(sum) = conjugate.filter(|sum| sum.scale != 0.0) {
            return (forms.is_empty() && sum.scale.abs() < GREATEST_SD).then(|| self.name(Unknown::Conjugate(sum)));
        }
        if matches!(forms[..], [(1.0, form)] if form.constant == constant) {
            return Some(last);
        }
        self.gaussian_sum(constant, &forms)
    }

    #[inline]
    fn gaussian_sum(&mut self, constant: f64, terms: &[(f64, Form)]) -> Option<Value> {
        if !constant.is_finite() || self.gaussian.factors.len() > self.terms.room {
            return None;
        }
        match self.gaussian.combine(constant, terms) {
            form if form.is_constant() => Some(Value::float(constant)),
            form => (form.size < GREATEST_SD).then(|| self.name(Unknown::Gaussian(form))),
        }
    }

    /// A linear function is its own tangent.
    #[inline]
    fn apply(&mut self, heap: &Heap, primitive: &Primitive, a: Value, b: Value) -> Option<Value> {
        let (x, y) = (self.constant(heap, a)?, self.constant(heap, b)?);
        let value = (primitive.value)(x, y);
        self.combine(value, (primitive.derivative)(x, y, value).into_iter().zip([a, b]))
    }

    fn elementwise(&mut self, heap: &mut Heap, primitive: &Primitive, a: Value, b: Value) -> Option<Value> {
        let (mut left, mut right) = (Array::default(), Array::default());
        left.read(heap, a)?;
        right.read(heap, b)?;
        let (larger, smaller) = if left.shape.len() < right.shape.len() { (&right, &left) } else { (&left, &right) };
        larger.shape.ends_with(&smaller.shape).then_some(())?;
        let pairs = left.entries.iter().cycle().zip(right.entries.iter().cycle()).take(larger.entries.len());
        let entries: Items = pairs.map(|(&a, &b)| self.apply(heap, primitive, a, b)).collect::<Option<_>>()?;
        Some(nest(heap, &larger.shape, &entries))
    }

    /// The commonest product, that of a small known matrix and a Gaussian state, with no copy of either.
    fn matrix_times_vector(&mut self, heap: &mut Heap, matrix: Value, vector: Value) -> Option<Value> {
        let (rows, items) = (heap.flat_items(matrix)?, heap.flat_items(vector)?);
        let (mut forms, mut terms, mut sums) = (Forms::new(), SmallVec::<[(f64, Form); 8]>::new(), Items::new());
        self.forms(heap, vector, items.len(), &mut forms)?;
        for &row in rows {
            let (mut constant, mut last) = (0.0, Value::NIL);
            terms.clear();
            for (place, &entry) in heap.flat_items(row).filter(|row| row.len() == items.len())?.iter().enumerate() {
                let factor = heap.number(entry)?;
                if factor != 0.0 {
                    constant += factor * forms[place].constant;
                    terms.push((factor, forms[place]));
                    last = items[place];
                }
            }
            let is_item = matches!(terms[..], [(1.0, _)]) && last.is_symbolic();
            sums.push(if is_item { last } else { self.gaussian_sum(constant, &terms)? });
        }
        (!sums.is_empty()).then(|| heap.vector(&sums))
    }

    /// Sums over the last axis of `a` and the first of `b`, of which only one holds symbolic numbers.
    fn product(&mut self, heap: &mut Heap, a: Value, b: Value) -> Option<Value> {
        let (mut left, mut right) = (Array::default(), Array::default());
        left.read(heap, a)?;
        right.read(heap, b)?;
        let (&inner, outer) = left.shape.split_last()?;
        let shape: SmallVec<[usize; 4]> = outer.iter().chain(right.shape.strip_prefix(&[inner])?).copied().collect();
        let columns = right.entries.len() / inner;
        heap.reserve(left.entries.len() / inner * columns).ok()?;
        let (mut entries, mut terms) = (Items::new(), std::mem::take(&mut self.addends));
        let (left, right) = (left.entries.as_slice(), right.entries.as_slice());
        for row in left.chunks(inner) {
            for column in 0..columns {
                let mut constant = 0.0;
                terms.clear();
                for (place, &a) in row.iter().enumerate() {
                    let b = right[place * columns + column];
                    let (factor, number) = if a.is_symbolic() { (heap.number(b)?, a) } else { (heap.number(a)?, b) };
                    if factor != 0.0 || !number.is_symbolic() {
                        constant += factor * self.constant(heap, number)?;
                        terms.push((factor, number));
                    }
                }
                entries.push(self.combine(constant, terms.iter().copied())?);
            }
        }
        self.addends = terms;
        Some(nest(heap, &shape, &entries))
    }

    /// Finds the slopes of any other linear built-in by calling it on each unit array in place of argument `index`.
    fn probe(&mut self, cx: &mut Context, builtin: &Builtin, arguments: &[Value], index: usize) -> Option<Value> {
        let mut input = Array::default();
        input.read(&cx.heap, arguments[index])?;
        let call = |cx: &mut Context, entries: &[Value]| {
            let mut arguments = Items::from_slice(arguments);
            arguments[index] = nest(&mut cx.heap, &input.shape, entries);
            let result = (builtin.run)(cx, &arguments).ok()?;
            let mut output = Array::default();
            output.read(&cx.heap, result).map(|()| output)
        };
        let constant = |&entry: &Value| self.constant(&cx.heap, entry).map(Value::float);
        let constants: Items = input.entries.iter().map(constant).collect::<Option<_>>()?;
        let mut result = call(cx, &constants)?;
        let cells = input.entries.len().saturating_mul(input.entries.len() + result.entries.len());
        (cells <= MOST_PROBED && cx.heap.reserve(2 * cells).is_ok()).then_some(())?;
        self.record.work += cells as u64;

        let mut unit = Items::from_elem(Value::float(0.0), input.entries.len());
        let at_zero = call(cx, &unit)?;
        let mut terms = vec![Vec::new(); result.entries.len()];
        for (place, &entry) in input.entries.iter().enumerate().filter(|(_, entry)| entry.is_symbolic()) {
            unit[place] = Value::float(1.0);
            for ((terms, &high), &low) in terms.iter_mut().zip(&call(cx, &unit)?.entries).zip(&at_zero.entries) {
                let slope = cx.heap.number(high)? - cx.heap.number(low)?;
                terms.extend((slope != 0.0).then_some((slope, entry)));
            }
            unit[place] = Value::float(0.0);
        }
        for (entry, terms) in result.entries.iter_mut().zip(terms).filter(|(_, terms)| !terms.is_empty()) {
            *entry = self.combine(cx.heap.number(*entry)?, terms.into_iter())?;
        }
        Some(nest(&mut cx.heap, &result.shape, &result.entries))
    }
}
