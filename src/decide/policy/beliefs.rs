//! Policies on a graph of beliefs, in terms of values.

use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use hashbrown::HashTable;
use smallvec::SmallVec;

use super::{Action, Cursor, Decision, Plan, PolicyState, Rule, Step, World, past_horizon, table};
use crate::datum::{Datum, symbol};
use crate::decide::digest::Digest;
use crate::decide::episodes::Demonstrations;
use crate::decide::graph::{END, Edge, Goal, Graph, Place};
use crate::decide::learn::{Capacity, GraphLoss, Group, Loss};
use crate::decide::rows::Rows;
use crate::decide::settings::{Backup, Learning, Planning, brief, weight_in};
use crate::decide::solve::paths::{Network, PathSums};
use crate::decide::solve::{Choice, Divergence, Solution};
use crate::dist::{Outcome, categorical, choice_among};
use crate::fault::{Fault, Result, nearest};
use crate::math::ln;
use crate::value::{Heap, Value};

/// A graph whose labels can be found from values, with the goal that ends its runs.
#[derive(Clone)]
pub struct Beliefs {
    shared: Arc<Labelled>,
    goal: Option<Arc<Goal>>,
}

struct Labelled {
    graph: Graph,
    /// Each label, with the hash of its value.
    hashes: OnceLock<HashTable<(u64, u32)>>,
    can_end: bool,
    /// For each label, the nodes at which it is seen.
    sightings: OnceLock<Vec<Sighting>>,
    network: OnceLock<Option<Arc<Network>>>,
    /// Keeps those for the weights that were solved last, since other goals are likely to follow.
    latest_sums: Mutex<Option<Arc<PathSums>>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Sighting {
    Never,
    OnlyAt(u32),
    AtSeveral,
}

impl Beliefs {
    pub fn new(graph: Graph) -> Beliefs {
        let (hashes, sightings, network, latest_sums) = Default::default();
        let shared = Labelled { can_end: graph.can_end(), graph, hashes, sightings, network, latest_sums };
        Beliefs { shared: Arc::new(shared), goal: None }
    }

    fn graph(&self) -> &Graph {
        &self.shared.graph
    }

    fn toward(&self, goal: Option<&Datum>) -> Result<Beliefs> {
        let goal = goal.map(|seen| Goal::of(self.graph(), seen)).transpose()?;
        Ok(Beliefs { shared: self.shared.clone(), goal: goal.map(Arc::new) })
    }

    fn is_goal(&self, label: u32) -> bool {
        self.goal.as_ref().is_some_and(|goal| goal.label == label)
    }

    /// What may be seen at the next decision.
    fn onward(&self, place: Place) -> impl Iterator<Item = Edge> {
        self.graph().edges_from(place).filter(|edge| edge.seen != END && !self.is_goal(edge.seen))
    }

    fn chance_of_ending(&self, place: Place) -> f64 {
        self.graph().chance_of_ending(place, self.goal.as_deref())
    }

    /// The graph as a network, if its values are sums over paths.
    fn network(&self, planning: Planning) -> Option<&Arc<Network>> {
        let network = || self.shared.network.get_or_init(|| Network::of(self.graph()).map(Arc::new)).as_ref();
        Network::suits(planning).then(network).flatten()
    }

    /// The solution for `weights`, where sums over paths give it.
    fn by_paths(&self, weights: &[f64], planning: Planning) -> Result<Option<Solution>, Divergence> {
        let (graph, goal) = (self.graph(), self.goal.as_deref());
        let Some(network) = self.network(planning) else { return Ok(None) };
        let Some(terminal) = network.terminal(goal) else { return Ok(None) };
        let sums = network.weigh(graph, weights);
        *self.shared.latest_sums.lock().unwrap_or_else(PoisonError::into_inner) = Some(sums.clone());
        Ok(if sums.are_finite(graph, &[goal])? { sums.solution(graph, terminal, self.goal.as_ref()) } else { None })
    }

