//! Policies, and learning their weights.

use std::sync::Arc;
use std::time::Instant;

use pyo3::prelude::*;
use pyo3::types::PyDict;
use rustc_hash::FxHashSet;
use verger::cli::Learnt;
use verger::data::{Frame, key_name};
use verger::{Action, Datum, Episodes, Fault, Limits, Result, Rule, Score, Session, Source, Watcher};

use crate::answer::{LOOK, embedded};
use crate::arrays::{array, column};
use crate::faults::{in_keywords, sentences};
use crate::inputs::Input;
use crate::names::{Names, Spellings};
use crate::program::{Call, Program};
use crate::values::{Reader, Writer};
use crate::watch::{Thread, Watch, detached};

/// Demonstrations as Python gave them, before their names are resolved.
struct Demonstrations {
    episodes: Input,
    goal_column: Option<String>,
    goals: Option<Datum>,
}

impl Demonstrations {
    /// From the episodes, the name of their column of goals, and a list of goals.
    fn read(reader: &mut Reader, given: &Bound<PyAny>) -> PyResult<Demonstrations> {
        let (episodes, goal_column, goals): (Bound<PyAny>, _, Option<Bound<PyAny>>) = given.extract()?;
        let goals = goals.map(|goals| reader.value(&goals)).transpose()?;
        Ok(Demonstrations { episodes: Input::read(reader, &episodes)?, goal_column, goals })
    }

    fn resolved(&self, names: Names, limits: Limits, watcher: &dyn Watcher) -> Result<Episodes> {
        let goal_column = self.goal_column.as_deref();
        let episodes = match &self.episodes {
            Input::File(path) => Episodes::read(path, goal_column, limits, watcher)?,
            Input::Table(frame) => grouped(&frame.map_values(|value| names.resolved(value)), goal_column)?,
            Input::Value(_) if goal_column.is_some() => {
                return Err(Fault::new("`goal` names a column, but the episodes are no frame").help("give `goals`"));
            }
            Input::Value(episodes) => Episodes::new(names.resolved(episodes)),
        };
        let Some(goals) = self.goals.as_ref().map(|goals| names.resolved(goals)) else { return Ok(episodes) };
        let goals =
            goals.as_slice().ok_or_else(|| Fault::new("`goals` must be a list with a goal for each episode"))?;
        Ok(episodes.with_goals(goals.to_vec()))
    }
}

/// The episodes of a frame with a row for each decision.
fn grouped(frame: &Frame, goal_column: Option<&str>) -> Result<Episodes> {
    let column = |name: &str| {
        let found = frame.columns().find(|(key, _)| key.name() == key_name(name));
        let help = "episodes need the columns episode, seen and action, and a row for each decision";
        found
            .map(|(_, column)| column)
            .ok_or_else(|| Fault::new(format!("the frame has no column `{name}`")).help(help))
    };
    let [episode, seen, action] = [column("episode")?, column("seen")?, column("action")?];
    let goal = goal_column.map(column).transpose()?;
    let rows = Vec::from_iter(0..frame.rows());
    let (mut episodes, mut goals, mut known) = (Vec::new(), Vec::new(), FxHashSet::default());
    for rows in rows.chunk_by(|&a, &b| episode.cell(a) == episode.cell(b)) {
        let name = episode.cell(rows[0]);
        if *name == Datum::Nil {
            return Err(Fault::new(format!("row {} of the frame names no episode", rows[0])));
        }
        if !known.insert(name.clone()) {
            let help = "sort the rows by episode, keeping their order within each";
            return Err(Fault::new(format!("the rows of episode {name} are not adjacent")).help(help));
        }
        let step = |&row: &usize| Datum::vector([seen, action].map(|column| column.cell(row).into_owned()));
        episodes.push(Datum::vector(rows.iter().map(step)));
        let Some(goal) = goal else { continue };
        let first = goal.cell(rows[0]);
        if rows.iter().map(|&row| goal.cell(row)).any(|later| later != first && *later != Datum::Nil) {
            let help = "an episode has one goal: start a new episode where the goal changes";
            return Err(Fault::new(format!("episode {name} has more than one goal")).help(help));
        }
        goals.push(first.into_owned());
    }
    let episodes = Episodes::new(Datum::vector(episodes));
    Ok(if goal.is_some() { episodes.with_goals(goals) } else { episodes })
}

/// The session once the program has run as a script, and the value of `expression` there.
fn agent(program: &Program, call: &Call, expression: &str) -> Result<(Session, Datum)> {
    let mut session = call.session()?;
    session.load(&program.source)?;
    if expression == "agent" && !session.defines("agent") {
        return Err(
            Fault::new("the program does not define `agent`").help("say which function is the agent, with agent=")
        );
    }
    let agent = session.eval(&Source::new("<agent>", expression))?;
    session.unused_binding().map_or(Ok((session, agent)), Err)
}

