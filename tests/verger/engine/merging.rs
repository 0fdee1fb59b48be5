//! The states that the marginal filter holds. A dead value that keeps runs apart changes no answer, only this count.

use verger::data::Data;
use verger::{Backend, Datum, Options, Session, Shortcut};

use super::{compile, infer, named, on, on_the_filter};
use crate::support::{assert_none, root};

#[test]
fn the_office_holds_only_its_distinct_states() {
    for (agents, peak) in [(3, 126), (5, 420), (8, 1344), (13, 6084)] {
        let mut session = Session::new(Options::default());
        session.bind("agents", &agents).unwrap();
        session
            .bind_data("readings", Data::read(&root().join(format!("programs/data/office-{agents}.csv"))).unwrap())
            .unwrap();
        let model =
            session.compile(&verger::data::read_source(&root().join("programs/office.ppl")).unwrap(), None).unwrap();
        let answer = infer(&model, &Options { particles: Some(peak), filtering: agents > 5, ..on(Backend::Marginal) });
        assert_eq!((answer.exact, answer.effort.peak_states), (true, Some(peak)), "{agents} agents");
    }
}

/// A walk on a ring of five places. Each step is the sum of two flips, and is read twice.
const RING: &str = "
(def readings (mapv #(hash-map :high (odd? (quot % 3)) :even (even? (quot % 2))) (range 40)))
(defn bit [] (if (sample (flip 0.3)) 1 0))
(defn move [at] (mod (+ at (bit) (bit)) 5))
(defn read-high [at y] (observe (flip (if (> at 2) 0.8 0.3)) (:high y)))
(defn read-even [at y] (observe (flip (if (even? at) 0.7 0.4)) (:even y)))
(defn step [at y] (let [at (move at)] (read-high at y) (read-even at y) (predict :at at) at))";

const STYLES: &[&str] = &[
    "(loop [at 0, ys readings] (if (empty? ys) at (recur (step at (first ys)) (rest ys))))",
    "(reduce step 0 readings)",
    "(loop [at 0, t 0] (if (< t (count readings)) (recur (step at (nth readings t)) (inc t)) at))",
    "(loop [at 0, [y & more] readings] (if y (recur (step at y) more) at))",
    "(reduce-kv (fn [at t y] (step at y)) 0 readings)",
    "(reduce (fn [at [t y]] (step at y)) 0 (map-indexed vector readings))",
    "(reduce (fn [at pair] (reduce step at pair)) 0 (partition 2 readings))",
    "(:at (reduce (fn [state y] (update state :at step y)) {:at 0} readings))",
    "(reduce (fn [at y] (let [one (bit), other (bit), at (mod (+ at one other) 5)]
                          (read-even at y) (predict :at at) (read-high at y) (predict :both [one other]) at))
             0 readings)",
    // Rules as data.
    "(def rules [{:weight 0.49 :effect identity} {:weight 0.42 :effect inc} {:weight 0.09 :effect #(+ % 2)}])
     (def senses [read-high read-even])
     (defquery ring []
       (reduce (fn [at y] (let [rule (sample (categorical (map (juxt identity :weight) rules)))
                                at (mod ((:effect rule) at) 5)]
                            (doseq [sense senses] (sense at y))
                            (predict :at at)
                            at))
               0 readings))",
    // Recursion.
    "(defn walk [at ys] (if (empty? ys) at (walk (step at (first ys)) (rest ys)))) (defquery ring [] (walk 0 readings))",
    "(declare sense)
     (defn walk [at ys] (if (empty? ys) at (sense (move at) ys)))
     (defn sense [at [y & ys]] (read-high at y) (read-even at y) (predict :at at) (walk at ys))
     (defquery ring [] (walk 0 readings))",
    "(letfn [(walk [at ys] (if (seq ys) (hop at ys) at)) (hop [at ys] (walk (step at (first ys)) (next ys)))] (walk 0 readings))",
    // Histories that feed only themselves.
    "(defn note [history at] (conj history {:at at, :before (peek history)}))
     (defn tidy [history] (vec (take-last 30 history)))
     (defquery ring []
       (loop [at 0, history [], ys readings]
         (if (empty? ys) at (let [at (step at (first ys))] (recur at (tidy (note history at)) (rest ys))))))",
    "(defn walk [at history ys] (if (empty? ys) at (walk (step at (first ys)) (cons at history) (rest ys))))
     (defquery ring [] (walk 0 () readings))",
    "(loop [at 0, history [], [[t y] & more] (map vector (range) readings)]
       (if y (recur (step at y) (conj history [t at]) more) at))",
    // Tables, closures and the store.
    "(reduce (fn [at y] (let [flips (mem (fn [which] (bit))), at (mod (+ at (flips :a) (flips :b) (- (flips :a) (flips :a))) 5)]
                          (read-high at y) (read-even at y) (predict :at at) at))
             0 readings)",
    "((reduce (fn [at y] (let [next (step (at) y)] (fn [] next))) (fn [] 0) readings))",
    "(do (store :at 0) (doseq [y readings] (store :at (step (retrieve :at) y))) (retrieve :at))",
    "(do (store :at 0) (map (fn [y] (store :at (step (retrieve :at) y))) readings) (retrieve :at))",
    "(let [at (atom 0)] (doseq [y readings] (swap! at step y)) @at)",
];

