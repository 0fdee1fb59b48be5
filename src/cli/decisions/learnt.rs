//! What `verger learn` prints and writes.

use std::collections::{HashMap, HashSet};
use std::io::{self, Write};

use clap::ValueEnum;
use serde_json::{Value, json};
use verger::report::figures::{counted, duration, rounded, significant};
use verger::report::{self, Align, Columns, LearntPage, LearntWeight, Look, Tone, shorten, write_json};
use verger::{Covariance, Fit, Learning, Score, Source, Wording};

use super::{Given, Script, weights};
use crate::cli::failure::{Failure, Outcome};
use crate::cli::files::OutputFile;
use crate::cli::terminal;

#[derive(ValueEnum, Clone, Copy, Default, PartialEq, Eq)]
pub enum Format {
    #[default]
    Table,
    Json,
}

pub struct Learnt {
    pub fit: Fit,
    pub learning: Learning,
    pub test: Option<Score>,
    pub seconds: f64,
}

/// An object for each row, as a data frame reads it.
fn covariance_json(covariance: &Covariance) -> Value {
    let names = || covariance.names.iter().cloned();
    names().zip(covariance.rows.iter().map(|row| names().zip(row.iter().copied()).collect::<Value>())).collect()
}

impl Learnt {
    pub fn deliver(&self, format: Format, page: Option<OutputFile>, script: &Script) -> Outcome {
        let shown = match format {
            Format::Json => terminal::write_out(|out| write_json(out, &self.json())),
            Format::Table => terminal::print(&self.table(terminal::look())),
        };
        if let Some(file) = page {
            file.spare(script.session.files_read())?.write(|out| self.write_page(out, &script.source))?;
        }
        if self.fit.interrupted { Err(Failure::Interrupted) } else { shown }
    }

    /// The weights, as `--weights` would read them from the JSON.
    pub fn given(&self) -> Given {
        Given { weights: self.fit.weights.clone(), fit: self.json() }
    }

    pub fn write_page(&self, out: &mut impl Write, program: &Source) -> io::Result<()> {
        let look = Look { width: 120, colour: false };
        let mut facts = self.facts();
        facts.extend(self.test.map(|test| format!("held-out log-loss {}", rounded(test.log_loss, 0.001))));
        let page = LearntPage {
            verdict: &self.verdict(),
            facts: &facts,
            warnings: &Wording::CommandLine.sentences(&self.fit.warnings),
            weights: &self.weights(),
            tables: &[self.scores_table(look), self.weights_table(look)].join("\n"),
        };
        report::write_weights_page(out, &page, program)
    }

    fn json(&self) -> Value {
        let Learnt { fit, learning, .. } = self;
        let mut answer = json!({
            "weights": weights::json(&fit.weights),
            "standard_errors": weights::json(&fit.standard_errors),
            "covariance": fit.covariance.as_ref().map(covariance_json),
            "undetermined": fit.undetermined,
            "demonstrated_features": weights::json(&fit.demonstrated_features),
            "expected_features": weights::json(&fit.expected_features),
            "log_likelihood": fit.score.log_likelihood,
            "log_loss": fit.score.log_loss,
            "error_rate": fit.score.error_rate,
            "objective": learning.objective.name(),
            "backup": learning.planning.backup.name(),
            "horizon": learning.planning.horizon,
            "discount": learning.planning.discount,
            "l2": learning.l2,
            "converged": fit.converged,
            "iterations": fit.iterations,
            "episodes": fit.score.episodes,
            "actions": fit.score.actions,
            "beliefs": fit.policy.beliefs(),
            "seconds": self.seconds,
            "warnings": Wording::CommandLine.sentences(&fit.warnings),
        });
        if let Some(test) = self.test {
            (answer["test_log_loss"], answer["test_error_rate"]) = (test.log_loss.into(), test.error_rate.into());
        }
        answer
    }

    fn verdict(&self) -> String {
        let verdict = match (self.fit.converged, self.fit.interrupted) {
            (true, _) => "converged in",
            (_, true) => "interrupted after",
            _ => "did not converge in",
        };
        format!("Learnt by {}: {verdict} {}", self.learning.objective, counted(self.fit.iterations, "iteration"))
    }

