//! Finding an agent's beliefs, breadth first.
//!
//! A belief is a distribution over runs that are paused at a decision. Each run takes each action once, however many
//! beliefs it is part of.

use std::rc::Rc;

use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::{Count, END, Edge, Scope};
use crate::answer::Watcher;
use crate::datum::Datum;
use crate::decide::rows::Rows;
use crate::decide::settings::brief;
use crate::fault::{Fault, FaultKind, Result};
use crate::infer::{Ending, Features, Pending, PendingId, RunId, Stepper};

/// Beliefs merge if their probabilities agree but for this many last bits, which leaves 36 after the leading one.
const IGNORED_BITS: u32 = 16;
/// A run that is less likely than this within a belief is dropped, before its probability loses precision.
const NEGLIGIBLE: f64 = 1e-300;
/// There may be one belief for this many bytes of the memory limit: about a million by default.
const BYTES_PER_BELIEF: usize = 4096;

pub type Numbered<T> = IndexSet<T, FxBuildHasher>;

/// A double as a key. Round ones differ only in their high bits, which the hash of a word would hardly spread.
pub type Bytes = [u8; 8];

/// An agent that can be run from one decision to the next.
pub trait Agent {
    /// The ways to come to the first decision, or to end without one.
    fn start(&mut self) -> Result<Vec<Ending>>;

    /// The ways for `run` to go on after taking its option number `action`. It takes each in turn.
    fn step(&mut self, run: RunId, action: usize) -> Result<Vec<Ending>>;

    /// What an ending has referred to. Each is asked for once.
    fn take_pending(&mut self, number: PendingId) -> Pending;

    /// Points `fault` at the decision that `run` is at.
    fn blame(&self, _run: RunId, fault: Fault) -> Fault {
        fault
    }
}

impl Agent for Stepper<'_> {
    fn start(&mut self) -> Result<Vec<Ending>> {
        Stepper::start(self)
    }

    fn step(&mut self, run: RunId, action: usize) -> Result<Vec<Ending>> {
        Stepper::step(self, run, action)
    }

    fn take_pending(&mut self, number: PendingId) -> Pending {
        Stepper::take_pending(self, number)
    }

    fn blame(&self, run: RunId, fault: Fault) -> Fault {
        Stepper::blame(self, run, fault)
    }
}

/// One way for a step to go.
#[derive(Clone, Copy)]
pub struct Branch {
    pub probability: f64,
    /// The label of what is seen next, and the run that sees it; or [`END`] twice.
    pub seen: u32,
    pub run: u32,
    /// The number of its features among [`Draft::tallies`].
    pub tally: u32,
}

/// A graph in the order of its discovery. Pair 0 covers what precedes the first decision.
#[derive(Default)]
pub struct Draft {
    /// Everything that is seen or chosen.
    pub labels: Numbered<Datum>,
    pub features: Numbered<Datum>,
    /// Each distinct list of options, as labels.
    pub menus: Numbered<Box<[u32]>>,
    /// Under the latent CRF, each distinct count of the features in one step.
    pub tallies: Numbered<Box<[(u32, Bytes)]>>,
    /// The menu of each node.
    pub node_menus: Vec<u32>,
    /// The first pair of each node. Its other pairs follow.
    pub first_pairs: Vec<u32>,
    pub edges: Rows<Edge>,
    pub counts: Rows<Count>,
    /// What each step of a run can lead to.
    pub steps: Rows<Branch>,
    /// The step behind each pair, unless some belief holds more than one run.
    pub pair_steps: Option<Vec<u32>>,
    /// Whether some node lies as deep as the horizon.
    pub is_cut_short: bool,
}

impl Draft {
    pub fn pairs_of(&self, node: usize) -> std::ops::Range<usize> {
        let first = self.first_pairs[node] as usize;
        first..first + self.menus[self.node_menus[node] as usize].len()
    }
}

