//! The marginal filter for large populations: each step is evaluated once for all the states, on `unions`.
//!
//! It takes the states over from the machine, and carries them from merge to merge as keys (`states`), a `round` at a time.
//! A round changes nothing until it has succeeded. So if it meets a fault or something that it cannot do, or costs more than
//! the machine would, the states go back as they were, and the machine carries on.

mod keys;
mod predictions;
mod round;
mod states;
mod successors;
mod thrift;

use self::round::{Merged, Round};
pub use self::states::PackedStates;
use self::states::{Waiting, add_runs};
use self::successors::Buffers;
pub use self::thrift::Thrift;
use self::thrift::WORK_PER_HAND_OVER;
use super::prune::{Budget, Pruned};
use super::state::State;
use super::tails::Endurance;
use crate::infer::forward;
use crate::infer::history::{Goal, NO_HISTORY, Node};
use crate::infer::population::{Excess, Failure, Listener, PROBE_AFTER_ROUNDS, PROBE_RETRIES, Population, Run};
use crate::library::Stream;
use crate::math::Scaled;
use crate::random;
use crate::shortcut::Shortcut;
use crate::unions::{Arenas, Attempt, Decoder, GiveUp, Terms, Unions, Weights};
use crate::vm::{Evidence, Stop};

#[derive(Default)]
pub struct Batch {
    pub thrift: Thrift,
    endurance: Endurance,
    /// Whether a run that went ahead alone has shown that the program can end.
    can_end: bool,
    pub arenas: Arenas,
    /// How often the store had been collected when those were last used.
    collections: u64,
    buffers: Buffers,
    /// Whether the states may stay packed once they wait for the next row of a feed, and those that have.
    may_hold: bool,
    held: Option<PackedStates>,
}

/// Only the machine gives a draw its fixed value.
fn has_passed_fixed(population: &Population<State>, states: &[Run<State>]) -> bool {
    let heap = population.heap();
    let mut runs = states.iter().chain(population.schedule.runs());
    runs.all(|run| population.job.fixed.are_past(&heap, heap.counts_of(run.frozen)))
}

impl Batch {
    /// Readies it for a row of a feed, and gives the states that it has held since the last.
    pub fn begin_row(&mut self, may_hold: bool) -> Option<PackedStates> {
        self.may_hold = may_hold;
        // The loop over a stream ends with its rows, and so is never one to cut.
        self.endurance = Endurance::default();
        self.held.take()
    }

    /// Takes the `packed` states that it has held on through their row, as far as it can.
    pub fn take_row(
        &mut self,
        population: &mut Population<State>,
        mut packed: PackedStates,
        budget: &mut Budget,
        listener: &mut Option<Listener>,
    ) -> Result<(), Failure> {
        packed.pass_wait();
        self.go_on(population, packed, budget, listener)
    }

    /// Whether it is to be tried on `states`, which have just been taken from the schedule.
    pub fn is_due(&self, population: &Population<State>, states: &[Run<State>]) -> bool {
        let job = population.job;
        self.thrift.is_due(job, states.len(), population.progress.steady_work)
            && job.allows(Shortcut::Unions)
            && !population.mode.agent
            && population.mode.evidence == Evidence::All
            && job.cut.is_none()
            && (job.fixed.values.is_empty() || has_passed_fixed(population, states))
            && !self.endurance.may_be_cut()
            // What a run prints or stores is its own.
            && !job.code.program.functions.iter().any(|function| function.effects.writes)
            && states.iter().chain(population.schedule.runs()).all(|state| state.members.is_clear_of_cuts())
    }

    /// Takes the `states` of `bucket`, and all that wait, as far as it can. Any that it has not moved are still in `states`.
    pub fn advance(
        &mut self,
        population: &mut Population<State>,
        (bucket, states): (usize, &mut Vec<Run<State>>),
        budget: &mut Budget,
        listener: &mut Option<Listener>,
    ) -> Result<(), Failure> {
        let others = population.schedule.close_all(&mut population.history.trellis);
        let stop = |bucket: usize| population.schedule.buckets[bucket].stop;
        let mut waiting: Waiting = vec![(stop(bucket), std::mem::take(states))];
        let buckets: Vec<usize> = others.iter().map(|other| other.0).collect();
        waiting.extend(others.into_iter().map(|(bucket, runs)| (stop(bucket), runs)));
        let runs = || waiting.iter().flat_map(|own| &own.1);
        let weights = runs().map(|run| Scaled::of_log(run.log_weight)).collect();
        let nodes: Vec<Node> = runs().map(|run| run.node).collect();
        self.thrift.start(population.job, nodes.len());
        let Ok(merged) = self.round(population, budget, weights, &nodes, |unions| add_runs(unions, &waiting)) else {
            *states = waiting.remove(0).1;
            for (bucket, (_, runs)) in buckets.into_iter().zip(waiting) {
                runs.into_iter().for_each(|run| population.put_back(bucket, run));
            }
            return Ok(());
        };
        drop(waiting);
        population.job.shortcuts.note(Shortcut::Unions);
        population.schedule.forget_loops();
        let packed = self.commit(population, merged, listener)?;
        self.go_on(population, packed, budget, listener)
    }

