//! Draws the whole run anew from one site on, which frees a chain that hard conditions have locked.

use rand::RngExt;

use crate::fault::Result;
use crate::infer::mcmc::metropolis::accept_or_reject;
use crate::infer::mcmc::proposal::{Edit, Proposal, Site};
use crate::infer::mcmc::{Kernel, State};
use crate::random::Rng;

/// A model with continuous draws seldom locks, so there the move becomes rare after so many rejections in a row.
const FUTILE_MOVES: usize = 12;

pub struct Regeneration {
    weight: f64,
    /// Whether the last step began in the first half of the run. Only those show whether wide moves work.
    was_wide: bool,
    refused: usize,
}

/// It costs as much as a step for each site, so it is taken about once in as many.
fn usual_weight(sites: usize) -> f64 {
    1.0 / (sites.max(10) - 1) as f64
}

impl Regeneration {
    pub fn for_runs_of(sites: usize) -> Regeneration {
        Regeneration { weight: usual_weight(sites), was_wide: false, refused: 0 }
    }
}

impl Kernel for Regeneration {
    fn weight(&self) -> f64 {
        self.weight
    }

    fn step(&mut self, state: &mut State, rng: &mut Rng) -> Result<bool> {
        let place = rng.random_range(0..state.sites().len());
        self.was_wide = 2 * place < state.sites().len();
        let edit = Edit::RedrawFrom(place);
        let proposal =
            Proposal { edit, log_proposal_ratio: 0.0, picks_site: true, matches_by_round: false, seed: rng.random() };
        accept_or_reject(state, &proposal, rng)
    }

    fn adapt(&mut self, state: &mut State, accepted: Option<bool>) -> Result<()> {
        if let Some(accepted) = accepted.filter(|_| self.was_wide) {
            self.refused = if accepted { 0 } else { self.refused + 1 };
            if self.refused == FUTILE_MOVES && state.sites().iter().all(Site::is_real) {
                self.weight = usual_weight(state.sites().len()) / 10.0;
            }
        }
        Ok(())
    }
}
