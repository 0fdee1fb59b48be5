//! The instructions that look at lanes: built-ins, densities and draws, each done for all rows.

use super::super::worker::Worker;
use super::{Lanes, Then, in_row};
use crate::compile::Kind;
use crate::dist::{self, Column, ScalarFamily};
use crate::fault::Result;
use crate::infer::columns::{TESTS_OF_KIND, column_function};
use crate::infer::forward;
use crate::library::{self, Purity};
use crate::math::{all_rows, sum, update_rows};
use crate::value::{Holds, Items, Tag, Value};
use crate::vm::Death;

impl Worker<'_> {
    /// Does the instruction that would look at a lane.
    pub(super) fn on_lanes(&mut self, lanes: &mut Lanes) -> Result<Then> {
        if lanes.block.columns.len() > lanes.sweep_at {
            self.sweep_columns(lanes);
        }
        let operands = self.machine.operands();
        let then = match (&self.machine.instruction().kind, operands.as_slice()) {
            (Kind::Builtin(_) | Kind::Invoke { .. }, _) => self
                .machine
                .called_builtin(&operands)
                .and_then(|(number, arguments)| self.apply(lanes, number, &arguments)),
            (Kind::Observe, &[dist, value]) => {
                self.log_densities(lanes, dist, value).map_or(Ok(None), |added| self.weigh(lanes, added, value))?
            }
            (Kind::Factor, &[lane]) if lane.is(Tag::Lane) => {
                let added = lanes.block.columns[lane.bits() as usize].clone();
                self.weigh(lanes, added, lane)?
            }
            _ => None,
        };
        Ok(then.unwrap_or(Then::Scatter))
    }

    fn apply(&mut self, lanes: &mut Lanes, number: usize, arguments: &[Value]) -> Option<Then> {
        let (builtin, rows) = (library::registry()[number], lanes.block.len());
        let heap = &mut self.machine.cx.heap;
        let is_nested = |&argument: &Value| argument.is_compound() && heap.holds_unknown(argument);
        if let Some(function) = column_function(builtin.name, arguments.len()) {
            let mut column = self.pool.take(rows);
            function(&lanes.columns(heap, arguments)?, &mut column);
            return Some(self.give(lanes.lane(column)));
        }
        if let ("%log-density", &[dist, value]) = (builtin.name, arguments) {
            let column = self.log_densities(lanes, dist, value)?;
            return all_rows([Column::Each(&column)], rows, |[x]| !x.is_nan()).then(|| self.give(lanes.lane(column)));
        }
        let is_flat = !arguments.iter().any(is_nested);
        if let Some(result) = self.affine(lanes, builtin, arguments) {
            return Some(self.give(result));
        }
        let (mut results, mut own) = (Vec::new(), arguments.to_vec());
        let rows = if TESTS_OF_KIND.contains(&builtin.name) { 1 } else { rows };
        for row in (0..rows).take_while(|_| builtin.purity != Purity::Effect) {
            let top = self.machine.cx.heap.top();
            for (own, &argument) in own.iter_mut().zip(arguments).filter(|pair| pair.1.may_hold(Holds::Unknown)) {
                *own = in_row(&mut self.machine.cx.heap, &lanes.block, row, argument);
            }
            let result = (builtin.run)(&mut self.machine.cx, &own).ok()?;
            if let Some(family) = dist::family(result).filter(|family| family.name() == builtin.name) {
                let dist = match family.scalar() {
                    Some(scalar) if is_flat => self.construct(lanes, scalar, result, arguments),
                    _ => self.recentred(lanes, result, arguments),
                };
                return dist.map(|dist| self.give(dist));
            }
            if result.is_young() {
                return None;
            }
            results.push(result);
            self.machine.cx.heap.release(top);
        }
        match results.iter().map(|result| result.as_float()).collect::<Option<Vec<f64>>>() {
            _ if results.is_empty() => None,
            Some(column) => Some(self.give(lanes.lane(column))),
            None => Some(Then::Part(results)),
        }
    }

    /// Makes a distribution like `first`, that of the first row, with lanes among its parameters.
    fn construct(
        &mut self,
        lanes: &Lanes,
        scalar: &dyn ScalarFamily,
        first: Value,
        arguments: &[Value],
    ) -> Option<Value> {
        let heap = &mut self.machine.cx.heap;
        let mut cells = Items::from_slice(heap.cells(first));
        let parameters = lanes.columns(heap, arguments).filter(|_| cells.len() == 1 + arguments.len())?;
        scalar.accepts_each(&parameters, lanes.block.len()).then_some(())?;
        cells[1..].iter_mut().zip(arguments).filter(|cell| cell.1.is(Tag::Lane)).for_each(|(cell, &lane)| *cell = lane);
        Some(heap.rebuilt(first, &cells))
    }

    pub(super) fn give(&mut self, value: Value) -> Then {
        self.machine.give(value);
        Then::GoOn
    }

    fn log_densities(&mut self, lanes: &Lanes, dist: Value, value: Value) -> Option<Vec<f64>> {
        let Some(scalar) = scalar_of(dist) else { return self.score_vectors(lanes, dist, value) };
        let heap = &self.machine.cx.heap;
        let x = if value.is(Tag::Lane) {
            lanes.column(heap, value).filter(|_| scalar.takes_doubles())
        } else {
            scalar.encode(value).map(Column::Same)
        };
        let mut log_densities = self.pool.take(lanes.block.len());
        scalar.score_each(&lanes.columns(heap, &heap.cells(dist)[1..])?, x?, &mut log_densities);
        Some(log_densities)
    }

    /// Adds to each row's log weight. Rows that die leave at once, before they can fault.
    fn weigh(&mut self, lanes: &mut Lanes, added: Vec<f64>, value: Value) -> Result<Option<Then>> {
        let rows = added.len();
        let all_finite = sum(&added).is_finite();
        let living: Vec<u32> = (0..if all_finite { 0 } else { rows as u32 })
            .filter(|&row| added[row as usize] != f64::NEG_INFINITY)
            .collect();
        if !all_finite && (living.is_empty() || living.iter().any(|&row| !added[row as usize].is_finite())) {
            return Ok(None);
        }
        let death = Death { pc: self.machine.pc(), value };
        self.machine.weigh(0.0, value)?;
        update_rows([Column::Each(&added)], &mut lanes.block.log_weights, |log_weight, [added]| log_weight + added);
        self.pool.put(added);
        lanes.reweighed = true;
        if !all_finite && living.len() < rows {
            self.bury((rows - living.len()) as u32, death);
            (lanes.block, lanes.cohort.rows) = (lanes.block.gather(&living), living.len() as u32);
        }
        Ok(Some(Then::GoOn))
    }

    pub(super) fn draw_lanes(&mut self, lanes: &mut Lanes, dist: Value) -> Option<Then> {
        if let Some(vector) = self.draw_vectors(lanes, dist) {
            return Some(self.give(vector));
        }
        let (heap, rows) = (&self.machine.cx.heap, lanes.block.len());
        let Some(scalar) = scalar_of(dist) else {
            let shared =
                !heap.holds_unknown(dist) && dist::numbered(dist.extra()).support(heap, dist).count().is_some();
            return shared.then(|| {
                Then::Part((0..rows).map(|_| forward::draw(&mut self.machine, dist, &mut self.rng)).collect())
            });
        };
        let mut draws = self.pool.take(rows);
        scalar.draw_each(&lanes.columns(heap, &heap.cells(dist)[1..])?, &mut self.rng, &mut draws);
        Some(match scalar.decode(draws[0]).is(Tag::Float) {
            true => self.give(lanes.lane(draws)),
            false => Then::Part(draws.into_iter().map(|draw| scalar.decode(draw)).collect()),
        })
    }
}

fn scalar_of(dist: Value) -> Option<&'static dyn ScalarFamily> {
    dist::family(dist)?.scalar()
}
