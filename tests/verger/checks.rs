//! Predictive draws, pointwise log likelihoods and cross-validation, and data that binds its own keys.

use std::f64::consts::TAU;

use verger::{Backend, Checks, Datum, Loo, Options, PointwiseLoo, Predictive, Replicates, Session, Source};

use crate::command_line::{Folder, assert_near};

const YS: [f64; 5] = [1.2, 0.4, 2.1, 1.5, 0.8];
const MEAN: &str = "(defquery q []
  (let [mu (sample (normal 0 2))]
    (doseq [y [1.2 0.4 2.1 1.5 0.8]] (observe :y (normal mu 1) y))
    (predict :mu mu)))";

fn checks(program: &str, options: Options) -> Checks {
    let model = Session::new(options.clone()).compile(&Source::new("model.ppl", program), None).unwrap();
    model.infer(&options, &()).unwrap().checks.unwrap()
}

fn asking(predictive: Predictive) -> Options {
    Options {
        predictive: Some(predictive),
        loo: predictive == Predictive::Posterior,
        draws: true,
        seed: 1,
        ..Options::default()
    }
}

/// The mean and the variance of the replicates of one observation.
fn moments(checks: &Checks, place: usize) -> (f64, f64) {
    let Some(Replicates::Numbers(numbers)) = &checks.observations[place].replicates else { panic!("{checks:?}") };
    assert_eq!(numbers.len(), checks.draws);
    let mean = numbers.iter().sum::<f64>() / numbers.len() as f64;
    (mean, numbers.iter().map(|x| (x - mean).powi(2)).sum::<f64>() / numbers.len() as f64)
}

#[track_caller]
fn assert_within(got: f64, wanted: f64, tolerance: f64) {
    assert!((got - wanted).abs() < tolerance, "{got} for {wanted}");
}

/// The figures are those of `arviz.loo(..., reff=1, pointwise=True)`, in ArviZ 0.23.4.
#[test]
fn psis_agrees_with_arviz() {
    let cases = [
        (
            1000,
            [-0.22332801020595028, -0.9643508834378851, -3.213973577182778, -18.458018004369354],
            [0.5764436687805101, 0.7566681647284321, 0.9174968235297389, 1.6619444595171495],
            [-22.85967047519597, 14.878399419035159, 11.29384223028571],
            3,
        ),
        (
            60,
            [-0.18376128535680536, -0.8459591185324005, -2.7571361012684203, -15.34682828330088],
            [0.404747896010603, 0.6007644945377495, 0.5557801907123963, 0.9053234871018675],
            [-19.133684788458506, 12.343090353807, 7.056047316327556],
            3,
        ),
    ];
    for (draws, elpds, shapes, totals, unreliable) in cases {
        let shares = (1..=draws).map(|draw| (draw as f64 * 0.618_033_988_749_894_9).fract());
        let means: Vec<f64> = shares.map(|share| 0.3 * (share / (1.0 - share)).ln()).collect();
        let pointwise = [0.2, -1.0, 2.0, 5.0]
            .map(|y| PointwiseLoo::of(&means.iter().map(|mean| -0.5 * (y - mean).powi(2)).collect::<Vec<_>>()));
        for ((point, elpd), shape) in pointwise.iter().zip(elpds).zip(shapes) {
            assert_within(point.elpd, elpd, 1e-9);
            assert_within(point.pareto_k, shape, 1e-9);
        }
        let loo = Loo::of(&pointwise, draws);
        for (got, wanted) in [loo.elpd, loo.standard_error, loo.p_loo].into_iter().zip(totals) {
            assert_within(got, wanted, 1e-9);
        }
        assert_eq!(loo.unreliable, unreliable);
    }
}

#[test]
fn every_backend_gives_the_conjugate_predictive_and_its_cross_validation() {
    let total: f64 = YS.iter().sum();
    let left_out = |y: f64| {
        let (mean, variance) = ((total - y) / 4.25, 1.0 + 1.0 / 4.25);
        -0.5 * ((y - mean).powi(2) / variance + (TAU * variance).ln())
    };
    for backend in Backend::ALL.into_iter().chain([Backend::Auto]) {
        let particles = Some(if backend.is_chain() { 10 } else { 10_000 });
        let options = Options { backend, particles, samples: Some(4000), ..asking(Predictive::Posterior) };
        let checks = checks(MEAN, options);
        let (mean, variance) = moments(&checks, 3);
        assert_within(mean, total / 5.25, 0.09);
        assert_within(variance, 1.0 + 1.0 / 5.25, 0.12);
        assert_within(checks.loo.unwrap().elpd, YS.map(left_out).iter().sum(), 0.15);
        assert_eq!(checks.observations[3].value, Datum::Float(1.5), "{backend}");
    }
}

