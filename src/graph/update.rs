//! Recomputes what a change of some draws bears on, in a way that can be undone.
//!
//! What only the outputs need waits until they are read, so a fault there shows only in a draw that is kept.

use std::ops::Range;

use super::plate::{Plate, Source};
use super::readers::Readers;
use super::worklist::Worklist;
use super::{Graph, NodeId, Op, indices, rolling};
use crate::library::Context;
use crate::value::{Heap, Roots, Value};

/// The cost of a node in the machine's steps: when it is found by following edges, and in a full pass if it is a real
/// primitive. Any other costs the same either way.
const WORK_BY_EDGES: u64 = 20;
const WORK_IN_PASS: u64 = 5;
/// The spans compared before the value at a guard is taken to have changed.
const GUARD_EFFORT: usize = 256;

/// Why an update has stopped short.
pub enum Halt {
    /// The run has no weight.
    Impossible,
    /// A guard has failed, or the program would fault, so the graph cannot tell what the run would do.
    Unknown,
}

/// A graph with its plates, kept up to date while its draws change.
pub struct Incremental {
    graph: Graph,
    plates: Vec<Plate>,
    /// The nodes that the density needs. The constants come before them, and what only the outputs need comes after.
    density: Range<NodeId>,
    /// The node of each draw.
    draws: Vec<NodeId>,
    edges: Edges,
    /// The nodes that the update in hand has yet to recompute, and those that the outputs will need recomputed.
    pending: Worklist,
    stale: Worklist,
    due: DueRows,
    undo: Undo,
    /// For each draw, the work that a change of it last took by following edges. Empty if full passes are not allowed.
    costs: Vec<u64>,
    /// The mean cost of a node in a full pass.
    work_in_pass: u64,
    scratch: Vec<f64>,
    /// The work so far, in about the machine's steps.
    pub work: u64,
    pub has_made_full_pass: bool,
}

struct Edges {
    to_density: Readers,
    to_outputs: Readers,
    /// The nodes of the density that have any of those, in order.
    read_by_outputs: Vec<NodeId>,
    /// Places in `uses`.
    to_plates: Readers,
    uses: Vec<RowsUsed>,
    rows: Vec<u32>,
}

/// The rows of a plate that read one node.
struct RowsUsed {
    plate: u32,
    /// A part of [`Edges::rows`], or none for all.
    rows: Option<Range<u32>>,
}

/// The rows that the update in hand has to score.
#[derive(Default)]
struct DueRows {
    plates: Vec<u32>,
    /// For each plate. Rows may repeat, and are no longer listed once they are half of all.
    rows: Vec<Due>,
}

#[derive(Clone, Default)]
struct Due {
    count: usize,
    rows: Vec<u32>,
}

#[derive(Default)]
struct Undo {
    nodes: Vec<(NodeId, Value)>,
    /// After a full pass: its first node, and the values from there on.
    pass: Option<NodeId>,
    values: Vec<Value>,
}

impl Incremental {
    pub fn new(traced: &Graph, allows_plates: bool, allows_full_pass: bool) -> Incremental {
        let mut needs = traced.own_needs();
        let mut plates = if allows_plates { rolling::roll(traced, &mut needs) } else { Vec::new() };
        traced.spread_needs(&mut needs);
        let (graph, density, numbers) = traced.arranged(&needs);
        for source in plates.iter_mut().flat_map(|plate| &mut plate.sources) {
            match source {
                Source::Node(node) => *node = numbers[*node as usize],
                Source::Nodes(nodes) => nodes.iter_mut().for_each(|node| *node = numbers[*node as usize]),
                Source::Constant(_) | Source::Constants(_) => {}
            }
        }
        let draws: Vec<NodeId> = density.clone().filter(|&node| matches!(graph.node(node).op, Op::Draw(_))).collect();
        let work = |node: NodeId| if graph.node(node).is_real_primitive() { WORK_IN_PASS } else { WORK_BY_EDGES };
        Incremental {
            work_in_pass: density.clone().map(work).sum::<u64>() / density.len().max(1) as u64,
            edges: Edges::of(&graph, &density, &plates),
            pending: Worklist::among(graph.nodes.len()),
            stale: Worklist::among(graph.nodes.len()),
            due: DueRows { plates: Vec::new(), rows: vec![Due::default(); plates.len()] },
            undo: Undo::default(),
            costs: vec![0; if allows_full_pass { draws.len() } else { 0 }],
            scratch: Vec::new(),
            work: 0,
            has_made_full_pass: false,
            graph,
            plates,
            density,
            draws,
        }
    }

