//! The chain's run, and moves that are worked out by running the program.
//!
//! The run is frozen at every few sites. A move resumes from the last of those before its change, and stops at the first
//! one after it where the run is again what it was. On a Markov chain that takes constant time.

use std::ops::Range;

use super::matcher::Matcher;
use super::proposal::{Move, Proposer, Revision};
use crate::dist::{self, Support};
use crate::fault::Result;
use crate::infer::chain::Record;
use crate::infer::forward::{self, Reported};
use crate::infer::job::{Job, result_label};
use crate::infer::particles::Particles;
use crate::options::Shortcut;
use crate::random::Rng;
use crate::value::{Exporter, Heap, Value};
use crate::vm::{Machine, Odometer, Pause, Predicted, Resume};

const SITES_PER_STRETCH: usize = 8;
/// The spans compared before two runs are taken to differ.
const REJOIN_EFFORT: usize = 64;

#[derive(Clone, Copy)]
pub struct Site {
    pub pc: u32,
    /// The rounds of loops that may draw, since the site before.
    pub rounds: u32,
    pub kind: Kind,
    pub value: Value,
    pub log_density: f64,
}

/// A family, and whether it has a density on an interval. A mass may never be compared with a density.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Kind(u16, bool);

impl Kind {
    #[inline]
    pub fn of(heap: &Heap, dist: Value) -> Kind {
        Kind(dist.extra() as u16, matches!(dist::numbered(dist.extra()).support(heap, dist), Support::Interval(..)))
    }

    pub fn family(self) -> &'static dyn dist::Family {
        dist::numbered(self.0.into())
    }
}

impl Site {
    pub fn is_real(&self) -> bool {
        self.kind.1
    }
}

/// A few sites, from the draw at which `run` waits. The first stretch starts the program, and has no site.
#[derive(Clone, Copy, Default)]
struct Stretch {
    run: Value,
    dist: Value,
    odometer: Odometer,
    /// How many predictions come before it.
    predicted: usize,
    /// The evidence that it meets.
    log_weight: f64,
}

/// A run, or the part of one that a move has made anew.
#[derive(Default)]
struct Part {
    stretches: Vec<Stretch>,
    sites: Vec<Site>,
    /// The run's value comes last, under no label.
    predictions: Vec<Predicted>,
}

pub struct Trace<'a> {
    pub job: &'a Job<'a>,
    pub machine: Machine<'a>,
    pub sites: Vec<Site>,
    /// Empty while the sites have values that the rest has not caught up with.
    stretches: Vec<Stretch>,
    predictions: Vec<Predicted>,
    fresh: Part,
    /// The predictions that have changed since they were reported.
    unreported: Option<Range<usize>>,
    collect_at: usize,
    pub work: u64,
}

/// The first site of stretch `number`.
fn first_site(number: usize) -> usize {
    number.saturating_sub(1) * SITES_PER_STRETCH
}

