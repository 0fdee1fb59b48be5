//! Continuous posteriors in closed form: mixtures of normal, gamma and beta distributions.

use std::f64::consts::FRAC_1_SQRT_2;
use std::hash::{Hash, Hasher};
use std::sync::LazyLock;

use bincode::{Decode, Encode};
use nalgebra::{DMatrix, DVector};
use rustc_hash::{FxHashMap, FxHasher};

use crate::dist::{self, Family, ScalarFamily};
use crate::math::special::LN_ROOT_TAU;
use crate::math::{exp, ln};
use crate::value::{Heap, Value};

/// Components are near if they differ by less than 2 to the power of a level, in sds. At the last, all are.
const LEVELS: std::ops::RangeInclusive<i32> = -8..=10;
/// Beyond so many sds, a normal has less probability than shows in a sum of doubles.
const FAR: f64 = 9.0;

/// A family whose draws can be summed out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Encode, Decode)]
#[non_exhaustive]
pub enum Conjugate {
    /// `normal` and `mvn`.
    Normal,
    /// `gamma`, with `exponential` and `chi-squared`.
    Gamma,
    /// `beta`, with `uniform-continuous`.
    Beta,
    /// `dirichlet`. Each of its shares has a beta distribution.
    Dirichlet,
}

/// One term of a mixture: `shift` plus `scale` times a draw from a family.
#[derive(Clone, Copy, Debug, PartialEq, Encode, Decode)]
#[non_exhaustive]
pub struct Component {
    /// Its probability.
    pub weight: f64,
    /// The normal, the gamma or the beta.
    pub family: Conjugate,
    /// The arguments of the family's constructor. A normal's are 0 and 1.
    pub parameters: [f64; 2],
    /// For a normal, its mean.
    pub shift: f64,
    /// For a normal, its sd, which is 0 for a number that is certain.
    pub scale: f64,
}

/// The distribution of a vector.
#[derive(Clone, Debug)]
pub enum Joint {
    Gaussian(DVector<f64>, DMatrix<f64>),
    Dirichlet(Vec<f64>),
}

impl Conjugate {
    pub(crate) const ALL: [Conjugate; 4] = [Conjugate::Normal, Conjugate::Gamma, Conjugate::Beta, Conjugate::Dirichlet];

    /// The name of its constructor.
    pub fn name(self) -> &'static str {
        self.declaration().name
    }

    /// The names of that constructor's parameters.
    pub fn parameters(self) -> &'static [&'static str] {
        self.declaration().parameters
    }

    fn declaration(self) -> &'static dist::Declaration {
        let family: &dyn Family = match self {
            Conjugate::Normal => &dist::Normal,
            Conjugate::Gamma => &dist::Gamma,
            Conjugate::Beta => &dist::Beta,
            Conjugate::Dirichlet => &dist::Dirichlet,
        };
        &dist::DECLARATIONS[family.number()]
    }
}

impl Component {
    pub(crate) fn standard(family: Conjugate, parameters: [f64; 2]) -> Component {
        Component { weight: 1.0, family, parameters, shift: 0.0, scale: 1.0 }
    }

    pub(crate) fn normal(mean: f64, sd: f64) -> Component {
        Component { shift: mean, scale: sd, ..Component::standard(Conjugate::Normal, [0.0, 1.0]) }
    }

    pub(crate) fn weighed(self, factor: f64) -> Component {
        Component { weight: self.weight * factor, ..self }
    }

    /// That of `shift` plus `scale` times its number.
    pub(crate) fn mapped(self, shift: f64, scale: f64) -> Component {
        let (shift, scale) = (shift + scale * self.shift, scale * self.scale);
        let [first, second] = self.parameters;
        match self.family {
            Conjugate::Normal => Component { shift, scale: scale.abs(), ..self },
            Conjugate::Gamma => {
                Component { parameters: [first, second / scale.abs()], shift, scale: scale.signum(), ..self }
            }
            _ if scale < 0.0 => Component { parameters: [second, first], shift: shift + scale, scale: -scale, ..self },
            _ => Component { shift, scale, ..self },
        }
    }

