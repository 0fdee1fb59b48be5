//! The cases under `tests/cases`, each run through the binary. `tests/cases/README.md` gives their form.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use rayon::prelude::*;
use serde_json::Value as Json;
use verger::{Datum, Source};

use crate::support::{assert_none, root, verger};

/// The tolerance for an answer that says it is exact.
const EXACT: f64 = 1e-9;

/// What is wrong, if anything.
type Verdict<T = ()> = Result<T, String>;

fn require(holds: bool, otherwise: impl FnOnce() -> String) -> Verdict {
    if holds { Ok(()) } else { Err(otherwise()) }
}

fn text(json: &Json) -> &str {
    json.as_str().unwrap_or_default()
}

fn list(json: &Json) -> &[Json] {
    json.as_array().map_or(&[], Vec::as_slice)
}

fn edn(text: &str) -> Verdict<Datum> {
    verger::read_datum(&Source::new("value", text)).map_err(|fault| format!("{text:.80} is not EDN: {fault}"))
}

fn close(got: f64, want: f64, relative: f64, absolute: f64) -> bool {
    let allowed = (relative * got.abs().max(want.abs())).max(absolute);
    got == want || got.is_nan() && want.is_nan() || allowed.is_finite() && (got - want).abs() <= allowed
}

/// Without a tolerance, the kinds of numbers must match too.
fn agree(got: &Datum, want: &Datum, tolerance: Option<f64>) -> bool {
    if let (Some(got), Some(want), Some(tolerance)) = (got.as_f64(), want.as_f64(), tolerance) {
        return close(got, want, tolerance, tolerance);
    }
    match (got, want) {
        (Datum::Float(got), Datum::Float(want)) => close(*got, *want, EXACT, if *want == 0.0 { EXACT } else { 0.0 }),
        (Datum::List(got) | Datum::Vector(got), Datum::List(want) | Datum::Vector(want)) => {
            got.len() == want.len() && got.iter().zip(want.iter()).all(|(got, want)| agree(got, want, tolerance))
        }
        (Datum::Map(got), Datum::Map(want)) => {
            got.len() == want.len()
                && got.iter().zip(want.iter()).all(|(got, want)| got.0 == want.0 && agree(&got.1, &want.1, tolerance))
        }
        _ => got == want,
    }
}

fn answer(words: &[String]) -> Verdict<String> {
    let outcome = verger(words);
    require(outcome.status == Some(0), || format!("exit status {:?}: {:.300}", outcome.status, outcome.stderr))?;
    Ok(outcome.stdout)
}

fn check_value(words: &[String], case: &Json) -> Verdict {
    let (printed, want) = (answer(words)?, text(&case["value"]));
    let (got, printed) = (edn(&printed)?, printed.trim());
    require(got.to_string() == printed, || format!("{printed:.150} is not printed in its simplest form"))?;
    require(agree(&got, &edn(want)?, case["tolerance"].as_f64()), || format!("got {printed:.150}, want {want:.150}"))
}

fn check_refusal(words: &[String], error: &Json, file: &str) -> Verdict {
    let outcome = verger(words);
    require(outcome.status == Some(1), || format!("exit status {:?}, want 1", outcome.status))?;
    require(!outcome.stderr.trim().is_empty() && !outcome.stderr.contains("panicked"), || "no diagnostic".into())?;
    if let Some(line) = error["line"].as_u64() {
        require(outcome.stderr.contains(&format!("{file}:{line}:")), || format!("the diagnostic lacks line {line}"))?;
    }
    // A file's name is no mention.
    let wording: Vec<_> = outcome.stderr.split_whitespace().filter(|word| !word.contains(".ppl")).collect();
    let wording = wording.join(" ").to_lowercase();
    list(&error["mentions"]).iter().try_for_each(|mention| {
        require(wording.contains(&text(mention).to_lowercase()), || format!("the diagnostic lacks {mention}"))
    })
}

fn within(name: &str, got: Option<f64>, want: f64, allowed: f64) -> Verdict {
    let holds = got.is_some_and(|got| (got - want).abs() <= allowed);
    require(holds, || format!("{name} is {got:?}, want {want} ± {allowed:.1e}"))
}

fn check_posterior(words: &[String], case: &Json, run: &Json) -> Verdict {
    let report: Json = serde_json::from_str(&answer(words)?).map_err(|error| error.to_string())?;
    let exact = report["exact"].as_bool().ok_or("the answer lacks `exact`")?;
    require(run["exact"].as_bool().is_none_or(|want| want == exact), || format!("exact is {exact}"))?;
    let tolerance = if exact { EXACT } else { run["tolerance"].as_f64().ok_or("the answer is not exact")? };
    let has_evidence = exact || ["rejection", "importance", "smc", "marginal"].contains(&text(&run["backend"]));
    if let Some(want) = case["log_evidence"].as_f64().filter(|_| has_evidence || !report["log_evidence"].is_null()) {
        let allowed = if exact { EXACT * want.abs().max(1.0) } else { 3.0 * tolerance };
        within("the log evidence", report["log_evidence"].as_f64(), want, allowed)?;
    }
    let name =
        |prediction: &Json| format!("{}[{}]", text(&prediction["label"]), prediction["index"].as_u64().unwrap_or(0));
    let predictions: BTreeMap<_, _> = list(&report["predictions"]).iter().map(|got| (name(got), got)).collect();
    require(predictions.len() == list(&report["predictions"]).len(), || "a prediction is reported twice".into())?;
    let expected = if words.iter().any(|word| word == "--filtering") { "expect_filtering" } else { "expect" };
    case[expected].as_array().ok_or("the case expects nothing")?.iter().try_for_each(|want| {
        let got = predictions.get(&name(want)).ok_or_else(|| format!("no prediction {}", name(want)))?;
        check_prediction(got, want, tolerance).map_err(|problem| format!("{}: {problem}", name(want)))
    })
}

