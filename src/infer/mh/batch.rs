//! Observations that are one formula of the same few doubles, as in a regression, scored as columns.

use smallvec::SmallVec;

use crate::dist::{self, ScalarFamily};
use crate::infer::columns::ColumnFunction;
use crate::library::{Builtin, Context};
use crate::math::{Column, all_rows, sum};
use crate::value::Value;

/// The rows that are computed together.
pub const TILE_ROWS: usize = 256;

/// One term of a formula in postfix order, with the numbers of every row.
pub enum Term {
    Constants(Vec<f64>),
    Node(u32),
    Nodes(Vec<u32>),
    /// A step on so many columns.
    Step(Step, usize),
}

#[derive(Clone, Copy)]
pub enum Step {
    Function(ColumnFunction),
    /// Only the program can tell whether a zero is exact, and so a fault to divide by.
    Division(ColumnFunction),
    /// A built-in that is called for each row.
    Call(&'static Builtin),
    /// The log density of the first column, with the others as parameters.
    Density(&'static dyn ScalarFamily),
    /// The same under `discrete`, with the others as weights.
    Choice,
}

/// The formula gives each row's log weight.
pub struct Batch {
    pub terms: Vec<Term>,
    /// The node that scored each row.
    pub scores: Vec<u32>,
    /// Where rows are scored only as they change, those that the present move has changed.
    pub due: Vec<u32>,
}

/// At most [`TILE_ROWS`] rows of a batch.
#[derive(Clone, Copy)]
pub enum Tile<'a> {
    Between(usize, usize),
    Chosen(&'a [u32]),
}

impl Tile<'_> {
    /// Starts `numbers` with the `number` of each of its rows' `items`.
    #[inline(always)]
    fn gather<T: Copy>(self, items: &[T], numbers: &mut [f64], number: impl Fn(T) -> Option<f64>) -> Option<()> {
        let set = |(slot, &item): (&mut f64, &T)| number(item).map(|number| *slot = number);
        match self {
            Tile::Between(start, end) => numbers.iter_mut().zip(&items[start..end]).try_for_each(set),
            Tile::Chosen(rows) => {
                numbers.iter_mut().zip(rows.iter().map(|&row| &items[row as usize])).try_for_each(set)
            }
        }
    }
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
    /// The cost of scoring so many `rows`, in about the machine's steps.
    pub fn work(&self, rows: usize) -> u64 {
        (rows * (8 + self.terms.len()) / 3) as u64
    }

    /// The sum of the rows' log weights, unless a node is no number or a term faults.
    pub fn log_weight(&self, cx: &mut Context, values: &[Value], tiles: &mut Vec<f64>) -> Option<f64> {
        let (rows, mut total) = (self.scores.len(), 0.0);
        for start in (0..rows).step_by(TILE_ROWS) {
            total += sum(self.log_weights(Tile::Between(start, rows.min(start + TILE_ROWS)), cx, values, tiles)?);
        }
        Some(total)
    }

    /// The log weight of each row of `tile`, unless a node is no number or a term faults.
    #[inline(always)]
    pub fn log_weights<'t>(
        &self,
        tile: Tile,
        cx: &mut Context,
        values: &[Value],
        tiles: &'t mut Vec<f64>,
    ) -> Option<&'t [f64]> {
        if tiles.len() <= self.terms.len() * TILE_ROWS {
            tiles.resize((self.terms.len() + 1) * TILE_ROWS, 0.0);
        }
        let rows = match tile {
            Tile::Between(start, end) => end - start,
            Tile::Chosen(rows) => rows.len(),
        };
        let (mut held, mut used) = (SmallVec::<[Held; 8]>::new(), 0);
        for term in &self.terms {
            let (earlier, fresh) = tiles.split_at_mut(used * TILE_ROWS);
            let next = match (term, tile) {
                (Term::Constants(numbers), _) if numbers.len() == 1 => Held::Column(Column::Same(numbers[0])),
                (Term::Constants(numbers), Tile::Between(start, end)) => {
                    Held::Column(Column::Each(&numbers[start..end]))
                }
                (Term::Constants(numbers), _) => tile.gather(numbers, fresh, Some).map(|()| Held::Tile(used))?,
                (Term::Node(node), _) => Held::Column(Column::Same(number(values[*node as usize])?)),
                (Term::Nodes(nodes), _) => {
                    tile.gather(nodes, fresh, |node| number(values[node as usize])).map(|()| Held::Tile(used))?
                }
                (&Term::Step(step, count), _) => {
                    step.apply(cx, &columns(&held[held.len() - count..], earlier, rows), &mut fresh[..rows])?;
                    held.truncate(held.len() - count);
                    Held::Tile(used)
                }
            };
            used += usize::from(matches!(next, Held::Tile(_)));
            held.push(next);
        }
        let [Held::Tile(last)] = held[..] else { return None };
        Some(&tiles[last * TILE_ROWS..][..rows])
    }
}

impl Step {
    #[inline(always)]
    fn apply(self, cx: &mut Context, columns: &[Column], results: &mut [f64]) -> Option<()> {
        match self {
            Step::Function(function) => function(columns, results),
            Step::Division(divide) => {
                all_rows([columns[1]], results.len(), |[divisor]| divisor != 0.0).then(|| divide(columns, results))?
            }
            Step::Call(builtin) => {
                let mut arguments: SmallVec<[Value; 4]> = smallvec::smallvec![Value::NIL; columns.len()];
                for (row, result) in results.iter_mut().enumerate() {
                    arguments.iter_mut().zip(columns).for_each(|(own, column)| *own = Value::float(column.at(row)));
                    *result = (builtin.run)(cx, &arguments).ok()?.as_float()?;
                }
            }
            Step::Choice => dist::score_indices(columns[0], &columns[1..], results)?,
            Step::Density(scalar) => {
                scalar.accepts_each(&columns[1..], results.len()).then_some(())?;
                scalar.score_each(&columns[1..], columns[0], results);
            }
        }
        Some(())
    }
}

/// A double, or an integer that one holds exactly.
#[inline(always)]
pub fn number(value: Value) -> Option<f64> {
    value.as_float().or_else(|| i32::try_from(value.as_int()?).ok().map(f64::from))
}
