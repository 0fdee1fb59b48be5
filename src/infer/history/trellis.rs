//! The history of a population: a graph whose nodes are groups of runs, and whose edges carry predictions.
//!
//! An edge is added only once every edge into its parent is there, so the reverse of their order is a topological one.
//! The part of a node's weight that no edge accounts for came from runs that had predicted nothing.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::labels::Slot;
use super::transitions::Transitions;
use crate::answer::Ancestry;
use crate::math::exp;
use crate::value::{Roots, Value};

pub type Node = u32;

/// The node of a run that has predicted nothing yet, and the node at which all finished runs end.
pub const NO_HISTORY: Node = 0;
pub const END: Node = 1;

pub struct Trellis {
    /// The log weight that reached each node, before any pruning or resampling.
    pub(super) totals: Vec<f64>,
    pub(super) edges: Vec<Edge>,
    /// In the order of their edges.
    pub(super) notes: Vec<Note>,
    /// That of the particle which made each note, as far as the last that has one.
    pub(super) ancestries: Vec<Option<Ancestry>>,
    /// Each with the number of edges that were there before it.
    pub(super) bundles: Vec<(usize, Bundle)>,
    bundle_bytes: usize,
    /// The probabilities of the distributions in mixtures, one after another.
    pub probabilities: Vec<f64>,
    /// Most predictions are numbers or keywords, which collecting the store need not visit.
    pub has_stored_value: bool,
}

#[derive(Clone, Copy)]
pub(super) struct Edge {
    pub parent: Node,
    pub child: Node,
    pub log_weight: f64,
}

/// A prediction on an edge.
#[derive(Clone, Copy)]
pub(super) struct Note {
    pub edge: u32,
    /// How many independent particles took the edge.
    pub ess: f32,
    pub slot: Slot,
    pub value: Value,
}

/// Many edges that are kept as one.
pub(super) enum Bundle {
    Mixture(Mixture),
    Layer(Layer),
    Transitions(Box<Transitions>),
}

/// The edges from several states, by draws over one support, to one child for each outcome.
pub struct Mixture {
    pub members: Box<[Member]>,
    pub children: Box<[Node]>,
    pub log_scale: f64,
}

#[derive(Clone, Copy)]
pub struct Member {
    pub parent: Node,
    /// Where the probabilities of its outcomes start.
    pub probabilities: u32,
    /// Relative to the mixture's scale.
    pub weight: f64,
}

/// One prediction by each particle of a block, which takes it from its parent to a node of its own.
pub struct Layer {
    pub slot: Slot,
    pub parents: Vec<Node>,
    pub values: RowValues,
    /// That of each particle, or none at all.
    pub ancestries: Vec<Ancestry>,
    /// The first of those nodes, which are consecutive.
    pub children: Node,
}

/// A value for each particle of a block.
pub enum RowValues {
    Same(Value),
    Reals(Vec<f64>),
    Each(Vec<Value>),
}

/// One step of a walk from the newest part of the trellis to the oldest.
pub(super) enum Part {
    /// With the range of its notes.
    Edge(Edge, Range<usize>),
    /// By number.
    Bundle(usize),
}

/// How far such a walk has come.
pub(super) struct Backward {
    edges: usize,
    notes: usize,
    bundles: usize,
}

impl RowValues {
    #[inline(always)]
    pub fn at(&self, row: usize) -> Value {
        match self {
            RowValues::Same(value) => *value,
            RowValues::Reals(numbers) => Value::float(numbers[row]),
            RowValues::Each(values) => values[row],
        }
    }

    /// Those that are not bare doubles.
    pub fn boxed_mut(&mut self) -> &mut [Value] {
        match self {
            RowValues::Same(value) => std::slice::from_mut(value),
            RowValues::Reals(_) => &mut [],
            RowValues::Each(values) => values,
        }
    }
}

impl Backward {
    /// Passes over the edges that come next, as far as a bundle or one that `is_wanted`.
    pub fn skip_to(&mut self, trellis: &Trellis, is_wanted: impl Fn(&Edge) -> bool) {
        let least = self.bundles.checked_sub(1).map_or(0, |last| trellis.bundles[last].0.min(self.edges));
        self.edges = trellis.edges[least..self.edges].iter().rposition(is_wanted).map_or(least, |at| least + at + 1);
        self.notes = trellis.notes[..self.notes].partition_point(|note| (note.edge as usize) < self.edges);
    }

