//! What a backend hands over for one prediction, before it is summarised.

use super::probabilities::Probabilities;
use crate::datum::Datum;

/// The values of one label at one index.
#[derive(Clone, Debug)]
pub struct Tally {
    /// The label. The query's own value has the symbol `result`.
    pub label: Datum,
    /// How many times a run had predicted this label before.
    pub index: usize,
    /// The probability of reaching the prediction, where that is known.
    pub mass: Option<f64>,
    /// The values.
    pub values: Values,
}

/// The values of a [`Tally`].
#[derive(Clone, Debug)]
pub enum Values {
    /// Values with positive weights on any scale. Equal values may come more than once.
    Weighted {
        /// Each value with its weight.
        values: Vec<(Datum, f64)>,
        /// The effective sample size, unless nothing was sampled or pruned.
        ess: Option<f64>,
    },
    /// An exact distribution of numbers.
    Numbers(Probabilities),
    /// For each chain, each value in turn with the number of draws that it holds for. Runs that made no such prediction
    /// have none. The chains are equally long.
    Chains(Vec<Vec<(Option<Datum>, usize)>>),
}
