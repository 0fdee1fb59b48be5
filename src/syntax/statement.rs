//! The top level of a program, as a flat series of definitions and expressions.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::form::{Form, FormKind, Fresh};
use super::forms::{Definition, Meaning, Syntax, Use, syntax_named};
use super::ir::Lambda;
use super::namespace::{Namespace, split};
use super::resolve::{Position, Resolver};
use super::{deeper, pattern, read};
use crate::datum::Symbol;
use crate::fault::{Fault, Result};
use crate::source::{Source, Span};

/// One step of the top level. A fault in it is kept until the step is needed, since a worksheet holds much that its
/// query does not use.
#[derive(Clone)]
pub struct Statement {
    pub role: Role,
    /// The name that it defines.
    pub name: Option<Symbol>,
    pub doc: Option<Arc<str>>,
    pub span: Span,
    /// Whether it is an `ns` form.
    pub opens_namespace: bool,
    pub(super) value: Result<Form>,
    pub(super) namespace: Arc<Namespace>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Role {
    Definition,
    /// An `assume`, or a name of a `let` around one.
    Assumption,
    /// A value that a flag, a host or a call of the query gives to a name.
    Argument,
    /// A `defquery`.
    Query,
    Expression,
    /// An `ns` form or its like, which has done its work by being read.
    Directive,
}

impl Statement {
    /// A function of no arguments that gives the statement's value.
    pub fn thunk(&self) -> Result<Arc<Lambda>> {
        let value = self.value.as_ref().map_err(Clone::clone)?;
        Resolver::thunk(&self.namespace, &self.span, |resolver| match self.name {
            Some(name) => resolver.value_of(name, value),
            None => resolver.resolve(value, Position::Inner),
        })
    }

    /// As [`Statement::thunk`], where a name from a library that Verger lacks is an unknown global.
    pub fn lenient_thunk(&self) -> Result<Arc<Lambda>> {
        let mut lenient = self.clone();
        Arc::make_mut(&mut lenient.namespace).is_lenient = true;
        lenient.thunk()
    }

    /// The same value, under another name.
    pub fn defining(&self, name: Symbol) -> Statement {
        Statement { role: Role::Argument, name: Some(name), ..self.clone() }
    }

    /// Every name that is written in it, local or not.
    pub fn symbols(&self) -> impl Iterator<Item = Symbol> {
        self.value.iter().flat_map(Form::symbols)
    }

    /// The lists of parameters of the function or query that it defines, as they were written.
    pub fn parameter_lists(&self) -> Vec<String> {
        let parts = match (self.query(), self.value.as_ref().ok().and_then(Form::list)) {
            (Some((parameters, _)), _) => return parameters.map(|list| list.span.text().into()).into_iter().collect(),
            (_, Some([head, parts @ ..])) if matches!(head.kind, FormKind::Syntax("fn")) => parts,
            _ => return Vec::new(),
        };
        let lists: Vec<_> = match parts.first().filter(|first| first.vector().is_some()) {
            Some(only) => vec![only],
            None => parts.iter().filter_map(|arity| arity.parts().first()).collect(),
        };
        lists.into_iter().map(|list| list.to_datum().to_string()).collect()
    }
}

/// Gives the source behind a `load-file`, from its path and the place of the form.
pub type Loader<'a> = &'a dyn Fn(&str, &Span) -> Result<Arc<Source>>;

/// The statements of `source`, and of each file that it loads. Its `ns` forms and definitions change `namespace`. Only
/// the faults of reading are raised.
pub fn statements(
    source: &Arc<Source>,
    namespace: &mut Arc<Namespace>,
    loader: Option<Loader>,
) -> Result<Vec<Statement>> {
    in_span(&super::whole(source)?, namespace, loader)
}

pub fn in_span(span: &Span, namespace: &mut Arc<Namespace>, loader: Option<Loader>) -> Result<Vec<Statement>> {
    let mut top = TopLevel { namespace, loader, loads: 0, unreadable: None, statements: Vec::new() };
    top.add_all(&read::forms(span)?);
    top.shadow_backwards();
    top.unreadable.map_or(Ok(top.statements), Err)
}

/// Files that load each other would never end.
const MAX_LOADS: usize = 200;

struct TopLevel<'a, 'l> {
    namespace: &'a mut Arc<Namespace>,
    loader: Option<Loader<'l>>,
    loads: usize,
    /// The fault of a file that could not be loaded.
    unreadable: Option<Fault>,
    statements: Vec<Statement>,
}

impl TopLevel<'_, '_> {
    fn add_all(&mut self, forms: &[Form]) {
        for form in forms {
            if self.unreadable.is_none()
                && let Err(fault) = deeper(|| self.add(form))
            {
                self.push(Role::Expression, None, form, Err(fault));
            }
        }
    }

