//! `nuts` and `fit` on models whose discrete draws are summed out, against sums and grids that are worked out here.

use verger::{Answer, Backend, Datum, Method, Options, Shortcut};

use super::{compile, infer, named, on};

fn sampled(text: &str) -> Answer {
    let answer = infer(&compile(text), &Options { samples: Some(3000), chains: Some(2), ..on(Backend::Nuts) });
    assert!(answer.effort.elimination.is_some() && answer.shortcuts.contains(&Shortcut::Elimination), "{text}");
    answer
}

fn assert_near(answer: &Answer, name: &str, truth: f64) {
    let (mean, error) = (named(answer, name).mean.unwrap(), named(answer, name).mcse.unwrap());
    assert!((mean - truth).abs() < 4.0 * error, "{name}: {mean} ± {error} for {truth}");
}

fn normal(x: f64, mean: f64, variance: f64) -> f64 {
    (-(x - mean).powi(2) / (2.0 * variance)).exp() / (std::f64::consts::TAU * variance).sqrt()
}

fn sign(step: usize) -> usize {
    (step * step / 11 + step / 9) % 3
}

#[test]
fn a_chain_gives_its_parameter_and_its_states() {
    const STEPS: usize = 24;
    let ys = Vec::from_iter((0..STEPS).map(|step| sign(step) as f64 - 1.0));
    // The weight of the readings and of being up at one step, or at none in particular.
    let weight = |stay: f64, up_at: Option<usize>| {
        let mut weights = [0.0, 1.0];
        for (step, &y) in ys.iter().enumerate() {
            weights = [0, 1].map(|up| {
                (stay * weights[up] + (1.0 - stay) * weights[1 - up]) * normal(y, 2.0 * up as f64 - 1.0, 1.0)
            });
            weights[0] *= f64::from(up_at != Some(step));
        }
        weights[0] + weights[1]
    };
    let total = |of: &dyn Fn(f64) -> f64| (0..2000).map(|cell| of((f64::from(cell) + 0.5) / 2000.0)).sum::<f64>();
    let evidence = total(&|stay| weight(stay, None));
    for step in ["(if (sample (flip stay)) was (not was))", "(sample (flip (if was stay (- 1 stay))))"] {
        let answer = sampled(&format!(
            "(defquery q []
               (let [stay (sample (beta 1 1))]
                 (reduce (fn [was y] (let [up {step}] (observe (normal (if up 1 -1) 1) y) (predict :up up) up)) true {ys:?})
                 stay))"
        ));
        assert_near(&answer, "result", total(&|stay| stay * weight(stay, None)) / evidence);
        assert_near(&answer, ":up[5]", total(&|stay| weight(stay, Some(5))) / evidence);
    }
}

#[test]
fn the_evidence_of_inner_queries_may_be_weighed_and_predicted() {
    let series =
        [[1.5, 0.5, -1.0, -2.0, 0.0, 1.0, 1.0, 2.0, 0.5, -1.0], [-1.0, -1.0, -0.5, 2.0, 1.0, 1.0, 0.0, 1.0, 1.5, 1.0]];
    let answer = sampled(&format!(
        "(defquery chain [stay ys]
           (reduce (fn [was y]
                     (let [up (sample (flip (if was stay (- 1 stay))))] (observe (normal (if up 1 -1) 1) y) (predict :up up) up))
                   true ys))
         (defquery q []
           (let [stay (sample (beta 1 1)), evidence (sum (for [ys {series:?}] (:log-evidence (infer chain [stay ys]))))]
             (factor evidence)
             (predict :evidence evidence)
             stay))"
    ));
    let of_series = |stay: f64, ys: &[f64; 10]| {
        let step = |was: [f64; 2], &y: &f64| {
            [0, 1].map(|up| (stay * was[up] + (1.0 - stay) * was[1 - up]) * normal(y, 2.0 * up as f64 - 1.0, 1.0))
        };
        ys.iter().fold([0.0, 1.0], step).iter().sum::<f64>()
    };
    let weight = |stay: f64| of_series(stay, &series[0]) * of_series(stay, &series[1]);
    let total = |of: &dyn Fn(f64) -> f64| (0..2000).map(|cell| of((f64::from(cell) + 0.5) / 2000.0)).sum::<f64>();
    assert_near(&answer, "result", total(&|stay| stay * weight(stay)) / total(&weight));
    assert_near(&answer, ":evidence", total(&|stay| weight(stay).ln() * weight(stay)) / total(&weight));
}

