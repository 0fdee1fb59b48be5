//! A frozen run with its weight, and what it stands for.

use super::diagnostics::Diagnostics;
use crate::answer::Ancestry;
use crate::infer::history::{NO_HISTORY, Node};
use crate::infer::weights::LogSum;
use crate::value::{Heap, Roots, Value};
use crate::vm::{Counters, Stop};

#[derive(Clone, Default)]
pub struct Run<M> {
    /// Nil before the start.
    pub frozen: Value,
    pub next: Next,
    /// The total over its members.
    pub log_weight: f64,
    /// Where its predictions so far end in the trellis.
    pub node: Node,
    pub counters: Counters,
    /// Whether it has met evidence since it could last have been pruned or resampled.
    pub has_observed: bool,
    pub members: M,
}

/// What a frozen run does first.
#[derive(Clone, Copy, Default)]
pub enum Next {
    #[default]
    Resume,
    Draw(Value),
    Give(Value),
    /// It resumes, but has run ahead of its bucket to another place where runs wait.
    Wait(Stop),
}

/// The weights and histories of particles that share a run, and differ in some doubles.
#[derive(Clone, Default)]
pub struct Rows {
    /// On a scale of their own: only their shares of the run's weight matter.
    pub log_weights: Vec<f64>,
    /// The log of their sum.
    pub log_total: f64,
    /// Empty if every row has the run's node.
    pub nodes: Vec<Node>,
}

/// What one run of a population stands for: a state of the marginal filter, or some particles.
pub trait Members: Clone + Default + Send + Sync + Sized {
    /// The memory that one thread advances them with.
    type Scratch: Default + Send + Roots;

    /// Whether runs that merge after equal predictions may share one edge of the trellis. The edges of particles tell
    /// how many are distinct.
    const SHARES_EDGES: bool;

    /// The work of advancing it, where 1 is that of a lone particle.
    fn cost(&self) -> usize;

    /// How many independent particles it is worth.
    fn ess(&self) -> f64 {
        1.0
    }

    /// Whether it is as good as certain never to meet an equal run.
    fn is_unique(&self) -> bool {
        false
    }

    /// That of each row or, without rows, of all its particles. There is none before a continuous draw.
    fn ancestries(&self) -> &[Ancestry] {
        &[]
    }

    fn rows(&self) -> Option<&Rows> {
        None
    }

    fn rows_mut(&mut self) -> Option<&mut Rows> {
        None
    }

    /// The memory that it holds outside the store.
    fn bytes(&self) -> usize {
        0
    }

    /// The first member of `run`, which is its own, with no symbolic value.
    fn first_alone(&self, _heap: &mut Heap, run: &Run<Self>) -> Run<()> {
        run.with((), 0.0)
    }

    /// Whether `other`, whose run is equal, can be merged into it.
    fn has_room_for(&self, _other: &Self) -> bool {
        true
    }

    /// Merges the members of `other` into those of `run`, whose weight so far is `total`.
    fn merge(run: &mut Run<Self>, total: LogSum, other: Run<Self>);

    /// Notes that its run has ended with this weight.
    fn note_end(&self, log_weight: f64, diagnostics: &mut Diagnostics);
}

impl<M> Run<M> {
    pub fn at_start(members: M) -> Run<M> {
        let counters = Counters::default();
        Run {
            frozen: Value::NIL,
            next: Next::Resume,
            log_weight: 0.0,
            node: NO_HISTORY,
            counters,
            has_observed: false,
            members,
        }
    }

    /// The same run, for other members.
    #[inline(always)]
    pub fn with<N>(&self, members: N, log_weight: f64) -> Run<N> {
        let Run { frozen, next, node, counters, has_observed, .. } = *self;
        Run { frozen, next, log_weight, node, counters, has_observed, members }
    }

    /// Takes on what rides beside a run that is merged into this one.
    #[inline]
    pub fn take_counts<N>(&mut self, other: &Run<N>) {
        if other.counters.steps > self.counters.steps {
            self.counters = other.counters;
        }
        self.has_observed |= other.has_observed;
    }
}

impl<M: Members> Run<M> {
    pub fn nodes_mut(&mut self) -> impl Iterator<Item = &mut Node> {
        [&mut self.node].into_iter().chain(self.members.rows_mut().into_iter().flat_map(|rows| &mut rows.nodes))
    }
}

impl<M> Roots for Run<M> {
    #[inline]
    fn visit(&mut self, relocate: &mut dyn FnMut(&mut Value)) {
        relocate(&mut self.frozen);
        if let Next::Draw(value) | Next::Give(value) = &mut self.next {
            relocate(value);
        }
    }
}

/// The live runs that are not in the schedule, in whatever form.
pub trait Held: Roots {
    /// Calls `visit` once on each node of the trellis that it holds.
    fn visit_nodes(&mut self, visit: &mut dyn FnMut(&mut Node));
}

impl<M: Members> Held for [Run<M>] {
    fn visit_nodes(&mut self, visit: &mut dyn FnMut(&mut Node)) {
        self.iter_mut().flat_map(Run::nodes_mut).for_each(visit);
    }
}
