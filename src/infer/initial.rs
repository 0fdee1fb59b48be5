//! Reads the initial values of [`crate::Options::init`]. Draws have no names, so it goes by the labels that predict them.

use rustc_hash::FxHashMap;

use super::history::RESULT;
use super::job::{Job, result_label};
use super::mcmc::{TracedRun, trace_by_entries};
use super::start::{RADIUS, tame_draw};
use crate::datum::Datum;
use crate::dist;
use crate::fault::{Fault, FaultKind, Result, nearest};
use crate::graph::{NodeId, Op};
use crate::random::Rng;
use crate::value::{Heap, Items, PackedValue, Tag, Value};

/// The runs that are traced, each nearer to the origin, before their fault is taken to be the program's.
const ATTEMPTS: i32 = 12;

/// The draws of a traced run, some of which have been given other values.
struct Matching<'r> {
    run: &'r TracedRun,
    given: FxHashMap<usize, Value>,
}

/// The value that `init` gives each draw that it speaks of, by the draw's number.
pub fn draws(job: &Job, init: &Datum, rng: &mut Rng) -> Result<FxHashMap<usize, PackedValue>> {
    let mut machine = job.lone_machine();
    machine.mode.predicts = true;
    let mut attempt = 0;
    let (run, continuous) = loop {
        let mut continuous = Vec::new();
        let mut choose = |heap: &mut Heap, number: usize, dist: Value| {
            continuous.extend(dist::family_of(dist).support(heap, dist).count().is_none().then_some(number));
            let listed = continuous.last().filter(|&&last| last == number).and(init.as_slice());
            Some(match listed.and_then(|listed| listed.get(continuous.len() - 1)) {
                Some(value) if *value != Datum::Nil => fitted(heap, value, dist, rng)?,
                _ => tame_draw(heap, dist, RADIUS * 0.5_f64.powi(attempt), rng),
            })
        };
        match trace_by_entries(job, &mut machine, &mut choose, &[]) {
            Err(fault) if fault.kind == FaultKind::Program && attempt < ATTEMPTS => attempt += 1,
            traced => {
                break (
                    traced?.ok_or_else(|| super::out_of_memory("the initial values need", "leave them out, or"))?,
                    continuous,
                );
            }
        }
    };
    let heap = &mut machine.cx.heap;
    let mut matching = Matching { run: &run, given: FxHashMap::default() };
    match (init, init.as_slice()) {
        (Datum::Map(entries), _) => entries.iter().try_for_each(|(label, value)| matching.label(heap, label, value))?,
        (_, Some(values)) if values.len() <= continuous.len() => {
            let nodes = run.graph.ids().filter(|&node| matches!(run.graph.node(node).op, Op::Draw(_)));
            let nodes: Vec<NodeId> = nodes.collect();
            continuous.iter().zip(values).try_for_each(|(&number, value)| matching.node(heap, nodes[number], value))?;
        }
        (_, Some(values)) => {
            let counts =
                format!("{} initial values, but the run has {} continuous draws", values.len(), continuous.len());
            return Err(Fault::new(format!("there are {counts}")).help("give a map from predicted labels to values"));
        }
        _ => return Err(Fault::new(format!("the initial values must be a map such as {{:rate 0.5}}, but got {init}"))),
    }
    if matching.given.is_empty() && matches!(init, Datum::Map(entries) if !entries.is_empty()) {
        let fault =
            Fault::new("none of the initial values is for a draw: each of those labels predicts something computed");
        return Err(fault.help("predict the draw itself, as in (predict :rate rate), and give a value for that label"));
    }
    Ok(matching.given.into_iter().map(|(number, value)| (number, heap.pack(value))).collect())
}

/// `wanted` as a value of `dist`, or a draw if it has another shape, which is then reported.
fn fitted(heap: &mut Heap, wanted: &Datum, dist: Value, rng: &mut Rng) -> Option<Value> {
    let drawn = dist::family(dist)?.draw(heap, dist, rng);
    Some(shaped_like(heap, wanted, drawn).unwrap_or(drawn))
}

/// `wanted` with doubles wherever `like` has them, if it has that shape.
fn shaped_like(heap: &mut Heap, wanted: &Datum, like: Value) -> Option<Value> {
    if like.is(Tag::Float) {
        return wanted.as_f64().map(Value::float);
    }
    if !like.is_sequential() {
        return Some(heap.adopt(wanted));
    }
    let items: Items = heap.walk(like).collect();
    let parts = wanted.as_slice().filter(|parts| parts.len() == items.len())?;
    let items: Items =
        parts.iter().zip(items).map(|(part, like)| shaped_like(heap, part, like)).collect::<Option<_>>()?;
    Some(heap.vector(&items))
}

