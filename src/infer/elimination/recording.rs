//! Traces all the runs of a query into a factor graph: a variable for each draw, and a factor for each piece of evidence.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::gradient::Operations;
use super::network::{Factor, Network, Role};
pub use super::parameters::Parameters;
use crate::compile::Kind;
use crate::dist::{self, Outcome, ScalarFamily, Support};
use crate::fault::{Fault, FaultKind};
use crate::graph::{Graph, NodeId};
use crate::infer::forward::LatestDeath;
use crate::infer::history::{Labels, Slot};
use crate::infer::job::Job;
use crate::math::{Column, log_add};
use crate::tracer::finite::{Attempt, Effect, FiniteTracer, Obstacle, Shape, is_finite, table_of};
use crate::value::{Identity, Tag, Value};
use crate::vm::{Death, Machine, Pause};

/// The value of a prediction in the runs that do not make it.
pub const ABSENT: Value = Value::raw(0);
/// In place of the log probability of an outcome that depends on parameters.
const VARIES: f64 = f64::INFINITY;
const IMPOSSIBLE: Value = Value::float(f64::NEG_INFINITY);
/// The work that a trace is allowed for each draw, weight or prediction of all runs, and for each outcome of such a draw.
/// The marginal filter would do as much with a few dozen states.
const WORK_PER_EVENT: i64 = 300;
const WORK_PER_OUTCOME: i64 = 24;
/// What an outcome counts for if it is a new collection. A program that draws those is written for the filter.
const WORK_PER_COLLECTION: usize = 200;
/// The filter would list the outcomes of each distribution too, so this many of them are not counted as work.
const FREE_OUTCOMES: usize = 1 << 21;

/// A table with no more rows than this is left to grow. For a gradient the passes are made again and again, so there a
/// smaller plan is worth more variables.
const FEW_ROWS: usize = 16;
const FEW_ROWS_FOR_GRADIENT: usize = 3;
/// With nodes to make, a trace earns this many times as much.
const EARNINGS_FOR_GRADIENT: i64 = 16;

/// The most that a trace may take.
#[derive(Clone, Copy)]
pub struct Allowance {
    /// The work on instructions and collections, and that on rows, beside what its draws and weights earn.
    pub work: i64,
    pub bulk: i64,
    /// Of a finite value, and of a potential.
    pub rows: usize,
    pub entries: usize,
    pub bytes: usize,
}

/// A prediction, or with no slot a boolean that holds in runs which fault. It is a query if its value is finite.
pub struct Output {
    pub slot: Option<Slot>,
    pub value: Value,
    /// Whether only some runs make it.
    pub is_guarded: bool,
}

/// What is known of a table of distributions. The steps of a chain draw from one and the same.
#[derive(Clone, Copy)]
struct Transition {
    outcomes: Shape,
    potential: u32,
}

/// The parameters of a table of distributions of one family of numbers, by row, or once if all rows have the same.
struct Columns {
    family: &'static dyn ScalarFamily,
    parameters: SmallVec<[Vec<f64>; 3]>,
}

pub struct Recording<'a> {
    pub job: &'a Job<'a>,
    pub machine: Machine<'a>,
    pub finite: FiniteTracer,
    pub network: Network,
    pub labels: Labels,
    pub outputs: Vec<Output>,
    /// The evidence that depends on no variable.
    pub log_weight: f64,
    pub draws: usize,
    /// The fault of the evidence that no run passes, if some is plainly that.
    pub death: Option<Fault>,
    /// The factor at which to stop, and fail as if no run passed it.
    pub fatal_factor: usize,
    /// With these, a draw that is not finite is a node of the graph. Each potential that depends on one has its entries.
    pub(super) parameters: Option<Parameters>,
    varying: FxHashMap<u32, Vec<Value>>,
    /// The real nodes of the evidence that depends on such draws alone, and the operations that some of those stand for.
    pub(super) terms: Vec<Value>,
    pub(super) operations: Operations,
    pub(super) integrals: Vec<(NodeId, Graph)>,
    pub(super) largest_table: usize,
    /// Whether an inner query is being traced, and the node that stands for the predictions of any.
    pub(super) is_inner: bool,
    pub(super) inner_predictions: Option<NodeId>,
    allowance: Allowance,
    /// Whether a draw that a run does not make must weigh nothing in its greatest outcome too, and not only in its sum.
    is_for_best: bool,
    free_outcomes: usize,
    /// These go by a table, or by a concrete value.
    transitions: FxHashMap<Identity, Transition>,
    weights: FxHashMap<Identity, u32>,
    functions: FxHashMap<Identity, u32>,
    columns: FxHashMap<Identity, Option<Columns>>,
    logs: Vec<f64>,
}

