//! A filter on a stream: it takes one row at a time, and gives that row's predictions only once it has checked them.
//!
//! Its population keeps snapshots of earlier rows, and the stream keeps the rows since. So it can go back and take those
//! again: with deeper cuts, without the evidence of a row that was impossible, or from a `checkpoint`.

mod checkpoint;
mod engine;
mod replicates;

use std::collections::BTreeMap;
use std::mem::discriminant;
use std::task::Poll;

use self::checkpoint::Header;
pub use self::checkpoint::SavedFilter;
use self::engine::{Engine, Row, Verdict, with_population};
use self::replicates::Replicates;
use super::history::Goal;
use super::job::{Job, Report};
use super::population::{Diagnostics, Listener, Tuning};
use super::{auto, conclusion, draws_of_filter, marginal};
use crate::answer::{Status, Warning, nan_warning};
use crate::fault::{Fault, Result};
use crate::library::Stream;
use crate::options::{Backend, OnImpossible, Unit};
use crate::vm::Evidence;

/// How many rows are read between two searches for those that no run holds.
const ROWS_BETWEEN_SEARCHES: u64 = 256;
/// Shortcuts may hold the states from row to row, but give them back for a snapshot once in so many.
const ROWS_BETWEEN_SNAPSHOTS: u64 = 64;
/// While a state lies at a cut, the rows since are kept for as long as they take no more than this memory, and taking them
/// again no more than this work, which is some ten seconds of the machine's steps.
const MOST_BYTES_FOR_CUTS: usize = 16 << 20;
const MOST_WORK_FOR_CUTS: u64 = 1 << 33;

/// What came of asking a filter to take its next row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Turn {
    /// It has taken one, and the program waits for the next.
    Answered,
    /// The row has not arrived yet.
    Waiting,
    /// The program has come to its end.
    Ended,
}

pub struct Online<'a> {
    job: &'a Job<'a>,
    stream: &'a Stream,
    engine: Engine<'a>,
    replicates: Replicates<'a>,
    pub status: Status,
    /// The status when the runs last waited for a row, without its warnings.
    last_wait: Status,
    /// The rows that had been read before the program started, by the top level.
    first_row: u64,
    /// The evidence that counts in each row that was impossible, for as long as the row may be taken again.
    skipped: BTreeMap<u64, Evidence>,
    skips: Option<Warning>,
    /// The worst figures of the rows that have been answered, and the warnings that held after the last.
    extremes: Diagnostics,
    standing: Vec<Warning>,
    has_ended: bool,
}

/// Answers each row as it arrives, and offers its predictions to the watcher.
pub fn run(job: &Job, report: &mut Report) -> Result<()> {
    let mut online = Online::start(job, report)?;
    loop {
        report.offer(job.watcher);
        match online.take_row(report)? {
            Turn::Ended => return online.finish(report),
            Turn::Answered | Turn::Waiting => {}
        }
    }
}

/// Whether predictions are given as the rows come, and the rows then forgotten.
fn is_filter(job: &Job) -> bool {
    job.options.filtering || job.options.lag.is_some()
}

impl<'a> Online<'a> {
    /// Whether the job is answered a row at a time. It fails if it is not, and has options that need that.
    pub fn is_for(job: &Job) -> Result<bool> {
        let options = job.options;
        let skips = options.on_impossible == OnImpossible::Skip;
        let is_filter = is_filter(job);
        let has_stream = job.server.stream().is_some() && job.call.is_none();
        let is_possible = has_stream && options.backend.unit() == Unit::Particles && !options.best;
        let flag = options.lag.map(|_| "--lag").or(skips.then_some("--on-impossible skip"));
        match flag {
            Some(flag) if !has_stream => {
                Err(Fault::new(format!("{flag} needs a stream")).help("give the rows with --data NAME=-"))
            }
            Some(flag) if !is_possible => Err(Fault::new(format!("{flag} needs a filter that takes a row at a time"))
                .help("use --backend marginal or smc, without --best")),
            _ if is_possible && is_filter && options.draws => Err(draws_of_filter()),
            _ => Ok(is_possible && (is_filter || skips)),
        }
    }

