//! A filter in service: lags, skipped rows, deeper cuts, JSON Lines and checkpoints.

mod checkpoints;
#[cfg(unix)]
mod kills;
mod populations;
mod rows;

use std::path::Path;
use std::process::Command;

use serde_json::Value;
use verger::{Filter, Options, Session, Source};

use crate::support::{Outcome, VERGER, finish};

/// Two regimes. A reading of 10 or more is impossible in both.
const REGIMES: &str = "(defquery regimes [rows]
  (reduce (fn [was-high row]
            (let [high (sample (flip (if was-high 0.9 0.2)))]
              (observe (normal (if high 1 -1) 1) (:y row))
              (observe (flip 1.0) (< (:y row) 10))
              (predict :high high)
              high))
          false
          rows))";

#[derive(serde::Serialize)]
struct Row {
    y: f64,
}

fn readings(count: usize) -> Vec<f64> {
    (0..count).map(|at| (2e3 * (0.7 * at as f64).sin()).round() / 1e3).collect()
}

/// By the forward-backward algorithm: the chance that the regime is high at each of `readings` given them all, and their log
/// evidence. A reading of 10 or more counts as unobserved.
fn smoothed(readings: &[f64]) -> (Vec<f64>, f64) {
    const MOVES: [[f64; 2]; 2] = [[0.8, 0.2], [0.1, 0.9]];
    let likelihood = |y: f64, high: usize| match y < 10.0 {
        true => (-0.5 * (y - [-1.0, 1.0][high]).powi(2)).exp() / std::f64::consts::TAU.sqrt(),
        false => 1.0,
    };
    let (mut forward, mut belief, mut log_evidence) = (Vec::new(), [1.0, 0.0], 0.0);
    for &y in readings {
        belief = [0, 1].map(|to| (belief[0] * MOVES[0][to] + belief[1] * MOVES[1][to]) * likelihood(y, to));
        log_evidence += f64::ln(belief[0] + belief[1]);
        belief = belief.map(|weight| weight / (belief[0] + belief[1]));
        forward.push(belief);
    }
    let (mut later, mut chances) = ([1.0, 1.0], vec![0.0; readings.len()]);
    for (at, &y) in readings.iter().enumerate().rev() {
        chances[at] = forward[at][1] * later[1] / (forward[at][0] * later[0] + forward[at][1] * later[1]);
        later = MOVES.map(|row| (0..2).map(|to| row[to] * likelihood(y, to) * later[to]).sum());
        later = later.map(|weight| weight / (later[0] + later[1]));
    }
    (chances, log_evidence)
}

fn filter(program: &str, options: &Options) -> Filter {
    Session::new(options.clone()).filter(&Source::new("model.ppl", program), None, "rows").unwrap()
}

fn table(readings: &[f64]) -> String {
    readings.iter().fold("y\n".into(), |table, y| format!("{table}{y:?}\n"))
}

/// `verger run` on the `model.ppl` of `folder`, with a stream of rows in and JSON Lines out.
fn command(folder: &Path, flags: &str) -> Command {
    let mut command = Command::new(VERGER);
    command.args("run model.ppl --data rows=- --format jsonl".split(' ')).args(flags.split_whitespace());
    command.current_dir(folder);
    command
}

fn folder_with(program: &str) -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("model.ppl"), program).unwrap();
    folder
}

fn run(program: &str, flags: &str, input: &str) -> Outcome {
    finish(&mut command(folder_with(program).path(), flags), input)
}

/// The lines of a run that has succeeded.
fn lines(outcome: &Outcome) -> Vec<Value> {
    assert_eq!(outcome.status, Some(0), "{outcome:?}");
    outcome.stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[track_caller]
fn assert_near(got: Option<f64>, wanted: f64, error: f64) {
    assert!(got.is_some_and(|got| (got - wanted).abs() <= error), "{got:?}, not {wanted}");
}
