//! Propagates the particles of a block side by side.
//!
//! The run is traced once, with the particles as the rows of its table. A discrete value that differs between them parts
//! the block, and whatever has an effect or would fault is done by each particle alone.

use indexmap::{IndexMap, IndexSet};
use rand::RngExt;
use rustc_hash::FxBuildHasher;
use smallvec::SmallVec;

use super::block::{BLOCK_ROWS, Block};
use super::cohort::{Cohort, Retained};
use super::propagate::{Propagation, Scratch};
use crate::answer::Ancestry;
use crate::compile::{Join, Kind};
use crate::dist;
use crate::fault::{FaultKind, Result};
use crate::graph::{Cells, NodeId, Type};
use crate::infer::forward;
use crate::infer::history::{Entry, Goal, RESULT, RowValues};
use crate::infer::population::{Position, Run, Stop, WORK_PER_BRANCH, Worker};
use crate::infer::weights::exponentiate;
use crate::library::Context;
use crate::math::{Column, ln, sum, update_rows};
use crate::shortcut::Shortcut;
use crate::tracer::{Traced, Tracer};
use crate::value::{Identity, Value};
use crate::vm::{Death, Pause, Predicted, Regions, Resume};

/// With fewer particles than this, running each alone is faster.
pub const LEAST_LANES: usize = 8;
/// Resampling copies every column, so a run that keeps its history would cost the square of its length.
const MOST_COLUMNS: usize = 64;
/// The nodes that may pile up before the dead ones are dropped.
const NODES_BETWEEN_RESTARTS: usize = 64;
/// A whole block waits at one join in so many of a loop that meets no evidence, so that its rounds are still watched.
const JOINS_PER_WAIT: u32 = 16;
/// A loop that only observes has no join. Once a block has gone so far with no wait, one run shows whether it can end.
const STEPS_BEFORE_PROBE: u64 = 1 << 22;

/// A cohort while its block runs. The block's columns are in the tracer's table.
pub struct Lanes<'l, 'w, 'a> {
    propagation: &'l Propagation<'l>,
    worker: &'w mut Worker<'a, Cohort>,
    tracer: &'l mut Tracer,
    run: Run<Cohort>,
    block: Block,
    /// Whether the weights of the rows have changed since their total was taken.
    is_reweighed: bool,
    /// The join that it has run ahead of.
    passed: Option<Position>,
}

/// What is left to do after an instruction.
enum Then {
    GoOn,
    Wait(Stop, Option<Value>),
    /// To finish the instruction with each particle's own value.
    Part(Vec<Value>),
    /// To have each particle do it alone.
    Scatter,
}

/// Each particle's log density of `value` under the distribution that `block` waits at.
pub fn log_densities<'t>(
    tracer: &'t mut Tracer,
    cx: &mut Context,
    block: &Block,
    dist: Value,
    value: Value,
) -> Option<Column<'t>> {
    tracer.restart(block.len());
    for (ty, column) in &block.columns {
        let mut copy = tracer.table.blank();
        copy.copy_from_slice(column);
        tracer.input(Cells::Unboxed(copy), *ty);
    }
    let node = tracer.log_density(cx, dist, value)?;
    Some(tracer.table.column(&tracer.graph, node))
}

impl<'l, 'w, 'a> Lanes<'l, 'w, 'a> {
    fn new(
        propagation: &'l Propagation,
        worker: &'w mut Worker<'a, Cohort>,
        tracer: &'l mut Tracer,
        mut run: Run<Cohort>,
        block: Block,
    ) -> Self {
        run.members.count = block.len() as u32;
        let mut lanes = Lanes { propagation, worker, tracer, run, block, is_reweighed: false, passed: None };
        lanes.load();
        lanes
    }

