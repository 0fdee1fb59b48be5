//! The warnings of inner queries, on their way to the user.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use bincode::{Decode, Encode};

use crate::answer::{InnerQuery, Warning};

/// The answers of `infer` that count as draws are worth a warning if one in this many has one.
const DRAWS_PER_WARNING: u64 = 10;

/// A program may make millions of inner inferences, so one warning is kept for each kind of query. It is the first in
/// the order of [`Warning`], which does not depend on the order in which threads finish.
#[derive(Default)]
pub struct InnerWarnings(Mutex<Kept>);

#[derive(Default, Encode, Decode)]
pub struct Kept {
    by_query: BTreeMap<InnerQuery, Warning>,
    /// The answers of `infer` that counted as draws, and how many of them had a warning.
    draws: u64,
    draws_with_warning: u64,
    /// The size of the largest batch of `doquery`.
    largest_batch: usize,
}

impl Kept {
    fn keep(&mut self, query: InnerQuery, warnings: &[Warning]) {
        if let Some(warning) = warnings.first()
            && self.by_query.get(&query).is_none_or(|kept| warning < kept)
        {
            self.by_query.insert(query, warning.clone());
        }
    }
}

impl InnerWarnings {
    fn kept(&self) -> MutexGuard<'_, Kept> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Notes the warnings of an answer that the program relies on as it is.
    pub fn note(&self, query: InnerQuery, warnings: &[Warning]) {
        if !warnings.is_empty() {
            self.kept().keep(query, warnings);
        }
    }

    /// Notes those of an answer that is one draw of an outer run. Some are bound to be poor, far out in its prior.
    pub fn note_drawn(&self, warnings: &[Warning]) {
        let mut kept = self.kept();
        kept.draws += 1;
        kept.draws_with_warning += u64::from(!warnings.is_empty());
        kept.keep(InnerQuery::InferAsDraw, warnings);
    }

    /// Notes those of a batch of `doquery`. Only the largest counts, since it outweighs all that came before it.
    pub fn note_batch(&self, size: usize, warnings: &[Warning]) {
        let mut kept = self.kept();
        if size > kept.largest_batch {
            kept.largest_batch = size;
            kept.by_query.remove(&InnerQuery::Doquery);
        }
        if size == kept.largest_batch {
            kept.keep(InnerQuery::Doquery, warnings);
        }
    }

    pub fn take(&self) -> Kept {
        std::mem::take(&mut self.kept())
    }

    /// Adds those of another process.
    pub fn add(&self, other: Kept) {
        for (query, warning) in other.by_query {
            match query {
                InnerQuery::Doquery => self.note_batch(other.largest_batch, &[warning]),
                _ => self.note(query, &[warning]),
            }
        }
        let mut kept = self.kept();
        kept.draws += other.draws;
        kept.draws_with_warning += other.draws_with_warning;
    }

    pub fn list(&self) -> Vec<Warning> {
        let kept = self.kept();
        let is_frequent = DRAWS_PER_WARNING * kept.draws_with_warning >= kept.draws;
        kept.by_query
            .iter()
            .filter(|&(&query, _)| query != InnerQuery::InferAsDraw || is_frequent)
            .map(|(&query, warning)| Warning::Inner { query, warning: Box::new(warning.clone()) })
            .collect()
    }
}
