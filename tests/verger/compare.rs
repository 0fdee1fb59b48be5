//! `verger compare`, and the HTML reports.

use roxmltree::{Document, ParsingOptions};

use crate::command_line::{Folder, assert_near};

const HOSTILE: &str = r#"; </pre><script>alert(1)</script> &amp;
(def flips 3)
(defquery q []
  (dotimes [_ flips]
    (let [heads (sample (flip 0.5))]
      (observe (flip (if heads 0.9 0.3)) true)
      (predict "<script>" (if heads "<b>&" "\"'>"))
      (predict :count (if heads 1 0))))
  (sample (discrete [1 2 3])))"#;

#[test]
fn rows_close_in_on_an_exact_reference() {
    let found = Folder::with(HOSTILE).json("compare model.ppl --sizes 100,10000 --repeats 2 --seed 1");
    assert_eq!((&found["reference"]["backend"], &found["reference"]["exact"]), (&"marginal".into(), &true.into()));
    let rows = found["rows"].as_array().unwrap();
    assert_eq!(rows.len(), 18);
    for pair in rows.chunks(2) {
        assert!(pair[1]["problem"].is_null() && pair[1]["disagreement"].is_null(), "{}", pair[1]);
        assert_near(&pair[1]["mean_jsd"], 0.0, pair[0]["mean_jsd"].as_f64().unwrap().clamp(1e-12, 0.005));
    }
    assert_near(&rows[13]["log_evidence"], 3.0 * 0.6f64.ln(), 1e-12);
    assert_eq!(found["mixing_time"]["marginal"], 100);
    assert_eq!(found["recommendation"]["command"], "verger run model.ppl --backend marginal");
}

#[test]
fn a_hopeless_backend_gets_a_problem_and_the_others_go_on() {
    let folder = Folder::with("(defquery q [] (dotimes [_ 60] (condition (sample (flip 0.5)))) (sample (flip 0.5)))");
    let found = folder.json("compare model.ppl --backends importance,marginal --sizes 100 --seed 1");
    assert!(found["rows"][0]["problem"].is_string() && found["mixing_time"]["importance"].is_null(), "{found}");
    assert_eq!(found["rows"][1]["exact"], true);
    let found = folder.json("compare model.ppl --backends rejection --sizes 100,1000 --time-limit 0.02 --seed 1");
    assert!(found["rows"].as_array().unwrap().iter().all(|row| row["problem"].is_string()), "{found}");
}

#[test]
fn sweeps_of_arguments_and_files_move_together() {
    let folder = Folder::with("(defquery q [p rows] (doseq [row rows] (observe (flip p) (:y row))) (sample (flip p)))");
    folder.write("one.csv", "y\ntrue\n");
    folder.write("two.csv", "y\ntrue\ntrue\n");
    let line = "compare model.ppl --backends marginal --sizes 10 --sweep p=0.5,0.1 --sweep rows=one.csv";
    folder.refuses(line, 2, "`p` has 2 values and `rows` has 1");
    let line = format!("{line},two.csv");
    let found = folder.json(&line);
    assert_eq!(found["sweep"][1]["setting"]["rows"], "two.csv");
    assert_near(&found["sweep"][0]["reference"]["log_evidence"], 0.5f64.ln(), 1e-12);
    assert_near(&found["sweep"][1]["reference"]["log_evidence"], 0.01f64.ln(), 1e-12);
    assert!(folder.output(&format!("{line} --format csv")).contains("\n0.1,two.csv,marginal,10,5,true,"));
    assert!(folder.output(&line).contains("verger run model.ppl --arg p=0.1 --data rows=two.csv --backend marginal"));
}

#[test]
fn pages_stand_alone_and_keep_text_as_text() {
    let folder = Folder::with(HOSTILE);
    for line in [
        "run model.ppl --backend mh --samples 2000",
        "compare model.ppl --backends smc,marginal --sizes 100,1000 --sweep flips=2,3",
    ] {
        folder.output(&format!("{line} --seed 1 --report page.html"));
        let page = folder.read("page.html");
        let page =
            Document::parse_with_options(&page, ParsingOptions { allow_dtd: true, ..Default::default() }).unwrap();
        let texts = |tag| page.descendants().filter(move |node| node.has_tag_name(tag)).filter_map(|node| node.text());
        assert!(!page.descendants().any(|node| ["script", "b", "link", "img"].contains(&node.tag_name().name())));
        assert!(!page.descendants().any(|node| node.has_attribute("src") || node.has_attribute("href")));
        assert!(texts("pre").any(|text| text == HOSTILE));
        for drawn in [r#""<script>""#, r#""<b>&""#] {
            assert!(texts("text").any(|text| text.trim().starts_with(drawn)), "{line} does not draw {drawn}");
        }
    }
}
