//! Propagating and weighting: running a cohort on from its prior, as far as the next place where it may be resampled.

use rand::RngExt;
use rustc_hash::FxHashMap;

use super::cohort::Cohort;
use super::conditional::Reference;
use super::lanes::{LEAST_LANES, Lanes};
use crate::answer::Ancestry;
use crate::compile::Join;
use crate::dist::{self, Outcome, Support};
use crate::fault::Result;
use crate::infer::forward;
use crate::infer::history::DRAW;
use crate::infer::population::{Advance, Home, Members, Position, Run, Stop, Worker};
use crate::infer::weights::{Systematic, exponentiate, ln_count, pick};
use crate::shortcut::Shortcut;
use crate::tracer::{Axis, Tracer};
use crate::value::{Identity, Roots, Value};
use crate::vm::{Pause, Resume};

/// With more outcomes than this for each particle, drawing them is quicker than listing them.
const OUTCOMES_PER_PARTICLE: u64 = 16;

/// What the workers know while they propagate one bucket.
pub struct Propagation<'p> {
    pub keeps_draws: bool,
    pub reference: Option<&'p Reference>,
    pub runs_ahead: bool,
    /// A block with so many particles gains little from waiting for more.
    pub whole_block: usize,
}

pub struct Scratch {
    pub tracer: Tracer,
    pub allocator: Allocator,
}

/// The space in which a cohort's particles are shared out among the outcomes of a draw.
#[derive(Default)]
pub struct Allocator {
    outcomes: Vec<Outcome>,
    pub weights: Vec<f64>,
    pub systematic: Systematic,
    /// Each value that is drawn, with its number of particles.
    pub groups: Vec<(Value, u32)>,
    places: FxHashMap<Identity, usize>,
}

impl Default for Scratch {
    fn default() -> Scratch {
        Scratch { tracer: Tracer::new(Axis::Particles), allocator: Allocator::default() }
    }
}

impl Roots for Scratch {
    /// Whatever it holds is written anew before it is read.
    fn visit(&mut self, _: &mut dyn FnMut(&mut Value)) {}
}

impl Advance<Cohort> for Propagation<'_> {
    #[inline]
    fn advance(&self, worker: &mut Worker<Cohort>, scratch: &mut Scratch, mut run: Run<Cohort>) -> Result<()> {
        if run.members.block.is_some() {
            return Lanes::resume(self, worker, scratch, run);
        }
        let Some(dist) = worker.resume(&mut run)? else {
            return self.follow(worker, Some(&mut scratch.allocator), run, None);
        };
        let support = dist::family_of(dist).support(&worker.machine.cx.heap, dist);
        match run.members.count {
            1 => {
                self.draw_alone(worker, &mut run.members, dist, support)?;
                self.follow(worker, None, run, None)
            }
            _ if support.count().is_some() => self.allocate(worker, &mut scratch.allocator, &run, dist, support),
            count if count as usize >= LEAST_LANES && worker.job.allows(Shortcut::Lanes) => {
                Lanes::begin(self, worker, &mut scratch.tracer, run, dist)
            }
            _ => self.draw_apart(worker, &run, dist, support),
        }
    }
}

