//! Takes the funnel out of a hierarchy, however it is written.
//!
//! An *effect* is a draw whose scale is itself uncertain. Where the data say little about it, it is best moved in units of
//! that scale, and where they say much, as it stands (Papaspiliopoulos, Roberts and Sköld 2007). So its coordinate is its
//! standard score under its prior times a Gaussian that stands in for its likelihood, which does both (Kleppe 2019).
//! Warm-up fits that Gaussian. Any fit gives a bijection, and so the same posterior.

use super::transforms::{Coordinates, EXP};
use super::{Height, Posterior};
use crate::dist::{self, Cauchy, Declared, Family, Laplace, LogNormal, Normal, ShiftedStudent};
use crate::fault::Result;
use crate::graph::tape::{Input, LOG, Place, Places, Real};
use crate::math::{Primitive, ln, primitive, variance_and_mean};
use crate::value::{Heap, Value};

/// The sd of an effect given its likelihood, as a share of its prior's scale.
static SHRINKAGE: Primitive = primitive!(
    (scale, precision) -> share = if scale > 0.0 { shrinkage(scale, precision) } else { f64::NAN },
    derivative: [-precision * scale * share * share * share, 0.0]
);

#[inline(always)]
fn shrinkage(scale: f64, precision: f64) -> f64 {
    1.0 / (1.0 + precision * scale * scale).sqrt()
}

/// The doubles of an effect. It is `value`, or the exponential of that, and `value` is `location + scale * score`.
pub struct Effect<T> {
    pub coordinate: usize,
    location: T,
    scale: T,
    score: T,
    value: T,
}

/// For each effect x, the Gaussian `exp(shift x - precision x² / 2)` that stands in for its likelihood.
#[derive(Clone, Default)]
pub struct Centring {
    precisions: Vec<f64>,
    shifts: Vec<f64>,
}

impl Effect<Real> {
    pub fn placed(self, places: &Places) -> Effect<Place> {
        let [location, scale, score, value] =
            [self.location, self.scale, self.score, self.value].map(|real| places.of(real));
        Effect { coordinate: self.coordinate, location, scale, score, value }
    }
}

impl Coordinates<'_> {
    /// As [`Coordinates::add`], if the draw is an effect.
    pub fn effect(&mut self, heap: &mut Heap, dist: Value, present: Value, value: Value) -> Option<(Value, Real)> {
        let family = dist::family(dist)?;
        let is_log = family.number() == LogNormal.number();
        // The last two parameters of each are its location and its scale.
        let families = [Normal.number(), Laplace.number(), Cauchy.number(), ShiftedStudent.number()];
        let standard =
            if is_log { Normal.scalar()? } else { family.scalar().filter(|_| families.contains(&family.number()))? };
        let (&[.., location_now, scale_now], &[.., scale]) = (heap.cells(present), heap.cells(dist)) else {
            return None;
        };
        let x = value.as_float().filter(|_| scale.is_symbolic())?;
        let start = (if is_log { ln(x) } else { x } - location_now.as_float()?) / scale_now.as_float()?;

        let mut parameters = self.lowering.parameters(heap, dist)?;
        let (scale, location) = (parameters.pop()?, parameters.pop()?);
        parameters.extend([Real::ZERO, Real::ONE]);
        let coordinate = self.start.len();
        let free = self.free(start);
        let builder = &mut self.lowering.builder;
        let (precision, shift) = (builder.input(Input::Precision), builder.input(Input::Shift));
        let share = builder.apply(&SHRINKAGE, &[scale, precision]);
        let pull = builder.sum([(1.0, shift, Real::ONE), (-1.0, precision, location)]);
        let sd = builder.product(share, scale);
        let unshrunk = builder.add_product(free, sd, pull);
        let score = builder.product(share, unshrunk);
        let value = builder.add_product(location, scale, score);
        let log_prior = builder.density(standard, score, &parameters);
        let drawn = if is_log { builder.apply(&EXP, &[value]) } else { value };
        self.log_jacobians.push(builder.apply(&LOG, &[share]));
        self.kept.extend([location, scale, score, value]);
        self.effects.push(Effect { coordinate, location, scale, score, value });
        Some((self.keep(drawn), log_prior))
    }
}

impl Posterior<'_> {
    /// The centring that fits some `points`, unless there is no effect. Each precision is the sd of the likelihood's slope
    /// over that of the effect, which is exact for a Gaussian wherever the points lie.
    pub fn fit_centring<'p>(&mut self, points: impl Iterator<Item = &'p [f64]>) -> Result<Option<Centring>> {
        let density = self.density.clone();
        if density.effects.is_empty() {
            return Ok(None);
        }
        let mut gradient = vec![0.0; density.start.len()];
        let mut seen = vec![(Vec::new(), Vec::new()); density.effects.len()];
        for point in points {
            if let Height::Finite { .. } = self.evaluate_leniently(point, &mut gradient)? {
                for (effect, (values, slopes)) in density.effects.iter().zip(&mut seen) {
                    values.push(self.space.value(effect.value));
                    slopes.push(self.space.adjoint(effect.value));
                }
            }
        }
        let mut centring = self.centring();
        for (index, (values, slopes)) in seen.iter().enumerate() {
            let (of_values, of_slopes) = (variance_and_mean(values), variance_and_mean(slopes));
            let precision = (of_slopes.0 / of_values.0).sqrt();
            if precision.is_finite() {
                centring.precisions[index] = precision;
                centring.shifts[index] = of_slopes.1 + precision * of_values.1;
            }
        }
        Ok(Some(centring))
    }

    fn centring(&self) -> Centring {
        let own = |kind| self.space.values[self.density.tape.inputs(kind)].to_vec();
        Centring { precisions: own(Input::Precision), shifts: own(Input::Shift) }
    }

    /// Takes up `centring`, and changes each of `points` so that it stands for the same draws as before.
    pub fn recentre<'p>(&mut self, centring: &Centring, points: impl Iterator<Item = &'p mut [f64]>) {
        for point in points {
            self.go_to(point);
            self.density.tape.forward_to_kept(&mut self.machine.cx, &mut self.space);
            for (index, effect) in self.density.effects.iter().enumerate() {
                let [location, scale, score] =
                    [effect.location, effect.scale, effect.score].map(|place| self.space.value(place));
                let share = shrinkage(scale, centring.precisions[index]);
                let pull = centring.shifts[index] - centring.precisions[index] * location;
                point[effect.coordinate] = score / share - share * scale * pull;
            }
        }
        self.space.values[self.density.tape.inputs(Input::Precision)].copy_from_slice(&centring.precisions);
        self.space.values[self.density.tape.inputs(Input::Shift)].copy_from_slice(&centring.shifts);
    }
}