impl<'a> Trace<'a> {
    /// The trace of the run that `found` has retained.
    pub fn start(job: &'a Job<'a>, found: Particles<'a>) -> Result<Trace<'a>> {
        let unscored = |value| Site { pc: 0, rounds: 0, kind: Kind(0, false), value, log_density: 0.0 };
        let (sites, mut machine) = (found.retained.into_iter().map(unscored).collect(), found.machine);
        machine.mode.predicts = true;
        let (stretches, predictions, fresh) = Default::default();
        let mut trace =
            Trace { job, machine, sites, stretches, predictions, fresh, unreported: None, collect_at: 0, work: 0 };
        trace.refresh()?;
        Ok(trace)
    }

    /// To be called when the values of the sites have been changed from outside.
    #[inline]
    pub fn mark_stale(&mut self) {
        self.stretches.clear();
    }

    /// Runs the program on the values of the sites, if it has not been.
    pub fn refresh(&mut self) -> Result<()> {
        if !self.stretches.is_empty() {
            return Ok(());
        }
        let end = self.rerun(0, |machine, old, place, dist, rounds| {
            let (pc, heap, value) = (machine.pc() as u32, &mut machine.cx.heap, old.get(place)?.value);
            Some((
                Site { pc, rounds, kind: Kind::of(heap, dist), value, log_density: log_density(heap, dist, value)? },
                false,
            ))
        })?;
        self.adopt(0..end.ok_or_else(forward::unrepeatable)?);
        Ok(())
    }

    /// Gives the log ratio of the move that `proposer` has chosen, and makes the move if that is at least `least`.
    pub fn try_move(&mut self, proposer: &mut Proposer, least: f64, rng: &mut Rng) -> Result<f64> {
        let Some(reach) = proposer.reach(&self.sites) else { return Ok(f64::NEG_INFINITY) };
        let rejoins = self.job.options.allows(Shortcut::Rejoin);
        let first = if rejoins { 1 + reach.start / SITES_PER_STRETCH } else { 0 };
        let (top, mut log_ratio) = (self.machine.cx.heap.top(), 0.0);
        let mut matcher = Matcher::new(&self.sites, reach.start, proposer.goes_by_round());
        let end = self.rerun(first, |machine, old, place, dist, rounds| {
            if place < reach.start {
                return Some((old[place], false));
            }
            let (pc, heap) = (machine.pc() as u32, &mut machine.cx.heap);
            // The run may have been thawed at this draw, after its rounds.
            let rounds = if place == reach.start { old[place].rounds } else { rounds };
            let (found, kind) = (matcher.next(old, pc, rounds), Kind::of(heap, dist));
            let known = found.map(|found| &old[found]).filter(|known| known.kind == kind);
            let revision = match (known, proposer.chosen) {
                // The way back needs the same sites at the same places.
                (_, Move::Joint) if reach.contains(&place) && (found != Some(place) || known.is_none()) => {
                    Revision::Refuse
                }
                (Some(known), _) if reach.contains(&place) => proposer.revise(heap, place, known, dist, rng),
                (Some(_), _) => Revision::Keep,
                (None, _) => Revision::Redraw,
            };
            let site = revised(heap, known.unwrap_or(&old[0]), dist, revision, &mut log_ratio, rng)?;
            Some((
                Site { pc, rounds, kind, ..site },
                rejoins && place + 1 >= reach.end && matcher.agrees_up_to(place + 1),
            ))
        })?;
        let log_ratio = end.map_or(f64::NEG_INFINITY, |end| {
            let evidence = |stretches: &[Stretch]| stretches.iter().map(|stretch| stretch.log_weight).sum::<f64>();
            let (old, new) = (self.sites.len(), first_site(first) + self.fresh.sites.len());
            let choice = match proposer.chosen {
                Move::Joint if new < reach.end => f64::NEG_INFINITY,
                Move::Single(_) | Move::Suffix(_) if end == self.stretches.len() && old != new => {
                    (old as f64 / new as f64).ln()
                }
                _ => 0.0,
            };
            log_ratio + evidence(&self.fresh.stretches) - evidence(&self.stretches[first..end]) + choice
        });
        match end.filter(|_| log_ratio >= least) {
            Some(end) => self.adopt(first..end),
            None => self.machine.cx.heap.release(top),
        }
        Ok(log_ratio)
    }

    /// Runs from stretch `first` into `fresh`. `site_for` gives each draw's site and whether the run may rejoin the old
    /// after it, or refuses. The result is the old stretch at which the new part ends, unless the run is impossible.
    #[inline]
    fn rerun(
        &mut self,
        first: usize,
        mut site_for: impl FnMut(&mut Machine, &[Site], usize, Value, u32) -> Option<(Site, bool)>,
    ) -> Result<Option<usize>> {
        let Trace { machine, fresh, .. } = self;
        let mut stretch = self.stretches.get(first).copied().unwrap_or_default();
        let (bottom, predicted, mut may_rejoin) = (machine.cx.heap.top(), stretch.predicted, false);
        let mut collect_at = bottom + self.job.options.nursery.unwrap_or(1 << 20);
        fresh.clear();
        machine.floor = bottom;
        let mut pause = if first == 0 {
            self.job.start(machine)?;
            forward::advance(machine)?
        } else {
            machine.thaw(stretch.run, stretch.odometer);
            Pause::Draw(stretch.dist)
        };
        let steps = machine.cx.steps;
        let end = loop {
            let (place, number) = (first_site(first) + fresh.sites.len(), first + fresh.stretches.len());
            let Pause::Draw(mut dist) = pause else {
                let Pause::Done(value) = pause else { break None };
                machine.predictions().push(Predicted { label: RESULT, index: 0, value, log_weight: 0.0 });
                fresh.close(stretch, machine);
                break Some(self.stretches.len());
            };
            let rounds = std::mem::take(&mut machine.rounds);
            if place == first_site(number + 1) {
                fresh.close(stretch, machine);
                let (run, odometer) = (machine.freeze(Resume::Across), machine.odometer());
                let identical = |new, old| machine.cx.heap.identical(new, old, &mut { REJOIN_EFFORT });
                if may_rejoin
                    && self.sites.get(place).is_some_and(|old| old.rounds == rounds)
                    && self
                        .stretches
                        .get(number + 1)
                        .is_some_and(|old| identical(run, old.run) && identical(dist, old.dist))
                {
                    break Some(number + 1);
                }
                stretch =
                    Stretch { run, dist, odometer, predicted: predicted + fresh.predictions.len(), log_weight: 0.0 };
                if machine.cx.heap.top() > collect_at {
                    let (heap, importer, _) = machine.parts();
                    importer.collect(heap, bottom, |keep| {
                        fresh.values_mut().chain([&mut stretch.run, &mut stretch.dist]).for_each(keep)
                    });
                    collect_at += 2 * (heap.top() - bottom);
                    heap.reserve(heap.top() - bottom + 4 * fresh.sites.len())?;
                    machine.thaw(stretch.run, odometer);
                    dist = stretch.dist;
                }
            }
            let Some((site, rejoinable)) = site_for(machine, &self.sites, place, dist, rounds) else { break None };
            (may_rejoin, machine.floor) = (rejoinable, machine.cx.heap.top());
            fresh.sites.push(site);
            machine.give(site.value);
            pause = forward::advance(machine)?;
        };
        self.work += 100 + machine.cx.steps.saturating_sub(steps) + (machine.cx.heap.top() - bottom) as u64;
        Ok(end)
    }

    /// Puts the fresh part in place of some stretches.
    fn adopt(&mut self, stretches: Range<usize>) {
        let Part { stretches: fresh, sites, predictions } = &mut self.fresh;
        let (start, after) = (fresh[0].predicted, self.stretches.get(stretches.end));
        let end = after.map_or(usize::MAX, |after| after.predicted);
        let last_site = after.map_or(self.sites.len(), |_| first_site(stretches.end));
        self.sites.splice(first_site(stretches.start)..last_site, sites.drain(..));
        self.predictions.splice(start..end.min(self.predictions.len()), predictions.drain(..));
        self.stretches.splice(stretches, fresh.drain(..));
        if start < end {
            self.unreported =
                Some(self.unreported.take().map_or(start..end, |known| known.start.min(start)..known.end.max(end)));
        }
    }

    pub fn report(&mut self, record: &mut Record) -> Result<()> {
        let Some(changed) = self.unreported.take() else { return Ok(()) };
        let predictions = &self.predictions[changed.start..changed.end.min(self.predictions.len())];
        record.splice(changed, export(&self.machine.cx.heap, predictions.iter().copied())?.into_iter());
        Ok(())
    }

    /// Has the next report cover every prediction.
    pub fn report_anew(&mut self) {
        self.unreported = Some(0..usize::MAX);
    }

    /// Collects the nursery between two moves. `others` offers the values that anything else holds.
    #[inline]
    pub fn collect_if_due(&mut self, others: impl FnOnce(&mut dyn FnMut(&mut Value))) -> Result<()> {
        let (heap, importer, _) = self.machine.parts();
        if heap.top() <= self.collect_at {
            return Ok(());
        }
        let mut roots = 0;
        importer.collect(heap, 0, |keep| {
            let mut keep = |root: &mut Value| {
                roots += 1;
                keep(root);
            };
            values_of(&mut self.stretches, &mut self.sites, &mut self.predictions).for_each(&mut keep);
            others(&mut keep);
        });
        self.collect_at = 4 * heap.top() + roots + self.job.options.nursery.unwrap_or(1 << 15);
        heap.reserve(heap.top())
    }
}

impl Part {
    fn clear(&mut self) {
        self.stretches.clear();
        self.sites.clear();
        self.predictions.clear();
    }

