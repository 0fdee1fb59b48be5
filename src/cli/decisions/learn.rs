//! `verger learn`: the weights behind some demonstrations.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use clap::{Args, ValueHint};
use verger::{Datum, Episodes, Fault, Learning, Objective, Options, Result, Source};

use super::learnt::{Format, Learnt};
use super::{AgentFlags, Script, ScriptFlags, named, weights};
use crate::cli::failure::Outcome;
use crate::cli::files::OutputFile;
use crate::cli::monitor::Monitor;

#[derive(Args)]
pub struct Learn {
    #[command(flatten)]
    flags: LearnFlags,
    #[command(flatten)]
    script: ScriptFlags,
}

#[derive(Args)]
pub struct LearnFlags {
    #[command(flatten)]
    agent: AgentFlags,
    /// A table with the columns episode, seen and action [default: the script's `demonstrations`]
    #[arg(long, value_name = "CSV", value_hint = ValueHint::FilePath)]
    pub episodes: Option<PathBuf>,
    /// The column that has each episode's goal; its run ends when the agent sees that
    #[arg(long, value_name = "COLUMN", requires = "episodes")]
    goal: Option<String>,
    /// More episodes, which are scored but not learnt from
    #[arg(long, value_name = "CSV", value_hint = ValueHint::FilePath)]
    pub test: Option<PathBuf>,
    /// What to minimise; feature-matching needs whole episodes
    #[arg(long, value_name = "NAME", default_value = "likelihood", value_parser = named::<Objective>(Objective::NAMES))]
    objective: Objective,
    /// The penalty on squared weights [default: one too weak to move a weight that the data determine]
    #[arg(long, value_name = "X", value_parser = penalty, allow_negative_numbers = true)]
    l2: Option<f64>,
    /// Weights to start from: an EDN map, or a file of this command's JSON
    #[arg(long, value_name = "W")]
    init: Option<String>,
    /// Weights to hold
    #[arg(long, value_name = "W")]
    fixed: Option<String>,
    /// The shape of the answer
    #[arg(long, short, value_enum, default_value_t)]
    pub format: Format,
    /// Write a page of plots that works offline
    #[arg(long, value_name = "FILE.html", value_hint = ValueHint::FilePath)]
    pub report: Option<PathBuf>,
}

fn penalty(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|penalty| (0.0..f64::INFINITY).contains(penalty)).ok_or("expected a number, 0 or more")
}

/// What the flags and their files say.
pub struct Lesson {
    episodes: Option<Episodes>,
    test: Option<Episodes>,
    learning: Learning,
}

impl Learn {
    pub fn execute(self) -> Outcome {
        let monitor = Arc::new(Monitor::new());
        let learnt = self.learn(&monitor);
        monitor.finish()?;
        let (learnt, page, script) = learnt?;
        learnt.deliver(self.flags.format, page, &script)
    }

    fn learn(&self, monitor: &Arc<Monitor>) -> Outcome<(Learnt, Option<OutputFile>, Script)> {
        let mut options = self.script.engine.options();
        let lesson = self.flags.read(&mut options, monitor)?;
        let mut script = self.script.load(&options, monitor)?;
        let inputs = self.flags.files().chain(self.script.inputs.files(&self.script.file, &script.source));
        let page = self.flags.report.as_deref().map(|path| OutputFile::new(path, inputs)).transpose()?;
        Ok((self.flags.learn(lesson, &mut script)?, page, script))
    }
}

impl LearnFlags {
    /// The files that the flags may name, which no output may replace.
    pub fn files(&self) -> impl Iterator<Item = PathBuf> {
        let weights = [&self.init, &self.fixed].into_iter().flatten().map(PathBuf::from);
        [&self.episodes, &self.test].into_iter().flatten().cloned().chain(weights)
    }

    /// Each file, and then the script, has the memory in `options` that those before it leave.
    pub fn read(&self, options: &mut Options, monitor: &Monitor) -> Outcome<Lesson> {
        let mut read = |path: &Path| {
            let episodes = Episodes::read(path, self.goal.as_deref(), options.limits, monitor)?;
            options.limits.max_memory -= episodes.bytes();
            Ok::<_, Fault>(episodes)
        };
        let episodes = self.episodes.as_deref().map(&mut read).transpose()?;
        let test = self.test.as_deref().map(read).transpose()?;
        let given = |flag, text: &Option<String>| {
            text.as_ref().map_or(Ok(Datum::map([])), |text| weights::read(flag, text).map(|given| given.weights))
        };
        let (init, fixed) = (given("--init", &self.init)?, given("--fixed", &self.fixed)?);
        let learning =
            Learning { planning: self.agent.planning(), objective: self.objective, l2: self.l2, init, fixed };
        Ok(Lesson { episodes, test, learning })
    }

    pub fn learn(&self, lesson: Lesson, script: &mut Script) -> Outcome<Learnt> {
        let Lesson { episodes, test, learning } = lesson;
        let agent = self.agent.agent_in(script)?;
        let episodes = match episodes {
            Some(episodes) => episodes,
            None if script.session.defines("demonstrations") => {
                Episodes::new(script.session.eval(&Source::new("<episodes>", "demonstrations"))?)
            }
            None => {
                let help = "give a table with --episodes, or define `demonstrations` in the script";
                return Err(Fault::new("there are no episodes to learn from").help(help).into());
            }
        };
        let fit = script.session.learn(&agent, &episodes, &learning)?;
        let test = test.map(|episodes| fit.policy.score(&episodes)).transpose()?;
        Ok(Learnt { fit, learning, test, seconds: script.start.elapsed().as_secs_f64() })
    }
}
