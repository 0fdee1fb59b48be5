//! The execution trace of the chain's run, and moves that are worked out by running the program.
//!
//! The run is frozen at every few sites. A move resumes from the last of those before its change, and stops at the first
//! one after it where the run is again what it was. On a Markov chain that takes constant time.

use std::ops::Range;
use std::sync::Arc;

use rand::SeedableRng;

use super::addresses::Matcher;
use super::proposal::{Change, Edit, Kind, Proposal, Revision, Site};
use super::reference::Reference;
use crate::fault::{Fault, Result};
use crate::infer::chain::Record;
use crate::infer::forward;
use crate::infer::history::RESULT;
use crate::infer::job::Job;
use crate::infer::replay::{has_overflowed, packed};
use crate::library::Context;
use crate::random::Rng;
use crate::shortcut::Shortcut;
use crate::value::{Heap, PackedValue, Roots, Value};
use crate::vm::{Counters, Machine, Pause, Predicted, Regions, Resume};

pub const SITES_PER_SEGMENT: usize = 8;
/// The spans compared before two runs are taken to differ.
const REJOIN_EFFORT: usize = 64;
/// The cost of resuming a run, in about the machine's steps.
const WORK_PER_RERUN: u64 = 100;

/// A few sites, from the draw at which `run` waits. The first segment starts the program, and has no site.
#[derive(Clone, Copy, Default)]
struct Segment {
    run: Value,
    dist: Value,
    counters: Counters,
    /// How many predictions come before it.
    predicted: usize,
    /// The evidence that it meets.
    log_weight: f64,
}

/// The part of a run that a move has made anew.
#[derive(Default)]
struct Part {
    segments: Vec<Segment>,
    sites: Vec<Site>,
    /// The run's value comes last.
    predictions: Vec<Predicted>,
}

pub struct Trace<'a> {
    pub job: &'a Job<'a>,
    machine: Machine<'a>,
    pub sites: Vec<Site>,
    /// Empty while the sites have values that the rest has not caught up with.
    segments: Vec<Segment>,
    predictions: Vec<Predicted>,
    fresh: Part,
    /// The predictions that have changed since they were reported.
    unreported: Option<Range<usize>>,
    collect_at: usize,
    pub work: u64,
    /// The proposed runs in which a double has overflowed or underflowed.
    pub refused: usize,
    /// That of a tempered chain.
    pub reference: Option<Arc<Reference>>,
}

/// The site for a draw of a rerun, and whether the run may rejoin the old one after it.
struct Drawn {
    site: Site,
    may_rejoin: bool,
}

fn first_site(segment: usize) -> usize {
    segment.saturating_sub(1) * SITES_PER_SEGMENT
}

fn evidence(segments: &[Segment]) -> f64 {
    segments.iter().map(|segment| segment.log_weight).sum()
}

