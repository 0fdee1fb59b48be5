//! The history of a population: a graph whose edges carry predictions. A backward pass over it smooths them.
//!
//! An edge is added only once every edge into its parent is there, so the reverse of their order is a topological one.
//! The part of a node's weight that no edge accounts for came from runs that had predicted nothing.

use rand::RngExt;
use rustc_hash::FxHashMap;

use super::ledger::Slot;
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
    pub bands: Vec<Band>,
    /// The values of the bands, all of which are constants.
    pub band_values: Vec<Value>,
    fans: Vec<Fan>,
    /// Fans that follow each other mostly have one layout, and then share their parts of these two.
    members: Vec<Seat>,
    children: Vec<Node>,
    /// The weight of each member of each fan.
    weights: Vec<f64>,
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

/// A prediction that each of some nodes makes, with a value of its own.
pub struct Band {
    pub slot: Slot,
    pub nodes: std::ops::Range<Node>,
    /// Where its values start.
    pub values: usize,
}

/// The edges from several runs, by draws over one support, to one child for each outcome.
struct Fan {
    /// The number of edges that were there before it.
    position: usize,
    members: std::ops::Range<usize>,
    children: std::ops::Range<usize>,
    /// The nodes in its layout count from these.
    first_parent: Node,
    first_child: Node,
    weights: usize,
    log_scale: f64,
}

/// A [`Member`] in the layout of a fan.
#[derive(Clone, Copy, PartialEq)]
struct Seat {
    parent: Node,
    probabilities: u32,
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
}

