//! Forms: code as it was written, with the place of each part.

use std::sync::Arc;

use super::deeper;
use crate::datum::{Datum, Symbol};
use crate::fault::Fault;
use crate::source::Span;

#[derive(Clone)]
pub struct Form {
    pub kind: FormKind,
    pub span: Span,
}

#[derive(Clone)]
pub enum FormKind {
    /// A value that stands for itself.
    Constant(Datum),
    Symbol(Symbol),
    /// A library function named by a macro, so that no user's name can capture it.
    Library(Symbol),
    /// A special form or macro, named in the same way.
    Syntax(&'static str),
    List(Arc<[Form]>),
    Vector(Arc<[Form]>),
    /// Keys and values in turn.
    Map(Arc<[Form]>),
    Set(Arc<[Form]>),
}

impl Form {
    pub fn symbol(&self) -> Option<Symbol> {
        match self.kind {
            FormKind::Symbol(name) => Some(name),
            _ => None,
        }
    }

    pub fn is_symbol(&self, name: &str) -> bool {
        self.symbol().is_some_and(|symbol| symbol.name() == name)
    }

    pub fn keyword(&self) -> Option<&'static str> {
        match self.kind {
            FormKind::Constant(Datum::Keyword(name)) => Some(name.name()),
            _ => None,
        }
    }

    pub fn string(&self) -> Option<&Arc<str>> {
        match &self.kind {
            FormKind::Constant(Datum::Str(text)) => Some(text),
            _ => None,
        }
    }

    pub fn list(&self) -> Option<&[Form]> {
        match &self.kind {
            FormKind::List(items) => Some(items),
            _ => None,
        }
    }

    pub fn vector(&self) -> Option<&[Form]> {
        match &self.kind {
            FormKind::Vector(items) => Some(items),
            _ => None,
        }
    }

    /// What is inside a collection of any kind.
    pub fn parts(&self) -> &[Form] {
        match &self.kind {
            FormKind::List(parts) | FormKind::Vector(parts) | FormKind::Map(parts) | FormKind::Set(parts) => parts,
            _ => &[],
        }
    }

    /// The `x` of a prefixed form such as `'x`, by the name of the prefix.
    pub fn behind(&self, prefix: &str) -> Option<&Form> {
        let [head, inner] = self.list()? else { return None };
        (head.is_symbol(prefix) || matches!(head.kind, FormKind::Syntax(name) if name == prefix)).then_some(inner)
    }

    /// Every symbol in this form, at any depth.
    pub fn symbols(&self) -> impl Iterator<Item = Symbol> {
        let mut pending = vec![self];
        let forms = std::iter::from_fn(move || pending.pop().inspect(|form| pending.extend(form.parts())));
        forms.filter_map(Form::symbol)
    }

    /// The value that quoting this gives.
    pub fn to_datum(&self) -> Datum {
        deeper(|| match &self.kind {
            FormKind::Constant(datum) => datum.clone(),
            FormKind::Symbol(name) | FormKind::Library(name) => Datum::Symbol(*name),
            FormKind::Syntax(name) => Datum::symbol(name),
            FormKind::List(items) => Datum::List(items.iter().map(Form::to_datum).collect()),
            FormKind::Vector(items) => Datum::vector(items.iter().map(Form::to_datum)),
            FormKind::Set(items) => Datum::set(items.iter().map(Form::to_datum)),
            FormKind::Map(items) => Datum::map(items.chunks(2).map(|entry| (entry[0].to_datum(), entry[1].to_datum()))),
        })
    }

    /// This form, as if it and its lists were written at `span`.
    pub fn moved_to(&self, span: &Span) -> Form {
        match self.list() {
            Some(items) => Build(span).list(items.iter().map(|item| item.moved_to(span))),
            None => Build(span).form(self.kind.clone()),
        }
    }

    pub fn fault(&self, message: impl Into<String>) -> Fault {
        Fault::new(message).at(&self.span)
    }

    /// A builder of forms that stand in this one's place.
    pub fn here(&self) -> Build<'_> {
        Build(&self.span)
    }
}

/// Macros nest forms deeper than the stack allows.
impl Drop for Form {
    fn drop(&mut self) {
        if !self.parts().is_empty() {
            let kind = std::mem::replace(&mut self.kind, FormKind::Constant(Datum::Nil));
            deeper(|| drop(kind));
        }
    }
}

/// Makes forms that all have one span.
#[derive(Clone, Copy)]
pub struct Build<'a>(pub &'a Span);

impl Build<'_> {
    pub fn form(self, kind: FormKind) -> Form {
        Form { kind, span: self.0.clone() }
    }

    pub fn constant(self, datum: impl Into<Datum>) -> Form {
        self.form(FormKind::Constant(datum.into()))
    }

    pub fn nil(self) -> Form {
        self.constant(Datum::Nil)
    }

    pub fn symbol(self, name: Symbol) -> Form {
        self.form(FormKind::Symbol(name))
    }

    pub fn list(self, items: impl IntoIterator<Item = Form>) -> Form {
        self.form(FormKind::List(items.into_iter().collect()))
    }

    pub fn vector(self, items: impl IntoIterator<Item = Form>) -> Form {
        self.form(FormKind::Vector(items.into_iter().collect()))
    }

    /// A call of the library's function `name`.
    pub fn library(self, name: &str, arguments: impl IntoIterator<Item = Form>) -> Form {
        self.list([self.form(FormKind::Library(Symbol::new(name)))].into_iter().chain(arguments))
    }

    /// A use of the special form or macro `name`.
    pub fn syntax(self, name: &'static str, parts: impl IntoIterator<Item = Form>) -> Form {
        self.list([self.form(FormKind::Syntax(name))].into_iter().chain(parts))
    }

    pub fn branch(self, test: Form, consequent: Form, alternative: Form) -> Form {
        self.syntax("if", [test, consequent, alternative])
    }

    pub fn body(self, forms: &[Form]) -> Form {
        match forms {
            [only] => only.clone(),
            _ => self.syntax("do", forms.iter().cloned()),
        }
    }

    /// A `let` of patterns and values in turn.
    pub fn bind(self, bindings: impl IntoIterator<Item = Form>, body: Form) -> Form {
        self.syntax("let", [self.vector(bindings), body])
    }

    pub fn function(self, parameters: impl IntoIterator<Item = Form>, body: Form) -> Form {
        self.syntax("fn", [self.vector(parameters), body])
    }
}

/// Makes names that no text can spell, so that a macro's variables never meet the user's.
#[derive(Default)]
pub struct Fresh(usize);

impl Fresh {
    pub fn name(&mut self, at: Build) -> Form {
        self.0 += 1;
        at.symbol(Symbol::new(&format!("hidden {}", self.0)))
    }
}