impl<'a> Trace<'a> {
    /// The trace of the run that makes the vector of `draws`.
    pub fn new(job: &'a Job<'a>, draws: &PackedValue) -> Result<Trace<'a>> {
        let mut machine = job.lone_machine();
        machine.mode.predicts = true;
        let draws = machine.cx.heap.unpack(draws);
        let mut trace = Trace {
            job,
            sites: machine.cx.heap.walk(draws).map(|value| Site { value, ..Site::default() }).collect(),
            machine,
            segments: Vec::new(),
            predictions: Vec::new(),
            fresh: Part::default(),
            unreported: None,
            collect_at: 0,
            work: 0,
            refused: 0,
            reference: None,
        };
        trace.refresh()?;
        Ok(trace)
    }

    #[inline]
    pub fn sites_and_context(&mut self) -> (&[Site], &mut Context<'a>) {
        (&self.sites, &mut self.machine.cx)
    }

    /// Of a trace that is not stale.
    pub fn log_likelihood(&self) -> f64 {
        evidence(&self.segments)
    }

    /// The log of the prior of `sites` over their reference.
    #[inline]
    pub fn log_excess<'s>(&self, sites: impl IntoIterator<Item = &'s Site>) -> f64 {
        let Some(reference) = &self.reference else { return 0.0 };
        sites.into_iter().map(|site| reference.log_excess(&self.machine.cx.heap, site)).sum()
    }

    /// To be called when the sites have been changed from outside.
    #[inline]
    pub fn mark_stale(&mut self) {
        self.segments.clear();
    }

    /// Runs the program on the values of the sites, if it has not been.
    pub fn refresh(&mut self) -> Result<()> {
        if !self.segments.is_empty() {
            return Ok(());
        }
        let replay = |heap: &mut Heap, old: &[Site], place: usize, met: Site| {
            let value = old.get(place)?.value;
            Some(Drawn { site: Site { value, log_density: met.score(heap, value)?, ..met }, may_rejoin: false })
        };
        let end = self.region_unless(|trace| trace.rerun(0, replay), |_| true)?;
        self.adopt(0..end.ok_or_else(forward::unrepeatable)?);
        Ok(())
    }

    /// Works out the proposed run, and moves to it if it is possible and `accepts` says so. Says whether it moved.
    pub fn try_move(&mut self, proposal: &Proposal, accepts: &mut dyn FnMut(Change) -> bool) -> Result<bool> {
        let first =
            if self.job.allows(Shortcut::Rejoin) { 1 + proposal.edit.reach().start / SITES_PER_SEGMENT } else { 0 };
        let work = |trace: &mut Trace| {
            let proposed = trace.propose(first, proposal).or_else(|fault| trace.excuse(first, fault).map(|()| None));
            let Some((end, change)) = proposed? else { return Ok(false) };
            if first > 1 || end < trace.segments.len() {
                trace.job.shortcuts.note(Shortcut::Rejoin);
            }
            let moves = accepts(change);
            if moves {
                trace.adopt(first..end);
            }
            Ok(moves)
        };
        self.region_unless(work, |moved| matches!(moved, Ok(true)))
    }

    /// Passes over the `fault` of a run that was proposed from segment `first` on, if it comes of overflow.
    #[cold]
    fn excuse(&mut self, first: usize, fault: Fault) -> Result<()> {
        let sites = self.sites[..first_site(first)].iter().chain(&self.fresh.sites);
        let draws = packed(&mut self.machine.cx.heap, &Vec::from_iter(sites.map(|site| site.value)));
        self.work += 5 * self.machine.cx.steps;
        if !has_overflowed(self.job, &draws, &fault) {
            return Err(fault);
        }
        self.refused += 1;
        Ok(())
    }

    /// Makes the proposed run from segment `first` on. Gives the old segment at which it ends, unless it is impossible.
    fn propose(&mut self, first: usize, proposal: &Proposal) -> Result<Option<(usize, Change)>> {
        let reach = proposal.edit.reach();
        let sets_values = matches!(proposal.edit, Edit::Set(_));
        let mut matcher = Matcher::new(&self.sites, reach.start, proposal.matches_by_round);
        let mut rng = Rng::seed_from_u64(proposal.seed);
        let mut prior = 0.0;
        let end = self.rerun(first, |heap, old, place, mut met| {
            if place < reach.start {
                return Some(Drawn { site: old[place], may_rejoin: false });
            }
            // The run may have been thawed at this draw, after its rounds.
            if place == reach.start {
                met.rounds = old[place].rounds;
            }
            let matched = matcher.next(old, met.pc, met.rounds).filter(|&matched| old[matched].kind == met.kind);
            // The way back needs the same sites at the same places.
            if sets_values && reach.contains(&place) && matched != Some(place) {
                return None;
            }
            let mut site =
                matched.map_or(met, |at| Site { value: old[at].value, log_density: old[at].log_density, ..met });
            let revision = matched.map_or(Revision::Redraw, |at| proposal.edit.revision(place, &old[at]));
            prior += site.revise(heap, revision, &mut rng)?;
            Some(Drawn { site, may_rejoin: first > 0 && place + 1 >= reach.end && matcher.agrees_up_to(place + 1) })
        })?;
        let Some(end) = end else { return Ok(None) };
        let has_rejoined = end < self.segments.len();
        let sites = if has_rejoined { self.sites.len() } else { first_site(first) + self.fresh.sites.len() };
        let log_likelihood = evidence(&self.fresh.segments) - evidence(&self.segments[first..end]);
        let replaced = first_site(first)..if has_rejoined { first_site(end) } else { self.sites.len() };
        let log_excess = self.log_excess(&self.fresh.sites) - self.log_excess(&self.sites[replaced]);
        let change = Change { log_prior: prior, log_likelihood, log_excess, sites };
        Ok((!sets_values || sites >= reach.end).then_some((end, change)))
    }

    /// Runs from segment `first` into `fresh`, inside a region. `site_for` completes each site that is met, or refuses.
    ///
    /// The result is the old segment at which the new part ends, unless the run is impossible.
    #[inline]
    fn rerun(
        &mut self,
        first: usize,
        mut site_for: impl FnMut(&mut Heap, &[Site], usize, Site) -> Option<Drawn>,
    ) -> Result<Option<usize>> {
        let Trace { machine, fresh, .. } = self;
        let mut segment = self.segments.get(first).copied().unwrap_or_default();
        let predicted = segment.predicted;
        let mut may_rejoin = false;
        let mut collect_at = self.job.options.nursery.unwrap_or(1 << 20);
        fresh.clear();
        let mut pause = if first == 0 {
            self.job.start(machine)?;
            forward::advance(machine)?
        } else {
            machine.thaw(segment.run, segment.counters);
            Pause::Draw(segment.dist)
        };
        let steps = machine.cx.steps;
        let end = loop {
            let Pause::Draw(mut dist) = pause else {
                let Pause::Done(value) = pause else { break None };
                machine.predictions().push(Predicted { label: RESULT, index: 0, value, log_weight: 0.0 });
                fresh.close(segment, machine);
                break Some(self.segments.len());
            };
            let place = first_site(first) + fresh.sites.len();
            let next = first + fresh.segments.len() + 1;
            let rounds = std::mem::take(&mut machine.rounds);
            if place == first_site(next) {
                fresh.close(segment, machine);
                let (run, counters) = (machine.freeze(Resume::Across), machine.counters());
                let identical = |new, old| machine.cx.heap.identical(new, old, &mut { REJOIN_EFFORT });
                if may_rejoin
                    && self.sites.get(place).is_some_and(|old| old.rounds == rounds)
                    && self.segments.get(next).is_some_and(|old| identical(run, old.run) && identical(dist, old.dist))
                {
                    break Some(next);
                }
                segment =
                    Segment { run, dist, counters, predicted: predicted + fresh.predictions.len(), log_weight: 0.0 };
                if machine.allocated() > collect_at {
                    let roots = machine.collect_region((&mut *fresh, &mut segment))?;
                    machine.cx.heap.reserve(2 * roots)?;
                    collect_at += 2 * machine.allocated();
                    machine.thaw(segment.run, counters);
                    dist = segment.dist;
                }
            }
            let met = Site {
                pc: machine.pc() as u32,
                rounds,
                kind: Kind::of(&machine.cx.heap, dist),
                dist,
                ..Site::default()
            };
            let Some(drawn) = site_for(&mut machine.cx.heap, &self.sites, place, met) else { break None };
            may_rejoin = drawn.may_rejoin;
            fresh.sites.push(drawn.site);
            machine.pin();
            machine.give(drawn.site.value);
            pause = forward::advance(machine)?;
        };
        self.work += WORK_PER_RERUN + machine.cx.steps.saturating_sub(steps) + machine.allocated() as u64;
        Ok(end)
    }

    /// Puts the fresh part in place of some segments.
    fn adopt(&mut self, replaced: Range<usize>) {
        let Part { segments, sites, predictions } = &mut self.fresh;
        let after = self.segments.get(replaced.end);
        let (start, end) = (segments[0].predicted, after.map_or(usize::MAX, |after| after.predicted));
        let last_site = after.map_or(self.sites.len(), |_| first_site(replaced.end));
        self.sites.splice(first_site(replaced.start)..last_site, sites.drain(..));
        self.predictions.splice(start..end.min(self.predictions.len()), predictions.drain(..));
        self.segments.splice(replaced, segments.drain(..));
        if start < end {
            let known = self.unreported.take().unwrap_or(start..end);
            self.unreported = Some(known.start.min(start)..known.end.max(end));
        }
    }

    pub fn report(&mut self, record: &mut Record) -> Result<()> {
        let Some(changed) = self.unreported.take() else { return Ok(()) };
        let predictions = &self.predictions[changed.start..changed.end.min(self.predictions.len())];
        record.splice_from(changed, &self.machine.cx.heap, predictions)?;
        Ok(())
    }

    /// Has the next report cover every prediction.
    pub fn report_anew(&mut self) {
        self.unreported = Some(0..usize::MAX);
    }

    /// Collects the nursery between two moves. `others` holds all the values that the trace does not.
    #[inline]
    pub fn collect_if_due(&mut self, others: impl Roots) -> Result<()> {
        if self.machine.allocated() > self.collect_at {
            let own = (&mut self.segments, (&mut self.sites, &mut self.predictions));
            let roots = self.machine.collect_region((own, others))?;
            self.collect_at = 4 * self.machine.allocated() + roots + self.job.options.nursery.unwrap_or(1 << 15);
        }
        Ok(())
    }
}

impl<'a> Regions<'a> for Trace<'a> {
    #[inline(always)]
    fn machine(&mut self) -> &mut Machine<'a> {
        &mut self.machine
    }
}

impl Part {
    fn clear(&mut self) {
        self.segments.clear();
        self.sites.clear();
        self.predictions.clear();
    }

    /// Ends `segment` where the machine is.
    #[inline]
    fn close(&mut self, segment: Segment, machine: &mut Machine) {
        self.segments.push(Segment { log_weight: std::mem::take(&mut machine.log_weight), ..segment });
        self.predictions.append(machine.predictions());
    }
}

impl Roots for Segment {
    fn visit(&mut self, relocate: &mut dyn FnMut(&mut Value)) {
        relocate(&mut self.run);
        relocate(&mut self.dist);
    }
}

impl Roots for Part {
    fn visit(&mut self, relocate: &mut dyn FnMut(&mut Value)) {
        (&mut self.segments, (&mut self.sites, &mut self.predictions)).visit(relocate);
    }
}
