//! The evidence of inner queries whose calls differ only in their doubles, from one tape for them all.
//!
//! Whether a call takes a tape depends on that call alone, and never on those before it, so threads do not change a bit.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rustc_hash::FxHashMap;

use super::lineage::Lineage;
use super::server::RequestServer;
use crate::dist;
use crate::fault::Result;
use crate::infer::Evidence;
use crate::library::Context;
use crate::options::Options;
use crate::value::{Heap, PackedValue, Tag, Value};

/// The share of the limit on memory that tapes may take.
const SHARE_OF_MEMORY: usize = 8;
/// A call with more cells than this, beside those of constants, has no tape.
const MOST_CELLS: usize = 1 << 18;

#[derive(Default)]
pub struct Tapes(Mutex<Known>);

#[derive(Default)]
struct Known {
    /// By the call without its doubles. None for one that cannot be traced.
    by_shape: FxHashMap<PackedValue, Option<Arc<Evidence>>>,
    bytes: usize,
}

impl Tapes {
    fn known(&self) -> MutexGuard<'_, Known> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn remember(&self, shape: PackedValue, evidence: Option<Arc<Evidence>>, options: &Options) {
        let mut known = self.known();
        if known.bytes > options.limits.max_memory / SHARE_OF_MEMORY {
            *known = Known::default();
        }
        known.bytes += shape.size() * Value::BYTES + evidence.as_ref().map_or(0, |evidence| evidence.bytes());
        known.by_shape.insert(shape, evidence);
    }
}

/// What a tape has made of a call.
pub enum Taped {
    Evidence(f64),
    Nothing,
    /// The call could not be traced. Unless its doubles are to blame, this shape of it should be given up.
    Untraced(PackedValue),
}

impl RequestServer<'_> {
    pub fn taped(&self, cx: &mut Context, call: &PackedValue, lineage: &Lineage, options: &Options) -> Result<Taped> {
        let (whole, mut doubles) = (cx.heap.unpack(call), Vec::new());
        let shape = without_doubles(&mut cx.heap, whole, &mut doubles, &mut { MOST_CELLS });
        let Some(shape) = shape.filter(|_| !doubles.is_empty()).map(|shape| cx.heap.pack(shape)) else {
            return Ok(Taped::Nothing);
        };
        let tapes = &self.execution.tapes;
        let known = tapes.known().by_shape.get(&shape).cloned();
        let evidence = match known {
            Some(known) => known,
            None => {
                let traced = self.with_inner_job(&shape, lineage, options, |job| Evidence::trace(job, &doubles))?;
                let Some(evidence) = traced.filter(|_| !lineage.is_used()).map(Arc::new) else {
                    return Ok(Taped::Untraced(shape));
                };
                tapes.remember(shape, Some(evidence.clone()), options);
                Some(evidence)
            }
        };
        Ok(evidence.and_then(|evidence| evidence.at(cx, &doubles)).map_or(Taped::Nothing, Taped::Evidence))
    }

    pub fn give_up_tape(&self, shape: PackedValue, options: &Options) {
        self.execution.tapes.remember(shape, None, options);
    }
}

/// `value` with a symbolic value in place of each double that is no part of a constant, which it adds to `doubles`.
fn without_doubles(heap: &mut Heap, value: Value, doubles: &mut Vec<f64>, left: &mut usize) -> Option<Value> {
    use Tag::*;
    match value.tag() {
        Float => {
            doubles.push(value.as_float()?);
            return Some(Value::symbolic(doubles.len() as u32 - 1));
        }
        _ if !value.is_compound() || value.is_constant() => return Some(value),
        // What it has worked out from its parameters would be left behind.
        Dist if dist::family_of(value).scalar().is_none() => return None,
        Vector | BigVector | List | View | Cons | Map | BigMap | Node | Closure | Record | Dist => {}
        _ => return Some(value),
    }
    *left = left.checked_sub(value.width())?;
    let mut cells = heap.live_cells(value);
    let is_key = |place: usize| value.is(Map) && place.is_multiple_of(2);
    for (_, cell) in cells.iter_mut().enumerate().filter(|(place, _)| !is_key(*place)) {
        *cell = stacker::maybe_grow(64 << 10, 4 << 20, || without_doubles(heap, *cell, doubles, left))?;
    }
    Some(heap.rebuilt(value, &cells))
}
