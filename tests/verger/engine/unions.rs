//! The marginal filter on unions, against the same filter on the machine and against answers worked out by hand.

use std::cell::Cell;

use proptest::test_runner::TestCaseError;
use verger::{Answer, Backend, Datum, FaultKind, Limits, Model, Options, Shortcut};

use super::random_programs::{are_equal, for_programs, reported};
use super::{compile, generator, infer, mean_and_error, named, on, on_the_filter, stateful};

fn forced() -> Options {
    Options { forces_unions: true, ..on(Backend::Marginal) }
}

fn took_unions(answer: &Answer) -> bool {
    answer.shortcuts.contains(&Shortcut::Unions)
}

/// Says whether unions were used.
fn compare(model: &Model, options: &Options) -> Result<bool, String> {
    let plain = Options { disabled: [&options.disabled[..], &[Shortcut::Unions]].concat(), ..options.clone() };
    let (found, wanted) = match (model.infer(options, &()), model.infer(&plain, &())) {
        (Ok(found), Ok(wanted)) => (found, wanted),
        // Which of several faults comes first depends on the order of the states.
        (Err(found), Err(wanted)) if found.kind == wanted.kind => return Ok(false),
        (found, wanted) => return Err(format!("{:?} for {:?}", found.err(), wanted.err())),
    };
    if !wanted.exact {
        return Ok(false);
    }
    let evidence = [&found, &wanted].map(|answer| answer.log_evidence.unwrap());
    if !found.exact || (evidence[0] - evidence[1]).abs() > 1e-9 {
        return Err(format!("evidence {evidence:?}, exact {}", found.exact));
    }
    // Probabilities that underflow are listed or not by their rounding.
    let [ours, theirs] = [&found, &wanted].map(|answer| {
        let mut posterior = reported(answer);
        posterior.values_mut().for_each(|own| own.1.retain(|_, probability| *probability > 1e-250));
        posterior.retain(|_, own| own.0.is_none_or(|mass| mass > 1e-250));
        posterior
    });
    if !are_equal(&ours, &theirs) {
        return Err(format!("found  {ours:?}\nwanted {theirs:?}"));
    }
    Ok(took_unions(&found))
}

/// Fails unless unions were used for at least `share` of the programs.
fn compare_programs(generate: fn(&[u8]) -> String, counts_states: bool, share: f64) {
    let (programs, on_unions) = (Cell::new(0), Cell::new(0));
    for_programs(1, generate, |text| {
        let model = compile(text);
        let options = Options {
            filtering: text.len() % 2 == 0,
            nursery: (text.len() % 3 == 0).then_some(1),
            particles: Some(2000),
            disabled: [Shortcut::Elimination]
                .into_iter()
                .chain((text.len() % 5 == 0).then_some(Shortcut::Inlining))
                .collect(),
            ..forced()
        };
        let took =
            compare(&model, &options).map_err(|problem| TestCaseError::fail(format!("{problem}\n{options:?}")))?;
        if counts_states && took {
            let plain = Options { disabled: [&options.disabled[..], &[Shortcut::Unions]].concat(), ..options.clone() };
            let [found, wanted] = [options, plain].map(|options| infer(&model, &options).effort.peak_states);
            proptest::prop_assert_eq!(found, wanted, "states");
        }
        programs.set(programs.get() + 1);
        on_unions.set(on_unions.get() + usize::from(took));
        Ok(())
    });
    println!("{} of {} programs ran on unions", on_unions.get(), programs.get());
    assert!(on_unions.get() as f64 >= share * programs.get() as f64);
}

#[test]
fn random_filters_over_collections_give_the_same_answers_and_counts_of_states() {
    compare_programs(stateful::program, true, 0.8);
}

#[test]
fn random_programs_of_any_kind_give_the_same_answers() {
    compare_programs(generator::program, false, 0.2);
}

