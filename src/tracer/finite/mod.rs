//! Traces all the runs of a program at once, with its finite draws as variables (Holtzen, Van den Broeck and Millstein 2020).
//!
//! What depends on those is a *finite value*: a table with a case for each of their joint outcomes, which the built-ins
//! themselves fill in. Collections stay concrete, and hold such values. A case may be or hold a node of the graph, where it
//! depends on a continuous draw too. At a branch the run parts into *paths*, which merge where they meet.

mod calls;
mod choices;
mod paths;
mod pending;
mod tables;
mod tabulation;

use rustc_hash::FxHashMap;

use self::paths::Paths;
use self::pending::Pending;
pub use self::tables::{Scope, Shape, Tables, Variable, is_finite, table_of};
use self::tabulation::{Tabulated, Tabulator};
use super::{Axis, Tracer};
use crate::compile::Kind;
use crate::dist;
use crate::fault::{Fault, FaultKind, Result};
use crate::library::{Context, Operator};
use crate::value::{Identity, Items, Tag, Value};
use crate::vm::Machine;

/// Why a trace has stopped.
pub enum Obstacle {
    /// It has done all the work that it was allowed on instructions and collections, or on the rows of tables.
    Laborious,
    Bulky,
    /// One table would have too many rows.
    Wide,
    /// A built-in has met a lazy sequence, which only the machine can force.
    Lazy,
    /// The program does something that finite values cannot express.
    Unsupported,
    /// One that holds for the whole inference.
    Fault(Fault),
}

pub type Attempt<T = ()> = std::result::Result<T, Obstacle>;

impl From<Fault> for Obstacle {
    fn from(fault: Fault) -> Obstacle {
        match fault.kind {
            FaultKind::Unforced => Obstacle::Lazy,
            FaultKind::Unordered => Obstacle::Fault(fault),
            _ => Obstacle::Unsupported,
        }
    }
}

/// The functions of cases that are no built-ins.
#[derive(Clone, Copy)]
enum Function {
    Truth,
    Select,
    Flatten,
    IsSame,
    Cell,
    Insert,
    Observe,
    Factor,
    Condition,
    Distribution,
    Once,
}

impl Function {
    fn name(self) -> Value {
        Value::raw(self as u64)
    }
}

/// What is left for the backend to do with an instruction.
pub enum Effect {
    None,
    /// To draw from this distribution, and give the machine the result.
    Draw(Value),
    /// To do this instruction, which is evidence, a prediction, or an `infer` whose arguments hold nodes alone.
    Evidence,
    Prediction,
    Infer,
}

pub struct FiniteTracer {
    /// It makes the cases that depend on continuous draws.
    pub tracer: Tracer,
    pub tabulator: Tabulator,
    paths: Paths,
    pending: Pending,
    /// Whether a choice between any two large collections may be pending. If not, the paths that hold them stay apart.
    pub postpones_any_choice: bool,
    /// Booleans that hold in the runs which fault, until the backend takes them. The trace is right only if none can.
    pub faults: Vec<Value>,
    /// The results that had no fault. Each step of a chain does the same to the same tables.
    results: FxHashMap<Key, Value>,
}

const MOST_RESULTS: usize = 1 << 12;

/// An instruction and its few operands, which are constants or depend on one and the same variable.
#[derive(PartialEq, Eq, Hash)]
struct Key(usize, [Identity; 3]);

impl Key {
    /// It comes with the extra field of the finite operands, which names the variable.
    #[inline(always)]
    fn of(machine: &Machine) -> Option<(Key, usize)> {
        if matches!(machine.instruction().kind, Kind::Sample | Kind::Observe) {
            return None;
        }
        let (mut key, mut scope) = ([Value::NIL.identity(); 3], None);
        for (place, operand) in machine.each_operand().enumerate() {
            if operand.is_young() || is_finite(operand) && *scope.get_or_insert(operand.extra()) != operand.extra() {
                return None;
            }
            *key.get_mut(place)? = table_of(operand);
        }
        Some((Key(machine.pc(), key), scope.filter(|&scope| tables::is_one_variable(scope))?))
    }
}

impl FiniteTracer {
    /// With `shares_memory`, a draw that `mem` or a lazy sequence has made on one path may serve the others too.
    pub fn new(shares_memory: bool) -> FiniteTracer {
        FiniteTracer {
            tracer: Tracer::new(Axis::Run),
            tabulator: Tabulator::default(),
            paths: Paths::new(shares_memory),
            pending: Pending::default(),
            postpones_any_choice: false,
            faults: Vec::new(),
            results: FxHashMap::default(),
        }
    }

    #[inline]
    pub fn tables(&self) -> &Tables {
        &self.tabulator.tables
    }

    #[inline]
    pub fn bytes(&self) -> usize {
        self.tabulator.bytes() + self.pending.bytes() + self.tracer.graph.size() * 64
    }

