//! The moves of the chain, and the tuning of their widths.

use rand::RngExt;
use rand_distr::StandardNormal;
use rustc_hash::FxHashMap;

use super::joint::Joint;
use super::scale::Scale;
use super::trace::Site;
use crate::dist::{self, Support};
use crate::random::Rng;
use crate::value::{Heap, Items, Value};

/// The acceptance rate that is best for a walk in one dimension (Gelman, Roberts and Gilks 1996).
const TARGET_ACCEPTANCE: f64 = 0.44;
/// How often a site that could walk is drawn from its prior, which lets it jump between modes.
const REDRAW_CHANCE: f64 = 0.1;
/// Integers with fewer outcomes than this are always drawn from their prior.
const LEAST_OUTCOMES_TO_WALK: u64 = 12;

/// Wide moves, which are dear, become rare once this many in a row have been refused.
const FUTILE_SUFFIXES: usize = 12;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Move {
    /// Changes this site.
    Single(usize),
    /// Redraws every site from this one on, which frees a chain that hard conditions have locked.
    Suffix(usize),
    /// Changes several doubles at once.
    Joint,
}

/// What becomes of one site's value.
pub enum Revision {
    Keep,
    Redraw,
    /// The new value, and the log of the chance of proposing the way back over that of this way.
    Set(Value, f64),
    Refuse,
}

/// A number that is tuned by stochastic approximation.
#[derive(Clone, Copy, Default)]
pub struct Tuned {
    pub value: f64,
    count: f64,
}

impl Tuned {
    pub fn nudge(&mut self, error: f64) {
        self.count += 1.0;
        self.value += error / self.count.sqrt();
    }
}

pub struct Proposer {
    pub chosen: Move,
    suffix_chance: f64,
    /// How many such moves warm-up has seen refused in a row.
    refused_suffixes: usize,
    /// The log of a walk's width is the sum of a part for its instruction and a part for its place in the run.
    widths: FxHashMap<(u32, Option<u32>), Tuned>,
    /// The instruction and place of the site that the present move walks.
    walked: Option<(u32, u32)>,
    /// The part of its length that the present move goes.
    fraction: f64,
    is_odd_move: bool,
    pub joint: Joint,
}

impl Proposer {
    pub fn new(sites: &[Site]) -> Proposer {
        let suffix_chance = 1.0 / sites.len().max(10) as f64;
        Proposer {
            chosen: Move::Joint,
            suffix_chance,
            refused_suffixes: 0,
            widths: FxHashMap::default(),
            walked: None,
            fraction: 1.0,
            is_odd_move: false,
            joint: Joint::over(sites),
        }
    }

    /// The chance of each kind of move never depends on the run, so the ratio need not count it.
    #[inline]
    pub fn choose(&mut self, sites: &[Site], tuning: bool, rng: &mut Rng) {
        let (kind, site) = (rng.random::<f64>(), rng.random_range(0..sites.len()));
        (self.walked, self.fraction, self.is_odd_move) = (None, 1.0, !self.is_odd_move);
        self.chosen = if kind < self.suffix_chance {
            Move::Suffix(site)
        } else if 1.0 - kind <= self.joint.chance() {
            self.joint.choose(sites, tuning, rng);
            Move::Joint
        } else {
            Move::Single(site)
        };
    }

    /// Whether the [`Matcher`](super::matcher::Matcher) of the present move goes by round.
    pub fn goes_by_round(&self) -> bool {
        self.is_odd_move && matches!(self.chosen, Move::Single(_))
    }

    /// Has the present move, when it is tried again, go only a `fraction` of its way, unless it draws from a prior.
    pub fn shorten(&mut self, sites: &[Site], fraction: f64) -> Option<()> {
        let before = std::mem::replace(&mut self.fraction, fraction);
        if self.chosen == Move::Joint { self.joint.rescale(sites, fraction / before) } else { self.walked.map(drop) }
    }