impl<'a> Recording<'a> {
    pub fn new(job: &'a Job<'a>, allowance: Allowance, is_for_best: bool) -> Recording<'a> {
        let mut finite = FiniteTracer::new(!is_for_best);
        let tabulator = &mut finite.tabulator;
        (tabulator.work_left, tabulator.bulk_left, tabulator.most_rows) =
            (allowance.work, allowance.bulk, allowance.rows);
        tabulator.few_rows = FEW_ROWS;
        Recording {
            job,
            machine: job.lone_machine(),
            finite,
            network: Network::default(),
            labels: Labels::default(),
            outputs: Vec::new(),
            log_weight: 0.0,
            draws: 0,
            death: None,
            fatal_factor: usize::MAX,
            parameters: None,
            varying: FxHashMap::default(),
            terms: Vec::new(),
            operations: Operations::default(),
            integrals: Vec::new(),
            largest_table: 0,
            is_inner: false,
            inner_predictions: None,
            allowance,
            is_for_best,
            free_outcomes: FREE_OUTCOMES,
            transitions: FxHashMap::default(),
            weights: FxHashMap::default(),
            functions: FxHashMap::default(),
            columns: FxHashMap::default(),
            logs: Vec::new(),
        }
    }

    pub fn set_parameters(&mut self, parameters: Parameters) {
        self.parameters = Some(parameters);
        self.finite.tabulator.few_rows = FEW_ROWS_FOR_GRADIENT;
    }

    /// The log of each entry of a potential, as a double or a real node.
    pub fn entries(&self, potential: u32) -> Vec<Value> {
        self.varying.get(&potential).cloned().unwrap_or_else(|| {
            let (weights, log_factor) =
                (self.network.potentials.weights(potential), self.network.potentials.log_factor(potential));
            (0..weights.numbers.len()).map(|entry| Value::float(weights.log(entry) + log_factor)).collect()
        })
    }

    /// Adds a potential that has such entries.
    fn add_potential(&mut self, entries: Vec<Value>) -> u32 {
        let varies = entries.iter().any(|entry| entry.is_symbolic());
        // What varies may be possible elsewhere, whatever it is at present.
        self.logs.clear();
        self.logs.extend(entries.iter().map(|entry| entry.as_float().unwrap_or(0.0)));
        let potential = self.network.potentials.add(&self.logs, varies);
        self.varying.extend(varies.then_some((potential, entries)));
        potential
    }

    /// Follows each path to its end.
    pub fn run(&mut self) -> Attempt {
        self.job.start(&mut self.machine)?;
        self.machine.mode.tracing = true;
        self.follow_paths()
    }

    pub(super) fn follow_paths(&mut self) -> Attempt {
        loop {
            let pause = self.advance()?;
            self.take_effects()?;
            let has_more = match pause {
                Ok(None) => self.finite.switch(&mut self.machine).map(|()| true)?,
                Ok(Some(Pause::Draw(dist))) => self.draw(dist).map(|()| true)?,
                Ok(Some(Pause::Symbolic)) => match self.finite.instruction(&mut self.machine)? {
                    Effect::None => true,
                    Effect::Draw(dist) => self.draw(dist).map(|()| true)?,
                    Effect::Evidence => self.evidence()?,
                    Effect::Infer => self.infer().map(|()| true)?,
                    Effect::Prediction => self.predict_at_finite_index().map(|()| true)?,
                },
                Ok(Some(Pause::Dead(death))) => self.die(death)?,
                Ok(Some(Pause::Done(value))) => {
                    if !self.is_inner {
                        self.predict(Slot::RESULT, value, Value::TRUE)?;
                    }
                    self.finite.end_path(&mut self.machine, false)?
                }
                Err(fault) if matches!(fault.kind, FaultKind::Program | FaultKind::Impossible) => {
                    self.finite.fault_if(&mut self.machine.cx, Value::TRUE)?;
                    self.finite.end_path(&mut self.machine, true)?
                }
                Err(fault) => return Err(fault.into()),
                Ok(Some(_)) => return Err(Obstacle::Unsupported),
            };
            self.take_definitions()?;
            if std::mem::take(&mut self.finite.tabulator.has_new_values) {
                self.machine.pin();
            }
            if !has_more {
                return Ok(());
            }
            if self.machine.has_lost_count_of_fixed() {
                return Err(Obstacle::Unsupported);
            }
        }
    }

    /// Runs to a pause, or with none to where another path waits.
    #[inline]
    fn advance(&mut self) -> Attempt<Result<Option<Pause>, Fault>> {
        while !self.finite.may_meet() {
            match self.machine.run_to_step() {
                Ok(None) if self.finite.repeats(&mut self.machine)? => {}
                Ok(None) if self.machine.is_at_symbolic_choice() => return Ok(Ok(Some(Pause::Symbolic))),
                Ok(None) => match self.machine.step_and_recover() {
                    Ok(None) => {}
                    stopped => return Ok(stopped),
                },
                stopped => return Ok(stopped),
            }
        }
        while !self.finite.has_met(&self.machine)? {
            match self.machine.step_and_recover() {
                Ok(None) => {}
                stopped => return Ok(stopped),
            }
        }
        Ok(Ok(None))
    }

    /// Records what the machine has weighed and predicted by itself, since it last paused.
    #[inline]
    fn take_effects(&mut self) -> Attempt {
        self.finite.note_cells(self.machine.cx.state);
        for number in 0..self.machine.predictions().len() {
            let predicted = self.machine.predictions()[number];
            if let Some(slot) = self.slot(predicted.label, predicted.index)? {
                self.predict(slot, predicted.value, Value::TRUE)?;
            }
            self.finite.note_effect();
        }
        self.machine.predictions().clear();
        // A run that has died is weighed by `die`.
        match std::mem::take(&mut self.machine.log_weight) {
            0.0 | f64::NEG_INFINITY => Ok(()),
            log_weight => self.weigh(Value::float(log_weight), None),
        }
    }

    /// Adds the factors of the variables and the faults that the tracer has come upon.
    #[inline(always)]
    pub(super) fn take_definitions(&mut self) -> Attempt {
        let has_none = self.finite.tables().definitions.is_empty() && self.finite.faults.is_empty();
        if has_none { Ok(()) } else { self.add_definitions() }
    }

    fn add_definitions(&mut self) -> Attempt {
        for (variable, value) in std::mem::take(&mut self.finite.tabulator.tables.definitions) {
            let tables = self.finite.tables();
            let function = self.functions.entry(table_of(value));
            let function = *function.or_insert_with(|| self.network.add_function(tables.picks(value)));
            let mut scope = tables.scope(value);
            scope.push(variable);
            self.network.factors.push(Factor { scope, role: Role::Function(function) });
        }
        for value in std::mem::take(&mut self.finite.faults) {
            if value.is_symbolic() && !is_finite(value) {
                return Err(Obstacle::Unsupported);
            }
            self.add_output(Output { slot: None, value, is_guarded: false });
        }
        self.check_memory()
    }

    /// Allows the trace more work, if what it has just met is met by every run.
    #[inline]
    fn earn(&mut self, outcomes: usize) -> Attempt {
        if self.finite.is_alone() {
            let rate = if self.parameters.is_some() { EARNINGS_FOR_GRADIENT } else { 1 };
            self.finite.tabulator.work_left += rate * WORK_PER_EVENT;
            self.finite.tabulator.bulk_left += rate * (WORK_PER_EVENT + WORK_PER_OUTCOME * outcomes as i64);
        }
        self.check_memory()
    }

    #[inline]
    fn check_memory(&self) -> Attempt {
        if self.bytes() > self.allowance.bytes { Err(Obstacle::Unsupported) } else { Ok(()) }
    }

    #[inline]
    pub fn bytes(&self) -> usize {
        self.finite.bytes()
            + self.network.bytes()
            + self.machine.pinned() * Value::BYTES
            + size_of_val(&self.outputs[..])
            + (self.transitions.len() + self.weights.len() + self.columns.len()) * 64
    }

    #[inline]
    fn draw(&mut self, mut dist: Value) -> Attempt {
        dist = self.finite.tabulator.interned(&self.machine.cx.heap, dist);
        let mut known = self.transitions.get(&table_of(dist)).copied();
        if known.is_none() && self.parameters.is_some() && self.draw_parameter(dist)? {
            return self.earn(0);
        }
        let cx = &mut self.machine.cx;
        let given = dist;
        if known.is_none() && !self.finite.tables().rows(&dist).0.iter().all(|case| case.is(Tag::Dist)) {
            dist = self.finite.distribution(cx, dist)?;
        }
        if self.is_for_best && !self.finite.is_alone() {
            let guard = self.finite.guard(cx)?;
            dist = self.finite.select_whole(cx, guard, dist, ABSENT)?;
        }
        dist = self.finite.tabulator.settled(dist);
        if !dist.same(given) {
            known = self.transitions.get(&table_of(dist)).copied();
        }
        let Transition { outcomes, potential } = known.map_or_else(|| self.add_transition(dist), Ok)?;
        self.take_definitions()?;
        let tables = &mut self.finite.tabulator.tables;
        let value = tables.variable(outcomes);
        let count = tables.rows(&value).1.len();
        if count > 1 {
            let mut scope = if is_finite(dist) { tables.scope(dist) } else { SmallVec::new() };
            scope.push(tables.sizes.len() as u32 - 1);
            self.network.factors.push(Factor { scope, role: Role::Draw(potential) });
        }
        self.draws += 1;
        self.machine.give(value);
        self.earn(count)
    }

    /// Lists the outcomes of each case of `dist`. A case that is no distribution is in runs that do not draw.
    fn add_transition(&mut self, dist: Value) -> Attempt<Transition> {
        let (cases, picks) = self.finite.tables().rows(&dist);
        let (cases, picks) = (cases.to_vec(), picks.to_vec());
        let (mut listed, mut ends) = (Vec::<Outcome>::new(), vec![0]);
        for &case in &cases {
            match self.present(case) {
                Some(present) if present.same(case) => {
                    let (heap, family) = (&mut self.machine.cx.heap, dist::family_of(case));
                    match family.support(heap, case) {
                        Support::Finite(count) if count > self.allowance.rows as u64 => return Err(Obstacle::Wide),
                        Support::Finite(_) => family.outcomes(heap, case, &mut listed),
                        _ => return Err(Obstacle::Unsupported),
                    }
                }
                Some(present) => {
                    let values = self.outcomes_for_any_parameters(case, present)?;
                    listed.extend(values.into_iter().map(|value| Outcome { value, log_probability: VARIES }));
                }
                None => {}
            }
            if listed.len() > self.allowance.entries {
                return Err(Obstacle::Wide);
            }
            ends.push(listed.len());
        }
        let (heap, tabulator) = (&self.machine.cx.heap, &mut self.finite.tabulator);
        let (mut columns, mut values) = (FxHashMap::default(), Vec::new());
        for outcome in &mut listed {
            outcome.value = tabulator.interned(heap, outcome.value);
            if columns.insert(outcome.value.identity(), 0).is_none() {
                values.push(outcome.value);
            }
        }
        values.sort_by(|&a, &b| heap.order(a, b));
        values.iter().enumerate().for_each(|(column, value)| _ = columns.insert(value.identity(), column));
        if values.is_empty() {
            values.push(Value::NIL);
        }
        let (width, entries) = (values.len(), picks.len().saturating_mul(values.len()));
        if entries > self.allowance.entries {
            return Err(Obstacle::Wide);
        }
        let free = listed.len().min(self.free_outcomes);
        self.free_outcomes -= free;
        tabulator.spend_in_bulk(4 * (listed.len() - free) + entries.saturating_sub(16 * listed.len()) / 4)?;
        tabulator.spend(WORK_PER_COLLECTION * values.iter().filter(|value| value.is_young()).count())?;

        let outcomes = tabulator.tables.of_outcomes(&values);

        let mut logs = vec![IMPOSSIBLE; entries];
        for (row, &pick) in logs.chunks_mut(width).zip(&picks) {
            let own = &listed[ends[pick as usize]..ends[pick as usize + 1]];
            for &Outcome { value, log_probability } in own {
                let entry = &mut row[columns[&value.identity()]];
                *entry = match log_probability {
                    VARIES => {
                        let density =
                            self.finite.tracer.log_density_of_case(&mut self.machine.cx, cases[pick as usize], value);
                        density.ok_or(Obstacle::Unsupported)?
                    }
                    _ => Value::float(log_add(f64::from_bits(entry.bits()), log_probability)),
                };
            }
            if own.is_empty() {
                row[0] = Value::float(0.0);
            }
        }
        let transition = Transition { outcomes, potential: self.add_potential(logs) };
        self.transitions.insert(table_of(dist), transition);
        self.machine.pin();
        Ok(transition)
    }

    /// Does an `observe`, a `factor` or a `condition`, and gives whether any path is left.
    #[inline]
    fn evidence(&mut self) -> Attempt<bool> {
        let operands = self.machine.operands();
        let (observed, pc) = (operands[operands.len() - 1], self.machine.pc());
        let death = Death { pc, value: self.finite.tables().rows(&observed).0[0] };
        let is_observation = matches!(self.machine.instruction().kind, Kind::Observe);
        if is_observation && self.score_columns(operands[0], observed) {
            self.machine.weigh(0.0, Value::NIL)?;
            let potential = self.network.potentials.add(&self.logs, false);
            self.add_weight(operands[0], potential, Some(death))?;
            return self.earn(0).map(|()| true);
        }
        let log_weight = self.finite.log_weight(&mut self.machine)?;
        self.machine.weigh(0.0, Value::NIL)?;
        if log_weight.same(IMPOSSIBLE) {
            return self.die(death);
        }
        self.weigh(log_weight, Some(death)).map(|()| true)
    }

    /// Scores a reading that is unlikely to recur under each row of `dist`, with no table of its own, if that can be done.
    #[inline]
    fn score_columns(&mut self, dist: Value, reading: Value) -> bool {
        let Some(x) = reading.as_float().filter(|_| is_finite(dist) && self.finite.is_alone()) else { return false };
        let (heap, tables) = (&self.machine.cx.heap, self.finite.tables());
        let columns = self.columns.entry(table_of(dist)).or_insert_with(|| {
            let (cases, picks) = (tables.cases(dist), tables.picks(dist));
            let family = dist::family(cases[0])?.scalar().filter(|family| family.takes_doubles())?;
            cases.iter().all(|case| case.is(Tag::Dist) && case.extra() == cases[0].extra()).then_some(())?;
            let column = |cell: usize| {
                let numbers: Option<Vec<f64>> =
                    picks.iter().map(|&pick| heap.cells(cases[pick as usize])[cell].as_float()).collect();
                numbers
                    .map(|all| if all.iter().all(|one| one.to_bits() == all[0].to_bits()) { vec![all[0]] } else { all })
            };
            Some(Columns { family, parameters: (1..cases[0].width()).map(column).collect::<Option<_>>()? })
        });
        let Some(Columns { family, parameters }) = columns else { return false };
        if !dist::family_of(tables.cases(dist)[0]).could_observe(reading) {
            return false;
        }
        let parameters: SmallVec<[Column; 3]> = parameters
            .iter()
            .map(|column| if let [same] = column[..] { Column::Same(same) } else { Column::Each(column) })
            .collect();
        self.logs.resize(tables.picks(dist).len(), 0.0);
        self.finite.tabulator.bulk_left -= self.logs.len() as i64 / 2;
        family.score_each(&parameters, Column::Same(x), &mut self.logs);
        !x.is_nan() && self.logs.iter().fold(true, |all, &log| all & (log < f64::INFINITY))
    }

    /// Weighs the runs on the running path. `death` is what to say if none of them is left.
    fn weigh(&mut self, log_weight: Value, death: Option<Death>) -> Attempt {
        self.finite.note_effect();
        let cx = &mut self.machine.cx;
        let guard = self.finite.guard(cx)?;
        let log_weight = self.finite.select_whole(cx, guard, log_weight, Value::float(0.0))?;
        self.weigh_every_run(log_weight, death)
    }

    pub(super) fn weigh_every_run(&mut self, log_weight: Value, death: Option<Death>) -> Attempt {
        let log_weight = self.finite.tabulator.settled(log_weight);
        if let Some(number) = log_weight.as_float() {
            self.log_weight += number;
            self.death =
                self.death.take().or_else(|| death.filter(|_| number.is_infinite()).map(|at| self.fault_of(at)));
            return Ok(());
        }
        if !is_finite(log_weight) {
            self.terms.push(log_weight);
            return self.earn(0);
        }
        let potential = self.weights.get(&table_of(log_weight)).copied().unwrap_or_else(|| {
            let (cases, picks) = self.finite.tables().rows(&log_weight);
            let potential = self.add_potential(picks.iter().map(|&pick| cases[pick as usize]).collect());
            self.weights.insert(table_of(log_weight), potential);
            potential
        });
        self.add_weight(log_weight, potential, death)?;
        self.earn(0)
    }

    /// Adds a factor over the variables of `finite`.
    #[inline]
    fn add_weight(&mut self, finite: Value, potential: u32, death: Option<Death>) -> Attempt {
        self.take_definitions()?;
        if let Some(death) = death.filter(|_| self.network.factors.len() == self.fatal_factor) {
            return Err(Obstacle::Fault(self.fault_of(death)));
        }
        self.network.factors.push(Factor { scope: self.finite.tables().scope(finite), role: Role::Weight(potential) });
        Ok(())
    }

    /// Ends a path whose evidence is impossible, and gives whether any is left.
    fn die(&mut self, death: Death) -> Attempt<bool> {
        self.weigh(IMPOSSIBLE, Some(death))?;
        self.finite.end_path(&mut self.machine, true)
    }

    fn fault_of(&self, death: Death) -> Fault {
        let mut latest = LatestDeath::default();
        latest.note(&self.machine, death);
        latest.impossible()
    }

    #[inline]
    fn slot(&mut self, label: Value, index: usize) -> Attempt<Option<Slot>> {
        let heap = &self.machine.cx.heap;
        let label = self.finite.tabulator.interned(heap, label);
        Ok(self.labels.slot_of_pinned(self.job.options, label, heap, label, index)?)
    }

    /// Records a prediction of the runs on the running path in which `test` holds.
    #[inline]
    fn predict(&mut self, slot: Slot, value: Value, test: Value) -> Attempt {
        let cx = &mut self.machine.cx;
        let (mut value, mut guard) = (self.finite.flattened(cx, value)?, test);
        if !self.finite.is_alone() || test.is_symbolic() {
            guard = self.finite.guard(cx)?;
            guard = self.finite.and(cx, guard, test)?;
            value = self.finite.select_whole(cx, guard, value, ABSENT)?;
        }
        let value = self.finite.tabulator.settled(value);
        self.take_definitions()?;
        if !value.same(ABSENT) {
            self.add_output(Output { slot: Some(slot), value, is_guarded: guard.is_symbolic() });
        }
        self.earn(0)
    }

    /// Does a `predict` whose label the runs have predicted unequally often.
    fn predict_at_finite_index(&mut self) -> Attempt {
        let operands = self.machine.operands();
        let count = self.finite.count_prediction(&mut self.machine.cx, operands[0])?;
        for index in self.finite.tables().rows(&count).0.to_vec() {
            if let Some(slot) = self.slot(operands[0], index.as_int().ok_or(Obstacle::Unsupported)? as usize)? {
                let test = self.finite.is_case(&mut self.machine.cx, count, index)?;
                self.predict(slot, operands[1], test)?;
            }
        }
        self.machine.give(Value::NIL);
        Ok(())
    }

    #[inline]
    fn add_output(&mut self, output: Output) {
        if is_finite(output.value) {
            let role = Role::Query(self.outputs.len() as u32);
            self.network.factors.push(Factor { scope: self.finite.tables().scope(output.value), role });
        }
        self.outputs.push(output);
    }
}
