//! Goals, against agents that keep their destination in their state, and route choice on large networks.

use std::process::Command;

use serde_json::Value;
use verger::{Datum, Options, Session, Source};

use crate::command_line::{Folder, assert_near};
use crate::support::{VERGER, finish};

fn numbers(program: &str) -> Vec<f64> {
    let value = Session::new(Options::default()).eval(&Source::new("test.ppl", program));
    let value = value.unwrap_or_else(|fault| panic!("{fault}"));
    value.as_slice().unwrap().iter().map(|number| Datum::as_f64(number).unwrap()).collect()
}

/// `walker` wanders a random graph of `size` places, and `traveller` stops at its goal. A ring keeps all within reach.
fn random_graph(seed: u64, size: u64, slip: f64) -> String {
    let mut state = seed * 7919 + 1;
    let mut below = |bound: u64| {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (state >> 33) % bound
    };
    let road = |to: u64, toll: u64| format!("[{to} {toll}]");
    let roads = (0..size).map(|from| {
        let others: Vec<String> = (0..1 + below(2)).map(|_| road(below(size), below(3))).collect();
        format!("[{} {}]", road((from + 1) % size, below(3)), others.join(" "))
    });
    format!(
        "(def roads [{}])
         (defn go [here]
           (let [[to toll] ((roads here) (decide here (range (count (roads here)))))]
             (feature :step 1)
             (feature :toll toll)
             (if (sample (flip {slip})) (mod (inc here) {size}) to)))
         (defn traveller [goal] (loop [here (sample (uniform-discrete 0 2))] (when (not= here goal) (recur (go here)))))
         (def walker (partial traveller :nowhere))
         (def weights {{:step -1.3, :toll -0.4}})",
        roads.collect::<Vec<_>>().join(" ")
    )
}

