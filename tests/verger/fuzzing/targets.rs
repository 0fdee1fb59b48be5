//! What the fuzzers in `fuzz/` do with each input. Any bytes must give a value or a fault that can be shown.

use std::io::{BufReader, Cursor, sink};
use std::sync::Arc;
use std::time::{Duration, Instant};

use verger::data::{Data, Format, Rows, decode};
use verger::{Answer, Backend, Datum, Fault, FaultKind, Filter, Limits, Options, Prediction, SavedFilter, Session};
use verger::{Shortcut, Source, Watcher, read_datum, report, tokens};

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

/// Reads a Bayesian network. Each row of a table that is accepted must be a distribution.
pub fn network(bytes: &[u8]) {
    const ARE_DISTRIBUTIONS: &str = "(every? (fn [{:keys [values table]}]
        (every? #(and (< 0.9 (sum %) 1.1) (not-any? neg? %)) (partition-all (count values) (flatten table)))) rows)";
    let Some(mut session) = session_with(bytes, Format::Bif) else { return };
    let verdict = session.eval(&Source::new("program", ARE_DISTRIBUTIONS)).map_err(|fault| fault.kind);
    assert!(matches!(verdict, Ok(Datum::Bool(true)) | Err(FaultKind::Limit)), "{verdict:?}");
}

/// Reads a planning domain or problem, and walks through its list.
pub fn pddl(bytes: &[u8]) {
    let Some(mut session) = session_with(bytes, Format::Pddl) else { return };
    shown(session.eval(&Source::new("program", "(pr-str (flatten rows))")));
}

/// Filters a stream of JSON Lines that arrives in pieces. Its rows must be those that the whole file has.
pub fn stream(bytes: &[u8]) {
    const PROGRAM: &str =
        "(doseq [{y :y} rows] (let [high (sample (flip 0.5))] (observe (normal (if high 1 0) 1) y) (predict high)))";
    let rows = |piece| Rows::of_json_lines("input", BufReader::with_capacity(piece, Cursor::new(bytes.to_vec())));
    let read = |piece| rows(piece).map(|row| shown(row).map(|row| row.to_string())).collect::<Vec<_>>();
    assert_eq!(read(1 + bytes.len() % 7), read(1 << 16));
    // Compiling takes a hundred times as long as reading.
    if !bytes.len().is_multiple_of(16) {
        return;
    }
    let options = Options { filtering: true, ..small() };
    let mut session = Session::new(options.clone());
    session.bind_rows("rows", rows(64));
    let model = session.compile(&Source::new("program", PROGRAM), None).unwrap();
    shown(model.infer(&options, &())).iter().for_each(write_out);
}

/// The bytes are a program, a zero, and a checkpoint. A filter that opens it must go on, and save one that opens too.
pub fn checkpoint(bytes: &[u8]) {
    let Some((program, saved)) = str::from_utf8(bytes).ok().and_then(|text| text.split_once('\0')) else { return };
    let Some(saved) = shown(SavedFilter::parse(&Source::new("saved", saved))) else { return };
    let restored = |saved: &SavedFilter| -> verger::Result<Filter> {
        let options = Options { lag: saved.text().replace(' ', "").contains("\"lag\":2").then_some(2), ..small() };
        let mut filter = Session::new(options).filter(&Source::new("program", program), None, "rows")?;
        filter.restore(saved).map(|()| filter)
    };
    let Some(mut filter) = shown(restored(&saved)) else { return };
    for row in ["{:y 0.5}", "{:y -1.0}"] {
        shown(filter.step_datum(read_datum(&Source::new("row", row)).unwrap()));
    }
    shown(filter.save().and_then(|again| restored(&again)));
    shown(filter.finish()).iter().for_each(write_out);
}

/// Runs a text as a model, with and without the shortcuts. Where both answers are exact, they must be equal.
pub fn shortcuts(bytes: &[u8]) {
    let Some(source) = shown(decode("input", bytes)) else { return };
    let exact = |options: Options| {
        let model = Session::new(options.clone()).compile(&source, None).ok()?;
        let answer = model.infer(&options, &Deadline(Instant::now() + Duration::from_secs(1))).ok()?;
        (answer.exact && !answer.interrupted && answer.warnings.is_empty()).then_some(answer)
    };
    let options = Options { backend: Backend::Marginal, filtering: options_for(bytes).filtering, ..small() };
    let all_but_beliefs = Shortcut::ALL.iter().map(|named| named.1).filter(|&shortcut| shortcut != Shortcut::Beliefs);
    let Some(plain) = exact(Options { disabled: all_but_beliefs.collect(), ..options.clone() }) else { return };
    let on_unions = Options { forces_unions: true, disabled: vec![Shortcut::Elimination], ..options.clone() };
    for answer in [options, on_unions].into_iter().filter_map(exact) {
        assert!(are_close(answer.log_evidence, plain.log_evidence), "{:?}", answer.shortcuts);
        for wanted in &plain.predictions {
            let found = answer.predictions.iter().find(|found| found.name() == wanted.name());
            let is_negligible = wanted.mass.is_some_and(|mass| mass < 1e-8);
            assert!(is_negligible || found.is_some_and(|found| agree(found, wanted)), "{found:?}, not {wanted:?}");
        }
    }
}

fn agree(found: &Prediction, wanted: &Prediction) -> bool {
    // A sum may be rounded otherwise, and nothing tells two functions apart.
    let is_discrete = |value: &Datum| !value.to_string().contains(['.', '#', '<']);
    let mut rows = wanted.distribution.iter().flatten().filter(|row| is_discrete(row.0));
    let is_tame = wanted.sd.is_some_and(|sd| sd < 1e6);
    rows.all(|(value, chance)| are_close(found.probability(value), Some(chance)))
        && (!is_tame || are_close(found.mean, wanted.mean))
}

fn are_close(found: Option<f64>, wanted: Option<f64>) -> bool {
    let is_apart = |(found, wanted): (f64, f64)| (found - wanted).abs() > 1e-6 * wanted.abs().max(1.0);
    !found.zip(wanted).is_some_and(is_apart)
}

fn session_with(bytes: &[u8], format: Format) -> Option<Session> {
    let data = shown(decode("input", bytes).and_then(|source| Data::parse(&source, format)))?;
    let mut session = Session::new(small());
    session.bind_data("rows", data).unwrap();
    Some(session)
}

/// Options under which nothing takes long.
fn small() -> Options {
    let limits = Limits { max_memory: 8 << 20, max_steps: 100_000 };
    Options { particles: Some(200), threads: Some(1), limits, ..Options::default() }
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
