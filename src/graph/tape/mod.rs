//! A log density as straight-line code on bare doubles, with its gradient by reverse-mode differentiation (Griewank and
//! Walther 2008).
//!
//! `lowering` turns the nodes of a graph into the functions of doubles that a `builder` holds. `schedule` puts like ones
//! that do not depend on each other into a `batch`, which is worked as columns, and leaves the rest `lone`. So rows of
//! data, the effects of groups and the entries of a kernel matrix are all vectorised, however the program made them.

mod batch;
mod boxed;
mod builder;
mod diagram;
mod gaussian;
mod lone;
mod lowering;
mod schedule;
mod series;

use std::ops::Range;
use std::sync::Arc;

use prefetch_index::prefetch_index;

use self::batch::{Batch, Sources};
pub use self::boxed::{instantiate, map_numbers};
pub use self::builder::{Builder, Input, Real};
use self::lone::Lone;
pub use self::lowering::{LOG, Lowering};
pub use self::schedule::Places;
pub use self::series::{Series, State};
use super::indices;
use crate::library::Context;
use crate::math::{Aligned, LINE, sum};

/// More constants than this do not stay in the cache from one gradient to the next, and so are fetched ahead.
const CACHED_CONSTANTS: usize = 1 << 16;

/// A function from many doubles to many, which has code of its own for its derivatives.
pub trait Operation: Send + Sync {
    /// Fills `results`, unless the program would fault or take another course.
    fn forward(&self, cx: &mut Context, inputs: &[f64], results: &mut [f64]) -> Option<()>;

    /// Fills `partials`, which come as zeros, with the derivatives by each input of the results times their `adjoints`.
    /// It may overwrite the adjoints.
    ///
    /// Unless it says otherwise, an operation has one result that counts, and gives the derivatives of that as its others.
    fn backward(
        &self,
        _cx: &mut Context,
        _inputs: &[f64],
        results: &[f64],
        adjoints: &mut [f64],
        partials: &mut [f64],
    ) -> Option<()> {
        partials.iter_mut().zip(&results[1..]).for_each(|(partial, slope)| *partial = adjoints[0] * slope);
        Some(())
    }

    /// About the nanoseconds that both passes take.
    fn cost(&self) -> u64;
}

/// Each double has a *slot* in a [`Workspace`]. A step writes adjacent slots, which come after all that it reads.
pub struct Tape {
    steps: Vec<Step>,
    /// What each slot holds before the first step.
    initial: Vec<f64>,
    /// The columns of data, in the order in which they are read.
    constants: Aligned,
    /// The slots of each kind of [`Input`].
    inputs: [Range<usize>; 4],
    /// The steps from this one on do not bear on the doubles that were to be kept.
    steps_for_kept: usize,
    priors: Terms,
    evidence: Terms,
    /// They come after the other steps, and all use the slots from `shared` on.
    sections: Vec<Section>,
    shared: usize,
    /// About the nanoseconds that a gradient takes.
    pub cost: u64,
}

/// Some of the evidence, with the steps that only it needs. Both its passes are done at once, while its doubles are in the
/// processor's cache, so long data take no more time for each row than short.
struct Section {
    steps: Vec<Step>,
    evidence: Terms,
    /// The end of its slots.
    end: usize,
    constants: Range<usize>,
}

/// A constant and some runs of slots, to be added up.
struct Terms {
    constant: f64,
    slots: Vec<Range<u32>>,
}

enum Step {
    Lone(Vec<Lone>),
    Batch(Batch),
    /// Copies the slots `from` to those from `first` on.
    Gather {
        from: Vec<u32>,
        first: u32,
    },
    /// The same, where each slot comes some number of times in a row.
    Repeat {
        from: Vec<(u32, u32)>,
        first: u32,
    },
    /// Its results follow its inputs.
    Operation {
        operation: Arc<dyn Operation>,
        inputs: Range<u32>,
        results: Range<u32>,
        is_active: bool,
    },
}

/// Where a double is to be found.
#[derive(Clone, Copy)]
pub enum Place {
    Constant(f64),
    Slot(u32),
}

/// The memory in which one thread works a tape.
pub struct Workspace {
    pub values: Aligned,
    /// The derivative of the log density by each slot.
    adjoints: Aligned,
    scratch: Aligned,
}

