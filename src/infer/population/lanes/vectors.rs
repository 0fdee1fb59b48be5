//! Vectors and matrices that hold lanes, as in a tracker's `(mvn (mmul motion state) noise)`.
//!
//! Nothing is defined twice for them. A linear built-in is asked for its coefficients, and a distribution of vectors is
//! used with its centre at zero.

use super::super::worker::Worker;
use super::Lanes;
use crate::dist::{self, Column};
use crate::infer::forward;
use crate::library::Builtin;
use crate::math::{all_rows, update_rows};
use crate::value::{FLAT, Heap, Holds, Items, Tag, Value};

/// This power of two leaves no trace of the constant that its product is added to, so dividing by it is exact.
const PROBE: f64 = f64::from_bits((1023 + 900) << 52);
/// Lanes with a larger number are left to each row alone, since their sums may overflow.
const LARGEST: f64 = 1e100;

impl Lanes {
    fn is_moderate(&self, lane: Value) -> bool {
        all_rows([Column::Each(&self.block.columns[lane.bits() as usize])], self.block.len(), |[x]| x.abs() < LARGEST)
    }
}

impl Worker<'_> {
    /// The result of `builtin`, if each of its numbers is a constant plus multiples of the lanes.
    pub(super) fn affine(&mut self, lanes: &mut Lanes, builtin: &Builtin, arguments: &[Value]) -> Option<Value> {
        let cx = &mut self.machine.cx;
        let is_affine = match builtin.name {
            "add" | "sub" => true,
            "mmul" | "dot" | "mul" | "matrix" | "transpose" => {
                arguments.iter().filter(|&&argument| cx.heap.holds_unknown(argument)).count() == 1
            }
            _ => false,
        };
        let mut used = Items::new();
        for &argument in is_affine.then_some(arguments)? {
            cx.heap.search(argument, Holds::Unknown, |part| {
                if part.is(Tag::Lane) && !used.iter().any(|lane| lane.same(part)) {
                    used.push(part);
                }
            });
        }
        used.iter().all(|&lane| lanes.is_moderate(lane)).then_some(())?;
        let mut result_with = |probed: Value| {
            let mut number = |lane: Value| Value::float(if lane.same(probed) { PROBE } else { 0.0 });
            let own: Items = arguments.iter().map(|&argument| cx.heap.substitute(argument, &mut number)).collect();
            let (result, mut numbers) = ((builtin.run)(cx, &own).ok()?, Vec::new());
            map_doubles(&mut cx.heap, result, &mut |number| {
                numbers.push(number);
                (number.is_finite() && numbers.len() <= FLAT).then_some(Value::NIL)
            })?;
            Some((result, numbers))
        };
        let (shape, _) = result_with(Value::NIL)?;
        let probed: Vec<Vec<f64>> = used.iter().map(|&lane| Some(result_with(lane)?.1)).collect::<Option<_>>()?;
        let mut places = 0..;
        map_doubles(&mut cx.heap, shape, &mut |constant| {
            let (place, mut sums) = (places.next()?, self.pool.take(lanes.block.len()));
            sums.fill(constant);
            for (lane, numbers) in used.iter().zip(&probed).filter(|term| term.1[place] != constant) {
                let (factor, column) = (numbers[place] / PROBE, &lanes.block.columns[lane.bits() as usize]);
                update_rows([Column::Each(column)], &mut sums, |sum, [x]| sum + factor * x);
            }
            Some(lanes.lane(sums))
        })
    }

    /// Makes a distribution like `first`, that of the first row, if the rows differ only in its centre.
    pub(super) fn recentred(&mut self, lanes: &Lanes, first: Value, arguments: &[Value]) -> Option<Value> {
        let (heap, centre) = (&mut self.machine.cx.heap, dist::family(first)?.centre()?);
        let is_shared = |(index, &argument)| index == centre.argument || !heap.holds_unknown(argument);
        arguments.iter().enumerate().all(is_shared).then_some(())?;
        let mut cells = Items::from_slice(heap.cells(first));
        cells[1 + centre.argument] = arguments[centre.argument];
        for (cell, &item) in cells[centre.cell..].iter_mut().zip(heap.flat_items(arguments[centre.argument])?) {
            if item.is(Tag::Lane) {
                *cell = lanes.is_moderate(item).then_some(item)?;
            }
        }
        Some(heap.rebuilt(first, &cells))
    }

    /// A vector of lanes that are drawn from `dist`, if it has a centre.
    pub(super) fn draw_vectors(&mut self, lanes: &mut Lanes, dist: Value) -> Option<Value> {
        let (at_zero, centre) = centred(&mut self.machine.cx.heap, dist)?;
        let (shifts, rows) = (lanes.columns(&self.machine.cx.heap, &centre)?, lanes.block.len());
        let (mut draws, top): (Vec<_>, _) =
            (centre.iter().map(|_| self.pool.take(rows)).collect(), self.machine.cx.heap.top());
        for row in 0..rows {
            let offsets = forward::draw(&mut self.machine, at_zero, &mut self.rng);
            for ((draws, shift), offset) in draws.iter_mut().zip(&shifts).zip(self.machine.cx.heap.cells(offsets)) {
                draws[row] = (shift.at(row) + offset.as_float()?).clamp(f64::MIN, f64::MAX);
            }
            self.machine.cx.heap.release(top);
        }
        drop(shifts);
        let items: Items = draws.into_iter().map(|draws| lanes.lane(draws)).collect();
        Some(self.machine.cx.heap.vector(&items))
    }

    /// Each row's log density of the vector `value` under `dist`, if that has a centre.
    pub(super) fn score_vectors(&mut self, lanes: &Lanes, dist: Value, value: Value) -> Option<Vec<f64>> {
        let (heap, family) = (&mut self.machine.cx.heap, dist::family(dist)?);
        let (at_zero, centre) = centred(heap, dist)?;
        let point = heap.flat_items(value).filter(|items| value.is_sequential() && items.len() == centre.len())?;
        let (point, centre, top) = (lanes.columns(heap, point)?, lanes.columns(heap, &centre)?, heap.top());
        let mut log_densities = self.pool.take(lanes.block.len());
        for (row, log_density) in log_densities.iter_mut().enumerate() {
            heap.extend(point.iter().zip(&centre).map(|(x, centre)| Value::float(x.at(row) - centre.at(row))));
            *log_density = family.log_density(heap, at_zero, heap.finish(Tag::Vector, top)).ok()?;
            heap.release(top);
        }
        Some(log_densities)
    }
}

/// `dist` with its centre at zero, and the numbers and lanes of the centre that it had.
fn centred(heap: &mut Heap, dist: Value) -> Option<(Value, Items)> {
    let place = dist::family(dist)?.centre()?;
    let centre = heap.items(heap.cells(dist)[1 + place.argument]).ok().filter(|centre| centre.len() <= FLAT)?;
    let mut cells = Items::from_slice(heap.cells(dist));
    cells[place.cell..][..centre.len()].fill(Value::float(0.0));
    Some((heap.rebuilt(dist, &cells), centre))
}

/// A double, or flat vectors of them to any depth, with each replaced in order.
fn map_doubles(heap: &mut Heap, value: Value, replace: &mut impl FnMut(f64) -> Option<Value>) -> Option<Value> {
    if !value.is(Tag::Vector) {
        return replace(value.as_float()?);
    }
    let mut items = Items::from_slice(heap.cells(value));
    for item in &mut items {
        *item = map_doubles(heap, *item, replace)?;
    }
    Some(heap.vector(&items))
}
