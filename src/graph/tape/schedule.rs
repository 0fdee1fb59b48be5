//! Lays the nodes of a builder out as a tape.
//!
//! Each node gets a *level*, above those of its operands, so the nodes of one level and one *shape* can be a batch. A
//! node takes the lowest level that it can if it has company there, as the rows of a regression do. Otherwise it takes the
//! highest, which brings together what hangs from each step of a recurrence.

use std::ops::Range;

use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::batch::{Batch, Operand};
use super::builder::{Builder, Formula, Input, Real};
use super::lone::Lone;
use super::{Place, Section, Step, Tape, Terms};
use crate::math::{Aligned, LINE};

/// Fewer rows than this are quicker one by one.
const LEAST_ROWS: usize = 8;
/// The most rows of a batch. Its columns stay in the processor's first cache.
pub const TILE_ROWS: usize = 1024;
/// Evidence with more than twice this many terms is worked in sections of this many.
const SECTION_TERMS: usize = 1024;
/// The section of the nodes that are not for one section alone.
const SHARED: u32 = 0;
/// Rows that read from a few places are parted by those, if the parts are this long on average.
const MOST_PARTS: usize = 32;
const LEAST_PART_ROWS: usize = 64;
/// A slot that comes this many times in a row, on average, is repeated and not gathered.
const LEAST_REPEATS: usize = 4;

/// Where the doubles that were to be kept have gone.
pub struct Places {
    builder: Builder,
    slots: Vec<u32>,
}

/// A node, after its section, its level and its shape.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Member {
    key: [u32; 3],
    node: u32,
}

struct Layout {
    builder: Builder,
    steps: Vec<Step>,
    initial: Vec<f64>,
    constants: Vec<f64>,
    /// For each node so far, its slot and the first node of the batches that it is among.
    slots: Vec<u32>,
    origins: Vec<u32>,
    /// Whether the slots that are taken now are those of a section, which keep nothing from one use to the next.
    is_in_section: bool,
    may_batch: bool,
    cost: usize,
}

impl Places {
    pub fn of(&self, real: Real) -> Place {
        match real.node() {
            Some(node) => Place::Slot(self.slots[node]),
            None => Place::Constant(self.builder.known(real).unwrap_or_default()),
        }
    }
}

impl Builder {
    /// The tape that adds up `priors` and `evidence`, and has a place for each of `kept`. It makes batches if it `may_batch`.
    pub fn finish(mut self, priors: &[Real], evidence: &[Real], kept: &[Real], may_batch: bool) -> (Tape, Places) {
        let mut uses = self.uses(priors.iter().chain(evidence).chain(kept));
        self.merge_sums(&mut uses);
        let sections = self.sections(priors.iter().chain(kept), evidence, &uses);
        let order = self.order(&uses, &sections);
        let mut is_kept = vec![false; self.nodes.len()];
        kept.iter().filter_map(|real| real.node()).for_each(|node| is_kept[node] = true);
        let origins = (0..self.nodes.len() as u32).collect();
        let (steps, initial, constants) = Default::default();
        let mut layout = Layout {
            builder: self,
            steps,
            initial,
            constants,
            slots: uses,
            origins,
            is_in_section: false,
            may_batch,
            cost: 0,
        };
        let inputs = [Input::Coordinate, Input::Precision, Input::Shift, Input::Noise].map(|kind| layout.inputs(kind));

        let (shared, own) = order.split_at(order.partition_point(|member| member.key[0] == SHARED));
        let mut steps_for_kept = 0;
        for group in shared.chunk_by(|a, b| a.key == b.key) {
            layout.group(group);
            if group.iter().any(|member| is_kept[member.node as usize]) {
                steps_for_kept = layout.steps.len();
            }
        }
        let is_shared = |real: &&Real| real.node().is_none_or(|node| sections[node] == SHARED);
        let (priors, shared_evidence) = (layout.terms(priors.iter()), layout.terms(evidence.iter().filter(is_shared)));
        let (steps, shared) = (std::mem::take(&mut layout.steps), layout.initial.len());
        let section = |members: &[Member]| {
            let terms = evidence.chunks(SECTION_TERMS).nth(members[0].key[0] as usize - 1).unwrap_or_default();
            layout.section(members, shared, terms.iter().filter(|real| !is_shared(real)))
        };
        let sections: Vec<Section> = own.chunk_by(|a, b| a.key[0] == b.key[0]).map(section).collect();

        let Layout { builder, mut initial, constants, slots, cost, .. } = layout;
        initial.resize(sections.iter().map(|section| section.end).fold(shared, usize::max), 0.0);
        let cost = (cost + initial.len() / 4) as u64;
        let tape = Tape {
            steps,
            initial,
            constants: Aligned::of(&constants),
            inputs,
            steps_for_kept,
            priors,
            evidence: shared_evidence,
            sections,
            shared,
            cost,
        };
        (tape, Places { builder, slots })
    }

