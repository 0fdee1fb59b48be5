//! A list that is drawn only to be folded is never built.

use verger::{Backend, Datum, Model, Options, Shortcut};

use super::{SAMPLERS, compile, infer, named, on};

const DICE: &str = "(defn roll [] (sample (uniform-discrete 1 7))) (defn dice [n] (repeatedly n roll))";

fn with_dice(body: &str) -> Model {
    compile(&format!("{DICE} (defquery dice-game [] (predict :x {body}))"))
}

fn plain(backend: Backend) -> Options {
    Options { disabled: vec![Shortcut::Fusion], ..on(backend) }
}

#[test]
fn forty_dice_are_exact_in_every_style() {
    let none_is = |faces: f64| (1.0 - faces / 6.0).powi(40);
    let greatest = 1.0 + (1..6).map(|faces| 1.0 - none_is(f64::from(faces))).sum::<f64>();
    for (body, mean) in [
        ("(reduce + (dice 40))", 140.0),
        ("(reduce + 0.5 (take 40 (repeatedly roll)))", 140.5),
        ("(apply + (vec (dice 40)))", 140.0),
        ("(sum (for [_ (range 40)] (roll)))", 140.0),
        ("(sum (map (fn [a b] (* (- a b) (roll))) (range 1 41) (range 40)))", 140.0),
        ("(sum (map-indexed (fn [i _] (if (odd? i) (roll) 0)) (range 40)))", 70.0),
        ("(first (sum (repeatedly 40 (fn [] [(roll) 1]))))", 140.0),
        ("(apply max (dice 40))", greatest),
        ("(mean (dice 40))", 3.5),
        ("(mean (map even? (dice 40)))", 0.5),
        ("(count (for [i (range 10), j (range 4) :when (= 6 (roll))] [i j]))", 40.0 / 6.0),
        ("(sum (map #(reduce + (range %)) (dice 40)))", 40.0 * 35.0 / 6.0),
        ("(count (filter #(= 6 %) (dice 40)))", 40.0 / 6.0),
        ("(let [least 5] (count (remove #(< % least) (dice 40))))", 40.0 / 3.0),
        ("(count (keep {1 :one} (dice 40)))", 40.0 / 6.0),
        ("(reduce + (map :pips (repeatedly 40 (fn [] {:pips (roll)}))))", 140.0),
        ("(get (frequencies (map even? (dice 40))) true 0)", 20.0),
        ("(count (set (dice 40)))", 6.0 * (1.0 - none_is(1.0))),
        ("(if (some #{6} (dice 40)) 1 0)", 1.0 - none_is(1.0)),
        ("(if (every? #(< % 6) (dice 40)) 1 0)", none_is(1.0)),
        ("(if (empty? (filter #(> % 4) (dice 40))) 1 0)", none_is(2.0)),
        ("(last (reductions (fn [at _] (+ at (roll))) 0 (range 40)))", 140.0),
        ("(let [rolls (dice 40)] (if (sample (flip 0.5)) (sum rolls) (count rolls)))", 90.0),
        ("(do (predict :lazy (nth (iterate #(* 2 %) 1) 3)) (count (filter odd? (dice 40))))", 20.0),
    ] {
        let answer = infer(&with_dice(body), &Options { particles: Some(1000), ..on(Backend::Marginal) });
        let found = named(&answer, ":x").mean.unwrap();
        assert!(answer.shortcuts.contains(&Shortcut::Fusion), "{body}");
        assert!(answer.exact && (found - mean).abs() < 1e-9 * mean, "{body}: {found} for {mean}");
    }
}

#[test]
fn a_fused_fold_gives_what_the_plain_one_does() {
    let bodies = [
        "[(reduce + (dice 0)) (apply * (dice 0)) (sum (dice 0)) (last (dice 0)) (set (dice 0)) (reduce conj (dice 1))]",
        "(reduce (fn [total x] (if (> total 5) (reduced [total]) (+ total x))) (dice 3))",
        "(reduce (fn [total x] (if (> x 4) (reduced x) (- x total))) 0 (dice 3))",
        "(reduce conj () (map - (dice 3)))",
        "[(mean (map #(if (odd? %) (/ % 3) (= % 2)) (dice 2))) (mean (map #(vector % (= % 1)) (dice 2)))]",
        "[(mapcat #(range (mod % 3)) (dice 2)) (sum (mapcat #(when (odd? %) {% 1}) (dice 2)))]",
        "(let [n (roll), pairs (map (fn [i] {:a i, :b [n i]}) (range n))] (reduce + (map (comp peek :b) (filter #(odd? (:a %)) pairs))))",
        "(let [rolls (dice 3)] [(sum rolls) rolls (mapv inc rolls) (filterv odd? rolls)])",
        "[(some #(when (> % 3) (- %)) (dice 2)) (some odd? (dice 1)) (every? #{1 2} (dice 2))]",
        "(let [rolls (dice 2)] (for [i (range 3)] (reduce + (map #(* i %) rolls))))",
        "(sum (repeatedly 2 #(apply min (map inc (dice 2)))))",
        "(sum (map #(do (observe (poisson %) 3) %) (dice 3)))",
        "(catch :six (sum (map #(if (= 6 %) (throw :six :six) %) (dice 3))))",
        "(let [rolls (dice 3), least (roll)] [(count (filter #(> % least) rolls)) (reduce + least rolls)])",
    ];
    let never_fused = [
        "(let [rolls (dice 3), least (roll)] (reduce + least rolls))",
        "(let [repeatedly (fn [f] [(f) (f)])] (take 1 (repeatedly roll)))",
    ];
    for body in bodies.into_iter().chain(never_fused) {
        let model = with_dice(body);
        let [fused, plain] = [on(Backend::Marginal), plain(Backend::Marginal)].map(|options| {
            let answer = infer(&model, &options);
            let is_fused = options.disabled.is_empty() && !never_fused.contains(&body);
            assert_eq!(answer.shortcuts.contains(&Shortcut::Fusion), is_fused, "{body}");
            let mut rows = named(&answer, ":x").distribution.clone().unwrap().to_vec();
            rows.sort_by(|a, b| a.0.cmp(&b.0));
            rows.iter().map(|(value, probability)| format!("{value} {probability:.9}")).collect::<Vec<_>>()
        });
        assert_eq!(fused, plain, "{body}");
    }
}