/// The nodes and pairs that `agent` can reach within the horizon.
pub fn explore(agent: &mut dyn Agent, scope: Scope, max_memory: usize, watcher: &dyn Watcher) -> Result<Draft> {
    let horizon = scope.horizon;
    let draft = Draft { pair_steps: scope.has_outcomes.then(Vec::new), ..Draft::default() };
    let (start, (runs, met, beliefs, known, step_counts, arrivals, counts, key)) = (agent.start()?, Default::default());
    let mut explorer = Explorer {
        agent,
        scope,
        draft,
        runs,
        met,
        beliefs,
        known,
        step_counts,
        tallied: Tally::default(),
        arrivals,
        counts,
        key,
    };
    let start = explorer.record(start)?;
    explorer.add_pair(&[(start, 1.0)], horizon == Some(0))?;

    let (mut node, mut depth, mut depth_end) = (0, 0, 0);
    let mut steps = Vec::new();
    while node < explorer.beliefs.count() {
        if node == depth_end {
            (depth, depth_end) = (depth + 1, explorer.beliefs.count());
        }
        explorer.draft.first_pairs.push(explorer.draft.edges.count() as u32);
        steps.clear();
        for member in 0..explorer.beliefs[node].len() {
            let (run, probability) = explorer.beliefs[node][member];
            steps.push((explorer.first_step(run)?, probability));
        }
        for _ in explorer.draft.pairs_of(node) {
            explorer.add_pair(&steps, horizon == Some(depth))?;
            steps.iter_mut().for_each(|step| step.0 += 1);
        }
        node += 1;
        if explorer.beliefs.count() > max_memory / BYTES_PER_BELIEF || explorer.bytes() > max_memory / 8 {
            return Err(too_many_beliefs(explorer.beliefs.count(), depth));
        }
        if node % 256 == 0 {
            watcher.advance(256, None, "beliefs");
            if watcher.should_stop() {
                return Err(Fault::interrupted());
            }
        }
    }
    Ok(Draft { is_cut_short: horizon == Some(depth), ..explorer.draft })
}

fn too_many_beliefs(count: usize, depth: usize) -> Fault {
    let message = format!("the agent has too many beliefs: {count} within {depth} decisions, and more to come");
    Fault::of_kind(FaultKind::Limit, message).help(
        "give a shorter :horizon (a :discount does not bound the beliefs), drop counters and histories from the \
         agent's state, or raise --max-memory",
    )
}

#[derive(Clone, Default)]
struct Run {
    menu: Option<u32>,
    /// The first node of a belief that gives it probability 1, with the label that led there.
    node: Option<(u32, u32)>,
    /// The step of its first option. Those of the others follow.
    first_step: Option<u32>,
}

/// The features of one ending, by their numbers.
#[derive(Default)]
struct Tally {
    features: Option<Features>,
    /// The number of each of those, which the next step is likely to count too.
    numbers: Vec<u32>,
    counts: Vec<Count>,
    /// Its number among [`Draft::tallies`], if those are kept.
    number: u32,
}

struct Explorer<'a> {
    agent: &'a mut dyn Agent,
    scope: Scope,
    draft: Draft,
    runs: Vec<Run>,
    /// For each [`Pending`], the label of what it sees and its run; or [`END`] twice until it has been met.
    met: Vec<(u32, u32)>,
    /// The runs of each node, with their probabilities.
    beliefs: Rows<(u32, f64)>,
    /// The node of each belief in several runs, by their rounded probabilities.
    known: FxHashMap<Box<[(u32, u64)]>, u32>,
    /// The expected features of each step.
    step_counts: Rows<Count>,
    /// For the features that were met last.
    tallied: Tally,
    /// Scratch space.
    arrivals: Vec<(u32, u32, f64)>,
    counts: Vec<Count>,
    key: Vec<(u32, u64)>,
}

