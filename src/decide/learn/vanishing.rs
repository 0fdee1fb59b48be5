//! The default penalty, which is weakened until it no longer matters to the data.
//!
//! Weights that fit within ε nats of the best lie within √(2ε) standard errors of it, in every direction that the data
//! determine. So the penalty is weakened for as long as that improves the fit. Each time, a weight that the data
//! determine moves a hundredth as far as before, and one that they leave unbounded moves about as far again.

use super::penalised::{Penalty, descend};
use super::{Estimate, Loss, Problem, Weight};
use crate::fault::Result;

const FIRST_STRENGTH: f64 = 1e-2;
const WEAKENING: f64 = 100.0;
const MOST_FITS: usize = 12;
/// After a fit that gains less than this many nats, about a hundredth of it is left to gain.
const SMALL_GAIN: f64 = 0.02;
/// A utility that is within a fit's tolerance of 0, and a change of utility that is large enough to count.
const NEGLIGIBLE: f64 = 1e-5;
const NOTABLE: f64 = 1e-2;

pub fn estimate(loss: &mut dyn Loss, problem: Problem) -> Result<Estimate> {
    let mut strength = FIRST_STRENGTH;
    let mut fits = vec![descend(loss, problem, Penalty::OnUtilities(strength), None)?];
    let is_bounded = loop {
        let last = &fits[fits.len() - 1];
        if last.interrupted || last.at_edge || has_settled(loss.weights(), &fits) {
            break true;
        }
        if fits.len() > 1 && (last.unmatched || !last.converged || fits.len() == MOST_FITS) {
            break !last.unmatched && fits[fits.len() - 2].loss - last.loss < SMALL_GAIN;
        }
        strength /= WEAKENING;
        let next = descend(loss, problem, Penalty::OnUtilities(strength), Some(&last.weights))?;
        fits.push(next);
    };

    let (first, last) = (&fits[0], &fits[fits.len() - 1]);
    let is_unbounded = |&index: &usize| {
        let utility = |fit: &Estimate| fit.weights[index] * loss.weights()[index].unit();
        match &fits[..] {
            _ if !is_bounded => (utility(last) - utility(first)).abs() > NOTABLE.max(utility(first).abs()),
            [.., a, b, c] => (utility(c) - utility(b)).abs() > NOTABLE.max(0.3 * (utility(b) - utility(a)).abs()),
            _ => false,
        }
    };
    // Where the fit improves without end, no penalty is weak enough, and the strongest gives the tamest weights.
    Ok(Estimate {
        unbounded: (0..first.weights.len()).filter(is_unbounded).collect(),
        iterations: fits.iter().map(|fit| fit.iterations).sum(),
        unmatched: last.unmatched,
        ..if is_bounded { last } else { first }.clone()
    })
}

/// Whether a weaker penalty would gain next to nothing. It takes three fits to tell what is unbounded.
fn has_settled(weights: &[Weight], fits: &[Estimate]) -> bool {
    let [.., a, b, c] = fits else { return false };
    // A penalty that swamps a weight gains little by being weakened, but the weight grows in step.
    let is_breaking_free = |index: usize| {
        let [a, b, c] = [a, b, c].map(|fit| fit.weights[index] * weights[index].unit());
        let outgrows = |later: f64, earlier: f64| later.abs() > NEGLIGIBLE.max(WEAKENING.sqrt() * earlier.abs());
        outgrows(c, a) && outgrows(c, b) || outgrows(b, a) && (c - b).abs() > NOTABLE
    };
    b.loss - c.loss < SMALL_GAIN && !(0..weights.len()).any(is_breaking_free)
}
