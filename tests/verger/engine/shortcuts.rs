//! Models with continuous draws and known answers, with each shortcut and without, and on any number of threads.

use std::f64::consts::{PI, TAU};

use verger::{Answer, Backend, Limits, Options, Shortcut};

use super::{compile, infer, mean_and_error, named, on, on_the_filter};

const READINGS: [f64; 8] = [0.2, -0.4, 1.1, 1.6, 0.6, 0.9, -0.3, 0.4];

/// Scalar Kalman filters and smoothers, for `x' = 0.9 x + jump` from 0, read with an sd of 0.7.
struct Kalman {
    log_evidence: f64,
    filtered: Vec<f64>,
    smoothed: Vec<f64>,
}

fn kalman(jump_sd: impl Fn(usize) -> f64) -> Kalman {
    let (mut mean, mut variance, mut log_evidence, mut steps) = (0.0, 0.0, 0.0, Vec::new());
    for (step, reading) in READINGS.into_iter().enumerate() {
        let ahead = 0.81 * variance + jump_sd(step).powi(2);
        let (surprise, spread, backward_gain) = (reading - 0.9 * mean, ahead + 0.49, 0.9 * variance / ahead);
        log_evidence -= 0.5 * (surprise * surprise / spread + (TAU * spread).ln());
        (mean, variance) = (0.9 * mean + ahead / spread * surprise, ahead * 0.49 / spread);
        steps.push((mean, backward_gain));
    }
    let filtered: Vec<f64> = steps.iter().map(|step| step.0).collect();
    let mut smoothed = filtered.clone();
    for step in (1..steps.len()).rev() {
        smoothed[step - 1] += steps[step].1 * (smoothed[step] - 0.9 * filtered[step - 1]);
    }
    Kalman { log_evidence, filtered, smoothed }
}

/// Over independent seeds, each named mean and the evidence must lie within their error of the truth.
fn assert_finds(text: &str, options: &Options, log_evidence: f64, means: &[(&str, f64)]) {
    let model = compile(&format!("(def readings {READINGS:?}) {text}"));
    let answers: Vec<_> = (0..12).map(|seed| infer(&model, &Options { seed, ..options.clone() })).collect();
    let check = |name: &str, truth: f64, figure: &dyn Fn(&Answer) -> f64| {
        let (mean, error) = mean_and_error(answers.iter().map(figure));
        assert!(
            (mean - truth).abs() < 6.0 * error + 1e-9 && error < 0.04,
            "{name}: {mean} ± {error} for {truth}\n{text}\n{options:?}"
        );
    };
    means.iter().for_each(|&(name, truth)| check(name, truth, &|answer| named(answer, name).mean.unwrap()));
    assert!(!options.disabled.iter().any(|shortcut| answers[0].shortcuts.contains(shortcut)));
    if answers[0].log_evidence.is_some() {
        check("evidence", log_evidence, &|answer| answer.log_evidence.unwrap());
    }
}

/// Each backend that has shortcuts, with all of them, without each, and with a tiny nursery.
fn settings() -> Vec<Options> {
    let smc = Options { particles: Some(1000), ..on(Backend::Smc) };
    let mh = Options { samples: Some(12_000), chains: Some(1), ..on(Backend::Mh) };
    let sweeps =
        |backend| Options { samples: Some(250), particles: Some(10), chains: Some(1), warmup: Some(20), ..on(backend) };
    let without = |options: &Options, disabled: &[Shortcut]| Options { disabled: disabled.into(), ..options.clone() };
    vec![
        without(&smc, &[Shortcut::Lanes, Shortcut::Memo]),
        without(&smc, &[Shortcut::Inlining, Shortcut::RunAhead]),
        Options { nursery: Some(64), ..smc.clone() },
        Options { backend: Backend::Marginal, ..smc },
        without(&mh, &[Shortcut::Tape]),
        without(&mh, &[Shortcut::Tape, Shortcut::Rejoin, Shortcut::Inlining]),
        Options { nursery: Some(1), ..mh },
        sweeps(Backend::Pimh),
        sweeps(Backend::Pgibbs),
    ]
}