/// Walkers on a ring, of whom a sensor tells only whether any is in room 0.
const WALKERS: &str = "(defquery walkers []
  (reduce (fn [rooms t]
            (let [rooms (mapv (fn [room] (mod (+ room (sample (discrete [2 1 1]))) 5)) rooms)]
              (observe (flip (if (some #{0} rooms) 0.8 0.3)) (zero? (mod t 3)))
              (predict :first (first rooms))
              rooms))
          (vec (repeat WALKERS 0))
          (range STEPS)))";

fn walkers(count: usize, steps: usize) -> Model {
    compile(&WALKERS.replace("WALKERS", &count.to_string()).replace("STEPS", &steps.to_string()))
}

/// The log evidence of [`WALKERS`], by the forward algorithm on a table of all their rooms.
fn evidence_of_walkers(count: usize, steps: usize) -> f64 {
    let places: Vec<usize> = (0..count as u32).map(|walker| 5_usize.pow(walker)).collect();
    let mut weights = vec![0.0; 5_usize.pow(count as u32)];
    weights[0] = 1.0;
    let mut log_evidence = 0.0;
    for step in 0..steps {
        for &place in &places {
            let back =
                |state: usize, by: usize| state - state / place % 5 * place + (state / place + 5 - by) % 5 * place;
            let moved = |state| 0.5 * weights[state] + 0.25 * (weights[back(state, 1)] + weights[back(state, 2)]);
            weights = (0..weights.len()).map(moved).collect();
        }
        for (state, weight) in weights.iter_mut().enumerate() {
            let fires = if places.iter().any(|place| state / place % 5 == 0) { 0.8 } else { 0.3 };
            *weight *= if step % 3 == 0 { fires } else { 1.0 - fires };
        }
        let total: f64 = weights.iter().sum();
        weights.iter_mut().for_each(|weight| *weight /= total);
        log_evidence += total.ln();
    }
    log_evidence
}

#[test]
fn a_long_series_does_not_underflow() {
    let answer = infer(
        &walkers(3, 2500),
        &Options {
            only: vec![Datum::keyword("none")],
            filtering: true,
            disabled: vec![Shortcut::Elimination],
            ..on(Backend::Marginal)
        },
    );
    let wanted = evidence_of_walkers(3, 2500);
    assert!(took_unions(&answer) && answer.exact && wanted < -1500.0);
    assert!((answer.log_evidence.unwrap() - wanted).abs() < 1e-8, "{:?} for {wanted}", answer.log_evidence);
}

#[test]
fn a_state_comes_back_from_far_below_the_least_double() {
    let model = compile(
        "(defquery q []
           (loop [t 0, x (sample (uniform-discrete 0 2)), y 0]
             (if (< t 6)
               (let [y (sample (uniform-discrete 0 3))]
                 (factor (* -2000 (if (< t 3) x (- 1 x))))
                 (recur (inc t) x y))
               x)))",
    );
    let answer = infer(&model, &forced());
    assert!(took_unions(&answer) && (answer.log_evidence.unwrap() + 6000.0).abs() < 1e-9);
    assert!((named(&answer, "result").mean.unwrap() - 0.5).abs() < 1e-9);
}

#[test]
fn the_pruned_evidence_is_unbiased() {
    let (model, wanted) = (walkers(3, 8), evidence_of_walkers(3, 8));
    let ratios: Vec<f64> = (0..600)
        .map(|seed| {
            let answer = infer(&model, &Options { seed, particles: Some(6), filtering: true, ..forced() });
            assert!(took_unions(&answer) && !answer.exact);
            (answer.log_evidence.unwrap() - wanted).exp()
        })
        .collect();
    let (mean, error) = mean_and_error(ratios.into_iter());
    assert!((mean - 1.0).abs() < 4.0 * error && error < 0.03, "{mean} ± {error}");
}

#[test]
fn any_number_of_threads_gives_the_same_bits() {
    let model = walkers(7, 4);
    let [one, three] = [1, 3].map(|threads| {
        let answer =
            infer(&model, &Options { threads: Some(threads), particles: Some(30_000), ..on(Backend::Marginal) });
        assert!(took_unions(&answer) && !answer.exact);
        (answer.log_evidence, reported(&answer))
    });
    assert!(one == three);
}

#[test]
fn draws_are_whole_runs_from_the_posterior() {
    let answer = infer(&walkers(3, 6), &Options { draws: true, samples: Some(4000), ..forced() });
    let rooms =
        |draw: &verger::Draw| -> Vec<f64> { draw.predictions.iter().filter_map(|own| own.1.as_f64()).collect() };
    let paths: Vec<Vec<f64>> = answer.draws.iter().flatten().map(rooms).collect();
    assert!(took_unions(&answer) && paths.len() == 4000);
    assert!(
        paths.iter().all(|path| path.len() == 6 && path.windows(2).all(|pair| (pair[1] - pair[0] + 5.0) % 5.0 <= 2.0))
    );
    let (mean, error) = mean_and_error(paths.iter().map(|path| path[2]));
    assert!((mean - named(&answer, ":first[2]").mean.unwrap()).abs() < 4.0 * error);
}

#[test]
fn a_fault_in_a_late_step_is_worded_by_the_machine() {
    let text = WALKERS.replace("(first rooms)", "(nth rooms (if (and (= t 5) (= rooms [1 2 3])) 7 0))");
    let model = compile(&text.replace("WALKERS", "3").replace("STEPS", "8"));
    let fault = model.infer(&forced(), &()).unwrap_err();
    assert_eq!(fault.message, "index 7 is out of range for [1 2 3]");
}

#[test]
fn an_endless_loop_is_cut_and_one_with_no_exit_meets_the_limit() {
    let geometric = compile(
        "(defquery q [] (loop [n 0, x 0] (if (sample (flip 0.5)) n (recur (inc n) (mod (+ x (sample (discrete [1 1]))) 4)))))",
    );
    let answer = infer(&geometric, &forced());
    assert!(took_unions(&answer) && (named(&answer, "result").mean.unwrap() - 1.0).abs() < 1e-9);
    let endless =
        compile("(defquery q [] (loop [x 0] (observe (flip 0.5) (even? x)) (recur (sample (discrete [1 1 1])))))");
    let limits = Limits { max_steps: 10_000_000, ..Limits::default() };
    assert_eq!(endless.infer(&Options { limits, ..forced() }, &()).unwrap_err().kind, FaultKind::Limit);
}

#[test]
fn runs_merge_under_a_test_that_has_parted_them() {
    let model = compile(
        "(defn walk [by] (reduce (fn [at _] (mod (+ at (* by (sample (uniform-discrete 0 2)))) 3)) 0 (range 40)))
         (defquery parted [] (if (sample (flip 0.5)) (walk 1) (inc (walk 2))))",
    );
    let answer = infer(&model, &forced());
    assert!(took_unions(&answer) && answer.exact && answer.effort.peak_states <= Some(6));
    assert!((named(&answer, "result").mean.unwrap() - 1.5).abs() < 1e-9);
}

#[test]
fn a_large_prediction_prints_from_its_keys_as_its_values_do() {
    let model = compile(
        "(defquery rooms []
           (reduce (fn [state t]
                     (let [who (sample (uniform-discrete 0 4))
                           room (sample (uniform-choice [:hall :lab \"a \\\"den\\\"\"]))
                           state (-> (assoc-in state [:people who :at] room)
                                     (update :seen (if (odd? who) conj disj) [room who])
                                     (update :log #(take 2 (if (= room :lab) (cons who %) %))))]
                       (observe (flip (if (= room :hall) 0.7 0.2)) (even? t))
                       (predict :state state)
                       state))
                   {:people (vec (repeat 4 {:at nil})), :seen #{}, :log ()}
                   (range 4))
           nil)",
    );
    for filtering in [false, true] {
        let options = Options { filtering, draws: !filtering, ..forced() };
        assert_eq!(compare(&model, &options), Ok(true));
        let answer = infer(&model, &options);
        let last = &answer.predictions[3];
        let printed = serde_json::to_value(last).unwrap();
        let rows = printed["distribution"].as_array().unwrap();
        let values = last.distribution.as_ref().unwrap().values();
        assert!(values.len() > 200 && rows.len() == values.len());
        rows.iter().zip(values).for_each(|(row, value)| assert_eq!(row["value"], value.to_string()));
        assert_eq!(last.mode(), values.first());
        answer.draws.iter().flatten().for_each(|draw| assert!(values.contains(&draw.predictions[3].1)));
    }
}

#[test]
fn a_gaussian_draw_after_steps_on_unions_stays_a_belief() {
    let model = compile(
        "(defquery q []
           (let [step (fn [k _] (let [k (mod (+ k (rand-int 4)) 50)] (observe (flip (if (odd? k) 0.4 0.6)) true) k))
                 x (sample (normal (+ (reduce step 0 (range 40)) (rand-int 3)) 1))]
             (observe (normal x 1) 7.0)
             (predict :x x)))",
    );
    let answer = infer(&model, &on_the_filter());
    let plain = infer(&model, &Options { disabled: vec![Shortcut::Unions], ..on_the_filter() });
    assert!(took_unions(&answer) && answer.exact && plain.exact, "{answer:?}");
    assert!((answer.predictions[0].mean.unwrap() - plain.predictions[0].mean.unwrap()).abs() < 1e-9);
}
