//! What a filter gives for each row.

use verger::{Backend, FaultKind, Limits, OnImpossible, Options, Shortcut, Warning};

use super::{REGIMES, Row, assert_near, filter, lines, readings, run, smoothed, table};

#[test]
fn each_row_comes_with_the_evidence_so_far() {
    let readings = readings(30);
    for disabled in [vec![], vec![Shortcut::FewStates]] {
        let mut filter =
            filter(REGIMES, &Options { disabled: disabled.clone(), nursery: Some(1), ..Options::default() });
        for (at, &y) in readings.iter().enumerate() {
            let (chances, log_evidence) = smoothed(&readings[..=at]);
            assert_near(filter.step(&Row { y }).unwrap()[0].mean, chances[at], 1e-12);
            assert_near(Some(filter.status().log_evidence), log_evidence, 1e-11);
            assert!(filter.status().exact && filter.status().rows == at as u64 + 1);
        }
        let answer = filter.finish().unwrap();
        assert_eq!(answer.shortcuts.contains(&Shortcut::FewStates), disabled.is_empty());
        assert_eq!(answer.effort.peak_states, Some(2));
    }
    for (at, line) in lines(&run(REGIMES, "--filtering", &table(&readings)))[..30].iter().enumerate() {
        assert_near(line["log_evidence"].as_f64(), smoothed(&readings[..=at]).1, 1e-11);
        assert_eq!(line["exact"], true);
    }
}

#[test]
fn a_lag_gives_each_prediction_the_next_rows_too() {
    let mut readings = readings(40);
    (readings[1], readings[17], readings[18]) = (50.0, 50.0, 50.0);
    for (backend, error) in [(Backend::Marginal, 1e-12), (Backend::Smc, 0.03)] {
        for lag in [0, 1, 5, 100] {
            let (on_impossible, nursery) = (OnImpossible::Skip, Some(1));
            let mut filter =
                filter(REGIMES, &Options { backend, lag: Some(lag), on_impossible, nursery, ..Options::default() });
            for (at, &y) in readings.iter().enumerate() {
                let predictions = filter.step(&Row { y }).unwrap();
                assert_eq!(
                    Vec::from_iter(predictions.iter().map(|one| one.index)),
                    Vec::from_iter(at.checked_sub(lag))
                );
                predictions
                    .iter()
                    .for_each(|one| assert_near(one.mean, smoothed(&readings[..=at]).0[one.index], error));
            }
            let mut rest = filter.finish().unwrap().predictions;
            assert_eq!((rest.pop().unwrap().name(), rest.len()), ("result".into(), lag.min(40)));
            rest.iter().for_each(|one| assert_near(one.mean, smoothed(&readings).0[one.index], error));
        }
    }
}

/// A walk from 0 with steps of variance 1, seen with variance 1.
const WALK: &str = "(defquery walk [rows]
  (reduce (fn [x row] (let [x (sample (normal x 1))] (observe (normal x 1) (:y row)) (predict :x x) x)) 0.0 rows))";

#[test]
fn a_lag_smooths_a_continuous_state() {
    // Given y1 and y2, the mean of x1 is (2 y1 + y2) / 5.
    for backend in [Backend::Marginal, Backend::Smc] {
        let mut filter =
            filter(WALK, &Options { backend, lag: Some(1), particles: Some(20_000), ..Options::default() });
        assert!(filter.step(&Row { y: 1.0 }).unwrap().is_empty());
        assert_near(filter.step(&Row { y: 2.5 }).unwrap()[0].mean, 0.9, 0.04);
    }
}

#[test]
fn a_lag_and_a_cut_keep_to_constant_memory() {
    let drifting = REGIMES.replace("0.9 0.2", "0.9 (/ (+ 3 (:y row)) 9)");
    let counted = "(defquery q [rows] (doseq [row rows] (observe (normal (sample (poisson 1e-40)) 1) (:y row))))";
    for (program, lag) in [(&*drifting, Some(3)), (counted, None)] {
        let limits = Limits { max_memory: 1 << 20, ..Limits::default() };
        let mut filter = filter(program, &Options { lag, limits, nursery: Some(1000), ..Options::default() });
        readings(8000).into_iter().for_each(|y| _ = filter.step(&Row { y }).unwrap());
        assert!(filter.save().unwrap().text().len() < 5000);
    }
}

