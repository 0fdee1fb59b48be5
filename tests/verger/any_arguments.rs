//! Every function of the library, called with arguments of every kind: a value or a fault, never a panic or a hang.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::time::Duration;

use rand::{RngExt, SeedableRng};
use verger::{Checkpoint, Datum, Doc, Driver, FaultKind, Limits, Options, Rng, Session, Source, documentation};

use crate::fuzzing::targets::values_of_every_kind;
use crate::support::assert_none;

/// Calls of each function with each count of arguments from two to four. `VERGER_CALLS` asks for more.
fn calls() -> usize {
    std::env::var("VERGER_CALLS").map_or(30, |calls| calls.parse().unwrap())
}

fn options() -> Options {
    Options { limits: Limits { max_memory: 16 << 20, max_steps: 20_000 }, threads: Some(1), ..Options::default() }
}

struct Caller {
    kinds: Vec<String>,
    /// Hears of each call before it is made.
    progress: Sender<String>,
    rng: Rng,
    problems: Vec<String>,
}

impl Caller {
    fn pick(&mut self, count: usize) -> Vec<usize> {
        (0..count).map(|_| self.rng.random_range(0..self.kinds.len())).collect()
    }

    fn attempt(&mut self, name: &str, picks: &[usize], make: impl FnOnce(&str) -> verger::Result<()>) {
        let call =
            format!("({name}{})", picks.iter().map(|&kind| format!(" {}", self.kinds[kind])).collect::<String>());
        self.progress.send(call.clone()).unwrap();
        match catch_unwind(AssertUnwindSafe(|| make(&call))) {
            Ok(Err(fault)) if fault.kind == FaultKind::Unforced || fault.message.contains("`%") => {
                self.problems.push(format!("{call} shows the library's insides: {fault}"));
            }
            Ok(_) => {}
            Err(_) => self.problems.push(format!("{call} panics")),
        }
    }
}

fn check(work: fn(&mut Caller)) {
    let (progress, calls) = channel();
    let worker = std::thread::spawn(move || {
        let (kinds, rng) = (values_of_every_kind(), Rng::seed_from_u64(1));
        let mut caller = Caller { kinds, progress, rng, problems: Vec::new() };
        work(&mut caller);
        caller.problems
    });
    let mut latest = String::new();
    loop {
        match calls.recv_timeout(Duration::from_secs(180)) {
            Ok(call) => latest = call,
            Err(RecvTimeoutError::Timeout) => panic!("{latest} hangs"),
            Err(RecvTimeoutError::Disconnected) => return assert_none(&worker.join().unwrap()),
        }
    }
}

/// A query whose first draw stands for the number of a function, and those of the kinds of its arguments.
fn dispatcher(functions: &[Doc], kinds: &[String]) -> String {
    let arities = |name| ["", "a", "a b", "a b c", "a b c d"].map(|names| format!("([{names}] ({name} {names}))"));
    let functions: String = functions.iter().map(|entry| format!("(fn {})", arities(entry.name).concat())).collect();
    format!(
        "(def all-functions [{functions}]) (def all-kinds [{}])
         (defquery dispatch []
           (let [[function & picks] (sample (uniform-choice [[0] [1]]))]
             (apply (all-functions function) (map all-kinds picks))))",
        kinds.join(" ")
    )
}

fn dispatch(driver: &mut Driver, numbers: impl Iterator<Item = usize>) -> verger::Result<()> {
    let (mut value, mut rng) = (Some(Datum::vector(numbers.map(|n| Datum::Int(n as i64)))), Rng::seed_from_u64(1));
    let mut checkpoint = driver.start()?.checkpoint;
    while let Checkpoint::Draw(run) = checkpoint {
        let value = value.take().map_or_else(|| driver.draw(&run, &mut rng), Ok)?;
        checkpoint = driver.resume(&run, &value)?.checkpoint;
    }
    Ok(())
}

/// Compiling takes far longer than a call, so one program makes them all.
#[test]
fn no_function_panics_or_hangs() {
    check(|caller| {
        let functions: Vec<_> = documentation().into_iter().filter(|entry| entry.group != "Forms").collect();
        let program = Source::new("calls", dispatcher(&functions, &caller.kinds));
        let model = Session::new(Options::default()).compile(&program, None).unwrap();
        let call_all = |driver: &mut Driver| {
            for (number, entry) in functions.iter().enumerate() {
                let mut lists: Vec<_> = (0..caller.kinds.len()).map(|kind| vec![kind]).chain([vec![]]).collect();
                lists.extend((0..3 * calls()).map(|call| caller.pick(2 + call % 3)));
                for picks in lists {
                    let numbers = [number].into_iter().chain(picks.iter().copied());
                    caller.attempt(entry.name, &picks, |_| dispatch(driver, numbers));
                }
            }
            Ok(())
        };
        model.drive(&options(), call_all).unwrap();
    });
}

/// Here the macros and the compiler see the arguments too.
#[test]
fn no_call_that_is_written_out_panics_or_hangs() {
    check(|caller| {
        for entry in documentation() {
            for call in 0..if entry.group == "Forms" { calls() / 2 } else { calls() / 10 } {
                let picks = caller.pick(1 + call % 4);
                caller.attempt(entry.name, &picks, |call| Session::new(options()).load(&Source::new("call", call)));
            }
        }
    });
}
