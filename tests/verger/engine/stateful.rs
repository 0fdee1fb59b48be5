//! Turns bytes into a small filter whose state is made of collections. Fewer or smaller bytes give a simpler one.

/// For each kind of expression: its letter, its leaves, and its templates. A capital letter alone stands for such an
/// expression. The state is the integer `n`, the vector `v`, the list `l`, the set `s` and the map `m`, which all hold
/// integers. `x` is an integer too, and `t` is the time.
const GRAMMAR: &[(&str, &[&str], &[&str])] = &[
    (
        "I",
        &["n", "x", "0", "1", "n", "(mod t 3)", "(sample (uniform-discrete 0 2))"],
        &[
            "(mod (+ I I ) 3)",
            "(if B I I )",
            "(min 3 (count C ))",
            "(nth Q (mod I 3) I )",
            "(get V I 0)",
            "(get M I I )",
            "(or ( S I ) 2)",
            "(or ( M I ) 0)",
            "(or (first C ) 1)",
            "(or (second Q ) 0)",
            "(or (last Q ) 2)",
            "(or (peek V ) 0)",
            "(mod (reduce + 0 C ) 4)",
            "(apply max 0 C )",
            "(mod (sum (vals M )) 3)",
            "(let [x I ] I )",
            "(let [[x y] [ I I ]] (max y I ))",
            "(reduce (fn [n x] I ) I C )",
            "(min 2 (depth Q ))",
            "(total C )",
            "(remembered-total C )",
            "((:effect (nth rules (mod I 3))) I )",
            "((if B inc (fn [x] I )) (mod I 2))",
            "(get-in {:a {:b V }} [:a :b I ] 1)",
            "(:k (assoc-in {:k 0} [(if B :k :j)] I ))",
            "(case (mod I 3) 0 I 1 I 2)",
            "(sample (categorical (cons [ I 1] (map (fn [x] [ I (inc x)]) C ))))",
            "(sample (categorical (assoc M 3 0.5)))",
            "(sample (discrete (conj V 1)))",
            "(sample (uniform-choice (conj L I )))",
            "(sample (dirac I ))",
            "(sample (binomial 2 P ))",
            "(loop [left C , x 0] (if (empty? left) x (recur (rest left) (mod (+ (first left) I ) 3))))",
            "(loop [left (seq C ), x 0] (if left (if B (first left) (recur (next left) I )) x))",
        ],
    ),
    (
        "B",
        &["(even? n)", "(< x 1)", "(contains? s 1)", "(sample (flip 0.4))"],
        &[
            "(sample (flip P ))",
            "(= I I )",
            "(not= Q Q )",
            "(= S S )",
            "(= M M )",
            "(< I I )",
            "(and B B )",
            "(or B (not B ))",
            "(empty? C )",
            "(nil? (not-empty M ))",
            "(contains? S I )",
            "(contains? M I )",
            "(subset? (:needs (nth rules (mod I 3))) S )",
            "(superset? S S )",
            "(boolean (some (fn [x] B ) C ))",
            "(every? S C )",
            "(vector? Q )",
            "(contains? (set (map (fn [x] [:at x]) C )) [:at I ])",
        ],
    ),
    (
        "V",
        &["v", "v", "[]", "[1 0]"],
        &[
            "[ I I ]",
            "(conj V I )",
            "(vec C )",
            "(if B V V )",
            "(mapv (fn [x] I ) C )",
            "(filterv (fn [x] B ) C )",
            "(into V C )",
            "(assoc (conj V 0) 0 I )",
            "(pop (conj V 1))",
            "(sample (categorical [[ V 1] [ V 2]]))",
        ],
    ),
    (
        "L",
        &["l", "l", "()", "(list 2 0)"],
        &[
            "(cons I C )",
            "(conj L I I )",
            "(rest C )",
            "(if B L L )",
            "(concat C C )",
            "(reverse C )",
            "(sort C )",
            "(distinct Q )",
            "(remove (fn [x] B ) C )",
            "(for [x C :when B ] I )",
            "(mapcat (fn [x] (when B [ I x])) C )",
            "(map (fn [x y] (max y I )) C Q )",
            "(map-indexed (fn [x y] (min y I )) C )",
            "(map :k (for [x C ] {:k I }))",
            "(take-while (fn [x] B ) Q )",
            "(drop I Q )",
            "(into L C )",
            "(sort (keys M ))",
            "(repeat (mod I 3) I )",
        ],
    ),
    (
        "S",
        &["s", "s", "#{}", "#{0 2}"],
        &[
            "(conj S I )",
            "(disj S I )",
            "(set C )",
            "(hash-set I I )",
            "(if B S S )",
            "(union S S )",
            "(intersection S S )",
            "(difference S (:needs (nth rules (mod I 3))))",
            "(into S C )",
            "(set (keys M ))",
        ],
    ),
    (
        "M",
        &["m", "m", "{}", "{0 1 2 2}"],
        &[
            "(assoc M I I )",
            "(assoc M 0 I 1 I )",
            "(dissoc M I )",
            "(update M I (fnil (fn [x] I ) 0))",
            "(if B M M )",
            "(frequencies C )",
            "(into M (map (fn [x] [x I ]) C ))",
            "(zipmap [0 1] Q )",
            "(merge M M )",
            "(select-keys M [0 2])",
            "(sorted-map 1 I )",
        ],
    ),
    ("Q", &["v", "l"], &["V", "L"]),
    ("C", &["v", "l", "s"], &["V", "L", "S"]),
    ("P", &["0.3", "0.85"], &["(if B 0.2 0.6)", "(nth [0.1 0.55 1.0] (mod I 3))"]),
    (
        "E",
        &["(observe (flip P ) (even? t))", "(predict :p I )"],
        &[
            "(observe (normal I 0.7) (* 0.4 t))",
            "(observe (flip P ) B )",
            "(observe (categorical [[ Q 1] [v 2] [ Q P ]]) v)",
            "(observe (uniform-choice (conj V 0 1 2)) (mod I 3))",
            "(when B (observe (dirac (hash-set I )) #{1}))",
            "(condition (or B (not= I 1)))",
            "(factor (* -0.37 I ))",
            "(factor (* -400 I ))",
            "(predict :q [ V S M ])",
            "(predict [:r (mod I 2)] L )",
            "(when B E )",
            "(doseq [x C ] E )",
        ],
    ),
];

