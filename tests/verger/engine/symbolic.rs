//! The tracer runs a program on symbolic values. Its graph must give what plain runs do.

use verger::{Backend, Datum, Options, Session, Shortcut, Source};

use super::{compile, infer, named, on};
use crate::support::assert_none;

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
    "(let [z (cond (< x -1) (* x y) (and (pos? y) (< x 1)) (- y) (pos? x) :high :else nil)] [z (nil? z) (keyword? z)])",
    "(let [k (long (* 2 (abs x)))] [(if (< k 2) (nth [y x] k) (- k)) (if (pos? k) (/ 6 k) 0) (if (pos? y) (conj [x] y) [])])",
    "(loop [n 0, u x, v y] (cond (= n 3) [u v] (< u v) (recur (inc n) v (- u)) :else (recur (inc n) (* u 0.5) v)))",
    "(let [m (mapv #(vector % 1) (range 13)), v (mmul m [x y])] [(sub (mul v v) x) (div (range 13) (add 1 v)) (dot v v)])",
    "(let [v (add x (range 13))] [(mmul (mapv (fn [a] [a y]) v) [2 x]) (add v [v v]) (emap abs v)])",
    "[(reduce (fn [_ i] (if (pos? i) (reduced x) (+ x 10))) 0 [1 0]) (reductions #(if (> %1 0.5) (reduced %2) (+ %1 %2)) [x y x])]",
    "(let [ends [(reduced 1) 2], one (reduced y)] [(reduce (fn [_ z] (nth ends (if (< z 0) 0 1))) 0 [x y]) (reduce #(if (< %2 1) %1 one) 0 [x y])])",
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
            let answer = infer(&model, &Options { draws: true, ..sizes });
            let shortcut = if backend == Backend::Smc { Shortcut::Lanes } else { Shortcut::Tape };
            problems.extend((!answer.shortcuts.contains(&shortcut)).then(|| format!("{backend} did not trace {body}")));
            for draw in answer.draws.unwrap() {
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
    "(observe (truncated (normal (- (* 0.1 a) 40) 1) 0 10) 0.02)",
    "(observe (truncated (normal (* a x) sd) -9 nil) y) (observe (truncated (laplace b sd) -7 8) y)",
    "(observe (truncated (poisson sd) 1 nil) 2) (observe (truncated (gamma sd 1) 0 30) (inc (abs y)))",
    "(doseq [mean (flatten [[a] [[(* b x)]]])] (observe (normal mean sd) y))",
    "(mapv (fn [p q r s] (observe (normal (+ p (* q r)) sd) s)) [a b] [b 1] [x x] [y y])",
    "(observe (flip (cdf (normal 0 sd) (+ a (* 0.1 b x)))) (pos? y)) (factor (log-cdf (normal a 2) x))",
    "(factor (log-ccdf (weibull sd (exp (* 0.1 a x))) (abs y))) (factor (log-cdf (log-normal b sd) (inc (abs y))))",
    "(factor (log-ccdf (exponential sd) (abs y))) (factor (log-cdf (exponential (exp a)) (inc (abs x))))",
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
    "(factor (* 0.1 (sum (mapv #(observe* % 3.0) [(normal a sd) (laplace a sd)])))) (observe (normal b 3) y)",
    "(if (< x a) (observe (normal b sd) y) (observe (laplace (- b) sd) y))",
    "(observe (normal (if (< x a) (* b x) (+ (* b a) (- x a))) sd) y)",
    "(cond (< x a) (do (observe (normal b 3) y) (factor (- sd))) (< x b) (observe (normal 0 2) y) (< y sd) (factor -1))",
    "(if (sample (flip 0.2)) (observe (normal 0 5) y) (observe (normal (* a x) sd) y))",
    "(observe (if (< (* a x) b) (normal a sd) (student-t 3)) y)",
    "(if (< (+ x 2) a) (observe (uniform-continuous -9 (- a 3)) y) (observe (normal b (- (+ x 2.01) a)) y))",
    "(observe (discrete [(exp (* a x)) 1 (* sd (exp (* b x)))]) (mod t 3))",
    "(let [ws (map #(exp (* % x)) [a b 0]), total (sum ws)] (observe (discrete (map #(/ % total) ws)) (mod t 3)))",
    "(observe (discrete [(max 0.0 (+ a x)) sd]) (if (> x 0.5) 0 1))",
    "(let [p (/ 1 (+ 1 (exp (* a x))))] (observe (beta (* p sd) (* (- 1 p) sd)) (+ 0.5 (* 0.1 y))) (predict :p p))",
    "(let [m (* a x), z (sample (normal m 1))] (observe (normal (+ m b) (+ sd (* m m))) y) (when (= t 3) (predict :z z)))",
    "(let [m (* a x)] (store :sum (+ (or (retrieve :sum) 0) (* m m))) (observe (normal (+ m (retrieve :sum)) (+ sd 9)) y))",
    "(observe (binomial (+ t 140) (/ 1 (+ 1 (exp (* 0.1 a x))))) (+ 70 (quot t 2))) (observe (negative-binomial sd 0.3) t)",
    "(factor (log-sum-exp [(observe* (normal a sd) y) (- (pow (abs b) 1.5)) -9]))",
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

/// What a model may do with `a`, `b`, `sd` and the whole of the data `ys`.
const WHOLES: &[&str] = &[
    "(run! (fn [[m y]] (observe (normal m sd) y)) (map vector (add (mmul (mapv #(vector % 1) ys) [a b]) a) (rest ys)))",
    "(let [r (div (sub ys (mul b (range 200))) sd)] (factor (* -0.001 (dot r r))))",
    "(let [means (div (add a (mul ys b)) (exp a))] (run! #(observe (normal % (+ sd 9)) 1) means) (factor (* -1e-4 (dot means means))))",
    "(predict :rows (vec (take 2 (sub (long a) (add (long b) (range 20))))))",
    "(reduce (fn [v y] (observe (normal a (sqrt v)) y) (+ sd (* 0.2 b b y y) (/ v 2))) 1.0 ys)",
    "(let [rate (exp (* 0.1 a)), late (sample (normal 0 1))]
       (predict :end (reduce (fn [x y] (when (pos? y) (observe (normal x sd) y)) (+ x (* 1/8 (- (sin (* rate x)) late)))) b ys)))",
    "(reduce (fn [x y] (observe (normal x 2) y) (predict :x (- x)) (max -1.0 (+ (* 0.9 x) (pow (* 0.1 a y) 2) (* 0.1 b)))) sd ys)",
    "(reduce (fn [x y] (observe (laplace x 2) y) (when (> x 2) (predict :x x)) (+ (* 0.9 x) (* 0.1 y))) (if (pos? a) b 1) ys)",
];

