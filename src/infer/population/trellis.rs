//! The history of a population: a graph whose edges carry predictions. A backward pass over it smooths them.
//!
//! An edge is added only once every edge into its parent is there, so the reverse of their order is a topological one.
//! The part of a node's weight that no edge accounts for came from runs that had predicted nothing.

use std::collections::BTreeMap;

use rand::RngExt;
use rustc_hash::FxHashMap;

use super::ledger::{Entry, Slot};
use super::stretch::{Band, Stretch};
use crate::math::{log_add, log_row_products};
use crate::random::Rng;
use crate::value::Value;

pub type Node = u32;

/// The node of a run that has predicted nothing yet, and the node at which all finished runs end.
pub const NO_HISTORY: Node = 0;
pub const END: Node = 1;

pub struct Trellis {
    /// The log weight that reached each node, before any pruning or resampling.
    totals: Vec<f64>,
    edges: Vec<Edge>,
    /// In the order of their edges.
    pub notes: Vec<Note>,
    /// Most predictions are numbers or keywords, which collecting the store need not visit.
    pub has_stored_value: bool,
    /// Each with the number of edges that were there before it.
    bundles: Vec<(usize, Bundle)>,
    stretches: Vec<Stretch>,
    stretch_bytes: usize,
    members: Vec<Member>,
    children: Vec<Node>,
    /// The probabilities of the distributions in fans, one after another.
    pub probabilities: Vec<f64>,
}

#[derive(Clone, Copy)]
struct Edge {
    parent: Node,
    child: Node,
    log_weight: f64,
}

/// A prediction on an edge.
#[derive(Clone, Copy)]
pub struct Note {
    edge: u32,
    /// How many independent rows took the edge.
    pub rows: f32,
    pub slot: Slot,
    pub value: Value,
}

/// Many edges that are kept as one.
enum Bundle {
    Fan(Fan),
    /// The stretch with this number.
    Stretch(usize),
}

/// The edges from several runs, by draws over one support, to one child for each outcome.
struct Fan {
    members: std::ops::Range<usize>,
    children: std::ops::Range<usize>,
    log_scale: f64,
}

#[derive(Clone, Copy)]
pub struct Member {
    pub parent: Node,
    /// Where the probabilities of its outcomes start.
    pub probabilities: u32,
    /// Relative to the fan's scale.
    pub weight: f64,
}