    /// `weights` is a map, and `numbers` has the weight of each feature.
    fn tables(self, weights: Arc<[(Datum, Datum)]>, numbers: Arc<[f64]>, planning: Planning) -> Result<Arc<dyn Plan>> {
        let by_iteration = || {
            let mut solution = Solution::new(self.graph(), planning, self.goal.clone());
            solution.solve(self.graph(), &numbers).map(|()| solution)
        };
        let solution = self.by_paths(&numbers, planning).transpose().unwrap_or_else(by_iteration).map_err(diverges)?;
        Ok(Arc::new(Tables { beliefs: self, solution, weights, numbers, planning }))
    }

    fn place(&self, cursor: Cursor) -> Place {
        cursor
            .last
            .as_int()
            .map_or_else(|| self.graph().beginning(), |pair| Place { layer: cursor.taken, pair: pair as usize })
    }

    #[inline]
    fn label(&self, heap: &mut Heap, value: Value) -> Option<u32> {
        let hashes = self.shared.hashes.get_or_init(|| hashes_of(&self.graph().labels, heap));
        let hash = heap.hash(value);
        let mut is =
            |label: u32| with_value(heap, &self.graph().labels[label as usize], |heap, own| heap.equal(own, value));
        hashes.find(hash, |entry| entry.0 == hash && is(entry.1)).map(|entry| entry.1)
    }

    fn value_of(&self, heap: &mut Heap, label: u32) -> Value {
        self.graph().labels.get(label as usize).map_or(Value::keyword(symbol!("end")), |datum| heap.adopt(datum))
    }

    #[inline]
    fn edge(&self, heap: &mut Heap, place: Place, seen: Value) -> Result<Edge> {
        let label = self.label(heap, seen).filter(|&label| !self.is_goal(label));
        let edge = label.and_then(|label| self.graph().edge_from(place, label));
        edge.ok_or_else(|| self.cannot_see(heap, place, seen).argument(1))
    }

    /// The node for `seen` at any point of a run, if that is all that the action depends on. `fault` says that it cannot
    /// be seen first.
    #[cold]
    fn later_node(&self, heap: &mut Heap, seen: Value, fault: Fault) -> Result<u32> {
        let graph = self.graph();
        let sightings = self.shared.sightings.get_or_init(|| {
            let mut sightings = vec![Sighting::Never; graph.labels.len()];
            for edge in graph.edges.items().iter().filter(|edge| edge.seen != END) {
                let (known, here) = (&mut sightings[edge.seen as usize], Sighting::OnlyAt(edge.node));
                *known = if *known == Sighting::Never || *known == here { here } else { Sighting::AtSeveral };
            }
            sightings
        });
        let reason = match self.label(heap, seen).map_or(Sighting::Never, |label| sightings[label as usize]) {
            Sighting::Never => return Err(fault),
            Sighting::OnlyAt(node) if self.goal.as_ref().is_some_and(|goal| goal.ended[node as usize]) => {
                return Err(fault);
            }
            Sighting::OnlyAt(node) if graph.horizon.is_none() => return Ok(node),
            Sighting::OnlyAt(_) => "the time left",
            Sighting::AtSeveral => "what came before",
        };
        Err(fault.help(format!(
            "it can see that later, but its action then depends on {reason}: `advance` the policy to there, or let the \
             agent start anywhere"
        )))
    }

    #[inline]
    fn choice(&self, heap: &mut Heap, place: Place, seen: Value, action: Value) -> Result<Choice> {
        let node = self.edge(heap, place, seen)?.node as usize;
        let options = &self.graph().options[node];
        match self.label(heap, action).and_then(|label| options.iter().position(|&option| option == label)) {
            Some(index) => Ok(Choice { layer: place.layer, node, pair: self.graph().pairs_of(node).start + index }),
            None => Err(self.cannot_take(heap, options, seen, action).argument(2)),
        }
    }

