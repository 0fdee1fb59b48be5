//! A map lists its entries as they were written, and yet equal maps are one state wherever no run can tell.

use std::sync::Mutex;

use verger::data::{Data, Format};
use verger::rand::{RngExt, SeedableRng};
use verger::{Backend, Options, Prediction, Rng, Session, Shortcut, Source, Watcher};

use super::{SAMPLERS, compile, infer, named, on, on_the_filter};

fn eval(session: &mut Session, text: &str) -> String {
    session.eval(&Source::new("model.ppl", text)).unwrap_or_else(|fault| panic!("{fault}\n{text}")).to_string()
}

#[test]
fn the_values_of_a_literal_line_up_with_a_parallel_vector() {
    for prior in ["prior", "(first (shuffle [prior prior]))", "(assoc prior :sun (sample (dirac 0.7)))"] {
        let model = compile(&format!(
            "(def prior {{:sun 0.7, :cloud 0.2, :rain 0.1}})
             (def umbrella [0.05 0.3 0.9])
             (defquery weather []
               (let [prior {prior}, i (sample (discrete (vals prior)))]
                 (observe (flip (nth umbrella i)) true)
                 (predict :sun (= :sun (nth (keys prior) i)))))"
        ));
        let (answer, wanted) = (infer(&model, &on(Backend::Marginal)), 0.035 / 0.185);
        assert!(answer.exact && (named(&answer, ":sun").mean.unwrap() - wanted).abs() < 1e-12, "{prior}");
        for backend in SAMPLERS {
            let answer = infer(&model, &Options { samples: Some(1500), particles: Some(20), ..on(backend) });
            // Sorted keys would give 0.94. Twenty particles have a standard error of about 0.09.
            assert!((named(&answer, ":sun").mean.unwrap() - wanted).abs() < 0.3, "{backend}: {prior}");
        }
    }
}

#[test]
fn what_is_derived_from_a_map_keeps_its_order() {
    for (text, wanted) in [
        ("(keys (array-map :z 1 :a 2))", "(:z :a)"),
        ("(keys {:z x, :a 2})", "(:z :a)"),
        ("(keys '{z 1, a 2})", "(z a)"),
        ("(keys (zipmap [:z :a :z :m] [x 2 3 4]))", "(:z :a :m)"),
        ("(vals (assoc m :a 9 :b 8))", "(1 9 3 8)"),
        ("(vals (update m :z inc))", "(2 2 3)"),
        ("(keys (assoc (dissoc m :z) :z 0))", "(:a :m :z)"),
        (
            "(loop [left m, keys []] (if (empty? left) keys (recur (rest left) (conj keys (key (first left))))))",
            "[:z :a :m]",
        ),
        ("(keys (assoc-in nil [:z] x))", "(:z)"),
        ("(keys (-> {} (assoc :z x) (assoc :a 2)))", "(:z :a)"),
        ("(keys (merge m {:y x, :a 0, :b 5}))", "(:z :a :m :y :b)"),
        ("(keys (merge-with + m {:y x, :a 0, :b 5}))", "(:z :a :m :y :b)"),
        ("(keys (select-keys m [:m :z]))", "(:m :z)"),
        ("(vals (into {} (for [[k v] m] [k (* 2 v)])))", "(2 4 6)"),
        ("(vals (reduce-kv (fn [all k v] (assoc all k (- v))) {} m))", "(-1 -2 -3)"),
        ("(vals (update-vals m inc))", "(2 3 4)"),
        ("[(first m) (last m) (vec m)]", "[[:z 1] [:m 3] [[:z 1] [:a 2] [:m 3]]]"),
        ("(keys (frequencies [9 x 9 5]))", "(9 1 5)"),
        ("(keys (group-by odd? [x 2]))", "(true false)"),
        ("(keys (into (sorted-map) m))", "(:a :m :z)"),
        ("(keys (assoc (empty (sorted-map :q x)) :z 1 :a 2))", "(:a :z)"),
        ("(keys (sample ((conditional (query [] m)))))", "(:z :a :m)"),
        ("[(= m {:a 2, :m 3, :z 1}) (count (set [m {:a 2, :m 3, :z 1}])) (str m)]", "[true 1 \"{:a 2, :m 3, :z 1}\"]"),
    ] {
        // The draw keeps the compiler from working it out.
        let body = format!("(let [x (sample (uniform-discrete 1 2)), m (assoc {{:z 0, :a 2, :m 3}} :z x)] {text})");
        assert_eq!(eval(&mut Session::new(Options::default()), &body), wanted, "{text}");
        let model = compile(&format!("(defquery listed [] (= '{wanted} {body}))"));
        for disabled in [vec![], vec![Shortcut::Inlining]] {
            let answer = infer(&model, &Options { disabled, ..on(Backend::Marginal) });
            assert_eq!(answer.predictions[0].mean, Some(1.0), "{text}");
        }
    }
}

