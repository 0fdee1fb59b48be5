//! Policies in the language, `verger learn` and `verger policy`.

use serde_json::Value;
use verger::{Backend, Datum, Fault, Options, Session, Shortcut, Source};

use crate::command_line::{Folder, assert_near};
use crate::support::assert_none;

/// A logit model: each shopper picks one of two prices.
const SHOP: &str = "(defn agent []
                      (let [price (decide :shelf [3 4])]
                        (feature :price price)))";

const CORRIDOR: &str = "(defn agent []
                          (loop [x (sample (discrete [2 1 1]))]
                            (let [move (decide [x] [-1 1])]
                              (when (= x 4) (feature :goal 1))
                              (when (= x 2) (feature \"mud, deep\" 1))
                              (recur (max 0 (min 4 (+ x (if (sample (flip 0.8)) move (- move)))))))))";

const CART: &str = "(def agent (linear-agent {:A [[1 0.5] [0 0.9]], :B [[0.1] [0.5]], :noise [[0 0] [0 0.05]],
                                              :mean [1 0], :cov [[0.3 0] [0 0.1]]}))";

fn sales(cheap: usize, dear: usize) -> String {
    let rows = (0..cheap + dear).map(|sale| format!("{sale},:shelf,{}\n", if sale < cheap { 3 } else { 4 }));
    "episode,seen,action\n".to_owned() + &rows.collect::<String>()
}

#[test]
fn learn_gives_the_logit_model_and_policy_reads_it_back() {
    let folder = Folder::with(SHOP);
    folder.write("sales.csv", &sales(30, 10));
    folder.write("more.csv", &sales(1, 1));
    for objective in ["likelihood", "feature-matching"] {
        let fit = folder
            .json(&format!("learn model.ppl --episodes sales.csv --test more.csv --l2 0 --objective {objective}"));
        assert_near(&fit["weights"][":price"], -(3_f64.ln()), 1e-6);
        // The sandwich allows for the one weight that was fitted.
        let variance = (1.0 / 30.0 + 1.0 / 10.0) * if objective == "likelihood" { 1.0 } else { 40.0 / 39.0 };
        assert_near(&fit["standard_errors"][":price"], f64::sqrt(variance), 1e-5);
        assert_near(&fit["log_likelihood"], 30.0 * 0.75_f64.ln() + 10.0 * 0.25_f64.ln(), 1e-9);
        assert_near(&fit["test_log_loss"], -(0.75_f64 * 0.25).ln() / 2.0, 1e-6);
        assert_near(&fit["test_error_rate"], 0.5, 0.0);
        assert_near(&fit["demonstrated_features"][":price"], 3.25, 1e-12);
        assert_near(&fit["expected_features"][":price"], 3.25, 1e-6);
        assert_eq!([&fit["episodes"], &fit["actions"], &fit["beliefs"]], [40, 40, 1]);
        assert!(fit["converged"] == true && fit["objective"] == objective && fit["warnings"] == Value::Array(vec![]));
        folder.write("fit.json", &fit.to_string());
    }
    let policy = folder.json("policy model.ppl --weights fit.json");
    let (decision, cheaper) = (&policy["decisions"][0], &policy["decisions"][0]["actions"][0]);
    assert!(decision["seen"] == ":shelf" && cheaper["value"] == "3");
    assert_near(&cheaper["probability"], 0.75, 1e-6);
    assert_near(&cheaper["q"], -3.0 * 3_f64.ln(), 1e-5);
    assert_near(&policy["soft_value"], (1.0_f64 / 27.0 + 1.0 / 81.0).ln(), 1e-5);
    let over = folder.json("policy model.ppl --weights {:price,-1} --after [[:shelf,4]]");
    assert!(over["soft_value"] == -4.0 && over["decisions"] == Value::Array(vec![]));
}

