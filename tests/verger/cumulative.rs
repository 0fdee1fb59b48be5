//! Distribution functions and quantiles: of distributions, of collections, and of predictions that may be NaN.

use serde_json::Value;
use verger::{Datum, Options, Session, Source, read_datum};

use crate::command_line::{Folder, assert_near};
use crate::distributions::{assert_near as assert_value, evaluated};
use crate::support::{assert_none, verger};

/// Each row of `tails.edn`: the distribution as text, the point, and its two logs.
fn tails() -> Vec<(String, [f64; 3])> {
    let table = read_datum(&Source::new("tails.edn", include_str!("tails.edn"))).unwrap();
    let row = |row: &Datum| {
        let cells = row.as_slice().unwrap();
        (cells[0].to_string(), [1, 2, 3].map(|index| cells[index].as_f64().unwrap()))
    };
    table.as_slice().unwrap().iter().map(row).collect()
}

fn number(session: &mut Session, expression: &str) -> f64 {
    session.eval(&Source::new("test.ppl", expression)).unwrap().as_f64().unwrap()
}

#[test]
fn both_tails_keep_their_digits_however_far_out() {
    let (mut session, mut problems) = (Session::new(Options::default()), Vec::new());
    for (dist, [x, below, above]) in tails() {
        for (function, wanted) in [("log-cdf", below), ("log-ccdf", above), ("cdf", below.exp())] {
            let got = number(&mut session, &format!("({function} {dist} {x:e})"));
            let is_close = (got - wanted).abs() <= 1e-10 * wanted.abs() + 1e-300;
            problems.extend((!is_close).then(|| format!("({function} {dist} {x:e}) is {got:e}, not {wanted:e}")));
        }
    }
    assert_none(&problems);
}

#[test]
fn the_quantile_undoes_the_distribution_function() {
    let (mut session, mut problems) = (Session::new(Options::default()), Vec::new());
    // A probability nearer to 1 than this does not fix its point.
    for (dist, [x, below, _]) in tails().into_iter().filter(|(_, row)| row[1] > -700.0 && row[2] > -12.0) {
        let is_count = evaluated(&format!("(integer? (median {dist}))")) == "true";
        // The table's own rounding could carry a count's probability past its step.
        let (share, wanted) = if is_count { (below.exp() * (1.0 - 1e-13), x.floor()) } else { (below.exp(), x) };
        let got = number(&mut session, &format!("(quantile {dist} {share:e})"));
        let is_close = (got - wanted).abs() <= 1e-9 * wanted.abs() + if wanted == 0.0 { 1e-15 } else { 0.0 };
        problems.extend((!is_close).then(|| format!("(quantile {dist} {share:e}) is {got:e}, not {wanted:e}")));
    }
    assert_none(&problems);
}

#[test]
fn ends_steps_choices_and_collections() {
    let die = "(defdist die [] (sample* [_] (inc (sample* (uniform-discrete 0 4)))))";
    let posterior = "(defquery q [] (let [n (sample (uniform-discrete 0 4))] (factor (* -1000 n)) n))";
    for (expression, wanted) in [
        ("(mapv #(cdf (normal 0 1) %) [##-Inf 0 ##Inf])", "[0.0 0.5 1.0]"),
        ("(mapv #(quantile (normal 0 1) %) [0 0.5 1])", "[##-Inf 0.0 ##Inf]"),
        ("(mapv #(quantile (poisson 3) %) [0 0.5 1])", "[0 3 ##Inf]"),
        ("[(log-cdf (gamma 2 1) -1) (log-ccdf (gamma 2 1) -1) (log-ccdf (binomial 3 0.5) 3)]", "[##-Inf 0.0 ##-Inf]"),
        ("(mapv #(cdf (truncated (poisson 3) 2 nil) %) [##-Inf 1.5 ##Inf])", "[0.0 0.0 1.0]"),
        ("(mapv #(quantile (truncated (normal 0 1) 1 2) %) [0 1])", "[1.0 2.0]"),
        ("(mapv #(quantile (uniform-discrete 0 10) (/ % 10.0)) (range 1 11))", "[0 1 2 3 4 5 6 7 8 9]"),
        ("(mapv #(quantile (uniform-choice (range 10)) (/ % 10.0)) (range 11))", "[0 0 1 2 3 4 5 6 7 8 9]"),
        ("[(quantile (uniform-continuous 0 10) 0.3) (cdf (uniform-continuous 0 10) 3)]", "[3.0 0.3]"),
        ("(mapv #(cdf (categorical {2.5 1, -1 1, 7/2 2}) %) [-2 -1 3 3.5])", "[0.0 0.25 0.5 1.0]"),
        ("[(median (categorical {2.5 1, -1 1, 7/2 3})) (median (dirac 4)) (cdf (discrete [1 0 3]) 1)]", "[7/2 4 0.25]"),
        (&format!("{die} [(cdf (die) 1) (median (die))]"), "[0.25 2]"),
        (&format!("{posterior} (round (log-ccdf ((conditional q)) 2))"), "-3000"),
        ("[(median [3 1 2]) (median '(4 1 3 10)) (median #{5}) (median (map inc (range 4)))]", "[2.0 3.5 5.0 2.5]"),
        ("(mapv #(quantile [40 10 20 30 50] %) [0 0.125 0.5 1])", "[10.0 15.0 30.0 50.0]"),
        ("[(median [[1 30] [2 10] [9 20]]) (median [1 ##NaN 2]) (median [1 ##Inf])]", "[[2.0 20.0] ##NaN ##Inf]"),
    ] {
        assert_eq!(evaluated(expression), wanted, "{expression}");
    }
    assert_value("(quantile (normal 0 1) 0.975)", 1.959_963_984_540_054, 1e-14);
}

