//! A hidden Markov model in several spellings, with and without each shortcut of the marginal filter.

use verger::{Answer, Backend, Datum, Options, Shortcut};

use super::{compile, infer, on};

const STEPS: usize = 150;
const MOVES: [[f64; 3]; 3] = [[0.7, 0.25, 0.05], [0.1, 0.55, 0.35], [0.4, 0.0, 0.6]];
const SIGNS: [[f64; 2]; 3] = [[0.8, 0.2], [0.45, 0.55], [0.13, 0.87]];

/// Each starts from state 0, and predicts each later state after its sign.
const SPELLINGS: [&str; 4] = [
    "(loop [prior (move 0), ys ys]
       (when (seq ys)
         (let [state (sample prior)] (observe (emit state) (first ys)) (predict :state state) (recur (move state) (rest ys)))))",
    "(loop [was nil, ys ys]
       (when (seq ys)
         (let [state (sample (if was (move was) (move 0)))]
           (observe (emit state) (first ys)) (predict :state state) (recur state (rest ys)))))",
    "(loop [state (sample (move 0)), ys ys]
       (observe (emit state) (first ys)) (predict :state state)
       (when (next ys) (recur (sample (move state)) (rest ys))))",
    "(reduce (fn [was y] (let [state (sample (discrete (nth moves was)))]
                           (factor (log (get-in signs [state y]))) (predict :state state) state))
             0 ys) nil",
];

fn sign(step: usize) -> usize {
    (step * step / 7 + step / 3) % 2
}

fn program(body: &str) -> String {
    let ys = Vec::from_iter((0..STEPS).map(sign));
    format!(
        "(def moves {MOVES:?}) (def signs {SIGNS:?}) (def ys {ys:?})
         (def move (mapv discrete moves)) (def emit (mapv discrete signs)) (defquery chain [] {body})"
    )
}

/// The forward and backward variables of each step (Rabiner 1989).
fn forward_backward() -> (Vec<[f64; 3]>, Vec<[f64; 3]>) {
    let (mut forward, mut backward) = (vec![[1.0, 0.0, 0.0]], vec![[1.0; 3]; STEPS]);
    for step in 0..STEPS {
        let reach = |to: usize| (0..3).map(|from| forward[step][from] * MOVES[from][to]).sum::<f64>();
        forward.push([0, 1, 2].map(|to| reach(to) * SIGNS[to][sign(step)]));
    }
    for step in (1..STEPS).rev() {
        let onward = |from: usize| (0..3).map(|to| MOVES[from][to] * SIGNS[to][sign(step)] * backward[step][to]).sum();
        backward[step - 1] = [0, 1, 2].map(onward);
    }
    (forward.split_off(1), backward)
}

fn mean_state(weights: [f64; 3]) -> f64 {
    (weights[1] + 2.0 * weights[2]) / weights.iter().sum::<f64>()
}

fn assert_means(answer: &Answer, truth: impl Fn(usize) -> f64) {
    assert!(answer.exact && answer.predictions.len() == STEPS);
    for (step, prediction) in answer.predictions.iter().enumerate() {
        assert!((prediction.mean.unwrap() - truth(step)).abs() < 1e-11, "{}", prediction.name());
    }
}

#[test]
fn every_spelling_takes_the_junction_tree_and_has_its_answer() {
    let (forward, backward) = forward_backward();
    let smoothed = |step: usize| mean_state([0, 1, 2].map(|state| forward[step][state] * backward[step][state]));
    let plain = vec![Shortcut::Elimination, Shortcut::SumProduct, Shortcut::RunAhead];
    let switches = [vec![], vec![Shortcut::Elimination], plain];
    for (body, disabled) in SPELLINGS.iter().flat_map(|body| switches.iter().map(move |disabled| (body, disabled))) {
        for filtering in [false, true] {
            let options = Options { filtering, disabled: disabled.clone(), ..on(Backend::Marginal) };
            let answer = infer(&compile(&program(body)), &options);
            assert_means(&answer, |step| if filtering { mean_state(forward[step]) } else { smoothed(step) });
            assert!((answer.log_evidence.unwrap() - forward[STEPS - 1].iter().sum::<f64>().ln()).abs() < 1e-10);
            let ran = |shortcut| answer.shortcuts.contains(&shortcut);
            assert_eq!(ran(Shortcut::Elimination), disabled.is_empty(), "{body}");
            assert_eq!(ran(Shortcut::SumProduct), disabled.len() < 2, "{body}");
            assert_eq!(ran(Shortcut::RunAhead), disabled.len() < 2, "{body}");
        }
    }
}

#[test]
fn runs_are_sampled_backward_through_the_junction_tree() {
    const DRAWS: usize = 5000;
    let (forward, backward) = forward_backward();
    let options = Options { draws: true, samples: Some(DRAWS), ..on(Backend::Marginal) };
    let answer = infer(&compile(&program(SPELLINGS[0])), &options);
    assert!(answer.shortcuts.contains(&Shortcut::Elimination));
    let evidence: f64 = forward[STEPS - 1].iter().sum();
    for (step, from, to) in (1..STEPS).flat_map(|step| (0..9).map(move |pair| (step, pair / 3, pair % 3))) {
        let truth = forward[step - 1][from] * MOVES[from][to] * SIGNS[to][sign(step)] * backward[step][to] / evidence;
        let pair = [from, to].map(|state| Datum::Int(state as i64));
        let draws = answer.draws.iter().flatten();
        let count =
            draws.filter(|draw| draw.predictions[step - 1].1 == pair[0] && draw.predictions[step].1 == pair[1]).count();
        let error = (truth * (1.0 - truth) / DRAWS as f64).sqrt();
        assert!((count as f64 / DRAWS as f64 - truth).abs() <= 5.0 * error, "{count} for {truth} at step {step}");
    }
}

#[test]
fn a_filter_may_have_a_label_for_each_step() {
    let (forward, _) = forward_backward();
    let body = SPELLINGS[0].replace("(predict :state state)", "(predict [:state (count ys)] state)");
    let answer = infer(&compile(&program(&body)), &Options { filtering: true, ..on(Backend::Marginal) });
    assert_means(&answer, |step| mean_state(forward[step]));
}
