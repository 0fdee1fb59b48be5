//! What a kernel proposes, and what that does to each draw of a run.

use std::ops::Range;

use crate::dist::{self, Family, Support};
use crate::math::ln;
use crate::random::Rng;
use crate::value::{Heap, Roots, Value};

/// A move that costs one prior this much of its log density is refused before the program goes on with such a value, on which
/// a loop might never end.
const HOPELESS: f64 = -1e6;

/// A draw of the chain's run.
#[derive(Clone, Copy, Default)]
pub struct Site {
    pub pc: u32,
    /// The rounds of loops that may draw, since the site before.
    pub rounds: u32,
    pub kind: Kind,
    pub dist: Value,
    pub value: Value,
    pub log_density: f64,
}

/// A family, and whether it has a density on an interval. A mass may never be compared with a density.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Kind {
    family: u16,
    is_real: bool,
}

#[derive(Clone, Copy)]
pub struct Proposal<'a> {
    pub edit: Edit<'a>,
    /// The log of the density of proposing the way back, over that of this way. Draws from a prior are left out.
    pub log_proposal_ratio: f64,
    /// Whether the first site that it changes was picked uniformly from all.
    pub picks_site: bool,
    /// Whether the later draws are matched with the old ones by their round of a loop.
    pub matches_by_round: bool,
    /// The seed of its draws from a prior, so that it is the same move however often it is worked out.
    pub seed: u64,
}

#[derive(Clone, Copy)]
pub enum Edit<'a> {
    /// Draws this site from its prior.
    Redraw(usize),
    /// Draws every site from this one on from its prior.
    RedrawFrom(usize),
    /// Gives these sites, which are in order, these values.
    Set(&'a [(usize, Value)]),
    /// Gives this site this value. Each later draw that has a location and a scale keeps its standard score.
    SetAndRescale(usize, Value),
}

/// What becomes of the value of one site.
#[derive(Clone, Copy)]
pub enum Revision {
    Keep,
    Redraw,
    Set(Value),
    /// It keeps the standard score that it has under this distribution, which was the site's own.
    Rescale(Value),
}

/// How a proposed run differs from the chain's.
#[derive(Clone, Copy, Default)]
pub struct Change {
    /// In the log of the prior. A value that is drawn from its prior has no part in it, and nor has the one that it
    /// replaces, since the proposal's density cancels both.
    pub log_prior: f64,
    pub log_likelihood: f64,
    /// In the log of the prior over the reference, if the chain is tempered.
    pub log_excess: f64,
    /// The number of sites in the new run.
    pub sites: usize,
}

impl Kind {
    #[inline]
    pub fn of(heap: &Heap, dist: Value) -> Kind {
        let is_real = matches!(dist::family_of(dist).support(heap, dist), Support::Interval(..));
        Kind { family: dist.extra() as u16, is_real }
    }
}

impl Site {
    pub fn is_real(&self) -> bool {
        self.kind.is_real
    }

    #[inline]
    pub fn support(&self, heap: &Heap) -> Support {
        self.family().support(heap, self.dist)
    }

    pub fn has_location_and_scale(&self) -> bool {
        self.family().has_location_and_scale()
    }

    #[inline]
    fn family(&self) -> &'static dyn Family {
        dist::family_of(self.dist)
    }

    /// None for a value of another shape than the distribution's, such as a vector of another length.
    #[inline]
    pub fn score(&self, heap: &mut Heap, value: Value) -> Option<f64> {
        self.family().log_chance(heap, self.dist, value).ok()
    }

    /// Revises the value of a site whose distribution may be new, and gives its part of [`Change::log_prior`], unless
    /// the run is then impossible.
    #[inline(always)]
    pub fn revise(&mut self, heap: &mut Heap, revision: Revision, rng: &mut Rng) -> Option<f64> {
        let kept = match revision {
            Revision::Keep => Some(self.value),
            Revision::Set(value) => Some(value),
            Revision::Redraw => None,
            Revision::Rescale(old_dist) => return self.rescale(heap, old_dist),
        };
        if let Some(value) = kept
            && let Some(log_density) = self.score(heap, value)
        {
            let change = log_density - self.log_density;
            self.value = value;
            self.log_density = log_density;
            return (log_density.is_finite() && change > HOPELESS).then_some(change);
        }
        // The way back could not set a value of the old shape.
        if matches!(revision, Revision::Set(_)) {
            return None;
        }
        self.value = self.family().draw(heap, self.dist, rng);
        self.log_density = self.score(heap, self.value)?;
        Some(0.0)
    }

    /// The standard score is what the chain moves then, so the change is that in its density.
    #[cold]
    fn rescale(&mut self, heap: &mut Heap, old_dist: Value) -> Option<f64> {
        let location_and_scale = |dist| heap.cells(dist).last_chunk().map(|last| last.map(Value::as_float));
        let (old @ [Some(old_location), Some(old_scale)], new @ [Some(location), Some(scale)]) =
            (location_and_scale(old_dist)?, location_and_scale(self.dist)?)
        else {
            return None;
        };
        let stretch = scale / old_scale;
        if new != old {
            self.value = Value::float(location + stretch * (self.value.as_float()? - old_location));
        }
        let log_density = self.score(heap, self.value).filter(|log_density| log_density.is_finite())?;
        Some(log_density + ln(stretch) - std::mem::replace(&mut self.log_density, log_density))
    }
}

impl Roots for Site {
    fn visit(&mut self, relocate: &mut dyn FnMut(&mut Value)) {
        relocate(&mut self.dist);
        relocate(&mut self.value);
    }
}

impl<'a> Proposal<'a> {
    /// One that picks no site, and draws from a prior only where the run takes a new course.
    pub fn of_values(values: &'a [(usize, Value)], log_proposal_ratio: f64, seed: u64) -> Proposal<'a> {
        Proposal { edit: Edit::Set(values), log_proposal_ratio, picks_site: false, matches_by_round: false, seed }
    }
}

impl Edit<'_> {
    /// From the first site that it changes to the last.
    #[inline]
    pub fn reach(self) -> Range<usize> {
        match self {
            Edit::Redraw(site) | Edit::SetAndRescale(site, _) => site..site + 1,
            Edit::RedrawFrom(site) => site..usize::MAX,
            Edit::Set(values) => values[0].0..values[values.len() - 1].0 + 1,
        }
    }

    /// What it does to the site with this place in the run, which was `old`.
    #[inline]
    pub fn revision(self, place: usize, old: &Site) -> Revision {
        match self {
            Edit::Redraw(site) if place == site => Revision::Redraw,
            Edit::RedrawFrom(site) if place >= site => Revision::Redraw,
            // The sites are mostly adjacent.
            Edit::Set(values) => match values.get(place.wrapping_sub(values[0].0)) {
                Some(&(site, value)) if site == place => Revision::Set(value),
                _ => values
                    .binary_search_by_key(&place, |own| own.0)
                    .map_or(Revision::Keep, |own| Revision::Set(values[own].1)),
            },
            Edit::SetAndRescale(site, value) if place == site => Revision::Set(value),
            Edit::SetAndRescale(..) if old.has_location_and_scale() => Revision::Rescale(old.dist),
            _ => Revision::Keep,
        }
    }
}