impl Propagation<'_> {
    /// Goes on with the machine's run, which is that of `run` and holds no symbolic value.
    ///
    /// Several particles are shared out at a discrete draw only if there is a `allocator`, since each draw multiplies the runs.
    #[inline]
    pub fn follow(
        &self,
        worker: &mut Worker<Cohort>,
        allocator: Option<&mut Allocator>,
        run: Run<Cohort>,
        passed: Option<Position>,
    ) -> Result<()> {
        // Particles that will not merge wait only to be resampled.
        let join = if may_merge(worker, &run) && run.members.count > 1 { Join::Quiet } else { Join::Step };
        (worker.machine.mode.joins, worker.machine.mode.tracing) = (Some(join), false);
        let pause = worker.machine.run()?;
        self.follow_from(worker, allocator, run, passed, pause)
    }

    /// The same, for a machine that has come to `pause`.
    #[inline(always)]
    pub fn follow_from(
        &self,
        worker: &mut Worker<Cohort>,
        allocator: Option<&mut Allocator>,
        mut run: Run<Cohort>,
        mut passed: Option<Position>,
        mut pause: Pause,
    ) -> Result<()> {
        let may_merge = may_merge(worker, &run);
        loop {
            // The machine has added up the log likelihood of the evidence that the run has met.
            worker.weigh(&mut run);
            if may_merge || !self.runs_past(worker, &run, pause, &mut passed) {
                let (Pause::Draw(dist), None, false) = (pause, passed, run.has_observed) else {
                    self.stop(worker, run, pause, passed);
                    return Ok(());
                };
                let support = dist::family_of(dist).support(&worker.machine.cx.heap, dist);
                if run.members.count > 1 {
                    if let Some(allocator) = allocator.filter(|_| support.count().is_some()) {
                        return self.allocate(worker, allocator, &run, dist, support);
                    }
                    self.stop(worker, run, pause, None);
                    return Ok(());
                }
                self.draw_alone(worker, &mut run.members, dist, support)?;
            }
            pause = worker.machine.run()?;
        }
    }

    /// Whether the run goes on past `pause`, which is then the one join that it has `passed`.
    ///
    /// That spares a wait if it has met no evidence yet. Ancestor sampling needs it to wait at its draw in any case.
    #[inline(always)]
    pub fn runs_past(
        &self,
        worker: &mut Worker<Cohort>,
        run: &Run<Cohort>,
        pause: Pause,
        passed: &mut Option<Position>,
    ) -> bool {
        let (Pause::Join { join, place }, None, true) = (pause, *passed, self.runs_ahead) else { return false };
        if run.has_observed && !self.reference.is_some_and(Reference::samples_ancestors) {
            return false;
        }
        *passed = Some(worker.position(Stop::Join(join, place)));
        worker.job.shortcuts.note(Shortcut::RunAhead);
        true
    }

    #[inline(always)]
    fn stop(&self, worker: &mut Worker<Cohort>, run: Run<Cohort>, pause: Pause, passed: Option<Position>) {
        let (stop, dist) = match pause {
            Pause::Draw(dist) => (Stop::Draw, Some(dist)),
            Pause::Join { join, place } => (Stop::Join(join, place), None),
            Pause::Await => (Stop::Await, None),
            Pause::Dead(death) => return worker.note_death(run.members.count, death),
            Pause::Done(value) => return worker.finish(run, value),
            Pause::Symbolic | Pause::Decide { .. } => unreachable!("the run is no agent, and holds no symbolic value"),
        };
        worker.park(run, stop, dist, passed);
    }

    /// Finishes the draw that the machine is at.
    #[inline]
    pub fn give_draw(&self, worker: &mut Worker<Cohort>, cohort: &mut Cohort, value: Value) {
        if self.keeps_draws {
            worker.predict(DRAW, value);
        }
        cohort.retained.iter_mut().for_each(|retained| retained.drawn += 1);
        worker.machine.give(value);
    }

    /// The value that the retained particle draws next, if it is in `cohort`.
    #[inline]
    pub fn retained_draw(&self, worker: &mut Worker<Cohort>, cohort: &Cohort) -> Result<Option<Value>> {
        let Some((reference, retained)) = self.reference.zip(cohort.retained) else { return Ok(None) };
        reference.draw(&mut worker.machine.cx.heap, retained).map(Some).ok_or_else(forward::unrepeatable)
    }

    #[inline(always)]
    pub fn draw_alone(
        &self,
        worker: &mut Worker<Cohort>,
        particle: &mut Cohort,
        dist: Value,
        support: Support,
    ) -> Result<()> {
        if support.count().is_none() {
            particle.ancestor.get_or_insert_with(|| Ancestry::new(worker.rng.random()));
        }
        let retained = self.retained_draw(worker, particle)?;
        let value = retained.unwrap_or_else(|| forward::draw(&mut worker.machine, dist, &mut worker.rng));
        self.give_draw(worker, particle, value);
        Ok(())
    }

    /// Has each particle of `run` make its own draw, and go on alone.
    fn draw_apart(&self, worker: &mut Worker<Cohort>, run: &Run<Cohort>, dist: Value, support: Support) -> Result<()> {
        let count = run.members.count;
        let (retained, log_weight) = (worker.rng.random_range(0..count), run.log_weight - ln_count(count));
        worker.branch(Resume::Across, 0..count, |worker, number| {
            let mut particle = run.with(run.members.part(1, number == retained), log_weight);
            self.draw_alone(worker, &mut particle.members, dist, support)?;
            self.follow(worker, None, particle, None)
        })
    }

    /// Shares the particles out among the outcomes, so that the code after the draw runs once for each distinct one.
    fn allocate(
        &self,
        worker: &mut Worker<Cohort>,
        allocator: &mut Allocator,
        run: &Run<Cohort>,
        dist: Value,
        support: Support,
    ) -> Result<()> {
        let count = run.members.count;
        let retained = self.retained_draw(worker, &run.members)?;
        let retained_group = allocator.share(worker, (dist, support), count, retained)?;
        let log_weight = run.log_weight - ln_count(count);
        worker.branch(Resume::Across, allocator.groups.iter().enumerate(), |worker, (group, &(value, count))| {
            let log_weight = log_weight + ln_count(count);
            let mut part = run.with(run.members.part(count, retained_group == Some(group)), log_weight);
            self.give_draw(worker, &mut part.members, value);
            self.follow(worker, None, part, None)
        })
    }
}

