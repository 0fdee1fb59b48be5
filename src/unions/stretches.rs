//! A pure function may cost far more on unions than a look-up for each distinct argument does, once the machine's table
//! has most of those. Each site is evaluated the way that has cost it less.

use rustc_hash::FxHashMap;

use super::nodes::{Part, Parts};
use super::{Attempt, Unions};
use crate::compile::Stretch;
use crate::value::Items;
use crate::vm::{Memo, Stop};

/// In about nanoseconds: the least that a state adds to the work by cases, that of a case, and that of a step in it.
const WORK_PER_STATE: u64 = 400;
const WORK_PER_CASE: usize = 300;
const WORK_PER_STEP: usize = 25;
/// A stretch that costs less than this on unions is not worth a try.
const LEAST_WORK: u64 = 1_000_000;
/// Going by cases may lose this many times the cost on unions while the table fills. It then rests ever longer.
const MOST_DEBT: u64 = 4;
const FIRST_REST: u32 = 8;

/// What has been learnt of the stretches. It outlasts a round.
#[derive(Default)]
pub struct Stretches {
    /// The evaluator has a table of its own, so that its work does not depend on what other threads have done.
    pub memo: Memo,
    /// By the instruction that ends each.
    sites: FxHashMap<usize, Site>,
}

#[derive(Clone, Copy, Default)]
struct Site {
    /// What it last cost on unions, and the work so far at its start, while that is being measured.
    on_unions: u64,
    started: Option<u64>,
    debt: u64,
    /// The calls left before cases are tried again, and those between the last two tries.
    resting: u32,
    rest: u32,
}

impl Stretches {
    /// Takes in that a round has been given up after so much `work`. What it was in the middle of costs more than that took.
    pub fn note_end(&mut self, work: u64) {
        for site in self.sites.values_mut() {
            site.on_unions = site.started.take().map_or(site.on_unions, |started| 4 * (work - started));
        }
    }
}

impl Unions<'_, '_> {
    /// Takes the machine past the stretch that starts here, or else into it.
    pub(super) fn enter_stretch(&mut self, stretch: Stretch) -> Attempt<()> {
        let (start, end) = (self.machine.pc(), self.machine.end_of_stretch());
        let mut site = self.stretches.sites.get(&end).copied().unwrap_or_default();
        let is_concrete = !self.machine.operands().iter().any(|&input| self.heap().holds_symbolic(input));
        let is_promising =
            site.resting == 0 && site.on_unions > LEAST_WORK.max(WORK_PER_STATE * self.weights.of_states.len() as u64);
        site.resting = site.resting.saturating_sub(1);
        let mut is_past = false;
        if stretch == Stretch::Memoized || is_concrete && site.resting == 0 {
            is_past = self.run_each_case(u64::MAX)?;
            site.resting = if is_past { site.resting } else { u32::MAX };
        } else if is_promising {
            let before = self.work();
            is_past = self.run_each_case((MOST_DEBT + 1) * site.on_unions - site.debt)?;
            site.debt =
                (site.debt + self.work() - before).saturating_sub(site.on_unions).min(MOST_DEBT * site.on_unions);
            if !is_past {
                site.rest = site.rest.saturating_mul(FIRST_REST).max(FIRST_REST);
                (site.resting, site.debt) = (site.rest, 0);
            }
        }
        if !is_past {
            site.started = Some(self.work());
            self.machine.jump(start + 1);
        }
        self.stretches.sites.insert(end, site);
        Ok(())
    }

    /// To be called at the end of a stretch that has been evaluated on unions.
    pub(super) fn leave_stretch(&mut self) {
        let work = self.work();
        if let Some(site) = self.stretches.sites.get_mut(&self.machine.pc()) {
            site.on_unions = site.started.take().map_or(site.on_unions, |started| work - started);
            site.debt = site.debt.min(MOST_DEBT * site.on_unions);
        }
    }

    /// Says whether the stretch has been run for each case of its inputs, with no effect and at most so much `work`.
    fn run_each_case(&mut self, work: u64) -> Attempt<bool> {
        let end = self.machine.end_of_stretch();
        let (whole, most_work) = (self.freeze(Stop::Parted, None)?, self.terms.most_work);
        self.terms.most_work = most_work.min(self.work().saturating_add(work));
        let results = self.results_by_case();
        self.terms.most_work = most_work;
        // If it is the whole round that has run out of work, nothing has been learnt of this way.
        self.spend(0)?;
        self.path = whole.path;
        self.machine.thaw(whole.frozen, whole.counters);
        let Ok(Some(results)) = results else { return Ok(false) };
        let value = self.select(&results)?;
        self.machine.skip_to_end(end, value);
        Ok(true)
    }

    fn results_by_case(&mut self) -> Attempt<Option<Parts>> {
        let (start, inputs) = (self.machine.pc(), self.machine.operands());
        let (inputs, counters) = (self.heap_mut().list(&inputs), self.machine.counters());
        let mut results = Parts::new();
        for case in self.concrete_cases(inputs)? {
            self.machine.pin();
            self.machine.jump(start);
            self.machine.cx.steps = counters.steps;
            let inputs = Items::from_slice(self.heap().cells(case.value));
            inputs.into_iter().enumerate().for_each(|(index, input)| self.machine.set_operand(index, input));
            let Some((result, steps)) = self.machine.run_stretch()? else { return Ok(None) };
            self.machine.pin();
            results.push(Part::new(case.guard, result));
            self.spend(WORK_PER_CASE.saturating_add(WORK_PER_STEP.saturating_mul(steps as usize)))?;
        }
        Ok(Some(results))
    }
}
