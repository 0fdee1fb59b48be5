//! Keeps a bucket to its size: pruning states, resampling particles, and ending loops that seem endless.
//!
//! Each of these leaves every weight's expected value as it was, and so the evidence unbiased.

use super::bucket::Stop;
use super::cohort::{BLOCK_ROWS, Cohort, Next};
use super::lanes::in_row;
use super::worker::LonelyDraw;
use super::{BYTES_PER_ROW, Population, Verdict};
use crate::compile::Join;
use crate::dist::{self, Support};
use crate::fault::Result;
use crate::infer::forward;
use crate::infer::weights::{self, effective_size, exponentiate, systematic_counts};
use crate::math::log_sum_exp;
use crate::value::Heap;

/// Inside a step a bucket may hold this many times the budget.
pub const SLACK: usize = 32;
/// Roulette starts after this many rounds with no evidence, or this many in all.
const QUIET_ROUNDS: u64 = 64;
const ALL_ROUNDS: u64 = 10_000;
/// A loop that holds less than this share of what has left it has all but ended.
const NEGLIGIBLE: f64 = 1e-12;
/// If this many runs wait at a draw and none merge, it is not waited at for this many barriers.
const CROWD: usize = 256;
const LONELY_BARRIERS: u64 = 48;
/// A run goes ahead alone once a loop has had this many rounds, or this many times its cohorts.
const SCOUT_AFTER: (u64, u64) = (1024, 1 << 19);

/// The work of a barrier goes on unless the plan is strict and the answer has ceased to be exact.
pub type Going = Result<(), Verdict>;

