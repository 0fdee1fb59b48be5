//! Saving a filter, and going on from there.

use std::fs;

use verger::report::{WithStatus, write_json_line};
use verger::{Backend, Filter, OnImpossible, Options, SavedFilter, Shortcut, Source};

use super::{REGIMES, Row, assert_near, command, filter, folder_with, lines, readings, smoothed, table};
use crate::support::{finish, root};

const STEP: &str = "(defn step [was-high y]
  (let [high (sample (flip (if was-high 0.9 0.2)))] (observe (normal (if high 1 -1) 1) y) (predict :high high) high))
";

/// Ways to go through the rows with `step`. Each has the posterior of [`REGIMES`].
const SPELLINGS: [(&str, &str); 7] = [
    ("reduce", "(defquery q [rows] (reduce (fn [high row] (step high (:y row))) false rows))"),
    ("map", "(defquery q [rows] (reduce step false (map :y rows)))"),
    (
        "loop",
        "(defquery q [rows] (loop [high false, left rows] (when (seq left) (recur (step high (:y (first left))) (rest left)))))",
    ),
    (
        "next",
        "(defquery q [rows] (loop [high false, left (seq rows)] (when left (recur (step high (:y (first left))) (next left)))))",
    ),
    ("doseq", "(defquery q [rows] (let [high (atom false)] (doseq [{y :y} rows] (swap! high step y))))"),
    (
        "recursion",
        "(defn track [high left] (if (empty? left) high (track (step high (:y (first left))) (rest left))))
                   (defquery q [rows] (track false rows))",
    ),
    ("top-level", "(store :high false) (doseq [row rows] (store :high (step (retrieve :high) (:y row))))"),
];

/// Programs with more in their states.
const OTHERS: [&str; 10] = [
    "(defquery q [rows] (loop [high false, [row & more] rows] (when row (recur (step high (:y row)) more))))",
    "(defquery q [rows] (loop [high false, [row :as left] rows] (when row (recur (step high (:y row)) (rest left)))))",
    "(defquery q [rows]
       (let [rate (sample (categorical {0.1 1, 0.4 1})), noise (normal 0 (+ 1 rate))]
         (reduce (fn [high row] (let [high (sample (flip rate))] (observe noise (- (:y row) (if high 1 0))) (predict :rate rate) high))
                 false rows)))",
    "(defn track [left mean] (doseq [row left] (observe (normal mean 1) (:y row)) (predict :mean mean)))
     (defquery q [rows] (if (sample (flip 0.5)) (track rows -1) (track rows 1)))",
    "(defquery q [rows] (predict :start 1) (doseq [[a b] (partition 2 (filter #(> (:y %) -1.5) rows))] (step (pos? (:y a)) (:y b))))",
    "(defquery q [rows] (doseq [[at row] (map-indexed vector (take 9 rows))] (step (odd? at) (:y row))))",
    // Runs that end early, and predictions that only some make.
    "(defquery q [rows]
       (loop [left rows, at 0]
         (if (or (empty? left) (sample (flip 0.2)))
           at
           (do (when (step false (:y (first left))) (predict :alarm at)) (recur (rest left) (inc at))))))",
    "(defquery q [rows]
       (let [coin (mem (fn [side] (sample (flip 0.5)))), process (CRP 1.0)]
         (catch :done (doseq [row rows] (predict :p (probabilities (produce process))) (step (coin (pos? (:y row))) (:y row))))))",
    "(defquery q [rows]
       (reduce (fn [[high odd] row] (predict :odd (pr-str (take 3 (:more odd)) (keys odd) (dissoc odd :more))) [(step high (:y row)) (assoc odd :last row)])
               [false {:z \":text\" :a (/ 1 3) :more (drop 1 (cycle [1 2 3])) :range (range 100) :set #{'s \\c nil ##Inf -0.0} :f inc
                       :sorted (sorted-map 2 1 1 2) :big (*' 99999999999 99999999999) :name (gensym) :list '(1 (2))}]
               rows)
       nil)",
    "(defquery q [rows] (doseq [row rows] (let [n (sample (poisson 1e-30))] (observe (normal n 1) (:y row)) (predict :n n))))",
];

/// What a filter gives for `y`, as the command line prints it.
fn step(filter: &mut Filter, y: f64) -> String {
    let Ok(predictions) = filter.step(&Row { y }) else { return "no more".into() };
    let mut text = Vec::new();
    predictions.iter().for_each(|one| write_json_line(&mut text, &WithStatus(one, filter.status())).unwrap());
    String::from_utf8(text).unwrap()
}

/// A new filter, at the checkpoint of the `old` one.
fn restarted(old: &mut Filter, program: &str, options: &Options) -> Filter {
    let saved = old.save().unwrap_or_else(|fault| panic!("{program}: {fault}"));
    let saved = SavedFilter::parse(&Source::new("saved", saved.text())).unwrap();
    let mut new = filter(program, options);
    new.restore(&saved).unwrap_or_else(|fault| panic!("{program}: {fault}\n{}", saved.text()));
    new
}

