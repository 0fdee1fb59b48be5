//! Demonstrations: as a host holds them, and as a walk over them sees them.

use std::path::Path;
use std::sync::Arc;

use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::policy::{Cursor, Plan};
use super::rows::Rows;
use super::settings::{Learning, Objective, brief};
use crate::answer::Watcher;
use crate::data::{Budget, Table, read_within};
use crate::datum::Datum;
use crate::dist::arrays::read_sequence;
use crate::fault::{Fault, FaultKind, Result};
use crate::math::pow;
use crate::options::Limits;
use crate::source::{Source, Span};
use crate::value::{Heap, Value};

/// What a decision takes for its places in the file, in a list that may have room for twice as many.
const BYTES_PER_DECISION: usize = 2 * size_of::<[Span; 2]>();
/// What each of its parts takes: as data, with a share of its collection's overhead, and again as a value.
const BYTES_PER_PART: usize = size_of::<Datum>() + 2 * Value::BYTES;

/// What an agent saw and did in some runs.
#[derive(Clone, Debug)]
pub struct Episodes {
    episodes: Datum,
    /// Where each step's `seen` and action are written, if they come from a file.
    places: Vec<[Span; 2]>,
    /// The goal of each episode, and where it is written.
    goals: Option<Vec<Datum>>,
    goal_places: Vec<Span>,
    bytes: usize,
}

impl Episodes {
    /// Episodes as programs hold them: a vector of vectors of `[seen action]` pairs. That is checked when they are used.
    pub fn new(episodes: Datum) -> Episodes {
        Episodes { episodes, places: Vec::new(), goals: None, goal_places: Vec::new(), bytes: 0 }
    }

    /// The same episodes, each with a goal: its run ends when the agent sees that. Nil stands for none.
    pub fn with_goals(self, goals: Vec<Datum>) -> Episodes {
        Episodes { goals: Some(goals), goal_places: Vec::new(), ..self }
    }

    /// Reads a table with the columns `episode`, `seen` and `action`, and a row for each decision. Cells are EDN, and an
    /// episode's rows are adjacent and in order. A fault in the episodes will point at its cell.
    pub fn from_csv(source: &Arc<Source>) -> Result<Episodes> {
        Episodes::parse(source, None, Budget::default())
    }

    /// As [`Episodes::from_csv`], for the file at `path`, within the limit on memory and until `watcher` asks for a stop.
    /// Each episode's goal is in `goal_column`, if that is given.
    pub fn read(path: &Path, goal_column: Option<&str>, limits: Limits, watcher: &dyn Watcher) -> Result<Episodes> {
        let budget = Budget { bytes: limits.max_memory, watcher };
        Episodes::parse(&read_within(path, budget)?, goal_column, budget)
    }

    /// The goal of the first episode that has one, toward which the policy of a fit goes.
    pub fn first_goal(&self) -> Option<&Datum> {
        self.goals.iter().flatten().find(|goal| **goal != Datum::Nil)
    }