    #[inline(always)]
    pub fn next(&mut self, trellis: &Trellis) -> Option<Part> {
        if self.bundles > 0 && trellis.bundles[self.bundles - 1].0 >= self.edges {
            self.bundles -= 1;
            return Some(Part::Bundle(self.bundles));
        }
        self.edges = self.edges.checked_sub(1)?;
        let end = self.notes;
        while self.notes > 0 && trellis.notes[self.notes - 1].edge as usize == self.edges {
            self.notes -= 1;
        }
        Some(Part::Edge(trellis.edges[self.edges], self.notes..end))
    }
}

impl Bundle {
    fn bytes(&self) -> usize {
        size_of::<(usize, Bundle)>()
            + match self {
                Bundle::Mixture(mixture) => size_of_val(&mixture.members[..]) + size_of_val(&mixture.children[..]),
                Bundle::Transitions(transitions) => transitions.bytes(),
                Bundle::Layer(layer) => {
                    layer.parents.len() * (size_of::<Node>() + Value::BYTES) + size_of_val(&layer.ancestries[..])
                }
            }
    }
}

impl Default for Trellis {
    fn default() -> Trellis {
        Trellis {
            totals: vec![0.0; END as usize + 1],
            edges: Vec::new(),
            notes: Vec::new(),
            ancestries: Vec::new(),
            bundles: Vec::new(),
            bundle_bytes: 0,
            probabilities: Vec::new(),
            has_stored_value: false,
        }
    }
}

impl Trellis {
    /// Empties it for a new sweep. The probabilities stay, since tables of them are kept too.
    pub fn clear(&mut self) {
        self.totals.truncate(END as usize + 1);
        self.edges.clear();
        self.notes.clear();
        self.ancestries.clear();
        self.bundles.clear();
        self.bundle_bytes = 0;
    }

    pub fn is_empty(&self) -> bool {
        self.edges.is_empty() && self.bundles.is_empty()
    }

    pub fn bytes(&self) -> usize {
        // A pass over the edges and notes takes a number or so for each.
        32 * (self.edges.len() + self.notes.len())
            + 8 * (self.totals.len() + self.probabilities.len() + self.ancestries.len())
            + self.bundle_bytes
    }

    #[inline]
    pub fn node(&mut self, log_total: f64) -> Node {
        self.totals.push(log_total);
        (self.totals.len() - 1) as Node
    }

    fn nodes(&mut self, count: usize) -> Range<Node> {
        self.totals.resize(self.totals.len() + count, 0.0);
        (self.totals.len() - count) as Node..self.totals.len() as Node
    }

    #[inline]
    pub fn set_total(&mut self, node: Node, log_total: f64) {
        self.totals[node as usize] = log_total;
    }

    /// The number of notes so far.
    #[inline]
    pub fn noted(&self) -> u32 {
        self.notes.len() as u32
    }

    #[inline]
    pub fn notes_in(&self, range: &Range<u32>) -> impl Iterator<Item = (Slot, Value)> {
        self.notes[range.start as usize..range.end as usize].iter().map(|note| (note.slot, note.value))
    }

    #[inline]
    pub fn link(&mut self, parent: Node, child: Node, log_weight: f64, ess: f64, notes: &[(Slot, Value)]) {
        if parent != NO_HISTORY || !notes.is_empty() {
            for &(slot, value) in notes {
                self.has_stored_value |= !value.is_constant();
                self.notes.push(Note { edge: self.edges.len() as u32, ess: ess as f32, slot, value });
            }
            self.edges.push(Edge { parent, child, log_weight });
        }
    }

    /// Has the notes from the `first` on be those of a particle with this `ancestry`.
    pub fn trace(&mut self, first: u32, ancestry: Ancestry) {
        self.ancestries.resize(first as usize, None);
        self.ancestries.resize(self.notes.len(), Some(ancestry));
    }

    /// A node whose whole history is that of `parent`, and then `notes`.
    #[inline]
    pub fn extend(&mut self, parent: Node, notes: &[(Slot, Value)]) -> Node {
        if notes.is_empty() {
            return parent;
        }
        let child = self.node(0.0);
        self.link(parent, child, 0.0, 1.0, notes);
        child
    }

    fn add_bundle(&mut self, bundle: Bundle) {
        self.bundle_bytes += bundle.bytes();
        self.bundles.push((self.edges.len(), bundle));
    }

