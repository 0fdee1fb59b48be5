//! What a backend is given, and what it gives back.

use std::mem::discriminant;

use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;

use super::history::Goal;
use super::workers::Workers;
use crate::answer::{Answer, Prediction, Tally, Values, Warning, Watcher};
use crate::compile::drawn_label;
use crate::datum::{Datum, symbol};
use crate::fault::Result;
use crate::library::{Context, RunState, Server};
use crate::options::Options;
use crate::shortcut::{Shortcut, ShortcutsUsed};
use crate::value::{Heap, PackedValue, Store};
use crate::vm::{Executable, Fixed, Machine, Outcomes, Scratch};

/// A nursery this size stays in the processor's cache.
const NURSERY_CELLS: usize = 1 << 15;

/// One inference on one query.
#[derive(Clone, Copy)]
pub struct Job<'a> {
    pub code: &'a Executable,
    pub constants: &'a Store,
    pub server: &'a dyn Server,
    /// The state that each run starts in, made of constants.
    pub state: RunState,
    /// For an inner query, the vector `[cells, closure, arguments...]`. Otherwise a run is the program's own call.
    pub call: Option<&'a PackedValue>,
    /// The prediction at which each run is cut off.
    pub cut: Option<&'a (Datum, usize)>,
    pub fixed: Fixed<'a>,
    /// Whether the runs' predictions are wanted, beside their evidence.
    pub predicts: bool,
    /// In a repeat, what the first inference has remembered, as in [`Report::memos`].
    pub memos: &'a [Outcomes],
    pub options: &'a Options,
    pub watcher: &'a dyn Watcher,
    pub workers: &'a Workers,
    pub shortcuts: &'a ShortcutsUsed,
}

impl<'a> Job<'a> {
    /// A machine that reads `store`, and has no run yet.
    pub fn machine<'m>(&self, store: &'m Store, mut scratch: Scratch) -> Machine<'m>
    where
        'a: 'm,
    {
        let limits = self.options.limits;
        let heap = Heap::new(self.constants, store, std::mem::take(&mut scratch.nursery), limits.max_memory);
        let context = Context::new(heap, self.state, self.server);
        let nursery = self.options.nursery.unwrap_or(NURSERY_CELLS);
        let mut machine = Machine::new(self.code, context, scratch, limits.max_steps, nursery, self.shortcuts);
        (machine.cut, machine.mode.predicts) = (self.cut, self.wants_predictions());
        (machine.fixed, machine.memos) = (self.fixed, self.memos);
        machine
    }

    /// The same job, with these `values` for the first continuous draws.
    pub fn given(&self, values: &'a [Datum]) -> Job<'a> {
        Job { fixed: Fixed { values, ..self.fixed }, ..*self }
    }

    #[inline]
    pub fn allows(&self, shortcut: Shortcut) -> bool {
        self.options.allows(shortcut)
    }

    /// An inner query may be asked for its value and evidence alone. The compiler does the like for the outer one.
    pub fn wants_predictions(&self) -> bool {
        let wants_result = matches!(self.options.only[..], [Datum::Keyword(only)] if only == symbol!("result"));
        self.predicts && (self.call.is_none() || !wants_result)
    }

    pub fn goal(&self) -> Goal {
        if self.options.filtering { Goal::Filtering } else { Goal::Smoothing }
    }

    /// A machine for a backend that keeps its runs in the nursery.
    pub fn lone_machine(&self) -> Machine<'a> {
        self.machine(Store::none(), Scratch::default())
    }

    /// Begins a run of the query.
    pub fn start(&self, machine: &mut Machine) -> Result<()> {
        let Some(call) = self.call else {
            machine.start();
            return Ok(());
        };
        let call = machine.cx.heap.unpack(call);
        let call = machine.cx.heap.items(call)?;
        machine.start_call(call[1], &call[2..], call[0])
    }
}

/// The label of a query's own value.
pub fn result_label() -> Datum {
    Datum::Symbol(symbol!("result"))
}

/// The label of the draws that a run records so that it can be made again.
pub fn recorded_label() -> Datum {
    drawn_label().as_datum().unwrap_or_default()
}

