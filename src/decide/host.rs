//! Policies as a host holds them.

use std::sync::Arc;

use super::episodes::Episodes;
use super::planner::Planner;
use super::policy::{Cursor, Plan, PolicyState, Rule};
use super::settings::{Planning, spare_weights};
use crate::answer::{Warning, WeightMap};
use crate::datum::{Datum, symbol};
use crate::fault::{Fault, FaultKind, Result};
use crate::random::{self, Rng};
use crate::value::{Heap, Store, Value};

/// The most decisions in an episode that is drawn.
const LONGEST_EPISODE: usize = 1_000_000;

/// What an agent does from some point of its run on. It is cheap to clone, and needs no session.
#[derive(Clone)]
pub struct Policy {
    plan: Arc<dyn Plan>,
    beliefs: Option<usize>,
    warning: Option<Warning>,
    taken: usize,
    last: Datum,
}

/// How well a policy predicts some episodes.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Score {
    /// The number of episodes.
    pub episodes: usize,
    /// The number of decisions in them.
    pub actions: usize,
    /// The sum of the log probabilities of the actions, each given what the agent knew.
    pub log_likelihood: f64,
    /// Minus that, for each action.
    pub log_loss: f64,
    /// The share of the actions that a guess of the likeliest would miss. A linear agent has none.
    pub error_rate: Option<f64>,
}

/// What the rest of a run is expected to count. Both parts are discounted.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Expectation {
    /// A map from each key of the weights to its count.
    pub features: Datum,
    /// The causal entropy, in nats.
    pub entropy: f64,
}

impl Planner<'_> {
    /// The policy of `agent` for `weights`, whose runs end at any `goal`.
    pub fn policy(
        &self,
        heap: &mut Heap,
        agent: Value,
        weights: &Datum,
        planning: Planning,
        goal: Option<&Datum>,
    ) -> Result<Policy> {
        let entry = self.world(heap, agent, planning, goal.is_some())?;
        let (_, plan) = self.plan(&entry, weights, planning, goal)?;
        let warning = spare_weights(WeightMap::Policy, weights, &entry.world.features());
        Ok(Policy { plan, beliefs: entry.world.beliefs(), warning, taken: 0, last: Datum::Nil })
    }
}

impl Policy {
    fn read<T>(&self, read: impl FnOnce(&mut Heap, Cursor) -> Result<T>) -> Result<T> {
        let mut heap = Heap::over(Store::none(), Store::none());
        let cursor = Cursor { taken: self.taken, last: heap.adopt(&self.last) };
        read(&mut heap, cursor)
    }

    /// The number of beliefs that the agent can come to hold. A linear agent's cannot be counted.
    pub fn beliefs(&self) -> Option<usize> {
        self.beliefs
    }

    /// Names the weights that belong to no feature of the agent, if there are any. They may be misspelt.
    pub fn warning(&self) -> Option<&Warning> {
        self.warning.as_ref()
    }

    /// The value of the rest of the run, averaged over the first `seen`. After [`Policy::advance`] it is Q.
    pub fn soft_value(&self) -> Result<f64> {
        self.read(|heap, cursor| self.plan.value(heap, cursor))
    }

    /// The expected features and the causal entropy of the rest of the run.
    pub fn expectation(&self) -> Result<Expectation> {
        self.read(|heap, cursor| self.plan.expected(heap, cursor))
            .map(|(features, entropy)| Expectation { features, entropy })
    }

    /// What the agent does at its next decision.
    pub fn rule(&self) -> Result<Rule> {
        self.read(|heap, cursor| self.plan.rule(heap, cursor))
    }

    /// The whole table: every decision that the rest of the run may come to, nearest first.
    pub fn states(&self) -> Result<impl Iterator<Item = PolicyState>> {
        self.read(|_, cursor| self.plan.states(cursor))
    }

    /// The policy for a whole run to another `goal`, with the same weights. This one must have a goal too.
    pub fn toward(&self, goal: &Datum) -> Result<Policy> {
        Ok(Policy { plan: self.plan.toward(Some(goal))?, taken: 0, last: Datum::Nil, ..self.clone() })
    }

    /// The policy once the agent has seen `seen` and taken `action`.
    pub fn advance(&self, seen: &Datum, action: &Datum) -> Result<Policy> {
        self.after(&Datum::vector([Datum::vector([seen.clone(), action.clone()])]))
    }

    /// The policy after all the steps of `episode`, a vector of `[seen action]` pairs.
    pub fn after(&self, episode: &Datum) -> Result<Policy> {
        let episodes = Episodes::new(Datum::vector([episode.clone()]));
        self.read(|heap, mut cursor| {
            for episode in episodes.adopt(heap)?.iter() {
                cursor =
                    episode.follow(cursor, |cursor, seen, action| self.plan.advance(heap, cursor, seen, action))?;
            }
            Ok(Policy { taken: cursor.taken, last: heap.export(cursor.last)?, ..self.clone() })
        })
    }

    /// Scores `episodes`, which may stop early. If they have goals, each is scored by the policy for its own.
    pub fn score(&self, episodes: &Episodes) -> Result<Score> {
        self.read(|heap, cursor| {
            let episodes = episodes.adopt(heap)?;
            let (actions, (log_likelihood, errors)) = (episodes.actions()?, episodes.score(heap, &*self.plan, cursor)?);
            let (log_loss, error_rate) =
                (0.0 - log_likelihood / actions as f64, errors.map(|errors| errors / actions as f64));
            Ok(Score { episodes: episodes.count(), actions, log_likelihood, log_loss, error_rate })
        })
    }

    /// Draws episodes without end, each as its pairs of what was seen and what was done.
    pub fn episodes(&self, seed: u64) -> impl Iterator<Item = Result<Vec<(Datum, Datum)>>> {
        (0..).map(move |number| self.read(|heap, _| self.draw(heap, &mut random::stream(seed, &[number]))))
    }

    fn draw(&self, heap: &mut Heap, rng: &mut Rng) -> Result<Vec<(Datum, Datum)>> {
        let mut steps = Vec::new();
        let mut taken = self.taken;
        let mut last = self.last.clone();
        while self.plan.can_end() && steps.len() <= LONGEST_EPISODE {
            let step = heap.region(|heap| -> Result<_> {
                let cursor = Cursor { taken, last: heap.adopt(&last) };
                let seen = self.plan.seen_dist(heap, cursor).and_then(|dist| draw_from(heap, dist, rng))?;
                if seen.same(Value::keyword(symbol!("end"))) {
                    return Ok(None);
                }
                let action = self.plan.action_dist(heap, cursor, seen).and_then(|dist| draw_from(heap, dist, rng))?;
                let after = self.plan.advance(heap, cursor, seen, action)?;
                taken = after.taken;
                last = heap.export(after.last)?;
                Ok(Some((heap.export(seen)?, heap.export(action)?)))
            })?;
            let Some(step) = step else { return Ok(steps) };
            steps.push(step);
        }
        let how_long =
            if steps.is_empty() { "never end".into() } else { format!("can pass {LONGEST_EPISODE} decisions") };
        Err(Fault::of_kind(FaultKind::Limit, format!("the agent's runs {how_long}, so no episode can be drawn"))
            .help("give a :horizon"))
    }
}

fn draw_from(heap: &mut Heap, dist: Value, rng: &mut Rng) -> Result<Value> {
    let family = crate::dist::family(dist).ok_or_else(|| heap.wrong("a built-in distribution", dist))?;
    Ok(family.draw(heap, dist, rng))
}
