//! Projects a belief onto the numbers that the run still holds, and keeps it in the frozen run.
//!
//! The live numbers are renamed in the order in which they are met, and their loadings made triangular. So the frozen run
//! depends on what it believes, and not on how it came to.
//!
//! Its store becomes the node `[store belief]`. The belief is plain numbers: its pins, whether it is watched, the number of
//! its standard normal variables, and that of its conjugate ones. Then come the kind, the length and the numbers of each of
//! those. Then each live number is either `mean first count factors...`, or `variable index shift scale`.

use std::mem::swap;

use super::conjugates::{Conjugates, Kind, Scaled};
use super::link::{LINK, Projection};
use super::loadings::Loadings;
use super::{Beliefs, Ledger, Unknown, number_in, replace};
use crate::value::{Heap, Holds, Tag, Value};
use crate::vm::{Machine, Predicted, Resume};

/// What settling costs, in about the machine's steps.
pub const WORK_PER_UNKNOWN: u64 = 20;
const WORK_PER_SETTLING: u64 = 200;
/// A belief is settled while it runs once it has doubled, and grown by so many variables, or by so many doubles.
const LEAST_VARIABLES: usize = 7;
const LEAST_SIZE: usize = 1024;
/// What an unknown counts for in that size.
const DOUBLES_PER_UNKNOWN: usize = size_of::<Unknown>() / size_of::<f64>();
const UNMET: u32 = u32::MAX;

#[derive(Default)]
pub struct Scratch {
    /// Those that are live, and those that have been predicted.
    live: Renaming,
    outputs: Renaming,
    means: Vec<f64>,
    loadings: Loadings,
    /// For each conjugate variable, its number among those that stay.
    kept: Vec<Option<u32>>,
    conjugates: Conjugates,
}

/// Numbers unknowns in the order in which they are met.
#[derive(Default)]
struct Renaming {
    numbers: Vec<u32>,
    met: Vec<Unknown>,
}

impl Renaming {
    fn reset(&mut self, count: usize) {
        self.met.clear();
        self.numbers.clear();
        self.numbers.resize(count, UNMET);
    }

    #[inline]
    fn rename(&mut self, beliefs: &Beliefs, unknown: u32) -> Value {
        let number = &mut self.numbers[unknown as usize];
        if *number == UNMET {
            if beliefs.known(unknown).is_some() || beliefs.is_determined(unknown) {
                return Value::float(beliefs.marginal(unknown).mean());
            }
            *number = self.met.len() as u32;
            self.met.push(beliefs.unknowns[unknown as usize]);
        }
        Value::symbolic(*number)
    }
}

/// The belief that a run's `store` has beside it, if it has one.
#[inline]
pub fn belief_in(heap: &Heap, store: Value) -> Option<Value> {
    (store.is(Tag::Node) && store.width() == 2).then(|| heap.cells(store)[1])
}

/// Whether a frozen run holds a belief.
#[inline]
pub fn is_held(heap: &Heap, run: Value) -> bool {
    !run.is_nil() && belief_in(heap, heap.state_of(run).store).is_some()
}

/// As [`Beliefs::pins`], for a frozen run.
pub fn pins_of(heap: &Heap, run: Value) -> u64 {
    belief_in(heap, heap.state_of(run).store).map_or(0, |belief| heap.cells(belief)[0].bits())
}

impl Beliefs {
    fn size(&self) -> usize {
        self.gaussian.factors.len() + self.conjugates.size() + DOUBLES_PER_UNKNOWN * self.unknowns.len()
    }

    /// Whether what is dead in the belief has come to cost more than settling it would.
    #[inline]
    pub(super) fn is_untidy(&self) -> bool {
        let Ledger { inherited, inherited_unknowns, inherited_size, .. } = self.ledger;
        let (variables, most) = (self.gaussian.variables(), self.terms.most_gaussians);
        let surplus = variables.saturating_sub(2 * inherited + LEAST_VARIABLES);
        let allowance = (inherited * inherited * inherited).min(self.terms.room / 4);
        surplus * surplus > inherited_unknowns
            || variables > most.max(inherited) + most / 4
            || self.size() > 2 * inherited_size + LEAST_SIZE + allowance
    }

    /// Settles the belief of a run that goes on, and says whether it is within the terms.
    pub fn tidy(&mut self, machine: &mut Machine) -> bool {
        let run = machine.freeze(Resume::Before);
        if self.gaussian.variables() > self.terms.most_gaussians || self.size() > self.terms.room / 2 {
            let mut is_live = vec![false; self.unknowns.len()];
            machine.cx.heap.search(run, Holds::Symbolic, |part| {
                part.as_node().into_iter().for_each(|unknown| is_live[unknown as usize] = true);
            });
            let live = || self.unknowns.iter().zip(&is_live).filter(|pair| *pair.1);
            let gaussians = live().filter(|pair| matches!(pair.0, Unknown::Gaussian(_))).count();
            let variables = self.gaussian.variables();
            if gaussians.min(variables) > self.terms.most_gaussians
                || gaussians * variables + DOUBLES_PER_UNKNOWN * live().count() > self.terms.room / 2
            {
                self.record.is_too_large = true;
                return false;
            }
        }
        let run = self.settle(machine, run);
        machine.take_up(run);
        true
    }

