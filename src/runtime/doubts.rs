//! The warnings of inner queries, on their way to the user.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

/// A program may make millions of inner inferences, in any order. So each function keeps one warning, the least.
#[derive(Default)]
pub struct Doubts(Mutex<Heard>);

#[derive(Default)]
struct Heard {
    by_function: BTreeMap<&'static str, String>,
    /// Of the answers of `infer` that count as draws: how many there were, how many had a warning, and the least.
    drawn: (u64, u64, Option<String>),
    /// The largest batch of `doquery`, with its warning if it has one. It outweighs all that came before it.
    batch: (usize, Option<String>),
}

impl Doubts {
    fn heard(&self) -> MutexGuard<'_, Heard> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Notes the warnings of an answer that the program relies on as it is.
    pub fn note(&self, function: &'static str, warnings: &[String]) {
        let Some(warning) = warnings.first() else { return };
        let mut heard = self.heard();
        let least = heard.by_function.entry(function).or_insert_with(|| warning.clone());
        *least = warning.min(least).clone();
    }

    /// Notes those of an answer that is one draw of an outer run. Some are bound to be poor, far out in its prior.
    pub fn note_drawn(&self, warnings: &[String]) {
        let (all, doubted, least) = &mut self.heard().drawn;
        (*all, *doubted) = (*all + 1, *doubted + u64::from(!warnings.is_empty()));
        keep_least(least, warnings);
    }

    pub fn note_batch(&self, size: usize, warnings: &[String]) {
        let (largest, least) = &mut self.heard().batch;
        if size > *largest {
            (*largest, *least) = (size, None);
        }
        if size == *largest {
            keep_least(least, warnings);
        }
    }

    /// The warnings for the user, with a program's options in place of the command's flags.
    pub fn warnings(&self) -> Vec<String> {
        let Heard { by_function, drawn: (all, doubted, drawn), batch: (_, batch) } = &*self.heard();
        let relied = by_function.iter().map(|(function, warning)| format!("in `{function}`, {warning}"));
        let drawn = drawn.iter().filter(|_| 10 * doubted >= *all).map(|text| format!("often in `infer`, {text}"));
        let batch = batch.iter().map(|warning| {
            let warning = warning.replace("raise --samples", "take more draws").replace("--samples", "draws");
            format!("in the last batch of `doquery`, {}", warning.replace("--backend ", ":"))
        });
        let with_keys = |warning: String| warning.replace("--backend ", ":backend :").replace("--", ":");
        relied.chain(drawn).chain(batch).map(with_keys).collect()
    }
}

fn keep_least(least: &mut Option<String>, warnings: &[String]) {
    *least = least.iter().chain(warnings.first()).min().cloned();
}
