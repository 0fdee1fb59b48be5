//! Spells out the log density of each [`Composite`] family as functions of doubles, which a plate can do as columns.
//!
//! Each gives NaN where the constructor would fault.

use super::distributions::MOST_WEIGHTS;
use super::{Axis, Tracer};
use crate::dist::{self, Composite, Family};
use crate::graph::{NodeId, Type};
use crate::library::{ADD, Builtin, Context, LOG_ADD, SUBTRACT};
use crate::math::{Polynomial, Primitive, Standard, exp_m1, inv_logit, log_complement, log1p_exp, primitive};
use crate::value::{Items, Value};

/// The log of the probability that `x` plus logistic noise exceeds `bar`.
static LOG_EXCEEDS: Primitive = primitive!(
    (x, bar) -> _ = -log1p_exp::<Standard>(bar - x),
    derivative: [inv_logit::<Standard>(bar - x), -inv_logit::<Standard>(bar - x)],
    columns: -log1p_exp::<Polynomial>(bar - x)
);
/// The factor of a category's probability that depends on its two cutpoints alone.
static LOG_WIDTH: Primitive = primitive!(
    (low, high) -> _ = if low <= high { log_complement(low - high) } else { f64::NAN },
    derivative: [-1.0 / exp_m1(high - low), 1.0 / exp_m1(high - low)]
);

impl Tracer {
    /// A concrete distribution with symbolic parts. Whatever else than its density is asked of it goes to the call.
    pub(super) fn construct_composite(
        &mut self,
        cx: &mut Context,
        builtin: &'static Builtin,
        family: &dyn Family,
        arguments: &[Value],
    ) -> Option<Value> {
        if self.axis != Axis::Run || !arguments.last()?.is_sequential() {
            return None;
        }
        let call = self.opaque_call(cx, builtin, arguments)?;
        let dist = family.assemble(&mut cx.heap, arguments);
        self.built.insert(dist.identity(), Some(call));
        Some(dist)
    }

    pub(super) fn composite_density(&mut self, cx: &mut Context, dist: Value, value: Value) -> Option<NodeId> {
        let composite = dist::family(dist)?.composite()?;
        let first = cx.heap.cells(dist)[1];
        let items = Tracer::items(cx, cx.heap.cells(dist)[dist.width() - 1], 4 * MOST_WEIGHTS)?;
        let index = value.as_whole().and_then(|index| usize::try_from(index).ok());
        let call = self.built.get(&dist.identity()).copied().flatten();
        let density = match composite {
            Composite::Softmax => {
                let chosen = *items.get(index?)?;
                let log_total = self.fold(cx, &LOG_ADD, &items)?;
                self.primitive(cx, &SUBTRACT, Type::Real, &[chosen, log_total])?
            }
            Composite::OrderedLogistic => {
                let density = self.ordinal_density(cx, first, &items, index?)?;
                if let Some(call) = call {
                    // One call for all the rows checks the cutpoints that this row does not read.
                    let arguments = [self.literal(Value::float(0.0)), self.graph.arguments(call)[1]];
                    self.emit(cx, self.graph.node(call).op, Type::Any, &arguments)?;
                }
                density
            }
            Composite::Mixture => self.mixture_density(cx, first, &items, value)?,
        };
        call.into_iter().for_each(|call| self.graph.nodes[call as usize].is_optional = true);
        self.real(cx, density)
    }

    fn ordinal_density(&mut self, cx: &mut Context, eta: Value, cutpoints: &[Value], index: usize) -> Option<Value> {
        let low = index.checked_sub(1).and_then(|before| cutpoints.get(before));
        let mut apply = |primitive, arguments: [Value; 2]| self.primitive(cx, primitive, Type::Real, &arguments);
        match (low, cutpoints.get(index)) {
            (Some(&low), Some(&high)) => {
                let sides = [apply(&LOG_EXCEEDS, [eta, low])?, apply(&LOG_EXCEEDS, [high, eta])?];
                let terms = [apply(&ADD, sides)?, apply(&LOG_WIDTH, [low, high])?];
                apply(&ADD, terms)
            }
            (Some(&low), None) => apply(&LOG_EXCEEDS, [eta, low]),
            (None, Some(&high)) => apply(&LOG_EXCEEDS, [high, eta]),
            (None, None) => None,
        }
    }

    fn mixture_density(&mut self, cx: &mut Context, weights: Value, components: &[Value], x: Value) -> Option<Value> {
        let weights = Tracer::items(cx, weights, components.len())?;
        let total = self.total_weight(cx, &weights)?;
        let mut terms = Items::new();
        for (&weight, &component) in weights.iter().zip(components) {
            let log_density = self.log_density(cx, component, x)?;
            let factors = [self.log_share_of(cx, weight, total)?, self.value_of(log_density)];
            terms.push(self.primitive(cx, &ADD, Type::Real, &factors)?);
        }
        self.fold(cx, &LOG_ADD, &terms)
    }
}