#[test]
fn matrices_and_recurrences_give_the_chain_that_plain_runs_do() {
    for whole in WHOLES {
        assert_tape_makes_the_plain_chain(&format!(
            "(let [a (sample (normal 0 1)), b (sample (normal 0 1)), sd (sample (gamma 2 2))
                   ys (mapv #(+ (cos %) (sin (* % %))) (range 200))]
               {whole}
               [a b sd])"
        ));
    }
}

#[test]
fn a_drawn_or_chosen_reduced_value_ends_its_fold() {
    for next in ["(sample (categorical [[(reduced 7) 1] [0 9]]))", "(nth [(reduced 7) 0] (sample (discrete [1 9])))"] {
        let model = compile(&format!("(reduce (fn [_ _] {next}) 0 (range 20))"));
        for backend in [Backend::Marginal, Backend::Mh] {
            let answer = infer(&model, &on(backend));
            let (found, error) = (answer.predictions[0].mean.unwrap(), answer.predictions[0].mcse.unwrap_or(1e-9));
            assert!((found - 7.0 * (1.0 - 0.9_f64.powi(20))).abs() < 5.0 * error, "{next} by {backend}: {found}");
        }
    }
}

#[test]
fn a_double_that_comes_of_a_discrete_draw_is_no_copy() {
    let model = compile(
        "(let [level (sample (normal 0 1))]
           (dotimes [_ 6] (observe (normal (sample (normal level 1)) 1) 1))
           (let [sides (sample (uniform-discrete 2 5))] (predict :log (log sides)) (predict :sides sides))
           level)",
    );
    for (backend, filtering) in [(Backend::Importance, false), (Backend::Smc, false), (Backend::Smc, true)] {
        let answer = infer(&model, &Options { filtering, ..on(backend) });
        let [log, sides] = [":log", ":sides"].map(|name| named(&answer, name).ess.unwrap());
        assert!((log / sides - 1.0).abs() < 0.2 && log > 50.0, "{backend}: {log} and {sides}");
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
fn rows_scored_as_columns_may_not_divide_by_an_exact_zero() {
    let model = compile(
        "(let [a (sample (normal 2 1))]
           (doseq [i (range 1 41)] (observe (normal (* 0.001 (min 5.0 (/ i (max 0 a)))) 1) 0.3)))",
    );
    for seed in 0..4 {
        let fault = model.infer(&Options { seed, chains: Some(1), ..on(Backend::Mh) }, &()).unwrap_err();
        assert!(fault.message.contains("by zero"), "{fault}");
    }
}

