//! A model at the top level beside a `defquery`, and made-up data.

use std::process::Command;

use serde_json::{Value, json};
use verger::{Answer, Options, Session, Source};

use crate::support::{Outcome, VERGER, finish};

const RAIN: &str = "(assume rain (sample (flip 0.2)))\n(observe (flip (if rain 0.9 0.05)) true)\n";
const WEATHER: &str = "(defquery weather []\n  (observe (flip (if rain 0.9 0.05)) true)\n  (predict :rain rain))\n";
const RAIN_GIVEN_WET: f64 = 0.18 / 0.22;

/// Calls `verger` beside `model.ppl`, which holds `program`.
fn call(program: &str, arguments: &str, input: &str) -> Outcome {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("model.ppl"), program).unwrap();
    finish(Command::new(VERGER).args(arguments.split(' ')).current_dir(folder.path()), input)
}

fn json_of(outcome: Outcome) -> Value {
    assert_eq!(outcome.status, Some(0), "{outcome:?}");
    serde_json::from_str(&outcome.stdout).unwrap()
}

fn answer_in(session: &Session, program: &str) -> Answer {
    let model = session.compile(&Source::new("model.ppl", program), None);
    let answer = model.and_then(|model| model.infer(session.options(), &()));
    answer.unwrap_or_else(|fault| panic!("{program}\n{}", fault.render(false)))
}

fn answer(program: &str) -> Answer {
    answer_in(&Session::new(Options::default()), program)
}

fn made_up(answer: &Answer) -> Vec<&str> {
    answer.made_up.iter().map(|value| value.name.as_str()).collect()
}

#[track_caller]
fn assert_exact(answer: &Answer, mean: f64, evidence: f64, program: &str) {
    let found = (answer.predictions[0].mean.unwrap(), answer.log_evidence.unwrap().exp());
    assert!((found.0 - mean).abs() < 1e-12 && (found.1 - evidence).abs() < 1e-12, "{found:?} for {program}");
    assert!(answer.exact && answer.made_up.is_empty(), "{program}");
}

#[test]
fn what_the_top_level_assumes_and_observes_starts_the_model() {
    let wet = "(observe (flip (if rain 0.9 0.05)) true)";
    let (assumed, asked) = ("(assume rain (sample (flip 0.2)))", "(defquery weather [] (predict :rain rain))");
    let watch = "(defn watch [seen] (observe (flip (if rain 0.9 0.05)) seen))";
    for program in [
        format!("{assumed} {wet} {asked}"),
        format!("{assumed} {asked} {wet}"),
        format!("{asked} {assumed} {wet}"),
        format!("{assumed} {WEATHER}"),
        format!("(ns weather) {assumed} {wet} {asked} (plot/histogram [rain])"),
        format!("[assume rain (sample (flip 0.2))] [observe (flip (if rain 0.9 0.05)) true] {asked}"),
        format!("(assume rain (sample* (flip 0.2))) {WEATHER}"),
        format!("(assume rain (rand-nth [true false false false false])) {WEATHER}"),
        format!("(let [die (rand-int 5)] (assume rain (zero? die))) {WEATHER}"),
        format!("(assume die (rand-int 5)) (def rain (zero? die)) {WEATHER}"),
        format!("(def die (mem (fn [day] (rand-int 5)))) (assume rain (zero? (die 1))) {WEATHER}"),
        format!("{assumed} {wet} (defquery weather [rain] rain)"),
        format!("{assumed} {wet} (defquery weather [r] r) (doquery :smc weather [rain])"),
        format!("{assumed} {wet} (predict rain) (defquery spare [] nil)"),
        format!("{assumed} (factor (log (if rain 0.9 0.05))) {asked}"),
        format!("{assumed} (condition (sample (flip (if rain 0.9 0.05)))) {asked}"),
        format!("{watch} {assumed} (watch true) {asked}"),
        format!("{assumed} {watch} (def watched (map watch [true])) {asked}"),
        format!("{assumed} {watch} (def watchers {{:w watch}}) ((:w watchers) true) {asked}"),
        format!(
            "{assumed} {wet} (def seen (atom nil)) (reset! seen rain) (def last-seen @seen) (defquery q [] last-seen)"
        ),
        format!("{assumed} {wet} (store :rain rain) (defquery q [] (retrieve :rain))"),
        format!("(defn main [] (let [rain (sample (flip 0.2))] {wet} (predict rain))) (main) (defquery spare [] nil)"),
        format!(
            "(defn main [] (let [rain (sample (flip 0.2))] {wet} rain)) (def rain (first (map (fn [_] (main)) [1]))) {asked}"
        ),
    ] {
        assert_exact(&answer(&program), RAIN_GIVEN_WET, 0.22, &program);
    }
}

