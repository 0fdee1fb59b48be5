//! The command among a shell's redirections, links, limits and signals.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use tempfile::TempDir;
use verger::{FaultKind, Options, Session, Source, Span, Watcher};

use crate::support::{Outcome, VERGER, finish};

const COIN: &str = "(defquery coin [] (sample (flip 0.5)))";
const NORMAL: &str = "(defquery q [] (let [x (sample (normal 0 1))] (observe (normal x 1) 1) (predict :x x) nil))";
const FILTER: &str = "(defquery q [rows]
  (reduce (fn [s r]
            (let [s (sample (flip (if s 0.9 0.1)))]
              (observe (normal (if s 0.5 -0.5) 1) (:y r))
              (predict :s s)
              s))
          true rows))";
const DRAWS: &str = ".chain,.iteration,.draw,result\n";

fn folder_with(files: &[(&str, &str)]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    files.iter().for_each(|(name, text)| fs::write(folder.path().join(name), text).unwrap());
    folder
}

/// Runs `script` in `folder`, with `verger` on the path.
fn shell(folder: &TempDir, script: &str) -> Outcome {
    let path = format!("{}:{}", Path::new(VERGER).parent().unwrap().display(), std::env::var("PATH").unwrap());
    finish(Command::new("bash").args(["-c", script]).env("PATH", path).current_dir(folder), "")
}

#[test]
fn draws_to_an_open_descriptor_follow_what_is_there() {
    let folder = folder_with(&[("coin.ppl", COIN)]);
    // These are as /dev/stdout and /dev/stderr, which a fault here could otherwise replace for the whole system.
    shell(&folder, "ln -s /proc/self/fd/1 stdout; ln -s /proc/self/fd/2 stderr");
    for (target, redirection) in [("stdout", ">>"), ("stderr", "2>>"), ("/dev/fd/3", "3>>"), ("log", ">>")] {
        let run = format!("verger run coin.ppl --samples 2 --draws {target} >/dev/null {redirection} log");
        let log = shell(&folder, &format!("echo yesterday > log; {run}; cat log")).stdout;
        let (before, draws) = log.split_once(DRAWS).unwrap_or_else(|| panic!("{target}: {log}"));
        assert!(before.starts_with("yesterday\n") && draws.lines().count() == 2, "{target}: {log}");
        assert_eq!(before.contains("Exact posterior"), redirection == ">>", "{target}: {log}");
    }
    let log = shell(&folder, "{ verger run coin.ppl --samples 2 --draws /dev/fd/1; echo done; } > log; cat log").stdout;
    assert!(log.starts_with("Exact") && log.contains(DRAWS) && log.ends_with("\ndone\n"), "{log}");
}

#[test]
fn draws_go_through_links() {
    let folder = folder_with(&[("coin.ppl", COIN), ("first.csv", "old")]);
    let run = "verger run coin.ppl --samples 2 >/dev/null --draws";
    for script in [
        format!("mkdir store; ln -s store/out.csv out.csv; {run} out.csv; test -L out.csv && cat store/out.csv"),
        format!("ln -s new.csv store/a; ln -s store/a b; {run} b; test -L store/a && cat store/new.csv"),
        format!("ln first.csv second.csv; {run} second.csv; cat first.csv"),
    ] {
        let outcome = shell(&folder, &script);
        assert!(outcome.stdout.starts_with(DRAWS), "{script}: {outcome:?}");
    }
    assert_eq!(shell(&folder, &format!("ln -s round round; {run} round")).status, Some(1));
    assert_eq!(shell(&folder, &format!("ln coin.ppl twin; {run} twin")).status, Some(2));
    assert_eq!(fs::read_to_string(folder.path().join("coin.ppl")).unwrap(), COIN);
}

#[test]
fn a_file_that_outgrows_its_limit_leaves_nothing_behind() {
    let folder = folder_with(&[("m.ppl", NORMAL), ("d.csv", "old\n")]);
    let outcome = shell(&folder, "(ulimit -f 8; verger run m.ppl --draws d.csv >/dev/null); echo $?; ls -A; cat d.csv");
    assert_eq!(outcome.stdout, "1\nd.csv\nm.ppl\nold\n");
    assert!(outcome.stderr.contains("cannot write d.csv"), "{outcome:?}");
}

