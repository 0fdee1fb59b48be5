//! Conjugate beliefs against closed forms, and what happens where they cannot make an answer exact.

use std::f64::consts::{PI, TAU};

use verger::{Answer, Backend, Conjugate, Datum, FaultKind, Limits, Options, Prediction, Session, Shortcut, Source};

use super::{compile, infer, named, on};

fn exact(text: &str) -> Answer {
    let answer = infer(&compile(text), &on(Backend::Auto));
    assert!(answer.exact && answer.shortcuts.contains(&Shortcut::Beliefs), "{text}");
    answer
}

#[track_caller]
fn assert_close(got: Option<f64>, want: f64) {
    assert!((got.unwrap() - want).abs() <= 1e-9 * want.abs().max(1e-3), "{got:?}, not {want}");
}

/// The query's value must have this mean and variance, and the evidence this probability or density.
#[track_caller]
fn assert_posterior(text: &str, [mean, variance, evidence]: [f64; 3]) {
    let answer = exact(text);
    assert_close(named(&answer, "result").mean, mean);
    assert_close(named(&answer, "result").sd, variance.sqrt());
    assert_close(answer.log_evidence, evidence.ln());
}

fn beta(a: f64, b: f64, evidence: f64) -> [f64; 3] {
    [a / (a + b), a * b / (a + b).powi(2) / (a + b + 1.0), evidence]
}

fn gamma(shape: f64, rate: f64, evidence: f64) -> [f64; 3] {
    [shape / rate, shape / rate / rate, evidence]
}

fn normal_density(x: f64, variance: f64) -> f64 {
    (-0.5 * x * x / variance).exp() / (TAU * variance).sqrt()
}

#[test]
fn each_conjugate_pair_has_its_closed_form() {
    let chance = |evidence: &str| format!("(let [p (sample (beta 2 3))] {evidence} p)");
    assert_posterior(&chance("(observe (flip p) true) (observe (bernoulli (- 1 p)) 1)"), beta(3.0, 4.0, 0.4 * 0.5));
    assert_posterior(&chance("(observe (binomial 3 p) 2)"), beta(4.0, 4.0, 3.0 * 18.0 / 210.0));
    assert_posterior(&chance("(observe (geometric p) 2)"), beta(3.0, 5.0, 24.0 / 210.0));
    assert_posterior(&chance("(observe (negative-binomial 2 p) 1)"), beta(4.0, 4.0, 2.0 * 18.0 / 210.0));
    assert_posterior(&chance("(observe (categorical {:no (- 1 p), :yes p}) :yes)"), beta(3.0, 3.0, 0.4));
    assert_posterior(&chance("(condition (= 2 (sample (binomial 3 p))))"), beta(4.0, 4.0, 3.0 * 18.0 / 210.0));
    assert_posterior(
        "(let [p (sample (uniform-continuous 0 1))] (condition (sample (flip p))) p)",
        beta(2.0, 1.0, 0.5),
    );

    let rate = |evidence: &str| format!("(let [r (sample (gamma 2 3))] {evidence} r)");
    assert_posterior(&rate("(observe (poisson (* 2 r)) 1)"), gamma(3.0, 5.0, 2.0 * 9.0 * 2.0 / 125.0));
    assert_posterior(&rate("(observe (exponential r) 1)"), gamma(3.0, 4.0, 9.0 * 2.0 / 64.0));
    assert_posterior(&rate("(observe (gamma 2 r) 1)"), gamma(4.0, 4.0, 9.0 * 6.0 / 256.0));
    assert_posterior("(let [r (sample (exponential 1))] (observe (poisson r) 0) (* 3 r))", gamma(1.0, 2.0 / 3.0, 0.5));

    let shares = |evidence: &str| format!("(let [w (sample (dirichlet [1 2 3]))] {evidence} (second w))");
    assert_posterior(&shares("(observe (discrete (reverse w)) 0)"), beta(2.0, 5.0, 0.5));
    assert_posterior(&shares("(observe (categorical (zipmap [:c :b :a] w)) :b)"), beta(3.0, 4.0, 1.0 / 3.0));
    assert_posterior(&shares("(observe (multinomial 2 w) [0 1 1])"), beta(3.0, 5.0, 2.0 * 6.0 / 42.0));
}

#[test]
fn a_rate_is_smoothed_over_where_it_changes() {
    let answer = exact(
        "(let [early (sample (gamma 1 1)), _ (predict :early early), is-late (sample (flip 0.5))]
           (observe (poisson early) 2)
           (doseq [n [0]] (observe (poisson (if is-late (sample (gamma 1 1)) early)) n)))",
    );
    let (changed, stayed) = (1.0 / 8.0 / 2.0, 1.0 / 27.0);
    assert_close(named(&answer, ":early").mean, (changed * 1.5 + stayed) / (changed + stayed));
    let below = |rate: f64| 1.0 - (-rate).exp() * (1.0 + rate + rate * rate / 2.0);
    let share = (changed * below(2.0) + stayed * below(3.0)) / (changed + stayed);
    assert_close(named(&answer, ":early").quantile(share), 1.0);
}

