//! Exit statuses, output files, pipes and signals.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::process::{Child, Command, Stdio};

use serde_json::Value;
use tempfile::TempDir;

use crate::support::{Outcome, VERGER, finish};

const COIN: &str = "(def bias 0.5)
(defquery coin []
  (let [heads (sample (flip bias))]
    (observe (flip (if heads 0.9 0.3)) true)
    (predict :heads heads)
    (if heads :up :down)))";

const DOORWAY: &str = "(defquery doorway [readings]
  (loop [open false, ys readings]
    (when (seq ys)
      (let [open (if (sample (flip 0.2)) (not open) open)]
        (observe :seen (flip (if open 0.9 0.1)) (:seen (first ys)))
        (predict :open open)
        (recur open (rest ys))))))";

/// A folder that holds `model.ppl`, to run commands in.
pub struct Folder(TempDir);

impl Folder {
    pub fn with(program: &str) -> Folder {
        let folder = Folder(TempDir::new().unwrap());
        folder.write("model.ppl", program);
        folder
    }

    pub fn write(&self, name: &str, text: &str) {
        fs::write(self.0.path().join(name), text).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.path().join(name)).unwrap()
    }

    fn command(&self, line: &str) -> Command {
        let mut command = Command::new(VERGER);
        command.args(line.split(' ')).current_dir(&self.0).env_remove("COLUMNS");
        command
    }

    pub fn run(&self, line: &str) -> Outcome {
        finish(&mut self.command(line), "")
    }

    #[track_caller]
    pub fn output(&self, line: &str) -> String {
        let outcome = self.run(line);
        assert_eq!(outcome.status, Some(0), "{line}: {outcome:?}");
        outcome.stdout
    }

    #[track_caller]
    pub fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.output(&format!("{line} --format json"))).unwrap()
    }

    #[track_caller]
    pub fn refuses(&self, line: &str, status: i32, mention: &str) {
        let outcome = self.run(line);
        assert!(outcome.status == Some(status) && outcome.stderr.contains(mention), "{line}: {outcome:?}");
        assert_eq!(outcome.stdout, "", "{line}");
    }

    fn start(&self, line: &str) -> Child {
        self.command(line).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
    }
}

#[track_caller]
pub fn assert_near(got: &Value, want: f64, within: f64) {
    assert!(got.as_f64().is_some_and(|got| (got - want).abs() <= within), "got {got}, want {want}");
}

#[test]
fn every_format_gives_the_posterior() {
    let folder = Folder::with(COIN);
    let answer = folder.json("run model.ppl");
    assert_eq!((&answer["backend"], &answer["exact"]), (&"marginal".into(), &true.into()));
    assert_near(&answer["log_evidence"], 0.6f64.ln(), 1e-12);
    assert_near(&answer["predictions"][0]["mean"], 0.75, 1e-12);
    let lines = folder.output("run model.ppl --format jsonl");
    assert_eq!(
        lines.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()).collect::<Value>(),
        answer["predictions"]
    );
    assert!(folder.output("run model.ppl").contains(":heads\n  true   0.7500"));
    assert!(folder.output("run model.ppl --format csv --arg bias=1").contains("\nresult,0,,:up,1.0,"));
}

#[test]
fn only_picks_a_label_with_or_without_its_colon() {
    let folder = Folder::with(COIN);
    for label in [":heads", "heads"] {
        let answer = folder.json(&format!("run model.ppl --only {label}"));
        assert_eq!(answer["predictions"].as_array().unwrap().len(), 1);
    }
    assert!(
        folder
            .output("run model.ppl --only :haeds")
            .contains("warning: nothing was predicted under --only :haeds; did you mean :heads?")
    );
}

#[test]
fn a_drawn_seed_is_reported_and_repeats_the_answer() {
    let folder = Folder::with(COIN);
    let line = "run model.ppl --backend importance --samples 1e3";
    let first = folder.json(line);
    assert_eq!(folder.json(&format!("{line} --seed {}", first["seed"]))["predictions"], first["predictions"]);
    assert!(folder.run(&format!("{line} --format csv")).stderr.contains("--seed"));
}

