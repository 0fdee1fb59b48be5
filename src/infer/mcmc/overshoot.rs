//! Tells a fault that a proposal has caused from one of the program's own.

use super::metropolis::probe;
use super::proposal::{Edit, Proposal, Site};
use super::state::State;
use super::transform::Transform;
use crate::dist::Support;
use crate::value::{Heap, Items, Value};

/// A place on a proposal's way whose log ratio is below this holds nothing of the posterior.
const NEGLIGIBLE_LOG_RATIO: f64 = -20.0;
/// The places on that way that are tried.
const BISECTIONS: usize = 16;

/// Whether a proposal that has faulted left the posterior far behind before it came to the fault, as a long step on a log
/// scale does when it overflows. Such a run is the proposal's doing, and not the program's.
#[cold]
pub fn has_overshot(state: &mut State, proposal: &Proposal) -> bool {
    let Edit::Set(targets) = proposal.edit else { return false };
    let (mut sound, mut faulty) = (0.0_f64, 1.0);
    for _ in 0..BISECTIONS {
        let fraction = sound.midpoint(faulty);
        let (mut values, mut log_proposal_ratio) = (Vec::new(), 0.0);
        for &(place, target) in targets {
            let site = state.sites()[place];
            let Some((value, log_jacobian)) = part_way(state.heap(), &site, target, fraction) else { return false };
            values.push((place, value));
            log_proposal_ratio += log_jacobian;
        }
        match probe(state, &Proposal { edit: Edit::Set(&values), log_proposal_ratio, ..*proposal }) {
            Ok(log_ratio) if log_ratio < NEGLIGIBLE_LOG_RATIO => return true,
            Ok(_) => sound = fraction,
            Err(_) => faulty = fraction,
        }
    }
    false
}

/// The value a `fraction` of the way from that of `site` to `target`, with the log of the Jacobian of going there.
fn part_way(heap: &mut Heap, site: &Site, target: Value, fraction: f64) -> Option<(Value, f64)> {
    let between = |from: f64, to: f64| from + fraction * (to - from);
    match site.support(heap) {
        Support::Interval(low, high) => {
            let (transform, from) = (Transform { low, high }, site.value.as_float()?);
            let step = transform.unconstrain(target.as_float()?) - transform.unconstrain(from);
            transform.walk(from, fraction * step).map(|(value, log_jacobian)| (Value::float(value), log_jacobian))
        }
        Support::Finite(_) | Support::Countable(_) => {
            Some((Value::int(between(site.value.as_int()? as f64, target.as_int()? as f64).round() as i64), 0.0))
        }
        _ => {
            let pairs = heap.walk(site.value).zip(heap.walk(target));
            let items = pairs.map(|(from, to)| Some(Value::float(between(from.as_float()?, to.as_float()?))));
            let items: Items = items.collect::<Option<_>>()?;
            Some((heap.vector(&items), 0.0))
        }
    }
}