fn programs() -> impl Iterator<Item = String> {
    SPELLINGS.iter().map(|spelling| spelling.1).chain(OTHERS).map(|query| format!("{STEP}{query}"))
}

#[test]
fn a_filter_that_is_restarted_at_every_row_gives_the_same_bits() {
    for program in programs() {
        for lag in [None, Some(2)] {
            let options = Options { lag, nursery: Some(1), ..Options::default() };
            let (mut unbroken, mut broken) = (filter(&program, &options), filter(&program, &options));
            for filter in [&mut unbroken, &mut broken] {
                filter.take_predictions().unwrap();
            }
            for y in readings(7) {
                broken = restarted(&mut broken, &program, &options);
                assert_eq!(step(&mut broken, y), step(&mut unbroken, y), "{program} {lag:?}");
            }
            let [whole, pieced] = [unbroken, broken].map(|filter| filter.finish().unwrap());
            assert_eq!(
                serde_json::to_string(&pieced.predictions).unwrap(),
                serde_json::to_string(&whole.predictions).unwrap()
            );
            assert_eq!((pieced.log_evidence, pieced.exact), (whole.log_evidence, whole.exact), "{program}");
        }
    }
}

#[test]
fn a_checkpoint_does_not_depend_on_how_the_program_was_compiled() {
    let plain =
        Options { disabled: vec![Shortcut::Inlining, Shortcut::Constants, Shortcut::Memo], ..Options::default() };
    // These two are refused, for a place or a value that only one of the compilers has.
    for program in programs().filter(|program| !program.contains("(track rows -1)") && !program.contains("map-indexed"))
    {
        let [mut unbroken, mut broken] = [(); 2].map(|()| filter(&program, &Options::default()));
        for (y, options) in readings(5).into_iter().zip([&plain, &Options::default()].into_iter().cycle()) {
            let [wanted, got] = [&mut unbroken, &mut broken].map(|filter| filter.step(&Row { y }).unwrap());
            assert_eq!(got.len(), wanted.len(), "{program}");
            assert_near(Some(broken.status().log_evidence), unbroken.status().log_evidence, 1e-12);
            broken = restarted(&mut broken, &program, options);
        }
    }
}

#[test]
fn particles_go_on_from_a_checkpoint() {
    let program = "(defquery walk [rows]
      (reduce (fn [{:keys [x]} row] (let [x (sample (normal x 1))] (observe (normal x 1) (:y row)) (predict :x x) {:x x}))
              {:x 0.0} rows))";
    for (backend, disabled) in
        [(Backend::Smc, vec![]), (Backend::Smc, vec![Shortcut::Lanes]), (Backend::Marginal, vec![])]
    {
        let options = Options { backend, disabled, particles: Some(3000), ..Options::default() };
        let (mut filter, mut mean, mut variance) = (filter(program, &options), 0.0, 0.0);
        for y in readings(4) {
            filter = restarted(&mut filter, program, &options);
            // The Kalman filter.
            variance = (variance + 1.0) / (variance + 2.0);
            mean += variance * (y - mean);
            assert_near(filter.step(&Row { y }).unwrap()[0].mean, mean, 0.08);
        }
    }
}

#[test]
fn a_skipped_row_is_skipped_again_under_a_lag() {
    let options = Options { lag: Some(3), on_impossible: OnImpossible::Skip, ..Options::default() };
    let [mut unbroken, mut broken] = [(); 2].map(|()| filter(REGIMES, &options));
    for y in [50.0, 0.3, -1.0, 50.0, 50.0, 1.0, 0.2, 0.4, 0.1] {
        broken = restarted(&mut broken, REGIMES, &options);
        assert_eq!(step(&mut broken, y), step(&mut unbroken, y));
    }
}

#[test]
fn a_fault_leaves_the_checkpoint_of_the_rows_before_it() {
    let (folder, readings) = (folder_with(REGIMES), readings(6));
    let go_on = |input: &str| finish(&mut command(folder.path(), "--filtering --checkpoint saved.json"), input);
    for (bad, rows) in [("50", 0..2), ("1,2", 2..4)] {
        assert_eq!(go_on(&format!("{}{bad}\n", table(&readings[rows.clone()]))).status, Some(1));
        assert_eq!(SavedFilter::read(&folder.path().join("saved.json")).unwrap().rows(), rows.end as u64);
    }
    let last = &lines(&go_on(&table(&readings[4..])))[1];
    assert_eq!(last["index"], 5);
    assert_near(last["mean"].as_f64(), smoothed(&readings).0[5], 1e-12);
}