#[test]
fn the_prior_ignores_observations_but_keeps_conditions_and_inner_queries() {
    let (mean, variance) = moments(&checks(MEAN, asking(Predictive::Prior)), 0);
    assert_within(mean, 0.0, 0.15);
    assert_within(variance, 5.0, 0.5);
    // The inner posterior is true with probability 0.9, and the condition leaves true with 0.9 / 0.95.
    let program = "(defquery inner [] (let [x (sample (flip 0.5))] (observe (flip (if x 0.9 0.1)) true) x))
      (defquery q []
        (let [x (sample ((conditional inner)))]
          (condition (or x (sample (flip 0.5))))
          (observe :x (dirac x) false)))";
    let checks = checks(program, asking(Predictive::Prior));
    assert_eq!(checks.observations.len(), 1);
    assert_within(moments(&checks, 0).0, 0.9 / 0.95, 0.015);
    let folder = Folder::with(&program.replace("0.9 0.1", "1 0").replace("(condition (or x (sample (flip 0.5))))", ""));
    (1..6).for_each(|seed| assert_eq!(folder.output(&format!("simulate model.ppl --seed {seed}")), "x\ntrue\n"));
}

#[test]
fn runs_with_unequal_numbers_of_draws_still_merge() {
    let folder = Folder::with(
        "(defquery q []
           (reduce (fn [state y]
                     (let [state (if (sample (flip 0.8)) state (sample (flip 0.5)))]
                       (observe (flip (if state 0.9 0.1)) y)
                       state))
                   true (repeat 30 true)))",
    );
    let answer =
        folder.json("run model.ppl -b marginal --particles 4 --samples 200 --predictive posterior --only result");
    assert!(answer["exact"] == true && answer["checks"][0]["count"] == 30, "{answer}");
}

#[test]
fn any_distribution_and_any_value_can_be_replicated() {
    let program = "(defdist doubled [mu]
        (sample* [_] (* 2 (sample* (normal mu 1))))
        (observe* [_ x] (observe* (normal (* 2 mu) 2) x)))
      (defquery q []
        (let [mu (sample (doubled 5))]
          (observe :own (doubled (+ 3 (* 0 mu))) 4)
          (observe :pair (mvn [0 7] [[1 0] [0 1]]) [0.5 6])
          (observe :word (categorical {:a 1 :b 3}) :b)
          (when (> mu 10) (observe :some (dirac 1) 1))))";
    let checks = checks(program, Options { backend: Backend::Importance, ..asking(Predictive::Posterior) });
    assert_within(moments(&checks, 0).0, 6.0, 0.15);
    assert_within(checks.observations[0].log_likelihoods[7], -0.5 - (2.0 * TAU.sqrt()).ln(), 1e-12);
    assert_within(checks.labels[1].intervals[1].median, 7.0, 0.1);
    assert_within(checks.labels[2].statistics[0].1.p_value, 0.75 / 2.0, 0.02);
    let Some(Replicates::Numbers(some)) = &checks.observations[3].replicates else { panic!("{checks:?}") };
    assert_within(some.iter().filter(|x| x.is_nan()).count() as f64 / checks.draws as f64, 0.5, 0.04);
}

#[test]
fn the_draws_file_and_the_page_have_them_on_any_number_of_threads() {
    let folder = Folder::with(MEAN);
    let files = [1, 3].map(|threads| {
        let flags = "-b importance --samples 300 --seed 1 --predictive posterior --loo --draws d.csv --report r.html";
        let table = folder.output(&format!("run model.ppl {flags} --threads {threads}"));
        assert!(table.contains("Posterior predictive check of :y") && table.contains("p_loo"), "{table}");
        folder.read("d.csv")
    });
    assert_eq!(files[0], files[1]);
    let mut rows = files[0].lines().map(|line| line.split(',').collect::<Vec<_>>());
    let header = rows.next().unwrap();
    assert_eq!([header[3], header[4], header[9], header[13]], ["mu", "y_rep[1]", "log_lik[1]", "log_lik[5]"]);
    for row in rows {
        let [mu, score] = [3, 11].map(|column| row[column].parse::<f64>().unwrap());
        assert_within(score, -0.5 * ((YS[2] - mu).powi(2) + TAU.ln()), 1e-12);
    }
    let page = folder.read("r.html");
    assert!(page.contains("replicates of it") && page.contains("Pareto k"));
}