impl Tape {
    pub fn workspace(&self) -> Workspace {
        let [values, adjoints] = [(); 2].map(|()| Aligned::of(&self.initial));
        Workspace {
            values,
            adjoints,
            scratch: Aligned::of(&self.initial[..schedule::TILE_ROWS.min(self.initial.len())]),
        }
    }

    pub fn inputs(&self, kind: Input) -> Range<usize> {
        self.inputs[kind as usize].clone()
    }

    pub fn has_batches(&self) -> bool {
        let of_sections = self.sections.iter().flat_map(|section| &section.steps);
        self.steps.iter().chain(of_sections).any(|step| matches!(step, Step::Batch(_)))
    }

    /// Whether some double that has been worked out is so large that a product of two such would overflow.
    pub fn has_overflowed(&self, space: &Workspace) -> bool {
        space.values.iter().zip(&self.initial).any(|(value, initial)| value.abs() > 1e150 && value != initial)
    }

    /// Works out every slot from the inputs. Gives the logs of the priors and of the evidence, unless a step has failed.
    pub fn forward(&self, cx: &mut Context, space: &mut Workspace) -> Option<[f64; 2]> {
        let (values, adjoints, scratch) = (&mut *space.values, &mut *space.adjoints, &mut *space.scratch);
        self.go_forward(&self.steps, cx, values, || {})?;
        let mut evidence = self.evidence.total(values);
        adjoints[..self.shared].fill(0.0);
        for (number, section) in self.sections.iter().enumerate() {
            let mut fetch = self.fetcher(number);
            self.go_forward(&section.steps, cx, values, &mut fetch)?;
            evidence += section.evidence.total(values);
            if !evidence.is_finite() {
                break;
            }
            adjoints[self.shared..section.end].fill(0.0);
            section.evidence.seed(adjoints);
            self.go_back(&section.steps, cx, values, (adjoints, scratch), &mut fetch);
        }
        Some([self.priors.total(values), evidence])
    }

    /// Works out the doubles that were to be kept.
    pub fn forward_to_kept(&self, cx: &mut Context, space: &mut Workspace) {
        for step in &self.steps[..self.steps_for_kept] {
            step.forward(cx, &mut space.values, &self.constants);
        }
    }

    /// After [`Tape::forward`], gives the gradient of the sum of its two results by the coordinates.
    pub fn backward<'s>(&self, cx: &mut Context, space: &'s mut Workspace) -> &'s [f64] {
        let Workspace { values, adjoints, scratch } = space;
        self.priors.seed(adjoints);
        self.evidence.seed(adjoints);
        self.go_back(&self.steps, cx, values, (adjoints, scratch), || {});
        &adjoints[self.inputs(Input::Coordinate)]
    }

    /// None if a step has failed. The later ones still give the doubles that do not depend on it.
    fn go_forward(&self, steps: &[Step], cx: &mut Context, values: &mut [f64], mut fetch: impl FnMut()) -> Option<()> {
        let mut is_sound = true;
        for step in steps {
            fetch();
            is_sound &= step.forward(cx, values, &self.constants);
        }
        is_sound.then_some(())
    }

    fn go_back(
        &self,
        steps: &[Step],
        cx: &mut Context,
        values: &[f64],
        (adjoints, scratch): (&mut [f64], &mut [f64]),
        mut fetch: impl FnMut(),
    ) {
        for step in steps.iter().rev() {
            fetch();
            step.backward(cx, Sources { values, constants: &self.constants }, adjoints, scratch);
        }
    }

    /// What to call before each step of both passes over a section, so that the next one comes from memory meanwhile.
    fn fetcher(&self, section: usize) -> impl FnMut() {
        let ahead = |by: usize| self.sections.get(section + by).filter(|_| self.constants.len() > CACHED_CONSTANTS);
        ahead(2).into_iter().for_each(|later| fetch(&later.steps));
        for step in ahead(1).iter().flat_map(|next| &next.steps) {
            match step {
                Step::Batch(batch) => fetch(&batch.operands),
                Step::Gather { from, .. } => fetch(from),
                Step::Repeat { from, .. } => fetch(from),
                Step::Lone(_) | Step::Operation { .. } => {}
            }
        }
        let constants = ahead(1).map_or(&[][..], |next| &self.constants[next.constants.clone()]);
        let share = constants.len().div_ceil(2 * self.sections[section].steps.len().max(1));
        let mut shares = constants.chunks(share.next_multiple_of(LINE).max(LINE));
        move || shares.next().into_iter().for_each(fetch)
    }
}

