//! What the prelude's `infer`, `conditional` and `doquery` ask of the backends.

use super::{Context, Operator, Request, builtins};
use crate::fault::Result;
use crate::value::Value;

/// What an inner inference counts for in the run that asks for it. Its own runs have their own limits.
const STEPS_PER_INFERENCE: u64 = 1000;

fn ask(cx: &mut Context, request: Request, arguments: &[Value]) -> Result<Value> {
    cx.steps += STEPS_PER_INFERENCE;
    cx.server.serve(request, cx, arguments)
}

builtins! {
    /// The answer of `infer`. Without a seed it is nil, unless it is exact.
    Effect "%infer"(cx, query: Value, arguments: Value, options: Value, seed: Value) [operator: Some(Operator::Infer)] {
        ask(cx, Request::Infer, &[query, arguments, options, seed])
    }

    /// The same with no predictions, for which the compiler has found no use.
    Effect "%evidence"(cx, query: Value, arguments: Value, options: Value, seed: Value) [operator: Some(Operator::Evidence)] {
        ask(cx, Request::Evidence, &[query, arguments, options, seed])
    }

    /// The posterior of a query's value.
    Effect "%conditional"(cx, query: Value, arguments: Value, options: Value) [operator: Some(Operator::Conditional)] {
        ask(cx, Request::Conditional, &[query, arguments, options])
    }

    /// Batch `number` of the draws of `doquery`.
    Effect "%draws"(cx, query: Value, arguments: Value, options: Value, seed: Value, number: Value) {
        ask(cx, Request::Draws, &[query, arguments, options, seed, number])
    }

    /// Whether the run is that of an inner query or an agent.
    Effect "%nested?"(cx) { Ok(Value::bool(cx.server.depth() > 0)) }

    /// Whether a call of `f` may draw, observe or predict.
    Effect "%has-effects?"(cx, f: Value) {
        cx.server.serve(Request::HasEffects, cx, &[f])
    }
}
