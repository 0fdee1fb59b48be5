//! The distribution that tempering starts from: the prior, mixed with what the prior seldom draws and the data often want.
//!
//! A rare cause, or a modest slope under a vague prior, would be in no run from the prior, and no move would find it. So
//! such a draw gets a defensive mixture (Hesterberg 1995), whose excess over the prior is tempered away with the likelihood.

use rand::RngExt;
use rustc_hash::FxHashMap;

use super::proposal::Site;
use crate::dist::{self, Support};
use crate::infer::forward::outcomes_of;
use crate::math::{exp, ln, log_add};
use crate::random::Rng;
use crate::value::{Heap, Value};

/// An outcome is rare if its log probability is under this, in a draw with no more than so many.
const LOG_RARE: f64 = -5.0;
pub const MOST_OUTCOMES: u64 = 64;
/// A prior is vague if it draws a number larger than this, and its log density at 1 is not lower by the next.
const VAGUE: f64 = 30.0;
const SLACK: f64 = 3.0;
/// The sizes that stand beside such a prior have a uniform log, from about this one up to its greatest draw.
const LEAST_SIZE: f64 = 0.1;
const GREATEST_SIZE: f64 = 1e12;

/// By the instruction that draws. Any other draw has its prior alone.
#[derive(Clone, Default)]
pub struct Reference(FxHashMap<u32, Defence>);

#[derive(Clone, Copy)]
struct Defence {
    /// The share of the mixture that is not the prior.
    share: f64,
    /// The greatest size of a number.
    reach: f64,
    /// Whether a run makes only a few such draws.
    is_seldom_drawn: bool,
}

/// A draw between two outcomes of which one is rare, such as whether a sensor has failed. A run makes only a few.
#[derive(Clone, Copy)]
pub struct Switch {
    pub pc: u32,
    log_prior: f64,
}

impl Switch {
    pub fn is_rare(self) -> bool {
        self.log_prior < LOG_RARE
    }
}

/// A draw from the reference.
pub struct Drawn {
    pub value: Value,
    /// As [`Reference::log_excess`].
    pub log_excess: f64,
    /// The log of the reference's density over that of drawing the value, which differ where outcomes repeat.
    pub log_weight: f64,
}

/// Gathers what some runs from the prior show.
#[derive(Default)]
pub struct PriorCounts {
    /// For each instruction, its draws, and the greatest size of a vague one; or zero, if it has a rare outcome.
    draws: FxHashMap<u32, (usize, Option<f64>)>,
}

impl PriorCounts {
    /// Takes in a draw of `value` from `dist`.
    pub fn note(&mut self, heap: &mut Heap, pc: u32, dist: Value, value: Value) {
        let (count, reach) = self.draws.entry(pc).or_default();
        *count += 1;
        let family = dist::family_of(dist);
        match (family.support(heap, dist), value.as_float()) {
            (Support::Finite(..=MOST_OUTCOMES), _) if reach.is_none() && has_rare_outcome(heap, dist) => {
                *reach = Some(0.0)
            }
            (Support::Interval(..), Some(drawn)) if drawn.abs() > VAGUE => {
                let mut height = |x: f64| family.log_chance(heap, dist, Value::float(x)).unwrap_or(f64::NEG_INFINITY);
                if height(1.0) > height(drawn) - SLACK {
                    *reach = Some(drawn.abs().min(GREATEST_SIZE).max(reach.unwrap_or(0.0)));
                }
            }
            _ => {}
        }
    }

    /// An instruction that draws often in each of the `runs` strays from its prior only once or twice in each.
    pub fn reference(&self, runs: usize) -> Reference {
        let defence = |(&pc, &(count, reach)): (&u32, &(usize, Option<f64>))| {
            let share = 2.0 * runs as f64 / count as f64;
            Some((pc, Defence { share: share.min(0.5), reach: reach?, is_seldom_drawn: share >= 0.5 }))
        };
        Reference(self.draws.iter().filter_map(defence).collect())
    }
}

/// `dist` has at most [`MOST_OUTCOMES`].
pub fn has_rare_outcome(heap: &mut Heap, dist: Value) -> bool {
    outcomes_of(heap, dist, false).iter().any(|outcome| outcome.log_probability < LOG_RARE)
}