#[test]
fn what_has_no_distribution_function_is_a_fault() {
    for (expression, mention) in [
        ("(cdf (categorical {:a 1}) 0)", "`cdf` needs a built-in distribution of numbers"),
        ("(log-cdf (mvn [0] [[1]]) 0)", "distribution of numbers"),
        ("(log-ccdf (normal 0 1) ##NaN)", "needs a number"),
        ("(quantile (normal 0 1) 95)", "from 0 to 1"),
        ("(median [])", "at least one item"),
    ] {
        let outcome = verger(&["eval", expression]);
        assert!(outcome.status == Some(1) && outcome.stderr.contains(mention), "{outcome:?}");
    }
}

#[test]
fn a_reading_that_was_censored_far_out_is_evidence() {
    let gauge = "(defquery gauge []
                   (let [mu (sample (uniform-choice [0 0.02]))] (factor (log-ccdf (normal mu 1) 40)) (= mu 0.02)))";
    let answer = Folder::with(gauge).json("run model.ppl");
    assert_near(&answer["predictions"][0]["mean"], 0.69004, 1e-5);
}

fn mentions(answer: &Value, words: &str) -> bool {
    answer["warnings"].to_string().contains(words)
}

#[test]
fn a_prediction_reports_its_share_of_nan_and_keeps_it_out_of_the_quantiles() {
    let folder = Folder::with("(defquery root [] (predict :root (sqrt (sample (normal 0.5 1)))))");
    for backend in ["auto", "importance", "smc", "mh"] {
        let answer =
            folder.json(&format!("run model.ppl --seed 1 --samples 40000 --particles 40000 --backend {backend}"));
        let root = &answer["predictions"][0];
        // The share is Φ(-0.5). Quantile p of the rest is the root of 0.5 + Φ⁻¹(share + p (1 - share)).
        assert_near(&root["nan_share"], 0.3085, 0.02);
        assert_near(&root["quantiles"]["0.5"], 0.947, 0.03);
        assert_near(&root["quantiles"]["0.95"], 1.522, 0.03);
        assert!(mentions(&answer, "`:root` is NaN with probability 3"), "{}", answer["warnings"]);
    }
    let exact = "(defquery roots [] (let [x (sqrt (sample (uniform-choice [-4 -1 1 4 9])))] (predict :x x) [1 x]))";
    let answer = Folder::with(exact).json("run model.ppl");
    let root = &answer["predictions"][0];
    assert_near(&root["nan_share"], 0.4, 1e-12);
    assert_eq!(["0.25", "0.5", "0.975"].map(|share| root["quantiles"][share].as_f64()), [1.0, 2.0, 3.0].map(Some));
    assert_near(&answer["predictions"][1]["elements"][1]["nan_share"], 0.4, 1e-12);
    assert!(mentions(&answer, "40.0%, and 1 other prediction"), "{}", answer["warnings"]);
}