    /// Makes a block of the particles of `run`, which is the machine's and waits at `dist`.
    pub fn begin(
        propagation: &Propagation,
        worker: &mut Worker<Cohort>,
        tracer: &mut Tracer,
        mut run: Run<Cohort>,
        dist: Value,
    ) -> Result<()> {
        worker.job.shortcuts.note(Shortcut::Lanes);
        let Cohort { count, ancestor, retained, .. } = &mut run.members;
        let block =
            Block::even((0..*count).map(|_| ancestor.unwrap_or_else(|| Ancestry::new(worker.rng.random()))).collect());
        retained.iter_mut().for_each(|retained| retained.row = worker.rng.random_range(0..*count));
        Lanes::new(propagation, worker, tracer, run, block).run(Some(dist))
    }

    /// Takes up a run that has a block, and first resamples that if it is due.
    pub fn resume(
        propagation: &Propagation,
        worker: &mut Worker<Cohort>,
        scratch: &mut Scratch,
        mut run: Run<Cohort>,
    ) -> Result<()> {
        let Scratch { tracer, allocator } = scratch;
        let mut block = *run.members.block.take().unwrap_or_default();
        let mut resume = |worker: &mut Worker<Cohort>, mut run: Run<Cohort>, block: Block| {
            let dist = worker.resume(&mut run)?;
            let is_worthwhile = block.len() >= LEAST_LANES && block.columns.len() <= MOST_COLUMNS;
            let lanes = Lanes::new(propagation, worker, tracer, run, block);
            if is_worthwhile { lanes.run(dist) } else { lanes.scatter(dist) }
        };
        if !block.needs_resampling {
            return resume(worker, run, block);
        }
        let Cohort { count, retained, .. } = run.members;
        exponentiate(&mut block.rows.log_weights);
        let kept = allocator.systematic.draw(
            &block.rows.log_weights,
            count,
            retained.map(|retained| retained.row as usize),
            &mut worker.rng,
        );
        let length = count.div_ceil(count.div_ceil(BLOCK_ROWS as u32 * 3 / 2));
        for (parents, start) in
            allocator.systematic.parents().chunks(length as usize).zip((0..).step_by(length as usize))
        {
            let row = kept.and_then(|kept| kept.checked_sub(start)).filter(|&row| row < length);
            let retained = retained.zip(row).map(|(retained, row)| Retained { row, ..retained });
            let log_weight = run.log_weight + ln(parents.len() as f64 / f64::from(count));
            let part = run.with(Cohort { retained, ..Cohort::default() }, log_weight);
            worker.scoped(0, |worker| resume(worker, part, block.copies(parents)))?;
        }
        Ok(())
    }

    /// `waited` is a distribution that the run has waited at, and draws from first.
    fn run(mut self, waited: Option<Value>) -> Result<()> {
        self.worker.machine.mode.joins = Some(Join::Quiet);
        self.worker.machine.mode.tracing = true;
        let mut then = waited.map_or(Ok(Then::GoOn), |dist| self.draw(dist))?;
        let (mut joins, mut restart_at) = (0, self.tracer.graph.nodes.len() + NODES_BETWEEN_RESTARTS);
        let mut probe_at = Some(self.worker.machine.cx.steps.saturating_add(STEPS_BEFORE_PROBE));
        loop {
            match then {
                Then::GoOn => {}
                Then::Wait(stop, dist) => return self.park(stop, dist),
                Then::Part(values) => return self.part(&values),
                Then::Scatter => return self.scatter(None),
            }
            let pause = match self.worker.machine.run() {
                // One particle alone meets the same fault, and shows its own numbers.
                Err(fault) if fault.kind == FaultKind::Program => return self.scatter(None).and(Err(fault)),
                pause => pause?,
            };
            self.weigh();
            if self.tracer.graph.nodes.len() > restart_at && matches!(pause, Pause::Symbolic) {
                self.restart();
                restart_at = 2 * self.tracer.graph.nodes.len() + NODES_BETWEEN_RESTARTS;
                if probe_at.take_if(|steps| self.worker.machine.cx.steps > *steps).is_some() {
                    forward::probe_from_start(self.worker.job)?;
                }
            }
            then = match pause {
                Pause::Join { join: Join::Quiet, .. } if joins < JOINS_PER_WAIT && self.is_whole() => {
                    joins += 1;
                    Then::GoOn
                }
                Pause::Join { .. } if self.propagation.runs_past(self.worker, &self.run, pause, &mut self.passed) => {
                    Then::GoOn
                }
                Pause::Join { join, place } => Then::Wait(Stop::Join(join, place), None),
                Pause::Await => Then::Wait(Stop::Await, None),
                Pause::Draw(dist) => self.draw_or_wait(dist)?,
                Pause::Symbolic => self.instruction()?,
                Pause::Dead(death) => {
                    self.worker.note_death(self.run.members.count, death);
                    return Ok(());
                }
                Pause::Done(value) => {
                    self.finish(value);
                    return Ok(());
                }
                Pause::Decide { .. } => unreachable!("an agent has no particles"),
            };
        }
    }