    #[cold]
    fn cannot_see(&self, heap: &mut Heap, place: Place, seen: Value) -> Fault {
        // A lazy value may turn out to be possible once it is forced.
        if let Err(fault) = heap.export(seen) {
            return fault;
        }
        if self.graph().horizon == Some(place.layer) {
            return past_horizon(heap, seen, place.layer);
        }
        let possible: Vec<_> = self.onward(place).map(|edge| edge.seen).collect();
        let cannot = format!("the agent cannot see {} here", heap.describe(seen));
        if self.label(heap, seen).is_some_and(|label| self.is_goal(label)) {
            return Fault::new(format!("{cannot}: that is its goal, where its run ends with no decision"));
        }
        match possible.is_empty() {
            true => Fault::new(format!("{cannot}: its run has ended")),
            false => Fault::new(cannot).help(format!("it can see {}", self.listed(&possible))),
        }
    }

    #[cold]
    fn cannot_take(&self, heap: &Heap, options: &[u32], seen: Value, action: Value) -> Fault {
        heap.export(action).err().unwrap_or_else(|| {
            Fault::new(format!("{} is not an option on seeing {}", heap.describe(action), heap.describe(seen)))
                .help(format!("the options are {}", self.listed(options)))
        })
    }

    fn listed(&self, labels: &[u32]) -> String {
        const SHOWN: usize = 8;
        let shown: Vec<_> =
            labels.iter().take(SHOWN).map(|&label| brief(&self.graph().labels[label as usize])).collect();
        let more = if labels.len() > SHOWN { format!(" and {} more", labels.len() - SHOWN) } else { String::new() };
        shown.join(", ") + &more
    }

    fn check_backup(&self, backup: Backup) -> Result<()> {
        if backup != Backup::LatentCrf || self.graph().outcomes.is_some() {
            return Ok(());
        }
        Err(Fault::new("the :latent-crf backup needs an MDP, but this agent's run has state that it has not seen")
            .help("put the whole state in `seen`, or use the :causal backup"))
    }
}

#[cold]
fn hashes_of(labels: &[Datum], heap: &mut Heap) -> HashTable<(u64, u32)> {
    let mut hashes = HashTable::with_capacity(labels.len());
    for (datum, label) in labels.iter().zip(0..) {
        let hash = with_value(heap, datum, |heap, value| heap.hash(value));
        hashes.insert_unique(hash, (hash, label), |entry| entry.0);
    }
    hashes
}

/// Calls `read` on `datum` as a value that is freed afterwards.
#[inline]
fn with_value<T>(heap: &mut Heap, datum: &Datum, read: impl FnOnce(&Heap, Value) -> T) -> T {
    heap.region(|heap| {
        let value = heap.adopt(datum);
        read(heap, value)
    })
}

fn diverges(divergence: Divergence) -> Fault {
    let why = match divergence.cycles {
        Some(_) => "some cycle earns more, with the entropy of its choices, than it costs",
        None => "they pass every bound, as they do wherever a run can be unable to end",
    };
    Fault::new(format!("the agent's values diverge: {why}"))
        .help("give a :horizon or a :discount below 1, or let runs end, as at a :goal, and make every cycle cost more")
}

impl World for Beliefs {
    fn digest(&self) -> Digest {
        self.graph().digest()
    }

    fn bytes(&self) -> usize {
        self.graph().bytes()
    }

    fn beliefs(&self) -> Option<usize> {
        Some(self.graph().nodes())
    }

    fn features(&self) -> Vec<Datum> {
        self.graph().features.clone()
    }

    fn solve(&self, weights: &Datum, planning: Planning, goal: Option<&Datum>) -> Result<Arc<dyn Plan>> {
        self.check_backup(planning.backup)?;
        let Datum::Map(entries) = weights else {
            return Err(Fault::needs(format!("a map of weights, but got {}", brief(weights))));
        };
        let features = &self.graph().features;
        let missing = |feature: &Datum| {
            let spare = entries.iter().filter(|entry| !features.contains(&entry.0)).map(|entry| brief(&entry.0));
            Fault::new(format!("the feature {} has no weight", brief(feature))).help(
                match nearest(&brief(feature), spare) {
                    Some(near) => format!("is {near} a slip for it?"),
                    None => "give it one, even if that is 0".into(),
                },
            )
        };
        let numbers = features.iter().map(|feature| weight_in(weights, feature)?.ok_or_else(|| missing(feature)));
        let numbers = numbers.collect::<Result<_>>()?;
        self.toward(goal).map_err(|fault| fault.argument(2))?.tables(entries[..].into(), numbers, planning)
    }

