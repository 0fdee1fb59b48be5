//! The built-in distributions.

mod family;

pub use family::{Column, Family, Kernel, Outcome, Support};

use crate::value::{Tag, Value};

/// Every family. A [`Tag::Dist`] holds an index into this.
static FAMILIES: &[&dyn Family] = &[];

/// The family of `value`, if it is a built-in distribution.
#[inline]
pub fn family(value: Value) -> Option<&'static dyn Family> {
    value.is(Tag::Dist).then(|| FAMILIES[value.extra()])
}
