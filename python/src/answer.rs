//! Answers and comparisons, which stay in Rust until a part of one is asked for.

use std::io;
use std::sync::{Arc, OnceLock};

use indexmap::IndexMap;
use pyo3::prelude::*;
use pyo3::types::PyDict;
use rustc_hash::FxBuildHasher;
use verger::report::{self, Case, Look};
use verger::{Checks, Datum, Fault, Source, Summary, Trajectory, from_bytes, to_bytes};

use crate::arrays::{column, vector};
use crate::draws::{self, Variables};
use crate::faults::{OrRaise, in_keywords, sentences};
use crate::names::Spellings;
use crate::posterior::{Posterior, STATISTICS};
use crate::values::{Reader, Writer};
use crate::watch::detached;

pub const LOOK: Look = Look { width: 100, colour: false };

#[pyclass(frozen, module = "verger._native")]
pub struct Answer {
    whole: Arc<verger::Answer>,
    /// The places of the predictions of each label, under its [`plain`] name.
    series: OnceLock<IndexMap<Datum, Arc<[usize]>, FxBuildHasher>>,
}

/// A label or a key as Python names it: with strings for its names, and an expression as its text.
pub fn plain(label: &Datum) -> Datum {
    match label {
        Datum::Keyword(name) | Datum::Symbol(name) => name.name().into(),
        Datum::Vector(parts) => Datum::vector(parts.iter().map(plain)),
        Datum::List(_) => label.to_string().as_str().into(),
        other => other.clone(),
    }
}

/// The same, as text.
pub fn title(label: &Datum) -> String {
    match plain(label) {
        Datum::Str(text) => text.to_string(),
        _ => label.to_string(),
    }
}

/// What a key of Python's is looked up as.
pub fn looked_up(key: &Bound<PyAny>) -> PyResult<Datum> {
    Ok(plain(&Reader::new(&Spellings::default()).value(key)?))
}

/// A page as a part of a notebook.
pub fn embedded(write: impl FnOnce(&mut Vec<u8>) -> io::Result<()>) -> verger::Result<String> {
    let mut page = Vec::new();
    write(&mut page).map_err(|error| Fault::new(format!("cannot draw the answer: {error}")))?;
    Ok(in_keywords(&report::embedded(&String::from_utf8_lossy(&page))))
}

impl Answer {
    pub fn of(whole: verger::Answer) -> Answer {
        Answer { whole: whole.into(), series: OnceLock::new() }
    }

    pub fn whole(&self) -> &verger::Answer {
        &self.whole
    }

    fn series(&self) -> &IndexMap<Datum, Arc<[usize]>, FxBuildHasher> {
        self.series.get_or_init(|| {
            let mut places: IndexMap<&Datum, Vec<usize>, FxBuildHasher> = IndexMap::default();
            for (place, prediction) in self.whole.predictions.iter().enumerate() {
                places.entry(&prediction.label).or_default().push(place);
            }
            let mut series = IndexMap::default();
            for (label, places) in places {
                // Labels such as :x and x have one name in Python, so the later gets a mark.
                let mut name = plain(label);
                while series.contains_key(&name) {
                    name = format!("{}_", title(&name)).as_str().into();
                }
                series.insert(name, places.into());
            }
            series
        })
    }
}

#[pymethods]
impl Answer {
    #[getter]
    fn exact(&self) -> bool {
        self.whole.exact
    }

    #[getter]
    fn interrupted(&self) -> bool {
        self.whole.interrupted
    }

    #[getter]
    fn log_evidence(&self) -> Option<f64> {
        self.whole.log_evidence
    }