    /// Whether it is its family's own distribution, with no shift or scale.
    pub fn is_standard(&self) -> bool {
        self.family != Conjugate::Normal && self.shift == 0.0 && self.scale == 1.0
    }

    /// Whether its number is certain.
    pub(crate) fn is_point(&self) -> bool {
        self.scale == 0.0
    }

    /// The mean and the variance before the shift and the scale.
    fn standard_moments(&self) -> (f64, f64) {
        let [a, b] = self.parameters;
        match self.family {
            Conjugate::Normal => (0.0, 1.0),
            Conjugate::Gamma => (a / b, a / b / b),
            _ => (a / (a + b), (a / (a + b)) * (b / (a + b)) / (a + b + 1.0)),
        }
    }

    /// Its mean.
    pub fn mean(&self) -> f64 {
        self.shift + self.scale * self.standard_moments().0
    }

    /// Its variance.
    pub fn variance(&self) -> f64 {
        self.scale * self.scale * self.standard_moments().1
    }

    fn scalar(&self) -> &'static dyn ScalarFamily {
        if self.family == Conjugate::Gamma { &dist::Gamma } else { &dist::Beta }
    }

    fn cumulative(&self, x: f64) -> f64 {
        let standard = (x - self.shift) / self.scale;
        match self.family {
            _ if self.is_point() => f64::from(x >= self.shift),
            Conjugate::Normal if standard > FAR => 1.0,
            Conjugate::Normal => 0.5 * libm::erfc(-standard * FRAC_1_SQRT_2),
            _ => {
                let tails = self.scalar().tails(&self.parameters, standard);
                exp(if self.scale > 0.0 { tails.below } else { tails.above })
            }
        }
    }

    fn density(&self, x: f64) -> f64 {
        let standard = (x - self.shift) / self.scale;
        match self.family {
            _ if self.is_point() => 0.0,
            Conjugate::Normal => exp(-0.5 * standard * standard - LN_ROOT_TAU) / self.scale,
            _ => exp(self.scalar().log_density(&self.parameters, standard)) / self.scale.abs(),
        }
    }

    /// Becomes the one of its kind that has the weight, the mean and the variance of itself and `other`.
    fn merge(&mut self, other: &Component) {
        self.weight += other.weight;
        if *self == (Component { weight: self.weight, ..*other }) {
            return;
        }
        let moments = |one: &Component| match one.family {
            Conjugate::Normal => (one.shift, one.scale * one.scale),
            _ => one.standard_moments(),
        };
        let ((own, own_variance), (mean, variance)) = (moments(self), moments(other));
        let (share, gap) = (other.weight / self.weight, mean - own);
        let mean = own + share * gap;
        let variance = own_variance + share * (variance - own_variance + (1.0 - share) * gap * gap);
        match self.family {
            Conjugate::Normal => (self.shift, self.scale) = (mean, variance.sqrt()),
            Conjugate::Gamma => self.parameters = [mean * mean / variance, mean / variance],
            _ => self.parameters = [mean, 1.0 - mean].map(|share| share * (mean * (1.0 - mean) / variance - 1.0)),
        }
    }

    /// The same as a built-in distribution, if one is.
    pub(crate) fn distribution(&self, heap: &mut Heap) -> Option<Value> {
        let arguments = match self.family {
            Conjugate::Normal => [self.shift, self.scale],
            _ => Some(self.parameters).filter(|_| self.is_standard())?,
        };
        (self.family.declaration().build)(heap, &arguments.map(Value::float)).ok()
    }
}

impl Joint {
    pub(crate) fn distribution(&self, heap: &mut Heap) -> Option<Value> {
        match self {
            Joint::Gaussian(mean, covariance) => dist::mvn(heap, mean, covariance).ok(),
            Joint::Dirichlet(alphas) => {
                let alphas = dist::arrays::vector_value(heap, alphas);
                dist::Dirichlet::build(heap, &[alphas]).ok()
            }
        }
    }
}

