//! Smaller filters that take the same rows, where nothing within one filter shows its error.
//!
//! A stream cannot be read again for repeats, so these run beside the filter. Each starts as a sample of its states, once
//! those are no longer exact, and again whenever it has died out.

use super::engine::{Engine, Row, Verdict, with_population};
use crate::answer::{Answer, REPEATS, Spread, Warning};
use crate::fault::Result;
use crate::infer::job::{Job, Report};
use crate::infer::population::Tuning;
use crate::random;

/// They are no smaller than this unless the filter is, since very small ones say little about it.
const LEAST_SIZE: usize = 64;
/// Those of particles end after so many rows in which they have raised no error. The filter then forgets fast enough.
const MOST_IDLE_ROWS: u32 = 256;

#[derive(Default)]
pub struct Replicates<'a> {
    /// Empty until they are needed.
    all: Vec<Replicate<'a>>,
    /// The size of the filter when they began, and how many times smaller they are.
    size: usize,
    shrink: usize,
    idle_rows: u32,
}

#[derive(Default)]
struct Replicate<'a> {
    engine: Option<Engine<'a>>,
    /// Its predictions of the last row or, once it has ended, all that it had left.
    answer: Answer,
    /// How far its log evidence was above the filter's when it last lived.
    gap: f64,
}

impl<'a> Replicates<'a> {
    /// Whether so few are alive that the filter has to give up its states after the next row, for more to start from.
    pub fn lack_members(&self) -> bool {
        2 * self.all.iter().filter(|replicate| replicate.engine.is_some()).count() < self.all.len()
    }

    /// Follows `filter` through a `row` that it has just answered. It raises the errors of that row's predictions, which
    /// are those of `report` after the first so many `given`, and gives the warning that they may call for.
    pub fn take_row(
        &mut self,
        filter: &mut Engine<'a>,
        row: Row,
        report: &mut Report,
        given: usize,
    ) -> Option<Warning> {
        if self.all.is_empty() && !self.begin(filter) {
            return None;
        }
        let (job, log_evidence) = (filter.job(), filter.log_evidence());
        job.server.mute(true);
        for replicate in &mut self.all {
            replicate.take_row(job, filter, row);
            replicate.gap = replicate.answer.log_evidence.map_or(replicate.gap, |own| own - log_evidence);
        }
        job.server.mute(false);
        let mut answer = Answer { predictions: report.answer.predictions.split_off(given), ..Answer::default() };
        let least_ess = |answer: &Answer| Vec::from_iter(answer.predictions.iter().map(|one| one.least_ess()));
        let claimed = least_ess(&answer);
        self.widen(&mut answer);
        self.idle_rows = if least_ess(&answer) == claimed { self.idle_rows + 1 } else { 0 };
        if self.idle_rows >= MOST_IDLE_ROWS && filter.forget_noise() {
            *self = Replicates::default();
        }
        report.answer.predictions.append(&mut answer.predictions);
        for (replicate, number) in self.all.iter_mut().zip(0..).filter(|(replicate, _)| replicate.engine.is_none()) {
            let seed = random::derive(job.options.seed, &[random::REPEATS, number, row.number]);
            replicate.engine = filter.sampled(self.size / self.shrink, replicate.gap, (row.number, seed));
        }
        answer.warnings.pop()
    }

    /// Says whether `filter` now needs them.
    fn begin(&mut self, filter: &Engine) -> bool {
        if !with_population!(&*filter, population => population.diagnostics.needs_repeats()) {
            return false;
        }
        let Some(shrink) = Spread::most_shrink(filter.size()) else { return false };
        (self.size, self.shrink) = (filter.size(), (filter.size() / LEAST_SIZE).clamp(1, shrink));
        self.all.resize_with(REPEATS, Replicate::default);
        true
    }

    /// Raises the errors of `answer` to what the last answers of the replicates show.
    pub fn widen(&mut self, answer: &mut Answer) {
        if self.all.is_empty() {
            return;
        }
        let mut spread = Spread::new(answer);
        for replicate in &mut self.all {
            replicate.answer.log_evidence = answer.log_evidence.map(|own| own + replicate.gap);
            spread.add(answer, &replicate.answer);
        }
        spread.widen(answer, self.size, self.shrink, false);
    }
}

impl<'a> Replicate<'a> {
    /// It does not go back for a fault, a cut or an impossible row, but dies.
    fn take_row(&mut self, job: &Job, filter: &Engine, row: Row) {
        self.answer = Answer::default();
        let Some(mut engine) = self.engine.take() else { return };
        let (row, mut report) = (Row { may_hold: job.options.lag.is_none(), ..row }, Report::default());
        let mut search = engine.begin_search();
        let verdict = engine.take_row(row, &mut search, &mut report);
        let is_sound = matches!(verdict, Ok(Verdict::Sound | Verdict::NearCut)) && !report.answer.interrupted;
        if !is_sound || engine.has_particles() != filter.has_particles() {
            return;
        }
        report.answer.log_evidence = Some(engine.log_evidence());
        let outcome = match with_population!(&engine, population => population.is_waiting()) {
            true => keep_row(&mut engine, job, row.number, &mut report).map(|()| self.engine = Some(engine)),
            false => engine.conclude(&mut report),
        };
        self.answer = outcome.map(|()| report.answer).unwrap_or_default();
    }
}

/// Reports what a lag has made final, and forgets the rest of the past.
fn keep_row(engine: &mut Engine, job: &Job, row: u64, report: &mut Report) -> Result<()> {
    with_population!(&mut *engine, population => {
        if let Some(lag) = job.options.lag {
            population.take_snapshot(row, false, Tuning::default());
            population.report_lagged(row.saturating_sub(lag as u64), Some(report))?;
        }
        population.feed().drop_old(|_| false);
        Ok(())
    })
}
