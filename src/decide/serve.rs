//! The language's functions on policies.
//!
//! A policy is a record whose fields are its weights and options. The cell for a record's methods holds its cursor, the
//! agent and the digests that name its world and its tables in the cache.

use std::sync::Arc;

use super::digest::Digest;
use super::episodes::{Demonstrations, log_probability};
use super::linear::System;
use super::planner::Planner;
use super::policy::{Cursor, Plan};
use super::settings::Requested;
use crate::answer::Wording;
use crate::datum::{Datum, symbol};
use crate::fault::{Fault, Result};
use crate::library::{PolicyRequest, Question, Record};
use crate::value::{Heap, Tag, Value};

impl Planner<'_> {
    /// Answers a call of a built-in, whose arity has been checked.
    pub fn serve(&self, request: PolicyRequest, heap: &mut Heap, arguments: &[Value]) -> Result<Value> {
        let options = |heap: &Heap| {
            let options = heap.export(arguments.get(2).copied().unwrap_or_default())?;
            Requested::read(&options).map_err(|fault| fault.argument(2))
        };
        match request {
            PolicyRequest::SoftPolicy => {
                let requested = options(heap)?;
                self.soft_policy(heap, arguments[0], arguments[1], requested)
            }
            PolicyRequest::LearnWeights => {
                let requested = options(heap)?;
                self.learn_weights(heap, arguments[0], arguments[1], requested)
            }
            PolicyRequest::LinearAgent => {
                System::read(&heap.export(arguments[0])?).map_err(|fault| fault.argument(0))?;
                Ok(Record::new(symbol!("linear-agent"), symbol!("agent"), arguments[0]).value(heap))
            }
            PolicyRequest::Ask(question) => {
                let policy = Policy::read(heap, arguments[0])?;
                let fetch = |heap: &mut Heap| self.fetch(heap, &policy);
                let answer = |heap: &mut Heap, plan: &dyn Plan| policy.answer(question, heap, plan, &arguments[1..]);
                self.cache.with_plan(policy.digests(heap)[1], heap, fetch, answer)
            }
        }
    }

    fn learn_weights(&self, heap: &mut Heap, agent: Value, episodes: Value, requested: Requested) -> Result<Value> {
        let Requested { learning, goal, goals, errors } = requested;
        learning.check().map_err(|fault| fault.argument(2))?;
        let episodes = Demonstrations::read(heap, episodes).map_err(|fault| fault.argument(1))?;
        let shared_goal = goal.map(|goal| vec![goal; episodes.count()]);
        let goals = shared_goal.as_deref().or(goals.as_ref().and_then(Datum::as_slice));
        let episodes = episodes.with_goals(goals).map_err(|fault| fault.argument(2))?;
        let (learnt, warnings) = self.weights(heap, agent, &episodes, &learning, errors)?;
        warnings.iter().for_each(|warning| self.watcher.print(&Wording::Program.line(warning)));
        Ok(heap.adopt(&learnt))
    }

    fn soft_policy(&self, heap: &mut Heap, agent: Value, weights: Value, requested: Requested) -> Result<Value> {
        if requested.goals.is_some() {
            return Err(Fault::new("a policy has one :goal, and not :goals")
                .help("make a policy for each")
                .argument(2));
        }
        let (planning, goal) = (requested.learning.planning, requested.goal);
        let given = heap.export(weights)?;
        let entry = self.world(heap, agent, planning, goal.is_some())?;
        let (digest, _) = self.plan(&entry, &given, planning, goal.as_ref()).map_err(|fault| fault.argument(1))?;
        let [world_high, world_low] = entry.digest.0.map(Value::raw);
        let [plan_high, plan_low] = digest.0.map(Value::raw);
        let source = heap.alloc(Tag::Node, &[world_high, world_low, plan_high, plan_low, agent]);
        let mut fields = vec![
            [Value::keyword(symbol!("weights")), weights],
            [Value::keyword(symbol!("horizon")), planning.horizon.map_or(Value::NIL, |count| Value::int(count as i64))],
            [Value::keyword(symbol!("discount")), Value::float(planning.discount)],
            [Value::keyword(symbol!("backup")), heap.adopt(&Datum::keyword(planning.backup.name()))],
        ];
        fields.extend(goal.map(|goal| [Value::keyword(symbol!("goal")), heap.adopt(&goal)]));
        let fields = heap.map(fields.as_flattened());
        Ok(Policy { fields, source, cursor: Cursor::START }.value(heap))
    }

    /// The tables of `policy`, which are made again if they have been dropped.
    #[cold]
    fn fetch(&self, heap: &mut Heap, policy: &Policy) -> Result<Arc<dyn Plan>> {
        let ([world, plan], agent) = (policy.digests(heap), heap.cells(policy.source)[4]);
        let weights = heap.lookup(policy.fields, Value::keyword(symbol!("weights"))).unwrap_or_default();
        let options = heap.remove(policy.fields, Value::keyword(symbol!("weights")));
        let Requested { learning, goal, .. } = Requested::read(&heap.export(options)?)?;
        let explore = || self.world(heap, agent, learning.planning, goal.is_some());
        let entry = self.cache.world(world).map_or_else(explore, Ok)?;
        match self.plan(&entry, &heap.export(weights)?, learning.planning, goal.as_ref())? {
            (digest, tables) if digest == plan => Ok(tables),
            _ => {
                Err(Fault::new("this policy, or a definition that its agent uses, has been changed since it was made")
                    .help("make it again with `soft-policy`")
                    .argument(0))
            }
        }
    }
}