    fn is_whole(&self) -> bool {
        self.propagation.runs_ahead && self.block.len() >= self.propagation.whole_block
    }

    fn must_wait(&self) -> bool {
        self.run.has_observed || self.passed.is_some()
    }

    fn instruction(&mut self) -> Result<Then> {
        let nodes = self.tracer.graph.nodes.len();
        let traced = self.tracer.instruction(&mut self.worker.machine);
        self.worker.outbox.work += ((self.tracer.graph.nodes.len() - nodes) * self.block.len() / 8) as u64;
        Ok(match traced {
            Traced::Passed => Then::GoOn,
            // Boxed values cannot wait, so the wait for the draw that is sure to follow comes before they are made.
            Traced::Result(value) if self.is_boxed_distribution(value) && self.must_wait() => {
                Then::Wait(Stop::Draw, None)
            }
            Traced::Result(value) => self.give(value),
            Traced::Weight(node) => self.weigh_rows(node)?,
            Traced::Draw(dist) => self.draw_or_wait(dist)?,
            Traced::Branch(test) => Then::Part(self.tracer.rows_of(test).collect()),
            Traced::Opaque => Then::Scatter,
        })
    }

    fn is_boxed_distribution(&self, value: Value) -> bool {
        value.is_symbolic() && self.tracer.type_of(value) == Type::Distribution
    }

    /// Finishes the instruction with `value`, unless that differs between the particles in more than doubles.
    fn give(&mut self, value: Value) -> Then {
        if let Some(node) = value.as_node().filter(|_| matches!(self.tracer.type_of(value), Type::Number | Type::Any)) {
            return self.give_each(self.tracer.rows_of(node).collect());
        }
        finish_instruction(self.propagation, self.worker, &mut self.run.members, value);
        Then::GoOn
    }

    fn give_each(&mut self, values: Vec<Value>) -> Then {
        match self.tracer.common_shape(&mut self.worker.machine.cx, &values) {
            Some(shape) => self.give(shape),
            None => Then::Part(values),
        }
    }

    fn draw_or_wait(&mut self, dist: Value) -> Result<Then> {
        if self.must_wait() { Ok(Then::Wait(Stop::Draw, Some(dist))) } else { self.draw(dist) }
    }

    fn draw(&mut self, dist: Value) -> Result<Then> {
        let retained = self.propagation.retained_draw(self.worker, &self.run.members)?;
        let given = self.run.members.retained.zip(retained).map(|(retained, value)| (retained.row as usize, value));
        let Worker { machine, rng, .. } = &mut *self.worker;
        Ok(match self.tracer.draw_doubles(&mut machine.cx, dist, given, rng) {
            Some(value) => self.give(value),
            None => {
                let values = self.tracer.draw_values(&mut machine.cx, dist, given, rng)?;
                self.give_each(values)
            }
        })
    }