    /// The machine's run as a value, with its belief. It goes on before the instruction that it is at.
    pub fn freeze(&mut self, machine: &mut Machine) -> Value {
        let run = machine.freeze(Resume::Before);
        let run = self.settle(machine, run);
        if self.is_empty() && self.ledger.pins == 0 {
            return run;
        }
        let heap = &mut machine.cx.heap;
        let cells = [heap.state_of(run).store, self.write(heap)];
        let store = heap.alloc(Tag::Node, &cells);
        heap.with_store(run, store)
    }

    /// Links what a run that has ended has predicted.
    pub fn end(&mut self, machine: &mut Machine) {
        self.settle(machine, Value::NIL);
    }

    /// Keeps only what `run` holds, and gives that with its symbolic values renamed.
    pub(super) fn settle(&mut self, machine: &mut Machine, run: Value) -> Value {
        let mut scratch = self.scratch.take().unwrap_or_default();
        let Scratch { live, outputs, means, loadings, kept, conjugates } = &mut *scratch;
        let (heap, _, predictions) = machine.parts();
        live.reset(self.unknowns.len());
        let run = replace(heap, run, &mut |unknown| live.rename(self, unknown));
        outputs.reset(if self.unlinked.is_empty() { 0 } else { self.unknowns.len() });
        for &place in &self.unlinked {
            let predicted = &mut predictions[place];
            predicted.value = replace(heap, predicted.value, &mut |unknown| outputs.rename(self, unknown));
        }
        self.unlinked.clear();

        // The rows are those of the live numbers, then of the variables that smoothing will ask about, then of the outputs.
        let Ledger { is_watched, pins, .. } = self.ledger;
        let inherited = if is_watched { self.ledger.inherited } else { 0 };
        means.clear();
        loadings.reset(self.gaussian.loadings.sources(), 0);
        self.add_rows(&live.met, means, loadings);
        let count = loadings.rows();
        for variable in 0..inherited {
            means.push(self.gaussian.variable_mean(variable));
            loadings.push_row().copy_from_slice(self.gaussian.loadings.row(variable));
        }
        self.add_rows(&outputs.met, means, loadings);
        let rank = loadings.triangulate(count);
        self.record.work += WORK_PER_SETTLING + WORK_PER_UNKNOWN * self.unknowns.len() as u64;
        self.record.work += (loadings.rows() * loadings.sources() * (rank + 1)) as u64 / 2;

        self.keep_conjugates(&mut live.met, kept, conjugates);
        let is_watched = is_watched || !outputs.met.is_empty();
        if is_watched {
            let projection = Projection {
                means,
                loadings,
                rank,
                inherited: count..count + inherited,
                conjugates: &self.conjugates,
                inherited_conjugates: if self.ledger.is_watched { self.ledger.inherited_conjugates } else { 0 },
                kept,
                outputs: &outputs.met,
            };
            let value = projection.write(heap, self.terms.is_joint);
            predictions.push(Predicted { label: LINK, index: 0, value, log_weight: 0.0 });
        }

        swap(&mut self.conjugates, conjugates);
        swap(&mut self.unknowns, &mut live.met);
        self.gaussian.reset(rank);
        let forms = self.unknowns.iter_mut().filter(|unknown| matches!(unknown, Unknown::Gaussian(_)));
        for (index, unknown) in forms.enumerate() {
            let row = &loadings.row(index)[..rank];
            let first = row.iter().position(|&loading| loading != 0.0).unwrap_or(0);
            let end = row.iter().rposition(|&loading| loading != 0.0).map_or(0, |last| last + 1);
            *unknown = Unknown::Gaussian(self.gaussian.form(means[index], first, row[first..end].iter().copied()));
        }
        self.scratch = Some(scratch);
        self.open_ledger(pins, is_watched);
        run
    }

    fn add_rows(&self, unknowns: &[Unknown], means: &mut Vec<f64>, loadings: &mut Loadings) {
        for unknown in unknowns {
            if let Unknown::Gaussian(form) = *unknown {
                means.push(self.gaussian.mean(form));
                self.gaussian.add_loadings(form, loadings.push_row());
            }
        }
    }

