//! The run that a chain is at.

use super::dependencies::Dependencies;
use super::proposal::{Change, Proposal, Site};
use super::trace::Trace;
use crate::fault::Result;
use crate::infer::chain::Record;
use crate::infer::job::Job;
use crate::infer::replay::packed;
use crate::shortcut::Shortcut;
use crate::value::{Heap, PackedValue};
use crate::vm::Regions;

/// The graph is given up once it has failed for this many moves, and for over a tenth of all.
const MOST_GRAPH_FAILURES: usize = 16;

pub struct State<'a> {
    /// While there is a graph, only the sites of the trace are kept up to date.
    trace: Trace<'a>,
    graph: Option<Dependencies>,
    moves: usize,
    graph_failures: usize,
    pub is_warming_up: bool,
}

impl<'a> State<'a> {
    /// The run that makes the vector of `draws`.
    pub fn new(job: &'a Job<'a>, draws: &PackedValue) -> Result<State<'a>> {
        let mut trace = Trace::new(job, draws)?;
        let graph = if job.allows(Shortcut::Tape) { Dependencies::of(&mut trace)? } else { None };
        Ok(State { trace, graph, moves: 0, graph_failures: 0, is_warming_up: true })
    }

    pub fn job(&self) -> &'a Job<'a> {
        self.trace.job
    }

    #[inline]
    pub fn sites(&self) -> &[Site] {
        &self.trace.sites
    }

    /// A value that a kernel makes here lasts until the next step.
    #[inline]
    pub fn heap(&mut self) -> &mut Heap<'a> {
        &mut self.trace.machine().cx.heap
    }

    pub fn work(&self) -> u64 {
        self.trace.work
    }

    /// How many proposals have been refused for overflow.
    pub fn refused(&self) -> usize {
        self.trace.refused
    }

    pub fn has_continuous_site(&mut self) -> bool {
        let (sites, cx) = self.trace.sites_and_context();
        sites.iter().any(|site| site.support(&cx.heap).count().is_none())
    }

    /// The vector of the run's draws.
    pub fn draws(&mut self) -> PackedValue {
        let (sites, cx) = self.trace.sites_and_context();
        cx.heap.region(|heap| packed(heap, &Vec::from_iter(sites.iter().map(|site| site.value))))
    }

    #[inline]
    pub fn begin_step(&mut self, is_warming_up: bool) -> Result<()> {
        self.is_warming_up = is_warming_up;
        self.trace.collect_if_due(&mut self.graph)
    }

    /// Works out the proposed run, and moves to it if it is possible and `accepts` says so. Says whether it moved.
    #[inline]
    pub fn try_move(&mut self, proposal: &Proposal, accepts: &mut dyn FnMut(Change) -> bool) -> Result<bool> {
        self.moves += 1;
        if let Some(moved) = self.graph.as_mut().and_then(|graph| graph.try_move(&mut self.trace, proposal, accepts)) {
            return Ok(moved);
        }
        self.trace.refresh()?;
        let moved = self.trace.try_move(proposal, accepts)?;
        if self.graph.is_some() {
            self.graph_failures += 1;
            if self.graph_failures >= MOST_GRAPH_FAILURES && 10 * self.graph_failures > self.moves {
                self.graph = None;
            } else if moved {
                self.graph = Dependencies::of(&mut self.trace)?;
            }
        }
        Ok(moved)
    }

    /// Tells `record` how the run's predictions have changed since the last call.
    #[inline]
    pub fn report(&mut self, record: &mut Record) -> Result<()> {
        let Some(graph) = &mut self.graph else { return self.trace.report(record) };
        let is_reported = graph.report(&mut self.trace, record)?;
        self.trace.report_anew();
        if !is_reported {
            // The program itself meets the fault, or gets past it.
            self.trace.refresh()?;
            self.trace.report(record)?;
            self.graph = Dependencies::of(&mut self.trace)?;
        }
        Ok(())
    }
}
