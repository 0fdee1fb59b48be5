//! What a program asks of its data, so that a mismatch is a fault before anything runs.
//!
//! Looking up an absent key gives nil, which `if` takes for false, and a stray text counts as true. Neither would fail
//! in a run: the posterior would just be wrong.

use rustc_hash::{FxHashMap, FxHashSet};

use super::{Data, keywords_in};
use crate::datum::{Datum, Symbol};
use crate::fault::{Fault, Result, nearest};
use crate::source::Span;
use crate::syntax::ir::{Expr, ExprKind, Lambda};

/// The functions that call their first argument on the items of a collection.
const TAKE_FUNCTIONS: &[&str] = &[
    "map",
    "mapv",
    "mapcat",
    "filter",
    "filterv",
    "remove",
    "keep",
    "some",
    "every?",
    "not-any?",
    "group-by",
    "sort-by",
    "partition-by",
    "take-while",
    "drop-while",
    "max-key",
    "min-key",
    "collect-by",
];

/// The functions whose first argument, if they have two, is a label. It is a key only in the maps that the functions
/// beside them make.
const TAKE_LABELS: &[(&str, &[&str])] =
    &[("sample", &[]), ("predict", &["infer", "doquery"]), ("feature", &["learn-weights", "expected-features"])];

/// The functions that can make keys which the program's text does not show.
const MAKE_KEYS: &[&str] = &["keyword", "read-string", "read-data", "load-file"];

/// The keys of the maps and records that the library makes, by the functions that make them.
const LIBRARY_KEYS: &[(&[&str], &[&str])] = &[
    (&["infer"], &["log-evidence", "exact", "predictions", "result"]),
    (&["doquery"], &["result", "log-weight", "predicts"]),
    (&["cholesky"], &["L", "L*"]),
    (&["CRP", "DP", "dirichlet-discrete"], &["alpha", "base", "counts"]),
    (&["mvn-niw"], &["mu", "kappa", "nu", "psi"]),
    (&["GP"], &["mean-fn", "kernel-fn", "points"]),
    (&["linear-agent"], &["Q", "R"]),
    (&["soft-policy"], &["weights", "horizon", "discount", "backup"]),
    (&["seen-dist"], &["end"]),
];

/// The keys and the global names in a program's text.
#[derive(Clone, Default)]
pub struct Usage {
    /// Each literal key that is looked up with no default.
    lookups: Vec<(Symbol, Span)>,
    /// The keywords anywhere else, which may be keys of the program's own maps.
    keywords: FxHashSet<Symbol>,
    /// The keys whose values are taken for true or false, and for nothing else.
    tested: FxHashMap<Symbol, Span>,
    globals: FxHashSet<&'static str>,
    /// Each label, with the functions that would make a key of it.
    labels: Vec<(Symbol, &'static [&'static str])>,
    surroundings: Surroundings,
}

/// Where a program's maps may come from, besides its own text and its data files.
#[derive(Clone, Default)]
pub struct Surroundings {
    /// The keywords in values that were given, and in code that ran before.
    keys: FxHashSet<Symbol>,
    /// The globals that may hold or make any key, as a host's functions may.
    makers: FxHashSet<&'static str>,
}

impl Surroundings {
    pub fn add_value(&mut self, value: &Datum) {
        keywords_in(value, &mut |key| _ = self.keys.insert(key));
    }

    pub fn add_maker(&mut self, name: Symbol) {
        self.makers.insert(name.name());
    }

    /// Notes some code, and the names that it defines.
    pub fn add_code(&mut self, code: &Usage, defined: impl Iterator<Item = Symbol>) {
        self.keys.extend(code.made());
        self.makers.extend(defined.map(Symbol::name).filter(|_| code.makes_any_key()));
    }
}

fn keyword(expr: &Expr) -> Option<Symbol> {
    if let ExprKind::Constant(Datum::Keyword(name)) = expr.kind { Some(name) } else { None }
}

/// The name of a global, without its namespace.
fn global(expr: &Expr) -> Option<&'static str> {
    let (ExprKind::Global(name) | ExprKind::Library(name)) = expr.kind else { return None };
    name.name().rsplit('/').next()
}

