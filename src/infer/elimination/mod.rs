//! Variable elimination by a junction tree (Lauritzen and Spiegelhalter 1988), on an ordinary program.
//!
//! `recording` traces all the runs at once into a factor graph, so the order in which the program was written no longer
//! matters. `order` and `plan` lay out the products, whose cost is then known, and `messages` does them. The answer is exact.
//! Where there can be none, nothing has been reported, and the marginal filter takes over.

mod gradient;
mod inner;
mod kernel;
mod messages;
mod network;
mod order;
mod parameters;
mod plan;
mod readout;
mod recording;
mod recovery;
mod sum;

pub use self::gradient::{Operations, Summed, sum_out, sum_out_given};
pub use self::inner::ask_for_exact_evidence;
use self::kernel::Reduction;
use self::messages::{Messages, Tree};
use self::network::{Factor, Role};
pub use self::parameters::Parameters;
use self::plan::{Bounds, Plan};
use self::recording::{Allowance, Recording};
pub use self::recovery::Recovery;
use super::history::Goal;
use super::job::{Job, Report};
use crate::answer::Elimination;
use crate::fault::Result;
use crate::random;
use crate::shortcut::Shortcut;
use crate::tracer::finite::{Attempt, Obstacle};
use crate::value::Value;

/// How hard a trace tries.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Effort {
    /// It risks a millisecond or two, and beyond that no more than the filter would take with a few dozen states.
    Slight,
    /// It may make large tables, but still risks little on branches and collections.
    Bulk,
    Full,
    /// It is for a gradient, whose passes will be made thousands of times.
    Gradient,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Verdict {
    Answered,
    /// A greater effort may answer. The trace has stopped for its large tables, or for its many branches and collections.
    Bulky,
    Laborious,
    Hopeless,
}

/// Another method, which fills the report and says so if it can answer within so many of the machine's steps.
pub type Rival<'r> = &'r dyn Fn(u64, &mut Report) -> Result<bool>;

/// For each effort: the work that a trace may do beside what it earns, on instructions and collections and on rows; the
/// rows of a finite value; and the entries of a potential.
const WORK: [i64; 4] = [100_000, 300_000, 1 << 24, 1 << 22];
const BULK: [i64; 4] = [100_000, 1 << 24, 1 << 24, 1 << 22];
const ROWS: [usize; 4] = [1 << 16, 1 << 21, 1 << 21, 1 << 16];
const ENTRIES: [usize; 4] = [1 << 21, 1 << 24, 1 << 24, 1 << 18];
/// An inner query may be one of very many, so its slight effort is less by this factor.
const INNER_THRIFT: i64 = 8;
/// The most multiplications of a plan. Past the next, the rival first gets a step for every few of them.
const MOST_COST: u64 = 1 << 31;
const UNRIVALLED_COST: u64 = 1 << 22;
const COST_PER_RIVAL_STEP: u64 = 8;
/// The multiplications that are allowed beside those for each factor, and for each of its entries that is above zero.
const COST_PER_FACTOR: u64 = 1000;
const COST_PER_ENTRY: u64 = 32;
/// If `--particles` is given, it bounds the entries of a message, and this multiple of it the rows of a finite value.
const ROWS_PER_STATE: usize = 16;

pub fn is_allowed(job: &Job) -> bool {
    // A stream is answered row by row.
    job.allows(Shortcut::Elimination) && job.server.stream().is_none() && !job.options.forces_unions
}

/// Answers the job for `goal`, if the `effort` is enough.
pub fn run(job: &Job, goal: Goal, effort: Effort, rival: Rival, report: &mut Report) -> Result<Verdict> {
    match (Solver { job, goal, effort }).answer(rival, report) {
        Ok(()) => Ok(Verdict::Answered),
        Err(Obstacle::Fault(fault)) => Err(fault),
        Err(Obstacle::Bulky | Obstacle::Wide) if effort == Effort::Slight => Ok(Verdict::Bulky),
        Err(Obstacle::Laborious) if effort != Effort::Full => Ok(Verdict::Laborious),
        Err(_) => Ok(Verdict::Hopeless),
    }
}