/// The mean and the variance of a mixture, by which its components are judged near or far.
pub struct Neighbourhood {
    pub mean: f64,
    pub variance: f64,
}

impl Neighbourhood {
    /// From the weight, the mean and the variance of each component.
    pub fn of(components: impl Iterator<Item = (f64, f64, f64)> + Clone) -> Neighbourhood {
        // Sums of offsets from one of the means lose fewer digits.
        let origin = components.clone().max_by(|a, b| a.0.total_cmp(&b.0)).map_or(0.0, |heaviest| heaviest.1);
        let total: f64 = components.clone().map(|one| one.0).sum();
        let mean = origin + components.clone().map(|(weight, mean, _)| weight * (mean - origin)).sum::<f64>() / total;
        let squares = components.map(|(weight, own, variance)| weight * (variance + (own - mean) * (own - mean)));
        Neighbourhood { mean, variance: squares.sum::<f64>() / total }
    }

    /// What the components that are near at this level share. The bits of a variance go as its logarithm.
    pub fn cell(&self, mean: f64, variance: f64, level: i32) -> (u64, i64) {
        let step = f64::from_bits(((1023 + level) as u64) << 52);
        let variance = variance.max(self.variance * step * step / 256.0);
        (variance.to_bits() >> (52 + level), ((mean - self.mean) / (variance.sqrt() * step)).round() as i64)
    }
}

/// Numbers the groups of `count` components, whose weights sum to 1, in the order in which they are met.
///
/// Equal ones share a group, and so do near ones if there would be more than `most` groups: the flag says whether there
/// would. `cell` hashes a component at a level, or with none all of it. Lighter ones are near at greater distances.
pub fn group(
    count: usize,
    most: usize,
    weight: impl Fn(usize) -> f64,
    cell: impl Fn(usize, Option<i32>, &mut FxHasher),
) -> (Vec<usize>, bool) {
    let (mut groups, mut numbers) = (Vec::with_capacity(count), FxHashMap::<u64, usize>::default());
    for level in [None].into_iter().chain(LEVELS.map(Some)) {
        groups.clear();
        numbers.clear();
        for index in 0..count {
            let lightness = (1023 - ((weight(index) * most as f64).to_bits() >> 52) as i32).max(0) / 4;
            let level = level.map(|level| (level + lightness).min(*LEVELS.end()));
            let mut hasher = FxHasher::default();
            level.hash(&mut hasher);
            cell(index, level, &mut hasher);
            let next = numbers.len();
            groups.push(*numbers.entry(hasher.finish()).or_insert(next));
            if numbers.len() > most && level != Some(*LEVELS.end()) {
                break;
            }
        }
        if groups.len() == count {
            return (groups, level.is_some());
        }
    }
    (groups, true)
}

/// Makes the weights sum to 1, and leaves about `most` components at most. Says whether it had to merge unequal ones.
pub fn merge_components(components: &mut Vec<Component>, most: usize) -> bool {
    let total: f64 = components.iter().map(|component| component.weight).sum();
    components.iter_mut().for_each(|component| component.weight /= total);
    components.retain(|component| component.weight > 0.0);
    if components.len() < 2 {
        return false;
    }
    let neighbourhood = moments(components);
    let cell = |index: usize, level: Option<i32>, hasher: &mut FxHasher| {
        let own @ Component { family, parameters, shift, scale, .. } = components[index];
        family.hash(hasher);
        if level.is_none() || family != Conjugate::Normal {
            [shift, scale].map(f64::to_bits).hash(hasher);
        }
        match level {
            None => parameters.map(f64::to_bits).hash(hasher),
            Some(level) => neighbourhood.cell(own.mean(), own.variance(), level).hash(hasher),
        }
    };
    let (groups, has_merged) = group(components.len(), most, |index| components[index].weight, cell);
    let mut merged: Vec<Component> = Vec::new();
    for (component, group) in components.iter().zip(groups) {
        match merged.get_mut(group) {
            Some(sum) => sum.merge(component),
            None => merged.push(*component),
        }
    }
    *components = merged;
    has_merged
}

