//! Delayed sampling (Murray, Lundén, Kudlicka, Broman and Schön 2018), with one joint belief for each run.
//!
//! A Gaussian, beta, gamma or Dirichlet draw is not made. Its numbers are symbolic values, and the run believes something of
//! them. `linear` arithmetic gives further such numbers, and conjugate evidence (`noise`, `counted`) updates the belief. Any other look at one
//! has to draw it. Now and then the belief is `settle`d: projected onto the numbers that are still live, in a form that
//! depends on nothing else, so that runs with equal beliefs merge. A `link` keeps what smoothing needs of the rest.

mod conjugates;
mod counted;
mod gaussian;
mod linear;
mod link;
mod loadings;
mod noise;
mod outlook;
mod plain;
mod settle;

use std::sync::Arc;

use smallvec::SmallVec;

use self::conjugates::{Conjugates, Kind as ConjugateKind, Scaled};
use self::gaussian::{Form, Gaussian};
pub use self::link::{LINK, Link, Point, is_link};
use self::noise::Noise;
pub use self::outlook::Outlook;
pub use self::plain::{PlainBelief, is_sound};
pub use self::settle::{belief_in, is_held, pins_of};
use crate::answer::{Component, Conjugate};
use crate::compile::Kind;
use crate::dist::{self, DECLARATIONS, Likelihood, Spread};
use crate::fault::Result;
use crate::library::{self, Context, Expansion, Linearity, Purity, Strictness};
use crate::math::standard_normal;
use crate::random::Rng;
use crate::value::{Heap, Holds, Items, Tag, Value};
use crate::vm::{Machine, Pause, Resume};

/// What the backend wants of beliefs.
#[derive(Clone, Copy, Default)]
pub struct Terms {
    /// Whether each prediction is given the evidence so far, and not all of it.
    pub filters: bool,
    /// Whether predictions are wanted together, as for whole draws, and not just one by one.
    pub is_joint: bool,
    /// Whether further draws are to be made, and not delayed.
    pub draws_at_once: bool,
    /// The most Gaussian numbers that may be live at once.
    pub most_gaussians: usize,
    /// The most doubles that any one table may hold.
    pub room: usize,
}

/// What a symbolic value stands for.
#[derive(Clone, Copy)]
enum Unknown {
    Gaussian(Form),
    Conjugate(Scaled),
}

/// What is not kept from one run to the next.
#[derive(Clone, Copy, Default)]
struct Ledger {
    /// How many dimensions of evidence have had no noise. Each makes the run's weight a density of one more dimension.
    pins: u64,
    /// Whether that, or a draw, may have determined some form.
    may_be_determined: bool,
    /// Whether some prediction so far depends on the belief.
    is_watched: bool,
    /// As the belief was last settled: its Gaussian and its conjugate variables, its unknowns, and its size.
    inherited: usize,
    inherited_conjugates: u32,
    inherited_unknowns: usize,
    inherited_size: usize,
}

/// What has been done, for the backend to take.
#[derive(Clone, Copy, Default)]
pub struct Record {
    /// For each [`Conjugate`], whether a draw from it has been delayed.
    pub families: [bool; Conjugate::ALL.len()],
    /// How many observations beliefs have taken in.
    pub absorbed: u64,
    /// In about the machine's steps.
    pub work: u64,
    /// Whether any draw has been made for a particle.
    pub has_drawn: bool,
    /// Whether a belief has outgrown the [`Terms`].
    pub is_too_large: bool,
}

/// The belief of the run that a machine is at.
#[derive(Default)]
pub struct Beliefs {
    pub terms: Terms,
    pub record: Record,
    /// By the number of the symbolic value.
    unknowns: Vec<Unknown>,
    gaussian: Gaussian,
    conjugates: Conjugates,
    ledger: Ledger,
    /// The places of the machine's predictions that hold symbolic values, and have no link yet.
    unlinked: Vec<usize>,
    /// The last few covariances, factorised.
    noises: Vec<Arc<Noise>>,
    /// Scratch space.
    addends: Vec<(f64, Value)>,
    scratch: Option<Box<settle::Scratch>>,
    spare: Option<Box<Beliefs>>,
}

