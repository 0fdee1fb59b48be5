//! Runs that have one future, and the doubles that they differ in.

use super::trellis::{NO_HISTORY, Node};
use crate::infer::weights::{exponentiate, systematic_parents};
use crate::random::Rng;
use crate::value::Value;
use crate::vm::Odometer;

/// The rows that run side by side. Their columns stay in the processor's cache.
pub const BLOCK_ROWS: usize = 2048;
/// With fewer rows than this, running each alone is faster.
pub const LEAST_LANE_ROWS: usize = 8;

/// A frozen run with its weight. It is one state of an enumeration, or some particles.
#[derive(Clone, Default)]
pub struct Cohort {
    /// Nil before the start.
    pub run: Value,
    pub next: Next,
    /// The total over its rows.
    pub log_weight: f64,
    /// The number of particles, or 0 if the state is enumerated.
    pub rows: u32,
    /// Where its predictions so far end in the trellis.
    pub node: Node,
    pub odometer: Odometer,
    /// Whether it has met evidence since it could last have been resampled.
    pub unresampled: bool,
    /// Whether it has met evidence in this step of the filter.
    pub unpruned: bool,
    /// Once it has made a continuous draw, a name for the particle that it descends from. It then merges no more.
    pub ancestor: Option<u32>,
    /// Without a block, the rows are alike and share the weight equally.
    pub block: Option<Box<Block>>,
}

/// What a frozen run does first.
#[derive(Clone, Copy, Default)]
pub enum Next {
    #[default]
    Resume,
    Draw(Value),
    Give(Value),
}

/// Rows that differ only in doubles. Where the run holds lane i, each row has its entry of column i.
#[derive(Clone, Default)]
pub struct Block {
    pub columns: Vec<Vec<f64>>,
    /// On a scale of their own: only their shares of the cohort's weight matter.
    pub log_weights: Vec<f64>,
    /// Empty if every row has the cohort's node.
    pub nodes: Vec<Node>,
    pub ancestors: Vec<u32>,
    /// The log of the sum of the rows' weights, as of the last [`Block::reweigh`].
    pub log_total: f64,
    pub ess: f64,
    /// Whether the rows are to be resampled, to the cohort's number, before they go on.
    pub is_due: bool,
}

impl Cohort {
    pub fn at_start(rows: usize) -> Cohort {
        Cohort { rows: rows as u32, node: NO_HISTORY, ..Cohort::default() }
    }

    pub fn is_enumerated(&self) -> bool {
        self.rows == 0
    }

    /// How many equally weighted rows it is worth.
    pub fn ess(&self) -> f64 {
        self.block.as_ref().map_or(f64::from(self.rows.max(1)), |block| block.ess)
    }

    /// The same run with no block, as `rows` rows of total weight `log_weight`.
    #[inline]
    pub fn part(&self, rows: u32, log_weight: f64) -> Cohort {
        Cohort { rows, log_weight, block: None, ..*self }
    }

    /// Row `row` of the block, alone. Its run still holds the lanes.
    #[inline]
    pub fn row(&self, block: &Block, row: usize) -> Cohort {
        let node = block.nodes.get(row).copied().unwrap_or(self.node);
        let log_weight = self.log_weight - block.log_total + block.log_weights[row];
        Cohort { node, ancestor: Some(block.ancestors[row]), ..self.part(1, log_weight) }
    }

    /// Some rows of the block, with their share of the weight.
    pub fn select(&self, block: &Block, rows: &[u32]) -> Cohort {
        let mut part = block.gather(rows);
        part.reweigh();
        let log_weight = self.log_weight - block.log_total + part.log_total;
        Cohort { block: Some(Box::new(part)), ..self.part(rows.len() as u32, log_weight) }
    }

    /// Takes on what rides beside a run that is merged into this one.
    #[inline]
    pub fn take_flags(&mut self, other: &Cohort) {
        if other.odometer.steps > self.odometer.steps {
            self.odometer = other.odometer;
        }
        self.unresampled |= other.unresampled;
        self.unpruned |= other.unpruned;
    }

