//! Drives the machine, and does for it each instruction that would inspect a symbolic value, draw, weigh or predict.

use super::nodes::{Kind, Part};
use super::{Attempt, GiveUp, Mask, Thread, Unions};
use crate::compile::{self, Join, Kind::*, Stretch};
use crate::library::{self, Operator};
use crate::value::{Items, Tag, Value};
use crate::vm::{Pause, RESULT, Stop};

/// Each of these takes bits in the key of every run, so the runs are merged once there are so many.
const MOST_PREDICTIONS: usize = 32;
const MOST_FACTORS: usize = 64;

/// What the caller must do before the runs can go on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Due {
    Merge,
    /// Tally and take the predictions, since evidence follows.
    Tally,
}

/// What has become of the running thread.
enum Outcome {
    GoesOn,
    /// It waits, or has no live run.
    Stopped,
    WaitsFor(Due),
}

impl Unions<'_, '_> {
    /// Runs the threads until something is due. They are then all waiting.
    pub fn advance(&mut self) -> Attempt<Due> {
        loop {
            let thread = self.take_first()?;
            let must_merge = match thread.stop {
                Some(Stop::Parted) => false,
                Some(Stop::Join(Join::Step, _)) if thread.has_observed => true,
                Some(Stop::Join(..) | Stop::Draw) => self.masks.has_drawn(thread.path),
                Some(Stop::Await) | None => true,
            };
            if must_merge {
                self.wait(thread);
                return Ok(Due::Merge);
            }
            if let Outcome::WaitsFor(due) = self.follow(thread)? {
                return Ok(due);
            }
        }
    }

    fn follow(&mut self, thread: Thread) -> Attempt<Outcome> {
        self.path = if self.threads().len() == 0 { Mask::ALL } else { thread.path };
        (self.threads.has_observed, self.threads.horizon) = (thread.has_observed, None);
        self.machine.thaw(thread.frozen, thread.counters);
        if thread.stop == Some(Stop::Draw) {
            let value = self.draw(thread.dist)?;
            self.machine.give(value);
            if self.has_caught_up() {
                return self.stop(Stop::Parted, None);
            }
        }
        loop {
            self.machine.pin();
            if self.threads().len() == 0 {
                self.machine.run_fast()?;
            }
            match self.step()? {
                Outcome::GoesOn if self.has_caught_up() => return self.stop(Stop::Parted, None),
                Outcome::GoesOn => {}
                outcome => return Ok(outcome),
            }
        }
    }

    fn stop(&mut self, stop: Stop, dist: Option<Value>) -> Attempt<Outcome> {
        let thread = self.freeze(stop, dist)?;
        self.wait(thread);
        Ok(Outcome::Stopped)
    }

    fn give(&mut self, value: Value) -> Attempt<Outcome> {
        self.machine.give(value);
        Ok(Outcome::GoesOn)
    }

    /// Does the machine's next instruction.
    fn step(&mut self) -> Attempt<Outcome> {
        self.spend(30)?;
        let (pc, kind) = (self.machine.pc(), &self.machine.instruction().kind);
        match kind {
            Sample | Observe | Factor | Condition | Predict => {
                if let Some(outcome) = self.step_of_model(kind, &self.machine.operands())? {
                    return Ok(outcome);
                }
            }
            &Recall(stretch @ (Stretch::Pure | Stretch::Memoized)) => {
                return self.enter_stretch(stretch).map(|()| Outcome::GoesOn);
            }
            Remember(_) => self.leave_stretch(),
            compile::Kind::Attempt(_) if self.machine.operands()[0].is_symbolic() => return Err(GiveUp),
            _ => {}
        }
        let pause = self.machine.step_or_recover()?;
        let is_in_same_call =
            kind.destination().is_some() || self.machine.pc() == pc + 1 && !matches!(kind, Call { .. });
        if !is_in_same_call && !matches!(pause, Some(Pause::Symbolic)) {
            self.threads.horizon = None;
        }
        match pause {
            None => Ok(Outcome::GoesOn),
            Some(Pause::Symbolic) => self.step_on_unions(kind, &self.machine.operands()),
            Some(Pause::Join { join, place }) => self.stop(Stop::Join(join, place), None),
            Some(Pause::Await) => self.stop(Stop::Await, None),
            Some(Pause::Done(value)) => self.finish(value),
            Some(_) => Err(GiveUp),
        }
    }

