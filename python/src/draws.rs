//! Joint draws as arrays, with a dimension for a series, for each level of a vector and for the rest of a vector label.
//!
//! The entries of a map may differ in shape, so each is an array of its own, named as in `state.x`.

use std::borrow::Cow;

use indexmap::{IndexMap, IndexSet};
use pyo3::prelude::*;
use rustc_hash::FxBuildHasher;
use verger::{Checks, Datum, Draw, Replicates, Result};

use crate::answer::{plain, title};
use crate::arrays::{array, filled};
use crate::values::Writer;

/// Collections nested deeper than this count as categories.
const DEEPEST: usize = 8;

/// For each array: its name, the coordinates of each dimension, its kind, its categories, and its cells with the draws last.
pub type Variables<'py> =
    Vec<(String, Vec<Vec<Bound<'py, PyAny>>>, &'static str, Vec<Bound<'py, PyAny>>, Bound<'py, PyAny>)>;

type Set<T> = IndexSet<T, FxBuildHasher>;

/// What the cells of an array stand for. Each kind can stand for those before it.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
enum Kind {
    #[default]
    Bool,
    Integer,
    Double,
    /// A place among the categories.
    Category,
}

pub struct Variable {
    name: String,
    coordinates: Vec<Set<Datum>>,
    kind: Kind,
    categories: Set<Datum>,
    shape: Vec<usize>,
    cells: Vec<f64>,
}

/// All that the draws hold at one place in a prediction.
#[derive(Default)]
struct Place<'a> {
    /// By draw, up to the last that has one. NaN stands for none.
    numbers: Cow<'a, [f64]>,
    kind: Kind,
    /// Any other values, each with its draw.
    others: Vec<(usize, &'a Datum)>,
    items: Vec<Place<'a>>,
    entries: IndexMap<&'a Datum, Place<'a>, FxBuildHasher>,
}

fn number(value: &Datum) -> Option<(f64, Kind)> {
    match *value {
        Datum::Bool(truth) => Some((truth.into(), Kind::Bool)),
        Datum::Int(number) => Some((number as f64, Kind::Integer)),
        _ => Some((value.as_f64()?, Kind::Double)),
    }
}

fn greater(a: Kind, b: Kind) -> Kind {
    if b > a { b } else { a }
}

/// The places that hold values, by the name of their array and their number of dimensions, each with its coordinates.
type Leaves<'p, 'a> = IndexMap<(String, usize), Vec<(Vec<Datum>, &'p Place<'a>)>, FxBuildHasher>;

impl<'a> Place<'a> {
    fn item(&mut self, position: usize) -> &mut Place<'a> {
        if position >= self.items.len() {
            self.items.resize_with(position + 1, Place::default);
        }
        &mut self.items[position]
    }

    fn admit(&mut self, draw: usize, value: &'a Datum, depth: usize) {
        match (value, number(value)) {
            (Datum::Nil, _) => {}
            (_, Some((number, kind))) => {
                let numbers = self.numbers.to_mut();
                numbers.resize(draw, f64::NAN);
                numbers.push(number);
                self.kind = greater(self.kind, kind);
            }
            (Datum::List(items) | Datum::Vector(items), _) if depth < DEEPEST => {
                items.iter().enumerate().for_each(|(position, item)| self.item(position).admit(draw, item, depth + 1));
            }
            (Datum::Map(entries), _) if depth < DEEPEST => {
                entries
                    .iter()
                    .for_each(|(key, part)| self.entries.entry(key).or_default().admit(draw, part, depth + 1));
            }
            _ => self.others.push((draw, value)),
        }
    }

    fn gather<'p>(&'p self, name: &str, coordinates: &mut Vec<Datum>, leaves: &mut Leaves<'p, 'a>) {
        if !self.numbers.is_empty() || !self.others.is_empty() {
            leaves.entry((name.to_owned(), coordinates.len())).or_default().push((coordinates.clone(), self));
        }
        for (position, item) in self.items.iter().enumerate() {
            coordinates.push(Datum::Int(position as i64));
            item.gather(name, coordinates, leaves);
            coordinates.pop();
        }
        self.entries.iter().for_each(|(key, part)| part.gather(&format!("{name}.{}", title(key)), coordinates, leaves));
    }

    /// Its value in each draw that has one.
    fn values(&self) -> impl Iterator<Item = (usize, Datum)> {
        let value = |number: f64| match self.kind {
            Kind::Bool => Datum::Bool(number != 0.0),
            Kind::Integer => Datum::Int(number as i64),
            _ => Datum::Float(number),
        };
        let numbers = self.numbers.iter().enumerate().filter(|(_, number)| !number.is_nan());
        let others = self.others.iter().map(|&(draw, other)| (draw, other.clone()));
        numbers.map(move |(draw, &number)| (draw, value(number))).chain(others)
    }
}

/// The arrays of so many `draws`, from the place of each label.
fn variables<'a>(labels: impl IntoIterator<Item = (&'a Datum, &'a Place<'a>)>, draws: usize) -> Result<Vec<Variable>> {
    let (mut leaves, mut names, mut stems) = (Leaves::default(), Set::default(), Set::default());
    for (label, place) in labels {
        let (head, rest) = match label {
            Datum::Vector(parts) if !parts.is_empty() => (&parts[0], &parts[1..]),
            _ => (label, &[][..]),
        };
        let (mut name, rest) = (title(head), Vec::from_iter(rest.iter().map(plain)));
        while !stems.insert((name.clone(), rest.clone())) {
            name.push('_');
        }
        place.gather(&name, &mut rest.clone(), &mut leaves);
    }
    let variable = |((mut name, _), leaves): ((String, usize), Vec<_>)| {
        while !names.insert(name.clone()) {
            name.push('_');
        }
        Variable::of(name, &leaves, draws)
    };
    leaves.into_iter().map(variable).collect()
}