/// The policy for a `question`: the agent's expression, its weights and any goal.
pub fn plan(program: &Program, mut call: Call, question: &Bound<PyAny>) -> PyResult<Policy> {
    let (expression, weights, goal): (String, Bound<PyAny>, Bound<PyAny>) = question.extract()?;
    let mut reader = Reader::new(&program.spellings);
    let (weights, goal) = (reader.value(&weights)?, reader.value(&goal)?);
    call.settings.spellings.add(&reader.found);
    let data = Arc::new(call.spellings());
    let policy = call.finish(question.py(), || {
        let (mut session, agent) = agent(program, &call, &expression)?;
        let (names, planning) = (Names(&[&program.spellings, &data]), call.settings.learning.planning);
        match names.resolved(&goal) {
            Datum::Nil => session.policy(&agent, &names.resolved(&weights), planning),
            goal => session.policy_toward(&agent, &names.resolved(&weights), planning, &goal),
        }
    })?;
    Ok(Policy { policy, program: program.spellings.clone(), data })
}

/// The fit for a `lesson`: the agent's expression, and the demonstrations to learn from and to test on, if there are any.
pub fn learn<'py>(
    program: &Program,
    mut call: Call,
    lesson: &Bound<'py, PyAny>,
) -> PyResult<(Bound<'py, PyDict>, Policy)> {
    let (expression, training, test): (String, Option<Bound<PyAny>>, Option<Bound<PyAny>>) = lesson.extract()?;
    let mut reader = Reader::new(&program.spellings);
    let [training, test] = [training, test].map(|given| given.map(|given| Demonstrations::read(&mut reader, &given)));
    let (training, test) = (training.transpose()?, test.transpose()?);
    call.settings.spellings.add(&reader.found);
    let (data, started) = (Arc::new(call.spellings()), Instant::now());
    let work = || {
        let (mut session, agent) = agent(program, &call, &expression)?;
        let names = Names(&[&program.spellings, &data]);
        let resolved = |given: &Demonstrations| given.resolved(names, call.settings.options.limits, &*call.watch);
        let episodes = match &training {
            Some(given) => resolved(given)?,
            None if session.defines("demonstrations") => {
                Episodes::new(session.eval(&Source::new("<episodes>", "demonstrations"))?)
            }
            None => {
                let help = "pass them to learn(), or define `demonstrations` in the program";
                return Err(Fault::new("there are no episodes to learn from").help(help));
            }
        };
        let mut learning = call.settings.learning.clone();
        (learning.init, learning.fixed) = (names.resolved(&learning.init), names.resolved(&learning.fixed));
        let test = test.as_ref().map(resolved).transpose()?;
        let fit = session.learn(&agent, &episodes, &learning)?;
        let test = test.map(|episodes| fit.policy.score(&episodes)).transpose()?;
        let learnt = Learnt { fit, learning, test, seconds: started.elapsed().as_secs_f64() };
        Ok((embedded(|page| learnt.write_page(page, &program.source))?, episodes.first_goal().cloned(), learnt))
    };
    let py = lesson.py();
    let (html, goal, learnt) = call.watch.run(py, Thread::Own, work, |(.., learnt)| learnt.fit.interrupted)?;
    let figures = learnt_figures(py, &learnt)?;
    figures.set_item("html", html)?;
    figures.set_item("goal", Writer::new(py).value(&goal.unwrap_or_default())?)?;
    Ok((figures, Policy { policy: learnt.fit.policy, program: program.spellings.clone(), data }))
}

fn learnt_figures<'py>(py: Python<'py>, learnt: &Learnt) -> PyResult<Bound<'py, PyDict>> {
    let (fit, figures, mut writer) = (&learnt.fit, PyDict::new(py), Writer::new(py));
    figures.set_item("weights", writer.value(&fit.weights)?)?;
    figures.set_item("standard_errors", writer.value(&fit.standard_errors)?)?;
    figures.set_item("demonstrated_features", writer.value(&fit.demonstrated_features)?)?;
    figures.set_item("expected_features", writer.value(&fit.expected_features)?)?;
    figures.set_item("covariance", fit.covariance.as_ref().map(|covariance| (&covariance.names, &covariance.rows)))?;
    figures.set_item("training", score_figures(fit.score))?;
    figures.set_item("test", learnt.test.map(score_figures))?;
    figures.set_item("converged", fit.converged)?;
    figures.set_item("interrupted", fit.interrupted)?;
    figures.set_item("iterations", fit.iterations)?;
    figures.set_item("warnings", sentences(&fit.warnings))?;
    figures.set_item("text", in_keywords(&learnt.table(LOOK)))?;
    Ok(figures)
}

/// The fields of a `verger.Score`.
type ScoreFigures = (f64, f64, Option<f64>, usize, usize);

fn score_figures(score: Score) -> ScoreFigures {
    (score.log_likelihood, score.log_loss, score.error_rate, score.episodes, score.actions)
}

#[pyclass(frozen, module = "verger._native")]
pub struct Policy {
    policy: verger::Policy,
    program: Arc<Spellings>,
    data: Arc<Spellings>,
}