/// One step of a walk from the newest part of the trellis to the oldest.
enum Part<'a> {
    Edge(&'a Edge, std::ops::Range<usize>),
    Fan(&'a Fan),
    Stretch(usize),
}

impl Default for Trellis {
    fn default() -> Trellis {
        let (edges, notes, bundles, stretches, members, children, probabilities) = Default::default();
        Trellis {
            totals: vec![0.0; 2],
            edges,
            notes,
            has_stored_value: false,
            bundles,
            stretches,
            stretch_bytes: 0,
            members,
            children,
            probabilities,
        }
    }
}

impl Trellis {
    /// Empties it for a new sweep. The probabilities stay, since tables of them are kept too.
    pub fn clear_history(&mut self) {
        self.totals.truncate(END as usize + 1);
        self.edges.clear();
        self.notes.clear();
        self.bundles.clear();
        self.stretches.clear();
        self.stretch_bytes = 0;
        self.members.clear();
        self.children.clear();
    }

    /// Every predicted value that lies in the store, and perhaps others.
    pub fn stored_values(&mut self) -> impl Iterator<Item = &mut Value> {
        let count = if self.has_stored_value { self.notes.len() } else { 0 };
        self.notes[..count].iter_mut().map(|note| &mut note.value)
    }

    #[inline]
    pub fn notes_in(&self, range: &std::ops::Range<u32>) -> impl Iterator<Item = (Slot, Value)> {
        self.notes[range.start as usize..range.end as usize].iter().map(|note| (note.slot, note.value))
    }

    /// A measure of the work of a pass.
    pub fn size(&self) -> usize {
        self.edges.len() + self.notes.len() + self.members.len() + self.stretches.len()
    }

    pub fn bytes(&self) -> usize {
        32 * self.size()
            + 8 * (self.totals.len() + self.probabilities.len())
            + 4 * self.children.len()
            + self.stretch_bytes
    }

    #[inline]
    pub fn node(&mut self, log_total: f64) -> Node {
        self.totals.push(log_total);
        (self.totals.len() - 1) as Node
    }

    /// Adds `stretch`, with a node for each of the rows that it ends in, and gives the first of those.
    pub fn add_stretch(&mut self, mut stretch: Stretch, rows: usize) -> Node {
        let first = self.totals.len() as Node;
        self.totals.resize(self.totals.len() + rows, 0.0);
        stretch.exits = first..first + rows as Node;
        self.stretch_bytes += stretch.bytes();
        self.bundles.push((self.edges.len(), Bundle::Stretch(self.stretches.len())));
        self.stretches.push(stretch);
        first
    }

    #[inline]
    pub fn set_total(&mut self, node: Node, log_total: f64) {
        self.totals[node as usize] = log_total;
    }

    #[inline]
    pub fn link(&mut self, parent: Node, child: Node, log_weight: f64, rows: f64, notes: &[(Slot, Value)]) {
        if parent != NO_HISTORY || !notes.is_empty() {
            let (edge, rows) = (self.edges.len() as u32, rows as f32);
            self.has_stored_value |= notes.iter().any(|note| !note.1.is_constant());
            self.notes.extend(notes.iter().map(|&(slot, value)| Note { edge, rows, slot, value }));
            self.edges.push(Edge { parent, child, log_weight });
        }
    }

    /// A node whose whole history is that of `parent`, and then `notes`.
    #[inline]
    pub fn extend(&mut self, parent: Node, rows: f64, notes: &[(Slot, Value)]) -> Node {
        let child = self.node(0.0);
        self.link(parent, child, 0.0, rows, notes);
        child
    }

    pub fn fan(&mut self, log_scale: f64, members: impl Iterator<Item = Member>, children: impl Iterator<Item = Node>) {
        let fan = self.lay_out(log_scale, members, children);
        self.bundles.push((self.edges.len(), Bundle::Fan(fan)));
    }

    fn lay_out(
        &mut self,
        log_scale: f64,
        members: impl Iterator<Item = Member>,
        children: impl Iterator<Item = Node>,
    ) -> Fan {
        let starts = (self.members.len(), self.children.len());
        self.members.extend(members);
        self.children.extend(children);
        Fan { members: starts.0..self.members.len(), children: starts.1..self.children.len(), log_scale }
    }

    fn backward(&self) -> impl Iterator<Item = Part<'_>> {
        let (mut edges, mut notes) = (self.edges.len(), self.notes.len());
        let mut bundles = self.bundles.iter().rev().peekable();
        std::iter::from_fn(move || {
            match bundles.next_if(|bundle| bundle.0 >= edges) {
                Some((_, Bundle::Fan(fan))) => return Some(Part::Fan(fan)),
                Some(&(_, Bundle::Stretch(number))) => return Some(Part::Stretch(number)),
                None => {}
            }
            edges = edges.checked_sub(1)?;
            let end = notes;
            while notes > 0 && self.notes[notes - 1].edge as usize == edges {
                notes -= 1;
            }
            Some(Part::Edge(&self.edges[edges], notes..end))
        })
    }

    /// The part of `child`'s weight that `log_weight` is.
    #[inline]
    fn share(&self, log_weight: f64, child: Node) -> f64 {
        let gap = log_weight - self.totals[child as usize];
        if gap == 0.0 { 1.0 } else { gap.exp() }
    }

    fn probabilities_of(&self, member: &Member, fan: &Fan) -> &[f64] {
        &self.probabilities[member.probabilities as usize..][..fan.children.len()]
    }

    /// The posterior probability that a run passed each note, and the bands of the stretches, which this uses up.
    pub fn smooth(&mut self) -> (Vec<f64>, Vec<Band>) {
        let (mut stretches, mut bands) = (std::mem::take(&mut self.stretches), Vec::new());
        let (mut masses, mut of_notes) = (vec![0.0; self.totals.len()], vec![0.0; self.notes.len()]);
        let (mut ratios, mut starts, mut sums) = (Vec::new(), Vec::new(), Vec::new());
        masses[END as usize] = 1.0;
        for part in self.backward() {
            match part {
                Part::Edge(edge, notes) if masses[edge.child as usize] > 0.0 => {
                    let mass = masses[edge.child as usize] * self.share(edge.log_weight, edge.child);
                    masses[edge.parent as usize] += mass;
                    of_notes[notes].fill(mass);
                }
                Part::Edge(..) => {}
                Part::Stretch(number) => {
                    bands.extend(std::mem::take(&mut stretches[number]).smooth(&self.probabilities, &mut masses));
                }
                Part::Fan(fan) => {
                    let children = &self.children[fan.children.clone()];
                    ratios.clear();
                    ratios.extend(children.iter().map(|&child| fan.log_scale - self.totals[child as usize]));
                    crate::math::exp_each(&mut ratios);
                    ratios.iter_mut().zip(children).for_each(|(ratio, &child)| {
                        *ratio = if masses[child as usize] > 0.0 { *ratio * masses[child as usize] } else { 0.0 }
                    });
                    let members = &self.members[fan.members.clone()];
                    starts.clear();
                    starts.extend(members.iter().map(|member| member.probabilities as usize));
                    sums.resize(members.len(), 0.0);
                    crate::math::row_products(&self.probabilities, &starts, &ratios, &mut sums);
                    members
                        .iter()
                        .zip(&sums)
                        .for_each(|(member, sum)| masses[member.parent as usize] += member.weight * sum);
                }
            }
        }
        (of_notes, bands)
    }

    /// As [`Trellis::smooth`] but in logs, which is slower and loses no outcome. It gives the possible ones by slot.
    pub fn smooth_logs(&self) -> BTreeMap<Slot, Vec<Entry>> {
        let mut slots: BTreeMap<Slot, Vec<Entry>> = BTreeMap::new();
        let mut note = |slot: Slot, entry: Entry| {
            if entry.weight > f64::NEG_INFINITY {
                slots.entry(slot).or_default().push(entry);
            }
        };
        let mut masses = vec![f64::NEG_INFINITY; self.totals.len()];
        masses[END as usize] = 0.0;
        let per_weight = |masses: &[f64], node: Node| masses[node as usize] - self.totals[node as usize].max(f64::MIN);
        for part in self.backward() {
            match part {
                Part::Edge(edge, notes) => {
                    let weight = edge.log_weight + per_weight(&masses, edge.child);
                    masses[edge.parent as usize] = log_add(masses[edge.parent as usize], weight);
                    for &Note { slot, value, rows, .. } in &self.notes[notes] {
                        note(slot, Entry { value, weight, rows: rows.into() });
                    }
                }
                Part::Stretch(number) => {
                    self.stretches[number].smooth_logs(&self.probabilities, &mut masses, &mut note)
                }
                Part::Fan(fan) => {
                    let children = self.children[fan.children.clone()].iter();
                    let ratios: Vec<f64> = children.map(|&child| fan.log_scale + per_weight(&masses, child)).collect();
                    let members = &self.members[fan.members.clone()];
                    let starts: Vec<usize> = members.iter().map(|member| member.probabilities as usize).collect();
                    for (member, sum) in members.iter().zip(log_row_products(&self.probabilities, &starts, &ratios)) {
                        let parent = member.parent as usize;
                        masses[parent] = log_add(masses[parent], member.weight.ln() + sum);
                    }
                }
            }
        }
        slots
    }

    /// The notes along each of `count` independent runs from the posterior, in the order of the run.
    pub fn sample(&self, count: usize, rng: &mut Rng) -> Vec<Vec<usize>> {
        let mut paths = vec![Vec::new(); count];
        let mut walkers = Walkers::default();
        (0..count).for_each(|walker| walkers.arrive(END, walker, rng));
        for part in self.backward() {
            match part {
                Part::Edge(edge, notes) => {
                    for walker in walkers.leave(edge.child, || self.share(edge.log_weight, edge.child)) {
                        paths[walker].extend(notes.clone().rev());
                        walkers.arrive(edge.parent, walker, rng);
                    }
                }
                Part::Stretch(_) => unreachable!("nothing goes in lockstep when draws are wanted"),
                Part::Fan(fan) => {
                    for (outcome, &child) in self.children[fan.children.clone()].iter().enumerate() {
                        if !walkers.0.contains_key(&child) {
                            continue;
                        }
                        let scale = self.share(fan.log_scale, child);
                        for member in &self.members[fan.members.clone()] {
                            let share = || scale * member.weight * self.probabilities_of(member, fan)[outcome];
                            walkers
                                .leave(child, share)
                                .into_iter()
                                .for_each(|walker| walkers.arrive(member.parent, walker, rng));
                        }
                    }
                }
            }
        }
        paths.iter_mut().for_each(|path| path.reverse());
        paths
    }

    /// Drops the history that no node offered by `roots` descends from, and gives those nodes their new numbers.
    pub fn drop_dead(&mut self, mut roots: impl FnMut(&mut dyn FnMut(&mut Node))) {
        let mut live = vec![false; self.totals.len()];
        live[..=END as usize].fill(true);
        roots(&mut |node| live[*node as usize] = true);
        for stretch in &self.stretches {
            stretch.entries.iter().copied().chain(stretch.exits.clone()).for_each(|node| live[node as usize] = true);
        }
        let mut live_fans = Vec::new();
        for part in self.backward() {
            match part {
                Part::Edge(edge, _) => live[edge.parent as usize] |= live[edge.child as usize],
                Part::Stretch(_) => {}
                Part::Fan(fan) => {
                    let is_live = self.children[fan.children.clone()].iter().any(|&child| live[child as usize]);
                    self.members[fan.members.clone()].iter().for_each(|member| live[member.parent as usize] |= is_live);
                    live_fans.push(is_live);
                }
            }
        }
        let renumbered = places_kept(live.iter().copied());
        let moved_edges = places_kept(self.edges.iter().map(|edge| live[edge.child as usize]));
        self.notes.retain_mut(|note| {
            let is_live = live[self.edges[note.edge as usize].child as usize];
            note.edge = moved_edges[note.edge as usize];
            is_live
        });
        let renumber = |node: &mut Node| *node = renumbered[*node as usize];
        for Stretch { entries, exits, .. } in &mut self.stretches {
            entries.iter_mut().for_each(renumber);
            *exits = renumbered[exits.start as usize]..renumbered[exits.end as usize];
        }
        self.edges.retain(|edge| live[edge.child as usize]);
        self.edges.iter_mut().flat_map(|edge| [&mut edge.parent, &mut edge.child]).for_each(renumber);
        // The dead children of a live fan all become one node, which no mass reaches.
        let nowhere = renumbered[live.len()];
        let (members, children) = (std::mem::take(&mut self.members), std::mem::take(&mut self.children));
        for (position, mut bundle) in std::mem::take(&mut self.bundles) {
            if let Bundle::Fan(fan) = bundle {
                if live_fans.pop() != Some(true) {
                    continue;
                }
                let members = members[fan.members]
                    .iter()
                    .map(|member| Member { parent: renumbered[member.parent as usize], ..*member });
                let children = children[fan.children]
                    .iter()
                    .map(|&child| if live[child as usize] { renumbered[child as usize] } else { nowhere });
                bundle = Bundle::Fan(self.lay_out(fan.log_scale, members, children));
            }
            self.bundles.push((moved_edges[position] as usize, bundle));
        }
        let mut is_live = live.iter();
        self.totals.retain(|_| is_live.next() == Some(&true));
        self.totals.push(f64::INFINITY);
        roots(&mut |node| renumber(node));
    }
}

