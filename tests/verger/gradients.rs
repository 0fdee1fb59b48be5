//! The reverse pass against central differences of the log density, which comes from running the program.

use verger::{Datum, Model, NotDifferentiable, Options, Session, Shortcut, Source, documentation, read_datum};

use crate::support::assert_none;

/// The draws that each case may use, and their values.
const DRAWS: &str = "a (sample (normal 0 1)) b (sample (normal 0 1)) c (sample (normal 0 1)) p (sample (normal 0 1))";
const VALUES: &str = "1.7 2.3 0.6 0.35";

/// Each family of numbers, with a point.
const SCALAR_FAMILIES: &[(&str, &str)] = &[
    ("(normal a b)", "c"),
    ("(uniform-continuous p b)", "c"),
    ("(laplace a b)", "c"),
    ("(laplace c b)", "a"),
    ("(cauchy a b)", "c"),
    ("(student-t-loc-scale a b p)", "c"),
    ("(student-t a)", "c"),
    ("(exponential a)", "c"),
    ("(gamma a b)", "c"),
    ("(chi-squared a)", "c"),
    ("(inverse-gamma a b)", "c"),
    ("(log-normal a b)", "c"),
    ("(half-normal a)", "c"),
    ("(weibull a b)", "c"),
    ("(beta a b)", "c"),
    ("(flip p)", "true"),
    ("(flip p)", "false"),
    ("(bernoulli p)", "0"),
    ("(uniform-discrete 0 5)", "3"),
    ("(binomial 7 p)", "3"),
    ("(poisson a)", "3"),
    ("(geometric p)", "3"),
    ("(negative-binomial a p)", "3"),
    ("(negative-binomial-2 a b)", "3"),
    ("(beta-binomial 7 a b)", "3"),
    ("(half-cauchy a)", "c"),
    ("(bernoulli-logit a)", "0"),
    ("(bernoulli-logit a)", "1"),
    ("(binomial-logit 7 a)", "3"),
    ("(poisson-log a)", "3"),
];

const OTHER_FAMILIES: &[(&str, &str)] = &[
    ("(discrete [a b 1])", "1"),
    ("(discrete (vec (for [i (range 40)] (+ a (* i b)))))", "35"),
    ("(categorical [[:x a] [:y b] [:x c]])", ":x"),
    ("(categorical {:z a :y b :x 1})", ":z"),
    ("(log-categorical [[:x a] [:y b] [:x c]])", ":x"),
    ("(dirichlet [a b 3])", "[p (* c 0.5) (- 1 p (* c 0.5))]"),
    ("(multinomial 5 [a b c])", "[2 0 3]"),
    ("(mvn [a 1] [[2 0.5] [0.5 1]])", "[b c]"),
    ("(mvn [a 1] [[b p] [p c]])", "[0.2 c]"),
    ("(multivariate-t 4 [a 1] [[2 0.5] [0.5 1]])", "[b c]"),
    ("(multivariate-t a [c 1] [[b p] [p c]])", "[0.2 a]"),
    ("(wishart (+ a 1) [[b p] [p 1]])", "[[a c] [c 2]]"),
    ("(truncated (gamma 2 3) 0.1 4)", "c"),
    ("(truncated (normal a b) p nil)", "c"),
    ("(truncated (normal (* -9 a) p) 0 nil)", "c"),
    ("(truncated (normal a b) nil 1)", "c"),
    ("(truncated (gamma a b) p 4)", "c"),
    ("(truncated (poisson a) 1 nil)", "2"),
    ("(categorical-crp {0 2} a)", "0"),
    ("(mvn-cholesky [a 1] [[b 0] [p c]])", "[0.2 c]"),
    ("(lkj 3 a)", "[[1 p 0.1] [p 1 c] [0.1 c 1]]"),
    ("(lkj-cholesky 3 a)", "[[1 0 0] [p (sqrt (- 1 (* p p))) 0] [c 0 (sqrt (- 1 (* c c)))]]"),
    ("(categorical-logit [a b 1])", "1"),
    ("(categorical-logit (vec (for [i (range 70)] (* (sin i) b))))", "35"),
    ("(ordered-logistic a [p c b])", "0"),
    ("(ordered-logistic a [p c b])", "2"),
    ("(ordered-logistic a [p c b])", "3"),
    ("(ordered-logistic a (vec (for [i (range 70)] (* i p))))", "5"),
    ("(mixture [p c] [(normal a b) (gamma b 1)])", "c"),
    ("(mixture [p c] [(dirac 0) (poisson a)])", "0"),
];

