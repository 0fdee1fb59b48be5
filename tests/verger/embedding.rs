//! Verger as a host uses it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use verger::rand::RngExt;
use verger::{Backend, Datum, Distribution, Fault, Model, Options, Result, Rng, Session, Source};

fn eval(session: &mut Session, text: &str) -> Result<Datum> {
    session.eval(&Source::new("host.ppl", text))
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
enum Shape {
    Point,
    Circle(f64),
    Line(i8, i8),
    Box { side: u64 },
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Scene {
    name: String,
    depth: Option<f64>,
    far: f64,
    shapes: Vec<Shape>,
    cells: BTreeMap<(u8, u8), bool>,
}

#[test]
fn any_serde_value_goes_in_and_comes_back() {
    let shapes = vec![Shape::Point, Shape::Circle(2.0), Shape::Line(-1, 1), Shape::Box { side: u64::MAX }];
    let scene = Scene { name: "a".into(), depth: None, far: f64::INFINITY, shapes, cells: [((0, 1), true)].into() };
    let mut session = Session::new(Options::default());
    session.bind("scene", &scene).unwrap();
    assert_eq!(
        eval(&mut session, "scene").unwrap().to_string(),
        "{:cells {[0 1] true}, :depth nil, :far ##Inf, :name \"a\", \
         :shapes [:Point {:Circle 2.0} {:Line [-1 1]} {:Box {:side 18446744073709551615N}}]}"
    );
    assert_eq!(eval(&mut session, "scene").unwrap().to_serde::<Scene>().unwrap(), scene);
    assert_eq!(eval(&mut session, "(map #(/ % 2) [1 2])").unwrap().to_serde::<Vec<f64>>().unwrap(), [0.5, 1.0]);
    assert!(eval(&mut session, "1.5").unwrap().to_serde::<i64>().is_err());
}

#[test]
fn a_host_function_is_called_like_any_other_and_its_faults_point_at_the_call() {
    let mut session = Session::new(Options::default());
    session.register("answer", |(): ()| Ok(42));
    session.register("root", |(x,): (f64,)| if x < 0.0 { Err(Fault::new("no real root")) } else { Ok(x.sqrt()) });
    assert_eq!(eval(&mut session, "[(answer) (map root [4 9])]").unwrap().to_string(), "[42 (2.0 3.0)]");
    for (call, mention) in [("(root -1)", "no real root"), ("(root :a)", "`root`"), ("(root 1 2)", "`root`")] {
        let fault = eval(&mut session, &format!("1\n{call}")).unwrap_err();
        assert!(fault.message.contains(mention), "{fault}");
        assert_eq!(fault.span.as_ref().unwrap().line_and_column().0, 2);
    }
    session.load(&Source::new("more.ppl", "(defn twice [x] (* 2 (root x)))")).unwrap();
    assert_eq!(session.call("twice", &[Datum::Int(16)]).unwrap(), Datum::Float(8.0));
}

/// On 0 to `top`, with density in proportion to the value.
struct Ramp;

impl Distribution for Ramp {
    type Parameters = (f64,);
    type Value = f64;

    fn sample(&self, (top,): &(f64,), rng: &mut Rng) -> Result<f64> {
        Ok(top * rng.random::<f64>().sqrt())
    }

    fn log_density(&self, (top,): &(f64,), x: &f64) -> Result<f64> {
        Ok(if (0.0..=*top).contains(x) { (2.0 * x / (top * top)).ln() } else { f64::NEG_INFINITY })
    }
}

struct Die;

impl Distribution for Die {
    type Parameters = (u8,);
    type Value = u8;

    fn sample(&self, (faces,): &(u8,), rng: &mut Rng) -> Result<u8> {
        Ok(rng.random_range(1..=*faces))
    }

    fn log_density(&self, (faces,): &(u8,), face: &u8) -> Result<f64> {
        Ok(if (1..=*faces).contains(face) { -f64::from(*faces).ln() } else { f64::NEG_INFINITY })
    }

    fn support(&self, (faces,): &(u8,)) -> Option<Vec<u8>> {
        Some((1..=*faces).collect())
    }
}

#[test]
fn a_host_distribution_works_on_every_backend() {
    let mut session = Session::new(Options::default());
    session.register_distribution("ramp", Ramp);
    let program = "(let [x (sample (ramp 1))] (observe (ramp 1) 0.5) (observe (flip x) true) x)";
    let model = session.compile(&Source::new("ramp.ppl", program), None).unwrap();
    for backend in Backend::ALL {
        let options = Options {
            backend,
            samples: Some(2000),
            particles: Some(if backend.is_chain() { 5 } else { 2000 }),
            ..Options::default()
        };
        let x = &model.infer(&options, &()).unwrap().predictions[0];
        // The posterior is beta(3, 1).
        assert!((x.mean.unwrap() - 0.75).abs() < 4.5 * x.mcse.unwrap(), "{backend}: {:?}", x.mean);
    }
}

#[test]
fn a_host_distribution_that_lists_its_support_is_exact() {
    let mut session = Session::new(Options::default());
    session.register_distribution("die", Die);
    let program = Source::new("dice.ppl", "(let [faces (sample (die 4))] (observe (die faces) 3) faces)");
    let answer = session.compile(&program, None).unwrap().infer(session.options(), &()).unwrap();
    assert!(answer.exact && (answer.predictions[0].mean.unwrap() - 24.0 / 7.0).abs() < 1e-12);
}

#[test]
fn compiling_leaves_the_session_as_it_was_and_a_model_can_be_shared() {
    fn shareable<T: Send + Sync>() {}
    shareable::<(Model, Session, Fault, Datum)>();
    let session = Session::new(Options::default());
    let model = session.compile(&Source::new("a.ppl", "(def p 0.25) (defquery q [] (sample (flip p)))"), None).unwrap();
    assert!(!session.defines("p"));
    let mean = || model.infer(&Options::default(), &()).unwrap().predictions[0].mean;
    assert_eq!(
        std::thread::scope(|scope| [scope.spawn(mean), scope.spawn(mean)].map(|run| run.join().unwrap())),
        [Some(0.25); 2]
    );
}

const DOOR: &str = "(defquery door [readings]
                      (reduce (fn [was-open seen]
                                (let [open (sample (flip (if was-open 0.8 0.2)))]
                                  (observe (flip (if open 0.9 0.1)) (pos? seen))
                                  (predict :open open)
                                  open))
                              false readings))";

#[test]
fn a_filter_answers_each_row_before_the_next() {
    for (backend, tolerance) in [(Backend::Auto, 1e-12), (Backend::Smc, 0.03)] {
        let session = Session::new(Options { backend, ..Options::default() });
        let mut filter = session.filter(&Source::new("door.ppl", DOOR), None, "readings").unwrap();
        let (mut open, mut log_evidence) = (0.0, 0.0);
        for (index, seen) in [1, 1, 0, 1, 0, 0].into_iter().enumerate() {
            let (prior, if_open) = (0.2 + 0.6 * open, if seen == 1 { 0.9 } else { 0.1 });
            let evidence: f64 = prior * if_open + (1.0 - prior) * (1.0 - if_open);
            (open, log_evidence) = (prior * if_open / evidence, log_evidence + evidence.ln());
            let [prediction] = &filter.step(&seen).unwrap()[..] else { panic!("expected one prediction") };
            assert!(prediction.index == index && (prediction.mean.unwrap() - open).abs() < tolerance, "{backend}");
        }
        let answer = filter.finish().unwrap();
        assert!((answer.log_evidence.unwrap() - log_evidence).abs() < 5.0 * tolerance);
        assert_eq!(answer.predictions[0].label, Datum::symbol("result"));
    }
}

#[test]
fn a_filter_reports_faults_and_can_be_dropped_at_any_time() {
    let session = Session::new(Options::default());
    let start = |program: &str| session.filter(&Source::new("door.ppl", program), None, "readings");
    assert!(start("(defquery q [readings] (nonsense))").is_err());
    let mut filter = start(DOOR).unwrap();
    filter.step(&1).unwrap();
    assert_eq!(filter.step("open").unwrap_err().span.as_ref().unwrap().line_and_column().0, 4);
    assert!(filter.step(&1).is_err());
    let mut short = start("(defquery q [readings] (predict :first (first readings)))").unwrap();
    assert_eq!(short.step(&7).unwrap()[0].mean, Some(7.0));
    assert!(short.step(&8).unwrap_err().message.contains("ended"));
    drop(start("(defquery q [readings] (count readings) (loop [] (recur)))").unwrap());
}
