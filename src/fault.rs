//! The one error type.

use std::fmt;
use std::ops::Deref;

use bincode::{Decode, Encode};

use crate::datum::Datum;
use crate::source::Span;

/// A value or a [`Fault`].
pub type Result<T, E = Fault> = std::result::Result<T, E>;

/// Something wrong with a program or its data, or a limit reached. It dereferences to its [`Diagnostic`].
#[derive(Clone, Debug)]
pub struct Fault(Box<Diagnostic>);

/// What a [`Fault`] says.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Diagnostic {
    /// What sort of fault this is.
    pub kind: FaultKind,
    /// What went wrong, in the user's words and with the value.
    pub message: String,
    /// The user's code or data at fault.
    pub span: Option<Span>,
    /// A few words to put under the span.
    pub label: Option<String>,
    /// Other places that bear on it, such as the calls that led here.
    pub notes: Vec<(String, Span)>,
    /// One next step.
    pub help: Option<String>,
    /// The values at fault, which the message shows. Large ones are cut short.
    pub values: Vec<Datum>,
    /// For a run that failed some evidence, which of its visits to that place it was, from 1.
    pub(crate) visit: Option<u32>,
    /// Which argument of a built-in was wrong. The VM narrows the span to it.
    pub(crate) argument: Option<usize>,
    /// Whether the label is true only of that argument, and not of the whole call.
    labels_argument: bool,
    /// Whether the message waits for the name of the function that it is about.
    lacks_subject: bool,
}

/// The sorts of [`Fault`] that callers treat differently.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
#[non_exhaustive]
pub enum FaultKind {
    /// The program or its data is wrong.
    Program,
    /// The text ends inside a form, so more of it could mend it.
    Incomplete,
    /// No run satisfied the evidence.
    Impossible,
    /// A limit on steps, memory or size was reached.
    Limit,
    /// The caller asked for a stop before there was any answer.
    Interrupted,
    /// A built-in met a lazy sequence. The VM forces it and calls again, so users never see this.
    #[doc(hidden)]
    Unforced,
    /// A run that keeps no order in its maps has listed one. The model runs again with orders, so users never see this.
    #[doc(hidden)]
    Unordered,
    /// Code that cannot wait has asked for a row that the host has yet to give.
    #[doc(hidden)]
    Starved,
}

impl Fault {
    /// A fault in the program or its data.
    #[cold]
    pub fn new(message: impl Into<String>) -> Fault {
        Fault::of_kind(FaultKind::Program, message)
    }

    #[cold]
    pub(crate) fn of_kind(kind: FaultKind, message: impl Into<String>) -> Fault {
        Fault(Box::new(Diagnostic {
            kind,
            message: message.into(),
            span: None,
            label: None,
            notes: Vec::new(),
            help: None,
            values: Vec::new(),
            visit: None,
            argument: None,
            labels_argument: false,
            lacks_subject: false,
        }))
    }

    /// The fault of a function that needs `what`, as in "a number, but got nil". The VM adds the function's name.
    #[cold]
    pub(crate) fn needs(what: impl fmt::Display) -> Fault {
        let mut fault = Fault::new(format!("needs {what}"));
        fault.0.lacks_subject = true;
        fault
    }

    pub(crate) fn unforced() -> Fault {
        Fault::of_kind(FaultKind::Unforced, String::new())
    }

    pub(crate) fn unordered() -> Fault {
        Fault::of_kind(FaultKind::Unordered, "the order of this map was not kept")
    }

    pub(crate) fn interrupted() -> Fault {
        Fault::of_kind(FaultKind::Interrupted, "interrupted")
    }

    pub(crate) fn out_of_memory() -> Fault {
        Fault::of_kind(FaultKind::Limit, "this needs more memory than the limit allows")
            .help("look for a recursion or a collection that grows without end, or raise --max-memory")
    }