impl Variable {
    fn of(name: String, leaves: &[(Vec<Datum>, &Place)], draws: usize) -> Result<Variable> {
        let along = |dimension: usize| {
            let mut all: Set<Datum> = leaves.iter().map(|leaf| leaf.0[dimension].clone()).collect();
            if all.iter().all(|coordinate| matches!(coordinate, Datum::Int(_))) {
                all.sort_unstable();
            }
            all
        };
        let coordinates = Vec::from_iter((0..leaves[0].0.len()).map(along));
        let shape = Vec::from_iter(coordinates.iter().map(Set::len).chain([draws]));
        let mut cells = filled(&shape, f64::NAN)?;
        let kind_of = |place: &Place| if place.others.is_empty() { place.kind } else { Kind::Category };
        let kind = leaves.iter().map(|leaf| kind_of(leaf.1)).fold(Kind::Bool, greater);
        let mut categories = Set::default();
        if kind == Kind::Category {
            categories.extend(leaves.iter().flat_map(|leaf| leaf.1.values()).map(|(_, value)| value));
            categories.sort_unstable();
        }
        for (own, place) in leaves {
            let step =
                |row: usize, (all, own): (&Set<Datum>, &Datum)| row * all.len() + all.get_index_of(own).unwrap_or(0);
            let row = &mut cells[coordinates.iter().zip(own).fold(0, step) * draws..][..draws];
            if kind == Kind::Category {
                place
                    .values()
                    .for_each(|(draw, value)| row[draw] = categories.get_index_of(&value).unwrap_or(0) as f64);
            } else {
                row[..place.numbers.len()].copy_from_slice(&place.numbers);
            }
        }
        Ok(Variable { name, coordinates, kind, categories, shape, cells })
    }
}

/// The arrays of all the predictions, or of the part of one label that a path leads to. That one always has its index.
pub fn of_predictions(draws: &[Draw], only: Option<(&Datum, &[Datum])>) -> Result<Vec<Variable>> {
    // With each label go the last draw that had it, and how often that did.
    let mut labels: IndexMap<&Datum, (Place, usize, usize), FxBuildHasher> = IndexMap::default();
    for (number, draw) in draws.iter().enumerate() {
        for (label, value) in draw.predictions.iter().filter(|one| only.is_none_or(|only| *only.0 == one.0)) {
            let (series, last_draw, count) = labels.entry(label).or_default();
            *count = if std::mem::replace(last_draw, number) == number { *count + 1 } else { 1 };
            let path = only.map(|only| only.1).unwrap_or_default();
            let part = path.iter().try_fold(value, |whole, key| match (whole.as_slice(), key) {
                (Some(items), &Datum::Int(position)) => items.get(position as usize),
                _ => whole.get(key),
            });
            series.item(*count - 1).admit(number, part.unwrap_or(&Datum::Nil), 0);
        }
    }
    let nameless = Datum::from("");
    let places = labels.iter().map(|(&label, (series, ..))| match &series.items[..] {
        _ if only.is_some() => (&nameless, series),
        [once] => (label, once),
        _ => (label, series),
    });
    variables(places, draws.len())
}

/// The arrays of the observations' `log_likelihood`, of their `observed_data`, or else of their replicates.
pub fn of_observations(checks: &Checks, kind: &str) -> Result<Vec<Variable>> {
    let mut labels = Vec::new();
    for observations in checks.by_label() {
        let mut series = Place::default();
        for observation in observations {
            let place = series.item(observation.index);
            match (kind, &observation.replicates) {
                ("log_likelihood", _) => {
                    (place.numbers, place.kind) = (observation.log_likelihoods[..].into(), Kind::Double)
                }
                ("observed_data", _) => place.admit(0, &observation.value, 0),
                (_, Some(Replicates::Numbers(numbers))) => {
                    let are_whole = numbers.iter().all(|number| number.fract() == 0.0 || number.is_nan());
                    let observed = number(&observation.value).filter(|_| are_whole);
                    place.numbers = numbers.into();
                    place.kind = observed.map_or(Kind::Double, |(_, kind)| kind);
                }
                (_, Some(Replicates::Values(values))) => {
                    values.iter().enumerate().for_each(|(draw, value)| place.admit(draw, value, 0));
                }
                (_, None) => {}
            }
        }
        labels.push((&observations[0].label, series));
    }
    let draws = if kind == "observed_data" { 1 } else { checks.draws };
    variables(labels.iter().map(|(label, series)| (*label, series)), draws)
}

pub fn to_python(py: Python, variables: Vec<Variable>) -> PyResult<Variables> {
    let mut writer = Writer::new(py);
    let convert = |Variable { name, coordinates, kind, categories, shape, cells }| {
        let coordinates = coordinates.iter().map(|all| writer.keys(all)).collect::<PyResult<_>>()?;
        let kind = ["bool", "int", "float", "category"][kind as usize];
        Ok((name, coordinates, kind, writer.keys(&categories)?, array(py, &shape, &cells)?))
    };
    variables.into_iter().map(convert).collect()
}
