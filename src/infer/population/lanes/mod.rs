//! Runs the rows of a block side by side.
//!
//! The machine runs the cohort once, with a lane in place of each double that differs between rows, and pauses where it
//! would look at one. Arithmetic, draws and densities are then done on whole columns. A test or a discrete draw parts the
//! rows, and anything else is done by each row alone, as is whatever would fault.

mod operations;
mod pool;
mod vectors;

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;
use smallvec::SmallVec;

pub use self::pool::Pool;
use super::bucket::Stop;
use super::cohort::{Block, Cohort, LEAST_LANE_ROWS, Next};
use super::worker::{Arrival, End, Filtered, Leave, Worker};
use crate::compile::{Join, Kind};
use crate::dist::{self, Column};
use crate::fault::Result;
use crate::infer::forward;
use crate::options::Shortcut;
use crate::value::{Heap, Identity, Tag, Value};
use crate::vm::{Pause, Predicted, Resume};

/// Resampling copies every column, so a run that keeps its history would cost the square of its length.
const MOST_COLUMNS: usize = 64;
/// The columns that may pile up between two parkings before the dead ones are dropped.
const COLUMNS_BETWEEN_SWEEPS: usize = 32;

/// A cohort while its block runs.
struct Lanes {
    cohort: Cohort,
    block: Block,
    /// Whether the rows' weights have changed since the block's total was taken.
    reweighed: bool,
    sweep_at: usize,
}

/// What is left to do after an instruction on lanes.
enum Then {
    GoOn,
    /// Each row has its own result, and not all are doubles.
    Part(Vec<Value>),
    /// Each row has to do the instruction alone.
    Scatter,
    Pause(Pause),
}

impl Lanes {
    fn new(mut cohort: Cohort, block: Block) -> Lanes {
        (cohort.rows, cohort.ancestor) = (block.len() as u32, Some(0));
        Lanes { cohort, sweep_at: block.columns.len() + COLUMNS_BETWEEN_SWEEPS, block, reweighed: false }
    }

    fn column(&self, heap: &Heap, value: Value) -> Option<Column<'_>> {
        match value.is(Tag::Lane) {
            true => Some(Column::Each(&self.block.columns[value.bits() as usize])),
            false => heap.number(value).map(Column::Same),
        }
    }

    fn columns(&self, heap: &Heap, values: &[Value]) -> Option<SmallVec<[Column<'_>; 4]>> {
        values.iter().map(|&value| self.column(heap, value)).collect()
    }

    fn lane(&mut self, column: Vec<f64>) -> Value {
        self.block.columns.push(column);
        Value::unknown(Tag::Lane, self.block.columns.len() - 1)
    }

    /// Brings the cohort's weight up to date.
    fn settle(&mut self) {
        if std::mem::take(&mut self.reweighed) {
            self.cohort.log_weight += self.block.reweigh();
        }
    }
}

/// `value` as row `row` of `block` has it.
#[inline]
pub fn in_row(heap: &mut Heap, block: &Block, row: usize, value: Value) -> Value {
    let mut double = |lane: Value| Value::float(block.columns[lane.bits() as usize][row]);
    if value.is(Tag::Lane) { double(value) } else { heap.substitute(value, &mut double) }
}

