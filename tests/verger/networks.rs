//! Bayesian networks from files in BIF.

use verger::data::{Data, Format};
use verger::{Datum, Options, Session, Shortcut, Source};

use crate::support::root;

const LAWN: &str = "network lawn {
}
variable wet { type discrete [ 2 ] { yes, no }; }
variable rain { type discrete [ 3 ] { none, <5mm, 5mm/h+ }; }
variable hose { type discrete [ 2 ] { on, off }; }
probability ( wet | hose, rain ) {
  (on, none) 0.9, 0.1;
  (off, none) 0.0, 1.0;
  (on, <5mm) 0.95, 0.05;
  (off, <5mm) 0.6, 0.4;
  (on, 5mm/h+) 1.0, 0.0;
  (off, 5mm/h+) 1.0, 0.0;
}
probability ( rain ) { table 0.7, 0.2, 0.1; }
probability ( hose ) { table 0.25, 0.75; }
";

fn read(text: &str) -> Result<String, String> {
    let data = Data::parse(&Source::new("lawn.bif", text), Format::Bif);
    data.map(|data| data.value().to_string()).map_err(|fault| fault.render(false))
}

#[test]
fn each_dialect_gives_the_nodes_after_their_parents() {
    let wanted = r#"[{:name "rain", :parents [], :table [0.7 0.2 0.1], :values ["none" "<5mm" "5mm/h+"]}
        {:name "hose", :parents [], :table [0.25 0.75], :values ["on" "off"]}
        {:name "wet", :parents ["hose" "rain"], :table [[[0.9 0.1] [0.95 0.05] [1.0 0.0]] [[0.0 1.0] [0.6 0.4] [1.0 0.0]]],
        :values ["yes" "no"]}]"#;
    let quoted = r#"// Tables first, and whole.
        probability ( "wet" "hose" "rain" ) { table 0.9 0.95 1 0 6e-1 1  0.1 0.05 0 1 0.4 0 ; }
        probability ("rain") { default 0.7 0.2 0.1; } probability ("hose") { table .25 .75 ; }
        network "A lawn" { property "author = {someone}; or other"; }
        variable "wet" { /* two values */ type discrete[2] { "yes" "no" }; property position = (1, 2) ; }
        variable "rain" { type discrete[3] { "none" "<5mm" "5mm/h+" }; }
        variable "hose" { type discrete[2] { "on" "off" }; }"#;
    let with_default = LAWN.replace("(on, 5mm/h+)", "default").replace("(off, 5mm/h+) 1.0, 0.0;", "");
    for text in [LAWN, quoted, &with_default, &LAWN.replace('\n', "\r\n")] {
        assert_eq!(read(text), Ok(wanted.split_whitespace().collect::<Vec<_>>().join(" ")), "{text}");
    }
}

#[test]
fn a_slip_is_named_with_its_line() {
    for (old, new, line, message) in [
        ("  (off, <5mm) 0.6, 0.4;\n", "", 6, "no row for (off, <5mm)"),
        ("(off, <5mm)", "(on, <5mm)", 10, "this row twice"),
        ("(off, <5mm)", "(of, <5mm)", 10, "hose has no value of"),
        ("0.6, 0.4", "0,6, 0,4", 10, "needs 2 probabilities, but has 4"),
        ("0.6, 0.4", "0.6, 0.04", 10, "sums to 0.640"),
        ("0.6, 0.4", "0.6, nan", 10, "a probability"),
        ("[ 3 ]", "[ 4 ]", 4, "rain has 3 values, not 4"),
        ("| hose,", "| house,", 6, "no variable is called house"),
        ("probability ( hose ) { table 0.25, 0.75; }", "", 5, "hose has no table"),
        ("( hose ) { table", "( hose | wet ) { default", 3, "cycle"),
        ("0.75; }", "0.75;", 15, "the file ends"),
        ("variable hose", "variable \"hose", 5, "never closed"),
    ] {
        let shown = read(&LAWN.replace(old, new)).unwrap_err();
        let is_placed = shown.contains(&format!("lawn.bif:{line}:")) || line == 15;
        assert!(shown.contains(message) && is_placed, "{new}\n{shown}");
    }
}

#[test]
fn no_part_of_a_file_panics() {
    for end in 0..LAWN.trim_end().len() {
        assert!(
            read(&LAWN[..end]).is_err() && read(&LAWN[end..]).is_ok() == (end == 0 || (16..=17).contains(&end)),
            "{end}"
        );
    }
}

/// With the weather and its other effects summed out, the pump's posterior needs only the causes of its noise.
#[test]
fn the_greenhouse_has_the_posterior_that_bayes_rule_gives() {
    let mut session = Session::new(Options::default());
    session.bind_expression("findings", &Source::new("findings", r#"{"pump_noise" "rattle"}"#)).unwrap();
    session.bind_file("nodes", &root().join("programs/data/greenhouse.bif")).unwrap();
    let source = verger::data::read_source(&root().join("programs/network.ppl")).unwrap();
    let answer = session.compile(&source, None).unwrap().infer(session.options(), &()).unwrap();
    assert!(answer.exact && answer.shortcuts.contains(&Shortcut::Elimination));
    let stormy = (0.2 + 0.1 + 0.1 + 0.25) / 4.0;
    let has_power = 1.0 - (stormy * 0.15 + (1.0 - stormy) * 0.005);
    let (worn, sound) = (0.04 * 0.75, 0.96 * (0.08 * 0.3 + 0.92 * 0.02));
    assert!((answer.log_evidence.unwrap() - f64::ln(has_power * (worn + sound))).abs() < 1e-12);
    let pump = answer.predictions.iter().find(|one| one.label == Datum::from("pump_worn")).unwrap();
    assert!((pump.probability(&"yes".into()).unwrap() - worn / (worn + sound)).abs() < 1e-12);
}