/// The columns of a frame whose `rows` have these `names`.
fn frame<'py, const N: usize>(py: Python<'py>, names: [&str; N], rows: &[[Datum; N]]) -> PyResult<Bound<'py, PyDict>> {
    let (columns, mut writer) = (PyDict::new(py), Writer::new(py));
    for (place, name) in names.into_iter().enumerate() {
        columns.set_item(name, column(&mut writer, rows.iter().map(|row| &row[place]))?)?;
    }
    Ok(columns)
}

fn matrix<'py>(py: Python<'py>, rows: &[Vec<f64>]) -> PyResult<Bound<'py, PyAny>> {
    array(py, &[rows.len(), rows.first().map_or(0, Vec::len)], &rows.concat())
}

/// Collects `items` until Ctrl-C.
fn watched<T: Send>(
    py: Python,
    items: impl FnOnce(&mut dyn FnMut(T) -> bool) -> Result<()> + Send,
) -> PyResult<Vec<T>> {
    let watch = Watch::new(None);
    let work = || {
        let mut all = Vec::new();
        items(&mut |item| {
            all.push(item);
            !watch.should_stop()
        })?;
        Ok(all)
    };
    watch.run(py, Thread::Callers, work, |_| false)
}

impl Policy {
    fn changed(
        &self,
        given: &Bound<PyAny>,
        change: fn(&verger::Policy, &Datum) -> Result<verger::Policy>,
    ) -> PyResult<Policy> {
        let mut reader = Reader::new(&self.program);
        let value = reader.value(given)?;
        let value = Names(&[&self.program, &self.data, &reader.found]).resolved(&value);
        let policy = detached(given.py(), || change(&self.policy, &value))?;
        Ok(Policy { policy, program: self.program.clone(), data: self.data.clone() })
    }
}

#[pymethods]
impl Policy {
    fn warnings(&self) -> Vec<String> {
        self.policy.warning().map(|warning| sentences(std::slice::from_ref(warning))).unwrap_or_default()
    }

    fn soft_value(&self, py: Python) -> PyResult<f64> {
        detached(py, || self.policy.soft_value())
    }

    /// The expected features, and the causal entropy.
    fn expectation<'py>(&self, py: Python<'py>) -> PyResult<(Bound<'py, PyAny>, f64)> {
        let expectation = detached(py, || self.policy.expectation())?;
        Ok((Writer::new(py).value(&expectation.features)?, expectation.entropy))
    }

    /// The columns of its next decision or, for a linear agent, its `gain` and `covariance`.
    fn rule<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        match detached(py, || self.policy.rule())? {
            Rule::Decisions(decisions) => {
                let mut rows = Vec::new();
                for decision in decisions {
                    for Action { value, probability, q, .. } in decision.actions {
                        rows.push([
                            decision.seen.clone(),
                            decision.probability.into(),
                            value,
                            probability.into(),
                            q.into(),
                        ]);
                    }
                }
                frame(py, ["seen", "chance", "action", "probability", "q"], &rows)
            }
            Rule::Linear { gain, covariance } => {
                let matrices = PyDict::new(py);
                matrices.set_item("gain", matrix(py, &gain)?)?;
                matrices.set_item("covariance", matrix(py, &covariance)?)?;
                Ok(matrices)
            }
        }
    }

    fn table<'py>(&self, py: Python<'py>) -> PyResult<Bound<'py, PyDict>> {
        let states = watched(py, |keep| Ok(_ = self.policy.states()?.all(keep)))?;
        let mut rows = Vec::new();
        for state in states {
            let (step, belief) = (state.step.map_or(Datum::Nil, |step| Datum::Int(step as i64)), state.belief as i64);
            for Action { value, probability, q, .. } in state.actions {
                let seen = state.seen.clone();
                rows.push([step.clone(), belief.into(), seen, value, probability.into(), q.into(), state.value.into()]);
            }
        }
        frame(py, ["step", "belief", "seen", "action", "probability", "q", "value"], &rows)
    }

    fn sample<'py>(&self, py: Python<'py>, count: usize, seed: u64) -> PyResult<Bound<'py, PyDict>> {
        let episodes = watched(py, |keep| {
            for episode in self.policy.episodes(seed).take(count) {
                if !keep(episode?) {
                    break;
                }
            }
            Ok(())
        })?;
        let steps =
            |(number, steps): (i64, Vec<_>)| steps.into_iter().map(move |(seen, action)| [number.into(), seen, action]);
        frame(py, ["episode", "seen", "action"], &Vec::from_iter((0..).zip(episodes).flat_map(steps)))
    }

    fn score(&self, given: &Bound<PyAny>) -> PyResult<ScoreFigures> {
        let mut reader = Reader::new(&self.program);
        let demonstrations = Demonstrations::read(&mut reader, given)?;
        let names = Names(&[&self.program, &self.data, &reader.found]);
        let score = || self.policy.score(&demonstrations.resolved(names, Limits::default(), &())?);
        detached(given.py(), score).map(score_figures)
    }

    fn after(&self, episode: &Bound<PyAny>) -> PyResult<Policy> {
        self.changed(episode, verger::Policy::after)
    }

    fn toward(&self, goal: &Bound<PyAny>) -> PyResult<Policy> {
        self.changed(goal, verger::Policy::toward)
    }
}
