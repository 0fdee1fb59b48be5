//! What the names outside any `let` or `fn` mean. All definitions share one table, so a namespace is only a spelling.

use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};

use super::form::Form;
use super::forms::{Syntax, syntax_named};
use crate::datum::Symbol;
use crate::fault::{Fault, Result};

/// The aliases and other spellings in force at one point of a program.
#[derive(Clone, Default)]
pub struct Namespace {
    /// In the prelude, no name is the user's.
    library: bool,
    /// Whether a name in a namespace that Verger lacks is one more global, and no fault.
    pub(super) is_lenient: bool,
    /// Short names of namespaces.
    aliases: FxHashMap<&'static str, &'static str>,
    /// Plain names that stand for others.
    referred: FxHashMap<Symbol, Symbol>,
    /// The namespaces that the user's own `ns` forms have named.
    own: FxHashSet<&'static str>,
    /// The macros whose names the user has taken.
    shadowed: FxHashSet<Symbol>,
}

/// Where the value of a name is to be found.
pub enum Target {
    Global(Symbol),
    Library(Symbol),
}

/// Whose names are the library's own, with nothing put before them.
fn is_core(namespace: &str) -> bool {
    matches!(namespace, "clojure.core" | "clojure.pprint" | "clojure.edn") || namespace.starts_with("anglican.")
}

/// Whose names the library may define in a way of their own.
fn is_provided(namespace: &str) -> bool {
    let nested = ["clojure.core.matrix", "clojure.math"].iter().any(|prefix| namespace.starts_with(prefix));
    nested || matches!(namespace, "clojure.string" | "clojure.set" | "Math" | "Double" | "Float" | "Integer" | "Long")
}

impl Namespace {
    pub(super) fn library() -> Namespace {
        Namespace { library: true, ..Namespace::default() }
    }

    pub(super) fn target(&self, written: Symbol) -> Result<Target> {
        let name = self.referred.get(&written).copied().unwrap_or(written);
        let Some((prefix, short)) = split(name) else {
            return Ok(if self.library { Target::Library(name) } else { Target::Global(name) });
        };
        let namespace = self.aliases.get(prefix).copied().unwrap_or(prefix);
        let namespace = namespace.strip_prefix("java.lang.").unwrap_or(namespace);
        // A host may offer plots, as the REPL does, under their plain names.
        if self.own.contains(namespace) || matches!(namespace, "user" | "gorilla-plot.core") {
            Ok(Target::Global(Symbol::new(short)))
        } else if is_core(namespace) {
            Ok(Target::Library(Symbol::new(short)))
        } else if is_provided(namespace) {
            Ok(Target::Library(Symbol::new(&format!("{namespace}/{short}"))))
        } else if self.is_lenient {
            Ok(Target::Global(written))
        } else {
            Err(Fault::new(format!("`{written}` is in the namespace `{namespace}`, which Verger does not have")).help(
                match self.aliases.contains_key(prefix) || prefix.contains('.') {
                    true => "bring in a file of your own with (load-file \"name.ppl\")".into(),
                    false => format!("an alias is made by (require '[the.namespace :as {prefix}])"),
                },
            ))
        }
    }

    /// The special form or macro that `written` names, unless the user has taken that name.
    pub(super) fn syntax(&self, written: Symbol) -> Option<&'static Syntax> {
        match self.target(written).ok()? {
            Target::Global(name) if self.shadowed.contains(&name) => None,
            Target::Global(name) | Target::Library(name) => syntax_named(name.name()),
        }
    }

    /// Notes that `name` is now the user's. Statements share a namespace until a definition changes it.
    pub fn define(namespace: &mut Arc<Namespace>, name: Symbol) {
        if !namespace.library && (namespace.referred.contains_key(&name) || namespace.syntax(name).is_some()) {
            let namespace = Arc::make_mut(namespace);
            namespace.referred.remove(&name);
            namespace.shadowed.insert(name);
        }
    }

    /// Gives back to the macros each name that is no longer the user's.
    pub fn keep_only(namespace: &mut Arc<Namespace>, is_defined: impl Fn(Symbol) -> bool) {
        if !namespace.shadowed.iter().all(|&name| is_defined(name)) {
            Arc::make_mut(namespace).shadowed.retain(|&name| is_defined(name));
        }
    }

    /// Makes `name` stand for `other`, or for itself again. Gives what it stood for before.
    pub(super) fn refer(&mut self, name: Symbol, other: Option<Symbol>) -> Option<Symbol> {
        match other {
            Some(other) => self.referred.insert(name, other),
            None => self.referred.remove(&name),
        }
    }

    /// Takes in the name and the clauses of an `ns` form.
    pub(super) fn enter(&mut self, parts: &[Form]) {
        self.own.extend(parts.first().and_then(Form::symbol).map(Symbol::name));
        for clause in parts {
            if let [head, libraries @ ..] = clause.parts()
                && matches!(head.keyword(), Some("require" | "use"))
            {
                self.require(libraries, None);
            }
        }
    }

    /// Takes in the libraries of a `require` or `use`. One that Verger lacks is no fault until it is used.
    pub(super) fn require(&mut self, libraries: &[Form], prefix: Option<Symbol>) {
        for library in libraries {
            let [name, options @ ..] = library.behind("quote").unwrap_or(library).parts() else { continue };
            let Some(name) = name.symbol() else { continue };
            let name = prefix.map_or(name, |prefix| Symbol::new(&format!("{prefix}.{name}")));
            if options.first().is_some_and(|first| first.keyword().is_none()) {
                super::deeper(|| self.require(options, Some(name)));
                continue;
            }
            let full = |short: Symbol| Symbol::new(&format!("{name}/{short}"));
            for [option, value] in options.as_chunks().0 {
                let names = value.parts().iter().filter_map(Form::symbol);
                match option.keyword() {
                    Some("as") => self.aliases.extend(value.symbol().map(|alias| (alias.name(), name.name()))),
                    Some("refer" | "only") if is_provided(name.name()) => {
                        self.referred.extend(names.map(|short| (short, full(short))));
                    }
                    Some("rename") => {
                        let names: Vec<_> = names.collect();
                        self.referred.extend(names.as_chunks().0.iter().map(|&[old, new]| (new, full(old))));
                    }
                    _ => {}
                }
            }
        }
    }
}

/// The namespace and the rest of a qualified name.
pub fn split(name: Symbol) -> Option<(&'static str, &'static str)> {
    name.name().split_once('/').filter(|(namespace, short)| !namespace.is_empty() && !short.is_empty())
}
