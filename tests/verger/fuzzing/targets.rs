//! What the fuzzers in `fuzz/` do with each input. Any bytes must give a value or a fault that can be shown.

use std::io::{BufReader, Cursor, sink};
use std::sync::Arc;
use std::time::{Duration, Instant};

use verger::data::{Data, Format, Rows, decode};
use verger::{Answer, Backend, Fault, FaultKind, Limits, Options, Session, Shortcut, Source, Watcher};
use verger::{read_datum, report, tokens};

const VALUES: &str = r#"
    nil | true | 0 | 1 | 2 | -1 | 3 | 0.5 | -0.0 | 2.5 | 1/3 | 1000000000000 | 9223372036854775807 | -9223372036854775808
    | 1e308 | -1e308 | 1e-320 | ##NaN | ##Inf | ##-Inf | (*' 9223372036854775807 99) | \a | "" | "aé%s%" | "(1 [" | #"(a*)|"
    | :a | 'a | [] | () | {} | #{} | [1 2] | [0.25 0.75] | '(3 1 2) | [##NaN 1 -1] | [nil :a "b" 1] | [[1 2] [3 4]]
    | [[2.0 0.5] [0.5 1.0]] | [[1] [2 3] []] | [[:a 1] [:b 2]] | {:a 1 :b [2]} | #{1 :a} | (vec (range 70))
    | (zipmap (range 70) (range)) | (set (range 70)) | (rest (vec (range 70))) | (cons 1 (range 3)) | (range 1000000000000)
    | (range) | (cycle [1 2]) | (cons 0 (range)) | (iterate dec 0) | (lazy-seq [1 2]) | (lazy-seq nil)
    | ((fn from [n] (lazy-seq (cons n (from (inc n))))) 0) | [(lazy-seq [1]) (iterate dec 0)] | {:a (lazy-seq [1])}
    | (reduce (fn [v _] [v]) [] (range 5000)) | (reduce (fn [v _] [v v]) [] (range 12)) | inc | + | (fn [& xs] xs)
    | (fn [& _] (sample (flip 0.5))) | (normal 0 1) | (categorical {:a 1}) | (CRP 1) | (reduced 1) | (atom 1)"#;

/// Expressions for ordinary and awkward values.
pub fn values_of_every_kind() -> Vec<String> {
    VALUES.split_whitespace().collect::<Vec<_>>().join(" ").split(" | ").map(String::from).collect()
}

/// Reads a text as tokens, as forms and as a value, which must print as something that reads back alike.
pub fn reader(bytes: &[u8]) {
    let Some(source) = shown(decode("input", bytes)) else { return };
    tokens(source.text()).for_each(|token| assert!(!source.text()[token.range].is_empty()));
    Session::new(Options::default()).check(&source).iter().take(3).for_each(show);
    if let Some(value) = shown(read_datum(&source)) {
        let printed = value.to_string();
        let again = read_datum(&Source::new("printed", printed.as_str()));
        assert_eq!(again.map(|value| value.to_string()).ok(), Some(printed));
    }
}

/// Runs a text as a script, and as a model. The backend and its options follow from the bytes.
pub fn compiler(bytes: &[u8]) {
    let Some(source) = shown(decode("input", bytes)) else { return };
    let options = options_for(bytes);
    shown(session(&options).eval(&source)).map(|value| value.to_string());
    if let Some(model) = shown(session(&options).compile(&source, None)) {
        shown(model.infer(&options, &Deadline::soon())).iter().for_each(write_out);
    }
}

/// Reads a file in every format, and as a stream that arrives in pieces.
pub fn data(bytes: &[u8]) {
    let pieces = BufReader::with_capacity(1 + bytes.len() % 7, Cursor::new(bytes.to_vec()));
    Rows::new("input", pieces).for_each(|row| drop(shown(row)));
    let Some(source) = shown(decode("input", bytes)) else { return };
    for format in [Format::Table, Format::Json, Format::JsonLines, Format::Edn] {
        let Some(data) = shown(Data::parse(&source, format)) else { continue };
        let mut session = session(&options_for(bytes));
        session.bind_data("rows", data).unwrap();
        shown(session.eval(&Source::new("program", "[rows (inc (:light (first rows)))]")));
    }
}

fn options_for(bytes: &[u8]) -> Options {
    let choice = bytes.iter().fold(0_usize, |hash, &byte| hash.wrapping_mul(31).wrapping_add(byte.into()));
    let one_in_four = |place: usize| (choice >> (3 + 2 * place)).is_multiple_of(4);
    Options {
        backend: Some(Backend::ALL[choice % 8])
            .filter(|&backend| backend != Backend::Nuts || one_in_four(8))
            .unwrap_or_default(),
        samples: Some(8),
        chains: Some(2),
        warmup: Some(4),
        particles: Some(20),
        threads: Some(1),
        filtering: one_in_four(0),
        draws: one_in_four(1),
        best: one_in_four(2) && one_in_four(3),
        disabled: Shortcut::ALL
            .get((choice >> 11) % (Shortcut::ALL.len() + 4))
            .map(|named| named.1)
            .into_iter()
            .collect(),
        limits: Limits { max_memory: 8 << 20, max_steps: 5_000 },
        ..Options::default()
    }
}

fn session(options: &Options) -> Session {
    let mut session = Session::new(options.clone());
    session.set_watcher(Arc::new(Deadline::soon()));
    session
}

/// No limit bounds the total time of an inference, so only work that cannot be stopped counts as a hang.
struct Deadline(Instant);

impl Deadline {
    fn soon() -> Deadline {
        Deadline(Instant::now() + Duration::from_millis(50))
    }
}

impl Watcher for Deadline {
    fn should_stop(&self) -> bool {
        Instant::now() > self.0
    }
}

fn write_out(answer: &Answer) {
    report::write_json(&mut sink(), answer).unwrap();
    report::write_csv(&mut sink(), &answer.predictions).unwrap();
    report::write_draws(&mut sink(), answer.draws.as_deref().unwrap_or_default()).unwrap();
}

fn shown<T>(outcome: verger::Result<T>) -> Option<T> {
    outcome.inspect_err(show).ok()
}

fn show(fault: &Fault) {
    assert_ne!(fault.kind, FaultKind::Unforced);
    assert!(!fault.render(false).is_empty());
}
