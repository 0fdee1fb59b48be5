//! Policies on a graph of beliefs, in terms of values.

use std::sync::{Arc, OnceLock};

use hashbrown::HashTable;
use smallvec::SmallVec;

use super::{Action, Cursor, Decision, Plan, Rule, Step, World, past_horizon};
use crate::datum::{Datum, symbol};
use crate::decide::digest::Digest;
use crate::decide::episodes::Demonstrations;
use crate::decide::graph::{END, Edge, Graph, Place};
use crate::decide::learn::{GraphLoss, Loss};
use crate::decide::rows::Rows;
use crate::decide::settings::{Backup, Learning, Planning, brief, weight_in};
use crate::decide::solve::{Choice, Divergence, Solution};
use crate::dist::{Outcome, categorical, choice_among};
use crate::fault::{Fault, Result, nearest};
use crate::math::ln;
use crate::value::{Heap, Value};

/// A graph whose labels can be found from values.
#[derive(Clone)]
pub struct Beliefs(Arc<Labelled>);

struct Labelled {
    graph: Graph,
    /// Each label, with the hash of its value.
    hashes: HashTable<(u64, u32)>,
    can_end: bool,
    /// For each label, the nodes at which it is seen.
    sightings: OnceLock<Vec<Sighting>>,
}

#[derive(Clone, Copy, PartialEq)]
enum Sighting {
    Never,
    OnlyAt(u32),
    AtSeveral,
}

impl Beliefs {
    pub fn new(graph: Graph, heap: &mut Heap) -> Beliefs {
        let mut hashes = HashTable::with_capacity(graph.labels.len());
        for (datum, label) in graph.labels.iter().zip(0..) {
            let hash = with_value(heap, datum, |heap, value| heap.hash(value));
            hashes.insert_unique(hash, (hash, label), |entry| entry.0);
        }
        Beliefs(Arc::new(Labelled { can_end: graph.can_end(), graph, hashes, sightings: OnceLock::new() }))
    }

    fn graph(&self) -> &Graph {
        &self.0.graph
    }

    fn place(&self, cursor: Cursor) -> Place {
        cursor
            .last
            .as_int()
            .map_or_else(|| self.graph().beginning(), |pair| Place { layer: cursor.taken, pair: pair as usize })
    }

    #[inline]
    fn label(&self, heap: &mut Heap, value: Value) -> Option<u32> {
        let hash = heap.hash(value);
        let mut is =
            |label: u32| with_value(heap, &self.graph().labels[label as usize], |heap, own| heap.equal(own, value));
        self.0.hashes.find(hash, |entry| entry.0 == hash && is(entry.1)).map(|entry| entry.1)
    }

    fn value_of(&self, heap: &mut Heap, label: u32) -> Value {
        self.graph().labels.get(label as usize).map_or(Value::keyword(symbol!("end")), |datum| heap.adopt(datum))
    }

    #[inline]
    fn edge(&self, heap: &mut Heap, place: Place, seen: Value) -> Result<Edge> {
        let edge = self.label(heap, seen).and_then(|label| self.graph().edge_from(place, label));
        edge.ok_or_else(|| self.cannot_see(heap, place, seen).argument(1))
    }

