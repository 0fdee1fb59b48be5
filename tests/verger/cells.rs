//! A value from a file is checked where it is used, whatever way it took there.

use std::io::Cursor;
use std::path::Path;

use verger::data::{Data, Format, Rows};
use verger::{Answer, Backend, Fault, Options, Session, Shortcut, Source};

use crate::support::assert_none;

/// A session whose `rows` are `text`, read as a file with this name would be. The name `-` makes a stream.
fn with_rows(name: &str, text: &str) -> Session {
    let mut session = Session::new(Options::default());
    if name == "-" {
        session.bind_rows("rows", Rows::new(name, Cursor::new(text.to_owned())));
    } else {
        bind(&mut session, "rows", name, text);
    }
    session
}

fn bind(session: &mut Session, parameter: &str, name: &str, text: &str) {
    let data = Data::parse(&Source::new(name, text), Format::of(Path::new(name)).unwrap()).unwrap();
    session.bind_data(parameter, data).unwrap();
}

fn eval(name: &str, text: &str, program: &str) -> Result<String, Fault> {
    with_rows(name, text).eval(&Source::new("model.ppl", program)).map(|value| value.to_string())
}

fn run(session: Session, program: &str, options: Options) -> Result<Answer, Fault> {
    let options = Options { seed: 1, threads: Some(1), samples: Some(400), ..options };
    session.compile(&Source::new("model.ppl", program), None)?.infer(&options, &())
}

/// Checks that each program is refused with these words, at a place in it and at `place` in the data.
fn assert_refused(name: &str, text: &str, programs: &[&str], words: &str, place: &str) {
    let problem = |program: &&str| match eval(name, text, program) {
        Ok(value) => Some(format!("{name}: {program} gave {value}")),
        Err(fault) => {
            let is_in_program = fault.span.as_ref().is_some_and(|span| span.source().name() == "model.ppl");
            let is_in_data = fault.notes.iter().any(|note| note.1.to_string().starts_with(&format!("{name}:{place}")));
            (!(fault.message.contains(words) && is_in_program && is_in_data)).then(|| format!("{program}: {fault:?}"))
        }
    };
    assert_none(&programs.iter().filter_map(problem).collect::<Vec<_>>());
}

fn assert_values(name: &str, text: &str, cases: &[(&str, &str)]) {
    let problem = |&(program, wanted): &(&str, &str)| {
        let found = eval(name, text, program).unwrap_or_else(|fault| fault.to_string());
        (found != wanted).then(|| format!("{name}: {program} gave {found}, not {wanted}"))
    };
    assert_none(&cases.iter().filter_map(problem).collect::<Vec<_>>());
}

const TESTS_OF_WET: &[&str] = &[
    "(mapv (fn [r] (if (:wet r) :wet :dry)) rows)",
    "(vec (for [r rows] (if (and (:wet r) (:cold r)) :ice :no)))",
    "(vec (for [r rows] (when (some? (:wet r)) (if (:wet r) :wet :dry))))",
    "(mapv (fn [r] (let [wet (:wet r)] [wet (or wet :dry)])) rows)",
    "(mapv (fn [{:keys [wet]}] (not wet)) rows)",
    "(defn pick [test] (cond test 1 :else 2)) (mapv #(pick (get % (keyword \"wet\"))) rows)",
    "(count (filter :wet rows))",
    "(count (remove identity (mapv :wet rows)))",
    "(count (filter true? (map :wet rows)))",
    "(mapv boolean (map :wet rows))",
    "(mapv #(= true (:wet %)) rows)",
    "(every? first (map (juxt :wet :cold) rows))",
    "(mapv #(if (first (vals (select-keys % [:wet]))) 1 2) rows)",
    "(mapv (fn [[wet _]] (if wet 1 2)) (group-by :wet rows))",
    "(doseq [r rows] (store :wet (:wet r)) (condition (retrieve :wet)))",
];

