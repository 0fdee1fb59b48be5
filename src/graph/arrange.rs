//! Copies a graph without its dead nodes, and with those that the density needs ahead of the others.

use std::ops::Range;

use super::{Graph, NodeId, Op};

/// What a node is needed for. Each is needed sooner than the one before.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    Nothing,
    /// The predictions, or only a fault that it may meet.
    Outputs,
    /// The density of the run, or a guard.
    Density,
}

impl Graph {
    /// What each node is needed for in its own right.
    pub(super) fn own_needs(&self) -> Vec<Need> {
        let need = |node: &super::Node| match node.op {
            Op::Draw(_) | Op::Weight | Op::Guard => Need::Density,
            Op::Call(_) | Op::Item { .. } if node.is_type_relied_on => Need::Density,
            Op::Output(_) => Need::Outputs,
            _ if node.is_optional => Need::Nothing,
            _ => Need::Outputs,
        };
        self.nodes.iter().map(need).collect()
    }

    /// Raises the need of each node to the greatest of those that read it.
    pub(super) fn spread_needs(&self, needs: &mut [Need]) {
        for node in self.ids().rev() {
            for &argument in self.arguments(node) {
                needs[argument as usize] = needs[argument as usize].max(needs[node as usize]);
            }
        }
    }

    /// The constants, then what the density needs, and then what only the outputs do.
    ///
    /// It also gives the range of the second part, and the new number of each node that is kept.
    pub(super) fn arranged(&self, needs: &[Need]) -> (Graph, Range<NodeId>, Vec<NodeId>) {
        let mut graph = Graph::default();
        let mut numbers = vec![NodeId::MAX; self.nodes.len()];
        let mut arguments = Vec::new();
        let mut copy = |is_wanted: &dyn Fn(bool, Need) -> bool| {
            for old in self.ids() {
                let node = self.node(old);
                if is_wanted(matches!(node.op, Op::Constant), needs[old as usize]) {
                    arguments.clear();
                    arguments.extend(self.arguments(old).iter().map(|&argument| numbers[argument as usize]));
                    numbers[old as usize] = graph.push(node.op, node.ty, &arguments, self.value(old));
                }
            }
            graph.ids().end
        };
        let start = copy(&|is_constant, need| is_constant && need > Need::Nothing);
        let end = copy(&|is_constant, need| !is_constant && need == Need::Density);
        copy(&|is_constant, need| !is_constant && need == Need::Outputs);
        (graph, start..end, numbers)
    }
}