    pub fn has_plates(&self) -> bool {
        !self.plates.is_empty()
    }

    /// Recomputes the `changed` draws and all that they bear on, and gives the change in the log weight of the evidence.
    ///
    /// `redraw` gives the value of a draw from its number and its distribution. [`Incremental::commit`] or
    /// [`Incremental::undo`] must come next, whatever the result.
    #[inline]
    pub fn update(
        &mut self,
        cx: &mut Context,
        changed: Range<usize>,
        mut redraw: impl FnMut(&mut Heap, usize, Value) -> Result<Value, Halt>,
    ) -> Result<f64, Halt> {
        let cost = self.costs.get(changed.clone()).and_then(|costs| costs.iter().copied().max()).unwrap_or(0);
        let pass = self.draws[changed.start]..self.density.end;
        if cost > self.work_in_pass * pass.len() as u64 && cost > self.work_of_full_pass(&pass) {
            let change = self.full_pass(cx, pass, changed, &mut redraw)?;
            return self.score_due_rows(cx).map(|more| change + more);
        }
        let work_before = self.work;
        self.draws[changed.clone()].iter().for_each(|&node| self.pending.insert(node));
        let change = self.follow_edges(cx, &mut redraw).inspect_err(|_| self.pending.clear())?;
        let change = change + self.score_due_rows(cx)?;
        if let Some([cost]) = self.costs.get_mut(changed) {
            *cost = self.work - work_before;
        }
        Ok(change)
    }

    fn work_of_full_pass(&self, nodes: &Range<NodeId>) -> u64 {
        // Copying the values and searching the plates' sources take about as long as this many nodes.
        const SETTING_OUT: u64 = 64;
        let plates: u64 = self.plates.iter().map(|plate| plate.work(plate.rows())).sum();
        self.work_in_pass * nodes.len() as u64 + WORK_IN_PASS * SETTING_OUT + plates
    }

    #[inline]
    fn follow_edges(
        &mut self,
        cx: &mut Context,
        redraw: &mut impl FnMut(&mut Heap, usize, Value) -> Result<Value, Halt>,
    ) -> Result<f64, Halt> {
        let mut change = 0.0;
        while let Some(node) = self.pending.pop() {
            self.work += WORK_BY_EDGES;
            let value = self.recompute(cx, node, &mut change, redraw)?;
            let old = self.graph.value(node);
            if old.same(value) {
                continue;
            }
            self.graph.values[node as usize] = value;
            self.undo.nodes.push((node, old));
            self.edges.to_density.of(node).iter().for_each(|&reader| self.pending.insert(reader));
            for &place in self.edges.to_plates.of(node) {
                let RowsUsed { plate, rows } = &self.edges.uses[place as usize];
                let rows = rows.as_ref().map(|rows| &self.edges.rows[indices(rows)]);
                self.due.add(*plate, rows, self.plates[*plate as usize].rows());
            }
        }
        Ok(change)
    }

