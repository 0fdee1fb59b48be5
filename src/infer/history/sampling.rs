//! Backward sampling: whole runs from the posterior, each a walk from the end of the trellis to its start.
//!
//! Where the goal is the best run, each node has one edge into it, so the walk is Viterbi's backtracking.

use rand::RngExt;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::History;
use super::labels::Slot;
use super::transitions::Transitions;
use super::trellis::{Bundle, END, Layer, Mixture, NO_HISTORY, Node, Part, Trellis};
use crate::answer::Ancestry;
use crate::random::Rng;
use crate::value::Value;

/// The predictions of one run, in order.
pub type Path = Vec<(Slot, Value)>;

/// The walks that wait at one node.
#[derive(Default)]
struct Waiting {
    /// The share of the node's weight that the edges so far account for.
    passed: f64,
    /// Each with a uniform number, by which it picks its edge.
    walks: SmallVec<[(f64, usize); 1]>,
}

struct Walks<'r> {
    waiting: FxHashMap<Node, Waiting>,
    /// For each node, whether any walk has come to it. Most have none.
    is_visited: Vec<bool>,
    paths: Vec<Path>,
    /// For each walk, the ancestry and the node of the last prediction on its path that has an ancestry.
    origins: Vec<Option<(Ancestry, Node)>>,
    rng: &'r mut Rng,
}

impl History {
    /// `count` independent runs. Those of related particles come side by side, so that a tool which takes them for a chain
    /// finds what they are worth.
    pub fn sample(&self, count: usize, rng: &mut Rng) -> Vec<Path> {
        let trellis = &self.trellis;
        let mut walks = Walks {
            waiting: FxHashMap::default(),
            is_visited: vec![false; trellis.totals.len()],
            paths: vec![Vec::new(); count],
            origins: vec![None; count],
            rng,
        };
        (0..count).for_each(|walk| walks.arrive(END, walk));
        let mut backward = trellis.backward();
        while let Some(part) = backward.next(trellis) {
            match part {
                Part::Edge(edge, _) if !walks.is_visited[edge.child as usize] => {
                    if count == 1 {
                        backward.skip_to(trellis, |edge| walks.is_visited[edge.child as usize]);
                    }
                }
                Part::Edge(edge, notes) => {
                    for (_, walk) in walks.leave(edge.child, || trellis.share(edge.log_weight, edge.child)) {
                        let ancestry = notes.clone().next().and_then(|note| *trellis.ancestries.get(note)?);
                        walks.note_origin(walk, ancestry, edge.parent);
                        let notes = trellis.notes[notes.clone()].iter().rev();
                        walks.paths[walk].extend(notes.map(|note| (note.slot, note.value)));
                        walks.arrive(edge.parent, walk);
                    }
                }
                Part::Bundle(number) => match &trellis.bundles[number].1 {
                    Bundle::Layer(layer) => walks.pass_layer(layer),
                    Bundle::Transitions(transitions) => walks.pass_transitions(transitions),
                    Bundle::Mixture(mixture) => walks.pass_mixture(mixture, trellis),
                },
            }
        }
        walks.paths.iter_mut().for_each(|path| path.reverse());
        if walks.origins.iter().all(Option::is_none) {
            return walks.paths;
        }
        let mut paths: Vec<_> = walks.origins.into_iter().zip(walks.paths).collect();
        paths.sort_by_cached_key(|(origin, _)| origin.unwrap_or_else(|| (Ancestry::new(walks.rng.random()), END)));
        // A random start makes each place hold a draw from the posterior, the first too.
        paths.rotate_left(walks.rng.random_range(0..count));
        paths.into_iter().map(|(_, path)| path).collect()
    }
}

impl Walks<'_> {
    fn note_origin(&mut self, walk: usize, ancestry: Option<Ancestry>, node: Node) {
        self.origins[walk] = self.origins[walk].or(ancestry.map(|ancestry| (ancestry, node)));
    }

    fn arrive(&mut self, node: Node, walk: usize) {
        if node != NO_HISTORY {
            self.is_visited[node as usize] = true;
            self.waiting.entry(node).or_default().walks.push((self.rng.random(), walk));
        }
    }

    /// The walks that take the next edge into `node`, which has this `share` of its weight.
    #[inline]
    fn leave(&mut self, node: Node, share: impl FnOnce() -> f64) -> SmallVec<[(f64, usize); 1]> {
        let Some(Waiting { passed, walks }) = self.waiting.get_mut(&node) else { return SmallVec::new() };
        let is_first = *passed == 0.0;
        *passed += share().max(f64::MIN_POSITIVE);
        // Shares that should sum to 1 may fall short by rounding.
        if *passed > 1.0 - 1e-9 {
            return self.waiting.remove(&node).unwrap_or_default().walks;
        }
        if is_first {
            walks.sort_unstable_by(|a, b| b.0.total_cmp(&a.0));
        }
        let staying = walks.partition_point(|walk| walk.0 >= *passed);
        let leaving = walks.drain(staying..).collect();
        if staying == 0 {
            self.waiting.remove(&node);
        }
        leaving
    }

    fn pass_layer(&mut self, layer: &Layer) {
        for (row, child) in (layer.children..).take(layer.parents.len()).enumerate() {
            if !self.is_visited[child as usize] {
                continue;
            }
            for (_, walk) in self.leave(child, || 1.0) {
                self.note_origin(walk, layer.ancestries.get(row).copied(), child);
                self.paths[walk].push((layer.slot, layer.values.at(row)));
                self.arrive(layer.parents[row], walk);
            }
        }
    }

    fn pass_transitions(&mut self, transitions: &Transitions) {
        for edge in transitions.edges() {
            if !self.is_visited[edge.child as usize] {
                continue;
            }
            for (_, walk) in self.leave(edge.child, || edge.share.plain()) {
                let notes = transitions.notes_of(edge.combination as usize).rev();
                self.paths[walk].extend(notes.map(|note| transitions.notes[note]));
                self.arrive(edge.parent, walk);
            }
        }
    }

    fn pass_mixture(&mut self, mixture: &Mixture, trellis: &Trellis) {
        for (outcome, &child) in mixture.children.iter().enumerate() {
            if !self.is_visited[child as usize] {
                continue;
            }
            let scale = trellis.share(mixture.log_scale, child);
            for member in &mixture.members {
                let share = || scale * member.weight * trellis.probabilities[member.probabilities as usize + outcome];
                for (_, walk) in self.leave(child, share) {
                    self.arrive(member.parent, walk);
                }
            }
        }
    }
}
