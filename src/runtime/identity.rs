//! What makes a model the one that a checkpoint was written for.

use std::hash::Hasher;

use siphasher::sip128::{Hasher128, SipHasher13};

use crate::answer::MadeUp;
use crate::datum::{Datum, Symbol};
use crate::source::Span;
use crate::value::{Heap, Value};

#[derive(Default)]
pub struct Identity {
    /// The top-level forms. A checkpoint names calls by their lines and columns, so their places count too.
    pub forms: Vec<Span>,
    pub query: Option<Symbol>,
    /// The constants that the host has bound.
    pub inputs: Vec<(Symbol, Value)>,
}

impl Identity {
    /// A digest of texts alone, so that it is the same in every release. Runs count only the labels that are reported.
    pub(super) fn digest(&self, constants: &Heap, made_up: &[MadeUp], only: &[Datum]) -> String {
        let forms = self.forms.iter().map(|form| {
            let (line, column) = form.line_and_column();
            format!("{line}:{column} {}", form.text().replace('\r', ""))
        });
        let mut parts = Vec::from_iter(forms);
        parts.extend(self.query.map(|query| format!("query {query}")));
        parts.extend(self.inputs.iter().map(|&(name, value)| {
            format!("input {name} {}", constants.export(value).map(|value| value.to_string()).unwrap_or_default())
        }));
        parts.extend(made_up.iter().map(|value| format!("seed {}", value.seed)));
        parts.extend(only.iter().map(|label| format!("only {label}")));
        // Flags may come in any order, and a macro may make several steps of one form.
        parts.sort_unstable();
        parts.dedup();
        let mut hasher = SipHasher13::new();
        for part in parts {
            hasher.write(part.as_bytes());
            hasher.write(&[0]);
        }
        format!("{:032x}", hasher.finish128().as_u128())
    }
}
