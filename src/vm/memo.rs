//! Remembers what the stretches between a `Recall` and its `Remember` did, by their inputs.
//!
//! A stretch always sums its evidence from zero, so that a hit and a miss give the same bits. Each site is looked up only
//! while that pays, and is tried again at doubling intervals.

use rustc_hash::FxHashMap;

use super::machine::{Counters, Death, Evidence, Machine, Pause};
use crate::compile::Kind;
use crate::shortcut::Shortcut;
use crate::value::{Identity, Value};

const MOST_OUTCOMES: usize = 1 << 14;
/// A site is judged on this many look-ups, of which half have to hit.
const TRIAL: u32 = 256;

#[derive(Default)]
pub(super) struct Memo {
    outcomes: FxHashMap<Box<[Identity]>, Outcome>,
    sites: Vec<Site>,
    key: Vec<Identity>,
    pub open: Option<Open>,
}

#[derive(Clone, Copy)]
struct Outcome {
    log_weight: f64,
    observed: bool,
    /// How far it moves the counters.
    distance: Counters,
    end: Result<Value, Death>,
}

#[derive(Default)]
struct Site {
    pc: usize,
    /// Its `Remember`.
    end: usize,
    tries: u32,
    hits: u32,
    /// The calls left before the next trial, and those between the last two.
    resting: u32,
    rest: u32,
}

/// The run as it was when a stretch began.
#[derive(Clone, Copy)]
pub(super) struct Open {
    log_weight: f64,
    observed: bool,
    counters: Counters,
    /// Whether [`Memo::key`] has its inputs.
    keyed: bool,
}

impl Machine<'_> {
    /// Skips the stretch that starts here, if its outcome is known.
    #[inline]
    pub(super) fn recall(&mut self) -> Option<Pause> {
        let (pc, instructions) = (self.pc, &self.code.program.instructions);
        self.pc += 1;
        if self.mode.tracing || self.mode.agent || self.mode.evidence != Evidence::All {
            return None;
        }
        let (memo, stack) = (&mut self.memory.memo, &self.memory.stack);
        let site = memo.sites.binary_search_by_key(&pc, |site| site.pc).unwrap_or_else(|at| {
            let end =
                (pc..instructions.len()).find(|&end| matches!(instructions[end].kind, Kind::Remember)).unwrap_or(pc);
            memo.sites.insert(at, Site { pc, end, ..Site::default() });
            at
        });
        let site = &mut memo.sites[site];
        let (mut keyed, mut known) = (false, None);
        if site.resting > 0 {
            site.resting -= 1;
        } else {
            memo.key.clear();
            memo.key.push(Value::raw(pc as u64).identity());
            keyed = instructions[pc].operands.iter().all(|slot| {
                let input = stack.get(slot.position(self.code.bottom(), self.base));
                self.cx.heap.spell(input, Value::is_constant, &mut memo.key)
            });
            known = keyed.then(|| memo.outcomes.get(memo.key.as_slice())).flatten();
            (site.tries, site.hits) = (site.tries + 1, site.hits + u32::from(known.is_some()));
            if site.tries == TRIAL {
                site.rest = if 2 * site.hits < TRIAL { (2 * site.rest).clamp(TRIAL, 1 << 16) } else { 0 };
                (site.tries, site.hits, site.resting) = (0, 0, site.rest);
            }
        }
        let (Some(&outcome), end) = (known, site.end) else {
            let (log_weight, observed) = (std::mem::take(&mut self.log_weight), std::mem::take(&mut self.observed));
            self.memory.memo.open = Some(Open { log_weight, observed, counters: self.counters(), keyed });
            return None;
        };
        (self.log_weight, self.observed) = (self.log_weight + outcome.log_weight, self.observed | outcome.observed);
        self.travel(outcome.distance);
        self.shortcuts.note(Shortcut::Memo);
        self.pc = end + 1;
        match (outcome.end, instructions[end].operands.first()) {
            (Err(death), _) => return Some(Pause::Dead(death)),
            (Ok(value), Some(result)) => {
                self.memory.stack.slots().set(result.position(self.code.bottom(), self.base), value)
            }
            (Ok(_), None) => {}
        }
        None
    }

    /// Ends the open stretch, if there is one. With no `end` it has turned out to do more than weigh evidence.
    #[inline]
    pub(super) fn remember(&mut self, end: Option<Result<Value, Death>>) {
        let Some(open) = self.memory.memo.open.take() else { return };
        let distance = self.counters().since(open.counters);
        let memo = &mut self.memory.memo;
        if let Some(end) = end.filter(|end| open.keyed && end.unwrap_or_else(|death| death.value).is_constant()) {
            if memo.outcomes.len() >= MOST_OUTCOMES {
                memo.outcomes.clear();
            }
            memo.outcomes.insert(
                memo.key.as_slice().into(),
                Outcome { log_weight: self.log_weight, observed: self.observed, distance, end },
            );
        }
        (self.log_weight, self.observed) = (open.log_weight + self.log_weight, open.observed | self.observed);
    }
}
