use std::io;

use serde_json::json;
use unicode_width::UnicodeWidthStr;

use super::*;
use crate::answer::{Tally, Values};
use crate::{Answer, Backend, Datum, Draw, Prediction, Source};

const PLAIN: Look = Look { width: 80, colour: false };

fn edn(text: &str) -> Datum {
    crate::read_datum(&Source::new("test", text)).unwrap()
}

fn predicted(label: &str, index: usize, values: Values) -> Prediction {
    let exact = matches!(values, Values::Weighted { ess: None, .. });
    Prediction::summarise(Tally { label: edn(label), index, mass: Some(1.0), values }, exact)
}

fn exact(label: &str, index: usize, values: &[(&str, f64)]) -> Prediction {
    predicted(
        label,
        index,
        Values::Weighted { values: values.iter().map(|row| (edn(row.0), row.1)).collect(), ess: None },
    )
}

/// Evenly spread doubles between 0 and 1.
fn uniform(label: &str, ess: f64) -> Prediction {
    let values = (0..1000).map(|step| (Datum::Float((f64::from(step) + 0.5) / 1000.0), 1.0)).collect();
    predicted(label, 0, Values::Weighted { values, ess: Some(ess) })
}

fn written(write: impl FnOnce(&mut Vec<u8>) -> io::Result<()>) -> String {
    let mut bytes = Vec::new();
    write(&mut bytes).unwrap();
    String::from_utf8(bytes).unwrap()
}

fn run(text: &str) -> Vec<(Datum, Datum)> {
    edn(text).as_slice().unwrap().chunks(2).map(|pair| (pair[0].clone(), pair[1].clone())).collect()
}

#[track_caller]
fn assert_lines(text: &str, lines: &[&str]) {
    assert_eq!(text.lines().collect::<Vec<_>>(), lines, "\n{text}");
}

#[test]
fn the_table_says_how_far_to_trust_the_answer() {
    let predictions = vec![exact(":open", 0, &[("false", 0.25), ("true", 0.75)])];
    let mut answer =
        Answer { backend: Backend::Marginal, exact: true, seconds: 0.002, predictions, ..Answer::default() };
    (answer.log_evidence, answer.effort.peak_states) = (Some(-2.31), Some(1344));
    assert_lines(
        &table(&answer, PLAIN),
        &[
            "Exact posterior, by marginal",
            "log evidence -2.31 · at most 1,344 states · 2 ms",
            "",
            ":open",
            "  true   0.7500  ██████████████████",
            "  false  0.2500  ██████",
        ],
    );
    (answer.exact, answer.reason, answer.warnings) =
        (false, Some("it must".into()), vec![crate::Warning::MassPruned { share: 0.6 }]);
    let text = table(&answer, PLAIN);
    assert!(
        text.starts_with("Approximate posterior, by marginal\nchosen because it must\n") && text.contains("seed 0"),
        "{text}"
    );
    assert!(text.contains("\nwarning: 60% of the probability") && text.ends_with("--particles\n"), "{text}");
}

#[test]
fn numbers_get_the_digits_that_their_error_supports() {
    let text = predictions_table(&[uniform(":rough", 50.0), uniform(":fine", 1e6)], PLAIN);
    let figures: Vec<Vec<&str>> = text.lines().map(|line| line.split_whitespace().take(3).collect()).collect();
    assert_eq!(figures[1..], [[":rough", "0.50", "0.29"], [":fine", "0.5000", "0.2887"]], "\n{text}");
    let collapsed = (0..200).map(|step| (Datum::Float(1.2345678 + f64::from(step)), 1e-30f64.powi(step.min(1))));
    let collapsed = predicted(":x", 0, Values::Weighted { values: collapsed.collect(), ess: Some(1.0) });
    assert!(!predictions_table(&[collapsed], PLAIN).contains("1.23"));
}

#[test]
fn a_series_is_one_block() {
    let steps = [exact(":do", 0, &[(":move", 1.0)]), exact(":do", 1, &[(":move", 0.25), (":take", 0.75)])];
    assert_lines(
        &predictions_table(&steps, PLAIN),
        &[
            ":do  2 steps",
            "                         most probable  then",
            "  0  1.0000  ██████████  :move",
            "  1  0.7500  ███████▌    :take          0.2500 :move",
        ],
    );
}

#[test]
fn a_certain_series_is_just_its_values() {
    let steps = [exact(":at", 0, &[("3", 1.0)]), exact(":at", 1, &[("12", 1.0)])];
    assert_lines(&predictions_table(&steps, PLAIN), &[":at  2 steps", "  0  3", "  1  12"]);
}

