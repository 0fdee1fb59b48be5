//! What comes from outside a program: files, and the functions of a host.

use super::{Request, builtins};
use crate::value::{Tag, Value};

builtins! {
    /// The data in a CSV, TSV, JSON, JSON Lines, EDN, BIF or PDDL file, as `--data` reads it.
    #[example("(count (read-data \"programs/data/office-3.csv\"))" => "26")]
    Effect "read-data"(cx, path: Value) {
        if !path.is(Tag::Str) {
            return Err(cx.heap.wrong("the path of a file, as a string", path));
        }
        cx.server.serve(Request::ReadData, cx, &[path])
    }

    /// Calls the host's function whose number is the first argument.
    Effect "%host"(cx, arguments: &[Value]) {
        super::gather::all_forced(cx, arguments)?;
        cx.server.serve(Request::Host, cx, arguments)
    }
}