    /// For each node that has `uses`, the one section of the `evidence` that it leads to, from 1, or else [`SHARED`].
    fn sections<'r>(&self, shared: impl Iterator<Item = &'r Real>, evidence: &[Real], uses: &[u32]) -> Vec<u32> {
        if evidence.len() <= 2 * SECTION_TERMS {
            return vec![SHARED; self.nodes.len()];
        }
        let mut sections = vec![u32::MAX; self.nodes.len()];
        let claim = |known: &mut u32, section: u32| {
            *known = if *known == u32::MAX || *known == section { section } else { SHARED }
        };
        shared.filter_map(|real| real.node()).for_each(|node| sections[node] = SHARED);
        for (terms, section) in evidence.chunks(SECTION_TERMS).zip(1..) {
            terms.iter().filter_map(|real| real.node()).for_each(|node| claim(&mut sections[node], section));
        }
        for node in (0..self.nodes.len()).rev().filter(|&node| uses[node] > 0) {
            if matches!(self.nodes[node].formula, Formula::Input(_)) {
                sections[node] = SHARED;
            }
            let section = sections[node];
            self.operand_nodes(node).for_each(|operand| claim(&mut sections[operand], section));
        }
        sections
    }

    pub(super) fn operand_nodes(&self, node: usize) -> impl Iterator<Item = usize> {
        self.operands_of(node).iter().filter_map(|operand| operand.node())
    }

    /// How often each node is read by those that lead to `roots`. A root counts as read twice.
    fn uses<'r>(&self, roots: impl Iterator<Item = &'r Real>) -> Vec<u32> {
        let mut uses = vec![0_u32; self.nodes.len()];
        roots.filter_map(|root| root.node()).for_each(|node| uses[node] = 2);
        for node in (0..self.nodes.len()).rev() {
            if uses[node] > 0 {
                self.operand_nodes(node).for_each(|operand| uses[operand] += 1);
            }
        }
        uses
    }

    /// Takes each sum that is only a term of another into that one.
    fn merge_sums(&mut self, uses: &mut [u32]) {
        let mut pending = Vec::new();
        for node in (0..self.nodes.len()).rev() {
            let is_sum = |builder: &Builder, node: usize| matches!(builder.nodes[node].formula, Formula::Sum);
            let inner = |builder: &Builder, uses: &[u32], a: Real, b: Real| {
                a.node().filter(|&a| b == Real::ONE && uses[a] == 1 && is_sum(builder, a))
            };
            let has_inner = |term: &[Real; 3]| inner(self, uses, term[1], term[2]).is_some();
            if uses[node] == 0 || !is_sum(self, node) || !self.terms_of(node).1.iter().any(has_inner) {
                continue;
            }
            let start = self.operands.len();
            self.operands.push(Real::ZERO);
            let mut offset = self.expand(node, 1.0, &mut pending);
            while let Some((coefficient, a, b)) = pending.pop() {
                match inner(self, uses, a, b) {
                    Some(inner) => {
                        uses[inner] = 0;
                        offset += self.expand(inner, coefficient, &mut pending);
                    }
                    None => self.push_term(coefficient, a, b),
                }
            }
            self.operands[start] = self.constant(offset);
            self.nodes[node].operands = start as u32..self.operands.len() as u32;
        }
    }

    /// The offset and the terms of a sum.
    pub(super) fn terms_of(&self, sum: usize) -> (f64, &[[Real; 3]]) {
        let operands = self.operands_of(sum);
        (self.known(operands[0]).unwrap_or_default(), operands[1..].as_chunks().0)
    }

    /// Stacks the terms of `scale` times a sum, with the first on top, and gives its offset.
    fn expand(&self, sum: usize, scale: f64, stack: &mut Vec<(f64, Real, Real)>) -> f64 {
        let (offset, terms) = self.terms_of(sum);
        let scaled = |&[coefficient, a, b]: &[Real; 3]| (scale * self.known(coefficient).unwrap_or_default(), a, b);
        stack.extend(terms.iter().rev().map(scaled));
        if offset == 0.0 { 0.0 } else { scale * offset }
    }

    /// The nodes that have `uses`, in order.
    fn order(&self, uses: &[u32], sections: &[u32]) -> Vec<Member> {
        let is_step = |&node: &usize| uses[node] > 0 && !matches!(self.nodes[node].formula, Formula::Input(_));
        let mut shapes: FxHashMap<Vec<usize>, u32> = FxHashMap::default();
        let mut sizes: FxHashMap<[u32; 3], usize> = FxHashMap::default();
        let mut levels = vec![0; self.nodes.len()];
        let (mut order, mut shape) = (Vec::new(), Vec::new());
        for node in (0..self.nodes.len()).filter(is_step) {
            self.describe(node, &mut shape);
            let number = shapes.get(&shape).copied().unwrap_or_else(|| {
                shapes.insert(shape.clone(), shapes.len() as u32);
                shapes.len() as u32 - 1
            });
            // What is shared is all done before any section.
            let own = self.operand_nodes(node).filter(|&operand| sections[operand] == sections[node]);
            levels[node] = 1 + own.map(|operand| levels[operand]).max().unwrap_or(0);
            let key = [sections[node], levels[node], number];
            *sizes.entry(key).or_default() += 1;
            order.push(Member { key, node: node as u32 });
        }
        levels.fill(u32::MAX);
        for Member { key, node } in order.iter_mut().rev() {
            if sizes[key] < LEAST_ROWS {
                key[1] = levels[*node as usize];
            }
            for operand in self.operand_nodes(*node as usize).filter(|&operand| sections[operand] == key[0]) {
                levels[operand] = levels[operand].min(key[1] - 1);
            }
        }
        order.sort_unstable();
        order
    }

    /// Fills `shape` with what the nodes of a batch have in common.
    fn describe(&self, node: usize, shape: &mut Vec<usize>) {
        shape.clear();
        shape.extend(match self.nodes[node].formula {
            Formula::Sum => [0, 0],
            Formula::Primitive(primitive) => [1, std::ptr::from_ref(primitive).addr()],
            Formula::Select => [2, 0],
            Formula::Density(family) => [3, family.number()],
            Formula::Input(_) | Formula::Operation(_) | Formula::Result => return,
        });
        shape.push(self.nodes[node].is_active.into());
        let kind = |&operand: &Real| usize::from(operand.node().is_some()) + usize::from(self.is_active(operand));
        let packed = |operands: &[Real]| operands.iter().fold(1, |bits, operand| bits << 2 | kind(operand));
        shape.extend(self.operands_of(node).chunks(15).map(packed));
    }
}

