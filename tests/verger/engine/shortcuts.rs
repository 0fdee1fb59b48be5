//! Models with continuous draws and known answers, with each shortcut and without, and on any number of threads.

use std::f64::consts::{PI, TAU};

use verger::{Answer, Backend, Datum, Options, Session, Shortcut, Source};

use super::{compile, infer, mean_and_error, named, on};
use crate::support::assert_none;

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
        without(&smc, &[Shortcut::Inlining]),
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
            Backend::Pimh | Backend::Pgibbs => (100, 20),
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
            let options = Options { threads: Some(threads), filtering, nursery, ..on(Backend::Marginal) };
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

/// Ways to move a draw about, or to look at it.
const USES: &[&str] = &[
    "[(+ x y 1) (- x) (* 2 x y) (/ y 1/3) (inc x) (abs y) (min x y 0) (max x 1) (quot x 0.3) (mod y 0.7) (pow 2 x)]",
    "[(round x) (floor y) (long (* 3 x)) (signum y) (compare x y) (< x 0 y) (= x x) (== x y) (zero? x) (pos? y)]",
    "[(number? x) (float? y) (nil? x) (not y) (boolean x) (if x 1 2) (and x y) (or nil x) (vector? x) (fn? y)]",
    "[(sort [x y 0]) (sort-by - [x y]) (max-key abs x y) (apply min [x y]) (reduce + [x y]) (sum [x y]) (mean [x y])]",
    "[(distinct [x y x]) (frequencies [x y x]) (count (set [x y])) (contains? #{x} y) (group-by pos? [x y])]",
    "[(hash-map x y) (assoc {} x 1) (zipmap [x] [y]) (into {} [[x y]]) (conj {} [y x]) (conj #{} x) (get {x 1} x)]",
    "[(merge {:a x} {:a y :b x}) (merge {} [x y]) (merge-with + {:a x} {:a y}) (select-keys {:a x :b y} [:b])]",
    "[(get-in {:a [x y]} [:a 1]) (update-in {:a [x]} [:a 0] * y) (dissoc {:a x :b y} :a) (vals {:b x :a y})]",
    "[(take 1 [x y]) (drop 1 (list x y)) (concat [x] nil [y]) (reverse [x y]) (pop [x y]) (subvec [x y] 1) (into () [x y])]",
    "[(filter pos? [x y]) (remove neg? [x y]) (take-while pos? [x y]) (keep #(when (pos? %) %) [x y]) (flatten [[x] y])]",
    "[(nth [x y] (if (< x y) 0 1)) (get [x] (if (pos? y) 0 1) y) ({:a x} :a) ([x y] 1) (:b {:a x} y) (first {:a x})]",
    "(let [xs (if (< x y) [x] [y x])] [(count xs) (first xs) (rest xs) (conj xs 1) (peek xs) (empty? (rest xs))])",
    "(let [m (if (pos? x) {:a y} nil)] [(:a m) (assoc m :b x) (merge m {:c y}) (conj m [:d x]) (seq m) (into m [[:e y]])])",
    "[((if (< x y) + -) x y) ((if (pos? x) #(* % y) inc) 2) (apply (if (pos? y) vector list) [x y])]",
    "[(case (long (* 2 x)) 0 :zero 1 y x) (catch :out (when (pos? x) (throw :out y)) x) (repeat (long (abs x)) y)]",
    "[(str x) (keyword (str (pos? y))) (range 0 (abs x) 0.5) (take 2 (iterate #(* % y) x)) (first (lazy-seq [x]))]",
    "(let [f (mem #(* % y)), cell (atom x)] (swap! cell + y) (store :k y) [(f x) (f 2) (f x) @cell (retrieve :k)])",
    "[(observe* (normal x 1) y) (observe* (flip (/ (inc (abs x)))) (pos? y)) (:mean (normal y 1)) (mmul [[x 1]] [y 2])]",
    "[(observe* (discrete [1 (abs x)]) 1) (observe* (categorical [[x 1] [y 3]]) y) (observe* (poisson (abs y)) 2)]",
    "[(mmul [[1 2] [0 -3]] [x y]) (mmul [x 1] [[1 2] [3 4]]) (dot [x y] [0.5 2]) (mul x [1 2]) (transpose [[x 1] [2 y]])]",
    "[(add [x 1] [y x] 3) (sub [x 2]) (sub [x] [1] [x]) (add [1e17 x] [y 1]) (mul [x y] [y 2]) (dot [x y] [x y])]",
    "[(observe* (mvn [x 1] [[2 0.5] [0.5 1]]) [0 y]) (observe* (multivariate-t 3 (list y x) [[1 0] [0 2]]) [1 2])]",
    "(let [d (mvn [x y] [[1 0] [0 1]])] [(:mean d) (mean d) (observe* (mvn [0 y] [[(exp x) 0] [0 1]]) [1 1])])",
    "(let [v [x y], m {:a x :b [y]}, k (if (pos? x) :a :b)] [(v 1) (m :a) (m :c y) ((m :b) 0) (k m) (m k) (v (if (pos? y) 0 1))])",
    "[(apply max [x y 0]) (apply + 1 (map abs [x y])) (apply vector (rest [x 1 2])) (apply - (drop 1 [x y])) (max 0 x)]",
    "[(sum [x y]) (sum [[x] [y]]) (nil? (+ x 1)) (number? (* x y)) (vector? x) (observe* (normal x 2) y)]",
    "(loop [n 0, z (abs x)] (if (< z 0.1) [n z] (recur (inc n) (/ z 2))))",
];