/// Densities that are zero as soon as a draw moves.
const POINT_MASSES: &[(&str, &str)] =
    &[("(categorical [[a 1] [b 1]])", "1.7"), ("(uniform-choice [a b])", "1.7"), ("(dirac a)", "1.7")];

fn compile(session: &Session, body: &str) -> verger::Result<Model> {
    session.compile(&Source::new("case.ppl", format!("(defquery q (let [{DRAWS}] {body} nil))")), None)
}

fn model(body: &str) -> Model {
    compile(&Session::new(Options::default()), body).unwrap()
}

fn draws(more: &str) -> Vec<Datum> {
    read_datum(&Source::new("draws", format!("[{VALUES} {more}]"))).unwrap().as_slice().unwrap().to_vec()
}

fn numbers(datum: &Datum) -> Vec<f64> {
    datum
        .as_slice()
        .map_or_else(|| datum.as_f64().into_iter().collect(), |items| items.iter().flat_map(numbers).collect())
}

fn moved(datum: &Datum, steps: &mut dyn Iterator<Item = f64>) -> Datum {
    match datum.as_slice() {
        Some(items) => Datum::vector(items.iter().map(|item| moved(item, steps))),
        None => Datum::Float(datum.as_f64().unwrap() + steps.next().unwrap()),
    }
}

/// The direction in which to move a draw of so many numbers. Three stay on a simplex, and four a symmetric matrix.
fn direction(count: usize) -> &'static [f64] {
    [&[1.0][..], &[0.7, -1.3], &[0.4, 0.9, -1.3], &[0.5, -0.3, -0.3, 1.1]][count - 1]
}

/// Where `gradient` differs from the slopes of the log density.
fn mismatch(model: &Model, draws: &[Datum], gradient: &[Datum]) -> Option<String> {
    const STEP: f64 = 1e-6;
    assert_eq!(gradient.len(), draws.len());
    for (index, partials) in gradient.iter().map(numbers).enumerate() {
        if matches!(draws[index], Datum::Int(_) | Datum::Bool(_)) {
            assert!(partials.is_empty(), "a discrete draw has no derivative");
            continue;
        }
        let direction = direction(numbers(&draws[index]).len());
        let height = |step: f64| {
            let mut draws = draws.to_vec();
            draws[index] = moved(&draws[index], &mut direction.iter().map(|part| part * step));
            model.log_density(&Options::default(), &draws).map_or(f64::NAN, |at| at.value)
        };
        let slope = (height(STEP) - height(-STEP)) / (2.0 * STEP);
        let found: f64 = partials.iter().zip(direction).map(|(partial, part)| partial * part).sum();
        let is_close = (found - slope).abs() < 1e-6 * (1.0 + slope.abs());
        if !is_close {
            return Some(format!("draw {index} has {found}, not {slope}"));
        }
    }
    None
}