#[test]
fn equal_beliefs_merge() {
    let change_points = "(reduce (fn [level t]
                                   (let [level (if (sample (flip 0.1)) (sample (normal 0 3)) level)]
                                     (observe (normal level 1) (sin t))
                                     level))
                                 (sample (normal 0 3)) (range 40))";
    assert_eq!(exact(change_points).effort.peak_states, Some(40));
    let urn = "(let [p (sample (beta 1 1))] (count (filter identity (repeatedly 30 #(sample (flip p))))))";
    assert_close(named(&exact(urn), "result").probability(&Datum::Int(7)), 1.0 / 31.0);
}

/// Three steps of a random walk from 0, each read as 1 with noise. The first has mean 8/13 and variance 5/13.
#[test]
fn the_way_a_series_is_written_does_not_matter() {
    for text in [
        "(let [xs (rest (reductions (fn [x _] (sample (normal x 1))) 0 (range 3)))]
           (doseq [x xs] (observe (normal x 1) 1)) (first xs))",
        "(def x (mem (fn [t] (if (zero? t) 0 (+ (x (dec t)) (sample (normal 0 1)))))))
         (doseq [t [3 1 2]] (observe (normal 1 1) (x t))) (x 1)",
        "(let [xs (sample (mvn [0 0 0] [[1 1 1] [1 2 2] [1 2 3]]))] (observe (mvn xs (identity-matrix 3)) [1 1 1]) (xs 0))",
        "(defn walk [x n] (when (pos? n) (let [x (sample (normal x 1))] (walk x (dec n)) (observe (normal x 1) 1) x)))
         (walk 0 3)",
        "(let [state (atom {:x 0})]
           (dotimes [t 3] (swap! state update :x #(sample (normal % 1))) (store t (:x @state)) (observe (normal (:x @state) 1) 1))
           (or (retrieve 0) 7))",
        "(let [xs (solve [[1 0 0] [-1 1 0] [0 -1 1]] (repeatedly 3 #(sample (normal 0 1))))]
           (doseq [[x y] (partition 2 (interleave xs [1 nil 1]))] (observe (normal x 1) (or y 1))) (mean (take 1 xs)))",
    ] {
        let evidence = (-0.5 * 8.0 / 13.0_f64).exp() / (13.0 * TAU.powi(3)).sqrt();
        assert_posterior(text, [8.0 / 13.0, 5.0 / 13.0, evidence]);
    }
}

#[test]
fn evidence_without_noise_pins_a_sum() {
    let pair = |evidence: &str| format!("(let [a (sample (normal 0 1)), b (sample (normal 0 2))] {evidence} a)");
    let posterior = [0.6, 0.8, normal_density(3.0, 5.0)];
    assert_posterior(&pair("(observe (dirac (+ a b)) 3.0)"), posterior);
    assert_posterior(
        &pair("(dotimes [_ 2] (observe (mvn [(+ a b)] [[0]]) [3])) (predict :e (exp (+ b a)))"),
        posterior,
    );
    // The density on a line is by length.
    assert_posterior(
        &pair("(observe (mvn [a a] [[1 1] [1 1]]) [2 2])"),
        [1.0, 0.5, normal_density(2.0, 2.0) / 2_f64.sqrt()],
    );

    let contradiction = compile(&pair("(observe (dirac (+ a b)) 3.0) (observe (dirac (+ a b)) 4.0)"));
    assert_eq!(contradiction.infer(&on(Backend::Auto), &()).unwrap_err().kind, FaultKind::Impossible);
    // A value that has a probability outweighs one that has only a density.
    let either =
        "(let [is-fixed (sample (flip 0.1))] (observe (dirac (if is-fixed 4.0 (sample (normal 4 1)))) 4.0) is-fixed)";
    assert_eq!(named(&infer(&compile(either), &on(Backend::Marginal)), "result").mean, Some(1.0));
}

/// The steady state of a local level has a closed form, and a vague prior must not spoil a sharp reading.
#[test]
fn variances_stay_right_over_a_million_steps_and_many_scales() {
    let level = "(reduce (fn [x _] (let [x (sample (normal x 0.001))] (observe (normal x 1) 0) x)) (sample (normal 0 1e8)) (range 1000000))";
    assert_close(named(&exact(level), "result").sd, (((1e-12 + 4e-6_f64).sqrt() - 1e-6) / 2.0).sqrt());
    let sharp = exact("(let [x (sample (normal 0 1e9))] (observe (normal x 1e-3) 5) x)");
    assert_close(named(&sharp, "result").sd, 1e-3);
}

