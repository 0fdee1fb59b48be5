//! Advances cohorts, each as far as the next place where it may meet others.
//!
//! A worker only reads the store. What it makes goes to an outbox, which is merged at the barrier.

use rand::RngExt;

use super::Plan;
use super::bucket::Stop;
use super::cohort::{Cohort, Next};
use super::lanes::Pool;
use super::sequels::Sequels;
use crate::compile::Join;
use crate::dist::{self, Outcome, Support};
use crate::fault::{Fault, Result};
use crate::infer::forward::{self, Furthest};
use crate::infer::job::Job;
use crate::infer::weights::{exponentiate, systematic_counts};
use crate::options::Shortcut;
use crate::random::Rng;
use crate::value::{Heap, Value};
use crate::vm::{Death, Machine, Pause, Predicted, Resume};

/// What a worker hands over. Its young values lie in `cells`.
#[derive(Default)]
pub struct Outbox {
    pub cells: Vec<Value>,
    pub arrivals: Vec<Arrival>,
    /// The predictions of each arrival in turn. One of a block says only whether its value differs by row.
    pub notes: Vec<Predicted>,
    /// The values of those of a block, and then any result that differs by row, for each of its rows in turn.
    pub row_values: Vec<Value>,
    pub filtered: Vec<Filtered>,
    pub has_passed_step: bool,
    pub dead_rows: u64,
    pub furthest: Furthest,
    pub work: u64,
}

/// A filter's prediction, with its full log weight.
pub struct Filtered {
    pub predicted: Predicted,
    /// The number of rows that it is worth.
    pub rows: f64,
    pub merging: bool,
}

pub struct Arrival {
    pub cohort: Cohort,
    pub end: End,
    /// How many predictions it has made since its node.
    pub notes: usize,
}

/// How a cohort's advance has ended.
#[derive(Clone, Copy)]
pub enum End {
    Parked(Stop),
    /// The run's value, unless each row of its block has its own, and its map of counts.
    Done {
        value: Option<Value>,
        counts: Value,
    },
    /// What an agent sees, its set of options, and its map of features.
    Decided {
        choice: [Value; 2],
        counts: Value,
    },
}

pub struct Worker<'a> {
    pub job: &'a Job<'a>,
    pub plan: &'a Plan,
    pub machine: Machine<'a>,
    pub rng: Rng,
    pub outbox: &'a mut Outbox,
    pub pool: &'a mut Pool,
    pub sequels: &'a mut Sequels,
    /// The most outcomes that one enumerated run may have without asking the others.
    pub share: u64,
    /// Whether the run in hand is the only one alive, and so has none to wait for at a draw.
    pub is_alone: bool,
    /// The draws at which no runs have met lately.
    pub lonely_draws: &'a [LonelyDraw],
    /// Whether the run in hand has not drawn since it was parked. Only then may it skip a wait.
    pub is_fresh: bool,
    /// Whether each run may pass one join. An agent's runs mostly come to a decision just after, and merge there.
    pub hurries: bool,
    /// Whether a block may pass a join that it comes to straight from the draw that it has waited at.
    pub goes_round: bool,
}

/// A draw at which many runs waited and none merged. Until this barrier, none waits there.
pub struct LonelyDraw {
    pub pc: usize,
    pub until: u64,
}

/// Whether a draw may be made at once, without waiting for other runs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Leave {
    /// It has waited already.
    Granted,
    IfWorthwhile,
    /// It follows another that was, and each would multiply the runs.
    OnlyForOneRow,
}

