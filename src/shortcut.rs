//! The optimisations that can be turned off, and the record of those that did some work.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use bincode::{Decode, Encode};

/// Declares each shortcut with the name that `--disable` takes.
macro_rules! shortcuts {
    ($($(#[$doc:meta])+ $shortcut:ident $name:literal)*) => {
        /// An optimisation that can be turned off, to test or time it. None changes the posterior.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Encode, Decode)]
        #[non_exhaustive]
        pub enum Shortcut { $($(#[$doc])+ $shortcut,)* }

        impl Shortcut {
            /// Each shortcut with its name.
            pub const ALL: [(&str, Shortcut); [$($name),*].len()] = [$(($name, Shortcut::$shortcut)),*];
        }
    };
}

shortcuts! {
    /// Compiling functions into their callers. The next three need it, and are off without it.
    Inlining "inlining"
    /// Folding a list in the loop that makes it.
    Fusion "fusion"
    /// Reusing the result of a look-up that has just been made.
    LookUps "look-ups"
    /// Mapping a keyword over a collection with no loop in the machine.
    Pluck "pluck"
    /// Calling pure built-ins on constants before the program runs.
    Constants "constants"
    /// Doing the common case of each instruction in the machine's inner loop.
    FastOps "fast-ops"
    /// Remembering what a stretch of code did for equal inputs.
    Memo "memo"
    /// Running particles that differ only in doubles side by side, as columns.
    Lanes "lanes"
    /// Running on past a place where runs could wait for each other, where waiting gains nothing.
    RunAhead "run-ahead"
    /// Leaving the particles of a chain's sweeps where they are made, if too few of them merge.
    Resident "resident"
    /// Giving the run that particle Gibbs retains a new past at each step.
    AncestorSampling "ancestor-sampling"
    /// Adding up the states that differ only in the distribution that they wait at, before following its outcomes.
    SumProduct "sum-product"
    /// Summing the discrete draws out by a junction tree, in place of the marginal filter.
    Elimination "elimination"
    /// Evaluating a step once for all the states of a large population, on unions whose guards are bitsets.
    Unions "unions"
    /// Taking the few states of a filter from one row of a stream to the next in one pass.
    FewStates "few-states"
    /// Keeping Gaussian, beta, gamma and Dirichlet draws as beliefs, which evidence updates, in place of drawing them.
    Beliefs "beliefs"
    /// Resuming an MH proposal near its change, and stopping where it meets the old run.
    Rejoin "rejoin"
    /// Working an MH proposal out on the graph of the run, and recomputing only what it changes.
    Tape "tape"
    /// Scoring the observations on that graph that have one formula as columns.
    Plates "plates"
    /// Recomputing that graph in one pass, where a proposal changes most of it.
    FullPass "full-pass"
}

impl Shortcut {
    /// The name that `--disable` takes.
    pub fn name(self) -> &'static str {
        Shortcut::ALL[self as usize].0
    }

    /// The shortcut that this one cannot do without.
    pub(crate) fn needs(self) -> Option<Shortcut> {
        matches!(self, Shortcut::Fusion | Shortcut::LookUps | Shortcut::Pluck).then_some(Shortcut::Inlining)
    }
}

/// A set of shortcuts.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Shortcuts(u32);

impl Shortcuts {
    #[inline]
    pub fn has(self, shortcut: Shortcut) -> bool {
        self.0 & 1 << shortcut as u32 != 0
    }

    pub fn with(self, shortcut: Shortcut) -> Shortcuts {
        Shortcuts(self.0 | 1 << shortcut as u32)
    }

    pub fn without(self, shortcut: Shortcut) -> Shortcuts {
        Shortcuts(self.0 & !(1 << shortcut as u32))
    }
}

/// The shortcuts that have done some work, on any thread.
pub(crate) struct ShortcutsUsed(AtomicU32);

impl ShortcutsUsed {
    /// Starts with those that the compiler has used.
    pub fn new(compiled: Shortcuts) -> ShortcutsUsed {
        ShortcutsUsed(AtomicU32::new(compiled.0))
    }

    #[inline]
    pub fn note(&self, shortcut: Shortcut) {
        // Threads that only read the word can all keep it in their caches.
        if !self.has(shortcut) {
            self.0.fetch_or(1 << shortcut as u32, Relaxed);
        }
    }

    #[inline]
    fn has(&self, shortcut: Shortcut) -> bool {
        Shortcuts(self.0.load(Relaxed)).has(shortcut)
    }

    pub fn list(&self) -> Vec<Shortcut> {
        Shortcut::ALL.iter().map(|named| named.1).filter(|&shortcut| self.has(shortcut)).collect()
    }
}