impl Worker<'_> {
    pub fn can_use_lanes(&self, rows: usize, dist: Value) -> bool {
        let has_columns =
            dist::family(dist).is_some_and(|family| family.scalar().is_some() || family.centre().is_some());
        rows >= LEAST_LANE_ROWS && has_columns && self.job.options.allows(Shortcut::Lanes)
    }

    /// Makes a block of the rows of `cohort`, whose run is the machine's and waits at `dist`.
    pub fn begin_lanes(&mut self, cohort: &Cohort, ancestors: Vec<u32>, dist: Value) -> Result<()> {
        self.run_lanes(Lanes::new(cohort.clone(), Block::even(ancestors)), Some(dist))
    }

    pub fn advance_block(&mut self, mut cohort: Cohort) -> Result<()> {
        let block = *cohort.block.take().unwrap_or_default();
        if !block.is_due {
            return self.resume_lanes(Lanes::new(cohort, block));
        }
        for part in block.resample(cohort.rows as usize, &mut self.rng) {
            let log_weight = cohort.log_weight + (part.len() as f64 / f64::from(cohort.rows)).ln();
            self.resume_lanes(Lanes::new(cohort.part(0, log_weight), part))?;
            self.machine.cx.heap.release(0);
        }
        Ok(())
    }

    fn resume_lanes(&mut self, mut lanes: Lanes) -> Result<()> {
        self.machine.thaw(lanes.cohort.run, lanes.cohort.odometer);
        let dist = if let Next::Draw(dist) = std::mem::take(&mut lanes.cohort.next) { Some(dist) } else { None };
        if lanes.block.len() < LEAST_LANE_ROWS || lanes.block.columns.len() > MOST_COLUMNS {
            return self.scatter(lanes, dist);
        }
        self.run_lanes(lanes, dist)
    }

    /// `granted` is a distribution that the run has waited at, and draws from first.
    fn run_lanes(&mut self, mut lanes: Lanes, mut granted: Option<Value>) -> Result<()> {
        (self.machine.mode.joins, self.machine.mode.wary) = (Some(Join::Quiet), true);
        let mut then = granted.map_or(Then::GoOn, |dist| Then::Pause(Pause::Draw(dist)));
        // Nothing that differs by row has been looked at since the draw, so every block does as this one does.
        let mut is_in_step = false;
        loop {
            let may_pass = is_in_step && !self.machine.observed;
            is_in_step &= matches!(then, Then::GoOn);
            then = match then {
                Then::Pause(Pause::Join { join, .. }) if may_pass => {
                    self.outbox.has_passed_step |= join == Join::Step;
                    Then::GoOn
                }
                Then::GoOn => match self.machine.run() {
                    // One row alone meets the same fault, and shows its own numbers.
                    Err(fault) if fault.message.contains("#<lane>") => {
                        return self.scatter(lanes, None).and(Err(fault));
                    }
                    pause => Then::Pause(pause?),
                },
                Then::Part(results) if results.iter().all(|result| result.same(results[0])) => self.give(results[0]),
                Then::Part(results) => return self.part(lanes, &results),
                Then::Scatter => return self.scatter(lanes, None),
                Then::Pause(pause) => {
                    self.absorb_lanes(&mut lanes);
                    let is_draw = matches!(self.machine.instruction().kind, Kind::Sample);
                    let dist = match pause {
                        Pause::Draw(dist) => dist,
                        Pause::Unknown if is_draw && self.machine.operands()[0].is(Tag::Dist) => {
                            self.machine.operands()[0]
                        }
                        Pause::Unknown => {
                            then = self.on_lanes(&mut lanes)?;
                            continue;
                        }
                        _ => {
                            self.stop_lanes(lanes, pause);
                            return Ok(());
                        }
                    };
                    is_in_step = self.goes_round && granted.is_some();
                    if granted.take().is_none() && lanes.cohort.unresampled {
                        self.park_lanes(lanes, Stop::Draw, dist);
                        return Ok(());
                    }
                    match self.draw_lanes(&mut lanes, dist) {
                        Some(then) => then,
                        None => return self.scatter(lanes, Some(dist)),
                    }
                }
            };
        }
    }

    fn absorb_lanes(&mut self, lanes: &mut Lanes) {
        if self.plan.filtering {
            for predicted in std::mem::take(self.machine.predictions()) {
                self.post_filtered_rows(lanes, predicted);
            }
        }
        self.absorb(&mut lanes.cohort);
    }

    fn post_filtered_rows(&mut self, lanes: &mut Lanes, predicted: Predicted) {
        if !self.machine.cx.heap.holds_unknown(predicted.value) {
            lanes.settle();
            let log_weight = lanes.cohort.log_weight + predicted.log_weight;
            let predicted = Predicted { log_weight, ..self.post_prediction(predicted, true) };
            return self.outbox.filtered.push(Filtered { predicted, rows: lanes.block.ess, merging: true });
        }
        let (label, scale) = (self.post(predicted.label, true), lanes.cohort.log_weight - lanes.block.log_total);
        for row in 0..lanes.block.len() {
            let value = self.post_in_row(&lanes.block, row, predicted.value);
            let log_weight = scale + predicted.log_weight + lanes.block.log_weights[row];
            let predicted = Predicted { label, value, log_weight, ..predicted };
            self.outbox.filtered.push(Filtered { predicted, rows: 1.0, merging: false });
        }
    }

    #[inline]
    fn post_in_row(&mut self, block: &Block, row: usize, value: Value) -> Value {
        let top = self.machine.cx.heap.top();
        let value = in_row(&mut self.machine.cx.heap, block, row, value);
        let posted = self.post(value, false);
        self.machine.cx.heap.release(top);
        posted
    }

    /// Finishes the instruction with each row's result, and parks the rows of each result as a block. Those whose
    /// results are doubles, as under `(max 0 x)`, stay together.
    fn part(&mut self, mut lanes: Lanes, results: &[Value]) -> Result<()> {
        let mut groups: IndexMap<Option<Identity>, Vec<u32>, FxBuildHasher> = IndexMap::default();
        for (result, row) in results.iter().zip(0..) {
            groups.entry((!result.is(Tag::Float)).then(|| result.identity())).or_default().push(row);
        }
        lanes.settle();
        let run = self.machine.freeze(Resume::Across);
        self.for_each_branch(groups.into_iter(), |worker, (result, rows), earlier| {
            let mut cohort = lanes.cohort.select(&lanes.block, &rows);
            let block = *cohort.block.take().unwrap_or_default();
            worker.machine.thaw(run, cohort.odometer);
            worker.machine.predictions().extend_from_slice(earlier);
            let mut part = Lanes::new(cohort, block);
            let doubles = || rows.iter().filter_map(|&row| results[row as usize].as_float()).collect();
            worker.machine.give(result.map_or_else(|| part.lane(doubles()), Identity::value));
            worker.park_lanes(part, Stop::Parted, Value::NIL);
            Ok(())
        })
    }

    /// Follows each row alone, from before the next instruction, or from a draw of `dist`.
    fn scatter(&mut self, mut lanes: Lanes, dist: Option<Value>) -> Result<()> {
        lanes.settle();
        let run = self.machine.freeze(if dist.is_some() { Resume::Across } else { Resume::Before });
        self.for_each_branch(0..lanes.block.len(), |worker, row, earlier| {
            let own = in_row(&mut worker.machine.cx.heap, &lanes.block, row, run);
            worker.machine.thaw(own, lanes.cohort.odometer);
            let (heap, _, predictions) = worker.machine.parts();
            predictions.extend(
                earlier.iter().map(|&predicted| Predicted {
                    value: in_row(heap, &lanes.block, row, predicted.value),
                    ..predicted
                }),
            );
            if let Some(dist) = dist {
                let dist = in_row(&mut worker.machine.cx.heap, &lanes.block, row, dist);
                let value = forward::draw(&mut worker.machine, dist, &mut worker.rng);
                worker.machine.give(value);
            }
            worker.follow(lanes.cohort.row(&lanes.block, row), Leave::OnlyForOneRow)
        })
    }

    fn stop_lanes(&mut self, mut lanes: Lanes, pause: Pause) {
        match pause {
            Pause::Join { join, place } => self.park_lanes(lanes, Stop::Join(join, place), Value::NIL),
            Pause::Await => self.park_lanes(lanes, Stop::Await, Value::NIL),
            Pause::Dead(death) => self.bury(lanes.cohort.rows, death),
            Pause::Done(value) => {
                let by_row = Some(value).filter(|&value| self.machine.cx.heap.holds_unknown(value));
                let (notes, counts) = (self.post_rows(&mut lanes, by_row), self.post_counts());
                let end = End::Done { value: by_row.is_none().then(|| self.post(value, true)), counts };
                let cohort = Cohort { block: Some(Box::new(lanes.block)), ..lanes.cohort };
                self.outbox.arrivals.push(Arrival { cohort, end, notes });
            }
            Pause::Draw(_) | Pause::Unknown | Pause::Decide { .. } => {
                unreachable!("the caller does these, and an agent has no lanes")
            }
        }
    }

    /// Posts what each row has predicted, and then its `result`. Gives the number of predictions.
    fn post_rows(&mut self, lanes: &mut Lanes, result: Option<Value>) -> usize {
        lanes.settle();
        let predictions = std::mem::take(self.machine.predictions());
        for predicted in &predictions {
            let label = self.post(predicted.label, true);
            let value = Value::bool(self.machine.cx.heap.holds_unknown(predicted.value));
            self.outbox.notes.push(Predicted { label, value, ..*predicted });
        }
        for row in (0..lanes.block.len()).take_while(|_| !predictions.is_empty() || result.is_some()) {
            for value in predictions.iter().map(|predicted| predicted.value).chain(result) {
                let value = self.post_in_row(&lanes.block, row, value);
                self.outbox.row_values.push(value);
            }
        }
        predictions.len()
    }

    fn park_lanes(&mut self, mut lanes: Lanes, stop: Stop, dist: Value) {
        let notes = self.post_rows(&mut lanes, None);
        let mut values = [self.machine.freeze(if stop == Stop::Draw { Resume::Across } else { Resume::Before }), dist];
        renumber(&mut self.machine.cx.heap, self.pool, &mut lanes.block, &mut values);
        let [run, dist] = values.map(|value| self.post(value, true));
        let next = if stop == Stop::Draw { Next::Draw(dist) } else { Next::Resume };
        let cohort = Cohort { run, next, block: Some(Box::new(lanes.block)), ..lanes.cohort };
        self.outbox.arrivals.push(Arrival { cohort, end: End::Parked(stop), notes });
    }

    /// Drops the columns that the run no longer holds.
    fn sweep_columns(&mut self, lanes: &mut Lanes) {
        let mut predictions = std::mem::take(self.machine.predictions());
        let run = self.machine.freeze(Resume::Before);
        let mut values: Vec<Value> =
            [run].into_iter().chain(predictions.iter().map(|predicted| predicted.value)).collect();
        renumber(&mut self.machine.cx.heap, self.pool, &mut lanes.block, &mut values);
        predictions.iter_mut().zip(&values[1..]).for_each(|(predicted, &value)| predicted.value = value);
        self.machine.thaw(values[0], lanes.cohort.odometer);
        *self.machine.predictions() = predictions;
        lanes.sweep_at = 2 * lanes.block.columns.len() + COLUMNS_BETWEEN_SWEEPS;
    }
}

/// Numbers the lanes of `values` in the order met, and drops every other column. Equal futures then have equal runs.
fn renumber(heap: &mut Heap, pool: &mut Pool, block: &mut Block, values: &mut [Value]) {
    let mut old: SmallVec<[Vec<f64>; 16]> = block.columns.drain(..).collect();
    let mut numbers: SmallVec<[Option<usize>; 16]> = smallvec::smallvec![None; old.len()];
    let mut renumbered = |lane: Value| {
        let number = numbers[lane.bits() as usize].get_or_insert_with(|| {
            block.columns.push(std::mem::take(&mut old[lane.bits() as usize]));
            block.columns.len() - 1
        });
        Value::unknown(Tag::Lane, *number)
    };
    values.iter_mut().for_each(|value| *value = heap.substitute(*value, &mut renumbered));
    old.into_iter().for_each(|column| pool.put(column));
    // A column from the pool may have room for far more rows.
    block.columns.iter_mut().for_each(|column| column.shrink_to(4 * column.len()));
}
