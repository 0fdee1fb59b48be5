//! What an answer says beside its predictions, and what a fault holds beside its message.

use std::process::Command;

use verger::{Backend, Datum, Fault, Options, Session, Shortcut, Source, Warning, Wording};

use crate::support::{VERGER, finish, verger};

/// No run from the prior comes near the evidence.
const HARD: &str = "(defquery hard [] (let [x (sample (normal 0 1))] (observe (normal (* x x) 0.01) 25) x))";
const DOOR: &str = "(defquery door []
                      (let [open (sample (flip 0.5))] (predict :open open) (observe (flip (if open 0.9 0.1)) true)))";

#[test]
fn each_reader_is_told_of_the_options_that_it_can_set() {
    let options = Options { backend: Backend::Importance, samples: Some(500), ..Options::default() };
    let model = Session::new(options.clone()).compile(&Source::new("hard.ppl", HARD), None).unwrap();
    let answer = model.infer(&options, &()).unwrap();
    let [warning @ Warning::RunsCollapsed { runs: 500, .. }] = &answer.warnings[..] else { panic!("{answer:?}") };
    for (sentence, advice) in [
        (Wording::CommandLine.sentence(warning), "Try --backend smc or mh, or more --samples"),
        (Wording::Program.sentence(warning), "Try :backend :smc or :mh, or more :samples"),
        (Wording::Doquery.sentence(warning), "Try :smc or :mh, or more draws"),
        (warning.to_string(), "Try Backend::Smc or Backend::Mh, or more Options::samples"),
    ] {
        assert!(sentence.ends_with(advice), "{sentence}");
    }
    let json = serde_json::to_value(&answer).unwrap();
    assert!(json["warnings"][0].as_str().unwrap().ends_with("--samples"), "{json}");
}

#[test]
fn a_label_that_looks_like_a_flag_is_quoted_as_it_is() {
    let program = "(defquery stuck [] (predict :a--b (sample (flip 1.0))))
                   (:exact (infer stuck [] {:backend :mh :samples 400}))";
    let outcome = verger(&["eval", program, "--seed", "1"]);
    assert!(outcome.stderr.contains("`:a--b` never changed"), "{outcome:?}");
}

#[test]
fn learning_names_keys_in_a_program_and_flags_on_the_command_line() {
    let program = "(defn agent [] (feature :pay (decide :table [0 1])))
                   (def demonstrations [[[:table 1]] [[:table 0]]])";
    let outcome = verger(&["eval", &format!("{program} (learn-weights agent demonstrations {{:init {{:typo 1}}}})")]);
    assert!(outcome.stderr.contains("warning: :init names :typo"), "{outcome:?}");

    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("agent.ppl");
    std::fs::write(&file, program).unwrap();
    let outcome = verger(&["learn", file.to_str().unwrap(), "--init", "{:typo 1}"]);
    assert!(outcome.stdout.contains("warning: --init names :typo"), "{outcome:?}");
}

#[test]
fn the_json_lists_the_shortcuts_that_did_work() {
    let shortcuts = |flags: &[&str]| {
        let run =
            ["run", "programs/bias.ppl", "--backend", "mh", "--samples", "400", "--seed", "1", "--format", "json"];
        let answer: serde_json::Value = serde_json::from_str(&verger(&[&run, flags].concat()).stdout).unwrap();
        answer["shortcuts"].as_array().unwrap().clone()
    };
    assert!(shortcuts(&[]).contains(&"tape".into()));
    assert!(!shortcuts(&["--disable", "tape"]).contains(&"tape".into()));
    assert!(shortcuts(&["--disable", &Shortcut::ALL.map(|named| named.0).join(",")]).is_empty());
}

#[test]
fn help_errors_and_the_manual_name_every_shortcut() {
    let help = verger(&["run", "--help"]).stdout;
    let error = verger(&["run", "programs/bias.ppl", "--disable", "everything"]).stderr;
    for (name, _) in Shortcut::ALL {
        assert!(help.contains(name) && error.contains(name), "{name}: {help}{error}");
        assert!(include_str!("../../docs/architecture.md").contains(&format!("\n| `{name}` |")), "{name}");
    }
}

#[test]
fn filtering_with_draws_is_refused_everywhere() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("door.ppl"), DOOR).unwrap();
    let run = |arguments: &[&str], input: &str| {
        let mut command = Command::new(VERGER);
        finish(command.args(arguments).current_dir(&folder).env("XDG_STATE_HOME", folder.path()), input)
    };
    let refusals = [
        run(&["run", "door.ppl", "--filtering", "--draws", "draws.csv"], ""),
        run(&["repl"], &format!("{DOOR}\n:run --filtering --draws draws.csv\n")),
        run(&["repl", "--filtering"], &format!("{DOOR}\n:run --draws draws.csv\n")),
    ];
    assert_eq!(refusals[0].status, Some(2));
    for refusal in refusals {
        assert!(refusal.stderr.contains("--filtering") && refusal.stderr.contains("--draws"), "{refusal:?}");
    }
    assert!(!folder.path().join("draws.csv").exists());

    for algorithm in [":importance", ":smc", ":lmh"] {
        let refusal = run(&["eval", &format!("{DOOR} (first (doquery {algorithm} door [] :filtering true))")], "");
        assert!(refusal.status == Some(1) && refusal.stderr.contains("but :filtering"), "{refusal:?}");
    }
}

#[test]
fn a_fault_holds_the_value_that_was_wrong() {
    let fault = Session::new(Options::default()).eval(&Source::new("test", "(inc \"twelve\")")).unwrap_err();
    assert_eq!(fault.values, [Datum::from("twelve")]);
    assert!(fault.message.starts_with("`inc` needs a number"), "{fault}");
}

#[test]
fn a_message_of_the_users_is_never_taken_for_one_of_the_librarys() {
    let mut session = Session::new(Options::default());
    session.register("check", |(_,): (f64,)| Err::<f64, _>(Fault::new("needs more coffee")));
    assert_eq!(session.eval(&Source::new("test", "(mapv check [1])")).unwrap_err().message, "needs more coffee");
}

#[test]
fn a_misspelt_flag_in_the_repl_gets_the_nearest() {
    let folder = tempfile::tempdir().unwrap();
    let mut repl = Command::new(VERGER);
    let outcome = finish(repl.arg("repl").env("XDG_STATE_HOME", folder.path()), ":run --sampels 10\n");
    assert!(outcome.stderr.contains("did you mean --samples?"), "{outcome:?}");
}
