//! Distribution functions and quantiles, for any built-in distribution of numbers.

use super::family::numbered_outcomes;
use super::mixture::parts;
use super::scalar::whole_value;
use super::truncated::{Cut, first_in};
use super::{Composite, Outcome, Support, family};
use crate::fault::Result;
use crate::math::tails::Tails;
use crate::math::{ln, log_add, log_sum_exp};
use crate::value::{Heap, Value};

/// A distribution of numbers.
pub enum Cumulative {
    /// One with a formula for its tails, which may be truncated.
    Formula(Cut),
    /// A choice among given numbers, with each as a double.
    Listed(Vec<(f64, Outcome)>),
    /// A mixture whose outcomes cannot be listed, with the log of each part's share.
    Mixed(Vec<(f64, Cumulative)>),
}

impl Cumulative {
    pub fn of(heap: &mut Heap, dist: Value) -> Result<Cumulative> {
        let is_unlisted_mixture = family(dist).is_some_and(|family| {
            family.composite() == Some(Composite::Mixture) && !matches!(family.support(heap, dist), Support::Finite(_))
        });
        if is_unlisted_mixture {
            let parts =
                parts(heap, dist).into_iter().map(|part| Ok((ln(part.share), Cumulative::of(heap, part.dist)?)));
            return parts.collect::<Result<_>>().map(Cumulative::Mixed);
        }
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
            Cumulative::Mixed(parts) => {
                let mut sum = Tails { below: f64::NEG_INFINITY, above: f64::NEG_INFINITY };
                for (log_share, part) in parts {
                    let Tails { below, above } = part.tails(x);
                    sum.below = log_add(sum.below, log_share + below);
                    sum.above = log_add(sum.above, log_share + above);
                }
                Tails::by_smaller(sum.below, sum.above)
            }
        }
    }

    /// The least value with at least `share` of the probability at or below it.
    pub fn quantile(&self, share: f64) -> Value {
        let mut rows = match self {
            Cumulative::Formula(cut) => return cut.quantile(share),
            Cumulative::Listed(rows) => rows.clone(),
            Cumulative::Mixed(parts) => return self.quantile_among(parts, share),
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

    /// A mixture's quantile lies between the least and the greatest of its parts'.
    fn quantile_among(&self, parts: &[(f64, Cumulative)], share: f64) -> Value {
        let own: Vec<Value> = parts.iter().map(|part| part.1.quantile(share)).collect();
        let whole = own.iter().all(|quantile| quantile.as_int().is_some());
        let own = own.iter().filter_map(|quantile| quantile.as_int().map(|whole| whole as f64).or(quantile.as_float()));
        let range = [own.clone().fold(f64::INFINITY, f64::min), own.fold(f64::NEG_INFINITY, f64::max)];
        match share {
            _ if whole => whole_value(first_in(true, range, |x| self.tails(x).nearly_reach(share))),
            0.0 => Value::float(range[0]),
            1.0 => Value::float(range[1]),
            _ => Value::float(first_in(false, range, |x| self.tails(x).excess_over(share) >= 0.0)),
        }
    }
}