/// Checks each body, with the values of the draws that it adds, with plates and without.
fn check<S: AsRef<str>>(cases: impl IntoIterator<Item = (S, &'static str)>) {
    let mut without_plates = Options::default();
    without_plates.disabled.push(Shortcut::Plates);
    let mut problems = Vec::new();
    for (body, more) in cases {
        let model = model(body.as_ref());
        let draws = draws(more);
        for options in [&Options::default(), &without_plates] {
            let problem = match model.log_density(options, &draws).unwrap().gradient {
                Ok(gradient) => mismatch(&model, &draws, &gradient),
                Err(cause) => Some(format!("{cause:?}")),
            };
            problems.extend(problem.map(|problem| format!("{}: {problem}", body.as_ref())));
        }
    }
    assert_none(&problems);
}

fn cause(body: &str) -> NotDifferentiable {
    model(body).log_density(&Options::default(), &draws("")).unwrap().gradient.expect_err(body)
}

#[test]
fn every_density_has_its_partials() {
    let families = SCALAR_FAMILIES.iter().chain(OTHER_FAMILIES);
    check(families.map(|(dist, point)| (format!("(observe {dist} {point})"), "")));
    // A distribution that is chosen by a draw is one node, and its density another.
    let chosen =
        |(dist, point): &(&str, &str)| (format!("(observe (nth [{dist} nil] (sample (discrete [1 1]))) {point})"), "0");
    check(SCALAR_FAMILIES.iter().map(chosen));
}

#[test]
fn every_scalar_density_has_its_partials_in_a_plate() {
    let rows = |(dist, point): &(&str, &str)| {
        let row = "k (+ 1 (* 0.01 i)) a (* a k) b (* b k) c (* c k) p (* p k)";
        (format!("(doseq [i (range 20)] (let [{row}] (observe {dist} {point})))"), "")
    };
    check(SCALAR_FAMILIES.iter().map(rows));
}

#[test]
fn every_family_is_among_the_cases() {
    let cases = SCALAR_FAMILIES.iter().chain(OTHER_FAMILIES).chain(POINT_MASSES).map(|case| case.0);
    let cases: Vec<&str> = cases.collect();
    // The reference lists the families first, and `truncated` last of them.
    let names: Vec<&str> =
        documentation().iter().filter(|doc| doc.group == "Distributions").map(|doc| doc.name).collect();
    for name in &names[..=names.iter().position(|&name| name == "truncated").unwrap()] {
        assert!(cases.iter().any(|case| case.starts_with(&format!("({name} "))), "{name}");
    }
}

#[test]
fn priors_count_and_drawn_arrays_have_gradients() {
    check([
        ("(sample (gamma a b))", "0.8"),
        ("(sample (mixture [a b] [(normal 0 1) (gamma 2 1)]))", "0.8"),
        ("(observe (normal (sample (flat)) (sample (half-flat))) a)", "0.3 0.8"),
        ("(sample (uniform-continuous c b))", "0.8"),
        ("(observe (normal (sample (poisson a)) b) 1)", "2"),
        ("(observe (normal (sample (truncated (normal 0 1) 0 nil)) b) 1)", "0.8"),
        ("(let [w (sample (mvn [a 0] [[2 0.5] [0.5 1]]))] (observe (normal (dot w [1 c]) 1) 2))", "[0.3 -0.2]"),
        ("(let [w (sample (mvn [a 0] [[b p] [p 1]]))] (observe (mvn w [[1 0] [0 1]]) [1 2]))", "[0.3 -0.2]"),
        (
            "(let [w (sample (dirichlet [a b 1]))] (observe (discrete w) 2) (factor (* (first w) (nth w 1))))",
            "[0.2 0.3 0.5]",
        ),
        ("(let [w (sample (dirichlet [2 2 1]))] (sample (discrete w)))", "[0.2 0.3 0.5] 1"),
        ("(observe (mvn [a 0] (sample (wishart 4 [[b 0] [0 1]]))) [1 2])", "[[2.0 0.5] [0.5 1.5]]"),
    ]);
}

#[test]
fn every_operation_passes_derivatives_on() {
    check([
        ("(factor (dot [a b 2] [c a p]))", ""),
        ("(factor (first (mmul (transpose [[a b] [c 1]]) (add [p 1] [a a]))))", ""),
        ("(factor (if (> a 0) (* a b) (sqrt (- c))))", ""),
        ("(factor (* b (if (< a 0) 0 c)))", ""),
        ("(factor (* b (max 0 (- a 1)) (min 1 a) (/ (max 1 a) 2)))", ""),
        ("(factor (/ (if (< a 0) 1 c) (if (< b 0) 2 a)))", ""),
        ("(factor (* a (round b)))", ""),
        ("(factor (dot (sort [a b c]) [1 2 3]))", ""),
        ("(factor (log-sum-exp [a b c]))", ""),
        ("(factor (* a (observe* (normal b c) p)))", ""),
        ("(factor (* a (observe* (dirichlet [b c]) [0.4 0.6])))", ""),
        ("(condition (> a 0)) (when (> b 0) (observe (normal a 1) (sample (normal c 1))))", "0.2"),
        ("(observe (normal (nth [a b] (sample (discrete [p c]))) 1) 0.5)", "1"),
        ("(factor (:x (if (sample (flip p)) {:x (* a b)} {:x c})))", "true"),
        ("(reduce (fn [x y] (observe (normal x b) y) (+ (* p x) c y)) a (range 30))", ""),
        ("(predict :unneeded (inverse [[a 0] [0 b]]))", ""),
    ]);
}

#[test]
fn functions_of_whole_arrays_pass_derivatives_on() {
    let kernel = "(vec (for [i (range 40)] (vec (for [j (range 40)] (+ (if (= i j) c 0) (* a (exp (- (/ (* (- i j) (- i j)) b)))))))))";
    let square = "[[a p 0.1] [p b c] [0.1 c 3]]";
    let skew = "[[a p 0.3] [c b 0.2] [0.1 c 3]]";
    let mixed = |matrix: String| format!("(factor (dot (mmul {matrix} [1 -2 0.5]) [0.3 a 2]))");
    let bodies = [
        mixed(format!("(inverse {skew})")),
        mixed(format!("(:L (cholesky {square}))")),
        mixed(format!("(:L* (cholesky {square}))")),
        mixed(format!("(solve {skew} {square})")),
        mixed("(diagonal-matrix [a b c])".into()),
        mixed("(outer-product [a b 1] [c p a])".into()),
        mixed("(reshape [a b c p 1 2 a a b 7] [3 3])".into()),
        format!("(factor (dot (solve {skew} [a 1 p]) (diagonal {skew})))"),
        format!("(factor (* (det {skew}) (trace {skew}) (esum {skew}) (norm {skew}) (mget {skew} 1 0) 0.01))"),
        format!("(factor (dot (mean {skew}) (get-column {skew} 1)))"),
        "(factor (* (mean [a b 1]) (variance [a b c]) (log-cdf (gamma a b) c)))".into(),
        "(factor (log-sum-exp (mapv #(* a (sin %)) (range 70))))".into(),
        "(observe (mvn [0 0] (inverse [[a p] [p b]])) [1 c])".into(),
        format!("(observe (mvn (repeat 40 p) {kernel}) (mapv sin (range 40)))"),
        format!("(factor (dot (mmul (:L (cholesky {kernel})) (mapv sin (range 40))) (mapv cos (range 40))))"),
        format!("(let [k {kernel}] (factor (* 0.01 (mget (mmul k (mul k p)) 3 4))))"),
        format!("(doseq [i (range 30)] (observe (mvn [a (* b (sin i)) 0] {square}) [(cos i) 1 2]))"),
    ];
    check(bodies.map(|body| (body, "")));
}

#[test]
fn plates_pass_derivatives_on() {
    check([
        ("(doseq [i (range 600)] (observe (normal (+ a (* b (sin i))) (exp c)) (cos i)))", ""),
        // Long evidence is worked in sections, which share a recurrence and each have a few lone steps.
        (
            "(reduce (fn [x i] (observe (normal (+ x (* b (sin i))) (exp c)) (cos i))
                               (when (zero? (mod i 500)) (observe (truncated (gamma (+ a (* 0.001 i)) b) p 4) c))
                               (* p (+ x (sin i))))
                     a (range 2600))",
            "",
        ),
        ("(doseq [i (range 300)] (observe (normal (dot [(nth [a b p] (mod i 3)) c] [1 (sin i)]) 2) (cos i)))", ""),
        ("(doseq [i (range 30)] (let [x (+ a (* 3 (sin i)))] (factor (if (> x 0) (sqrt x) (* b x)))))", ""),
        ("(doseq [i (range 60)] (observe (ordered-logistic (* a (sin i)) [p c b]) (mod i 4)))", ""),
        ("(doseq [i (range 60)] (observe (categorical-logit [0 (* a (sin i)) b]) (mod i 3)))", ""),
        ("(doseq [i (range 30)] (observe (mixture (softmax [p c]) [(normal a c) (normal 0 b)]) (sin i)))", ""),
        ("(doseq [i (range 30)] (factor (exp (* c (sin i)))))", ""),
        (
            "(doseq [far [-60 60]] (observe (truncated (normal (+ a far) 1) 0 2) 1) (observe (truncated (gamma a 1) 0 9) 1))",
            "",
        ),
        (
            "(doseq [i (range 30), [low high] [[-2 nil] [nil 3] [-1 2]]] (observe (truncated (normal (* b i) a) low high) (sin i)))",
            "",
        ),
        (
            "(doseq [i (range 30), [low high] [[1 nil] [0 9] [0.5 7.5]]] (observe (truncated (poisson a) low high) (inc (mod i 5))))",
            "",
        ),
        ("(doseq [i (range 30), f [cdf log-cdf log-ccdf]] (factor (f (normal (* b (sin i)) a) (* c i))))", ""),
        ("(doseq [i (range 30), f [cdf log-cdf log-ccdf]] (factor (f (log-normal (* b (sin i)) a) (inc i))))", ""),
        ("(doseq [i (range 30), f [cdf log-cdf log-ccdf]] (factor (f (weibull a (exp (* b (sin i)))) (inc i))))", ""),
        ("(doseq [i (range 30), f [cdf log-cdf log-ccdf]] (factor (f (exponential (exp (* b (sin i)))) (inc i))))", ""),
        ("(doseq [i (range 30)] (observe (discrete [a (exp (* c (sin i))) 1]) (mod i 3)))", ""),
    ]);
}

