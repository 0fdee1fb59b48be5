//! The predictions of one label, or of one part of its values, as arrays by index.

use std::sync::Arc;

use indexmap::IndexSet;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyDict;
use rustc_hash::FxBuildHasher;
use verger::report;
use verger::{Accuracy, Answer, Datum, Prediction, Source, Summary};

use crate::answer::{LOOK, embedded, looked_up, plain};
use crate::arrays::{array, column, filled, vector};
use crate::faults::{OrRaise, in_keywords};
use crate::names::Spellings;
use crate::values::{Reader, Writer};
use crate::watch::detached;

type Figure = fn(&Summary) -> Option<f64>;

/// The moments, and then the errors.
pub const STATISTICS: [(&str, Figure); 7] = [
    ("mean", |summary| summary.mean),
    ("sd", |summary| summary.sd),
    ("standard_error", |summary| summary.standard_error),
    ("mcse", |summary| summary.mcse),
    ("ess", |summary| summary.ess),
    ("ess_tail", |summary| Some(summary.fit()?.ess_tail)),
    ("r_hat", |summary| Some(summary.fit()?.r_hat)),
];

#[pyclass(frozen, module = "verger._native")]
pub struct Posterior {
    answer: Arc<Answer>,
    /// Its label, as Python names it.
    name: Datum,
    /// Where its predictions are in the answer. There is at least one.
    places: Arc<[usize]>,
    /// The keys that lead from their values to this part.
    path: Vec<Datum>,
}

/// The items of `summary` with their positions, if its values are vectors.
fn items(summary: &Summary) -> impl Iterator<Item = (usize, &Summary)> {
    summary.elements.iter().filter_map(|element| match element.key {
        Datum::Int(position) => Some((usize::try_from(position).ok()?, &element.summary)),
        _ => None,
    })
}

/// Makes `shape` large enough for the items of `summary`, which lie along its dimension `depth`.
fn widen(shape: &mut Vec<usize>, depth: usize, summary: &Summary) {
    for (position, item) in items(summary) {
        shape.resize(shape.len().max(depth + 1), 0);
        shape[depth] = shape[depth].max(position + 1);
        widen(shape, depth + 1, item);
    }
}

/// Fills the `cells` of an array of this `shape` with a figure of each item.
fn fill(cells: &mut [f64], shape: &[usize], summary: &Summary, figure: &dyn Fn(&Summary) -> Option<f64>) {
    let Some((length, inner)) = shape.split_first() else { return cells[0] = figure(summary).unwrap_or(f64::NAN) };
    let size = cells.len() / length;
    items(summary).for_each(|(position, item)| fill(&mut cells[position * size..][..size], inner, item, figure));
}

impl Posterior {
    pub fn of(answer: Arc<Answer>, name: Datum, places: Arc<[usize]>) -> Posterior {
        Posterior { answer, name, places, path: Vec::new() }
    }

    /// Its label, and the path to its part.
    pub fn address(&self) -> (&Datum, &[Datum]) {
        (&self.answer.predictions[self.places[0]].label, &self.path)
    }

    fn predictions(&self) -> impl Iterator<Item = &Prediction> + Clone {
        self.places.iter().map(|&place| &self.answer.predictions[place])
    }

    /// This part of `prediction` with the probability that a run has it, unless none does.
    fn part_of<'a>(&self, prediction: &'a Prediction) -> Option<(Option<f64>, &'a Summary)> {
        self.path.iter().try_fold((prediction.mass, &prediction.summary), |(mass, whole), key| {
            let element = whole.elements.iter().find(|element| element.key == *key)?;
            Some((mass.map(|mass| mass * element.mass), &element.summary))
        })
    }

    fn summaries(&self) -> impl Iterator<Item = Option<&Summary>> + Clone {
        self.predictions().map(|prediction| Some(self.part_of(prediction)?.1))
    }

    /// This part as a series of its own.
    fn series(&self) -> Vec<Prediction> {
        let own = |whole: &Prediction| {
            let (mass, summary) = self.part_of(whole)?;
            let mut part = whole.clone();
            (part.mass, part.summary) = (mass, summary.clone());
            Some(part)
        };
        self.predictions().filter_map(own).collect()
    }

    fn figures<'py>(&self, py: Python<'py>, figure: &dyn Fn(&Summary) -> Option<f64>) -> PyResult<Bound<'py, PyAny>> {
        let mut shape = vec![self.places.len()];
        self.summaries().flatten().for_each(|summary| widen(&mut shape, 1, summary));
        let mut cells = filled(&shape, f64::NAN).or_raise(py)?;
        for (cells, summary) in cells.chunks_mut(shape[1..].iter().product()).zip(self.summaries()) {
            summary.inspect(|summary| fill(cells, &shape[1..], summary, figure));
        }
        array(py, &shape, &cells)
    }

    fn check_listed(&self) -> PyResult<()> {
        match self.summaries().flatten().all(|summary| summary.distribution.is_some()) {
            true => Ok(()),
            false => Err(PyValueError::new_err(format!(
                "{} is continuous, so its values are not listed: ask for its mean, quantile() or cdf(), or for a part",
                self.address().0
            ))),
        }
    }
}

#[pymethods]
impl Posterior {
    /// The keys that lead to it from its answer.
    fn keys_from_answer<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyAny>>> {
        Writer::new(py).keys([&self.name].into_iter().chain(&self.path))
    }

