//! Expanding: following one state through every outcome of its draws, as far as the next place where it may meet others.

use super::delay::Delay;
use super::state::{BeliefScratch, State};
use super::tails::Tails;
use crate::belief::{self, Beliefs};
use crate::compile::Join;
use crate::dist::{self, Outcome, Support};
use crate::fault::{Fault, Result};
use crate::infer::forward::{self, outcomes_of};
use crate::infer::history::Goal;
use crate::infer::population::{Advance, Run, Stop, Worker};
use crate::shortcut::Shortcut;
use crate::value::{Tag, Value};
use crate::vm::{Pause, Resume};

/// If this many states wait at a draw and none merge, none waits there for the next so many buckets.
const CROWD: usize = 256;
const BUCKETS_WITHOUT_WAIT: u64 = 48;

/// What the workers know while they expand one bucket.
pub struct Expansion<'e> {
    /// The most outcomes that one state may follow without waiting for the others.
    pub most_outcomes: u64,
    /// Whether one state is all there is, so that it has none to wait for.
    pub is_alone: bool,
    pub non_merging_sites: &'e [(usize, u64)],
    /// Whether the state is an agent's that has just been given its action.
    pub has_just_decided: bool,
    pub tails: &'e Tails,
    pub delay: &'e Delay,
}

/// What a state has done since it last waited. Each draw that it makes without waiting multiplies the states unseen.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Since {
    Nothing,
    OneDraw,
    TwoDraws,
}

/// The draws at which no states have merged lately, each with the bucket until which none is to wait there.
#[derive(Default)]
pub struct NonMergingSites(Vec<(usize, u64)>);

impl Advance<State> for Expansion<'_> {
    fn advance(&self, worker: &mut Worker<State>, scratch: &mut BeliefScratch, mut state: Run<State>) -> Result<()> {
        let holds_beliefs = self.delay.has_delayed() && belief::is_held(&worker.machine.cx.heap, state.frozen);
        match worker.resume(&mut state)? {
            dist if holds_beliefs || self.delay.log_particle.is_some() => {
                self.resume_beliefs(worker, &mut scratch.0, state, dist)
            }
            Some(dist) => self.enumerate(worker, &state, dist, Since::OneDraw),
            None => self.follow(worker, state, Since::Nothing),
        }
    }
}

