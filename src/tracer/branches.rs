//! Traces both arms of a short `if`, and a choice between their results.
//!
//! Rows that take different arms then stay together, and a move that changes the test stays on the graph.

use std::collections::BTreeSet;

use super::{Axis, Traced, Tracer};
use crate::compile::{Instruction, Kind};
use crate::dist;
use crate::graph::{NodeId, Op, Type};
use crate::library::{ADD, Builtin, Context, Expansion};
use crate::math::all_rows;
use crate::value::{Items, Tag, Value};
use crate::vm::{Machine, Pause};

/// The most instructions in the arms of a branch, with those of the branches inside it.
const LONGEST: usize = 96;
const NO_WEIGHT: Value = Value::float(0.0);

impl Tracer {
    /// A boolean node for the truth of `test`. It is a constant if that is the same for every value of the axis.
    pub(super) fn boolean(&mut self, cx: &mut Context, test: Value) -> Option<NodeId> {
        let node = match (test.as_node(), self.type_of(test)) {
            (Some(node), Type::Boolean) => node,
            (Some(node), Type::Any | Type::Number) => self.emit(cx, Op::Convert, Type::Boolean, &[node])?,
            _ if self.present(test).is_suspect() => return None,
            _ => {
                self.rely_on_type(test);
                return Some(self.literal(Value::bool(self.present(test).is_truthy())));
            }
        };
        let first = self.graph.value(node);
        let is_uniform =
            self.axis != Axis::Run && self.holds_in_each_row(node, |row| (row != 0.0) == first.is_truthy());
        Some(if is_uniform { self.literal(first) } else { node })
    }

    /// Whether each value that an unboxed node has at present passes `test`.
    pub(super) fn holds_in_each_row(&self, node: NodeId, test: impl Fn(f64) -> bool) -> bool {
        all_rows([self.table.column(&self.graph, node)], self.table.rows.max(1), |[number]| test(number))
    }

    pub(super) fn select(
        &mut self,
        cx: &mut Context,
        test: NodeId,
        consequent: Value,
        alternative: Value,
    ) -> Option<Value> {
        if self.is_constant(test) || consequent.same(alternative) {
            return Some(if self.graph.value(test).is_truthy() { consequent } else { alternative });
        }
        let family = dist::family(consequent).and_then(|family| family.scalar());
        if let Some(family) = family.filter(|_| alternative.is(Tag::Dist) && alternative.extra() == consequent.extra())
        {
            let mut parameters = Items::new();
            for cell in 1..consequent.width() {
                let [one, other] = [consequent, alternative].map(|dist| cx.heap.cells(dist)[cell]);
                parameters.push(self.select(cx, test, one, other)?);
            }
            return Some(family.assemble(&mut cx.heap, &parameters));
        }
        let ty = self.type_of(consequent).or(self.type_of(alternative));
        let arguments = [test, self.operand(cx, consequent)?, self.operand(cx, alternative)?];
        self.emit(cx, Op::Select, ty, &arguments).map(Value::symbolic)
    }

    pub(super) fn branch(&mut self, machine: &mut Machine, test: Value) -> Option<Traced> {
        let test = self.boolean(&mut machine.cx, test)?;
        if self.is_constant(test) {
            machine.take_branch(self.graph.value(test).is_truthy());
            return Some(Traced::Passed);
        }
        let pc = machine.pc();
        if self.unmerged_branches.contains(&pc) || self.tests_kind_of_number(test) {
            return Some(Traced::Branch(test));
        }
        let (registers, first_node) = (machine.live_values(), self.graph.nodes.len());
        machine.pin();
        let Some(log_weight) = self.both_arms(machine, test) else {
            self.graph.nodes[first_node..].iter_mut().for_each(|node| node.is_optional = true);
            self.unmerged_branches.insert(pc);
            machine.go_to(pc, &registers);
            return Some(Traced::Branch(test));
        };
        if let Some(node) = log_weight.as_node() {
            self.push(Op::Weight, Type::Real, &[node], self.graph.value(node));
        }
        Some(Traced::Passed)
    }

    /// A number seldom turns into anything else, and a choice between the arms would hide that the result is one too.
    fn tests_kind_of_number(&self, test: NodeId) -> bool {
        matches!(self.graph.node(test).op, Op::Call(Builtin { expansion: Expansion::KindTest, .. }))
            && self.graph.value(self.graph.arguments(test)[0]).is_number()
    }

