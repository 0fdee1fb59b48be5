//! A limit is met before the work or the memory gets out of hand, and what fits is not refused.

use std::sync::atomic::{AtomicU64, Ordering};

use verger::{Backend, FaultKind, Limits, Options, Session, Source, Watcher};

use super::{compile, infer, named, on};

fn unpruned(max_memory: usize) -> Options {
    Options { particles: Some(usize::MAX), limits: Limits { max_memory, ..Limits::default() }, ..on(Backend::Marginal) }
}

#[derive(Default)]
struct Prints(AtomicU64);

impl Watcher for Prints {
    fn print(&self, _: &str) {
        self.0.fetch_add(1, Ordering::Relaxed);
    }
}

#[test]
fn states_that_will_outgrow_the_memory_are_refused_while_they_are_few() {
    let flips = |count| {
        compile(&format!(
            "(loop [sum 0, left {count}]
               (when (= left 26) (println sum))
               (if (zero? left) sum (recur (+ (* 2 sum) (sample (bernoulli 0.5))) (dec left))))"
        ))
    };
    // The 2^14 states with 26 flips to go would fit. Only the runs that look ahead get that far.
    let printed = Prints::default();
    let fault = flips(40).infer(&unpruned(16 << 20), &printed).unwrap_err();
    assert!(fault.help.as_ref().is_some_and(|help| help.contains("--max-memory")), "{fault}");
    assert!(printed.0.into_inner() < 1 << 12);
    assert!(infer(&flips(14), &unpruned(16 << 20)).exact);
}

#[test]
fn particles_that_will_outgrow_the_memory_are_refused_after_a_few() {
    let model = compile("(let [x (sample (normal 0 1))] (println x) (vec (repeat 20 x)))");
    let (printed, smc) = (Prints::default(), Options { backend: Backend::Smc, ..unpruned(16 << 20) });
    let fault = model.infer(&Options { particles: Some(500_000), ..smc.clone() }, &printed).unwrap_err();
    assert!(fault.kind == FaultKind::Limit && printed.0.into_inner() < 10_000, "{fault}");
    infer(&model, &Options { particles: Some(10_000), ..smc });
}

#[test]
fn a_budget_of_any_size_leaves_a_continuous_draw_to_particles() {
    assert_eq!(compile("(sample (laplace 0 1))").infer(&unpruned(1 << 20), &()).unwrap_err().kind, FaultKind::Limit);
}

#[test]
fn a_recursion_that_branches_without_end_is_refused_at_a_small_depth() {
    let model = compile("(defn f [n] (when (= n 17) (println n)) (+ (sample (bernoulli 0.5)) (f (inc n)))) (f 0)");
    let (printed, limits) = (Prints::default(), Limits { max_steps: 1_000_000, ..Limits::default() });
    let fault = model.infer(&Options { limits, ..on(Backend::Marginal) }, &printed).unwrap_err();
    assert!(fault.kind == FaultKind::Limit && printed.0.into_inner() < 10, "{fault}");
}

#[test]
fn a_search_for_a_first_run_ends_or_can_be_stopped_though_no_run_reaches_a_draw() {
    struct Impatient;
    impl Watcher for Impatient {
        fn should_stop(&self) -> bool {
            true
        }
    }
    let model = compile("(observe (poisson 2.5) 2.5) (sample (normal 0 1))");
    for backend in [Backend::Mh, Backend::Pgibbs] {
        assert_eq!(model.infer(&on(backend), &()).unwrap_err().kind, FaultKind::Impossible);
    }
    assert_eq!(model.infer(&on(Backend::Pimh), &Impatient).unwrap_err().kind, FaultKind::Interrupted);
}

#[test]
fn a_draw_too_wide_for_the_memory_is_refused() {
    for program in [
        "(sample (uniform-discrete 0 1000000000000))",
        "(let [a (sample (uniform-discrete 0 200))] [a (sample (uniform-discrete a 50000))])",
    ] {
        assert_eq!(compile(program).infer(&unpruned(16 << 20), &()).unwrap_err().kind, FaultKind::Limit);
    }
}

#[test]
fn long_work_in_one_call_counts_towards_the_steps() {
    let start = "(def a (vec (range 2000))) (def b (vec (range 2000))) (defquery q [n] n)";
    for work in ["(apply max n a)", "(= (conj a n) (conj b n))", "(infer q [n])"] {
        let program = |rounds| Source::new("loop", format!("{start} (count (for [n (range {rounds})] {work}))"));
        let limits = Limits { max_steps: 95_000, ..Limits::default() };
        let eval = |rounds| Session::new(Options { limits, ..Options::default() }).eval(&program(rounds));
        assert_eq!(eval(100).map_err(|fault| fault.kind), Err(FaultKind::Limit), "{work}");
        assert_eq!(eval(10).unwrap(), 10.into(), "{work}");
    }
}

#[test]
fn values_of_exponentially_many_shared_parts_are_compared_at_once() {
    let program = "(defn tower [leaf] (reduce (fn [x _] [x x]) leaf (range 80)))
                   (let [one (sample (dirac 1)), a (tower one), b (tower one), other [(first b) (first (tower (inc one)))]]
                     (predict :all (and (= a b) (not= a other) (zero? (compare a (tower (double one)))) (neg? (compare a other))
                                        (= 2 (count (set [a b other])))
                                        (= 42 (count (into (set (range 40)) [a b other]))))))";
    let options = Options { samples: Some(1), ..on(Backend::Importance) };
    assert_eq!(named(&infer(&compile(program), &options), ":all").mean, Some(1.0));
}

#[test]
fn a_value_outside_its_support_is_named_on_any_backend() {
    let cases = [
        ("(ordered-logistic a [-1 0 1]) 4", "whole numbers from 0 to 3; use `dec`"),
        ("(poisson (exp a)) 2.5", "whole numbers from 0 up"),
        ("(gamma 2 (exp a)) -1", "only numbers from 0 up"),
    ];
    for (observation, words) in cases {
        let model = compile(&format!("(defquery q [] (let [a (sample (normal 0 1))] (observe {observation}) a))"));
        for backend in [Backend::Auto, Backend::Importance, Backend::Smc, Backend::Mh] {
            let fault = model.infer(&on(backend), &()).unwrap_err();
            assert!(fault.help.as_ref().is_some_and(|help| help.contains(words)), "{backend}: {fault:?}");
        }
    }
}

#[test]
fn a_round_that_calls_built_ins_counts_for_more_steps_than_one_that_only_adds() {
    let options = Options { limits: Limits { max_steps: 1_000_000, ..Limits::default() }, ..on(Backend::Marginal) };
    let rounds = |next: &str| compile(&format!("(loop [n 0, x 0.5] (if (< n 300000) (recur (inc n) {next}) x))"));
    assert!(infer(&rounds("(+ x 1.0)"), &options).exact);
    assert_eq!(rounds("(sin (exp x))").infer(&options, &()).unwrap_err().kind, FaultKind::Limit);
}
