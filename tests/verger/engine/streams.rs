//! The office as an online filter, and memory that does not grow with a stream.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc;
use std::time::Duration;

use serde_json::Value;
use verger::{Backend, Datum, Limits, Options, Prediction, Session, Source, Watcher};

use super::on;
use crate::support::{VERGER, finish, root, verger};

const OFFICE: &str = "run programs/office.ppl --filtering --format jsonl --only :action --seed 1 --backend";
const READINGS: &str = "programs/data/office-short.csv";

fn online(backend: &str) -> Command {
    let mut command = Command::new(VERGER);
    command.args(OFFICE.split(' ')).args([backend, "--data", "readings=-"]).current_dir(root());
    command
}

fn start(backend: &str) -> Child {
    online(backend).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

fn rows() -> Vec<String> {
    std::fs::read_to_string(root().join(READINGS)).unwrap().lines().map(String::from).collect()
}

fn chance_of_a_move(line: &str) -> f64 {
    let prediction: Value = serde_json::from_str(line).unwrap();
    let moves = prediction["distribution"].as_array().unwrap().iter().filter(|row| row["value"] == ":move");
    moves.map(|row| row["probability"].as_f64().unwrap()).sum()
}

#[test]
fn each_row_is_answered_before_the_next_is_sent() {
    let whole = verger(&format!("{OFFICE} marginal --data readings={READINGS}").split(' ').collect::<Vec<_>>()).stdout;
    assert_eq!(whole.lines().count(), rows().len() - 1);
    for (backend, error) in [("marginal", 1e-12), ("smc", 0.05)] {
        let mut child = start(backend);
        let (mut input, output) = (child.stdin.take().unwrap(), BufReader::new(child.stdout.take().unwrap()));
        let (sender, answers) = mpsc::channel();
        std::thread::spawn(move || output.lines().try_for_each(|line| sender.send(line.unwrap())));
        writeln!(input, "{}", rows()[0]).unwrap();
        for (row, wanted) in rows()[1..].iter().zip(whole.lines()) {
            writeln!(input, "{row}").unwrap();
            let answer = answers.recv_timeout(Duration::from_secs(120)).expect("the answer waits for a later row");
            assert!((chance_of_a_move(&answer) - chance_of_a_move(wanted)).abs() < error, "{answer}\n{wanted}");
        }
        drop(input);
        assert!(child.wait().unwrap().success() && answers.recv().is_err(), "{backend}");
    }
}

#[test]
fn a_bad_row_names_its_line_and_the_answers_before_it_stand() {
    let rows = rows();
    let (ragged, impossible) = (format!("{},true", rows[4]), rows[4].replace("false", "true"));
    for backend in ["marginal", "smc"] {
        for bad in [&ragged, &impossible, &rows[4].replacen("false", "flase", 1)] {
            let outcome = finish(&mut online(backend), &format!("{}\n{bad}\n{}\n", rows[..4].join("\n"), rows[5]));
            assert_eq!((outcome.status, outcome.stdout.lines().count()), (Some(1), 3), "{outcome:?}");
            assert!(outcome.stderr.contains(":5:") || outcome.stderr.contains("line 5"), "{}", outcome.stderr);
        }
    }
}

#[test]
fn a_closed_pipe_ends_the_filter_quietly() {
    for backend in ["marginal", "smc"] {
        let mut child = start(backend);
        drop(child.stdout.take());
        // The input stays open, so only the failed write can end it.
        let mut input = child.stdin.take().unwrap();
        input.write_all(format!("{}\n", rows()[..3].join("\n")).as_bytes()).unwrap();
        let output = child.wait_with_output().unwrap();
        assert_eq!((output.status.code(), output.stderr), (Some(0), Vec::new()), "{backend}");
    }
}

struct Counter(AtomicUsize);

impl Watcher for Counter {
    fn take(&self, _: Prediction) -> Option<Prediction> {
        self.0.fetch_add(1, Ordering::Relaxed);
        None
    }
}

#[test]
fn a_long_stream_fits_small_limits() {
    const ROWS: usize = 50_000;
    let text = "(defquery door [readings]
                  (reduce (fn [open y]
                            (let [open (if (sample (flip 0.2)) (not open) open)]
                              (observe (normal (if open 1 0) 1) (:level y))
                              (predict :open open)
                              open))
                          false readings))";
    for backend in [Backend::Marginal, Backend::Smc] {
        let row = |at| Ok(Datum::map([(Datum::keyword("level"), Datum::Float((at as f64).sin()))]));
        let (mut session, counter) = (Session::new(Options::default()), Counter(AtomicUsize::new(0)));
        session.bind_stream("readings", (0..ROWS).map(row));
        let limits = Limits { max_memory: 4 << 20, max_steps: 1000 };
        let options = Options { filtering: true, particles: Some(100), limits, ..on(backend) };
        session.compile(&Source::new("door.ppl", text), None).unwrap().infer(&options, &counter).unwrap();
        assert_eq!(counter.0.into_inner(), ROWS + 1, "{backend}");
    }
}

#[test]
fn a_long_stream_is_warned_of_a_worn_parameter_and_not_of_its_ancestry() {
    let warnings = |predicted: &str| {
        let text = format!(
            "(defquery level [readings]
               (let [offset (sample (normal 0 1))]
                 (reduce (fn [x y]
                           (let [x (sample (normal (* 0.5 x) 1))] (observe (normal x 2) y) (predict {predicted}) x))
                         0 readings)))"
        );
        let mut session = Session::new(Options::default());
        session.bind_stream("readings", (0..1500).map(|at| Ok(Datum::Float(f64::from(at).sin()))));
        let options = Options { filtering: true, particles: Some(300), ..on(Backend::Smc) };
        session.compile(&Source::new("level.ppl", text), None).unwrap().infer(&options, &()).unwrap().warnings
    };
    assert_eq!(warnings("x"), []);
    assert!(matches!(warnings("offset")[..], [verger::Warning::FewDistinctParticles { .. }]));
}
