//! How macros and the prelude raise a fault.

use super::builtins;
use super::printing::plain_text;
use crate::fault::Fault;
use crate::value::Value;

builtins! {
    /// Fails with a message made of the parts.
    Effect "%fail"(cx, parts: &[Value]) { Err(Fault::new(plain_text(cx, parts)?)) }

    /// Fails because a `case` has no clause for `value`.
    Effect "%no-case"(cx, value: Value) {
        let fault = Fault::new(format!("no clause matches {}", cx.heap.describe(value)));
        Err(fault.about(cx.heap.sketch(value)).help("add a last form as the default"))
    }
}