#[test]
fn a_map_of_any_size_lists_as_a_vector_of_its_keys_would() {
    let mut rng = Rng::seed_from_u64(1);
    for keys in [3, 12, 50, 150] {
        let (mut changes, mut listings, mut order) = (Vec::new(), Vec::new(), Vec::new());
        for turn in 0..6 * keys {
            let (key, adds) = (rng.random_range(0..keys), rng.random_bool(if turn < 3 * keys { 0.8 } else { 0.15 }));
            if !adds {
                order.retain(|&other| other != key);
            } else if !order.contains(&key) {
                order.push(key);
            }
            changes.push(format!("[{adds} {key}]"));
            listings.push(format!("{order:?}"));
        }
        let text = format!(
            "(let [maps (rest (reductions (fn [m [adds k]] (if adds (assoc m k k) (dissoc m k))) {{}} [{}]))]
               [(= (map #(vec (keys %)) maps) [{1}])
                (= (map ffirst maps) (map first [{1}]))
                (every? #(= 1 (count (set [% (into (sorted-map) %) (into {{}} (reverse %))]))) maps)])",
            changes.join(" "),
            listings.join(" ")
        );
        assert_eq!(eval(&mut Session::new(Options::default()), &text), "[true true true]", "{keys} keys");
    }
}

#[test]
fn a_file_gives_its_columns_in_order() {
    for width in [3, 40] {
        let joined = |cell: fn(usize) -> String, between| (1..=width).rev().map(cell).collect::<Vec<_>>().join(between);
        let numbers = joined(|n| n.to_string(), " ");
        let object = format!("{{{}}}", joined(|n| format!("\"x{n}\": {n}"), ", "));
        for (format, text) in [
            (Format::Table, format!("{}\n{}\n", joined(|n| format!("x{n}"), ","), numbers.replace(' ', ","))),
            (Format::Json, format!("[{object}]")),
            (Format::JsonLines, object),
            (Format::Edn, format!("[{{{}}}]", joined(|n| format!(":x{n} {n}"), " "))),
        ] {
            let mut session = Session::new(Options::default());
            session.bind_data("rows", Data::parse(&Source::new("rows", text), format).unwrap()).unwrap();
            assert_eq!(eval(&mut session, "(map vals rows)"), format!("(({numbers}))"));
            let moved = eval(&mut session, "(vals (assoc (dissoc (first rows) :x1) :one 1))");
            assert_eq!(moved, format!("({numbers})"));
        }
    }
}

#[test]
fn a_row_takes_new_entries_in_their_order() {
    for (text, wanted) in [("y\n1\n", "[:y :z :a :m]"), ("y,x\n1,2\n", "[:y :x :z :a :m]")] {
        let mut session = Session::new(Options::default());
        session.bind_data("rows", Data::parse(&Source::new("rows", text), Format::Table).unwrap()).unwrap();
        let query = format!(
            "(defquery q [rows] (= {wanted} (keys (merge (first rows) {{:z (sample (flip 0.5)), :a 1, :m 2}}))))"
        );
        let model = session.compile(&Source::new("model.ppl", query), None).unwrap();
        assert_eq!(infer(&model, &on(Backend::Marginal)).predictions[0].mean, Some(1.0), "{text}");
    }
}

/// The state is one of two equal maps, written in different orders.
fn two_spellings(value: &str, result: &str) -> String {
    format!(
        "(defquery spellings []
           (loop [turn 0, state nil]
             (if (= turn 4)
               {result}
               (let [state (if (sample (flip 0.25)) {{:in [{{:a {value}, :b 2}}]}} {{:in [{{:b 2, :a {value}}}]}})]
                 (observe (flip 0.5) true)
                 (predict :state state)
                 (recur (inc turn) state)))))"
    )
}

#[test]
fn equal_maps_in_different_orders_are_one_state() {
    for value in ["1", "turn"] {
        let answer = infer(&compile(&two_spellings(value, "(get-in state [:in 0 :b])")), &on(Backend::Marginal));
        assert_eq!((answer.exact, answer.effort.peak_states), (true, Some(1)), "{value}");
    }
}

#[test]
fn a_use_that_ignores_the_order_keeps_no_runs_apart() {
    for (result, mean) in [
        ("(reduce + (vals counts))", 5.0),
        ("(reduce + 1 (vals counts))", 6.0),
        ("(apply + (vals counts))", 5.0),
        ("(sum (vals counts))", 5.0),
        ("(count (keys counts))", 3.0 * (1.0 - (2.0_f64 / 3.0).powi(5))),
        ("(contains? (set (keys counts)) 0)", 1.0 - (2.0_f64 / 3.0).powi(5)),
        ("(= 0 (first (sort (keys counts))))", 1.0 - (2.0_f64 / 3.0).powi(5)),
        ("(sample (categorical counts))", 1.0),
    ] {
        let model = compile(&format!(
            "(defquery tally []
               (loop [turn 0, counts {{}}]
                 (if (= turn 5)
                   {result}
                   (let [counts (update counts (sample (uniform-discrete 0 3)) (fnil inc 0))]
                     (observe (flip 0.5) true)
                     (recur (inc turn) counts)))))"
        ));
        let answer = infer(&model, &on_the_filter());
        // Five draws fall among three keys in 21 ways.
        assert_eq!((answer.exact, answer.effort.peak_states), (true, Some(21)), "{result}");
        assert!((answer.predictions[0].mean.unwrap() - mean).abs() < 1e-12, "{result}");
    }
}

#[test]
fn a_listing_still_tells_them_apart() {
    let models = [
        two_spellings("1", "(= :a (ffirst (get-in state [:in 0])))"),
        two_spellings("turn", "(= [:a :b] (keys (get-in state [:in 0])))"),
        "(= :a (ffirst (sample (categorical [[{:a 1, :b 2} 1] [{:b 2, :a 1} 3]]))))".into(),
        "(= :a (ffirst (sample (uniform-choice [{:a 1, :b 2} {:b 2, :a 1} {:b 2, :a 1} {:b 2, :a 1}]))))".into(),
        "(= :a (ffirst (sample ((conditional (query [] (if (sample (flip 0.25)) {:a 1, :b 2} {:b 2, :a 1})))))))".into(),
        "(= 0 (ffirst (reduce (fn [m _] (observe (flip 0.5) true) (assoc m (sample (uniform-discrete 0 4)) 1)) {} (range 5))))"
            .into(),
    ];
    for text in models {
        let answer = infer(&compile(&text), &on(Backend::Marginal));
        assert!(answer.exact && (named(&answer, "result").mean.unwrap() - 0.25).abs() < 1e-12, "{text}");
    }
}

#[test]
fn a_late_listing_hands_no_prediction_over_twice() {
    #[derive(Default)]
    struct Taker(Mutex<Vec<String>>);

    impl Watcher for Taker {
        fn take(&self, prediction: Prediction) -> Option<Prediction> {
            self.0.lock().unwrap().push(format!("{} {}", prediction.label, prediction.index));
            None
        }
    }

    let (model, taker) = (compile(&two_spellings("1", "(ffirst (get-in state [:in 0]))")), Taker::default());
    model.infer(&Options { filtering: true, ..on(Backend::Marginal) }, &taker).unwrap();
    assert_eq!(*taker.0.lock().unwrap(), [":state 0", ":state 1", ":state 2", ":state 3", "result 0"]);
}
