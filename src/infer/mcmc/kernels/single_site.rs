//! Changes one site, which is picked uniformly: by a random walk where its values have an order, or from its prior.
//!
//! A later draw keeps its value if its address and family are unchanged, and is scored again.

use rand::RngExt;
use rustc_hash::FxHashMap;

use super::LogStepSize;
use crate::dist::Support;
use crate::fault::Result;
use crate::infer::forward::outcomes_of;
use crate::infer::mcmc::metropolis::accept_or_reject;
use crate::infer::mcmc::proposal::{Edit, Proposal};
use crate::infer::mcmc::reference::{MOST_OUTCOMES, has_rare_outcome};
use crate::infer::mcmc::transform::Transform;
use crate::infer::mcmc::{Kernel, State};
use crate::math::{exp, standard_normal};
use crate::random::Rng;
use crate::value::{Heap, Items, Value};

/// The acceptance rate that is best for a walk in one dimension (Gelman, Roberts and Gilks 1996).
const TARGET_ACCEPTANCE: f64 = 0.44;
/// How often a continuous site is drawn from its prior, which lets it jump between modes.
const REDRAW_CHANCE: f64 = 0.1;
/// Integers with fewer outcomes than this are always drawn from their prior, and the others half of the time.
const LEAST_OUTCOMES_TO_WALK: u64 = 12;

/// How often a draw with a rare outcome takes any outcome, where its prior would hardly ever propose that one.
const UNIFORM_CHANCE: f64 = 0.125;
/// A step size that is to follow a new target counts as having had only so many updates.
const LOOSE_UPDATES: f64 = 4.0;

/// The log of a walk's step size is the sum of a part for its instruction and a part for its place in the run.
#[derive(Clone, Default)]
pub struct StepSizes(FxHashMap<(u32, Option<u32>), LogStepSize>);

#[derive(Default)]
pub struct SingleSite {
    pub step_sizes: StepSizes,
    /// The instruction and place of the site that the last step walked.
    walked: Option<(u32, u32)>,
    /// Every other step matches the later draws by their round of a loop.
    matches_by_round: bool,
}

impl StepSizes {
    /// The same, but quick to adapt again.
    pub fn loosened(&self) -> StepSizes {
        StepSizes(self.0.iter().map(|(&key, &size)| (key, LogStepSize { updates: LOOSE_UPDATES, ..size })).collect())
    }
}

impl SingleSite {
    pub fn with(step_sizes: StepSizes) -> SingleSite {
        SingleSite { step_sizes, ..SingleSite::default() }
    }
}

impl Kernel for SingleSite {
    fn step(&mut self, state: &mut State, rng: &mut Rng) -> Result<bool> {
        let place = rng.random_range(0..state.sites().len());
        let site = state.sites()[place];
        let support = site.support(state.heap());
        self.walked = None;
        self.matches_by_round = !self.matches_by_round;
        let redraw = Proposal {
            edit: Edit::Redraw(place),
            log_proposal_ratio: 0.0,
            picks_site: true,
            matches_by_round: self.matches_by_round,
            seed: rng.random(),
        };
        let walks = match support {
            Support::Interval(..) | Support::Simplex | Support::Vectors => !rng.random_bool(REDRAW_CHANCE),
            Support::Finite(size) | Support::Countable(size) => size >= LEAST_OUTCOMES_TO_WALK && rng.random(),
            _ => false,
        };
        if !walks {
            if matches!(support, Support::Finite(..=MOST_OUTCOMES))
                && rng.random_bool(UNIFORM_CHANCE)
                && let Some(value) = any_outcome(state.heap(), site.dist, rng)
            {
                return accept_or_reject(state, &Proposal { edit: Edit::Set(&[(place, value)]), ..redraw }, rng);
            }
            return accept_or_reject(state, &redraw, rng);
        }
        self.walked = Some((site.pc, place as u32));
        let log_size = |place| self.step_sizes.0.get(&(site.pc, place)).map_or(0.0, |size| size.value);
        let step = exp(log_size(None) + log_size(Some(place as u32))) * standard_normal(rng);
        let Some((value, log_proposal_ratio)) = walk(state.heap(), support, site.value, step, rng) else {
            return Ok(false);
        };
        accept_or_reject(state, &Proposal { edit: Edit::Set(&[(place, value)]), log_proposal_ratio, ..redraw }, rng)
    }

    fn adapt(&mut self, _: &mut State, accepted: Option<bool>) -> Result<()> {
        if let (Some(accepted), Some((pc, place))) = (accepted, self.walked) {
            let excess = f64::from(accepted) - TARGET_ACCEPTANCE;
            self.step_sizes.0.entry((pc, None)).or_default().update(excess);
            // One site is visited less often than its instruction, so its own part learns faster.
            self.step_sizes.0.entry((pc, Some(place))).or_default().update(1.5 * excess);
        }
        Ok(())
    }
}

/// Each outcome is as likely, if some is rare.
fn any_outcome(heap: &mut Heap, dist: Value, rng: &mut Rng) -> Option<Value> {
    let outcomes = has_rare_outcome(heap, dist).then(|| outcomes_of(heap, dist, true))?;
    Some(outcomes[rng.random_range(0..outcomes.len())].value)
}

/// A symmetric step on a scale without bounds, with the log of its Jacobian.
fn walk(heap: &mut Heap, support: Support, value: Value, step: f64, rng: &mut Rng) -> Option<(Value, f64)> {
    if support.count().is_some() {
        let whole = (step + 0.5_f64.copysign(step)).round();
        return Some((Value::int(value.as_int()?.checked_add(whole as i64)?), 0.0));
    }
    if let Support::Interval(low, high) = support {
        let (moved, log_jacobian) = Transform { low, high }.walk(value.as_float()?, step)?;
        return Some((Value::float(moved), log_jacobian));
    }
    let mut items: Items = heap.items(value).ok()?;
    let one = rng.random_range(0..items.len());
    if support == Support::Vectors {
        items[one] = Value::float(items[one].as_float()? + step);
        return Some((heap.vector(&items), 0.0));
    }
    // Two parts of a simplex share their sum anew.
    let other = (one + rng.random_range(1..items.len().max(2))) % items.len();
    let part = items[one].as_float()?;
    let sum = part + items[other].as_float()?;
    let (moved, log_jacobian) = Transform { low: 0.0, high: sum }.walk(part, step).filter(|_| one != other)?;
    items[one] = Value::float(moved);
    items[other] = Value::float(sum - moved);
    Some((heap.vector(&items), log_jacobian))
}
