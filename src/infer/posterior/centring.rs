//! Takes the funnel out of a hierarchy, however it is written.
//!
//! An *effect* is a draw whose scale is itself uncertain. Where the data say little about it, it is best moved in units of
//! that scale, and where they say much, as it stands (Papaspiliopoulos, Roberts and Sköld 2007). So its coordinate is its
//! standard score under its prior times a Gaussian that stands in for its likelihood, which does both (Kleppe 2019).
//! Warm-up fits that Gaussian, unless `readings` gives one. Any fit gives a bijection, and so the same posterior.
//!
//! A gamma or beta draw with an uncertain shape is an effect too, on the scale of its log or its log odds.

use std::ops::Range;

use super::readings::StandIn;
use super::transforms::{Coordinates, EXP, LOG_SLOPE, LOGISTIC};
use super::{Height, Posterior};
use crate::dist::{self, Beta, Cumulative, Declared, Family, Gamma, InverseGamma, LogNormal, Normal};
use crate::fault::Result;
use crate::graph::tape::{Builder, Input, LOG, Place, Places, Real};
use crate::infer::mcmc::Transform;
use crate::library::DIVIDE;
use crate::math::{Primitive, primitive, variance_and_mean};
use crate::value::{Heap, Value};

/// The sd of an effect given its likelihood, as a share of its prior's scale.
static SHRINKAGE: Primitive = primitive!(
    (scale, precision) -> share = if scale > 0.0 { shrinkage(scale, precision) } else { f64::NAN },
    derivative: [-precision * scale * share * share * share, -0.5 * scale * scale * share * share * share]
);

static INVERSE_ROOT: Primitive = primitive!((x) -> power = x.sqrt().recip(), derivative: [-0.5 * power / x]);

#[inline(always)]
fn shrinkage(scale: f64, precision: f64) -> f64 {
    1.0 / (1.0 + precision * scale * scale).sqrt()
}

/// The scale on which a family has a location and a scale, or nearly.
#[derive(Clone, Copy, PartialEq)]
enum Link {
    Identity,
    Log,
    LogOdds,
}

/// The doubles of an effect. Its link is `value`, which is `location + scale * score`.
pub struct Effect<T> {
    pub coordinate: usize,
    location: T,
    scale: T,
    score: T,
    value: T,
}

/// The rough centre and spread of a draw given its readings, on its unconstrained scale: at the traced run, and as they vary.
#[derive(Clone, Copy)]
pub struct Guide {
    now: [f64; 2],
    varying: [Real; 2],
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

impl Link {
    fn transform(self) -> Transform {
        match self {
            Link::Identity => Transform { low: f64::NEG_INFINITY, high: f64::INFINITY },
            Link::Log => Transform { low: 0.0, high: f64::INFINITY },
            Link::LogOdds => Transform { low: 0.0, high: 1.0 },
        }
    }

