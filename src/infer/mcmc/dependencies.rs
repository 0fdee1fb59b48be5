//! Moves that are worked out on the run's dependency graph (Yang, Hanrahan and Goodman 2014), with no program to run.

use rand::SeedableRng;

use super::proposal::{Change, Kind, Proposal, Site};
use super::trace::Trace;
use super::tracing::trace_run;
use crate::fault::Result;
use crate::graph::{Halt, Incremental};
use crate::infer::chain::Record;
use crate::random::Rng;
use crate::shortcut::Shortcut;
use crate::value::{Heap, Roots, Tag, Value};
use crate::vm::{Predicted, Regions};

/// The cost of a move that changes nothing, and that of each site that it revises, in about the machine's steps.
const WORK_PER_MOVE: u64 = 150;
const WORK_PER_SITE: u64 = 60;

pub struct Dependencies {
    graph: Incremental,
    /// With the values that they had when they were traced, until they have been reported once.
    unreported: Vec<Predicted>,
    /// Scratch space: the sites that the move in hand has revised, and the outputs that have changed.
    revised: Vec<(usize, Site)>,
    changed: Vec<(u32, Value)>,
}

impl Dependencies {
    /// The graph of the trace's run, unless it is too large.
    pub fn of(trace: &mut Trace) -> Result<Option<Dependencies>> {
        let (job, draws) = (trace.job, Vec::from_iter(trace.sites.iter().map(|site| site.value)));
        let traced = trace_run(job, trace.machine(), &draws)?;
        // Tracing takes a few times as long as running.
        trace.work += 4 * trace.machine().cx.steps;
        Ok(traced.map(|traced| {
            let graph = Incremental::new(&traced.graph, job.allows(Shortcut::Plates), job.allows(Shortcut::FullPass));
            if graph.has_plates() {
                job.shortcuts.note(Shortcut::Plates);
            }
            Dependencies { graph, unreported: traced.predictions, revised: Vec::new(), changed: Vec::new() }
        }))
    }

    /// As [`Trace::try_move`], unless the graph cannot tell what the run would do.
    #[inline]
    pub fn try_move(
        &mut self,
        trace: &mut Trace,
        proposal: &Proposal,
        accepts: &mut dyn FnMut(Change) -> bool,
    ) -> Option<bool> {
        let work = |trace: &mut Trace| {
            let moved = match self.update(trace, proposal) {
                Ok(change) => Some(accepts(change)),
                Err(Halt::Impossible) => Some(false),
                Err(Halt::Unknown) => None,
            };
            trace.work +=
                WORK_PER_MOVE + WORK_PER_SITE * self.revised.len() as u64 + std::mem::take(&mut self.graph.work);
            if moved == Some(true) {
                self.graph.commit();
                self.revised.drain(..).for_each(|(place, site)| trace.sites[place] = site);
                trace.mark_stale();
            } else {
                self.graph.undo();
                self.revised.clear();
            }
            moved
        };
        let moved = trace.region_unless(work, |&moved| moved == Some(true))?;
        trace.job.shortcuts.note(Shortcut::Tape);
        if self.graph.has_made_full_pass {
            trace.job.shortcuts.note(Shortcut::FullPass);
        }
        Some(moved)
    }

    #[inline]
    fn update(&mut self, trace: &mut Trace, proposal: &Proposal) -> Result<Change, Halt> {
        let (sites, cx) = trace.sites_and_context();
        let reach = proposal.edit.reach();
        let mut rng = Rng::seed_from_u64(proposal.seed);
        let mut prior = 0.0;
        let revise = |heap: &mut Heap, place: usize, dist: Value| {
            let old = &sites[place];
            if !(dist.same(old.dist) || dist.is(Tag::Dist) && Kind::of(heap, dist) == old.kind) {
                return Err(Halt::Unknown);
            }
            // It is revised in place, since to copy what has just been written would stall.
            let (_, site) = self.revised.push_mut((place, Site { dist, ..*old }));
            let Some(change) = site.revise(heap, proposal.edit.revision(place, old), &mut rng) else {
                self.revised.pop();
                return Err(Halt::Impossible);
            };
            prior += change;
            Ok(site.value)
        };
        let log_likelihood = self.graph.update(cx, reach.start..reach.end.min(sites.len()), revise)?;
        let log_excess = trace.log_excess(self.revised.iter().map(|revised| &revised.1))
            - trace.log_excess(self.revised.iter().map(|revised| &trace.sites[revised.0]));
        Ok(Change { log_prior: prior, log_likelihood, log_excess, sites: trace.sites.len() })
    }

    /// Tells `record` how the predictions have changed. False if one cannot be computed, which spoils the graph.
    #[inline]
    pub fn report(&mut self, trace: &mut Trace, record: &mut Record) -> Result<bool> {
        let cx = &mut trace.machine().cx;
        self.changed.clear();
        if self.graph.refresh_outputs(cx, &mut self.changed).is_err() {
            return Ok(false);
        }
        if self.unreported.is_empty() {
            for &(position, value) in &self.changed {
                record.update(position as usize, cx.heap.export(value)?);
            }
        } else {
            self.changed.iter().for_each(|&(position, value)| self.unreported[position as usize].value = value);
            record.splice_from(0..usize::MAX, &cx.heap, &std::mem::take(&mut self.unreported))?;
        }
        Ok(true)
    }
}

impl Roots for Dependencies {
    fn visit(&mut self, relocate: &mut dyn FnMut(&mut Value)) {
        self.graph.visit(relocate);
        self.unreported.visit(relocate);
    }
}
