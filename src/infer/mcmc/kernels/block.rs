//! The continuous parameters of a run that are moved together.
//!
//! One site at a time crawls along a ridge, such as that of a slope and an intercept on inputs far from zero.

use rustc_hash::FxHashMap;

use crate::infer::mcmc::proposal::Site;
use crate::value::Value;

/// A fit to the posterior costs the square of this many evaluations.
const MOST_SITES: usize = 24;

pub struct Block {
    /// The place in the run of each site, with the value that is proposed for it.
    values: Vec<(usize, Value)>,
    instructions: Vec<u32>,
    /// Its sites' share of all sites.
    pub share: f64,
}

impl Block {
    /// The first few doubles of a run.
    pub fn of(sites: &[Site]) -> Block {
        let mut draws = FxHashMap::<u32, usize>::default();
        sites.iter().for_each(|site| *draws.entry(site.pc).or_default() += 1);
        // A long series is correlated too, but moving a few of its states at once gains little and costs much.
        let is_parameter = |&place: &usize| sites[place].is_real() && draws[&sites[place].pc] <= MOST_SITES;
        let places: Vec<usize> = (0..sites.len()).filter(is_parameter).take(MOST_SITES).collect();
        Block {
            values: places.iter().map(|&place| (place, Value::NIL)).collect(),
            instructions: places.iter().map(|&place| sites[place].pc).collect(),
            share: places.len() as f64 / sites.len() as f64,
        }
    }

    pub fn len(&self) -> usize {
        self.values.len()
    }

    /// Its sites in a run, if it has any and the run has them all.
    pub fn sites<'s>(&self, sites: &'s [Site]) -> Option<impl Iterator<Item = &'s Site>> {
        let is_there =
            |(own, &pc): (&(usize, Value), &u32)| sites.get(own.0).is_some_and(|site| site.pc == pc && site.is_real());
        let is_whole = self.len() > 0 && self.values.iter().zip(&self.instructions).all(is_there);
        is_whole.then(|| self.values.iter().map(|own| &sites[own.0]))
    }

    /// As [`Block::sites`], for their values.
    pub fn position(&self, sites: &[Site]) -> Option<impl Iterator<Item = f64>> {
        Some(self.sites(sites)?.filter_map(|site| site.value.as_float()))
    }

    /// Its places with the values of `position`.
    pub fn at(&mut self, position: &[f64]) -> &[(usize, Value)] {
        self.values.iter_mut().zip(position).for_each(|(own, &number)| own.1 = Value::float(number));
        &self.values
    }
}
