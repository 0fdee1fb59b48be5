//! `verger learn` and `verger policy`, and what they share.

mod learn;
mod learnt;
mod policy;
mod weights;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{Args, ValueHint};
use verger::data::read_source;
use verger::{Backup, Datum, Fault, Options, Planning, Session, Source};

pub use learn::{Learn, LearnFlags};
pub use learnt::Learnt;
pub use policy::{PolicyFlags, Show};
pub use weights::Given;

use super::failure::Outcome;
use super::flags::{EngineFlags, positive};
use super::inputs::Inputs;
use super::monitor::Monitor;

#[derive(Args)]
struct AgentFlags {
    /// The agent: a function of no arguments, or a linear-agent [default: agent]
    #[arg(long, value_name = "EXPR")]
    agent: Option<String>,
    /// The most decisions in a run [default: no limit]
    #[arg(long, value_name = "N", value_parser = positive)]
    horizon: Option<usize>,
    /// How much each step counts, as a share of the one before [default: 1]
    #[arg(long, value_name = "G", value_parser = share, allow_negative_numbers = true)]
    discount: Option<f64>,
    /// How values are backed up
    #[arg(long, value_name = "NAME", default_value = "causal", value_parser = named::<Backup>(Backup::NAMES))]
    backup: Backup,
}

#[derive(Args)]
struct ScriptFlags {
    /// The script that defines the agent, a .ppl file
    #[arg(value_hint = ValueHint::FilePath)]
    file: PathBuf,
    #[command(flatten)]
    inputs: Inputs,
    #[command(flatten)]
    engine: EngineFlags,
}

fn named<T>(names: &'static [&'static str]) -> impl TypedValueParser<Value = T>
where
    T: std::str::FromStr<Err = Fault> + Clone + Send + Sync + 'static,
{
    PossibleValuesParser::new(names).try_map(|name| name.parse())
}

fn share(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|share| (0.0..=1.0).contains(share)).ok_or("expected a number from 0 to 1")
}

/// A script that has been run, or the REPL's model.
pub struct Script {
    pub session: Session,
    pub source: Arc<Source>,
    /// When the files had been read.
    pub start: Instant,
}

impl ScriptFlags {
    fn load(&self, options: &Options, monitor: &Arc<Monitor>) -> Outcome<Script> {
        let source = read_source(&self.file)?;
        let mut session = self.inputs.session(options, monitor)?;
        let start = Instant::now();
        session.load(&source)?;
        Ok(Script { session, source, start })
    }
}

impl AgentFlags {
    fn planning(&self) -> Planning {
        Planning { horizon: self.horizon, discount: self.discount.unwrap_or(1.0), backup: self.backup }
    }

    fn agent_in(&self, script: &mut Script) -> Outcome<Datum> {
        if self.agent.is_none() && !script.session.defines("agent") {
            let fault = Fault::new(format!("{} does not define `agent`", script.source.name()));
            return Err(fault.help("say which function is the agent, with --agent").into());
        }
        let agent = script.session.eval(&Source::new("--agent", self.agent.as_deref().unwrap_or("agent")))?;
        script.session.unused_binding().map_or(Ok(()), Err)?;
        Ok(agent)
    }
}