    /// Draws, weighs or predicts. A distribution of the program's own is left to the machine, which calls its methods.
    fn step_of_model(&mut self, kind: &compile::Kind, operands: &[Value]) -> Attempt<Option<Outcome>> {
        let is_crowded = self.predictions.len() >= MOST_PREDICTIONS || self.weights.factors.len() >= MOST_FACTORS;
        let is_tally_due = self.terms.is_filtering && !self.predictions.is_empty();
        Ok(Some(match (kind, operands) {
            (Sample | Observe, [dist, ..]) if !self.is_built_in(*dist) => return Ok(None),
            // Only a run that comes to such a draw on the machine can keep it as a belief.
            (Sample, &[dist]) if self.is_continuous(dist) => return Err(GiveUp),
            (Sample, &[dist]) => match self.certain_value(dist) {
                Some(value) => self.give(value)?,
                None => self.stop(Stop::Draw, Some(dist))?,
            },
            _ if is_crowded || is_tally_due && !matches!(kind, Predict) => {
                self.stop(Stop::Parted, None)?;
                Outcome::WaitsFor(if is_crowded { Due::Merge } else { Due::Tally })
            }
            (Predict, &[label, value]) => {
                let is_record_of_draw = label.same(compile::drawn_label());
                if self.machine.mode.predicts && !(is_record_of_draw && self.machine.cx.server.depth() > 0) {
                    let index = if is_record_of_draw { Value::int(0) } else { self.count_prediction(label)? };
                    self.predict([label, index, value])?;
                }
                self.give(Value::NIL)?
            }
            _ => {
                let log_weight = match (kind, operands) {
                    (Observe, &[dist, value]) => self.log_density(dist, value)?,
                    (Condition, &[test]) => {
                        let truth = self.truth(test)?;
                        self.either(truth, Value::float(0.0), Value::float(f64::NEG_INFINITY))?
                    }
                    _ => operands[0],
                };
                self.weigh(log_weight)?;
                self.machine.weigh(0.0, Value::NIL)?;
                self.threads.has_observed = true;
                if self.takes(Mask::ALL) { Outcome::GoesOn } else { Outcome::Stopped }
            }
        }))
    }

    /// How many times each run has predicted `label` before this.
    fn count_prediction(&mut self, label: Value) -> Attempt<Value> {
        let (all_counts, labels) = (self.surfaces(self.machine.cx.state.counts)?, self.concrete_cases(label)?);
        let both = self.by_case(&all_counts, |unions, counts| {
            unions.by_case(&labels, |unions, label| {
                let index = unions.heap().lookup(counts, label).unwrap_or(Value::int(0));
                let next = unions.operate(Operator::Inc, &[index])?;
                let counts = unions.heap_mut().map_insert(counts, label, next);
                Ok(unions.heap_mut().vector(&[index, counts]))
            })
        })?;
        self.machine.cx.state.counts = self.operate(Operator::Second, &[both])?;
        self.operate(Operator::First, &[both])
    }

    fn predict(&mut self, prediction: [Value; 3]) -> Attempt<()> {
        let prediction = self.heap_mut().vector(&prediction);
        let prediction = self.either(self.path, prediction, Value::NIL)?;
        self.predictions.push(prediction);
        Ok(())
    }

    fn finish(&mut self, result: Value) -> Attempt<Outcome> {
        self.predict([RESULT, Value::int(0), result])?;
        let frozen = if self.terms.is_filtering { self.machine.cx.state.counts } else { Value::NIL };
        let (path, counters) = (self.path, self.machine.counters());
        self.wait(Thread { path, frozen, dist: Value::NIL, stop: None, counters, has_observed: false });
        Ok(Outcome::Stopped)
    }

    fn step_on_unions(&mut self, kind: &compile::Kind, operands: &[Value]) -> Attempt<Outcome> {
        let value = match (kind, operands) {
            (&Branch(otherwise), &[test]) => {
                let truth = self.truth(test)?;
                let next = self.machine.pc() + 1;
                let goes_on = self.part(truth, otherwise)?;
                self.machine.jump(if goes_on { next } else { otherwise });
                return Ok(Outcome::GoesOn);
            }
            (Select, &[test, consequent, alternative]) => match self.truth(test)? {
                truth if !self.takes(truth) => alternative,
                truth if !self.takes(!truth) => consequent,
                truth => self.either(truth, consequent, alternative)?,
            },
            (&Builtin(number), _) => {
                let builtin = library::registry()[number];
                if matches!(builtin.operator, Some(Operator::IsEmpty | Operator::Seq)) && self.skip_slot(operands[0])? {
                    return Ok(Outcome::GoesOn);
                }
                self.call(builtin, operands)?
            }
            (&Invoke { spread, .. }, _) => return self.invoke(operands, spread),
            (Sample | Observe, &[dist, ..]) if dist.is_symbolic() => {
                let cases = self.surfaces(dist)?;
                return self.step_each_case(0, &cases);
            }
            _ => return Err(GiveUp),
        };
        self.give(value)
    }