    /// Goes through `nodes` in order. Where most change, that costs less than finding out which do.
    #[inline(never)]
    fn full_pass(
        &mut self,
        cx: &mut Context,
        nodes: Range<NodeId>,
        changed: Range<usize>,
        redraw: &mut impl FnMut(&mut Heap, usize, Value) -> Result<Value, Halt>,
    ) -> Result<f64, Halt> {
        self.has_made_full_pass = true;
        self.work += self.work_in_pass * nodes.len() as u64;
        self.undo.pass = Some(nodes.start);
        self.undo.values.clear();
        self.undo.values.extend_from_slice(&self.graph.values[indices(&nodes)]);
        let mut change = 0.0;
        let mut node = self.graph.evaluate_reals(nodes.clone());
        while node < nodes.end {
            let is_redrawn = matches!(self.graph.node(node).op, Op::Draw(draw) if changed.contains(&(draw as usize)));
            if is_redrawn || self.graph.arguments(node).iter().any(|&argument| self.has_changed_in_pass(argument)) {
                self.graph.values[node as usize] = self.recompute(cx, node, &mut change, redraw)?;
            }
            node = self.graph.evaluate_reals(node + 1..nodes.end);
        }
        for (plate, number) in self.plates.iter().zip(0..) {
            if plate.sources.iter().flat_map(Source::nodes).any(|&node| self.has_changed_in_pass(node)) {
                self.due.add(number, None, plate.rows());
            }
        }
        Ok(change)
    }

    #[inline(always)]
    fn has_changed_in_pass(&self, node: NodeId) -> bool {
        let place = self.undo.pass.and_then(|first| node.checked_sub(first));
        place.is_some_and(|place| !self.undo.values[place as usize].same(self.graph.value(node)))
    }

    /// The new value of `node`. That of a weight adds to `change`.
    #[inline(always)]
    fn recompute(
        &self,
        cx: &mut Context,
        node: NodeId,
        change: &mut f64,
        redraw: &mut impl FnMut(&mut Heap, usize, Value) -> Result<Value, Halt>,
    ) -> Result<Value, Halt> {
        let graph = &self.graph;
        let argument = || graph.value(graph.arguments(node)[0]);
        match graph.node(node).op {
            Op::Draw(draw) => redraw(&mut cx.heap, draw as usize, argument()),
            Op::Weight => {
                *change += finite(super::unboxed(argument()) - super::unboxed(graph.value(node)))?;
                Ok(argument())
            }
            Op::Guard => {
                let holds = cx.heap.identical(argument(), graph.value(node), &mut { GUARD_EFFORT });
                if holds { Ok(graph.value(node)) } else { Err(Halt::Unknown) }
            }
            _ => graph.evaluate(cx, node).ok_or(Halt::Unknown),
        }
    }

    #[inline]
    fn score_due_rows(&mut self, cx: &mut Context) -> Result<f64, Halt> {
        let mut change = 0.0;
        for &number in &self.due.plates {
            let plate = &mut self.plates[number as usize];
            let Due { count, rows } = &mut self.due.rows[number as usize];
            let own = if 2 * *count > plate.rows() {
                self.work += plate.work(plate.rows());
                plate.rescore_all(&self.graph.values, &mut self.scratch)
            } else {
                if !rows.is_sorted_by(|a, b| a < b) {
                    rows.sort_unstable();
                    rows.dedup();
                }
                self.work += plate.work(rows.len());
                plate.rescore(cx, rows, &self.graph.values, &mut self.scratch)
            };
            change += finite(own.ok_or(Halt::Unknown)?)?;
        }
        Ok(change)
    }

    #[inline]
    pub fn commit(&mut self) {
        let mut mark = |node| self.edges.to_outputs.of(node).iter().for_each(|&reader| self.stale.insert(reader));
        self.undo.nodes.drain(..).for_each(|(node, _)| mark(node));
        if let Some(first) = self.undo.pass.take() {
            let read = &self.edges.read_by_outputs;
            let has_changed =
                |&&node: &&NodeId| !self.undo.values[(node - first) as usize].same(self.graph.value(node));
            read[read.partition_point(|&node| node < first)..].iter().filter(has_changed).for_each(|&node| mark(node));
        }
        self.due.clear(|plate| self.plates[plate].commit());
    }