#[test]
fn a_draw_may_be_made_in_some_runs_only() {
    let answer = sampled(
        "(defquery q []
           (let [has-effect (sample (flip 0.3)), effect (if has-effect (sample (normal 0 2)) 0)]
             (observe (normal effect 1) 2.5)
             (when has-effect (predict :size effect))
             has-effect))",
    );
    let (with, without) = (0.3 * normal(2.5, 0.0, 5.0), 0.7 * normal(2.5, 0.0, 1.0));
    assert_near(&answer, "result", with / (with + without));
    assert_near(&answer, ":size", 2.5 * 4.0 / 5.0);
}

#[test]
fn the_prior_of_a_draw_may_depend_on_a_summed_one() {
    let answer = sampled(
        "(defquery q []
           (let [group (sample (categorical {:low 3 :high 1})), x (sample (normal ({:low 0 :high 2} group) 1))]
             (observe (normal x 1) 2)
             (predict :high (= group :high))
             x))",
    );
    let (low, high) = (3.0 * normal(2.0, 0.0, 2.0), normal(2.0, 2.0, 2.0));
    assert_near(&answer, ":high", high / (low + high));
    assert_near(&answer, "result", (low + 2.0 * high) / (low + high));
}

/// At the mode, a round of Baum and Welch's algorithm changes nothing.
#[test]
fn the_fit_of_a_hidden_markov_model_is_a_fixed_point_of_em() {
    const STEPS: usize = 150;
    let ys = Vec::from_iter((0..STEPS).map(sign));
    let model = compile(&format!(
        "(defquery q []
           (let [rows (fn [] (vec (repeatedly 3 #(sample (dirichlet [2 2 2]))))), move (rows), emit (rows)]
             (reduce (fn [was y] (let [state (sample (discrete (move was)))] (observe (discrete (emit state)) y) state)) 0 {ys:?})
             nil))"
    ));
    let estimate = model.fit(&on(Backend::Auto), 1, &()).unwrap().estimate.unwrap();
    assert!(estimate.method == Method::Gradient && estimate.converged);
    let row = |row: &Datum| Vec::from_iter(row.as_slice().unwrap().iter().map(|entry| entry.as_f64().unwrap()));
    let rows: Vec<Vec<f64>> = estimate.parameters.iter().map(row).collect();
    let link = |from: usize, to: usize, step: usize| rows[from][to] * rows[3 + to][ys[step]];
    let (mut forward, mut backward) = (vec![[1.0, 0.0, 0.0]], vec![[1.0; 3]; STEPS + 1]);
    for step in 0..STEPS {
        forward.push([0, 1, 2].map(|to| (0..3).map(|from| forward[step][from] * link(from, to, step)).sum()));
        let back = STEPS - 1 - step;
        backward[back] = [0, 1, 2].map(|from| (0..3).map(|to| link(from, to, back) * backward[back + 1][to]).sum());
    }
    let evidence = backward[0][0];
    assert!((estimate.log_likelihood - evidence.ln()).abs() < 1e-8);
    let mut counts = [[1.0; 3]; 6];
    for (step, from, to) in (0..STEPS).flat_map(|step| (0..9).map(move |pair| (step, pair / 3, pair % 3))) {
        let share = forward[step][from] * link(from, to, step) * backward[step + 1][to] / evidence;
        counts[from][to] += share;
        counts[3 + to][ys[step]] += share;
    }
    for (counts, row) in counts.iter().zip(&rows) {
        let total: f64 = counts.iter().sum();
        assert!(
            counts.iter().zip(row).all(|(count, share)| (count / total - share).abs() < 1e-5),
            "{counts:?} for {row:?}"
        );
    }
}

/// Each of 60 sites is occupied with chance `p`, and 20 were seen to be. The others would have been missed half the time.
#[test]
fn a_count_of_summed_draws_and_a_draw_that_follows_from_it_are_predicted() {
    let answer = sampled(
        "(defquery q []
           (let [p (inv-logit (sample (normal 0 1)))
                 sites (mapv (fn [_] (sample (bernoulli p))) (range 60))]
             (doseq [[site z] (map-indexed vector sites)] (observe (flip (* 0.5 z)) (< site 20)))
             (predict :occupied (sum sites))
             (predict :kept (sample (binomial (sum (drop 50 sites)) p)))))",
    );
    let (mut total, mut occupied, mut kept) = (0.0, 0.0, 0.0);
    for logit in (-500..500).map(|step| f64::from(step) / 100.0) {
        let p = 1.0 / (1.0 + (-logit).exp());
        let (weight, if_unseen) = (normal(logit, 0.0, 1.0) * p.powi(20) * (1.0 - 0.5 * p).powi(40), p / (2.0 - p));
        total += weight;
        occupied += weight * (20.0 + 40.0 * if_unseen);
        kept += weight * 10.0 * if_unseen * p;
    }
    assert_near(&answer, ":occupied", occupied / total);
    assert_near(&answer, ":kept", kept / total);
}