    /// The sites that the move may revise, if it can be made on these.
    #[inline]
    pub fn reach(&self, sites: &[Site]) -> Option<std::ops::Range<usize>> {
        match self.chosen {
            Move::Single(site) => Some(site..site + 1),
            Move::Suffix(site) => Some(site..usize::MAX),
            Move::Joint => self.joint.reach(sites),
        }
    }

    /// What the move does to `site`, which is number `place` in its run, lies in its reach and now draws from `dist`.
    #[inline]
    pub fn revise(&mut self, heap: &mut Heap, place: usize, site: &Site, dist: Value, rng: &mut Rng) -> Revision {
        match self.chosen {
            Move::Suffix(_) => return Revision::Redraw,
            Move::Joint => return self.joint.revise(place),
            Move::Single(_) => {}
        }
        let support = dist::numbered(dist.extra()).support(heap, dist);
        if let Support::Interval(low, high) = support {
            self.joint.note_scale(place, Scale(low, high));
        }
        let redraw_chance = match support {
            Support::Interval(..) | Support::Simplex | Support::Vectors => REDRAW_CHANCE,
            Support::Finite(size) | Support::Countable(size) if size >= LEAST_OUTCOMES_TO_WALK => 0.5,
            _ => 1.0,
        };
        if redraw_chance == 1.0 || rng.random_bool(redraw_chance) {
            return Revision::Redraw;
        }
        let log_width = |place| self.widths.get(&(site.pc, place)).map_or(0.0, |width| width.value);
        let step = (log_width(None) + log_width(Some(place as u32))).exp() * rng.sample::<f64, _>(StandardNormal);
        self.walked = Some((site.pc, place as u32));
        walk(heap, support, site.value, self.fraction * step, rng)
            .map_or(Revision::Refuse, |(value, log_odds)| Revision::Set(value, log_odds))
    }

    pub fn tune(&mut self, sites: &[Site], accepted: bool) {
        if let Some((pc, place)) = self.walked {
            let error = f64::from(u8::from(accepted)) - TARGET_ACCEPTANCE;
            self.widths.entry((pc, None)).or_default().nudge(error);
            self.widths.entry((pc, Some(place))).or_default().nudge(1.5 * error);
        }
        // Only a move from early in the run shows whether wide moves work. Where doubles walk, little can lock.
        if matches!(self.chosen, Move::Suffix(site) if 2 * site < sites.len()) {
            self.refused_suffixes = if accepted { 0 } else { self.refused_suffixes + 1 };
            if self.refused_suffixes == FUTILE_SUFFIXES && sites.iter().all(Site::is_real) {
                self.suffix_chance = 0.1 / sites.len().max(10) as f64;
            }
        }
        self.joint.learn(sites, (self.chosen == Move::Joint).then_some(accepted));
    }
}

/// A symmetric step on a scale without bounds, with the log of its Jacobian.
fn walk(heap: &mut Heap, support: Support, value: Value, step: f64, rng: &mut Rng) -> Option<(Value, f64)> {
    if support.count().is_some() {
        let whole = (step + 0.5_f64.copysign(step)).round();
        return Some((Value::int(value.as_int()?.checked_add(whole as i64)?), 0.0));
    }
    if let Support::Interval(low, high) = support {
        return Scale(low, high).walk(value.as_float()?, step).map(|(moved, log_odds)| (Value::float(moved), log_odds));
    }
    let mut items: Items = heap.items(value).ok()?;
    let one = rng.random_range(0..items.len());
    let log_odds = if support == Support::Vectors {
        items[one] = Value::float(items[one].as_float()? + step);
        0.0
    } else {
        // Two parts of a simplex share their sum anew.
        let other = (one + rng.random_range(1..items.len().max(2))) % items.len();
        let (part, sum) = (items[one].as_float()?, items[one].as_float()? + items[other].as_float()?);
        let (moved, log_odds) = Scale(0.0, sum).walk(part, step).filter(|_| one != other)?;
        (items[one], items[other]) = (Value::float(moved), Value::float(sum - moved));
        log_odds
    };
    Some((heap.vector(&items), log_odds))
}
