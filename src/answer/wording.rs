//! Puts each warning into words, with the options named as its reader would set them.

use std::fmt;

use super::warnings::{Affected, InnerQuery, Warning, WeightMap};
use crate::options::Backend;

/// Above these R-hats, longer chains may not help, and then cannot.
const R_HAT_OF_MODES: f64 = 1.2;
const R_HAT_OF_STUCK: f64 = 100.0;

/// A warning names at most this many weights.
pub(crate) const MOST_NAMED: usize = 5;

/// Whose names a warning uses for the options that it suggests.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Wording {
    /// The command line's, such as `--particles`. The reports use these, JSON included.
    CommandLine,
    /// The keys of a program's map of options, such as `:particles`.
    Program,
    /// Those of `doquery`, which takes its algorithm as an argument and has no count of samples.
    Doquery,
    /// The fields that a Rust host sets, such as `Options::particles`.
    Host,
}

impl Wording {
    /// What is wrong, and what to try.
    pub fn sentence(self, warning: &Warning) -> String {
        let option = |name| self.option("Options", name);
        let particles = option("particles");
        let mh = self.backend(Backend::Mh);
        let place = |step: u64, is_online: bool| format!("{} {step}", if is_online { "row" } else { "step" });
        let or_chains = |is_online: bool| if is_online { String::new() } else { format!(", or {mh}") };
        match warning {
            Warning::RunsCollapsed { runs, ess } => format!(
                "the weights have collapsed: {runs} runs count for only {ess:.1}. Try {} or {}, or more {}",
                self.backend(Backend::Smc),
                self.choice("Backend", Backend::Mh.name()),
                self.samples()
            ),
            Warning::ParticlesCollapsed { particles: count, ess, step, is_online } => format!(
                "the weights collapsed: at {} {count} particles counted for only {ess:.1}. Try more {particles}{}",
                place(*step, *is_online) + ",",
                or_chains(*is_online)
            ),
            Warning::DataLost { ancestors, step, is_online } => format!(
                "the particles had lost the data by {}: they descend from about {ancestors:.0} recent ones, as when the \
                 data move faster than the model expects, so the answer may be further off than its errors say. Allow \
                 for jumps in the model, or try far more {particles}{}",
                place(*step, *is_online),
                or_chains(*is_online)
            ),
            Warning::RepeatsDisagree { prediction, ess } => format!(
                "repeats with other seeds disagree about {prediction}, so its estimate is worth only {ess:.0} independent \
                 draws. Try more {particles} or, for a sampled `conditional`, more {}",
                self.samples()
            ),
            Warning::FewAncestors { ancestors } => format!(
                "all particles descend from {ancestors} of the first, so what was drawn early, such as a fixed \
                 parameter, is unreliable. Try more {particles}, or {mh}"
            ),
            Warning::FewDistinctParticles { prediction, ess, filtering } => {
                let others = match filtering {
                    true => String::new(),
                    false => format!(", {} or {}", option("filtering"), self.backend(Backend::Pgibbs)),
                };
                format!("{prediction} rests on only {ess:.0} distinct particles. Try more {particles}{others}")
            }
            Warning::UnalignedRuns => format!(
                "runs that had met unequal amounts of evidence were resampled or pruned together, which is unbiased \
                 but noisy. Check the answer with another {}, or with {mh}",
                option("seed")
            ),
            Warning::MassPruned { share } => format!(
                "{:.0}% of the probability at one step lay in states that were pruned. Try more {particles}",
                100.0 * share
            ),
            Warning::BestRunPruned => {
                format!(
                    "only the most probable states fitted the budget, so a better run may exist. Try more {particles}"
                )
            }
            Warning::Truncated => {
                "the posterior reaches the place where an endless support or loop was cut, and may lie beyond".into()
            }
            Warning::RowsSkipped { count: 1, last } => {
                format!("row {last} is impossible in every run, so it was skipped and counts as unobserved")
            }
            Warning::RowsSkipped { count, last } => format!(
                "{count} rows were impossible in every run, so they were skipped and count as unobserved; the last was \
                 row {last}"
            ),
            Warning::WeightUnbounded => {
                format!("the greatest weight was still climbing, so the draws may miss the posterior's peak. Try {mh}")
            }
            Warning::ChainsConstant { predictions } => format!(
                "{predictions} never changed in any draw: either that is certain, or the chains are stuck; {}",
                self.other_backends()
            ),
            Warning::ChainsDisagree { predictions, r_hat, chains } => self.disagreement(predictions, *r_hat, *chains),
            Warning::FewEffectiveDraws { predictions, ess, needed } => format!(
                "the draws of {predictions} are worth as few as {:.0} independent ones, where {needed} are needed; \
                 {} about {:.0}-fold",
                ess.floor(),
                self.raise_samples(),
                (1.5 * needed / ess).ceil()
            ),
            Warning::RunsUnsettled { r_hat, is_log_density } => format!(
                "the chains agree about the predictions, but not about the model's {} (R-hat {:.2}), so they may be in \
                 different modes or still on their way; {}, or try {}",
                if *is_log_density { "log density" } else { "other draws" },
                r_hat.min(R_HAT_OF_STUCK),
                self.raise_samples(),
                self.backend(Backend::Tempering)
            ),
            Warning::PopulationsDisagree { error } => format!(
                "the populations disagree about the log evidence, whose error is {error:.2} or more, so they may not \
                 all have found the same posterior; {}",
                self.raise_samples()
            ),
            Warning::Contradicted { prediction, own, other } => format!(
                "a second method finds {other:.3e} for `{prediction}`, where this answer has {own:.3e}, so it has likely \
                 missed a mode or a rare cause. Try {}",
                self.backend(Backend::Tempering)
            ),
            Warning::Improper { value, line } => improper(*value, *line),
            Warning::Divergences { count, trajectories } => format!(
                "{count} of {trajectories} trajectories diverged: the posterior curves too sharply somewhere for the \
                 sampler to enter, so the answer may be biased. Look for a scale that can shrink to zero, and give it \
                 a prior that keeps away from there; or check the answer with {mh}"
            ),
            Warning::TreeLimit { count, trajectories } => format!(
                "{count} of {trajectories} trajectories were cut short at the greatest tree depth, which makes the \
                 chains slow. The data may fix only a mixture of some parameters: give those firmer priors, or raise {}",
                option("warmup")
            ),
            Warning::SlowEnergy { e_bfmi } => format!(
                "the energy changes slowly (E-BFMI {e_bfmi:.2}, where 0.2 is the least to trust), so the chains may \
                 miss the posterior's tails. Look for a heavy-tailed prior that the data hardly narrow"
            ),
            Warning::NotANumber { predictions, probability, is_part } => {
                not_a_number(predictions, *probability, *is_part)
            }
            Warning::NothingPredicted { label, nearest } => {
                let help = nearest.as_ref().map(|nearest| format!("; did you mean {nearest}?")).unwrap_or_default();
                format!("nothing was predicted under {} {label}{help}", option("only"))
            }
            Warning::LooUnreliable { observations: Affected { worst, others }, pareto_k } => format!(
                "cross-validation is unreliable for `{worst}`, whose Pareto k is {pareto_k:.2}{}. Such an observation \
                 sways the posterior: it may be an outlier, or have a draw of its own that `mixture` or the like could \
                 sum out",
                if *others == 0 { String::new() } else { format!(", and for {others} more") }
            ),
            Warning::LooHoldsOwnDraws => {
                "cross-validation could not sum out the discrete draws of single rows, since they bear on each other or \
                 on the run's course. So `elpd` may be too high. Try `mixture`, or hold rows out and run again"
                    .into()
            }
            Warning::ContradictedByNuts { prediction, own, other } => format!(
                "with a funnel taken out of the posterior, `{prediction}` is {other:.3e}, where this answer has {own:.3e}, \
                 so it has likely missed the funnel's neck. Try {}",
                self.backend(Backend::Nuts)
            ),
            Warning::FactorsLeftOut => {
                "the checks cover `observe` alone, and leave out the evidence of `factor`. If that \
                stands for censored readings, the rest are no fair sample, and may seem to fit badly"
                    .into()
            }
            Warning::ModeNotFound { iterations } => format!(
                "the fit stopped short of a maximum, after {iterations} iterations. There may be none, as when the scale \
                 of a hierarchy can shrink to 0, and {} then still gives the posterior; or try another {}",
                if self == Wording::Host { "`Model::infer`" } else { "`verger run`" },
                option("init")
            ),
            Warning::ModeAtEdge { predictions } => format!(
                "the fit goes on improving towards the edge of a parameter's range, or towards infinity{}; a prior that \
                 falls off there would give it a maximum",
                predictions
                    .as_ref()
                    .map(|moved| format!(", so there is no standard error for {moved}"))
                    .unwrap_or_default()
            ),
            Warning::Unidentified { predictions } => format!(
                "other values of {predictions} fit the data about as well, so there is no standard error; drop a parameter that \
                 others can stand in for, or give it a proper prior"
            ),
            Warning::TooManyParameters { count, most } => {
                format!("there are no standard errors, since {count} parameters are more than {most}")
            }
            Warning::Inner { query, warning } => inner(*query, warning),
            Warning::FeaturesUnmatched => format!(
                "no policy can expect the features that the episodes show, so only the penalty, {}, bounds the \
                 weights; {} allows for luck",
                self.option("Learning", "l2"),
                self.choice("Objective", "likelihood")
            ),
            Warning::FitAtEdge => format!(
                "the fit improves right up to the edge where the values diverge, as when no episode shows a run \
                 ending, and these weights lie just inside it; give a {} or a {}",
                self.option("Planning", "horizon"),
                self.option("Planning", "discount")
            ),
            Warning::FitUnconverged { iterations, has_penalty } => {
                let l2 = self.option("Learning", "l2");
                let advice = match has_penalty {
                    true => format!("give another {}, or a greater {l2}", self.option("Learning", "init")),
                    false => {
                        format!("no finite weights may be best, as when no action is ever a mistake: leave {l2} out")
                    }
                };
                format!("the fit did not converge in {iterations} iterations; {advice}")
            }
            Warning::WeightsUnbounded { weights } => format!(
                "the data put no bound on {}, as when no choice is ever a mistake, and only the penalty keeps {} \
                 finite; give more episodes, or {} as a prior",
                listed(weights),
                pronoun(weights),
                self.option("Learning", "l2")
            ),
            Warning::WeightsUninformed { weights } => format!(
                "the data say nothing about {}: no demonstrated choice depends on {}",
                listed(weights),
                pronoun(weights)
            ),
            Warning::WeightsConfounded { weights } => format!(
                "the data cannot tell {} apart, only a mixture of them; hold one with {}, or drop its feature",
                listed(weights),
                self.option("Learning", "fixed")
            ),
            Warning::WeightsShiftable { weights } => format!(
                "adding one number to the {} weights of {} changes nothing; hold one with {}",
                weights.len(),
                listed(weights),
                self.option("Learning", "fixed")
            ),
            Warning::MoreWeightsConfounded { weights } => {
                format!("the data fix only mixtures of {} too", listed(weights))
            }
            Warning::SpareWeights { map, weights } => {
                let map = match map {
                    WeightMap::Policy => "the map of weights".into(),
                    WeightMap::Init => self.option("Learning", "init"),
                    WeightMap::Fixed => self.option("Learning", "fixed"),
                };
                format!("{map} names {}, but the agent counts no such feature", listed(weights))
            }
            Warning::TooManyWeights { weights } => {
                format!("the standard errors of {weights} weights need a higher limit on memory")
            }
            Warning::TooFewEpisodes => format!(
                "standard errors for {} need more episodes than weights",
                self.choice("Objective", "feature-matching")
            ),
        }
    }

