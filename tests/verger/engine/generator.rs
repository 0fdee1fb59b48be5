//! Turns bytes into a small discrete program that cannot fault. Fewer or smaller bytes give a simpler one.

/// What an expression gives. Sequences hold integers, records have `:a` and `:b`, and functions map an integer to one.
/// Of a real, a program only ever asks whether it lies under 1.
#[derive(Clone, Copy, PartialEq)]
enum Type {
    Integer,
    Real,
    Boolean,
    Sequence,
    Record,
    Function,
}

const TYPES: [Type; 6] = [Type::Integer, Type::Real, Type::Function, Type::Sequence, Type::Record, Type::Boolean];
const DEPTH: usize = 5;

/// In these, `I`, `U`, `B`, `S`, `R` and `F` stand for an expression of that type, `T` for one of any type that is data, `E`
/// for an effect and `P` for a probability. `I>x` binds `x` to an integer from there on, and `<x` ends its scope.
/// Each use of a template renames its `x`, `y`, `z` and `g`.
const INTEGERS: &[&str] = &[
    "(sample (uniform-discrete 0 2))",
    "(sample (discrete [1 2 4]))",
    "(sample (categorical [[ I 1] [ I 2] [1 0.5]]))",
    "(sample (binomial 2 P ))",
    "(if B I I )",
    "(if B I I )",
    "(do E I )",
    "(do E E I )",
    "(mod (+ I I ) 3)",
    "( F I )",
    "( F I )",
    "(apply F [ I ])",
    "(count S )",
    "(nth S (mod I 3) I )",
    "(:a R )",
    "(get R (if B :a :b))",
    "(get {0 I 1 I } I 2)",
    "(or (retrieve (mod I 2)) I )",
    "(let [[ x y ] [ I I ]] I>x I>y I )",
    "(let [{ x :a y :b} R ] I>x I>y I )",
    "(reduce (fn [ x y ] I>x I>y I <x <y ) I S )",
    "(loop [ x 0 y I ] I>x I>y (if (< x 2) (do E (recur (inc x ) I )) I ))",
    "(loop [ x 0 y I ] I>x I>y (if (and (< x 3) B ) (recur (inc x ) I ) I ))",
    "(loop [ x 0 y I z I ] I>x I>y I>z (if (< x 3) (do E (recur (inc x ) z y )) I ))",
    "(loop [ x S y I ] I>y (if (empty? x ) I (let [ z (first x )] I>z (recur (rest x ) I ))))",
    "(loop [ x 0 g F ] I>x F>g (if (< x 2) (recur (inc x ) F ) ( g I )))",
    "(loop [ x 0 y S ] I>x S>y (if (< x 2) (recur (inc x ) (cons I y )) I ))",
    "((fn g [ x y ] I>x I>y (if (< x 2) (mod (+ I ( g (inc x ) I )) 3) I )) 0 <x <y I )",
    "((fn g [ x y ] I>x I>y (if (and (< x 2) B ) ( g (inc x ) ( g (inc x ) I )) I )) 0 <x <y I )",
    "(ping F (mod I 3) I )",
    "(twice F I )",
    "(catch :out (do E (when B (throw :out I )) I ))",
    "(catch :out (count (map (fn [ x ] I>x (if B (throw :out x ) I ) <x ) S )))",
    "(first (lazy-seq [ I ]))",
    "(let [ x (lazy-seq [ I ])] (if B (mod (+ (first x ) (do E (first x ))) 3) I ))",
    "(let [ x (atom I )] (if B (swap! x F ) E ) (deref x ))",
    "(sense S I )",
    "(long U )",
    "(loop [ x 0 y U z U ] I>x U>y U>z (if (< x 2) (do E (recur (inc x ) U y )) I ))",
    "(let [ x {:u U :v [ U ]} y (do E (:u x )) z (first (:v x ))] U>y U>z I )",
];
const REALS: &[&str] = &[
    "(- 2.0 U )",
    "(max U U )",
    "(if B U U )",
    "(nth [ U U ] (mod I 2))",
    "(do (store :real U ) E (retrieve :real))",
    "((let [ x U ] U>x (fn [ y ] I>y U <x <y )) I )",
    "(let [ g (mem (fn [ x ] I>x U <x ))] (max ( g I ) (do E ( g I ))))",
    "(reduce (fn [ x y ] U>x I>y (do E U ) <x <y ) U S )",
];
const BOOLEANS: &[&str] = &[
    "(sample (flip P ))",
    "(sample (flip P ))",
    "(< U 1.0)",
    "(< U 1.0)",
    "(= I I )",
    "(< I I )",
    "(even? I )",
    "(not B )",
    "(and B B )",
    "(or B B )",
    "(= S S )",
    "(contains? (set S ) I )",
    "(boolean (some (fn [ x ] I>x B <x ) S ))",
];
const SEQUENCES: &[&str] = &[
    "[ I I ]",
    "(list I )",
    "(range (mod I 3))",
    "(cons I S )",
    "(conj (vec S ) I )",
    "(rest S )",
    "(map F S )",
    "(mapv F S )",
    "(filter (fn [ x ] I>x B <x ) S )",
    "(for [ x S ] I>x I )",
    "(repeatedly 2 (fn [] I ))",
    "(if B S S )",
];
const RECORDS: &[&str] = &["{:a I :b I }", "(assoc R :a I )", "(update R :b F )", "(if B R R )"];
const FUNCTIONS: &[&str] = &[
    "(fn [ x ] I>x I )",
    "(fn [ x ] I>x (do E I ))",
    "(mem (fn [ x ] I>x I ))",
    "(mem F )",
    "(memoize F )",
    "(if B F F )",
    "(comp F F )",
    "(let [ x (atom 0)] (fn [ y ] I>y (swap! x (fn [ z ] (mod (+ y z ) 3)))))",
    "(partial (fn [ x y ] I>x I>y I <x <y ) I )",
    "(nth [ F F ] (mod I 2))",
];
const EFFECTS: &[&str] = &[
    "(observe (flip P ) B )",
    "(observe (discrete [1 2 4]) (mod I 3))",
    "(factor (* -0.61 (floor U )))",
    "(predict :p I )",
    "(predict :q T )",
    "(predict [:r (mod I 2)] I )",
    "(factor (* -0.37 I ))",
    "(condition (or B (not= I 1)))",
    "(store (mod I 2) I )",
    "(sense S I )",
    "(when B E )",
    "(if B E E )",
    "(map (fn [ x ] I>x E <x ) S )",
    "(doseq [ x S ] I>x E )",
    "T",
];
const PROBABILITIES: &[&str] =
    &["0.3", "0.85", "(if B 0.2 0.6)", "(+ 0.25 (* 0.4 (floor U )))", "(nth [0.1 0.55 1.0] (mod I 3))"];