    /// Copies the conjugate variables of the `live` numbers to `conjugates`, and notes in `kept` where each has gone.
    fn keep_conjugates(&self, live: &mut [Unknown], kept: &mut Vec<Option<u32>>, conjugates: &mut Conjugates) {
        kept.clear();
        kept.resize(self.conjugates.count() as usize, None);
        conjugates.clear();
        for unknown in live {
            if let Unknown::Conjugate(Scaled { variable, .. }) = unknown {
                let (kind, numbers) = (self.conjugates.kind(*variable), self.conjugates.numbers(*variable));
                *variable =
                    *kept[*variable as usize].get_or_insert_with(|| conjugates.add(kind, numbers.iter().copied()));
            }
        }
    }

    pub(super) fn open_ledger(&mut self, pins: u64, is_watched: bool) {
        self.ledger = Ledger {
            pins,
            may_be_determined: pins > 0,
            is_watched: is_watched && !self.is_empty(),
            inherited: self.gaussian.variables(),
            inherited_conjugates: self.conjugates.count(),
            inherited_unknowns: self.unknowns.len(),
            inherited_size: self.size(),
        };
    }

    /// The belief, which has just been settled, as a value.
    pub(super) fn write(&self, heap: &mut Heap) -> Value {
        let whole = |number: usize| Value::int(number as i64);
        let start = heap.top();
        heap.push(whole(self.ledger.pins as usize));
        heap.push(Value::bool(self.ledger.is_watched));
        heap.push(whole(self.gaussian.variables()));
        self.conjugates.write(heap);
        for unknown in &self.unknowns {
            match *unknown {
                Unknown::Gaussian(form) => {
                    let factors = self.gaussian.factors_of(form);
                    heap.extend([Value::float(form.constant), whole(form.first()), whole(factors.len())].into_iter());
                    heap.extend(factors.iter().copied().map(Value::float));
                }
                Unknown::Conjugate(scaled) => scaled.write(heap),
            }
        }
        heap.finish(Tag::Node, start)
    }

    /// Takes up the belief of the run that the machine has just thawed, which may have none.
    pub fn thaw(&mut self, machine: &mut Machine) {
        self.unknowns.clear();
        self.unlinked.clear();
        let (heap, store) = (&machine.cx.heap, &mut machine.cx.state.store);
        let Some(belief) = belief_in(heap, *store) else {
            self.gaussian.reset(0);
            self.conjugates.clear();
            return self.open_ledger(0, false);
        };
        *store = heap.cells(*store)[0];
        self.read(heap, belief);
    }

    /// Takes on a result of [`Beliefs::write`]. It must have no unknowns yet.
    pub(super) fn read(&mut self, heap: &Heap, belief: Value) {
        let (head, cells) = heap.cells(belief).split_at(3);
        self.gaussian.reset(head[2].bits() as usize);
        let mut cells = self.conjugates.read(cells);
        while let [mean, first, count, rest @ ..] = cells {
            let unknown = if let Some(mean) = mean.as_float() {
                let factors;
                (factors, cells) = rest.split_at(count.bits() as usize);
                Unknown::Gaussian(self.gaussian.form(
                    mean,
                    first.bits() as usize,
                    factors.iter().copied().map(number_in),
                ))
            } else {
                let scaled;
                (scaled, cells) = Scaled::read(cells);
                Unknown::Conjugate(scaled)
            };
            self.unknowns.push(unknown);
        }
        self.open_ledger(head[0].bits(), head[1].is_truthy());
    }
}

impl Conjugates {
    pub(super) fn write(&self, heap: &mut Heap) {
        heap.push(Value::int(self.count().into()));
        for variable in 0..self.count() {
            let numbers = self.numbers(variable);
            heap.push(Value::int(self.kind(variable) as i64));
            heap.push(Value::int(numbers.len() as i64));
            heap.extend(numbers.iter().copied().map(Value::float));
        }
    }

    /// Becomes what [`Conjugates::write`] has put at the start of `cells`, and gives the rest.
    pub(super) fn read<'c>(&mut self, cells: &'c [Value]) -> &'c [Value] {
        self.clear();
        (0..cells[0].bits()).fold(&cells[1..], |cells, _| {
            let (numbers, rest) = cells[2..].split_at(cells[1].bits() as usize);
            self.add(Kind::ALL[cells[0].bits() as usize], numbers.iter().copied().map(number_in));
            rest
        })
    }
}

impl Scaled {
    pub(super) fn write(self, heap: &mut Heap) {
        heap.extend([self.variable, self.index].into_iter().map(|number| Value::int(number.into())));
        heap.extend([self.shift, self.scale].into_iter().map(Value::float));
    }

    /// What [`Scaled::write`] has put at the start of `cells`, and the rest.
    pub(super) fn read(cells: &[Value]) -> (Scaled, &[Value]) {
        let (variable, index) = (cells[0].bits() as u32, cells[1].bits() as u32);
        (Scaled { variable, index, shift: number_in(cells[2]), scale: number_in(cells[3]) }, &cells[4..])
    }
}