impl Expansion<'_> {
    /// Goes on with the machine's run, which is that of `state`.
    fn follow(&self, worker: &mut Worker<State>, mut state: Run<State>, since: Since) -> Result<()> {
        worker.machine.mode.joins = Some(Join::Quiet);
        // An agent's runs mostly come to a decision just after a join, and merge there.
        let mut passes_join = self.has_just_decided && worker.job.allows(Shortcut::RunAhead);
        loop {
            let pause = worker.machine.run()?;
            if matches!(pause, Pause::Join { .. }) && std::mem::take(&mut passes_join) {
                continue;
            }
            worker.weigh(&mut state);
            match pause {
                Pause::Draw(dist) => match checked_support(worker, dist)? {
                    Support::Finite(1) => {
                        let value = forward::draw(&mut worker.machine, dist, &mut worker.rng);
                        worker.machine.give(value);
                        continue;
                    }
                    Support::Interval(..) | Support::Simplex | Support::Vectors | Support::Other
                        if self.delay.is_on && Beliefs::may_delay(&worker.machine.cx.heap, dist) =>
                    {
                        return self.begin_beliefs(worker, state, dist, since != Since::Nothing);
                    }
                    support => return self.draw(worker, state, dist, support, since),
                },
                Pause::Join { join, place } => worker.park(state, Stop::Join(join, place), None, None),
                Pause::Await => worker.park(state, Stop::Await, None, None),
                Pause::Dead(death) => worker.note_death(0, death),
                Pause::Done(_) if worker.machine.mode.agent => end_step(worker, state, None),
                Pause::Done(value) => worker.finish(state, value),
                Pause::Decide { seen, options } => end_step(worker, state, Some([seen, options])),
                Pause::Symbolic => unreachable!("a state holds no symbolic value"),
            }
            return Ok(());
        }
    }

    /// Has `state` wait at its draw, to merge with others first, unless following the outcomes at once costs less.
    #[inline]
    fn draw(
        &self,
        worker: &mut Worker<State>,
        state: Run<State>,
        dist: Value,
        support: Support,
        since: Since,
    ) -> Result<()> {
        let is_narrow = matches!(support, Support::Finite(size) if size <= self.most_outcomes);
        if is_narrow && since != Since::TwoDraws && worker.job.allows(Shortcut::RunAhead) {
            let pc = worker.machine.pc();
            if since == Since::Nothing && (self.is_alone || self.non_merging_sites.iter().any(|draw| draw.0 == pc)) {
                worker.job.shortcuts.note(Shortcut::RunAhead);
                return self.enumerate(worker, &state, dist, Since::OneDraw);
            }
            // Waiting would intern every outcome that is still in the nursery, and most are about to fail an `observe`.
            if dist.is_young() && worker.machine.cx.heap.cells(dist).iter().any(|cell| cell.is_young()) {
                let outcomes = outcomes_of(&mut worker.machine.cx.heap, dist, worker.goal == Goal::BestRun);
                if outcomes.iter().any(|outcome| outcome.value.is_young()) {
                    worker.job.shortcuts.note(Shortcut::RunAhead);
                    return self.follow_each(worker, &state, &outcomes, [false; 2], Since::TwoDraws);
                }
            }
        }
        worker.park(state, Stop::Draw, Some(dist), None);
        Ok(())
    }

    fn enumerate(&self, worker: &mut Worker<State>, state: &Run<State>, dist: Value, since: Since) -> Result<()> {
        let heap = &mut worker.machine.cx.heap;
        let mut outcomes = outcomes_of(heap, dist, worker.goal == Goal::BestRun);
        let are_cut = self.tails.extend(heap, dist, &mut outcomes)?;
        self.follow_each(worker, state, &outcomes, are_cut, since)
    }

    /// `are_cut` says whether the first and the last of the `outcomes` lie at the edge of a cut.
    fn follow_each(
        &self,
        worker: &mut Worker<State>,
        state: &Run<State>,
        outcomes: &[Outcome],
        are_cut: [bool; 2],
        since: Since,
    ) -> Result<()> {
        worker.branch(Resume::Across, outcomes.iter().enumerate(), |worker, (number, outcome)| {
            let is_at_cut = are_cut[0] && number == 0 || are_cut[1] && number == outcomes.len() - 1;
            let members = if is_at_cut { State::AT_CUT } else { state.members };
            let successor = state.with(members, state.log_weight + outcome.log_probability);
            worker.machine.give(outcome.value);
            self.follow(worker, successor, since)
        })
    }
}

#[inline]
fn checked_support(worker: &Worker<State>, dist: Value) -> Result<Support> {
    let machine = &worker.machine;
    let support = dist::family_of(dist).support(&machine.cx.heap, dist);
    if machine.mode.agent && !matches!(support, Support::Finite(_)) {
        let shown = machine.cx.heap.describe(dist);
        let fault = Fault::new(format!("a draw inside an agent needs a finite support, but this is from {shown}"));
        return Err(machine.blame(fault.help("use a `categorical` over a few values, or `linear-agent`")));
    }
    Ok(support)
}

/// Ends a step of an agent, whose value is `[run seen options features]`. The first three are nil if it has ended too.
fn end_step(worker: &mut Worker<State>, state: Run<State>, decision: Option<[Value; 2]>) {
    // The features of a step are no part of the run that goes on.
    let features = std::mem::replace(&mut worker.machine.cx.state.counts, Value::EMPTY_MAP);
    let run = decision.map_or(Value::NIL, |_| worker.machine.freeze(Resume::Across));
    let [seen, options] = decision.unwrap_or_default();
    let ending = worker.machine.cx.heap.alloc(Tag::Node, &[run, seen, options, features]);
    worker.finish(state, ending);
}

impl NonMergingSites {
    pub fn at(&mut self, bucket: u64) -> &[(usize, u64)] {
        self.0.retain(|draw| draw.1 > bucket);
        &self.0
    }

    /// Takes in `states` that wait at one draw, and all differ in more than its distribution.
    pub fn note(&mut self, states: &[Run<State>], has_merged: bool, bucket: u64) {
        if states.len() >= CROWD && !has_merged {
            self.0.push((states[0].frozen.frame_pc(), bucket + BUCKETS_WITHOUT_WAIT));
        }
    }
}
