//! Differential evolution (ter Braak 2006): a step by the difference of two other runs, which has the posterior's scale and
//! correlations with no tuning. The whole difference leads from one mode to another.
//!
//! The two runs alone decide which sites move and on what scale, so the opposite step is as likely.

use std::sync::Arc;

use rand::RngExt;

use crate::dist::Support;
use crate::fault::Result;
use crate::infer::mcmc::metropolis::accept_or_reject;
use crate::infer::mcmc::proposal::{Proposal, Site};
use crate::infer::mcmc::transform::Transform;
use crate::infer::mcmc::{Kernel, State};
use crate::math::exp;
use crate::random::{self, Rng};
use crate::value::{Heap, Items, Value};

/// Its weight, where the runs are short and every site has doubles.
const WEIGHT: f64 = 1.5;
/// A step of all the sites costs much more than one of a single site if there are more than this.
const FEW_SITES: f64 = 16.0;
/// How often the step is the whole difference.
const JUMP_CHANCE: f64 = 0.15;
/// The step size that is best for a Gaussian, in units of its sd over the root of the dimension.
const BEST_STEP_SIZE: f64 = 2.38;
/// Half of the other steps are shorter by a factor with a uniform log up to this, for a posterior that bends.
const LOG_SHORTENING: f64 = 4.0;
/// Half of all steps move up to so many neighbouring sites, and the rest move all.
const MOST_NEIGHBOURS: usize = 3;

/// The doubles of one run.
pub struct Position {
    /// Equal for runs that have the same parts.
    pub layout: u64,
    /// The chain that came to it.
    family: usize,
    parts: Vec<Part>,
    /// On the unconstrained scales.
    coordinates: Vec<f64>,
    sites: usize,
}

/// A site that is a double or a vector of them.
struct Part {
    place: usize,
    pc: u32,
    /// A vector has none.
    transform: Option<Transform>,
    coordinates: std::ops::Range<usize>,
}

/// Runs to take differences of.
#[derive(Default)]
pub struct Archive {
    /// By their layout.
    positions: Vec<Position>,
    weight: f64,
}

pub struct DifferentialEvolution {
    archive: Arc<Archive>,
    /// The chain that this one descends from. Its runs are not used, since a step must not depend on where the chain is.
    family: usize,
    values: Vec<(usize, Value)>,
}

impl Position {
    pub fn of(state: &mut State, family: usize) -> Position {
        let (sites, heap) = state.sites_and_heap();
        let mut own = Position { layout: 0, family, parts: Vec::new(), coordinates: Vec::new(), sites: sites.len() };
        for (place, site) in sites.iter().enumerate() {
            let first = own.coordinates.len();
            let transform = match site.support(heap) {
                Support::Interval(low, high) => Some(Transform { low, high }),
                Support::Vectors => None,
                _ => continue,
            };
            match transform {
                Some(transform) => own.coordinates.extend(site.value.as_float().map(|x| transform.unconstrain(x))),
                None => own.coordinates.extend(heap.walk(site.value).filter_map(|item| item.as_float())),
            }
            own.layout = random::derive(own.layout, &[place as u64, site.pc.into(), own.coordinates.len() as u64]);
            own.parts.push(Part { place, pc: site.pc, transform, coordinates: first..own.coordinates.len() });
        }
        own
    }
}

impl Archive {
    pub fn of(mut positions: Vec<Position>) -> Archive {
        positions.sort_by_key(|position| position.layout);
        let mean = |figure: fn(&Position) -> usize| {
            positions.iter().map(figure).sum::<usize>() as f64 / positions.len().max(1) as f64
        };
        let sites = mean(|position| position.sites).max(1.0);
        let weight =
            WEIGHT * (mean(|position| position.coordinates.len()) / sites).min(1.0) * (FEW_SITES / sites).min(1.0);
        Archive { positions, weight }
    }

    /// Two of one layout, as likely in either order.
    fn pair(&self, rng: &mut Rng) -> [&Position; 2] {
        let one = &self.positions[rng.random_range(0..self.positions.len())];
        let first = self.positions.partition_point(|other| other.layout < one.layout);
        let end = self.positions.partition_point(|other| other.layout <= one.layout);
        [one, &self.positions[rng.random_range(first..end)]]
    }
}

impl DifferentialEvolution {
    pub fn new(archive: Arc<Archive>, family: usize) -> DifferentialEvolution {
        DifferentialEvolution { archive, family, values: Vec::new() }
    }
}

impl Kernel for DifferentialEvolution {
    fn weight(&self) -> f64 {
        self.archive.weight
    }

    fn step(&mut self, state: &mut State, rng: &mut Rng) -> Result<bool> {
        let [one, other] = self.archive.pair(rng);
        if one.parts.is_empty() || one.family == self.family || other.family == self.family || std::ptr::eq(one, other)
        {
            return Ok(false);
        }
        let mut parts = &one.parts[..];
        if rng.random() {
            parts = &parts[rng.random_range(0..parts.len())..];
            parts = &parts[..rng.random_range(1..=MOST_NEIGHBOURS).min(parts.len())];
        }
        let dimension: usize = parts.iter().map(|part| part.coordinates.len()).sum();
        let size = if rng.random_bool(JUMP_CHANCE) {
            1.0
        } else {
            let shortening = (LOG_SHORTENING * rng.random_range(-1.0..1.0_f64)).max(0.0);
            BEST_STEP_SIZE / (2.0 * dimension as f64).sqrt() * exp(-shortening)
        };
        // The scales are those of `one`, so swapping the two would not undo the step.
        let size = if rng.random() { size } else { -size };
        let step = |index: usize| size * (one.coordinates[index] - other.coordinates[index]);

        self.values.clear();
        let mut log_jacobian = 0.0;
        let (sites, heap) = state.sites_and_heap();
        for part in parts {
            let Some((value, own)) = sites.get(part.place).and_then(|site| part.shift(heap, site, step)) else {
                return Ok(false);
            };
            self.values.push((part.place, value));
            log_jacobian += own;
        }
        accept_or_reject(state, &Proposal::of_values(&self.values, log_jacobian, rng.random()), rng)
    }

    fn adapt(&mut self, _: &mut State, _: Option<bool>) -> Result<()> {
        Ok(())
    }
}

impl Part {
    /// The value of `site` after a `step` in each coordinate, with the log of the Jacobian, if it is like this part.
    fn shift(&self, heap: &mut Heap, site: &Site, step: impl Fn(usize) -> f64) -> Option<(Value, f64)> {
        if site.pc != self.pc {
            return None;
        }
        if let Some(transform) = self.transform {
            let from = site.value.as_float().filter(|_| site.is_real())?;
            let (moved, log_jacobian) = transform.walk(from, step(self.coordinates.start))?;
            return Some((Value::float(moved), log_jacobian));
        }
        if site.support(heap) != Support::Vectors || heap.length(site.value)? != self.coordinates.len() {
            return None;
        }
        let shifted = |(item, index): (Value, usize)| Some(Value::float(item.as_float()? + step(index)));
        let items: Items = heap.walk(site.value).zip(self.coordinates.clone()).map(shifted).collect::<Option<_>>()?;
        Some((heap.vector(&items), 0.0))
    }
}
