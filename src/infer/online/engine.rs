//! The algorithm under a filter on a stream, and whether what it has made of a row can stand.

use super::checkpoint::{self, SavedFilter};
use crate::belief;
use crate::fault::{Fault, FaultKind, Result};
use crate::infer::history::Goal;
use crate::infer::job::{Job, Report};
use crate::infer::marginal::{self, Filter, MOST_WORK_FOR_NO_RUN, Overflow, State, Tails, Thrift};
use crate::infer::population::{Excess, Failure, Listener, Members, Population, Run, Tuning};
use crate::infer::smc::{self, Sweep};
use crate::library::Stream;
use crate::options::Backend;
use crate::random;
use crate::vm::Evidence;

/// The marginal filter hands over to particles at a draw that it cannot enumerate.
pub enum Engine<'a> {
    States(Box<Filter<'a>>),
    Particles(Box<Sweep<'a>>),
}

/// Evaluates the body with the population of an engine, whose type depends on the engine.
macro_rules! with_population {
    (&mut $engine:expr, $population:ident => $body:expr) => {
        match &mut $engine {
            Engine::States(filter) => with_population!(@ &mut filter.population, $population => $body),
            Engine::Particles(sweep) => with_population!(@ &mut sweep.population, $population => $body),
        }
    };
    (&$engine:expr, $population:ident => $body:expr) => {
        match &$engine {
            Engine::States(filter) => with_population!(@ &filter.population, $population => $body),
            Engine::Particles(sweep) => with_population!(@ &sweep.population, $population => $body),
        }
    };
    (@ $value:expr, $population:ident => $body:expr) => {{
        let $population = $value;
        $body
    }};
}
pub(super) use with_population;

/// How a row is to be taken.
#[derive(Clone, Copy)]
pub struct Row {
    pub number: u64,
    /// The evidence that counts in it.
    pub evidence: Evidence,
    /// Whether the states may then stay in the form that a shortcut has given them, of which there is no snapshot.
    pub may_hold: bool,
}

/// What has come of a row. A snapshot is named by its place in the feed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    Sound,
    /// A little of the posterior lies at a cut that cannot be deepened.
    NearCut,
    /// The cuts are now deeper, or beliefs have given way, and the rows since this snapshot have to be taken again.
    Again {
        snapshot: usize,
    },
    /// Every run has died. Without the row's evidence, the rows since this snapshot have to be taken again.
    Impossible {
        snapshot: usize,
    },
}

/// The search of ever deeper tails for a run that survives one row.
pub struct Search {
    /// The depth of the cuts and the population's work, when the row was first tried.
    depth: u64,
    work: u64,
    is_under_way: bool,
    has_failed: bool,
}

