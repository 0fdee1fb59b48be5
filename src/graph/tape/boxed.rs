//! The steps of a tape that call a built-in, or score under a distribution, on values of the language.
//!
//! The derivatives are those that the built-in or the family declares, and otherwise central differences. Those are good
//! to about ten digits, and a sampler that is steered by them is still exact, since the density is.

use std::hash::{Hash, Hasher};

use rustc_hash::FxHasher;

use super::Operation;
use super::lowering::Leaf;
use crate::dist::{self, DECLARATIONS, Variable};
use crate::library::{Builtin, Context};
use crate::value::{Heap, Items, PackedValue, Tag, Value};

/// The step of a difference, as a share of the number or of the next constant, whichever is greater.
const RELATIVE_STEP: f64 = 3e-6;
const LEAST_SIZE: f64 = 1e-2;

pub struct BoxedCall {
    /// None for the log density of the second argument under the first.
    pub builtin: Option<&'static Builtin>,
    /// The vector of the arguments' shadows, whose leaves number the inputs.
    pub arguments: PackedValue,
    /// The hash of all but the numbers of the result. The tape holds only while that stays as it was.
    pub skeleton: u64,
    pub inputs: usize,
}

/// `shadow` with each leaf replaced by its entry of `numbers`, unless a distribution in it refuses its parameters.
pub fn instantiate(heap: &mut Heap, shadow: Value, numbers: &[f64]) -> Option<Value> {
    if let Some(leaf) = Leaf::of(shadow) {
        return Some(leaf.boxed(numbers[leaf.index]));
    }
    if !shadow.is_compound() || shadow.is_constant() {
        return Some(shadow);
    }
    let mut cells = heap.live_cells(shadow);
    let mut has_changed = false;
    stacker::maybe_grow(64 << 10, 4 << 20, || {
        cells.iter_mut().try_for_each(|cell| {
            let old = std::mem::replace(cell, instantiate(heap, *cell, numbers)?);
            has_changed |= !old.same(*cell);
            Some(())
        })
    })?;
    match shadow.tag() {
        _ if !has_changed => Some(shadow),
        Tag::Dist => {
            let declaration = &DECLARATIONS[shadow.extra()];
            (declaration.build)(heap, &cells[1..=declaration.parameters.len()]).ok()
        }
        _ => Some(heap.rebuilt(shadow, &cells)),
    }
}

/// `value` with each number, boolean and leaf changed, and a hash of the rest. It must be made of sequences and small maps.
pub fn map_numbers(
    heap: &mut Heap,
    value: Value,
    change: &mut impl FnMut(&Heap, Value) -> Value,
) -> Option<(Value, u64)> {
    let mut skeleton = FxHasher::default();
    let changed = map_within(heap, value, change, &mut skeleton, 8)?;
    Some((changed, skeleton.finish()))
}

fn map_within(
    heap: &mut Heap,
    value: Value,
    change: &mut impl FnMut(&Heap, Value) -> Value,
    skeleton: &mut FxHasher,
    depth: usize,
) -> Option<Value> {
    if value.is_number() || value.is(Tag::Bool) || value.is_symbolic() {
        value.is(Tag::Bool).hash(skeleton);
        return Some(change(heap, value));
    }
    value.tag_number().hash(skeleton);
    if !value.is_compound() {
        value.bits().hash(skeleton);
        return Some(value);
    }
    let depth = depth.checked_sub(1)?;
    if value.is(Tag::Map) {
        let mut cells = Items::from_slice(heap.cells(value));
        for [key, item] in cells.as_chunks_mut().0 {
            key.as_name().map(|_| key.bits())?.hash(skeleton);
            *item = map_within(heap, *item, change, skeleton, depth)?;
        }
        return Some(heap.rebuilt(value, &cells));
    }
    heap.length(Some(value).filter(|value| value.is_sequential())?)?.hash(skeleton);
    let mut items = heap.items(value).ok()?;
    for item in &mut items {
        *item = map_within(heap, *item, change, skeleton, depth)?;
    }
    Some(if value.is_vector() { heap.vector(&items) } else { heap.list(&items) })
}

impl BoxedCall {
    fn result(&self, cx: &mut Context, arguments: Value) -> Option<Value> {
        let arguments = cx.heap.items(arguments).ok()?;
        match self.builtin {
            Some(builtin) => (builtin.run)(cx, &arguments).ok(),
            None => {
                let log_density = dist::family(arguments[0])?.log_density(&mut cx.heap, arguments[0], arguments[1]);
                log_density.ok().map(Value::float)
            }
        }
    }

    fn evaluate(&self, cx: &mut Context, shadows: Value, inputs: &[f64], results: &mut [f64]) -> Option<()> {
        cx.region(|cx| {
            let arguments = instantiate(&mut cx.heap, shadows, inputs)?;
            let result = self.result(cx, arguments)?;
            // A result with no number still has a slot, which says that the call has succeeded.
            results[0] = 0.0;
            let mut results = results.iter_mut();
            let (_, skeleton) = map_numbers(&mut cx.heap, result, &mut |heap, leaf| {
                let number = heap.number(leaf).unwrap_or(f64::from(leaf.is_truthy()));
                results.next().into_iter().for_each(|result| *result = number);
                leaf
            })?;
            (skeleton == self.skeleton).then_some(())
        })
    }

