//! What the reader accepts and refuses, and the shapes that the resolver gives. Meanings are tested by running them.

use proptest::prelude::*;

use super::ir::{ExprKind, Variable};
use super::*;
use crate::fault::FaultKind;

fn read(text: &str) -> Result<Datum> {
    read_datum(&Source::new("test", text))
}

fn resolve(text: &str) -> Result<Vec<Arc<ir::Lambda>>> {
    statements(&Source::new("test", text), &mut Arc::default(), None)?.iter().map(Statement::thunk).collect()
}

#[test]
fn reads_each_kind_of_literal() {
    for (text, printed) in [
        ("[1. -2.5 1e3 +4 .5 1.5M 6/8 -4/2 0x1F 2r101 010 7N]", "[1.0 -2.5 1000.0 4 0.5 1.5 3/4 -2 31 5 8 7]"),
        ("[-9223372036854775808 9223372036854775808]", "[-9223372036854775808 9223372036854775808N]"),
        ("[##Inf ##-Inf ##NaN nil true]", "[##Inf ##-Inf ##NaN nil true]"),
        (r"[\a \space \( \\ \u03c3 \u \,]", r"[\a \space \( \\ \σ \u \,]"),
        (r#"["a\"\n\ud83c\udf1e\u00e9" #"\d+\"" ";)"]"#, r#"["a\"\n🌞é" (re-pattern "\\d+\\\"") ";)"]"#),
        ("[x' |L| σ - + a/b / ::k :a/b inf NaN]", "[x' |L| σ - + a/b / :user/k :a/b inf NaN]"),
        ("[1 #_ #_ 2 3 4, ^:hint 5 '#_a b #?(:cljs 1 :clj 2) #inst \"2020\"]", "[1 4 5 (quote b) 2 \"2020\"]"),
        ("#(+ % %3 %&)", "(fn [%1 %2 %3 & %&] (+ %1 %3 %&))"),
        ("\u{feff}#!/usr/bin/env verger\r\n[1\u{a0}\"a\r\nb\" ; (\r 2]", "[1 \"a\\nb\" 2]"),
    ] {
        assert_eq!(read(text).unwrap().to_string(), printed);
    }
}

#[test]
fn a_fault_points_at_its_place() {
    for (text, place, mention) in [
        ("(a\n (b)", "1:1", "never closed"),
        ("(a [b)", "1:6", "expected `]`"),
        ("a)", "1:2", "closes nothing"),
        ("(σ \"b)", "1:4", "string"),
        ("[1 2.3.4]", "1:4", "not a number"),
        ("1/0", "1:1", "zero"),
        ("08", "1:1", "not a number"),
        ("{:a 1 :b}", "1:7", "no value"),
        ("{:a 1 :a 2}", "1:7", "twice"),
        ("#(map #(+ % 1) %)", "1:7", "inside another"),
        ("#(%99999999999)", "1:3", "%20"),
        ("\"C:\\data\"", "1:1", "\\d"),
        ("(let [x 1 y] x)", "1:11", "pair"),
        ("(let [1 2] 3)", "1:7", "name"),
        ("(loop [n 1] (inc (recur n)))", "1:18", "last thing"),
        ("(loop [n 1] (recur))", "1:13", "needs 1 value"),
        ("(loop [n 1] (doseq [x []] (recur 1)))", "1:27", "last thing"),
        ("(if 1 2 3 4)", "1:11", "two branches"),
        ("(case 1 1 :a (2 1) :b)", "1:17", "twice"),
        ("(fn ([x] 1) ([y] 2))", "1:14", "already"),
        ("(defn f [] (def x 1))", "1:13", "top level"),
        ("(defmacro m [x] x)", "1:2", "does not support `defmacro`"),
        ("(defdist d [] (sampel* [this] 1))", "1:16", "no method"),
        ("(require '[incanter.stats :as s]) (s/sd [1])", "1:36", "incanter.stats"),
    ] {
        let fault = resolve(text).unwrap_err().to_string();
        assert!(fault.starts_with(&format!("test:{place}:")) && fault.contains(mention), "{text}: {fault}");
    }
}

#[test]
fn a_text_is_incomplete_only_if_more_could_mend_it() {
    for text in ["(a", "\"a", "'", "a #_", "^:hint", "\\", "(a ; )", "#{1 \\}"] {
        assert_eq!(resolve(text).unwrap_err().kind, FaultKind::Incomplete, "{text}");
    }
    for text in ["(a]", "a)", "(')", "{1}"] {
        assert_eq!(resolve(text).unwrap_err().kind, FaultKind::Program, "{text}");
    }
}

#[test]
fn nesting_is_limited_and_length_is_not() {
    let nested = |depth| format!("{}{}", "[".repeat(depth), "]".repeat(depth));
    assert_eq!(read(&nested(1000)).unwrap().to_string(), nested(1000));
    for text in [nested(1001), "(".repeat(200_000), format!("{}a", "'".repeat(200_000)), "#_".repeat(200_000)] {
        assert_eq!(resolve(&text).unwrap_err().kind, FaultKind::Limit);
    }
    for (head, repeated, end) in [
        ("(cond", " a 1", ")"),
        ("(-> 1", " inc", ")"),
        ("(or", " a", ")"),
        ("(let [a 0", " a (inc a)", "] a)"),
        ("[", " 1.5", "]"),
    ] {
        assert_eq!(resolve(&format!("{head}{}{end}", repeated.repeat(50_000))).unwrap().len(), 1);
    }
}

#[test]
fn a_function_captures_only_what_it_uses() {
    let thunks = resolve("(fn [a b c] (fn [] (fn [] [c c])))").unwrap();
    let middle = thunks[0].as_function().unwrap().as_function().unwrap();
    assert_eq!(middle.captures, [Variable::Local(2)]);
    assert_eq!(middle.as_function().unwrap().captures, [Variable::Captured(0)]);
}

#[test]
fn a_definition_shadows_a_macro_from_there_on() {
    let thunks = resolve("(time 1) (defn time [x] x) (time 1) (clojure.core/time 1) (let [when 1] (when))").unwrap();
    let is_call = |index: usize| matches!(thunks[index].arities[0].body.kind, ExprKind::Call(..));
    assert_eq!([is_call(0), is_call(2), is_call(3)], [false, true, false]);
}

proptest! {
    #[test]
    fn no_text_causes_a_panic(text in r#"([()\[\]{}"\\#'`~@^%&;:/ \n1σ_?!.]|let|fn|for|def|case|defdist|loop|:as|:keys){0,30}"#) {
        if let Err(fault) = resolve(&text) {
            prop_assert!(fault.render(false).contains("test:"));
        }
    }

    #[test]
    fn printed_strings_and_numbers_read_back(text: String, letter: char, double: f64, integer: i64) {
        let datum = Datum::vector([text.as_str().into(), Datum::Char(letter), double.into(), integer.into()]);
        prop_assert_eq!(read(&datum.to_string()).unwrap(), datum);
    }
}
