//! `:learn` and `:policy`.

use std::time::Instant;

use verger::Fault;

use super::Repl;
use super::commands::expanded;
use crate::cli::decisions::{LearnFlags, PolicyFlags, Script};
use crate::cli::failure::Outcome;
use crate::cli::monitor::Monitor;

impl Repl {
    fn script(&self) -> Script {
        Script { session: self.bench.session().clone(), source: self.program(), start: Instant::now() }
    }

    pub(super) fn learn(&mut self, mut flags: LearnFlags, monitor: &Monitor) -> Outcome {
        for path in [&mut flags.episodes, &mut flags.test].into_iter().flatten() {
            *path = expanded(path);
        }
        let page = self.output_file(flags.files(), &flags.report)?;
        let mut script = self.script();
        let work =
            || flags.read(script.session.options_mut(), monitor).and_then(|given| flags.learn(given, &mut script));
        let learnt = self.in_runs(monitor, work);
        monitor.finish()?;
        let learnt = learnt?;
        self.learnt = Some(learnt.given());
        learnt.deliver(flags.format, page, &script)
    }

    pub(super) fn policy(&self, flags: &PolicyFlags, monitor: &Monitor) -> Outcome {
        let given = flags.given()?.or_else(|| self.learnt.clone());
        let given = given.ok_or_else(|| Fault::new("there are no weights").help("give --weights, or :learn first"))?;
        let mut script = self.script();
        let policy = self.in_runs(monitor, || flags.plan(&given, &mut script));
        monitor.finish()?;
        flags.deliver(&policy?, &given, &script, true)
    }
}
