//! The posteriors of predictions that hold symbolic values, each of which stands for a number that a run believed in.

use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::labels::Slot;
use super::sampling::Path;
use super::tally::{Entry, Tallier};
use super::trellis::{END, NO_HISTORY, Part, Trellis};
use crate::answer::{Component, DEEPEST_ELEMENT, Joint, Values, merge_components};
use crate::belief::{self, Link, Outlook, Point, is_link};
use crate::datum::Datum;
use crate::dist::DECLARATIONS;
use crate::fault::Result;
use crate::random::Rng;
use crate::value::{Heap, Holds, Tag, Value};

/// An exact mixture has at most this many components, until those of one answer have taken so many numbers in all.
const MOST_COMPONENTS: usize = 4096;
const MOST_NUMBERS: usize = 1 << 22;
/// Any other has about this many at most, and a state has its share of the next, and a few besides.
const FEW_COMPONENTS: usize = 128;
const SHARED_COMPONENTS: f64 = 1024.0;
const LEAST_COMPONENTS: usize = 2;

/// The mixtures of symbolic values.
#[derive(Default)]
pub struct Marginals {
    components: Vec<Component>,
    /// For each number, where its components end.
    ends: Vec<u32>,
    /// Each smoothed prediction, with the number that its first symbolic value has here. A symbolic value stands in for it.
    predictions: Vec<(Value, u32)>,
    /// By the same index, those of an inner query that are vectors with a joint distribution.
    joints: FxHashMap<usize, Vec<(Joint, f64)>>,
    /// How many numbers the mixtures have taken, and whether unequal components have been merged.
    spent: usize,
    has_merged: bool,
}

/// A part of what some runs have predicted, with the number of its first symbolic value.
#[derive(Clone, Copy)]
struct Piece {
    value: Value,
    first: u32,
    weight: f64,
}

impl Marginals {
    fn of(&self, number: usize) -> &[Component] {
        let start = number.checked_sub(1).map_or(0, |before| self.ends[before]);
        &self.components[start as usize..self.ends[number] as usize]
    }

    /// Takes in the outputs of `link`, and gives the number of the first.
    fn add_outputs(&mut self, link: &Link, later: &Outlook) -> u32 {
        let (first, before) = (self.ends.len(), self.components.len());
        for output in 0..link.outputs() {
            link.push_marginal(later, output, &mut self.components);
            self.ends.push(self.components.len() as u32);
        }
        self.spent += 4 * (self.components.len() - before - link.outputs());
        first as u32
    }
}

impl Trellis {
    /// The backward pass over beliefs, given the posterior `mass` of each node.
    ///
    /// For each note, it gives the value that the tallier is to have in its place. It gives none if no note needs one.
    pub(super) fn smooth_beliefs(&self, mass: impl Fn(usize) -> f64, tallier: &mut Tallier) -> Vec<Value> {
        let is_believed = |value: Value| value.may_hold(Holds::Symbolic);
        let oldest = self.has_stored_value.then(|| self.notes.iter().position(|note| is_believed(note.value)));
        let Some(oldest) = oldest.flatten().map(|note| self.notes[note].edge as usize) else { return Vec::new() };
        let (heap, is_exact, is_inner) = (tallier.heap, tallier.is_exact(), tallier.keeps_logs);
        let marginals = &mut tallier.marginals;
        let mut values: Vec<Value> = self.notes.iter().map(|note| note.value).collect();
        // For each node: the edges into it that are yet to be passed, and what those out of it have said.
        let mut unpassed = vec![0_u32; self.totals.len()];
        self.edges[oldest..].iter().for_each(|edge| unpassed[edge.child as usize] += 1);
        let mut outlooks = FxHashMap::<u32, (Outlook, bool)>::default();
        let (mut link, mut own, mut earlier) = (Link::default(), Outlook::default(), Outlook::default());
        let (mut walk, mut edges) = (self.backward(), self.edges.len() - oldest);
        while let Some(part) = walk.next(self).filter(|_| edges > 0) {
            let Part::Edge(edge, notes) = part else { continue };
            edges -= 1;
            let child_mass = mass(edge.child as usize);
            if let Some((outlook, is_closed @ false)) = outlooks.get_mut(&edge.child) {
                let is_lavish = is_exact && marginals.spent < MOST_NUMBERS;
                let share = LEAST_COMPONENTS + (child_mass * SHARED_COMPONENTS) as usize;
                marginals.has_merged |= outlook.close(if is_lavish { MOST_COMPONENTS } else { share });
                *is_closed = true;
            }
            let weight = child_mass * self.share(edge.log_weight, edge.child);
            let inherited = outlooks.get(&edge.child).filter(|_| edge.child != END).map(|child| &child.0);
            // Whether `own` has taken the place of the child's outlook, and whether it is of any use to the parent.
            let (mut has_own, mut goes_back, mut first) = (false, inherited.is_some(), 0);
            for place in notes.rev().filter(|_| weight > 0.0) {
                let note = &self.notes[place];
                if note.slot == Slot::DRAW && is_link(note.value) {
                    link.read(heap, note.value);
                    if has_own && goes_back {
                        std::mem::swap(&mut own, &mut earlier);
                    } else if !goes_back {
                        (own, has_own) = (Outlook::unchanged(&link), true);
                    }
                    let later = inherited.filter(|_| !has_own).unwrap_or(&own);
                    first = marginals.add_outputs(&link, later);
                    if is_inner {
                        self.note_joints(heap, place, (&link, later), marginals);
                    }
                    link.pass_back(later, &mut earlier);
                    (has_own, goes_back) = (true, link.goes_back());
                } else if is_believed(note.value) {
                    values[place] = Value::symbolic(marginals.predictions.len() as u32);
                    marginals.predictions.push((note.value, first));
                }
            }
            if goes_back && weight > 0.0 && edge.parent != NO_HISTORY {
                let mut parent = outlooks.remove(&edge.parent).unwrap_or_default();
                let passed = if has_own { &earlier } else { &outlooks[&edge.child].0 };
                marginals.spent += passed.surplus();
                parent.0.add(passed, weight);
                outlooks.insert(edge.parent, parent);
            }
            unpassed[edge.child as usize] -= 1;
            if unpassed[edge.child as usize] == 0 {
                outlooks.remove(&edge.child);
            }
        }
        values
    }