/// An answer in the making.
#[derive(Default)]
pub struct Report {
    pub answer: Answer,
    /// For an inner query, whose caller wants every value: the tallies, in place of their summaries.
    pub tallies: Option<Vec<Tally>>,
    /// The labels, in the order in which they were first met.
    pub labels: IndexSet<Datum, FxBuildHasher>,
    /// The least effective sample size of any prediction that most runs make, and its name.
    pub thinnest: Option<(f64, String)>,
    /// Set if only repeats of the inference can show its errors.
    pub doubt: Option<Doubt>,
    /// What those repeats need not work out again. The first table is the same on any number of threads.
    pub memos: Vec<Outcomes>,
    /// Whether each run of an outer query makes an inference like this, so that pilot runs and longer chains cost too much.
    pub is_one_of_many: bool,
    /// The work after which chains stop lengthening, if that is less than usual.
    pub most_work: Option<u64>,
    /// Whether `auto` had more samplers in reserve than the one that it began with.
    pub has_other_samplers: bool,
    /// Whether `auto` is to leave the marginal filter out, since repeats have shown its answer to be poor.
    pub passes_over_beliefs: bool,
    /// About the least that the log evidence can be, if the backend has found that and no estimate.
    pub least_log_evidence: Option<f64>,
    /// How many of the answer's predictions the watcher has seen and given back.
    offered: usize,
    /// How many it has seen in all, and how many of those are about to come again.
    seen: usize,
    repeats: usize,
}

/// What the repeats of an inference need to know of it.
#[derive(Clone, Copy)]
pub struct Doubt {
    /// Its particles or states.
    pub size: usize,
    /// In about nanoseconds.
    pub work: u64,
}

enum Digested {
    Whole(Tally),
    Summarised(Prediction),
}

impl Report {
    /// A report for an inner query.
    pub fn of_tallies() -> Report {
        Report { tallies: Some(Vec::new()), ..Report::default() }
    }

    /// An empty report of the same kind.
    pub fn blank(&self) -> Report {
        let tallies = self.tallies.as_ref().map(|_| Vec::new());
        Report { tallies, is_one_of_many: self.is_one_of_many, most_work: self.most_work, ..Report::default() }
    }

    /// Forgets all but what the watcher has seen, which the next sweep will begin with.
    pub fn start_again(&mut self) {
        let Report { mut answer, labels, offered, seen, .. } = std::mem::replace(self, self.blank());
        answer.predictions.truncate(offered);
        (self.answer.predictions, self.labels) = (answer.predictions, labels);
        (self.offered, self.seen, self.repeats) = (offered, seen, seen);
    }

    /// Whether weights too small for a double are of use, as they are to an outer query.
    pub fn keeps_logs(&self) -> bool {
        self.tallies.is_some()
    }

    /// Whether an inner query has given anything but its evidence.
    pub fn has_values(&self) -> bool {
        self.tallies.iter().flatten().any(|tally| !is_always_nil(&tally.values))
    }

    /// The summaries of an inner query's tallies, by which its chains are judged.
    pub fn summaries(&self) -> Option<Vec<Prediction>> {
        let telling = self.tallies.as_ref()?.iter().filter(|tally| !is_always_nil(&tally.values));
        Some(telling.map(|tally| Prediction::summarise(tally.clone(), false)).collect())
    }

    /// Takes a tally, unless it is one that is not reported.
    pub fn add(&mut self, job: &Job, tally: Tally) {
        let digested = self.digest(job, tally);
        self.keep(digested);
    }

    /// Takes the tally of each source, and summarises them on all threads.
    pub fn add_all<T: Send>(&mut self, job: &Job, sources: Vec<T>, tally: impl Fn(T) -> Option<Tally> + Sync) {
        let digested = job.workers.map(sources, |source| self.digest(job, tally(source)?));
        digested.into_iter().for_each(|digested| self.keep(digested));
    }

    #[inline(always)]
    fn digest(&self, job: &Job, tally: Tally) -> Option<Digested> {
        if job.cut.is_some_and(|cut| cut.1 != tally.index || cut.0 != tally.label) || tally.label == recorded_label() {
            return None;
        }
        if self.tallies.is_some() {
            return Some(Digested::Whole(tally));
        }
        (is_asked_for(job.options, &tally.label) && !(tally.label == result_label() && is_always_nil(&tally.values)))
            .then(|| Digested::Summarised(Prediction::summarise(tally, self.answer.exact)))
    }

    #[inline(always)]
    fn keep(&mut self, digested: Option<Digested>) {
        match digested {
            Some(Digested::Whole(tally)) => self.tallies.get_or_insert_default().push(tally),
            Some(Digested::Summarised(_)) if self.repeats > 0 => self.repeats -= 1,
            Some(Digested::Summarised(mut prediction)) => {
                note_if_thinner(&mut self.thinnest, &prediction);
                let mut recent = self.answer.predictions.iter().rev().take(self.labels.len().min(8));
                match recent.find(|one| one.label == prediction.label) {
                    Some(earlier) => prediction.share_values(earlier),
                    None => _ = self.labels.insert(prediction.label.clone()),
                }
                self.answer.predictions.push(prediction);
            }
            None => {}
        }
    }

