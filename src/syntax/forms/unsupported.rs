//! The parts of Clojure that Verger leaves out, each with what to do instead.

use super::{Meaning, Syntax};

macro_rules! unsupported {
    ($([$($name:literal)+] $help:literal)*) => {
        pub const SYNTAX: &[Syntax] = &[$($(
            Syntax { name: $name, shape: "", doc: $help, examples: &[], meaning: Meaning::Unsupported },
        )+)*];
    };
}

unsupported! {
    ["defmacro" "eval" "macroexpand" "macroexpand-1"] "there are no macros and no `eval`; write a function"
    ["defprotocol" "defrecord" "deftype" "reify" "extend-type" "extend-protocol" "defmulti" "defmethod"]
        "use maps and functions, or `defdist` and `defproc` for a distribution or a process"
    ["ref" "dosync" "set!" "binding" "future" "delay"]
        "carry the value through a `loop`, or use an `atom`, or `store` and `retrieve`"
    ["try"] "a fault cannot be caught; to leave early, use (catch tag ...) and (throw tag value)"
    ["with-open" "slurp" "spit"] "read a file with --data NAME=FILE, or with (read-data \"file.csv\")"
    ["new" "." ".." "doto" "proxy"] "there are no Java objects"
}