#[test]
fn what_cannot_be_used_is_refused_and_left_as_it_is() {
    let folder = folder_with(&format!("(def spare 1) {REGIMES}"));
    let path = folder.path().join("saved.json");
    let go_on =
        |flags: &str| finish(&mut command(folder.path(), &format!("--checkpoint saved.json {flags}")), "y\n1\n");
    assert_eq!(go_on("--filtering").status, Some(0));
    let saved = fs::read_to_string(&path).unwrap();
    let refuses = |text: &str, flags: &str, says: &str| {
        fs::write(&path, text).unwrap();
        let outcome = go_on(flags);
        assert!(outcome.status > Some(0) && outcome.stdout.is_empty() && outcome.stderr.contains(says), "{outcome:?}");
        assert_eq!(fs::read_to_string(&path).unwrap(), text);
    };
    refuses(&saved, "--filtering --arg spare=2", "another program");
    refuses(&saved, "--lag 1", "no --lag");
    refuses(&saved, "", "--filtering or --lag");
    refuses(&saved, "--filtering --backend mh", "marginal or smc");
    refuses(&saved[..saved.len() - 9], "--filtering", "not a whole checkpoint");
    refuses("notes", "--filtering", "not a whole checkpoint");
    refuses(&saved.replace("\"version\": 1", "\"version\": 2"), "--filtering", "version 2");
    refuses(&saved.replace("%reduce/acc", "total"), "--filtering", "no value for %reduce/acc");
    fs::write(folder.path().join("model.ppl"), format!("(def spare 1) {}", REGIMES.replace("0.9", "0.8"))).unwrap();
    refuses(&saved, "--filtering", "another program");

    fs::remove_file(&path).unwrap();
    let planning = "(defn agent [] (feature :x (decide :start [1 2])))
      (defquery q [rows] (let [policy (soft-policy agent {:x (sample (discrete [1 1]))})]
        (doseq [row rows] (predict :action (sample (action-dist policy :start))))))";
    fs::write(folder.path().join("model.ppl"), planning).unwrap();
    for flags in ["--filtering", "--lag 2"] {
        let outcome = go_on(flags);
        assert!(
            outcome.status == Some(1) && outcome.stdout.is_empty() && outcome.stderr.contains("`policy`"),
            "{outcome:?}"
        );
        assert!(!path.exists());
    }
}

#[test]
fn a_damaged_checkpoint_is_a_fault_and_no_panic() {
    let program = format!("{STEP}{}", OTHERS[8]);
    let mut old = filter(&program, &Options::default());
    old.step(&Row { y: 0.5 }).unwrap();
    let text = old.save().unwrap().text().to_owned();
    let starts = text.match_indices([':', '[']).map(|(at, _)| at + 1);
    for (start, other) in starts.step_by(3).zip(["null", "7", "[]", "{\"cell\":9}", "\":k\""].into_iter().cycle()) {
        let mut values = serde_json::Deserializer::from_str(&text[start..]).into_iter::<serde_json::Value>();
        let Some(Ok(_)) = values.next() else { continue };
        let damaged = format!("{}{other}{}", &text[..start], &text[start + values.byte_offset()..]);
        let Ok(saved) = SavedFilter::parse(&Source::new("saved", damaged)) else { continue };
        let mut new = filter(&program, &Options::default());
        _ = new.restore(&saved).and_then(|()| new.step(&Row { y: 0.5 }));
    }
}

/// They were written after the first five readings, and are never written again.
#[test]
fn the_checkpoints_of_version_1_open() {
    let (folder, readings) = (root().join("tests/saved/checkpoint-1"), readings(6));
    for (name, lag) in SPELLINGS.iter().map(|spelling| (spelling.0, None)).chain([("lagged", Some(2))]) {
        let program = fs::read_to_string(folder.join(format!("{name}.ppl"))).unwrap();
        let mut filter = filter(&program, &Options { lag, ..Options::default() });
        filter.restore(&SavedFilter::read(&folder.join(format!("{name}.json"))).unwrap()).unwrap();
        let (predictions, (chances, log_evidence)) =
            (filter.step(&Row { y: readings[5] }).unwrap(), smoothed(&readings));
        assert_eq!(predictions[0].index, 5 - lag.unwrap_or(0), "{name}");
        assert_near(predictions[0].mean, chances[predictions[0].index], 1e-12);
        assert_near(Some(filter.status().log_evidence), log_evidence, 1e-12);
    }
}

/// Both hold a random walk after five readings: one as a Gaussian, and the other as 40 particles.
#[test]
fn the_beliefs_and_particles_of_version_1_open() {
    let (folder, readings) = (root().join("tests/saved/checkpoint-1"), readings(6));
    let kalman = |(mean, variance): (f64, f64), y: &f64| {
        let gain = (variance + 1.0) / (variance + 2.0);
        (mean + gain * (y - mean), gain)
    };
    let mean = readings.iter().fold((0.0, 0.0), kalman).0;
    for (name, backend, error) in [("beliefs", Backend::Auto, 1e-12), ("particles", Backend::Smc, 0.5)] {
        let program = fs::read_to_string(folder.join(format!("{name}.ppl"))).unwrap();
        let mut filter = filter(&program, &Options { backend, particles: Some(40), ..Options::default() });
        filter.restore(&SavedFilter::read(&folder.join(format!("{name}.json"))).unwrap()).unwrap();
        let predictions = filter.step(&Row { y: readings[5] }).unwrap();
        assert_eq!(predictions[0].index, 5, "{name}");
        assert_near(predictions[0].mean, mean, error);
    }
}
