//! L-BFGS on a function that is infinite in places.
//!
//! Where the function can estimate its curvature, L-BFGS works in coordinates that make that 1, so its first step is
//! Newton's. It starts anew from a fresh estimate while its steps are long.

use std::cell::RefCell;
use std::rc::Rc;

use argmin::core::{
    CostFunction, Error, Gradient, IterState, KV, Problem, Solver, State, TerminationReason, TerminationStatus,
};
use argmin::solver::linesearch::LineSearch;
use argmin::solver::quasinewton::LBFGS;
use nalgebra::DMatrix;

use super::{PivotedCholesky, dot};
use crate::fault::Result;

const MEMORY: usize = 40;
const MOST_ITERATIONS: usize = 3000;
/// The estimated distance from the minimum at which to stop, and the one that will do if rounding stops all progress.
const CLOSE: f64 = 2e-7;
const CLOSE_ENOUGH: f64 = 1e-4;
/// The distance, as a share of the point's own size, that a direction which no step has tried may still hide.
const HIDDEN: f64 = 1e-3;
/// A slope that is lost in rounding.
const FLAT: f64 = 1e-12;

/// Within a few standard errors the curvature hardly changes. This is a step's squared length, in standard errors.
const LONG_STEP: f64 = 16.0;
/// An estimate of the curvature that has not led near the minimum in so many steps is poor, and worth no more renewals.
const MOST_RENEWALS: usize = 8;
/// An estimate that is flatter than this in some direction, beside 1 or its steepest, is mostly noise there.
const LEAST_CURVATURE: f64 = 1e-4;
/// Among more directions than this some are always that flat, so the estimate is kept, and this much is added to each.
const FEW_DIRECTIONS: usize = 32;
const DAMPING: f64 = 1e-8;

/// A function to minimise.
pub trait Surface {
    fn point(&mut self, at: &[f64]) -> Point;

    /// A curvature that no direction falls below, in the units that distances are judged in.
    fn floor(&self) -> f64 {
        0.0
    }

    /// Whether it levels off far from the origin, where a long step would land and find no way back.
    fn has_plateaus(&self) -> bool {
        false
    }

    /// An estimate of the second derivatives at the last point.
    fn curvature(&self) -> Option<DMatrix<f64>> {
        None
    }
}

/// A function at one point. Where it has no value, the value is infinite and the gradient has no meaning.
#[derive(Clone)]
pub struct Point {
    pub at: Vec<f64>,
    pub value: f64,
    pub gradient: Vec<f64>,
}

pub struct Minimum {
    pub point: Point,
    pub iterations: usize,
    pub converged: bool,
}