    fn inverse(self, builder: &mut Builder, value: Real) -> Real {
        match self {
            Link::Identity => value,
            Link::Log => builder.apply(&EXP, &[value]),
            Link::LogOdds => builder.apply(&LOGISTIC, &[value]),
        }
    }
}

/// The link of `family`, with the parameters that set its scale there, if it can be an effect.
fn link_of(family: &dyn Family, parameters: usize) -> Option<(Link, Range<usize>)> {
    let is = |other: &dyn Family| family.number() == other.number();
    match () {
        () if family.has_location_and_scale() => Some((Link::Identity, parameters - 1..parameters)),
        () if is(&LogNormal) => Some((Link::Log, 1..2)),
        () if is(&Gamma) || is(&InverseGamma) => Some((Link::Log, 0..1)),
        () if is(&Beta) => Some((Link::LogOdds, 0..2)),
        () => None,
    }
}

/// Those of the link of a draw. For gamma and beta draws they are what the mean and the sd tend to as the shapes grow.
fn location_and_scale(builder: &mut Builder, family: &dyn Family, parameters: &[Real]) -> [Real; 2] {
    let &[.., first, second] = parameters else { return [Real::ZERO, Real::ONE] };
    if is_exact(family) {
        return [first, second];
    }
    let sign = if family.number() == InverseGamma.number() { -1.0 } else { 1.0 };
    let logs = [(sign, builder.apply(&LOG, &[first])), (-sign, builder.apply(&LOG, &[second]))];
    let precision = if family.number() == Beta.number() {
        let (product, sum) = (builder.product(first, second), builder.linear([(1.0, first), (1.0, second)]));
        builder.apply(&DIVIDE, &[product, sum])
    } else {
        first
    };
    [builder.linear(logs), builder.apply(&INVERSE_ROOT, &[precision])]
}

/// Whether the standard score has one distribution, whatever the location and the scale are.
fn is_exact(family: &dyn Family) -> bool {
    family.has_location_and_scale() || family.number() == LogNormal.number()
}

/// The log of the prior density of an effect's score.
fn log_prior(
    builder: &mut Builder,
    family: &'static dyn Family,
    link: Link,
    parameters: &[Real],
    effect: &Effect<Real>,
) -> Option<Real> {
    if is_exact(family) {
        let standard = if link == Link::Log { Normal.scalar()? } else { family.scalar()? };
        let shapes = &parameters[..parameters.len() - 2];
        return Some(builder.density(standard, effect.score, &[shapes, &[Real::ZERO, Real::ONE]].concat()));
    }
    // The effect's own value is not used, so that the slope there is the likelihood's alone.
    let value = builder.add_product(effect.location, effect.scale, effect.score);
    let x = link.inverse(builder, value);
    let log_slope = if link == Link::Log { value } else { builder.apply(&LOG_SLOPE, &[value, x]) };
    let terms = [builder.density(family.scalar()?, x, parameters), log_slope, builder.apply(&LOG, &[effect.scale])];
    Some(builder.linear(terms.map(|term| (1.0, term))))
}

/// An effect under its prior times `stand_in`: the share of the prior's scale that it keeps, its sd, and the slope of the
/// stand-in's log at the prior's location.
fn shrunk(builder: &mut Builder, [location, scale]: [Real; 2], stand_in: StandIn) -> [Real; 3] {
    let share = builder.apply(&SHRINKAGE, &[scale, stand_in.precision]);
    let pull = builder.sum([(1.0, stand_in.shift, Real::ONE), (-1.0, stand_in.precision, location)]);
    [share, builder.product(share, scale), pull]
}

impl Coordinates<'_> {
    /// As [`Coordinates::add`], if the draw is an effect.
    pub fn effect(
        &mut self,
        heap: &mut Heap,
        [dist, present]: [Value; 2],
        value: Value,
        stand_ins: Option<[StandIn; 2]>,
    ) -> Option<(Value, Real)> {
        let (family, cells) = (dist::family(dist)?, &heap.cells(dist)[1..]);
        let (link, setting_scale) = link_of(family, cells.len())?;
        let stand_ins = stand_ins.and_then(|both| self.unconstrained(both, link.transform()));
        let has_uncertain_scale = cells[setting_scale].iter().any(|cell| cell.is_symbolic());
        let x = value.as_float().filter(|_| has_uncertain_scale || stand_ins.is_some())?;
        let (now, parameters) = (self.lowering.parameters(heap, present)?, self.lowering.parameters(heap, dist)?);
        let builder = &mut self.lowering.builder;
        let prior = location_and_scale(builder, family, &now);
        let [location, scale] = prior.map(|constant| builder.known(constant));
        let [share, sd, pull] =
            shrunk(builder, prior, stand_ins.map_or(StandIn::FLAT, |both| both[0])).map(|own| builder.known(own));
        let coordinate = self.start.len();
        let free = self.free((link.transform().unconstrain(x) - location?) / scale? / share? - sd? * pull?);

        let builder = &mut self.lowering.builder;
        let [location, scale] = location_and_scale(builder, family, &parameters);
        let stand_in = stand_ins.map(|both| both[1]).unwrap_or_else(|| StandIn {
            precision: builder.input(Input::Precision),
            shift: builder.input(Input::Shift),
            centre: None,
        });
        let [share, sd, pull] = shrunk(builder, [location, scale], stand_in);
        let unshrunk = builder.add_product(free, sd, pull);
        let score = builder.product(share, unshrunk);
        let value = builder.add_product(location, scale, score);
        let effect = Effect { coordinate, location, scale, score, value };
        let log_prior = log_prior(builder, family, link, &parameters, &effect)?;
        let drawn = link.inverse(builder, value);
        self.log_jacobians.push(builder.apply(&LOG, &[share]));
        if stand_ins.is_none() {
            self.kept.extend([location, scale, score, value]);
            self.effects.push(effect);
        }
        Some((self.keep(drawn), log_prior))
    }

    pub fn unconstrained(&mut self, [now, varying]: [StandIn; 2], transform: Transform) -> Option<[StandIn; 2]> {
        let builder = &mut self.lowering.builder;
        Some([now.unconstrained(builder, transform)?, varying.unconstrained(builder, transform)?])
    }

    /// For a draw from the shadow `dist` that is no effect, and has `stand_ins` on the unconstrained scale of `transform`.
    pub fn guide(
        &mut self,
        heap: &mut Heap,
        dist: Value,
        transform: Transform,
        stand_ins: [StandIn; 2],
    ) -> Option<Guide> {
        let prior = rough_prior(heap, dist, transform);
        let builder = &mut self.lowering.builder;
        let mut centre_and_spread = |stand_in: StandIn| {
            let prior = match prior {
                Some(prior) => prior.map(|number| builder.constant(number)),
                None if transform.is_identity() => {
                    return Some([stand_in.centre?, builder.apply(&INVERSE_ROOT, &[stand_in.precision])]);
                }
                // A log or a log odds has a natural unit, which bounds the spread however great the noise is.
                None => [stand_in.centre?, Real::ONE],
            };
            let [_, spread, pull] = shrunk(builder, prior, stand_in);
            let variance = builder.product(spread, spread);
            Some([builder.add_product(prior[0], variance, pull), spread])
        };
        let (now, varying) = (centre_and_spread(stand_ins[0])?, centre_and_spread(stand_ins[1])?);
        Some(Guide { now: [builder.known(now[0])?, builder.known(now[1])?], varying })
    }

    /// The unconstrained value of such a draw, which is `start` now. Its coordinate is its standard score under `guide`.
    pub fn guided(&mut self, start: f64, Guide { now, varying: [centre, spread] }: Guide) -> Real {
        let score = self.free((start - now[0]) / now[1]);
        self.log_jacobians.push(self.lowering.builder.apply(&LOG, &[spread]));
        self.lowering.builder.add_product(centre, spread, score)
    }
}

/// The location and the scale of the shadow `dist` on the unconstrained scale, from its quantiles, unless it varies.
fn rough_prior(heap: &mut Heap, dist: Value, transform: Transform) -> Option<[f64; 2]> {
    let cumulative = (!heap.holds_symbolic(dist)).then(|| Cumulative::of(heap, dist).ok())??;
    let quantile = |share| Some(transform.unconstrain(cumulative.quantile(share).as_float()?));
    let (low, high) = (quantile(0.16)?, quantile(0.84)?);
    Some([low.midpoint(high), 0.5 * (high - low).abs()]).filter(|[_, scale]| scale.is_normal())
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
