//! Turns a run into a [`Graph`], an instruction at a time.
//!
//! A symbolic value stands for a node. The machine moves such values about as it does any other, and pauses where it would
//! inspect one. The tracer then adds nodes for that instruction, and evaluates each at once. What is to be done at a
//! draw, at a weight or at a branch is left to the backend.

mod arithmetic;
mod arrays;
mod branches;
mod calls;
mod composites;
mod distributions;
mod draws;
pub mod finite;
mod rows;
mod sharing;
mod tails;

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use self::sharing::Sharing;
use crate::compile::Kind;
use crate::graph::{Cells, Graph, NodeId, Op, Table, Type};
use crate::library::Context;
use crate::value::{Holds, Identity, Items, Tag, Value};
use crate::vm::Machine;

/// What the values of a node range over.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Axis {
    /// Those that one run will have as its draws change. Only the present one is known.
    Run,
    /// The rows of the table, which are all known.
    Particles,
}

/// What is left for the backend to do with an instruction.
pub enum Traced {
    /// Nothing: the machine has gone past it.
    Passed,
    /// To give the machine this result.
    Result(Value),
    /// To weigh the run by this real node, and finish the instruction.
    Weight(NodeId),
    /// To draw from this distribution, which is symbolic or holds symbolic values.
    Draw(Value),
    /// To take a branch on this boolean node.
    Branch(NodeId),
    /// To do it on concrete values, since it has an effect or would fault.
    Opaque,
}

pub struct Tracer {
    pub graph: Graph,
    /// It has no columns on [`Axis::Run`].
    pub table: Table,
    axis: Axis,
    sharing: Sharing,
    /// For each compound value that has been an operand, its node if it holds any symbolic value.
    built: FxHashMap<Identity, Option<NodeId>>,
    /// For each node that is not real and has been used as a double, the node of that double.
    reals: FxHashMap<NodeId, NodeId>,
    /// The branches whose arms could not both be traced.
    unmerged_branches: FxHashSet<usize>,
}

impl Tracer {
    pub fn new(axis: Axis) -> Tracer {
        Tracer {
            graph: Graph::default(),
            table: Table::default(),
            axis,
            sharing: Sharing::default(),
            built: FxHashMap::default(),
            reals: FxHashMap::default(),
            unmerged_branches: FxHashSet::default(),
        }
    }

    /// Starts an empty graph, whose table has so many rows.
    pub fn restart(&mut self, rows: usize) {
        self.graph.clear();
        self.table.clear();
        self.table.rows = rows;
        self.sharing.clear();
        self.built.clear();
        self.reals.clear();
        self.unmerged_branches.clear();
    }

    /// Traces the instruction at which the machine has paused for a symbolic value.
    pub fn instruction(&mut self, machine: &mut Machine) -> Traced {
        let operands = machine.operands();
        self.begin_instruction(machine, &operands);
        let traced = match (&machine.instruction().kind, operands.as_slice()) {
            (Kind::Branch(_), &[test]) => self.branch(machine, test),
            (Kind::Sample, &[dist]) => {
                let is_drawn = self.present(dist).is(Tag::Dist)
                    && (machine.fixed.values.is_empty() || {
                        let present = machine.cx.heap.substitute(dist, &mut |node| self.graph.value(node));
                        !machine.would_fix(present)
                    });
                is_drawn.then_some(Traced::Draw(dist))
            }
            (Kind::Observe | Kind::Factor | Kind::Condition, _) => {
                self.log_weight(machine, &operands).map(Traced::Weight)
            }
            _ => self.result(machine, &operands).map(Traced::Result),
        };
        // The graph holds the values that it has seen.
        machine.pin();
        traced.unwrap_or(Traced::Opaque)
    }

    fn begin_instruction(&mut self, machine: &Machine, operands: &[Value]) {
        if self.axis == Axis::Run {
            let slots = machine.instruction().operands.iter().zip(operands);
            self.sharing.set_literals(slots.filter(|(slot, _)| slot.as_constant().is_some()).map(|(_, &value)| value));
        }
    }

    /// The result of the next instruction, if that only computes.
    fn result(&mut self, machine: &mut Machine, operands: &[Value]) -> Option<Value> {
        if let (Kind::Select, &[test, consequent, alternative]) = (&machine.instruction().kind, operands) {
            let test = self.boolean(&mut machine.cx, test)?;
            return self.select(&mut machine.cx, test, consequent, alternative);
        }
        let (builtin, arguments) = machine.called_builtin(operands)?;
        self.call(&mut machine.cx, builtin, &arguments)
    }

    /// The log weight of the next instruction, which is evidence.
    fn log_weight(&mut self, machine: &mut Machine, operands: &[Value]) -> Option<NodeId> {
        let kind = &machine.instruction().kind;
        let cx = &mut machine.cx;
        match (kind, operands) {
            (Kind::Observe, &[dist, value]) => {
                self.log_share(cx, dist, value).or_else(|| self.log_density(cx, dist, value))
            }
            (Kind::Factor, &[log_weight]) => self.real(cx, log_weight),
            (Kind::Condition, &[test]) => {
                let test = self.boolean(cx, test)?;
                let [held, failed] = [0.0, f64::NEG_INFINITY].map(|number| self.literal(Value::float(number)));
                self.emit(cx, Op::Select, Type::Real, &[test, held, failed])
            }
            _ => None,
        }
    }

