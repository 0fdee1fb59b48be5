//! Traces a call of a pure built-in on finite values.
//!
//! One table over all that a call reads would often be too large. So a call on many is made of calls on few, where the
//! built-in's declaration allows that.

use smallvec::SmallVec;

use super::pending::FEW_PARTS;
use super::tabulation::holds_finite;
use super::{Attempt, FiniteTracer, Function, is_finite, refused};
use crate::fault::Result;
use crate::library::{Arithmetic, Builtin, Context, Expansion, Operator, Order, Strictness};
use crate::tracer::Tracer;
use crate::value::{Items, Tag, Value};

impl FiniteTracer {
    #[inline]
    pub(super) fn call(&mut self, cx: &mut Context, builtin: &'static Builtin, arguments: &[Value]) -> Attempt<Value> {
        self.call_on_log(cx, builtin, arguments)?.map_or_else(|| self.call_now(cx, builtin, arguments), Ok)
    }

    pub(super) fn call_now(
        &mut self,
        cx: &mut Context,
        builtin: &'static Builtin,
        arguments: &[Value],
    ) -> Attempt<Value> {
        match (builtin.expansion, builtin.operator, arguments) {
            (
                Expansion::Arithmetic(Arithmetic { binary: Some(_), .. }) | Expansion::Extreme(_),
                _,
                [first, rest @ ..],
            ) if rest.len() > 1 => rest.iter().try_fold(*first, |total, &next| self.call(cx, builtin, &[total, next])),
            (Expansion::Equality, _, &[a, b]) if let Some(pairs) = paired_items(cx, a, b) => {
                pairs.into_iter().try_fold(Value::TRUE, |so_far, pair| {
                    let is_equal = self.call(cx, builtin, &pair)?;
                    self.and(cx, so_far, is_equal)
                })
            }
            (Expansion::Product, _, &[a, b]) if let Some(product) = self.product(cx, a, b)? => Ok(product),
            (_, Some(Operator::Flatten), &[tree]) if self.has_scalar_parts(cx, tree)? => {
                Ok((builtin.run)(cx, arguments)?)
            }
            (Expansion::Sort, _, &[comparator, keys, items]) if keys.same(items) => {
                let items = self.as_multiset(cx, items)?;
                self.call_at_once(cx, builtin, &[comparator, items, items])
            }
            (_, _, &[items]) if builtin.order == Order::Ignores => {
                let items = self.as_multiset(cx, items)?;
                self.call_at_once(cx, builtin, &[items])
            }
            (_, Some(Operator::GetIn), &[root, path, ref default @ ..])
                if default.iter().all(|default| default.is_atom())
                    && let Some(keys) = keys_into(cx, root, path) =>
            {
                keys.into_iter().try_fold(root, |holder, key| {
                    let arguments: Items = [holder, key].into_iter().chain(default.iter().copied()).collect();
                    self.call(cx, Operator::Get.builtin(), &arguments)
                })
            }
            (_, Some(Operator::AssocIn), &[root, path, value]) if let Some(keys) = keys_into(cx, root, path) => {
                self.assoc_in(cx, root, &keys, value)
            }
            // A long vector stays one of finite values, however many of its items are set at random.
            (_, Some(Operator::Assoc), &[vector, index, _])
                if is_finite(index) && vector.is_vector() && cx.heap.vector_count(vector) > FEW_PARTS =>
            {
                let result = self.call_at_once(cx, builtin, arguments)?;
                if is_finite(result) { self.unnested(cx, result) } else { Ok(result) }
            }
            _ => self.call_at_once(cx, builtin, arguments),
        }
    }

    /// One table for the call.
    #[inline]
    fn call_at_once(&mut self, cx: &mut Context, builtin: &'static Builtin, arguments: &[Value]) -> Attempt<Value> {
        let is_read = |index: usize| match (builtin.inspects)(arguments, index) {
            Strictness::Lazy => false,
            Strictness::Shallow => arguments[index].is_symbolic(),
            Strictness::Deep => true,
        };
        let name = Value::int(std::ptr::from_ref(builtin).addr() as i64);
        let tabulated =
            self.tabulate(cx, name, arguments, is_read, |tracer, cx, row| call_on_cases(tracer, cx, builtin, row))?;
        if tabulated.is_nested { self.unnested(cx, tabulated.value) } else { Ok(tabulated.value) }
    }

    /// A choice among the cases of `nested`, two at a time. So a random index into n draws has no table over them all.
    fn unnested(&mut self, cx: &mut Context, nested: Value) -> Attempt<Value> {
        let cases = Items::from_slice(self.tables().cases(nested));
        cases[1..].iter().try_fold(cases[0], |others, &case| {
            let test = self.is_case(cx, nested, case)?;
            self.select(cx, test, case, others)
        })
    }