    /// About the memory that they take, if they come from a file.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    fn parse(source: &Arc<Source>, goal_column: Option<&str>, budget: Budget) -> Result<Episodes> {
        let table = Table::new(source)?;
        let mut bytes = source.text().len();
        let [episode, seen, action] = [table.column("episode")?, table.column("seen")?, table.column("action")?];
        let (mut episodes, mut places) = (Vec::<Vec<Datum>>::new(), Vec::new());
        let goal = goal_column.map(|name| table.column(name)).transpose()?;
        let (mut goals, mut goal_places) = (Vec::new(), Vec::new());
        let mut numbers: FxHashMap<String, usize> = FxHashMap::default();
        let (mut numbered, mut stray) = (0, None);
        table.for_each_row(|row| {
            let name = row.text(episode);
            match name.parse().is_ok_and(f64::is_finite) {
                true => numbered += 1,
                false => _ = stray.get_or_insert_with(|| row.span(episode)),
            }
            match numbers.get(name) {
                Some(&number) if number + 1 == episodes.len() => {}
                Some(_) => {
                    return Err(Fault::new(format!("the rows of episode {name} are not adjacent"))
                        .at(&row.span(episode))
                        .help("sort the rows by episode, keeping their order within each"));
                }
                None if name.is_empty() => {
                    return Err(Fault::new("this row names no episode")
                        .at(&row.span(episode))
                        .help("name it in every row"));
                }
                None => {
                    numbers.insert(name.to_owned(), episodes.len());
                    episodes.push(Vec::new());
                }
            }
            match goal {
                Some(goal) if goals.len() < episodes.len() => {
                    goals.push(row.edn(goal)?);
                    goal_places.push(row.span(goal));
                }
                Some(goal) if !row.text(goal).is_empty() && goals.last() != Some(&row.edn(goal)?) => {
                    let first = goals.last().map(brief).unwrap_or_default();
                    return Err(Fault::new(format!("episode {name} set out with another goal, {first}"))
                        .at(&row.span(goal))
                        .help("an episode has one goal: start a new episode where the goal changes"));
                }
                _ => {}
            }
            let step = Datum::vector([row.edn(seen)?, row.edn(action)?]);
            episodes.last_mut().into_iter().for_each(|steps| steps.push(step.clone()));
            places.push([row.span(seen), row.span(action)]);
            bytes += BYTES_PER_DECISION + step.size() * BYTES_PER_PART;
            budget.check(source.name(), bytes)
        })?;
        // A damaged number would cut its episode in two.
        if let Some(stray) = stray.filter(|_| 2 * numbered > places.len()) {
            let fault = Fault::new(format!("most episodes have numbers, but this one is called {}", stray.text()));
            return Err(fault.at(&stray).help("give every episode a number, or every one a name"));
        }
        if episodes.is_empty() {
            return Err(Fault::new(format!("{} has a header but no decisions", source.name())));
        }
        let episodes = Datum::vector(episodes.into_iter().map(Datum::vector));
        Ok(Episodes { episodes, places, goals: goal.map(|_| goals), goal_places, bytes })
    }

    pub(super) fn adopt(&self, heap: &mut Heap) -> Result<Demonstrations<'_>> {
        let episodes = heap.adopt(&self.episodes);
        let read = Demonstrations::read(heap, episodes)?;
        Demonstrations { places: &self.places, goal_places: &self.goal_places, ..read }
            .with_goals(self.goals.as_deref())
    }
}

/// Episodes whose parts are in a heap.
pub struct Demonstrations<'a> {
    steps: Rows<[Value; 2]>,
    places: &'a [[Span; 2]],
    /// One for each episode, or none at all.
    goals: &'a [Datum],
    goal_places: &'a [Span],
}

impl<'a> Demonstrations<'a> {
    pub fn read(heap: &mut Heap, episodes: Value) -> Result<Self> {
        let mut steps = Rows::default();
        for (number, episode) in read_sequence(heap, episodes, "a vector of episodes")?.into_iter().enumerate() {
            for (step, pair) in read_sequence(heap, episode, EPISODE)?.into_iter().enumerate() {
                let help = "an episode is a vector of such pairs, and episodes come in a vector too";
                steps.add(read_step(heap, pair).map_err(|fault| in_step(fault, number, step).help(help))?);
            }
            steps.close();
        }
        Ok(Demonstrations { steps, places: &[], goals: &[], goal_places: &[] })
    }

    pub fn with_goals(self, goals: Option<&'a [Datum]>) -> Result<Self> {
        match goals {
            Some(goals) if goals.len() != self.count() => {
                let counts = format!("there are {} of them, and {} episodes", goals.len(), self.count());
                Err(Fault::new(format!(":goals needs one goal for each episode, but {counts}")))
            }
            _ => Ok(Demonstrations { goals: goals.unwrap_or_default(), ..self }),
        }
    }

    pub fn first_goal(&self) -> Option<&'a Datum> {
        self.goals.iter().find(|goal| **goal != Datum::Nil)
    }

    /// The episodes that have each goal, or none.
    pub fn by_goal(&self) -> IndexMap<Option<&Datum>, Vec<Episode<'_>>, FxBuildHasher> {
        let mut groups: IndexMap<_, Vec<_>, _> = IndexMap::default();
        for episode in self.iter() {
            let goal = self.goals.get(episode.number).filter(|goal| **goal != Datum::Nil);
            groups.entry(goal).or_default().push(episode);
        }
        groups
    }

    pub fn count(&self) -> usize {
        self.steps.count()
    }

    /// The number of decisions, which must not be 0.
    pub fn actions(&self) -> Result<usize> {
        Some(self.steps.items().len())
            .filter(|&count| count > 0)
            .ok_or_else(|| Fault::new("the episodes hold no decisions"))
    }

    pub fn iter(&self) -> impl Iterator<Item = Episode<'_>> {
        (0..self.count()).map(|number| {
            let places = self.places.get(self.steps.span(number..number + 1)).unwrap_or_default();
            Episode { number, steps: &self.steps[number], places, goal_place: self.goal_places.get(number) }
        })
    }

    /// The log probability of all the actions under `plan`, and how many a guess of the likeliest would miss.
    pub fn score(&self, heap: &mut Heap, plan: &dyn Plan, start: Cursor) -> Result<(f64, Option<f64>)> {
        let (mut log_likelihood, mut errors) = (0.0, Some(0.0));
        for (goal, episodes) in self.by_goal() {
            let own = self.first_goal().map(|_| plan.toward(goal)).transpose();
            let own = own.map_err(|fault| episodes[0].at_goal(fault))?;
            let plan = own.as_deref().unwrap_or(plan);
            for episode in episodes {
                heap.region(|heap| {
                    episode.follow(start, |cursor, seen, action| {
                        let step = plan.step(heap, cursor, seen, action)?;
                        log_likelihood += step.log_probability;
                        errors = errors.zip(step.error).map(|(errors, error)| errors + error);
                        Ok(step.after)
                    })
                })?;
            }
        }
        Ok((log_likelihood, errors))
    }
}