const HELPERS: &str = "(def rules [{:needs #{0}, :effect identity} {:needs #{1 2}, :effect (constantly 2)}
                                   {:needs #{}, :effect (fn [x] (mod (inc x) 3))}])
(defn depth [xs] (if (empty? xs) 0 (inc (depth (rest xs)))))
(defn total [xs] (mod (reduce + 0 xs) 3))
(def remembered-total (memoize total))";

/// What a step may do. Sequences are kept short.
const CHANGES: &[&str] = &["n I", "v (vec (take 3 V ))", "l (take 2 L )", "s S", "m M", "x I", "_ E"];
const STATE: &str = "n v l s m";
const START: &str = "(sample (discrete [1 2 1])) [0 1] () #{1} {0 1}";

/// The ways to write the steps. `STEP` binds the new state, and `END` is the query's value.
const LOOPS: &[&str] = &[
    "(loop [t 0 [STATE] [START]] (if (< t 3) (let [x (sample (discrete [1 2])) STEP] (recur (inc t) [STATE])) (let [x 0] END)))",
    "(let [[STATE] (reduce (fn [[STATE] t] (let [x (sample (discrete [1 2])) STEP] [STATE])) [START] (range 3)) x 0 t 0] END)",
    "((fn go [t STATE] (let [x (sample (discrete [1 2])) STEP] (cond (= t 2) END (= n 2) (go 2 STATE) :else (go (inc t) STATE)))) 0 START)",
    "((fn go [t STATE] (let [x (sample (discrete [1 2])) STEP] (if (or (= t 2) (and (= t 1) (> n 1))) END (mod (+ x (go (inc t) STATE)) 3)))) 0 START)",
];

pub fn program(bytes: &[u8]) -> String {
    let mut bytes = bytes.iter();
    let mut choose = |count: usize| bytes.next().map_or(0, |&byte| usize::from(byte) * count / 256);
    let whole = LOOPS[choose(LOOPS.len())];
    let mut step = Vec::new();
    for _ in 0..4 {
        step.push(fill(CHANGES[choose(CHANGES.len())], 2, &mut choose));
    }
    step.push(fill("_ E _ (observe (flip P ) true)", 1, &mut choose));
    let end = fill("I", 1, &mut choose);
    let body =
        whole.replace("STATE", STATE).replace("START", START).replace("STEP", &step.join(" ")).replace("END", &end);
    format!("{HELPERS}\n(defquery activity [] {body})")
}

fn fill(template: &str, depth: usize, choose: &mut impl FnMut(usize) -> usize) -> String {
    let mut words = Vec::new();
    for word in template.split(' ') {
        words.push(match GRAMMAR.iter().find(|kind| kind.0 == word) {
            None => word.to_owned(),
            Some((_, leaves, templates)) => {
                // A template that only names another kind adds no depth.
                let (options, depth) = match choose(8) {
                    2.. if depth > 0 => (templates, depth - usize::from(templates[0].len() > 1)),
                    _ => (leaves, 0),
                };
                fill(options[choose(options.len())], depth, choose)
            }
        });
    }
    words.join(" ")
}
