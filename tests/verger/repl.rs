//! The REPL, on a pipe and through a pseudo-terminal.

use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use verger::{Datum, Options, Session, Source, Workbench};

use crate::support::{Outcome, VERGER, finish};

/// A REPL that works, and keeps its history, in `folder`.
fn repl(folder: &Path) -> Command {
    let mut command = Command::new(VERGER);
    command.args(["repl", "--seed", "1"]).current_dir(folder);
    command
        .env("HOME", folder)
        .env("XDG_STATE_HOME", folder)
        .env("TERM", "xterm")
        .env("COLUMNS", "100")
        .env("NO_COLOR", "1");
    command
}

fn piped(input: &str) -> Outcome {
    finish(&mut repl(tempfile::tempdir().unwrap().path()), input)
}

/// The JSON that `:run` printed last.
fn last_answer(outcome: &Outcome) -> serde_json::Value {
    let start =
        outcome.stdout.rfind("{\"backend\"").or(outcome.stdout.rfind("{\n")).unwrap_or_else(|| panic!("{outcome:?}"));
    serde_json::from_str(&outcome.stdout[start..]).unwrap()
}

/// The mean of the first prediction, once `input` has been entered.
fn mean_after(input: &str) -> f64 {
    last_answer(&piped(&format!("{input}\n:run --format json\n")))["predictions"][0]["mean"].as_f64().unwrap()
}

const RAIN: &str = "(assume rain (sample (flip 0.2)))\n(observe (flip (if rain 0.9 0.1)) true)\n(predict rain)\n";

#[test]
fn an_agent_is_explored_again_only_if_a_definition_has_changed() {
    let outcome = piped(
        "(def prize 2)
         (defn agent [] (println :explored) (feature :gain (* prize (decide :start [0 1]))))
         (def first-policy (soft-policy agent {:gain 1} {:backup :optimal}))
         (def unrelated 5)
         (def second-policy (soft-policy agent {:gain 3} {:backup :optimal}))
         (soft-value second-policy)
         (def prize 4)
         (soft-value (soft-policy agent {:gain 3} {:backup :optimal}))",
    );
    assert_eq!((&*outcome.stdout, &*outcome.stderr), ("6.0\n12.0\n", ":explored\n:explored\n"));
}

#[test]
fn a_pipe_gets_whole_values_alone() {
    let outcome = piped("(def a 2)\n(+ a\n ; (\n 1) \")\"\n:key\n[*1 *3]\n(count (range 100))\n(range 40)");
    let numbers: Vec<_> = (0..40).map(|number| number.to_string()).collect();
    assert_eq!(outcome.stdout, format!("3\n\")\"\n:key\n[:key 3]\n100\n({})\n", numbers.join(" ")));
    assert_eq!((outcome.status, &*outcome.stderr), (Some(0), ""));
}

#[test]
fn a_pipe_goes_on_after_a_fault_and_ends_with_status_one() {
    let outcome = piped("1\n(nromal 0 1) 2\n(a]\n:bakend smc\n3\n(+ 1");
    assert_eq!((outcome.status, &*outcome.stdout), (Some(1), "1\n2\n3\n"));
    for mention in ["<stdin>:2:2", "`normal`", "<stdin>:3:3", ":backend", "<stdin>:6:1"] {
        assert!(outcome.stderr.contains(mention), "{mention} is not in {}", outcome.stderr);
    }
}

#[test]
fn a_new_definition_replaces_the_old_under_the_same_evidence() {
    let posterior = |prior: f64| 0.9 * prior / (0.9 * prior + 0.1 * (1.0 - prior));
    for (more, expected) in [
        ("", posterior(0.2)),
        ("(def p 0.6) (assume rain (sample (flip p)))", posterior(0.6)),
        ("(def p 0.6) (assume rain (sample (flip p))) (def p 0.5)", posterior(0.5)),
        ("(assume rain (sample (flip 0.6)))\n:undo", posterior(0.2)),
        (":forget 2", 0.2),
        (":forget rain", posterior(0.2)),
        ("(condition (and rain (not rain)))", posterior(0.2)),
        ("(observe (normal 0 -1) (if rain 1 0))", posterior(0.2)),
    ] {
        assert!((mean_after(&format!("{RAIN}{more}")) - expected).abs() < 1e-12, "{more}");
    }
    assert_eq!(piped("(def a 1) (def b a) (def a (inc a)) (def a (inc a)) [a b]").stdout, "[3 1]\n");
}