    /// Does the machine's next instruction if it has done the like before, and says whether it has.
    #[inline]
    pub fn repeats(&mut self, machine: &mut Machine) -> Attempt<bool> {
        let Some((key, scope)) = Key::of(machine) else { return Ok(false) };
        let Some(&result) = self.results.get(&key) else { return Ok(false) };
        machine.give(if is_finite(result) { result.with_extra(scope) } else { result });
        self.tabulator.spend(1).map(|()| true)
    }

    /// Traces the instruction at which the machine has paused for a symbolic value.
    #[inline]
    pub fn instruction(&mut self, machine: &mut Machine) -> Attempt<Effect> {
        if self.may_meet() && self.repeats(machine)? {
            return Ok(Effect::None);
        }
        let (operands, key) = (machine.operands(), Key::of(machine));
        let kind = &machine.instruction().kind;
        let effects = self.paths.effects;
        if self.has_parameters() {
            self.tracer.begin_instruction(machine, &operands);
        }
        // `mem` is asking for an entry that only some runs have.
        if operands.iter().any(|&operand| self.tables().may_be(operand, Tag::Cell)) {
            self.paths.doubt_memory();
        }
        let result = match (kind, operands.as_slice()) {
            (Kind::Branch(_), &[test]) => return self.branch(machine, test).map(|()| Effect::None),
            (Kind::Select, &[test, consequent, alternative]) => {
                let test = self.truth(&mut machine.cx, test)?;
                self.select(&mut machine.cx, test, consequent, alternative).map(Some)
            }
            (Kind::Sample | Kind::Observe, &[dist, ..]) if self.tables().may_be(dist, Tag::Record) => Ok(None),
            (Kind::Sample, &[dist]) => return Ok(Effect::Draw(dist)),
            (Kind::Observe | Kind::Factor | Kind::Condition, _) => return Ok(Effect::Evidence),
            (Kind::Predict, &[label, _]) if !machine.cx.heap.holds_symbolic(label) => return Ok(Effect::Prediction),
            // A fault that was put off has left some registers unset.
            (Kind::Settle, _) => return Err(Obstacle::Unsupported),
            (Kind::Invoke { .. }, &[callee, ..])
                if self.tables().may_be(callee, Tag::Closure) || self.tables().may_be(callee, Tag::Builtin) =>
            {
                Ok(None)
            }
            _ => match machine.called_builtin(&operands) {
                Some((builtin, _)) if builtin.operator == Some(Operator::MemKey) => {
                    return self.split(machine, true).map(|()| Effect::None);
                }
                Some((builtin, arguments))
                    if matches!(builtin.operator, Some(Operator::Infer | Operator::Evidence))
                        && !arguments.iter().any(|&argument| tabulation::holds_finite(&machine.cx.heap, argument)) =>
                {
                    return Ok(Effect::Infer);
                }
                Some((builtin, arguments)) if !builtin.purity.has_effect() => {
                    self.call(&mut machine.cx, builtin, &arguments).map(Some)
                }
                _ => Ok(None),
            },
        };
        match result {
            Ok(Some(value)) => {
                let is_plain = |scope| !value.is_young() && (!is_finite(value) || value.extra() == scope);
                if let Some((key, _)) = key.filter(|&(_, scope)| is_plain(scope) && self.paths.effects == effects) {
                    if self.results.len() == MOST_RESULTS {
                        self.results.clear();
                    }
                    self.results.insert(key, value);
                }
                machine.give(value);
            }
            Ok(None) | Err(Obstacle::Lazy) => self.split(machine, false)?,
            Err(obstacle) => return Err(obstacle),
        }
        Ok(Effect::None)
    }

    #[inline]
    fn has_parameters(&self) -> bool {
        !self.tracer.graph.nodes.is_empty()
    }

    /// Tabulates a function that reads all of its operands.
    #[inline]
    fn map(
        &mut self,
        cx: &mut Context,
        function: Function,
        operands: &[Value],
        compute: impl Fn(&mut Tracer, &mut Context, &[Value]) -> Result<Value>,
    ) -> Attempt<Value> {
        Ok(self.tabulate(cx, function.name(), operands, |_| true, compute)?.value)
    }

    /// As [`Tabulator::tabulate`], for any operands. It notes the faults.
    #[inline]
    fn tabulate(
        &mut self,
        cx: &mut Context,
        name: Value,
        operands: &[Value],
        is_read: impl Fn(usize) -> bool,
        compute: impl Fn(&mut Tracer, &mut Context, &[Value]) -> Result<Value>,
    ) -> Attempt<Tabulated> {
        let mut resolved = Items::new();
        for (index, &operand) in operands.iter().enumerate().take(if self.pending.is_empty() { 0 } else { usize::MAX })
        {
            resolved.push(if is_read(index) { self.resolved(cx, operand)? } else { operand });
        }
        let operands = if resolved.is_empty() { operands } else { &resolved };
        let tabulated =
            self.tabulator.tabulate(cx, name, operands, is_read, |cx, row| compute(&mut self.tracer, cx, row))?;
        self.fault_if(cx, tabulated.faults)?;
        Ok(tabulated)
    }