fn check_prediction(got: &Json, want: &Json, tolerance: f64) -> Verdict {
    let scale = want["sd"].as_f64().filter(|&sd| sd != 0.0).unwrap_or(1.0);
    for (figure, allowed) in [("mass", tolerance), ("mean", tolerance * scale), ("sd", tolerance * scale)] {
        want[figure].as_f64().map_or(Ok(()), |want| within(figure, got[figure].as_f64(), want, allowed))?;
    }
    let Some(probabilities) = want["probabilities"].as_object() else { return Ok(()) };
    let row = |row: &Json| Ok((edn(text(&row["value"]))?, row["probability"].as_f64().unwrap_or(f64::NAN)));
    let mut table = list(&got["distribution"]).iter().map(row).collect::<Verdict<BTreeMap<_, _>>>()?;
    require(table.len() == list(&got["distribution"]).len(), || "a value is listed twice".into())?;
    within("the total probability", Some(table.values().sum()), 1.0, 1e-6)?;
    let mut unlisted = 1.0;
    for (value, probability) in probabilities {
        if let Some(want) = probability.as_f64().filter(|&want| want != 0.0) {
            within(&format!("P({value})"), table.remove(&edn(value)?).or(Some(0.0)), want, tolerance)?;
            unlisted -= want;
        }
    }
    // No tolerance excuses an impossible value.
    let allowed = if unlisted < 1e-11 { 1e-6 } else { tolerance + EXACT };
    within("P(any other value)", Some(table.values().sum()), unlisted.max(0.0), allowed)
}

/// Checks one of the `runs` of the case at `path`, or the script of a case that has none.
fn check_program(path: &Path, case: &Json, run: Option<&Json>) -> Verdict {
    let folder = path.parent().unwrap();
    let program = case["program"].as_str().map_or_else(|| path.with_extension("ppl"), |name| folder.join(name));
    let mut words = match run {
        Some(run) => vec!["run", program.to_str().unwrap(), "--backend", text(&run["backend"]), "--format", "json"],
        None => vec!["eval", "--file", program.to_str().unwrap()],
    };
    words.extend(list(&run.unwrap_or(case)["args"]).iter().map(text));
    if !words.contains(&"--seed") {
        words.extend(["--seed", "1"]);
    }
    let words: Vec<_> = words.iter().map(|word| word.replace("{dir}", folder.to_str().unwrap())).collect();
    match (case.get("error"), run) {
        (Some(error), _) => check_refusal(&words, error, program.file_name().unwrap().to_str().unwrap()),
        (None, None) => check_value(&words, case),
        (None, Some(run)) => check_posterior(&words, case, run),
    }
    .map_err(|problem| format!("verger {}\n    {problem}", words.join(" ")))
}

/// Checks the cases in `folder`: every run, or those on `backend`.
fn check_folder(folder: &str, backend: Option<&str>) {
    let paths = fs::read_dir(root().join("tests/cases").join(folder)).unwrap().map(|entry| entry.unwrap().path());
    let cases: Vec<(PathBuf, Json)> = (paths.filter(|path| path.extension().is_some_and(|ending| ending == "json")))
        .map(|path| (path.clone(), serde_json::from_slice(&fs::read(path).unwrap()).unwrap()))
        .collect();
    let checks: Vec<_> = (cases.iter())
        .flat_map(|(path, case)| {
            let runs = list(&case["runs"]).iter().map(Some).chain(case.get("runs").is_none().then_some(None));
            runs.map(move |run| (path, case, run))
        })
        .filter(|(_, _, run)| backend.is_none() || run.and_then(|run| run["backend"].as_str()) == backend)
        .collect();
    assert!(!checks.is_empty());
    let problems = checks.par_iter().filter_map(|&(path, case, run)| check_program(path, case, run).err());
    assert_none(&problems.collect::<Vec<_>>());
}

fn check_expressions(file: &str) {
    let lines = fs::read_to_string(root().join("tests/cases").join(file)).unwrap();
    let problems = lines.par_lines().filter_map(|line| {
        let case: Json = serde_json::from_str(line).unwrap();
        let words = ["eval", "--seed", "1", "--", text(&case["expr"])].map(String::from);
        let verdict =
            case.get("error").map_or_else(|| check_value(&words, &case), |error| check_refusal(&words, error, ""));
        verdict.err().map(|problem| format!("{}\n    {problem}", text(&case["expr"])))
    });
    assert_none(&problems.collect::<Vec<_>>());
}

#[test]
fn expressions() {
    check_expressions("expressions.jsonl");
}

/// The values in this file are those that Clojure 1.11 gives.
#[test]
fn corners_of_clojure() {
    check_expressions("clojure.jsonl");
}

macro_rules! folders {
    ($($name:ident: $folder:literal, $backend:expr;)*) => {$(
        #[test]
        fn $name() {
            check_folder($folder, $backend);
        }
    )*};
}

folders! {
    decisions: "decisions", None;
    errors: "errors", None;
    nested_inference: "infer", None;
    office: "office", None;
    models_on_auto: "models", Some("auto");
    models_on_importance: "models", Some("importance");
    models_on_marginal: "models", Some("marginal");
    models_on_mh: "models", Some("mh");
    models_on_nuts: "models", Some("nuts");
    models_on_pgibbs: "models", Some("pgibbs");
    models_on_pimh: "models", Some("pimh");
    models_on_rejection: "models", Some("rejection");
    models_on_smc: "models", Some("smc");
}