impl Beliefs {
    /// Whether a draw from `dist` may be delayed.
    pub fn may_delay(heap: &Heap, dist: Value) -> bool {
        let family = dist::family_of(dist);
        matches!(family.likelihood(), Some(Likelihood::Gaussian(_))) || family.prior(heap, dist).is_some()
    }

    pub fn is_empty(&self) -> bool {
        self.unknowns.is_empty()
    }

    pub fn pins(&self) -> u64 {
        self.ledger.pins
    }

    /// How many numbers were live when the belief was last settled.
    pub fn live(&self) -> usize {
        self.ledger.inherited_unknowns
    }

    /// A copy of the belief, for [`Beliefs::copy_from`].
    pub fn save(&mut self) -> Box<Beliefs> {
        let mut saved = self.spare.take().unwrap_or_default();
        saved.copy_from(self);
        saved
    }

    /// Keeps the memory of a copy, for the next.
    pub fn spare(&mut self, saved: Box<Beliefs>) {
        self.spare = Some(saved);
    }

    /// Takes on the belief of `other`.
    pub fn copy_from(&mut self, other: &Beliefs) {
        self.unknowns.clone_from(&other.unknowns);
        self.gaussian.copy_from(&other.gaussian);
        self.conjugates.copy_from(&other.conjugates);
        self.unlinked.clone_from(&other.unlinked);
        self.ledger = other.ledger;
    }

    /// Runs on from `pause`, or from where the machine is, to a pause that beliefs cannot get past.
    ///
    /// A [`Pause::Draw`] holds no symbolic value, and is for [`Beliefs::give`]. A [`Pause::Symbolic`] is for [`Beliefs::look`].
    pub fn run(&mut self, machine: &mut Machine, pause: Option<Pause>) -> Result<Pause> {
        machine.mode.tracing = true;
        let mut stop = match pause {
            Some(Pause::Draw(dist)) => self.sample(machine, dist),
            other => other,
        };
        loop {
            match stop {
                Some(Pause::Symbolic) if self.look(machine, None) => {}
                Some(stop) => return Ok(stop),
                None if self.is_untidy() && !self.tidy(machine) => return Ok(Pause::Symbolic),
                None => {}
            }
            let noted = machine.predictions().len();
            let pause = machine.run_to_step()?;
            (noted..machine.predictions().len()).for_each(|place| self.note_prediction(machine, place));
            stop = match pause {
                None => self.step(machine)?,
                stop => stop,
            };
        }
    }

    /// Does the next instruction, or says why the run has to stop there.
    #[inline]
    fn step(&mut self, machine: &mut Machine) -> Result<Option<Pause>> {
        let kind = &machine.instruction().kind;
        let mut operands = [Value::NIL; 2];
        let count = machine.instruction().operands.len();
        operands.iter_mut().zip(machine.each_operand()).for_each(|(operand, value)| *operand = value);
        // The commonest cases are spared the machine's own search for symbolic values.
        match (kind, operands.get(..count)) {
            (&Kind::Builtin(number), Some(arguments)) => {
                let builtin = library::registry()[number];
                let may_be_linear =
                    builtin.linearity != Linearity::Nonlinear || matches!(builtin.expansion, Expansion::Constructor(_));
                if may_be_linear && arguments.iter().any(|&argument| machine.cx.heap.holds_symbolic(argument)) {
                    let result = self.call(&mut machine.cx, builtin, arguments);
                    return Ok(give(machine, result));
                }
            }
            (Kind::Sample, Some(&[dist])) if dist.is(Tag::Dist) && machine.cx.heap.holds_symbolic(dist) => {
                return Ok(self.sample_given_belief(machine, dist));
            }
            (Kind::Observe, Some(&[dist, value]))
                if dist.is(Tag::Dist)
                    && machine.mode.evidence.includes(kind)
                    && [dist, value].iter().any(|&operand| machine.cx.heap.holds_symbolic(operand)) =>
            {
                let Some(log_weight) = self.observe(&mut machine.cx.heap, dist, value) else {
                    return Ok(Some(Pause::Symbolic));
                };
                self.record.absorbed += 1;
                return machine.weigh(log_weight, value).map_err(|fault| machine.blame(fault));
            }
            _ => {}
        }
        let noted = machine.predictions().len();
        let pause = machine.step_and_recover()?;
        if machine.predictions().len() > noted {
            self.note_prediction(machine, noted);
        }
        match pause {
            Some(Pause::Draw(dist)) => Ok(self.sample(machine, dist)),
            Some(Pause::Symbolic) => self.step_on_symbolic(machine),
            pause => Ok(pause),
        }
    }

