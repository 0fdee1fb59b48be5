//! Finding what the library calls by a name, and what it says about each.

use std::sync::Arc;

use super::{Builtin, GROUPS, Operator, Role, Takes, builtin_named, prelude};
use crate::datum::{Datum, Symbol};
use crate::fault::Result;
use crate::source::Source;
use crate::syntax::ir::Lambda;
use crate::value::Value;

/// What a name of the library stands for.
#[derive(Clone)]
pub enum Entry {
    /// An index into [`super::registry`].
    Builtin(usize),
    Lambda(Arc<Lambda>),
    /// An immediate.
    Constant(Value),
}

/// What the library says about one of its names.
#[derive(Clone, Debug)]
pub struct Doc {
    /// The name that programs use.
    pub name: &'static str,
    /// Its heading in the reference.
    pub group: &'static str,
    /// The ways to call it, such as `(nth coll index default?)`.
    pub signatures: Vec<String>,
    /// What it does, as one paragraph of Markdown.
    pub doc: String,
    /// Expressions, each with what it prints.
    pub examples: Vec<(String, String)>,
    /// Its other names.
    pub aliases: Vec<&'static str>,
}

const CONSTANTS: &[(&str, Value, &str)] = &[
    ("PI", Value::float(std::f64::consts::PI), "The ratio of a circle's circumference to its diameter."),
    ("E", Value::float(std::f64::consts::E), "The base of the natural logarithm."),
    ("Double/POSITIVE_INFINITY", Value::float(f64::INFINITY), "Infinity."),
    ("Double/NEGATIVE_INFINITY", Value::float(f64::NEG_INFINITY), "Minus infinity: the log weight of the impossible."),
    ("Double/NaN", Value::float(f64::NAN), "The double that is not a number."),
    ("Double/MAX_VALUE", Value::float(f64::MAX), "The greatest finite double."),
    ("Double/MIN_VALUE", Value::float(f64::from_bits(1)), "The least double above zero."),
    ("Long/MAX_VALUE", Value::int(i64::MAX), "The greatest 64-bit integer."),
    ("Long/MIN_VALUE", Value::int(i64::MIN), "The least 64-bit integer."),
    ("Integer/MAX_VALUE", Value::int(i32::MAX as i64), "The greatest 32-bit integer."),
    ("Integer/MIN_VALUE", Value::int(i32::MIN as i64), "The least 32-bit integer."),
];

/// Names of Clojure and Java whose differences from another name mean nothing here.
const ALIASES: &[(&str, &str)] = &[
    ("float", "double"),
    ("double?", "float?"),
    ("list?", "seq?"),
    ("array-map", "hash-map"),
    ("sorted-set", "hash-set"),
    ("conj!", "conj"),
    ("assoc!", "assoc"),
    ("transient", "identity"),
    ("persistent!", "identity"),
    ("pmap", "map"),
    ("pprint", "prn"),
    ("clojure.core.matrix/matrix", "array"),
    ("new-vector", "zero-vector"),
    ("new-matrix", "zero-matrix"),
    ("new-array", "zero-array"),
    ("main-diagonal", "diagonal"),
    ("emul", "mul"),
    ("inner-product", "mmul"),
    ("clojure.core.matrix/scale", "mul"),
    ("clojure.core.matrix/magnitude", "norm"),
    ("clojure.core.matrix/length", "norm"),
    ("Math/random", "rand"),
    ("Math/toRadians", "to-radians"),
    ("Math/toDegrees", "to-degrees"),
    ("Double/isNaN", "NaN?"),
    ("Double/isInfinite", "infinite?"),
    ("Double/isFinite", "finite?"),
    ("Float/parseFloat", "Double/parseDouble"),
    ("Long/parseLong", "Integer/parseInt"),
];

/// Names that mean something else in Clojure than the part after their namespace does here.
const FALSE_FRIENDS: &[&str] = &["clojure.set/join", "clojure.core.matrix.stats/variance"];

/// The library's meaning for `name`, or else for the part of it after its namespace.
pub fn lookup(name: Symbol) -> Result<Option<Entry>> {
    Ok(match declaration(name) {
        Some(Declaration::Builtin(number)) => Some(Entry::Builtin(number)),
        Some(Declaration::Definition(definition)) => Some(Entry::Lambda(definition.lambda()?)),
        Some(Declaration::Constant(value)) => Some(Entry::Constant(value)),
        None => None,
    })
}

/// Whether the library's function called `name` declares `role`.
pub fn has_role(name: Symbol, role: Role) -> bool {
    match declaration(name) {
        Some(Declaration::Builtin(number)) => super::registry()[number].role == Some(role),
        Some(Declaration::Definition(definition)) => definition.has_role(role),
        _ => false,
    }
}

/// Whether `name` is that of the built-in which is `operator`.
pub fn is_operator(name: Symbol, operator: Operator) -> bool {
    matches!(declaration(name), Some(Declaration::Builtin(number)) if number == operator.number())
}

/// An [`Entry`] that may not have been parsed yet.
enum Declaration {
    Builtin(usize),
    Definition(&'static prelude::Definition),
    Constant(Value),
}

fn declaration(name: Symbol) -> Option<Declaration> {
    let declared = |name: &str| {
        let name = ALIASES.iter().find(|alias| alias.0 == name).map_or(name, |alias| alias.1);
        (builtin_named(name).map(Declaration::Builtin))
            .or_else(|| prelude::definitions().get(name).map(Declaration::Definition))
            .or_else(|| Some(Declaration::Constant(CONSTANTS.iter().find(|constant| constant.0 == name)?.1)))
    };
    let name = name.name().strip_prefix("java.lang.").unwrap_or(name.name());
    declared(name).or_else(|| declared(name.split_once('/').filter(|_| !FALSE_FRIENDS.contains(&name))?.1))
}

fn is_visible(name: &str) -> bool {
    !name.starts_with('%')
}

/// Every name that users see.
pub fn names() -> impl Iterator<Item = &'static str> {
    (super::registry().iter().map(|builtin| builtin.name))
        .chain(prelude::definitions().keys().copied())
        .chain(CONSTANTS.iter().map(|constant| constant.0))
        .chain(ALIASES.iter().map(|alias| alias.0))
        .filter(|name| is_visible(name))
}

