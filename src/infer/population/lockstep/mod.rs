//! Runs all the outcomes of a draw at once, for as long as they are the whole population and take one course.
//!
//! That is the case on a hidden Markov model. The machine runs each step once, with a traced value for the outcome, and
//! the next draw is a product with a matrix. A step that does anything else changes nothing, and is left to the workers.

mod columns;

use self::columns::{Columns, Matrix};
use super::Population;
use super::cohort::{Cohort, Next};
use super::fans::LEAST_LOG_FACTOR;
use super::ledger::{Entry, Ledger, Slot};
use super::stretch::Stretch;
use super::trellis::{NO_HISTORY, Trellis};
use crate::compile::Kind;
use crate::library::{self, Purity};
use crate::math::{exp_each, greatest, ln_each};
use crate::options::Shortcut;
use crate::value::{Heap, Store, Tag, Value};
use crate::vm::{Machine, Odometer, Pause, Resume};

/// The population gets back control, to collect and to report, after this many steps or this many cells.
const MOST_STEPS: u64 = 1024;
const MOST_CELLS: usize = 1 << 20;
/// Fewer steps than this do not pay for setting out.
const LEAST_STEPS: u64 = 4;

struct Lockstep<'a, 'p> {
    machine: Machine<'a>,
    trellis: &'p mut Trellis,
    ledger: &'p mut Ledger,
    filtering: bool,
    budget: usize,
    columns: Columns,
    /// The run, frozen at a draw, and the column of that draw's outcomes.
    run: Value,
    odometer: Odometer,
    outcomes: usize,
    log_weights: Vec<f64>,
    /// A filter keeps nothing here.
    history: Stretch,
    peak_states: usize,
    /// The log weights as the present step has changed them, and its predictions with their columns.
    weighed: Vec<f64>,
    predictions: Vec<(Slot, usize)>,
    /// For a filter, the log weights at each of those predictions.
    filtered: Vec<f64>,
}

impl Population<'_> {
    /// Advances `cohorts` by some steps, if they are the outcomes of one draw and nothing else is alive.
    pub(super) fn lockstep(&mut self, cohorts: &mut Vec<Cohort>) {
        let Some(first) =
            cohorts.first().filter(|_| self.barriers >= self.lockstep_at && self.may_go_in_lockstep(cohorts))
        else {
            return;
        };
        let (first, mut columns) = (first.clone(), Columns::default());
        let outcomes = columns.of_values(
            cohorts.iter().filter_map(|cohort| if let Next::Give(value) = cohort.next { Some(value) } else { None }),
        );
        let mut machine = self.job.machine(&self.store, Default::default());
        (machine.mode, machine.mode.wary) = (self.mode, true);
        let mut lockstep = Lockstep {
            machine,
            trellis: &mut self.trellis,
            ledger: &mut self.ledger,
            filtering: self.plan.filtering,
            budget: self.plan.size,
            columns,
            run: first.run,
            odometer: first.odometer,
            outcomes,
            log_weights: cohorts.iter().map(|cohort| cohort.log_weight).collect(),
            history: Stretch::entered_from(cohorts.iter().map(|cohort| cohort.node).collect()),
            peak_states: 0,
            weighed: Vec::new(),
            predictions: Vec::new(),
            filtered: Vec::new(),
        };
        let steps = (0..MOST_STEPS).take_while(|_| lockstep.step().is_some()).count() as u64;
        // Where it does not pay, it is tried at doubling intervals.
        self.lockstep_at = if steps < LEAST_STEPS { 2 * self.barriers + 8 } else { 0 };
        if steps == 0 {
            return;
        }
        let Lockstep { mut machine, columns, run, odometer, outcomes, log_weights, history, peak_states, .. } =
            lockstep;
        let (mut outbox, (heap, importer, _)) = (Vec::new(), machine.parts());
        let run = importer.post(heap, &mut outbox, run, true);
        drop(machine);
        let run =
            self.importer.deliver(&Heap::new(Store::none(), Store::none(), outbox, 0), &mut self.store, run, true);
        let matters = history.has_predictions() || history.entries.iter().any(|&node| node != NO_HISTORY);
        let nodes = matters.then(|| self.trellis.add_stretch(history, log_weights.len()));
        let rows =
            columns.all[outcomes].values.iter().zip(log_weights).zip(0..).filter(|row| row.0.1 > f64::NEG_INFINITY);
        *cohorts = rows
            .map(|((&value, log_weight), row)| {
                let node = nodes.map_or(NO_HISTORY, |first| first + row);
                Cohort { run, next: Next::Give(value), node, odometer, ..first.part(0, log_weight) }
            })
            .collect();
        self.log.note_states(peak_states, true);
        self.job.watcher.advance(steps, None, "steps");
    }

    fn may_go_in_lockstep(&self, cohorts: &[Cohort]) -> bool {
        let is_outcome = |cohort: &Cohort| matches!(cohort.next, Next::Give(_)) && cohort.run.same(cohorts[0].run);
        (2..=self.plan.size).contains(&cohorts.len())
            && cohorts.iter().all(is_outcome)
            && self.schedule.cohorts().next().is_none()
            // Drawing backward follows notes on edges, and a stream is answered row by row.
            && !(self.plan.agent || self.job.options.draws || self.job.server.stream().is_some())
            && self.job.options.allows(Shortcut::Lanes)
    }
}