/// Descends from `start`, the last point of `surface`, which is finite there. Distances are judged after dividing by `scales`.
///
/// `watch` sees each iterate, and says whether to go on.
pub fn minimise(
    surface: &mut dyn Surface,
    start: Point,
    scales: &[f64],
    watch: &mut dyn FnMut(&Point) -> Result<bool>,
) -> Result<Minimum> {
    let (mut axes, floor) = (axes_of(surface), surface.floor());
    let has_plateaus = surface.has_plateaus();
    let remembered = RefCell::new((start.clone(), surface));
    let (mut point, mut iterations) = (start, 0);
    let (mut least_curvature, mut distance, mut overstatement) = (f64::INFINITY, f64::INFINITY, 1.0_f64);
    let length = |vector: &[f64], power: i32| {
        vector.iter().zip(scales).map(|(entry, scale)| (entry * scale.powi(power)).powi(2)).sum::<f64>().sqrt()
    };
    // Each round starts with no memory, as is needed after a step along which the function curves downwards.
    'rounds: loop {
        let round_start = iterations;
        let cautious_from = (has_plateaus && axes.is_none()).then(|| point.at.clone());
        let mut solver = LBFGS::new(Bracketing { direction: Vec::new(), first_step: 1.0, cautious_from }, MEMORY);
        let (function, origin) = (
            Function { remembered: &remembered, origin: point.at.clone(), axes: axes.clone() },
            vec![0.0; scales.len()],
        );
        let mut state = IterState::new().param(origin).cost(point.value).gradient(function.slopes(&point));
        let mut problem = Problem::new(function);
        loop {
            if !watch(&point)? {
                return Ok(Minimum { point, iterations, converged: false });
            }
            if length(&point.gradient, 0) <= FLAT {
                // Far along an endless slope the gradient vanishes too, but there the curvature does as well.
                let converged = least_curvature.is_infinite() || distance <= CLOSE_ENOUGH;
                return Ok(Minimum { point, iterations, converged });
            }
            match solver.next_iter(&mut problem, state) {
                Ok((next, _)) if !next.terminated() && iterations < MOST_ITERATIONS => state = next,
                _ if distance <= CLOSE || iterations == round_start && axes.take().is_none() => break 'rounds,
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
            if let Some(axes) = &axes {
                // The distance left is Newton's step, times the most that the curvature has been overstated by.
                overstatement = overstatement.max(length(&step, -1) / length(&axes.solve(&change), -1));
                distance = overstatement * length(&axes.solve(&point.gradient), -1);
            }
            let may_hide =
                axes.is_none() && floor > 0.0 && length(&point.gradient, 1) / floor > HIDDEN * length(&point.at, -1);
            if distance <= CLOSE && length(&step, -1) <= CLOSE_ENOUGH && !may_hide {
                break 'rounds;
            }
            if axes.is_some() && iterations <= MOST_RENEWALS && dot(&step, &change) > LONG_STEP {
                axes = axes_of(remembered.borrow().1);
                continue 'rounds;
            }
        }
    }
    let converged = distance <= CLOSE_ENOUGH || iterations == 0 && length(&point.gradient, 0) <= CLOSE;
    Ok(Minimum { point, iterations, converged })
}

fn difference(a: &[f64], b: &[f64]) -> Vec<f64> {
    a.iter().zip(b).map(|(a, b)| a - b).collect()
}

/// The factor L of the curvature of `surface`. In the coordinates L'x, that is about 1 along each axis and none across.
fn axes_of(surface: &dyn Surface) -> Option<Rc<PivotedCholesky>> {
    let mut curvature = surface.curvature().filter(|curvature| curvature.iter().all(|entry| entry.is_finite()))?;
    let steepest = curvature.diagonal().amax().max(1.0);
    let mut least = LEAST_CURVATURE * steepest;
    if curvature.nrows() > FEW_DIRECTIONS {
        curvature.set_diagonal(&curvature.diagonal().add_scalar(DAMPING * steepest));
        least = DAMPING * steepest / 2.0;
    }
    let factor = PivotedCholesky::of(&curvature, |_| least);
    (factor.pivots.len() == curvature.nrows()).then(|| Rc::new(factor))
}

/// The surface as argmin sees it in one round.
struct Function<'a, 's> {
    /// With its last point, as argmin asks for a value and a gradient separately.
    remembered: &'a RefCell<(Point, &'s mut dyn Surface)>,
    origin: Vec<f64>,
    axes: Option<Rc<PivotedCholesky>>,
}

impl Function<'_, '_> {
    fn point(&self, coordinates: &[f64]) -> Point {
        let offset = match &self.axes {
            Some(axes) => axes.substitute_back(coordinates.to_vec()),
            None => coordinates.to_vec(),
        };
        let at: Vec<f64> = self.origin.iter().zip(&offset).map(|(origin, offset)| origin + offset).collect();
        let (last, surface) = &mut *self.remembered.borrow_mut();
        if last.at != at {
            *last = surface.point(&at);
        }
        last.clone()
    }

    fn slopes(&self, point: &Point) -> Vec<f64> {
        self.axes.as_ref().map_or_else(|| point.gradient.clone(), |axes| axes.substitute_forward(&point.gradient))
    }
}

impl CostFunction for Function<'_, '_> {
    type Param = Vec<f64>;
    type Output = f64;

    fn cost(&self, coordinates: &Vec<f64>) -> Result<f64, Error> {
        Ok(self.point(coordinates).value)
    }
}