#[test]
fn an_impossible_row_is_skipped_with_a_warning_on_that_row() {
    let mut readings = readings(8);
    (readings[0], readings[4]) = (50.0, 50.0);
    let stopped = run(REGIMES, "--filtering", &table(&readings[1..]));
    assert_eq!((stopped.status, stopped.stdout.lines().count()), (Some(1), 3), "{stopped:?}");
    for (flags, error) in [("--filtering", 1e-12), ("--filtering --backend smc --seed 1", 0.03)] {
        let outcome = run(REGIMES, &format!("{flags} --on-impossible skip"), &table(&readings));
        for (at, line) in lines(&outcome)[..8].iter().enumerate() {
            let (chances, log_evidence) = smoothed(&readings[..=at]);
            assert_near(line["mean"].as_f64(), chances[at], error);
            assert_near(line["log_evidence"].as_f64(), log_evidence, 10.0 * error);
            assert_eq!(line.get("warnings").is_some(), at % 4 == 0, "{line}");
        }
        assert!(outcome.stderr.contains("row 1 is") && outcome.stderr.contains("row 5 is"), "{outcome:?}");
    }
    let whole = lines(&run(REGIMES, "--on-impossible skip", &table(&readings)));
    (0..8).for_each(|at| assert_near(whole[at]["mean"].as_f64(), smoothed(&readings).0[at], 1e-12));
}

#[test]
fn a_skipped_row_keeps_the_conditions_that_it_can() {
    let program = "(defquery q [rows]
      (doseq [row rows]
        (let [die (sample (uniform-discrete 1 7))]
          (condition (and (even? die) (< (:y row) 100)))
          (observe (uniform-continuous 0 1) (:y row))
          (predict :die die))))";
    let mut filter = filter(program, &Options { on_impossible: OnImpossible::Skip, ..Options::default() });
    for (y, mean) in [(0.5, 4.0), (5.0, 4.0), (500.0, 3.5), (0.5, 4.0)] {
        assert_near(filter.step(&Row { y }).unwrap()[0].mean, mean, 1e-12);
    }
    assert_eq!(filter.finish().unwrap().warnings, [Warning::RowsSkipped { count: 2, last: 3 }]);
}

/// The posterior mean of n from `(poisson 3)`, given `readings` from `(normal n 1)`.
fn mean_count(readings: &[f64]) -> f64 {
    let mut log_prior = 0.0;
    let log_weight = |n: u32| {
        log_prior += if n == 0 { 0.0 } else { f64::ln(3.0 / f64::from(n)) };
        log_prior - readings.iter().map(|y| 0.5 * (y - f64::from(n)).powi(2)).sum::<f64>()
    };
    let logs = Vec::from_iter((0..2000).map(log_weight));
    let most = logs.iter().copied().fold(f64::MIN, f64::max);
    let sum = |power| logs.iter().zip(0..).map(|(log, n)| f64::from(n).powi(power) * (log - most).exp()).sum::<f64>();
    sum(1) / sum(0)
}

#[test]
fn a_cut_is_deepened_as_far_as_a_row_pulls() {
    let each_row = "(defquery q [rows]
      (doseq [row rows] (let [n (sample (poisson 3))] (observe (normal n 1) (:y row)) (predict :n n))))";
    let readings = [2.0, 100.0, 300.0, 2.0, 700.0];
    assert_near(Some(mean_count(&[300.0])), 295.4, 0.05);
    for flags in ["--filtering", "--lag 1", ""] {
        let lines = lines(&run(each_row, flags, &table(&readings)));
        assert_eq!(lines.len(), readings.len());
        lines.iter().zip(readings).for_each(|(line, y)| assert_near(line["mean"].as_f64(), mean_count(&[y]), 1e-6));
    }
    // Here the cut is made before the first row, and is first reached long after.
    let once = "(defquery q [rows]
      (let [n (sample (poisson 3))] (doseq [row rows] (observe (normal n 1) (:y row)) (predict :n n))))";
    let readings = [vec![2.0; 300], vec![90_000.0, 2.0]].concat();
    let lines = lines(&run(once, "--filtering", &table(&readings)));
    assert_eq!(lines.len(), readings.len());
    [0, 299, 300, 301]
        .into_iter()
        .for_each(|at| assert_near(lines[at]["mean"].as_f64(), mean_count(&readings[..=at]), 1e-6));
}