impl Default for Trellis {
    fn default() -> Trellis {
        let (edges, notes, bands, band_values, fans, members, children, weights, probabilities) = Default::default();
        Trellis {
            totals: vec![0.0; 2],
            edges,
            notes,
            bands,
            band_values,
            fans,
            members,
            children,
            weights,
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
        self.bands.clear();
        self.band_values.clear();
        self.fans.clear();
        self.members.clear();
        self.children.clear();
        self.weights.clear();
    }

    /// A measure of the work of a pass.
    pub fn size(&self) -> usize {
        self.edges.len() + self.notes.len() + self.weights.len()
    }

    pub fn bytes(&self) -> usize {
        32 * (self.edges.len() + self.notes.len())
            + 16 * (self.weights.len() + self.members.len())
            + 8 * (self.totals.len() + self.probabilities.len())
            + 4 * self.children.len()
            + 16 * self.band_values.len()
    }

    #[inline]
    pub fn node(&mut self, log_total: f64) -> Node {
        self.totals.push(log_total);
        (self.totals.len() - 1) as Node
    }

    /// Adds a node for each total, and gives the first.
    pub fn nodes(&mut self, log_totals: impl Iterator<Item = f64>) -> Node {
        let first = self.totals.len() as Node;
        self.totals.extend(log_totals);
        first
    }

    /// Keeps the values of some bands, and says where they start.
    pub fn keep_values(&mut self, values: &[Value]) -> usize {
        self.band_values.extend_from_slice(values);
        self.band_values.len() - values.len()
    }

    pub fn band(&mut self, slot: Slot, nodes: std::ops::Range<Node>, values: usize) {
        self.bands.push(Band { slot, nodes, values });
    }

    #[inline]
    pub fn set_total(&mut self, node: Node, log_total: f64) {
        self.totals[node as usize] = log_total;
    }

    #[inline]
    pub fn link(&mut self, parent: Node, child: Node, log_weight: f64, rows: f64, notes: &[(Slot, Value)]) {
        if parent != NO_HISTORY || !notes.is_empty() {
            let (edge, rows) = (self.edges.len() as u32, rows as f32);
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

    pub fn fan(
        &mut self,
        log_scale: f64,
        members: impl Iterator<Item = Member> + Clone,
        children: impl Iterator<Item = Node> + Clone,
    ) {
        let first_parent = members.clone().next().map_or(0, |member| member.parent);
        let (first_child, weights) = (children.clone().next().unwrap_or(0), self.weights.len());
        self.weights.extend(members.clone().map(|member| member.weight));
        let seat = |member: Member| Seat {
            parent: member.parent.wrapping_sub(first_parent),
            probabilities: member.probabilities,
        };
        let members = append_unless_repeated(&mut self.members, members.map(seat));
        let children =
            append_unless_repeated(&mut self.children, children.map(|child| child.wrapping_sub(first_child)));
        let position = self.edges.len();
        self.fans.push(Fan { position, members, children, first_parent, first_child, weights, log_scale });
    }

    #[inline]
    fn members_of(&self, fan: &Fan) -> impl Iterator<Item = Member> + Clone + use<'_> {
        let (seats, first) = (&self.members[fan.members.clone()], fan.first_parent);
        seats.iter().zip(&self.weights[fan.weights..]).map(move |(seat, &weight)| Member {
            parent: first.wrapping_add(seat.parent),
            probabilities: seat.probabilities,
            weight,
        })
    }

    #[inline]
    fn children_of(&self, fan: &Fan) -> impl Iterator<Item = Node> + Clone + use<'_> {
        let first = fan.first_child;
        self.children[fan.children.clone()].iter().map(move |&child| first.wrapping_add(child))
    }

    fn backward(&self) -> impl Iterator<Item = Part<'_>> {
        let (mut edges, mut fans, mut notes) = (self.edges.len(), self.fans.len(), self.notes.len());
        std::iter::from_fn(move || {
            if fans > 0 && self.fans[fans - 1].position >= edges {
                fans -= 1;
                return Some(Part::Fan(&self.fans[fans]));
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

    /// The posterior probability that a run passed each node, and each note.
    pub fn smooth(&self) -> (Vec<f64>, Vec<f64>) {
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
                Part::Fan(fan) => {
                    ratios.clear();
                    ratios.extend(self.children_of(fan).map(|child| fan.log_scale - self.totals[child as usize]));
                    crate::math::exp_each(&mut ratios);
                    for (ratio, child) in ratios.iter_mut().zip(self.children_of(fan)) {
                        *ratio = if masses[child as usize] > 0.0 { *ratio * masses[child as usize] } else { 0.0 };
                    }
                    starts.clear();
                    starts.extend(self.members_of(fan).map(|member| member.probabilities as usize));
                    sums.resize(starts.len(), 0.0);
                    crate::math::row_products(&self.probabilities, &starts, &ratios, &mut sums);
                    for (member, sum) in self.members_of(fan).zip(&sums) {
                        masses[member.parent as usize] += member.weight * sum;
                    }
                }
            }
        }
        (masses, of_notes)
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
                Part::Fan(fan) => {
                    for (outcome, child) in self.children_of(fan).enumerate() {
                        if !walkers.0.contains_key(&child) {
                            continue;
                        }
                        let scale = self.share(fan.log_scale, child);
                        for member in self.members_of(fan) {
                            let share = || scale * member.weight * self.probabilities_of(&member, fan)[outcome];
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
        self.bands.iter().flat_map(|band| band.nodes.clone()).for_each(|node| live[node as usize] = true);
        let mut live_fans = Vec::new();
        for part in self.backward() {
            match part {
                Part::Edge(edge, _) => live[edge.parent as usize] |= live[edge.child as usize],
                Part::Fan(fan) => {
                    let is_live = self.children_of(fan).any(|child| live[child as usize]);
                    self.members_of(fan).for_each(|member| live[member.parent as usize] |= is_live);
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
        for Band { nodes, .. } in &mut self.bands {
            *nodes = renumbered[nodes.start as usize]..renumbered[nodes.end as usize];
        }
        self.edges.retain(|edge| live[edge.child as usize]);
        self.edges.iter_mut().flat_map(|edge| [&mut edge.parent, &mut edge.child]).for_each(renumber);
        // The dead children of a live fan all become one node, which no mass reaches.
        let nowhere = renumbered[live.len()];
        let old = Trellis {
            fans: std::mem::take(&mut self.fans),
            members: std::mem::take(&mut self.members),
            children: std::mem::take(&mut self.children),
            weights: std::mem::take(&mut self.weights),
            ..Trellis::default()
        };
        for (fan, _) in old.fans.iter().zip(live_fans.iter().rev()).filter(|fan| *fan.1) {
            let members =
                old.members_of(fan).map(|member| Member { parent: renumbered[member.parent as usize], ..member });
            let children = old
                .children_of(fan)
                .map(|child| if live[child as usize] { renumbered[child as usize] } else { nowhere });
            self.fan(fan.log_scale, members, children);
            self.fans.last_mut().into_iter().for_each(|kept| kept.position = moved_edges[fan.position] as usize);
        }
        let mut is_live = live.iter();
        self.totals.retain(|_| is_live.next() == Some(&true));
        self.totals.push(f64::INFINITY);
        roots(&mut |node| renumber(node));
    }
}

/// Where `items` lie in `list`, which gains them unless it ends in them already.
#[inline]
fn append_unless_repeated<T: PartialEq>(list: &mut Vec<T>, items: impl Iterator<Item = T>) -> std::ops::Range<usize> {
    let start = list.len();
    list.extend(items);
    let count = list.len() - start;
    if list[..start].ends_with(&list[start..]) {
        list.truncate(start);
    }
    list.len() - count..list.len()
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