    /// `counts` has each number of arguments that the function takes, and whether it takes more too.
    pub(crate) fn wrong_count(name: &str, counts: impl IntoIterator<Item = (usize, bool)>, given: usize) -> Fault {
        let counts = std::collections::BTreeSet::from_iter(counts);
        let mut open_from = counts.iter().find(|count| count.1).map(|count| count.0);
        while let Some(from @ 1..) = open_from
            && counts.contains(&(from - 1, false))
        {
            open_from = Some(from - 1);
        }
        let fixed = counts.iter().map(|count| count.0).filter(|&count| open_from.is_none_or(|from| count < from));
        let words = fixed.map(|count| count.to_string()).chain(open_from.map(|from| format!("{from} or more")));
        let words = words.collect::<Vec<_>>().join(" or ");
        let noun = if words == "1" { "argument" } else { "arguments" };
        Fault::new(format!("`{name}` takes {words} {noun}, but got {given}"))
    }

    /// Points the fault at `span`, unless it already points somewhere.
    pub fn at(mut self, span: &Span) -> Fault {
        self.0.span.get_or_insert_with(|| span.clone());
        self
    }

    pub(crate) fn span_mut(&mut self) -> Option<&mut Span> {
        self.0.span.as_mut()
    }

    /// Sets the words under the span.
    pub fn label(mut self, label: impl Into<String>) -> Fault {
        self.0.label = Some(label.into());
        self.0.labels_argument = false;
        self
    }

    /// Sets the words under the span to an argument's value, as it is `shown`.
    pub(crate) fn argument_was(mut self, shown: &str) -> Fault {
        self.0.label = Some(format!("this was {shown}"));
        self.0.labels_argument = true;
        self
    }

    /// Adds a value that the message shows as being at fault.
    pub(crate) fn about(mut self, value: impl Into<Datum>) -> Fault {
        self.0.values.push(value.into());
        self
    }

    pub(crate) fn on_visit(mut self, visit: Option<u32>) -> Fault {
        self.0.visit = visit;
        self
    }

    /// Puts a function's name before the message, if that came from [`Fault::needs`] and has no subject yet.
    pub(crate) fn named(self, name: &str) -> Fault {
        if self.lacks_subject { self.reworded(|message| format!("`{name}` {message}")) } else { self }
    }

    /// Adds another place that bears on the fault.
    pub fn note(mut self, note: impl Into<String>, span: &Span) -> Fault {
        self.0.notes.push((note.into(), span.clone()));
        self
    }

    /// Sets the next step to offer.
    pub fn help(mut self, help: impl Into<String>) -> Fault {
        self.0.help = Some(help.into());
        self
    }

    /// Blames argument `index` of the running built-in, unless one is blamed already.
    pub(crate) fn argument(mut self, index: usize) -> Fault {
        self.0.argument.get_or_insert(index);
        self
    }

    /// Blames argument `index` of the running built-in, in place of any other.
    pub(crate) fn blaming(mut self, index: usize) -> Fault {
        self.0.argument = Some(index);
        self
    }

    /// Withdraws the blame from any argument, where the call's arguments are not the built-in's.
    pub(crate) fn without_argument(mut self) -> Fault {
        self.0.argument = None;
        self
    }

    /// Drops a label that was meant for an argument, where there is none to point at.
    pub(crate) fn unlabelled(mut self) -> Fault {
        if self.labels_argument {
            self.0.label = None;
        }
        self
    }

    /// Impossible evidence in an inner query is a plain fault of the outer one.
    pub(crate) fn in_inner_query(mut self) -> Fault {
        self.0.kind = FaultKind::Program;
        self.reworded(|message| format!("in an inner query, {message}"))
    }

    /// The new message is a whole sentence.
    pub(crate) fn reworded(mut self, reword: impl FnOnce(&str) -> String) -> Fault {
        self.0.message = reword(&self.0.message);
        self.0.lacks_subject = false;
        self
    }
}

impl Deref for Fault {
    type Target = Diagnostic;

    fn deref(&self) -> &Diagnostic {
        &self.0
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match &self.span {
            Some(span) => write!(out, "{span}: {}", self.message),
            None => out.write_str(&self.message),
        }
    }
}

impl std::error::Error for Fault {}

/// The candidate that `name` is most likely a slip for.
pub fn nearest<T: AsRef<str>>(name: &str, candidates: impl IntoIterator<Item = T>) -> Option<T> {
    let allowed = (name.chars().count() / 3).max(1);
    candidates
        .into_iter()
        .map(|candidate| (strsim::damerau_levenshtein(name, candidate.as_ref()), candidate))
        .filter(|&(distance, _)| distance <= allowed)
        .min_by_key(|&(distance, _)| distance)
        .map(|(_, candidate)| candidate)
}
