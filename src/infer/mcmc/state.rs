//! The run that a chain is at.

use std::sync::Arc;

use super::dependencies::Dependencies;
use super::proposal::{Change, Proposal, Site};
use super::reference::Reference;
use super::trace::{SITES_PER_SEGMENT, Trace};
use crate::fault::Result;
use crate::infer::chain::{Monitors, Record};
use crate::infer::job::Job;
use crate::infer::replay::packed;
use crate::shortcut::Shortcut;
use crate::value::{Heap, PackedValue};
use crate::vm::Regions;

/// The graph is given up once it has failed for this many moves, and for over a tenth of all. A run that is too short to
/// rejoin gains nothing by that until it has failed for a third.
const MOST_GRAPH_FAILURES: usize = 16;
/// After a change this large, a running sum has lost too many digits.
const LARGE_CHANGE: f64 = 1e7;

pub struct State<'a> {
    /// While there is a graph, only the sites of the trace are kept up to date.
    trace: Trace<'a>,
    graph: Option<Dependencies>,
    moves: usize,
    graph_failures: usize,
    pub is_warming_up: bool,
    /// The power of the likelihood in the chain's target.
    pub inverse_temperature: f64,
    log_likelihood: f64,
}

impl<'a> State<'a> {
    /// The run that makes the vector of `draws`.
    pub fn new(job: &'a Job<'a>, draws: &PackedValue) -> Result<State<'a>> {
        let mut trace = Trace::new(job, draws)?;
        let log_likelihood = trace.log_likelihood();
        let graph = if job.allows(Shortcut::Tape) { Dependencies::of(&mut trace)? } else { None };
        Ok(State {
            trace,
            graph,
            moves: 0,
            graph_failures: 0,
            is_warming_up: true,
            inverse_temperature: 1.0,
            log_likelihood,
        })
    }

    /// Has the chain aim at a distribution between `reference`, at 0, and the posterior, at 1.
    pub fn temper(&mut self, reference: Arc<Reference>, inverse_temperature: f64) {
        (self.trace.reference, self.inverse_temperature) = (Some(reference), inverse_temperature);
    }

    /// The log of the joint density over that of the reference.
    pub fn potential(&self) -> f64 {
        self.log_likelihood + self.trace.log_excess(self.sites())
    }

    /// Notes the log of the joint density, and the sum of the numbers that each instruction has drawn.
    pub fn monitor(&self, monitors: &mut Monitors) {
        monitors.note_log_density(self.log_likelihood + self.sites().iter().map(|site| site.log_density).sum::<f64>());
        for alike in self.sites().chunk_by(|one, next| one.pc == next.pc) {
            let numbers =
                alike.iter().filter_map(|site| site.value.as_float().or(site.value.as_int().map(|whole| whole as f64)));
            monitors.add(alike[0].pc, numbers.sum());
        }
    }

    /// Takes in the `change` that a move has made.
    #[inline]
    pub fn note(&mut self, change: Change) -> Result<()> {
        self.log_likelihood += change.log_likelihood;
        if change.log_likelihood.abs() > LARGE_CHANGE {
            self.trace.refresh()?;
            self.log_likelihood = self.trace.log_likelihood();
        }
        Ok(())
    }

    #[inline]
    pub fn sites_and_heap(&mut self) -> (&[Site], &mut Heap<'a>) {
        let (sites, cx) = self.trace.sites_and_context();
        (sites, &mut cx.heap)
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
            let moves_per_failure = if self.sites().len() > SITES_PER_SEGMENT || moved { 10 } else { 3 };
            if self.graph_failures >= MOST_GRAPH_FAILURES && moves_per_failure * self.graph_failures > self.moves {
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