#[test]
fn lanes_and_the_tape_compute_what_a_plain_call_does() {
    let mut problems = Vec::new();
    for body in USES {
        let (function, mut session) = (format!("(defn uses [x y] {body})"), Session::new(Options::default()));
        session.load(&Source::new("uses.ppl", function.as_str())).unwrap();
        let model = compile(&format!(
            "{function} (defquery q [] (let [x (sample (normal 0 1)), y (sample (normal x 1)), used (uses x y)]
                                         (observe (normal x 1) 0.2) (sample (flip 0.5)) [x y used]))"
        ));
        for backend in [Backend::Smc, Backend::Mh] {
            let sizes = Options { samples: Some(100), particles: Some(100), warmup: Some(0), ..on(backend) };
            for draw in infer(&model, &Options { draws: true, ..sizes }).draws.unwrap() {
                let (found, arguments) = draw.predictions[0].1.as_slice().unwrap().split_last().unwrap();
                let wanted = session.call("uses", arguments).unwrap();
                if !is_close(found, &wanted) {
                    problems.push(format!("{backend}: {body}\n  found  {found}\n  wanted {wanted}"));
                    break;
                }
            }
        }
    }
    assert_none(&problems);
}

/// Columns have their own `exp` and `log`, which may differ in the last bit.
fn is_close(found: &Datum, wanted: &Datum) -> bool {
    match (found, wanted, found.as_slice().zip(wanted.as_slice())) {
        (Datum::Float(found), Datum::Float(wanted), _) => (found - wanted).abs() < 1e-12,
        (.., Some((found, wanted))) => {
            found.len() == wanted.len() && found.iter().zip(wanted).all(|(a, b)| is_close(a, b))
        }
        _ => found == wanted,
    }
}

/// What a model may do with the parameters `a`, `b` and `sd` for each row `[x y]`.
const ROWS: &[&str] = &[
    "(observe (normal (+ a (* b x)) sd) y)",
    "(observe (normal (+ a (* b x)) (* sd (exp (* 0.1 b x)))) y) (observe (laplace (- a) 2) x)",
    "(observe (flip (/ 1 (+ 1 (exp (- (- a) (* b x)))))) (pos? y))",
    "(observe (poisson (exp (* 0.3 (+ a (* b x))))) (long (abs y)))",
    "(observe (normal (if (< x a) b (- b)) sd) y)",
    "(observe (normal (nth [a b] (if (pos? y) 0 1)) (sqrt sd)) (- y (* a x)))",
    "(observe (uniform-continuous (- a 2.5 sd) (+ a 2.5 (abs b))) y)",
    "(let [mean (+ a (* b x))] (observe (normal mean sd) y) (predict :mean mean) (factor (- (abs mean))))",
    "(observe (normal (+ (if (sample (flip 0.2)) a 0) (* b x)) sd) y)",
    "(when (< (* x b) 1) (observe (student-t 4) (/ (- y a) sd)))",
    "(observe (normal (dot [a b] [1 x]) sd) y) (observe (normal (apply + (map * [a b sd] [x y 1])) 9) 0)",
    "(observe (normal (sum [(* a x) b]) sd) y) (observe (normal ([a b] 1) 9) ({:x x} :x))",
    "(observe (normal (* a (max 0 (+ b x))) (hypot sd (sin (* a x)))) y)",
    "(observe (normal (if (< x a) b 2) sd) y) (observe (normal x 3) (min a y))",
    "(factor (log (+ (exp (observe* (normal a sd) y)) (exp (observe* (laplace b 1) y)))))",
    "(observe (truncated (normal a sd) -9 9) y) (factor (* -0.01 b b)) (observe (categorical {true sd false 2}) (pos? y))",
    "(observe (normal (* (exp (if (pos? y) a b)) (max x 0)) (sqrt sd)) y) (when (> a b) (observe (normal a 9) x))",
    "(factor (* -0.5 (pow (- y (* a x)) 2))) (predict :root (sqrt (abs (* b x))))",
];