#[test]
fn weights_are_recovered_from_the_episodes_that_policy_writes() {
    let corridor = ("{:goal 1.5, \"mud, deep\" -1}", vec![("/:goal", 1.5), ("/\"mud, deep\"", -1.0)]);
    let cart =
        ("{:Q [[-1 0.2] [0.2 -0.5]], :R [[-0.4]]}", vec![("/:Q/0/0", -1.0), ("/:Q/1/0", 0.2), ("/:R/0/0", -0.4)]);
    for (script, (weights, truth)) in [(CORRIDOR, corridor), (CART, cart)] {
        let (folder, planning) = (Folder::with(script), "model.ppl --horizon 8 --discount 0.9");
        folder.write("truth.edn", weights);
        folder.write(
            "runs.csv",
            &folder.output(&format!("policy {planning} --weights truth.edn --sample 1000 --seed 3")),
        );
        let fit = folder.json(&format!("learn {planning} --episodes runs.csv"));
        assert_eq!(fit["actions"], 8000);
        for (pointer, weight) in truth {
            let error = fit["standard_errors"].pointer(pointer).and_then(Value::as_f64).unwrap();
            assert!(error < 0.15, "{fit}");
            assert_near(fit["weights"].pointer(pointer).unwrap(), weight, 4.0 * error);
        }
        folder.write("fit.json", &fit.to_string());
        let policy = folder.json("policy model.ppl --horizon 8 --weights fit.json");
        assert!(policy["warnings"][0].as_str().unwrap().contains("--discount 0.9"));
        assert_eq!(policy["gain"].is_array(), script == CART);
    }
}

#[test]
fn a_fault_in_the_episodes_names_its_line() {
    let tables = [
        ("1,[0],1\n1,[1],1\n2,[0],1\n2,[3],1\n", "runs.csv:5:3", "episode 2, step 2: the agent cannot see [3]"),
        ("a,[0],1\nb,[1],:up\n", "runs.csv:3:7", "episode 2, step 1: :up is not an option"),
        ("1,[0],1\n1,[1],1\n1,[2],1\n1,[3],1\n", "runs.csv:5:3", ":horizon of 3"),
        ("1,[0],1\n2,[1],1\n1,[1],1\n", "runs.csv:4:1", "not adjacent"),
        ("1,[0],1\n1,[1],1\n#REF!,[2],1\n", "runs.csv:4:1", "#REF!"),
        ("1,[0,1\n", "runs.csv:2:3", "EDN"),
    ];
    for (rows, place, message) in tables {
        let folder = Folder::with(CORRIDOR);
        folder.write("runs.csv", &format!("episode,seen,action\n{rows}"));
        let outcome = folder.run("learn model.ppl --horizon 3 --episodes runs.csv");
        assert!(
            outcome.status == Some(1) && outcome.stderr.contains(place) && outcome.stderr.contains(message),
            "{outcome:?}"
        );
    }
}

#[test]
fn learn_warns_of_weights_that_the_data_leave_open() {
    let script = "(defn agent []
                    (let [price (decide :shelf [3 4])]
                      (feature :dollars price) (feature :cents (* 100 price)) (feature :visits 1)))
                  (def demonstrations [[[:shelf 3]] [[:shelf 3]] [[:shelf 4]]])";
    let folder = Folder::with(script);
    folder.write("shop.ppl", SHOP);
    folder.write("thrifty.csv", &sales(5, 0));
    let table = folder.output("learn model.ppl");
    assert!(
        table.contains("cannot tell :cents and :dollars apart") && table.contains("nothing about :visits"),
        "{table}"
    );
    let held = folder.json("learn model.ppl --l2 0 --fixed {:cents,0.01,:visits,0}");
    assert_near(&held["weights"][":dollars"], -1.0 - 2_f64.ln(), 1e-6);
    assert!(held["warnings"] == Value::Array(vec![]) && held["standard_errors"][":cents"].is_null());
    let endless = folder.json("learn shop.ppl --l2 0 --episodes thrifty.csv");
    assert!(endless["converged"] == false && endless["warnings"].to_string().contains("--l2"), "{endless}");
}

fn evaluate(text: &str) -> Result<Datum, Fault> {
    Session::new(Options::default()).eval(&Source::new("test.ppl", text))
}

