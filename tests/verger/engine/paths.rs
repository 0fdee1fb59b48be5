//! Whole runs of a hidden Markov model: joint draws, and the most probable path.

use verger::{Backend, Datum, Model, Options, Shortcut};

use super::{compile, infer, on};

const MOVES: [[f64; 3]; 3] = [[0.7, 0.25, 0.05], [0.1, 0.55, 0.35], [0.4, 0.0, 0.6]];
const SIGNS: [[f64; 2]; 3] = [[0.8, 0.2], [0.45, 0.55], [0.13, 0.87]];

fn chain(signs: &[usize]) -> Model {
    compile(&format!(
        "(reduce (fn [state sign]
                   (let [state (sample (discrete (nth {MOVES:?} state)))]
                     (predict :state state)
                     (observe (discrete (nth {SIGNS:?} state)) sign)
                     state))
                 0 {signs:?})"
    ))
}

fn log_step(from: usize, to: usize, sign: usize) -> f64 {
    (MOVES[from][to] * SIGNS[to][sign]).ln()
}

fn log_joint(path: &[usize], signs: &[usize]) -> f64 {
    (0..signs.len()).map(|at| log_step(if at == 0 { 0 } else { path[at - 1] }, path[at], signs[at])).sum()
}

fn state(value: &Datum) -> usize {
    value.as_f64().unwrap() as usize
}

#[test]
fn draws_have_the_joint_posterior_on_every_backend() {
    let signs = [1, 0, 1, 1];
    let paths = (0..81).map(|number| [27, 9, 3, 1].map(|place| number / place % 3));
    let weights: Vec<f64> = paths.map(|path| log_joint(&path, &signs).exp()).collect();
    let (model, evidence) = (chain(&signs), weights.iter().sum::<f64>());
    for backend in Backend::ALL {
        let samples = if backend == Backend::Mh { 150_000 } else { 30_000 };
        let particles = if backend.is_chain() { 6 } else { 30_000 };
        let options = Options { samples: Some(samples), particles: Some(particles), draws: true, ..on(backend) };
        let (draws, mut shares) = (infer(&model, &options).draws.unwrap(), [0.0; 81]);
        assert_eq!(draws.len(), samples, "{backend}");
        for draw in &draws {
            assert_eq!(draw.predictions[3].1, draw.predictions[4].1, "{backend}: the result is the last state");
            shares[draw.predictions[..4].iter().fold(0, |number, one| 3 * number + state(&one.1))] +=
                1.0 / samples as f64;
        }
        let pairs = || shares.iter().zip(&weights);
        assert!(pairs().all(|(&share, &weight)| weight > 0.0 || share == 0.0), "{backend} drew an impossible path");
        let variation: f64 = pairs().map(|(share, weight)| (share - weight / evidence).abs() / 2.0).sum();
        assert!(variation < 0.035, "{backend}: {variation}");
    }
}

#[test]
fn draws_are_whole_runs_and_hold_only_what_is_asked_for() {
    let model = compile("(let [heads (sample (flip 0.5))] (predict :heads heads) (condition heads) 7)");
    for backend in Backend::ALL.into_iter().chain([Backend::Auto]) {
        let (heads, sizes) = (Datum::keyword("heads"), Options { samples: Some(1000), ..on(backend) });
        let options = Options { draws: true, only: vec![heads.clone()], ..sizes };
        let refusal = model.infer(&Options { filtering: true, ..options.clone() }, &()).unwrap_err();
        assert!(refusal.message.contains("whole runs"), "{backend}: {refusal}");
        let answer = infer(&model, &options);
        let draws: Vec<_> = answer.draws.unwrap().into_iter().map(|draw| draw.predictions).collect();
        assert!(draws == vec![[(heads, Datum::Bool(true))]; 1000], "{backend}: {:?}", draws[0]);
    }
}

#[test]
fn the_best_run_is_viterbis() {
    let signs: Vec<usize> = (0..3000_usize).map(|at| (at * at / 7 + at / 3) % 2).collect();
    let mut scores = [0.0, f64::NEG_INFINITY, f64::NEG_INFINITY];
    for &sign in &signs {
        scores = [0, 1, 2]
            .map(|to| (0..3).map(|from| scores[from] + log_step(from, to, sign)).fold(f64::NEG_INFINITY, f64::max));
    }
    let (model, best) = (chain(&signs), scores.into_iter().fold(f64::NEG_INFINITY, f64::max));
    for nursery in [None, Some(1)] {
        let answer = infer(&model, &Options { best: true, nursery, ..on(Backend::Auto) });
        assert!(answer.shortcuts.contains(&Shortcut::Elimination));
        let path: Vec<usize> = answer.predictions.iter().map(|prediction| state(prediction.mode().unwrap())).collect();
        // Paths may tie, so their probabilities are compared.
        assert!(
            answer.exact && (log_joint(&path, &signs) - best).abs() < 1e-7,
            "{} for {best}",
            log_joint(&path, &signs)
        );
    }
}