impl Reference {
    /// Whether no draw has a rare outcome or a vague prior.
    pub fn is_prior(&self) -> bool {
        self.0.is_empty()
    }

    /// The log of the prior's density over its own, at the value of `site`.
    pub fn log_excess(&self, heap: &Heap, site: &Site) -> f64 {
        let Some(defence) = self.0.get(&site.pc) else { return 0.0 };
        let Some(other) = defence.log_density(site.support(heap), site.value) else { return 0.0 };
        site.log_density - defence.mix(site.log_density, other)
    }

    /// The draw of `value` from `dist` at instruction `pc`, if it is a switch.
    pub fn switch(&self, heap: &mut Heap, pc: u32, dist: Value, value: Value) -> Option<Switch> {
        self.0.get(&pc).filter(|defence| defence.is_seldom_drawn)?;
        let family = dist::family_of(dist);
        let log_prior =
            (family.support(heap, dist) == Support::Finite(2)).then(|| family.log_chance(heap, dist, value));
        Some(Switch { pc, log_prior: log_prior?.ok()? })
    }

    /// As [`Reference::log_excess`], for some `switches`.
    pub fn log_excess_of(&self, switches: &[Switch]) -> f64 {
        switches.iter().map(|own| own.log_prior - self.0[&own.pc].mix(own.log_prior, -ln(2.0))).sum()
    }

    /// The same, with the draws of instruction `pc` half as far from their prior.
    pub fn weakened(&self, pc: u32) -> Reference {
        let mut weaker = self.clone();
        weaker.0.entry(pc).and_modify(|defence| defence.share /= 2.0);
        weaker
    }

    /// A value for the draw of instruction `pc`, unless it is one that the prior rules out.
    pub fn draw(&self, heap: &mut Heap, pc: u32, dist: Value, rng: &mut Rng) -> Option<Drawn> {
        let family = dist::family_of(dist);
        let (mut value, support) = (family.draw(heap, dist, rng), family.support(heap, dist));
        let Some(defence) = self.0.get(&pc).filter(|defence| defence.log_density(support, value).is_some()) else {
            return Some(Drawn { value, log_excess: 0.0, log_weight: 0.0 });
        };
        let strays = rng.random_bool(defence.share);
        let log_chance_of_straying = if let Support::Interval(low, _) = support {
            if strays {
                let size = LEAST_SIZE * (exp(rng.random::<f64>() * defence.log_range()) - 1.0);
                value = Value::float(if low < 0.0 && rng.random() { -size } else { size });
            }
            defence.log_density(support, value)?
        } else {
            // There may be fewer than the support says.
            let outcomes = outcomes_of(heap, dist, true);
            if strays {
                value = outcomes[rng.random_range(0..outcomes.len())].value;
            }
            -ln(outcomes.len() as f64)
        };
        let prior = family.log_chance(heap, dist, value).ok().filter(|prior| prior.is_finite())?;
        let own = defence.mix(prior, defence.log_density(support, value)?);
        Some(Drawn { value, log_excess: prior - own, log_weight: own - defence.mix(prior, log_chance_of_straying) })
    }
}

impl Defence {
    /// That of the part which is not the prior, if a draw with this `support` has such a part.
    fn log_density(self, support: Support, value: Value) -> Option<f64> {
        match support {
            Support::Finite(size @ ..=MOST_OUTCOMES) => Some(-ln(size as f64)),
            Support::Interval(low, _) if self.reach > 0.0 => {
                let (size, sides) = (value.as_float()?.abs(), if low < 0.0 { 2.0 } else { 1.0 });
                Some(if size > self.reach {
                    f64::NEG_INFINITY
                } else {
                    -ln(sides * self.log_range() * (LEAST_SIZE + size))
                })
            }
            _ => None,
        }
    }

    fn log_range(self) -> f64 {
        ln(1.0 + self.reach / LEAST_SIZE)
    }

    fn mix(self, log_prior: f64, log_other: f64) -> f64 {
        log_add(ln(1.0 - self.share) + log_prior, ln(self.share) + log_other)
    }
}
