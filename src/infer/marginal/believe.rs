//! Expanding a state that holds beliefs, or that is to be sampled.

use std::mem::take;

use super::expand::Expansion;
use super::state::State;
use super::survey::Survey;
use crate::belief::{Beliefs, Terms};
use crate::compile::Join;
use crate::dist::{self, Support};
use crate::fault::Result;
use crate::infer::forward::{self, outcomes_of};
use crate::infer::history::{Goal, RESULT};
use crate::infer::population::{Run, Stop, Worker};
use crate::math::{exp, ln};
use crate::value::Value;
use crate::vm::{Pause, Resume};

/// A state that has none to wait for goes round so many times between two waits, and once more for each live number.
const LONE_ROUNDS: usize = 24;
/// Among particles, a draw with more outcomes than this is sampled.
const FEW_OUTCOMES: u64 = 8;

/// What a state may do at its next draw, or at a look.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Leave {
    /// It has waited at the draw, so it follows every outcome.
    Waited,
    /// It follows the outcomes if they are few enough.
    Free,
    /// It has followed those of another draw, so it waits.
    Spent,
    /// It turns into so many particles.
    Particles(usize),
    /// It is a particle, and draws.
    Particle,
}

impl Expansion<'_> {
    /// Expands `state`, which the machine has just taken up, and which waits at `dist` if there is one.
    pub(super) fn resume_beliefs(
        &self,
        worker: &mut Worker<State>,
        beliefs: &mut Beliefs,
        state: Run<State>,
        dist: Option<Value>,
    ) -> Result<()> {
        let leave = match self.delay.log_particle {
            Some(log_particle) => Leave::Particles((exp(state.log_weight - log_particle).round() as usize).max(1)),
            None if dist.is_some() => Leave::Waited,
            None => Leave::Free,
        };
        self.with_beliefs(worker, beliefs, state, dist, leave)
    }

    /// Goes on with a `state` that holds no belief yet, and has come to a draw that can be delayed.
    #[cold]
    pub(super) fn begin_beliefs(
        &self,
        worker: &mut Worker<State>,
        state: Run<State>,
        dist: Value,
        has_drawn: bool,
    ) -> Result<()> {
        let leave = if has_drawn { Leave::Spent } else { Leave::Free };
        self.with_beliefs(worker, &mut Beliefs::default(), state, Some(dist), leave)
    }

    fn with_beliefs(
        &self,
        worker: &mut Worker<State>,
        beliefs: &mut Beliefs,
        state: Run<State>,
        dist: Option<Value>,
        leave: Leave,
    ) -> Result<()> {
        beliefs.terms = Terms { draws_at_once: !self.delay.is_on, ..super::delay::terms(worker.job) };
        beliefs.thaw(&mut worker.machine);
        let outcome = self.follow_beliefs(worker, beliefs, state, dist.map(Pause::Draw), leave);
        worker.machine.mode.tracing = false;
        let record = take(&mut beliefs.record);
        worker.outbox.work += record.work;
        worker.outbox.steady_work += record.work;
        if record.is_too_large || record.has_drawn || record.families.contains(&true) {
            self.delay.findings().take_in(record);
        }
        outcome
    }

    fn follow_beliefs(
        &self,
        worker: &mut Worker<State>,
        beliefs: &mut Beliefs,
        mut state: Run<State>,
        mut first: Option<Pause>,
        leave: Leave,
    ) -> Result<()> {
        // Only a state that has just parted from others is likely to meet any inside a step.
        worker.machine.mode.joins = Some(if leave == Leave::Spent { Join::Quiet } else { Join::Step });
        let mut rounds = 0;
        let pause = loop {
            match beliefs.run(&mut worker.machine, first.take())? {
                Pause::Join { .. }
                    if self.is_alone && leave == Leave::Free && rounds < LONE_ROUNDS + beliefs.live() =>
                {
                    rounds += 1;
                }
                Pause::Symbolic if beliefs.record.is_too_large => {
                    self.delay.findings().take_in(beliefs.record);
                    if self.delay.may_give_way {
                        return Ok(());
                    }
                    let particles = if self.is_alone && leave == Leave::Free { Survey::default().states() } else { 1 };
                    worker.weigh(&mut state);
                    return self.sample(worker, beliefs, &state, None, particles);
                }
                Pause::Symbolic if leave == Leave::Particle => {
                    _ = beliefs.look(&mut worker.machine, Some(&mut worker.rng))
                }
                Pause::Draw(dist) if leave == Leave::Particle || support(worker, dist) == Support::Finite(1) => {
                    let value = forward::draw(&mut worker.machine, dist, &mut worker.rng);
                    beliefs.give(&mut worker.machine, value);
                }
                pause => break pause,
            }
        };
        if let Pause::Done(result) = pause {
            worker.predict(RESULT, result);
            let place = worker.machine.predictions().len() - 1;
            beliefs.note_prediction(&mut worker.machine, place);
            beliefs.end(&mut worker.machine);
        }
        worker.weigh(&mut state);
        let most_outcomes = if self.delay.has_sampled { FEW_OUTCOMES } else { self.most_outcomes };
        let is_narrow = |dist| matches!(support(worker, dist), Support::Finite(size) if size <= most_outcomes);
        match (pause, leave) {
            (Pause::Draw(dist), Leave::Particles(count)) => {
                return self.sample(worker, beliefs, &state, Some(dist), count);
            }
            (Pause::Symbolic, Leave::Particles(count)) => return self.sample(worker, beliefs, &state, None, count),
            (Pause::Draw(dist), _) if leave == Leave::Waited || leave == Leave::Free && is_narrow(dist) => {
                return self.enumerate_beliefs(worker, beliefs, &state, dist);
            }
            (Pause::Draw(dist), _) => park(worker, beliefs, state, Stop::Draw, Some(dist)),
            (Pause::Symbolic, _) => park(worker, beliefs, state, Stop::Parted, None),
            (Pause::Join { join, place }, _) => park(worker, beliefs, state, Stop::Join(join, place), None),
            (Pause::Await, _) => park(worker, beliefs, state, Stop::Await, None),
            (Pause::Dead(death), _) => worker.note_death(0, death),
            (Pause::Done(_), _) => {
                if beliefs.pins() > 0 {
                    self.delay.findings().note_end(beliefs.pins());
                }
                worker.end(state);
            }
            (Pause::Decide { .. }, _) => unreachable!("an agent holds no beliefs"),
        }
        Ok(())
    }

    fn enumerate_beliefs(
        &self,
        worker: &mut Worker<State>,
        beliefs: &mut Beliefs,
        state: &Run<State>,
        dist: Value,
    ) -> Result<()> {
        let heap = &mut worker.machine.cx.heap;
        let mut outcomes = outcomes_of(heap, dist, worker.goal == Goal::BestRun);
        let are_cut = self.tails.extend(heap, dist, &mut outcomes)?;
        let resume = beliefs.resume_at_draw();
        branch(worker, beliefs, resume, outcomes.len(), |worker, beliefs, number| {
            let is_at_cut = are_cut[0] && number == 0 || are_cut[1] && number == outcomes.len() - 1;
            let members = if is_at_cut { State::AT_CUT } else { state.members };
            let successor = state.with(members, state.log_weight + outcomes[number].log_probability);
            beliefs.give(&mut worker.machine, outcomes[number].value);
            self.follow_beliefs(worker, beliefs, successor, None, Leave::Spent)
        })
    }

    /// Has `count` particles share the state's weight, and each make its own draw from `dist`, or else its own look.
    fn sample(
        &self,
        worker: &mut Worker<State>,
        beliefs: &mut Beliefs,
        state: &Run<State>,
        dist: Option<Value>,
        count: usize,
    ) -> Result<()> {
        beliefs.record.has_drawn = true;
        let resume = dist.map_or(Resume::Before, |_| beliefs.resume_at_draw());
        let (log_weight, is_too_large) = (state.log_weight - ln(count as f64), beliefs.record.is_too_large);
        branch(worker, beliefs, resume, count, |worker, beliefs, _| {
            if let Some(dist) = dist {
                let value = forward::draw(&mut worker.machine, dist, &mut worker.rng);
                beliefs.give(&mut worker.machine, value);
            } else if is_too_large {
                beliefs.draw_everything(&mut worker.machine, &mut worker.rng);
            }
            self.follow_beliefs(worker, beliefs, state.with(state.members, log_weight), None, Leave::Particle)
        })
    }
}

fn support(worker: &Worker<State>, dist: Value) -> Support {
    dist::family_of(dist).support(&worker.machine.cx.heap, dist)
}

fn park(worker: &mut Worker<State>, beliefs: &mut Beliefs, state: Run<State>, stop: Stop, dist: Option<Value>) {
    let frozen = beliefs.freeze(&mut worker.machine);
    worker.park_frozen(state, frozen, dist, stop, None);
}

/// Calls `follow` on each number below `count`, with the machine and the beliefs as they are now.
fn branch(
    worker: &mut Worker<State>,
    beliefs: &mut Beliefs,
    resume: Resume,
    count: usize,
    mut follow: impl FnMut(&mut Worker<State>, &mut Beliefs, usize) -> Result<()>,
) -> Result<()> {
    if count == 1 {
        return follow(worker, beliefs, 0);
    }
    let saved = beliefs.save();
    let outcome = worker.branch(resume, 0..count, |worker, number| {
        if number > 0 {
            beliefs.copy_from(&saved);
        }
        follow(worker, beliefs, number)
    });
    beliefs.spare(saved);
    outcome
}