    /// Whether any of its values, or of their items, are numbers or booleans.
    fn has_numbers(&self) -> bool {
        fn has(summary: &Summary) -> bool {
            summary.mean.is_some() || items(summary).any(|(_, item)| has(item))
        }
        self.summaries().flatten().any(has)
    }

    fn index<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        vector(py, self.predictions().map(|prediction| prediction.index as i64))
    }

    fn mass<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let mass = |prediction| self.part_of(prediction).map_or(0.0, |part| part.0.unwrap_or(f64::NAN));
        vector(py, self.predictions().map(mass))
    }

    fn statistic<'py>(&self, py: Python<'py>, name: &str) -> PyResult<Bound<'py, PyAny>> {
        let known = STATISTICS.iter().find(|statistic| statistic.0 == name);
        self.figures(py, &known.ok_or_else(|| PyValueError::new_err(format!("there is no statistic `{name}`")))?.1)
    }

    fn quantile<'py>(&self, py: Python<'py>, share: f64) -> PyResult<Bound<'py, PyAny>> {
        if !(0.0..=1.0).contains(&share) {
            return Err(PyValueError::new_err(format!("a quantile lies between 0 and 1, and {share} does not")));
        }
        self.figures(py, &|summary| summary.quantile(share))
    }

    fn cdf<'py>(&self, py: Python<'py>, limit: f64) -> PyResult<Bound<'py, PyAny>> {
        self.figures(py, &|summary| summary.cumulative(limit))
    }

    fn mode<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        self.check_listed()?;
        column(&mut Writer::new(py), self.summaries().map(|own| own.and_then(Summary::mode).unwrap_or(&Datum::Nil)))
    }

    /// Its values in order, and the probability of each at each index.
    fn probabilities<'py>(&self, py: Python<'py>) -> PyResult<(Vec<Bound<'py, PyAny>>, Bound<'py, PyAny>)> {
        self.check_listed()?;
        let listed = || self.summaries().map(|summary| summary?.distribution.as_ref());
        // The steps of a series mostly share one list of values, which is then looked up only once.
        let mut lists = Vec::from_iter(listed().flatten().map(|rows| rows.values()));
        lists.dedup_by(|a, b| std::ptr::eq(*a, *b));
        let mut values: IndexSet<&Datum, FxBuildHasher> = lists.into_iter().flatten().collect();
        values.sort_unstable();
        let shape = [self.places.len(), values.len()];
        let mut cells = filled(&shape, 0.0).or_raise(py)?;
        let (mut last_list, mut places): (&[Datum], _) = (&[], Vec::new());
        for (row, listed) in cells.chunks_mut(values.len().max(1)).zip(listed()) {
            let Some(listed) = listed else {
                row.fill(f64::NAN);
                continue;
            };
            if !std::ptr::eq(last_list, listed.values()) {
                last_list = listed.values();
                places = last_list.iter().filter_map(|value| values.get_index_of(value)).collect();
            }
            places.iter().zip(listed).for_each(|(&place, (_, probability))| row[place] += probability);
        }
        Ok((Writer::new(py).keys(values)?, array(py, &shape, &cells)?))
    }

    /// The keys of its parts.
    fn keys<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyAny>>> {
        let elements = self.summaries().flatten().flat_map(|summary| &summary.elements);
        Writer::new(py).keys(elements.map(|element| &element.key).collect::<IndexSet<_, FxBuildHasher>>())
    }

    fn part(&self, key: &Bound<PyAny>) -> PyResult<Option<Posterior>> {
        let wanted = looked_up(key)?;
        let mut elements = self.summaries().flatten().flat_map(|summary| &summary.elements);
        Ok(elements.find(|element| plain(&element.key) == wanted).map(|element| Posterior {
            answer: self.answer.clone(),
            name: self.name.clone(),
            places: self.places.clone(),
            path: [&self.path[..], std::slice::from_ref(&element.key)].concat(),
        }))
    }

    /// Its scores against a true value for each index.
    fn accuracy<'py>(&self, truth: &Bound<'py, PyAny>) -> PyResult<Bound<'py, PyDict>> {
        let (py, series) = (truth.py(), self.series());
        let cells = Reader::new(&Spellings::default()).value(truth)?;
        let cells = cells.as_slice().ok_or_else(|| PyValueError::new_err("the true values must be a sequence"))?;
        let accuracy = Accuracy::of(&Vec::from_iter(&series), cells).or_raise(py)?;
        let figures = PyDict::new(py);
        figures.set_item("share", accuracy.share())?;
        figures.set_item("log_loss", accuracy.log_loss)?;
        figures.set_item("classes", Writer::new(py).keys(&accuracy.classes)?)?;
        figures.set_item("confusion", &accuracy.confusion)?;
        Ok(figures)
    }

    fn text(&self, py: Python) -> PyResult<String> {
        detached(py, || Ok(in_keywords(&report::predictions_table(&self.series(), LOOK))))
    }

    fn html(&self, py: Python) -> PyResult<String> {
        let (whole, mut alone) = (&*self.answer, Answer::default());
        (alone.backend, alone.exact, alone.seed, alone.seconds) =
            (whole.backend, whole.exact, whole.seed, whole.seconds);
        (alone.filtering, alone.best, alone.interrupted) = (whole.filtering, whole.best, whole.interrupted);
        (alone.estimate, alone.predictions) = (whole.estimate.clone(), self.series());
        detached(py, || embedded(|page| report::write_answer_page(page, &alone, &Source::new("", ""))))
    }
}