#[test]
fn text_in_a_keyword_cannot_steer_the_terminal() {
    let program = "(defquery q [rows]
      (let [word (keyword (:t (sample (uniform-choice rows))))] (predict word (name word)) {word word}))";
    let folder = folder_with(&[("m.ppl", program), ("rows.csv", "t\n\x1b[31mred\x1b]0;title\x07\nplain\n")]);
    for command in [
        "run m.ppl -f csv",
        "run m.ppl -f json",
        "run m.ppl --samples 50 --draws /dev/fd/1",
        "eval '(map (comp keyword :t) rows)'",
        "eval '(map (comp symbol :t) rows)'",
    ] {
        let shown = shell(&folder, &format!("verger {command} --seed 1 --data rows=rows.csv")).stdout;
        assert!(shown.contains("\\u001b[31mred") && !shown.contains(['\x1b', '\x07']), "{command}: {shown:?}");
    }
}

#[test]
fn the_rows_of_a_long_label_keep_their_keys() {
    let program = "(assume mu (sample (normal 0 2))) (assume sd (sample (half-normal 1)))
                   (assume pause (sample (normal 2 1))) (assume stay (sample (beta 8 2)))
                   (observe (normal mu sd) 1)
                   (predict {:mu mu :pause pause :stay stay :sd sd})";
    let shown = shell(&folder_with(&[("m.ppl", program)]), "COLUMNS=100 verger run m.ppl --seed 1").stdout;
    assert!(["[:mu] ", "[:pause] ", "[:sd] ", "[:stay] "].iter().all(|key| shown.contains(key)), "{shown}");
}

#[test]
fn data_counts_against_the_limit_on_memory() {
    let rows = "1\n".repeat(300_000);
    let (table, vector) = (format!("y\n{rows}"), format!("[{}1]", rows.replace('\n', ",")));
    let folder = folder_with(&[("a.csv", &table), ("a.jsonl", &rows), ("a.json", &vector), ("a.edn", &vector)]);
    for file in ["a.csv", "a.jsonl", "a.json", "a.edn", "/dev/zero"] {
        for source in [format!("'(count d)' --data d={file}"), format!("'(count (read-data \"{file}\"))'")] {
            let outcome = shell(&folder, &format!("verger eval {source} --max-memory 2M"));
            let is_refused = outcome.stderr.contains(&format!("{file} needs more memory"));
            assert!(outcome.status == Some(1) && is_refused, "{source}: {outcome:?}");
        }
    }
}

#[test]
fn files_that_each_fit_the_limit_on_memory_may_not_fit_it_together() {
    let table = format!("y\n{}", String::from_iter((0..20_000).map(|row| format!("{row}.5\n"))));
    let walks = format!("episode,seen,action\n{}", String::from_iter((0..40_000).map(|row| format!("{row},0,1\n"))));
    let agent = "(defn agent [] (feature :x (decide 0 [1 2])))";
    let folder = folder_with(&[("a.csv", &table), ("walks.csv", &walks), ("m.ppl", agent)]);
    let reads = |times| format!("eval '(count (concat {}))'", "(read-data \"a.csv\") ".repeat(times));
    assert_eq!(shell(&folder, &format!("verger {} --max-memory 4M", reads(1))).status, Some(0));
    for command in [reads(6), "learn m.ppl --episodes walks.csv".into()] {
        let outcome = shell(&folder, &format!("verger {command} --max-memory 4M"));
        assert!(outcome.status == Some(1) && outcome.stderr.contains(".csv needs more memory"), "{outcome:?}");
    }
}

#[test]
fn a_table_of_numbers_takes_about_fifty_bytes_a_cell() {
    const CELLS: usize = 1_000_000;
    for width in [1, 2, 10] {
        let header: Vec<_> = (0..width).map(|column| format!("c{column}")).collect();
        let cells = (1..=CELLS).map(|cell| format!("{cell}.5{}", if cell % width == 0 { '\n' } else { ',' }));
        let table = header.join(",") + "\n" + &cells.collect::<String>();
        let folder = folder_with(&[("a.csv", &table), ("m.ppl", "(defquery q [d] (count d))")]);
        let outcome = shell(&folder, &format!("verger run m.ppl --data d=a.csv --max-memory {}", 55 * CELLS));
        assert!(outcome.stdout.contains(&(CELLS / width).to_string()), "{width}: {outcome:?}");
    }
}

