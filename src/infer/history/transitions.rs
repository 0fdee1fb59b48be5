//! The edges of one merge of packed states. They are very many, and bear few combinations of predictions.

use super::labels::Slot;
use super::trellis::Node;
use crate::math::{Scaled, exp, ln};
use crate::value::Value;

/// In a combination, for a prediction that was not made.
pub const NO_NOTE: u32 = u32::MAX;

#[derive(Default)]
pub struct Transitions {
    /// In the parts that they were made in, since joining those would take a copy.
    pub edges: Vec<Vec<Transition>>,
    /// Each value of each prediction, once.
    pub notes: Vec<(Slot, Value)>,
    /// How many predictions were made between the two merges, and for each combination the place of each in `notes`.
    pub predictions: usize,
    pub combinations: Vec<u32>,
}

#[derive(Clone, Copy)]
#[repr(C, packed(4))]
pub struct Transition {
    pub parent: Node,
    pub child: Node,
    pub combination: u32,
    pub share: Share,
}

/// An edge's part of the weight of its child. One that is too small for a double is held as its log, which is negative.
#[derive(Clone, Copy)]
pub struct Share(f64);

impl Share {
    #[inline]
    pub fn of(share: Scaled) -> Share {
        Share(if share.scale > -3 { share.plain() } else { share.ln() })
    }

    #[inline]
    pub(super) fn plain(self) -> f64 {
        if self.0 < 0.0 { exp(self.0) } else { self.0 }
    }

    pub(super) fn ln(self) -> f64 {
        if self.0 < 0.0 { self.0 } else { ln(self.0) }
    }
}

impl Transitions {
    pub(super) fn edges(&self) -> impl Iterator<Item = Transition> {
        self.edges.iter().flatten().copied()
    }

    /// The places in `notes` of the predictions of a combination, in the order in which they were made.
    pub(super) fn notes_of(&self, combination: usize) -> impl DoubleEndedIterator<Item = usize> {
        let own = &self.combinations[combination * self.predictions..][..self.predictions];
        own.iter().filter(|&&note| note != NO_NOTE).map(|&note| note as usize)
    }

    pub(super) fn bytes(&self) -> usize {
        let edges: usize = self.edges.iter().map(|part| size_of_val(&part[..])).sum();
        edges + size_of_val(&self.notes[..]) + size_of_val(&self.combinations[..])
    }
}