    /// Says whether any run is in `staying`. If so, any others wait at instruction `elsewhere`, where the machine is left.
    fn part(&mut self, staying: Mask, elsewhere: usize) -> Attempt<bool> {
        let (stay, leave) = (self.masks.and(self.path, staying), self.masks.and(self.path, !staying));
        let any_stay = self.masks.is_live(stay);
        if any_stay && self.masks.is_live(leave) {
            self.machine.jump(elsewhere);
            self.path = leave;
            self.stop(Stop::Parted, None)?;
            self.path = stay;
        }
        Ok(any_stay)
    }

    /// At the head of a loop over `list`, sends the runs that lack its first slot straight round, with the other slots.
    ///
    /// The loop then goes slot by slot, and its body sees each item whole. Says whether no run is left for this slot.
    fn skip_slot(&mut self, list: Value) -> Attempt<bool> {
        let (head, program) = (self.machine.pc(), &self.machine.code.program);
        // The states at the end of a step are counted and pruned, so only those that have made it may be there.
        let is_step = |&bottom: &usize| matches!(program.instructions[bottom].kind, Loop(_, Join::Step));
        let bottom = program.bottom_of_loop(head).filter(|bottom| !is_step(bottom));
        let Some(bottom) = bottom.filter(|_| self.nodes.kind(list) == Some(Kind::List)) else { return Ok(false) };
        let (guard, tail) = (self.nodes.parts(list)[0].guard, self.nodes.tail(list));
        self.machine.set_operand(0, tail);
        if !self.part(guard, bottom)? {
            return Ok(true);
        }
        self.machine.jump(head);
        self.machine.set_operand(0, list);
        Ok(false)
    }

    fn invoke(&mut self, operands: &[Value], spread: bool) -> Attempt<Outcome> {
        let (callee, last) = (operands[0], operands.len() - 1);
        let is_function = |case: &Part| case.value.is(Tag::Closure) || case.value.is(Tag::Builtin);
        let callees = self.live_cases(callee);
        if callee.is_symbolic() && callees.iter().any(is_function) {
            return self.step_each_case(0, &callees);
        }
        if callee.is(Tag::Closure) {
            let cases = self.surfaces(operands[last])?;
            return self.step_each_case(last, &cases);
        }
        let (builtin, given) = match library::builtin_of(callee) {
            Some(builtin) => (builtin, &operands[1..]),
            None => (Operator::Invoke.builtin(), operands),
        };
        let spread_out = if spread { self.surfaces(operands[last])? } else { self.nodes.cases(Value::NIL) };
        let value = self.by_case(&spread_out, |unions, more| {
            let mut arguments = Items::from_slice(&given[..given.len() - usize::from(spread)]);
            unions.heap_mut().append_items(more, &mut arguments)?;
            if builtin.accepts(arguments.len()) { unions.call(builtin, &arguments) } else { Err(GiveUp) }
        })?;
        self.give(value)
    }

    /// Does the next instruction in a thread for each of `cases`, which takes the place of operand `index` there.
    fn step_each_case(&mut self, index: usize, cases: &[Part]) -> Attempt<Outcome> {
        let whole = self.freeze(Stop::Parted, None)?;
        let mut outcome = Outcome::Stopped;
        for case in cases {
            self.machine.thaw(whole.frozen, whole.counters);
            self.machine.set_operand(index, case.value);
            self.threads.has_observed = whole.has_observed;
            self.path = self.masks.and(whole.path, case.guard);
            match self.step()? {
                Outcome::GoesOn => _ = self.stop(Stop::Parted, None)?,
                Outcome::Stopped => {}
                due @ Outcome::WaitsFor(_) => outcome = due,
            }
        }
        Ok(outcome)
    }
}
