//! The rules that make a model of a source: queries, parameters, bindings, and files with no query.

use verger::data::read_source;
use verger::{Answer, Backend, Datum, Options, Prediction, Result, Session, Source};

use crate::support::root;

fn session() -> Session {
    Session::new(Options::default())
}

fn infer(session: &Session, program: &str) -> Result<Answer> {
    session.compile(&Source::new("model.ppl", program), None)?.infer(session.options(), &())
}

fn labelled<'a>(answer: &'a Answer, label: &str) -> &'a Prediction {
    answer.predictions.iter().find(|prediction| prediction.label.to_string() == label).unwrap()
}

/// The result of a program that has only one.
fn certain(session: &Session, program: &str) -> String {
    let answer = infer(session, program).unwrap_or_else(|fault| panic!("{program}\n{}", fault.render(false)));
    let [value] = labelled(&answer, "result").distribution.as_ref().unwrap().values() else { panic!("{program}") };
    value.to_string()
}

fn refusal(session: &Session, program: &str) -> String {
    infer(session, program).expect_err(program).render(false)
}

fn with_argument(name: &str, expression: &str) -> Session {
    let mut session = session();
    session.bind_expression(name, &Source::new("argument", expression)).unwrap();
    session
}

fn worksheet(name: &str, query: Option<&str>, options: Options) -> Answer {
    let source = read_source(&root().join("tests/worksheets").join(name)).unwrap();
    let model =
        Session::new(options.clone()).compile(&source, query).unwrap_or_else(|fault| panic!("{}", fault.render(false)));
    model.infer(&options, &()).unwrap()
}

#[test]
fn a_parameter_comes_from_a_binding_then_a_def_then_the_last_call() {
    let called = "(defquery q [a b] [a b]) (doquery :smc q [1 1]) (let [two 2] (doquery :smc q [two 3]))";
    assert_eq!(certain(&session(), called), "[2 3]");
    assert_eq!(certain(&session(), &format!("{called} (def b 4)")), "[2 4]");
    assert_eq!(certain(&with_argument("b", "5"), &format!("{called} (def b 4)")), "[2 5]");
    assert_eq!(certain(&session(), "(defquery q [a & more] [a more]) (sample* ((conditional q) 1 2 3))"), "[1 (2 3)]");
    assert_eq!(certain(&session(), "(defquery q all all) (def xs [1]) (doquery :smc q xs) (def xs [2])"), "[1]");
    assert_eq!(
        certain(&with_argument("a", "1"), "(defquery q [a b] [a b]) (doquery :smc q [(slurp \"x\") 2])"),
        "[1 2]"
    );
    assert!(refusal(&session(), "(def n 1) (defquery q [a] a) (fn [n] (doquery :smc q [n]))").contains("--arg a="));
}

#[test]
fn a_binding_replaces_every_def_and_later_defs_see_it() {
    let program = "(def n (/ 1 0)) (def base 10) (def m (* 2 n)) (def n 3) (defquery q [] [n m])";
    assert_eq!(certain(&with_argument("n", "7"), program), "[7 14]");
    assert_eq!(certain(&with_argument("n", "(inc base)"), program), "[11 22]");
    assert_eq!(certain(&with_argument("n", "7"), "(def n 1) (def m (* 2 n)) [n m]"), "[7 14]");
    assert!(refusal(&with_argument("bse", "7"), program).contains("did you mean `base`?"));
    assert!(refusal(&with_argument("beta", "7"), "(sample (beta 1 1))").contains("no use"));
}

#[test]
fn a_parameter_with_a_library_name_hides_nothing_from_other_functions() {
    let program = "(defn middle [] (mean [1 3])) (defquery q [mean] [mean (middle)])";
    assert_eq!(certain(&with_argument("mean", "9"), program).replace(".0", ""), "[9 2]");
}

