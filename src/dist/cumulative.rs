//! Distribution functions and quantiles, for any built-in distribution of numbers.

use super::Outcome;
use super::family::numbered_outcomes;
use super::truncated::Cut;
use crate::fault::Result;
use crate::math::tails::Tails;
use crate::math::{log_add, log_sum_exp};
use crate::value::{Heap, Value};

/// A distribution of numbers.
pub enum Cumulative {
    /// One with a formula for its tails, which may be truncated.
    Formula(Cut),
    /// A choice among given numbers, with each as a double.
    Listed(Vec<(f64, Outcome)>),
}

impl Cumulative {
    pub fn of(heap: &mut Heap, dist: Value) -> Result<Cumulative> {
        match Cut::covering(heap, dist) {
            Some(cut) => Ok(Cumulative::Formula(cut)),
            None => numbered_outcomes(heap, dist).map(Cumulative::Listed),
        }
    }

    /// The probabilities on either side of `x`, which is not NaN.
    pub fn tails(&self, x: f64) -> Tails {
        match self {
            Cumulative::Formula(cut) => cut.tails(x),
            Cumulative::Listed(rows) => {
                let side = |is_below: bool| {
                    let own = rows.iter().filter(|row| (row.0 <= x) == is_below);
                    log_sum_exp(&own.map(|row| row.1.log_probability).collect::<Vec<_>>())
                };
                Tails::by_smaller(side(true), side(false))
            }
        }
    }

    /// The least value with at least `share` of the probability at or below it.
    pub fn quantile(self, share: f64) -> Value {
        let mut rows = match self {
            Cumulative::Formula(cut) => return cut.quantile(share),
            Cumulative::Listed(rows) => rows,
        };
        rows.sort_by(|a, b| a.0.total_cmp(&b.0));
        let mut above = vec![f64::NEG_INFINITY; rows.len()];
        for index in (1..rows.len()).rev() {
            above[index - 1] = log_add(above[index], rows[index].1.log_probability);
        }
        let mut below = f64::NEG_INFINITY;
        let reached = rows.iter().zip(above).find(|&(row, above)| {
            below = log_add(below, row.1.log_probability);
            Tails { below, above }.nearly_reach(share)
        });
        reached.map_or(Value::NIL, |(row, _)| row.1.value)
    }
}