impl Lockstep<'_, '_> {
    /// Goes on to the next draw, unless that cannot be done in lockstep.
    fn step(&mut self) -> Option<()> {
        let heap = &self.machine.cx.heap;
        (self.columns.size + heap.top() < MOST_CELLS).then_some(())?;
        let rows = self.log_weights.len();
        self.weighed.clone_from(&self.log_weights);
        self.predictions.clear();
        self.filtered.clear();
        self.machine.floor = heap.top();
        self.machine.thaw(self.run, self.odometer);
        self.machine.give(Value::unknown(Tag::Traced, self.outcomes));
        loop {
            let pause = self.machine.run().ok()?;
            self.take_predictions(rows)?;
            let operands = self.machine.operands();
            // Columns are kept under their operands, which therefore must not move.
            self.machine.floor = self.machine.cx.heap.top();
            let column = match (pause, &self.machine.instruction().kind) {
                (Pause::Draw(_) | Pause::Unknown, Kind::Sample) => return self.draw(rows, operands[0]),
                (Pause::Unknown, Kind::Observe) if !self.machine.cx.heap.holds_unknown(operands[1]) => {
                    let dists = self.columns.of_operand(&mut self.machine, rows, operands[0])?;
                    self.columns.add_log_densities(&mut self.machine.cx.heap, dists, operands[1], &mut self.weighed)?;
                    self.machine.weigh(0.0, Value::NIL).ok()?;
                    None
                }
                (Pause::Unknown, Kind::Select) => {
                    let select = |_: &mut Machine, own: &[Value]| Some(own[if own[0].is_truthy() { 1 } else { 2 }]);
                    Some(self.columns.derive(&mut self.machine, rows, &operands, select)?)
                }
                (Pause::Unknown, &Kind::Builtin(number)) => {
                    let builtin =
                        Some(library::registry()[number]).filter(|builtin| builtin.purity != Purity::Effect)?;
                    Some(self.columns.derive(&mut self.machine, rows, &operands, |machine, own| {
                        (builtin.run)(&mut machine.cx, own).ok()
                    })?)
                }
                _ => return None,
            };
            self.machine.floor = self.machine.cx.heap.top();
            column.into_iter().for_each(|column| self.machine.give(self.columns.value(column)));
        }
    }

    fn take_predictions(&mut self, rows: usize) -> Option<()> {
        for at in 0..self.machine.predictions().len() {
            let predicted = self.machine.predictions()[at];
            let column = self.columns.of_operand(&mut self.machine, rows, predicted.value)?;
            let is_lasting = |column: &columns::Column| {
                column.predicted.is_some() || column.values.iter().all(|value| value.is_constant())
            };
            (predicted.label.is_constant() && is_lasting(&self.columns.all[column])).then_some(())?;
            self.predictions
                .push((self.ledger.slot(&self.machine.cx.heap, predicted.label, predicted.index).ok()?, column));
            if self.filtering {
                self.filtered.extend(self.weighed.iter().map(|log_weight| log_weight + predicted.log_weight));
            }
        }
        self.machine.predictions().clear();
        Some(())
    }

    /// Ends the step at a draw from `dist`, if the rows differ in nothing else.
    fn draw(&mut self, rows: usize, dist: Value) -> Option<()> {
        let run = self.machine.freeze(Resume::Across);
        (!self.machine.cx.heap.holds_unknown(run)).then_some(())?;
        let dists = self.columns.of_operand(&mut self.machine, rows, dist)?;
        let Matrix { outcomes, start } = self.columns.matrix(&mut self.machine.cx.heap, self.trellis, dists)?;
        let (width, scale) = (self.columns.all[outcomes].values.len(), greatest(&self.weighed));
        let is_held = |&log_weight: &f64| log_weight - scale > LEAST_LOG_FACTOR || log_weight == f64::NEG_INFINITY;
        (scale.is_finite() && width <= self.budget && self.weighed.iter().all(is_held)).then_some(())?;

        // Nothing can fail from here on.
        self.record_predictions(rows);
        self.weighed.iter_mut().for_each(|log_weight| *log_weight -= scale);
        exp_each(&mut self.weighed);
        self.log_weights.clear();
        self.log_weights.resize(width, 0.0);
        crate::math::add_product(
            &self.weighed,
            &self.trellis.probabilities[start..][..rows * width],
            &mut self.log_weights,
        );
        let states = if dist.is_unknown() { self.weighed.iter().filter(|&&weight| weight > 0.0).count() } else { 1 };
        self.peak_states = self.peak_states.max(states);
        ln_each(&mut self.log_weights);
        let log_scale = scale + self.machine.log_weight;
        self.log_weights.iter_mut().for_each(|log_weight| *log_weight += log_scale);
        if !self.filtering {
            self.history.step(&self.weighed, start);
        }
        (self.run, self.odometer, self.outcomes) = (run, self.machine.odometer(), outcomes);
        Some(())
    }

    fn record_predictions(&mut self, rows: usize) {
        for (at, &(slot, column)) in self.predictions.iter().enumerate() {
            let column = &mut self.columns.all[column];
            if self.filtering {
                let entries = column.values.iter().zip(&self.filtered[at * rows..]).map(|(&value, &weight)| Entry {
                    value,
                    weight,
                    rows: 1.0,
                });
                self.ledger.open.entry(slot).or_default().extend(entries);
            } else {
                let values = *column.predicted.get_or_insert_with(|| self.history.keep_values(&column.values));
                self.history.predict(slot, rows, values);
            }
        }
    }
}