    /// The node for `seen` at any point of a run, if that is all that the action depends on. `fault` says that it cannot
    /// be seen first.
    #[cold]
    fn later_node(&self, heap: &mut Heap, seen: Value, fault: Fault) -> Result<u32> {
        let graph = self.graph();
        let sightings = self.0.sightings.get_or_init(|| {
            let mut sightings = vec![Sighting::Never; graph.labels.len()];
            for edge in graph.edges.items().iter().filter(|edge| edge.seen != END) {
                let (known, here) = (&mut sightings[edge.seen as usize], Sighting::OnlyAt(edge.node));
                *known = if *known == Sighting::Never || *known == here { here } else { Sighting::AtSeveral };
            }
            sightings
        });
        let reason = match self.label(heap, seen).map_or(Sighting::Never, |label| sightings[label as usize]) {
            Sighting::Never => return Err(fault),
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
    fn cannot_see(&self, heap: &Heap, place: Place, seen: Value) -> Fault {
        // A lazy value may turn out to be possible once it is forced.
        if let Err(fault) = heap.export(seen) {
            return fault;
        }
        if self.graph().horizon == Some(place.layer) {
            return past_horizon(heap, seen, place.layer);
        }
        let possible: Vec<_> =
            self.graph().edges_from(place).map(|edge| edge.seen).filter(|&seen| seen != END).collect();
        let cannot = format!("the agent cannot see {} here", heap.describe(seen));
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
        .help("give a :horizon or a :discount below 1, or let runs end and make every cycle cost more")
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

    fn solve(&self, weights: &Datum, planning: Planning) -> Result<Arc<dyn Plan>> {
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
        let numbers: Vec<f64> = numbers.collect::<Result<_>>()?;
        let mut solution = Solution::new(self.graph(), planning);
        solution.solve(self.graph(), &numbers).map_err(diverges)?;
        Ok(Arc::new(Tables { beliefs: self.clone(), solution, weights: entries[..].into() }))
    }

    fn loss(&self, heap: &mut Heap, episodes: &Demonstrations, learning: &Learning) -> Result<Box<dyn Loss + '_>> {
        self.check_backup(learning.planning.backup)?;
        let (graph, mut choices) = (self.graph(), Rows::default());
        for episode in episodes.iter() {
            let end = episode.follow(graph.beginning(), |place, seen, action| {
                let choice = self.choice(heap, place, seen, action)?;
                choices.add(choice);
                Ok(choice.place(graph))
            })?;
            episode.check_whole(graph.edge_from(end, END).is_some(), learning)?;
            choices.close();
        }
        Ok(Box::new(GraphLoss::new(graph, choices, learning)?))
    }
}

struct Tables {
    beliefs: Beliefs,
    solution: Solution,
    weights: Arc<[(Datum, Datum)]>,
}

impl Tables {
    fn probabilities(&self, layer: usize, node: usize) -> &[f64] {
        self.solution.probabilities(layer, self.beliefs.graph().pairs_of(node))
    }

    fn cursor(&self, choice: Choice) -> Cursor {
        Cursor { taken: choice.place(self.beliefs.graph()).layer, last: Value::int(choice.pair as i64) }
    }

    fn decision(&self, layer: usize, edge: Edge) -> Decision {
        let (graph, node) = (self.beliefs.graph(), edge.node as usize);
        let action = |((pair, &option), &probability): ((usize, &u32), &f64)| {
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
        let expected = self.solution.expected(graph, self.beliefs.place(cursor)).map_err(diverges)?;
        let spare = self.weights.iter().map(|entry| (entry.0.clone(), Datum::Float(0.0)));
        let counted = graph.features.iter().cloned().zip(expected.features.into_iter().map(Datum::Float));
        Ok((Datum::map(spare.chain(counted)), expected.entropy))
    }

    fn seen_dist(&self, heap: &mut Heap, cursor: Cursor) -> Result<Value> {
        let edges = self.beliefs.graph().edges_from(self.beliefs.place(cursor));
        let entries: SmallVec<[_; 8]> =
            edges.map(|edge| (self.beliefs.value_of(heap, edge.seen), edge.probability)).collect();
        categorical(heap, &entries)
    }

    fn log_seen(&self, heap: &mut Heap, cursor: Cursor, seen: Option<Value>) -> Result<f64> {
        let place = self.beliefs.place(cursor);
        let edge = match seen {
            Some(seen) => Some(self.beliefs.edge(heap, place, seen)?),
            None => self.beliefs.graph().edge_from(place, END),
        };
        Ok(ln(edge.map_or(0.0, |edge| edge.probability)))
    }

    fn action_dist(&self, heap: &mut Heap, cursor: Cursor, seen: Value) -> Result<Value> {
        let node = match self.beliefs.edge(heap, self.beliefs.place(cursor), seen) {
            Ok(edge) => edge.node,
            Err(fault) if cursor.last.is_nil() => self.beliefs.later_node(heap, seen, fault)?,
            Err(fault) => return Err(fault),
        } as usize;
        let options = self.beliefs.graph().options[node].iter().map(|&label| self.beliefs.value_of(heap, label));
        let entries: SmallVec<[_; 8]> = options.zip(self.probabilities(cursor.taken, node).iter().copied()).collect();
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
        let edges = self.beliefs.graph().edges_from(self.beliefs.place(cursor)).filter(|edge| edge.seen != END);
        let mut decisions: Vec<_> = edges.map(|edge| self.decision(cursor.taken, edge)).collect();
        decisions.sort_by(|a, b| b.probability.total_cmp(&a.probability).then_with(|| a.seen.cmp(&b.seen)));
        Ok(Rule::Decisions(decisions))
    }

    fn can_end(&self) -> bool {
        self.beliefs.0.can_end
    }
}