    /// Notes the joint distribution of each vector that was predicted just before the link at `place`.
    fn note_joints(&self, heap: &Heap, place: usize, (link, later): (&Link, &Outlook), marginals: &mut Marginals) {
        let edge = self.notes[place].edge;
        let own = self.notes[..place].iter().rev().take_while(|note| note.edge == edge && note.slot != Slot::DRAW);
        let believed = own.filter(|note| note.value.may_hold(Holds::Symbolic));
        for (note, index) in believed.zip(marginals.predictions.len()..).filter(|(note, _)| note.value.is_sequential())
        {
            let outputs: Option<Vec<usize>> =
                heap.walk(note.value).map(|item| Some(item.as_node()? as usize)).collect();
            let joint = outputs.filter(|outputs| !outputs.is_empty()).and_then(|outputs| link.joint(later, &outputs));
            marginals.joints.extend(joint.map(|joint| (index, joint)));
        }
    }
}

impl Tallier<'_> {
    /// The values of `entries`, some of which stand in for smoothed predictions, or are a filter's.
    pub(super) fn believed(&mut self, entries: &[Entry], ess: Option<f64>) -> Result<Values> {
        if let [Entry { value, .. }] = entries
            && let Some((prediction, first)) = value.as_node().map(|index| self.marginals.predictions[index as usize])
            && let Some(&[only]) = prediction.as_node().map(|number| self.marginals.of((first + number) as usize))
            && !only.is_point()
        {
            return Ok(Values::Mixture { components: [only].into(), ess, has_merged: self.marginals.has_merged });
        }
        let Marginals { predictions, components, ends, .. } = &mut self.marginals;
        let kept = (components.len(), ends.len());
        let piece = |entry: &Entry| {
            let (value, first) = match entry.value.as_node() {
                Some(index) => predictions[index as usize],
                None if !self.heap.holds_symbolic(entry.value) => (entry.value, 0),
                None => {
                    let ((value, marginals), first) = (belief::read_filtered(self.heap, entry.value), ends.len());
                    for marginal in marginals {
                        components.push(marginal);
                        ends.push(components.len() as u32);
                    }
                    (value, first as u32)
                }
            };
            Piece { value, first, weight: entry.weight }
        };
        let pieces: Vec<Piece> = entries.iter().filter(|entry| entry.weight > 0.0).map(piece).collect();
        let mut values = self.values_of(&pieces, ess, 0)?;
        self.marginals.components.truncate(kept.0);
        self.marginals.ends.truncate(kept.1);
        if let (Values::Parts { joint, .. }, false) = (&mut values, self.marginals.has_merged) {
            let weighed = |entry: &Entry| {
                let own = self.marginals.joints.get(&(entry.value.as_node()? as usize))?;
                Some(Vec::from_iter(own.iter().map(|(joint, weight)| (joint.clone(), weight * entry.weight))))
            };
            *joint = entries.iter().map(weighed).collect::<Option<Vec<_>>>().unwrap_or_default().concat();
        }
        Ok(values)
    }

    fn values_of(&mut self, pieces: &[Piece], ess: Option<f64>, depth: usize) -> Result<Values> {
        let heap = self.heap;
        if !pieces.iter().any(|piece| heap.holds_symbolic(piece.value)) {
            let entries: Vec<_> =
                pieces.iter().map(|&Piece { value, weight, .. }| Entry::new(value, weight, 1.0)).collect();
            return Ok(Values::Weighted { values: self.exported(&entries)?, ess });
        }
        if pieces.iter().all(|piece| kind(piece.value) == NUMBER) {
            return Ok(self.mixture(pieces, ess));
        }
        let is_mixed = pieces.iter().any(|piece| kind(piece.value) != kind(pieces[0].value));
        let mut parts = IndexMap::<Datum, Vec<Piece>, FxBuildHasher>::default();
        for &piece in pieces.iter().filter(|_| depth < DEEPEST_ELEMENT) {
            let mut add = |key: Datum, value: Value| parts.entry(key).or_default().push(Piece { value, ..piece });
            let fields = if piece.value.is(Tag::Record) { heap.cells(piece.value)[2] } else { piece.value };
            if is_mixed {
                add(Datum::symbol(kind(piece.value)), piece.value);
            } else if fields.is_map() {
                for entry in heap.entries(fields).chunks(2) {
                    add(heap.export(entry[0])?, entry[1]);
                }
            } else if piece.value.is(Tag::Dist) {
                let parameters = DECLARATIONS[piece.value.extra()].parameters.iter().zip(&heap.cells(piece.value)[1..]);
                parameters.for_each(|(name, &value)| add(Datum::keyword(name), value));
            } else if piece.value.is_sequential() && heap.length(piece.value).is_some() {
                heap.walk(piece.value).zip(0..).for_each(|(value, index)| add(Datum::Int(index), value));
            }
        }
        parts.sort_unstable_keys();
        let total = |pieces: &[Piece]| pieces.iter().map(|piece| piece.weight).sum::<f64>();
        let whole = total(pieces);
        let part = |(key, pieces): (Datum, Vec<Piece>)| {
            let mass = total(&pieces) / whole;
            Ok((key, mass, self.values_of(&pieces, ess.map(|ess| ess * mass), depth + 1)?))
        };
        Ok(Values::Parts { parts: parts.into_iter().map(part).collect::<Result<_>>()?, joint: Vec::new(), ess })
    }

    fn mixture(&mut self, pieces: &[Piece], ess: Option<f64>) -> Values {
        let mut components = Vec::new();
        for &Piece { value, first, weight } in pieces {
            match value.as_node() {
                Some(number) => {
                    let own = self.marginals.of((first + number) as usize);
                    components.extend(own.iter().map(|component| component.weighed(weight)));
                }
                None => {
                    components.push(Component::normal(self.heap.number(value).unwrap_or(f64::NAN), 0.0).weighed(weight))
                }
            }
        }
        if components.iter().all(Component::is_point) {
            let values = components.iter().map(|point| (Datum::Float(point.shift), point.weight));
            return Values::Weighted { values: values.collect(), ess };
        }
        let is_lavish = self.is_exact() && self.marginals.spent < 2 * MOST_NUMBERS;
        let has_merged = merge_components(&mut components, if is_lavish { MOST_COMPONENTS } else { FEW_COMPONENTS });
        self.marginals.spent += 4 * (components.len() - 1);
        Values::Mixture { components: components.into(), ess, has_merged: has_merged || self.marginals.has_merged }
    }
}

const NUMBER: &str = "number";

/// As the summary of a sample parts values of mixed kinds.
fn kind(value: Value) -> &'static str {
    match value.tag() {
        _ if value.is_symbolic() || value.is_number() => NUMBER,
        _ if value.is_sequential() => "vector",
        _ if value.is_map() => "map",
        Tag::Dist | Tag::Record => "distribution",
        _ => "other",
    }
}

/// Puts numbers in place of the symbolic values along `path`: a joint draw, or without a generator their mode.
pub fn draw_beliefs(heap: &mut Heap, path: &mut Path, mut rng: Option<&mut Rng>) {
    let (mut link, mut point, mut outputs) = (Link::default(), Point::default(), Vec::new());
    for (slot, value) in path.iter_mut().rev() {
        if *slot == Slot::DRAW && is_link(*value) {
            link.read(heap, *value);
            outputs = link.draw(&mut point, rng.as_deref_mut());
        } else if value.may_hold(Holds::Symbolic) {
            *value = belief::replace(heap, *value, &mut |output| Value::float(outputs[output as usize]));
        }
    }
}
