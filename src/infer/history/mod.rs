//! What a population has predicted.
//!
//! A filter tallies each prediction when it is made. Otherwise they lie along the edges of a `trellis`, over which a backward
//! pass smooths them, or samples whole runs.

mod filtering;
mod labels;
mod marginals;
mod sampling;
mod smoothing;
mod tally;
mod transitions;
mod trellis;

pub use self::filtering::{OpenTallies, OpenTally};
pub use self::labels::{DRAW, Labels, RESULT, Slot};
pub use self::marginals::draw_beliefs;
pub use self::sampling::Path;
pub use self::smoothing::reach;
pub use self::tally::{Entry, Tallier};
pub use self::transitions::{NO_NOTE, Share, Transition, Transitions};
pub use self::trellis::{END, Member, Mixture, NO_HISTORY, Node, RowValues, Trellis};
use crate::value::{Roots, Value};

/// What a population is run for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Goal {
    /// Each prediction given the evidence before it.
    Filtering,
    /// Each prediction given all the evidence.
    Smoothing,
    /// The predictions of the most probable run. The greatest weight stands in place of each sum.
    BestRun,
}

pub struct History {
    pub goal: Goal,
    pub labels: Labels,
    /// A filter uses the first of these, and the other goals the second.
    pub open: OpenTallies,
    pub trellis: Trellis,
    /// Whether the ancestries of particles are kept up, to tell the errors of the answer.
    pub is_traced: bool,
}

impl History {
    pub fn new(goal: Goal) -> History {
        History {
            goal,
            labels: Labels::default(),
            open: OpenTallies::default(),
            trellis: Trellis::default(),
            is_traced: false,
        }
    }
}

impl Roots for History {
    fn visit(&mut self, relocate: &mut dyn FnMut(&mut Value)) {
        (&mut self.labels, (&mut self.open, &mut self.trellis)).visit(relocate);
    }
}