    #[inline]
    pub fn undo(&mut self) {
        self.undo.nodes.drain(..).for_each(|(node, old)| self.graph.values[node as usize] = old);
        if let Some(first) = self.undo.pass.take() {
            self.graph.values[first as usize..][..self.undo.values.len()].copy_from_slice(&self.undo.values);
        }
        self.due.clear(|plate| self.plates[plate].undo());
    }

    /// Brings the outputs up to date, and adds each that has changed to `changed` with its number.
    #[inline]
    pub fn refresh_outputs(&mut self, cx: &mut Context, changed: &mut Vec<(u32, Value)>) -> Result<(), Halt> {
        while let Some(node) = self.stale.pop() {
            self.work += WORK_BY_EDGES;
            let value = self.graph.evaluate(cx, node).ok_or(Halt::Unknown)?;
            if std::mem::replace(&mut self.graph.values[node as usize], value).same(value) {
                continue;
            }
            match self.graph.node(node).op {
                Op::Output(number) => changed.push((number, value)),
                _ => self.edges.to_outputs.of(node).iter().for_each(|&reader| self.stale.insert(reader)),
            }
        }
        Ok(())
    }
}

impl Roots for Incremental {
    fn visit(&mut self, relocate: &mut dyn FnMut(&mut Value)) {
        debug_assert!(self.undo.nodes.is_empty() && self.undo.pass.is_none(), "an update is under way");
        self.graph.visit(relocate);
    }
}

impl Edges {
    fn of(graph: &Graph, density: &Range<NodeId>, plates: &[Plate]) -> Edges {
        let (mut uses, mut rows, mut used) = (Vec::new(), Vec::new(), Vec::new());
        for (plate, number) in plates.iter().zip(0..) {
            let mut pairs: Vec<(NodeId, u32)> = Vec::new();
            for source in &plate.sources {
                match source {
                    Source::Nodes(nodes) => pairs.extend(nodes.iter().copied().zip(0..)),
                    Source::Node(node) => {
                        used.push(*node);
                        uses.push(RowsUsed { plate: number, rows: None });
                    }
                    Source::Constant(_) | Source::Constants(_) => {}
                }
            }
            pairs.sort();
            pairs.dedup();
            for pairs in pairs.chunk_by(|a, b| a.0 == b.0) {
                let start = rows.len() as u32;
                rows.extend(pairs.iter().map(|pair| pair.1));
                used.push(pairs[0].0);
                uses.push(RowsUsed { plate: number, rows: Some(start..rows.len() as u32) });
            }
        }
        let to_outputs = Readers::among(graph, density.end..graph.ids().end);
        Edges {
            read_by_outputs: density.clone().filter(|&node| !to_outputs.of(node).is_empty()).collect(),
            to_density: Readers::among(graph, density.clone()),
            to_outputs,
            to_plates: Readers::of_edges(graph.nodes.len(), used.iter().copied().zip(0..)),
            uses,
            rows,
        }
    }
}

impl DueRows {
    /// Adds some `rows` of a plate that has so many in `all`, or every one.
    #[inline(always)]
    fn add(&mut self, plate: u32, rows: Option<&[u32]>, all: usize) {
        let due = &mut self.rows[plate as usize];
        if due.count == 0 {
            self.plates.push(plate);
        }
        due.count += rows.map_or(all, <[u32]>::len);
        if let Some(rows) = rows.filter(|_| 2 * due.count <= all) {
            due.rows.extend(rows.iter().copied());
        }
    }

    #[inline(always)]
    fn clear(&mut self, mut finish: impl FnMut(usize)) {
        for plate in self.plates.drain(..) {
            self.rows[plate as usize].count = 0;
            self.rows[plate as usize].rows.clear();
            finish(plate as usize);
        }
    }
}

/// A change in a log weight that was finite, if the new one is too.
#[inline(always)]
fn finite(change: f64) -> Result<f64, Halt> {
    match change {
        _ if change.is_finite() => Ok(change),
        f64::NEG_INFINITY => Err(Halt::Impossible),
        _ => Err(Halt::Unknown),
    }
}
