//! Moves between modes that no trajectory crosses (Tjelmeland and Hegstad 2001, in its simplest form).
//!
//! A jump shifts the point by the difference of two modes. The opposite shift is as likely, so it is accepted by the ratio
//! of the densities, and the modes come to have their true weights.

use rand::RngExt;

use super::trajectory::Point;
use crate::infer::posterior::Posterior;
use crate::math::ln;
use crate::random::Rng;

/// Two points are on different modes if the log density between them is lower than at either by this.
const VALLEY: f64 = 1.0;

/// One of `tops` for each mode.
pub fn distinct(posterior: &mut Posterior, tops: &[Vec<f64>]) -> Vec<Vec<f64>> {
    let mut height = |position: Vec<f64>| {
        Point::at(posterior, position).ok().flatten().map_or(f64::NEG_INFINITY, |point| point.log_density)
    };
    let mut modes: Vec<(Vec<f64>, f64)> = Vec::new();
    for top in tops {
        let own = height(top.clone());
        let is_apart = |(mode, other): &(Vec<f64>, f64)| {
            // A third mode may lie halfway.
            [0.5, 0.3].into_iter().any(|share| {
                let between = top.iter().zip(mode).map(|(from, to)| from + share * (to - from)).collect();
                height(between) < own.min(*other) - VALLEY
            })
        };
        if modes.iter().all(is_apart) {
            modes.push((top.clone(), own));
        }
    }
    modes.into_iter().map(|mode| mode.0).collect()
}

/// Proposes a jump, and says whether `point` has made it.
pub fn jump(posterior: &mut Posterior, point: &mut Point, modes: &[Vec<f64>], rng: &mut Rng) -> bool {
    if modes.len() < 2 || modes[0].len() != point.position.len() {
        return false;
    }
    // The two may be the same, or a chain between two equal modes would alternate.
    let [from, to] = [(); 2].map(|()| rng.random_range(0..modes.len()));
    if from == to {
        return false;
    }
    let shifts = modes[to].iter().zip(&modes[from]).map(|(to, from)| to - from);
    let position = point.position.iter().zip(shifts).map(|(own, shift)| own + shift).collect();
    let proposal = Point::at(posterior, position).ok().flatten();
    let accepted = proposal.filter(|proposal| ln(rng.random::<f64>()) < proposal.log_density - point.log_density);
    accepted.map(|proposal| *point = proposal).is_some()
}
