//! What a caller can ask of an inference.

use std::fmt;
use std::str::FromStr;

use bincode::{Decode, Encode};

use crate::datum::Datum;
use crate::fault::{Fault, nearest};
use crate::shortcut::Shortcut;

/// What the size of a backend's work counts.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Unit {
    /// `samples` independent runs.
    Runs,
    /// `samples` steps of Markov chains.
    Steps,
    /// `samples` sweeps of Markov chains, each with some `particles`.
    Sweeps,
    /// The `particles` or states of one population.
    Particles,
}

/// Declares each backend with its name, its letter in a terminal's plots, and its [`Unit`].
macro_rules! backends {
    ($($(#[$attribute:meta])+ $backend:ident $name:literal $letter:literal $unit:ident)*) => {
        /// An inference algorithm.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Encode, Decode)]
        pub enum Backend {
            /// Exact where `Marginal` is, and otherwise a choice from what the program does.
            #[default]
            Auto,
            $($(#[$attribute])+ $backend,)*
        }

        impl Backend {
            /// Every backend but `Auto`.
            pub const ALL: [Backend; [$($name),*].len()] = [$(Backend::$backend),*];

            /// The name that `--backend` takes.
            pub fn name(self) -> &'static str {
                match self {
                    Backend::Auto => "auto",
                    $(Backend::$backend => $name,)*
                }
            }

            #[cfg(feature = "cli")]
            pub(crate) fn letter(self) -> char {
                match self {
                    Backend::Auto => 'a',
                    $(Backend::$backend => $letter,)*
                }
            }

            /// `Auto` starts as `Marginal` does.
            pub(crate) fn unit(self) -> Unit {
                match self {
                    Backend::Auto => Unit::Particles,
                    $(Backend::$backend => Unit::$unit,)*
                }
            }
        }
    };
}

backends! {
    /// Runs from the prior, each kept with a chance in proportion to its weight.
    Rejection "rejection" 'r' Runs
    /// Runs from the prior, weighted by their evidence.
    Importance "importance" 'i' Runs
    /// Single-site Metropolis-Hastings.
    Mh "mh" 'h' Steps
    /// The particle filter.
    Smc "smc" 's' Particles
    /// Particle independent Metropolis-Hastings.
    Pimh "pimh" 'p' Sweeps
    /// Particle Gibbs.
    Pgibbs "pgibbs" 'g' Sweeps
    /// The marginal filter: every run, with those merged whose futures are equal.
    Marginal "marginal" 'M' Particles
    /// Hamiltonian Monte Carlo by the No-U-Turn sampler.
    Nuts "nuts" 'n' Steps
    /// Tempered sequential Monte Carlo on whole runs. Each of its independent populations counts as a chain.
    Tempering "tempering" 't' Steps
}

impl Backend {
    /// Whether its draws come from Markov chains.
    pub fn is_chain(self) -> bool {
        matches!(self.unit(), Unit::Steps | Unit::Sweeps)
    }

    /// The backend nearest to one of Anglican's algorithms that has another name here.
    pub fn for_anglican(algorithm: &str) -> Option<Backend> {
        Some(match algorithm {
            "lmh" | "rmh" | "almh" | "plmh" | "palmh" => Backend::Mh,
            "ipmcmc" | "pgas" => Backend::Pgibbs,
            "pcascade" | "pfilter" => Backend::Smc,
            "bbvb" | "bamc" | "siman" => Backend::Auto,
            _ => return None,
        })
    }
}

impl FromStr for Backend {
    type Err = Fault;

    fn from_str(name: &str) -> Result<Backend, Fault> {
        let all = || [Backend::Auto].into_iter().chain(Backend::ALL);
        let name = if name == "pmcmc" { "pgibbs" } else { name };
        all().find(|backend| backend.name() == name).ok_or_else(|| {
            let names: Vec<_> = all().map(Backend::name).collect();
            Fault::new(format!("there is no backend called `{name}`")).help(match nearest(name, &names) {
                Some(near) => format!("did you mean `{near}`?"),
                None => format!("the backends are {}", names.join(", ")),
            })
        })
    }
}

impl fmt::Display for Backend {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.pad(self.name())
    }
}

/// Bounds on the memory and on the length of one run, never on the total time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Encode, Decode)]
pub struct Limits {
    /// In bytes.
    pub max_memory: usize,
    /// A step is about one call or one round of a loop.
    pub max_steps: u64,
}

impl Default for Limits {
    fn default() -> Limits {
        Limits { max_memory: 4 << 30, max_steps: 1_000_000_000 }
    }
}

/// What replicates of the observations are drawn from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Encode, Decode)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
pub enum Predictive {
    /// The model alone, before any observation
    Prior,
    /// The model given the observations
    Posterior,
}

impl Predictive {
    /// The name that `--predictive` takes.
    pub fn name(self) -> &'static str {
        if self == Predictive::Prior { "prior" } else { "posterior" }
    }
}

/// What becomes of a row of a stream that no run can explain.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Encode, Decode)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
pub enum OnImpossible {
    /// It is a fault
    #[default]
    Stop,
    /// It counts as unobserved, and gets a warning
    Skip,
}

/// The settings of one inference. A size that the backend has no use for is ignored, and `None` is its default.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Encode, Decode)]
pub struct Options {
    /// The algorithm.
    pub backend: Backend,
    /// Draws kept, over all chains.
    pub samples: Option<usize>,
    /// The number of chains.
    pub chains: Option<usize>,
    /// Steps of each chain that tune it and are not kept.
    pub warmup: Option<usize>,
    /// Where `nuts`, `mh` and a fit start: a map from the labels that predict draws to their values, with a vector for a
    /// label that is predicted several times. It may also be a vector with a value, or nil, for each continuous draw.
    pub init: Option<Datum>,
    /// The population, or the marginal filter's budget of states.
    pub particles: Option<usize>,
    /// How many independent populations of that size are pooled by their evidence. With this, `Auto` is `Smc`.
    pub populations: Option<usize>,
    /// One seed gives the same bits on any number of threads.
    pub seed: u64,
    /// The number of threads; by default, one for each core.
    pub threads: Option<usize>,
    /// Conditions each prediction on the observations before it, and not on all.
    pub filtering: bool,
    /// On a stream, conditions each prediction on so many later rows too, and gives it once they have arrived.
    pub lag: Option<usize>,
    /// What becomes of a row of a stream that no run can explain.
    pub on_impossible: OnImpossible,
    /// Reports the predictions along the single most probable run.
    pub best: bool,
    /// Reports only these labels and the vector labels that start with one, unless it is empty.
    pub only: Vec<Datum>,
    /// Keeps equally weighted joint draws in the answer. They are whole runs, so `filtering` with it is a fault.
    pub draws: bool,
    /// Has chains keep their draws even without `draws`, if those are few, and each with its [`Draw::state`](crate::Draw::state).
    pub keeps_chains: bool,
    /// Draws a replicate of each observation for each joint draw. With [`Predictive::Prior`] the whole answer ignores
    /// the observations.
    pub predictive: Option<Predictive>,
    /// Scores each observation under each joint draw, and cross-validates the model by PSIS-LOO.
    pub loo: bool,
    /// Values at which to hold the first continuous draws of each run, in order, as [`crate::Estimate::parameters`] gives
    /// them. Nil leaves one free. Their priors do not count in the evidence.
    pub fixed: Vec<Datum>,
    /// The shortcuts to do without.
    pub disabled: Vec<Shortcut>,
    /// The limits on memory and steps.
    pub limits: Limits,
    /// The cells that a nursery grows by between collections. Tests make it tiny, to collect at every chance.
    #[doc(hidden)]
    pub nursery: Option<usize>,
    /// Whether the marginal filter takes to unions wherever it can, whatever they cost. Tests do that on tiny programs.
    #[doc(hidden)]
    pub forces_unions: bool,
}

impl Options {
    /// Whether predictions under `label` are reported.
    pub fn reports(&self, label: &Datum) -> bool {
        reports(&self.only, label)
    }

    pub(crate) fn allows(&self, shortcut: Shortcut) -> bool {
        !self.disabled.iter().any(|&disabled| disabled == shortcut || Some(disabled) == shortcut.needs())
    }
}

/// Whether predictions under `label` are reported, given [`Options::only`].
pub(crate) fn reports(only: &[Datum], label: &Datum) -> bool {
    let head = label.as_slice().and_then(<[Datum]>::first);
    only.is_empty() || only.iter().any(|only| only == label || Some(only) == head)
}