    /// What `compute` gives for each case of `finite`. No other call may have the same `name`.
    pub fn map_cases(
        &mut self,
        cx: &mut Context,
        finite: Value,
        name: Value,
        compute: impl Fn(&mut Tracer, &mut Context, Value) -> Option<Value>,
    ) -> Attempt<Value> {
        self.map(cx, Function::Once, &[finite, name], |tracer, cx, row| compute(tracer, cx, row[0]).ok_or_else(refused))
    }

    /// `value` as one finite value, if it holds any.
    #[inline]
    pub fn flattened(&mut self, cx: &mut Context, value: Value) -> Attempt<Value> {
        if !value.is_young() {
            return if self.pending.is_empty() { Ok(value) } else { self.resolved(cx, value) };
        }
        self.map(cx, Function::Flatten, &[value], |_, _, row| Ok(row[0]))
    }

    /// `dist`, with the fault of drawing from any case that is no distribution.
    pub fn distribution(&mut self, cx: &mut Context, dist: Value) -> Attempt<Value> {
        self.map(cx, Function::Distribution, &[dist], |tracer, _, row| {
            Some(row[0]).filter(|&dist| tracer.present(dist).is(Tag::Dist)).ok_or_else(refused)
        })
    }

    /// Counts a prediction of `label`, and gives how many there were before.
    pub fn count_prediction(&mut self, cx: &mut Context, label: Value) -> Attempt<Value> {
        let count = cx.heap.lookup(cx.state.counts, label).unwrap_or(Value::int(0));
        let next = self.call(cx, Operator::Inc.builtin(), &[count])?;
        cx.state.counts = cx.heap.map_insert(cx.state.counts, label, next);
        self.note_effect();
        Ok(count)
    }

    /// The log weight of the next instruction, which is evidence.
    pub fn log_weight(&mut self, machine: &mut Machine) -> Attempt<Value> {
        let (operands, kind, cx) = (machine.operands(), &machine.instruction().kind, &mut machine.cx);
        match kind {
            Kind::Observe => self.map(cx, Function::Observe, &operands, |tracer, cx, row| {
                log_density(tracer, cx, row[0], row[1]).and_then(checked)
            }),
            Kind::Factor => self.map(cx, Function::Factor, &operands, |tracer, cx, row| {
                let real = tracer.real_or_double(cx, row[0]);
                real.ok_or_else(refused).and_then(checked)
            }),
            _ => {
                let test = self.truth(cx, operands[0])?;
                self.map(cx, Function::Condition, &[test], |tracer, cx, row| {
                    choices::choose(tracer, cx, row[0], Value::float(0.0), Value::float(f64::NEG_INFINITY))
                })
            }
        }
    }
}

impl Tracer {
    /// A number as a double, or as a real node if it is symbolic.
    fn real_or_double(&mut self, cx: &mut Context, number: Value) -> Option<Value> {
        if !number.is_symbolic() {
            return cx.heap.number(number).map(Value::float);
        }
        self.real(cx, number).map(|node| self.value_of(node))
    }

    /// Whether `value` holds a node. It is quick where there are none.
    #[inline]
    fn is_parametric(&self, cx: &Context, value: Value) -> bool {
        !self.graph.nodes.is_empty() && cx.heap.holds_symbolic(value)
    }

    /// The log density of `value` under a case of a distribution, as a double or a real node.
    pub fn log_density_of_case(&mut self, cx: &mut Context, dist: Value, value: Value) -> Option<Value> {
        log_density(self, cx, dist, value).ok()
    }
}

fn log_density(tracer: &mut Tracer, cx: &mut Context, dist: Value, value: Value) -> Result<Value> {
    if !tracer.is_parametric(cx, dist) && !tracer.is_parametric(cx, value) {
        let family = dist::family(dist).filter(|family| family.could_observe(value));
        return family.ok_or_else(refused)?.log_density(&mut cx.heap, dist, value).map(Value::float);
    }
    let node = tracer.log_share(cx, dist, value).or_else(|| tracer.log_density(cx, dist, value));
    node.map(|node| tracer.value_of(node)).ok_or_else(refused)
}

fn checked(log_weight: Value) -> Result<Value> {
    if log_weight.as_float().is_none_or(|number| number < f64::INFINITY) { Ok(log_weight) } else { Err(refused()) }
}

/// The fault of one case. No user sees it: if any run can meet it, the trace is given up, and a machine words it.
fn refused() -> Fault {
    Fault::new("this case has no result")
}
