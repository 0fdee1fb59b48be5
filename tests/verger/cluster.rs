//! Work that is shared among workers, here in one process: it gives the bits that it gives without them.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use verger::{Answer, Backend, Cluster, Executor, FaultKind, Model, Options, Result, Session, Source, Watcher};

const MEAN: &str = "(defquery q (let [mu (sample (normal 0 3)), sd (sample (gamma 2 2))]
                      (doseq [y [1.0 2.5 0.5]] (observe :y (normal mu sd) y))
                      (predict :mu mu) (predict :sign (if (pos? mu) :up :down))))";

type Call = Arc<dyn Fn(&dyn Watcher) -> Result<Answer> + Send + Sync>;

struct Member(Cluster);

impl Watcher for Member {
    fn cluster(&self) -> Option<&Cluster> {
        Some(&self.0)
    }
}

/// Does each task by a call of its own, and counts them.
struct InTurn(Call, Arc<AtomicUsize>);

impl Executor for InTurn {
    fn map(&self, tasks: Vec<Vec<u8>>) -> Vec<Option<Vec<u8>>> {
        let perform = |task: &Vec<u8>| {
            let worker = Member(Cluster::worker(task).unwrap());
            _ = self.0(&worker);
            self.1.fetch_add(1, Ordering::Relaxed);
            Some(worker.0.reply().expect("the worker comes to its part"))
        };
        tasks.iter().map(perform).collect()
    }
}

fn compiled(program: &str) -> Model {
    Session::new(Options::default()).compile(&Source::new("shared.ppl", program), None).unwrap()
}

/// What `call` gives on workers, and the number of its tasks.
fn shared(call: Call) -> (Result<Answer>, usize) {
    let tasks = Arc::new(AtomicUsize::new(0));
    let outcome = call(&Member(Cluster::coordinator(InTurn(call.clone(), tasks.clone()))));
    (outcome, tasks.load(Ordering::Relaxed))
}

fn assert_same(call: impl Fn(&dyn Watcher) -> Result<Answer> + Send + Sync + 'static) -> usize {
    let shown = |answer: Result<Answer>| {
        let mut answer = answer.unwrap();
        answer.seconds = 0.0;
        format!("{answer:?}")
    };
    let alone = shown(call(&()));
    let (answer, tasks) = shared(Arc::new(call));
    assert_eq!(shown(answer), alone);
    tasks
}

fn assert_same_inference(program: &str, options: Options) -> usize {
    let model = compiled(program);
    assert_same(move |watcher| model.infer(&options, watcher))
}

#[test]
fn chains_of_every_kind_give_the_same_answer() {
    for backend in [Backend::Mh, Backend::Nuts, Backend::Pimh, Backend::Pgibbs, Backend::Tempering] {
        let sizes =
            Options { samples: Some(90), chains: Some(3), warmup: Some(40), particles: Some(5), ..Options::default() };
        assert_eq!(assert_same_inference(MEAN, Options { backend, keeps_chains: true, loo: true, ..sizes }), 3);
    }
}

#[test]
fn so_do_chains_that_start_again_with_smaller_steps() {
    let wall = "(defquery q (let [x (sample (normal 0 1))] (factor (- (* 1e4 (pow (max 0.0 x) 2)))) x))";
    let options = Options { backend: Backend::Nuts, chains: Some(2), warmup: Some(30), ..Options::default() };
    assert!(assert_same_inference(wall, options) > 2);
}

#[test]
fn so_do_restarts_and_populations() {
    let model = compiled(MEAN);
    assert_eq!(assert_same(move |watcher| model.fit(&Options::default(), 3, watcher)), 3);
    let options =
        Options { populations: Some(4), particles: Some(200), draws: true, samples: Some(20), ..Options::default() };
    assert_eq!(assert_same_inference(MEAN, options), 4);
}

#[test]
fn a_fault_in_a_worker_points_into_the_program() {
    let model = compiled("(defquery q (let [x (sample (normal 0 1))]\n (observe (normal 0 (+ x 2.5)) 1) x))");
    let options = Options { populations: Some(2), ..Options::default() };
    let fault = shared(Arc::new(move |watcher| model.infer(&options, watcher))).0.unwrap_err();
    assert_eq!((fault.kind, fault.span.as_ref().unwrap().line_and_column().0), (FaultKind::Program, 2));
}

/// Populations of two particles are far from the posterior, and many die. Only weighing them by their evidence mends that.
#[test]
fn populations_count_by_their_evidence() {
    let model = compiled(
        "(defquery q (let [x (sample (uniform-continuous 0 1))] (condition (> x 0.5)) (factor (* 5 (log x))) x))",
    );
    let options = Options { backend: Backend::Smc, populations: Some(1500), particles: Some(2), ..Options::default() };
    let answer = model.infer(&options, &()).unwrap();
    let integral = |power: i32| (1.0 - 0.5_f64.powi(power + 1)) / f64::from(power + 1);
    let (mean, error) = (answer.predictions[0].mean.unwrap(), answer.predictions[0].mcse.unwrap());
    assert!((mean - integral(6) / integral(5)).abs() < 4.0 * error && error < 0.005, "{mean} ± {error}");
    let (log_evidence, error) = (answer.log_evidence.unwrap(), answer.log_evidence_mcse.unwrap());
    assert!((log_evidence - integral(5).ln()).abs() < 4.0 * error && error < 0.05, "{log_evidence} ± {error}");
}

#[test]
fn an_answer_survives_as_bytes_and_damage_is_refused() {
    let options = Options { backend: Backend::Mh, samples: Some(40), draws: true, loo: true, ..Options::default() };
    let answer = compiled(MEAN).infer(&options, &()).unwrap();
    let mut bytes = verger::to_bytes(&answer);
    assert_eq!(format!("{:?}", verger::from_bytes::<Answer>(&bytes).unwrap()), format!("{answer:?}"));
    bytes[20] ^= 1;
    assert!(verger::from_bytes::<Answer>(&bytes).is_err());
}