    /// A function may call one that is defined after it, even under the name of a macro.
    fn shadow_backwards(&mut self) {
        let mut later = Vec::new();
        for statement in self.statements.iter_mut().rev().filter(|it| it.is_plain_function() || it.is_query()) {
            later.iter().for_each(|&name| Namespace::define(&mut statement.namespace, name));
            later.extend(statement.name.filter(|name| syntax_named(name.name()).is_some() && !later.contains(name)));
        }
    }

    fn load(&mut self, used: Use) -> Result<Vec<Form>> {
        let Some(path) = used.parts.first().and_then(Form::string).filter(|_| used.parts.len() == 1) else {
            return Err(used.form.fault("`load-file` needs a path, written as a string"));
        };
        let loader = self.loader.ok_or_else(|| used.form.fault("`load-file` is not allowed here"))?;
        self.loads += 1;
        if self.loads > MAX_LOADS {
            return Err(used
                .form
                .fault(format!("more than {MAX_LOADS} files are loaded"))
                .help("does one load itself?"));
        }
        read::forms(&super::whole(&loader(path, &used.form.span).map_err(|fault| fault.at(&used.parts[0].span))?)?)
    }

    fn add(&mut self, form: &Form) -> Result<()> {
        if let Some(parts @ [head, _, ..]) = form.vector()
            && ["assume", "observe", "predict"].iter().any(|name| head.is_symbol(name))
        {
            return self.add(&form.here().list(parts.iter().cloned()));
        }
        let Some(used) = self.syntax_of(form) else {
            self.push(Role::Expression, None, form, Ok(form.clone()));
            return Ok(());
        };
        match (used.syntax.name, used.syntax.meaning) {
            (_, Meaning::Definition(define)) => self.define(used, define)?,
            (name, Meaning::Unsupported) if name.starts_with("def") => {
                self.define(used, |used| Err(used.unsupported()))?
            }
            ("do" | "time", _) if !used.parts.is_empty() => self.add_all(used.parts),
            ("load-file", _) => match self.load(used) {
                Ok(forms) => self.add_all(&forms),
                Err(fault) => self.unreadable = Some(fault),
            },
            ("with-primitive-procedures", _) => {
                let (names, body) = used.split()?;
                let names = names.vector().ok_or_else(|| used.malformed())?.iter().filter_map(Form::symbol);
                let earlier = names.filter_map(|full| Some(self.refer(Symbol::new(split(full)?.1), full))).collect();
                self.add_within(body, earlier);
            }
            ("let", _) if used.parts.iter().any(|part| self.defines(part)) => self.add_let(used)?,
            (name @ ("ns" | "ns+" | "require" | "use" | "import" | "declare" | "comment"), _) => {
                match name {
                    "ns" | "ns+" => Arc::make_mut(self.namespace).enter(used.parts),
                    "require" | "use" => Arc::make_mut(self.namespace).require(used.parts, None),
                    "declare" => used.parts.iter().filter_map(Form::symbol).for_each(|name| self.take(name)),
                    _ => {}
                }
                self.push(Role::Directive, None, form, Ok(form.here().nil())).opens_namespace = name.starts_with("ns");
            }
            _ => _ = self.push(Role::Expression, None, form, Ok(form.clone())),
        }
        Ok(())
    }