#[test]
fn a_model_that_misses_its_data_is_shown_to() {
    let answer = Folder::with(&MEAN.replace("2.1", "19")).json("run model.ppl --predictive posterior --loo --seed 1");
    assert_near(&answer["checks"][0]["statistics"][3]["p_value"], 0.0, 1e-12);
    assert!(answer["warnings"].to_string().contains("unreliable for `:y[2]`"), "{answer}");
}

#[test]
fn what_cannot_be_checked_is_a_fault() {
    for (program, call, mention) in [
        (MEAN.replace("(normal 0 2)", "(flat)"), "run model.ppl --predictive prior", "improper"),
        (MEAN.replace("(normal 0 2)", "(flat)"), "simulate model.ppl", "improper"),
        (MEAN.to_owned(), "run model.ppl --predictive prior --loo", "needs the posterior"),
        ("(sample (flip 0.5))".to_owned(), "run model.ppl --loo", "observes nothing"),
    ] {
        let outcome = Folder::with(&program).run(call);
        assert!(outcome.status == Some(1) && outcome.stderr.contains(mention), "{call}: {outcome:?}");
    }
}

#[test]
fn a_file_with_no_name_binds_its_keys() {
    let folder = Folder::with("(def K 1) (defn f [] 0) (defquery q [N y count] [N K (mean y) count (f) free])");
    folder.write("d.json", r#"{"N": 2, "K": 7, "y": [1, 2], "count": 5, "mean": 0, "f": 1, "free": 9, "spare": 0}"#);
    let result =
        |flags: &str| folder.json(&format!("run model.ppl {flags}"))["predictions"][0]["distribution"][0].clone();
    assert_eq!(result("--data d.json")["value"], "[2 7 1.5 5 0 9]");
    assert_eq!(result("--data d.json --arg N=3")["value"], "[3 7 1.5 5 0 9]");
    folder.write("other.json", r#"{"n": 2}"#);
    folder.write("list.json", "[1]");
    for (file, mention) in [("other.json", "no use for any key"), ("list.json", "needs a name")] {
        let outcome = folder.run(&format!("run model.ppl --data {file}"));
        assert!(outcome.status == Some(1) && outcome.stderr.contains(mention), "{outcome:?}");
    }
}

/// Each count is a structural zero with chance `p`, and otherwise has a known rate. So `p` is all that the rows share.
#[test]
fn a_discrete_draw_of_one_observation_is_summed_out_of_its_cross_validation() {
    const COUNTS: [u32; 12] = [0, 3, 0, 1, 2, 0, 4, 2, 0, 1, 3, 2];
    let poisson = |count: u32| (-2.0_f64).exp() * (1..=count).map(|k| 2.0 / f64::from(k)).product::<f64>();
    let evidence_without = |left_out: usize| -> f64 {
        let kept = || COUNTS.iter().enumerate().filter(move |row| row.0 != left_out).map(|row| *row.1);
        let likelihood = |p: f64| kept().map(|y| p * f64::from(y == 0) + (1.0 - p) * poisson(y)).product::<f64>();
        (0..2000).map(|step| likelihood((f64::from(step) + 0.5) / 2000.0)).sum()
    };
    let wanted: f64 = (0..COUNTS.len()).map(|row| (evidence_without(usize::MAX) / evidence_without(row)).ln()).sum();
    for row in [
        "(if (sample (flip p)) (observe (dirac 0) y) (observe (poisson 2) y))",
        "(doseq [y [nil y]] (let [is-zero (sample (flip p))] (when y (observe (if is-zero (dirac 0) (poisson 2)) y))))",
        "(observe (if (= 1 (sample (discrete [(- 1 p) p]))) (dirac 0) (poisson 2)) y)",
        "(observe (mixture [p (- 1 p)] [(dirac 0) (poisson 2)]) y)",
        "(if (nth zeros i) (observe (dirac 0) y) (observe (poisson 2) y))",
        "(observe (if (nth zeros (- 11 i)) (dirac 0) (poisson 2)) y)",
        "(observe (if (is-zero i) (dirac 0) (poisson 2)) y)",
    ] {
        let zeros = if row.contains("zeros") { "zeros (vec (repeatedly 12 #(sample (flip p))))" } else { "" };
        let program = format!(
            "(defquery q []
               (let [p (sample (beta 1 1)), is-zero (mem (fn [_] (sample (flip p)))) {zeros}]
                 (doseq [[i y] (map-indexed vector {COUNTS:?})] {row})
                 p))"
        );
        assert_within(checks(&program, asking(Predictive::Posterior)).loo.unwrap().elpd, wanted, 0.1);
    }
}

#[test]
fn own_draws_are_summed_out_jointly_and_beside_factors_and_conditions() {
    let elpd = |body: &str| checks(&format!("(defquery q [] {body})"), asking(Predictive::Posterior)).loo.unwrap().elpd;
    let at_peak = -0.5 * TAU.ln();
    let both = "(let [a (sample (flip 0.5)), b (sample (flip 0.5))] (observe (normal (if (and a b) 9 0) 1) 9))";
    assert_within(elpd(both), at_peak + 0.25_f64.ln(), 1e-9);
    let censored = "(let [zs (vec (repeatedly 10 #(sample (flip 0.5))))]
                      (observe (normal (if (first zs) 9 0) 1) 9)
                      (doseq [z (rest zs)] (factor (log-ccdf (normal (if z 9 0) 1) 1))))";
    assert_within(elpd(censored), at_peak + 0.5_f64.ln(), 1e-9);
    // With a stride of 0, which the condition rules out, the loop would never end.
    let guarded = "(let [stride (sample (uniform-discrete 0 2))]
                     (condition (> stride 0))
                     (observe (normal (loop [x 0] (if (< x 5) (recur (+ x stride)) x)) 1) 5))";
    assert_within(elpd(guarded), at_peak, 1e-9);
}