#[test]
fn what_has_no_derivative_says_so() {
    for (dist, point) in POINT_MASSES {
        assert_eq!(cause(&format!("(observe {dist} {point})")), NotDifferentiable::NotFinite, "{dist}");
    }
    assert_eq!(cause("(factor (sqrt (- a 1.7)))"), NotDifferentiable::NotFinite);
    assert_eq!(cause("(condition (< a 0))"), NotDifferentiable::NotFinite);

    let mut session = Session::new(Options::default());
    session.register("twice", |(x,): (f64,)| Ok(2.0 * x));
    let at = compile(&session, "(factor (twice a))").unwrap().log_density(&Options::default(), &draws(""));
    assert_eq!(at.unwrap().gradient, Err(NotDifferentiable::Untraced));
}

#[test]
fn no_function_of_the_library_gives_a_wrong_gradient() {
    let mut options = Options::default();
    // Some of the calls never end.
    options.limits.max_steps = 10_000;
    options.limits.max_memory = 1 << 24;
    let session = Session::new(options.clone());
    let draws = draws("");
    let mut problems = Vec::new();
    let mut checked = 0;
    for doc in documentation().iter().filter(|doc| !matches!(doc.group, "Text" | "Data")) {
        for arguments in ["c", "a c", "[a b c]", "[a b] [c p]", "[[a c] [c b]]", "(normal a b)", "(normal a b) c"] {
            let call = format!("({} {arguments})", doc.name);
            let body = format!(
                "(let [x {call} x (if (sequential? x) (first x) x)] (factor (if (sequential? x) (first x) x)))"
            );
            let Ok(model) = compile(&session, &body) else { continue };
            let Ok(Ok(gradient)) = model.log_density(&options, &draws).map(|at| at.gradient) else {
                continue;
            };
            checked += 1;
            problems.extend(mismatch(&model, &draws, &gradient).map(|problem| format!("{call}: {problem}")));
        }
    }
    assert_none(&problems);
    assert!(checked > 100, "{checked}");
}

#[test]
fn the_value_is_the_joint_density_and_the_draws_must_fit() {
    let model = model("(factor (* a b))");
    let options = Options::default();
    let at = model.log_density(&options, &[1, 2, 0, 0].map(Datum::Int)).unwrap();
    assert!((at.value - (2.0 - 2.5 - 2.0 * std::f64::consts::TAU.ln())).abs() < 1e-12);
    assert_eq!(at.gradient, Ok([1.0, -1.0, 0.0, 0.0].map(Datum::Float).to_vec()));
    for wrong in [draws("1.0"), draws("")[1..].to_vec(), vec![Datum::Nil; 4]] {
        assert!(model.log_density(&options, &wrong).is_err());
    }
}