    /// The sentence of each warning.
    pub fn sentences(self, warnings: &[Warning]) -> Vec<String> {
        warnings.iter().map(|warning| self.sentence(warning)).collect()
    }

    /// The line that a watcher prints, where there is no answer to carry the warning.
    pub(crate) fn line(self, warning: &Warning) -> String {
        format!("warning: {}\n", self.sentence(warning))
    }

    fn disagreement(self, predictions: &Affected, r_hat: f64, chains: usize) -> String {
        let who = if chains == 1 { "the halves of the chain" } else { "the chains" };
        let others = self.other_backends();
        if r_hat > R_HAT_OF_STUCK {
            format!(
                "{who} are stuck at different values of {predictions}, so this answer is not the posterior; {others}"
            )
        } else if r_hat > R_HAT_OF_MODES {
            format!(
                "{who} disagree widely about {predictions} (R-hat {r_hat:.2}, where 1.01 is the most to trust); \
                 raise {} and {}, but they may be caught in different modes; {others}",
                self.option("Options", "warmup"),
                self.samples()
            )
        } else {
            // Rounding down could show an R-hat that passes.
            let r_hat = (r_hat * 1000.0).ceil() / 1000.0;
            format!(
                "{who} do not yet agree about {predictions} (R-hat {r_hat:.3}, where 1.01 is the most to trust); {}",
                self.raise_samples()
            )
        }
    }