/// Functions of the top level, of which two call each other, and one is of the kind whose calls are remembered.
const HELPERS: &str = "(defn twice [f x] (f (f x)))
(defn sense [xs y]
  (let [seen (count xs)]
    (doseq [x (range seen)] (observe (discrete [3 2 (mod y 2)]) (mod x 3)))
    (condition (< (+ seen y) 5))
    seen))
(defn ping [f n x] (if (< n 1) x (pong f (dec n) (f x))))
(defn pong [f n x] (if (< n 1) x (mod (inc (ping f (dec n) (f x))) 3)))";

const HALVES: &str = "(sample (categorical [[0.5 1] [1.5 1]]))";

struct Generator<'a> {
    bytes: std::slice::Iter<'a, u8>,
    scope: Vec<(String, Type)>,
    names: usize,
}

pub fn program(bytes: &[u8]) -> String {
    let mut generator = Generator { bytes: bytes.iter(), scope: Vec::new(), names: 0 };
    let helper = generator.fill("(defn helper [ x ] I>x I )", 3);
    generator.scope.push(("helper".into(), Type::Function));
    let body = generator.fill("(let [ x I I>x y U U>y g F F>g ] E E T )", DEPTH);
    format!("{HELPERS}\n{helper}\n(defquery random [] {body})")
}

/// Lists that a loop draws, what is made of one in its turn, and its folds. `L` stands for the list.
const MAKERS: &[&str] = &[
    "(repeatedly 3 (fn [] (mod (+ I (sample (uniform-discrete 0 2))) 3)))",
    "(mapv (fn [ x ] I>x (do E (sample (discrete [1 2 (inc x )])))) <x S )",
    "(for [ x (range 3)] I>x (if (sample (flip P )) x I ))",
    "(filter (fn [ x ] (sample (flip 0.4))) (cons 2 S ))",
];
const STAGES: &[&str] = &["L", "(map F L )", "(filter (fn [ x ] I>x B <x ) L )", "(vec (filter even? (map inc L )))"];
const FOLDS: &[&str] = &[
    "(reduce (fn [ x y ] I>x I>y (mod (+ x (+ y I )) 3) <x <y ) I L )",
    "(count L )",
    "(reduce + 0 L )",
    "(if (empty? L ) 0 1)",
    "(if (contains? (set L ) I ) 1 0)",
    "(if (some (fn [ x ] I>x B <x ) L ) 1 0)",
];

