//! What an inner query hands to the run outside it: its warnings and its `mem` tables.

use verger::Backend;

use super::{compile, infer, named, on};
use crate::support::verger;

/// No run from the prior comes near the evidence, and a chain cannot cross between the two peaks.
const HARD: &str = "(defquery hard [] (let [x (sample (normal 0 1))] (observe (normal (* x x) 0.01) 25) x))";
const EASY: &str = "(defquery easy [] (let [x (sample (normal 0 1))] (observe (normal x 1) 1) x))";

fn warnings(query: &str, body: &str) -> String {
    let options = verger::Options { samples: Some(3), ..on(Backend::Importance) };
    let answer = infer(&compile(&format!("{query} (defquery outer [] {body})")), &options);
    verger::Wording::CommandLine.sentences(&answer.warnings).join("\n")
}

#[test]
fn an_answer_has_the_warnings_of_the_inner_answers_that_it_rests_on() {
    for (body, expected) in [
        ("(sample ((conditional Q :importance)))", "in `conditional`, the weights have collapsed"),
        ("(sample ((conditional Q :mh :chains 8 :samples 8000)))", "in `conditional`, the chains"),
        (
            "(mean (first (:result (:predictions (infer Q [] {:backend :smc :particles 500})))))",
            "in `infer`, the weights",
        ),
        ("(:result (nth (doquery :importance Q []) 1000))", "`doquery`, the weights have collapsed"),
        ("(:result (nth (doquery :smc Q [] :number-of-particles 500) 3000))", "`doquery`, the weights have collapsed"),
    ] {
        let heard = warnings(HARD, &body.replace('Q', "hard"));
        assert!(heard.contains(expected) && !heard.contains("--"), "{body}: {heard}");
        assert_eq!(warnings(EASY, &body.replace('Q', "easy")), "", "{body}");
    }
}

#[test]
fn inner_evidence_alone_is_unbiased_and_has_no_warning() {
    let query = "(defquery hard [] (observe (normal (sample (normal 0 1)) 0.01) 5))";
    let heard = warnings(query, "(:log-evidence (infer hard [] {:backend :importance :samples 500}))");
    assert_eq!(heard, "");
}

#[test]
fn a_script_prints_the_warnings_of_its_inferences() {
    let outcome =
        verger(&["eval", &format!("{HARD} (:exact (infer hard [] {{:backend :importance}}))"), "--seed", "1"]);
    assert_eq!((outcome.status, outcome.stdout.as_str()), (Some(0), "false\n"));
    assert!(outcome.stderr.starts_with("warning: in `infer`, the weights have collapsed"), "{}", outcome.stderr);
}

#[test]
fn a_mem_function_leaves_an_inner_query_with_its_table() {
    let model = compile(
        "(defquery inner []
           (let [wet (mem (fn [day] (sample (flip 0.5))))]
             (condition (or (wet 1) (wet 2)))
             (wet 2)
             wet))
         (defquery outer []
           (let [posterior ((conditional inner)), one (sample posterior), other (sample posterior)]
             (predict :first (one 1))
             (predict :both (and (one 1) (one 2)))
             (predict :apart (and (one 2) (other 2)))))",
    );
    let answer = infer(&model, &on(Backend::Marginal));
    for (name, expected) in [(":first", 2.0 / 3.0), (":both", 1.0 / 3.0), (":apart", 4.0 / 9.0)] {
        assert!((named(&answer, name).mean.unwrap() - expected).abs() < 1e-12, "{name}");
    }
}
