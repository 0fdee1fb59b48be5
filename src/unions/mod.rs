//! Evaluates a program once for all the states of a population, on guarded unions (Torlak and Bodik 2014).
//!
//! Where runs differ in a value, the machine holds a symbolic one, which stands for a node: some cases, each guarded by the
//! set of runs that have it. Those sets are bitsets, so the states themselves do the work of a solver. Unions sink to the
//! leaves that differ, and the machine moves maps and vectors of them about as it does any others. It stops only where an
//! instruction would inspect one. A built-in is then applied to each case, unless it has a rule in `rules`.
//!
//! Nothing here reports a fault. Whatever goes wrong or costs too much is a reason to [`GiveUp`], and the machine then
//! takes the states one by one.

mod bitsets;
mod cases;
mod choices;
mod decode;
mod equality;
mod evaluate;
mod layout;
mod masks;
mod nodes;
mod rules;
mod select;
mod sequences;
mod stretches;
mod tables;
mod templates;
mod threads;
mod weights;

pub use self::bitsets::{Bits, ones, transpose};
pub use self::decode::Decoder;
pub use self::evaluate::Due;
pub use self::layout::{Layout, Packer, Unpacker};
pub use self::masks::{Mask, Masks};
use self::nodes::Nodes;
use self::stretches::Stretches;
use self::tables::Keys;
pub use self::threads::Thread;
use self::threads::Threads;
pub use self::weights::Weights;
use crate::compile::Join;
pub(crate) use crate::datum::Field;
use crate::fault::Fault;
use crate::value::{Heap, Value};
use crate::vm::{Contexts, Machine, Outcomes};

/// The machine must take over.
pub struct GiveUp;

pub type Attempt<T> = Result<T, GiveUp>;

impl From<Fault> for GiveUp {
    fn from(_: Fault) -> GiveUp {
        GiveUp
    }
}

/// What the caller wants, and will pay.
#[derive(Clone, Copy)]
pub struct Terms {
    /// Whether a prediction is to be tallied before any later evidence is weighed.
    pub is_filtering: bool,
    /// Whether the values that are drawn are to be kept, in [`Unions::drawn`].
    pub keeps_draws: bool,
    /// In about nanoseconds.
    pub most_work: u64,
    pub most_bytes: usize,
}

/// The memory of an evaluation, to lend to the next.
#[derive(Default)]
pub struct Arenas {
    masks: Masks,
    nodes: Nodes,
    keys: Keys,
    stretches: Stretches,
    contexts: Contexts,
}

impl Arenas {
    pub fn take_outcomes(&mut self) -> Outcomes {
        self.stretches.memo.take_outcomes()
    }

    /// To be called when the store may have been collected.
    pub fn forget_frames(&mut self) {
        self.contexts.forget_frames();
    }
}

/// An evaluation, from one merge of the states to the next.
pub struct Unions<'u, 'm> {
    pub machine: &'u mut Machine<'m>,
    pub masks: Masks,
    pub weights: Weights,
    /// For each prediction so far, `[label index value]`, or nil in the runs that have not made it.
    pub predictions: Vec<Value>,
    pub drawn: Vec<Value>,
    /// Whether any run has died.
    pub has_deaths: bool,
    /// The runs that the present instruction is evaluated for. A value means nothing in any others.
    path: Mask,
    threads: Threads,
    nodes: Nodes,
    keys: Keys,
    stretches: Stretches,
    contexts: Contexts,
    pub terms: Terms,
    /// What has been done outside `masks`.
    work: u64,
}

impl<'u, 'm> Unions<'u, 'm> {
    /// An evaluation for as many states as there are `weights`. It has no threads yet.
    pub fn new(machine: &'u mut Machine<'m>, arenas: Arenas, weights: Weights, terms: Terms) -> Self {
        let Arenas { mut masks, mut nodes, mut keys, mut stretches, contexts } = arenas;
        masks.reset(weights.of_states.len());
        nodes.clear();
        keys.clear();
        machine.swap_memo(&mut stretches.memo);
        // Its work may not depend on what other threads have done.
        machine.memos = machine.memos.get(..1).unwrap_or_default();
        machine.mode.tracing = true;
        machine.mode.joins = Some(Join::Quiet);
        Unions {
            machine,
            masks,
            weights,
            predictions: Vec::new(),
            drawn: Vec::new(),
            has_deaths: false,
            path: Mask::ALL,
            threads: Threads::default(),
            nodes,
            keys,
            stretches,
            contexts,
            terms,
            work: 0,
        }
    }

    pub fn into_arenas(mut self) -> Arenas {
        self.stretches.note_end(self.work());
        self.machine.swap_memo(&mut self.stretches.memo);
        let Unions { masks, nodes, keys, stretches, contexts, .. } = self;
        Arenas { masks, nodes, keys, stretches, contexts }
    }

    /// All that has been done, in about nanoseconds.
    pub fn work(&self) -> u64 {
        self.work + self.masks.work() + self.machine.allocated() as u64
    }

    /// Counts `work` that is about to be done, unless it is too much.
    #[inline]
    pub fn spend(&mut self, work: usize) -> Attempt<()> {
        self.work = self.work.saturating_add(work as u64);
        let bytes = self.masks.bytes() + self.nodes.bytes();
        if self.work() > self.terms.most_work || bytes > self.terms.most_bytes { Err(GiveUp) } else { Ok(()) }
    }

    #[inline(always)]
    fn heap(&self) -> &Heap<'m> {
        &self.machine.cx.heap
    }

    #[inline(always)]
    fn heap_mut(&mut self) -> &mut Heap<'m> {
        &mut self.machine.cx.heap
    }

    /// Whether some live run on the path is in `mask`.
    #[inline]
    fn takes(&mut self, mask: Mask) -> bool {
        let both = self.masks.and(self.path, mask);
        self.masks.is_live(both)
    }

    /// Does `work` for the runs of the path that are in `mask`, if there are any.
    #[inline]
    fn within<T>(&mut self, mask: Mask, work: impl FnOnce(&mut Self) -> Attempt<T>) -> Attempt<Option<T>> {
        let (outer, inner) = (self.path, self.masks.and(self.path, mask));
        if inner != outer && !self.masks.is_live(inner) {
            return Ok(None);
        }
        self.path = inner;
        let result = work(self);
        self.path = outer;
        result.map(Some)
    }
}

/// Values may nest to any depth.
#[inline]
fn deeper<T>(descend: impl FnOnce() -> T) -> T {
    stacker::maybe_grow(128 << 10, 4 << 20, descend)
}
