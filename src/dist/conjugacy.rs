//! What a family declares so that its draws can be summed out: the prior that it is, and the likelihood that it gives.

use super::arrays::Numbers;
use super::scalar::Parameters;

/// A distribution as a prior with counts.
pub enum Prior {
    /// A beta distribution that is stretched over `range`.
    Beta {
        shapes: [f64; 2],
        range: [f64; 2],
    },
    Gamma {
        shape: f64,
        rate: f64,
    },
    Dirichlet(Numbers),
}

/// How a family's density depends on the one parameter that has a conjugate prior.
#[derive(Clone, Copy)]
pub enum Likelihood {
    /// The value is the first parameter plus Gaussian noise.
    Gaussian(Spread),
    /// The value is 1 or 0, with the one parameter as the chance of 1.
    Trial,
    /// The density is in proportion to p^a (1 - p)^b, for that parameter p and the `counts` `[a, b]` of a value.
    Chance { parameter: usize, counts: Counts },
    /// The density is in proportion to r^a exp(-b r), for that parameter r and the `counts` `[a, b]` of a value.
    Rate { parameter: usize, counts: Counts },
    /// The value is an index into the weights, which are the one parameter.
    Index,
    /// The value is the first of one of the `[value weight]` pairs, which are the one parameter.
    Choice,
    /// The value says how often each index into the weights, which are that parameter, has come up.
    Tally { parameter: usize },
}

pub type Counts = fn(Parameters, f64) -> [f64; 2];

/// What the second parameter of a Gaussian family is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Spread {
    Sd,
    Covariance,
    /// The lower Cholesky factor of the covariance.
    Factor,
    /// There is none, and no noise.
    Absent,
}
