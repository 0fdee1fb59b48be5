//! Variable elimination, on programs that are too wide for the marginal filter and whose answers have closed forms.

use verger::{Answer, Backend, Datum, FaultKind, Limits, Options, Shortcut};

use super::{compile, infer, named, on};

fn eliminated(text: &str, options: &Options) -> Answer {
    let answer = infer(&compile(text), options);
    assert!(answer.exact && answer.effort.elimination.is_some(), "{:?}\n{text}", answer.effort);
    assert!(answer.shortcuts.contains(&Shortcut::Elimination));
    answer
}

fn assert_near(found: f64, wanted: f64, what: &str) {
    assert!((found - wanted).abs() < 1e-10 * wanted.abs().max(1.0), "{found} for {wanted}: {what}");
}

fn binomial(count: i32, heads: i32, chance: f64) -> f64 {
    let ways: f64 = (0..heads).map(|taken| f64::from(count - taken) / f64::from(taken + 1)).product();
    ways * chance.powi(heads) * (1.0 - chance).powi(count - heads)
}

/// Given that 12 of 40 like coins came up, each did with probability 12/40.
#[test]
fn kept_draws_are_counted_in_any_spelling() {
    for count in [
        "(count (filter identity coins))",
        "(count (filter coins (range 40)))",
        "(reduce (fn [n coin] (if coin (inc n) n)) 0 coins)",
        "(apply + bits)",
        "(sum bits)",
        "(long (dot bits (vec (repeat 40 1))))",
        "(round (* 40 (mean bits)))",
        "(count (take-while pos? (sort > bits)))",
        "(sum (flatten (partition 4 bits)))",
        "(let [n (atom 0)] (doseq [coin coins] (when coin (swap! n inc))) @n)",
        "(get-in (reduce #(update-in %1 [:seen %2] inc) {:seen [0 0]} bits) [:seen 1])",
        "(count (set (filter coins (range 40))))",
        "(count (reduce #(if (coins %2) (assoc %1 %2 :up) %1) {} (range 40)))",
        "(let [up (set (filter coins (range 40)))] (count (filter up (range 40))))",
        "(get (frequencies coins) true 0)",
        "(sum (vals (into {} (map-indexed vector bits))))",
    ] {
        let text = format!(
            "(defquery q []
               (let [coins (vec (repeatedly 40 #(sample (flip 0.2)))), bits (mapv #(if % 1 0) coins)]
                 (condition (= 12 (do {count})))
                 (coins 7)))"
        );
        let answer = eliminated(&text, &on(Backend::Auto));
        assert_near(answer.log_evidence.unwrap(), binomial(40, 12, 0.2).ln(), count);
        assert_near(named(&answer, "result").mean.unwrap(), 0.3, count);
    }
}

#[test]
fn runs_may_keep_different_members() {
    let coins = "(mapv (fn [_] (sample (flip 0.9))) (range 40))";
    for (heads, is_wanted) in [
        ("(count (take-while identity coins))", "(= 5 heads)"),
        ("(first (remove coins (range 40)))", "(= 5 heads)"),
        ("(set (filter coins (range 40)))", "(and (every? heads (range 5)) (not (contains? heads 5)))"),
    ] {
        let text = format!("(defquery q [] (let [coins {coins}, heads {heads}] (condition {is_wanted}) (coins 39)))");
        let answer = eliminated(&text, &on(Backend::Auto));
        assert_near(answer.log_evidence.unwrap(), (0.9_f64.powi(5) * 0.1).ln(), heads);
    }
}

#[test]
fn vectors_of_two_lengths_are_gone_through_apart() {
    let text = "(defquery q []
                  (let [is-long (sample (flip 0.5)), draw (fn [n] (mapv (fn [_] (sample (flip 0.5))) (range n)))
                        coins (if is-long (draw 30) (draw 29))]
                    (doseq [coin coins] (condition (or coin (sample (flip 0.5)))))
                    is-long))";
    assert_near(named(&eliminated(text, &on(Backend::Auto)), "result").mean.unwrap(), 0.75 / 1.75, text);
}

/// A chain whose links each agree with probability e^J / (e^J + 1) has a correlation of tanh(J/2) along each.
#[test]
fn a_chain_that_is_weighed_last_takes_small_tables_at_any_length() {
    for length in [30, 3000] {
        let text = format!(
            "(defquery q []
               (let [spin (mem (fn [site] (sample (uniform-choice [-1 1]))))]
                 (dotimes [site {length}] (spin site))
                 (doseq [site (range 1 {length})] (when (= (spin site) (spin (dec site))) (factor 2)))
                 (condition (pos? (spin 0)))
                 (spin 5)))"
        );
        let answer = eliminated(&text, &on(Backend::Marginal));
        let per_link = f64::midpoint(2_f64.exp(), 1.0).ln();
        assert_near(answer.log_evidence.unwrap(), f64::from(length - 1) * per_link - 2_f64.ln(), "evidence");
        assert_near(named(&answer, "result").mean.unwrap(), 1_f64.tanh().powi(5), "correlation");
        assert!(
            answer.effort.elimination.is_some_and(|done| done.draws == length as usize && done.largest_table <= 32)
        );
    }
}

