//! The marginal filter's loop: expand the states, merge their successors, and prune those to the budget.

use super::allowance::Allowance;
use super::batch::Batch;
use super::delay::Delay;
use super::expand::{Expansion, NonMergingSites};
use super::few_states::{FewStates, Taken};
use super::forecast::{Forecast, room};
use super::prune::{Budget, Overflow, SLACK};
use super::state::State;
use super::sum_product::SumProduct;
use super::tails::Tails;
use crate::answer::Warning;
use crate::compile::Join;
use crate::dist::{self, Support};
use crate::infer::history::Goal;
use crate::infer::job::{Job, Report};
use crate::infer::population::{Excess, Failure, Listener, Next, Population, Run, Stop, WORK_PER_BRANCH, WORK_PER_RUN};
use crate::random;
use crate::shortcut::Shortcut;

/// A sweep that has lost every run is made again with deeper tails only while it has done less work than this.
pub const MOST_WORK_FOR_NO_RUN: u64 = 1 << 26;

pub struct Filter<'a> {
    pub population: Population<'a, State>,
    pub budget: Budget,
    pub tails: Tails,
    forecast: Forecast,
    /// The shortcuts.
    pub batch: Batch,
    pub delay: Delay,
    non_merging_sites: NonMergingSites,
    sum_product: SumProduct,
    few_states: FewStates,
}

impl<'a> Filter<'a> {
    /// Runs from `first` until every state has ended. If it fails as too large, the states are all in the schedule.
    pub fn sweep(&mut self, first: Run<State>, seed: u64, listener: &mut Option<Listener>) -> Result<(), Failure> {
        self.restart(seed);
        self.go_on(vec![first], listener)
    }

    /// As [`Filter::sweep`], from `states` that are all there are. With a feed, it goes as far as the next row.
    pub fn go_on(&mut self, mut states: Vec<Run<State>>, listener: &mut Option<Listener>) -> Result<(), Failure> {
        loop {
            self.expand(&mut states)?;
            self.delay.check(&mut self.population)?;
            // Merging: the successors that wait at the next place, with the weights of equal ones summed.
            let Some(bucket) = self.population.next(&mut states, listener)? else { return Ok(()) };
            let mut outcome = self.prune(bucket, &mut states);
            if outcome.is_ok() && self.is_plain() && self.batch.is_due(&self.population, &states) {
                self.batch.advance(&mut self.population, (bucket, &mut states), &mut self.budget, listener)?;
                if self.population.is_held() {
                    return Ok(());
                }
            }
            outcome = outcome.and_then(|()| self.sum_over_draws(bucket, &mut states));
            if outcome.is_err() {
                states.into_iter().for_each(|state| self.population.put_back(bucket, state));
                return outcome;
            }
            if let Some(listener) = listener.as_mut().filter(|_| self.tails.may_deepen()) {
                listener.is_provisional = true;
            }
        }
    }

    /// Whether the states are clear of cuts, hold no beliefs and are no particles, as the shortcuts for many or few need.
    fn is_plain(&self) -> bool {
        !self.tails.has_cut && !self.delay.has_delayed() && !self.delay.has_sampled
    }

    /// Follows each state through every outcome of its draws, as far as the next place where it may meet others.
    fn expand(&mut self, states: &mut Vec<Run<State>>) -> Result<(), Failure> {
        let population = &mut self.population;
        let expansion = Expansion {
            most_outcomes: (most_outcomes(self.budget.states) / states.len().max(1) as u64)
                .min(room(population.job) as u64),
            is_alone: states.len() == 1 && population.schedule.waiting().is_empty(),
            non_merging_sites: self.non_merging_sites.at(population.progress.advances),
            has_just_decided: population.mode.decided.is_some() && population.progress.advances == 0,
            tails: &self.tails,
            delay: &self.delay,
        };
        let most = self.budget.states.saturating_mul(SLACK);
        let (count, work) = (states.len(), population.progress.steady_work);
        population.advance(states, &expansion, |population, _| {
            self.budget.check_work(population)?;
            // A bucket may not outgrow its bound by far while it fills.
            let is_crowded = |&bucket: &usize| population.schedule.buckets[bucket].merger.runs().len() / 2 > most;
            let Some(bucket) = population.schedule.waiting().iter().copied().find(is_crowded) else { return Ok(()) };
            let mut states = Vec::new();
            population.schedule.close(bucket, &mut population.history.trellis, &mut states);
            self.budget.prune_runs(population, &mut states, most)?;
            states.into_iter().for_each(|state| population.put_back(bucket, state));
            Ok(())
        })?;
        self.batch.thrift.note_machine(count, population.progress.steady_work - work);
        Ok(())
    }

