//! The programs that recognise activities.

use serde_json::Value;

use crate::support::verger;

fn office(program: &str, agents: u32, readings: &str) -> Value {
    let (agents, readings) = (format!("agents={agents}"), format!("readings=programs/data/office-{readings}.csv"));
    let only = ["--only", ":action", "--only", ":printer", "--only", "result"];
    let outcome =
        verger(&[&["run", program, "--arg", &agents, "--data", &readings, "--format", "json"], &only[..]].concat());
    let answer: Value = serde_json::from_str(&outcome.stdout).unwrap_or_else(|_| panic!("{outcome:?}"));
    assert_eq!(answer["exact"], true);
    answer
}

/// The log evidence, and each probability under its label, index and value.
fn figures(answer: &Value) -> std::collections::BTreeMap<String, f64> {
    let mut figures = std::collections::BTreeMap::from([("evidence".into(), answer["log_evidence"].as_f64().unwrap())]);
    for prediction in answer["predictions"].as_array().unwrap() {
        for outcome in prediction["distribution"].as_array().unwrap() {
            let name = format!("{} {} {}", prediction["label"], prediction["index"], outcome["value"]);
            figures.insert(name, outcome["probability"].as_f64().unwrap());
        }
    }
    figures
}

#[test]
fn counting_people_agrees_with_following_each() {
    for (agents, readings) in [(3, "3"), (8, "8"), (5, "short")] {
        let [plain, counted] = ["programs/office.ppl", "programs/office-counts.ppl"]
            .map(|program| figures(&office(program, agents, readings)));
        assert!(plain.keys().eq(counted.keys()) && plain.len() > 20);
        for (name, figure) in plain {
            assert!((figure - counted[&name]).abs() < 1e-10, "{agents} agents, {name}");
        }
    }
}

#[test]
fn a_crowd_needs_no_more_states() {
    let [hundred, million] = [100, 1_000_000].map(|agents| office("programs/office-counts.ppl", agents, "21"));
    assert_eq!(hundred["peak_states"], million["peak_states"]);
    assert!(hundred["peak_states"].as_u64().unwrap() < 1000);
}

/// The counts are from a forward-backward pass in NumPy over the same file.
#[test]
fn the_residents_are_recognised_as_by_forward_backward() {
    let outcome =
        verger(&["eval", "--file", "programs/two-residents.ppl", "--data", "events=programs/data/two-residents.csv"]);
    assert_eq!(
        outcome.stdout,
        format!("{{:filtering {}, :smoothing {}}}\n", 332.0 / 440.0, 349.0 / 440.0),
        "{outcome:?}"
    );
}