#[test]
fn a_number_that_is_squared_again_and_again_is_spelt_out_once() {
    assert_tape_makes_the_plain_chain(
        "(let [third (/ (inc (* 3 (sample (poisson 1)))) 300), x (sample (uniform-continuous 0 1))]
           (observe (normal (reduce (fn [r _] (* r r third)) x (range 60)) 1) 0.5)
           x)",
    );
}

#[test]
fn a_fault_among_particles_side_by_side_shows_the_numbers_of_one() {
    for call in ["(nth [x 1] 5)", "([x 1] 5)", "((normal x 1) 5)"] {
        let model = compile(&format!("(let [x (sample (uniform-continuous 7 8))] {call})"));
        let fault = model.infer(&on(Backend::Smc), &()).unwrap_err();
        assert!(fault.message.contains("7."), "{fault}");
    }
}

/// Gives the shortcuts that did some work.
fn assert_tape_makes_the_plain_chain(text: &str) -> Vec<Shortcut> {
    let model = compile(text);
    let chain = |disabled: &[Shortcut]| {
        let sizes = Options { samples: Some(400), chains: Some(1), warmup: Some(400), ..on(Backend::Mh) };
        let answer = infer(&model, &Options { disabled: disabled.into(), draws: true, ..sizes });
        assert!(!disabled.iter().any(|shortcut| answer.shortcuts.contains(shortcut)), "{text}");
        let predictions = answer.draws.into_iter().flatten().flat_map(|draw| draw.predictions);
        (Datum::vector(predictions.map(|prediction| prediction.1)), answer.shortcuts)
    };
    let (fast, shortcuts) = chain(&[]);
    assert!(shortcuts.contains(&Shortcut::Tape), "{text}");
    for disabled in [&[Shortcut::Tape][..], &[Shortcut::Plates, Shortcut::FullPass]] {
        assert!(is_close(&fast, &chain(disabled).0), "{disabled:?}: {text}");
    }
    shortcuts
}

#[test]
fn a_regression_is_a_plate_and_a_recurrence_takes_full_passes() {
    let model = |body: &str| format!("(let [a (sample (normal 0 1)), ys (map sin (range 200))] {body} a)");
    let regression = model("(doseq [y ys] (observe (normal (* a y) 1) (* y y)))");
    assert!(assert_tape_makes_the_plain_chain(&regression).contains(&Shortcut::Plates));
    let recurrence = model("(reduce (fn [x y] (observe (normal x 1) y) (+ (* 0.5 x) (* 0.1 a y))) a ys)");
    assert!(assert_tape_makes_the_plain_chain(&recurrence).contains(&Shortcut::FullPass));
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
fn a_move_that_changes_the_type_or_length_of_a_value_changes_what_follows_from_it() {
    let tests = [
        "(get [1.5] k)",
        "(some? (get [1.5] k))",
        "(not= nil (get [1.5] k))",
        "(number? (let [x (get [1.5] k)] (if (sample (flip 1)) x 0.0)))",
        "(= 1 (count (sample (nth [(mvn [0.0] [[1.0]]) (mvn [0.0 0.0] [[1.0 0.0] [0.0 1.0]])] k))))",
    ];
    for (test, seed) in tests.iter().flat_map(|test| (0..4).map(move |seed| (test, seed))) {
        let model = compile(&format!(
            "(let [k (sample (uniform-discrete 0 2)), b (sample (flip 0.5))]
               (when b (sample (normal 0 1)))
               (dotimes [_ 20] (sample (normal 0 1)))
               (observe (flip (if {test} 0.9 0.1)) true)
               k)"
        ));
        let answer = infer(&model, &Options { seed, samples: Some(30_000), chains: Some(1), ..on(Backend::Mh) });
        assert!((named(&answer, "result").mean.unwrap() - 0.1).abs() < 0.05, "{test}");
    }
}