    fn syntax_of<'a>(&self, form: &'a Form) -> Option<Use<'a>> {
        let (head, parts) = form.list()?.split_first()?;
        let syntax: &Syntax = match head.kind {
            FormKind::Syntax(name) => syntax_named(name)?,
            _ => self.namespace.syntax(head.symbol()?)?,
        };
        Some(Use { syntax, form, parts })
    }

    /// Whether `form` holds a definition that can be lifted to the top level.
    fn defines(&self, form: &Form) -> bool {
        self.syntax_of(form).is_some_and(|used| match used.syntax.name {
            "do" | "time" | "let" | "with-primitive-procedures" => {
                deeper(|| used.parts.iter().any(|part| self.defines(part)))
            }
            _ => matches!(used.syntax.meaning, Meaning::Definition(_)),
        })
    }

    fn define(&mut self, used: Use, define: fn(Use) -> Result<Definition>) -> Result<()> {
        let (name, parts) = used.split()?;
        let name = pattern::name(name)?;
        let (doc, value) = match define(Use { parts, ..used }) {
            Ok(Definition { doc, value }) => (doc, Ok(value)),
            Err(fault) => (None, Err(fault)),
        };
        self.take(name);
        let role = match used.syntax.name {
            "defquery" => Role::Query,
            "assume" => Role::Assumption,
            _ => Role::Definition,
        };
        self.push(role, Some(name), used.form, value).doc = doc;
        Ok(())
    }

    /// A `let` around definitions: each of its names becomes a global that only its body can spell.
    fn add_let(&mut self, used: Use) -> Result<()> {
        static LIFTED: AtomicUsize = AtomicUsize::new(0);
        let (bindings, body) = used.split()?;
        let (mut steps, mut fresh) = (Vec::new(), Fresh::default());
        for [pattern, value] in pattern::pairs(bindings, "let")? {
            pattern::destructure(pattern, value.clone(), &mut fresh, &mut steps)?;
        }
        let (mut earlier, first) = (Vec::new(), self.statements.len());
        for (name, value) in steps {
            let global = Symbol::new(&format!("{name} {}", LIFTED.fetch_add(1, Ordering::Relaxed)));
            self.push(Role::Definition, Some(global), used.form, Ok(value));
            earlier.push(self.refer(name, global));
        }
        let count = earlier.len();
        self.add_within(body, earlier);
        let (lifted, inside) = self.statements[first..].split_at_mut(count);
        if inside.iter().any(|statement| statement.role == Role::Assumption) {
            lifted.iter_mut().for_each(|statement| statement.role = Role::Assumption);
        }
        Ok(())
    }

    /// Makes `name` stand for `other`, and gives what would undo that.
    fn refer(&mut self, name: Symbol, other: Symbol) -> (Symbol, Option<Symbol>) {
        (name, Arc::make_mut(self.namespace).refer(name, Some(other)))
    }

    /// Adds `body`, and then gives names their `earlier` meanings back.
    fn add_within(&mut self, body: &[Form], earlier: Vec<(Symbol, Option<Symbol>)>) {
        self.add_all(body);
        for (name, meaning) in earlier.into_iter().rev() {
            Arc::make_mut(self.namespace).refer(name, meaning);
        }
    }

    fn take(&mut self, name: Symbol) {
        Namespace::define(self.namespace, name);
    }

    fn push(&mut self, role: Role, name: Option<Symbol>, form: &Form, value: Result<Form>) -> &mut Statement {
        let (span, namespace) = (form.span.clone(), self.namespace.clone());
        self.statements.push_mut(Statement { role, name, doc: None, span, opens_namespace: false, value, namespace })
    }
}