#[test]
fn only_what_the_query_needs_is_evaluated() {
    for (program, result) in [
        ("(def spare (/ 1 0)) (nonsense) (defquery q [] 1) (def q-draws (doquery :smc q nil))", "1"),
        ("(def a (/ 1 0)) (def a 2) (defquery q [] a)", "2"),
        ("(def k 1) (defn f [] k) (def early (f)) (def k 2) (defquery q [] [early (f)])", "[1 2]"),
        ("(defn f [] (g)) (def h (partial f)) (defn g [] 3) (defquery q [] (h))", "3"),
        ("(def m (max 1 2)) (def max (nonsense)) (defquery q [] m)", "2"),
        ("(def total (atom 0)) (defn add [n] (swap! total + n)) (add 5) (defquery q [] @total)", "5"),
        ("(defquery q [] (f)) (defn f [] (time (predict 1))) (defn predict [x] (inc x)) (defn time [x] (- x))", "-2"),
        ("(defn predict [x] (inc x)) (defn print [x] x) (defquery q [] (print (predict 1)))", "2"),
    ] {
        assert_eq!(certain(&session(), program), result, "{program}");
    }
    assert!(refusal(&session(), "(defn f [] (if false (gone) 1))\n(defquery q [] (f))").contains("model.ppl:1:23"));
    assert!(refusal(&session(), "; to do").contains("no program"));
    assert!(refusal(&session(), "(def a b) (def b 1) (defquery q [] a)").contains("before it has a value"));
}

#[test]
fn a_file_with_no_query_runs_in_order() {
    let coin = "(assume x (sample (categorical {5 1})))";
    for (program, result) in [
        ("[assume y (inc x)] [observe (flip 0.5) true] y", "6"),
        ("(def k 1) (def a (+ x k)) (def k 2) [a (+ x k)]", "[6 7]"),
        ("(defn f [] x) (def a (f)) (def x (inc x)) [a (f)]", "[5 6]"),
        ("(defn f [] y) (assume y (inc x)) (f)", "6"),
        ("(defn down [n] (if (zero? n) x (down (dec n)))) (down 3)", "5"),
        ("(defn ev? [n] (if (zero? n) x (od? (dec n)))) (defn od? [n] (if (zero? n) 0 (ev? (dec n)))) (ev? 4)", "5"),
        ("(assume at (mem (fn [t] (if (zero? t) x (+ (at (dec t)) (sample (bernoulli 1))))))) (at 3)", "8"),
        ("(def a (max x 1)) (def max 0) [a max]", "[5 0]"),
        ("(defn f [] y) (assume y x) (sample ((conditional (query [] (f)))))", "5"),
    ] {
        assert_eq!(certain(&session(), &format!("{coin} {program}")), result, "{program}");
    }
}

#[test]
fn made_up_data_is_drawn_once_and_a_sample_in_each_run() {
    let answer = infer(
        &session(),
        "(defdist die [] (sample* [_] (sample (uniform-discrete 0 1000))))
         (defn make [] (sample* (die)))
         (def data [(make) (rand-int 1000)])
         (def toss (sample (flip 0.25)))
         (def echo (sample* (flip (if toss 1 0))))
         (predict data) (predict echo)",
    );
    let answer = answer.unwrap();
    assert_eq!(labelled(&answer, "data").distribution.as_ref().unwrap().values().len(), 1);
    assert!((labelled(&answer, "echo").mean.unwrap() - 0.25).abs() < 1e-12);
}

#[test]
fn the_names_of_a_file_with_no_query_die_with_their_last_use() {
    let step = |day| {
        format!("(assume s{day} (sample (flip (if s{} 0.9 0.2)))) (observe (flip (if s{day} 0.7 0.1)) true)", day - 1)
    };
    let program = format!("(def s0 true) {} s40", (1..=40).map(step).collect::<String>());
    let answer = infer(&session(), &program).unwrap();
    let filtered = (0..40).fold(1.0, |before: f64, _| {
        let prior = 0.2 + 0.7 * before;
        0.7 * prior / (0.7 * prior + 0.1 * (1.0 - prior))
    });
    assert!(answer.exact && (labelled(&answer, "result").mean.unwrap() - filtered).abs() < 1e-12);
}