/// Each step would fault on a blank, in runs that never come to the fold.
#[test]
fn a_fault_waits_for_the_fold() {
    let reading = "(fn [] (when (sample (flip 0.8)) {:size (sample (uniform-continuous 0 2))}))";
    for (body, mean) in [
        ("(if (every? some? readings) (sum (map :size readings)) 0)", 3.0 * 0.512),
        ("(do (condition (every? some? readings)) (count (filter #(< % 1) (map #(* 2 (:size %)) readings))))", 0.75),
    ] {
        let model = with_dice(&format!("(let [readings (repeatedly 3 {reading})] {body})"));
        for backend in SAMPLERS {
            let particles = Some(if backend == Backend::Smc { 4000 } else { 3 });
            let answer = infer(&model, &Options { samples: Some(4000), particles, nursery: Some(1), ..on(backend) });
            assert!(answer.shortcuts.contains(&Shortcut::Fusion), "{body} by {backend}");
            let prediction = named(&answer, ":x");
            let (found, error) = (prediction.mean.unwrap(), 2.0 / prediction.ess.unwrap().sqrt());
            assert!((found - mean).abs() < 4.0 * error, "{body} by {backend}: {found} for {mean}");
        }
    }
    let late_death = "(let [broken (sample (flip 0.5))]
                        (sum (for [i (range 3)] (do (condition (not (and broken (= i 2)))) (when-not broken (roll))))))";
    let answer = infer(&with_dice(late_death), &on(Backend::Marginal));
    assert!(answer.exact && named(&answer, ":x").mode() >= Some(&Datum::Int(10)));
}

#[test]
fn a_step_that_is_costly_or_lazy_runs_only_where_the_fold_does() {
    for (body, mean) in [
        (
            "(let [sizes (repeatedly 2 #(rand-nth [2 10000000000]))]
            (if (every? #(< % 10) sizes) (sum (map #(count (zero-vector %)) sizes)) 0))",
            1.0,
        ),
        (
            "(let [shares (map #(quot 6 (- 2 %)) (range)), places (repeatedly 2 #(rand-int 3))]
            (if (every? #(< % 2) places) (sum (map #(nth shares %) places)) 0))",
            4.0,
        ),
        (
            "(let [lists (repeatedly 2 #(if (odd? (roll)) [1] (range)))] (if (every? vector? lists) (sum (map count lists)) 0))",
            0.5,
        ),
    ] {
        let answer = infer(&with_dice(body), &on(Backend::Marginal));
        assert!((named(&answer, ":x").mean.unwrap() - mean).abs() < 1e-9, "{body}");
    }
}

#[test]
fn a_fault_that_has_waited_points_at_its_own_place() {
    for (body, message, place) in [
        ("(sum (map #(/ 6 (- % %)) (dice 3)))", "zero", "(- % %)"),
        ("(count (filter (fn [x] (pos? (when (> x 1) x))) (dice 3)))", "`pos?` needs a number", "(when (> x 1) x)"),
        ("(reduce + (map #(if (> % 1) % :one) (dice 3)))", "`+` needs a number", "(reduce + (map"),
        ("(apply max (map {1 1} (dice 2)))", "`max` needs a number", "(apply max"),
        ("(mean (map #(if (> % 1) % [%]) (dice 2)))", "`mean` needs", "(map #(if"),
        ("(mean (dice 0))", "`mean` needs at least one", "(dice 0)"),
        ("(count (mapcat #(if (> % 1) [%] %) (dice 2)))", "needs a collection", "(mapcat"),
        ("(count (repeatedly 3 #(quot 6 (dec (roll)))))", "zero", "(dec (roll))"),
        ("(sum (map (fn [_] 1) (map #(quot 6 (dec %)) (dice 3))))", "zero", "(dec %)"),
        ("(empty? (map (fn [x] [1 (nth [1 2] x)]) (dice 3)))", "out of range", "x"),
        ("(take :three (repeatedly roll))", "`take` needs", ":three"),
    ] {
        let model = with_dice(body);
        for options in [on(Backend::Marginal), on(Backend::Mh), plain(Backend::Marginal)] {
            let fault = model.infer(&options, &()).unwrap_err();
            let text = fault.span.as_ref().unwrap().text();
            assert!(fault.message.contains(message) && text.contains(place), "{body}: {fault}");
        }
    }
}