    /// Adds a node for a draw, an output, a weight or a guard. None of these is ever shared.
    pub fn push(&mut self, op: Op, ty: Type, arguments: &[NodeId], value: Value) -> NodeId {
        let node = self.graph.push(op, ty, arguments, value);
        self.sharing.note_unique(node, matches!(op, Op::Draw(_) | Op::Input));
        node
    }

    /// Adds a column of the table, and gives the value that stands for it.
    pub fn input(&mut self, cells: Cells, ty: Type) -> Value {
        let node = self.push(Op::Input, ty, &[], Value::NIL);
        self.fill(node, cells);
        Value::symbolic(node)
    }

    fn fill(&mut self, node: NodeId, cells: Cells) {
        self.table.set(node, cells);
        self.graph.values[node as usize] = self.table.value(&self.graph, node, 0);
    }

    /// Finds or adds the node of an operation, unless it would fault. A call gets a closer type than `ty` if it can.
    pub fn emit(&mut self, cx: &mut Context, op: Op, ty: Type, arguments: &[NodeId]) -> Option<NodeId> {
        let is_shared = self.axis != Axis::Particles && self.sharing.are_shared(arguments);
        if let Some(node) = is_shared.then(|| self.sharing.find(&self.graph, op, ty, arguments)).flatten() {
            return Some(node);
        }
        let is_constant = arguments.iter().all(|&argument| self.is_constant(argument));
        let node = if self.axis == Axis::Run || is_constant {
            let value = op.value(cx, ty, arguments, |argument| self.graph.value(argument))?;
            if is_constant {
                return Some(self.constant(value));
            }
            let ty = if let Op::Call(builtin) = op { self.type_of_call(cx, builtin, arguments, value) } else { ty };
            self.graph.push(op, ty, arguments, value)
        } else {
            let (cells, ty) = self.table.evaluate(&self.graph, cx, op, ty, arguments)?;
            let node = self.graph.push(op, ty, arguments, Value::NIL);
            self.fill(node, cells);
            node
        };
        self.sharing.note(&self.graph, node, is_shared);
        Some(node)
    }

    /// The node of any value.
    pub fn operand(&mut self, cx: &mut Context, value: Value) -> Option<NodeId> {
        Some(self.symbolic_operand(cx, value)?.unwrap_or_else(|| self.constant(value)))
    }

    /// The node of a value that is symbolic or holds such values, and otherwise none.
    fn symbolic_operand(&mut self, cx: &mut Context, value: Value) -> Option<Option<NodeId>> {
        if !value.is_compound() || !value.may_hold(Holds::Symbolic) {
            return Some(value.as_node());
        }
        if let Some(&known) = self.built.get(&value.identity()) {
            return Some(known);
        }
        let cells = cx.heap.live_cells(value);
        let parts: Option<SmallVec<[Option<NodeId>; 16]>> = stacker::maybe_grow(64 << 10, 4 << 20, || {
            cells.iter().map(|&cell| self.symbolic_operand(cx, cell)).collect()
        });
        let parts = parts?;
        let mut node = None;
        if parts.iter().any(Option::is_some) {
            let parts = parts.iter().zip(cells).map(|(part, cell)| part.unwrap_or_else(|| self.literal(cell)));
            let parts: SmallVec<[NodeId; 16]> = parts.collect();
            node = Some(self.emit(cx, Op::Build(value.tag(), value.extra()), Type::of(value), &parts)?);
        }
        self.built.insert(value.identity(), node);
        Some(node)
    }

    /// A node for a concrete value. On [`Axis::Run`], a number that may be a row's data gets one of its own.
    fn constant(&mut self, value: Value) -> NodeId {
        self.constant_like(value, value)
    }

    /// As [`Tracer::constant`], for a value that was made of `source`.
    fn constant_like(&mut self, value: Value, source: Value) -> NodeId {
        if value.is_compound() || self.sharing.is_literal(source) {
            return self.literal(value);
        }
        self.push(Op::Constant, Type::of(value), &[], value)
    }

    /// A node for a concrete value that is the same in each round of a loop.
    fn literal(&mut self, value: Value) -> NodeId {
        if self.axis == Axis::Particles {
            return self.push(Op::Constant, Type::of(value), &[], value);
        }
        self.sharing.constant(&mut self.graph, value)
    }

    fn is_constant(&self, node: NodeId) -> bool {
        matches!(self.graph.node(node).op, Op::Constant)
    }

    /// The value that stands for `node` in the run.
    pub fn value_of(&self, node: NodeId) -> Value {
        if self.is_constant(node) { self.graph.value(node) } else { Value::symbolic(node) }
    }

    pub fn type_of(&self, value: Value) -> Type {
        value.as_node().map_or(Type::of(value), |node| self.graph.node(node).ty)
    }

    /// What a symbolic value is at present, or in the first row. Any other value is itself.
    pub fn present(&self, value: Value) -> Value {
        value.as_node().map_or(value, |node| self.graph.value(node))
    }

    /// The items of a concrete sequence, if it has at most `most`.
    fn items(cx: &Context, sequence: Value, most: usize) -> Option<Items> {
        let is_short = sequence.is_sequential() && cx.heap.length(sequence).is_some_and(|length| length <= most);
        is_short.then(|| cx.heap.walk(sequence).collect())
    }
}