#[test]
fn what_is_cut_is_counted() {
    let long = |number: usize| Datum::Str(format!("{number:03}{}", "界".repeat(200)).into());
    let values = Values::Weighted { values: (0..100).map(|number| (long(number), 1.0)).collect(), ess: None };
    let mut predictions = vec![predicted(":text", 0, values)];
    predictions.extend((0..1000).map(|index| exact(":open", index, &[("true", 0.5), ("false", 0.5)])));
    let text = predictions_table(&predictions, PLAIN);
    for expected in ["界…(+179)", "… 88 more values, 0.8800 in all", "… 980 more rows", "\n  999  0.5000"] {
        assert!(text.contains(expected), "{expected} is not in\n{text}");
    }
    assert!(text.lines().all(|line| line.width() <= PLAIN.width), "{text}");
}

#[test]
fn long_values_show_where_they_differ() {
    let state = |place| format!("{{:filler [{}], :place {place}}}", ":same ".repeat(40));
    let step = |index| exact(":state", index, &[(&state(":door"), 0.75), (&state(":desk"), 0.25)]);
    let text = predictions_table(&[step(0)], PLAIN);
    assert!(text.contains("… :place :door}  0.7500") && text.contains("… :place :desk}  0.2500"), "{text}");
    let text = predictions_table(&[step(0), step(1)], PLAIN);
    assert!(text.contains("up to 2 values in a step") && text.contains(":place :door}"), "{text}");
}

#[test]
fn json_has_the_documented_shape() {
    let stuck = Values::Chains(vec![vec![(Some(1.5.into()), 10)], vec![(Some(f64::INFINITY.into()), 10)]]);
    let predictions = vec![exact(":at", 1, &[("{:x 1}", 1.0)]), uniform(":u", 100.0), predicted(":stuck", 0, stuck)];
    let answer = Answer { predictions, ..Answer::default() };
    let document: serde_json::Value = serde_json::from_str(&written(|out| write_json(out, &answer))).unwrap();
    let [map, uniform, stuck] = &document["predictions"].as_array().unwrap()[..] else { panic!("{document}") };
    assert_eq!([&map["label"], &map["index"]], [&json!(":at"), &json!(1)]);
    assert_eq!(map["distribution"], json!([{"value": "{:x 1}", "probability": 1.0}]));
    assert_eq!([&map["elements"][0]["key"], &map["elements"][0]["mean"]], [&json!(":x"), &json!(1.0)]);
    assert!(map.get("mean").is_none() && map.get("ess").is_none() && uniform.get("distribution").is_none());
    assert_eq!([&uniform["quantiles"]["0.05"], &uniform["ess"]], [&json!(0.0495), &json!(100.0)]);
    assert!(stuck["mean"].is_null() && stuck["r_hat"].as_f64().unwrap() > 1e9);
}

#[test]
fn csv_has_a_row_for_each_value_and_keeps_text_as_text() {
    let predictions = [exact("=cmd", 0, &[("-2", 1.0), ("2", 1.0)]), exact(":s", 3, &[("-x", 3.0), ("\"a,b\"", 1.0)])];
    assert_lines(
        &written(|out| write_csv(out, &predictions)),
        &[
            "label,index,key,value,probability,mass,mean,sd,q5,q50,q95,ess,mcse,r_hat",
            "'=cmd,0,,-2,0.5,1.0,0.0,2.0,-2.0,-2.0,2.0,,,",
            "'=cmd,0,,2,0.5,1.0,0.0,2.0,-2.0,-2.0,2.0,,,",
            ":s,3,,'-x,0.75,1.0,,,,,,,,",
            r#":s,3,,"""a,b""",0.25,1.0,,,,,,,,"#,
        ],
    );
}

#[test]
fn draws_are_all_numbers() {
    let draw = |chain, text| Draw { chain, predictions: run(text), ..Draw::default() };
    let draws = [
        draw(0, r#"[:mu 1/2, :x true, :x false, :do :take, result {:w [1 -2.5]}]"#),
        draw(0, r#"[:mu ##-Inf, :x false, :do :move, "=mu" 1]"#),
        draw(1, r#"[:mu 3, mu 4, [:day 7] 5]"#),
    ];
    assert_lines(
        &written(|out| write_draws(out, &draws)),
        &[
            r#".chain,.iteration,.draw,mu,x[1],x[2],do[move],do[take],"result[w,1]","result[w,2]",'=mu,mu.2,day[7]"#,
            "1,1,1,0.5,1,0,0,1,1,-2.5,,,",
            "1,2,2,-Inf,0,,1,0,,,1,,",
            "2,1,3,3,,,,,,,,4,5",
        ],
    );
}

#[test]
fn a_simulation_spreads_maps_into_columns() {
    let run = run(r#"[:seen {:door true, :y 1}, :y 0.5, :who "=Ann", :seen {:door false, :y 2}, :y nil]"#);
    assert_lines(&written(|out| write_simulation(out, &run)), &["door,seen.y,y,who", "true,1,0.5,'=Ann", "false,2,,"]);
}