    /// Moves the evidence that all the particles have met to the run, and hands over a filter's predictions.
    fn weigh(&mut self) {
        if self.worker.goal == Goal::Filtering && !self.worker.machine.predictions().is_empty() {
            self.settle();
            for predicted in std::mem::take(self.worker.machine.predictions()) {
                let log_weight = self.run.log_weight + predicted.log_weight;
                let values = self.post_rows(predicted.value);
                let entries = &mut self.worker.outbox.entries;
                // Even a value that the whole block shares may be inherited, as when the block has parted over it.
                if let RowValues::Same(value) = values
                    && (value.is_nil() || self.worker.job.call.is_some())
                {
                    entries.push(Entry::new(value, log_weight, self.block.ess));
                    self.worker.count_filtered(predicted, 1, false);
                    continue;
                }
                let scale = log_weight - self.block.rows.log_total;
                let rows = self.block.rows.log_weights.iter().zip(&self.block.ancestors).enumerate();
                entries.extend(rows.map(|(row, (own, &ancestry))| Entry {
                    value: values.at(row),
                    weight: scale + own,
                    ess: 1.0,
                    ancestry: Some(ancestry),
                }));
                self.worker.count_filtered(predicted, self.block.len(), !matches!(values, RowValues::Same(_)));
            }
        }
        self.worker.weigh(&mut self.run);
    }

    /// Adds each particle's own log likelihood to its weight. Those that die leave at once, before they can fault.
    fn weigh_rows(&mut self, node: NodeId) -> Result<Then> {
        let (added, rows) = (self.tracer.table.column(&self.tracer.graph, node), self.block.len());
        let is_finite = if let Column::Each(numbers) = added { sum(numbers) } else { added.at(0) }.is_finite();
        let living = (!is_finite)
            .then(|| Vec::from_iter((0..rows as u32).filter(|&row| added.at(row as usize) != f64::NEG_INFINITY)));
        if living
            .as_ref()
            .is_some_and(|living| living.is_empty() || living.iter().any(|&row| !added.at(row as usize).is_finite()))
        {
            return Ok(Then::Scatter);
        }
        update_rows([added], &mut self.block.rows.log_weights, |log_weight, [added]| log_weight + added);
        self.is_reweighed = true;
        let machine = &mut self.worker.machine;
        let Some(living) = living.filter(|living| living.len() < rows) else {
            return machine.weigh(0.0, Value::NIL).map(|_| Then::GoOn);
        };
        let first_dead = living.iter().zip(0..).position(|(&row, place)| row != place).unwrap_or(living.len());
        let observed = machine.operands().last().copied().unwrap_or_default();
        let death = Death { pc: machine.pc(), value: self.tracer.in_row(&mut machine.cx, observed, first_dead) };
        machine.weigh(0.0, Value::NIL)?;
        self.worker.note_death((rows - living.len()) as u32, death);
        self.tracer.table.keep_rows(&mut self.tracer.graph, &living);
        self.block = self.block.select(&living);
        self.run.members = among(&self.run.members, &living);
        Ok(Then::GoOn)
    }

    /// Brings the run's weight up to date with those of its rows.
    fn settle(&mut self) {
        if std::mem::take(&mut self.is_reweighed) {
            self.run.log_weight += self.block.reweigh();
        }
    }

    /// Moves the block's columns to a new graph, whose first nodes they are.
    fn load(&mut self) {
        self.tracer.restart(self.block.len());
        for (ty, column) in self.block.columns.drain(..) {
            self.tracer.input(Cells::Unboxed(column), ty);
        }
    }

    /// Moves the columns that `values` hold back to the block, and numbers them in the order met, so that equal futures
    /// have equal runs. It does nothing if one is boxed.
    fn unload(&mut self, values: &mut [Value]) -> Option<()> {
        let mut nodes = IndexSet::<NodeId, FxBuildHasher>::default();
        let heap = &mut self.worker.machine.cx.heap;
        let mut renumber = |node: NodeId| Value::symbolic(nodes.insert_full(node).0 as NodeId);
        let renumbered: SmallVec<[Value; 4]> =
            values.iter().map(|&value| heap.substitute(value, &mut renumber)).collect();
        if !nodes.iter().all(|&node| matches!(self.tracer.table.cells(node), Cells::Unboxed(_))) {
            return None;
        }
        values.copy_from_slice(&renumbered);
        for node in nodes {
            if let Cells::Unboxed(mut column) = self.tracer.table.take(node) {
                // A spare column may have room for far more rows.
                column.shrink_to(4 * column.len());
                self.block.columns.push((self.tracer.graph.node(node).ty, column));
            }
        }
        Some(())
    }

