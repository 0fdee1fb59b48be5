//! The Metropolis-Hastings test, which every kernel's proposal goes through.

use super::overshoot::has_overshot;
use super::proposal::{Change, Proposal};
use super::state::State;
use crate::dist::standard_exponential;
use crate::fault::{FaultKind, Result};
use crate::math::ln;
use crate::random::Rng;

/// The log of the acceptance ratio `p(x') q(x | x') / p(x) q(x' | x)`, for a run x that had so many `sites`.
///
/// A value that is drawn from its prior has one density in p and in q, so both leave it out (Wingate, Stuhlmüller and
/// Goodman 2011). At an `inverse_temperature` below 1, p has only that power of the likelihood, and lies between the
/// reference and the prior.
#[inline]
fn log_ratio(proposal: &Proposal, change: Change, sites: usize, inverse_temperature: f64) -> f64 {
    let log_prior = change.log_prior - (1.0 - inverse_temperature) * change.log_excess;
    let log_target = log_prior + inverse_temperature * change.log_likelihood;
    // The way back has to pick the same site among those of the new run.
    let picking =
        if proposal.picks_site && change.sites != sites { ln(sites as f64 / change.sites as f64) } else { 0.0 };
    log_target + proposal.log_proposal_ratio + picking
}

/// Moves `state` to the proposed run with the probability that leaves the posterior invariant, and says whether it did.
#[inline]
pub fn accept_or_reject(state: &mut State, proposal: &Proposal, rng: &mut Rng) -> Result<bool> {
    let log_uniform = -standard_exponential(rng);
    let (sites, inverse_temperature) = (state.sites().len(), state.inverse_temperature);
    let mut made = Change::default();
    let mut accepts = |change| {
        made = change;
        log_ratio(proposal, change, sites, inverse_temperature) >= log_uniform
    };
    match state.try_move(proposal, &mut accepts) {
        Ok(true) => state.note(made).map(|()| true),
        Err(fault) if fault.kind == FaultKind::Program && has_overshot(state, proposal) => Ok(false),
        outcome => outcome,
    }
}

/// The log ratio of a proposal that is never accepted.
pub fn probe(state: &mut State, proposal: &Proposal) -> Result<f64> {
    let (sites, inverse_temperature) = (state.sites().len(), state.inverse_temperature);
    let mut found = f64::NEG_INFINITY;
    state.try_move(proposal, &mut |change| {
        found = log_ratio(proposal, change, sites, inverse_temperature);
        false
    })?;
    Ok(found)
}