    /// Whether no symbolic value in `tree` can be a sequence.
    fn has_scalar_parts(&mut self, cx: &Context, tree: Value) -> Attempt<bool> {
        let parts = self.tabulator.parts(&cx.heap, tree)?;
        let is_scalar = |&part: &Value| self.tables().cases(part).iter().all(|case| !case.is_sequential());
        Ok(!self.has_parameters() && parts.iter().all(is_scalar))
    }

    /// The product of a concrete vector or matrix and a vector of finite numbers, a term at a time, if they are that.
    fn product(&mut self, cx: &mut Context, a: Value, b: Value) -> Attempt<Option<Value>> {
        let is_number = |item: &Value| self.tables().rows(item).0.iter().all(|case| case.is_number());
        let terms = |row| {
            paired_items(cx, row, b).filter(|pairs| !pairs.is_empty() && pairs.as_flattened().iter().all(is_number))
        };
        let is_vector = terms(a).is_some();
        let rows = if is_vector { Some(Items::from_slice(&[a])) } else { Tracer::items(cx, a, usize::MAX) };
        let Some(rows) = rows.and_then(|rows| rows.into_iter().map(terms).collect::<Option<Vec<_>>>()) else {
            return Ok(None);
        };
        let mut sums = Items::new();
        for row in rows {
            sums.push(row.into_iter().try_fold(Value::float(0.0), |sum, pair| {
                let term = self.call(cx, Operator::Multiply.builtin(), &pair)?;
                self.call(cx, Operator::Add.builtin(), &[sum, term])
            })?);
        }
        Ok(sums.first().map(|&sum| if is_vector { sum } else { cx.heap.vector(&sums) }))
    }

    fn assoc_in(&mut self, cx: &mut Context, holder: Value, keys: &[Value], mut value: Value) -> Attempt<Value> {
        if keys.len() > 1 {
            let inner = self.call(cx, Operator::Get.builtin(), &[holder, keys[0], Value::NIL])?;
            value = self.assoc_in(cx, inner, &keys[1..], value)?;
        }
        self.call(cx, Operator::Assoc.builtin(), &[holder, keys[0], value])
    }

    /// A sequence of finite atoms of one kind, sorted an item at a time. That has far fewer cases than they have orders.
    fn as_multiset(&mut self, cx: &mut Context, sequence: Value) -> Attempt<Value> {
        let Some(items) = Tracer::items(cx, sequence, usize::MAX) else { return Ok(sequence) };
        let mut tags = items.iter().flat_map(|item| self.tables().rows(item).0).map(|case| case.tag());
        let is_of_one_kind = tags.next().is_some_and(|first| first <= Tag::Float && tags.all(|tag| tag == first));
        if !is_of_one_kind || items.iter().filter(|&&item| is_finite(item)).count() < 3 {
            return Ok(sequence);
        }
        items.into_iter().try_fold(Value::EMPTY_LIST, |sorted, item| {
            self.map(cx, Function::Insert, &[sorted, item], |_, cx, row| {
                let mut items: Items = cx.heap.walk(row[0]).collect();
                items.insert(items.partition_point(|&other| cx.heap.order(other, row[1]).is_le()), row[1]);
                Ok(cx.heap.list(&items))
            })
        })
    }
}

/// The keys of a concrete `path` that is not empty, if `root` may hold finite values that the path does not lead to.
fn keys_into(cx: &Context, root: Value, path: Value) -> Option<Items> {
    Tracer::items(cx, path, usize::MAX).filter(|keys| root.is_young() && !keys.is_empty())
}

/// The items of two sequences side by side, if they are equally long.
fn paired_items(cx: &Context, a: Value, b: Value) -> Option<SmallVec<[[Value; 2]; 8]>> {
    let length = |value: Value| value.is_sequential().then(|| cx.heap.length(value)).flatten();
    (length(a)? == length(b)?).then(|| cx.heap.walk(a).zip(cx.heap.walk(b)).map(<[Value; 2]>::from).collect())
}

/// The call in one row. It adds nodes to the graph if it inspects any.
#[inline]
fn call_on_cases(tracer: &mut Tracer, cx: &mut Context, builtin: &'static Builtin, row: &[Value]) -> Result<Value> {
    if tracer.graph.nodes.is_empty() || !cx.heap.is_inspected_by(builtin, row) {
        return (builtin.run)(cx, row);
    }
    if row.iter().any(|&argument| holds_finite(&cx.heap, argument)) {
        return Err(refused());
    }
    let result = tracer.call(cx, builtin, row).ok_or_else(refused)?;
    Ok(tracer.by_entries(cx, result))
}
