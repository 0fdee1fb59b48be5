//! Each shortcut of the compiler and the machine runs where it should, can be turned off, and changes no answer.

use verger::{Backend, Options, Shortcut};

use super::{compile, infer, named, on};

const HELPERS: &str = "(defn roll [] (sample (uniform-discrete 1 7)))
                       (defn sense [is-even] (doseq [_ (range 2)] (observe (flip (if is-even 0.5 0.25)) true)))";

/// Each with a body that it applies to, and the mean of that.
const CASES: [(Shortcut, &str, f64); 7] = [
    (Shortcut::Inlining, "(roll)", 3.5),
    (Shortcut::Fusion, "(reduce + (repeatedly 3 roll))", 10.5),
    (Shortcut::LookUps, "(let [die (nth [{:pips 1} {:pips 3}] (mod (roll) 2))] (* (:pips die) (:pips die)))", 5.0),
    (Shortcut::Pluck, "(apply + (map :pips (take (roll) (repeat 6 {:pips 2}))))", 7.0),
    (Shortcut::Constants, "(* (sqrt 4) (roll))", 7.0),
    (Shortcut::FastOps, "(inc (roll))", 4.5),
    // An even face is four times as likely to be sensed so as an odd one.
    (Shortcut::Memo, "(let [face (roll)] (sense (even? face)) face)", (4.0 * 12.0 + 9.0) / 15.0),
];

/// The shortcuts that did some work, on the way to the right answer.
fn shortcuts_used(body: &str, mean: f64, disabled: Vec<Shortcut>) -> Vec<Shortcut> {
    let model = compile(&format!("{HELPERS} (defquery game [] (predict :x {body}))"));
    let answer = infer(&model, &Options { disabled, ..on(Backend::Marginal) });
    let found = named(&answer, ":x").mean.unwrap();
    assert!(answer.exact && (found - mean).abs() < 1e-12, "{body}: {found} for {mean}");
    answer.shortcuts
}

#[test]
fn each_runs_unless_it_is_disabled() {
    for (shortcut, body, mean) in CASES {
        assert!(shortcuts_used(body, mean, vec![]).contains(&shortcut), "{shortcut:?}");
        assert!(!shortcuts_used(body, mean, vec![shortcut]).contains(&shortcut), "{shortcut:?}");
    }
}

#[test]
fn none_is_listed_where_it_has_nothing_to_do() {
    let used = shortcuts_used("(roll)", 3.5, vec![]);
    for idle in [Shortcut::Fusion, Shortcut::LookUps, Shortcut::Pluck, Shortcut::Memo] {
        assert!(!used.contains(&idle), "{idle:?}");
    }
}

#[test]
fn those_that_need_inlining_go_off_with_it() {
    for (_, body, mean) in CASES {
        let used = shortcuts_used(body, mean, vec![Shortcut::Inlining]);
        for part in [Shortcut::Inlining, Shortcut::Fusion, Shortcut::LookUps, Shortcut::Pluck] {
            assert!(!used.contains(&part), "{part:?} in {body}");
        }
    }
}

#[test]
fn a_uniform_draw_that_is_only_compared_is_a_flip() {
    let tests = [("(< (rand) 0.3)", 0.3), ("(>= (rand) 0.3)", 0.7), ("(> 1/4 (rand))", 0.25), ("(<= 2 (rand))", 0.0)];
    for (test, chance) in tests {
        shortcuts_used(&format!("(if {test} 1 0)"), chance, Vec::new());
    }
    shortcuts_used("(let [rand (fn [] 0.5)] (if (< (rand) 0.3) 1 0))", 0.0, Vec::new());
}

#[test]
fn a_default_in_a_loop_sees_the_names_of_an_earlier_pattern() {
    shortcuts_used("(let [a 99] (loop [[a] [1], {:keys [b] :or {b a}} {}, c b] c))", 1.0, Vec::new());
}
