//! Regular expressions match as Java's do, or are refused.

use verger::{Datum, Options, Result, Session, Source, read_datum};

fn outcomes(arguments: &[Datum]) -> Result<Datum> {
    let mut session = Session::new(Options::default());
    let definition = "(defn outcomes [source text replacement]
                        (let [pattern (re-pattern source)]
                          [(vec (re-seq pattern text))
                           (re-matches pattern text)
                           (clojure.string/split text pattern)
                           (clojure.string/replace text pattern replacement)]))";
    session.load(&Source::new("outcomes.ppl", definition))?;
    session.call("outcomes", arguments)
}

#[test]
fn matches_splits_and_replacements_are_javas() {
    let cases = read_datum(&Source::new("patterns.edn", include_str!("../cases/patterns.edn"))).unwrap();
    for case in cases.as_slice().unwrap() {
        let (arguments, expected) = case.as_slice().unwrap().split_at(3);
        assert_eq!(outcomes(arguments).unwrap().as_slice().unwrap(), expected, "{case}");
    }
}

#[test]
fn what_could_differ_from_java_is_refused() {
    for (pattern, text, replacement, mention) in [
        ("(ab)*+a", "aba", "", "possessive"),
        ("(?>a)", "a", "", "atomic"),
        ("a(?=b)", "ab", "", "look-around"),
        (r"(a)\1", "aa", "", "back-reference"),
        ("[[:alpha:]]", "a", "", "class inside a class"),
        ("[a-z&&b]", "a", "", "class inside a class"),
        (r"\p{L}", "a", "", r"`\p{L}`"),
        ("(?iu)é", "É", "", "flag `u`"),
        ("(a*)*", "aa", "", "may be empty"),
        ("((a)){2,}|a", "aca", "", "(?:...)"),
        (r"(?:(\w)+,)+", "ab,cd,", "", "(?:...)"),
        (r"\bé", "é", "", "beyond ASCII"),
        ("a$\n", "a\n", "", "ends in a line break"),
        ("a{,2}", "a", "", "no count"),
        ("(a", "a", "", "not closed"),
        ("a", "a", "$1", "names no group"),
        ("a", "a", "$", "names no group"),
        ("a", "a", "\\", "ends in a backslash"),
        (&"(".repeat(100_000), "", "", "nests more than"),
        ("(a{1000}){1000}", "", "", "cannot be compiled"),
    ] {
        let fault = outcomes(&[pattern, text, replacement].map(Datum::from)).expect_err(pattern);
        assert!(fault.message.contains(mention), "{pattern:.20}: {}", fault.message);
    }
}