    /// The same, for any other instruction that would inspect a symbolic value.
    fn step_on_symbolic(&mut self, machine: &mut Machine) -> Result<Option<Pause>> {
        let mut operands = machine.operands();
        if matches!(machine.instruction().kind, Kind::Branch(_) | Kind::Select | Kind::Condition) {
            // Every number counts as true.
            operands[0] = Value::TRUE;
            return machine.step_with(&operands);
        }
        let Some((builtin, arguments)) = machine.called_builtin(&operands) else { return Ok(Some(Pause::Symbolic)) };
        let is_unseen = match builtin.purity {
            Purity::Effect => inspected(machine).is_empty(),
            _ => linear::passes_through(&machine.cx.heap, builtin, &arguments),
        };
        if is_unseen {
            return machine.step_with(&operands);
        }
        let result = self.call(&mut machine.cx, builtin, &arguments);
        Ok(give(machine, result))
    }

    /// Delays the draw that the machine has paused at, or says that the run has to stop there.
    fn sample(&mut self, machine: &mut Machine, dist: Value) -> Option<Pause> {
        let delayed = match dist::family_of(dist).likelihood() {
            _ if self.terms.draws_at_once => None,
            Some(Likelihood::Gaussian(spread)) => self.delay_gaussian(&mut machine.cx.heap, dist, spread),
            _ => self.delay_counted(&mut machine.cx.heap, dist),
        };
        give(machine, delayed).map(|_| Pause::Draw(dist))
    }

    /// The same, where `dist` holds symbolic values.
    #[inline]
    fn sample_given_belief(&mut self, machine: &mut Machine, dist: Value) -> Option<Pause> {
        let Some(Likelihood::Gaussian(spread)) = dist::family_of(dist).likelihood() else {
            return Some(self.predictive(&mut machine.cx.heap, dist).map_or(Pause::Symbolic, Pause::Draw));
        };
        let is_free = spread == Spread::Absent || !self.terms.draws_at_once && machine.leaves_to_chance();
        let delayed = is_free.then(|| self.delay_gaussian(&mut machine.cx.heap, dist, spread));
        give(machine, delayed.flatten())
    }

    /// Takes in that `value` has been drawn from `dist`, and gives the log density of that, if beliefs can.
    fn observe(&mut self, heap: &mut Heap, dist: Value, value: Value) -> Option<f64> {
        match dist::family(dist)?.likelihood()? {
            Likelihood::Gaussian(spread) => self.observe_gaussian(heap, dist, spread, value),
            _ if heap.holds_symbolic(value) => None,
            _ => self.observe_counted(heap, dist, value),
        }
    }

    /// How to freeze a run that is at a draw, so that [`Beliefs::give`] can still see what it draws from.
    pub fn resume_at_draw(&self) -> Resume {
        if self.is_empty() { Resume::Across } else { Resume::Before }
    }

    /// Finishes the draw that the machine is at, whose outcome is evidence about its parameters.
    pub fn give(&mut self, machine: &mut Machine, value: Value) {
        if !self.is_empty() {
            let dist = machine.operands()[0];
            if machine.cx.heap.holds_symbolic(dist) {
                self.count(&mut machine.cx.heap, dist, value);
                self.record.absorbed += 1;
            }
        }
        machine.give(value);
    }

    /// Puts numbers in place of the symbolic values that the next instruction inspects, and says whether it could.
    ///
    /// Without a generator it can only if evidence has determined them.
    pub fn look(&mut self, machine: &mut Machine, mut rng: Option<&mut Rng>) -> bool {
        let seen = inspected(machine);
        if rng.is_none() && (seen.is_empty() || !seen.iter().all(|&unknown| self.is_determined(unknown))) {
            return false;
        }
        seen.into_iter().for_each(|unknown| self.fix(unknown, rng.as_deref_mut()));
        self.spread_known(machine);
        true
    }