#[test]
fn evidence_that_is_the_same_in_each_run_counts() {
    for evidence in [
        "(observe (flip 0.25) true)",
        "(def seen (mapv #(observe (flip 0.5) %) [true false]))",
        "(ns coins) (doseq [toss [true false]] (observe (flip 0.5) toss))",
    ] {
        assert_exact(&answer(&format!("{evidence} (defquery q [] (sample (flip 0.3)))")), 0.3, 0.25, evidence);
    }
}

#[test]
fn an_assumed_parameter_is_learnt() {
    let program = "(assume bias (sample (beta 1 1)))
                   (defquery coin [bias]
                     (dotimes [_ 20] (observe (flip bias) true))
                     (predict :next (sample (flip bias))))";
    let run = call(program, "run model.ppl --seed 2 -f json", "");
    for answer in [run, call(program, "repl model.ppl --seed 2", ":run coin -f json\n")].map(json_of) {
        let next = &answer["predictions"][0];
        let error = next["mean"].as_f64().unwrap() - 21.0 / 22.0;
        assert!(error.abs() < 4.0 * next["mcse"].as_f64().unwrap_or(0.0) + 1e-9 && error.abs() < 0.02, "{answer}");
    }
}

#[test]
fn an_inner_query_sees_the_runs_value_of_an_assumed_name() {
    // The echo is right with probability 3/4, so hearing true turns the odds of 1:4 into 3:4.
    let echo = "(assume rain (sample (flip 0.2))) (defquery echo [] (sample (flip (if rain 0.75 0.25))))";
    for rest in [
        "(defquery q [] (observe ((conditional echo)) true) rain)",
        "(def heard ((conditional echo))) (defquery q [] (observe heard true) rain)",
        "(def heard (first (:result (:predictions (infer echo []))))) (observe heard true) (defquery q [] rain)",
        "(observe ((conditional echo)) true) (predict rain)",
    ] {
        assert_exact(&answer(&format!("{echo} {rest}")), 3.0 / 7.0, 0.35, rest);
    }
}

#[test]
fn a_query_that_the_top_level_uses_is_not_also_the_model() {
    let program = "(defquery high-die [] (let [d (sample (uniform-discrete 1 7))] (condition (> d 4)) d))
                   (assume die (sample ((conditional high-die))))
                   (observe (flip (if (= die 6) 0.9 0.1)) true)
                   (predict die)";
    assert_exact(&answer(program), 5.9, 0.5, program);
    assert_eq!(answer(program).predictions.len(), 1);
}

#[test]
fn code_around_a_query_stays_out_of_its_model() {
    let model = "(defm model [] (let [x (sample (flip 0.2))] (observe (flip (if x 0.9 0.05)) true) x))";
    for around in [
        "(defquery q [f] (f)) (def draws (take 10 (doquery :smc q [model]))) (histogram draws)",
        "(defquery q [f] (f)) (histogram (take 10 (doquery :smc q [model])))",
        "(defquery q [f] (f)) (sample ((conditional q) model))",
        "(def once (mem model)) (defquery q [] (once) (once))",
        "(def models {:a (fn [] (model))}) (defquery q [] ((:a models)))",
        "(def spare (sample (normal 0 1))) (defquery q [] (model))",
        "(ns old) (exp (observe (normal 0 1) 0)) (plot/plot #(observe (normal 0 1) %) [0 1]) (defquery q [] (model))",
        "(defn broken [y] (let [z] (observe (flip 0.5) y))) (defn shown [y] (io/show (observe (flip 0.5) y))) (defquery q [] (model))",
        "(ns old) (reduce + (map #(observe (normal 0 1) %) [1 2])) (defquery q [] (model))",
        "(ns old) (defn score [x] (observe (normal 0 1) x)) (histogram (map score [1 2])) (defquery q [] (model))",
    ] {
        assert_exact(&answer(&format!("{model} {around}")), RAIN_GIVEN_WET, 0.22, around);
    }
}