#[test]
fn wrong_calls_exit_2_and_faults_exit_1() {
    let folder = Folder::with(COIN);
    folder.refuses("run model.ppl --backend marginl", 2, "did you mean `marginal`?");
    folder.refuses("run model.ppl --samples 0", 2, "at least 1");
    folder.refuses("run model.ppl --arg bias", 2, "`=`");
    folder.refuses("run model.ppl --arg bias=1 --arg bias=0", 2, "more than one value");
    folder.refuses("run model.ppl --best --filtering", 2, "--filtering");
    folder.refuses("run absent.ppl", 1, "absent.ppl");
    folder.refuses("run model.ppl --data bias=absent.csv", 1, "absent.csv");
    folder.refuses("run model.ppl --arg bais=0.1", 1, "bais");
    folder.refuses("run model.ppl --arg bias=2", 1, "model.ppl:3:");
    folder.refuses("eval 1 --arg spare=2", 1, "spare");
}

#[test]
fn eval_prints_the_value_alone() {
    let folder = Folder::with("(def n 1) (println \"working\") (+ n 1)");
    let outcome = folder.run("eval --file model.ppl --arg n=41");
    assert_eq!((outcome.stdout.as_str(), outcome.stderr.as_str()), ("42\n", "working\n"));
    assert_eq!(folder.output("eval --file model.ppl [n]"), "[1]\n");
    assert_eq!(folder.output("eval -3"), "-3\n");
}

#[test]
fn check_reports_every_file() {
    let folder = Folder::with(COIN);
    folder.write("slips.ppl", "(defn f [] (nromal 0 1))\n(defn g [] (smaple (f)))");
    assert_eq!(folder.output("check model.ppl"), "");
    for mention in ["absent.ppl", "slips.ppl:1:13", "slips.ppl:2:13"] {
        folder.refuses("check absent.ppl slips.ppl model.ppl", 1, mention);
    }
}

#[test]
fn a_simulation_reads_back_as_data() {
    let folder = Folder::with(DOORWAY);
    let simulated = folder.output("simulate model.ppl --arg readings=[{},{},{},{}] --seed 3");
    assert!(simulated.starts_with("seen,open\n") && simulated.lines().count() == 5, "{simulated}");
    assert!(folder.output("simulate model.ppl --arg readings=[{}] --only seen").starts_with("seen\n"));
    folder.write("made.csv", &simulated);
    assert_eq!(folder.json("run model.ppl --data readings=made.csv")["predictions"].as_array().unwrap().len(), 4);
}

#[test]
fn draws_are_equally_weighted_on_every_backend() {
    let folder = Folder::with(COIN);
    for backend in ["rejection", "importance", "mh", "smc", "pimh", "pgibbs", "marginal", "nuts"] {
        folder.output(&format!("run model.ppl --backend {backend} --samples 4000 --seed 1 --draws draws.csv"));
        let draws = folder.read("draws.csv");
        assert!(draws.starts_with(".chain,.iteration,.draw,heads,result[down],result[up]\n1,1,1,"), "{backend}");
        let count = |ending| draws.lines().filter(|line| line.ends_with(ending)).count();
        assert_eq!(count(",1,0,1") + count(",0,1,0"), draws.lines().count() - 1, "{backend}");
        assert_near(&(count(",1,0,1") as f64 / (draws.lines().count() - 1) as f64).into(), 0.75, 0.05);
    }
}

