//! Records: the values of `defdist` and `defproc`, and patterns, policies and linear agents.

use super::gather::forced;
use super::{Expansion, Operator, builtins, inspects};
use crate::datum::{Symbol, symbol};
use crate::fault::Fault;
use crate::value::{Heap, Tag, Value};

/// The cells of a [`Tag::Record`].
#[derive(Clone, Copy)]
pub struct Record {
    name: Value,
    /// A keyword, such as `:distribution`.
    kind: Value,
    pub fields: Value,
    pub methods: Value,
}

impl Record {
    /// One with no methods.
    #[inline]
    pub fn new(name: Symbol, kind: Symbol, fields: Value) -> Record {
        Record { name: Value::symbol(name), kind: Value::keyword(kind), fields, methods: Value::EMPTY_MAP }
    }

    #[inline]
    pub fn of(heap: &Heap, value: Value) -> Option<Record> {
        let &[name, kind, fields, methods] = value.is(Tag::Record).then(|| heap.cells(value))? else { return None };
        Some(Record { name, kind, fields, methods })
    }

    pub fn is(self, kind: Symbol) -> bool {
        self.kind.same(Value::keyword(kind))
    }

    #[inline]
    pub fn value(self, heap: &mut Heap) -> Value {
        heap.alloc(Tag::Record, &[self.name, self.kind, self.fields, self.methods])
    }
}

/// Why `value` has no method called `name`.
#[cold]
fn no_method(heap: &Heap, value: Value, name: &str) -> Fault {
    let kind = if matches!(name, "produce" | "absorb") { "process" } else { "distribution" };
    let shown = heap.describe(value);
    let record = Record::of(heap, value);
    if let Some(record) = record.filter(|record| record.is(Symbol::new(kind))) {
        let record = heap.describe(record.name);
        return Fault::new(format!("`{record}` has no `{name}` method")).help("add one to its definition");
    }
    let user = if kind == "process" { name } else { name.trim_end_matches('*') };
    let fault =
        Fault::new(format!("`{user}` needs a {kind}, but got {shown}")).argument_was(&shown).about(heap.sketch(value));
    match value.tag() {
        _ if kind == "process" => fault,
        Tag::Builtin | Tag::Closure => {
            fault.help("that is a function: call it with its parameters, as in (normal 0 1)")
        }
        _ if record.is_some_and(|record| record.is(symbol!("process"))) => {
            fault.help("that is a process: `produce` gives the distribution of its next draw")
        }
        _ => fault,
    }
}

builtins! {
    /// A record of `kind`, such as `:distribution`, with maps of its fields and its methods.
    Total "%record"(cx, name: Value, kind: Value, fields: Value, methods: Value) [
        operator: Some(Operator::Record), inspects: inspects::SURFACES
    ] {
        Ok(Record { name, kind, fields, methods }.value(&mut cx.heap))
    }

    /// Whether `x` is a record.
    Total "%record?"(_, x: Value) [inspects: inspects::SURFACES, expansion: Expansion::KindTest] {
        Ok(Value::bool(x.is(Tag::Record)))
    }

    /// The method of `record` under the keyword `key`.
    Pure "%method"(cx, record: Value, key: Value) [inspects: inspects::COLLECTION_FIRST] {
        let method = Record::of(&cx.heap, record).and_then(|record| cx.heap.lookup(record.methods, key));
        method.ok_or_else(|| no_method(&cx.heap, record, key.as_name().map_or("", |name| name.name())))
    }

    /// Whether `x` is a built-in distribution with a density on an interval.
    Total "%has-density?"(cx, x: Value) {
        let support = crate::dist::family(x).map(|family| family.support(&cx.heap, x));
        Ok(Value::bool(matches!(support, Some(crate::dist::Support::Interval(..)))))
    }

    /// The log of the mass or density of `value` under a built-in distribution.
    Pure "%log-density"(cx, dist: Value, value: Value) [expansion: Expansion::LogDensity] {
        let family = crate::dist::family(dist).ok_or_else(|| no_method(&cx.heap, dist, "observe*").argument(0))?;
        let value = forced(cx, value)?;
        family.log_density(&mut cx.heap, dist, value).map(Value::float).map_err(|fault| fault.argument(1))
    }
}
