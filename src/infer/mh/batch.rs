//! Observations that are one formula of the same few doubles, as in a regression, scored as columns.

use indexmap::{IndexMap, IndexSet};
use rustc_hash::FxBuildHasher;
use smallvec::SmallVec;

use super::tape::{Input, Operation, Tape, indices};
use crate::dist::Kernel;
use crate::infer::columns::{ColumnFunction, column_function};
use crate::math::{Column, sum};
use crate::value::{Heap, Tag, Value};

const LEAST_ROWS: usize = 32;
/// The rows that are computed together, and the most terms in a formula.
const TILE_ROWS: usize = 256;
const LONGEST_FORMULA: usize = 512;
/// Any change costs the whole batch, so each place in the formula may hold only this many different nodes.
const MOST_NODES_PER_TERM: usize = 24;

/// One term of a formula in postfix order, with the numbers of every row.
enum Term {
    Constants(Vec<f64>),
    Node(u32),
    Nodes(Vec<u32>),
    Function(ColumnFunction, usize),
}

/// The formula leaves the observed value and then the distribution's parameters.
pub struct Batch {
    kernel: &'static dyn Kernel,
    terms: Vec<Term>,
    rows: usize,
}

/// A term of one row's formula.
#[derive(Clone, Copy)]
enum Leaf {
    Constant(f64),
    Node(u32),
    Function(&'static str, usize),
}

/// What the rows of a batch have in common: the family, and the kind of each term.
type Pattern = (u32, Vec<(&'static str, usize)>);

#[derive(Default)]
struct Rows {
    scores: Vec<u32>,
    leaves: Vec<Leaf>,
    /// The nodes that the formulas stand for.
    inner: Vec<u32>,
}

/// A column of the formula so far, or the number of the tile that holds it.
#[derive(Clone, Copy)]
enum Held<'a> {
    Column(Column<'a>),
    Tile(usize),
}

fn columns<'a>(held: &[Held<'a>], tiles: &'a [f64], rows: usize) -> SmallVec<[Column<'a>; 4]> {
    let column = |&held| match held {
        Held::Column(column) => column,
        Held::Tile(tile) => Column::Each(&tiles[tile * TILE_ROWS..][..rows]),
    };
    held.iter().map(column).collect()
}

impl Batch {
    /// The cost of scoring it, in about the machine's steps.
    pub fn work(&self) -> u64 {
        (self.rows * (8 + self.terms.len()) / 3) as u64
    }

    /// The sum of the rows' log densities, unless a node is no double or a parameter is wrong.
    pub fn log_weight(&self, values: &[Value], tiles: &mut Vec<f64>) -> Option<f64> {
        if tiles.len() <= self.terms.len() * TILE_ROWS {
            tiles.resize((self.terms.len() + 1) * TILE_ROWS, 0.0);
        }
        let mut total = 0.0;
        for start in (0..self.rows).step_by(TILE_ROWS) {
            let (rows, mut held, mut used) = (TILE_ROWS.min(self.rows - start), SmallVec::<[Held; 8]>::new(), 0);
            for term in &self.terms {
                let (earlier, fresh) = tiles.split_at_mut(used * TILE_ROWS);
                let next = match term {
                    Term::Constants(numbers) if numbers.len() == 1 => Held::Column(Column::Same(numbers[0])),
                    Term::Constants(numbers) => Held::Column(Column::Each(&numbers[start..][..rows])),
                    Term::Node(node) => Held::Column(Column::Same(values[*node as usize].as_float()?)),
                    Term::Nodes(nodes) => {
                        for (number, &node) in fresh.iter_mut().zip(&nodes[start..][..rows]) {
                            *number = values[node as usize].as_float()?;
                        }
                        Held::Tile(used)
                    }
                    &Term::Function(function, count) => {
                        function(&columns(&held[held.len() - count..], earlier, rows), &mut fresh[..rows]);
                        held.truncate(held.len() - count);
                        Held::Tile(used)
                    }
                };
                used += usize::from(matches!(next, Held::Tile(_)));
                held.push(next);
            }
            let (earlier, fresh) = tiles.split_at_mut(used * TILE_ROWS);
            let (columns, log_densities) = (columns(&held, earlier, rows), &mut fresh[..rows]);
            self.kernel.accepts_each(&columns[1..], rows).then_some(())?;
            self.kernel.score_each(&columns[1..], columns[0], log_densities);
            total += sum(log_densities);
        }
        Some(total)
    }
}

impl Tape {
    /// Puts a batch in place of the last of each large group of scores that are alike, and mends `edges`, which are
    /// distinct. `scores` has each score with its family.
    pub(super) fn batch_scores(&mut self, heap: &Heap, scores: &[(u32, u32)], edges: &mut Vec<(u32, u32)>) {
        let mut readers = vec![0_u32; self.nodes.len()];
        edges.iter().for_each(|edge| readers[edge.0 as usize] += 1);
        let mut groups: IndexMap<Pattern, Rows, FxBuildHasher> = IndexMap::default();
        let (mut leaves, mut inner) = (Vec::new(), Vec::new());
        for &(score, family) in scores {
            leaves.clear();
            inner.clear();
            if self.spell_score(heap, score, &readers, &mut leaves, &mut inner).is_some() {
                let kind = |leaf: &Leaf| match *leaf {
                    Leaf::Constant(_) => ("", 0),
                    Leaf::Node(_) => ("", 1),
                    Leaf::Function(name, count) => (name, count),
                };
                let rows = groups.entry((family, leaves.iter().map(kind).collect())).or_default();
                rows.scores.push(score);
                rows.leaves.extend(&leaves);
                rows.inner.extend(&inner);
            }
        }
        let (mut replaced, mut added) = (vec![false; self.nodes.len()], Vec::new());
        for rows in groups.values().filter(|rows| rows.scores.len() >= LEAST_ROWS) {
            let Some((batch, sources)) = self.batch_of(rows) else { continue };
            let Some(log_weight) = batch.log_weight(&self.values, &mut self.tiles).filter(|weight| weight.is_finite())
            else {
                continue;
            };
            let last = rows.scores[rows.scores.len() - 1];
            rows.scores.iter().chain(&rows.inner).for_each(|&node| replaced[node as usize] = true);
            added.extend(sources.into_iter().map(|source| (source, last)));
            self.nodes[last as usize].operation = Operation::Batch(self.batches.len() as u32);
            self.values[last as usize] = Value::float(log_weight);
            self.batches.push(batch);
        }
        edges.retain(|edge| !replaced[edge.1 as usize]);
        edges.append(&mut added);
    }

