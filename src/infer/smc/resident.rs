//! The usual step of a cohort that stays where it was made: some draws, some evidence, and the next join.
//!
//! A chain of sweeps takes millions of such steps, and the outbox would cost as much as the program. So here a cohort goes
//! straight to its bucket. At anything else, [`Propagation::follow`] takes it over where it is.

use super::cohort::Cohort;
use super::conditional::Reference;
use super::propagate::{Allocator, Propagation, Scratch};
use crate::compile::Join;
use crate::dist;
use crate::fault::Result;
use crate::infer::history::Goal;
use crate::infer::population::{Advance, Home, Next, Population, Run, Stop, WORK_PER_RUN, Worker};
use crate::infer::weights::ln_count;
use crate::value::Value;
use crate::vm::{Pause, Resume};

impl Propagation<'_> {
    /// Whether the cohorts of `population` are to go through [`Propagation::advance_resident`].
    pub fn are_resident(&self, population: &Population<Cohort>) -> bool {
        population.memory.home == Home::Nursery
            && population.history.goal != Goal::Filtering
            && !self.reference.is_some_and(Reference::samples_ancestors)
    }

    #[inline]
    pub fn advance_resident(
        &self,
        worker: &mut Worker<Cohort>,
        scratch: &mut Scratch,
        population: &mut Population<Cohort>,
        run: &mut Run<Cohort>,
    ) -> Result<()> {
        if run.members.block.is_some() || run.has_observed || !matches!(run.next, Next::Resume) {
            return worker.scoped(WORK_PER_RUN, |worker| self.advance(worker, scratch, std::mem::take(run)));
        }
        let machine = &mut worker.machine;
        (machine.mode.joins, machine.mode.tracing) = (Some(Join::Step), false);
        machine.thaw(run.frozen, run.counters);
        match machine.run()? {
            Pause::Draw(dist) if run.members.count > 1 => {
                self.split(worker, &mut scratch.allocator, population, run, dist)
            }
            pause => self.reach_join(worker, population, run, pause),
        }
    }

    /// Shares the particles of `run` out among the outcomes of the draw that it has paused at.
    fn split(
        &self,
        worker: &mut Worker<Cohort>,
        allocator: &mut Allocator,
        population: &mut Population<Cohort>,
        run: &mut Run<Cohort>,
        dist: Value,
    ) -> Result<()> {
        let machine = &mut worker.machine;
        let support = dist::family_of(dist).support(&machine.cx.heap, dist);
        if support.count().is_none() || machine.observed || !machine.predictions().is_empty() {
            return self.hand_on(worker, Some(allocator), run, Pause::Draw(dist));
        }
        let retained = self.retained_draw(worker, &run.members)?;
        let retained_group = allocator.share(worker, (dist, support), run.members.count, retained)?;
        let machine = &mut worker.machine;
        let fork = (allocator.groups.len() > 1).then(|| (machine.freeze(Resume::Across), machine.counters()));
        machine.pin();
        let log_weight = run.log_weight - ln_count(run.members.count);
        for (group, &(value, count)) in allocator.groups.iter().enumerate() {
            if let Some((frozen, counters)) = fork.filter(|_| group > 0) {
                worker.machine.thaw(frozen, counters);
            }
            let members = run.members.part(count, retained_group == Some(group));
            let part = &mut run.with(members, log_weight + ln_count(count));
            self.give_draw(worker, &mut part.members, value);
            let pause = worker.machine.run()?;
            self.reach_join(worker, population, part, pause)?;
        }
        Ok(())
    }

    /// Goes on from `pause` with the machine's run, which is that of `run`. What it leaves in the nursery is pinned.
    #[inline(always)]
    fn reach_join(
        &self,
        worker: &mut Worker<Cohort>,
        population: &mut Population<Cohort>,
        run: &mut Run<Cohort>,
        mut pause: Pause,
    ) -> Result<()> {
        while let (Pause::Draw(dist), false, 1) = (pause, worker.machine.observed, run.members.count) {
            let support = dist::family_of(dist).support(&worker.machine.cx.heap, dist);
            self.draw_alone(worker, &mut run.members, dist, support)?;
            pause = worker.machine.run()?;
        }
        match pause {
            Pause::Join { join, place } if worker.machine.observed && !worker.has_young_prediction() => {
                population.park_resident(worker, run, Stop::Join(join, place))
            }
            _ => self.hand_on(worker, None, run, pause),
        }
    }

    #[inline(never)]
    fn hand_on(
        &self,
        worker: &mut Worker<Cohort>,
        allocator: Option<&mut Allocator>,
        run: &mut Run<Cohort>,
        pause: Pause,
    ) -> Result<()> {
        self.follow_from(worker, allocator, std::mem::take(run), None, pause)?;
        worker.outbox.work += WORK_PER_RUN;
        worker.machine.pin();
        Ok(())
    }
}