    /// Ends `stretch` where the machine is.
    #[inline]
    fn close(&mut self, stretch: Stretch, machine: &mut Machine) {
        self.stretches.push(Stretch { log_weight: std::mem::take(&mut machine.log_weight), ..stretch });
        self.predictions.append(machine.predictions());
    }

    fn values_mut(&mut self) -> impl Iterator<Item = &mut Value> {
        values_of(&mut self.stretches, &mut self.sites, &mut self.predictions)
    }
}

fn values_of<'v>(
    stretches: &'v mut [Stretch],
    sites: &'v mut [Site],
    predictions: &'v mut [Predicted],
) -> impl Iterator<Item = &'v mut Value> {
    let frozen = stretches.iter_mut().flat_map(|stretch| [&mut stretch.run, &mut stretch.dist]);
    let predicted = predictions.iter_mut().flat_map(|predicted| [&mut predicted.label, &mut predicted.value]);
    frozen.chain(predicted).chain(sites.iter_mut().map(|site| &mut site.value))
}

/// The label of the run's value, which no program can write.
pub const RESULT: Value = Value::raw(0);

pub fn export(heap: &Heap, predictions: impl Iterator<Item = Predicted>) -> Result<Vec<Reported>> {
    let mut exporter = Exporter::default();
    let export = |Predicted { label, index, value, log_weight }: Predicted| {
        let label = if label.same(RESULT) { result_label() } else { exporter.export(heap, label)? };
        Ok(Reported { label, index, value: exporter.export(heap, value)?, log_weight })
    };
    predictions.map(export).collect()
}