    /// Where the arms of the branch at `pc` meet, if they do soon, and do nothing but compute a little.
    ///
    /// On [`Axis::Run`] they may weigh too. Rows have to count the evidence that each has met.
    fn meeting(&self, instructions: &[Instruction], pc: usize) -> Option<usize> {
        let mut ends = BTreeSet::from([pc]);
        for _ in 0..LONGEST {
            let pc = ends.pop_first()?;
            let kind = &instructions[pc].kind;
            if !(kind.is_quick() || self.axis == Axis::Run && matches!(kind, Kind::Observe | Kind::Factor)) {
                return None;
            }
            ends.extend(kind.falls_through().then_some(pc + 1).into_iter().chain(kind.destination()));
            if ends.len() == 1 {
                return ends.pop_first();
            }
        }
        None
    }

    /// Takes the machine to where the arms meet, and gives their log weight.
    fn both_arms(&mut self, machine: &mut Machine, test: NodeId) -> Option<Value> {
        let (pc, registers) = (machine.pc(), machine.live_values());
        let end = self.meeting(&machine.code.program.instructions, pc)?;
        let mut arms = [Items::new(), Items::new()];
        for (results, truth) in arms.iter_mut().zip([true, false]) {
            machine.go_to(pc, &registers);
            machine.take_branch(truth);
            let log_weight = self.arm(machine, end)?;
            *results = machine.live_values();
            results.push(log_weight);
        }
        let merged = arms[0].iter().zip(&arms[1]).map(|(&one, &other)| self.merge(&mut machine.cx, test, one, other));
        let mut merged: Items = merged.collect::<Option<_>>()?;
        let log_weight = merged.pop();
        machine.go_to(end, &merged);
        // A weight that both arms share would be a constant, which has no node to count it.
        log_weight.filter(|log_weight| log_weight.as_node().is_some() || log_weight.same(NO_WEIGHT))
    }

    /// Traces the instructions up to `end`, and gives their log weight, which does not count yet.
    fn arm(&mut self, machine: &mut Machine, end: usize) -> Option<Value> {
        let mut total = NO_WEIGHT;
        while machine.pc() != end {
            let kind = &machine.instruction().kind;
            let is_evidence = matches!(kind, Kind::Observe | Kind::Factor);
            if !is_evidence && !matches!(machine.step().ok()?, Some(Pause::Symbolic)) {
                continue;
            }
            let operands = machine.operands();
            self.begin_instruction(machine, &operands);
            let added = if is_evidence {
                let node = self.log_weight(machine, &operands)?;
                machine.give(Value::NIL);
                self.value_of(node)
            } else if matches!(kind, Kind::Branch(_)) {
                self.inner_branch(machine, operands[0])?
            } else {
                let result = self.result(machine, &operands)?;
                machine.give(result);
                NO_WEIGHT
            };
            if total.same(NO_WEIGHT) {
                total = added;
            } else if !added.same(NO_WEIGHT) {
                total = self.primitive(&mut machine.cx, &ADD, Type::Real, &[total, added])?;
            }
        }
        Some(total)
    }

    fn inner_branch(&mut self, machine: &mut Machine, test: Value) -> Option<Value> {
        let test = self.boolean(&mut machine.cx, test)?;
        if self.is_constant(test) {
            machine.take_branch(self.graph.value(test).is_truthy());
            return Some(NO_WEIGHT);
        }
        self.both_arms(machine, test)
    }

    /// The choice between what two arms have left in one register.
    fn merge(&mut self, cx: &mut Context, test: NodeId, consequent: Value, alternative: Value) -> Option<Value> {
        if consequent.same(alternative) {
            return Some(consequent);
        }
        // Whatever looked inside a choice of collections would inspect every item.
        let is_simple = |value: Value| !self.present(value).is_compound() || self.present(value).is(Tag::Dist);
        if !is_simple(consequent) || !is_simple(alternative) {
            return None;
        }
        self.sharing.set_literals(std::iter::empty());
        let merged = self.select(cx, test, consequent, alternative)?;
        // Particles are better parted by the test than by a boxed value.
        let is_boxed = merged.as_node().is_some() && !self.type_of(merged).is_unboxed();
        (self.axis != Axis::Particles || !is_boxed).then_some(merged)
    }
}