impl Layout {
    /// Takes so many slots, and gives the first.
    fn allocate(&mut self, count: usize) -> u32 {
        let first = self.initial.len().next_multiple_of(if count >= 2 * LINE { LINE } else { 1 });
        self.initial.resize(first + count, 0.0);
        first as u32
    }

    /// Lays out the `members` of one section, whose slots begin at `first`.
    fn section<'r>(
        &mut self,
        members: &[Member],
        first: usize,
        evidence: impl Iterator<Item = &'r Real> + Clone,
    ) -> Section {
        self.is_in_section = true;
        let first_constant = self.constants.len();
        members.chunk_by(|a, b| a.key == b.key).for_each(|group| self.group(group));
        let end = self.initial.len();
        self.initial.truncate(first);
        Section {
            steps: std::mem::take(&mut self.steps),
            evidence: self.terms(evidence),
            end,
            constants: first_constant..self.constants.len(),
        }
    }

    fn inputs(&mut self, kind: Input) -> Range<usize> {
        let start = self.initial.len();
        for node in 0..self.builder.nodes.len() {
            if matches!(self.builder.nodes[node].formula, Formula::Input(own) if own == kind) {
                self.slots[node] = self.allocate(1);
            }
        }
        start..self.initial.len()
    }

    /// The slot of a node, or a new one that holds a constant.
    fn slot(&mut self, real: Real) -> u32 {
        let Some(value) = self.builder.known(real) else { return self.slots[real.node().unwrap_or_default()] };
        let to = self.allocate(1);
        if self.is_in_section {
            self.push_lone(Lone::Constant { to, value }, 1);
        }
        self.initial[to as usize] = value;
        to
    }

    fn operand(&self, node: usize, index: usize) -> Real {
        self.builder.operands_of(node)[index]
    }

    fn push_lone(&mut self, step: Lone, cost: usize) {
        self.cost += cost;
        match self.steps.last_mut() {
            Some(Step::Lone(steps)) => steps.push(step),
            _ => self.steps.push(Step::Lone(vec![step])),
        }
    }

    fn lone(&mut self, node: usize) {
        let (formula, is_active) = (self.builder.nodes[node].formula, self.builder.nodes[node].is_active);
        let count = self.builder.nodes[node].operands.len();
        let read = |layout: &mut Layout| -> [u32; 4] {
            std::array::from_fn(|index| if index < count { layout.slot(layout.operand(node, index)) } else { 0 })
        };
        let place = |layout: &mut Layout| {
            layout.slots[node] = layout.allocate(1);
            layout.slots[node]
        };
        match formula {
            Formula::Input(_) => {}
            Formula::Sum => {
                let to = place(self);
                (0..count / 3).for_each(|term| self.push_lone(self.term(node, term, to), 3));
            }
            Formula::Primitive(primitive) => {
                let [x, y, ..] = read(self);
                let to = place(self);
                self.push_lone(Lone::Primitive { to, primitive, x, y, is_active }, 15);
            }
            Formula::Select => {
                let [test, consequent, alternative, _] = read(self);
                let to = place(self);
                self.push_lone(Lone::Select { to, test, consequent, alternative }, 3);
            }
            Formula::Density(family) => {
                let operands = read(self);
                let bit = |index: usize| u8::from(self.builder.is_active(self.operand(node, index))) << index;
                let active = (0..count).map(bit).sum();
                let to = place(self);
                self.push_lone(Lone::Density { to, family, operands, active }, 40);
            }
            Formula::Operation(number) => {
                let from = (0..count).map(|index| self.slot(self.operand(node, index))).collect();
                let (operation, results) = self.builder.operations[number as usize].clone();
                let first = self.allocate(count + results);
                let inputs = first..first + count as u32;
                let results = inputs.end..self.initial.len() as u32;
                self.slots[node] = results.start;
                self.cost += operation.cost() as usize + count;
                self.steps.push(Step::Gather { from, first });
                self.steps.push(Step::Operation { operation, inputs, results, is_active });
            }
            Formula::Result => {
                let operation = self.operand(node, 0).node().unwrap_or_default();
                self.slots[node] = self.slots[operation] + (node - operation - 1) as u32;
                self.origins[node] = operation as u32;
            }
        }
    }

    /// The step for the term of a sum with this index.
    fn term(&self, sum: usize, index: usize, to: u32) -> Lone {
        let (offset, terms) = self.builder.terms_of(sum);
        let [coefficient, a, b] = terms[index];
        let coefficient = self.builder.known(coefficient).unwrap_or_default();
        let [a, b] = [a, b].map(|factor| factor.node().map(|node| self.slots[node]));
        let a = a.unwrap_or_default();
        match (index, b) {
            (0, None) => Lone::Linear { to, offset, coefficient, a },
            (0, Some(b)) => Lone::Product { to, offset, coefficient, a, b },
            (_, None) => Lone::AddLinear { to, coefficient, a },
            (_, Some(b)) => Lone::AddProduct { to, coefficient, a, b },
        }
    }

    /// Lays out nodes that have one level and one shape.
    fn group(&mut self, members: &[Member]) {
        let nodes = members.iter().map(|member| member.node as usize);
        let first = &self.builder.nodes[members[0].node as usize];
        if !self.may_batch
            || members.len() < LEAST_ROWS
            || matches!(first.formula, Formula::Operation(_) | Formula::Result)
        {
            return nodes.for_each(|node| self.lone(node));
        }
        let mut parts = vec![nodes.collect()];
        for index in 0..first.operands.len() {
            parts = parts.into_iter().flat_map(|part| self.parted(part, index)).collect();
        }
        for part in parts {
            if part.len() < LEAST_ROWS {
                part.into_iter().for_each(|node| self.lone(node));
                continue;
            }
            part.iter().for_each(|&node| self.origins[node] = part[0] as u32);
            part.chunks(TILE_ROWS).for_each(|tile| self.batch(tile));
        }
    }

    /// Parts `nodes` by where their operand with this index comes from, as a mixture's densities are by their component.
    /// Each part can then read it in place.
    fn parted(&self, nodes: Vec<usize>, index: usize) -> Vec<Vec<usize>> {
        let most = MOST_PARTS.min(nodes.len() / LEAST_PART_ROWS);
        let mut parts: IndexMap<u32, Vec<usize>, FxBuildHasher> = IndexMap::default();
        for &node in &nodes {
            let Some(operand) = self.operand(node, index).node() else { return vec![nodes] };
            parts.entry(self.origins[operand]).or_default().push(node);
            if parts.len() > most {
                return vec![nodes];
            }
        }
        parts.into_values().collect()
    }

    fn batch(&mut self, nodes: &[usize]) {
        let first = &self.builder.nodes[nodes[0]];
        let (formula, is_active, count) = (first.formula, first.is_active, first.operands.len());
        let operand = |index| {
            let is_active = is_active && self.builder.is_active(self.operand(nodes[0], index));
            (self.column(nodes, index), is_active)
        };
        let operands = (0..count).map(operand).collect();
        let first = self.allocate(nodes.len());
        nodes.iter().zip(first..).for_each(|(&node, slot)| self.slots[node] = slot);
        self.cost += (32 + nodes.len()) * if matches!(formula, Formula::Sum) { count } else { 16 } / 12;
        self.steps.push(Step::Batch(Batch { formula, operands, first: first as usize, rows: nodes.len() }));
    }

    /// The operand with this index of each of `nodes`. A step brings them together if they lie apart.
    fn column(&mut self, nodes: &[usize], index: usize) -> Operand {
        let reals = nodes.iter().map(|&node| self.operand(node, index));
        if let Some(numbers) = reals.clone().map(|real| self.builder.known(real)).collect::<Option<Vec<f64>>>() {
            let is_shared = numbers.iter().all(|number| number.to_bits() == numbers[0].to_bits());
            if is_shared {
                return Operand::Constant(numbers[0]);
            }
            let first = self.constants.len();
            self.constants.extend(numbers);
            self.constants.resize(self.constants.len().next_multiple_of(LINE), 0.0);
            return Operand::Constants(first);
        }
        let from: Vec<u32> = reals.filter_map(Real::node).map(|node| self.slots[node]).collect();
        let runs: Vec<_> = from.chunk_by(|a, b| a == b).map(|run| (run[0], run.len() as u32)).collect();
        if runs.len() == 1 {
            return Operand::Slot(from[0] as usize);
        }
        if from.is_sorted_by(|a, b| a + 1 == *b) {
            return Operand::Slots(from[0] as usize);
        }
        let first = self.allocate(from.len());
        self.cost += runs.len();
        let is_repeated = LEAST_REPEATS * runs.len() <= from.len();
        self.steps.push(if is_repeated { Step::Repeat { from: runs, first } } else { Step::Gather { from, first } });
        Operand::Slots(first as usize)
    }

    fn terms<'r>(&self, reals: impl Iterator<Item = &'r Real> + Clone) -> Terms {
        let constant = reals.clone().filter_map(|&real| self.builder.known(real)).sum();
        let mut slots: Vec<u32> = reals.filter_map(|real| real.node()).map(|node| self.slots[node]).collect();
        slots.sort_unstable();
        let run = |run: &[u32]| run[0]..run[0] + run.len() as u32;
        let slots: Vec<_> = slots.chunk_by(|a, b| a + 1 == *b).map(run).collect();
        Terms { constant, slots }
    }
}