#[test]
fn a_goal_agrees_with_an_agent_that_keeps_it_in_its_state() {
    let figures = "(defn figures [policy trips]
                     (concat [(soft-value policy) (causal-entropy policy) (:toll (expected-features policy))
                              (log-likelihood policy trips) (observe* (seen-dist policy) 0)]
                             (map #(observe* (episodes policy) %) trips)))";
    for seed in 0..12 {
        let (size, slip) = (3 + seed % 6, if seed % 2 == 0 { 0.0 } else { 0.25 });
        for options in ["", ":horizon 5", ":discount 0.8", ":backup :optimal", ":backup :latent-crf"] {
            let found = numbers(&format!(
                "{} {figures}
                 (flatten (for [goal (range 1 {size})
                                :let [kept (soft-policy (partial traveller goal) weights {{{options}}})
                                      trips (repeatedly 3 #(sample* (episodes kept)))]]
                            (map vector (figures kept trips)
                                        (figures (soft-policy walker weights {{:goal goal {options}}}) trips))))",
                random_graph(seed, size, slip)
            ));
            assert_eq!(found.len() as u64, 16 * (size - 1));
            for pair in found.chunks(2) {
                assert!((pair[0] - pair[1]).abs() < 1e-8, "seed {seed}, {options}: {pair:?}");
            }
        }
    }
}

#[test]
fn learning_with_goals_agrees_with_one_agent_for_all_destinations() {
    for (seed, slip, options) in
        [(1, 0.0, ""), (2, 0.2, ""), (3, 0.2, ":objective :feature-matching"), (4, 0.2, ":horizon 6")]
    {
        let found = numbers(&format!(
            "{}
             (def goals (take 60 (cycle [2 3 4])))
             (def horizon (select-keys {{{options}}} [:horizon]))
             (def trips (mapv #(sample* (episodes (soft-policy walker weights (assoc horizon :goal %)))) goals))
             (defn commuter []
               (let [goal (sample (uniform-choice [2 3 4]))]
                 (loop [here (sample (uniform-discrete 0 2))]
                   (when (not= here goal)
                     (let [[to toll] ((roads here) (decide [here goal] (range (count (roads here)))))]
                       (feature :step 1)
                       (feature :toll toll)
                       (recur (if (sample (flip {slip})) (mod (inc here) 6) to)))))))
             (def told (map (fn [trip goal] (mapv (fn [[here road]] [[here goal] road]) trip)) trips goals))
             (def options {{:l2 0.1, :errors true {options}}})
             (for [fit [(learn-weights commuter told options) (learn-weights walker trips (assoc options :goals goals))]
                   part [:weights :standard-errors], name [:step :toll]]
               (get-in fit [part name]))",
            random_graph(seed, 6, slip)
        ));
        assert!((0..4).all(|at| (found[at] - found[at + 4]).abs() < 1e-4), "seed {seed}: {found:?}");
    }
}

#[test]
fn only_what_a_run_can_reach_counts() {
    // Past the goal lies a trap that would cost for ever. Every place has the same options, so the runs there are equal.
    let found = numbers(
        "(defn corridor [] (loop [x 0] (decide x [:on]) (feature :step 1) (recur (min 3 (inc x)))))
         (defn hopper [] (loop [x 0] (let [to (decide x [0 1 2])] (feature :step 1) (recur to))))
         [(soft-value (soft-policy corridor {:step -1} {:goal 2})) (soft-value (soft-policy hopper {:step -1} {:goal 2}))]",
    );
    let hop = f64::exp(-1.0);
    assert!(found[0] == -2.0 && (found[1] - (hop / (1.0 - 2.0 * hop)).ln()).abs() < 1e-9, "{found:?}");
}

/// A grid of streets, `wide` by `high`, of which some are hilly and the eastward ones have tolls.
fn town(wide: usize, high: usize) -> String {
    format!(
        "(defn streets [[x y]]
           (filter (fn [[x y]] (and (< -1 x {wide}) (< -1 y {high}))) [[(inc x) y] [(dec x) y] [x (inc y)] [x (dec y)]]))
         (defn agent []
           (loop [here [(sample (uniform-discrete 0 {wide})) (sample (uniform-discrete 0 {high}))]]
             (let [[x y :as to] (decide here (streets here))]
               (feature :step 1)
               (feature :hill (if (zero? (mod (+ (* x x) (* 3 y)) 5)) 1 0))
               (feature :toll (if (and (> x (first here)) (odd? y)) 1 0))
               (recur to))))"
    )
}

/// V of each junction of the town, by plain soft value iteration.
fn iterated(wide: usize, high: usize, goal: [usize; 2], [step, hill, toll]: [f64; 3]) -> Vec<Vec<f64>> {
    let mut values = vec![vec![-1e9; high]; wide];
    values[goal[0]][goal[1]] = 0.0;
    for _ in 0..wide + high + 300 {
        for (x, y) in (0..wide).flat_map(|x| (0..high).map(move |y| (x, y))).filter(|&(x, y)| [x, y] != goal) {
            let streets = [(x + 1, y), (x.wrapping_sub(1), y), (x, y + 1), (x, y.wrapping_sub(1))];
            let q = |(a, b): (usize, usize)| {
                let utility = step + hill * f64::from((a * a + 3 * b) % 5 == 0) + toll * f64::from(a > x && b % 2 == 1);
                utility + values[a][b]
            };
            let qs: Vec<f64> = streets.into_iter().filter(|&(a, b)| a < wide && b < high).map(q).collect();
            let best = qs.iter().copied().fold(f64::NEG_INFINITY, f64::max);
            values[x][y] = best + qs.iter().map(|q| (q - best).exp()).sum::<f64>().ln();
        }
    }
    values
}

#[test]
fn the_whole_table_of_a_large_network_agrees_with_value_iteration() {
    // Along the second, exp V falls to about 1e-700.
    for (wide, high, goal, step) in [(26, 24, [20, 3], -1.8), (300, 2, [0, 1], -5.5)] {
        let line = format!(
            "policy model.ppl --weights {{:step,{step},:hill,-0.7,:toll,-0.3}} --goal [{},{}] --format csv",
            goal[0], goal[1]
        );
        let table = Folder::with(&town(wide, high)).output(&line);
        let expected = iterated(wide, high, goal, [step, -0.7, -0.3]);
        let mut rows = table.lines();
        assert_eq!(rows.next(), Some("step,belief,seen,action,probability,q,value"));
        let mut total = 0.0;
        for row in rows {
            let cells: Vec<&str> = row.split(',').collect();
            let place: Vec<usize> =
                cells[2].trim_matches(['[', ']']).split(' ').map(|at| at.parse().unwrap()).collect();
            let [probability, q, value] = [4, 5, 6].map(|column| cells[column].parse::<f64>().unwrap());
            assert!((value - expected[place[0]][place[1]]).abs() < 1e-9, "{row}");
            assert!((probability - (q - value).exp()).abs() < 1e-9, "{row}");
            total += probability;
        }
        assert!((total - (wide * high - 1) as f64).abs() < 1e-6, "every junction but the goal is there once");
    }
}

#[test]
fn a_table_with_a_horizon_has_what_each_step_can_reach() {
    let folder = Folder::with("(defn agent [] (loop [x 0] (recur (+ x (decide x [1 2])))))");
    let table = folder.output("policy model.ppl --weights {} --horizon 3 --goal 3 --format csv");
    let places = table.lines().skip(1).step_by(2).map(|row| row.split(',').step_by(2).take(2).collect::<Vec<_>>());
    let mut places: Vec<String> = places.map(|cells| cells.join(" ")).collect();
    places.sort();
    assert_eq!(places, ["1 0", "2 1", "2 2", "3 2", "3 4"]);
}

#[test]
fn sums_over_paths_learn_what_the_general_solver_does() {
    for (wide, high, step, goals) in [(24, 22, -1.8, 10), (260, 2, -4.0, 2)] {
        let folder = Folder::with(&town(wide, high));
        let mut trips = "episode,seen,action,Going To\n".to_owned();
        for number in 0..goals {
            let goal = format!("[{},{}]", number * 7 % wide, number % high);
            let weights = format!("{{:step,{step},:hill,-0.7,:toll,-0.3}}");
            let drawn =
                folder.output(&format!("policy model.ppl --weights {weights} --goal {goal} --sample 12 --seed 1"));
            // The last trip of each goal is cut off.
            let rows: Vec<&str> = drawn.lines().skip(1).collect();
            trips.extend(rows[..rows.len() - 1].iter().map(|row| format!("g{number}-{row}\n")));
        }
        folder.write("trips.csv", &trips);
        // With sure moves the latent CRF is the same model, and it is solved by policy iteration.
        let line = "learn model.ppl --episodes trips.csv --goal going-to --l2 0.1";
        let fit = folder.json(line);
        folder.write("fit.json", &fit.to_string());
        let general = folder.json(&format!("{line} --backup latent-crf --init fit.json"));
        assert!(fit["converged"] == true && fit["beliefs"] == wide * high, "{fit}");
        assert_near(&fit["log_likelihood"], general["log_likelihood"].as_f64().unwrap(), 1e-5);
        for (name, truth) in [(":step", step), (":hill", -0.7), (":toll", -0.3)] {
            for part in ["weights", "standard_errors", "expected_features"] {
                assert_near(&fit[part][name], general[part][name].as_f64().unwrap(), 1e-4);
            }
            assert_near(
                &fit["covariance"][name][":toll"],
                general["covariance"][name][":toll"].as_f64().unwrap(),
                1e-6,
            );
            assert_near(&fit["weights"][name], truth, 4.0 * fit["standard_errors"][name].as_f64().unwrap());
        }
        assert_eq!(folder.json(&format!("{line} --threads 1"))["weights"], fit["weights"]);
    }
}

#[test]
fn the_errors_of_a_weight_for_each_row_of_a_town_are_those_of_the_general_solver() {
    let folder = Folder::with(&town(26, 20).replace("(feature :step 1)", "(feature :step 1) (feature y 1)"));
    let rows: String = (0..20).map(|row| format!("{row},{},", f64::from(row % 3) / -10.0)).collect();
    let mut trips = "episode,seen,action,goal\n".to_owned();
    for (number, goal) in ["[3,2]", "[20,17]"].into_iter().enumerate() {
        let line = format!("policy model.ppl --weights {{{rows}:step,-1.8,:hill,-0.7,:toll,-0.3}} --goal {goal}");
        let drawn = folder.output(&format!("{line} --sample 20 --seed 1"));
        trips.extend(drawn.lines().skip(1).map(|row| format!("g{number}-{row}\n")));
    }
    folder.write("trips.csv", &trips);
    for objective in ["likelihood", "feature-matching"] {
        let line = format!("learn model.ppl --episodes trips.csv --goal goal --l2 1 --objective {objective}");
        let fit = folder.json(&line);
        folder.write("fit.json", &fit.to_string());
        // So slight a discount changes nothing but the solver.
        let general = folder.json(&format!("{line} --discount 0.9999999999 --init fit.json"));
        let errors = general["standard_errors"].as_object().unwrap();
        assert_eq!(errors.len(), 23);
        for (name, error) in errors {
            assert_near(&fit["standard_errors"][name], error.as_f64().unwrap(), 1e-5);
            assert_near(&fit["weights"][name], general["weights"][name].as_f64().unwrap(), 1e-4);
        }
    }
}

#[test]
fn steps_that_draw_nothing_count_what_the_filter_counts() {
    // Features come on both sides of the loop's head, and a few places draw, on either side of it.
    let folder = Folder::with(
        "(defn agent []
           (loop [here 0]
             (feature :height (mod here 3))
             (when (and (< here 30) (or (not= here 11) (sample (flip 0.7))))
               (let [stride (decide here [1 2 5])]
                 (feature :height 0.5)
                 (feature [:stride stride] 1)
                 (recur (+ here (if (and (= here 7) (sample (flip 0.4))) 3 stride)))))))",
    );
    let line = "policy model.ppl --weights {:height,-0.4,[:stride,1],0.2,[:stride,2],0,[:stride,5],-1}";
    for backup in ["causal", "latent-crf"] {
        let [quick, plain] =
            ["", " --disable run-ahead,memo"].map(|flags| folder.json(&format!("{line} --backup {backup}{flags}")));
        assert!(quick["beliefs"] == 30 && plain["beliefs"] == 30);
        assert_near(&quick["soft_value"], plain["soft_value"].as_f64().unwrap(), 1e-12);
        for (name, count) in plain["expected_features"].as_object().unwrap() {
            assert_near(&quick["expected_features"][name], count.as_f64().unwrap(), 1e-12);
        }
    }
}

#[test]
fn a_destination_is_inferred_from_part_of_a_trip() {
    let goals = [[0, 0], [23, 0], [12, 21]];
    let answer = Folder::with(&format!(
        "{}
         (defquery whither []
           (let [goal (sample (uniform-choice [[0 0] [23 0] [12 21]]))
                 policy (soft-policy agent {{:step -1.8, :hill -0.7, :toll -0.3}} {{:goal goal}})]
             (doseq [[here to] (partition 2 1 [[12 8] [13 8] [13 7]])]
               (observe (action-dist policy here) to))
             (= goal [23 0])))",
        town(24, 22)
    ))
    .json("run model.ppl");
    let likelihoods = goals.map(|goal| {
        let values = iterated(24, 22, goal, [-1.8, -0.7, -0.3]);
        (values[13][7] - values[12][8]).exp()
    });
    assert_eq!(answer["exact"], true);
    assert_near(&answer["predictions"][0]["mean"], likelihoods[1] / likelihoods.iter().sum::<f64>(), 1e-9);
}

#[test]
fn faults_about_goals_point_at_their_cells() {
    let folder = Folder::with("(defn agent [] (loop [x 0] (feature :step 1) (recur (mod (+ x (decide x [1 2])) 5))))");
    for (rows, mention) in [
        ("1,0,1,7\n", "never sees the goal 7"),
        ("1,0,1,3\n1,1,2,4\n", "set out with another goal, 3"),
        ("1,0,1,1\n1,1,2,1\n", "that is its goal"),
        ("1,0,1,\n", "has no value"),
    ] {
        folder.write("trips.csv", &format!("episode,seen,action,goal\n{rows}"));
        folder.refuses("learn model.ppl --episodes trips.csv --goal goal", 1, mention);
        folder.refuses("learn model.ppl --episodes trips.csv --goal goal", 1, "trips.csv:");
    }
    folder.refuses("learn model.ppl --episodes trips.csv --goal end", 1, "no column named `end`");
    folder.refuses(
        "eval --file model.ppl (learn-weights,agent,[[[0,1]]],{:goals,[1,2]})",
        1,
        "one goal for each episode",
    );
    folder.refuses("eval --file model.ppl (soft-policy,agent,{:step,-1},{:goals,[1]})", 1, "one :goal");
    Folder::with(&town(24, 22)).refuses(
        "policy model.ppl --weights {:step,-1,:hill,0,:toll,0} --goal [3,3]",
        1,
        "diverge",
    );
}

const MENU: &str =
    "(defn agent [] (let [dish (decide :menu [:soup :fish :pie])] (when (not= dish :soup) (feature dish 1))))
                    (def demonstrations (for [[dish n] {:soup 10, :fish 20, :pie 40}, _ (range n)] [[:menu dish]]))";

#[test]
fn the_covariance_is_that_of_the_multinomial_logit() {
    let folder = Folder::with(MENU);
    for (objective, correction) in [("likelihood", 1.0), ("feature-matching", 70.0 / 68.0)] {
        let fit = folder.json(&format!("learn model.ppl --l2 0 --objective {objective} --report fit.html"));
        for (row, column, own) in [(":fish", ":fish", 1.0 / 20.0), (":pie", ":pie", 1.0 / 40.0), (":pie", ":fish", 0.0)]
        {
            assert_near(&fit["covariance"][row][column], (0.1 + own) * correction, 1e-5);
        }
    }
    let page = folder.read("fit.html");
    assert!(page.matches("<svg").count() == 2 && page.contains(":fish") && page.contains("log-loss"), "{page}");
    folder.refuses("learn model.ppl --report model.ppl", 2, "model.ppl");
    assert_eq!(folder.read("model.ppl"), MENU);
}

#[test]
fn the_repl_learns_and_then_shows_the_policy() {
    let input = format!("{MENU}\n:learn --l2 0\n:policy --format json\n");
    let outcome = finish(Command::new(VERGER).args(["repl", "--seed", "1"]), &input);
    assert!(outcome.status == Some(0) && outcome.stdout.contains("Learnt by likelihood"), "{outcome:?}");
    let policy: Value = serde_json::from_str(&outcome.stdout[outcome.stdout.find('{').unwrap()..]).unwrap();
    assert_near(&policy["decisions"][0]["actions"][0]["probability"], 4.0 / 7.0, 1e-6);
}
