//! L-BFGS on a function that is infinite in places.

use std::cell::RefCell;

use argmin::core::{
    CostFunction, Error, Gradient, IterState, KV, Problem, Solver, State, TerminationReason, TerminationStatus,
};
use argmin::solver::linesearch::LineSearch;
use argmin::solver::quasinewton::LBFGS;

use crate::fault::Result;
use crate::math::dot;

const MEMORY: usize = 40;
const MOST_ITERATIONS: usize = 3000;
/// The estimated distance from the minimum at which to stop, and the one that will do if rounding stops all progress.
const CLOSE: f64 = 2e-7;
const CLOSE_ENOUGH: f64 = 1e-4;
/// A slope that is lost in rounding.
const FLAT: f64 = 1e-12;

/// A function at one point. Where it has no value, the value is infinite and the gradient has no meaning.
#[derive(Clone)]
pub struct Point {
    pub at: Vec<f64>,
    pub value: f64,
    pub gradient: Vec<f64>,
}

pub struct Minimum {
    pub at: Vec<f64>,
    pub iterations: usize,
    pub converged: bool,
}

/// Descends from `start`, where `function` is finite. Distances are judged after dividing by `scales`.
///
/// `watch` sees each iterate, and says whether to go on.
pub fn minimise(
    function: &mut dyn FnMut(&[f64]) -> Point,
    start: Point,
    scales: &[f64],
    watch: &mut dyn FnMut(&Point) -> Result<bool>,
) -> Result<Minimum> {
    let remembered = RefCell::new((start.clone(), function));
    let (mut point, mut iterations) = (start, 0);
    let (mut least_curvature, mut distance) = (f64::INFINITY, f64::INFINITY);
    let length = |vector: &[f64], power: i32| {
        vector.iter().zip(scales).map(|(entry, scale)| (entry * scale.powi(power)).powi(2)).sum::<f64>().sqrt()
    };
    // Each round starts with no memory, as is needed after a step along which the function curves downwards.
    'rounds: loop {
        let round_start = iterations;
        let mut solver = LBFGS::new(Bracketing::default(), MEMORY);
        let mut problem = Problem::new(Function(&remembered));
        let mut state = IterState::new().param(point.at.clone()).cost(point.value).gradient(point.gradient.clone());
        loop {
            if !watch(&point)? {
                return Ok(Minimum { at: point.at, iterations, converged: false });
            }
            if length(&point.gradient, 0) <= FLAT {
                // Far along an endless slope the gradient vanishes too, but there the curvature does as well.
                let converged = least_curvature.is_infinite() || distance <= CLOSE_ENOUGH;
                return Ok(Minimum { at: point.at, iterations, converged });
            }
            match solver.next_iter(&mut problem, state) {
                Ok((next, _)) if !next.terminated() && iterations < MOST_ITERATIONS => state = next,
                _ if iterations == round_start || distance <= CLOSE => break 'rounds,
                _ => continue 'rounds,
            }
            state.increment_iter();
            iterations += 1;
            let next = remembered.borrow().0.clone();
            let (step, change) = (difference(&next.at, &point.at), difference(&next.gradient, &point.gradient));
            point = next;
            if dot(&step, &change) <= 0.0 {
                continue 'rounds;
            }
            least_curvature = least_curvature.min(dot(&step, &change) / length(&step, -1).powi(2));
            distance = length(&point.gradient, 1) / least_curvature;
            if distance <= CLOSE && length(&step, -1) <= CLOSE_ENOUGH {
                break 'rounds;
            }
        }
    }
    let converged = distance <= CLOSE_ENOUGH || iterations == 0 && length(&point.gradient, 0) <= CLOSE;
    Ok(Minimum { at: point.at, iterations, converged })
}

fn difference(a: &[f64], b: &[f64]) -> Vec<f64> {
    a.iter().zip(b).map(|(a, b)| a - b).collect()
}

/// The function with its last point, as argmin asks for a value and a gradient separately.
struct Function<'a, F>(&'a RefCell<(Point, F)>);

impl<F: FnMut(&[f64]) -> Point> Function<'_, F> {
    fn at(&self, at: &[f64]) -> Point {
        let (last, function) = &mut *self.0.borrow_mut();
        if last.at != at {
            *last = function(at);
        }
        last.clone()
    }
}

impl<F: FnMut(&[f64]) -> Point> CostFunction for Function<'_, F> {
    type Param = Vec<f64>;
    type Output = f64;

    fn cost(&self, at: &Vec<f64>) -> Result<f64, Error> {
        Ok(self.at(at).value)
    }
}

impl<F: FnMut(&[f64]) -> Point> Gradient for Function<'_, F> {
    type Param = Vec<f64>;
    type Gradient = Vec<f64>;

    fn gradient(&self, at: &Vec<f64>) -> Result<Vec<f64>, Error> {
        Ok(self.at(at).gradient)
    }
}

/// A search for a step that meets Wolfe's conditions. Those that argmin offers give up at an infinite value, and near
/// the minimum they are misled by rounding in the values, where this one goes by the slopes (Hager and Zhang 2005).
#[derive(Clone)]
struct Bracketing {
    direction: Vec<f64>,
    first_step: f64,
}