const EPISODE: &str = "an episode, which is a vector of [seen action] pairs";

#[inline]
fn read_step(heap: &mut Heap, pair: Value) -> Result<[Value; 2]> {
    const PAIR: &str = "a pair [seen action]";
    if let Some(&[seen, action]) = heap.flat_items(pair) {
        return Ok([seen, action]);
    }
    read_sequence(heap, pair, PAIR)?[..].try_into().map_err(|_| heap.wrong(PAIR, pair))
}

fn in_step(fault: Fault, episode: usize, step: usize) -> Fault {
    fault.reworded(|message| format!("episode {}, step {}: {message}", episode + 1, step + 1)).blaming(1)
}

/// The log probability of the whole of `episode`: each `seen`, each action, and the end.
pub fn log_probability(heap: &mut Heap, plan: &dyn Plan, mut cursor: Cursor, episode: Value) -> Result<f64> {
    let mut log_probability = 0.0;
    for pair in read_sequence(heap, episode, EPISODE)? {
        let [seen, action] = read_step(heap, pair)?;
        let log_seen = plan.log_seen(heap, cursor, Some(seen));
        match log_seen.and_then(|log_seen| Ok((log_seen, plan.step(heap, cursor, seen, action)?))) {
            Ok((log_seen, step)) => {
                (log_probability, cursor) = (log_probability + log_seen + step.log_probability, step.after)
            }
            Err(fault) if fault.kind == FaultKind::Program => return Ok(f64::NEG_INFINITY),
            Err(fault) => return Err(fault),
        }
    }
    Ok(log_probability + plan.log_seen(heap, cursor, None)?)
}

pub struct Episode<'a> {
    number: usize,
    steps: &'a [[Value; 2]],
    places: &'a [[Span; 2]],
    goal_place: Option<&'a Span>,
}

impl Episode<'_> {
    /// Blames its goal for `fault`.
    pub fn at_goal(&self, fault: Fault) -> Fault {
        let fault = fault.reworded(|message| format!("episode {}: {message}", self.number + 1)).blaming(2);
        self.goal_place.into_iter().fold(fault, Fault::at)
    }

    /// Folds `take` over the steps. Its faults blame argument 1 for a `seen`, and 2 for an action.
    #[inline]
    pub fn follow<T>(&self, start: T, mut take: impl FnMut(T, Value, Value) -> Result<T>) -> Result<T> {
        self.steps.iter().enumerate().try_fold(start, |state, (step, &[seen, action])| {
            take(state, seen, action).map_err(|fault| self.placed(fault, step))
        })
    }

    #[cold]
    fn placed(&self, fault: Fault, step: usize) -> Fault {
        let cell = usize::from(fault.argument == Some(2));
        self.places
            .get(step)
            .into_iter()
            .fold(in_step(fault, self.number, step), |fault, places| fault.at(&places[cell]))
    }

    /// Feature matching counts whole runs, so an episode must end where the run `may_end`, or where the discount has left
    /// nothing of the rest.
    pub fn check_whole(&self, may_end: bool, learning: &Learning) -> Result<()> {
        let rest = pow(learning.planning.discount, self.steps.len() as f64);
        if may_end || rest < 1e-6 || learning.objective != Objective::FeatureMatching {
            return Ok(());
        }
        let fault = Fault::new("the run cannot end here, and :feature-matching needs whole episodes")
            .help("fit episodes that were cut off by :likelihood, or give the :horizon at which they end");
        Err(self.placed(fault.argument(2), self.steps.len().saturating_sub(1)))
    }
}
