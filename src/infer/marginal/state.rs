//! What a run of the marginal filter stands for: every run that has come to have its future.

use crate::belief::Beliefs;
use crate::infer::population::{Diagnostics, Members, Run};
use crate::infer::weights::LogSum;
use crate::value::{Roots, Value};

#[derive(Clone, Copy)]
pub struct State {
    /// Roughly, the log of the share of its weight that came by the edge of a cut in an endless support or loop: that of
    /// the likeliest such run, against the likeliest of all.
    pub log_share_at_cut: f32,
}

impl State {
    pub const AT_CUT: State = State { log_share_at_cut: 0.0 };

    /// A state that is no further from a cut than either of these.
    #[inline]
    pub fn or(self, other: State) -> State {
        State { log_share_at_cut: self.log_share_at_cut.max(other.log_share_at_cut) }
    }

    pub fn is_clear_of_cuts(self) -> bool {
        self.log_share_at_cut == f32::NEG_INFINITY
    }

    /// The part of `log_weight` that came by the edge of a cut.
    #[inline]
    pub fn at_cut(self, log_weight: f64) -> f64 {
        log_weight + f64::from(self.log_share_at_cut)
    }
}

impl Default for State {
    fn default() -> State {
        State { log_share_at_cut: f32::NEG_INFINITY }
    }
}

impl Members for State {
    type Scratch = BeliefScratch;

    const SHARES_EDGES: bool = true;

    /// A state follows every outcome, where a particle follows one.
    #[inline]
    fn cost(&self) -> usize {
        4
    }

    #[inline]
    fn merge(run: &mut Run<State>, total: LogSum, other: Run<State>) {
        let at_cut = run.members.at_cut(total.greatest()).max(other.members.at_cut(other.log_weight));
        run.members.log_share_at_cut = (at_cut - total.greatest().max(other.log_weight)) as f32;
    }

    #[inline]
    fn note_end(&self, log_weight: f64, diagnostics: &mut Diagnostics) {
        diagnostics.states.ended += 1;
        if let Some(particles) = &mut diagnostics.particles {
            particles.ended += 1;
            particles.squares.add(2.0 * log_weight);
        }
        diagnostics.states.at_cut.add(self.at_cut(log_weight));
    }
}

/// A worker's memory for the beliefs of a state. It holds no value from one state to the next.
#[derive(Default)]
pub struct BeliefScratch(pub Box<Beliefs>);

impl Roots for BeliefScratch {
    fn visit(&mut self, _: &mut dyn FnMut(&mut Value)) {}
}