    fn facts(&self) -> Vec<String> {
        let Learnt { fit, learning, .. } = self;
        let mut facts = vec![counted(fit.score.episodes, "episode"), counted(fit.score.actions, "action")];
        facts.extend(fit.policy.beliefs().map(|beliefs| counted(beliefs, "belief")));
        facts.extend(learning.l2.map(|l2| format!("l2 {l2}")));
        facts.push(duration(self.seconds));
        facts
    }

    fn weights(&self) -> Vec<LearntWeight> {
        let fit = &self.fit;
        let maps = [&fit.standard_errors, &fit.demonstrated_features, &fit.expected_features]
            .map(|numbers| weights::entries(numbers).into_iter().collect::<HashMap<_, _>>());
        let learnt = |(name, weight)| {
            let [error, demonstrated, expected] = maps.each_ref().map(|map| map.get(&name).copied().flatten());
            LearntWeight { name, weight, error, demonstrated, expected }
        };
        weights::entries(&fit.weights).into_iter().map(learnt).collect()
    }

    pub fn table(&self, look: Look) -> String {
        let (fit, verdict, facts) = (&self.fit, self.verdict(), self.facts());
        let mut text = look
            .paint(if fit.converged && fit.warnings.is_empty() { Tone::Good } else { Tone::Alarm }, &verdict)
            + "\n";
        text += &look.paint(Tone::Faint, look.wrap(facts.iter().map(String::as_str), " · ", 0).trim_end());
        text.extend(["\n\n", &self.weights_table(look), "\n", &self.scores_table(look)]);
        if !fit.warnings.is_empty() {
            text.extend(["\n", &report::warnings(&Wording::CommandLine.sentences(&fit.warnings), look)]);
        }
        text
    }

    fn weights_table(&self, look: Look) -> String {
        let Learnt { fit, learning, .. } = self;
        let fixed: HashMap<_, _> = weights::entries(&learning.fixed).into_iter().collect();
        let undetermined: HashSet<_> = fit.undetermined.iter().collect();
        let numbers = ["weight", "std error", "demonstrated", "expected"].map(|header| (header, Align::Point));
        let mut table = Columns::new([("feature", Align::Left)].into_iter().chain(numbers));
        for LearntWeight { name, weight, error, demonstrated, expected } in self.weights() {
            let figure =
                |number: Option<f64>, digits| number.map(|number| significant(number, digits)).unwrap_or_default();
            let weight =
                weight.zip(error).map_or_else(|| figure(weight, 4), |(weight, error)| rounded(weight, error / 10.0));
            let error = if fixed.contains_key(&name) {
                "fixed".to_owned()
            } else if error.is_none() && undetermined.contains(&name) {
                "undetermined".to_owned()
            } else {
                error.map(|error| rounded(error, error / 10.0)).unwrap_or_default()
            };
            let size =
                demonstrated.into_iter().chain(expected).map(f64::abs).reduce(f64::max).filter(|size| size.is_normal());
            let count = |count: Option<f64>| {
                count.zip(size).map_or_else(|| figure(count, 4), |(count, size)| rounded(count, size / 1000.0))
            };
            let cells = [weight, error, count(demonstrated), count(expected)].map(|cell| (cell, Tone::Plain));
            table.row([(shorten(&name, look.width / 2), Tone::Strong)].into_iter().chain(cells));
        }
        table.render(look, &[&["expected", "demonstrated"]])
    }

    fn scores_table(&self, look: Look) -> String {
        let numbers = ["log-likelihood", "log-loss", "error rate"].map(|header| (header, Align::Point));
        let mut table = Columns::new([("episodes", Align::Left)].into_iter().chain(numbers));
        for (name, score) in [("training", self.fit.score)].into_iter().chain(self.test.map(|score| ("test", score))) {
            let errors = score.error_rate.map(|rate| format!("{:.1}%", 100.0 * rate)).unwrap_or_default();
            let cells = [rounded(score.log_likelihood, 0.01), rounded(score.log_loss, 0.001), errors];
            table.row([(name.to_owned(), Tone::Strong)].into_iter().chain(cells.map(|cell| (cell, Tone::Plain))));
        }
        table.render(look, &[&["log-likelihood"]])
    }
}