#[inline(always)]
fn may_merge(worker: &Worker<Cohort>, run: &Run<Cohort>) -> bool {
    worker.home == Home::Store && !run.members.is_unique()
}

/// Each of these sets the groups of `count` particles, of which one draws the `retained` value, and says which group has it.
impl Allocator {
    #[inline(always)]
    pub fn share(
        &mut self,
        worker: &mut Worker<Cohort>,
        (dist, support): (Value, Support),
        count: u32,
        retained: Option<Value>,
    ) -> Result<Option<usize>> {
        let is_few = worker.home == Home::Nursery && (count as usize) < LEAST_LANES;
        match support {
            Support::Finite(size) if size <= OUTCOMES_PER_PARTICLE * u64::from(count) && !is_few => {
                self.systematically(worker, dist, count, retained)
            }
            _ => Ok(self.independently(worker, dist, count, retained)),
        }
    }

    fn systematically(
        &mut self,
        worker: &mut Worker<Cohort>,
        dist: Value,
        count: u32,
        retained: Option<Value>,
    ) -> Result<Option<usize>> {
        let heap = &mut worker.machine.cx.heap;
        self.outcomes.clear();
        dist::family_of(dist).outcomes(heap, dist, &mut self.outcomes);
        self.weights.clear();
        self.weights.extend(self.outcomes.iter().map(|outcome| outcome.log_probability));
        exponentiate(&mut self.weights);
        let mut kept = None;
        if let Some(retained) = retained {
            // A value may be listed more than once.
            let equal: smallvec::SmallVec<[usize; 2]> = (0..self.outcomes.len())
                .filter(|&index| heap.interchangeable(self.outcomes[index].value, retained))
                .collect();
            kept = Some(match equal[..] {
                [] => return Err(forward::unrepeatable()),
                [only] => only,
                _ => equal[pick(&Vec::from_iter(equal.iter().map(|&index| self.weights[index])), &mut worker.rng)],
            });
        }
        self.systematic.draw(&self.weights, count, kept, &mut worker.rng);
        self.groups.clear();
        let mut retained_group = None;
        for (index, outcome) in self.outcomes.iter().enumerate().filter(|(index, _)| self.systematic.count(*index) > 0)
        {
            retained_group = retained_group.or((kept == Some(index)).then_some(self.groups.len()));
            self.groups.push((outcome.value, self.systematic.count(index)));
        }
        Ok(retained_group)
    }

    #[inline(always)]
    fn independently(
        &mut self,
        worker: &mut Worker<Cohort>,
        dist: Value,
        count: u32,
        retained: Option<Value>,
    ) -> Option<usize> {
        self.groups.clear();
        if count as usize >= LEAST_LANES {
            self.places.clear();
        }
        let retained_turn = retained.map(|_| worker.rng.random_range(0..count));
        let mut retained_group = None;
        for turn in 0..count {
            let given = retained.filter(|_| retained_turn == Some(turn));
            let value = given.unwrap_or_else(|| forward::draw(&mut worker.machine, dist, &mut worker.rng));
            let group = match count as usize {
                ..LEAST_LANES => self.groups.iter().position(|group| group.0.same(value)).unwrap_or(self.groups.len()),
                _ => *self.places.entry(value.identity()).or_insert(self.groups.len()),
            };
            match self.groups.get_mut(group) {
                Some((_, count)) => *count += 1,
                None => self.groups.push((value, 1)),
            }
            retained_group = retained_group.or(given.map(|_| group));
        }
        retained_group
    }
}