pub(super) fn moments(components: &[Component]) -> Neighbourhood {
    Neighbourhood::of(components.iter().map(|component| (component.weight, component.mean(), component.variance())))
}

pub(super) fn cumulative(components: &[Component], x: f64) -> f64 {
    components.iter().map(|component| component.weight * component.cumulative(x)).sum::<f64>().min(1.0)
}

pub(super) fn density(components: &[Component], x: f64) -> f64 {
    components.iter().map(|component| component.weight * component.density(x)).sum()
}

fn normal_quantile(share: f64) -> f64 {
    // A long series asks for the same few, which are multiples of this step.
    const STEPS: usize = 200;
    static USUAL: LazyLock<[f64; STEPS + 1]> =
        LazyLock::new(|| std::array::from_fn(|step| probit(step as f64 / STEPS as f64)));
    let step = (share * STEPS as f64 + 0.5) as usize;
    if step as f64 / STEPS as f64 == share { USUAL[step] } else { probit(share) }
}

/// Two steps of Halley's method take the four digits of Hastings' formula (1955) to all that a double has.
fn probit(share: f64) -> f64 {
    let tail = share.min(1.0 - share);
    let t = (-2.0 * ln(tail)).sqrt();
    let mut x = t - (2.515517 + t * (0.802853 + t * 0.010328)) / (1.0 + t * (1.432788 + t * (0.189269 + t * 0.001308)));
    for _ in 0..2 {
        let step = (0.5 * libm::erfc(x * FRAC_1_SQRT_2) - tail) / exp(-0.5 * x * x - LN_ROOT_TAU);
        x += step / (1.0 - 0.5 * x * step);
    }
    match tail {
        0.5 => 0.0,
        _ if x.is_nan() => t.copysign(share - 0.5),
        _ => x.copysign(share - 0.5),
    }
}

/// By Newton's method, within a bracket that is halved, among the doubles in their order, where that is too slow.
pub(super) fn quantile(components: &[Component], share: f64) -> f64 {
    let share = share.clamp(0.0, 1.0);
    let standard = normal_quantile(share);
    if let [Component { family: Conjugate::Normal, shift, scale, .. }] = components {
        return shift + scale * standard;
    }
    if share == 0.0 || share == 1.0 {
        let end = |one: &Component| match one.family {
            _ if one.is_point() => one.shift,
            Conjugate::Normal => standard,
            Conjugate::Gamma => {
                if one.scale * standard > 0.0 {
                    standard
                } else {
                    one.shift
                }
            }
            _ => one.shift + one.scale * share,
        };
        return components.iter().map(end).reduce(if share == 0.0 { f64::min } else { f64::max }).unwrap_or(f64::NAN);
    }
    // Cantelli's inequality gives the bracket.
    let Neighbourhood { mean, variance } = moments(components);
    let (sd, odds) = (variance.sqrt(), (share / (1.0 - share)).sqrt());
    let (mut low, mut high) = (mean - 2.0 * sd / odds, mean + 2.0 * sd * odds);
    let flip = |bits: i64| if bits < 0 { bits ^ i64::MAX } else { bits };
    let mut x = (mean + sd * standard).clamp(low, high);
    for turn in 0..100 {
        let excess = cumulative(components, x) - share;
        *(if excess >= 0.0 { &mut high } else { &mut low }) = x;
        let slope = density(components, x);
        let next = x - excess / slope;
        let is_inside = slope.is_finite() && next >= low && next <= high;
        if is_inside && excess.abs() < 1e-9 * share.min(1.0 - share) {
            return next;
        }
        let middle = match turn {
            ..8 => low.midpoint(high),
            _ => f64::from_bits(flip(flip(low.to_bits() as i64).midpoint(flip(high.to_bits() as i64))) as u64),
        };
        x = if is_inside && turn < 24 { next } else { middle };
        if high <= low.next_up() {
            break;
        }
    }
    high
}