#[test]
fn files_are_written_whole_and_never_over_an_input() {
    let folder = Folder::with(DOORWAY);
    folder.write("seen.csv", "seen\ntrue\n");
    folder.write("old.csv", "old");
    let line = "run model.ppl --data readings=seen.csv";
    folder.refuses(&format!("{line} --draws ./seen.csv"), 2, "will not write over");
    folder.refuses(&format!("{line} --report model.ppl"), 2, "will not write over");
    folder.write("reads.ppl", r#"(count (read-data "seen.csv"))"#);
    folder.refuses("run reads.ppl --draws seen.csv", 2, "will not write over");
    folder.refuses(&format!("{line} --draws same --report same"), 2, "will not write over");
    folder.refuses(&format!("{line} --draws absent/draws.csv"), 1, "cannot write absent/draws.csv");
    folder.refuses("run model.ppl --arg readings=[{:seen,3}] --draws old.csv", 1, "model.ppl:5");
    assert_eq!(
        [folder.read("seen.csv"), folder.read("old.csv"), folder.read("model.ppl")],
        ["seen\ntrue\n", "old", DOORWAY]
    );
    assert_eq!(fs::read_dir(&folder.0).unwrap().count(), 4);
}

#[test]
fn a_file_that_is_read_by_a_path_that_is_worked_out_is_not_written_over() {
    let folder = Folder::with(r#"(defquery q [] (count (read-data (str "day-" (sample (bernoulli 1)) ".csv"))))"#);
    folder.write("day-1.csv", "seen\ntrue\n");
    folder.write("top.ppl", r#"(def rows (read-data (str "day-" 1 ".csv"))) (defquery q [] (count rows))"#);
    folder.write("outer.ppl", r#"(load-file "middle.ppl") x"#);
    folder.write("middle.ppl", r#"(load-file "inner.ppl")"#);
    folder.write("inner.ppl", "(def x 1)");
    for line in [
        "run model.ppl --draws day-1.csv",
        "run model.ppl --report day-1.csv",
        "compare model.ppl --backends marginal --report day-1.csv",
        "run top.ppl --draws day-1.csv",
        "run outer.ppl --draws inner.ppl",
    ] {
        let outcome = folder.run(line);
        assert!(outcome.status == Some(2) && outcome.stderr.contains("will not write over"), "{line}: {outcome:?}");
    }
    assert_eq!([folder.read("day-1.csv"), folder.read("inner.ppl")], ["seen\ntrue\n", "(def x 1)"]);
}

#[cfg(target_os = "linux")]
#[test]
fn a_full_disk_is_an_error_of_one_line() {
    let folder = Folder::with(COIN);
    for format in ["table", "json", "csv", "jsonl"] {
        let full = fs::File::options().write(true).open("/dev/full").unwrap();
        let output = folder.command(&format!("run model.ppl --format {format}")).stdout(full).output().unwrap();
        let message = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.code() == Some(1) && message.contains("No space left"), "{format}: {message}");
        assert_eq!(message.lines().count(), 1, "{message}");
    }
}

const ONLINE: &str = "run model.ppl --data readings=- --filtering --format jsonl --backend marginal";

#[test]
fn a_stream_is_answered_row_by_row_until_the_reader_leaves() {
    let folder = Folder::with(DOORWAY);
    let mut child = folder.start(ONLINE);
    let (mut rows, mut answers) = (child.stdin.take().unwrap(), BufReader::new(child.stdout.take().unwrap()).lines());
    let mut open = 0.0;
    writeln!(rows, "seen").unwrap();
    for _ in 0..3 {
        writeln!(rows, "true").unwrap();
        let prior = 0.8 * open + 0.2 * (1.0 - open);
        open = 0.9 * prior / (0.9 * prior + 0.1 * (1.0 - prior));
        assert_near(&serde_json::from_str::<Value>(&answers.next().unwrap().unwrap()).unwrap()["mean"], open, 1e-12);
    }
    drop(answers);
    while writeln!(rows, "true").is_ok() {}
    let output = child.wait_with_output().unwrap();
    assert_eq!((output.status.code(), output.stderr), (Some(0), Vec::new()));
}

#[cfg(unix)]
fn interrupt(child: &Child) {
    assert!(Command::new("sh").args(["-c", &format!("kill -INT {}", child.id())]).status().unwrap().success());
}

#[cfg(unix)]
#[test]
fn ctrl_c_prints_the_answer_so_far() {
    let folder =
        Folder::with("(defquery q [] (let [x (sample (flip 0.25))] (when (sample (flip 2e-5)) (print \".\")) x))");
    let mut child = folder.start("run model.ppl --backend importance --samples 1e8 --format json --seed 1");
    child.stderr.as_mut().unwrap().read_exact(&mut [0; 2]).unwrap();
    interrupt(&child);
    let output = child.wait_with_output().unwrap();
    let answer: Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!((output.status.code(), &answer["interrupted"]), (Some(130), &true.into()));
    assert_near(&answer["predictions"][0]["mean"], 0.25, 0.05);
}

#[cfg(unix)]
#[test]
fn one_ctrl_c_ends_a_simulation() {
    let folder = Folder::with("(defquery q [] (print (sample (dirac 1))) (loop [] (sample (flip 0.5)) (recur)))");
    let mut child = folder.start("simulate model.ppl --max-steps 1e18");
    child.stderr.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    interrupt(&child);
    assert_eq!(child.wait().unwrap().code(), Some(130));
}

#[cfg(unix)]
#[test]
fn ctrl_c_ends_a_wait_for_the_next_row() {
    let folder = Folder::with(DOORWAY);
    let mut child = folder.start(ONLINE);
    let mut rows = child.stdin.take().unwrap();
    writeln!(rows, "seen\ntrue").unwrap();
    child.stdout.as_mut().unwrap().read_exact(&mut [0]).unwrap();
    interrupt(&child);
    assert_eq!(child.wait().unwrap().code(), Some(130));
}

#[test]
fn completions_know_the_flags_and_the_backends() {
    let script = Folder::with("").output("completions bash");
    assert!(script.contains("--max-memory") && script.contains("pgibbs"));
}
