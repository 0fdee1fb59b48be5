//! The programs about decisions find what they should, and `docs/decision-studies.md` gives their figures.

use serde_json::Value;
use verger::{Datum, Source};

use crate::command_line::assert_near;
use crate::support::{root, verger};

fn output(line: &str) -> String {
    let outcome = verger(&format!("{line} --seed 1").split_whitespace().collect::<Vec<_>>());
    assert_eq!(outcome.status, Some(0), "{}", outcome.stderr);
    outcome.stdout
}

fn json(line: &str) -> Value {
    serde_json::from_str(&output(&format!("{line} --format json"))).unwrap()
}

/// The value of a program as a script.
fn program(name: &str, flags: &str) -> Datum {
    let printed = output(&format!("eval --file programs/{name}.ppl {flags}"));
    verger::read_datum(&Source::new("output", printed)).unwrap()
}

/// The number under a path of keywords and indices.
fn at(value: &Datum, path: &str) -> f64 {
    let step = |value: &Datum, key: &str| match key.parse::<usize>() {
        Ok(index) => value.as_slice().unwrap()[index].clone(),
        Err(_) => value.get(&Datum::keyword(key)).unwrap().clone(),
    };
    path.split(' ').fold(value.clone(), |value, key| step(&value, key)).as_f64().unwrap()
}

/// Checks the row called `name` in the section whose heading starts with `heading`. Each figure may be off by its
/// rounding, and by `slack`.
#[track_caller]
fn assert_shown(heading: &str, name: &str, figures: &[f64], slack: f64) {
    let page = std::fs::read_to_string(root().join("docs/decision-studies.md")).unwrap();
    let section = page.split("\n## ").find(|section| section.starts_with(heading)).unwrap();
    let row = section.lines().find_map(|line| line.strip_prefix(&format!("| {name} |"))).unwrap();
    let shown: Vec<_> = row.split([' ', '|', '±', '%']).filter(|word| !word.is_empty()).collect();
    let agrees = |(shown, figure): (&&str, &f64)| {
        let decimals = shown.split_once('.').map_or(0, |parts| parts.1.len());
        (shown.parse::<f64>().unwrap() - figure).abs() <= 0.5001 * 0.1_f64.powi(decimals as i32) + slack
    };
    assert!(shown.len() == figures.len() && shown.iter().zip(figures).all(agrees), "{heading}, {name}: {figures:?}");
}

#[test]
fn the_gridworld_recovers_its_weights() {
    let (answer, fit) = (program("gridworld", ""), json("learn programs/gridworld.ppl"));
    let (mut true_row, mut learnt_row) = (Vec::new(), Vec::new());
    for feature in ["step", "grass", "mud"] {
        let [learnt, truth] = ["learnt", "true"].map(|model| at(&answer, &format!("{model} weights {feature}")));
        assert!((learnt / truth - 1.0).abs() < 0.25, "{answer}");
        true_row.push(truth);
        learnt_row.extend([learnt, fit["standard_errors"][format!(":{feature}")].as_f64().unwrap()]);
    }
    for (model, mut row) in [("true", true_row), ("learnt", learnt_row)] {
        row.push(at(&answer, &format!("{model} held-out-log-loss")));
        assert_shown("A gridworld", model, &row, 0.0);
    }
}

#[test]
fn the_learnt_controller_hovers_better_than_its_teacher() {
    let answer = program("hovering", "");
    let best = at(&answer, "cost-of-optimum");
    assert!((best - 27.4).abs() < 0.1 && at(&answer, "cost-of-demonstrations") > 3.0 * best, "{answer}");
    for learnt in ["cost-learnt-by-likelihood", "cost-learnt-by-feature-matching"] {
        assert!((best..1.25 * best).contains(&at(&answer, learnt)), "{answer}");
    }
    for (row, key) in [
        ("the demonstrations", "cost-of-demonstrations"),
        ("learnt by feature matching", "cost-learnt-by-feature-matching"),
        ("learnt by likelihood", "cost-learnt-by-likelihood"),
        ("the optimum", "cost-of-optimum"),
    ] {
        assert_shown("Hovering", row, &[at(&answer, key)], 0.0);
    }
}

fn check_pursuit(side: usize) {
    let answer = program("pursuit", &format!("--arg side={side}"));
    let [causal, latent] = [("causal", "causal"), ("latent CRF", "latent-crf")].map(|(name, model)| {
        let losses = [0, 1, 2].map(|player| at(&answer, &format!("{model} log-loss {player}")));
        assert_shown("Pursuit", &format!("{side} by {side}, {name}"), &losses, 0.0);
        losses.iter().sum::<f64>() / 3.0
    });
    assert!(causal < latent && causal < 4_f64.ln(), "{answer}");
}

#[test]
fn the_causal_model_predicts_a_pursuit_better_than_the_latent_crf() {
    check_pursuit(2);
}

#[test]
#[ignore = "it takes most of a minute, and a gigabyte"]
fn the_same_holds_on_the_full_grid() {
    check_pursuit(4);
}

#[test]
fn the_causal_model_predicts_a_mechanic_better_than_the_markov_model() {
    let answer = program("diagnosis", "");
    for row in 0..3 {
        let figure = |path: &str| at(&answer, &format!("{row} {path}"));
        let losses = ["causal log-loss", "markov log-loss"].map(figure);
        let errors = ["causal error-rate", "markov error-rate"].map(|path| 100.0 * figure(path));
        assert!(losses[0] < losses[1] - 0.5 && errors[0] < errors[1], "{answer}");
        assert_shown("Vehicle", &figure("repairs").to_string(), &[losses, errors].concat(), 0.0);
    }
}

#[test]
fn goals_are_recognised_sooner_if_people_are_taken_to_pursue_them() {
    let answer = program("errands", "");
    let models = [("maximum causal entropy", "max-causal-entropy"), ("random actions", "random-actions")];
    let [purposeful, aimless] = models.map(|(name, model)| {
        let chance = |steps: usize| at(&answer, &format!("{model} chance-given-to-true-goal {}", steps - 1));
        let evidence = at(&answer, &format!("{model} log-evidence"));
        assert_shown("Goals", name, &[&[1, 2, 3, 6, 9, 12].map(chance)[..], &[evidence]].concat(), 0.0);
        (chance(6), evidence)
    });
    assert!(purposeful.0 > aimless.0 && purposeful.1 > aimless.1, "{answer}");
    assert_eq!(json("run programs/errands.ppl --filtering")["exact"], true);
}

#[test]
fn mh_finds_the_cyclists_weights() {
    let answer = json("run programs/preferences.ppl --backend mh");
    let elements = answer["predictions"][0]["elements"].as_array().unwrap();
    let (mut row, mut error) = (Vec::new(), 0.0_f64);
    for (key, truth) in [(":distance", -1.0), (":climb", -1.5), (":traffic", -0.5)] {
        let weight = elements.iter().find(|element| element["key"] == key).unwrap();
        let [mean, spread, mcse] = ["mean", "sd", "mcse"].map(|figure| weight[figure].as_f64().unwrap());
        assert!(spread < 1.0, "{weight}");
        assert_near(&weight["mean"], truth, 3.5 * spread);
        row.extend([mean, spread]);
        error = error.max(mcse);
    }
    assert_shown("A posterior", "posterior mean and sd", &row, 4.0 * error);
}