    fn loss(
        &self,
        heap: &mut Heap,
        episodes: &Demonstrations,
        learning: &Learning,
        capacity: Capacity,
    ) -> Result<Box<dyn Loss + '_>> {
        self.check_backup(learning.planning.backup)?;
        let graph = self.graph();
        let mut groups = Vec::new();
        for (goal, episodes) in episodes.by_goal() {
            let beliefs = self.toward(goal).map_err(|fault| episodes[0].at_goal(fault))?;
            let mut choices = Rows::default();
            for episode in episodes {
                let end = episode.follow(graph.beginning(), |place, seen, action| {
                    let choice = beliefs.choice(heap, place, seen, action)?;
                    choices.add(choice);
                    Ok(choice.place(graph))
                })?;
                episode.check_whole(beliefs.chance_of_ending(end) > 0.0, learning)?;
                choices.close();
            }
            groups.push(Group::new(graph, beliefs.goal, choices, learning));
        }
        Ok(Box::new(GraphLoss::new(graph, self.network(learning.planning), groups, learning, capacity)?))
    }
}

struct Tables {
    beliefs: Beliefs,
    solution: Solution,
    weights: Arc<[(Datum, Datum)]>,
    numbers: Arc<[f64]>,
    planning: Planning,
}

impl Tables {
    fn probabilities(&self, layer: usize, node: usize) -> SmallVec<[f64; 8]> {
        self.solution.probabilities(self.beliefs.graph(), layer, node)
    }

    fn cursor(&self, choice: Choice) -> Cursor {
        Cursor { taken: choice.place(self.beliefs.graph()).layer, last: Value::int(choice.pair as i64) }
    }

    fn decision(&self, layer: usize, edge: Edge) -> Decision {
        let (graph, node) = (self.beliefs.graph(), edge.node as usize);
        let action = |((pair, &option), probability): ((usize, &u32), f64)| {
            let q = self.solution.value(graph, Choice { layer, node, pair }.place(graph));
            Action { value: graph.labels[option as usize].clone(), probability, q }
        };
        let options = graph.pairs_of(node).zip(&graph.options[node]);
        let mut actions: Vec<_> = options.zip(self.probabilities(layer, node)).map(action).collect();
        actions.sort_by(|a, b| b.probability.total_cmp(&a.probability).then(b.q.total_cmp(&a.q)));
        Decision { seen: graph.labels[edge.seen as usize].clone(), probability: edge.probability, actions }
    }
}

impl Plan for Tables {
    fn bytes(&self) -> usize {
        self.solution.bytes() + size_of_val(&self.weights[..])
    }

    fn value(&self, _: &mut Heap, cursor: Cursor) -> Result<f64> {
        Ok(self.solution.value(self.beliefs.graph(), self.beliefs.place(cursor)))
    }

    fn expected(&self, _: &mut Heap, cursor: Cursor) -> Result<(Datum, f64)> {
        let graph = self.beliefs.graph();
        let solution = self.solution.tabulated(graph, &self.numbers).map_err(diverges)?;
        let expected = solution.expected(graph, self.beliefs.place(cursor)).map_err(diverges)?;
        let spare = self.weights.iter().map(|entry| (entry.0.clone(), Datum::Float(0.0)));
        let counted = graph.features.iter().cloned().zip(expected.features.into_iter().map(Datum::Float));
        Ok((Datum::map(spare.chain(counted)), expected.entropy))
    }

    fn seen_dist(&self, heap: &mut Heap, cursor: Cursor) -> Result<Value> {
        let place = self.beliefs.place(cursor);
        let end = Some((END, self.beliefs.chance_of_ending(place))).filter(|end| end.1 > 0.0);
        let labels = self.beliefs.onward(place).map(|edge| (edge.seen, edge.probability)).chain(end);
        let entries: SmallVec<[_; 8]> =
            labels.map(|(label, probability)| (self.beliefs.value_of(heap, label), probability)).collect();
        categorical(heap, &entries)
    }