    pub fn add_mixture(&mut self, mixture: Mixture) {
        self.add_bundle(Bundle::Mixture(mixture));
    }

    /// The children of `transitions` are numbered from 0, and there are so many. Gives their nodes.
    pub fn add_transitions(&mut self, mut transitions: Transitions, children: usize) -> Vec<Node> {
        self.has_stored_value |= transitions.notes.iter().any(|note| !note.1.is_constant());
        // A child with one edge that bears nothing has the history of its parent, and so needs no node of its own.
        let mut degrees = vec![if transitions.notes.is_empty() { 0_u8 } else { 2 }; children];
        for edge in transitions.edges().filter(|_| transitions.notes.is_empty()) {
            degrees[edge.child as usize] = degrees[edge.child as usize].saturating_add(1);
        }
        let node = |&degree: &u8| if degree == 1 { NO_HISTORY } else { self.node(0.0) };
        let mut nodes = Vec::from_iter(degrees.iter().map(node));
        for edges in &mut transitions.edges {
            edges.retain_mut(|edge| {
                let child = edge.child as usize;
                if degrees[child] == 1 {
                    nodes[child] = edge.parent;
                }
                edge.child = nodes[child];
                degrees[child] != 1
            });
            edges.shrink_to_fit();
        }
        self.add_bundle(Bundle::Transitions(Box::new(transitions)));
        nodes
    }

    /// Has each of `nodes` predict its value, and replaces it by the node that follows.
    pub fn add_layer(&mut self, slot: Slot, nodes: &mut Vec<Node>, mut values: RowValues, ancestries: Vec<Ancestry>) {
        self.has_stored_value |= values.boxed_mut().iter().any(|value| !value.is_constant());
        let children = self.nodes(nodes.len());
        let parents = std::mem::replace(nodes, children.clone().collect());
        self.add_bundle(Bundle::Layer(Layer { slot, parents, values, ancestries, children: children.start }));
    }

    /// Does `work`, and then takes back the edges that it has added, which may bear no notes.
    pub fn provisionally<T>(&mut self, work: impl FnOnce(&mut Trellis) -> T) -> T {
        let edges = self.edges.len();
        let result = work(self);
        self.edges.truncate(edges);
        result
    }

    /// Drops the probabilities that no mixture has. Any table of them is stale afterwards.
    pub fn drop_unused_probabilities(&mut self) {
        let (old, mut moved) = (std::mem::take(&mut self.probabilities), FxHashMap::default());
        for (_, bundle) in &mut self.bundles {
            let Bundle::Mixture(Mixture { members, children, .. }) = bundle else { continue };
            for start in members.iter_mut().map(|member| &mut member.probabilities) {
                *start = *moved.entry(*start).or_insert_with(|| {
                    self.probabilities.extend(&old[*start as usize..][..children.len()]);
                    (self.probabilities.len() - children.len()) as u32
                });
            }
        }
    }

    pub(super) fn backward(&self) -> Backward {
        Backward { edges: self.edges.len(), notes: self.notes.len(), bundles: self.bundles.len() }
    }

    /// The part of `child`'s weight that `log_weight` is.
    #[inline]
    pub(super) fn share(&self, log_weight: f64, child: Node) -> f64 {
        let gap = log_weight - self.totals[child as usize];
        if gap == 0.0 { 1.0 } else { exp(gap) }
    }

    /// For each node, whether one of `roots` descends from it.
    fn ancestry(&self, roots: &mut impl FnMut(&mut dyn FnMut(&mut Node))) -> Vec<bool> {
        let mut is_live = vec![false; self.totals.len()];
        is_live[..=END as usize].fill(true);
        roots(&mut |node| is_live[*node as usize] = true);
        let mut walk = self.backward();
        while let Some(part) = walk.next(self) {
            match part {
                Part::Edge(edge, _) => is_live[edge.parent as usize] |= is_live[edge.child as usize],
                Part::Bundle(number) => match &self.bundles[number].1 {
                    Bundle::Layer(Layer { parents, children, .. }) => {
                        parents
                            .iter()
                            .zip(*children as usize..)
                            .for_each(|(&parent, child)| is_live[parent as usize] |= is_live[child]);
                    }
                    Bundle::Transitions(transitions) => {
                        transitions
                            .edges()
                            .for_each(|edge| is_live[edge.parent as usize] |= is_live[edge.child as usize]);
                    }
                    Bundle::Mixture(Mixture { members, children, .. }) => {
                        if children.iter().any(|&child| is_live[child as usize]) {
                            let parents = members.iter().map(|member| member.parent);
                            parents.chain(children.iter().copied()).for_each(|node| is_live[node as usize] = true);
                        }
                    }
                },
            }
        }
        is_live
    }