struct Policy {
    fields: Value,
    /// `[two words of the world's digest, two of the plan's, agent]`
    source: Value,
    cursor: Cursor,
}

impl Policy {
    #[inline]
    fn read(heap: &Heap, value: Value) -> Result<Policy> {
        if let Some(Record { fields, methods, .. }) = Record::of(heap, value)
            && let Some(place) = heap.lookup(methods, Value::raw(0))
            && let &[taken, last, source] = heap.cells(place)
        {
            return Ok(Policy { fields, source, cursor: Cursor { taken: taken.bits() as usize, last } });
        }
        Err(heap.wrong("a policy", value).help("`soft-policy` makes one from an agent and its weights").argument(0))
    }

    fn value(&self, heap: &mut Heap) -> Value {
        let place = heap.alloc(Tag::Node, &[Value::int(self.cursor.taken as i64), self.cursor.last, self.source]);
        let mut record = Record::new(symbol!("policy"), symbol!("policy"), self.fields);
        record.methods = heap.alloc(Tag::Map, &[Value::raw(0), place]);
        record.value(heap)
    }

    /// Those of the world and of the plan.
    #[inline]
    fn digests(&self, heap: &Heap) -> [Digest; 2] {
        let words = heap.cells(self.source);
        [0, 2].map(|first| Digest([words[first].bits(), words[first + 1].bits()]))
    }

    /// `arguments` are those after the policy.
    fn answer(&self, question: Question, heap: &mut Heap, plan: &dyn Plan, arguments: &[Value]) -> Result<Value> {
        let cursor = self.cursor;
        let mut score = || {
            let episodes = Demonstrations::read(heap, arguments[0])?;
            Ok((episodes.score(heap, plan, cursor)?, episodes.actions()))
        };
        let number = match question {
            Question::LogLikelihood => score().map(|((log_likelihood, _), _)| log_likelihood),
            Question::LogLoss => {
                score().and_then(|((log_likelihood, _), actions)| Ok(0.0 - log_likelihood / actions? as f64))
            }
            Question::ErrorRate => score().and_then(|((_, errors), actions)| {
                let errors = errors.ok_or_else(|| Fault::needs("an agent with finitely many options").argument(0))?;
                Ok(errors / actions? as f64)
            }),
            Question::ActionDist => return plan.action_dist(heap, cursor, arguments[0]),
            Question::Advance => {
                let cursor = plan.advance(heap, cursor, arguments[0], arguments[1])?;
                return Ok(Policy { cursor, ..*self }.value(heap));
            }
            Question::SeenDist => return plan.seen_dist(heap, cursor),
            Question::CanEnd => return Ok(Value::bool(plan.can_end())),
            Question::ExpectedFeatures => {
                return plan.expected(heap, cursor).map(|(features, _)| heap.adopt(&features));
            }
            Question::CausalEntropy => plan.expected(heap, cursor).map(|(_, entropy)| entropy),
            Question::SoftValue => plan.value(heap, cursor),
            Question::LogEpisode => log_probability(heap, plan, cursor, arguments[0]),
        };
        number.map(Value::float).map_err(|fault: Fault| fault.argument(arguments.len()))
    }
}