    /// As [`Lanes::unload`], for the machine's run and its predictions, with which the machine then goes on.
    fn unload_run(&mut self, resume: Resume) -> Option<()> {
        let machine = &mut self.worker.machine;
        let (frozen, counters) = (machine.freeze(resume), machine.counters());
        let predictions = machine.predictions().clone();
        let mut values: Vec<Value> = predictions.iter().map(|predicted| predicted.value).chain([frozen]).collect();
        self.unload(&mut values)?;
        let machine = &mut self.worker.machine;
        machine.thaw(values[predictions.len()], counters);
        machine
            .predictions()
            .extend(predictions.iter().zip(values).map(|(&predicted, value)| Predicted { value, ..predicted }));
        Some(())
    }

    /// Drops the nodes that the run no longer holds, and lets the machine free what they held.
    fn restart(&mut self) {
        if self.unload_run(Resume::Before).is_some() {
            self.load();
            if self.passed.is_none() {
                self.worker.machine.unpin();
            }
        }
    }

    /// Copies what each particle has for `value` to the outbox.
    fn post_rows(&mut self, value: Value) -> RowValues {
        if let Some(Cells::Unboxed(numbers)) = value.as_node().map(|node| self.tracer.table.cells(node))
            && self.tracer.type_of(value) == Type::Real
        {
            return RowValues::Reals(numbers.clone());
        }
        if !self.worker.machine.cx.heap.holds_symbolic(value) {
            return RowValues::Same(self.worker.post(value, true));
        }
        let post = |row| {
            self.worker.region(|worker| {
                let own = self.tracer.in_row(&mut worker.machine.cx, value, row);
                worker.post(own, false)
            })
        };
        RowValues::Each((0..self.block.len()).map(post).collect())
    }

    /// Hands over what the particles have predicted, and gives the run with its block.
    fn hand_over(mut self) -> (Run<Cohort>, &'w mut Worker<'a, Cohort>) {
        self.settle();
        self.run.members.block = Some(Box::new(self.block));
        (self.run, self.worker)
    }

    fn post_predictions(&mut self) {
        for number in 0..self.worker.machine.predictions().len() {
            let predicted = self.worker.machine.predictions()[number];
            let (label, values) = (self.worker.post(predicted.label, true), self.post_rows(predicted.value));
            self.worker.outbox.row_notes.push((Predicted { label, ..predicted }, values));
        }
    }

    fn park(mut self, stop: Stop, dist: Option<Value>) -> Result<()> {
        let (frozen, passed) = (self.worker.machine.freeze(Resume::at(dist)), self.passed);
        let (mut values, notes) = ([frozen, dist.unwrap_or_default()], self.worker.outbox.row_notes.len());
        self.post_predictions();
        if self.unload(&mut values).is_none() {
            self.worker.outbox.row_notes.truncate(notes);
            return self.each_alone(Resume::at(dist), dist, |worker, particle, _, dist| {
                worker.park(particle, stop, dist, passed);
                Ok(())
            });
        }
        let (run, worker) = self.hand_over();
        worker.park_frozen(run, values[0], dist.map(|_| values[1]), stop, passed);
        Ok(())
    }

    fn finish(mut self, result: Value) {
        self.worker.predict(RESULT, result);
        self.weigh();
        self.post_predictions();
        let (run, worker) = self.hand_over();
        worker.end(run);
    }

