//! Moves between a peak and the plateau around it.
//!
//! Where a discrete draw that is summed out can turn a parameter off, the density is a peak, where the data hold the
//! parameter, on a plateau as wide as its prior. A trajectory seldom finds its way from one to the other. So a move stretches
//! the parameter's distance from the peak by the ratio of the two widths, or shrinks it by that.

use bincode::{Decode, Encode};
use rand::RngExt;

use super::trajectory::Point;
use crate::infer::posterior::Posterior;
use crate::math::ln;
use crate::random::Rng;

/// The distances at which the density is looked at: the first, the ratio of each to the last, and their number.
const NEAREST: f64 = 1e-4;
const SPACING: f64 = 3.0;
const DISTANCES: i32 = 28;
/// A plateau with less than this log share of the peak's mass is left alone.
const LOG_NEGLIGIBLE: f64 = -12.0;

#[derive(Clone, Copy, Encode, Decode)]
pub struct Plateau {
    coordinate: usize,
    peak: f64,
    /// Its width over that of the peak.
    stretch: f64,
}

/// Those that lie along a coordinate from the mode `top`.
pub fn around(posterior: &mut Posterior, top: &[f64]) -> Vec<Plateau> {
    let plateau = |coordinate: usize| {
        let stretch =
            [1.0, -1.0].into_iter().find_map(|side| stretch(&log_masses(posterior, top, coordinate, side)))?;
        Some(Plateau { coordinate, peak: top[coordinate], stretch })
    };
    (0..top.len()).filter_map(plateau).collect()
}

/// The log of the density times the distance, at each distance to one `side`, for as long as a later one could matter.
fn log_masses(posterior: &mut Posterior, top: &[f64], coordinate: usize, side: f64) -> Vec<f64> {
    let (mut masses, mut greatest) = (Vec::new(), f64::NEG_INFINITY);
    for step in 0..DISTANCES {
        let (mut position, distance) = (top.to_vec(), NEAREST * SPACING.powi(step));
        position[coordinate] += side * distance;
        let Ok(Some(point)) = Point::at(posterior, position) else { break };
        let mass = point.log_density + ln(distance);
        greatest = greatest.max(mass);
        masses.push(mass);
        if mass + f64::from(DISTANCES - step) * ln(SPACING) < greatest + LOG_NEGLIGIBLE {
            break;
        }
    }
    masses
}

/// The ratio of the distances of the last and the first of the maxima of `masses`, if there are two that matter.
fn stretch(masses: &[f64]) -> Option<f64> {
    let mut maxima = masses.windows(3).enumerate().filter(|(_, near)| near[0] < near[1] && near[1] >= near[2]);
    let (first, peak) = maxima.next()?;
    let (last, _) = maxima.rfind(|(_, near)| near[1] > peak[1] + LOG_NEGLIGIBLE)?;
    Some(SPACING.powi((last - first) as i32))
}

impl Plateau {
    /// Proposes a move, and says whether `point` has made it. The factor is the move's Jacobian.
    pub fn cross(self, posterior: &mut Posterior, point: &mut Point, rng: &mut Rng) -> bool {
        let factor = if rng.random() { self.stretch } else { self.stretch.recip() };
        let mut position = point.position.clone();
        position[self.coordinate] = self.peak + factor * (position[self.coordinate] - self.peak);
        let proposal = Point::at(posterior, position).ok().flatten();
        let log_ratio = |proposal: &Point| proposal.log_density - point.log_density + ln(factor);
        let accepted = proposal.filter(|proposal| ln(rng.random::<f64>()) < log_ratio(proposal));
        accepted.map(|proposal| *point = proposal).is_some()
    }
}
