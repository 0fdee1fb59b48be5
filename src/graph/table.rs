//! The values of a graph's nodes in many rows at once: particles, or the outcomes of a draw.

use smallvec::SmallVec;

use super::{Graph, NodeId, Op, Type, unboxed};
use crate::library::Context;
use crate::math::Column;
use crate::value::Value;

/// The most spare columns that are kept.
const MOST_SPARE: usize = 64;

/// The values of one node.
#[derive(Default)]
pub enum Cells {
    /// Every row has the node's value in the graph.
    #[default]
    Shared,
    Unboxed(Vec<f64>),
    Boxed(Vec<Value>),
}

#[derive(Default)]
pub struct Table {
    pub rows: usize,
    /// By node, up to the last that is not shared.
    cells: Vec<Cells>,
    /// Columns that are done with, so that the next need be neither allocated nor cleared.
    spare: Vec<Vec<f64>>,
}

impl Table {
    #[inline]
    pub fn cells(&self, node: NodeId) -> &Cells {
        self.cells.get(node as usize).unwrap_or(&Cells::Shared)
    }

    pub fn set(&mut self, node: NodeId, cells: Cells) {
        self.cells.resize_with(self.cells.len().max(node as usize + 1), Cells::default);
        self.cells[node as usize] = cells;
    }

    /// Takes the cells of `node` out of the table.
    pub fn take(&mut self, node: NodeId) -> Cells {
        self.cells.get_mut(node as usize).map(std::mem::take).unwrap_or_default()
    }

    /// The column of a node whose type is unboxed.
    #[inline]
    pub fn column(&self, graph: &Graph, node: NodeId) -> Column<'_> {
        match self.cells(node) {
            Cells::Unboxed(numbers) => Column::Each(numbers),
            _ => Column::Same(unboxed(graph.value(node))),
        }
    }

    #[inline(always)]
    pub fn value(&self, graph: &Graph, node: NodeId, row: usize) -> Value {
        match self.cells(node) {
            Cells::Shared => graph.value(node),
            Cells::Unboxed(numbers) => graph.node(node).ty.boxed(numbers[row]),
            Cells::Boxed(values) => values[row],
        }
    }

    /// A column of any numbers, one for each row.
    #[inline]
    pub fn blank(&mut self) -> Vec<f64> {
        let mut column = self.spare.pop().unwrap_or_default();
        column.resize(self.rows, 0.0);
        column
    }

    /// The cells of an operation, with their type. Where it goes row by row, that is all that the rows have in common.
    pub fn evaluate(
        &mut self,
        graph: &Graph,
        cx: &mut Context,
        op: Op,
        ty: Type,
        arguments: &[NodeId],
    ) -> Option<(Cells, Type)> {
        if op.has_column_form(ty) {
            let mut results = self.blank();
            let columns: SmallVec<[Column; 4]> = arguments.iter().map(|&node| self.column(graph, node)).collect();
            op.column(&columns, &mut results)?;
            return Some((Cells::Unboxed(results), ty));
        }
        let ty = if matches!(op, Op::Call(_)) { Type::Any } else { ty };
        let mut values = Vec::with_capacity(self.rows);
        for row in 0..self.rows {
            values.push(op.value(cx, ty, arguments, |node| self.value(graph, node, row))?);
            cx.heap.reserve(0).ok()?;
        }
        Some(self.cells_of(values))
    }

    /// The cells that hold `values`, which are one for each row, with their type.
    pub fn cells_of(&mut self, values: Vec<Value>) -> (Cells, Type) {
        let ty = values.iter().map(|&value| Type::in_column(value)).reduce(Type::or).unwrap_or(Type::Any);
        if !ty.is_unboxed() {
            return (Cells::Boxed(values), ty);
        }
        let mut numbers = self.blank();
        numbers.iter_mut().zip(values).for_each(|(number, value)| *number = unboxed(value));
        (Cells::Unboxed(numbers), ty)
    }

    /// Keeps only some `rows`, in the order given.
    pub fn keep_rows(&mut self, graph: &mut Graph, rows: &[u32]) {
        self.rows = rows.len();
        for node in 0..self.cells.len() {
            match &mut self.cells[node] {
                Cells::Shared => {}
                Cells::Unboxed(numbers) => *numbers = rows.iter().map(|&row| numbers[row as usize]).collect(),
                Cells::Boxed(values) => *values = rows.iter().map(|&row| values[row as usize]).collect(),
            }
            graph.values[node] = self.value(graph, node as NodeId, 0);
        }
    }

    pub fn clear(&mut self) {
        for cells in self.cells.drain(..) {
            if let Cells::Unboxed(column) = cells
                && self.spare.len() < MOST_SPARE
            {
                self.spare.push(column);
            }
        }
    }
}
