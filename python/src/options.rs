//! Python's keywords as options. Each is a flag of the command, with underscores for its hyphens.

use std::str::FromStr;

use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyDict, PyList, PyString};
use verger::cli::{Only, memory_limit, size_in_bytes};
use verger::{Datum, Fault, Learning, OnImpossible, Options, Plan, Predictive, Shortcut, Source, nearest, read_datum};

use crate::names::{Names, Spellings};
use crate::values::Reader;

const ENGINE: &[&str] = &["seed", "threads", "max_memory", "max_steps", "disable"];
const SIZES: &[&str] = &["backend", "particles", "only"];
const INFERENCE: &[&str] = &["samples", "chains", "warmup", "populations", "init", "fixed", "filtering", "best"];
const CHECKS: &[&str] = &["draws", "predictive", "loo"];
const STREAM: &[&str] = &["lag", "on_impossible", "fixed"];
const PLAN: &[&str] = &["backends", "sizes", "repeats", "time_limit", "epsilon"];
const PLANNING: &[&str] = &["horizon", "discount", "backup"];
const LEARNING: &[&str] = &["objective", "l2", "init", "fixed"];

/// Each method, with the keywords that it takes.
const METHODS: [(&str, &[&[&str]]); 9] = [
    ("run", &[ENGINE, SIZES, INFERENCE, CHECKS]),
    ("fit", &[ENGINE, SIZES, INFERENCE, CHECKS, &["restarts"]]),
    ("compare", &[ENGINE, SIZES, INFERENCE, PLAN]),
    ("simulate", &[ENGINE, &["only", "fixed"]]),
    ("filter", &[ENGINE, SIZES, STREAM]),
    ("eval", &[ENGINE]),
    ("check", &[]),
    ("learn", &[ENGINE, PLANNING, LEARNING]),
    ("policy", &[ENGINE, PLANNING]),
];

fn keywords(method: Option<&str>) -> impl Iterator<Item = &'static str> {
    let methods = METHODS.iter().filter(move |known| method.is_none_or(|method| method == known.0));
    methods.flat_map(|known| known.1).flat_map(|group| group.iter().copied())
}

pub fn is_keyword(word: &str) -> bool {
    keywords(None).any(|keyword| keyword == word)
}

/// All that the keywords of one call say.
#[derive(Default)]
pub struct Settings {
    pub options: Options,
    pub only: Only,
    pub restarts: usize,
    pub plan: Plan,
    pub learning: Learning,
    /// The kinds that maps of weights and initial values have given to names.
    pub spellings: Spellings,
}

impl Settings {
    pub fn read(method: &str, given: &Bound<PyDict>, program: &Spellings) -> PyResult<Settings> {
        let mut settings = Settings { restarts: 1, ..Settings::default() };
        let mut reader = Reader::new(program);
        for (name, value) in given {
            let name = name.cast::<PyString>()?.to_str()?;
            if !keywords(Some(method)).any(|keyword| keyword == name) {
                let help = match nearest(name, keywords(Some(method))) {
                    _ if is_keyword(name) => String::new(),
                    Some(near) => format!("; did you mean '{near}'?"),
                    None => format!("; data goes in a dict, as in {{'{name}': ...}}"),
                };
                return Err(PyTypeError::new_err(format!("{method}() has no keyword '{name}'{help}")));
            }
            if !value.is_none() {
                settings.set(method, Given { name, value: &value }, &mut reader)?;
            }
        }
        settings.spellings = reader.found;
        let names = Names(&[program, &settings.spellings]);
        settings.only.labels.iter_mut().for_each(|label| *label = names.resolved(label));
        let options = &mut settings.options;
        options.only = settings.only.spelt_out();
        options.limits.max_memory = memory_limit(options.limits.max_memory);
        options.keeps_chains = matches!(method, "run" | "fit");
        if options.best && options.filtering {
            return Err(PyValueError::new_err("best=True cannot go with filtering=True"));
        }
        Ok(settings)
    }