    /// Keeps the states of `bucket` to the budget if they have ended a step, and to a multiple of it anywhere else.
    fn prune(&mut self, bucket: usize, states: &mut Vec<Run<State>>) -> Result<(), Failure> {
        let population = &mut self.population;
        states.first().inspect(|state| self.budget.allowance.note_progress(state.counters));
        self.budget.check_work(population)?;
        let stop = population.schedule.buckets[bucket].stop;
        self.delay.review(population, (stop, states), &mut self.budget)?;
        let ends_step = matches!(stop, Stop::Join(Join::Step, _)) && states.iter().any(|state| state.has_observed);
        if let Stop::Join(..) = stop {
            self.tails.cut_loop(population, bucket, states, ends_step, &mut self.budget.rng);
            self.forecast.check(population, states, self.budget.states)?;
        }
        population.diagnostics.states.note(states.len(), ends_step);
        if ends_step {
            states.iter_mut().for_each(|state| state.has_observed = false);
            return self.budget.prune_runs(population, states, self.budget.states);
        }
        let most = self.budget.states.saturating_mul(SLACK);
        // Pruned states would branch again and again in a recursion, where particles die out.
        let is_recursion = matches!(stop, Stop::Join(_, usize::MAX)) && population.history.goal != Goal::BestRun;
        if is_recursion && states.len() > most && !self.delay.has_delayed() {
            self.budget.prune_runs(population, states, self.budget.states)?;
            return Err(Failure::TooLarge(Excess::States));
        }
        self.budget.prune_runs(population, states, most)
    }

    /// If the states wait at draws that can be enumerated, merges their outcomes before each is followed.
    fn sum_over_draws(&mut self, bucket: usize, states: &mut Vec<Run<State>>) -> Result<(), Failure> {
        if self.population.schedule.buckets[bucket].stop != Stop::Draw
            || states.is_empty()
            || self.delay.log_particle.is_some()
        {
            return Ok(());
        }
        self.sum_product.survey(states);
        let outcome = self.check_outcomes(states);
        let population = &mut self.population;
        if let Err(Failure::TooLarge(excess)) = outcome {
            return self.delay.sample(population, states, &mut self.budget, excess);
        }
        if self.sum_product.are_apart(states) {
            let has_merged = population.schedule.buckets[bucket].has_merged;
            self.non_merging_sites.note(states, has_merged, population.progress.advances);
        } else if population.job.allows(Shortcut::SumProduct) && !self.delay.has_delayed() {
            self.sum_product.sum(population, states);
        }
        Ok(())
    }

    fn check_outcomes(&mut self, states: &[Run<State>]) -> Result<(), Failure> {
        let heap = self.population.heap();
        let (mut cost, mut widest, mut is_endless) = (0_u64, 0, false);
        for state in states {
            let Next::Draw(dist) = state.next else { continue };
            let support = dist::family_of(dist).support(&heap, dist);
            let outcomes = self.tails.count(support).ok_or(Failure::TooLarge(Excess::Continuous))?;
            is_endless |= matches!(support, Support::Countable(_));
            widest = widest.max(outcomes);
            cost = cost.saturating_add(outcomes);
        }
        // Outcomes that merge at once cost far less than those that each run on.
        let shared = |state: &Run<State>| match state.next {
            Next::Draw(dist) => {
                let outcomes = self.tails.count(dist::family_of(dist).support(&heap, dist)).unwrap_or(0);
                outcomes / self.sum_product.sharers(state).clamp(1, 16) as u64
            }
            _ => 0,
        };
        let most = most_outcomes(self.budget.states);
        let affordable = self.budget.work_left(&self.population) / (WORK_PER_RUN + WORK_PER_BRANCH);
        if cost > most.min(affordable) {
            match states.iter().map(shared).fold(0, u64::saturating_add) {
                cost if cost > most => return Err(Failure::TooLarge(Excess::Outcomes)),
                cost if cost > affordable => return Err(Failure::TooLarge(Excess::Work)),
                _ => {}
            }
        }
        if widest > room(self.population.job) as u64 {
            return Err(Failure::TooLarge(Excess::Memory));
        }
        self.tails.has_cut |= is_endless;
        self.population.diagnostics.is_truncated |= is_endless;
        Ok(())
    }