#[test]
fn a_model_merges_as_well_in_any_style() {
    let (mut weights, mut problems) = ([1.0, 0.0, 0.0, 0.0, 0.0], Vec::new());
    let chance = |chance: f64, seen: bool| if seen { chance } else { 1.0 - chance };
    for time in 0..40 {
        weights = std::array::from_fn(|at| {
            (0.49 * weights[at] + 0.42 * weights[(at + 4) % 5] + 0.09 * weights[(at + 3) % 5])
                * chance(if at > 2 { 0.8 } else { 0.3 }, time / 3 % 2 == 1)
                * chance(if at % 2 == 0 { 0.7 } else { 0.4 }, time / 2 % 2 == 0)
        });
    }
    let evidence: f64 = weights.iter().sum();
    let last_mean = weights.iter().zip(0..).map(|(weight, at)| weight * f64::from(at)).sum::<f64>() / evidence;
    for style in STYLES {
        let query = if style.contains("defquery") { style.to_string() } else { format!("(defquery ring [] {style})") };
        let model = compile(&format!("{RING} {query}"));
        for disabled in [vec![Shortcut::Elimination], vec![Shortcut::Elimination, Shortcut::Memo]] {
            let answer = infer(&model, &Options { particles: Some(200), disabled, ..on(Backend::Marginal) });
            let errors =
                [answer.log_evidence.unwrap() - evidence.ln(), named(&answer, ":at[39]").mean.unwrap() - last_mean];
            if !answer.exact || answer.effort.peak_states != Some(5) || errors.iter().any(|error| error.abs() > 1e-9) {
                problems.push(format!("{:?} states, errors {errors:?}: {style}", answer.effort.peak_states));
            }
        }
    }
    assert_none(&problems);
}

#[test]
fn evidence_in_a_lazy_sequence_counts_though_nothing_needs_its_value() {
    let steps = "(nth (iterate (fn [x] (observe (flip 0.5) true) x) 0) 3)";
    for text in [
        format!("(predict :dropped {steps})"),
        format!("(loop [round 0, history ()] (when (< round 1) (recur 1 (cons {steps} history))))"),
        format!("((fn walk [depth] (if (pos? depth) (walk (dec depth)) {steps})) (sample (uniform-discrete 0 2)))"),
    ] {
        let model = compile(&format!("(defquery lazily [] {text} (predict :kept 1))"));
        let answer = infer(&model, &Options { only: vec![Datum::keyword("kept")], ..on(Backend::Marginal) });
        assert!((answer.log_evidence.unwrap() - 0.125_f64.ln()).abs() < 1e-12, "{text}");
    }
}

#[test]
fn walkers_who_never_meet_at_a_draw_have_the_answers_of_each_alone() {
    const ROOMS: usize = 7;
    const STEPS: usize = 30;
    // Each sensor sees one walker, so the evidence is the product of three forward algorithms.
    let forward = |walker: usize| {
        (0..STEPS).fold([1.0 / ROOMS as f64; ROOMS], |before, step| {
            std::array::from_fn(|room| {
                let arrived = 0.7 * before[room] + 0.3 * before[(room + ROOMS - 1) % ROOMS];
                arrived * if room == (walker + step / 3) % ROOMS { 0.9 } else { 0.2 }
            })
        })
    };
    let model = compile(&format!(
        "(reduce (fn [rooms step]
                   (let [rooms (mapv #(mod (+ % (sample (bernoulli 0.3))) {ROOMS}) rooms)]
                     (doseq [walker (range 3)]
                       (observe (flip (if (= (rooms walker) (mod (+ walker (quot step 3)) {ROOMS})) 0.9 0.2)) true))
                     (predict :room (first rooms))
                     rooms))
                 (vec (repeatedly 3 #(sample (uniform-discrete 0 {ROOMS}))))
                 (range {STEPS}))"
    ));
    let answer = infer(&model, &on_the_filter());
    let evidence = [0, 1, 2].map(|walker| forward(walker).iter().sum::<f64>());
    let mean = (0..ROOMS).map(|room| room as f64 * forward(0)[room] / evidence[0]).sum::<f64>();
    assert!(answer.exact && answer.effort.peak_states == Some(ROOMS.pow(3)));
    assert!((answer.log_evidence.unwrap() - evidence.iter().product::<f64>().ln()).abs() < 1e-9);
    assert!((named(&answer, &format!(":room[{}]", STEPS - 1)).mean.unwrap() - mean).abs() < 1e-9);
}

#[test]
fn a_remembered_call_that_hands_its_argument_back_depends_on_it() {
    // With no readings the loop never touches `level`, and gives it as its result.
    let model = compile(
        "(defn settle [level readings] (reduce (fn [_ y] (observe (flip 0.2) y) 0) level readings))
         (predict :level (settle (sample (uniform-choice [1 2])) []))",
    );
    assert_eq!(named(&infer(&model, &on(Backend::Marginal)), ":level").mean, Some(1.5));
}
