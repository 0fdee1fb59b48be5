//! The built-in distributions.
//!
//! To add one, add an entry to the file of its kind. Its constructor, argument errors and documentation all come from
//! that entry.

pub mod arrays;
mod categories;
mod choices;
mod conjugacy;
mod continuous;
mod correlations;
mod counts;
mod cumulative;
mod declare;
mod domain;
mod family;
mod improper;
mod links;
mod mixture;
mod multivariate;
mod positive;
mod proportions;
mod samplers;
mod scalar;
mod singular;
#[cfg(test)]
mod tests;
mod truncated;

pub use choices::{categorical, choice_among};
pub use conjugacy::{Likelihood, Prior, Spread};
pub use continuous::Normal;
pub use cumulative::Cumulative;
pub use declare::{DECLARATIONS, Declaration, Declared, number_of};
pub use domain::is_whole;
pub use family::{
    Centre, Composite, Family, Listed, Outcome, ScalarFamily, Support, TailForm, UNDERFLOW, Variable, check_support,
    merge_equal, unobservable,
};
pub use mixture::Mixture;
pub use multivariate::{Mvn, MvnCholesky, mvn};
pub use positive::{Beta, Gamma, InverseGamma, LogNormal};
pub use proportions::{Dirichlet, dirichlet_log_density, draw_shares};
pub use samplers::standard_exponential;
pub use singular::semidefinite_factor;
pub use truncated::Truncated;

pub use crate::math::Column;
use crate::value::{Tag, Value};

const GROUPS: &[&[declare::Declaration]] = &[
    choices::DECLARATIONS,
    counts::DECLARATIONS,
    links::DECLARATIONS,
    categories::DECLARATIONS,
    continuous::DECLARATIONS,
    positive::DECLARATIONS,
    proportions::DECLARATIONS,
    multivariate::DECLARATIONS,
    singular::DECLARATIONS,
    correlations::DECLARATIONS,
    improper::DECLARATIONS,
    mixture::DECLARATIONS,
    truncated::DECLARATIONS,
];

/// The family of `value`, if it is a built-in distribution.
#[inline]
pub fn family(value: Value) -> Option<&'static dyn Family> {
    value.is(Tag::Dist).then(|| numbered(value.extra()))
}

/// The family whose place in [`DECLARATIONS`] is `number`. A [`Tag::Dist`] holds that number.
#[inline]
pub fn numbered(number: usize) -> &'static dyn Family {
    DECLARATIONS[number].family
}

/// The family of a value that is known to be a built-in distribution.
#[inline]
pub fn family_of(dist: Value) -> &'static dyn Family {
    debug_assert!(dist.is(Tag::Dist));
    numbered(dist.extra())
}
