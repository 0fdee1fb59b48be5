//! What a pure function gives is worked out once, for all states and steps.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use verger::{Backend, Options, Shortcut};

use super::{SAMPLERS, compile, infer, named, on, on_the_filter};

/// A walk on a ring of four, drawn towards 0 by `PULL`, which is a function of the place alone.
const RING: &str =
    "(defn distance [at] (loop [at at, steps 0] (if (zero? at) steps (recur (mod (inc at) 4) (inc steps)))))
  (def pull PULL)
  (defquery ring []
    (loop [t 0, at 1]
      (if (= t 12)
        at
        (let [at (mod (+ at (sample (discrete [1 1 1]))) 4)]
          (factor (* -0.3 (pull at)))
          (recur (inc t) at)))))";

#[test]
fn a_memoized_pure_function_keeps_no_runs_apart() {
    let plain = infer(&compile(&RING.replace("PULL", "distance")), &on_the_filter());
    let memoized = compile(&RING.replace("PULL", "(memoize distance)"));
    for forces_unions in [false, true] {
        let answer = infer(&memoized, &Options { forces_unions, ..on_the_filter() });
        assert_eq!((answer.effort.peak_states, answer.shortcuts.contains(&Shortcut::Memo)), (Some(4), true));
        assert!((answer.log_evidence.unwrap() - plain.log_evidence.unwrap()).abs() < 1e-12);
    }
}

#[test]
fn a_memoized_recursion_takes_linear_time_on_every_backend() {
    let model = compile(
        "(def paths (memoize (fn [n] (if (< n 2) 1 (+ (paths (- n 1)) (paths (- n 2)))))))
         (defquery q [] (let [x (sample (normal 0 1))] (observe (normal x 1) 0.5) (paths (if (< x 100) 80 0))))",
    );
    for backend in SAMPLERS.into_iter().filter(|&backend| backend != Backend::Rejection) {
        let answer = infer(&model, &Options { samples: Some(20), particles: Some(10), warmup: Some(5), ..on(backend) });
        // The 81st Fibonacci number.
        assert_eq!(named(&answer, "result").mode(), Some(&37_889_062_373_143_906.into()), "{backend}");
    }
}

#[test]
fn a_memoized_function_with_an_effect_holds_for_its_run_alone() {
    // It draws for one argument, reads an atom for another, and weighs for a third.
    let model = compile(
        "(defquery q []
           (let [place (atom (sample (uniform-discrete 0 2)))
                 f (memoize (fn [n] (case n 0 (sample (uniform-discrete 0 2)), 1 @place, 2 (do (factor -1) 5), 7)))
                 g (memoize (fn [n] (f n)))
                 before (mapv g (range 4))]
             (swap! place inc)
             (predict :same (= before (mapv g (range 4)) (mapv f (range 4))))
             (reduce + before)))",
    );
    for options in [on(Backend::Marginal), on_the_filter(), Options { forces_unions: true, ..on_the_filter() }] {
        let answer = infer(&model, &options);
        assert_eq!(named(&answer, ":same").mean, Some(1.0));
        assert!((named(&answer, "result").probability(&13.into()).unwrap() - 0.5).abs() < 1e-12);
        assert!((answer.log_evidence.unwrap() + 1.0).abs() < 1e-12);
    }
}

#[test]
fn a_function_that_loops_is_remembered_unasked() {
    let model = compile(&RING.replace("PULL", "distance"));
    let [with, without] = [vec![], vec![Shortcut::Memo]].map(|more| {
        infer(&model, &Options { disabled: [more, vec![Shortcut::Elimination]].concat(), ..on(Backend::Marginal) })
    });
    assert!(with.shortcuts.contains(&Shortcut::Memo) && !without.shortcuts.contains(&Shortcut::Memo));
    assert_eq!(with.log_evidence, without.log_evidence);
}

#[test]
fn a_function_that_reaches_the_host_is_called_every_time() {
    let (calls, mut session) = (Arc::new(AtomicUsize::new(0)), verger::Session::new(Options::default()));
    let counted = calls.clone();
    session.register_raw("tick", move |_: &[verger::Datum]| {
        Ok(verger::Datum::Int(counted.fetch_add(1, Ordering::Relaxed) as i64))
    });
    let text = "(defn ticks [f] (loop [n 0] (when (< n 3) (f n) (recur (inc n)))))
                (defquery q [] (dotimes [_ 5] (ticks (nth [tick tick] (sample (uniform-discrete 0 2))))))";
    let model = session.compile(&verger::Source::new("model.ppl", text), None).unwrap();
    infer(&model, &Options { samples: Some(10), ..on(Backend::Importance) });
    assert!(calls.load(Ordering::Relaxed) >= 150);
}