    #[getter]
    fn backend(&self) -> &'static str {
        self.whole.backend.name()
    }

    #[getter]
    fn seed(&self) -> u64 {
        self.whole.seed
    }

    #[getter]
    fn seconds(&self) -> f64 {
        self.whole.seconds
    }

    #[getter]
    fn warnings(&self) -> Vec<String> {
        sentences(&self.whole.warnings)
    }

    /// How many joint draws it holds.
    #[getter]
    fn draws(&self) -> Option<usize> {
        self.whole.draws.as_ref().map(Vec::len)
    }

    /// The figures that its JSON has before the predictions.
    fn figures<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let (whole, mut head) = (&*self.whole, verger::Answer::default());
        (head.effort, head.estimate) = (whole.effort.clone(), whole.estimate.clone());
        (head.reason, head.query, head.made_up) = (whole.reason.clone(), whole.query, whole.made_up.clone());
        (head.shortcuts, head.log_evidence_mcse) = (whole.shortcuts.clone(), whole.log_evidence_mcse);
        let mut writer = Writer::new(py);
        let figures = writer.value(&Datum::from_serde(&head).or_raise(py)?)?;
        for own in ["backend", "exact", "seed", "seconds", "log_evidence", "warnings", "predictions"] {
            figures.del_item(own)?;
        }
        Ok(figures)
    }

    fn labels<'py>(&self, py: Python<'py>) -> PyResult<Vec<Bound<'py, PyAny>>> {
        Writer::new(py).keys(self.series().keys())
    }

    fn posterior(&self, label: &Bound<PyAny>) -> PyResult<Option<Posterior>> {
        let found = self.series().get_key_value(&looked_up(label)?);
        Ok(found.map(|(name, places)| Posterior::of(self.whole.clone(), name.clone(), places.clone())))
    }

    /// The columns of a table with a row for each prediction, or for each of its parts.
    fn summary<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        fn add<'a>(rows: &mut Vec<(String, f64, &'a Summary)>, path: &mut Vec<String>, mass: f64, own: &'a Summary) {
            if own.elements.is_empty() {
                let name =
                    if path.len() > 1 { format!("{}[{}]", path[0], path[1..].join(", ")) } else { path[0].clone() };
                rows.push((name, mass, own));
            }
            for element in &own.elements {
                path.push(title(&element.key));
                add(rows, path, mass * element.mass, element);
                path.pop();
            }
        }
        let mut rows = Vec::new();
        for (name, places) in self.series() {
            for prediction in places.iter().map(|&place| &self.whole.predictions[place]) {
                let parts = name.as_slice().filter(|parts| !parts.is_empty()).unwrap_or(std::slice::from_ref(name));
                let mut path = Vec::from_iter(parts.iter().map(title));
                path.extend((places.len() > 1 || prediction.index > 0).then(|| prediction.index.to_string()));
                add(&mut rows, &mut path, prediction.mass.unwrap_or(f64::NAN), prediction);
            }
        }
        let columns = PyDict::new(py);
        let numbers = |figure: &dyn Fn(&Summary) -> Option<f64>| {
            vector(py, rows.iter().map(|row| figure(row.2).unwrap_or(f64::NAN)))
        };
        columns.set_item("name", Vec::from_iter(rows.iter().map(|row| &row.0)))?;
        let (moments, errors) = STATISTICS.split_at(2);
        moments.iter().try_for_each(|(name, figure)| columns.set_item(name, numbers(figure)?))?;
        for (name, share) in [("5%", 0.05), ("50%", 0.5), ("95%", 0.95)] {
            columns.set_item(name, numbers(&|summary| summary.quantile(share))?)?;
        }
        let modes = rows.iter().map(|row| row.2.mode().filter(|_| row.2.mean.is_none()).unwrap_or(&Datum::Nil));
        columns.set_item("mode", column(&mut Writer::new(py), modes)?)?;
        columns
            .set_item("probability", numbers(&|own| own.probability(own.mode().filter(|_| own.mean.is_none())?))?)?;
        errors.iter().try_for_each(|(name, figure)| columns.set_item(name, numbers(figure)?))?;
        columns.set_item("mass", vector(py, rows.iter().map(|row| row.1))?)?;
        Ok(columns)
    }

    /// The chains of its draws, and the arrays of those: all, or only that of one `posterior`.
    fn variables<'py>(&self, py: Python<'py>, posterior: Option<&Posterior>) -> PyResult<(usize, Variables<'py>)> {
        let draws = self.whole.draws.as_deref().unwrap_or_default();
        let arrays = detached(py, || draws::of_predictions(draws, posterior.map(Posterior::address)))?;
        Ok((draws.last().map_or(1, |last| last.chain + 1), draws::to_python(py, arrays)?))
    }

    /// How many draws have checks of this `kind`, which is the name of one of ArviZ's groups.
    fn checked_draws(&self, kind: &str) -> usize {
        let has_kind = |checks: &&Checks| match kind {
            "log_likelihood" => checks.loo.is_some(),
            _ => checks.predictive.is_some(),
        };
        self.whole.checks.as_ref().filter(has_kind).map_or(0, |checks| checks.draws)
    }

    /// The arrays of those checks.
    fn checked<'py>(&self, py: Python<'py>, kind: &str) -> PyResult<Variables<'py>> {
        let Some(checks) = &self.whole.checks else { return Ok(Vec::new()) };
        draws::to_python(py, detached(py, || draws::of_observations(checks, kind))?)
    }

    /// The statistics of the trajectories, under ArviZ's names, if any draw had one.
    fn trajectories<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        type Figure = fn(&Trajectory) -> f64;
        let figures: [(&str, Figure); 7] = [
            ("diverging", |one| one.has_diverged.into()),
            ("tree_depth", |one| one.depth as f64),
            ("n_steps", |one| one.steps as f64),
            ("step_size", |one| one.step_size),
            ("acceptance_rate", |one| one.acceptance),
            ("energy", |one| one.energy),
            ("lp", |one| one.log_density),
        ];
        let all = || self.whole.draws.iter().flatten().map(|draw| draw.state.as_ref()?.trajectory.as_ref());
        let columns = PyDict::new(py);
        for (name, figure) in figures.iter().filter(|_| all().any(|one| one.is_some())) {
            columns.set_item(name, vector(py, all().map(|one| one.map_or(f64::NAN, figure)))?)?;
        }
        Ok(columns)
    }

    /// The totals of its cross-validation, and the names, `elpd` and Pareto k of the observations.
    fn loo<'py>(&self, py: Python<'py>) -> PyResult<Option<(Bound<'py, PyAny>, Bound<'py, PyDict>)>> {
        let Some((checks, loo)) = self.whole.checks.as_ref().and_then(|checks| Some((checks, checks.loo?))) else {
            return Ok(None);
        };
        let (columns, all) = (PyDict::new(py), || checks.observations.iter());
        columns.set_item("name", Vec::from_iter(all().map(|one| format!("{}[{}]", title(&one.label), one.index))))?;
        columns.set_item("elpd", vector(py, all().map(|one| one.loo.map_or(f64::NAN, |loo| loo.elpd)))?)?;
        columns.set_item("pareto_k", vector(py, all().map(|one| one.loo.map_or(f64::NAN, |loo| loo.pareto_k)))?)?;
        Ok(Some((Writer::new(py).value(&Datum::from_serde(&loo).or_raise(py)?)?, columns)))
    }

    /// Each statistic of its predictive checks, with its label and its name.
    fn statistics<'py>(&self, py: Python<'py>) -> PyResult<Vec<(String, &str, Bound<'py, PyAny>)>> {
        let (mut rows, mut writer) = (Vec::new(), Writer::new(py));
        for check in self.whole.checks.iter().flat_map(|checks| &checks.labels) {
            for (name, statistic) in &check.statistics {
                let figures = writer.value(&Datum::from_serde(statistic).or_raise(py)?)?;
                rows.push((title(&check.label), name.as_str(), figures));
            }
        }
        Ok(rows)
    }

    fn text(&self, py: Python) -> PyResult<String> {
        detached(py, || Ok(in_keywords(&report::table(&self.whole, LOOK))))
    }

    fn html(&self, py: Python) -> PyResult<String> {
        detached(py, || embedded(|page| report::write_answer_page(page, &self.whole, &Source::new("", ""))))
    }

    fn to_bytes(&self, py: Python) -> Vec<u8> {
        py.detach(|| to_bytes(&*self.whole))
    }

    #[staticmethod]
    fn from_bytes(py: Python, bytes: &[u8]) -> PyResult<Answer> {
        detached(py, || from_bytes(bytes).map(Answer::of))
    }
}