    /// Finishes the instruction with each particle's value, and has those with each value wait as a block. Those whose
    /// values are doubles, as under `(max 0 x)`, stay together.
    fn part(mut self, values: &[Value]) -> Result<()> {
        let mut groups: IndexMap<Option<Identity>, Vec<u32>, FxBuildHasher> = IndexMap::default();
        for (value, row) in values.iter().zip(0..) {
            groups.entry((Type::in_column(*value) != Type::Real).then(|| value.identity())).or_default().push(row);
        }
        self.settle();
        // A run that has waited at its draw no longer has the operands.
        let resume = if matches!(self.worker.machine.instruction().kind, Kind::Sample) {
            Resume::Across
        } else {
            Resume::Before
        };
        if self.unload_run(resume).is_none() {
            let (propagation, passed) = (self.propagation, self.passed);
            return self.each_alone(resume, None, |worker, mut particle, row, _| {
                finish_instruction(propagation, worker, &mut particle.members, values[row]);
                propagation.follow(worker, None, particle, passed)
            });
        }
        let Lanes { propagation, worker, tracer, run, block, passed, .. } = self;
        worker.branch(resume, groups.into_iter(), |worker, (value, rows)| {
            let part = run.with(among(&run.members, &rows), run.log_weight);
            let mut part = Lanes {
                is_reweighed: true,
                passed,
                ..Lanes::new(propagation, worker, tracer, part, block.select(&rows))
            };
            let doubles = || rows.iter().filter_map(|&row| values[row as usize].as_float()).collect();
            let value = value.map_or_else(|| part.tracer.input(Cells::Unboxed(doubles()), Type::Real), Identity::value);
            finish_instruction(propagation, part.worker, &mut part.run.members, value);
            part.park(Stop::Parted, None)
        })
    }

    /// Follows each particle alone, from before the next instruction, or from a draw of `dist`.
    fn scatter(self, dist: Option<Value>) -> Result<()> {
        let (propagation, passed) = (self.propagation, self.passed);
        self.each_alone(Resume::at(dist), dist, |worker, mut particle, _, dist| {
            if let Some(dist) = dist {
                let support = dist::family_of(dist).support(&worker.machine.cx.heap, dist);
                propagation.draw_alone(worker, &mut particle.members, dist, support)?;
            }
            propagation.follow(worker, None, particle, passed)
        })
    }

    /// Calls `go_on` with each particle, its row and its own `dist`, and with the machine in that particle's run.
    fn each_alone(
        mut self,
        resume: Resume,
        dist: Option<Value>,
        mut go_on: impl FnMut(&mut Worker<Cohort>, Run<Cohort>, usize, Option<Value>) -> Result<()>,
    ) -> Result<()> {
        self.settle();
        let Lanes { worker, tracer, run, block, .. } = self;
        let (frozen, counters) = (worker.machine.freeze(resume), worker.machine.counters());
        let predictions = worker.machine.predictions().clone();
        (0..block.len()).try_for_each(|row| {
            worker.scoped(WORK_PER_BRANCH, |worker| {
                let machine = &mut worker.machine;
                let own = tracer.in_row(&mut machine.cx, frozen, row);
                machine.thaw(own, counters);
                for &predicted in &predictions {
                    let value = tracer.in_row(&mut machine.cx, predicted.value, row);
                    machine.predictions().push(Predicted { value, ..predicted });
                }
                let members = Cohort { ancestor: Some(block.ancestors[row]), ..among(&run.members, &[row as u32]) };
                let log_weight = run.log_weight - block.rows.log_total + block.rows.log_weights[row];
                let node = block.rows.nodes.get(row).copied().unwrap_or(run.node);
                let dist = dist.map(|dist| tracer.in_row(&mut machine.cx, dist, row));
                go_on(worker, Run { node, ..run.with(members, log_weight) }, row, dist)
            })
        })
    }
}

/// The cohort of some `rows` of a block, which are in order.
fn among(cohort: &Cohort, rows: &[u32]) -> Cohort {
    let retained = cohort
        .retained
        .and_then(|retained| Some(Retained { row: rows.binary_search(&retained.row).ok()? as u32, ..retained }));
    Cohort { retained, ..Cohort::of(rows.len() as u32) }
}

/// Has the machine go past its instruction, where `value` is the result or, for a branch, the test.
fn finish_instruction(propagation: &Propagation, worker: &mut Worker<Cohort>, cohort: &mut Cohort, value: Value) {
    match worker.machine.instruction().kind {
        Kind::Sample => propagation.give_draw(worker, cohort, value),
        Kind::Branch(_) => worker.machine.take_branch(value.is_truthy()),
        _ => worker.machine.give(value),
    }
}
