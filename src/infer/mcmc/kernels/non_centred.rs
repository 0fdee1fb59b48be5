//! Gives a discrete draw another outcome, and takes the later continuous draws along.
//!
//! A flip may decide how large a step is, as where a level now and then jumps. Neither can then change alone, since the
//! step would be far too large or too small for the flip. So this move holds the later draws' standard scores, and not
//! their values: it is non-centred (Papaspiliopoulos, Roberts and Sköld 2007).

use rand::RngExt;

use crate::dist::{self, Support};
use crate::fault::Result;
use crate::infer::forward::outcomes_of;
use crate::infer::mcmc::metropolis::accept_or_reject;
use crate::infer::mcmc::proposal::{Edit, Proposal};
use crate::infer::mcmc::reference::MOST_OUTCOMES;
use crate::infer::mcmc::{Kernel, State};
use crate::random::Rng;
use crate::value::{Heap, Value};

/// It may move every later site, so it is taken only so many times while each site is changed once.
const MOVES_PER_SWEEP: f64 = 8.0;
const GREATEST_WEIGHT: f64 = 0.3;

#[derive(Clone, Copy, Default)]
pub struct NonCentred {
    weight: f64,
}

impl NonCentred {
    pub fn for_run_of(state: &mut State) -> NonCentred {
        let (sites, heap) = state.sites_and_heap();
        NonCentred::for_runs_like(heap, &Vec::from_iter(sites.iter().map(|site| site.dist)))
    }

    /// For runs that draw from these distributions, in order. It is never taken if it would have nothing to take along.
    pub fn for_runs_like(heap: &Heap, dists: &[Value]) -> NonCentred {
        let mut later = dists.iter().skip_while(|&&dist| !has_few_outcomes(heap, dist));
        let applies = later.any(|&dist| dist::family_of(dist).has_location_and_scale());
        NonCentred { weight: if applies { (MOVES_PER_SWEEP / dists.len() as f64).min(GREATEST_WEIGHT) } else { 0.0 } }
    }
}

fn has_few_outcomes(heap: &Heap, dist: Value) -> bool {
    matches!(dist::family_of(dist).support(heap, dist), Support::Finite(2..=MOST_OUTCOMES))
}

impl Kernel for NonCentred {
    fn weight(&self) -> f64 {
        self.weight
    }

    fn step(&mut self, state: &mut State, rng: &mut Rng) -> Result<bool> {
        let place = rng.random_range(0..state.sites().len());
        let (site, heap) = (state.sites()[place], state.heap());
        if !has_few_outcomes(heap, site.dist) {
            return Ok(false);
        }
        // Each other outcome is as likely, however rare it is.
        let mut others = outcomes_of(heap, site.dist, true);
        others.retain(|outcome| !heap.equal(outcome.value, site.value));
        if others.is_empty() {
            return Ok(false);
        }
        let edit = Edit::SetAndRescale(place, others[rng.random_range(0..others.len())].value);
        let proposal =
            Proposal { edit, log_proposal_ratio: 0.0, picks_site: true, matches_by_round: true, seed: rng.random() };
        accept_or_reject(state, &proposal, rng)
    }

    fn adapt(&mut self, _: &mut State, _: Option<bool>) -> Result<()> {
        Ok(())
    }
}