#[pyclass(frozen, module = "verger._native")]
pub struct Comparison(Case);

impl Comparison {
    pub fn of(comparison: verger::Comparison) -> Comparison {
        Comparison(Case { setting: Vec::new(), command: "model.run(args)".into(), comparison })
    }

    /// `text`, with the flags that follow the command as the keywords of a call.
    fn with_call(&self, text: &str) -> String {
        let Some((before, rest)) = text.split_once("model.run(args) ") else { return text.into() };
        let (flags, after) = rest.split_at(rest.find(['\n', '<']).unwrap_or(rest.len()));
        format!("{before}model.run(args, {}){after}", flags.replace(' ', ", "))
    }
}

#[pymethods]
impl Comparison {
    /// Its JSON, with the warnings of each row in Python's words.
    fn figures<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyAny>> {
        let figures = Writer::new(py).value(&Datum::from_serde(&self.0.json()).or_raise(py)?)?;
        for (place, row) in self.0.comparison.rows.iter().enumerate() {
            figures.get_item("rows")?.get_item(place)?.set_item("warnings", sentences(&row.warnings))?;
        }
        Ok(figures)
    }

    /// The keywords of `run` for the row that it recommends.
    fn recommended<'py>(&self, py: Python<'py>) -> PyResult<Option<Bound<'py, PyDict>>> {
        let Some(row) = self.0.comparison.recommended() else { return Ok(None) };
        let keywords = PyDict::new(py);
        keywords.set_item("backend", row.options.backend.name())?;
        row.sizes().try_for_each(|(name, size)| keywords.set_item(name, size))?;
        Ok(Some(keywords))
    }

    fn reference(&self) -> Answer {
        Answer::of(self.0.comparison.reference.clone())
    }

    fn text(&self) -> String {
        let mut growing = self.0.comparison.clone();
        let rows = std::mem::take(&mut growing.rows);
        let mut text = report::comparison_progress(&[], &growing, LOOK);
        for row in rows {
            growing.rows.push(row);
            text += &report::comparison_progress(&[], &growing, LOOK);
        }
        self.with_call(&in_keywords(&(text + &report::comparison_conclusion(&self.0, LOOK))))
    }

    fn html(&self, py: Python) -> PyResult<String> {
        let write = |page: &mut Vec<u8>| {
            report::write_comparison_page(page, std::slice::from_ref(&self.0), &Source::new("", ""))
        };
        detached(py, || Ok(self.with_call(&embedded(write)?)))
    }

    fn to_bytes(&self) -> Vec<u8> {
        to_bytes(&self.0.comparison)
    }

    #[staticmethod]
    fn from_bytes(py: Python, bytes: &[u8]) -> PyResult<Comparison> {
        detached(py, || from_bytes(bytes).map(Comparison::of))
    }
}