impl Default for Bracketing {
    fn default() -> Bracketing {
        Bracketing { direction: Vec::new(), first_step: 1.0 }
    }
}

impl LineSearch<Vec<f64>, f64> for Bracketing {
    fn search_direction(&mut self, direction: Vec<f64>) {
        self.direction = direction;
    }

    fn initial_step_length(&mut self, step: f64) -> Result<(), Error> {
        self.first_step = step;
        Ok(())
    }
}

/// The function at some step along the line.
#[derive(Clone, Copy)]
struct Probe {
    step: f64,
    value: f64,
    slope: f64,
}

impl Probe {
    /// The step to try next, between one that was too short and one that was too long.
    fn between(short: Probe, long: Probe) -> f64 {
        let width = long.step - short.step;
        let rise = long.value - short.value - short.slope * width;
        let by_values = if rise > 0.0 { -short.slope * width / (2.0 * rise) } else { 0.5 };
        let by_slopes = if long.slope > 0.0 { short.slope / (short.slope - long.slope) } else { 0.5 };
        let share = if long.value.is_finite() { by_values.min(by_slopes).clamp(0.03, 0.9) } else { 0.3 };
        short.step + share * width
    }
}

type Iterate = IterState<Vec<f64>, Vec<f64>, (), (), (), f64>;

impl<F> Solver<F, Iterate> for Bracketing
where
    F: CostFunction<Param = Vec<f64>, Output = f64> + Gradient<Param = Vec<f64>, Gradient = Vec<f64>>,
{
    fn name(&self) -> &str {
        "bracketing"
    }

    fn next_iter(&mut self, problem: &mut Problem<F>, mut state: Iterate) -> Result<(Iterate, Option<KV>), Error> {
        let (from, gradient) = (state.take_param().unwrap_or_default(), state.take_gradient().unwrap_or_default());
        let along = |step: f64| from.iter().zip(&self.direction).map(|(from, by)| from + step * by).collect::<Vec<_>>();
        let start = Probe { step: 0.0, value: state.get_cost(), slope: dot(&gradient, &self.direction) };
        let rounding = 1e-11 * (1.0 + start.value.abs());
        let (mut short, mut long, mut step) = (start, None, self.first_step);
        for _ in 0..if start.slope < 0.0 { 40 } else { 0 } {
            let at = along(step);
            let probe = Probe { step, value: problem.cost(&at)?, slope: dot(&problem.gradient(&at)?, &self.direction) };
            let descends = probe.value <= start.value + 1e-4 * step * start.slope + rounding;
            if descends && probe.slope.abs() <= -0.9 * start.slope {
                return Ok((state.param(at).cost(probe.value), None));
            } else if descends && probe.slope < 0.0 {
                short = probe;
            } else {
                long = Some(probe);
            }
            step = long.map_or(4.0 * step, |long| Probe::between(short, long));
        }
        if short.value >= start.value - rounding {
            return Err(Error::msg("no step goes downhill"));
        }
        Ok((state.param(along(short.step)).cost(short.value), None))
    }

    fn terminate(&mut self, state: &Iterate) -> TerminationStatus {
        match state.get_iter() {
            0 => TerminationStatus::NotTerminated,
            _ => TerminationStatus::Terminated(TerminationReason::SolverConverged),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn minimum_of(mut function: impl FnMut(&[f64]) -> Point, start: &[f64]) -> Minimum {
        let start = function(start);
        let scales = vec![1.0; start.at.len()];
        minimise(&mut function, start, &scales, &mut |_| Ok(true)).unwrap()
    }

    #[test]
    fn follows_rosenbrocks_valley() {
        let valley = |at: &[f64]| {
            let (x, off) = (at[0], at[1] - at[0] * at[0]);
            let gradient = vec![2.0 * (x - 1.0) - 400.0 * x * off, 200.0 * off];
            Point { at: at.to_vec(), value: (1.0 - x).powi(2) + 100.0 * off * off, gradient }
        };
        let minimum = minimum_of(valley, &[-1.2, 1.0]);
        assert!(minimum.converged && minimum.at.iter().all(|x| (x - 1.0).abs() < 1e-6), "{:?}", minimum.at);
    }

    #[test]
    fn steps_back_from_infinity() {
        let barrier = |at: &[f64]| {
            let value = if at[0] > 0.0 { 1000.0 * at[0] - at[0].ln() } else { f64::INFINITY };
            Point { at: at.to_vec(), value, gradient: vec![1000.0 - at[0].recip()] }
        };
        let minimum = minimum_of(barrier, &[5.0]);
        assert!(minimum.converged && (minimum.at[0] - 0.001).abs() < 1e-6, "{:?}", minimum.at);
    }

    #[test]
    fn an_endless_slope_has_no_minimum() {
        let slope = |at: &[f64]| Point { at: at.to_vec(), value: (-at[0]).exp(), gradient: vec![-(-at[0]).exp()] };
        assert!(!minimum_of(slope, &[0.0]).converged);
    }
}
