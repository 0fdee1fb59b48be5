//! A plate: observations that have one formula, such as the rows of a regression, scored as columns.

use smallvec::SmallVec;

use super::{Graph, NodeId, unboxed};
use crate::library::Context;
use crate::math::{Column, sum};
use crate::value::Value;

/// The rows that are computed together. Their columns stay in the processor's first cache.
const TILE_ROWS: usize = 512;
/// Fewer rows than this are quicker one by one.
const LEAST_TILE_ROWS: usize = 4;

/// What one input of the formula is in each row. The nodes are those of the graph that the plate belongs to.
pub enum Source {
    Constant(f64),
    Constants(Vec<f64>),
    Node(NodeId),
    Nodes(Vec<NodeId>),
}

pub struct Plate {
    /// The formula of one row: an input for each source, and then the nodes that lead to its log weight.
    pub(super) body: Graph,
    pub(super) sources: Vec<Source>,
    log_weights: Vec<f64>,
    /// What [`Plate::undo`] restores.
    undo: Undo,
    /// The log weights before the last time that all were recomputed.
    old_log_weights: Vec<f64>,
    old_rows: Vec<(u32, f64)>,
}

#[derive(Clone, Copy)]
enum Undo {
    Rows,
    All,
}

/// At most [`TILE_ROWS`] rows of a plate.
#[derive(Clone, Copy)]
enum Tile<'a> {
    From(usize, usize),
    Chosen(&'a [u32]),
}

impl Tile<'_> {
    #[inline(always)]
    fn len(self) -> usize {
        match self {
            Tile::From(_, count) => count,
            Tile::Chosen(rows) => rows.len(),
        }
    }

    /// Starts `numbers` with the `number` of each of its rows' `items`.
    #[inline(always)]
    fn gather<T: Copy>(self, items: &[T], numbers: &mut [f64], number: impl Fn(T) -> f64) {
        match self {
            Tile::From(start, count) => {
                numbers.iter_mut().zip(&items[start..][..count]).for_each(|(own, &item)| *own = number(item));
            }
            Tile::Chosen(rows) => {
                numbers.iter_mut().zip(rows).for_each(|(own, &row)| *own = number(items[row as usize]))
            }
        }
    }
}

impl Source {
    pub fn nodes(&self) -> &[NodeId] {
        match self {
            Source::Constant(_) | Source::Constants(_) => &[],
            Source::Node(node) => std::slice::from_ref(node),
            Source::Nodes(nodes) => nodes,
        }
    }

    #[inline(always)]
    fn at(&self, values: &[Value], row: usize) -> f64 {
        match self {
            Source::Constant(number) => *number,
            Source::Constants(numbers) => numbers[row],
            Source::Node(node) => unboxed(values[*node as usize]),
            Source::Nodes(nodes) => unboxed(values[nodes[row] as usize]),
        }
    }
}

impl Plate {
    pub fn new(body: Graph, sources: Vec<Source>, log_weights: Vec<f64>) -> Plate {
        Plate { body, sources, log_weights, undo: Undo::Rows, old_log_weights: Vec::new(), old_rows: Vec::new() }
    }

    pub fn rows(&self) -> usize {
        self.log_weights.len()
    }

    /// The cost of scoring so many `rows`, in about the machine's steps.
    pub fn work(&self, rows: usize) -> u64 {
        (rows * (8 + self.body.nodes.len()) / 3) as u64
    }

    /// Scores every row under the graph's `values`, and gives the change in their log weight. `scratch` is any space.
    pub fn rescore_all(&mut self, values: &[Value], scratch: &mut Vec<f64>) -> Option<f64> {
        let mut fresh = std::mem::take(&mut self.old_log_weights);
        fresh.resize(self.rows(), 0.0);
        for (number, results) in fresh.chunks_mut(TILE_ROWS).enumerate() {
            self.score(Tile::From(number * TILE_ROWS, results.len()), values, scratch, results)?;
        }
        self.old_log_weights = std::mem::replace(&mut self.log_weights, fresh);
        self.undo = Undo::All;
        Some(sum(&self.log_weights) - sum(&self.old_log_weights))
    }