    fn log_seen(&self, heap: &mut Heap, cursor: Cursor, seen: Option<Value>) -> Result<f64> {
        let place = self.beliefs.place(cursor);
        Ok(ln(match seen {
            Some(seen) => self.beliefs.edge(heap, place, seen)?.probability,
            None => self.beliefs.chance_of_ending(place),
        }))
    }

    fn action_dist(&self, heap: &mut Heap, cursor: Cursor, seen: Value) -> Result<Value> {
        let node = match self.beliefs.edge(heap, self.beliefs.place(cursor), seen) {
            Ok(edge) => edge.node,
            Err(fault) if cursor.last.is_nil() => self.beliefs.later_node(heap, seen, fault)?,
            Err(fault) => return Err(fault),
        } as usize;
        let options = self.beliefs.graph().options[node].iter().map(|&label| self.beliefs.value_of(heap, label));
        let entries: SmallVec<[_; 8]> = options.zip(self.probabilities(cursor.taken, node)).collect();
        if !entries.iter().any(|entry| self.solution.has_underflowed(entry.1)) {
            return categorical(heap, &entries);
        }
        let graph = self.beliefs.graph();
        let outcome = |(pair, &(value, _)): (usize, &(Value, f64))| {
            let choice = Choice { layer: cursor.taken, node, pair };
            Outcome { value, log_probability: self.solution.log_probability(graph, choice) }
        };
        choice_among(heap, &graph.pairs_of(node).zip(&entries).map(outcome).collect::<Vec<_>>())
    }

    fn advance(&self, heap: &mut Heap, cursor: Cursor, seen: Value, action: Value) -> Result<Cursor> {
        Ok(self.cursor(self.beliefs.choice(heap, self.beliefs.place(cursor), seen, action)?))
    }

    fn step(&self, heap: &mut Heap, cursor: Cursor, seen: Value, action: Value) -> Result<Step> {
        let graph = self.beliefs.graph();
        let choice = self.beliefs.choice(heap, self.beliefs.place(cursor), seen, action)?;
        let probabilities = self.probabilities(choice.layer, choice.node);
        let likeliest = probabilities.iter().copied().fold(0.0, f64::max) * (1.0 - 1e-9);
        let guesses = probabilities.iter().filter(|&&probability| probability >= likeliest).count();
        let guessed = probabilities[choice.pair - graph.pairs_of(choice.node).start] >= likeliest;
        let error = Some(1.0 - f64::from(guessed) / guesses as f64);
        Ok(Step { after: self.cursor(choice), log_probability: self.solution.log_probability(graph, choice), error })
    }

    fn rule(&self, _: &mut Heap, cursor: Cursor) -> Result<Rule> {
        let edges = self.beliefs.onward(self.beliefs.place(cursor));
        let mut decisions: Vec<_> = edges.map(|edge| self.decision(cursor.taken, edge)).collect();
        decisions.sort_by(|a, b| b.probability.total_cmp(&a.probability).then_with(|| a.seen.cmp(&b.seen)));
        Ok(Rule::Decisions(decisions))
    }

    fn states(&self, cursor: Cursor) -> Result<Box<dyn Iterator<Item = PolicyState> + '_>> {
        let graph = self.beliefs.graph();
        let state = |(layer, edge): (usize, Edge)| {
            let Decision { seen, actions, .. } = self.decision(layer, edge);
            let belief = edge.node as usize;
            let value = self.solution.node_value(layer, belief);
            PolicyState { step: graph.horizon.map(|_| layer + 1), belief, seen, value, actions }
        };
        Ok(Box::new(table::decisions(graph, self.beliefs.goal.as_deref(), self.beliefs.place(cursor)).map(state)))
    }

    fn toward(&self, goal: Option<&Datum>) -> Result<Arc<dyn Plan>> {
        self.beliefs.toward(goal)?.tables(self.weights.clone(), self.numbers.clone(), self.planning)
    }

    fn can_end(&self) -> bool {
        self.beliefs.shared.can_end || self.beliefs.goal.is_some()
    }
}
