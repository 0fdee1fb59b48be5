//! Finds the weights of a graph that have one formula, and rolls them into plates.

use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashSet};
use smallvec::SmallVec;

use super::arrange::Need;
use super::plate::{Plate, Source};
use super::{Graph, NodeId, Op, Type, unboxed};
use crate::value::Value;

/// Fewer rows than this are quicker as nodes of their own.
const LEAST_ROWS: usize = 12;
/// A formula with more operations than this is the end of a recurrence, and no row.
const MOST_OPERATIONS: usize = 512;

/// An argument of an operation in a formula, by its place among the leaves or among the operations.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Operand {
    Constant(u32),
    Node(u32),
    Operation(u32),
}

/// The formula of one weight. It goes through each node that has a column form and that no other row needs.
#[derive(Default)]
struct Formula {
    /// Each after its arguments.
    operations: Vec<NodeId>,
    leaves: Vec<NodeId>,
    /// Those of each operation in turn.
    operands: Vec<Operand>,
    /// What the rows of a plate have in common.
    pattern: Vec<usize>,
}

/// The weights that have one pattern.
struct Rows {
    body: Graph,
    weights: Vec<NodeId>,
    /// The operations of all the rows.
    operations: Vec<NodeId>,
    /// For each leaf, its node in each row.
    leaves: Vec<Vec<NodeId>>,
}

struct Search<'a> {
    graph: &'a Graph,
    /// For each node, how often the density reads it, and the last node that does.
    uses: Vec<(u32, NodeId)>,
    /// The nodes after the weight before this one, up to this one.
    row: std::ops::Range<NodeId>,
    formula: Formula,
}

/// The plates of `graph`. Each of their rows stands for a weight, which is then needed for nothing.
pub fn roll(graph: &Graph, own_needs: &mut [Need]) -> Vec<Plate> {
    let mut needs = own_needs.to_vec();
    graph.spread_needs(&mut needs);
    let mut uses = vec![(0, 0); graph.nodes.len()];
    for reader in graph.ids().filter(|&node| needs[node as usize] == Need::Density) {
        for &node in graph.arguments(reader) {
            uses[node as usize] = (uses[node as usize].0 + 1, reader);
        }
    }
    let mut search = Search { graph, uses, row: 0..0, formula: Formula::default() };
    let mut groups: IndexMap<Vec<usize>, Rows, FxBuildHasher> = IndexMap::default();
    for weight in graph.ids().filter(|&node| matches!(graph.node(node).op, Op::Weight)) {
        let Some(formula) = search.formula_of(weight) else { continue };
        let group = groups.get_index_of(&formula.pattern);
        let group = group.unwrap_or_else(|| groups.insert_full(formula.pattern.clone(), formula.rows(graph)).0);
        groups[group].weights.push(weight);
        groups[group].operations.extend(&formula.operations);
        groups[group].leaves.iter_mut().zip(&formula.leaves).for_each(|(column, &leaf)| column.push(leaf));
    }
    let mut plates: Vec<Plate> = Vec::new();
    for rows in groups.into_values().filter(|rows| rows.weights.len() >= LEAST_ROWS) {
        rows.weights.iter().chain(&rows.operations).for_each(|&node| own_needs[node as usize] = Need::Nothing);
        plates.push(rows.plate(graph));
    }
    for source in plates.iter().flat_map(|plate| &plate.sources) {
        source.nodes().iter().for_each(|&node| own_needs[node as usize] = Need::Density);
    }
    plates
}

