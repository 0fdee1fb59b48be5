//! How a backend keeps values of its own in a machine's nursery, and frees them.

#![expect(clippy::disallowed_methods, reason = "regions are made of `Heap::release`")]

use super::machine::{Machine, Predicted};
use crate::fault::Result;
use crate::library::Context;
use crate::value::{Roots, Value};

/// A machine, or something that owns one.
pub trait Regions<'a>: Sized {
    fn machine(&mut self) -> &mut Machine<'a>;

    /// Does `work`, during which every value so far stays in place, and then frees each value that it has made.
    #[inline(always)]
    fn region<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        self.region_unless(work, |_| false)
    }

    /// As [`Regions::region`], but the new values stay if the result `is_kept`.
    #[inline(always)]
    fn region_unless<T>(&mut self, work: impl FnOnce(&mut Self) -> T, is_kept: impl FnOnce(&T) -> bool) -> T {
        let machine = self.machine();
        let top = machine.cx.heap.top();
        let outer = std::mem::replace(&mut machine.region, top);
        machine.pin();
        let result = work(self);
        let machine = self.machine();
        debug_assert!(
            machine.region == top && top <= machine.floor,
            "regions nest, and the floor lies in the innermost"
        );
        if !is_kept(&result) {
            machine.cx.heap.release(top);
        }
        machine.region = outer;
        machine.pin();
        result
    }
}

impl<'a> Regions<'a> for Machine<'a> {
    #[inline(always)]
    fn machine(&mut self) -> &mut Machine<'a> {
        self
    }
}

impl Context<'_> {
    /// Does `work`, which runs no machine, and then frees each value that it has made.
    pub fn region<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> T {
        let top = self.heap.top();
        let result = work(self);
        self.heap.release(top);
        result
    }
}

impl Machine<'_> {
    /// Keeps every value so far in place, so that the backend may hold it while the machine runs on.
    #[inline(always)]
    pub fn pin(&mut self) {
        self.floor = self.cx.heap.top();
    }

    /// Lets the machine move or free the values of this region again. The backend must hold none of them.
    pub fn unpin(&mut self) {
        self.floor = self.region;
    }

    /// Frees every value of this region, the machine's own run among them.
    pub fn clear_region(&mut self) {
        self.cx.heap.release(self.region);
        self.unpin();
    }

    /// The cells of this region that are pinned.
    pub fn pinned(&self) -> usize {
        self.floor - self.region
    }

    /// The cells that have been allocated in this region.
    #[inline(always)]
    pub fn allocated(&self) -> usize {
        self.cx.heap.top() - self.region
    }

    /// Frees the values of this region that `roots` does not hold, the machine's own run among them, and pins the rest.
    ///
    /// Gives the number of roots.
    pub fn collect_region(&mut self, mut roots: impl Roots) -> Result<usize> {
        let mut count = 0;
        self.memory.importer.collect(&mut self.cx.heap, self.region, |relocate| {
            roots.visit(&mut |root| {
                count += 1;
                relocate(root);
            });
        });
        self.pin();
        // The next collection needs room for a copy.
        self.cx.heap.reserve(self.allocated())?;
        Ok(count)
    }
}

impl Roots for Predicted {
    fn visit(&mut self, relocate: &mut dyn FnMut(&mut Value)) {
        relocate(&mut self.label);
        relocate(&mut self.value);
    }
}
