//! Values that differ between the rows of the table: reading them, drawing them, and finding what they have in common.

use smallvec::SmallVec;

use super::Tracer;
use super::distributions::centred;
use crate::dist::{self, ScalarFamily};
use crate::fault::Result;
use crate::graph::{Cells, NodeId, Type, unboxed};
use crate::library::Context;
use crate::math::Column;
use crate::random::Rng;
use crate::value::{Items, Tag, Value};

/// The most parts of a value in which rows are compared.
const MOST_PARTS: usize = 256;

/// A row that draws nothing, with the value that it has instead.
pub type Given = Option<(usize, Value)>;

impl Tracer {
    /// `value` as one row has it.
    #[inline]
    pub fn in_row(&self, cx: &mut Context, value: Value, row: usize) -> Value {
        cx.heap.substitute(value, &mut |node| self.table.value(&self.graph, node, row))
    }

    pub fn rows_of(&self, node: NodeId) -> impl Iterator<Item = Value> {
        (0..self.table.rows).map(move |row| self.table.value(&self.graph, node, row))
    }

    /// The column of a double or a real node.
    fn column_of(&self, real: Value) -> Column<'_> {
        real.as_node().map_or(Column::Same(f64::from_bits(real.bits())), |node| self.table.column(&self.graph, node))
    }

    /// One value for those of all the rows, if they differ only in doubles, which become symbolic.
    pub fn common_shape(&mut self, cx: &mut Context, values: &[Value]) -> Option<Value> {
        self.shape_within(cx, values, &mut { MOST_PARTS })
    }

    fn shape_within(&mut self, cx: &mut Context, values: &[Value], parts: &mut usize) -> Option<Value> {
        let first = values[0];
        if values.iter().all(|value| value.same(first)) {
            return Some(first);
        }
        *parts = parts.checked_sub(1)?;
        if values.iter().all(|&value| Type::in_column(value) == Type::Real) {
            return Some(self.input(Cells::Unboxed(values.iter().map(|&value| unboxed(value)).collect()), Type::Real));
        }
        let is_alike =
            |value: &Value| value.is(first.tag()) && value.width() == first.width() && value.extra() == first.extra();
        if !matches!(first.tag(), Tag::Vector | Tag::List | Tag::Map) || !values.iter().all(is_alike) {
            return None;
        }
        let mut cells = cx.heap.live_cells(first);
        for place in if first.is(Tag::List) { first.extra() } else { 0 }..cells.len() {
            let column: Vec<Value> = values.iter().map(|&value| cx.heap.cells(value)[place]).collect();
            cells[place] = self.shape_within(cx, &column, parts)?;
            if first.is(Tag::Map) && place % 2 == 0 && cx.heap.holds_symbolic(cells[place]) {
                return None;
            }
        }
        Some(cx.heap.rebuilt(first, &cells))
    }

    /// A symbolic draw for each row, if `dist` is one of doubles, or one of vectors that has a centre.
    pub fn draw_doubles(&mut self, cx: &mut Context, dist: Value, given: Given, rng: &mut Rng) -> Option<Value> {
        let Some(family) = dist::family(dist)?.scalar() else { return self.draw_vectors(cx, dist, given, rng) };
        family.decode(0.0).as_float()?;
        let mut draws = self.draw_numbers(cx, family, dist, rng);
        if let Some((row, value)) = given {
            draws[row] = value.as_float()?;
        }
        Some(self.input(Cells::Unboxed(draws), Type::Real))
    }

    fn draw_numbers(&mut self, cx: &Context, family: &dyn ScalarFamily, dist: Value, rng: &mut Rng) -> Vec<f64> {
        let mut draws = self.table.blank();
        let parameters: SmallVec<[Column; 3]> =
            cx.heap.cells(dist)[1..].iter().map(|&cell| self.column_of(cell)).collect();
        family.draw_each(&parameters, rng, &mut draws);
        draws
    }

    /// Draws offsets from the centre, so that no row needs a distribution of its own.
    fn draw_vectors(&mut self, cx: &mut Context, dist: Value, given: Given, rng: &mut Rng) -> Option<Value> {
        let (at_zero, centre) = centred(&mut cx.heap, dist)?;
        let mut draws: SmallVec<[Vec<f64>; 4]> = centre.iter().map(|_| self.table.blank()).collect();
        let centre: SmallVec<[Column; 4]> = centre.iter().map(|&real| self.column_of(real)).collect();
        for row in 0..self.table.rows {
            cx.heap.region(|heap| {
                let offsets = dist::family_of(dist).draw(heap, at_zero, rng);
                for ((draws, centre), offset) in draws.iter_mut().zip(&centre).zip(heap.cells(offsets)) {
                    draws[row] = (centre.at(row) + offset.as_float()?).clamp(f64::MIN, f64::MAX);
                }
                Some(())
            })?;
        }
        drop(centre);
        if let Some((row, vector)) = given {
            draws
                .iter_mut()
                .zip(cx.heap.walk(vector))
                .try_for_each(|(draws, item)| item.as_float().map(|item| draws[row] = item))?;
        }
        let items: Items = draws.into_iter().map(|draws| self.input(Cells::Unboxed(draws), Type::Real)).collect();
        Some(cx.heap.vector(&items))
    }

    /// A draw for each row from any distribution.
    pub fn draw_values(&mut self, cx: &mut Context, dist: Value, given: Given, rng: &mut Rng) -> Result<Vec<Value>> {
        let mut draws = Vec::with_capacity(self.table.rows);
        if let Some(family) = dist::family(dist).and_then(|family| family.scalar()) {
            draws.extend(self.draw_numbers(cx, family, dist, rng).into_iter().map(|number| family.decode(number)));
        }
        for row in draws.len()..self.table.rows {
            let own = self.in_row(cx, dist, row);
            draws.push(dist::family_of(own).draw(&mut cx.heap, own, rng));
            cx.heap.reserve(0)?;
        }
        given.into_iter().for_each(|(row, value)| draws[row] = value);
        Ok(draws)
    }
}