    /// Runs the program until it asks for its first row. The job must be one that it [`Online::is_for`].
    pub fn start(job: &'a Job<'a>, report: &mut Report) -> Result<Online<'a>> {
        let stream = job.server.stream().expect("the job has a stream");
        let goal = if job.options.lag.is_some() { Goal::Smoothing } else { job.goal() };
        let mut online = Online {
            job,
            stream,
            engine: Engine::new(job, goal, job.options.backend == Backend::Smc, job.options.seed)?,
            replicates: Replicates::default(),
            status: Status::default(),
            last_wait: Status::default(),
            first_row: stream.shown(),
            skipped: BTreeMap::new(),
            skips: None,
            extremes: Diagnostics::default(),
            standing: Vec::new(),
            has_ended: false,
        };
        with_population!(&mut online.engine, population => population.take_snapshot(online.first_row, true, Tuning::default()));
        online.answer(online.first_row, online.first_row, false, report)?;
        Ok(online)
    }

    /// Takes the next row if it has arrived, and adds the predictions that are then final to `report`.
    pub fn take_row(&mut self, report: &mut Report) -> Result<Turn> {
        if self.has_ended {
            return Ok(Turn::Ended);
        }
        if self.job.watcher.should_stop() {
            self.stream.end();
        }
        let Poll::Ready(row) = self.stream.show_next()? else { return Ok(Turn::Waiting) };
        self.answer(row, row, false, report)?;
        Ok(self.turn())
    }

    /// What came of the last row.
    pub fn turn(&self) -> Turn {
        if self.has_ended { Turn::Ended } else { Turn::Answered }
    }

    /// Takes the runs, which have just been `shown` so many rows, on until they are through with row `last`.
    ///
    /// Only that row's predictions stay in `report`, and not even those if it `is_repeat` of one that was answered before.
    fn answer(&mut self, mut shown: u64, last: u64, is_repeat: bool, report: &mut Report) -> Result<()> {
        let given = report.answer.predictions.len();
        let mut search = self.engine.begin_search();
        loop {
            let evidence = self.skipped.get(&shown).copied().unwrap_or_default();
            let is_new = shown == last && !is_repeat;
            // After an impossible row there is a snapshot, so that the next need not take the same rows again.
            let may_hold = self.job.options.lag.is_none()
                && evidence == Evidence::All
                && !self.replicates.lack_members()
                && shown > self.first_row
                && !shown.is_multiple_of(ROWS_BETWEEN_SNAPSHOTS);
            let row = Row { number: shown, evidence, may_hold };
            let verdict = self.engine.take_row(row, &mut search, report);
            if !is_new || !matches!(verdict, Ok(Verdict::Sound | Verdict::NearCut)) || report.answer.interrupted {
                report.answer.predictions.truncate(given);
            }
            let snapshot = match verdict? {
                Verdict::Again { snapshot } => snapshot,
                Verdict::Impossible { snapshot } => self.skip(shown, evidence, is_repeat).map(|()| snapshot)?,
                verdict => {
                    self.has_ended = with_population!(&self.engine, population => !population.is_waiting());
                    self.keep_row(shown, is_new.then_some(&mut *report))?;
                    if shown == last || self.has_ended {
                        let is_followed = is_new && is_filter(self.job) && !report.answer.interrupted;
                        let doubt = is_followed.then(|| self.replicates.take_row(&mut self.engine, row, report, given));
                        let cut = (verdict == Verdict::NearCut).then_some(Warning::Truncated);
                        self.note_status(last, Vec::from_iter(cut.into_iter().chain(doubt.flatten())), given, report);
                        return Ok(());
                    }
                    shown = self.show_again()?;
                    continue;
                }
            };
            shown = self.go_back(snapshot)?;
        }
    }

    /// Has less of the evidence of an impossible `row` count than did: its conditions alone, and then none.
    fn skip(&mut self, row: u64, evidence: Evidence, is_repeat: bool) -> Result<()> {
        let may_skip = self.job.options.on_impossible == OnImpossible::Skip || is_repeat;
        let is_row = row > self.first_row && self.stream.length().is_none_or(|length| row <= length);
        let less = match evidence {
            Evidence::All if may_skip && is_row => Evidence::Conditions,
            Evidence::Conditions => Evidence::None,
            _ => return Err(self.engine.extinction()),
        };
        self.skipped.insert(row, less);
        Ok(())
    }

    /// Goes back to the `snapshot` in this place, and gives the number of rows that its runs are then shown.
    fn go_back(&mut self, snapshot: usize) -> Result<u64> {
        let (rows, is_start) = with_population!(&mut self.engine, population => {
            population.go_back(snapshot);
            let snapshot = &population.feed().snapshots[snapshot];
            (snapshot.rows, snapshot.is_start())
        });
        self.stream.rewind(rows);
        if is_start { Ok(rows) } else { self.show_again() }
    }

    fn show_again(&self) -> Result<u64> {
        let Poll::Ready(shown) = self.stream.show_next()? else { unreachable!("the row has been kept") };
        Ok(shown)
    }

    /// Takes a snapshot after a row, reports what its lag has made final, and forgets what is then of no use.
    ///
    /// There is no `report` for a row that is taken again.
    fn keep_row(&mut self, row: u64, report: Option<&mut Report>) -> Result<()> {
        let (options, stream) = (self.job.options, self.stream);
        // The row that a program ends on has its predictions like any other.
        if self.has_ended && options.lag.is_none() && stream.length().is_none() {
            let Some(report) = report else { return Ok(()) };
            let listener = &mut Listener { report, is_provisional: true };
            return with_population!(&mut self.engine, population => population.report_past(&[], listener));
        }
        // A smoother has its whole history, and so can go back only to the start.
        let is_held = with_population!(&self.engine, population => population.is_held());
        if self.has_ended || is_held || !is_filter(self.job) {
            return Ok(());
        }
        let (is_clear, tuning, is_new) = (self.engine.is_clear_of_cuts(), self.engine.tuning(), report.is_some());
        let keeps_start = row == self.first_row && self.engine.has_delayed();
        with_population!(&mut self.engine, population => {
            population.take_snapshot(row, is_clear, tuning);
            if let Some(due) = options.lag.and_then(|lag| row.checked_sub(lag as u64)) {
                population.report_lagged(due, report)?;
            }
            let (work, most_bytes) = (population.work, MOST_BYTES_FOR_CUTS.min(options.limits.max_memory / 8));
            if !keeps_start {
                population.feed().drop_old(|clear| {
                    !is_new || work - clear.work <= MOST_WORK_FOR_CUTS && stream.bytes() <= most_bytes
                });
            }
            if let Some(feed) = population.feed.as_ref().filter(|_| row.is_multiple_of(ROWS_BETWEEN_SEARCHES)) {
                let oldest = &feed.snapshots[0];
                stream.forget_before(oldest.first_row(&population.heap()));
                self.skipped = self.skipped.split_off(&oldest.rows);
            }
        });
        if is_new && is_clear {
            self.engine.make_cuts_shallow();
        }
        Ok(())
    }

    /// Brings the status up to date with `row`, whose predictions are those of `report` after the first so many `given`.
    ///
    /// The warnings that are `standing` already go into the answer too.
    fn note_status(&mut self, row: u64, mut standing: Vec<Warning>, given: usize, report: &mut Report) {
        let (job, status) = (self.job, &mut self.status);
        let last_row = self.stream.length().map_or(row, |length| length.min(row));
        standing.iter().for_each(|warning| report.warn(warning.clone()));
        with_population!(&mut self.engine, population => {
            (status.exact, status.log_evidence) = (population.diagnostics.is_exact(), population.log_evidence_so_far());
            if !status.exact {
                standing.extend(marginal::pruning_warning(&population.diagnostics));
                population.diagnostics.particles.iter_mut().for_each(|particles| particles.place_at(last_row));
                let thinnest = report.thinnest_of(given);
                standing.extend(conclusion::warnings(job, &population.diagnostics, engine::size(job), None, thinnest));
                population.diagnostics.move_extremes(&mut self.extremes);
            }
        });
        if self.has_ended {
            status.rows = last_row;
        } else {
            status.rows = row;
            self.last_wait = Status { warnings: Vec::new(), ..*status };
        }
        standing.extend(nan_warning(&report.answer.predictions[given..]));
        // A warning that holds for row after row goes out with the first.
        let is_new = |warning: &&Warning| self.standing.iter().all(|old| discriminant(old) != discriminant(warning));
        status.warnings = standing.iter().filter(is_new).cloned().collect();
        self.standing = standing;
        if self.skipped.contains_key(&row) {
            status.warnings.push(Warning::RowsSkipped { count: 1, last: row });
            let earlier = if let Some(Warning::RowsSkipped { count, .. }) = self.skips { count } else { 0 };
            self.skips = Some(Warning::RowsSkipped { count: earlier + 1, last: row });
        }
    }

    /// Reports what is left, once the program has ended.
    pub fn finish(mut self, report: &mut Report) -> Result<()> {
        with_population!(&mut self.engine, population => self.extremes.move_extremes(&mut population.diagnostics));
        self.skips.into_iter().for_each(|warning| report.warn(warning));
        let backend = self.job.options.backend;
        report.answer.backend = if backend == Backend::Auto { Backend::Marginal } else { backend };
        report.answer.reason = (backend == Backend::Auto).then(|| auto::FOR_STREAM.into());
        let given = std::mem::take(&mut report.answer.predictions);
        self.engine.conclude(report)?;
        let mut warnings = std::mem::take(&mut report.answer.warnings);
        self.replicates.widen(&mut report.answer);
        std::mem::swap(&mut warnings, &mut report.answer.warnings);
        warnings.into_iter().for_each(|warning| report.warn(warning));
        report.answer.predictions.splice(..0, given);
        report.doubt.take_if(|_| is_filter(self.job));
        Ok(())
    }

    /// The filter as it was after the last row that it answered and went on from. `program` says what it runs.
    pub fn save(&mut self, program: &str) -> Result<SavedFilter> {
        if self.first_row > 0 {
            return Err(Fault::new("a checkpoint cannot be written, since the top level has read rows of the stream")
                .help("read them inside the query"));
        }
        if !is_filter(self.job) {
            return Err(Fault::new("a checkpoint needs --filtering or --lag"));
        }
        if let Engine::States(filter) = &mut self.engine
            && filter.release_few_states()
        {
            self.keep_row(self.last_wait.rows, Some(&mut Report::default()))?;
        }
        let header = Header::new(program, self.job.options, &self.last_wait);
        with_population!(&self.engine, population => checkpoint::write(population, self.stream, header))
    }

    /// Goes on from `saved`, in place of the start. The next row to arrive is the one after its last.
    pub fn restore(&mut self, saved: &SavedFilter, program: &str) -> Result<()> {
        saved.check(program, self.job.options)?;
        if self.stream.shown() > 0 {
            return Err(Fault::new("a filter that has taken rows cannot start from a checkpoint"));
        }
        let goal = with_population!(&self.engine, population => population.history.goal);
        let snapshot_rows = self.engine.restore(saved, goal, self.stream)?;
        let (rows, mut unreported) = (saved.rows(), Report::default());
        // An interruption may keep the runs from getting there.
        self.last_wait = saved.status();
        match snapshot_rows {
            Some(snapshot_rows) if snapshot_rows == rows => {
                with_population!(&mut self.engine, population => population.go_back(0));
                self.stream.rewind(rows);
                self.has_ended = false;
                self.note_status(rows, Vec::new(), 0, &mut unreported);
            }
            _ => {
                let shown = self.go_back(0)?;
                self.answer(shown, rows, true, &mut unreported)?;
            }
        }
        (self.status.warnings, self.skips) = (Vec::new(), None);
        Ok(())
    }
}