#[test]
fn a_system_with_less_memory_than_the_limit_gives_a_fault() {
    let rows: String = (0..1_500_000).map(|row| format!("0.25,u{row}\n")).collect();
    let folder = folder_with(&[("m.ppl", NORMAL), ("big.csv", &format!("y,id\n{rows}"))]);
    for command in [
        "eval '(count d)' --data d=big.csv",
        "eval '(count (vec (range 3e7)))'",
        "run m.ppl --backend importance --samples 3e7",
    ] {
        let outcome = shell(&folder, &format!("ulimit -v 300000; verger {command} --threads 2"));
        let names_cause = outcome.stderr.contains("more memory than") && outcome.stderr.contains("this system has");
        assert!(outcome.status == Some(1) && names_cause, "{command}: {outcome:?}");
    }
}

/// Runs `command` on a pipe that stalls after `input`, and sends Ctrl-C once it is listening and has printed `lines`.
fn interrupted(folder: &TempDir, input: &str, lines: usize, command: &str) -> Outcome {
    let script = format!(
        "rm -f pipe; mkfifo pipe; exec 3<>pipe; printf '{input}' >&3; : > out
         set -m; verger {command} <pipe >out & set +m
         until grep -qx ctrl-c /proc/$!/task/*/comm && ! read -t 0 -u 3 && (($(wc -l < out) >= {lines})); do
           kill -0 $! || break; sleep 0.05
         done
         sleep 0.3; kill -INT $!; wait $!; status=$?; cat out; exit $status"
    );
    shell(folder, &script)
}

#[test]
fn ctrl_c_ends_a_stream_wherever_it_stalls() {
    let folder = folder_with(&[("m.ppl", FILTER)]);
    for (input, rows) in [("y\\n1\\n2", 1), ("y\\n1\\n2\\n", 2), ("y", 0), ("", 0)] {
        let outcome = interrupted(&folder, input, rows, "run m.ppl --data rows=- --filtering -f jsonl");
        let predicted = outcome.stdout.matches("\":s\"").count();
        assert!(outcome.status == Some(130) && predicted == rows && !outcome.stderr.contains("error"), "{outcome:?}");
    }
}

#[test]
fn ctrl_c_ends_work_that_cannot_listen() {
    let outcome = interrupted(&folder_with(&[]), "y\\n1\\n", 0, "eval '(count d)' --data d=/dev/stdin");
    assert_eq!(outcome.status, Some(130), "{outcome:?}");
}

#[test]
fn a_stop_is_heard_inside_a_long_built_in() {
    /// Asks for a stop once the program has printed.
    #[derive(Default)]
    struct AfterPrinting(AtomicBool);

    impl Watcher for AfterPrinting {
        fn should_stop(&self) -> bool {
            self.0.load(Ordering::Relaxed)
        }

        fn print(&self, _: &str) {
            self.0.store(true, Ordering::Relaxed);
        }
    }

    // A fault inside a built-in points at its call. The draw keeps the compiler from making that call.
    for (value, call) in [
        ("(identity-matrix (* one 1000))", "(inverse x)"),
        ("(identity-matrix (* one 500))", "(mmul x x)"),
        ("(vec (range (* one 300000)))", "(frequencies x)"),
        ("(vec (range (* one 300000)))", "(sort x)"),
    ] {
        let mut session = Session::new(Options::default());
        session.set_watcher(Arc::new(AfterPrinting::default()));
        let program = format!("(let [one (+ 1 (rand-int 1)), x {value}] (println) (nil? (first {call})))");
        let fault = session.eval(&Source::new("model", program)).unwrap_err();
        assert_eq!((fault.kind, fault.span.as_ref().map(Span::text)), (FaultKind::Interrupted, Some(call)));
    }
}