#[test]
fn what_a_query_or_an_agent_draws_is_no_part_of_the_model() {
    let outcome = piped(
        "(defn gambler [odds] (condition (sample (flip odds))) (feature :won (decide :table [0 1])))
         (def agent (partial gambler 0.5))
         (def policy (soft-policy agent {:won 0}))
         (== (soft-value policy) (log 2))
         (:result (first (doquery :importance (query [] (observe (flip 1) true) 7) nil)))
         (def when 1)\n:undo\n(when true 8)\n:list",
    );
    assert!(outcome.stdout.starts_with("true\n7\n8\n"), "{outcome:?}");
    assert!(!outcome.stdout.contains("random") && !outcome.stdout.contains("observation"), "{outcome:?}");
}

#[test]
fn a_saved_model_is_answered_alike() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("ys.csv"), "y\n1.5\n2.5\n").unwrap();
    let input = "(rand)\n(def noise (+ 1 *1))\n(def made-up (repeatedly 3 #(sample* (normal 1 1))))\n:data rows ys.csv\n\
                 (defquery spare [] 1)\n(let [top 4] (assume mu (sample (uniform-discrete 0 top))))\n\
                 (doseq [y (concat made-up (map :y rows))] (observe (normal mu noise) y))\n(predict mu)\n\
                 (assume late (sample (flip 0.5)))\n:save model.ppl\n:run --format json\n";
    let outcome = finish(&mut repl(folder.path()), input);
    assert_eq!(outcome.status, Some(0), "{outcome:?}");
    let rerun = finish(
        Command::new(VERGER).args(["run", "model.ppl", "--seed", "2", "--format", "json"]).current_dir(folder.path()),
        "",
    );
    assert_eq!(last_answer(&rerun)["predictions"], last_answer(&outcome)["predictions"]);
    let again = finish(&mut repl(folder.path()), ":save model.ppl\n");
    assert!(again.status == Some(1) && again.stderr.contains("--force"));
}

#[test]
fn reloading_a_file_does_not_repeat_its_evidence() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("rain.ppl"), RAIN).unwrap();
    let outcome = finish(
        &mut repl(folder.path()),
        ":load rain.ppl\n(observe (flip (if rain 0.5 0.25)) true)\n:reload\n:load ./rain.ppl\n:run -f json\n",
    );
    assert!((last_answer(&outcome)["predictions"][0]["mean"].as_f64().unwrap() - 0.09 / 0.11).abs() < 1e-12);
}

#[test]
fn a_query_runs_with_the_settings_and_its_own_flags() {
    let outcome = piped(
        "(def n 1) (def twice (* 2 n)) (defquery q [k] (+ k twice))\n:backend smc\n:set --particles 7\n:run q --arg k=(+ 1 2) --arg n=5 -f json\n",
    );
    let answer = last_answer(&outcome);
    assert_eq!((answer["backend"].as_str(), answer["predictions"][0]["mean"].as_f64()), (Some("smc"), Some(13.0)));
}

#[test]
fn plots_draw_any_data_and_refuse_the_rest() {
    let outcome = piped(
        "(require '[gorilla-plot.core :as plot])\n(plot/histogram [0.1 0.2 0.25 0.9 ##NaN] :bins 4 :normalize :probability)\n\
         (bar-chart [\"a\" \"b\"] [1 -2])\n(list-plot [[1e9 1] [2e9 4]] :joined true)\n(list-plot [7])\n(plot/plot sin [0 6])\n\
         (histogram [])\n(list-plot [:a])\n",
    );
    for mention in ["0.2 to 0.4  2", "1 not finite", "b  -2", "4.00 │", "2.00e9"] {
        assert!(outcome.stdout.contains(mention), "{mention} is not in\n{}", outcome.stdout);
    }
    assert_eq!(outcome.stderr.matches("error:").count(), 2, "{}", outcome.stderr);
}

