//! Hash-consing: what a loop computes alike in each round is one node.
//!
//! A node is shared only if it comes from draws and the program's literals alone. If rows that chanced to have equal data
//! shared nodes, their formulas would differ from those of the other rows, and would not roll into one plate.

use std::hash::BuildHasher;

use hashbrown::HashTable;
use rustc_hash::{FxBuildHasher, FxHashMap};
use smallvec::SmallVec;

use crate::graph::{Graph, NodeId, Op, Type};
use crate::value::{Identity, Value};

#[derive(Default)]
pub struct Sharing {
    /// For each node.
    is_shared: Vec<bool>,
    operations: HashTable<NodeId>,
    constants: FxHashMap<Identity, NodeId>,
    /// The operands of the instruction in hand that are written in the program.
    literals: SmallVec<[Value; 4]>,
}

fn hash(op: Op, arguments: &[NodeId]) -> u64 {
    FxBuildHasher.hash_one((op.key(), arguments))
}

impl Sharing {
    pub fn clear(&mut self) {
        self.is_shared.clear();
        self.operations.clear();
        self.constants.clear();
    }

    pub fn set_literals(&mut self, literals: impl Iterator<Item = Value>) {
        self.literals.clear();
        self.literals.extend(literals);
    }

    pub fn is_literal(&self, value: Value) -> bool {
        self.literals.iter().any(|literal| literal.same(value))
    }

    pub fn are_shared(&self, nodes: &[NodeId]) -> bool {
        nodes.iter().all(|&node| self.is_shared[node as usize])
    }

    pub fn find(&self, graph: &Graph, op: Op, ty: Type, arguments: &[NodeId]) -> Option<NodeId> {
        let is_same = |&node: &NodeId| {
            // Only a conversion's meaning depends on its type.
            let converts_alike = !matches!(op, Op::Convert) || graph.node(node).ty == ty;
            graph.node(node).op.key() == op.key() && graph.arguments(node) == arguments && converts_alike
        };
        self.operations.find(hash(op, arguments), is_same).copied()
    }

    /// Takes in the newest node, which is an operation.
    pub fn note(&mut self, graph: &Graph, node: NodeId, is_shared: bool) {
        self.note_unique(node, is_shared);
        if is_shared {
            let hash = |&node: &NodeId| hash(graph.node(node).op, graph.arguments(node));
            self.operations.insert_unique(hash(&node), node, hash);
        }
    }

    /// Takes in the newest node, which is never looked for. What is made of it may be, if it `is_shared`.
    pub fn note_unique(&mut self, node: NodeId, is_shared: bool) {
        debug_assert_eq!(node as usize, self.is_shared.len());
        self.is_shared.push(is_shared);
    }

    /// The one shared node that has `value`.
    pub fn constant(&mut self, graph: &mut Graph, value: Value) -> NodeId {
        *self.constants.entry(value.identity()).or_insert_with(|| {
            self.is_shared.push(true);
            graph.push(Op::Constant, Type::of(value), &[], value)
        })
    }
}