#[test]
fn faults_say_what_is_wrong_and_where() {
    let cases = [
        ("(soft-policy (fn [] (decide :gate [])) {})", &["options", ":gate"][..]),
        ("(soft-policy (fn [] (decide (sample (normal 0 1)) [1 2])) {})", &["finite"]),
        ("(soft-policy (fn [] (decide :end [1 2])) {})", &[":end"]),
        ("(soft-policy (fn [] (feature :x 1e308) (feature :x 1e308)) {:x 1})", &[":x"]),
        ("(soft-policy agent {:price 1} {:horizn 3})", &[":horizn", ":horizon"]),
        ("(soft-policy agent {:price 1} {:discount 1.5})", &[":discount"]),
        ("(soft-policy agent {:price ##NaN})", &[":price"]),
        ("(soft-policy 3 {})", &["agent"]),
        ("(soft-value agent)", &["policy"]),
        ("(action-dist (soft-policy agent {:price 1}) :till)", &[":till", ":shelf"]),
        ("(advance (soft-policy agent {:price 1}) :shelf 5)", &["5", "3, 4"]),
        ("(learn-weights agent [[:shelf 3]])", &["episode 1, step 1", "pair"]),
        ("(learn-weights agent [[[:shelf 3]]] {:backup :optimal})", &[":optimal"]),
        (
            "(soft-policy (fn [] (let [x (sample (flip 0.5))] (feature :y (if (= x (decide :a [true false])) 1 0)))) {:y 1} {:backup :latent-crf})",
            &["MDP"],
        ),
        ("(defn on [] (decide 0 [1 2]) (recur)) (learn-weights on [[[0 1]]])", &[":horizon", ":discount", ":init"]),
        (
            "(defn on [] (decide 0 [1 2]) (recur)) (learn-weights on [[[0 1]]] {:horizon 2 :objective :feature-matching})",
            &["whole"],
        ),
        (
            "(defn on [] (decide 0 [1 2]) (recur)) (sample (episodes (soft-policy on {} {:discount 0.5})))",
            &[":horizon"],
        ),
        ("(defn on [] (decide 0 [1 2]) (recur)) (soft-policy on {} {:horizon 1000000000000})", &["memory"]),
        ("(defn vain [] (decide (soft-value (soft-policy vain {})) [1])) (soft-policy vain {})", &["deep"]),
        (
            "(soft-policy (linear-agent {:A [[1]] :B [[1]] :noise [[1]] :mean [0]}) {:Q [[-1]] :R [[-1]]})",
            &[":horizon"],
        ),
        (
            "(soft-policy (linear-agent {:A [[1]] :B [[1]] :noise [[1]] :mean [0]}) {:Q [[-1]] :R [[1]]} {:horizon 2})",
            &[":R"],
        ),
        ("(linear-agent {:A [[1]] :B [[1] [2]] :noise [[1]] :mean [0]})", &[":B"]),
    ];
    let mut problems = Vec::new();
    for (text, words) in cases {
        let fault = evaluate(&format!("{SHOP}\n{text}")).expect_err(text);
        let said = format!("{fault} {}", fault.help.as_deref().unwrap_or_default());
        if !said.starts_with("test.ppl:4:") || !words.iter().all(|word| said.contains(word)) {
            problems.push(format!("{text}: {said}"));
        }
    }
    assert_none(&problems);
}

#[test]
fn beliefs_without_end_are_refused() {
    let mut options = Options::default();
    options.limits.max_memory = 32 << 20;
    let counter = "(soft-policy (fn [] (loop [n 0] (decide n [:on]) (recur (inc n)))) {} {:discount 0.9})";
    let fault = Session::new(options).eval(&Source::new("test.ppl", counter)).unwrap_err().render(false);
    assert!(fault.contains("too many beliefs") && fault.contains(":horizon"), "{fault}");
}

#[test]
fn a_policy_keeps_the_definitions_under_which_it_was_made() {
    let script = "(def fare 2)
                  (defn rider [] (feature :cost (inc (* fare (decide :stop [1])))))
                  (defn value [] (soft-value (soft-policy rider {:cost -1})))
                  (def early (soft-policy rider {:cost -1}))
                  (def fare 5)
                  (def later (value))
                  (defn inc [x] x)
                  [(soft-value early) later (value)]";
    assert_eq!(evaluate(script).unwrap().to_string(), "[-3.0 -6.0 -5.0]");
}

