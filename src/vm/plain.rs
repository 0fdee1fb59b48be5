//! What each instruction means.

use super::machine::{Death, Machine, Pause, Predicted, STEPS_PER_CHOICE};
use super::op::{COUNTED_SITES, Executable};
use crate::compile::{Helper, Join, Kind, drawn_label};
use crate::dist;
use crate::fault::{Fault, Result};
use crate::library;
use crate::value::{Tag, Value};

impl Machine<'_> {
    /// Does the next instruction. A fault from here has no place yet.
    pub fn step(&mut self) -> Result<Option<Pause>> {
        match self.instruction().kind {
            Kind::Jump(to) => self.pc = to,
            Kind::Recall(stretch) => return Ok(self.recall(stretch)),
            Kind::Loop(head, join) => return self.go_round(head, join, self.pc),
            // Every recursion waits at one place, after the bodies of all functions.
            Kind::Enter(join) => return self.go_round(self.pc + 1, join, usize::MAX),
            ref kind if !self.mode.evidence.includes(kind) => self.give(Value::NIL),
            ref kind => {
                if let (&Kind::Builtin(builtin), &[operand]) = (kind, &self.instruction().operands[..])
                    && self.read(operand).is(Tag::Stream)
                    && let Some((stream, operator)) = self.stream_for(builtin)
                {
                    return self.read_stream(stream, operator, self.read(operand));
                }
                if matches!(kind, Kind::Call { .. } | Kind::Invoke { .. }) {
                    self.keep_house()?;
                }
                let operands = self.operands();
                if self.mode.tracing && self.inspects_symbolic(&operands) {
                    return Ok(Some(Pause::Symbolic));
                }
                return self.execute(&operands);
            }
        }
        Ok(None)
    }

    fn go_round(&mut self, head: usize, join: Join, place: usize) -> Result<Option<Pause>> {
        self.keep_house()?;
        self.cx.steps += 1;
        let join = if join == Join::No || self.is_in_memoized_call() { Join::No } else { join };
        if join != Join::No {
            self.abandon_stretches();
        }
        self.rounds = self.rounds.wrapping_add(u32::from(join != Join::No));
        self.pc = head;
        Ok(self.mode.joins.is_some_and(|least| join >= least).then_some(Pause::Join { join, place }))
    }

    /// Does the next instruction as if its operands were `operands`, after a [`Pause::Symbolic`].
    pub fn step_with(&mut self, operands: &[Value]) -> Result<Option<Pause>> {
        self.execute(operands).or_else(|fault| self.recover_with(fault, operands).map(|()| None))
    }

    fn execute(&mut self, operands: &[Value]) -> Result<Option<Pause>> {
        match self.instruction().kind {
            Kind::Sample | Kind::Predict | Kind::Decide | Kind::Feature | Kind::Throw => self.memory.memo.note_effect(),
            // Evidence that is not heeded leaves no other trace.
            Kind::Observe | Kind::Factor | Kind::Condition if self.mode.evidence != super::Evidence::All => {
                self.memory.memo.note_effect();
            }
            _ => {}
        }
        if let (Kind::Sample, &[dist]) = (&self.instruction().kind, operands)
            && dist.is(Tag::Dist)
            && self.would_fix(dist)
        {
            return self.draw_fixed(dist);
        }
        let heap = &mut self.cx.heap;
        let value = match (&self.code.program.instructions[self.pc].kind, operands) {
            (Kind::Move, &[value]) => value,
            (Kind::Select, &[test, consequent, alternative]) => {
                [alternative, consequent][usize::from(self.truth(test)?)]
            }
            (&Kind::Build(tag), cells) => heap.alloc(tag, cells),
            (&Kind::Closure(lambda), cells) => {
                let start = heap.top();
                heap.extend(cells.iter().copied());
                heap.finish_closure(lambda, start)
            }
            (Kind::Capture(index), &[closure]) => heap.cells(closure)[index + 1],
            (&Kind::Builtin(number), arguments) => self.call_builtin(library::registry()[number], arguments)?,
            (&Kind::Branch(otherwise), &[test]) => {
                self.pc = if self.truth(test)? { self.pc + 1 } else { otherwise };
                return Ok(None);
            }
            (&Kind::Attempt(end), &[fault]) => {
                self.pc = if fault.is_nil() { self.pc + 1 } else { end };
                return Ok(None);
            }
            (Kind::Settle, &[kept]) => self.fault_put_off(kept).map_or(Ok(Value::NIL), Err)?,
            (&Kind::Call { function, tail }, arguments) => return self.enter(function, arguments, tail).map(|()| None),
            (&Kind::Invoke { spread, tail }, operands) => return self.invoke(operands, spread, tail).map(|()| None),
            (Kind::Return, &[value]) => return Ok(self.leave(value)),
            (Kind::Throw, &[tag, value]) => return self.throw(tag, value).map(|()| None),
            (Kind::Sample, &[dist]) if dist.is(Tag::Dist) => return Ok(Some(Pause::Draw(dist))),
            (Kind::Sample, &[other]) => return self.ask_record(Helper::SampleRecord, &[other]).map(|()| None),
            (Kind::Observe, &[dist, value]) => return self.observe(dist, value),
            (Kind::Factor, &[log_weight]) => {
                let number = heap.number(log_weight).ok_or_else(|| heap.wrong("a number", log_weight).argument(0))?;
                return self.weigh(number, log_weight);
            }
            (Kind::Condition, &[test]) => {
                return self.weigh(if self.truth(test)? { 0.0 } else { f64::NEG_INFINITY }, test);
            }
            (Kind::Predict, &[label, _]) if label.same(drawn_label()) && self.cx.server.depth() > 0 => Value::NIL,
            // A count of their draws would keep apart runs that could merge.
            (Kind::Predict, &[label, value]) if label.same(drawn_label()) && self.mode.joins.is_some() => {
                let predicted = Predicted { label, index: 0, value, log_weight: self.log_weight };
                self.memory.predictions.extend(self.mode.predicts.then_some(predicted));
                Value::NIL
            }
            (Kind::Predict, &[label, value]) if self.mode.predicts => {
                let predicted = predicted(&mut self.cx, label, value, self.log_weight);
                self.memory.predictions.push(predicted);
                let is_cut = |cut: &(_, _)| {
                    cut.1 == predicted.index && self.cx.heap.export(label).is_ok_and(|label| label == cut.0)
                };
                if self.cut.is_some_and(is_cut) {
                    return Ok(Some(Pause::Done(Value::NIL)));
                }
                Value::NIL
            }
            (Kind::Decide, &[seen, options]) if self.mode.agent => return Ok(Some(Pause::Decide { seen, options })),
            (Kind::Decide, _) => {
                let help = "hand the function that decides to `soft-policy` or `learn-weights`";
                return Err(Fault::new("`decide` has a meaning only inside an agent").help(help));
            }
            (Kind::Feature, &[name, amount]) if self.mode.agent => self.count_feature(name, amount)?,
            (Kind::Remember(_), result) => Value::bool(self.remember(result.first().copied().unwrap_or_default())),
            (Kind::Fail(fault), _) => return Err(fault.clone()),
            (Kind::Predict | Kind::Feature | Kind::Caught | Kind::Discard, _) => Value::NIL,
            (kind, _) => {
                return Err(Fault::new(format!("the instruction {kind:?} cannot take {} operands", operands.len())));
            }
        };
        self.give(value);
        Ok(None)
    }

    /// What the next instruction's test means.
    fn truth(&self, test: Value) -> Result<bool> {
        let truth = self.cx.heap.truth(test)?;
        // A zero among other numbers may be tested to see that it is there, but only by a program that goes on to use it.
        if test.is_suspect() && self.code.only_tests_a_field(self.pc) {
            return Err(self.cx.heap.not_a_test(test));
        }
        Ok(truth)
    }

    fn observe(&mut self, dist: Value, value: Value) -> Result<Option<Pause>> {
        let Some(family) = dist::family(dist) else {
            if value.is(Tag::Dist) && !dist.is(Tag::Record) {
                let help = "the distribution comes first: (observe distribution value)";
                return Err(self.cx.heap.wrong("a distribution", dist).argument(0).help(help));
            }
            return self.ask_record(Helper::ObserveRecord, &[dist, value]).map(|()| None);
        };
        let log_density = family.log_density(&mut self.cx.heap, dist, value).map_err(|fault| fault.argument(1))?;
        if !family.could_observe(value) {
            return Err(dist::unobservable(family, &self.cx.heap, value).argument(1));
        }
        if self.mode.names_supports && log_density == f64::NEG_INFINITY {
            dist::check_support(&mut self.cx.heap, dist, value)?;
        }
        self.weigh(log_density, value)
    }

    /// Hands a draw or an observation to the methods of a `defdist`.
    fn ask_record(&mut self, helper: Helper, arguments: &[Value]) -> Result<()> {
        self.abandon_stretches();
        match self.code.program.helper(helper).filter(|_| arguments[0].is(Tag::Record)) {
            Some(helper) => self.call_closure(helper, arguments, false),
            None => Err(self.cx.heap.wrong("a distribution", arguments[0]).argument(0)),
        }
    }

    /// Finishes an instruction that has weighed `value` as evidence.
    pub fn weigh(&mut self, log_weight: f64, value: Value) -> Result<Option<Pause>> {
        if let Some(decision) = self.mode.decided {
            return Err(self.evidence_after(decision));
        }
        if log_weight.is_nan() || log_weight == f64::INFINITY {
            let shown = if log_weight.is_nan() { "NaN" } else { "+Inf" };
            let fault = Fault::new(format!("the log weight here is {shown}, so the posterior is not defined"));
            return Err(fault
                .about(log_weight)
                .help("a log weight is a finite number, or ##-Inf for what is impossible"));
        }
        let death = Death { pc: self.pc, value };
        self.code.count_visit(self.pc, &mut self.visits);
        self.cx.steps += STEPS_PER_CHOICE;
        (self.log_weight, self.observed) = (self.log_weight + log_weight, true);
        self.give(Value::NIL);
        if log_weight > f64::NEG_INFINITY {
            return Ok(None);
        }
        self.leave_stretches(Some(death));
        Ok(Some(Pause::Dead(death)))
    }

    fn count_feature(&mut self, name: Value, amount: Value) -> Result<Value> {
        if self.mode.lists_features && self.memory.features.add(name, amount).is_some() {
            return Ok(Value::NIL);
        }
        let (heap, counts) = (&mut self.cx.heap, &mut self.cx.state.counts);
        let finite = heap.number(amount).filter(|amount| amount.is_finite());
        let amount = finite.ok_or_else(|| heap.wrong("a finite number", amount).argument(1))?;
        let so_far = heap.lookup(*counts, name).and_then(Value::as_float).unwrap_or(0.0);
        *counts = heap.map_insert(*counts, name, Value::float(so_far + amount));
        Ok(Value::NIL)
    }
}

/// Counts a prediction of `label` in the run's state.
#[inline]
pub(super) fn predicted(cx: &mut library::Context, label: Value, value: Value, log_weight: f64) -> Predicted {
    let (heap, counts) = (&mut cx.heap, cx.state.counts);
    let entries = if counts.is(Tag::Map) { heap.cells(counts).as_chunks::<2>().0 } else { &[] };
    let known = entries.iter().position(|entry| entry[0].same(label));
    let count = known.map(|place| entries[place][1]).or_else(|| heap.lookup(counts, label));
    let index = count.and_then(Value::as_int).unwrap_or(0);
    cx.state.counts = match known {
        Some(place) => heap.with_cell(counts, 2 * place + 1, Value::int(index + 1)),
        None => heap.map_insert(counts, label, Value::int(index + 1)),
    };
    cx.steps += STEPS_PER_CHOICE;
    Predicted { label, index: index as usize, value, log_weight }
}

impl Executable {
    #[inline(always)]
    pub(super) fn count_visit(&self, pc: usize, visits: &mut [u32; COUNTED_SITES]) {
        let site = self.counted_sites.iter().position(|&site| site == pc).unwrap_or(COUNTED_SITES - 1);
        visits[site] = visits[site].saturating_add(1);
    }
}