#[test]
fn a_run_of_observations_is_tried_once_and_an_impossible_one_is_still_refused() {
    let rolls = "(observe (uniform-discrete 0 sides) 1)\n".repeat(20);
    let input = format!(
        "(assume sides (sample (uniform-discrete 1 5)))\n{rolls}(condition (> sides 2))\n(condition (< sides 3))\n{rolls}\
         :undo\n(predict (= sides 4))\n:run -f json\n"
    );
    let outcome = piped(&input);
    assert!(outcome.stderr.contains("<stdin>:23:1") && outcome.stderr.matches("refused").count() == 1, "{outcome:?}");
    let (found, odds) = (last_answer(&outcome)["predictions"][0]["mean"].as_f64().unwrap(), 0.75f64.powi(39));
    assert!((found / (odds / (1.0 + odds)) - 1.0).abs() < 1e-9, "{found}");

    // Each trial calls the host, so the calls count the trials.
    let calls = Arc::new(AtomicUsize::new(0));
    let (mut session, counter) = (Session::new(Options::default()), calls.clone());
    session.register_raw("counted", move |_| Ok(Datum::Int(counter.fetch_add(1, Ordering::Relaxed) as i64)));
    let mut bench = Workbench::new(session);
    let entries =
        bench.read(&Source::new("rolls", format!("(assume sides (+ (sample (dirac 4)) (counted)))\n{rolls}"))).unwrap();
    assert_eq!(bench.enter_together(&entries).unwrap().len(), 21);
    assert_eq!(calls.load(Ordering::Relaxed), 1);
}

#[test]
fn a_name_of_the_librarys_can_be_taken_after_it_was_used() {
    let model = "(assume bit (sample (bernoulli 0.25)))\n(predict bit)\n(assume bernoulli (sample (flip 0.5)))";
    assert_eq!(mean_after(&format!("{model}\n(assume bernoulli (sample (flip 0.1)))\n(condition bernoulli)")), 0.25);
    let outcome = piped(&format!("{model}\n(assume bernoulli (sample (flip 0.1)))"));
    assert_eq!(outcome.status, Some(0), "{outcome:?}");
}

#[test]
fn refreshing_follows_a_new_definition_and_repeats_no_accumulation() {
    let outcome = piped(
        "(def n 2) (def xs (range n)) (def total (count xs)) (def log []) (def log (conj log n))\n5\n(def held (+ n *1))\n\
         (def n 3) [total log held]\n:refresh\n[total log held]\n\
         (def a 1) (def b (inc a)) (def a (inc b))\n:refresh\n[a b]",
    );
    assert_eq!(outcome.stdout, "5\n[2 [2] 7]\n[3 [2] 7]\n[3 2]\n", "{outcome:?}");
}

#[test]
fn a_refusal_to_forget_gives_the_command_that_works() {
    let model = format!("{RAIN}(def other 1)\n(assume wet (not rain))\n");
    assert!(piped(&format!("{model}:forget rain")).stderr.contains("`:forget 1-3 5`"));
    let outcome = piped(&format!("{model}:forget 1-3 5\n:list"));
    assert!(outcome.status == Some(0) && outcome.stdout.ends_with("\n  1  fixed  (def other 1)\n"), "{outcome:?}");
}

#[test]
fn a_data_file_is_forgotten_with_its_line() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("ys.csv"), "height\n1.5\n").unwrap();
    let blames_file = |between: &str| {
        let input = format!(":data rows ys.csv\n{between}\n(def m (zipmap [] []))\n(def h (inc (:weight m)))");
        finish(&mut repl(folder.path()), &input).stderr.contains("ys.csv")
    };
    assert_eq!(["", ":forget rows", ":clear\n:undo"].map(blames_file), [true, false, true]);
}