/// A program that folds a list that it draws, twice: once for sure, and once only in some runs.
pub fn folds(bytes: &[u8]) -> String {
    let mut generator = Generator { bytes: bytes.iter(), scope: Vec::new(), names: 0 };
    let early = generator.expression(Type::Integer, 1);
    generator.scope.push(("early".into(), Type::Integer));
    let (list, late) = (generator.one_of(MAKERS, 1), generator.fill("(do E I )", 1));
    generator.scope.push(("late".into(), Type::Integer));
    let [sure, unsure] = [(); 2].map(|()| {
        let depth = generator.choose(2);
        let [fold, outer, inner] = [FOLDS, STAGES, STAGES].map(|templates| generator.one_of(templates, depth));
        fold.replace('L', &outer.replace('L', &inner.replace('L', "items")))
    });
    let test = generator.expression(Type::Boolean, 1);
    format!(
        "{HELPERS}\n(defquery folds [] (let [early {early} items {list} late {late}] [{sure} (when {test} {unsure})]))"
    )
}

/// Of a hidden Markov model at time `t`: its moves from `state`, and what it does at the `next` one.
const MOVES: &[&str] = &[
    "(discrete (nth [[3 1 1] [1 2 4] [2 2 1]] state))",
    "(discrete (nth [[1 1 0] [0 1 3] [1 0 0]] state))",
    "(uniform-discrete 0 (inc (mod (+ state (mod t 2)) 3)))",
    "(categorical [[state 1] [(mod (+ state t) 3) 2] [1 0.5]])",
    "(binomial 2 (if (= state 1) 0.2 0.7))",
    "(discrete [1 2 (mod t 3)])",
];
const SIGNS: &[&str] = &[
    "(observe (flip (nth [0.2 0.5 0.9] next)) (even? t))",
    "(predict :p next)",
    "(observe (discrete (nth [[1 1 0] [0 1 3] [2 1 1]] next)) (mod t 3))",
    "(predict :q (= next (mod t 3)))",
    "(observe (flip 0.3) true)",
    "(predict [:r (mod t 2)] (nth [[0] [1 2] 7] next))",
    "(when (= 1 (mod t 7)) (predict :q (mod t 2)))",
    "(when (= 2 (mod t 9)) (condition (not= next 0)))",
    "(when (= 7 (mod t 11)) (factor (* -160 next)))",
    "(when (= 1 (mod t 13)) (let [ x next] I>x E <x ))",
];

/// A hidden Markov model, whose steps mostly take one course whatever the state.
pub fn chain(bytes: &[u8], steps: usize) -> String {
    let mut generator = Generator { bytes: bytes.iter(), scope: Vec::new(), names: 0 };
    let moves = generator.one_of(MOVES, 0);
    let signs = [(); 4].map(|()| generator.one_of(SIGNS, 1)).join(" ");
    format!(
        "{HELPERS}\n(defquery chain []
           (loop [t 0, state 0] (if (< t {steps}) (let [next (sample {moves})] {signs} (recur (inc t) next)) state)))"
    )
}

/// The ways to keep a few draws, and to get at the one whose number is `K`.
const KEEPERS: &[[&str; 2]] = &[
    ["(mapv (fn [ x ] (sample (discrete [1 2 (mod x 3)]))) (range 4))", "(nth kept K )"],
    ["(reduce (fn [ x y ] (assoc x y (sample (binomial 2 0.4)))) {} (range 4))", "(get kept K )"],
    ["(mem (fn [ x ] (sample (discrete [2 (mod x 2) 3]))))", "(kept K )"],
    ["(reduce (fn [ x y ] (conj x (sample (discrete [1 (inc (nth x y )) 1])))) [1] (range 4))", "(nth kept (inc K ))"],
];
const USES: &[&str] = &["K", "K", "(mod (+ K (+ K K )) 3)", "(if (even? K ) K 1)", "(if (< K K ) K K )"];

