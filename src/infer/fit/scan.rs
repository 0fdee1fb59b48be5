//! Coordinate search, for a density with steps. No gradient moves a threshold or a change point past the next row.

use super::ascent::{Peak, climb};
use super::objectives::Objective;
use super::problem::Problem;
use crate::fault::{FaultKind, Result};

/// Each coordinate is scanned on ever finer grids around its best value. They reach this many times its size, or 1.
const REACHES: [f64; 4] = [8.0, 1.0, 0.125, 0.015_625];
const POINTS_ON_EACH_SIDE: i32 = 48;
const MOST_COORDINATES: usize = 32;
const MOST_ROUNDS: usize = 10;
const LEAST_GAIN: f64 = 1e-3;
/// A scan goes no further once the log density has fallen by its own size, and by at least this.
const LEAST_HOPELESS_FALL: f64 = 50.0;

/// Scans each coordinate of `peak` and climbs again, for as long as that gains.
pub fn climb_over_steps<'a>(problem: &Problem<'a>, objective: &mut impl Objective<'a>, mut peak: Peak) -> Result<Peak> {
    for _ in 0..if peak.point.len() <= MOST_COORDINATES { MOST_ROUNDS } else { 0 } {
        let higher = scan(problem, objective, &peak)
            .and_then(|point| point.map(|at| climb(problem, objective, &at)).transpose());
        match higher {
            Ok(Some(higher)) => peak = Peak { iterations: peak.iterations + higher.iterations, ..higher },
            Err(fault) if fault.kind != FaultKind::Interrupted => return Err(fault),
            _ => break,
        }
    }
    Ok(peak)
}

/// The best point that is found, unless that is no higher than `peak`.
fn scan<'a>(problem: &Problem<'a>, objective: &mut impl Objective<'a>, peak: &Peak) -> Result<Option<Vec<f64>>> {
    let (mut best, mut height) = (peak.point.clone(), peak.log_density);
    for (axis, reach) in (0..best.len()).flat_map(|axis| REACHES.map(|reach| (axis, reach))) {
        let (mut point, centre) = (best.clone(), best[axis]);
        let spacing = reach * centre.abs().max(1.0) / f64::from(POINTS_ON_EACH_SIDE);
        for side in [-spacing, spacing] {
            for step in 1..=POINTS_ON_EACH_SIDE {
                point[axis] = centre + side * f64::from(step);
                // Far out, a parameter may set the length of a loop.
                let found = match objective.at(problem, &point) {
                    Err(fault) if fault.kind == FaultKind::Limit => break,
                    slope => slope?.map(|slope| slope.log_density),
                };
                match found {
                    Some(found) if found > height + LEAST_GAIN => (best[axis], height) = (point[axis], found),
                    Some(found) if found < height - height.abs().max(LEAST_HOPELESS_FALL) => break,
                    _ => {}
                }
            }
        }
    }
    Ok((height > peak.log_density).then_some(best))
}