#[test]
fn a_column_of_flags_is_no_test_however_it_gets_there() {
    let objects = [r#"{"wet":1,"cold":1}"#, r#"{"wet":0,"cold":1}"#, r#"{"wet":1,"cold":1}"#];
    for (name, text, place) in [
        ("and.csv", "wet,cold\n1,1\n0,1\n1,0\n", "3:1"),
        ("-", "wet,cold\n1,1\n0,1\n1,1\n", "3:1"),
        ("gap.tsv", "wet\tcold\n1.0\t1\n0.0\t1\n\t1\n", "3:1"),
        ("words.csv", "wet,cold\nYes,1\nNo,1\n", "3:1"),
        ("letters.csv", "wet,cold\nY,1\nN,1\nNA,1\n", "3:1"),
        ("wet.json", &format!("[{}]", objects.join(",")), "1:3"),
        ("wet.jsonl", &objects.join("\n"), "1:2"),
        ("texts.json", r#"[{"wet":"rain","cold":1},{"wet":"NA","cold":1}]"#, "1:3"),
        ("wet.edn", "[{:wet 1 :cold 1} {:wet 0 :cold 1}]", "1:3"),
    ] {
        assert_refused(name, text, TESTS_OF_WET, "for true or false", place);
    }
    assert_refused("list.json", "[1, 0]", &["(mapv #(if % 1 2) rows)"], "for true or false", "1:1");
    assert_refused("pairs.json", "[[7, 1], [9, 0]]", &["(mapv (fn [[_ y]] (not y)) rows)"], "true or false", "1:1");
    assert_refused("arrays.json", r#"{"y": [1, 0]}"#, &["(mapv not (:y rows))"], "for true or false", "1:2");
}

#[test]
fn every_backend_refuses_a_flag_as_a_test() {
    let trial = "(defquery trial [rows]
                   (let [rates [0.2 0.5 0.8], drug (sample (uniform-choice rates)), placebo (sample (uniform-choice rates))]
                     (doseq [{:keys [treated cured]} rows] (observe (flip (if treated drug placebo)) cured))
                     (predict :drug-better (> drug placebo))))";
    // Only a rare draw picks the row with the 0.
    let rare = "(defquery rare [rows]
                  (let [treated (nth (mapv :treated rows) (sample (bernoulli 0.05)))]
                    (observe (normal (if treated 1.0 0.0) 1) (sample (normal 0 1)))))";
    let text = format!("treated,cured\n{}", "1,true\n0,false\n".repeat(6));
    for backend in [Backend::Auto, Backend::Importance, Backend::Mh, Backend::Smc, Backend::Pgibbs] {
        for (program, disabled) in
            [(trial, vec![]), (trial, vec![Shortcut::Inlining]), (trial, vec![Shortcut::FastOps]), (rare, vec![])]
        {
            let outcome =
                run(with_rows("trial.csv", &text), program, Options { backend, disabled, ..Options::default() });
            let fault = outcome.err().unwrap_or_else(|| panic!("{backend}: {program}"));
            assert!(fault.message.contains(":treated in trial.csv for true or false"), "{backend}: {fault}");
        }
    }
}

#[test]
fn a_zero_is_a_number_like_any_other() {
    assert_values(
        "counts.csv",
        "id,flag,seen,dose\n0,1,3,2\n1,0,,0\n2,0,0,1\n",
        &[
            ("(mapv #(if (= 1 (:flag %)) :yes :no) rows)", "[:yes :no :no]"),
            ("(mapv #(case (:flag %) 0 :no 1 :yes) rows)", "[:yes :no :no]"),
            ("(mapv #({0 :no, 1 :yes} (:flag %)) rows)", "[:yes :no :no]"),
            ("(get (frequencies (concat [0] (map :flag rows))) 0)", "3"),
            ("(count (set (concat [0] (map :flag rows))))", "2"),
            ("(= (map :flag rows) [1 0 0])", "true"),
            ("(count (filter (set (map :flag rows)) [0 1 2]))", "2"),
            ("(mapv #(when-some [y (:flag %)] (inc y)) rows)", "[2 1 1]"),
            ("(count (filter :seen rows))", "2"),
            ("(mapv #(or (:seen %) -1) rows)", "[3 -1 0]"),
            ("(mapv #(when (:dose %) (inc (:dose %))) rows)", "[3 1 2]"),
            ("(loop [[y & more] (map :dose rows), n 0] (if y (recur more (+ n y)) n))", "3"),
        ],
    );
    let only_tested = ["(mapv #(if (:dose %) :some :none) rows)", "(count (filter :dose rows))"];
    assert_refused("doses.csv", "dose\n2\n0\n1\n", &only_tested, "for true or false", "3:1");
}

#[test]
fn whole_numbers_with_a_point_count_as_they_would_without() {
    let cases = [
        ("(mapv #(= 1 %) ys)", "[true false false]"),
        ("(mapv #(= 1.0 %) ys)", "[true false false]"),
        ("(mapv #(not= % 2) ys)", "[true true false]"),
        ("(mapv #(case % 0 :a 1 :b 2 :c) ys)", "[:b :a :c]"),
        ("(mapv #(contains? #{0 2} %) ys)", "[false true true]"),
        ("(mapv {0 :a, 1 :b, 2.0 :c} ys)", "[:b :a :c]"),
        ("(mapv (zipmap (range 99) (range 10 999)) ys)", "[11 10 12]"),
        ("(mapv #(get (frequencies ys) %) [0 1 2.0 3])", "[1 1 1 nil]"),
        ("(mapv (fn [y] [(nth [5 6 7] y) (get [5 6 7] y) ([5 6 7] y) (odd? y)]) (take 1 ys))", "[[6 6 6 true]]"),
        ("[(= ys [1 0 2]) (= [ys] [[1.0 0.0 2.0]])]", "[true true]"),
        ("(= (mapv #(observe* (poisson 2) %) ys) (mapv #(observe* (poisson 2) %) [1 0 2]))", "true"),
        ("(mapv #(round (* 8 (exp (observe* (categorical {0 1, 1 2, 2 5}) %)))) ys)", "[2 1 5]"),
    ];
    let programs = cases.map(|(body, _)| format!("(let [ys (vec (take 3 (keep :y rows)))] {body})"));
    let cases: Vec<_> = programs.iter().zip(cases).map(|(program, case)| (program.as_str(), case.1)).collect();
    for (name, text) in [
        ("gap.csv", "id,y\n1,1.0\n2,\n3,0.0\n4,2.0\n"),
        ("-", "id,y\n1,1.0\n2,\n3,0.0\n4,2.0\n"),
        ("whole.csv", "y\n1.0\n0.0\n2.0\n"),
        ("mixed.csv", "y\n1\n0.0\n2.0\n0.5\n"),
        ("gap.json", r#"[{"y":1.0},{"y":null},{"y":0.0},{"y":2.0}]"#),
        ("absent.jsonl", "{\"y\":1.0}\n{}\n{\"y\":0.0}\n{\"y\":2.0}"),
    ] {
        assert_values(name, text, &cases);
    }
    assert_values("gap.csv", "x,y\n1.0,1.0\n2.0,\n", &[("rows", "[{:x 1.0, :y 1} {:x 2.0, :y nil}]")]);
}

#[test]
fn the_ones_that_pandas_writes_give_the_right_posterior() {
    let program = "(defquery rate [rows]
                     (let [p (sample (uniform-choice [0.1 0.5 0.9]))]
                       (doseq [row rows] (when (some? (:smokes row)) (observe (flip p) (= 1 (:smokes row)))))
                       (predict :p p)))";
    let likelihood = |p: f64| p.powi(4) * (1.0 - p);
    let rates = [0.1, 0.5, 0.9];
    let wanted = rates.iter().map(|&p| p * likelihood(p)).sum::<f64>() / rates.map(likelihood).iter().sum::<f64>();
    for name in ["smokes.csv", "-"] {
        let session = with_rows(name, "id,smokes\n1,1.0\n2,1.0\n3,\n4,1.0\n5,0.0\n6,1.0\n");
        let answer = run(session, program, Options::default()).unwrap();
        assert!(answer.exact && (answer.predictions[0].mean.unwrap() - wanted).abs() < 1e-12, "{name}");
    }
}

#[test]
fn a_text_is_not_taken_for_a_keyword() {
    let programs = [
        "(mapv #(= :ON (:value %)) rows)",
        "(mapv #(case (:value %) :on 1 :off 2 3) rows)",
        "(mapv #(get {:ON 1} (:value %) 0) rows)",
        "(mapv #(contains? #{:ON} (:value %)) rows)",
        "(mapv #(get (assoc (zipmap (map keyword (map str (range 99))) (range)) :ON 1) (:value %)) rows)",
        "(:ON (group-by :value rows))",
        "(mapv #(observe* (uniform-choice [:ON :OFF]) (:value %)) rows)",
        "(mapv #(get % \"value\") rows)",
    ];
    for name in ["rows.csv", "-"] {
        assert_refused(name, "value\nON\n", &programs, "never equals the keyword", "1:1");
    }
    let fine = [("(mapv #(= :end (:value %)) rows)", "[false]"), ("(mapv #({\"ON\" 1} (:value %)) rows)", "[1]")];
    assert_values("rows.csv", "value\nON\n", &fine);

    let mut session = with_rows("rows.csv", "value\nON\n");
    bind(&mut session, "emit", "emit.json", r#"{"ON": 0.7, "OFF": 0.3}"#);
    let program =
        |value| format!("(defquery q [emit rows] (doseq [row rows] (observe (categorical emit) {value})) true)");
    let fault = run(session.clone(), &program("(:value row)"), Options::default()).unwrap_err();
    assert_eq!(fault.message, "the string \"ON\" never equals the keyword :ON");
    let answer = run(session, &program("(keyword (:value row))"), Options::default()).unwrap();
    assert!((answer.log_evidence.unwrap() - 0.7_f64.ln()).abs() < 1e-12);
}

#[test]
fn a_key_that_no_row_has_is_refused() {
    let text = "rain_fall,wet,Height (cm)\n1,true,2\n";
    let programs = [
        "(mapv #(if (:wett %) 1 0) rows)",
        "(mapv #(get % :wett) rows)",
        "(mapv (fn [{:keys [wett]}] [wett]) rows)",
        "(mapv :wett rows)",
        "(vec (map :wett rows))",
        "(defn column [k] (mapv #(get % k) rows)) (column (keyword \"wett\"))",
        "(mapv #(% :wett) rows)",
        "(get-in (vec rows) [0 :wett])",
        "(mapv #(:wett (dissoc (merge (assoc % :a 1) {:b 1, :c 2, :d 3}) :wet)) rows)",
    ];
    for name in ["rows.csv", "-"] {
        assert_refused(name, text, &programs, "has the key :wett", "1:1");
    }
    for (key, near) in [("wett", "wet"), ("rain-fall", "rain_fall"), ("height", "height-cm")] {
        let fault = eval("rows.csv", text, &format!("(map :{key} rows)")).unwrap_err();
        assert_eq!(fault.help, Some(format!("did you mean :{near}?")));
    }
    assert_values(
        "rows.csv",
        text,
        &[
            ("(map #(get % :late false) rows)", "(false)"),
            ("(map (fn [{:keys [late] :or {late 0}}] late) rows)", "(0)"),
            ("(map #(contains? % :late) rows)", "(false)"),
            ("(map #(:n (update % :n (fnil inc 0))) rows)", "(1)"),
            ("(map #(:a (update-in (assoc-in % [:a :b] 1) [:a :c] not)) rows)", "({:b 1, :c true})"),
        ],
    );
    let settings = r#"{"alpha": 1, "runs": [{"late": true}, {}]}"#;
    let programs = ["(:alpah rows)", "(get rows :alpah)", "(let [{:keys [alpah]} rows] [alpah])"];
    assert_refused("settings.json", settings, &programs, "has the key :alpah", "1:1");
    let fine = [("(map :late (:runs rows))", "(true nil)"), ("(map #(get rows %) [:alpha :beta])", "(1 nil)")];
    assert_values("settings.json", settings, &fine);
}

#[test]
fn a_stray_cell_stops_the_programs_that_use_it() {
    let text = "id,y,wet,flag\n1,0.5,true,1\n2,1.5,false,1\n3,2.O,ture,TRUE\n";
    for name in ["rows.csv", "-"] {
        let sums =
            ["(reduce + (map :y rows))", "(mapv #(= 2 (:y %)) rows)", "(mapv #(observe* (normal 0 1) (:y %)) rows)"];
        assert_refused(name, text, &sums, "the column :y holds numbers, but this is 2.O", "4:3");
        let tests = ["(mapv #(if (:wet %) 1 0) rows)", "(mapv #({true 1, false 0} (:wet %)) rows)"];
        assert_refused(name, text, &tests, "the column :wet holds true or false, but this is ture", "4:7");
        assert_refused(name, text, &["(mapv #(= 1 (:flag %)) rows)"], "holds numbers, but this is TRUE", "4:12");
        assert!(eval(name, text, "(mapv :y rows)").unwrap_err().message.ends_with("but this is 2.O"));
        assert_values(name, text, &[("(count rows)", "3"), ("(filterv number? (map :y rows))", "[0.5 1.5]")]);
    }
    let text = r#"[{"y": 1}, {"y": 2}, {"y": "3"}]"#;
    assert_refused(
        "rows.json",
        text,
        &["(apply max (map :y rows))"],
        r#"the key :y holds numbers, but this is "3""#,
        "1:28",
    );
}

#[test]
fn a_number_that_could_be_two_is_refused() {
    let programs = ["(map :y rows)", "(map #(get % :y 0) rows)", "(map vals rows)", "(filter number? (map :y rows))"];
    for (text, number, place) in [("a;y\n0,5;987\n1,5;1.234\n", "1.234", "3:5"), ("a\ty\n1\t1,234\n", "1,234", "2:3")] {
        let words = format!("{number} could be the decimal 1.234 or the whole number 1234");
        assert_refused("rows.csv", text, &programs, &words, place);
        assert_eq!(eval("rows.csv", text, "rows").unwrap_err().message, words);
        assert_values("rows.csv", text, &[("(every? #(pos? (:a %)) rows)", "true")]);
    }
}
