//! Two values that share their parts may have exponentially many. A comparison remembers the large ones that tied.

use rustc_hash::FxHashSet;

use super::{Identity, Value};

/// A pair that took fewer comparisons than this is not worth remembering.
const LEAST_COST: usize = 256;

#[derive(Default)]
pub struct Ties {
    /// Whether a marked number ties with any other of its size. That suits `=`, but it is no total order.
    pub(super) is_lenient: bool,
    compared: usize,
    known: FxHashSet<(Identity, Identity)>,
}

impl Ties {
    pub(super) fn lenient() -> Ties {
        Ties { is_lenient: true, ..Ties::default() }
    }

    /// What `compare` says of `a` and `b`, unless they are known to tie. It gives none for a tie.
    #[inline]
    pub fn difference<T>(&mut self, a: Value, b: Value, compare: impl FnOnce(&mut Ties) -> Option<T>) -> Option<T> {
        let (pair, start) = ((a.identity(), b.identity()), self.compared);
        self.compared += 1 + if a.is_compound() { a.width() } else { 0 };
        if !self.known.is_empty() && self.known.contains(&pair) {
            return None;
        }
        let difference = compare(self);
        if difference.is_none() && self.compared - start >= LEAST_COST {
            self.known.insert(pair);
        }
        difference
    }
}
