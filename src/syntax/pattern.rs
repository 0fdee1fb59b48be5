//! Destructuring: from a pattern and a value to bindings of plain names.

use super::deeper;
use super::form::{Form, FormKind, Fresh};
use crate::datum::{Datum, Symbol};
use crate::fault::Result;

/// Names, each with the form of its value, to be bound in order.
pub type Steps = Vec<(Symbol, Form)>;

/// Adds to `steps` what binds `pattern` to `value`.
pub fn destructure(pattern: &Form, value: Form, fresh: &mut Fresh, steps: &mut Steps) -> Result<()> {
    let parts = match &pattern.kind {
        FormKind::Vector(parts) | FormKind::Map(parts) => parts,
        _ => {
            steps.push((name(pattern)?, value));
            return Ok(());
        }
    };
    let whole = fresh.name(value.here());
    steps.push((name(&whole)?, value));
    deeper(|| match pattern.kind {
        FormKind::Vector(_) => by_position(parts, &whole, fresh, steps),
        _ => by_key(parts, &whole, fresh, steps),
    })
}

/// The names that `pattern` binds, without repeats.
pub fn names(pattern: &Form) -> Result<Vec<Symbol>> {
    let mut steps = Steps::new();
    destructure(pattern, pattern.here().nil(), &mut Fresh::default(), &mut steps)?;
    let names = steps.into_iter().map(|step| step.0).filter(|name| !name.name().contains(' ') && name.name() != "_");
    Ok(names.collect::<indexmap::IndexSet<_>>().into_iter().collect())
}

/// `form` as a name to bind.
pub fn name(form: &Form) -> Result<Symbol> {
    match form.symbol() {
        Some(name) if name.name() == "&" => Err(form.fault("`&` must be followed by one name, for all the rest")),
        Some(name) => Ok(name),
        None => Err(form.fault("expected a name here")),
    }
}

/// The patterns and values of a binding vector, for the form called `owner`.
pub fn pairs<'a>(bindings: &'a Form, owner: &str) -> Result<&'a [[Form; 2]]> {
    let parts = bindings.vector().ok_or_else(|| {
        bindings.fault(format!("`{owner}` needs a vector of bindings")).help(format!("as in ({owner} [x 1] ...)"))
    })?;
    match parts.as_chunks() {
        (pairs, []) => Ok(pairs),
        (_, [last, ..]) => Err(last
            .fault(format!("the bindings of this `{owner}` do not pair up"))
            .label("this is left over")
            .help("each name needs one value after it")),
    }
}

fn by_position(mut parts: &[Form], whole: &Form, fresh: &mut Fresh, steps: &mut Steps) -> Result<()> {
    if let [before @ .., marker, all] = parts
        && marker.keyword() == Some("as")
    {
        steps.push((name(all)?, whole.clone()));
        parts = before;
    }
    let (fixed, rest) = split_rest(parts);
    for (index, part) in fixed.iter().enumerate() {
        let at = part.here();
        destructure(part, at.library("nth", [whole.clone(), at.constant(index as i64), at.nil()]), fresh, steps)?;
    }
    rest.map_or(Ok(()), |rest| {
        let at = rest.here();
        destructure(rest, at.library("nthnext", [whole.clone(), at.constant(fixed.len() as i64)]), fresh, steps)
    })
}

/// The patterns before a `&`, and the one after it.
pub fn split_rest(parts: &[Form]) -> (&[Form], Option<&Form>) {
    match parts {
        [fixed @ .., marker, rest] if marker.is_symbol("&") => (fixed, Some(rest)),
        _ => (parts, None),
    }
}

fn by_key(parts: &[Form], given: &Form, fresh: &mut Fresh, steps: &mut Steps) -> Result<()> {
    let entries = parts.as_chunks::<2>().0;
    let option = |wanted| entries.iter().find(|[key, _]| key.keyword() == Some(wanted)).map(|[_, value]| value);
    let map = fresh.name(given.here());
    steps.push((name(&map)?, given.here().library("%as-map", [given.clone()])));
    if let Some(all) = option("as") {
        steps.push((name(all)?, map.clone()));
    }
    let defaults = option("or").map_or(&[][..], |defaults| defaults.parts().as_chunks::<2>().0);
    let mut take = |pattern: &Form, key: Form| {
        let default = defaults.iter().find(|[name, _]| name.symbol().is_some() && name.symbol() == pattern.symbol());
        let arguments = [map.clone(), key].into_iter().chain(default.map(|[_, value]| value.clone()));
        destructure(pattern, pattern.here().library("get", arguments), fresh, steps)
    };
    for [left, right] in entries {
        let key: fn(Symbol) -> Datum = match left.keyword() {
            Some("as" | "or") => continue,
            Some("keys") => Datum::Keyword,
            Some("syms") => Datum::Symbol,
            Some("strs") => |name| name.name().into(),
            Some(_) => return Err(left.fault("the name goes before the key").help("as in {x :x} or {:keys [x]}")),
            None => {
                take(left, right.clone())?;
                continue;
            }
        };
        for item in right.vector().ok_or_else(|| right.fault("expected a vector of names here"))? {
            let full = item.keyword().map(Symbol::new).map_or_else(|| name(item), Ok)?;
            let short = full.name().split_once('/').map_or(full, |(_, short)| Symbol::new(short));
            take(&item.here().symbol(short), item.here().constant(key(full)))?;
        }
    }
    Ok(())
}