#[test]
fn questions_have_every_output_of_the_command_line_and_spare_the_inputs() {
    let folder = tempfile::tempdir().unwrap();
    let read = |name: &str| std::fs::read_to_string(folder.path().join(name)).unwrap();
    std::fs::write(folder.path().join("ys.csv"), "y\n1\n").unwrap();
    let input = format!(
        "{RAIN}:data rows ys.csv\n:run --draws ys.csv\n:run --samples 7 --draws draws.csv --report run.html\n\
         :backend smc\n:compare --backends smc --sizes 50 --repeats 1 --report compare.html -f json\n"
    );
    let outcome = finish(&mut repl(folder.path()), &input);
    assert_eq!((read("ys.csv").as_str(), read("draws.csv").lines().count()), ("y\n1\n", 8), "{outcome:?}");
    assert!(["run.html", "compare.html"].iter().all(|page| read(page).contains("(predict rain)")));
    let json = &outcome.stdout[outcome.stdout.find('{').unwrap()..];
    let comparison: serde_json::Value = serde_json::from_str(json).unwrap();
    assert!(comparison["rows"][0]["size"] == 50 && comparison["reference"]["exact"] == true, "{comparison}");
}

#[test]
fn slips_are_explained() {
    for (input, mention) in [
        ("*2", "no value yet"),
        ("(observe (flip 0.5) 1)", "`bernoulli` gives 1 or 0"),
        ("(observe (bernoulli 0.5) true)", "`flip` gives true or false"),
        ("(assume x (sample (flip 0.5)))\n(histogram [x])", "alone to see its posterior"),
        ("(bar-chart (flip 0.5))", "(probabilities d)"),
        ("(defn f [] 1) (assume x (sample (flip (f)))) (defn f [y] y)", "refused"),
        ("(defquery q [n] (sample (poisson n)))\n(q 3)", "`infer` or `doquery`"),
        (":load rows.csv", ":data NAME rows.csv"),
        (":save", "write :save FILE"),
        (":time :time 1", "itself"),
    ] {
        let outcome = piped(input);
        assert!(outcome.status == Some(1) && outcome.stderr.contains(mention), "{input}: {outcome:?}");
    }
}

#[cfg(unix)]
mod terminal {
    use rexpect::session::{Options, PtySession, spawn_with_options};

    use super::*;

    struct Terminal(PtySession);

    impl Terminal {
        fn open(command: Command) -> Terminal {
            let options = Options::new().timeout_ms(Some(60_000)).strip_ansi_escape_codes(true);
            let mut terminal = Terminal(spawn_with_options(command, options).unwrap());
            terminal.sees("=> ");
            terminal
        }

        fn types(&mut self, keys: &str) -> &mut Terminal {
            self.0.send(keys).and_then(|_| self.0.flush()).unwrap();
            self
        }

        fn sees(&mut self, text: &str) -> &mut Terminal {
            self.0.exp_string(text).unwrap();
            self
        }

        /// Types `keys`, and waits for `reply` and the next prompt.
        fn asks(&mut self, keys: &str, reply: &str) -> &mut Terminal {
            self.types(keys).sees(reply).sees("=> ")
        }

        fn leaves(&mut self) {
            self.types("\x04").0.exp_eof().unwrap();
        }
    }

    #[test]
    fn the_manual_shows_what_happens() {
        let (folder, manual) = (tempfile::tempdir().unwrap(), include_str!("../../docs/repl.md"));
        let mut terminal = Terminal::open(repl(folder.path()));
        for exchange in crate::docs::blocks(manual, "repl")[0].chunk_by(|_, next| !next.1.starts_with("=> ")) {
            terminal.types(&exchange[0].1["=> ".len()..]).types("\r");
            let shown = exchange[1..].iter().flat_map(|line| line.1.split("[..]"));
            // The terminal is read a byte at a time, so only plain letters can be compared.
            for text in shown.flat_map(|text| text.split(|letter: char| !letter.is_ascii())) {
                terminal.sees(text);
            }
            terminal.sees("=> ");
        }
        terminal.leaves();
    }

    #[test]
    fn an_open_form_continues_and_a_paste_is_taken_whole() {
        let folder = tempfile::tempdir().unwrap();
        Terminal::open(repl(folder.path()))
            .asks("(str \"(\" ; )\r\\( (* 111\r3))\r", "\"((333\"")
            .asks("\x1b[200~(def a\n  20)\n:seed 5\n(* a a)\x1b[201~\r", "400")
            .asks("(def b 3)\r(* b 1111)\r", "3333")
            .leaves();
    }