    fn other_backends(self) -> String {
        let compare = if self == Wording::Host { "Model::compare" } else { "verger compare" };
        let backend = if self == Wording::Doquery { "algorithm".into() } else { self.option("Options", "backend") };
        format!("`{compare}` shows whether another {backend} does better")
    }

    /// The option `name`, which for a host is a field of the struct `owner`.
    fn option(self, owner: &str, name: &str) -> String {
        match self {
            Wording::CommandLine => format!("--{name}"),
            Wording::Program | Wording::Doquery => format!(":{name}"),
            Wording::Host => format!("{owner}::{name}"),
        }
    }

    /// An option's value `name`, which for a host is a variant of the enum `owner`.
    fn choice(self, owner: &str, name: &str) -> String {
        match self {
            Wording::CommandLine => name.into(),
            Wording::Program | Wording::Doquery => format!(":{name}"),
            Wording::Host => {
                let variant: String = name.split('-').map(|word| word[..1].to_uppercase() + &word[1..]).collect();
                format!("{owner}::{variant}")
            }
        }
    }

    fn backend(self, backend: Backend) -> String {
        let choice = self.choice("Backend", backend.name());
        match self {
            Wording::CommandLine | Wording::Program => format!("{} {choice}", self.option("Options", "backend")),
            Wording::Doquery | Wording::Host => choice,
        }
    }