impl Search<'_> {
    /// The weights must come in order.
    fn formula_of(&mut self, weight: NodeId) -> Option<&Formula> {
        self.row = self.row.end..weight + 1;
        self.formula.operations.clear();
        self.formula.leaves.clear();
        self.formula.operands.clear();
        self.formula.pattern.clear();
        let log_weight = self.graph.arguments(weight)[0];
        matches!(self.operand(log_weight, 0)?, Operand::Operation(_)).then_some(&self.formula)
    }

    fn operand(&mut self, node: NodeId, depth: usize) -> Option<Operand> {
        let (count, last) = self.uses[node as usize];
        let &super::Node { op, ty, .. } = self.graph.node(node);
        let is_own = count == 1 || self.row.contains(&node) && self.row.contains(&last);
        if !is_own || !op.has_column_form(ty) {
            let place = self.formula.leaves.len() as u32;
            self.formula.leaves.push(node);
            return Some(if matches!(op, Op::Constant) { Operand::Constant(place) } else { Operand::Node(place) });
        }
        if count > 1
            && let Some(place) = self.formula.operations.iter().position(|&known| known == node)
        {
            return Some(Operand::Operation(place as u32));
        }
        if depth + self.formula.operations.len() >= MOST_OPERATIONS {
            return None;
        }
        let operands = self.graph.arguments(node).iter().map(|&argument| self.operand(argument, depth + 1));
        let operands: SmallVec<[Operand; 4]> = operands.collect::<Option<_>>()?;
        let Formula { pattern, leaves, .. } = &mut self.formula;
        pattern.extend([op.key().0.into(), op.key().1, ty as usize, operands.len()]);
        pattern.extend(operands.iter().map(|&operand| match operand {
            Operand::Constant(place) => self.graph.node(leaves[place as usize]).ty as usize,
            Operand::Node(place) => 8 + self.graph.node(leaves[place as usize]).ty as usize,
            Operand::Operation(place) => 16 + place as usize,
        }));
        self.formula.operands.extend(operands);
        self.formula.operations.push(node);
        Some(Operand::Operation(self.formula.operations.len() as u32 - 1))
    }
}

impl Formula {
    /// A group with this formula as its body, and no rows yet.
    fn rows(&self, graph: &Graph) -> Rows {
        let mut body = Graph::default();
        for &leaf in &self.leaves {
            body.push(Op::Input, graph.node(leaf).ty, &[], Value::NIL);
        }
        let mut operands = self.operands.iter().map(|&operand| match operand {
            Operand::Constant(place) | Operand::Node(place) => place,
            Operand::Operation(place) => self.leaves.len() as u32 + place,
        });
        for &node in &self.operations {
            let arguments: Vec<NodeId> = operands.by_ref().take(graph.arguments(node).len()).collect();
            body.push(graph.node(node).op, graph.node(node).ty, &arguments, Value::NIL);
        }
        debug_assert!(body.nodes.last().is_some_and(|node| node.ty == Type::Real));
        Rows { body, weights: Vec::new(), operations: Vec::new(), leaves: vec![Vec::new(); self.leaves.len()] }
    }
}

impl Rows {
    fn plate(self, graph: &Graph) -> Plate {
        let is_constant = |column: &[NodeId]| matches!(graph.node(column[0]).op, Op::Constant);
        // The rows that read one node lie together, so that a change of one group's effect scores adjacent rows.
        let variety = |column: &&Vec<NodeId>| column.iter().collect::<FxHashSet<_>>().len();
        let varying = self.leaves.iter().filter(|column| !is_constant(column) && !are_alike(column));
        let mut order: Vec<usize> = (0..self.weights.len()).collect();
        if let Some(groups) = varying.max_by_key(variety) {
            order.sort_by_key(|&row| groups[row]);
        }
        let numbers =
            |column: &[NodeId]| order.iter().map(|&row| unboxed(graph.value(column[row]))).collect::<Vec<_>>();
        let source = |column: &Vec<NodeId>| {
            if is_constant(column) {
                let numbers = numbers(column);
                let is_shared = numbers.iter().all(|number| number.to_bits() == numbers[0].to_bits());
                if is_shared { Source::Constant(numbers[0]) } else { Source::Constants(numbers) }
            } else if are_alike(column) {
                Source::Node(column[0])
            } else {
                Source::Nodes(order.iter().map(|&row| column[row]).collect())
            }
        };
        Plate::new(self.body, self.leaves.iter().map(source).collect(), numbers(&self.weights))
    }
}

fn are_alike(nodes: &[NodeId]) -> bool {
    nodes.iter().all(|&node| node == nodes[0])
}