#[test]
fn a_stream_stays_exact_in_constant_memory() {
    let text = "(defquery learn [rows]
                  (let [p (sample (beta 1 1)), m (sample (normal 0 1))]
                    (doseq [row rows] (observe (flip p) row) (observe (normal m 1) 2) (predict :both [p m]))))";
    let limits = Limits { max_memory: 8 << 20, ..Limits::default() };
    let session = Session::new(Options { limits, ..on(Backend::Auto) });
    let mut filter = session.filter(&Source::new("learn.ppl", text), None, "rows").unwrap();
    let last = (0..20_000).map(|row| filter.step(&(row % 4 == 0)).unwrap()).last().unwrap();
    assert_close(last[0].elements[0].mean, 5001.0 / 20_002.0);
    assert_close(last[0].elements[1].mean, 40_000.0 / 20_001.0);
    let answer = filter.finish().unwrap();
    assert!(answer.exact && answer.effort.beliefs == [Conjugate::Normal, Conjugate::Beta]);
}

#[test]
fn a_stream_that_gains_nothing_from_beliefs_gives_them_up() {
    for start in ["0.0", "(sample (normal 0 1))"] {
        let text = format!(
            "(defquery swings [rows]
               (reduce (fn [h y] (let [h (sample (normal h 0.3))] (observe (normal 0 (exp h)) y) (predict :h h) h))
                       {start} rows))"
        );
        let session = Session::new(Options { particles: Some(200), ..on(Backend::Auto) });
        let mut filter = session.filter(&Source::new("swings.ppl", &text), None, "rows").unwrap();
        (0..3).for_each(|_| assert_eq!(filter.step(&1).unwrap().len(), 1));
        let answer = filter.finish().unwrap();
        assert!(answer.effort.beliefs.is_empty() && answer.shortcuts.contains(&Shortcut::Lanes), "{start}");
    }
}

#[test]
fn a_lagged_filter_smooths_and_goes_on_from_a_checkpoint() {
    let text = "(defquery track [rows]
                  (let [p (sample (beta 1 1))]
                    (reduce (fn [[x v] y]
                              (let [v (sample (normal v 0.1)), x (sample (normal (+ x v) (if (sample (flip p)) 0.5 2)))]
                                (observe (normal x 1) y)
                                (predict :all [x v p])
                                [x v]))
                            [0 0] rows)))";
    let figures =
        |prediction: &Prediction| Vec::from_iter(prediction.elements.iter().flat_map(|own| [own.mean, own.sd]));
    for lag in [0, 2] {
        let options = Options { filtering: true, lag: (lag > 0).then_some(lag), ..on(Backend::Auto) };
        let start = || Session::new(options.clone()).filter(&Source::new("track.ppl", text), None, "rows").unwrap();
        let (mut first, mut second) = (start(), start());
        (0..4).for_each(|y| _ = first.step(&y).unwrap());
        second.restore(&first.save().unwrap()).unwrap();
        let whole = exact(&format!("{text} (def rows (range 5))"));
        for mut filter in [first, second] {
            let pairs = figures(&filter.step(&4).unwrap()[0]).into_iter().zip(figures(&whole.predictions[4 - lag]));
            assert_eq!(pairs.map(|(got, want)| assert_close(got, want.unwrap())).count(), 6);
            assert!(filter.status().exact);
        }
    }
}

#[test]
fn a_conjugate_conditional_is_exact() {
    let inner = "(defquery learn [y] (let [x (sample (normal 0 1))] (observe (normal x 1) y) x))
                 (defquery pair [] (let [x (sample (normal 0 1))] [x (sample (normal x 1))]))
                 (defquery coin [] (let [p (sample (beta 1 1))] (observe (flip p) true) p))
                 (defquery either [] (sample (normal (if (sample (flip 0.5)) -1 1) 1)))";
    let outer = |body: &str| format!("{inner} (defquery outer [] {body})");
    assert_posterior(&outer("(sample ((conditional learn) 3))"), [1.5, 0.5, 1.0]);
    assert_posterior(&outer("(let [[a b] (sample ((conditional pair)))] (- b a))"), [0.0, 1.0, 1.0]);
    assert_posterior(
        &outer("(let [p (sample ((conditional coin)))] (observe (flip p) false) p)"),
        beta(2.0, 2.0, 1.0 / 3.0),
    );
    assert_close(exact(&outer("(observe ((conditional either)) 0)")).log_evidence, normal_density(1.0, 1.0).ln());
    // No built-in distribution is that of a map.
    let other = outer("(:x (sample ((conditional (query [] {:x (sample (normal 3 1))})))))");
    let answer = infer(&compile(&other), &on(Backend::Auto));
    assert!(!answer.exact && (named(&answer, "result").mean.unwrap() - 3.0).abs() < 0.05);
}