    /// As [`Plate::rescore_all`], for some `rows`, which are distinct and in order.
    pub fn rescore(&mut self, cx: &mut Context, rows: &[u32], values: &[Value], scratch: &mut Vec<f64>) -> Option<f64> {
        if rows.len() < LEAST_TILE_ROWS {
            return rows.iter().try_fold(0.0, |change, &row| {
                let log_weight = self.score_row(cx, row as usize, values)?;
                Some(change + self.replace(row, log_weight))
            });
        }
        // Only some rows change, so the list of all the old ones is free.
        let mut results = std::mem::take(&mut self.old_log_weights);
        results.resize(self.rows(), 0.0);
        let mut change = 0.0;
        for rows in rows.chunks(TILE_ROWS) {
            let are_adjacent = (rows[rows.len() - 1] - rows[0]) as usize + 1 == rows.len();
            let tile = if are_adjacent { Tile::From(rows[0] as usize, rows.len()) } else { Tile::Chosen(rows) };
            self.score(tile, values, scratch, &mut results[..rows.len()])?;
            for (&row, &log_weight) in rows.iter().zip(&results) {
                change += self.replace(row, log_weight);
            }
        }
        self.old_log_weights = results;
        Some(change)
    }

    /// Gives a row another log weight, and gives the change.
    #[inline(always)]
    fn replace(&mut self, row: u32, log_weight: f64) -> f64 {
        let old = std::mem::replace(&mut self.log_weights[row as usize], log_weight);
        self.old_rows.push((row, old));
        log_weight - old
    }

    pub fn commit(&mut self) {
        self.undo = Undo::Rows;
        self.old_rows.clear();
    }

    pub fn undo(&mut self) {
        match self.undo {
            Undo::All => std::mem::swap(&mut self.log_weights, &mut self.old_log_weights),
            Undo::Rows => self.old_rows.iter().for_each(|&(row, old)| self.log_weights[row as usize] = old),
        }
        self.commit();
    }

    #[inline]
    fn score_row(&mut self, cx: &mut Context, row: usize, values: &[Value]) -> Option<f64> {
        let body = &mut self.body;
        for (input, source) in self.sources.iter().enumerate() {
            body.values[input] = body.nodes[input].ty.boxed(source.at(values, row));
        }
        for node in self.sources.len() as NodeId..body.ids().end {
            body.values[node as usize] = body.evaluate(cx, node)?;
        }
        body.values.last()?.as_float()
    }

    /// Fills `log_weights` for the rows of `tile`. Each other node of the body has its column in `scratch`.
    fn score(&self, tile: Tile, values: &[Value], scratch: &mut Vec<f64>, log_weights: &mut [f64]) -> Option<()> {
        let last = self.body.ids().end - 1;
        scratch.resize(scratch.len().max(self.body.nodes.len() * TILE_ROWS), 0.0);
        for (source, column) in self.sources.iter().zip(scratch.chunks_mut(TILE_ROWS)) {
            match (source, tile) {
                (Source::Nodes(nodes), _) => tile.gather(nodes, column, |node| unboxed(values[node as usize])),
                (Source::Constants(numbers), Tile::Chosen(_)) => tile.gather(numbers, column, |number| number),
                _ => {}
            }
        }
        for node in self.sources.len() as NodeId..=last {
            let (earlier, own) = scratch.split_at_mut(node as usize * TILE_ROWS);
            let mut arguments = SmallVec::<[Column; 8]>::new();
            for &argument in self.body.arguments(node) {
                arguments.push(self.column(argument, tile, values, earlier));
            }
            let results = if node == last { &mut *log_weights } else { &mut own[..tile.len()] };
            self.body.node(node).op.column(&arguments, results)?;
        }
        Some(())
    }

    /// The column of a node of the body that [`Plate::score`] has passed.
    #[inline(always)]
    fn column<'a>(&'a self, node: NodeId, tile: Tile, values: &[Value], scratch: &'a [f64]) -> Column<'a> {
        match (self.sources.get(node as usize), tile) {
            (Some(source @ (Source::Constant(_) | Source::Node(_))), _) => Column::Same(source.at(values, 0)),
            (Some(Source::Constants(numbers)), Tile::From(start, count)) => Column::Each(&numbers[start..][..count]),
            _ => Column::Each(&scratch[node as usize * TILE_ROWS..][..tile.len()]),
        }
    }
}
