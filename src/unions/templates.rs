//! From a packed value to the template of its data, so that a large prediction is never spelt out in the heap.

use super::nodes::Kind;
use super::{Field, Layout};
use crate::datum::{Collection, Datum, Member, Template};
use crate::value::{Exporter, Heap, Value};

/// A template has no shared parts, and is walked by recursion.
const MOST_PARTS: usize = 1 << 16;
const DEEPEST: usize = 32;

struct Drafter<'d> {
    layout: &'d Layout,
    heap: &'d Heap<'d>,
    exporter: Exporter,
    parts: usize,
}

impl Layout {
    /// Whether a packed value is symbolic, and a collection in every run.
    pub fn is_collection(&self, value: Value) -> bool {
        value.as_node().is_some_and(|node| self.node(node).0.is_collection())
    }

    /// There is none unless only plain collections hold the unions of `value`, and every part can be exported.
    pub fn template(&self, heap: &Heap, value: Value) -> Option<Template> {
        Drafter { layout: self, heap, exporter: Exporter::default(), parts: 0 }.template(value, 0)
    }
}

impl Drafter<'_> {
    fn template(&mut self, value: Value, depth: usize) -> Option<Template> {
        self.parts += 1;
        if self.parts > MOST_PARTS || depth > DEEPEST {
            return None;
        }
        if let Some(node) = value.as_node() {
            return self.of_node(node, depth + 1);
        }
        let heap = self.heap;
        if !heap.holds_symbolic(value) {
            return self.datum(value).map(Template::fixed);
        }
        heap.check_whole(value).ok()?;
        let mut member = |name, value| self.member((Field::default(), 0), name, value, depth + 1);
        if value.is_map() {
            let entries = heap.entries_in_order(value);
            let members = entries.chunks(2).map(|entry| member(entry[0], entry[1]));
            return Some(Template::collection(Collection::Map, members.collect::<Option<_>>()?));
        }
        if !value.is_sequential() || heap.length(value).is_none() {
            return None;
        }
        let kind = if value.is_vector() { Collection::Vector } else { Collection::List };
        let members = heap.walk(value).map(|item| member(Value::NIL, item));
        Some(Template::collection(kind, members.collect::<Option<_>>()?))
    }

    fn of_node(&mut self, node: u32, depth: usize) -> Option<Template> {
        let (kind, parts) = self.layout.node(node);
        let kind = match kind {
            Kind::Union => {
                let cases = parts.iter().map(|case| self.template(case.value, depth));
                return Template::cases(parts[0].field, cases.collect::<Option<_>>()?);
            }
            Kind::Choice(_) => return None,
            Kind::List => Collection::List,
            Kind::Vector => Collection::Vector,
            Kind::Set => Collection::Set,
            Kind::Map | Kind::SortedMap => Collection::Map,
        };
        let members = parts.iter().map(|part| {
            let name = if kind == Collection::Set { part.value } else { part.key };
            self.member((part.field, part.code), name, part.value, depth)
        });
        Some(Template::collection(kind, members.collect::<Option<_>>()?))
    }

    fn member(&mut self, (field, code): (Field, usize), name: Value, value: Value, depth: usize) -> Option<Member> {
        Some(Member { field, code, name: self.datum(name)?, value: self.template(value, depth)? })
    }

    fn datum(&mut self, value: Value) -> Option<Datum> {
        if self.heap.holds_symbolic(value) { None } else { self.exporter.export(self.heap, value).ok() }
    }
}