/// None for a value of another shape than the distribution's, such as a vector of another length.
#[inline]
fn log_density(heap: &mut Heap, dist: Value, value: Value) -> Option<f64> {
    dist::numbered(dist.extra()).log_chance(heap, dist, value).ok()
}

/// `site` after `revision`, under `dist`, unless that makes the run impossible. Adds its part of the log ratio.
///
/// A value drawn from its prior has none, and nor has the one that it replaces: the proposal cancels both.
#[inline]
pub fn revised(
    heap: &mut Heap,
    site: &Site,
    dist: Value,
    revision: Revision,
    log_ratio: &mut f64,
    rng: &mut Rng,
) -> Option<Site> {
    let kept = match revision {
        Revision::Keep => Some((site.value, 0.0)),
        Revision::Set(value, log_odds) => Some((value, log_odds)),
        Revision::Redraw => None,
        Revision::Refuse => return None,
    };
    if let Some((value, log_odds)) = kept
        && let Some(log_density) = log_density(heap, dist, value)
    {
        *log_ratio += log_odds + log_density - site.log_density;
        return log_density.is_finite().then_some(Site { value, log_density, ..*site });
    }
    let value = dist::numbered(dist.extra()).draw(heap, dist, rng);
    Some(Site { value, log_density: log_density(heap, dist, value)?, ..*site })
}
