//! What the prelude's `infer`, `conditional` and `doquery` ask of the backends.

use super::{Request, builtins};
use crate::value::Value;

builtins! {
    /// The answer of `infer`. Without a seed it is nil, unless it is exact.
    Effect "%infer"(cx, query: Value, arguments: Value, options: Value, seed: Value) {
        cx.server.serve(Request::Infer, cx, &[query, arguments, options, seed])
    }

    /// The posterior of a query's value.
    Effect "%conditional"(cx, query: Value, arguments: Value, options: Value) {
        cx.server.serve(Request::Conditional, cx, &[query, arguments, options])
    }

    /// Batch `number` of the draws of `doquery`.
    Effect "%draws"(cx, query: Value, arguments: Value, options: Value, seed: Value, number: Value) {
        cx.server.serve(Request::Draws, cx, &[query, arguments, options, seed, number])
    }

    /// Whether a call of `f` may draw, observe or predict.
    Effect "%has-effects?"(cx, f: Value) {
        cx.server.serve(Request::HasEffects, cx, &[f])
    }
}
