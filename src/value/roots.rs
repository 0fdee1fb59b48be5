//! How the holders of values declare them to a collection.

use super::Value;

/// Something that holds values while the collector moves them.
pub trait Roots {
    /// Calls `relocate` once on each value that it holds, and forgets whatever it keeps under a value's identity.
    fn visit(&mut self, relocate: &mut dyn FnMut(&mut Value));
}

impl Roots for Value {
    #[inline]
    fn visit(&mut self, relocate: &mut dyn FnMut(&mut Value)) {
        relocate(self);
    }
}

impl<T: Roots + ?Sized> Roots for &mut T {
    fn visit(&mut self, relocate: &mut dyn FnMut(&mut Value)) {
        T::visit(self, relocate);
    }
}

impl<T: Roots> Roots for [T] {
    fn visit(&mut self, relocate: &mut dyn FnMut(&mut Value)) {
        for item in self {
            item.visit(relocate);
        }
    }
}

impl<T: Roots> Roots for Vec<T> {
    fn visit(&mut self, relocate: &mut dyn FnMut(&mut Value)) {
        self.as_mut_slice().visit(relocate);
    }
}

impl<T: Roots> Roots for Option<T> {
    fn visit(&mut self, relocate: &mut dyn FnMut(&mut Value)) {
        self.as_mut_slice().visit(relocate);
    }
}

impl<A: Roots, B: Roots> Roots for (A, B) {
    fn visit(&mut self, relocate: &mut dyn FnMut(&mut Value)) {
        self.0.visit(relocate);
        self.1.visit(relocate);
    }
}