/// What the library says about each name that users see. An alias is told of under the name that it stands for.
pub fn documentation() -> impl Iterator<Item = Doc> {
    let builtins = GROUPS.iter().flat_map(|&(group, all)| all.iter().map(move |builtin| builtin_doc(group, builtin)));
    let definitions = prelude::definitions().iter().filter(|(name, _)| is_visible(name));
    let constants = CONSTANTS.iter().map(|&(name, value, doc)| {
        let printed = value.as_int().map_or_else(|| Datum::Float(f64::from_bits(value.bits())), Datum::Int);
        let examples = vec![(name.into(), printed.to_string())];
        Doc { name, group: "Numbers", signatures: vec![name.into()], doc: doc.into(), examples, aliases: Vec::new() }
    });
    (builtins.filter(|doc| is_visible(doc.name)))
        .chain(definitions.map(|(name, definition)| prelude_doc(name, definition)))
        .chain(constants)
        .map(|mut doc| {
            doc.aliases = ALIASES.iter().filter(|alias| alias.1 == doc.name).map(|alias| alias.0).collect();
            if !doc.aliases.is_empty() {
                doc.doc += &format!(" Also called `{}`.", doc.aliases.join("` and `"));
            }
            doc
        })
}

fn paragraph(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

fn builtin_doc(group: &'static str, builtin: &Builtin) -> Doc {
    let parameters = builtin.parameters.iter().map(|(name, takes)| {
        let name = name.trim_matches('_').replace('_', "-");
        match takes {
            Takes::One => format!(" {name}"),
            Takes::Optional => format!(" {name}?"),
            Takes::Rest => format!(" & {name}"),
        }
    });
    Doc {
        name: builtin.name,
        group,
        signatures: vec![format!("({}{})", builtin.name, parameters.collect::<String>())],
        doc: paragraph(builtin.doc),
        examples: builtin.examples.iter().map(|&(example, printed)| (example.into(), printed.into())).collect(),
        aliases: Vec::new(),
    }
}

fn prelude_doc(name: &'static str, definition: &prelude::Definition) -> Doc {
    let form = crate::syntax::read_datum(&Source::library("prelude", definition.span.text())).unwrap_or_default();
    let (text, rest) = match form.as_slice().unwrap_or_default() {
        [_, _, Datum::Str(text), rest @ ..] => (&**text, rest),
        _ => ("", &[][..]),
    };
    let parameters: Vec<&Datum> = match rest.first() {
        Some(only @ Datum::Vector(_)) => vec![only],
        _ => rest.iter().filter_map(|arity| arity.as_slice()?.first()).collect(),
    };
    let signature =
        |list: &[Datum]| format!("({name}{})", list.iter().map(|each| format!(" {each}")).collect::<String>());
    let mut parts = text.split("Example: ");
    Doc {
        name,
        group: definition.group,
        signatures: parameters.into_iter().filter_map(Datum::as_slice).map(signature).collect(),
        doc: paragraph(parts.next().unwrap_or_default()),
        examples: (parts.filter_map(|example| example.rsplit_once("=>")))
            .map(|(example, printed)| (paragraph(example), paragraph(printed)))
            .collect(),
        aliases: Vec::new(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::syntax::ir::ExprKind;

    #[test]
    fn no_name_is_declared_twice() {
        let hidden =
            crate::library::registry().iter().map(|builtin| builtin.name).chain(prelude::definitions().keys().copied());
        let mut all: Vec<_> = names().chain(hidden.filter(|name| !is_visible(name))).collect();
        all.sort_unstable();
        let repeated: Vec<_> = all.windows(2).filter(|pair| pair[0] == pair[1]).collect();
        assert!(repeated.is_empty(), "{repeated:?}");
    }

    #[test]
    fn each_fused_form_is_in_the_prelude() {
        for name in crate::library::registry().iter().filter_map(|builtin| builtin.fused) {
            assert!(prelude::definitions().contains_key(name), "{name}");
        }
    }

    #[test]
    fn a_namespace_is_dropped_only_where_the_meaning_stays() {
        let is_known = |name| lookup(Symbol::new(name)).unwrap().is_some();
        assert!(is_known("clojure.string/join") && !is_known("clojure.set/join"));
    }

    #[test]
    fn the_prelude_parses_and_uses_only_known_names() {
        let intrinsics = "%sample %observe %factor %condition %predict %decide %feature %apply %catch %throw \
                          %gather %gathered %fused %any-order %memoized %report %weigh";
        let mut unknown = std::collections::BTreeSet::new();
        for definition in prelude::definitions().values() {
            for arity in &definition.lambda().unwrap_or_else(|fault| panic!("{}", fault.render(false))).arities {
                arity.body.walk(&mut |expr| {
                    if let ExprKind::Library(name) = expr.kind
                        && matches!(lookup(name), Ok(None))
                        && !intrinsics.split(' ').any(|intrinsic| intrinsic == name.name())
                    {
                        unknown.insert(name);
                    }
                });
            }
        }
        assert!(unknown.is_empty(), "{unknown:?}");
    }
}