impl Worker<'_> {
    pub fn advance(&mut self, mut cohort: Cohort) -> Result<()> {
        self.outbox.work += 300 + self.machine.cx.heap.top() as u64;
        self.machine.cx.heap.release(0);
        self.is_fresh = true;
        if cohort.block.is_some() {
            return self.advance_block(cohort);
        }
        if cohort.run.is_nil() {
            self.job.start(&mut self.machine)?;
        } else {
            self.machine.thaw(cohort.run, cohort.odometer);
        }
        match std::mem::take(&mut cohort.next) {
            Next::Resume => {}
            Next::Give(value) => self.machine.give(value),
            Next::Draw(dist) => {
                let Some(value) = self.draw(&mut cohort, dist, Leave::Granted)? else { return Ok(()) };
                self.machine.give(value);
            }
        }
        self.follow(cohort, Leave::IfWorthwhile)
    }

    /// Goes on with the machine's run, which is that of `cohort` and holds no lane.
    pub fn follow(&mut self, mut cohort: Cohort, leave: Leave) -> Result<()> {
        // A lone particle has nothing to merge with, and waits only to be resampled.
        self.machine.mode.joins = Some(if cohort.rows == 1 { Join::Step } else { Join::Quiet });
        self.machine.mode.wary = false;
        let mut hurries = self.hurries;
        loop {
            let pause = self.machine.run()?;
            if matches!(pause, Pause::Join { .. }) && std::mem::take(&mut hurries) {
                continue;
            }
            self.absorb(&mut cohort);
            let Pause::Draw(dist) = pause else { return self.stop(cohort, pause) };
            let Some(value) = self.draw(&mut cohort, dist, leave)? else { return Ok(()) };
            self.machine.give(value);
        }
    }

    /// Moves the evidence that the machine has met to `cohort`, and a filter's predictions to the outbox.
    #[inline]
    pub fn absorb(&mut self, cohort: &mut Cohort) {
        if self.plan.filtering && !self.machine.predictions().is_empty() {
            self.post_filtered(cohort);
        }
        let machine = &mut self.machine;
        cohort.log_weight += std::mem::take(&mut machine.log_weight);
        if std::mem::take(&mut machine.observed) {
            (cohort.unresampled, cohort.unpruned) = (true, true);
        }
        cohort.odometer = machine.odometer();
    }

    fn post_filtered(&mut self, cohort: &Cohort) {
        let merging = cohort.ancestor.is_none();
        for predicted in std::mem::take(self.machine.predictions()) {
            let log_weight = cohort.log_weight + predicted.log_weight;
            let predicted = Predicted { log_weight, ..self.post_prediction(predicted, merging) };
            self.outbox.filtered.push(Filtered { predicted, rows: cohort.ess(), merging });
        }
    }

    #[inline]
    pub fn post(&mut self, value: Value, merging: bool) -> Value {
        let (heap, importer, _) = self.machine.parts();
        importer.post(heap, &mut self.outbox.cells, value, merging)
    }

    #[inline]
    pub fn post_prediction(&mut self, predicted: Predicted, merging: bool) -> Predicted {
        Predicted { label: self.post(predicted.label, true), value: self.post(predicted.value, merging), ..predicted }
    }

    /// Ends the advance of a cohort with no block, at a pause that is no draw.
    fn stop(&mut self, cohort: Cohort, pause: Pause) -> Result<()> {
        match pause {
            Pause::Join { join, place } => self.park(cohort, Stop::Join(join, place), Value::NIL),
            Pause::Await => self.park(cohort, Stop::Await, Value::NIL),
            Pause::Dead(death) => self.bury(cohort.rows, death),
            Pause::Done(value) => self.finish(cohort, value),
            Pause::Decide { seen, options } => self.decide(cohort, seen, options),
            Pause::Draw(_) | Pause::Unknown => unreachable!("the caller makes draws, and the run holds no lane"),
        }
        Ok(())
    }

    pub fn bury(&mut self, rows: u32, death: Death) {
        self.outbox.dead_rows += u64::from(rows);
        self.outbox.furthest.note(&self.machine, death);
    }

    /// The counts of a run that has ended, if they are of use.
    pub fn post_counts(&mut self) -> Value {
        let counts = if self.plan.filtering || self.plan.agent { self.machine.cx.state.counts } else { Value::NIL };
        self.post(counts, true)
    }

    fn finish(&mut self, cohort: Cohort, value: Value) {
        let value = if self.plan.agent { Value::NIL } else { self.post(value, cohort.ancestor.is_none()) };
        let end = End::Done { value: Some(value), counts: self.post_counts() };
        self.arrive(cohort, end);
    }

    /// The features of a step are no part of the run that goes on.
    fn decide(&mut self, mut cohort: Cohort, seen: Value, options: Value) {
        let counts = std::mem::replace(&mut self.machine.cx.state.counts, Value::EMPTY_MAP);
        let choice = [seen, options].map(|part| self.post(part, true));
        let run = self.machine.freeze(Resume::Across);
        cohort.run = self.post(run, true);
        let end = End::Decided { choice, counts: self.post(counts, true) };
        self.arrive(cohort, end);
    }

    /// `dist` is the distribution that it waits at, or nil.
    pub fn park(&mut self, mut cohort: Cohort, stop: Stop, dist: Value) {
        let merging = cohort.ancestor.is_none();
        let run = self.machine.freeze(if stop == Stop::Draw { Resume::Across } else { Resume::Before });
        cohort.run = self.post(run, merging);
        cohort.next = if stop == Stop::Draw { Next::Draw(self.post(dist, merging)) } else { Next::Resume };
        self.arrive(cohort, End::Parked(stop));
    }

    #[inline]
    fn arrive(&mut self, cohort: Cohort, end: End) {
        let notes = self.machine.predictions().len();
        for note in 0..notes {
            let predicted = self.machine.predictions()[note];
            let posted = self.post_prediction(predicted, cohort.ancestor.is_none());
            self.outbox.notes.push(posted);
        }
        self.outbox.arrivals.push(Arrival { cohort, end, notes });
    }

    /// Gives the value to go on with if the whole cohort has one. Otherwise it has parked or followed every part.
    #[inline]
    fn draw(&mut self, cohort: &mut Cohort, dist: Value, leave: Leave) -> Result<Option<Value>> {
        let support = dist::numbered(dist.extra()).support(&self.machine.cx.heap, dist);
        let discrete = support.count().is_some();
        if self.plan.agent && !matches!(support, Support::Finite(_)) {
            let shown = self.machine.cx.heap.describe(dist);
            let fault = Fault::new(format!("a draw inside an agent needs a finite support, but this is from {shown}"));
            return Err(self.machine.blame(fault.help("use a `categorical` over a few values, or `linear-agent`")));
        }
        let must_wait =
            leave != Leave::Granted && (cohort.unresampled || cohort.rows > 1 && leave == Leave::OnlyForOneRow);
        let meets_none = std::mem::take(&mut self.is_fresh)
            && (self.is_alone || self.lonely_draws.iter().any(|draw| draw.pc == self.machine.pc()));
        match (cohort.rows, support) {
            (0, Support::Finite(1)) => return Ok(Some(forward::draw(&mut self.machine, dist, &mut self.rng))),
            (0, _) if leave == Leave::Granted => self.enumerate(cohort, dist, true)?,
            (0, Support::Finite(size)) if meets_none && size <= self.share => self.enumerate(cohort, dist, true)?,
            (0, Support::Finite(size)) if leave == Leave::IfWorthwhile && size <= self.share && dist.is_young() => {
                self.enumerate(cohort, dist, false)?;
            }
            (1, _) if !must_wait => {
                if !discrete {
                    cohort.ancestor.get_or_insert_with(|| self.rng.random());
                }
                return Ok(Some(forward::draw(&mut self.machine, dist, &mut self.rng)));
            }
            (2.., _) if !must_wait && discrete => self.deal(cohort, dist, support)?,
            // A large cohort waits to be cut up, so that threads can share it.
            (2.., _) if leave == Leave::Granted => self.draw_for_each_row(cohort, dist)?,
            _ => self.park(cohort.clone(), Stop::Draw, dist),
        }
        Ok(None)
    }

    /// Follows every outcome. Unless `granted`, it does so only if they are young: parking would then intern them all,
    /// though most may die. Other outcomes are better parked, to merge with those of other runs.
    fn enumerate(&mut self, cohort: &Cohort, dist: Value, granted: bool) -> Result<()> {
        let heap = &mut self.machine.cx.heap;
        let offers_young = heap.cells(dist).iter().any(|cell| cell.is_young());
        let outcomes = if granted || offers_young { outcomes_of(heap, dist, self.plan.best) } else { Vec::new() };
        if !granted && !outcomes.iter().any(|outcome| outcome.value.is_young()) {
            self.park(cohort.clone(), Stop::Draw, dist);
            return Ok(());
        }
        let parts =
            outcomes.iter().map(|outcome| (cohort.part(0, cohort.log_weight + outcome.log_probability), outcome.value));
        let leave = if granted { Leave::IfWorthwhile } else { Leave::OnlyForOneRow };
        if self.hurries && self.job.options.allows(Shortcut::Memo) {
            return self.branch_with_sequels(parts, leave);
        }
        self.branch(parts, leave)
    }

    /// Shares the rows out among the outcomes, so that the code after the draw runs once for each distinct one.
    fn deal(&mut self, cohort: &Cohort, dist: Value, support: Support) -> Result<()> {
        let rows = cohort.rows as usize;
        let dealt: Vec<(Value, usize)> = if matches!(support, Support::Finite(size) if size <= 16 * rows as u64) {
            let outcomes = outcomes_of(&mut self.machine.cx.heap, dist, false);
            let mut weights: Vec<f64> = outcomes.iter().map(|outcome| outcome.log_probability).collect();
            exponentiate(&mut weights);
            let counts = systematic_counts(&weights, rows, &mut self.rng);
            outcomes.iter().map(|outcome| outcome.value).zip(counts).filter(|dealt| dealt.1 > 0).collect()
        } else {
            let mut counts = indexmap::IndexMap::<_, usize, rustc_hash::FxBuildHasher>::default();
            for _ in 0..rows {
                *counts.entry(forward::draw(&mut self.machine, dist, &mut self.rng).identity()).or_default() += 1;
            }
            counts.into_iter().map(|(value, count)| (value.value(), count)).collect()
        };
        let share = |count: usize| cohort.log_weight + (count as f64 / rows as f64).ln();
        self.branch(
            dealt.iter().map(|&(value, count)| (cohort.part(count as u32, share(count)), value)),
            Leave::OnlyForOneRow,
        )
    }

    fn draw_for_each_row(&mut self, cohort: &Cohort, dist: Value) -> Result<()> {
        let rows = cohort.rows as usize;
        let ancestors: Vec<u32> = (0..rows).map(|_| cohort.ancestor.unwrap_or_else(|| self.rng.random())).collect();
        if self.can_use_lanes(rows, dist) {
            return self.begin_lanes(cohort, ancestors, dist);
        }
        let values: Vec<Value> = (0..rows).map(|_| forward::draw(&mut self.machine, dist, &mut self.rng)).collect();
        let row =
            |ancestor| Cohort { ancestor: Some(ancestor), ..cohort.part(1, cohort.log_weight - (rows as f64).ln()) };
        self.branch(ancestors.into_iter().map(row).zip(values), Leave::OnlyForOneRow)
    }

    /// Follows each part from the draw that the machine is at, with its value.
    fn branch(&mut self, parts: impl Iterator<Item = (Cohort, Value)>, leave: Leave) -> Result<()> {
        let run = self.machine.freeze(Resume::Across);
        self.for_each_branch(parts, |worker, (part, value), earlier| {
            worker.follow_from(run, value, earlier, part, leave)
        })
    }

    /// Follows `part` from a `run` that was frozen at a draw of `value`, and had predicted `earlier`.
    #[inline]
    pub fn follow_from(
        &mut self,
        run: Value,
        value: Value,
        earlier: &[Predicted],
        part: Cohort,
        leave: Leave,
    ) -> Result<()> {
        self.machine.thaw(run, part.odometer);
        self.machine.predictions().extend_from_slice(earlier);
        self.machine.give(value);
        self.follow(part, leave)
    }

    /// Calls `follow` on each part, with the predictions so far, and frees what each leaves in the nursery.
    pub fn for_each_branch<T>(
        &mut self,
        parts: impl Iterator<Item = T>,
        mut follow: impl FnMut(&mut Self, T, &[Predicted]) -> Result<()>,
    ) -> Result<()> {
        let earlier = self.machine.predictions().clone();
        let top = self.machine.cx.heap.top();
        let floor = std::mem::replace(&mut self.machine.floor, top);
        for part in parts {
            follow(self, part, &earlier)?;
            self.outbox.work += 200 + (self.machine.cx.heap.top() - top) as u64;
            self.machine.cx.heap.release(top);
            // Merging the outbox takes as much again.
            let bytes = size_of_val(&self.outbox.arrivals[..]) + size_of_val(&self.outbox.cells[..]);
            if bytes > self.job.options.limits.max_memory / 2 {
                return Err(super::out_of_memory("the outcomes of a draw need", "try fewer --particles, or"));
            }
        }
        self.machine.floor = floor;
        Ok(())
    }
}

/// The outcomes of a discrete distribution. With `distinct`, equal values are one outcome.
pub fn outcomes_of(heap: &mut Heap, dist: Value, distinct: bool) -> Vec<Outcome> {
    let mut outcomes = Vec::new();
    dist::numbered(dist.extra()).outcomes(heap, dist, &mut outcomes);
    if distinct {
        dist::merge_equal(heap, &mut outcomes);
    }
    outcomes
}
