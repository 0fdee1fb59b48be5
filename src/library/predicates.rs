//! Questions about a value's kind.

use super::{Expansion, Operator, builtins, inspects};
use crate::value::{Tag, Value};

fn is_function(value: Value) -> bool {
    value.is(Tag::Closure) || value.is(Tag::Builtin)
}

builtins! {
    /// Whether `x` is nil.
    #[example("(nil? false)" => "false")]
    Total "nil?"(_, x: Value) [
        operator: Some(Operator::IsNil), inspects: inspects::SURFACES, expansion: Expansion::KindTest
    ] {
        Ok(Value::bool(x.is_nil()))
    }

    /// Whether `x` is anything but nil. It is the test for a missing reading, which may be false.
    #[example("(some? false)" => "true")]
    Total "some?"(_, x: Value) [inspects: inspects::SURFACES, expansion: Expansion::KindTest] {
        Ok(Value::bool(!x.is_nil()))
    }

    /// Whether `x` is nil or false.
    #[example("(not 0)" => "false")]
    Total "not"(cx, x: Value) [operator: Some(Operator::Not), inspects: inspects::SURFACES] {
        cx.heap.truth(x).map(|truth| Value::bool(!truth))
    }

    /// False for nil and false, and true for all else.
    #[example("(boolean [])" => "true")]
    Total "boolean"(cx, x: Value) { cx.heap.truth(x).map(Value::bool) }

    /// Whether `x` is true itself.
    #[example("(true? 1)" => "false")]
    Total "true?"(cx, x: Value) { cx.heap.truth(x).map(|_| Value::bool(x.same(Value::TRUE))) }

    /// Whether `x` is false itself.
    #[example("(false? nil)" => "false")]
    Total "false?"(cx, x: Value) { cx.heap.truth(x).map(|_| Value::bool(x.same(Value::FALSE))) }

    /// Whether `x` is true or false.
    #[example("(boolean? nil)" => "false")]
    Total "boolean?"(_, x: Value) [inspects: inspects::SURFACES, expansion: Expansion::KindTest] {
        Ok(Value::bool(x.is(Tag::Bool)))
    }

    /// Whether `x` is a string.
    #[example("(string? :a)" => "false")]
    Total "string?"(_, x: Value) [inspects: inspects::SURFACES, expansion: Expansion::KindTest] {
        Ok(Value::bool(x.is(Tag::Str)))
    }

    /// Whether `x` is a character.
    #[example("(char? \\a)" => "true")]
    Total "char?"(_, x: Value) [inspects: inspects::SURFACES, expansion: Expansion::KindTest] {
        Ok(Value::bool(x.is(Tag::Char)))
    }

    /// Whether `x` is a keyword.
    #[example("(keyword? :a)" => "true")]
    Total "keyword?"(_, x: Value) [inspects: inspects::SURFACES, expansion: Expansion::KindTest] {
        Ok(Value::bool(x.is(Tag::Keyword)))
    }

    /// Whether `x` is a symbol.
    #[example("(symbol? 'a)" => "true")]
    Total "symbol?"(_, x: Value) [inspects: inspects::SURFACES, expansion: Expansion::KindTest] {
        Ok(Value::bool(x.is(Tag::Symbol)))
    }

    /// Whether `x` is a function.
    #[example("[(fn? inc) (fn? :a)]" => "[true false]")]
    Total "fn?"(_, x: Value) [inspects: inspects::SURFACES, expansion: Expansion::KindTest] {
        Ok(Value::bool(is_function(x)))
    }

    /// Whether `x` can be called, as keywords, maps, sets and vectors can.
    #[example("(ifn? :a)" => "true")]
    Total "ifn?"(_, x: Value) {
        Ok(Value::bool(is_function(x) || x.as_name().is_some() || x.is_vector() || x.is_map() || x.is_set()))
    }

    /// Whether `x` is a vector.
    #[example("(vector? '(1))" => "false")]
    Total "vector?"(_, x: Value) [inspects: inspects::SURFACES, expansion: Expansion::KindTest] {
        Ok(Value::bool(x.is_vector()))
    }

    /// Whether `x` is a list or another sequence.
    #[example("(seq? (map inc [1]))" => "true")]
    Total "seq?"(_, x: Value) [inspects: inspects::SURFACES, expansion: Expansion::KindTest] {
        Ok(Value::bool(x.is_seq()))
    }

    /// Whether `x` is a vector or a sequence.
    #[example("(sequential? [1])" => "true")]
    Total "sequential?"(_, x: Value) [inspects: inspects::SURFACES, expansion: Expansion::KindTest] {
        Ok(Value::bool(x.is_sequential()))
    }

    /// Whether `x` is a map.
    #[example("(map? {})" => "true")]
    Total "map?"(_, x: Value) [inspects: inspects::SURFACES, expansion: Expansion::KindTest] {
        Ok(Value::bool(x.is_map()))
    }

    /// Whether `x` is a set.
    #[example("(set? #{})" => "true")]
    Total "set?"(_, x: Value) [inspects: inspects::SURFACES, expansion: Expansion::KindTest] {
        Ok(Value::bool(x.is_set()))
    }

    /// Whether `x` is a map or a vector.
    #[example("(associative? [1])" => "true")]
    Total "associative?"(_, x: Value) { Ok(Value::bool(x.is_map() || x.is_vector())) }

    /// Whether `x` is a vector, sequence, map or set.
    #[example("(coll? \"a\")" => "false")]
    Total "coll?"(_, x: Value) [inspects: inspects::SURFACES, expansion: Expansion::KindTest] {
        Ok(Value::bool(x.is_sequential() || x.is_map() || x.is_set()))
    }
}