/// Asks for `items` to be brought into the cache, and does not wait for them.
#[inline]
fn fetch<T>(items: &[T]) {
    let per_line = (LINE * size_of::<f64>() / size_of::<T>()).max(1);
    (0..items.len()).step_by(per_line).for_each(|index| prefetch_index(items, index));
}

impl Workspace {
    #[inline]
    pub fn value(&self, place: Place) -> f64 {
        match place {
            Place::Constant(number) => number,
            Place::Slot(slot) => self.values[slot as usize],
        }
    }

    /// The derivative of the log density by a double that was kept, through whatever reads it.
    pub fn adjoint(&self, place: Place) -> f64 {
        match place {
            Place::Constant(_) => 0.0,
            Place::Slot(slot) => self.adjoints[slot as usize],
        }
    }
}

impl Terms {
    /// Adds the derivative of their sum to `adjoints`.
    fn seed(&self, adjoints: &mut [f64]) {
        for slots in &self.slots {
            adjoints[indices(slots)].iter_mut().for_each(|adjoint| *adjoint += 1.0);
        }
    }

    fn total(&self, values: &[f64]) -> f64 {
        let part = |slots: &Range<u32>| match &values[indices(slots)] {
            few if few.len() < 16 => few.iter().sum(),
            many => sum(many),
        };
        self.slots.iter().map(part).fold(self.constant, |total, part| total + part)
    }
}

impl Step {
    /// Says whether it has succeeded. If not, its slots hold NaN.
    #[inline]
    fn forward(&self, cx: &mut Context, values: &mut [f64], constants: &[f64]) -> bool {
        match self {
            Step::Lone(steps) => return lone::forward(steps, values),
            Step::Batch(batch) => return batch.forward(values, constants),
            Step::Gather { from, first } => {
                let (earlier, own) = values.split_at_mut(*first as usize);
                own.iter_mut().zip(from).for_each(|(own, &slot)| *own = earlier[slot as usize]);
            }
            Step::Repeat { from, first } => {
                let mut start = *first as usize;
                for &(slot, count) in from {
                    let value = values[slot as usize];
                    values[start..][..count as usize].fill(value);
                    start += count as usize;
                }
            }
            Step::Operation { operation, inputs, results, .. } => {
                let (earlier, own) = values[..results.end as usize].split_at_mut(results.start as usize);
                if operation.forward(cx, &earlier[indices(inputs)], own).is_none() {
                    own.fill(f64::NAN);
                    return false;
                }
            }
        }
        true
    }

    #[inline]
    fn backward(&self, cx: &mut Context, sources: Sources, adjoints: &mut [f64], scratch: &mut [f64]) {
        let values = sources.values;
        match self {
            Step::Lone(steps) => lone::backward(steps, values, adjoints),
            Step::Batch(batch) => batch.backward(sources, adjoints, scratch),
            Step::Gather { from, first } => {
                let (earlier, own) = adjoints.split_at_mut(*first as usize);
                own.iter().zip(from).for_each(|(own, &slot)| earlier[slot as usize] += own);
            }
            Step::Repeat { from, first } => {
                let mut start = *first as usize;
                for &(slot, count) in from {
                    let own = &adjoints[start..][..count as usize];
                    adjoints[slot as usize] += if count < 24 { own.iter().sum() } else { sum(own) };
                    start += count as usize;
                }
            }
            Step::Operation { operation, inputs, results, is_active } => {
                let (earlier, own) = adjoints[..results.end as usize].split_at_mut(results.start as usize);
                if *is_active && own.iter().any(|&adjoint| adjoint != 0.0) {
                    let partials = &mut earlier[indices(inputs)];
                    let (inputs, results) = (&values[indices(inputs)], &values[indices(results)]);
                    if operation.backward(cx, inputs, results, own, partials).is_none() {
                        partials.fill(f64::NAN);
                    }
                }
            }
        }
    }
}
