//! An `infer` whose predictions nothing reads, and the tape that gives its evidence for any doubles.

use verger::{Backend, Options, Shortcut};

use super::{compile, infer, named, on};

const CHAIN: &str = "
  (def ys [true true false true false false false true true true false true])
  (defquery chain [{:keys [stay]} sensor]
    (reduce (fn [was y] (let [up (if (sample (flip stay)) was (not was))] (observe (sensor up) y) (predict :up up) up)) true ys))
  (defn sensor [right] (let [sure (flip right)] (fn [up] (if up sure (flip (- 1 right))))))
  (defn answer [stay right] (infer chain [{:stay stay} (sensor right)]))";

fn forward(stay: f64, right: f64) -> f64 {
    let mut weights = [0.0, 1.0];
    for y in [1, 1, 0, 1, 0, 0, 0, 1, 1, 1, 0, 1] {
        let sensed = |up| if up == y { right } else { 1.0 - right };
        weights = [0, 1].map(|up| (stay * weights[up] + (1.0 - stay) * weights[1 - up]) * sensed(up));
    }
    weights[0] + weights[1]
}

#[test]
fn one_tape_gives_the_evidence_at_every_point() {
    let points = [[1.0, 0.75], [0.0, 0.6], [0.3, 1.0], [0.8, 0.9], [1.0, 1.0]];
    for read in
        ["(:log-evidence (answer a b))", "(let [{:keys [exact log-evidence]} (answer a b)] (when exact log-evidence))"]
    {
        let model = compile(&format!("{CHAIN} (defquery q [] (doseq [[a b] {points:?}] (predict :p (exp {read}))))"));
        for disabled in [vec![], vec![Shortcut::Inlining], vec![Shortcut::Tape]] {
            let is_plain = disabled.clone();
            let answer = infer(&model, &Options { disabled, ..on(Backend::Marginal) });
            assert!(
                is_plain == [Shortcut::Inlining] || answer.shortcuts.contains(&Shortcut::Tape) == is_plain.is_empty()
            );
            assert_eq!(answer.predictions.len(), points.len());
            for (got, [stay, right]) in answer.predictions.iter().zip(points) {
                assert!((got.mean.unwrap() - forward(stay, right)).abs() <= 1e-12 * forward(stay, right), "{read}");
            }
        }
    }
}

#[test]
fn predictions_are_worked_out_wherever_they_may_be_read() {
    for read in [
        "(:predictions found)",
        "(get found (if (sample (flip 1.0)) :predictions :exact))",
        "(first (filter map? (vals found)))",
        "(:predictions (get {} :other found))",
        "(:predictions (loop [left 3, kept nil] (if (pos? left) (recur (dec left) found) kept)))",
        "((fn down [n it] (if (pos? n) (down (dec n) it) (:predictions it))) 2 found)",
    ] {
        let text = format!("{CHAIN} (defquery q [] (let [found (answer 0.8 0.9)] (count (:up {read}))))");
        assert_eq!(named(&infer(&compile(&text), &on(Backend::Marginal)), "result").mean, Some(12.0), "{read}");
    }
}

#[test]
fn a_double_that_changes_the_outcomes_takes_no_tape() {
    let text = "(defquery some [n] (condition (= 2 (sample (binomial n 0.5)))))
                (defquery q [] (doseq [n [2.0 4.0 6.0]] (predict :p (exp (:log-evidence (infer some [n]))))))";
    let answer = infer(&compile(text), &on(Backend::Marginal));
    for (got, want) in answer.predictions.iter().zip([1.0 / 4.0, 6.0 / 16.0, 15.0 / 64.0]) {
        assert!((got.mean.unwrap() - want).abs() < 1e-12);
    }
}

#[test]
fn a_bad_double_is_a_fault_after_good_ones_too() {
    let unused = "(defquery idle [p] (sample (flip p)) (observe (flip 0.5) true))";
    for call in ["(answer p 0.9)", "(infer idle [p])"] {
        let text = format!("{CHAIN} {unused} (defquery q [] (doseq [p [0.5 1.5]] (factor (:log-evidence {call}))))");
        let fault = compile(&text).infer(&on(Backend::Marginal), &()).unwrap_err();
        assert!(fault.to_string().contains("`flip` needs"), "{fault}");
    }
}

#[test]
fn chains_on_a_tape_have_the_same_bits_on_any_number_of_threads() {
    let text = format!(
        "{CHAIN} (defquery q [] (let [stay (sample (beta 1 1))] (factor (:log-evidence (answer stay 0.9))) stay))"
    );
    let [one, two] = [1, 2].map(|threads| {
        infer(&compile(&text), &Options { threads: Some(threads), samples: Some(4000), ..on(Backend::Mh) })
    });
    assert!(one.shortcuts.contains(&Shortcut::Tape));
    assert_eq!(one.predictions[0].mean, two.predictions[0].mean);
    let total = |of: &dyn Fn(f64) -> f64| (0..1000).map(|cell| of((f64::from(cell) + 0.5) / 1000.0)).sum::<f64>();
    let truth = total(&|stay| stay * forward(stay, 0.9)) / total(&|stay| forward(stay, 0.9));
    assert!((one.predictions[0].mean.unwrap() - truth).abs() < 4.0 * one.predictions[0].mcse.unwrap());
}
