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
/// Goodman 2011).
#[inline]
fn log_ratio(proposal: &Proposal, change: Change, sites: usize) -> f64 {
    // The way back has to pick the same site among those of the new run.
    let picking =
        if proposal.picks_site && change.sites != sites { ln(sites as f64 / change.sites as f64) } else { 0.0 };
    change.log_density + proposal.log_proposal_ratio + picking
}

/// Moves `state` to the proposed run with the probability that leaves the posterior invariant, and says whether it did.
#[inline]
pub fn accept_or_reject(state: &mut State, proposal: &Proposal, rng: &mut Rng) -> Result<bool> {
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