    /// Draws all that the run believes in.
    pub fn draw_everything(&mut self, machine: &mut Machine, rng: &mut Rng) {
        let sources: Vec<f64> = (0..self.gaussian.loadings.sources()).map(|_| standard_normal(rng)).collect();
        self.gaussian.fix(&sources);
        self.ledger.may_be_determined = true;
        (0..self.conjugates.count()).for_each(|variable| self.conjugates.fix(variable, Some(rng)));
        self.record.is_too_large = false;
        let run = machine.freeze(Resume::Before);
        let run = self.settle(machine, run);
        machine.take_up(run);
    }

    /// Has a run that has just been thawed go on as one without beliefs does.
    pub fn draw_if_held(machine: &mut Machine, rng: &mut Rng) {
        let mut beliefs = Beliefs::default();
        beliefs.thaw(machine);
        if !beliefs.is_empty() {
            beliefs.draw_everything(machine, rng);
        }
    }

    fn is_determined(&self, unknown: u32) -> bool {
        match self.unknowns[unknown as usize] {
            Unknown::Gaussian(form) => self.ledger.may_be_determined && self.gaussian.is_determined(form),
            Unknown::Conjugate(scaled) => self.conjugates.kind(scaled.variable) == ConjugateKind::Drawn,
        }
    }

    /// Makes a number known, by a draw unless it is determined.
    fn fix(&mut self, unknown: u32, rng: Option<&mut Rng>) {
        let form = match self.unknowns[unknown as usize] {
            Unknown::Conjugate(scaled) => return self.conjugates.fix(scaled.variable, rng),
            Unknown::Gaussian(form) => form,
        };
        let mut value = self.gaussian.mean(form);
        if let Some(rng) = rng.filter(|_| !self.gaussian.is_determined(form)) {
            value += self.gaussian.sd(form) * standard_normal(rng);
            self.condition(form.less(value), 0.0);
            self.ledger.may_be_determined = true;
        }
        self.unknowns[unknown as usize] = Unknown::Gaussian(Form::of(value));
    }

    /// Replaces each symbolic value of the run that has become known.
    fn spread_known(&mut self, machine: &mut Machine) {
        let mut known = |unknown: u32| self.known(unknown).map_or(Value::symbolic(unknown), Value::float);
        let run = machine.freeze(Resume::Before);
        let run = replace(&mut machine.cx.heap, run, &mut known);
        machine.take_up(run);
        self.record.work += settle::WORK_PER_UNKNOWN * self.unknowns.len() as u64;
    }

    fn known(&self, unknown: u32) -> Option<f64> {
        match self.unknowns[unknown as usize] {
            Unknown::Gaussian(form) => form.is_constant().then_some(form.constant),
            Unknown::Conjugate(scaled) => self.is_determined(unknown).then(|| self.scaled_mean(scaled)),
        }
    }

    fn scaled_mean(&self, scaled: Scaled) -> f64 {
        scaled.at(self.conjugates.mean(scaled.variable, scaled.index as usize))
    }

    fn condition(&mut self, form: Form, sd: f64) -> f64 {
        self.record.work += (self.gaussian.variables() * self.gaussian.loadings.sources()) as u64 / 2;
        self.gaussian.condition(form, sd)
    }

    /// The symbolic value of a new unknown.
    #[inline]
    fn name(&mut self, unknown: Unknown) -> Value {
        self.unknowns.push(unknown);
        Value::symbolic(self.unknowns.len() as u32 - 1)
    }

    #[inline]
    fn unknown(&self, value: Value) -> Option<Unknown> {
        value.as_node().map(|unknown| self.unknowns[unknown as usize])
    }

