//! What a fit has found.

use bincode::{Decode, Encode};

use crate::datum::Datum;

/// The best parameters of a model. The answer that holds this is the inference given them.
#[derive(Clone, Debug, Encode, Decode)]
#[non_exhaustive]
pub struct Estimate {
    /// The value of each continuous draw of a run in order, or nil for a state that was summed out. They can be given to
    /// [`Options::fixed`](crate::Options::fixed) or [`Options::init`](crate::Options::init).
    pub parameters: Vec<Datum>,
    /// Whether they are at a maximum.
    pub converged: bool,
    /// The log of the probability of the observations, given the parameters.
    pub log_likelihood: f64,
    /// The same, with the logs of the parameters' prior densities added. This is what was maximised.
    pub log_posterior: f64,
    /// How it was maximised.
    pub method: Method,
    /// The steps of the search that ended highest.
    pub iterations: usize,
    /// The passes over the data, of all the searches and for the standard errors.
    pub evaluations: usize,
    /// The log posterior at which each search ended.
    pub restarts: Vec<f64>,
}

/// A way to maximise a posterior density.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
#[non_exhaustive]
pub enum Method {
    /// L-BFGS, on the exact gradient.
    Gradient,
    /// L-BFGS, on finite differences of the marginal filter's exact evidence.
    Differences,
    /// Monte Carlo EM, on runs that the marginal filter has drawn.
    MonteCarloEm,
}

impl Method {
    /// Its name in JSON.
    pub fn name(self) -> &'static str {
        match self {
            Method::Gradient => "l-bfgs",
            Method::Differences => "l-bfgs-differences",
            Method::MonteCarloEm => "monte-carlo-em",
        }
    }
}