#[test]
fn a_def_that_samples_for_a_query_is_a_fault_unless_the_file_has_a_namespace() {
    for (definition, shows_unrun) in [
        ("(def rain (sample (flip 0.2)))", true),
        ("(defn sky [] (sample (flip 0.2))) (def rain (sky))", true),
        ("(let [sky (sample (flip 0.2))] (def rain sky))", true),
        ("(def rain (first (repeatedly 1 #(sample (flip 0.2)))))", false),
        ("(def sky (mem (fn [day] (sample (flip 0.2))))) (def rain (sky 1))", false),
    ] {
        let program = format!("{definition}\n{WEATHER}");
        for command in ["run", "check"].into_iter().take(1 + usize::from(shows_unrun)) {
            let outcome = call(&program, &format!("{command} model.ppl"), "");
            let mentions = ["model.ppl:1:", "`assume`", "`sample*`"].map(|text| outcome.stderr.contains(text));
            assert!(outcome.status == Some(1) && mentions == [true; 3], "{program}: {outcome:?}");
        }
        assert_eq!(answer(&format!("(ns weather) {program}")).made_up.len(), 1, "{program}");
    }
}

#[test]
fn an_assume_draws_by_any_means_in_a_file_with_no_query() {
    let program = "(assume prize (rand-nth [:a :b :c]))
                   (assume pick (sample (uniform-choice [:a :b :c])))
                   (predict :first (= prize :a))
                   (predict :win (= prize pick))";
    assert_exact(&answer(program), 1.0 / 3.0, 1.0, program);
    let answer = json_of(call(program, "repl model.ppl", ":run -f json\n"));
    assert!((answer["predictions"][0]["mean"].as_f64().unwrap() - 1.0 / 3.0).abs() < 1e-12);
}

#[test]
fn an_answer_names_the_made_up_data_that_it_rests_on() {
    for (program, names) in [
        ("(def a (rand)) (def b (rand)) (def c (inc a)) (defquery q [] c)", &["a"][..]),
        ("(def a (rand)) (def b (rand)) (def c (inc b)) (predict c)", &["b"]),
        ("(def a (rand)) (defn f [] a) (assume x (sample (flip (f)))) (defquery q [] x)", &["a"]),
        ("(def a (rand)) (def a 1) (defquery q [] a)", &[]),
        ("(let [u (rand)] (def a u)) (defquery q [] a)", &["u"]),
        ("(defquery q [a] a)\n(doquery :smc q [(rand)])", &["line 2"]),
        ("(def c (atom 0))\n(swap! c + (rand))\n(defquery q [] @c)", &["line 2"]),
        ("(def z (:log-evidence (infer (query [] (sample (flip 0.5))) []))) (defquery q [] z)", &[]),
        (
            "(def d ((conditional (query [] (sample (laplace 0 1))) :importance :samples 9))) (defquery q [] (mean d))",
            &["d"],
        ),
    ] {
        assert_eq!(made_up(&answer(program)), names, "{program}");
    }
}

#[test]
fn every_output_shows_made_up_data_with_its_seed() {
    let program = "(def rain (< (rand) 0.2))\n(observe (flip (if rain 0.9 0.05)) true)\n(predict rain)";
    let compare = "compare model.ppl --backends smc --sizes 10 --repeats 1";
    for command in [
        "run model.ppl",
        "run model.ppl -f csv",
        "run model.ppl -f jsonl",
        "simulate model.ppl",
        "repl model.ppl",
        compare,
    ] {
        let outcome = call(program, &format!("{command} --seed 77"), ":seed 5\n:run\n");
        let said = outcome.stdout + &outcome.stderr;
        assert!(said.contains("made-up data") && said.contains("rain drawn once with seed 77"), "{command}: {said}");
    }
    for command in ["run model.ppl", compare] {
        let answer = json_of(call(program, &format!("{command} --seed 77 -f json"), ""));
        assert_eq!(answer["made_up"], json!([{"name": "rain", "seed": 77}]));
    }
    let page = tempfile::tempdir().unwrap();
    let page = page.path().join("page.html");
    call(program, &format!("run model.ppl --seed 77 --report {}", page.display()), "");
    assert!(std::fs::read_to_string(page).unwrap().contains("rain drawn once with seed 77"));
    let given = json_of(call("(defquery q [x] x)", "run model.ppl --arg x=(rand) --seed 3 -f json", ""));
    assert_eq!(given["made_up"], json!([{"name": "x", "seed": 3}]));
    let replaced = json_of(call(program, "run model.ppl --arg rain=true -f json", ""));
    assert_eq!(replaced.get("made_up"), None);
    let typed = json_of(call("", "repl --seed 3", "(def x (rand))\n(defquery q [] x)\n:run q -f json\n"));
    assert_eq!(typed["made_up"], json!([{"name": "x", "seed": 3}]));
}

