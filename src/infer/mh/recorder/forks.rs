//! Records both arms of a short `if` on a draw, and a choice between their results. A move that changes the test, as one
//! of a change point does, then stays on the tape.

use std::collections::BTreeSet;

use super::super::node::Operation;
use super::Recorder;
use crate::compile::{Instruction, Kind};
use crate::library;
use crate::value::{Items, Tag, Value};
use crate::vm::Pause;

/// The most instructions in the arms of a fork, with those of the forks inside it.
const LONGEST: usize = 96;
const NO_WEIGHT: Value = Value::float(0.0);

/// Where the arms of the branch at `fork` meet, if they do soon, and do nothing but compute a little and weigh.
fn meeting(instructions: &[Instruction], fork: usize) -> Option<usize> {
    let mut ends = BTreeSet::from([fork]);
    for _ in 0..LONGEST {
        let pc = ends.pop_first()?;
        let kind = &instructions[pc].kind;
        (kind.is_quick() || matches!(kind, Kind::Observe | Kind::Factor)).then_some(())?;
        ends.extend(kind.falls_through().then_some(pc + 1).into_iter().chain(kind.destination()));
        if ends.len() == 1 {
            return ends.pop_first();
        }
    }
    None
}

impl Recorder<'_, '_> {
    /// Goes past the fork that the machine is at, or else leaves the machine as it was.
    pub(super) fn pass_fork(&mut self, test: Value) -> Option<()> {
        let fork = Some(self.machine.pc()).filter(|fork| !self.guarded_forks.contains(fork))?;
        // A value seldom changes its kind, and a choice between the arms would hide which kind the result has.
        let tested = self.tape.nodes[test.bits() as usize].operation;
        if matches!(tested, Operation::Apply(builtin) if matches!(builtin.name, "number?" | "sequential?" | "reduced?"))
        {
            return None;
        }
        let registers = self.machine.live_values();
        let passed = self.both_arms(test).and_then(|weight| {
            weight.same(NO_WEIGHT).then_some(weight).or_else(|| self.compute(Operation::Factor, &[self.input(weight)]))
        });
        if passed.is_none() {
            self.guarded_forks.insert(fork);
            self.machine.go_to(fork, &registers);
        }
        passed.map(drop)
    }

    /// Takes the machine to where the arms meet, and gives their log weight.
    fn both_arms(&mut self, test: Value) -> Option<Value> {
        let (fork, registers) = (self.machine.pc(), self.machine.live_values());
        let end = meeting(&self.machine.code.program.instructions, fork)?;
        let mut arm = |truth: bool| {
            self.machine.go_to(fork, &registers);
            self.machine.step_with(&[Value::bool(truth)]).ok()?;
            let weight = self.arm(end)?;
            Some(self.machine.live_values().into_iter().chain([weight]).collect::<Items>())
        };
        let (consequent, alternative) = (arm(true)?, arm(false)?);
        let choose = |(&one, &other): (&Value, &Value)| self.choose(test, one, other);
        let mut chosen = consequent.iter().zip(&alternative).map(choose).collect::<Option<Items>>()?;
        let weight = chosen.pop();
        self.machine.go_to(end, &chosen);
        weight
    }

    /// Records the instructions up to `end`, and gives their log weight, which does not count yet.
    fn arm(&mut self, end: usize) -> Option<Value> {
        let (mut weight, log_density) = (NO_WEIGHT, library::builtin_named("%log-density")?);
        while self.machine.pc() != end {
            let (kind, operands) = (&self.machine.instruction().kind, self.machine.operands());
            let is_evidence = matches!(kind, Kind::Observe | Kind::Factor);
            if !is_evidence && !matches!(self.machine.step().ok()?, Some(Pause::Unknown)) {
                continue;
            }
            let inputs = self.begin_instruction(&operands);
            let added = match kind {
                Kind::Branch(_) => self.both_arms(operands[0])?,
                Kind::Observe => self.apply(log_density, &operands)?,
                Kind::Factor => operands[0],
                _ => self.result(&operands, &inputs).map(|result| self.machine.give(result)).map(|()| NO_WEIGHT)?,
            };
            if is_evidence {
                self.machine.give(Value::NIL);
            }
            weight = match (weight.same(NO_WEIGHT), added.same(NO_WEIGHT)) {
                (_, true) => weight,
                (true, false) => added,
                (false, false) => self.apply(library::builtin_named("+")?, &[weight, added])?,
            };
        }
        Some(weight)
    }

    /// A choice of collections is refused: whatever looked inside it would hold every item fast.
    fn choose(&mut self, test: Value, consequent: Value, alternative: Value) -> Option<Value> {
        if consequent.same(alternative) {
            return Some(consequent);
        }
        let is_simple = |value: Value| !self.present(value).is_compound() || self.present(value).is(Tag::Dist);
        (is_simple(consequent) && is_simple(alternative)).then_some(())?;
        self.repeats.begin_rows();
        self.compute(Operation::Select, &[test, consequent, alternative].map(|value| self.input(value)))
    }
}