/// One linear Gaussian model, in several styles.
const LEVELS: [&str; 6] = [
    "(reduce (fn [state y]
               (let [state (-> state (update :x #(* 0.9 %)) (update-in [:x] + (sample (normal 0 0.8))) (update :seen inc))]
                 (observe (normal (:x state) 0.7) y)
                 (predict :x (:x state))
                 state))
             {:x 0.0 :seen 0} readings) nil",
    "(defn step [x y]
       (let [jump (abs (sample (normal 0 0.8))), x (if (sample (flip 0.5)) (+ (* 0.9 x) jump) (- (* 0.9 x) jump))]
         (if (< x 0.3) (observe (normal x 0.7) y) (observe (normal 0 0.7) (- y x)))
         (predict :x x)
         x))
     (reduce step 0.0 readings) nil",
    "(def x (mem (fn [t] (if (< t 0) 0.0 (sample (normal (* 0.9 (x (dec t))) 0.8))))))
     (doseq [t (range (count readings))] (observe (normal (x t) 0.7) (nth readings t)) (predict :x (x t)))",
    "(loop [[x other] [0.0 0.0], ys readings]
       (when (seq ys)
         (let [next (sample (mvn [(* 0.9 x) (* 0.5 other)] [[0.64 0.3] [0.3 1.0]]))]
           (observe (normal (first next) 0.7) (first ys))
           (predict :x (first next))
           (recur next (rest ys)))))",
    "(reduce (fn [state y]
               (let [state (sample (mvn (mmul [[0.9 0] [0.4 0.5]] state) [[0.64 0.3] [0.3 1.0]]))]
                 (observe (mvn (mmul [[1 0]] state) [[0.49]]) [y])
                 (predict :x (first state))
                 state))
             [0 0] readings) nil",
    "(defn walk [level ys]
       (when (seq ys)
         (let [parts (if (sample (flip 0.5)) [0.8] [0.48 0.64])
               x (reduce + (* 0.9 (level)) (map #(sample (normal 0 %)) parts))]
           (factor (observe* (normal x 0.7) (first ys)))
           (predict :x x)
           (walk (fn [] x) (rest ys)))))
     (walk (constantly 0.0) readings)",
];

#[test]
fn a_linear_gaussian_model_has_kalmans_answer_in_any_style() {
    let Kalman { log_evidence, filtered, smoothed } = kalman(|_| 0.8);
    for (text, options) in LEVELS.iter().flat_map(|text| settings().into_iter().map(move |options| (text, options))) {
        assert_finds(text, &options, log_evidence, &[(":x[1]", smoothed[1]), (":x[7]", smoothed[7])]);
        if !options.backend.is_chain() {
            let filtering = Options { filtering: true, ..options };
            assert_finds(text, &filtering, log_evidence, &[(":x[1]", filtered[1]), (":x[5]", filtered[5])]);
        }
    }
}

#[test]
fn each_style_takes_the_shortcuts_of_its_backend() {
    let without_tape = Options { samples: Some(100), disabled: vec![Shortcut::Tape], ..on(Backend::Mh) };
    let expected = [
        (Options { particles: Some(100), ..on(Backend::Smc) }, &[Shortcut::Lanes][..]),
        (Options { samples: Some(100), ..on(Backend::Mh) }, &[Shortcut::Tape]),
        (Options { samples: Some(8), warmup: Some(2), ..on(Backend::Pgibbs) }, &[Shortcut::Lanes]),
    ];
    let ran = |text: &str, options| infer(&compile(&format!("(def readings {READINGS:?}) {text}")), options).shortcuts;
    for (text, (options, shortcuts)) in LEVELS.iter().flat_map(|text| expected.iter().map(move |one| (text, one))) {
        let ran = ran(text, options);
        assert!(shortcuts.iter().all(|shortcut| ran.contains(shortcut)), "{ran:?} on {}\n{text}", options.backend);
    }
    let long = LEVELS[0].replace("readings)", "(apply concat (repeat 10 readings)))");
    assert!(ran(&long, &without_tape).contains(&Shortcut::Rejoin));
}

#[test]
fn runs_that_are_weighed_side_by_side_have_kalmans_answer() {
    let Kalman { log_evidence, smoothed, .. } = kalman(|_| 0.8);
    let options = Options { samples: Some(20_000), ..on(Backend::Importance) };
    assert_finds(LEVELS[0], &options, log_evidence, &[(":x[1]", smoothed[1]), (":x[7]", smoothed[7])]);

    let model = compile(&format!("(def readings {READINGS:?}) {}", LEVELS[0]));
    let [one, two, alone] = [(1, vec![]), (2, vec![]), (1, vec![Shortcut::Lanes])].map(|(threads, disabled)| {
        let answer = infer(&model, &Options { threads: Some(threads), disabled, ..options.clone() });
        assert_eq!((answer.effort.samples, answer.effort.ancestors), (Some(20_000), None));
        (named(&answer, ":x[1]").mean, answer.effort.weights_ess.unwrap())
    });
    // Resampling would make the particles worth many times as much.
    assert!(one == two && one.0 != alone.0 && (one.1 / alone.1).ln().abs() < 0.4, "{one:?} {alone:?}");
}

const SWITCHING: &str = "
(loop [rough false, x 0.0, ys readings]
  (when (seq ys)
    (let [rough (sample (flip (if rough 0.7 0.25)))
          x (sample (normal (* 0.9 x) (if rough 1.5 0.5)))]
      (observe (normal x 0.7) (first ys))
      (predict :rough rough)
      (predict :x x)
      (recur rough x (rest ys)))))";

#[test]
fn a_switching_model_has_the_sum_of_its_kalman_answers() {
    let mut sums = [0.0; 3];
    for regimes in 0..1_usize << READINGS.len() {
        let is_rough = |step: usize| regimes >> step & 1 == 1;
        let chance = |step: usize| {
            let rough = if step > 0 && is_rough(step - 1) { 0.7 } else { 0.25 };
            if is_rough(step) { rough } else { 1.0 - rough }
        };
        let given = kalman(|step| if is_rough(step) { 1.5 } else { 0.5 });
        let weight = (0..READINGS.len()).map(chance).product::<f64>() * given.log_evidence.exp();
        let figures = [1.0, f64::from(is_rough(2)), given.smoothed[3]];
        sums = [0, 1, 2].map(|at| sums[at] + weight * figures[at]);
    }
    for options in settings() {
        // Chains change regime slowly.
        let options = Options { samples: options.samples.map(|samples| 4 * samples), ..options };
        assert_finds(
            SWITCHING,
            &options,
            sums[0].ln(),
            &[(":rough[2]", sums[1] / sums[0]), (":x[3]", sums[2] / sums[0])],
        );
    }
}

#[test]
fn hard_conditions_cut_the_prior() {
    // Three ordered uniforms have means of a quarter each. The root would fault in a run that went on after its death.
    let ordered = "(let [[a b c] (repeatedly 3 #(sample (uniform-continuous 0 1)))]
                     (condition (< a b))
                     (observe (uniform-continuous b (+ b 1)) (if (< b c) 1.0 3.0))
                     (predict :half (abs (sample (normal 0 (sqrt (/ (- c a) (- c a)))))))
                     (sample (exponential (- b a)))
                     (predict :a a)
                     (predict :c c))";
    for options in settings() {
        assert_finds(ordered, &options, -(6.0_f64.ln()), &[(":a", 0.25), (":c", 0.75), (":half", (2.0 / PI).sqrt())]);
    }
}

