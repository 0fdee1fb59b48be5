//! The store that is private to a run.

use super::associative::{assoc_in, get_in};
use super::printing::plain_text;
use super::text::symbol_called;
use super::{Context, Role, Strictness, builtins};
use crate::value::{Heap, Value};

/// The store's key for the count of `gensym`. No program can write it.
pub const GENSYM_COUNT: Value = Value::raw(0);

/// `store` as a query starts with it: empty, but that `gensym` goes on from where the top level left off.
pub fn emptied_store(heap: &mut Heap, store: Value) -> Value {
    heap.lookup(store, GENSYM_COUNT).map_or(Value::EMPTY_MAP, |count| heap.map(&[GENSYM_COUNT, count]))
}

/// The number that the run's next `gensym` would have.
pub fn next_gensym(cx: &mut Context) -> i64 {
    cx.heap.lookup(cx.state.store, GENSYM_COUNT).and_then(Value::as_int).unwrap_or(0) + 1
}

/// Takes that number.
pub fn count_gensym(cx: &mut Context) -> i64 {
    let count = next_gensym(cx);
    cx.state.store = cx.heap.map_insert(cx.state.store, GENSYM_COUNT, Value::int(count));
    count
}

builtins! {
    /// Puts the last argument in this run's store, under the path of keys before it, and gives it.
    #[example("(do (store :seen :door 2) (retrieve :seen))" => "{:door 2}")]
    Writes "store"(cx, key: Value, value: Value, more: &[Value]) [
        role: Some(Role::HasState),
        inspects: |arguments, index| if index + 1 == arguments.len() { Strictness::Lazy } else { Strictness::Deep }
    ] {
        let mut path: crate::value::Items = [key, value].into_iter().chain(more.iter().copied()).collect();
        let value = path.pop().unwrap_or(value);
        cx.state.store = assoc_in(cx, cx.state.store, &path, value)?;
        Ok(value)
    }

    /// What this run has stored under a path of keys, or nil.
    #[example("(retrieve :never-stored)" => "nil")]
    Effect "retrieve"(cx, keys: &[Value]) [role: Some(Role::HasState)] {
        if keys.is_empty() {
            return Ok(cx.heap.remove(cx.state.store, GENSYM_COUNT));
        }
        get_in(cx, cx.state.store, keys).map(Option::unwrap_or_default)
    }

    /// A symbol that no other call gives, in this run, in those that it is inside, or in its other inner queries.
    #[example("(= (gensym) (gensym))" => "false")]
    Effect "gensym"(cx, prefix: Option<Value>) {
        let prefix = prefix.map_or(Ok("G__".into()), |prefix| plain_text(cx, &[prefix]))?;
        let count = count_gensym(cx);
        // The mark keeps it apart from the program's own symbols, and prefix "a" at 11 from prefix "a1" at 1.
        let suffix = cx.server.gensym_suffix();
        Ok(Value::symbol(symbol_called(cx, &format!("{prefix}#{count}{suffix}"))))
    }
}
