//! The standard errors of the predictions that follow from the parameters alone, by the delta method.

use rustc_hash::FxHashMap;

use super::curvature::Curvature;
use super::problem::Problem;
use crate::answer::{Affected, Prediction, Summary, Warning};
use crate::datum::Datum;
use crate::infer::forward::Reported;
use crate::math::dot;

/// Predictions are differenced over this many of the curvature's steps, so that their own curvature shows.
const STEPS: f64 = 30.0;

#[derive(Default)]
pub struct Errors {
    numbers: Vec<Number>,
    is_at_edge: bool,
}

/// One double in a prediction.
struct Number {
    label: Datum,
    index: usize,
    /// The positions and keys that lead to it.
    path: Vec<Datum>,
    value: f64,
    error: Error,
}

#[derive(Clone, Copy, PartialEq)]
enum Error {
    Standard(f64),
    /// It does not change with the parameters to first order, as a probability at 0 does not.
    Stationary,
    Unidentified,
    AtEdge,
}

/// Hands `take` each double of `value`, with the path to it.
fn each_double(value: &Datum, path: &mut Vec<Datum>, take: &mut impl FnMut(&[Datum], f64)) {
    let mut descend = |key: Datum, part: &Datum| {
        path.push(key);
        each_double(part, path, take);
        path.pop();
    };
    match value {
        Datum::Vector(items) | Datum::List(items) => {
            (0..).zip(items.iter()).for_each(|(at, item)| descend(Datum::Int(at), item))
        }
        Datum::Map(entries) => entries.iter().for_each(|(key, part)| descend(key.clone(), part)),
        &Datum::Float(number) => take(path, number),
        _ => {}
    }
}

fn doubles(predictions: &[Reported]) -> Vec<f64> {
    let mut doubles = Vec::new();
    predictions.iter().for_each(|one| each_double(&one.value, &mut Vec::new(), &mut |_, double| doubles.push(double)));
    doubles
}

impl Errors {
    /// Those at the mode `point`. If that is at an edge, the density still rises along `edge`.
    pub fn of(problem: &Problem, point: &[f64], curvature: &Curvature, edge: Option<&[f64]>) -> Errors {
        let mut reader = problem.chart.reader(problem.job);
        let mut predictions_at = |point: &[f64]| reader.read(point).map(|read| read.1).unwrap_or_default();
        let mut numbers = Vec::new();
        for Reported { label, index, value, .. } in predictions_at(point) {
            each_double(&value, &mut Vec::new(), &mut |path, value| {
                numbers.push(Number {
                    label: label.clone(),
                    index,
                    path: path.to_vec(),
                    value,
                    error: Error::Stationary,
                });
            });
        }
        // Most numbers read few of the coordinates.
        let mut slopes: Vec<Vec<(usize, f64)>> = vec![Vec::new(); numbers.len()];
        let mut bends = vec![0.0_f64; numbers.len()];
        for (index, (step, scale)) in curvature.steps.iter().zip(&curvature.scales).enumerate() {
            let step = STEPS * step;
            let [above, below] = [step, -step].map(|step| {
                let mut moved = point.to_vec();
                moved[index] += step;
                doubles(&predictions_at(&moved))
            });
            if above.len() != numbers.len() || below.len() != numbers.len() {
                return Errors { numbers: Vec::new(), is_at_edge: edge.is_some() };
            }
            for (place, number) in numbers.iter().enumerate() {
                let (rise, fall) = (above[place] - number.value, number.value - below[place]);
                if rise == 0.0 && fall == 0.0 {
                    continue;
                }
                slopes[place].push((index, (rise + fall) / (2.0 * step)));
                // Half the second derivative times the variance. A coordinate at an edge has no variance to speak of.
                let reach = (scale / step).min(1e3);
                bends[place] = bends[place].max(0.5 * (rise - fall).abs() * reach * reach);
            }
        }
        for ((number, sparse), bend) in numbers.iter_mut().zip(slopes).zip(bends) {
            let mut slopes = vec![0.0; point.len()];
            sparse.into_iter().for_each(|(index, slope)| slopes[index] = slope);
            number.error = Error::of(curvature, &slopes, bend, edge);
        }
        Errors { numbers, is_at_edge: edge.is_some() }
    }

    /// Gives `predictions` their errors, and says what has none.
    pub fn attach(self, predictions: &mut [Prediction]) -> Vec<Warning> {
        let places: FxHashMap<(Datum, usize), usize> =
            predictions.iter().enumerate().map(|(place, one)| ((one.label.clone(), one.index), place)).collect();
        let (mut unidentified, mut at_edge) = (Vec::new(), Vec::new());
        for Number { label, index, path, value, error } in self.numbers {
            let Some(&place) = places.get(&(label, index)) else { continue };
            // The chart was traced at the start, and a prediction that has since taken another course is not on it.
            let is_same = |summary: &&mut Summary| {
                summary.certain_number().is_some_and(|number| (number - value).abs() <= 1e-9 * value.abs())
            };
            let Some(summary) = part(&mut predictions[place].summary, &path).filter(is_same) else { continue };
            match error {
                Error::Standard(error) => summary.standard_error = Some(error),
                Error::Stationary => {}
                Error::Unidentified => unidentified.push(place),
                Error::AtEdge => at_edge.push(place),
            }
        }
        let [unidentified, at_edge] = [unidentified, at_edge].map(|mut places| {
            places.dedup();
            Some(Affected { worst: predictions[*places.first()?].name(), others: places.len() - 1 })
        });
        let at_edge = self.is_at_edge.then_some(Warning::ModeAtEdge { predictions: at_edge });
        at_edge.into_iter().chain(unidentified.map(|predictions| Warning::Unidentified { predictions })).collect()
    }
}

impl Error {
    /// That of a number with these `slopes`, whose second-order change over one standard deviation is `bend`.
    fn of(curvature: &Curvature, slopes: &[f64], bend: f64, edge: Option<&[f64]>) -> Error {
        let error = dot(slopes, &curvature.solve(slopes)).sqrt();
        let share_of_edge = edge.map_or(0.0, |step| {
            let length =
                step.iter().zip(&curvature.scales).map(|(step, scale)| (step / scale).powi(2)).sum::<f64>().sqrt();
            dot(slopes, step).abs() / (length * error)
        });
        if share_of_edge > 0.1 {
            Error::AtEdge
        } else if 2.0 * error < bend {
            Error::Stationary
        } else if !curvature.fixes(slopes, error * error) {
            Error::Unidentified
        } else if error.is_normal() {
            Error::Standard(error)
        } else {
            Error::Stationary
        }
    }
}

fn part<'s>(summary: &'s mut Summary, path: &[Datum]) -> Option<&'s mut Summary> {
    let Some((key, rest)) = path.split_first() else { return Some(summary) };
    let elements = &mut summary.elements;
    let position = key.as_f64().map(|position| position as usize);
    let place = position.filter(|&place| elements.get(place).is_some_and(|element| element.key == *key));
    let place = place.or_else(|| elements.iter().position(|element| element.key == *key))?;
    part(&mut elements[place].summary, rest)
}