#[derive(Clone, Copy)]
struct Solver<'a> {
    job: &'a Job<'a>,
    goal: Goal,
    effort: Effort,
}

impl<'a> Solver<'a> {
    fn answer(self, rival: Rival, report: &mut Report) -> Attempt {
        let (job, goal) = (self.job, self.goal);
        let mut recording = self.recording();
        recording.run()?;
        // The runs that make such a prediction have not all met the same evidence.
        if goal == Goal::Filtering && recording.outputs.iter().any(|output| output.is_guarded) {
            return Err(Obstacle::Unsupported);
        }
        self.rule_out_faults(&mut recording)?;
        let factors = recording.needed(|_, role| match role {
            Role::Weight(_) => true,
            Role::Query(query) => recording.outputs[query as usize].slot.is_some(),
            Role::Draw(_) => goal == Goal::BestRun,
            Role::Function(_) => false,
        });
        let plan = self.plan(&recording, &factors, goal == Goal::Filtering)?;
        let is_costly = plan.cost > UNRIVALLED_COST + recording.earned_cost(&factors);
        drop(factors);
        if is_costly && rival(plan.cost / COST_PER_RIVAL_STEP, report).map_err(Obstacle::Fault)? {
            return Ok(());
        }
        let (tree, mut messages) = (recording.network.tree(&plan), Messages::default());
        let log_evidence = recording.log_weight + self.pass_up(tree, &mut messages, Reduction::Sum)?;
        if log_evidence == f64::NEG_INFINITY {
            let obstacle = self.impossibility(&recording)?;
            report.answer.exact = matches!(obstacle, Obstacle::Fault(_));
            return Err(obstacle);
        }
        if goal == Goal::BestRun {
            self.pass_up(tree, &mut messages, Reduction::Max)?;
        }

        job.shortcuts.note(Shortcut::Elimination);
        (report.answer.exact, report.answer.log_evidence) = (true, Some(log_evidence));
        report.answer.effort.elimination = Some(Elimination { draws: recording.draws, largest_table: plan.largest });
        if job.options.draws {
            let mut rng = random::stream(job.options.seed, &[random::DRAWS]);
            let rng = Some(&mut rng).filter(|_| goal != Goal::BestRun);
            report.answer.draws =
                Some(readout::draws(job, &recording, (tree, &messages), rng).map_err(Obstacle::Fault)?);
        }
        let network = std::mem::take(&mut recording.network);
        readout::report_predictions(job, &recording, (&plan, network, &mut messages), goal, report)
            .map_err(Obstacle::Fault)
    }

    /// The budget of states that the caller has set for `marginal`, or the greatest integer.
    fn budget(self) -> usize {
        self.job.options.particles.filter(|_| self.effort != Effort::Gradient).unwrap_or(usize::MAX)
    }