#[test]
fn the_header_names_the_query_where_there_are_several() {
    let program = "(defquery one [] 1) (defquery two [] 2)";
    assert!(call(program, "run model.ppl", "").stdout.starts_with("Exact posterior of `two`,"));
    assert_eq!(json_of(call(program, "run model.ppl --query one -f json", ""))["query"], "one");
    assert_eq!(answer("(defquery one [] 1) (defquery one [] 2)").query, None);
}

#[test]
fn a_query_in_the_repl_starts_from_its_model_and_is_saved_so() {
    let folder = tempfile::tempdir().unwrap();
    let verger = |arguments: &[&str], input: &str| {
        json_of(finish(Command::new(VERGER).args(arguments).current_dir(folder.path()), input))
    };
    let input = format!("(def rain (sample (flip 0.2)))\n{WEATHER}:save saved.ppl\n:run weather -f json\n");
    for answer in [verger(&["repl"], &input), verger(&["run", "saved.ppl", "-f", "json"], "")] {
        assert!((answer["predictions"][0]["mean"].as_f64().unwrap() - RAIN_GIVEN_WET).abs() < 1e-12, "{answer}");
    }
}

#[test]
fn a_simulation_and_a_comparison_have_the_start_of_the_model() {
    let program = "(assume x (sample (uniform-discrete 7 8))) (observe :y (uniform-discrete x (inc x)) 7)
                   (defquery q [] (predict :x x))";
    assert_eq!(call(program, "simulate model.ppl --seed 1", "").stdout, "y,x\n7,7\n");
    let program = format!("{RAIN}(defquery q [] rain)");
    let comparison = json_of(call(&program, "compare model.ppl --backends smc --sizes 10 --repeats 1 -f json", ""));
    assert!((comparison["reference"]["log_evidence"].as_f64().unwrap() - f64::ln(0.22)).abs() < 1e-12);
}

#[test]
fn a_filter_starts_from_the_top_level() {
    let program = format!(
        "{RAIN}(defquery q [rows] (doseq [wet rows] (observe (flip (if rain 0.9 0.05)) wet) (predict :rain rain)))"
    );
    let mut filter = Session::new(Options::default()).filter(&Source::new("m", program), None, "rows").unwrap();
    let rain = filter.step(&false).unwrap()[0].mean.unwrap();
    assert!((rain - 0.018 / (0.018 + 0.04 * 0.95)).abs() < 1e-12);
}

#[test]
fn a_sessions_own_definitions_draw_in_the_model_or_are_named_as_made_up() {
    let mut session = Session::new(Options::default());
    let helpers = "(defn sky [] (sample (flip 0.2))) (defn wet [rain] (observe (flip (if rain 0.9 0.05)) true))
                   (def noise (rand)) (defn noisy [] noise)";
    session.load(&Source::new("helpers.ppl", helpers)).unwrap();
    for program in ["(assume rain (sky)) (wet rain) (defquery q [] rain)", "(assume rain (sky)) (wet rain) rain"] {
        assert_exact(&answer_in(&session, program), RAIN_GIVEN_WET, 0.22, program);
    }
    assert_eq!(made_up(&answer_in(&session, "(defquery q [] (noisy))")), ["noise"]);
}

#[test]
fn evidence_that_faults_in_a_worksheet_is_an_error() {
    for evidence in [
        "(observe (flip 0.5 0.2) true)",
        "(doseq [y [true]] (observe (flip 0.5 0.2) y))",
        "(dorun (map #(observe (flip 0.5 0.2) %) [true]))",
        "(doseq [y] (observe (flip 0.5) y))",
        "(defn watch [y] (let [z] (observe (flip 0.5) y))) (watch true)",
        "(for [y tosses] (observe (flip 0.5) y))",
        "(doseq [y [true]] (observe (flip 0.5) y) (plot/plot y))",
        "(defn watch [y] (observe (flip 0.5) y)) (let [] (watch true) (exp (watch true)))",
        "(plot/plot (map #(condition (inc %)) [true]))",
    ] {
        let program = format!("(ns demo)\n{evidence}\n(defquery q [] (sample (flip 0.5)))");
        let outcome = call(&program, "run model.ppl", "");
        assert!(outcome.status == Some(1) && outcome.stderr.contains("model.ppl:2:"), "{evidence}: {outcome:?}");
    }
}