impl Population<'_> {
    /// The most outcomes that the runs of one bucket may have together.
    pub(super) fn most_outcomes(&self) -> u64 {
        (self.plan.size as u64).saturating_mul(64).clamp(1 << 22, 1 << 48)
    }

    /// Readies the cohorts of bucket `number` to go on.
    pub(super) fn control(&mut self, number: usize, cohorts: &mut Vec<Cohort>) -> Result<Going> {
        let stop = self.schedule.buckets[number].stop;
        let states = cohorts.iter().filter(|cohort| cohort.is_enumerated()).count();
        let ends_step = matches!(stop, Stop::Join(Join::Step, _)) && cohorts.iter().any(|cohort| cohort.unpruned);
        if let Stop::Join(..) = stop {
            self.count_round(number, cohorts, ends_step)?;
            if self.is_doomed(cohorts)? {
                return self.outgrown();
            }
        }
        self.log.note_states(states, ends_step);
        let most = if ends_step { self.plan.size } else { self.plan.size.saturating_mul(SLACK) };
        if states > most {
            if let Err(verdict) = self.prune(cohorts, most) {
                return Ok(Err(verdict));
            }
            // Pruned states branch again and again in a recursion, where particles would die out.
            if matches!(stop, Stop::Join(_, usize::MAX)) && !ends_step && !self.plan.best {
                self.prune(cohorts, self.plan.size).ok();
                cohorts.iter_mut().for_each(|cohort| cohort.rows = cohort.rows.max(1));
            }
        }
        if stop != Stop::Parted {
            if !self.plan.weighs_only && states < cohorts.len() && cohorts.iter().any(|cohort| cohort.unresampled) {
                self.resample(cohorts);
            }
            for cohort in cohorts.iter_mut() {
                (cohort.unresampled, cohort.unpruned) = (false, cohort.unpruned && !ends_step);
            }
        }
        if stop == Stop::Draw { self.ready_draws(number, cohorts) } else { Ok(Ok(())) }
    }

    fn count_round(&mut self, number: usize, cohorts: &mut Vec<Cohort>, ends_step: bool) -> Result<()> {
        let rounds = &mut self.schedule.buckets[number].rounds;
        let evidence = cohorts.iter().map(|cohort| cohort.odometer.visits()).max().unwrap_or(0);
        let is_quiet = std::mem::replace(&mut rounds.evidence, evidence) >= evidence && !ends_step;
        (rounds.total, rounds.quiet) = (rounds.total + 1, if is_quiet { rounds.quiet + 1 } else { 0 });
        if rounds.total == 1 {
            self.open_loops.push(number);
        }
        // Runs may leave only to die. With no evidence inside, all the weight that the loop loses has left it.
        let weight = || log_sum_exp(&log_weights_of(cohorts.iter()));
        if rounds.quiet == QUIET_ROUNDS / 8 {
            rounds.early = weight();
        } else if rounds.quiet >= QUIET_ROUNDS
            && rounds.left.log() == f64::NEG_INFINITY
            && weight() < rounds.early - 1.0
        {
            rounds.left.add(rounds.early);
        }
        let threshold = rounds.left.log() + NEGLIGIBLE.ln();
        if threshold > f64::NEG_INFINITY && (rounds.quiet > QUIET_ROUNDS || rounds.total > ALL_ROUNDS) {
            let mut log_weights = log_weights_of(cohorts.iter().filter(|cohort| cohort.is_enumerated()));
            if !log_weights.is_empty() && log_sum_exp(&log_weights) < threshold {
                weights::thin(&mut log_weights, threshold, &mut self.rng);
                reweigh_states(cohorts, log_weights);
                self.log.truncated = true;
            }
        }
        let is_long = rounds.total >= SCOUT_AFTER.0 || rounds.total * cohorts.len() as u64 >= SCOUT_AFTER.1;
        if is_long && rounds.total.is_power_of_two() && !rounds.can_end && !cohorts.is_empty() {
            self.schedule.buckets[number].rounds.can_end = self.scout(&cohorts[0])?;
        }
        Ok(())
    }

    /// Whether a copy of `cohort`, which is at a join, can end.
    fn scout(&self, cohort: &Cohort) -> Result<bool> {
        let mut machine = self.job.machine(&self.store, Default::default());
        machine.mode = self.mode;
        let run = cohort.block.as_ref().map_or(cohort.run, |block| in_row(&mut machine.cx.heap, block, 0, cohort.run));
        machine.thaw(run, cohort.odometer);
        forward::scout(&mut machine, &mut crate::random::stream(self.seed, &[self.barriers, u64::MAX]))
    }

    /// Leaves at most `budget` enumerated cohorts.
    pub(super) fn prune(&mut self, cohorts: &mut Vec<Cohort>, budget: usize) -> Going {
        if self.plan.strict {
            return Err(Verdict::Inexact("the states outgrow the budget"));
        }
        let mut log_weights = log_weights_of(cohorts.iter().filter(|cohort| cohort.is_enumerated()));
        if log_weights.len() <= budget {
            return Ok(());
        }
        let pruned = if self.plan.best {
            let least = *log_weights.clone().select_nth_unstable_by(budget - 1, |a, b| b.total_cmp(a)).1;
            let mut ties = budget - log_weights.iter().filter(|&&log_weight| log_weight > least).count();
            for log_weight in log_weights.iter_mut().filter(|log_weight| **log_weight <= least) {
                let stays = *log_weight == least && ties > 0;
                (*log_weight, ties) = if stays { (least, ties - 1) } else { (f64::NEG_INFINITY, ties) };
            }
            0.0
        } else {
            weights::prune(&mut log_weights, budget, &mut self.rng)
        };
        self.log.note_mixture(cohorts);
        self.log.mass_pruned = Some(pruned.max(self.log.mass_pruned.unwrap_or(0.0)));
        reweigh_states(cohorts, log_weights);
        Ok(())
    }

    /// Resamples the particles if their ESS is under half. Rows that died are made good, and rows that left are not.
    fn resample(&mut self, cohorts: &mut Vec<Cohort>) {
        let particles = || cohorts.iter().filter(|cohort| !cohort.is_enumerated());
        let rows: u64 = particles().map(|cohort| u64::from(cohort.rows)).sum();
        let target = (rows + self.dead_rows).min(u64::from(u32::MAX)) as usize;
        let mut weights = log_weights_of(particles());
        let scale = exponentiate(&mut weights);
        let ess = effective_size(weights.iter().zip(particles()).map(|(&weight, cohort)| (weight, cohort.ess())));
        self.log.note_ess(ess, target, self.plan.size);
        if ess >= target as f64 / 2.0 {
            return;
        }
        self.log.note_mixture(cohorts);
        (self.log.resampled, self.dead_rows) = (true, 0);
        let per_row = scale + (weights.iter().sum::<f64>() / target as f64).ln();
        let mut counts = systematic_counts(&weights, target, &mut self.rng);
        cohorts.retain_mut(|cohort| {
            let Some(count) = (!cohort.is_enumerated()).then(|| counts.next()).flatten() else { return true };
            (cohort.rows, cohort.log_weight) = (count as u32, per_row + (count as f64).ln());
            cohort.block.iter_mut().for_each(|block| block.is_due = true);
            count > 0
        });
    }

    /// Turns states into particles at a draw that is continuous or too wide, and merges the outcomes of the rest.
    fn ready_draws(&mut self, number: usize, cohorts: &mut Vec<Cohort>) -> Result<Going> {
        let mut heap = Heap::over(self.job.constants, &self.store);
        let support = |cohort: &Cohort| match cohort.next {
            Next::Draw(dist) if cohort.block.is_none() => dist::numbered(dist.extra()).support(&heap, dist),
            _ => Support::Finite(0),
        };
        let mut total = 0_u64;
        for cohort in cohorts.iter().filter(|cohort| cohort.is_enumerated()) {
            let support = support(cohort);
            self.log.truncated |= matches!(support, Support::Countable(_));
            total = total.saturating_add(size(support));
        }
        if total > 0 {
            self.fans.survey(cohorts);
            if cohorts.len() >= CROWD && self.fans.are_apart(cohorts) && !self.schedule.buckets[number].has_merged {
                let (pc, until) = (cohorts[0].run.frame_pc(), self.barriers + LONELY_BARRIERS);
                self.lonely_draws.push(LonelyDraw { pc, until });
            }
        }
        // Outcomes that merge at once cost far less than those that each run on.
        let cost =
            |cohort: &Cohort| size(support(cohort)).saturating_mul(16) / self.fans.sharers(cohort).clamp(1, 16) as u64;
        let states = || cohorts.iter().filter(|cohort| cohort.is_enumerated());
        let most = self.most_outcomes().saturating_mul(16);
        if total > self.most_outcomes() && states().map(cost).fold(0, u64::saturating_add) > most {
            let is_continuous = states().any(|cohort| size(support(cohort)) == u64::MAX);
            if self.plan.strict || self.plan.best {
                return Ok(Err(Verdict::Inexact(if is_continuous {
                    crate::infer::marginal::CONTINUOUS
                } else {
                    "a draw has too many outcomes"
                })));
            }
            let (log_total, share) = (log_sum_exp(&log_weights_of(states())), most / states().count() as u64);
            for cohort in cohorts.iter_mut().filter(|cohort| cohort.is_enumerated() && cost(cohort) > share) {
                cohort.rows = ((cohort.log_weight - log_total).exp() * self.plan.size as f64).ceil().max(1.0) as u32;
            }
            let rows: usize = cohorts.iter().map(|cohort| cohort.rows as usize).sum();
            if is_continuous && rows.saturating_mul(BYTES_PER_ROW) > self.job.options.limits.max_memory {
                return self.outgrown();
            }
            self.log.sampled = true;
            self.fans.survey(cohorts);
        }
        let room = self.room() as u64;
        if total > room && cohorts.iter().any(|cohort| cohort.is_enumerated() && size(support(cohort)) > room) {
            return self.outgrown();
        }
        if cohorts.iter().any(|cohort| cohort.rows as usize > BLOCK_ROWS) {
            let is_large = |cohort: &Cohort| cohort.rows as usize > BLOCK_ROWS && size(support(cohort)) == u64::MAX;
            *cohorts = cohorts
                .drain(..)
                .flat_map(|cohort| if is_large(&cohort) { cut_up(&cohort) } else { vec![cohort] })
                .collect();
        }
        if total > 0 && !self.plan.best {
            self.fans.spread(&mut heap, &mut self.trellis, cohorts);
        }
        Ok(Ok(()))
    }
}