/// A program that keeps its draws in a collection, and weighs them later.
pub fn collections(bytes: &[u8]) -> String {
    let mut generator = Generator { bytes: bytes.iter(), scope: Vec::new(), names: 0 };
    let [keeper, item] = KEEPERS[generator.choose(KEEPERS.len())];
    let kept = generator.fill(keeper, 0);
    for _ in 0..6 {
        let mut term = USES[generator.choose(USES.len())].to_owned();
        while term.contains('K') {
            let number = match generator.choose(5) {
                4 => item.replace('K', "0"),
                number => number.to_string(),
            };
            term = term.replacen('K', &item.replace('K', &number), 1);
        }
        generator.scope.push((term, Type::Integer));
    }
    let body = generator.fill("(do E E E E T )", 3);
    format!("{HELPERS}\n(defquery kept [] (let [kept {kept}] {body}))")
}

/// The ways to make a collection of some of the numbers below 9, `@` deciding on each, and what to ask of it.
const GATHERERS: &[(&str, &[&str])] = &[
    ("(set (filter (fn [x] @) (range 9)))", OF_SETS),
    ("(reduce (fn [s x] (if @ (conj s x) (disj s (- x 6)))) #{} (range 9))", OF_SETS),
    ("(reduce (fn [s x] (if @ (conj s (if (s 0) x (- 9 x))) s)) #{} (range 9))", OF_SETS),
    ("(set (mapv identity (mapv (fn [x] (if @ x 0)) (range 9))))", OF_SETS),
    ("(reduce (fn [m x] (if @ (assoc m x (count m)) (dissoc m (- x 7)))) {} (range 9))", OF_MAPS),
    (
        "(let [m (zipmap (range 8) (mapv (fn [x] (if @ x 1)) (range 8))) x 8] (if @ (assoc m 8 2) (dissoc m 3)))",
        OF_MAPS,
    ),
    ("(let [xs (mapv (fn [x] (if @ (mod x 4) 7)) (range 9))] (assoc (frequencies xs) 8 (nth xs 2)))", OF_MAPS),
    ("(filterv (fn [x] @) (range 9))", OF_SEQUENCES),
    ("(reduce (fn [xs x] (if @ (conj xs x) xs)) nil (range 9))", OF_SEQUENCES),
    ("(reduce (fn [xs x] (if @ (conj xs (count xs)) (conj (conj xs x) 1))) [] (range 9))", OF_SEQUENCES),
    ("(take-while pos? (mapv (fn [x] (if @ 0 (inc x))) (range 9)))", OF_SEQUENCES),
    ("(reduce (fn [xs x] (assoc xs (if @ x (inc x)) x)) (vec (repeat 10 0)) (range 9))", OF_SEQUENCES),
];
const OF_SETS: &[&str] =
    &["(kept K )", "(contains? kept K )", "(get kept K :no)", "(count kept)", "(empty? kept)", "(sum kept)"];
const OF_MAPS: &[&str] =
    &["(kept K )", "(contains? kept K )", "(get kept K :no)", "(count kept)", "(empty? kept)", "(keys kept)"];
const OF_SEQUENCES: &[&str] = &[
    "(first kept)",
    "(last kept)",
    "(count kept)",
    "(empty? kept)",
    "(peek (vec kept))",
    "((set kept) K )",
    "(second kept)",
];