/// The parts of a call that are looked up as keys, if they are keywords.
fn looked_up<'a>(callee: &'a Expr, arguments: &'a [Expr]) -> &'a [Expr] {
    let is_nil = |expr: &Expr| matches!(expr.kind, ExprKind::Constant(Datum::Nil));
    match (global(callee), arguments) {
        (None, [_]) if keyword(callee).is_some() => std::slice::from_ref(callee),
        (Some("get"), [_, _]) => &arguments[1..],
        // This is how a map is destructured.
        (Some("get"), [_, _, default]) if is_nil(default) => &arguments[1..2],
        (Some("comp" | "juxt"), _) => arguments,
        (Some(name), [_, _, ..]) if TAKE_FUNCTIONS.contains(&name) => &arguments[..1],
        _ => &[],
    }
}

/// The key whose value `expr` is.
fn key_of(expr: &Expr) -> Option<Symbol> {
    let ExprKind::Call(callee, arguments) = &expr.kind else { return None };
    let is_lookup = matches!(global(callee), None | Some("get"));
    looked_up(callee, arguments).first().filter(|_| is_lookup).and_then(keyword)
}

impl Usage {
    pub fn of<'a>(code: impl IntoIterator<Item = &'a Lambda>, surroundings: Surroundings) -> Usage {
        let (mut usage, mut tests) = (Usage { surroundings, ..Usage::default() }, Vec::new());
        // A call is visited before its parts.
        let mut judged = FxHashSet::<*const Expr>::default();
        for arity in code.into_iter().flat_map(|lambda| &lambda.arities) {
            arity.body.walk(&mut |expr| match &expr.kind {
                ExprKind::Call(callee, arguments) => {
                    for part in looked_up(callee, arguments) {
                        if let Some(key) = keyword(part) {
                            usage.lookups.push((key, part.span.clone()));
                            judged.insert(part);
                        }
                    }
                    let name = global(callee).unwrap_or_default();
                    match (name, &arguments[..]) {
                        ("filter" | "filterv" | "remove", [test, _]) => tests.extend(keyword(test)),
                        ("not" | "condition", [test]) => tests.extend(key_of(test)),
                        _ => {}
                    }
                    if let [label, _] = &arguments[..]
                        && let Some((_, makers)) = TAKE_LABELS.iter().find(|taker| taker.0 == name)
                    {
                        usage.labels.extend(keyword(label).map(|label| (label, *makers)));
                        judged.insert(label);
                    } else if let ("observe", [address, _, _]) = (name, &arguments[..]) {
                        judged.insert(address);
                    }
                }
                ExprKind::If(parts) => tests.extend(key_of(&parts[0])),
                ExprKind::Constant(datum) if !judged.contains(&std::ptr::from_ref(expr)) => {
                    keywords_in(datum, &mut |name| _ = usage.keywords.insert(name));
                }
                _ => usage.globals.extend(global(expr)),
            });
        }
        let mut untested = FxHashMap::<Symbol, isize>::default();
        usage.lookups.iter().for_each(|lookup| *untested.entry(lookup.0).or_default() += 1);
        tests.into_iter().for_each(|key| *untested.entry(key).or_default() -= 1);
        let is_only_tested = |key: &Symbol| untested[key] == 0 && !usage.keywords.contains(key);
        usage.tested = usage.lookups.iter().filter(|lookup| is_only_tested(&lookup.0)).cloned().collect();
        usage
    }

    /// Checks the program against all the data that it is given.
    pub fn check(&self, data: &[&Data]) -> Result<()> {
        self.check_keys(data)?;
        data.iter().try_for_each(|data| self.check_cells(data))
    }

    /// Fails on a stray cell that the program may read.
    pub fn check_cells(&self, data: &Data) -> Result<()> {
        data.denials.iter().try_for_each(|(key, cell)| self.check_denial(*key, cell))?;
        let keys: Vec<_> = data.keys.iter().copied().map(Some).collect();
        data.strays.iter().find(|stray| self.trusts(stray.0, &keys)).map_or(Ok(()), |stray| Err(stray.1.clone()))
    }

    /// Fails if the program takes a `cell` such as 0, which says no, for true.
    pub(super) fn check_denial(&self, key: Symbol, cell: &Span) -> Result<()> {
        let Some(test) = self.tested.get(&key) else { return Ok(()) };
        Err(Fault::new(format!(
            "the program takes :{key} for true or false, but {} counts as true",
            cell.text().trim()
        ))
        .at(cell)
        .label("only false and nil are false")
        .note("it is tested here", test)
        .help(format!("compare it, as in (= 1 (:{key} row)), or ask if it is there with `some?`")))
    }

    /// Whether the program may read the values under `key`, one of `keys`, without asking what type they are.
    pub(super) fn trusts(&self, key: Option<Symbol>, keys: &[Option<Symbol>]) -> bool {
        let is_named = |key| self.keywords.contains(&key) || self.lookups.iter().any(|lookup| lookup.0 == key);
        let takes_rows_whole = self.calls(&["vals", "val", "keys", "keyword"])
            || self.calls(&["observe", "factor", "condition"]) && !keys.iter().flatten().copied().any(is_named);
        (key.is_none_or(is_named) || takes_rows_whole) && !self.calls(&["number?", "string?", "boolean?"])
    }

    fn calls(&self, names: &[&str]) -> bool {
        names.iter().any(|name| self.globals.contains(name))
    }

    /// The keys of the maps that the program may make, as far as its text shows them.
    fn made(&self) -> impl Iterator<Item = Symbol> {
        let labels = self.labels.iter().filter(|label| self.calls(label.1)).map(|label| label.0);
        let fields = LIBRARY_KEYS.iter().filter(|entry| self.calls(entry.0)).flat_map(|entry| entry.1);
        let families = crate::dist::DECLARATIONS.iter().filter(|family| self.globals.contains(family.name));
        let names = fields.chain(families.flat_map(|family| family.parameters)).map(|name| Symbol::new(name));
        self.keywords.iter().copied().chain(labels).chain(names)
    }

    fn makes_any_key(&self) -> bool {
        self.calls(MAKE_KEYS) || !self.globals.is_disjoint(&self.surroundings.makers)
    }

    /// Fails on a key that is looked up, and that neither the data nor the program has.
    pub(super) fn check_keys(&self, data: &[&Data]) -> Result<()> {
        let made: FxHashSet<_> = self.made().chain(self.surroundings.keys.iter().copied()).collect();
        let is_absent = |key| !made.contains(&key) && data.iter().all(|data| !data.keys.contains(&key));
        for (key, span) in self.lookups.iter().filter(|lookup| is_absent(lookup.0)) {
            let near = data.iter().find_map(|&data| Some((data, likeness(*key, data)?)));
            let keyed = data.iter().copied().find(|data| !data.keys.is_empty() && !self.makes_any_key());
            let Some(file) = near.map(|near| near.0).or(keyed) else { continue };
            let name = file.header.source().name();
            let fault = Fault::new(format!("no row of {name} has the key :{key}")).at(span).label("this is always nil");
            return Err(fault.note(file.listing(), &file.header).help(match near {
                Some((_, near)) => format!("did you mean :{near}?"),
                None => format!("if it may be absent, give it a default, as in (get row :{key} false)"),
            }));
        }
        Ok(())
    }
}

/// The key of `data` that `key` is most likely a slip for.
fn likeness(key: Symbol, data: &Data) -> Option<&'static str> {
    let plain = |name: &str| name.to_lowercase().replace(['-', '_', ' '], "");
    let names = || data.keys.iter().map(|key| key.name());
    // Any two short names are a slip apart.
    let slip = || nearest(key.name(), names()).filter(|_| key.name().len() > 2);
    // A heading often goes on with its unit.
    let longer = || names().find(|name| name.strip_prefix(key.name()).is_some_and(|rest| rest.starts_with(['-', '_'])));
    names().find(|name| plain(name) == plain(key.name())).or_else(longer).or_else(slip)
}