    fn spell_score(
        &self,
        heap: &Heap,
        score: u32,
        readers: &[u32],
        leaves: &mut Vec<Leaf>,
        inner: &mut Vec<u32>,
    ) -> Option<()> {
        let node = &self.nodes[score as usize];
        let (Operation::Score(kernel), [observed, parameters @ ..]) =
            (node.operation, &self.inputs[indices(&node.inputs)])
        else {
            return None;
        };
        leaves.push(Leaf::Constant(kernel.encode(observed.value)?));
        parameters.iter().try_for_each(|&parameter| self.spell(heap, parameter, readers, leaves, inner))
    }

    /// Adds the formula of `input`. It goes through each node that nothing else reads.
    fn spell(
        &self,
        heap: &Heap,
        input: Input,
        readers: &[u32],
        leaves: &mut Vec<Leaf>,
        inner: &mut Vec<u32>,
    ) -> Option<()> {
        (leaves.len() + inner.len() < LONGEST_FORMULA).then_some(())?;
        if !input.value.is(Tag::Traced) {
            leaves.push(Leaf::Constant(heap.number(input.value)?));
            return Some(());
        }
        let number = input.value.bits() as usize;
        let (node, _) = (&self.nodes[number], self.values[number].as_float()?);
        let inputs = &self.inputs[indices(&node.inputs)];
        match node.operation {
            Operation::Apply(builtin) | Operation::Arithmetic(_, builtin)
                if readers[number] == 1 && column_function(builtin.name, inputs.len()).is_some() =>
            {
                inner.push(number as u32);
                inputs.iter().try_for_each(|&input| self.spell(heap, input, readers, leaves, inner))?;
                leaves.push(Leaf::Function(builtin.name, inputs.len()));
            }
            _ => leaves.push(Leaf::Node(number as u32)),
        }
        Some(())
    }

    /// The batch of `rows` and the nodes that it reads, unless it would read too many.
    fn batch_of(&self, rows: &Rows) -> Option<(Batch, IndexSet<u32, FxBuildHasher>)> {
        let kernel_of = |&score: &u32| {
            if let Operation::Score(kernel) = self.nodes[score as usize].operation { Some(kernel) } else { None }
        };
        let (kernel, length) = (kernel_of(&rows.scores[0])?, rows.leaves.len() / rows.scores.len());
        let mut sources = IndexSet::default();
        let term = |at: usize| {
            let column = rows.leaves[at..].iter().step_by(length);
            Some(match rows.leaves[at] {
                Leaf::Function(name, count) => Term::Function(column_function(name, count)?, count),
                Leaf::Constant(first) => {
                    let numbers: Vec<f64> = column
                        .filter_map(|leaf| if let Leaf::Constant(number) = *leaf { Some(number) } else { None })
                        .collect();
                    Term::Constants(if numbers.iter().all(|&number| number == first) { vec![first] } else { numbers })
                }
                Leaf::Node(first) => {
                    let nodes: Vec<u32> = column
                        .filter_map(|leaf| if let Leaf::Node(node) = *leaf { Some(node) } else { None })
                        .collect();
                    let distinct: IndexSet<u32, FxBuildHasher> = nodes.iter().copied().collect();
                    sources.extend(&distinct);
                    (distinct.len() <= MOST_NODES_PER_TERM).then_some(if distinct.len() == 1 {
                        Term::Node(first)
                    } else {
                        Term::Nodes(nodes)
                    })?
                }
            })
        };
        let terms = (0..length).map(term).collect::<Option<_>>()?;
        Some((Batch { kernel, terms, rows: rows.scores.len() }, sources))
    }
}