impl<'a> Engine<'a> {
    /// One whose runs have yet to start.
    pub fn new(job: &'a Job<'a>, goal: Goal, has_particles: bool, seed: u64) -> Result<Engine<'a>> {
        if has_particles {
            let mut sweep = Box::new(Sweep::new(job, goal, size(job)));
            let first = sweep.restart(seed)?;
            sweep.population.feed().waiting.push(first);
            return Ok(Engine::Particles(sweep));
        }
        let mut filter = Box::new(Filter::new(job, goal, marginal::budget(job), Overflow::Prune));
        filter.restart(seed);
        filter.population.feed().waiting.push(Run::at_start(State::default()));
        Ok(Engine::States(filter))
    }

    pub fn job(&self) -> &'a Job<'a> {
        with_population!(&*self, population => population.job)
    }

    pub fn has_particles(&self) -> bool {
        matches!(self, Engine::Particles(_))
    }

    /// Its number of particles, or its budget of states.
    pub fn size(&self) -> usize {
        match self {
            Engine::States(filter) => filter.delay.size.unwrap_or(filter.budget.states),
            Engine::Particles(sweep) => sweep.size,
        }
    }

    /// Starts to count anew the noise of sharing out whole particles, and says whether it then needs no replicates.
    pub fn forget_noise(&mut self) -> bool {
        with_population!(&mut *self, population => {
            population.diagnostics.particles.iter_mut().for_each(|particles| particles.untraced_noise = 0.0);
            !population.diagnostics.needs_repeats()
        })
    }

    pub fn log_evidence(&self) -> f64 {
        with_population!(&*self, population => population.log_evidence_so_far())
    }

    /// One of a smaller `size`, whose runs are a sample of those that wait after this `row`, if the population has any.
    /// Its log evidence is greater by `gap`.
    pub fn sampled(&self, size: usize, gap: f64, (row, seed): (u64, u64)) -> Option<Engine<'a>> {
        let mut engine = match self {
            _ if with_population!(&*self, population => population.waiting().is_empty()) => return None,
            Engine::States(filter) => Engine::States(Box::new(filter.sampled(size, seed))),
            Engine::Particles(sweep) => Engine::Particles(Box::new(sweep.sampled(size, seed))),
        };
        with_population!(&mut engine, population => {
            population.feed().waiting.iter_mut().for_each(|run| run.log_weight += gap);
            population.take_snapshot(row, false, Tuning::default());
        });
        Some(engine)
    }

    pub fn begin_search(&mut self) -> Search {
        let mut depth = 1;
        if let Engine::States(filter) = self {
            (depth, filter.budget.overflow) = (filter.tails.depth, Overflow::Prune);
        }
        let work = with_population!(&*self, population => population.work);
        Search { depth, work, is_under_way: false, has_failed: false }
    }

    /// Takes the runs that wait through the `row` that they have just been shown.
    pub fn take_row(&mut self, row: Row, search: &mut Search, report: &mut Report) -> Result<Verdict> {
        with_population!(&mut *self, population => population.mode.evidence = row.evidence);
        if let Engine::States(filter) = self {
            let oldest = &filter.population.feed().snapshots[0];
            filter.delay.may_give_way = oldest.is_start() || oldest.rows == 0 && !oldest_holds_beliefs(filter);
            match filter.take_row(row.number, row.may_hold, report) {
                Ok(()) if report.answer.interrupted => return Ok(Verdict::Sound),
                Ok(()) => return judge(filter, search),
                // The evidence is then as good as impossible.
                Err(Failure::TooLarge(_)) if search.is_under_way => return Ok(give_up(filter, search)),
                Err(Failure::TooLarge(_)) if filter.delay.has_delayed() && filter.delay.may_give_way => {
                    filter.delay.turn_off();
                    filter.budget.states = size(filter.population.job);
                    return Ok(Verdict::Again { snapshot: 0 });
                }
                Err(Failure::TooLarge(excess)) if excess != Excess::Memory => {
                    // Particles would never get beyond the cut.
                    if excess == Excess::Continuous
                        && filter.tails.matter_so_far(&filter.population)
                        && let Some(verdict) = deepen(filter)
                    {
                        return Ok(verdict);
                    }
                    self.hand_over(excess)?;
                }
                Err(failure) => return Err(failure.into_fault()),
            }
        }
        let Engine::Particles(sweep) = self else { unreachable!("the states have been handed over") };
        let cohorts = sweep.population.take_waiting();
        sweep.population.diagnostics.particles.get_or_insert_default();
        sweep.go_on(cohorts, &mut Some(Listener { report, is_provisional: true }))?;
        let snapshot = sweep.population.feed().recent();
        Ok(if has_died(&sweep.population) { Verdict::Impossible { snapshot } } else { Verdict::Sound })
    }

    /// Has particles take the place of the states, in the snapshots too.
    fn hand_over(&mut self, excess: Excess) -> Result<()> {
        let job = self.job();
        let empty = Engine::Particles(Box::new(Sweep::new(job, Goal::Filtering, 0)));
        if let Engine::States(filter) = std::mem::replace(self, empty) {
            *self = Engine::Particles(Box::new(Sweep::from_states(filter.population, size(job), excess)?));
        }
        Ok(())
    }

    /// Becomes one whose only snapshot is that of `saved`, and gives the rows that its runs had been shown, if they had started.
    pub fn restore(&mut self, saved: &SavedFilter, goal: Goal, stream: &Stream) -> Result<Option<u64>> {
        let (job, contents) = (self.job(), saved.contents()?);
        let wants_particles = job.options.backend == Backend::Smc;
        let has_particles = contents.has_particles().unwrap_or(wants_particles);
        // A restart must not draw the random numbers that the first rows have had.
        let seed = if saved.rows() == 0 { job.options.seed } else { random::derive(job.options.seed, &[saved.rows()]) };
        let mut engine = Engine::new(job, goal, has_particles, seed)?;
        let rows = with_population!(&mut engine, population => checkpoint::read(saved, &contents, population, stream))
            .map_err(|fault| saved.unusable(fault))?;
        if let Engine::States(filter) = &mut engine {
            let snapshot = &mut filter.population.feed().snapshots[0];
            snapshot.is_clear = Tails::are_behind(&snapshot.runs);
            filter.batch.thrift = Thrift::tuned(snapshot.tuning);
            filter.tails.has_cut = snapshot.diagnostics.is_truncated;
            let holds_beliefs = oldest_holds_beliefs(filter);
            if holds_beliefs && wants_particles {
                return Err(
                    saved.unusable(Fault::new("it holds beliefs, which only --backend marginal can go on from"))
                );
            } else if holds_beliefs {
                filter.delay.expect_beliefs();
            } else if wants_particles {
                engine.hand_over(Excess::States)?;
            }
        }
        if let Engine::Particles(sweep) = &mut engine {
            let (size, snapshot) = (sweep.size as u64, &mut sweep.population.feed().snapshots[0]);
            let living = snapshot.runs.iter().map(|cohort| u64::from(cohort.members.count)).sum();
            snapshot.dead = size.saturating_sub(living);
        }
        *self = engine;
        Ok(rows)
    }

    /// Whether no row to come can make a cut matter that the waiting runs have passed.
    pub fn is_clear_of_cuts(&self) -> bool {
        let Engine::States(filter) = self else { return true };
        !filter.tails.has_cut || Tails::are_behind(filter.population.waiting())
    }

    /// Whether its states have held beliefs, which the first row may show to be of no use.
    pub fn has_delayed(&self) -> bool {
        matches!(self, Engine::States(filter) if filter.delay.has_delayed())
    }

    pub fn tuning(&self) -> Tuning {
        let Engine::States(filter) = self else { return Tuning::default() };
        filter.batch.thrift.tuning(filter.population.progress.steady_work)
    }

    /// Has the next rows start with the first cuts, so that one far row does not slow all that follow it.
    pub fn make_cuts_shallow(&mut self) {
        if let Engine::States(filter) = self {
            filter.tails.depth = 1;
        }
    }

    /// The fault of a row in which every run has died.
    pub fn extinction(&self) -> Fault {
        match self {
            Engine::Particles(sweep) if self.job().options.backend == Backend::Smc => sweep.extinction(),
            _ => with_population!(&*self, population => marginal::extinction(population)),
        }
    }

    pub fn conclude(self, report: &mut Report) -> Result<()> {
        let is_smc = self.job().options.backend == Backend::Smc;
        match self {
            Engine::Particles(sweep) if is_smc => smc::report_particles(*sweep, report),
            Engine::Particles(sweep) => {
                let size = size(sweep.population.job);
                marginal::report_states(sweep.population, size, report)
            }
            Engine::States(filter) => marginal::report_filter(*filter, report).map(drop),
        }
    }
}

