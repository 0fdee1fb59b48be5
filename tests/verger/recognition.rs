//! What recognising activities takes: durations, rules in PDDL, and scores against true labels.

use serde_json::json;
use verger::Source;
use verger::data::{Data, Format};

use crate::command_line::{Folder, assert_near};
use crate::distributions::{assert_near as assert_value, evaluated};
use crate::support::root;

#[test]
fn a_hazard_is_the_chance_of_ending_given_that_it_has_lasted() {
    assert_value("(hazard (exponential 0.5) 2000)", -f64::exp_m1(-0.5), 1e-12);
    assert_value("(hazard (exponential 0.5) 3 3.25)", -f64::exp_m1(-0.125), 1e-12);
    assert_value("(hazard (categorical {1 0.2, 2 0.3, 3 0.5}) 2)", 0.3 / 0.8, 1e-12);
    assert_eq!(evaluated("(map #(hazard (uniform-continuous 2 4) %) [1 2 4 5])"), "(0.0 0.0 1.0 1.0)");
    // Ending by the hazard at each step gives the duration's own distribution, rounded up.
    let lasting = "(defquery q [] (loop [age 1] (if (sample (flip (hazard (uniform-continuous 0.5 3) age))) age (recur (inc age)))))";
    assert_near(&Folder::with(lasting).json("run model.ppl")["predictions"][0]["mean"], 0.2 + 0.8 + 1.2, 1e-12);
}

fn pddl(text: &str) -> Result<String, String> {
    let data = Data::parse(&Source::new("rules.pddl", text), Format::Pddl);
    data.map(|data| data.value().to_string()).map_err(|fault| fault.render(false))
}

#[test]
fn pddl_reads_in_any_case_and_its_faults_have_places() {
    let read =
        pddl("; \"a comment (\r\n(DEFINE (Domain d);x\r\n (:Action GO :parameters (?a -Place) (= (cost) -1.5) nil 3))");
    assert_eq!(read.unwrap(), "(define (domain d) (:action go :parameters (?a - place) (= (cost) -1.5) nil 3))");
    for (text, mention) in [
        ("(define\n (domain d)", "never closed"),
        ("(define)\n)", "rules.pddl:2"),
        ("(define)\n(define)", "a file each"),
        ("define", "starts with"),
        ("; nothing", "is empty"),
        (&"(".repeat(100_000), "too deeply"),
    ] {
        assert!(pddl(text).unwrap_err().contains(mention), "{:?}", pddl(text));
    }
}

#[test]
fn strips_grounds_subtypes_and_static_facts() {
    let folder = Folder::with(&std::fs::read_to_string(root().join("programs/strips.ppl")).unwrap());
    folder.write(
        "domain.pddl",
        "(define (domain d) (:types van bike - vehicle town)
           (:action drive :parameters (?v - vehicle ?a ?b - town)
             :precondition (and (at ?v ?a) (road ?a ?b) (not (closed ?b))) :effect (and (not (at ?v ?a)) (at ?v ?b))))",
    );
    folder.write(
        "problem.pddl",
        "(define (problem p) (:objects v - van k - bike a b c - town)
           (:init (at v a) (at k b) (road a b) (road b a) (road a c) (closed c)) (:goal (and (at v b))))",
    );
    let ask = |form: &str| {
        folder.output(&format!("eval --file model.ppl {form} --data domain=domain.pddl --data problem=problem.pddl"))
    };
    assert_eq!(ask("(count,actions)"), "4\n");
    assert_eq!(ask("(map,:name,(applicable,start))"), "([:drive v a b] [:drive k b a])\n");
    assert_eq!(ask("(map,#(holds?,goal,(successor,start,%)),(applicable,start))"), "(true false)\n");
}

/// Each step is independent, and believes its reading four times in five.
const GUESSER: &str = "(defquery q [rows]
                         (doseq [row rows]
                           (let [doing (sample (uniform-choice [:sleep :wash-up]))]
                             (observe (flip (if (= doing :sleep) 0.2 0.8)) (:moved row))
                             (predict :doing doing))))";

#[test]
fn a_labelled_column_gives_the_accuracy_and_the_confusion_matrix() {
    let folder = Folder::with(GUESSER);
    let rows = "Time,moved,Activity\n07:00,false,Sleep\n07:01,true,Sleep\n07:02,true,Wash up\n07:03,true,\n07:04,true,Wash up\n";
    folder.write("rows.csv", rows);
    let line = "run model.ppl --data rows=rows.csv --truth doing=Activity";
    let accuracy = &folder.json(line)["accuracy"][0];
    assert_eq!(accuracy["classes"], json!([":sleep", ":wash-up"]));
    assert_eq!(accuracy["confusion"], json!([[1, 1], [0, 2]]));
    assert!(accuracy["label"] == ":doing" && accuracy["steps"] == 4 && accuracy["share"] == 0.75);
    assert_near(&accuracy["log_loss"], -(3.0 * 0.8_f64.ln() + 0.2_f64.ln()) / 4.0, 1e-12);
    assert!(folder.output(&format!("{line} --report page.html")).contains("75.0% right of 4 labelled steps"));
    let page = folder.read("page.html");
    assert!(page.contains("07:02") && page.contains("class=\"wide\"") && page.contains("75.0% right"), "{page}");

    folder.refuses("run model.ppl --data rows=rows.csv --truth task", 1, "has a column `task`");
    for (flag, mention) in [("activity", "LABEL=activity"), ("doing=time", "none of the true labels")] {
        let outcome = folder.run(&format!("run model.ppl --data rows=rows.csv --truth {flag}"));
        assert!(outcome.status == Some(1) && outcome.stderr.contains(mention), "{outcome:?}");
        assert!(outcome.stdout.contains(":doing"), "the answer is not lost");
    }
}