    fn recording(self) -> Recording<'a> {
        let (options, level) = (self.job.options, self.effort as usize);
        let bytes = options.limits.max_memory / 4;
        let rows = ROWS[level].min(self.budget().saturating_mul(ROWS_PER_STATE));
        let thrift = if self.job.call.is_some() && self.effort == Effort::Slight { INNER_THRIFT } else { 1 };
        let (work, bulk) = (WORK[level] / thrift, BULK[level] / thrift);
        let allowance = Allowance { work, bulk, rows, entries: ENTRIES[level].min(bytes / 64), bytes };
        let mut recording = Recording::new(self.job, allowance, self.goal == Goal::BestRun);
        // If that ends in a table that is too wide, the next effort does without.
        recording.finite.postpones_any_choice = self.effort == Effort::Slight;
        recording
    }

    /// A plan within the limits. With `is_filter`, it takes the factors in their order.
    fn plan(self, recording: &Recording, factors: &[&Factor], is_filter: bool) -> Attempt<Plan> {
        let (options, network, sizes) = (self.job.options, &recording.network, &recording.finite.tables().sizes);
        // The passes need scratch space for up to six of the largest message.
        let entries = (options.limits.max_memory / 3 / size_of::<f64>()).min(u32::MAX as usize / 2);
        let largest = self.budget().min(entries / 5);
        let bounds = Bounds { entries, largest, cost: MOST_COST + recording.earned_cost(factors) };
        let plan = match is_filter {
            true => Plan::in_program_order(network, sizes, factors, bounds),
            false => order::best_plan(network, sizes, factors, bounds, self.effort == Effort::Gradient),
        };
        plan.filter(|plan| plan.bytes() <= options.limits.max_memory / 2).ok_or(Obstacle::Unsupported)
    }

    fn pass_up(self, tree: Tree, messages: &mut Messages, reduction: Reduction) -> Attempt<f64> {
        messages.pass_up(tree, reduction, &|| self.job.watcher.should_stop()).ok_or(Obstacle::Unsupported)
    }

    /// Fails if a run can meet a fault, given the evidence before it. Nearly all are ruled out with no evidence at all.
    fn rule_out_faults(self, recording: &mut Recording) -> Attempt {
        let is_fault = |role| matches!(role, Role::Query(query) if recording.outputs[query as usize].slot.is_none());
        let factors = recording.network.factors.iter().enumerate();
        let mut suspects: Vec<usize> = factors.filter(|(_, factor)| is_fault(factor.role)).map(|pair| pair.0).collect();
        let mut evidence_end = 0;
        while let Some(&first) = suspects.first() {
            let factors = recording.needed(|index, role| match role {
                Role::Weight(_) => index < evidence_end,
                _ => suspects.binary_search(&index).is_ok(),
            });
            let plan = self.plan(recording, &factors, false)?;
            let work = plan.cost as usize / 4 + recording.network.factors.len();
            recording.finite.tabulator.spend_in_bulk(work)?;
            let (tree, mut messages) = (recording.network.tree(&plan), Messages::default());
            let mut can_hold = vec![false; recording.outputs.len()];
            if self.pass_up(tree, &mut messages, Reduction::Sum)? > f64::NEG_INFINITY {
                messages.pass_down(tree, |query, posterior| {
                    let (cases, picks) = recording.finite.tables().rows(&recording.outputs[query as usize].value);
                    let holds =
                        |row: usize| !cases[picks[row] as usize].same(Value::FALSE) && posterior.is_possible(row);
                    can_hold[query as usize] = (0..picks.len()).any(holds);
                });
            }
            let role = |index: usize| recording.network.factors[index].role;
            suspects.retain(|&index| matches!(role(index), Role::Query(query) if can_hold[query as usize]));
            if let Some(&next) = suspects.first() {
                if next == first && evidence_end == first {
                    return Err(Obstacle::Unsupported);
                }
                evidence_end = next;
            }
        }
        Ok(())
    }

    /// The fault that points at the first evidence which no run passes. The filter finds that sooner, if it can.
    fn impossibility(self, recording: &Recording) -> Attempt<Obstacle> {
        if self.effort == Effort::Slight {
            return Ok(Obstacle::Bulky);
        }
        let mut unknown = 0..recording.network.factors.len();
        while !unknown.is_empty() {
            let last = unknown.start.midpoint(unknown.end);
            let factors = recording.needed(|index, role| index <= last && matches!(role, Role::Weight(_)));
            let plan = self.plan(recording, &factors, false)?;
            if self.pass_up(recording.network.tree(&plan), &mut Messages::default(), Reduction::Sum)?
                > f64::NEG_INFINITY
            {
                unknown.start = last + 1;
            } else {
                unknown.end = last;
            }
        }
        let mut again = self.recording();
        again.fatal_factor = unknown.start;
        again.run()?;
        Ok(again.death.map_or(Obstacle::Unsupported, Obstacle::Fault))
    }
}

impl Recording<'_> {
    fn needed(&self, is_wanted: impl Fn(usize, Role) -> bool) -> Vec<&Factor> {
        self.network.needed(self.finite.tables().sizes.len(), is_wanted)
    }

    fn earned_cost(&self, factors: &[&Factor]) -> u64 {
        factors.iter().map(|factor| COST_PER_FACTOR + COST_PER_ENTRY * self.network.possible(factor) as u64).sum()
    }
}