impl Gradient for Function<'_, '_> {
    type Param = Vec<f64>;
    type Gradient = Vec<f64>;

    fn gradient(&self, coordinates: &Vec<f64>) -> Result<Vec<f64>, Error> {
        Ok(self.slopes(&self.point(coordinates)))
    }
}

/// A search for a step that meets Wolfe's conditions. Those that argmin offers give up at an infinite value, and near
/// the minimum they are misled by rounding in the values, where this one goes by the slopes (Hager and Zhang 2005).
#[derive(Clone)]
struct Bracketing {
    direction: Vec<f64>,
    first_step: f64,
    /// The origin of the round, if the first trial may change no coordinate by more than 1 plus its size.
    cautious_from: Option<Vec<f64>>,
}

impl Bracketing {
    fn first_trial(&self, from: &[f64]) -> f64 {
        let origin = self.cautious_from.iter().flatten();
        let longest = |((origin, from), by): ((&f64, &f64), &f64)| (1.0 + (origin + from).abs()) / by.abs();
        origin.zip(from).zip(&self.direction).map(longest).fold(self.first_step, f64::min)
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
        let (mut short, mut long, mut step) = (start, None, self.first_trial(&from));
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

    impl<F: FnMut(&[f64]) -> Point> Surface for F {
        fn point(&mut self, at: &[f64]) -> Point {
            self(at)
        }
    }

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
        assert!(minimum.converged && minimum.point.at.iter().all(|x| (x - 1.0).abs() < 1e-6), "{:?}", minimum.point.at);
    }

    /// A narrow bowl around `[1 2]`, whose estimate of its curvature may be wrong.
    struct Bowl {
        estimate: DMatrix<f64>,
        points: usize,
    }

    const BOWL: [f64; 4] = [1000.0, 999.0, 999.0, 1000.0];

    impl Surface for Bowl {
        fn point(&mut self, at: &[f64]) -> Point {
            self.points += 1;
            let offset = difference(at, &[1.0, 2.0]);
            let gradient: Vec<f64> = BOWL.chunks(2).map(|row| dot(row, &offset)).collect();
            Point { at: at.to_vec(), value: dot(&gradient, &offset) / 2.0, gradient }
        }

        fn curvature(&self) -> Option<DMatrix<f64>> {
            Some(self.estimate.clone())
        }
    }

    #[test]
    fn a_true_curvature_saves_steps_and_a_false_one_does_no_harm() {
        let points = [BOWL, [0.0; 4], [1e3, 0.0, 0.0, 1.0], [1.0, 2.0, 2.0, 1.0], [f64::NAN; 4]].map(|estimate| {
            let mut bowl = Bowl { estimate: DMatrix::from_row_slice(2, 2, &estimate), points: 0 };
            let start = bowl.point(&[30.0, -5.0]);
            let minimum = minimise(&mut bowl, start, &[1.0; 2], &mut |_| Ok(true)).unwrap();
            let errors = difference(&minimum.point.at, &[1.0, 2.0]);
            assert!(minimum.converged && dot(&errors, &errors) < 1e-12, "{:?} from {estimate:?}", minimum.point.at);
            bowl.points
        });
        assert!(points[1..].iter().all(|&others| points[0] < others), "{points:?}");
    }

    #[test]
    fn steps_back_from_infinity() {
        let barrier = |at: &[f64]| {
            let value = if at[0] > 0.0 { 1000.0 * at[0] - at[0].ln() } else { f64::INFINITY };
            Point { at: at.to_vec(), value, gradient: vec![1000.0 - at[0].recip()] }
        };
        let minimum = minimum_of(barrier, &[5.0]);
        assert!(minimum.converged && (minimum.point.at[0] - 0.001).abs() < 1e-6, "{:?}", minimum.point.at);
    }

    #[test]
    fn an_endless_slope_has_no_minimum() {
        let slope = |at: &[f64]| Point { at: at.to_vec(), value: (-at[0]).exp(), gradient: vec![-(-at[0]).exp()] };
        assert!(!minimum_of(slope, &[0.0]).converged);
    }
}