    /// Gives each input whose derivative is declared its entry of `found`.
    fn declared(
        &self,
        cx: &mut Context,
        shadows: Value,
        inputs: &[f64],
        adjoints: &[f64],
        found: &mut [Option<f64>],
    ) -> Option<()> {
        let arguments = instantiate(&mut cx.heap, shadows, inputs)?;
        let (shadows, values) = (cx.heap.items(shadows).ok()?, cx.heap.items(arguments).ok()?);
        let Some(builtin) = self.builtin else {
            let (heap, family) = (&mut cx.heap, dist::family(values[0])?);
            // A constructor may give a distribution of another family, whose parameters are not its arguments.
            let count =
                if family.number() == shadows[0].extra() { DECLARATIONS[family.number()].parameters.len() } else { 0 };
            for by in (0..count).map(Variable::Parameter).chain([Variable::Point]) {
                let shadow = match by {
                    Variable::Parameter(index) => heap.cells(shadows[0])[1 + index],
                    Variable::Point => shadows[1],
                };
                if heap.holds_symbolic(shadow)
                    && let Some(partials) = family.partials(heap, values[0], values[1], by)
                {
                    scatter(heap, shadow, partials, adjoints[0], found);
                }
            }
            return Some(());
        };
        let pull_back = builtin.pull_back?;
        for (by, &shadow) in shadows.iter().enumerate() {
            if cx.heap.holds_symbolic(shadow) {
                let partials = pull_back(cx, &values, adjoints, by)?;
                scatter(&mut cx.heap, shadow, partials, 1.0, found);
            }
        }
        Some(())
    }

    /// The derivative by one input of the results times their `adjoints`. At the edge of a domain it is one-sided.
    fn difference(
        &self,
        cx: &mut Context,
        shadows: Value,
        inputs: &mut [f64],
        by: usize,
        results: &[f64],
        adjoints: &[f64],
    ) -> Option<f64> {
        let (at, mut moved) = (inputs[by], results.to_vec());
        let step = RELATIVE_STEP * at.abs().max(LEAST_SIZE);
        let [below, above] = [at - step, at + step].map(|end| {
            inputs[by] = end;
            let rise = self.evaluate(cx, shadows, inputs, &mut moved).map(|()| {
                let terms = moved.iter().zip(results).zip(adjoints).filter(|term| *term.1 != 0.0);
                terms.map(|((moved, result), adjoint)| (moved - result) * adjoint).sum::<f64>()
            });
            rise.filter(|rise| rise.is_finite()).map_or((at, 0.0), |rise| (end, rise))
        });
        inputs[by] = at;
        (above.0 > below.0).then(|| (above.1 - below.1) / (above.0 - below.0))
    }
}

/// Gives each leaf of `shadow` the number in the same place of `partials`, if there is one, times `adjoint`.
fn scatter(heap: &mut Heap, shadow: Value, partials: Value, adjoint: f64, found: &mut [Option<f64>]) -> Option<()> {
    if let Some(leaf) = Leaf::of(shadow) {
        let partial = partials.as_float()?;
        *found[leaf.index].get_or_insert(0.0) += adjoint * partial;
    } else if shadow.is_sequential() || shadow.is_map() {
        let shadow = if shadow.is_map() { heap.as_sorted(shadow) } else { shadow };
        let shadows = heap.items(shadow).ok()?;
        let partials = heap.items(partials).ok().filter(|partials| partials.len() == shadows.len())?;
        for (shadow, partials) in shadows.into_iter().zip(partials) {
            scatter(heap, shadow, partials, adjoint, found);
        }
    }
    Some(())
}

impl Operation for BoxedCall {
    fn forward(&self, cx: &mut Context, inputs: &[f64], results: &mut [f64]) -> Option<()> {
        cx.region(|cx| {
            let shadows = cx.heap.unpack(&self.arguments);
            self.evaluate(cx, shadows, inputs, results)
        })
    }

    fn backward(
        &self,
        cx: &mut Context,
        inputs: &[f64],
        results: &[f64],
        adjoints: &mut [f64],
        partials: &mut [f64],
    ) -> Option<()> {
        cx.region(|cx| {
            let shadows = cx.heap.unpack(&self.arguments);
            let mut found = vec![None; inputs.len()];
            self.declared(cx, shadows, inputs, adjoints, &mut found);
            let mut inputs = inputs.to_vec();
            for (by, (partial, found)) in partials.iter_mut().zip(found).enumerate() {
                *partial = found.or_else(|| self.difference(cx, shadows, &mut inputs, by, results, adjoints))?;
            }
            Some(())
        })
    }

    fn cost(&self) -> u64 {
        let has_rule = self.builtin.is_none_or(|builtin| builtin.pull_back.is_some());
        let calls = if has_rule { 3 } else { 1 + 2 * self.inputs };
        (calls * (150 + 20 * self.arguments.size())) as u64
    }
}