    pub fn nodes_mut(&mut self) -> impl Iterator<Item = &mut Node> {
        [&mut self.node].into_iter().chain(self.block.iter_mut().flat_map(|block| &mut block.nodes))
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut Value> {
        let next = match &mut self.next {
            Next::Resume => None,
            Next::Draw(value) | Next::Give(value) => Some(value),
        };
        [&mut self.run].into_iter().chain(next)
    }

    /// Takes in the rows of another block of the same run.
    pub fn append_rows(&mut self, mut other: Cohort) {
        let (Some(block), Some(more)) = (&mut self.block, &mut other.block) else { return };
        if self.node != other.node || !block.nodes.is_empty() || !more.nodes.is_empty() {
            block.nodes.resize(block.len(), self.node);
            more.nodes.resize(more.len(), other.node);
            block.nodes.append(&mut more.nodes);
        }
        let shift = (other.log_weight - more.log_total) - (self.log_weight - block.log_total);
        block.log_weights.extend(more.log_weights.iter().map(|log_weight| log_weight + shift));
        block.columns.iter_mut().zip(&mut more.columns).for_each(|(column, more)| column.append(more));
        block.ancestors.append(&mut more.ancestors);
        let log_weight = crate::math::log_add(self.log_weight, other.log_weight);
        let [own, added] = [self.log_weight, other.log_weight].map(|part| (part - log_weight).exp());
        block.ess = 1.0 / (own * own / block.ess + added * added / more.ess);
        block.log_total += log_weight - self.log_weight;
        (self.log_weight, self.rows) = (log_weight, self.rows + other.rows);
    }
}

impl Block {
    /// Rows of equal weight, with no columns yet.
    pub fn even(ancestors: Vec<u32>) -> Block {
        let mut block = Block { ancestors, ..Block::default() };
        block.level();
        block
    }

    pub fn len(&self) -> usize {
        self.ancestors.len()
    }

    fn level(&mut self) {
        self.log_weights.clear();
        self.log_weights.resize(self.len(), 0.0);
        (self.log_total, self.ess, self.is_due) = ((self.len() as f64).ln(), self.len() as f64, false);
    }

    /// Brings the total and the ESS up to date, and gives the log of the factor that the total has changed by.
    pub fn reweigh(&mut self) -> f64 {
        let (scale, sum, squares) = crate::math::weight_sums(&self.log_weights);
        self.ess = sum * sum / squares;
        scale + sum.ln() - std::mem::replace(&mut self.log_total, scale + sum.ln())
    }

    pub fn gather(&self, rows: &[u32]) -> Block {
        Block { log_weights: gather(&self.log_weights, rows), ..self.gather_unweighted(rows) }
    }

    fn gather_unweighted(&self, rows: &[u32]) -> Block {
        Block {
            columns: self.columns.iter().map(|column| gather(column, rows)).collect(),
            nodes: gather(&self.nodes, rows),
            ancestors: gather(&self.ancestors, rows),
            log_weights: Vec::new(),
            ..*self
        }
    }

    /// `count` rows of equal weight, in blocks that are not too long.
    pub fn resample(mut self, count: usize, rng: &mut Rng) -> impl Iterator<Item = Block> + use<> {
        exponentiate(&mut self.log_weights);
        let parents = systematic_parents(&self.log_weights, count, rng);
        let length = count.div_ceil(count.div_ceil(BLOCK_ROWS * 3 / 2));
        (0..count).step_by(length).map(move |start| {
            let mut block = self.gather_unweighted(&parents[start..count.min(start + length)]);
            block.level();
            block
        })
    }
}

fn gather<T: Copy>(column: &[T], rows: &[u32]) -> Vec<T> {
    if column.is_empty() { Vec::new() } else { rows.iter().map(|&row| column[row as usize]).collect() }
}
