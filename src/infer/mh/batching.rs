//! Finds the observations on a tape that can be scored together, as a `batch`.

use indexmap::{IndexMap, IndexSet};
use rustc_hash::FxBuildHasher;
use smallvec::SmallVec;

use super::batch::{Batch, Term};
use super::formula::{Formula, Leaf, Readers};
use super::node::{Node, Operation, drop_spare_nodes};
use super::tape::Tape;
use crate::library::Context;
use crate::value::Value;

/// Fewer rows than this are faster one by one.
const LEAST_ROWS: usize = 12;
/// Any change costs the whole batch. So rows are parted by the node in one place of their formula, as a hierarchy's are by
/// group, if there are more such nodes than this, or if each has this many rows.
const MOST_NODES_PER_TERM: usize = 24;
const ROWS_WORTH_PARTING: usize = 128;
/// Parts too small for a batch each, as where two factors cross, make one together if each node has this many rows.
const ROWS_WORTH_CHOOSING: usize = 6;

type Nodes = IndexSet<u32, FxBuildHasher>;

/// What the rows of a batch have in common: the kind of each term, and the number of nodes that they stand for.
type Pattern = (Vec<(&'static str, usize)>, usize);

#[derive(Default)]
struct Rows {
    scores: Vec<u32>,
    leaves: Vec<Leaf>,
    /// The nodes that the formulas stand for.
    inner: Vec<u32>,
}

impl Rows {
    /// The terms in each formula.
    fn length(&self) -> usize {
        self.leaves.len() / self.scores.len()
    }

    /// The leaf of each row in one place of the formula.
    fn column(&self, at: usize) -> impl Iterator<Item = Leaf> {
        self.leaves[at..].iter().step_by(self.length()).copied()
    }

    fn nodes(&self, at: usize) -> impl Iterator<Item = u32> {
        self.column(at).map_while(|leaf| if let Leaf::Node(node) = leaf { Some(node) } else { None })
    }

    fn batch(&self) -> Batch {
        let term = |at: usize| match self.leaves[at] {
            Leaf::Constant(first) => {
                let constant = |leaf| if let Leaf::Constant(number) = leaf { Some(number) } else { None };
                let numbers: Vec<f64> = self.column(at).filter_map(constant).collect();
                let is_shared = numbers.iter().all(|number| number.to_bits() == first.to_bits());
                Term::Constants(if is_shared { vec![first] } else { numbers })
            }
            Leaf::Node(first) if self.nodes(at).all(|node| node == first) => Term::Node(first),
            Leaf::Node(_) => Term::Nodes(self.nodes(at).collect()),
            Leaf::Step(_, step, count) => Term::Step(step, count),
        };
        Batch { terms: (0..self.length()).map(term).collect(), scores: self.scores.clone(), due: Vec::new() }
    }

    /// The parts that are worth a batch each, and the other rows, if they are worth one that scores only what changes.
    fn parts(&self, nodes: &[Node]) -> (Vec<Rows>, Option<Rows>) {
        let count = self.scores.len();
        // The nodes of the circuit all change at once.
        let is_unwired = |&node: &u32| !matches!(nodes[node as usize].operation, Operation::Wired);
        let variety = |at: usize| (self.nodes(at).filter(is_unwired).collect::<Nodes>().len(), at);
        let mut varied: Vec<_> = (0..self.length()).map(variety).collect();
        varied.sort_unstable_by(|a, b| b.cmp(a));
        let mut most_parts = 1_usize;
        varied.retain(|&(nodes, _)| {
            let parts = most_parts.saturating_mul(nodes);
            let is_parted =
                nodes > MOST_NODES_PER_TERM.min(count / 4) || nodes > 1 && count / parts >= ROWS_WORTH_PARTING;
            most_parts = if is_parted { parts } else { most_parts };
            is_parted
        });
        let mut columns: Vec<_> = varied.iter().map(|&(_, at)| self.nodes(at)).collect();
        let mut parts: IndexMap<SmallVec<[u32; 2]>, Vec<usize>, FxBuildHasher> = IndexMap::default();
        (0..count)
            .for_each(|row| parts.entry(columns.iter_mut().flat_map(Iterator::next).collect()).or_default().push(row));
        let (large, small): (Vec<_>, Vec<_>) = parts.into_values().partition(|rows| rows.len() >= LEAST_ROWS);
        let part = |rows: &[usize]| Rows {
            scores: of_rows(&self.scores, count, rows),
            leaves: of_rows(&self.leaves, count, rows),
            inner: of_rows(&self.inner, count, rows),
        };
        let others = small.concat();
        let are_worthwhile = varied.first().is_some_and(|&(nodes, _)| others.len() >= ROWS_WORTH_CHOOSING * nodes);
        (large.iter().map(|rows| part(rows)).collect(), are_worthwhile.then(|| part(&others)))
    }
}

/// The items of some `rows`, where each of `count` rows has as many.
fn of_rows<T: Copy>(items: &[T], count: usize, rows: &[usize]) -> Vec<T> {
    let width = items.len() / count;
    rows.iter().flat_map(|row| &items[row * width..][..width]).copied().collect()
}

impl Tape {
    /// Puts batches in place of each large group of weights that are alike, and mends `edges`, which are distinct and in order.
    pub(super) fn batch_scores(&mut self, cx: &mut Context, is_urgent: &[bool], edges: &mut Vec<(u32, u32)>) {
        let mut readers = vec![Readers::default(); self.nodes.len()];
        for &(node, last) in edges.iter().filter(|edge| is_urgent[edge.1 as usize]) {
            readers[node as usize] = Readers { count: readers[node as usize].count + 1, last };
        }
        let mut groups: IndexMap<Pattern, Rows, FxBuildHasher> = IndexMap::default();
        let mut formula = Formula::on(self, &cx.heap, &readers);
        for score in (0..self.nodes.len()).filter(|&node| self.nodes[node].operation.is_weight()) {
            if formula.spell_weight(score).is_some() {
                let rows =
                    groups.entry((formula.leaves.iter().map(Leaf::kind).collect(), formula.inner.len())).or_default();
                rows.scores.push(score as u32);
                rows.leaves.extend(&formula.leaves);
                rows.inner.extend(&formula.inner);
            }
        }
        let (mut replaced, mut added) = (vec![false; self.nodes.len()], Vec::new());
        for group in groups.values().filter(|rows| rows.scores.len() >= LEAST_ROWS) {
            let (parts, others) = group.parts(&self.nodes);
            for (rows, is_whole) in parts.iter().map(|rows| (rows, true)).chain(others.iter().map(|rows| (rows, false)))
            {
                let batch = rows.batch();
                let log_weight = batch.log_weight(cx, &self.values, &mut self.tiles);
                // A batch hands a function doubles for whole numbers, which must make no difference to it.
                let recorded = rows.scores.iter().filter_map(|&score| self.values[score as usize].as_float());
                let (sum, size) = recorded.fold((0.0, 1.0), |(sum, size), one| (sum + one, size + one.abs()));
                match log_weight.filter(|log_weight| (log_weight - sum).abs() < 1e-9 * size) {
                    Some(log_weight) if is_whole => self.place_whole(rows, log_weight, &mut added),
                    Some(_) => self.place_by_row(rows, &mut added),
                    None => continue,
                }
                self.batches.push(batch);
                rows.scores.iter().chain(&rows.inner).for_each(|&node| replaced[node as usize] = true);
            }
        }
        // A node that a batch works out stays as well, if anything else reads it.
        added.iter().for_each(|edge| replaced[edge.0 as usize] = false);
        drop_spare_nodes(edges, replaced);
        edges.append(&mut added);
    }

    /// Puts the next batch in place of the last of its scores.
    fn place_whole(&mut self, rows: &Rows, log_weight: f64, edges: &mut Vec<(u32, u32)>) {
        let last = rows.scores[rows.scores.len() - 1];
        let sources: Nodes = (0..rows.length()).flat_map(|at| rows.nodes(at)).collect();
        edges.extend(sources.into_iter().map(|source| (source, last)));
        self.nodes[last as usize].operation = Operation::Batch(self.batches.len() as u32);
        self.values[last as usize] = Value::float(log_weight);
    }

    /// Puts each row of the next batch in place of its score.
    fn place_by_row(&mut self, rows: &Rows, edges: &mut Vec<(u32, u32)>) {
        edges.extend((0..rows.length()).flat_map(|at| rows.nodes(at).zip(rows.scores.iter().copied())));
        for (&score, row) in rows.scores.iter().zip(0..) {
            self.nodes[score as usize].operation = Operation::Row { batch: self.batches.len() as u32, row };
        }
    }
}