    fn set(&mut self, method: &str, given: Given, reader: &mut Reader) -> PyResult<()> {
        let Settings { options, plan, learning, .. } = self;
        let value = given.value;
        match given.name {
            "seed" => options.seed = value.extract().map_err(|_| given.wrong("a whole number from 0"))?,
            "threads" => options.threads = Some(given.count(1)?),
            "max_memory" => options.limits.max_memory = given.bytes()?,
            "max_steps" => options.limits.max_steps = given.count(1)? as u64,
            "disable" => options.disabled = given.each(|one| one.among(&Shortcut::ALL))?,
            "backend" => options.backend = given.parsed()?,
            "particles" => options.particles = Some(given.count(1)?),
            "only" => self.only.labels = given.each(|one| one.label(reader))?,
            "samples" => options.samples = Some(given.count(1)?),
            "chains" => options.chains = Some(given.count(1)?),
            "warmup" => options.warmup = Some(given.count(0)?),
            "populations" => options.populations = Some(given.count(1)?),
            "init" if method == "learn" => learning.init = reader.value(value)?,
            "fixed" if method == "learn" => learning.fixed = reader.value(value)?,
            "init" => options.init = Some(reader.value(value)?),
            "fixed" => {
                let wrong = || given.wrong("the answer of fit(), or a list with a value for each continuous draw");
                options.fixed = reader.value(value)?.as_slice().ok_or_else(wrong)?.to_vec();
            }
            "filtering" => options.filtering = given.truth()?,
            "best" => options.best = given.truth()?,
            "draws" => options.draws = given.truth()?,
            "loo" => options.loo = given.truth()?,
            "predictive" => {
                let choices = [Predictive::Prior, Predictive::Posterior].map(|choice| (choice.name(), choice));
                options.predictive = Some(given.among(&choices)?);
            }
            "lag" => options.lag = Some(given.count(0)?),
            "on_impossible" => {
                options.on_impossible = given.among(&[("stop", OnImpossible::Stop), ("skip", OnImpossible::Skip)])?;
            }
            "restarts" => self.restarts = given.count(1)?,
            "backends" => plan.backends = given.each(|backend| backend.parsed())?,
            "sizes" => plan.sizes = Some(given.each(|size| size.count(1))?),
            "repeats" => plan.repeats = given.count(1)?,
            "time_limit" => plan.time_limit = Some(given.number("a number above 0", |seconds| seconds > 0.0)?),
            "epsilon" => plan.epsilon = given.number("a number above 0", |epsilon| epsilon > 0.0)?,
            "horizon" => learning.planning.horizon = Some(given.count(1)?),
            "discount" => {
                learning.planning.discount =
                    given.number("a number from 0 to 1", |share| (0.0..=1.0).contains(&share))?;
            }
            "backup" => learning.planning.backup = given.parsed()?,
            "objective" => learning.objective = given.parsed()?,
            "l2" => learning.l2 = Some(given.number("a number from 0", |l2| (0.0..f64::INFINITY).contains(&l2))?),
            other => unreachable!("{other} is in the list of keywords"),
        }
        Ok(())
    }
}

#[derive(Clone, Copy)]
struct Given<'a, 'py> {
    name: &'a str,
    value: &'a Bound<'py, PyAny>,
}

impl<'py> Given<'_, 'py> {
    fn wrong(self, wanted: &str) -> PyErr {
        PyValueError::new_err(format!("`{}` must be {wanted}, but is {:?}", self.name, self.value))
    }

    fn number(self, wanted: &str, suits: impl Fn(f64) -> bool) -> PyResult<f64> {
        let number = self.value.extract().ok().filter(|_| !self.value.is_instance_of::<PyBool>());
        number.filter(|&number| suits(number)).ok_or_else(|| self.wrong(wanted))
    }

    /// A whole number, which may be written as 1e6.
    fn count(self, least: u8) -> PyResult<usize> {
        let suits = |count: f64| count.fract() == 0.0 && (least.into()..usize::MAX as f64).contains(&count);
        Ok(self.number(if least == 0 { "a whole number from 0" } else { "a whole number from 1" }, suits)? as usize)
    }

    fn truth(self) -> PyResult<bool> {
        self.value.extract().map_err(|_| self.wrong("True or False"))
    }

    fn text(self) -> PyResult<String> {
        self.value.extract().map_err(|_| self.wrong("a string"))
    }

    fn bytes(self) -> PyResult<usize> {
        let size = self.count(1).ok().or_else(|| size_in_bytes(&self.text().ok()?).ok());
        size.ok_or_else(|| self.wrong("a number of bytes, or a size such as \"16G\""))
    }

    fn parsed<T: FromStr<Err = Fault>>(self) -> PyResult<T> {
        self.text()?.replace('_', "-").parse().map_err(|fault: Fault| {
            PyValueError::new_err(format!("{}; {}", fault.message, fault.help.as_deref().unwrap_or_default()))
        })
    }

    fn among<T: Copy>(self, choices: &[(&str, T)]) -> PyResult<T> {
        let text = self.text().unwrap_or_default();
        let listed = || Vec::from_iter(choices.iter().map(|choice| format!("{:?}", choice.0))).join(", ");
        let found = choices.iter().find(|choice| choice.0 == text);
        found.map(|choice| choice.1).ok_or_else(|| self.wrong(&format!("one of {}", listed())))
    }

    /// A string is read as the command line reads it, so it may be a name or an expression.
    fn label(self, reader: &mut Reader) -> PyResult<Datum> {
        let Ok(text) = self.text() else { return reader.value(self.value) };
        Ok(read_datum(&Source::new("only", &text)).unwrap_or_else(|_| text.as_str().into()))
    }

    /// Reads one value, or each of several. A tuple is one label.
    fn each<T>(self, mut read: impl FnMut(Given<'_, 'py>) -> PyResult<T>) -> PyResult<Vec<T>> {
        let is_one = match self.name {
            "only" => !self.value.is_instance_of::<PyList>(),
            _ => self.value.is_instance_of::<PyString>() || self.value.try_iter().is_err(),
        };
        if is_one {
            return Ok(vec![read(self)?]);
        }
        self.value.try_iter()?.map(|value| read(Given { name: self.name, value: &value? })).collect()
    }
}