#[test]
fn a_changing_number_of_draws_has_its_posterior() {
    // The sum of n standard normals, read with an sd of 1, has a variance of n + 1.
    let text = "(let [n (sample (poisson 2)), sum (reduce + 0.0 (repeatedly n #(sample (normal 0 1))))]
                  (observe (normal sum 1) 2.5)
                  (predict :few (< n 2))
                  (predict :sum sum))";
    let (mut prior, mut sums) = ((-2.0_f64).exp(), [0.0; 3]);
    for count in (0..40).map(f64::from) {
        let weight = prior * (-3.125 / (count + 1.0)).exp() / (TAU * (count + 1.0)).sqrt();
        let figures = [1.0, f64::from(count < 2.0), 2.5 * count / (count + 1.0)];
        (sums, prior) = ([0, 1, 2].map(|at| sums[at] + weight * figures[at]), prior * 2.0 / (count + 1.0));
    }
    for options in settings() {
        assert_finds(text, &options, sums[0].ln(), &[(":few", sums[1] / sums[0]), (":sum", sums[2] / sums[0])]);
    }
}

#[test]
fn a_vector_that_grows_by_a_draw_outlives_a_collection() {
    let model = compile(
        "(def coin (flip 0.5))
         (defquery pair []
           (let [flips (conj (vector (sample coin)) (sample coin))
                 litter (loop [i 0, last []] (if (< i 40000) (recur (inc i) [i (count last)]) last))]
             [(peek flips) (count litter)]))",
    );
    for backend in Backend::ALL {
        let answer = infer(&model, &Options { samples: Some(40), particles: Some(20), warmup: Some(0), ..on(backend) });
        let mut values: Vec<_> = answer.predictions[0]
            .distribution
            .iter()
            .flat_map(|rows| rows.to_vec())
            .map(|row| row.0.to_string())
            .collect();
        values.sort();
        assert_eq!(values, ["[false 2]", "[true 2]"], "{backend}");
    }
}