    /// Drops the history that no node offered by `roots` descends from, and gives those nodes their new numbers.
    ///
    /// The nodes before `first` go too, and what descends from them then starts with no history.
    pub fn drop_dead(&mut self, first: Node, mut roots: impl FnMut(&mut dyn FnMut(&mut Node))) {
        let (mut is_live, forgotten) = (self.ancestry(&mut roots), END as usize + 1..first.max(END + 1) as usize);
        is_live[forgotten.clone()].fill(false);
        let mut numbers = places_kept(is_live.iter().copied());
        numbers[forgotten].fill(NO_HISTORY);
        let renumber = |node: &mut Node| *node = numbers[*node as usize];
        let edge_numbers = places_kept(self.edges.iter().map(|edge| is_live[edge.child as usize]));
        let mut notes = self.notes.iter();
        self.ancestries
            .retain(|_| notes.next().is_some_and(|note| is_live[self.edges[note.edge as usize].child as usize]));
        self.notes.retain_mut(|note| {
            let stays = is_live[self.edges[note.edge as usize].child as usize];
            note.edge = edge_numbers[note.edge as usize];
            stays
        });
        self.edges.retain(|edge| is_live[edge.child as usize]);
        self.edges.iter_mut().flat_map(|edge| [&mut edge.parent, &mut edge.child]).for_each(renumber);
        self.bundles.retain_mut(|(position, bundle)| {
            *position = edge_numbers[*position] as usize;
            match bundle {
                Bundle::Layer(layer) => {
                    let stays = &is_live[layer.children as usize..];
                    retain(&mut layer.parents, stays);
                    retain(&mut layer.ancestries, stays);
                    match &mut layer.values {
                        RowValues::Same(_) => {}
                        RowValues::Reals(numbers) => retain(numbers, stays),
                        RowValues::Each(values) => retain(values, stays),
                    }
                    layer.parents.iter_mut().chain([&mut layer.children]).for_each(renumber);
                    !layer.parents.is_empty()
                }
                Bundle::Transitions(transitions) => {
                    for edges in &mut transitions.edges {
                        edges.retain(|edge| is_live[edge.child as usize]);
                        edges.shrink_to_fit();
                        for edge in edges {
                            (edge.parent, edge.child) = (numbers[edge.parent as usize], numbers[edge.child as usize]);
                        }
                    }
                    transitions.edges().next().is_some()
                }
                Bundle::Mixture(mixture) => {
                    let stays = mixture.children.iter().all(|&child| is_live[child as usize]);
                    mixture
                        .members
                        .iter_mut()
                        .map(|member| &mut member.parent)
                        .chain(&mut mixture.children)
                        .for_each(renumber);
                    stays
                }
            }
        });
        self.bundle_bytes = self.bundles.iter().map(|bundle| bundle.1.bytes()).sum();
        let mut stays = is_live.iter();
        self.totals.retain(|_| stays.next() == Some(&true));
        roots(&mut |node| renumber(node));
    }
}

impl Roots for Trellis {
    fn visit(&mut self, relocate: &mut dyn FnMut(&mut Value)) {
        if !self.has_stored_value {
            return;
        }
        self.notes.iter_mut().for_each(|note| relocate(&mut note.value));
        for (_, bundle) in &mut self.bundles {
            match bundle {
                Bundle::Layer(layer) => layer.values.boxed_mut().visit(relocate),
                Bundle::Transitions(transitions) => transitions.notes.iter_mut().for_each(|note| relocate(&mut note.1)),
                _ => {}
            }
        }
    }
}

/// Keeps each item whose entry of `stays` is true, and frees the room of the others.
fn retain<T: Copy>(items: &mut Vec<T>, stays: &[bool]) {
    if stays[..items.len()].contains(&false) {
        *items = items.iter().zip(stays).filter(|pair| *pair.1).map(|pair| *pair.0).collect();
    }
}

/// For each item and for the end, how many of the items before it are kept.
fn places_kept(kept: impl Iterator<Item = bool>) -> Vec<u32> {
    kept.chain([false]).scan(0, |before, kept| Some(std::mem::replace(before, *before + u32::from(kept)))).collect()
}