    /// Takes round after round, until the states have all ended, are held for a row, or have gone back to the machine.
    fn go_on(
        &mut self,
        population: &mut Population<State>,
        mut packed: PackedStates,
        budget: &mut Budget,
        listener: &mut Option<Listener>,
    ) -> Result<(), Failure> {
        loop {
            if !packed.weights.is_empty() {
                budget.allowance.note_progress(packed.threads[0].counters);
                budget.check_work(population)?;
            }
            let must_stop = packed.weights.is_empty()
                || self.endurance.may_be_cut()
                || population.mode.evidence != Evidence::All
                || population.job.watcher.should_stop();
            if !must_stop && packed.threads[0].stop == Some(Stop::Await) {
                let may_wait = population.feed.is_none() || self.may_hold;
                if !may_wait || !packed.report(population, listener)? {
                    self.thrift.note_hand_over(packed.weights.len(), population.progress.steady_work);
                    return Ok(packed.hand_over(population, |_| true)?);
                }
                if let Some(feed) = &mut population.feed {
                    feed.held = Some(packed.weights.iter().copied().sum::<Scaled>().ln());
                    self.held = Some(packed);
                    return Ok(());
                }
                population.job.server.stream().map_or(Ok(()), Stream::fetch)?;
                self.endurance = Endurance::default();
                packed.pass_wait();
            }
            let next = match must_stop {
                true => Err(GiveUp),
                false => self
                    .round(population, budget, packed.weights.clone(), &packed.nodes, |unions| packed.unpack(unions)),
            };
            packed = match next {
                Ok(merged) => self.commit(population, merged, listener)?,
                Err(GiveUp)
                    if !must_stop
                        && budget.work_left(population) / WORK_PER_HAND_OVER < packed.weights.len() as u64 =>
                {
                    return Err(Failure::TooLarge(Excess::Work));
                }
                Err(GiveUp) => return Ok(packed.hand_over(population, |_| true)?),
            };
        }
    }

    /// `start` gives the evaluation its threads.
    fn round(
        &mut self,
        population: &mut Population<State>,
        budget: &mut Budget,
        weights: Vec<Scaled>,
        nodes: &[Node],
        start: impl FnOnce(&mut Unions) -> Attempt<()>,
    ) -> Attempt<Merged> {
        let (job, goal, states) = (population.job, population.history.goal, weights.len());
        let work_left = budget.work_left(population);
        let terms = Terms {
            is_filtering: goal == Goal::Filtering,
            keeps_draws: goal == Goal::BestRun,
            most_work: self.thrift.allowance(job, states).min(work_left),
            most_bytes: (job.options.limits.max_memory / 4).min(budget.allowance.bytes_for(work_left) / 2),
        };
        if std::mem::replace(&mut self.collections, population.memory.collections) != self.collections {
            self.arenas.forget_frames();
        }
        let (merged, work) = population.with_machine(|machine, _, _| {
            let mut unions = Unions::new(machine, std::mem::take(&mut self.arenas), Weights::of(weights), terms);
            let merged = start(&mut unions).and_then(|()| {
                Round { unions: &mut unions, job, goal, nodes, budget, buffers: &mut self.buffers }.run()
            });
            let work = unions.work();
            self.arenas = unions.into_arenas();
            (merged, work)
        });
        budget.other_work += work;
        population.progress.work_on_unions += work;
        match merged {
            Ok(_) => self.thrift.note_round(states, work),
            Err(GiveUp) => self.thrift.note_failure(states, work, population.progress.steady_work),
        }
        merged
    }

    /// Takes what a round has come to into the population, and gives the states that go on.
    fn commit(
        &mut self,
        population: &mut Population<State>,
        merged: Merged,
        listener: &mut Option<Listener>,
    ) -> Result<PackedStates, Failure> {
        let Merged { posted, mut states, edges, mut predictions, ends_step, count, pruned, has_deaths } = merged;
        let stop = states.threads[0].stop;
        population.diagnostics.states.note(if stop.is_some() { count } else { 0 }, ends_step);
        if pruned == Pruned::TooMany {
            return Err(Failure::TooLarge(Excess::States));
        }
        pruned.note(&mut population.diagnostics);
        population.progress.advances += 1;
        population.memory.intern(posted, (&mut states, &mut predictions));

        states.nodes = vec![NO_HISTORY; states.weights.len()];
        if let Some(edges) = edges {
            let transitions = predictions.pop().unwrap_or_default().on(edges, population)?;
            states.nodes = population.history.trellis.add_transitions(transitions, states.weights.len());
        }
        predictions.into_iter().try_for_each(|lot| lot.tally(population))?;
        states.hand_over(population, |thread| thread.stop.is_none())?;

        if let Some(Stop::Join(..)) = stop {
            self.endurance.note_round(ends_step, has_deaths || states.threads.len() > 1);
            self.probe(population, &states)?;
        }
        if ends_step && listener.is_some() {
            population.job.watcher.advance(1, None, "steps");
            states.report(population, listener)?;
        }
        population.collect(&mut states)?;
        population.check_memory()?;
        Ok(states)
    }

    /// All the states would take far too long to reach the limit on steps, so one of a long loop goes ahead.
    fn probe(&mut self, population: &mut Population<State>, states: &PackedStates) -> Result<(), Failure> {
        let advances = population.progress.advances;
        let is_due =
            !self.can_end && self.endurance.rounds >= PROBE_AFTER_ROUNDS && self.endurance.rounds.is_power_of_two();
        let Some(leader) = is_due.then(|| states.leader()).flatten() else { return Ok(()) };
        let mut rng = random::stream(population.progress.seed, &[advances, random::PILOT]);
        self.can_end = population.with_machine(|machine, _, _| {
            let run = states.run(machine, &mut Decoder::new(&states.layout), leader)?;
            machine.thaw(run.frozen, run.counters);
            forward::probe_termination(machine, PROBE_RETRIES, &mut rng)
        })?;
        Ok(())
    }
}
