//! The values of `defdist` and `defproc`.

use super::builtins;
use super::gather::forced;
use crate::datum::symbol;
use crate::fault::Fault;
use crate::value::{Heap, Tag, Value};

/// Why `value` has no method called `name`.
#[cold]
fn no_method(heap: &Heap, value: Value, name: &str) -> Fault {
    let kind = if matches!(name, "produce" | "absorb") { "process" } else { "distribution" };
    let shown = heap.describe(value);
    let record_kind = value.is(Tag::Record).then(|| heap.cells(value)[1]);
    if record_kind.and_then(Value::as_name).is_some_and(|found| found.name() == kind) {
        let record = heap.describe(heap.cells(value)[0]);
        return Fault::new(format!("`{record}` has no `{name}` method")).help("add one to its definition");
    }
    let user = if kind == "process" { name } else { name.trim_end_matches('*') };
    let fault = Fault::new(format!("`{user}` needs a {kind}, but got {shown}")).label(format!("this was {shown}"));
    match value.tag() {
        _ if kind == "process" => fault,
        Tag::Builtin | Tag::Closure => {
            fault.help("that is a function: call it with its parameters, as in (normal 0 1)")
        }
        _ if record_kind.is_some_and(|found| found.same(Value::keyword(symbol!("process")))) => {
            fault.help("that is a process: `produce` gives the distribution of its next draw")
        }
        _ => fault,
    }
}

builtins! {
    /// A record of `kind`, such as `:distribution`, with maps of its fields and its methods.
    Total "%record"(cx, name: Value, kind: Value, fields: Value, methods: Value) {
        Ok(cx.heap.alloc(Tag::Record, &[name, kind, fields, methods]))
    }

    /// Whether `x` is a record.
    Total "%record?"(_, x: Value) {
        Ok(Value::bool(x.is(Tag::Record)))
    }

    /// The method of `record` under the keyword `key`.
    Pure "%method"(cx, record: Value, key: Value) {
        let method = record.is(Tag::Record).then(|| cx.heap.lookup(cx.heap.cells(record)[3], key)).flatten();
        method.ok_or_else(|| no_method(&cx.heap, record, key.as_name().map_or("", |name| name.name())))
    }

    /// The log of the mass or density of `value` under a built-in distribution.
    Pure "%log-density"(cx, dist: Value, value: Value) {
        let family = crate::dist::family(dist).ok_or_else(|| no_method(&cx.heap, dist, "observe*").argument(0))?;
        let value = forced(cx, value)?;
        family.log_density(&mut cx.heap, dist, value).map(Value::float).map_err(|fault| fault.argument(1))
    }
}