#[test]
fn a_row_that_only_a_deeper_cut_explains_is_not_impossible() {
    let program = "(defquery q [rows]
      (doseq [row rows] (let [n (sample (poisson 3))] (condition (== n (:y row))) (predict :n n))))";
    let mut filter = filter(program, &Options { on_impossible: OnImpossible::Skip, ..Options::default() });
    for (y, mean) in [(2.0, 2.0), (300.0, 300.0), (0.5, 3.0), (4.0, 4.0)] {
        assert_near(filter.step(&Row { y }).unwrap()[0].mean, mean, 1e-9);
    }
}

#[test]
fn a_cut_whose_rows_have_gone_refuses_the_row_that_reaches_it() {
    let program = "(defquery q [rows]
      (let [n (sample (poisson 1e-40))] (doseq [row rows] (observe (normal n 1) (:y row)) (predict :n n))))";
    let limits = Limits { max_memory: 256 << 10, ..Limits::default() };
    let mut filter = filter(program, &Options { limits, nursery: Some(1000), ..Options::default() });
    (0..600).for_each(|_| _ = filter.step(&Row { y: 0.0 }).unwrap());
    assert_eq!(filter.step(&Row { y: 1e5 }).unwrap_err().kind, FaultKind::Limit);
}

#[test]
fn a_collapse_is_warned_of_with_each_row_that_causes_it() {
    let readings = [0.0, 0.1, 12.0, 6.0, 6.0, 6.0, 6.0, 6.0, -4.0, 0.0];
    let lines = lines(&run(WALK, "--filtering --backend smc --particles 2000 --seed 1", &table(&readings)));
    let collapses = |line: &serde_json::Value| line["warnings"].to_string().contains("collapsed");
    assert_eq!(Vec::from_iter((0..10).filter(|&at| collapses(&lines[at]))), [2, 8]);
}

#[test]
fn json_lines_give_what_a_table_does() {
    let readings = readings(6);
    let json = String::from_iter(readings.iter().map(|y| format!("{{\"note\": [\"a\"], \"y\": {y:?}}}\r\n\r\n")));
    let wanted = lines(&run(REGIMES, "--filtering", &table(&readings)));
    assert_eq!(lines(&run(REGIMES, "--filtering --stdin jsonl", &format!("\u{feff}{json}"))), wanted);
    let keyed = String::from_iter((0..400).map(|at| format!("{{\"y\": 0.5, \"id{at}\": 1}}\n")));
    assert_eq!(lines(&run(REGIMES, "--filtering --stdin jsonl", &keyed)).len(), 401);
    let flagged = "(defquery q [rows] (doseq [row rows] (predict :on (if (:on row) 1 2))))";
    for (program, flags, input, printed, says) in [
        (REGIMES, "--stdin jsonl", "{\"y\": 1}\n{\"y\": 1,\n", 1, "<stdin>:2:"),
        (REGIMES, "--stdin jsonl", "{\"y\": 1}\n{\"y\": \"high\"}\n", 1, "holds numbers"),
        (REGIMES, "--stdin jsonl", "{\"y\": 1, \"y\": 2}\n", 0, "twice"),
        (flagged, "--stdin jsonl", "{\"on\": 1}\n{\"on\": 0}\n", 1, "<stdin>:2:"),
        (REGIMES, "", "{\"y\": 1}\n", 0, "--stdin jsonl"),
    ] {
        let outcome = run(program, &format!("--filtering {flags}"), input);
        assert_eq!((outcome.status, outcome.stdout.lines().count()), (Some(1), printed), "{input}: {outcome:?}");
        assert!(outcome.stderr.contains(says), "{input}: {outcome:?}");
    }
}

#[test]
fn a_host_may_use_any_backend_and_a_top_level_that_reads_rows() {
    let mut whole = filter(REGIMES, &Options { backend: Backend::Importance, ..Options::default() });
    assert!(whole.step(&Row { y: 0.5 }).unwrap().is_empty() && whole.save().is_err());
    assert_near(whole.finish().unwrap().predictions[0].mean, smoothed(&[0.5]).0[0], 0.03);
    let program =
        "(def offset (:y (first rows))) (defquery q [] (doseq [row (rest rows)] (predict :y (- (:y row) offset))))";
    let mut early = filter(program, &Options::default());
    assert!(early.step(&Row { y: 1.0 }).unwrap().is_empty());
    assert_near(early.step(&Row { y: 3.0 }).unwrap()[0].mean, 2.0, 0.0);
}

#[test]
fn the_best_run_of_a_long_stream_has_all_its_rows() {
    assert_eq!(lines(&run(REGIMES, "--best", &table(&readings(600)))).len(), 601);
}