/// Rows with effects by group, and by group and kind. The last two have too few rows for each pair to be a batch.
const EFFECTS: [&str; 4] = [
    "(normal (+ (group (mod t 30)) (* b x)) sd)",
    "(normal (+ (group (mod t 3)) (kind (mod t 2))) sd)",
    "(normal (* (group (mod t 29)) (+ x (kind (mod t 31)))) sd)",
    "(uniform-continuous (- (- (abs (group (mod t 29)))) 2.5 sd) (+ (abs (kind (mod t 31))) 2.9 (* b b)))",
];

#[test]
fn rows_with_effects_of_their_own_give_the_chain_that_plain_runs_do() {
    for row in EFFECTS {
        assert_tape_makes_the_plain_chain(&format!(
            "(let [[b slope] (sample (mvn [0 0] [[1 0.5] [0.5 1]])), sd (sample (gamma 2 2))
                   group (mem (fn [_] (sample (normal slope 1)))), kind (mem (fn [_] (sample (normal 0 1))))]
               (doseq [t (range 800) :let [x (cos t)]] (observe {row} (+ x (* 2 (sin (* t t))))))
               [b sd (group 0) (kind 1)])"
        ));
    }
}

#[test]
fn a_fault_in_what_only_a_prediction_needs_is_reported() {
    let model = compile("(let [x (sample (normal 0 1))] (predict :item (nth [:a :b :c] (long (abs x)))))");
    let options = Options { samples: Some(20_000), chains: Some(1), warmup: Some(0), ..on(Backend::Mh) };
    let fault = model.infer(&options, &()).unwrap_err();
    assert!(fault.message.contains("out of range"), "{fault}");
}

#[test]
fn a_fault_among_particles_side_by_side_shows_the_numbers_of_one() {
    for call in ["(nth [x 1] 5)", "([x 1] 5)", "((normal x 1) 5)"] {
        let model = compile(&format!("(let [x (sample (uniform-continuous 7 8))] {call})"));
        let fault = model.infer(&on(Backend::Smc), &()).unwrap_err();
        assert!(fault.message.contains("7."), "{fault}");
    }
}

fn assert_tape_makes_the_plain_chain(text: &str) {
    let model = compile(text);
    let [fast, plain] = [vec![], vec![Shortcut::Tape]].map(|disabled| {
        let sizes = Options { samples: Some(400), chains: Some(1), warmup: Some(400), ..on(Backend::Mh) };
        let draws = infer(&model, &Options { disabled, draws: true, ..sizes }).draws.unwrap();
        Datum::vector(draws.into_iter().flat_map(|draw| draw.predictions).map(|prediction| prediction.1))
    });
    assert!(is_close(&fast, &plain), "{text}");
}

#[test]
fn rows_scored_as_columns_give_the_chain_that_plain_runs_do() {
    for row in ROWS {
        assert_tape_makes_the_plain_chain(&format!(
            "(let [a (sample (normal 0 1)), b (sample (normal 0 1)), sd (sample (gamma 2 2))]
               (doseq [t (range 70) :let [x (cos t), y (+ x (* 2 (sin (* t t))))]] {row})
               [a b sd])"
        ));
    }
}

#[test]
fn particles_that_share_an_advance_give_the_chain_that_lone_ones_do() {
    let model = compile(&format!(
        "(reduce (fn [path y]
                   (let [state (sample (discrete (assoc [1 1 1] (peek path) 4)))
                         spread (if (= state 2) (sample (uniform-choice [0.5 1.5])) 0.7)]
                     (observe (normal (dec state) spread) y)
                     (conj path state)))
                 [0] {READINGS:?})"
    ));
    for nursery in [None, Some(8)] {
        let [shared, lone] = [vec![], vec![Shortcut::Memo]].map(|disabled| {
            let sizes = Options { samples: Some(200), particles: Some(20), chains: Some(1), ..on(Backend::Pgibbs) };
            let draws = infer(&model, &Options { disabled, nursery, draws: true, ..sizes }).draws.unwrap();
            Vec::from_iter(draws.into_iter().map(|draw| draw.predictions))
        });
        assert_eq!(shared, lone);
    }
}