/// The first evidence leaves one side too faint for a double, and the rest brings it back a little at a time.
#[test]
fn a_faint_outcome_comes_back() {
    let text = "(defquery q []
                  (let [side (sample (flip 0.5)), copies (reductions (fn [x _] (sample (flip (if x 1.0 0.0)))) side (range 300))]
                    (factor (if side -1500 0))
                    (doseq [copy (rest copies)] (factor (if copy 10 0)))
                    (factor (if (last copies) -1499 0))
                    side))";
    let odds = 1_f64.exp();
    let answer = eliminated(text, &on(Backend::Marginal));
    assert_near(answer.log_evidence.unwrap(), f64::midpoint(odds, 1.0).ln(), "evidence");
    assert_near(named(&answer, "result").mean.unwrap(), odds / (1.0 + odds), "posterior");
    let best = eliminated(text, &Options { best: true, ..on(Backend::Marginal) });
    assert_eq!(named(&best, "result").mode(), Some(&Datum::Bool(true)));
}

#[test]
fn draws_are_joint() {
    const DRAWS: usize = 4000;
    let text = "(defquery q []
                  (let [coins (vec (repeatedly 30 #(sample (bernoulli 0.5))))]
                    (condition (= 3 (sum coins)))
                    (doseq [[place coin] (map-indexed vector coins)] (when (pos? coin) (predict :at place)))))";
    let answer = eliminated(text, &Options { draws: true, samples: Some(DRAWS), ..on(Backend::Marginal) });
    // The least of three places among 30 has the mean 31/4 - 1, and a variance of 31 · 27 · 3 / 80.
    assert_near(named(&answer, ":at").mean.unwrap(), 6.75, "the first place");
    let draws = answer.draws.unwrap();
    assert!(draws.len() == DRAWS && draws.iter().all(|draw| draw.predictions.len() == 4));
    let mean = draws.iter().map(|draw| draw.predictions[0].1.as_f64().unwrap()).sum::<f64>() / DRAWS as f64;
    assert!((mean - 6.75).abs() < 5.0 * (31.0 * 27.0 * 3.0 / 80.0 / DRAWS as f64).sqrt(), "{mean}");
}

#[test]
fn a_fault_counts_only_where_a_run_can_meet_it() {
    let program = |body: &str| {
        format!(
            "(defquery q [] (let [coins (vec (repeatedly 12 #(sample (bernoulli 0.5)))), heads (sum coins)] {body} (coins 0)))"
        )
    };
    for body in [
        "(when (pos? heads) (predict :share (/ 1 heads)))",
        "(condition (pos? (coins 3))) (predict :share (/ 1 heads))",
    ] {
        assert_near(named(&eliminated(&program(body), &on(Backend::Marginal)), "result").mean.unwrap(), 0.5, body);
    }
    let late = program("(predict :share (/ 1 heads)) (condition (pos? (coins 3)))");
    assert_eq!(compile(&late).infer(&on(Backend::Marginal), &()).unwrap_err().kind, FaultKind::Program);
}

#[test]
fn impossible_evidence_is_named_at_its_first_place() {
    let text = "(defquery q []
                  (let [sides (vec (repeatedly 61 #(sample (flip 0.5))))]
                    (dotimes [site 70] (condition (not= (sides (mod site 61)) (sides (mod (inc site) 61)))))))";
    let fault = compile(text).infer(&on(Backend::Auto), &()).unwrap_err();
    assert!(fault.kind == FaultKind::Impossible && fault.message.contains("is impossible"), "{fault}");
    assert!(fault.message.contains("visit 61"), "{fault}");
}

/// Each pair of 16 draws is weighed, so some table has 2¹⁵ entries.
#[test]
fn it_gives_way_past_a_budget_or_the_memory() {
    let text = "(defquery q []
                  (let [xs (vec (repeatedly 16 #(sample (bernoulli 0.5))))]
                    (dotimes [i 16] (dotimes [j i] (factor (* 0.01 (xs i) (xs j)))))))";
    let evidence: f64 =
        (0..=16).map(|heads| binomial(16, heads, 0.5) * (0.005 * f64::from(heads * (heads - 1))).exp()).sum();
    assert_near(eliminated(text, &on(Backend::Auto)).log_evidence.unwrap(), evidence.ln(), "evidence");
    let small = Options { samples: Some(100), warmup: Some(10), ..on(Backend::Auto) };
    let limits = Limits { max_memory: 2 << 20, ..Limits::default() };
    for options in [Options { particles: Some(100), ..small.clone() }, Options { limits, ..small }] {
        assert!(infer(&compile(text), &options).effort.elimination.is_none());
    }
}