    /// Takes in the machine's prediction at `place`, before the belief changes.
    ///
    /// A filter's value becomes the node that [`read_filtered`] reads. Any other waits for the next link.
    #[inline]
    pub fn note_prediction(&mut self, machine: &mut Machine, place: usize) {
        let (heap, _, predictions) = machine.parts();
        let value = predictions[place].value;
        if !heap.holds_symbolic(value) {
            return;
        }
        if !self.terms.filters {
            return self.unlinked.push(place);
        }
        let mut marginals = SmallVec::<[Component; 4]>::new();
        let mut number = |unknown: u32| {
            marginals.push(self.marginal(unknown));
            Value::symbolic(marginals.len() as u32 - 1)
        };
        let value = replace(heap, value, &mut number);
        let start = heap.top();
        heap.push(value);
        for Component { family, parameters: [first, second], shift, scale, .. } in marginals {
            heap.push(Value::int(family as i64));
            heap.extend([first, second, shift, scale].into_iter().map(Value::float));
        }
        predictions[place].value = heap.finish(Tag::Node, start);
    }

    fn marginal(&self, unknown: u32) -> Component {
        match self.unknowns[unknown as usize] {
            Unknown::Gaussian(form) => {
                let sd = if self.is_determined(unknown) { 0.0 } else { self.gaussian.sd(form) };
                Component::normal(self.gaussian.mean(form), sd)
            }
            Unknown::Conjugate(Scaled { variable, index, shift, scale }) => {
                self.conjugates.marginal(variable, index as usize).mapped(shift, scale)
            }
        }
    }
}

/// Finishes the machine's instruction with `result`, or without one says that it has to look.
#[inline]
fn give(machine: &mut Machine, result: Option<Value>) -> Option<Pause> {
    let Some(result) = result else { return Some(Pause::Symbolic) };
    machine.give(result);
    None
}

/// The symbolic values that the next instruction inspects.
fn inspected(machine: &mut Machine) -> SmallVec<[u32; 8]> {
    let operands = machine.operands();
    let (mut seen, mut whole) = (SmallVec::new(), Items::new());
    for (index, &operand) in operands.iter().enumerate() {
        match machine.strictness(&operands, index) {
            Strictness::Lazy => {}
            Strictness::Shallow => seen.extend(operand.as_node()),
            Strictness::Deep => whole.push(operand),
        }
    }
    let is_effect = matches!(machine.instruction().kind, Kind::Builtin(number) if library::registry()[number].purity == Purity::Effect);
    let Context { heap, state, .. } = &mut machine.cx;
    // An inner query takes along the atoms and the lazy sequences that its arguments lead to.
    if is_effect && whole.iter().any(|operand| operand.is_compound()) {
        let cells = library::with_empty_tables(heap, state.cells);
        whole.push(library::reachable_cells(heap, cells, Value::EMPTY_MAP, whole.clone()));
    }
    whole.into_iter().for_each(|value| heap.search(value, Holds::Symbolic, |part| seen.extend(part.as_node())));
    seen
}

/// What a filter has predicted, and the distribution of each symbolic value in that, by its number.
pub fn read_filtered<'h>(heap: &'h Heap, node: Value) -> (Value, impl Iterator<Item = Component> + 'h) {
    let cells = heap.cells(node);
    let marginal = |[family, numbers @ ..]: &[Value; 5]| {
        let [first, second, shift, scale] = numbers.map(number_in);
        Component {
            weight: 1.0,
            family: Conjugate::ALL[family.bits() as usize],
            parameters: [first, second],
            shift,
            scale,
        }
    };
    (cells[0], cells[1..].as_chunks().0.iter().map(marginal))
}

#[inline(always)]
fn number_in(cell: Value) -> f64 {
    f64::from_bits(cell.bits())
}

/// `value` with what is `known` of each symbolic value in it.
///
/// A distribution that holds one has only its name and its arguments. It is constructed once they are all numbers.
#[inline]
pub fn replace(heap: &mut Heap, value: Value, known: &mut impl FnMut(u32) -> Value) -> Value {
    heap.replace_symbolic_by(value, &mut |symbolic| known(symbolic.bits() as u32), |heap, old, cells| {
        if old.is(Tag::Dist) && !cells.iter().any(|&cell| heap.holds_symbolic(cell)) {
            let declared = &DECLARATIONS[old.extra()];
            if let Ok(dist) = (declared.build)(heap, &cells[1..=declared.parameters.len()]) {
                return dist;
            }
        }
        heap.rebuilt(old, cells)
    })
}