/// The number of outcomes, or the most that there can be for a continuous distribution.
fn size(support: Support) -> u64 {
    support.count().map_or(u64::MAX, |size| size.min(u64::MAX - 1))
}

/// The rows of `cohort`, in parts of a block's length.
fn cut_up(cohort: &Cohort) -> Vec<Cohort> {
    let part = |start: u32| (cohort.rows - start).min(BLOCK_ROWS as u32);
    let share = |rows: u32| cohort.log_weight + (f64::from(rows) / f64::from(cohort.rows)).ln();
    (0..cohort.rows).step_by(BLOCK_ROWS).map(part).map(|rows| cohort.part(rows, share(rows))).collect()
}

fn log_weights_of<'a>(cohorts: impl Iterator<Item = &'a Cohort>) -> Vec<f64> {
    cohorts.map(|cohort| cohort.log_weight).collect()
}

/// Gives the enumerated cohorts new weights, and drops those left with none.
fn reweigh_states(cohorts: &mut Vec<Cohort>, log_weights: Vec<f64>) {
    let states = cohorts.iter_mut().filter(|cohort| cohort.is_enumerated());
    states.zip(log_weights).for_each(|(cohort, log_weight)| cohort.log_weight = log_weight);
    cohorts.retain(|cohort| cohort.log_weight > f64::NEG_INFINITY);
}
