//! The edges of a graph, reversed.

use super::{Graph, NodeId, Op};

/// A list of numbers for each node.
#[derive(Default)]
pub struct Readers {
    starts: Vec<u32>,
    items: Vec<u32>,
}

impl Readers {
    /// For each node but the constants, those among `readers` that read it, in order and once for each argument.
    pub fn among(graph: &Graph, readers: impl Iterator<Item = NodeId> + Clone) -> Readers {
        let edges = readers.flat_map(|reader| graph.arguments(reader).iter().map(move |&node| (node, reader)));
        Readers::of_edges(graph.nodes.len(), edges.filter(|edge| !matches!(graph.node(edge.0).op, Op::Constant)))
    }

    /// From pairs of a node and an item of its list.
    pub(super) fn of_edges(nodes: usize, edges: impl Iterator<Item = (NodeId, u32)> + Clone) -> Readers {
        // While the lists fill, the start of the next one marks how far each has come.
        let mut starts = vec![0; nodes + 2];
        edges.clone().for_each(|(node, _)| starts[node as usize + 2] += 1);
        for node in 2..starts.len() {
            starts[node] += starts[node - 1];
        }
        let mut items = vec![0; starts[nodes + 1] as usize];
        edges.for_each(|(node, item)| {
            items[starts[node as usize + 1] as usize] = item;
            starts[node as usize + 1] += 1;
        });
        Readers { starts, items }
    }

    #[inline(always)]
    pub fn of(&self, node: NodeId) -> &[u32] {
        &self.items[self.starts[node as usize] as usize..self.starts[node as usize + 1] as usize]
    }
}
