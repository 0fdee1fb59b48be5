//! Every run of a small discrete program, one after another, by an interpreter that shares only the reader with Verger.

use std::collections::BTreeMap;

use verger::{Datum, Source};

pub struct Run {
    /// The probability of its draws, and that of its evidence. A run of weight zero has stopped there.
    pub prior: f64,
    pub likelihood: f64,
    /// Each label and value, with the likelihood so far. The result comes last.
    pub predictions: Vec<(Datum, Datum, f64)>,
}

/// The runs of the program's query, unless they take more than `fuel` steps together.
pub fn runs(text: &str, mut fuel: usize) -> Option<Vec<Run>> {
    let forms = verger::read_datum(&Source::new("random.ppl", format!("[{text}]"))).unwrap();
    let (mut runs, mut choices) = (Vec::new(), Vec::new());
    loop {
        let run = Run { prior: 1.0, likelihood: 1.0, predictions: Vec::new() };
        let (globals, store, functions) = Default::default();
        let mut machine = Machine { run, choices, drawn: 0, fuel, globals, store, functions };
        match machine.body(items(&forms), &Vec::new()) {
            Ok(result) => {
                machine.run.predictions.push((Datum::symbol("result"), result.datum(), machine.run.likelihood))
            }
            Err(Jump::Dead) => {}
            Err(_) => return None,
        }
        (choices, fuel) = (machine.choices, machine.fuel);
        runs.push(machine.run);
        while choices.pop_if(|(taken, count)| *taken + 1 == *count).is_some() {}
        let Some(last) = choices.last_mut() else { return Some(runs) };
        last.0 += 1;
    }
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Value {
    Atom(Datum),
    Sequence(Vec<Value>),
    Map(BTreeMap<Value, Value>),
    Function(usize),
}

const NIL: Value = Value::Atom(Datum::Nil);
type Scope = Vec<(Datum, Value)>;

#[derive(Clone)]
enum Function {
    Closure {
        parameters: Datum,
        body: Vec<Datum>,
        scope: Scope,
    },
    Memoised(Value, BTreeMap<Vec<Value>, Value>),
    Composed(Value, Value),
    Partial(Value, Value),
    /// An atom, which gives its value when it is called.
    Cell(Value),
}

enum Jump {
    Recur(Vec<Value>),
    Throw(Value),
    Dead,
    OutOfFuel,
}

struct Machine {
    run: Run,
    /// For each draw, the outcome to take and how many there are.
    choices: Vec<(usize, usize)>,
    drawn: usize,
    fuel: usize,
    globals: Scope,
    store: BTreeMap<Value, Value>,
    functions: Vec<Function>,
}

fn items(form: &Datum) -> &[Datum] {
    form.as_slice().unwrap()
}

fn integer(number: impl TryInto<i64>) -> Value {
    Value::Atom(Datum::Int(number.try_into().ok().unwrap()))
}

fn real(number: f64) -> Value {
    Value::Atom(Datum::Float(number))
}

fn boolean(truth: bool) -> Value {
    Value::Atom(Datum::Bool(truth))
}

impl Value {
    fn datum(&self) -> Datum {
        match self {
            Value::Atom(atom) => atom.clone(),
            Value::Sequence(items) => Datum::vector(items.iter().map(Value::datum)),
            Value::Map(entries) => Datum::map(entries.iter().map(|(key, value)| (key.datum(), value.datum()))),
            Value::Function(_) => panic!("a function is no data"),
        }
    }

    fn is_true(&self) -> bool {
        !matches!(self, Value::Atom(Datum::Nil | Datum::Bool(false)))
    }

    fn real(&self) -> f64 {
        self.datum().as_f64().unwrap()
    }

    fn whole(&self) -> usize {
        self.real() as usize
    }

    fn items(&self) -> &[Value] {
        if let Value::Sequence(items) = self { items } else { panic!("{} is no sequence", self.datum()) }
    }

    fn entries(&self) -> &BTreeMap<Value, Value> {
        if let Value::Map(entries) = self { entries } else { panic!("{} is no map", self.datum()) }
    }

    fn with(&self, key: &Value, value: Value) -> Value {
        Value::Map(self.entries().clone().into_iter().chain([(key.clone(), value)]).collect())
    }
}

/// A distribution is the map from each possible value to its probability.
fn distribution(weighted: impl IntoIterator<Item = (Value, f64)>) -> Value {
    let mut sums = BTreeMap::<Value, f64>::new();
    weighted
        .into_iter()
        .filter(|pair| pair.1 > 0.0)
        .for_each(|(value, weight)| *sums.entry(value).or_default() += weight);
    let total: f64 = sums.values().sum();
    Value::Map(sums.into_iter().map(|(value, sum)| (value, real(sum / total))).collect())
}

fn bind(pattern: &Datum, value: Value, scope: &mut Scope) {
    match pattern {
        Datum::Vector(parts) => {
            parts.iter().zip(value.items()).for_each(|(part, item)| bind(part, item.clone(), scope))
        }
        Datum::Map(parts) => {
            parts.iter().for_each(|(part, key)| bind(part, value.entries()[&Value::Atom(key.clone())].clone(), scope))
        }
        name => scope.push((name.clone(), value)),
    }
}

impl Machine {
    fn body(&mut self, forms: &[Datum], scope: &Scope) -> Result<Value, Jump> {
        forms.iter().try_fold(NIL, |_, form| self.evaluate(form, scope))
    }

    fn each(&mut self, forms: &[Datum], scope: &Scope) -> Result<Vec<Value>, Jump> {
        forms.iter().map(|form| self.evaluate(form, scope)).collect()
    }

    fn function(&mut self, function: Function) -> Value {
        self.functions.push(function);
        Value::Function(self.functions.len() - 1)
    }

    fn closure(&mut self, forms: &[Datum], mut scope: Scope) -> Value {
        let is_named = matches!(forms[0], Datum::Symbol(_));
        scope.extend(is_named.then(|| (forms[0].clone(), Value::Function(self.functions.len()))));
        let (parameters, body) = forms[usize::from(is_named)..].split_first().unwrap();
        self.function(Function::Closure { parameters: parameters.clone(), body: body.to_vec(), scope })
    }

    fn evaluate(&mut self, form: &Datum, scope: &Scope) -> Result<Value, Jump> {
        self.fuel = self.fuel.checked_sub(1).ok_or(Jump::OutOfFuel)?;
        let (head, rest) = match form {
            Datum::List(forms) => forms.split_first().unwrap(),
            Datum::Vector(forms) => return self.each(forms, scope).map(Value::Sequence),
            Datum::Map(entries) => {
                let entry = |(key, form): &(Datum, Datum)| Ok((Value::Atom(key.clone()), self.evaluate(form, scope)?));
                return entries.iter().map(entry).collect::<Result<_, _>>().map(Value::Map);
            }
            // A name that nothing binds stands for the built-in.
            atom => {
                let bound = scope.iter().rev().chain(&self.globals).find(|bound| bound.0 == *atom);
                return Ok(bound.map_or_else(|| Value::Atom(atom.clone()), |bound| bound.1.clone()));
            }
        };
        let name = if let Datum::Symbol(_) = head { head.to_string() } else { String::new() };
        match name.as_str() {
            "defn" => {
                let function = self.closure(rest, Vec::new());
                self.globals.push((rest[0].clone(), function));
                Ok(NIL)
            }
            "defquery" => self.body(&rest[2..], scope),
            "fn" => Ok(self.closure(rest, scope.clone())),
            "do" => self.body(rest, scope),
            "if" | "when" => {
                let taken = if self.evaluate(&rest[0], scope)?.is_true() { 1 } else { 2 };
                rest.get(taken).map_or(Ok(NIL), |branch| self.evaluate(branch, scope))
            }
            "and" | "or" => {
                let first = self.evaluate(&rest[0], scope)?;
                if first.is_true() == (name == "or") { Ok(first) } else { self.evaluate(&rest[1], scope) }
            }
            "let" | "loop" => {
                let mut inner = scope.clone();
                for pair in items(&rest[0]).chunks(2) {
                    bind(&pair[0], self.evaluate(&pair[1], &inner)?, &mut inner);
                }
                loop {
                    match self.body(&rest[1..], &inner) {
                        Err(Jump::Recur(values)) if name == "loop" => {
                            inner[scope.len()..].iter_mut().zip(values).for_each(|(bound, value)| bound.1 = value)
                        }
                        outcome => return outcome,
                    }
                }
            }
            "catch" => match self.evaluate(&rest[1], scope) {
                Err(Jump::Throw(value)) => Ok(value),
                outcome => outcome,
            },
            "lazy-seq" => {
                let thunk = self.closure(&[Datum::vector([]), rest[0].clone()], scope.clone());
                self.builtin("mem", &[thunk])
            }
            "recur" => Err(Jump::Recur(self.each(rest, scope)?)),
            "for" | "doseq" => {
                let [name, sequence] = items(&rest[0]) else { panic!("{form} has several bindings") };
                let function = self.closure(&[Datum::vector([name.clone()]), rest[1].clone()], scope.clone());
                let sequence = self.evaluate(sequence, scope)?;
                self.builtin("map", &[function, sequence])
            }
            _ => {
                let (callee, arguments) = (self.evaluate(head, scope)?, self.each(rest, scope)?);
                self.call(&callee, &arguments)
            }
        }
    }

    fn call(&mut self, callee: &Value, arguments: &[Value]) -> Result<Value, Jump> {
        let number = match callee {
            Value::Function(number) => *number,
            Value::Atom(Datum::Keyword(_)) => return Ok(arguments[0].entries()[callee].clone()),
            _ => return self.builtin(&callee.datum().to_string(), arguments),
        };
        match self.functions[number].clone() {
            Function::Closure { parameters, body, mut scope } => {
                bind(&parameters, Value::Sequence(arguments.to_vec()), &mut scope);
                self.body(&body, &scope)
            }
            Function::Memoised(_, table) if table.contains_key(arguments) => Ok(table[arguments].clone()),
            Function::Memoised(inner, _) => {
                let value = self.call(&inner, arguments)?;
                if let Function::Memoised(_, table) = &mut self.functions[number] {
                    table.insert(arguments.to_vec(), value.clone());
                }
                Ok(value)
            }
            Function::Cell(value) => Ok(value),
            Function::Composed(outer, inner) => {
                self.call(&inner, arguments).and_then(|value| self.call(&outer, &[value]))
            }
            Function::Partial(inner, first) => self.call(&inner, &[&[first], arguments].concat()),
        }
    }

    fn sample(&mut self, outcomes: &BTreeMap<Value, Value>) -> Value {
        if self.drawn == self.choices.len() {
            self.choices.push((0, outcomes.len()));
        }
        let (value, probability) = outcomes.iter().nth(self.choices[self.drawn].0).unwrap();
        (self.drawn, self.run.prior) = (self.drawn + 1, self.run.prior * probability.real());
        value.clone()
    }

    fn weigh(&mut self, likelihood: f64) -> Result<Value, Jump> {
        self.run.likelihood *= likelihood;
        if likelihood > 0.0 { Ok(NIL) } else { Err(Jump::Dead) }
    }

    fn map(&mut self, function: &Value, items: &[Value]) -> Result<Vec<Value>, Jump> {
        items.iter().map(|item| self.call(function, std::slice::from_ref(item))).collect()
    }

    fn builtin(&mut self, name: &str, arguments: &[Value]) -> Result<Value, Jump> {
        Ok(match (name, arguments) {
            ("sample", [dist]) => self.sample(dist.entries()),
            ("observe", [dist, value]) => self.weigh(dist.entries().get(value).map_or(0.0, Value::real))?,
            ("factor", [log_weight]) => self.weigh(log_weight.real().exp())?,
            ("condition", [test]) => self.weigh(f64::from(test.is_true()))?,
            ("predict", [label, value]) => {
                self.run.predictions.push((label.datum(), value.datum(), self.run.likelihood));
                NIL
            }
            ("store", [key, value]) => self.store.insert(key.clone(), value.clone()).map_or(NIL, |_| NIL),
            ("retrieve", [key]) => self.store.get(key).cloned().unwrap_or(NIL),
            ("mem" | "memoize", [inner]) => self.function(Function::Memoised(inner.clone(), BTreeMap::new())),
            ("comp", [outer, inner]) => self.function(Function::Composed(outer.clone(), inner.clone())),
            ("partial", [inner, first]) => self.function(Function::Partial(inner.clone(), first.clone())),
            ("throw", [_, value]) => return Err(Jump::Throw(value.clone())),
            ("first", [lazy @ Value::Function(_)]) => self.call(lazy, &[])?.items()[0].clone(),
            ("atom", [value]) => self.function(Function::Cell(value.clone())),
            ("deref", [atom]) => self.call(atom, &[])?,
            ("swap!", [atom @ Value::Function(number), function]) => {
                let old = self.call(atom, &[])?;
                let new = self.call(function, &[old])?;
                self.functions[*number] = Function::Cell(new.clone());
                new
            }
            ("apply", [function, sequence]) => self.call(function, sequence.items())?,
            ("update", [map, key, function]) => map.with(key, self.call(function, &[map.entries()[key].clone()])?),
            ("map" | "mapv", [function, sequence]) => Value::Sequence(self.map(function, sequence.items())?),
            ("filter", [test, sequence]) => {
                let verdicts = self.map(test, sequence.items())?.into_iter().zip(sequence.items());
                Value::Sequence(verdicts.filter(|pair| pair.0.is_true()).map(|pair| pair.1.clone()).collect())
            }
            ("some", [test, sequence]) => {
                let mut verdicts = sequence.items().iter().map(|item| self.call(test, std::slice::from_ref(item)));
                verdicts.find(|verdict| verdict.as_ref().map_or(true, Value::is_true)).unwrap_or(Ok(NIL))?
            }
            ("repeatedly", [count, function]) => {
                Value::Sequence((0..count.whole()).map(|_| self.call(function, &[])).collect::<Result<_, _>>()?)
            }
            ("reduce", [function, start, sequence]) => sequence
                .items()
                .iter()
                .try_fold(start.clone(), |sum, item| self.call(function, &[sum, item.clone()]))?,
            _ => pure(name, arguments),
        })
    }
}

fn pure(name: &str, arguments: &[Value]) -> Value {
    match (name, arguments) {
        ("flip", [chance]) => distribution([(boolean(true), chance.real()), (boolean(false), 1.0 - chance.real())]),
        ("binomial", [trials, chance]) if trials.whole() == 2 => {
            let (hit, miss) = (chance.real(), 1.0 - chance.real());
            distribution((0..).map(integer).zip([miss * miss, 2.0 * hit * miss, hit * hit]))
        }
        ("uniform-discrete", [low, high]) => distribution((low.whole()..high.whole()).map(|at| (integer(at), 1.0))),
        ("discrete", [weights]) => distribution((0..).map(integer).zip(weights.items().iter().map(Value::real))),
        ("categorical", [pairs]) => {
            distribution(pairs.items().iter().map(|pair| (pair.items()[0].clone(), pair.items()[1].real())))
        }
        ("identity" | "vec" | "set", [value]) => value.clone(),
        ("inc", [number]) => integer(number.whole() + 1),
        ("dec", [number]) => integer(number.whole() - 1),
        ("long", [number]) => integer(number.whole()),
        ("floor", [number]) => real(number.real().floor()),
        ("+", [left @ Value::Atom(Datum::Int(_)), right]) => integer(left.whole() + right.whole()),
        ("+", [left, right]) => real(left.real() + right.real()),
        ("-", [left, right]) => real(left.real() - right.real()),
        ("max", [left, right]) => real(left.real().max(right.real())),
        ("mod", [left, right]) => integer(left.whole() % right.whole()),
        ("*", [left, right]) => real(left.real() * right.real()),
        ("=", [left, right]) => boolean(left == right),
        ("not=", [left, right]) => boolean(left != right),
        ("<", [left, right]) => boolean(left.real() < right.real()),
        ("even?", [number]) => boolean(number.whole() % 2 == 0),
        ("not", [value]) => boolean(!value.is_true()),
        ("boolean", [value]) => boolean(value.is_true()),
        ("list", items) => Value::Sequence(items.to_vec()),
        ("range", [end]) => Value::Sequence((0..end.whole()).map(integer).collect()),
        ("count", [sequence]) => integer(sequence.items().len()),
        ("empty?", [sequence]) => boolean(sequence.items().is_empty()),
        ("contains?", [set, member]) => boolean(set.items().contains(member)),
        ("first", [sequence]) => sequence.items()[0].clone(),
        ("rest", [sequence]) => Value::Sequence(sequence.items().iter().skip(1).cloned().collect()),
        ("cons", [item, sequence]) => Value::Sequence([std::slice::from_ref(item), sequence.items()].concat()),
        ("conj", [vector, item]) => Value::Sequence([vector.items(), std::slice::from_ref(item)].concat()),
        ("nth", [sequence, at, default @ ..]) => sequence.items().get(at.whole()).or(default.first()).unwrap().clone(),
        ("get", [map, key, default @ ..]) => map.entries().get(key).or(default.first()).unwrap().clone(),
        ("assoc", [map, key, value]) => map.with(key, value.clone()),
        _ => panic!("the enumeration does not know `{name}`"),
    }
}