    /// As [`Report::thinnest`], for the predictions from the `first` on.
    pub fn thinnest_of(&self, first: usize) -> Option<(f64, String)> {
        let mut thinnest = None;
        self.answer.predictions[first..].iter().for_each(|prediction| note_if_thinner(&mut thinnest, prediction));
        thinnest
    }

    /// Drops all but the query's value, and gives the label, index and mass of each prediction dropped.
    pub fn retain_result(&mut self) -> Vec<(Datum, usize, Option<f64>)> {
        let predictions = self.answer.predictions.extract_if(.., |one| one.label != result_label());
        let tallies =
            self.tallies.iter_mut().flat_map(|tallies| tallies.extract_if(.., |one| one.label != result_label()));
        predictions
            .map(|one| (one.label, one.index, one.mass))
            .chain(tallies.map(|one| (one.label, one.index, one.mass)))
            .collect()
    }

    /// Takes the predictions of `other`, with `mass` as the mass of each.
    pub fn take_predictions(&mut self, other: Report, mass: Option<f64>) {
        other.tallies.into_iter().flatten().for_each(|tally| self.keep(Some(Digested::Whole(Tally { mass, ..tally }))));
        other
            .answer
            .predictions
            .into_iter()
            .for_each(|one| self.keep(Some(Digested::Summarised(Prediction { mass, ..one }))));
    }

    /// Offers the new predictions, which are final, to the watcher.
    pub fn offer(&mut self, watcher: &dyn Watcher) {
        let predictions = &mut self.answer.predictions;
        self.seen += predictions.len() - self.offered;
        let given_back = |fresh: Vec<Prediction>| fresh.into_iter().filter_map(|prediction| watcher.take(prediction));
        if !watcher.may_take() {
            // They would all come back.
        } else if self.offered == 0 {
            // This collects in place.
            *predictions = given_back(std::mem::take(predictions)).collect();
        } else {
            let fresh = predictions.split_off(self.offered);
            predictions.extend(given_back(fresh));
        }
        self.offered = self.answer.predictions.len();
    }

    /// Has the next offer begin with the first prediction, since those so far were made to a watcher that takes none.
    pub fn withdraw_offers(&mut self) {
        (self.offered, self.seen) = (0, 0);
    }

    /// Adds a warning, unless there is one of its kind.
    pub fn warn(&mut self, warning: Warning) {
        if self.answer.warnings.iter().all(|known| discriminant(known) != discriminant(&warning)) {
            self.answer.warnings.push(warning);
        }
    }

    /// Offers the last predictions to the watcher, and puts all in the order of the answer.
    pub fn finish(&mut self, options: &Options, watcher: &dyn Watcher) {
        for draw in self.answer.draws.iter_mut().flatten() {
            draw.predictions.pop_if(|last| !is_asked_for(options, &last.0));
        }
        let offered = self.offered;
        self.sort_from(offered);
        self.offer(watcher);
        if offered > 0 {
            self.sort_from(0);
        }
    }

    fn sort_from(&mut self, first: usize) {
        let result = result_label();
        let place = |label: &Datum| match self.labels.len() {
            ..=8 => self.labels.iter().position(|known| known == label),
            _ => self.labels.get_index_of(label),
        };
        let key =
            |one: &Prediction| (place(&one.label).filter(|_| one.label != result).unwrap_or(usize::MAX), one.index);
        let predictions = &mut self.answer.predictions[first..];
        // A backward pass leaves them so.
        if predictions.is_sorted_by(|a, b| a.index > b.index && a.label == b.label) {
            return predictions.reverse();
        }
        predictions.sort_by_cached_key(key);
    }
}

#[inline]
fn note_if_thinner(thinnest: &mut Option<(f64, String)>, prediction: &Prediction) {
    if prediction.ess.is_some()
        && prediction.mass.is_some_and(|mass| mass > 0.5)
        && let Some(ess) = prediction.least_ess()
        && thinnest.as_ref().is_none_or(|thinnest| ess < thinnest.0)
    {
        *thinnest = Some((ess, prediction.name()));
    }
}

fn is_asked_for(options: &Options, label: &Datum) -> bool {
    options.reports(label) || *label == result_label() && options.only.contains(&Datum::keyword("result"))
}

pub(super) fn is_always_nil(values: &Values) -> bool {
    match values {
        Values::Weighted { values, .. } | Values::Particles { values, .. } | Values::Logs { values, .. } => {
            values.iter().all(|value| matches!(value.0, Datum::Nil))
        }
        Values::Packed { .. } | Values::Numbers { .. } | Values::Mixture { .. } | Values::Parts { .. } => false,
        Values::Chains(chains) => chains.iter().flatten().all(|stretch| matches!(stretch.0, None | Some(Datum::Nil))),
    }
}
