//! The draws of one chain, kept as changes, since most steps leave most predictions as they were.

use std::ops::Range;

use bincode::{Decode, Encode};

use super::monitors::Monitors;
use super::sweeps::Sweeps;
use crate::answer::{ChainState, Draw, indexed};
use crate::bytes::OrderedMap;
use crate::datum::Datum;
use crate::fault::Result;
use crate::infer::forward::{Reported, export_all};
use crate::infer::improper::Runaway;
use crate::infer::smc::Sweep;
use crate::value::Heap;
use crate::vm::Predicted;

/// Each value of a prediction, with the draw from which it holds.
type Changes = Vec<(usize, Option<Datum>)>;

#[derive(Default, Encode, Decode)]
pub struct Record {
    /// The number of draws so far.
    pub length: usize,
    /// By label and index.
    pub series: OrderedMap<(Datum, usize), Changes>,
    /// Whole draws, if they are wanted.
    pub draws: Option<Vec<Draw>>,
    /// If they are only welcome, how many values they may hold before they are dropped, and how many they do.
    room: Option<usize>,
    held: usize,
    pub changes: usize,
    pub monitors: Monitors,
    /// Of the last run.
    pub runaway: Option<Runaway>,
    /// None if only the runs are wanted.
    pub sweeps: Option<Sweeps>,
    /// The series of each prediction that the chain's run makes, in order.
    current: Vec<usize>,
}

impl Record {
    pub fn new(keeps_draws: bool, pools_sweeps: bool) -> Record {
        Record { draws: keeps_draws.then(Vec::new), sweeps: pools_sweeps.then(Sweeps::default), ..Record::default() }
    }

    /// Has it keep whole draws, for as long as they hold no more than so many `values`.
    pub fn make_room(&mut self, values: usize) {
        if self.draws.is_none() {
            (self.draws, self.room) = (Some(Vec::new()), Some(values));
        }
    }

    /// Forgets the draws, and keeps the chain's present predictions.
    pub fn restart(&mut self) {
        for changes in self.series.values_mut() {
            *changes = changes.pop().map(|last| (0, last.1)).into_iter().collect();
        }
        (self.length, self.changes, self.held) = (0, 0, 0);
        self.monitors = Monitors::default();
        self.draws.iter_mut().for_each(Vec::clear);
        self.sweeps.iter_mut().for_each(Sweeps::restart);
    }

    /// Gives prediction `position` of the run another value.
    #[inline]
    pub fn update(&mut self, position: usize, value: Datum) {
        self.set(self.current[position], Some(value));
    }

    /// Replaces the run's predictions in `positions`, which may reach past its end.
    pub fn splice(&mut self, positions: Range<usize>, predictions: impl ExactSizeIterator<Item = Reported>) {
        let positions = positions.start.min(self.current.len())..positions.end.min(self.current.len());
        let mut fresh = Vec::with_capacity(predictions.len());
        for (position, Reported { label, index, value, .. }) in (positions.start..).zip(predictions) {
            let is_same = |&series: &usize| {
                self.series.get_index(series).is_some_and(|(key, _)| key.1 == index && key.0 == label)
            };
            let series = self.current.get(position).copied().filter(is_same).unwrap_or_else(|| {
                let entry = self.series.entry((label, index));
                let series = entry.index();
                entry.or_default();
                series
            });
            fresh.push((series, value));
        }
        if !self.current[positions.clone()].iter().eq(fresh.iter().map(|fresh| &fresh.0)) {
            let old: Vec<usize> = self.current.splice(positions, fresh.iter().map(|fresh| fresh.0)).collect();
            old.into_iter().for_each(|series| self.set(series, None));
        }
        fresh.into_iter().for_each(|(series, value)| self.set(series, Some(value)));
    }

    /// Replaces the chain's sweep, and its run by `draw`, which was picked from that.
    pub fn replace_sweep(&mut self, sweep: &mut Sweep, draw: &Draw) -> Result<()> {
        self.replace_all(draw);
        if let Some(sweeps) = &mut self.sweeps {
            sweeps.replace(self.length, sweep.population.bare_tallies()?);
        }
        Ok(())
    }

    /// Replaces all the run's predictions.
    fn replace_all(&mut self, draw: &Draw) {
        let reported = |(label, index, value): (&Datum, usize, &Datum)| Reported {
            label: label.clone(),
            index,
            value: value.clone(),
            log_weight: 0.0,
        };
        self.splice(0..usize::MAX, Vec::from_iter(indexed(&draw.predictions).map(reported)).into_iter());
    }

    /// As [`Record::splice`], for predictions that are in `heap`.
    pub fn splice_from(&mut self, positions: Range<usize>, heap: &Heap, predictions: &[Predicted]) -> Result<()> {
        let mut reported = Vec::with_capacity(predictions.len());
        export_all(heap, predictions.iter(), &mut reported)?;
        self.splice(positions, reported.into_iter());
        Ok(())
    }

    fn set(&mut self, series: usize, value: Option<Datum>) {
        let changes = &mut self.series[series];
        changes.pop_if(|last| last.0 == self.length);
        if changes.last().and_then(|last| last.1.as_ref()) != value.as_ref() {
            changes.push((self.length, value));
            self.changes += 1;
        }
    }

    /// Ends a draw of chain number `chain`.
    #[inline]
    pub fn end_draw(&mut self, chain: usize, state: Option<Box<ChainState>>) {
        self.length += 1;
        if let Some(draws) = &mut self.draws {
            let present = |&series: &usize| {
                let (key, changes) = self.series.get_index(series)?;
                Some((key.0.clone(), changes.last()?.1.clone()?))
            };
            let choices = state.as_ref().and_then(|state| state.choices.as_ref());
            let values = 2 * self.current.len() + choices.map_or(0, |all| all.iter().map(Datum::size).sum());
            let predictions = self.current.iter().filter_map(present).collect();
            draws.push(Draw { chain, predictions, log_weight: 0.0, state });
            match self.room {
                Some(room) if self.held + values > room => self.draws = None,
                Some(_) => self.held += values,
                None => self.changes += values,
            }
        }
    }

    /// The values of one label and index in the first `length` draws, each with the number of draws that it holds for.
    pub fn stretches(&self, key: &(Datum, usize), length: usize) -> Vec<(Option<Datum>, usize)> {
        let changes =
            self.series.get(key).map_or(&[][..], |all| &all[..all.partition_point(|change| change.0 < length)]);
        let values = [None].into_iter().chain(changes.iter().map(|change| change.1.clone()));
        let ends = changes.iter().map(|change| change.0).chain([length]);
        let draws = ends.scan(0, |start, end| Some(end - std::mem::replace(start, end)));
        values.zip(draws).filter(|stretch| stretch.1 > 0).collect()
    }
}
