//! Every function of the library, called with arguments of every kind: a value or a fault, never a panic or a hang.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::time::Duration;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use verger::{FaultKind, Limits, Options, Session, Source, documentation};

use crate::support::assert_none;

const KINDS: &str = r#"
    nil | true | 0 | 1 | 2 | -1 | 3 | 0.5 | -0.0 | 2.5 | 1/3 | 1000000000000 | 9223372036854775807 | -9223372036854775808
    | 1e308 | -1e308 | 1e-320 | ##NaN | ##Inf | ##-Inf | (*' 9223372036854775807 99) | \a | "" | "aé%s%" | "(1 [" | #"(a*)|"
    | :a | 'a | [] | () | {} | #{} | [1 2] | [0.25 0.75] | '(3 1 2) | [##NaN 1 -1] | [nil :a "b" 1] | [[1 2] [3 4]]
    | [[2.0 0.5] [0.5 1.0]] | [[1] [2 3] []] | [[:a 1] [:b 2]] | {:a 1 :b [2]} | #{1 :a} | (vec (range 70))
    | (zipmap (range 70) (range)) | (set (range 70)) | (rest (vec (range 70))) | (cons 1 (range 3)) | (range 1000000000000)
    | (range) | (cycle [1 2]) | (cons 0 (range)) | (iterate dec 0) | (lazy-seq [1 2]) | (lazy-seq nil)
    | ((fn from [n] (lazy-seq (cons n (from (inc n))))) 0) | [(lazy-seq [1]) (iterate dec 0)] | {:a (lazy-seq [1])}
    | (reduce (fn [v _] [v]) [] (range 5000)) | (reduce (fn [v _] [v v]) [] (range 12)) | inc | + | (fn [& xs] xs)
    | (fn [& _] (sample (flip 0.5))) | (normal 0 1) | (categorical {:a 1}) | (CRP 1) | (reduced 1) | (atom 1)"#;

/// Calls of each function with each count of arguments from two to four. `VERGER_CALLS` asks for more.
fn calls() -> usize {
    std::env::var("VERGER_CALLS").map_or(2, |calls| calls.parse().unwrap())
}

/// Tells `progress` of each call before it is made, and gives those that went wrong.
fn call_everything(progress: &Sender<String>) -> Vec<String> {
    let kinds: Vec<_> = KINDS.split_whitespace().collect::<Vec<_>>().join(" ").split(" | ").map(String::from).collect();
    let limits = Limits { max_memory: 16 << 20, max_steps: 20_000 };
    let (mut rng, mut problems) = (StdRng::seed_from_u64(1), Vec::new());
    for name in documentation().iter().map(|entry| entry.name) {
        let new_session = || Session::new(Options { limits, threads: Some(1), ..Options::default() });
        let mut session = new_session();
        let lone = (0..kinds.len()).filter(|kind| calls() > 2 || (kind + name.len()) % 8 == 0).map(|kind| vec![kind]);
        let several = (2..=4).flat_map(|count| std::iter::repeat_n(count, calls()));
        let several = several.map(|count| (0..count).map(|_| rng.random_range(0..kinds.len())).collect());
        for picks in lone.chain(several).chain([vec![]]) {
            let call = format!("({name}{})", picks.iter().map(|&kind| format!(" {}", kinds[kind])).collect::<String>());
            progress.send(call.clone()).unwrap();
            match catch_unwind(AssertUnwindSafe(|| session.eval(&Source::new("call", call.as_str())))) {
                Ok(Err(fault)) if fault.kind == FaultKind::Unforced || fault.message.contains("`%") => {
                    problems.push(format!("{call} shows the library's insides: {fault}"));
                }
                Ok(_) => {}
                Err(_) => {
                    problems.push(format!("{call} panics"));
                    session = new_session();
                }
            }
        }
    }
    problems
}

#[test]
#[ignore = "slow: run it with `cargo test --release any_arguments -- --ignored`"]
fn no_call_panics_or_hangs() {
    let (progress, calls) = channel();
    let worker = std::thread::spawn(move || call_everything(&progress));
    let mut latest = String::new();
    loop {
        match calls.recv_timeout(Duration::from_secs(30)) {
            Ok(call) => latest = call,
            Err(RecvTimeoutError::Timeout) => panic!("{latest} hangs"),
            Err(RecvTimeoutError::Disconnected) => return assert_none(&worker.join().unwrap()),
        }
    }
}