impl Explorer<'_> {
    fn bytes(&self) -> usize {
        let draft = &self.draft;
        2 * self.beliefs.bytes()
            + self.step_counts.bytes()
            + draft.steps.bytes()
            + draft.edges.bytes()
            + draft.counts.bytes()
    }

    fn first_step(&mut self, run: u32) -> Result<u32> {
        let Run { menu, first_step, .. } = self.runs[run as usize];
        if let Some(step) = first_step {
            return Ok(step);
        }
        let first = self.draft.steps.count() as u32;
        for action in 0..menu.map_or(0, |menu| self.draft.menus[menu as usize].len()) {
            let endings = self.agent.step(run, action)?;
            self.record(endings)?;
        }
        self.runs[run as usize].first_step = Some(first);
        Ok(first)
    }

    /// Numbers everything in the endings of one step, and gives the step's number.
    fn record(&mut self, endings: Vec<Ending>) -> Result<u32> {
        self.counts.clear();
        for Ending { probability, features, next } in endings.iter().filter(|ending| ending.probability >= NEGLIGIBLE) {
            self.tally(features);
            let (probability, tally) = (*probability, self.tallied.number);
            let counts = self.tallied.counts.iter();
            self.counts.extend(counts.map(|count| Count { amount: probability * count.amount, ..*count }));
            let (seen, run) = next.map_or(Ok((END, END)), |pending| self.meet(pending))?;
            self.draft.steps.add(Branch { probability, seen, run, tally });
        }
        let step = self.step_counts.push(summed(&mut self.counts));
        if let Some(count) = self.step_counts[step].iter().find(|count| !count.amount.is_finite()) {
            let (name, amount) = (brief(&self.draft.features[count.feature as usize]), Datum::Float(count.amount));
            return Err(Fault::new(format!("the feature {name} counted {amount} in one step")));
        }
        Ok(self.draft.steps.close() as u32)
    }

    fn tally(&mut self, features: &Features) {
        let Tally { features: last, numbers, counts, number } = &mut self.tallied;
        if features.is_empty() && counts.is_empty() && last.is_some()
            || last.as_ref().is_some_and(|last| Rc::ptr_eq(last, features))
        {
            return;
        }
        counts.clear();
        numbers.resize(numbers.len().max(features.len()), 0);
        let known = &mut self.draft.features;
        for (&(ref name, amount), feature) in features.iter().zip(numbers) {
            if known.get_index(*feature as usize) != Some(name) {
                *feature =
                    known.get_index_of(name).map_or_else(|| number_new_feature(known, features, name), |at| at as u32);
            }
            counts.extend((amount != 0.0).then_some(Count { feature: *feature, amount }));
        }
        if self.scope.has_outcomes {
            let key = counts.iter().map(|count| (count.feature, count.amount.to_be_bytes())).collect();
            *number = self.draft.tallies.insert_full(key).0 as u32;
        }
        *last = Some(features.clone());
    }

    /// Notes the options of a run, and gives the label of what it sees, with the run.
    fn meet(&mut self, pending: PendingId) -> Result<(u32, u32)> {
        self.met.resize(self.met.len().max(pending as usize + 1), (END, END));
        if self.met[pending as usize].1 != END {
            return Ok(self.met[pending as usize]);
        }
        let Pending { run, seen, options } = self.agent.take_pending(pending);
        if matches!(seen, Datum::Keyword(name) if name == crate::datum::symbol!("end")) {
            let fault = Fault::new("`decide` cannot be given :end as what the agent sees")
                .help("`seen-dist` uses :end for the end of a run, so call it something else");
            return Err(self.agent.blame(run, fault));
        }
        if self.runs.len() <= run as usize {
            self.runs.resize(run as usize + 1, Run::default());
        }
        let labels = &mut self.draft.labels;
        self.runs[run as usize].menu.get_or_insert_with(|| {
            let menu = options.iter().map(|option| number_of_datum(labels, option)).collect();
            self.draft.menus.insert_full(menu).0 as u32
        });
        self.met[pending as usize] = (labels.insert_full(seen).0 as u32, run);
        Ok(self.met[pending as usize])
    }

    /// Adds the pair that takes each of `steps` with its probability. After the `last` decision, every run ends.
    fn add_pair(&mut self, steps: &[(u32, f64)], last: bool) -> Result<()> {
        let mut arrivals = std::mem::take(&mut self.arrivals);
        arrivals.clear();
        self.counts.clear();
        for &(step, weight) in steps {
            let branches = self.draft.steps[step as usize].iter();
            arrivals.extend(branches.map(|branch| match last {
                true => (END, END, weight * branch.probability),
                false => (branch.seen, branch.run, weight * branch.probability),
            }));
            let counts = self.step_counts[step as usize].iter();
            self.counts.extend(counts.map(|count| Count { amount: weight * count.amount, ..*count }));
        }
        self.draft.counts.push(summed(&mut self.counts));
        match (&mut self.draft.pair_steps, steps) {
            (Some(pair_steps), [(step, _)]) => pair_steps.push(*step),
            (pair_steps, _) => *pair_steps = None,
        }

        arrivals.retain(|arrival| arrival.2 >= NEGLIGIBLE);
        arrivals.sort_by_key(|&(seen, run, _)| (seen, run));
        arrivals.dedup_by(|later, kept| {
            let repeated = (later.0, later.1) == (kept.0, kept.1);
            kept.2 += if repeated { later.2 } else { 0.0 };
            repeated
        });
        for group in arrivals.chunk_by(|a, b| a.0 == b.0) {
            let (seen, probability) = (group[0].0, group.iter().map(|arrival| arrival.2).sum());
            let node = if seen == END { END } else { self.node_of(group, probability)? };
            self.draft.edges.add(Edge { seen, node, probability });
        }
        self.draft.edges.close();
        self.arrivals = arrivals;
        Ok(())
    }

    /// The belief in the runs of `group`, which all see the same and have the probability `total`.
    fn node_of(&mut self, group: &[(u32, u32, f64)], total: f64) -> Result<u32> {
        let members = group.iter().map(|&(_, run, probability)| (run, probability / total));
        let rounded = |probability: f64| (probability.to_bits() + (1 << (IGNORED_BITS - 1))) >> IGNORED_BITS;
        let fresh = self.beliefs.count() as u32;
        // Equal beliefs are kept apart by what has just been seen, if that may be a goal.
        let seen = if self.scope.has_goals { group[0].0 } else { END };
        let node = if let [(_, run, _)] = *group
            && let (node, first_seen) = *self.runs[run as usize].node.get_or_insert((fresh, seen))
            && first_seen == seen
        {
            node
        } else {
            self.key.clear();
            self.key.push((seen, 0));
            self.key.extend(members.clone().map(|(run, probability)| (run, rounded(probability))));
            self.known
                .get(&self.key[..])
                .copied()
                .unwrap_or_else(|| *self.known.entry(self.key[..].into()).or_insert(fresh))
        };
        if node == fresh {
            let mut menus = members.clone().filter_map(|(run, _)| self.runs[run as usize].menu);
            let menu = menus.next().unwrap_or_default();
            if let Some(other) = menus.find(|&other| other != menu) {
                return Err(self.agent.blame(group[0].1, self.unequal_options(group[0].0, [menu, other])));
            }
            self.draft.node_menus.push(menu);
            self.beliefs.push(members);
        }
        Ok(node)
    }

    fn unequal_options(&self, seen: u32, menus: [u32; 2]) -> Fault {
        let label = |label: &u32| self.draft.labels[*label as usize].clone();
        let [one, other] = menus.map(|menu| brief(&Datum::vector(self.draft.menus[menu as usize].iter().map(label))));
        let seen = brief(&label(&seen));
        Fault::new(format!(
            "on seeing {seen}, the options are {one} in one run and {other} in another that looks the same"
        ))
        .help("the options would tell the agent what it has not seen: put that in `seen`, or offer the same options")
    }
}

fn number_of_datum(known: &mut Numbered<Datum>, datum: &Datum) -> u32 {
    known.get_index_of(datum).unwrap_or_else(|| known.insert_full(datum.clone()).0) as u32
}

/// All the new names of a step are numbered together, and sorted, so that the order of counting them does not show.
#[cold]
fn number_new_feature(known: &mut Numbered<Datum>, features: &Features, name: &Datum) -> u32 {
    let mut names = Vec::from_iter(features.iter().map(|feature| feature.0.clone()));
    names.sort();
    known.extend(names);
    number_of_datum(known, name)
}

/// One count for each feature in `counts`, unless it comes to nothing.
fn summed(counts: &mut [Count]) -> impl Iterator<Item = Count> {
    counts.sort_by_key(|count| count.feature);
    let groups = counts.chunk_by(|a, b| a.feature == b.feature);
    let sum =
        |group: &[Count]| Count { feature: group[0].feature, amount: group.iter().map(|count| count.amount).sum() };
    groups.map(sum).filter(|count| count.amount != 0.0)
}