/// A program whose runs keep different members in a collection.
pub fn gathered(bytes: &[u8]) -> String {
    let mut generator = Generator { bytes: bytes.iter(), scope: Vec::new(), names: 0 };
    let (gatherer, questions) = GATHERERS[generator.choose(GATHERERS.len())];
    let kept = gatherer.replace('@', "(sample (flip (/ (inc x) 11)))");
    let [first, second, third] = [(); 3].map(|()| {
        let key = ["1", "3", "7", "8", "key"][generator.choose(5)];
        questions[generator.choose(questions.len())].replace('K', key)
    });
    format!(
        "(defquery gathered []
           (let [kept {kept}, key (if (= 2 (count kept)) 6 8)]
             (observe (flip (if (contains? #{{true 1 7 8}} {first}) 0.9 0.3)) true)
             (predict :second [{second}])
             [{third}]))"
    )
}

/// The program with a start that changes no answer, but has more states than the filter's first trial allows.
pub fn widened(program: &str) -> String {
    let start = "(let [wide (sample (uniform-discrete 0 20))]
                   (dotimes [_ 2] (observe (flip 1.0) (> wide (sample (uniform-discrete -3 -1))))))";
    let (before, query) = program.split_once("(defquery").unwrap();
    format!("{before}(defquery{}", query.replacen("[]", &format!("[] {start}"), 1))
}

/// The program with continuous draws for its reals, which leaves its posterior as it was.
pub fn continuous(program: &str) -> String {
    program.replace(HALVES, "(sample (uniform-continuous 0 2))")
}

/// A result of [`program`] whose query does its work several times over.
pub fn repeated(program: &str, times: usize) -> String {
    let once = program.replace("(defquery random []", "(defn once []");
    format!("{once}\n(defquery repeated [] (mapv (fn [_] (once)) (range {times})))")
}

impl Generator<'_> {
    fn choose(&mut self, count: usize) -> usize {
        self.bytes.next().map_or(0, |&byte| usize::from(byte) * count / 256)
    }

    fn expression(&mut self, wanted: Type, depth: usize) -> String {
        let (templates, leaves): (_, &[&str]) = match wanted {
            Type::Integer => (INTEGERS, &["0", "1", "2", "(sample (uniform-discrete 0 2))"]),
            Type::Real => (REALS, &["0.5", "1.5", HALVES, HALVES]),
            Type::Boolean => (BOOLEANS, &["true", "false", "(sample (flip 0.4))"]),
            Type::Sequence => (SEQUENCES, &["[]", "[1 0]", "(list 2 0 1)"]),
            Type::Record => (RECORDS, &["{:a 0 :b 1}"]),
            Type::Function => (FUNCTIONS, &["identity", "inc"]),
        };
        match self.choose(8) {
            7 if depth > 0 => {
                let bound = TYPES[self.choose(TYPES.len())];
                let (value, name) = (self.expression(bound, depth - 1), format!("v{}", self.fresh()));
                self.scope.push((name.clone(), bound));
                let body = self.expression(wanted, depth - 1);
                self.scope.pop();
                format!("(let [{name} {value}] {body})")
            }
            3.. if depth > 0 => self.one_of(templates, depth - 1),
            _ => {
                let names = self.scope.iter().filter(|bound| bound.1 == wanted).map(|bound| bound.0.clone());
                let mut options: Vec<_> = leaves.iter().map(|&leaf| leaf.to_owned()).collect();
                options.extend(names.flat_map(|name| [name.clone(), name]));
                options.swap_remove(self.choose(options.len()))
            }
        }
    }

    fn fresh(&mut self) -> usize {
        self.names += 1;
        self.names
    }

    fn one_of(&mut self, templates: &[&str], depth: usize) -> String {
        let template = templates[self.choose(templates.len())];
        self.fill(template, depth)
    }

    fn fill(&mut self, template: &str, depth: usize) -> String {
        let (outer, number, mut words) = (self.scope.len(), self.fresh(), Vec::new());
        let type_of = |letter| match letter {
            "I" => Type::Integer,
            "U" => Type::Real,
            "B" => Type::Boolean,
            "S" => Type::Sequence,
            "R" => Type::Record,
            _ => Type::Function,
        };
        for word in template.split(' ') {
            if let Some((letter, name)) = word.split_once('>') {
                self.scope.push((format!("{name}{number}"), type_of(letter)));
            } else if let Some(name) = word.strip_prefix('<') {
                self.scope.retain(|bound| bound.0 != format!("{name}{number}"));
            } else {
                words.push(match word {
                    "I" | "U" | "B" | "S" | "R" | "F" => self.expression(type_of(word), depth),
                    "T" => {
                        let wanted = [Type::Integer, Type::Boolean, Type::Sequence, Type::Record][self.choose(4)];
                        self.expression(wanted, depth)
                    }
                    "E" => self.one_of(if depth == 0 { &EFFECTS[..9] } else { EFFECTS }, depth.saturating_sub(1)),
                    "P" => self.one_of(PROBABILITIES, depth.saturating_sub(1)),
                    "x" | "y" | "z" | "g" => format!("{word}{number}"),
                    _ => word.to_owned(),
                });
            }
        }
        self.scope.truncate(outer);
        words.join(" ").replace("( ", "(").replace(" )", ")").replace("[ ", "[").replace(" ]", "]")
    }
}