#[test]
fn one_seed_gives_the_same_bits_on_any_number_of_threads() {
    let wide = "(reduce (fn [[a b] y]
                          (let [next [b (mod (+ a (sample (uniform-discrete 0 9))) 70)]]
                            (observe (normal (/ (reduce + next) 70) 1) y)
                            (predict :x b)
                            next))
                        [0 0] readings)";
    let gentle = SWITCHING.replace("x 0.7", "x 4");
    for (text, backend) in
        [wide, &gentle, LEVELS[2]].into_iter().flat_map(|text| Backend::ALL.map(|backend| (text, backend)))
    {
        let model = compile(&format!("(def readings {READINGS:?}) {text}"));
        let (samples, particles) = match backend {
            Backend::Rejection if text == LEVELS[2] => (20, 0),
            Backend::Pimh | Backend::Pgibbs | Backend::Nuts | Backend::Tempering => (100, 20),
            Backend::Marginal => (500, 3000),
            _ => (3000, 12_000),
        };
        for filtering in
            [false, true].into_iter().take(if backend == Backend::Rejection || backend.is_chain() { 1 } else { 2 })
        {
            let [one, two, three] = [1, 2, 3].map(|threads| {
                let sizes = Options { samples: Some(samples), particles: Some(particles), ..on(backend) };
                let mut answer =
                    infer(&model, &Options { threads: Some(threads), filtering, draws: !filtering, ..sizes });
                answer.seconds = 0.0;
                format!("{answer:?}")
            });
            assert!(one == two && one == three, "{backend}, filtering {filtering}\n{text}");
        }
    }
}

#[test]
fn states_that_first_meet_in_one_wave_of_work_merge() {
    // Each step makes the parity fair again, so each reading has a chance of a half. The calls are not in tail position.
    let text = "(defn walk [{[a b] :at} left]
                  (if (zero? left)
                    [(even? (+ a b))]
                    (let [a (mod (+ a (sample (uniform-discrete 0 3))) 80), b (mod (+ b (sample (discrete [1 1]))) 80)]
                      (observe (flip (if (even? (+ a b)) 0.75 0.25)) true)
                      (predict [:round left] {:even (even? (+ a b))})
                      (into [] (walk {:at [a b] :left [left]} (dec left))))))
                (first (walk {:at [(sample (uniform-discrete 0 80)) (sample (uniform-discrete 0 80))]} 3))";
    let model = compile(text);
    for (filtering, nursery) in [(false, None), (true, None), (false, Some(64))] {
        let [one, three] = [1, 3].map(|threads| {
            let options = Options { threads: Some(threads), filtering, nursery, ..on_the_filter() };
            let mut answer = infer(&model, &options);
            assert!(answer.exact && answer.effort.peak_states == Some(80 * 80), "{:?}", answer.effort);
            assert!((answer.log_evidence.unwrap() - 0.125_f64.ln()).abs() < 1e-9);
            let last = &named(&answer, "[:round 1]").elements[0];
            assert!([last.mean, named(&answer, "result").mean].iter().all(|mean| (mean.unwrap() - 0.75).abs() < 1e-9));
            answer.seconds = 0.0;
            format!("{answer:?}")
        });
        assert_eq!(one, three);
    }
}

#[test]
fn blocks_whose_draw_ends_a_round_have_kalmans_answer() {
    let Kalman { log_evidence, smoothed, .. } = kalman(|_| 0.8);
    let text = "(loop [x (sample (normal 0 0.8)), ys readings]
                  (when (seq ys)
                    (observe (normal x 0.7) (first ys))
                    (predict :x x)
                    (recur (sample (normal (* 0.9 x) 0.8)) (rest ys))))";
    let options = Options { particles: Some(20_000), threads: Some(2), ..on(Backend::Smc) };
    assert_finds(text, &options, log_evidence, &[(":x[1]", smoothed[1]), (":x[7]", smoothed[7])]);
    let answer = infer(&compile(&format!("(def readings {READINGS:?}) {text}")), &options);
    assert!(answer.shortcuts.contains(&Shortcut::RunAhead));
    let endless = compile("(loop [x 0.0] (observe (normal x 1) 0) (recur (sample (normal (* 0.5 x) 1))))");
    let limits = Limits { max_steps: 10_000_000, ..options.limits };
    let fault = endless.infer(&Options { particles: Some(10_000), limits, ..options }, &()).unwrap_err();
    assert!(fault.message.contains("may never end"), "{fault}");
}

#[test]
fn particles_side_by_side_end_with_their_own_values_or_a_shared_one() {
    // The posterior is normal, with a mean of a half.
    let model = "(let [x (sample (normal 0 1))] (observe (normal x 1) 1) (predict :x x) RESULT)";
    for (result, mean) in [("(* 2 x)", 1.0), ("(+ 3 (count [x]))", 4.0), ("(if (> x 0.5) 1 0)", 0.5)] {
        for filtering in [false, true] {
            let options = Options { particles: Some(5000), filtering, ..on(Backend::Smc) };
            let log_evidence = -0.25 - 0.5 * (2.0 * TAU).ln();
            assert_finds(&model.replace("RESULT", result), &options, log_evidence, &[(":x", 0.5), ("result", mean)]);
        }
    }
}
