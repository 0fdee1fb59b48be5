//! Particles that differ only in doubles and booleans, as a structure of arrays.

use crate::answer::Ancestry;
use crate::graph::Type;
use crate::infer::history::Node;
use crate::infer::population::Rows;
use crate::math::{exp, ln, log_add, weight_sums};
use crate::value::{Heap, Value};

/// The particles that run side by side. Their columns stay in the processor's cache.
pub const BLOCK_ROWS: usize = 2048;

/// Where the run holds the symbolic value of node i, each particle has its entry of column i.
#[derive(Clone, Default)]
pub struct Block {
    pub columns: Vec<(Type, Vec<f64>)>,
    pub rows: Rows,
    pub ancestors: Vec<Ancestry>,
    /// As of the last [`Block::reweigh`], as is the total of the rows.
    pub ess: f64,
    /// Whether the particles are to be resampled, to the cohort's number, before they go on.
    pub needs_resampling: bool,
}

impl Block {
    /// Particles of equal weight, with no columns yet.
    pub fn even(ancestors: Vec<Ancestry>) -> Block {
        let count = ancestors.len();
        let rows = Rows { log_weights: vec![0.0; count], log_total: ln(count as f64), nodes: Vec::new() };
        Block { columns: Vec::new(), rows, ancestors, ess: count as f64, needs_resampling: false }
    }

    pub fn len(&self) -> usize {
        self.ancestors.len()
    }

    pub fn has_types_of(&self, other: &Block) -> bool {
        self.columns.iter().map(|column| column.0).eq(other.columns.iter().map(|column| column.0))
    }

    /// `value` as one particle has it.
    pub fn in_row(&self, heap: &mut Heap, value: Value, row: usize) -> Value {
        heap.substitute(value, &mut |node| self.columns[node as usize].0.boxed(self.columns[node as usize].1[row]))
    }

    /// Brings the total and the ESS up to date, and gives the log of the factor that the total has changed by.
    pub fn reweigh(&mut self) -> f64 {
        let (scale, sum, squares) = weight_sums(&self.rows.log_weights);
        let log_total = scale + ln(sum);
        self.ess = sum * sum / squares;
        log_total - std::mem::replace(&mut self.rows.log_total, log_total)
    }

    /// Copies of the particles in `rows`, of equal weight.
    pub fn copies(&self, rows: &[u32]) -> Block {
        let mut copies = Block::even(gather(&self.ancestors, rows));
        copies.columns = self.columns.iter().map(|(ty, column)| (*ty, gather(column, rows))).collect();
        copies.rows.nodes = gather(&self.rows.nodes, rows);
        copies
    }

    /// The particles in `rows`, with the total of all until it is next reweighed.
    pub fn select(&self, rows: &[u32]) -> Block {
        let mut selected = self.copies(rows);
        selected.rows.log_weights = gather(&self.rows.log_weights, rows);
        selected.rows.log_total = self.rows.log_total;
        selected
    }

    /// Takes in the particles of `more`. `nodes` and `log_weights` are those of the two cohorts.
    pub fn append(&mut self, nodes: [Node; 2], log_weights: [f64; 2], mut more: Block) {
        if nodes[0] != nodes[1] || !self.rows.nodes.is_empty() || !more.rows.nodes.is_empty() {
            self.rows.nodes.resize(self.len(), nodes[0]);
            more.rows.nodes.resize(more.len(), nodes[1]);
            self.rows.nodes.append(&mut more.rows.nodes);
        }
        let shift = (log_weights[1] - more.rows.log_total) - (log_weights[0] - self.rows.log_total);
        self.rows.log_weights.extend(more.rows.log_weights.iter().map(|log_weight| log_weight + shift));
        self.columns.iter_mut().zip(&mut more.columns).for_each(|(column, more)| column.1.append(&mut more.1));
        self.ancestors.append(&mut more.ancestors);
        let log_total = log_add(log_weights[0], log_weights[1]);
        let [own, added] = log_weights.map(|part| exp(part - log_total));
        self.ess = 1.0 / (own * own / self.ess + added * added / more.ess);
        self.rows.log_total += log_total - log_weights[0];
    }
}

fn gather<T: Copy>(column: &[T], rows: &[u32]) -> Vec<T> {
    if column.is_empty() { Vec::new() } else { rows.iter().map(|&row| column[row as usize]).collect() }
}