#[test]
fn a_policy_outlives_its_tables() {
    let script = "(defn rider [fare] (feature :cost (* fare (decide :stop [1 2]))))
                  (def policies (mapv #(soft-policy (partial rider (quot % 2)) {:cost (- %)} {:backup :optimal}) (range 3000)))
                  (every? #(== (soft-value (policies %)) (- (* % (quot % 2)))) (range 3000))";
    assert_eq!(evaluate(script).unwrap(), Datum::Bool(true));
}

#[test]
fn every_backend_finds_the_posterior_over_weights() {
    // Three cheap purchases and a dear one: the likelihood of a weight w is exp(w) / (1 + exp(w))⁴.
    let script = "(defquery thrift []
                    (let [weight (sample (categorical {-2.0 1, 0.0 1}))
                          policy (soft-policy agent {:price weight})]
                      (factor (log-likelihood policy [[[:shelf 3]] [[:shelf 3]]]))
                      (observe (episodes policy) [[:shelf 3]])
                      (condition (= (sample (episodes policy)) [[:shelf 4]]))
                      (neg? weight)))";
    let folder = Folder::with(&format!("{SHOP}\n{script}"));
    let [thrifty, careless] = [-2.0, 0.0].map(|weight: f64| weight.exp() / (1.0 + weight.exp()).powi(4));
    for backend in Backend::ALL {
        let [samples, particles] =
            if matches!(backend, Backend::Pimh | Backend::Pgibbs) { ["500", "20"] } else { ["8000", "8000"] };
        let answer = folder
            .json(&format!("run model.ppl --backend {backend} --samples {samples} --particles {particles} --seed 1"));
        let result = &answer["predictions"][0];
        let tolerance = result["mcse"].as_f64().map_or(1e-12, |error| 4.0 * error);
        assert!(tolerance < 0.15, "{answer}");
        assert_near(&result["mean"], thrifty / (thrifty + careless), tolerance);
    }
}

/// A move of -1, 0 or 1 that goes as meant three times in five, and otherwise in one of the other ways.
const SLIPS: [&str; 5] = [
    "(sample (categorical (assoc {-1 1, 0 1, 1 1} move 3)))",
    "(first (sample (categorical (for [slip [-1 0 1]] [[slip] (if (= slip move) 3 1)]))))",
    "(if (sample (flip 0.4)) move (sample (uniform-discrete -1 2)))",
    "(do (store :move move) (if (sample (flip 0.4)) (retrieve :move) (sample (uniform-choice [-1 0 1]))))",
    "(let [meant (fn [] move)] (dec (mod (+ (sample (discrete [3 1 1])) (inc (meant))) 3)))",
];

#[test]
fn options_that_lead_to_one_draw_keep_their_own_chances_and_features() {
    for (slip, effort) in SLIPS.iter().flat_map(|slip| [(slip, 0.0), (slip, 0.7)]) {
        let step = |later: [f64; 6], _| {
            std::array::from_fn(|x| {
                let worth = |meant: i32, slip: i32| {
                    let next = (x as i32 + slip).clamp(0, 5);
                    (if slip == meant { 0.6 } else { 0.2 }) * (0.3 * f64::from(next) + later[next as usize])
                };
                let q =
                    |meant: i32| (-1..=1).map(|slip| worth(meant, slip)).sum::<f64>() - effort * f64::from(meant.abs());
                (-1..=1).map(|meant| (q(meant) - 0.1 * (x * x) as f64).exp()).sum::<f64>().ln()
            })
        };
        let truth = (0..7).fold([0.0; 6], step)[2];
        let script = format!(
            "(defn agent []
               (loop [state {{:x 2}}]
                 (let [move (decide state [-1 0 1]), state (update state :x + 0)]
                   (feature :height (* (:x state) (:x state)))
                   (feature :effort (* {effort} (abs move)))
                   (let [x (max 0 (min 5 (+ {slip} (:x state))))]
                     (feature :gain x)
                     (recur (assoc state :x x))))))
             (soft-value (soft-policy agent {{:height -0.1, :effort -1, :gain 0.3}} {{:horizon 7}}))"
        );
        for (disabled, nursery) in [(vec![], None), (vec![], Some(1)), (vec![Shortcut::Memo], None)] {
            let mut session = Session::new(Options { disabled, nursery, ..Options::default() });
            let value = session.eval(&Source::new("agent.ppl", &script)).unwrap().as_f64().unwrap();
            assert!((value - truth).abs() < 1e-12, "{value} for {truth}\n{script}");
        }
    }
}
