//! What users stored with an earlier release still opens, and means the same.

use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;

use crate::support::{VERGER, finish, root};

pub fn folder() -> PathBuf {
    root().join("tests/saved/0.1.0")
}

fn output(arguments: &[&str], input: &str) -> String {
    let outcome = finish(Command::new(VERGER).args(arguments).current_dir(folder()), input);
    assert_eq!(outcome.status, Some(0), "{outcome:?}");
    outcome.stdout
}

fn json(call: &str, input: &str) -> Value {
    serde_json::from_str(&output(&Vec::from_iter(call.split(' ')), input)).unwrap()
}

#[track_caller]
fn assert_near(found: &Value, expected: f64, tolerance: f64) {
    assert!((found.as_f64().unwrap() - expected).abs() < tolerance, "{found} for {expected}");
}

#[test]
fn a_program_saved_by_the_repl_runs_and_loads() {
    // Three of the six readings are true.
    let (open, shut) = (0.4 * f64::powi(0.8 * 0.2, 3), 0.6 * f64::powi(0.3 * 0.7, 3));
    let posterior = open / (open + shut);
    let run = json("run model.ppl --backend auto --seed 3 --format json", "");
    for answer in [run, json("repl", ":load model.ppl\n:run --format json\n")] {
        assert_eq!(answer["predictions"].as_array().unwrap().len(), 2);
        assert_near(&answer["predictions"][0]["mean"], posterior, 1e-12);
        assert_near(&answer["predictions"][1]["mean"], 0.1 + 0.4 * posterior, 1e-12);
    }
    let die = json("run model.ppl --query die --only result --format json", "");
    assert_near(&die["predictions"][0]["mean"], 3.5, 1e-12);
}

#[test]
fn sampled_episodes_are_learnt_from() {
    // The dear brand is picked 7 times in 24.
    let fit = json("learn shop.ppl --episodes episodes.csv --l2 0 --format json", "");
    assert_eq!(fit["episodes"], 24);
    assert_near(&fit["weights"][":price"], f64::ln(7.0 / 17.0), 1e-6);
}

#[test]
fn a_fit_gives_its_policy() {
    let weight = -0.8698239620433885;
    let policy = json("policy shop.ppl --weights fit.json --format json", "");
    assert_near(&policy["expected_features"][":price"], 1.0 / (1.0 + f64::exp(-weight)), 1e-12);
}

#[test]
fn a_simulation_is_data_for_its_model() {
    let rows = [
        (false, 18.01903913599596),
        (false, 15.956569172619911),
        (true, 13.202885602628031),
        (true, 18.567313712193158),
        (true, 14.091239161292732),
        (true, 18.80336688644158),
    ];
    let filtered = rows.iter().fold(0.0, |before: f64, &(light, heat)| {
        let likelihood = |lit: f64, mean: f64| {
            let error: f64 = (heat - mean) / 3.0;
            (if light { lit } else { 1.0 - lit }) * f64::exp(-0.5 * error * error)
        };
        let prior = 0.3 + 0.5 * before;
        let open = prior * likelihood(0.9, 15.0);
        open / (open + (1.0 - prior) * likelihood(0.2, 20.0))
    });
    let answer = json("run door.ppl --data rows=simulation.csv --only :open --format json", "");
    assert_near(&answer["predictions"][5]["mean"], filtered, 1e-12);
    let rooms = output(&["eval", "(map (comp str :room) rows)", "--data", "rows=simulation.csv"], "");
    assert_eq!(rooms, "(\":stuffy\" \":stuffy\" \":airy\" \":airy\" \":airy\" \":airy\")\n");
}

#[test]
fn draws_are_data() {
    let totals = "(mapv (fn [column] (reduce + (map column draws))) [:.chain :.draw :open :draught])";
    assert_eq!(output(&["eval", totals, "--data", "draws=draws.csv"], ""), "[20 210 5 8]\n");
}