impl Matching<'_> {
    /// A label that is predicted several times takes a vector, by index.
    fn label(&mut self, heap: &mut Heap, label: &Datum, value: &Datum) -> Result<()> {
        let graph = &self.run.graph;
        let (mut nodes, mut known) = (Vec::new(), Vec::new());
        for node in graph.ids() {
            let Op::Output(position) = graph.node(node).op else { continue };
            let own = self.run.predictions[position as usize].label;
            let own = if own.same(RESULT) { result_label() } else { heap.export(own)? };
            known.push(own.to_string());
            if known[known.len() - 1].trim_start_matches(':') == label.to_string().trim_start_matches(':') {
                nodes.push(graph.arguments(node)[0]);
            }
        }
        match (&nodes[..], value.as_slice()) {
            ([], _) => {
                let fault = Fault::new(format!(
                    "there is an initial value for {label}, but nothing is predicted under that label"
                ));
                Err(match nearest(&label.to_string(), known) {
                    Some(near) => fault.help(format!("did you mean {near}?")),
                    None => fault,
                })
            }
            (&[node], _) => self.node(heap, node, value),
            (_, Some(values)) if values.len() == nodes.len() => {
                nodes.iter().zip(values).try_for_each(|(&node, value)| self.node(heap, node, value))
            }
            _ => Err(Fault::new(format!(
                "{label} is predicted {0} times, so it needs {0} initial values, but got {value}",
                nodes.len()
            ))),
        }
    }

    /// Gives `wanted` to the draws that `node` is, or holds. A value for anything computed is passed over.
    fn node(&mut self, heap: &mut Heap, node: NodeId, wanted: &Datum) -> Result<()> {
        let graph = &self.run.graph;
        let misfit = |heap: &Heap| {
            Fault::new(format!(
                "the initial value {wanted} does not have the shape of {}",
                heap.describe(graph.value(node))
            ))
        };
        match (graph.node(node).op, self.whole_draw(node)) {
            _ if *wanted == Datum::Nil => {}
            (_, Some(number)) => {
                let value = shaped_like(heap, wanted, graph.value(node)).ok_or_else(|| misfit(heap))?;
                self.given.insert(number, value);
            }
            (Op::Build(..), _) if graph.value(node).is_sequential() => {
                let items = self.items(node);
                let parts = wanted.as_slice().filter(|parts| parts.len() == items.len()).ok_or_else(|| misfit(heap))?;
                items.into_iter().zip(parts).try_for_each(|(item, part)| self.node(heap, item, part))?;
            }
            (Op::Build(Tag::Map, _), _) => {
                let Datum::Map(entries) = wanted else { return Err(misfit(heap)) };
                for &[key, item] in graph.arguments(node).as_chunks().0 {
                    let key = heap.export(graph.value(key))?;
                    entries
                        .iter()
                        .filter(|entry| entry.0 == key)
                        .try_for_each(|entry| self.node(heap, item, &entry.1))?;
                }
            }
            _ => {}
        }
        Ok(())
    }

    /// The nodes of the items of a sequence that `node` builds.
    fn items(&self, node: NodeId) -> Vec<NodeId> {
        let (graph, arguments) = (&self.run.graph, self.run.graph.arguments(node));
        match graph.node(node).op {
            Op::Build(Tag::Vector | Tag::List, dropped) => arguments[dropped..].to_vec(),
            Op::Build(Tag::BigVector | Tag::View, _) => {
                arguments[1..].iter().flat_map(|&part| self.items(part)).collect()
            }
            Op::Build(Tag::Node, _) => arguments.iter().flat_map(|&part| self.items(part)).collect(),
            Op::Build(Tag::Cons, _) => [arguments[0]].into_iter().chain(self.items(arguments[1])).collect(),
            _ => Vec::new(),
        }
    }

    /// The number of the draw that `node` is, or whose entries it puts together again.
    fn whole_draw(&self, node: NodeId) -> Option<usize> {
        match self.run.graph.node(self.source(node)?).op {
            Op::Draw(number) => Some(number as usize),
            _ => None,
        }
    }

    /// The node that `node` is a copy of, entry by entry.
    fn source(&self, node: NodeId) -> Option<NodeId> {
        let graph = &self.run.graph;
        if !matches!(graph.node(node).op, Op::Build(..)) {
            return Some(node);
        }
        let items = self.items(node);
        let whole = |(place, &item): (usize, &NodeId)| {
            let item = self.source(item)?;
            let Op::Item { index, length } = graph.node(item).op else { return None };
            ((index as usize, length as usize) == (place, items.len())).then(|| graph.arguments(item)[0])
        };
        let mut wholes = items.iter().enumerate().map(whole);
        let first = wholes.next()??;
        wholes.all(|whole| whole == Some(first)).then_some(first)
    }
}