    fn samples(self) -> String {
        if self == Wording::Doquery { "draws".into() } else { self.option("Options", "samples") }
    }

    fn raise_samples(self) -> String {
        if self == Wording::Doquery { "take more draws".into() } else { format!("raise {}", self.samples()) }
    }
}

/// Only the program can change the options of its own inferences, whoever reads the warning.
fn inner(query: InnerQuery, warning: &Warning) -> String {
    let (place, wording) = match query {
        InnerQuery::Conditional => ("in `conditional`", Wording::Program),
        InnerQuery::Infer => ("in `infer`", Wording::Program),
        InnerQuery::InferAsDraw => ("often in `infer`", Wording::Program),
        InnerQuery::Doquery => ("in the last batch of `doquery`", Wording::Doquery),
    };
    format!("{place}, {}", wording.sentence(warning))
}

fn improper(value: f64, line: Option<usize>) -> String {
    let draw = line.map_or("a draw".into(), |line| format!("the draw on line {line}"));
    let cause = match value.abs() < 1.0 {
        true => {
            "the density grows without bound as it nears 0, as when the model fits the data exactly. Give it a lower \
                 bound, such as the precision of the data"
        }
        false => "its prior is flat, and the data do not hold it. Give it a proper prior",
    };
    format!("no posterior exists, so these numbers mean nothing: {draw} has run off to {value:.1e}, since {cause}")
}

fn not_a_number(predictions: &Affected, probability: f64, is_part: bool) -> String {
    let percent = 100.0 * probability;
    let percent = if percent < 0.1 { format!("{percent:.1e}") } else { format!("{percent:.1}") };
    let part = if is_part { "a part of " } else { "" };
    let others = match predictions.others {
        0 => String::new(),
        count => format!(", and {} can be too", other_predictions(count)),
    };
    format!(
        "{part}`{}` is NaN with probability {percent}%{others}; the quantiles leave NaN out. Look for the root or log of \
         a negative number, or for 0.0 / 0.0",
        predictions.worst
    )
}

fn other_predictions(count: usize) -> String {
    format!("{count} other prediction{}", if count == 1 { "" } else { "s" })
}

fn pronoun(names: &[String]) -> &'static str {
    if names.len() == 1 { "it" } else { "them" }
}

/// The first few names, as in "a, b and c".
fn listed(names: &[String]) -> String {
    if names.len() > MOST_NAMED {
        let (named, rest) = names.split_at(MOST_NAMED - 2);
        return format!("{} and {} more", named.join(", "), rest.len());
    }
    match names.split_last() {
        Some((last, others)) if !others.is_empty() => format!("{} and {last}", others.join(", ")),
        _ => names.concat(),
    }
}

impl fmt::Display for Affected {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self.others {
            0 => write!(out, "`{}`", self.worst),
            count => write!(out, "`{}` and {}", self.worst, other_predictions(count)),
        }
    }
}

impl fmt::Display for Warning {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&Wording::Host.sentence(self))
    }
}
