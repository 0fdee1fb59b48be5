//! The Metropolis-Hastings test, which every kernel's proposal goes through.

use super::proposal::{Change, Edit, Proposal, Site};
use super::state::State;
use super::transform::Transform;
use crate::dist::{Support, standard_exponential};
use crate::fault::{FaultKind, Result};
use crate::math::ln;
use crate::random::Rng;
use crate::value::{Heap, Items, Value};

/// A place on a proposal's way whose log ratio is below this holds nothing of the posterior.
const NEGLIGIBLE_LOG_RATIO: f64 = -20.0;
/// The places on that way that are tried.
const BISECTIONS: usize = 16;

/// The log of the acceptance ratio, for a run that had so many `sites`.
#[inline]
fn log_ratio(proposal: &Proposal, change: Change, sites: usize) -> f64 {
    // The way back has to pick the same site among those of the new run.
    let picking =
        if proposal.picks_site && change.sites != sites { ln(sites as f64 / change.sites as f64) } else { 0.0 };
    change.log_density + proposal.log_odds + picking
}

/// Moves `state` to the proposed run with the probability that leaves the posterior invariant, and says whether it did.
#[inline]
pub fn accept_or_refuse(state: &mut State, proposal: &Proposal, rng: &mut Rng) -> Result<bool> {
    let log_uniform = -standard_exponential(rng);
    let sites = state.sites().len();
    match state.try_move(proposal, &mut |change| log_ratio(proposal, change, sites) >= log_uniform) {
        Err(fault) if fault.kind == FaultKind::Program && has_overshot(state, proposal) => Ok(false),
        outcome => outcome,
    }
}

/// The log ratio of a proposal that is never accepted.
pub fn probe(state: &mut State, proposal: &Proposal) -> Result<f64> {
    let sites = state.sites().len();
    let mut found = f64::NEG_INFINITY;
    state.try_move(proposal, &mut |change| {
        found = log_ratio(proposal, change, sites);
        false
    })?;
    Ok(found)
}

/// Whether a proposal that has faulted left the posterior far behind before it came to the fault, as a long step on a log
/// scale does when it overflows. Such a run is the proposal's doing, and not the program's.
#[cold]
fn has_overshot(state: &mut State, proposal: &Proposal) -> bool {
    let Edit::Set(targets) = proposal.edit else { return false };
    let (mut sound, mut faulty) = (0.0_f64, 1.0);
    for _ in 0..BISECTIONS {
        let fraction = sound.midpoint(faulty);
        let (mut values, mut log_odds) = (Vec::new(), 0.0);
        for &(place, target) in targets {
            let site = state.sites()[place];
            let Some((value, log_jacobian)) = part_way(state.heap(), &site, target, fraction) else { return false };
            values.push((place, value));
            log_odds += log_jacobian;
        }
        match probe(state, &Proposal { edit: Edit::Set(&values), log_odds, ..*proposal }) {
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