/// The number of particles, or the budget of states.
pub fn size(job: &Job) -> usize {
    if job.options.backend == Backend::Smc { smc::particles(job) } else { marginal::budget(job) }
}

fn has_died<M: Members>(population: &Population<M>) -> bool {
    !population.is_waiting() && population.log_evidence() == f64::NEG_INFINITY
}

/// Judges the states that have come through a row.
fn judge(filter: &mut Filter, search: &mut Search) -> Result<Verdict> {
    if has_died(&filter.population) {
        let work = filter.population.work;
        let feed = filter.population.feed();
        let since = feed.clear_of_cuts().map_or(0, |clear| feed.snapshots[clear].work).min(search.work);
        let is_worthwhile = !search.has_failed && work - since <= MOST_WORK_FOR_NO_RUN;
        let Some(verdict) = is_worthwhile.then(|| deepen(filter)).flatten() else { return Ok(give_up(filter, search)) };
        (search.is_under_way, filter.budget.overflow) = (true, Overflow::GiveUp);
        return Ok(verdict);
    }
    if !filter.tails.matter(&filter.population) {
        return Ok(Verdict::Sound);
    }
    match deepen(filter) {
        Some(verdict) => {
            (search.is_under_way, filter.budget.overflow) = (false, Overflow::Prune);
            Ok(verdict)
        }
        None if !Tails::spoil(&filter.population) => Ok(Verdict::NearCut),
        None => {
            let message = "the evidence pulls the posterior past the cut in an endless support or loop";
            Err(Fault::of_kind(FaultKind::Limit, message)
                .help("the cut cannot be made deeper on this stream: widen the prior, or read the rows from a file"))
        }
    }
}

/// Deepens the cuts, unless they are at their deepest or the rows since they were made have gone.
fn deepen(filter: &mut Filter) -> Option<Verdict> {
    let snapshot = filter.population.feed().clear_of_cuts().filter(|_| filter.tails.may_deepen())?;
    filter.tails.deepen();
    Some(Verdict::Again { snapshot })
}

/// Takes a row to be impossible, and the cuts back to where they were.
fn give_up(filter: &mut Filter, search: &mut Search) -> Verdict {
    let feed = filter.population.feed();
    let snapshot = feed.clear_of_cuts().filter(|_| search.is_under_way).unwrap_or(feed.recent());
    (search.is_under_way, search.has_failed) = (false, true);
    (filter.tails.depth, filter.budget.overflow) = (search.depth, Overflow::Prune);
    Verdict::Impossible { snapshot }
}

/// Whether any run in the oldest snapshot does.
fn oldest_holds_beliefs(filter: &Filter) -> bool {
    let mut runs = filter.population.feed.iter().flat_map(|feed| &feed.snapshots[0].runs);
    let heap = filter.population.heap();
    runs.any(|run| belief::is_held(&heap, run.frozen))
}