#[test]
fn own_draws_that_cannot_be_summed_out_are_owned_up_to() {
    let holds = |chance: &str| {
        let program = format!(
            "(defquery q []
               (reduce (fn [heads y]
                         (let [z (sample (flip {chance}))] (observe (normal (if z 9 0) 1) y) (if z (inc heads) heads)))
                       0 [9 0 9 9 0 0 9 0 9 9 0 9]))"
        );
        checks(&program, asking(Predictive::Posterior)).holds_own_draws
    };
    assert!(holds("(/ (inc heads) 14)") && !holds("0.5"));
}

/// Each reading all but settles its state, so the posterior never shows what the state could be without it.
#[test]
fn a_hidden_state_is_summed_out_of_the_cross_validation_of_its_reading() {
    const READINGS: [f64; 10] = [0.2, -0.3, 9.6, 10.1, 10.4, 0.5, 9.9, 0.1, -0.2, 0.3];
    let density = |y: f64, mean: f64| (-0.5 * (y - mean).powi(2)).exp() / TAU.sqrt();
    let evidence_without = |left_out: usize| -> f64 {
        let step = |[low, high]: [f64; 2], (row, &y): (usize, &f64)| {
            let [if_low, if_high] = [0.0, 10.0].map(|mean| if row == left_out { 1.0 } else { density(y, mean) });
            [(0.7 * low + 0.3 * high) * if_low, (0.3 * low + 0.7 * high) * if_high]
        };
        READINGS.iter().enumerate().fold([1.0, 0.0], step).iter().sum()
    };
    let wanted: f64 = (0..READINGS.len()).map(|row| (evidence_without(usize::MAX) / evidence_without(row)).ln()).sum();
    let functions = "(defn move [high] (sample (flip (if high 0.7 0.3))))
                     (defn sense [high y] (observe (normal (if high 10 0) 1) y) high)";
    for body in [
        "(reduce (fn [high y] (sense (move high) y)) false ys)",
        "(let [states (reductions (fn [high _] (move high)) false ys)] (last (mapv sense (rest states) ys)))",
    ] {
        let program = format!("{functions} (def ys {READINGS:?}) (defquery q [] {body})");
        assert_within(checks(&program, asking(Predictive::Posterior)).loo.unwrap().elpd, wanted, 0.01);
    }
}

#[test]
fn evidence_that_the_checks_leave_out_is_owned_up_to() {
    let censored = MEAN.replace("(predict", "(factor (log-ccdf (normal mu 1) 2)) (predict");
    assert!(checks(&censored, asking(Predictive::Posterior)).has_factors);
    assert!(!checks(MEAN, asking(Predictive::Posterior)).has_factors);
}