#[test]
fn a_look_draws_one_number_and_keeps_the_rest() {
    let text = "(let [a (sample (normal 0 1)), b (sample (normal a 1))]
                  (predict :b b)
                  (observe (normal b 1) 0)
                  (condition (pos? a))
                  (observe (normal (- b a) 1) 0)
                  (predict :a a))";
    // Given both readings, a has variance 3/5, and b has mean 2a/3 and variance 1/3 given a.
    let mean = (0.6 * 2.0 / PI).sqrt();
    let answer = infer(&compile(text), &Options { particles: Some(20_000), ..on(Backend::Marginal) });
    assert!(!answer.exact && answer.warnings.is_empty() && named(&answer, ":b").components().is_some());
    assert!((named(&answer, ":a").mean.unwrap() - mean).abs() < 0.02);
    assert!((named(&answer, ":b").mean.unwrap() - mean * 2.0 / 3.0).abs() < 0.02);
    assert!((answer.log_evidence.unwrap() - (0.5 / TAU / 5_f64.sqrt()).ln()).abs() < 0.03);
    assert!(named(&answer, ":a").ess.is_some_and(|ess| (5000.0..20_000.0).contains(&ess)));
}

#[test]
fn samplers_draw_everything_and_so_does_marginal_without_the_shortcut() {
    let model = compile("(let [p (sample (beta 1 1))] (observe (flip p) true) p)");
    let without = |backend| Options { disabled: vec![Shortcut::Beliefs], particles: Some(1000), ..on(backend) };
    let samplers = super::SAMPLERS.map(|backend| Options { samples: Some(200), ..on(backend) });
    for options in samplers.into_iter().chain([without(Backend::Marginal), without(Backend::Auto)]) {
        let answer = infer(&model, &options);
        assert!(!answer.exact && !answer.shortcuts.contains(&Shortcut::Beliefs) && answer.effort.beliefs.is_empty());
    }
}

#[test]
fn beliefs_give_way_past_their_limits_and_where_they_gain_nothing() {
    let small = Options { particles: Some(50), ..on(Backend::Marginal) };
    let capped = Options { limits: Limits { max_memory: 4 << 20, ..Limits::default() }, ..small.clone() };
    let wide = |count: usize| {
        format!("(let [xs (vec (repeatedly {count} #(sample (normal 0 1))))] (observe (normal (peek xs) 1) 0) (xs 0))")
    };
    assert!(infer(&compile(&wide(300)), &small).exact);
    let squared = "(let [x (sample (normal 0 1))] (observe (normal (* x x) 1) 2) x)";
    for (text, options) in [(wide(1500), &small), (wide(600), &capped), (squared.into(), &small)] {
        let answer = infer(&compile(&text), options);
        assert!(!answer.exact && !answer.shortcuts.contains(&Shortcut::Beliefs), "{text}");
    }
}

#[test]
fn a_long_switching_system_is_pruned_alike_on_any_number_of_threads() {
    let model = compile(
        "(reduce (fn [x t] (let [x (sample (normal x (if (sample (flip 0.2)) 2 0.1)))] (observe (normal x 1) (sin t)) (predict :x x) x))
                 0 (range 30))",
    );
    let [one, three] = [1, 3].map(|threads| infer(&model, &Options { threads: Some(threads), ..on(Backend::Auto) }));
    assert!(one.backend == Backend::Marginal && one.effort.mass_pruned.is_some());
    assert_eq!((one.log_evidence, named(&one, ":x[5]").mean), (three.log_evidence, named(&three, ":x[5]").mean));
    let particles = infer(&model, &Options { particles: Some(30_000), ..on(Backend::Smc) });
    assert!((one.log_evidence.unwrap() - particles.log_evidence.unwrap()).abs() < 0.15);
}

/// The walk's readings do not depend on it, so all that is learnt is the coin's 300 heads in 900 tosses.
#[test]
fn one_belief_beside_a_long_walk_of_many_states_stays_exact() {
    let answer = exact(
        "(defquery q []
           (let [p (sample (beta 2 2))]
             (loop [place (rand-int 500), t 0]
               (when (< t 900)
                 (observe (flip (if (< place 500) 0.5 0.1)) true)
                 (observe (flip p) (zero? (mod t 3)))
                 (recur (mod (+ place (rand-int 3)) 500) (inc t))))
             p))",
    );
    assert_close(answer.predictions[0].mean, 302.0 / 904.0);
}