#[test]
fn check_reports_every_unknown_name_and_wrong_count() {
    let program =
        "(defn f [a] (nromal a))\n(f 1 2)\n(let [x] x)\n(inc)\n(defn g [size] (+ siz (let [y 1] y) y))\n(.foo 1)";
    let faults: Vec<_> = session().check(&Source::new("m", program)).iter().map(|fault| fault.render(false)).collect();
    let expected = [
        ("m:1:14", "did you mean `normal`?"),
        ("m:2:1", "`f` takes 1 argument, but got 2"),
        ("m:3:7", "do not pair up"),
        ("m:4:1", "`inc` takes 1 argument"),
        ("m:5:19", "did you mean `size`?"),
        ("m:5:37", "bound nearby"),
        ("m:6:2", "Java"),
    ];
    assert_eq!(faults.len(), expected.len(), "{faults:#?}");
    for (fault, (place, mention)) in faults.iter().zip(expected) {
        assert!(fault.contains(place) && fault.contains(mention), "{fault}");
    }
}

#[test]
fn files_are_read_only_where_the_host_allows_it() {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in [
        (
            "main.ppl",
            "(load-file \"helpers.ppl\") (require '[helpers :as h]) (defquery q [] (h/total (read-data \"ys.csv\")))",
        ),
        ("helpers.ppl", "(ns helpers) (defn total [rows] (reduce + (map :y rows)))"),
        ("ys.csv", "y\n1\n2\n"),
        ("itself.ppl", "(load-file \"itself.ppl\") (load-file \"itself.ppl\")"),
    ] {
        std::fs::write(folder.path().join(name), text).unwrap();
    }
    let (source, mut session) = (|name| read_source(&folder.path().join(name)).unwrap(), session());
    assert!(session.compile(&source("main.ppl"), None).is_err_and(|fault| fault.message.contains("not allowed")));
    let path = Datum::from(folder.path().join("ys.csv").to_str().unwrap());
    assert!(session.call("read-data", &[path]).is_err());
    session.allow_files();
    let answer = session.compile(&source("main.ppl"), None).unwrap().infer(session.options(), &()).unwrap();
    assert_eq!(labelled(&answer, "result").mean, Some(3.0));
    assert!(
        session.compile(&source("itself.ppl"), None).is_err_and(|fault| fault.message.contains("files are loaded"))
    );
}

#[test]
fn long_programs_overflow_nothing() {
    let long = |head: &str, repeated: &str, end: &str| format!("{head}{}{end}", repeated.repeat(5000));
    assert_eq!(certain(&session(), &long("(let [x (sample (bernoulli 1))] (cond", " (= x 0) 0", " :else 7))")), "7");
    assert_eq!(certain(&session(), &long("(-> (sample (bernoulli 1))", " inc", ")")), "5001");
    assert_eq!(certain(&session(), &long("(def x 0)", "(def x (inc x))", "(defquery q [] x)")), "5000");
    let with_atom = long("(def c (atom 0)) (def x 0)", "(def x (inc x))", "(swap! c inc) (defquery q [] (+ x @c))");
    assert_eq!(certain(&session(), &with_atom), "5001");
}

#[test]
fn a_worksheet_with_plots_macros_and_a_redefined_query() {
    let options = Options { backend: Backend::Importance, samples: Some(400_000), ..Options::default() };
    let answer = worksheet("gaussian.clj", None, options);
    let mu = labelled(&answer, ":mu");
    assert!((mu.mean.unwrap() - 7.25).abs() < 4.0 * mu.mcse.unwrap());
}

#[test]
fn a_worksheet_with_matrices_and_its_own_distribution() {
    let filtered = [1, 1].iter().fold(0.5, |before: f64, _| {
        let prior = 0.1 + 0.7 * before;
        0.8 * prior / (0.8 * prior + 0.2 * (1.0 - prior))
    });
    let answer = worksheet("chain.clj", None, Options::default());
    assert!((labelled(&answer, "result").mean.unwrap() - filtered).abs() < 1e-12);
}

#[test]
fn a_worksheet_that_makes_up_its_data() {
    let answer = worksheet("made-up.clj", Some("which-coin"), Options { seed: 3, ..Options::default() });
    let heads = labelled(&answer, ":heads");
    assert_eq!(heads.sd, Some(0.0));
    let odds = (7.0f64 / 3.0).powf(2.0 * heads.mean.unwrap() - 40.0);
    assert!((labelled(&answer, "result").mean.unwrap() - odds / (1.0 + odds)).abs() < 1e-9);
}
