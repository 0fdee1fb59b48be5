//! Changes to whole values of a checkpoint, which leave it JSON.

use serde_json::Value;
use verger::rand::rngs::SmallRng;
use verger::rand::seq::IndexedRandom;
use verger::rand::{RngExt, SeedableRng};

const AWKWARD: &str = r###"[null, true, 0, 1, 2, 7, -1, 0.5, -1e308, 1e308, 4294967295, 9223372036854775807,
    18446744073709551615, "", ":k", "##NaN", "##-Inf", [], {}, [[]], [0.5, 0.5]]"###;

/// The text with one value changed, or None to leave the change to libFuzzer.
pub fn mutate(text: &str, seed: u32) -> Option<String> {
    let (mut whole, rng) = (serde_json::from_str::<Value>(text).ok()?, &mut SmallRng::seed_from_u64(seed.into()));
    let mut pointers = Vec::new();
    list_pointers(&whole, String::new(), &mut pointers);
    let other = whole.pointer(pointers.choose(rng)?)?.clone();
    let awkward = serde_json::from_str::<Vec<Value>>(AWKWARD).ok()?.choose(rng)?.clone();
    match (rng.random_range(0..8), whole.pointer_mut(pointers.choose(rng)?)?) {
        (0, _) => return None,
        (1, Value::Array(items)) => items.extend(items.choose(rng).cloned()),
        (2, Value::Array(items)) if !items.is_empty() => drop(items.remove(rng.random_range(0..items.len()))),
        (2, Value::Object(entries)) => entries.retain(|_, _| rng.random_bool(0.8)),
        (3..=5, old) => *old = other,
        (_, old) => *old = awkward,
    }
    Some(whole.to_string())
}

/// The JSON pointers of `value`, which is at `pointer`, and of all its parts.
fn list_pointers(value: &Value, pointer: String, pointers: &mut Vec<String>) {
    let mut descend = |key: String, part| list_pointers(part, format!("{pointer}/{key}"), pointers);
    match value {
        Value::Array(items) => items.iter().enumerate().for_each(|(index, item)| descend(index.to_string(), item)),
        Value::Object(entries) => {
            entries.iter().for_each(|(key, part)| descend(key.replace('~', "~0").replace('/', "~1"), part))
        }
        _ => {}
    }
    pointers.push(pointer);
}