    #[test]
    fn names_complete_and_calls_are_hinted() {
        let folder = tempfile::tempdir().unwrap();
        let mut command = repl(folder.path());
        command.env_remove("NO_COLOR");
        Terminal::open(command)
            .asks("(def temperature 21)\r", "is fixed: 21")
            .asks("(frequen\t [temper\t])\r", "{21 1}")
            .asks(":backe\t pgi\t\r", "--backend pgibbs")
            .types("(normal ")
            .sees("(normal mean sd)")
            .asks("0 1)\r", "\n")
            .leaves();
    }

    #[test]
    fn ctrl_c_stops_the_work_and_faults_are_survived() {
        let folder = tempfile::tempdir().unwrap();
        let mut command = repl(folder.path());
        command.args(["--max-steps", "1e18"]);
        Terminal::open(command)
            .asks("(def kept 1234)\r", "is fixed")
            .types("(do (println (str \"run\" \"ning\")) (loop [] (recur)))\r")
            .sees("running")
            .asks("\x03", "interrupted")
            .asks("(/ kept 0)\r", "error:")
            .types("(half a form")
            .asks("\x03", "\n")
            .asks("(iterate inc kept)\r", "1262 1263")
            .leaves();
    }

    #[test]
    fn ctrl_c_keeps_what_a_first_load_has_done_and_undoes_a_reload() {
        let folder = tempfile::tempdir().unwrap();
        let write = |early| {
            let text = format!("(def early {early})\n(def slow (do (println \"running\") (loop [] (recur))))\n");
            std::fs::write(folder.path().join("slow.ppl"), text).unwrap();
        };
        let mut command = repl(folder.path());
        command.args(["--max-steps", "1e18"]);
        let mut terminal = Terminal::open(command);
        write(1111);
        terminal.types(":load slow.ppl\r").sees("running").asks("\x03", "before line 2").asks("(* 2 early)\r", "2222");
        write(5);
        terminal.types(":reload\r").sees("running").asks("\x03", "as it was").asks("(* 3 early)\r", "3333").leaves();
    }

    #[test]
    fn a_person_is_told_what_a_form_did_not_do() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("ys.csv"), "altitude\n1234\n").unwrap();
        Terminal::open(repl(folder.path()))
            .asks("(def n 2) (def twice (* 2 n)) (def n 3)\r", "the old `n`: twice")
            .asks("(assume gamma (sample (normal 0 1)))\r", "hides the library's")
            .asks("(predict gamma n)\r", "(predict [gamma n])")
            .asks("(println gamma)\r", "the rest is left out")
            .asks("(neg? gamma)\r", "(neg? gamma)  mcse")
            .asks(":redo\r", "no command")
            .asks("(time 1)\r", "took")
            .asks(":data rows ys.csv\r", "is fixed")
            .asks("(map :alt\t rows)\r", "(1234)")
            .leaves();
    }

    #[test]
    fn a_model_is_built_saved_and_run_again_and_history_lasts() {
        let folder = tempfile::tempdir().unwrap();
        Terminal::open(repl(folder.path()))
            .asks("(assume rain (sample (flip 0.2)))\r", "rain is random")
            .asks("(observe (flip (if rain 0.9 0.1)) true)\r", "observed")
            .asks("(condition (= rain 3))\r", "refused")
            .asks("(not rain)\r", "0.30")
            .asks("(predict rain)\r", "0.69")
            .asks(":save rain.ppl\r", "saved")
            .asks("(* 1234 2)\r", "2468")
            .leaves();
        let rerun = finish(Command::new(VERGER).args(["run", "rain.ppl"]).current_dir(folder.path()), "");
        assert!(rerun.stdout.contains("0.69"), "{rerun:?}");
        Terminal::open(repl(folder.path())).asks("\x1b[A\r", "2468").leaves();
    }

    #[test]
    fn the_history_of_an_earlier_release_is_recalled() {
        let folder = tempfile::tempdir().unwrap();
        std::fs::create_dir(folder.path().join("verger")).unwrap();
        std::fs::copy(crate::saved::folder().join("history"), folder.path().join("verger/history")).unwrap();
        Terminal::open(repl(folder.path())).types("\x1b[A\r").sees(r#""a\\b "#).asks("", "42\"").leaves();
    }
}