/// For each item and for the end, how many of the items before it are kept.
fn places_kept(kept: impl Iterator<Item = bool>) -> Vec<u32> {
    kept.chain([false]).scan(0, |before, kept| Some(std::mem::replace(before, *before + u32::from(kept)))).collect()
}

/// The backward walks that wait at each node: the share of its edges passed so far, and each walk's uniform number.
#[derive(Default)]
struct Walkers(FxHashMap<Node, (f64, Vec<(f64, usize)>)>);

impl Walkers {
    fn arrive(&mut self, node: Node, walker: usize, rng: &mut Rng) {
        self.0.entry(node).or_default().1.push((rng.random(), walker));
    }

    /// The walks that take the next edge into `node`.
    fn leave(&mut self, node: Node, share: impl FnOnce() -> f64) -> Vec<usize> {
        let Some((passed, waiting)) = self.0.get_mut(&node) else { return Vec::new() };
        if *passed == 0.0 {
            waiting.sort_unstable_by(|a, b| b.0.total_cmp(&a.0));
        }
        *passed += share().max(f64::MIN_POSITIVE);
        // Shares that should sum to 1 may fall short by rounding.
        let staying = if *passed > 1.0 - 1e-9 { 0 } else { waiting.partition_point(|walker| walker.0 >= *passed) };
        waiting.drain(staying..).map(|walker| walker.1).collect()
    }
}
