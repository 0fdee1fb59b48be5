//! Data files, as programs meet them.

use std::collections::BTreeMap;
use std::process::Command;

use verger::data::{Data, Format};
use verger::{Options, Session, Source};

use crate::support::{Outcome, VERGER, finish};

const RAIN: &str = "
(defquery rain [days]
  (let [season (sample (flip 0.5))]
    (doseq [day days]
      (observe (normal (if (:cloudy day) (if season 3 1) 0) 1) (:rain day)))
    season))";

/// Runs `program` with `--data days=`, on a file or on standard input.
fn run(program: &[u8], data: &str, argument: &str) -> Outcome {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("rain.ppl"), program).unwrap();
    std::fs::write(folder.path().join("days.csv"), data).unwrap();
    let arguments = ["run", "rain.ppl", "--format", "json", "--data", &format!("days={argument}")];
    finish(Command::new(VERGER).args(arguments).current_dir(&folder), data)
}

#[test]
fn a_spreadsheets_export_gives_the_right_posterior() {
    let program: Vec<u8> =
        format!("\u{feff}{}", RAIN.replace('\n', "\r\n")).encode_utf16().flat_map(u16::to_le_bytes).collect();
    for argument in ["days.csv", "-"] {
        let outcome = run(&program, "\u{feff}Weather;\r\nCloudy;Rain\r\nTRUE;2,5\r\n\r\nFALSE;0,1\r\n;\r\n", argument);
        let answer: serde_json::Value = serde_json::from_str(&outcome.stdout).unwrap_or_else(|_| panic!("{outcome:?}"));
        // The log odds are (1.5² - 0.5²) / 2.
        let wanted = 1.0 / (1.0 + (-1.0_f64).exp());
        assert!((answer["predictions"][0]["mean"].as_f64().unwrap() - wanted).abs() < 1e-12);
    }
}

#[test]
fn a_slip_in_the_data_is_traced_to_its_place() {
    for (data, place, streams) in [
        ("clouds,rain\ntrue,2.5\n", ":1:1", true),
        ("cloudy,rain\ntrue,1\ntrue,1\nflase,1\n", ":4:1", true),
        ("cloudy,rain\ntrue,1\ntrue,1\nfalse,l.5\n", ":4:7", true),
        ("cloudy,rain\n1,1\n0,1\n", ":3:1", true),
        ("cloudy,rain\ntrue,1\nfalse,NA\n", ":3:7", false),
    ] {
        for argument in ["days.csv", "-"].into_iter().take(1 + usize::from(streams)) {
            let outcome = run(RAIN.as_bytes(), data, argument);
            let name = if argument == "-" { "<stdin>" } else { argument };
            assert!(outcome.status == Some(1) && outcome.stderr.contains(&format!("{name}{place}")), "{outcome:?}");
        }
    }
}

/// A session with a table whose only key is `:light`.
fn with_rows() -> Session {
    let mut session = Session::new(Options::default());
    session.bind_data("rows", Data::parse(&Source::new("rows.csv", "light\ntrue\n"), Format::Table).unwrap()).unwrap();
    session
}

#[test]
fn a_key_need_not_be_in_the_data_if_anything_else_makes_it() {
    let code = |text: &str| Source::new("model.ppl", text);
    let mut session = with_rows();
    session.bind("given", &BTreeMap::from([("size", 2)])).unwrap();
    session.bind_expression("argument", &code("{:colour 3}")).unwrap();
    session.register("measure", |()| Ok(BTreeMap::from([("width", 4)])));
    session.load(&code("(def earlier {:age 5}) (def computed {(keyword \"depth\") 6})")).unwrap();
    for (lookup, value) in [
        ("(:size given)", "2"),
        ("(:colour argument)", "3"),
        ("(:width (measure))", "4"),
        ("(:age earlier)", "5"),
        ("(:depth computed)", "6"),
        ("(mode (first (:open (:predictions (infer (query [] (predict :open 7)) [])))))", "7"),
        ("(:weights (soft-policy (fn [] (decide 0 [1])) {}))", "{}"),
        ("(neg? (:price (learn-weights (fn [] (feature :price (decide 0 [3 4]))) [[[0 3]]])))", "true"),
    ] {
        let found = session.clone().eval(&code(lookup)).unwrap_or_else(|fault| panic!("{lookup}: {fault}"));
        assert_eq!(found.to_string(), value);
    }
    let fault = session.eval(&code("(predict :shade (:shade (first rows)))")).unwrap_err();
    assert_eq!(fault.message, "no row of rows.csv has the key :shade");
}