    pub fn new(job: &'a Job<'a>, goal: Goal, budget: usize, overflow: Overflow) -> Filter<'a> {
        Filter {
            population: Population::new(job, goal),
            budget: Budget {
                states: budget,
                allowance: Allowance::UNLIMITED,
                other_work: 0,
                overflow,
                rng: random::stream(0, &[]),
            },
            batch: Batch::default(),
            tails: Tails::default(),
            forecast: Forecast::new(job),
            delay: Delay::new(job),
            non_merging_sites: NonMergingSites::default(),
            sum_product: SumProduct::default(),
            few_states: FewStates::default(),
        }
    }

    /// Takes the states that wait through the `row` of a stream that they have just been shown.
    ///
    /// If it `may_hold` them, a shortcut that has taken them through keeps them for the next row.
    pub fn take_row(&mut self, row: u64, may_hold: bool, report: &mut Report) -> Result<(), Failure> {
        // It forgets where runs have not merged, so that a filter which is restarted here sums in the same order.
        self.non_merging_sites = NonMergingSites::default();
        self.tails.begin_row();
        let was_held = self.population.feed().held.take().is_some();
        let packed = self.batch.begin_row(may_hold).filter(|_| was_held);
        let mut states = self.population.take_waiting();
        let are_few = packed.is_none()
            && (was_held || self.is_plain() && FewStates::applies(&self.population, &states, self.budget.states));
        if !was_held {
            self.few_states.hold(if are_few { &states } else { &[] });
        }
        if are_few {
            states = match self.few_states.take_row(&mut self.population, may_hold, report)? {
                Taken::Not => {
                    // Whatever comes of this row, no earlier one need then be taken again.
                    self.population.feed().waiting = self.few_states.release(&mut self.population);
                    if was_held {
                        let tuning = self.batch.thrift.tuning(self.population.progress.steady_work);
                        self.population.take_snapshot(row - 1, true, tuning);
                    }
                    self.population.take_waiting()
                }
                Taken::Scheduled => Vec::new(),
                Taken::Held => {
                    self.population.feed().held = Some(self.few_states.log_weight());
                    return Ok(());
                }
            };
        }
        let listener = &mut Some(Listener { report, is_provisional: true });
        if let Some(packed) = packed {
            self.batch.take_row(&mut self.population, packed, &mut self.budget, listener)?;
        }
        if self.population.is_held() { Ok(()) } else { self.go_on(states, listener) }
    }

    /// Has the population take back the states if they are held and few, and says whether it did.
    pub fn release_few_states(&mut self) -> bool {
        let are_held = self.population.is_held() && !self.few_states.is_empty();
        if are_held {
            let states = self.few_states.release(&mut self.population);
            let feed = self.population.feed();
            (feed.waiting, feed.held) = (states, None);
        }
        are_held
    }

    /// A filter with a smaller `budget`, whose states are a sample of those that wait for a row here.
    pub fn sampled(&self, budget: usize, seed: u64) -> Filter<'a> {
        let mut filter = Filter::new(self.population.job, self.population.history.goal, budget, Overflow::Prune);
        filter.restart(seed);
        filter.delay = self.delay.for_sample(budget);
        let mut states = self.population.waiting().to_vec();
        // It fails only where it is to give up.
        _ = filter.budget.prune_runs(&mut filter.population, &mut states, budget);
        filter.population.adopt(&self.population, states);
        filter
    }

    pub fn restart(&mut self, seed: u64) {
        self.budget.other_work += self.population.progress.steady_work;
        self.population.restart(seed);
        self.delay.restart();
        self.budget.rng = random::stream(seed, &[]);
        self.non_merging_sites = NonMergingSites::default();
        self.batch = Batch::default();
        self.tails.restart();
    }

    /// Sweeps the whole query, and again with deeper tails for as long as the evidence pulls the posterior to a cut.
    pub fn run(&mut self, report: &mut Report) -> Result<(), Failure> {
        let (job, overflow) = (self.population.job, self.budget.overflow);
        let mut had_no_run = false;
        loop {
            let listener = Listener { report, is_provisional: self.budget.overflow == Overflow::GiveUp };
            match self.sweep(Run::at_start(State::default()), job.options.seed, &mut Some(listener)) {
                // The evidence is then as good as impossible.
                Err(Failure::TooLarge(excess)) if had_no_run && excess != Excess::Work => {
                    self.population.restart(job.options.seed);
                    self.population.diagnostics.is_truncated = true;
                    return Ok(());
                }
                // Particles are about to take over, and would never get beyond the cut.
                Err(Failure::TooLarge(Excess::Continuous))
                    if self.tails.may_deepen() && self.tails.matter_so_far(&self.population) =>
                {
                    self.tails.deepen();
                    report.start_again();
                    continue;
                }
                // A belief may overflow far out in a tail, as that about a polynomial of degree 200 does.
                Err(Failure::TooLarge(Excess::Beliefs | Excess::Continuous))
                    if self.delay.has_delayed() && self.tails.try_shallow() =>
                {
                    report.start_again();
                    continue;
                }
                outcome => outcome?,
            }
            had_no_run = self.population.log_evidence() == f64::NEG_INFINITY;
            if report.answer.interrupted || !had_no_run && !self.tails.matter(&self.population) {
                return Ok(());
            }
            if !self.tails.may_deepen() || had_no_run && self.population.work > MOST_WORK_FOR_NO_RUN {
                report.warn(Warning::Truncated);
                return Ok(());
            }
            self.budget.overflow = if had_no_run { Overflow::GiveUp } else { overflow };
            self.tails.deepen();
            report.start_again();
        }
    }
}

/// The most outcomes that the states of one bucket may have together.
fn most_outcomes(budget: usize) -> u64 {
    (budget as u64).saturating_mul(64).clamp(1 << 22, 1 << 48)
}
