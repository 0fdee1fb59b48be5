//! What a caller can ask of a policy and of a fit.

use std::fmt;
use std::str::FromStr;

use rustc_hash::FxHashSet;

use crate::answer::{Warning, WeightMap};
use crate::datum::Datum;
use crate::fault::{Fault, Result, nearest};

/// How the value of a decision follows from the values of what comes after it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Backup {
    /// Maximum causal entropy: a soft maximum over actions, and an average over chance.
    #[default]
    Causal,
    /// The best action. Actions within 1e-9 of it share its probability.
    Optimal,
    /// A soft maximum over actions and chance alike, as in a conditional random field. It needs an MDP.
    LatentCrf,
}

/// What a fit minimises.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Objective {
    /// Minus the log probability of the demonstrated actions.
    #[default]
    Likelihood,
    /// The dual of maximum causal entropy, at whose minimum expected and demonstrated features agree.
    FeatureMatching,
}

macro_rules! named {
    ($type:ident, $noun:literal, $($name:literal => $variant:ident),*) => {
        impl $type {
            /// The name of each.
            pub const NAMES: &[&str] = &[$($name),*];

            /// The name that programs and flags use.
            pub fn name(self) -> &'static str {
                match self { $($type::$variant => $name,)* }
            }
        }

        impl FromStr for $type {
            type Err = Fault;

            fn from_str(name: &str) -> Result<$type> {
                match name.trim_start_matches(':') {
                    $($name => Ok($type::$variant),)*
                    name => Err(unknown($noun, name, $type::NAMES)),
                }
            }
        }

        impl fmt::Display for $type {
            fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
                out.pad(self.name())
            }
        }
    };
}
named!(Backup, "backup", "causal" => Causal, "optimal" => Optimal, "latent-crf" => LatentCrf);
named!(Objective, "objective", "likelihood" => Likelihood, "feature-matching" => FeatureMatching);

fn unknown(noun: &str, name: &str, names: &[&str]) -> Fault {
    Fault::new(format!("there is no {noun} called :{name}")).help(match nearest(name, names) {
        Some(near) => format!("did you mean :{near}?"),
        None => format!("the {noun}s are :{}", names.join(", :")),
    })
}

/// How an agent plans.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Planning {
    /// The most decisions in a run. With none, the policy is the limit of long horizons.
    pub horizon: Option<usize>,
    /// Step k's features and entropy are scaled by this to the power k - 1.
    pub discount: f64,
    /// How values are backed up.
    pub backup: Backup,
}

impl Default for Planning {
    fn default() -> Planning {
        Planning { horizon: None, discount: 1.0, backup: Backup::Causal }
    }
}

impl Planning {
    pub(super) fn check(&self) -> Result<()> {
        if (0.0..=1.0).contains(&self.discount) {
            return Ok(());
        }
        Err(Fault::new(format!(":discount must lie between 0 and 1, but is {}", Datum::Float(self.discount))))
    }
}

/// How weights are learnt.
#[derive(Clone, Debug, PartialEq)]
pub struct Learning {
    /// How the demonstrator is taken to plan.
    pub planning: Planning,
    /// What is minimised.
    pub objective: Objective,
    /// Half of this, times the sum of the squared weights, is added to the objective. The default is a penalty that is
    /// too weak to move a weight that the data determine, whatever the units, and that keeps the others finite.
    pub l2: Option<f64>,
    /// A map of weights to start from.
    pub init: Datum,
    /// A map of weights to hold.
    pub fixed: Datum,
}

impl Default for Learning {
    fn default() -> Learning {
        let (planning, objective) = Default::default();
        Learning { planning, objective, l2: None, init: Datum::map([]), fixed: Datum::map([]) }
    }
}

/// What a program's map of options says.
#[derive(Default)]
pub(super) struct Requested {
    pub learning: Learning,
    pub goal: Option<Datum>,
    /// One for each episode.
    pub goals: Option<Datum>,
    /// Whether the weights come with their standard errors.
    pub errors: bool,
}

impl Requested {
    /// Nil stands for the default.
    pub fn read(options: &Datum) -> Result<Requested> {
        const KEYS: [&str; 10] =
            ["horizon", "discount", "backup", "goal", "goals", "objective", "l2", "init", "fixed", "errors"];
        let entries = match options {
            Datum::Map(entries) => &entries[..],
            Datum::Nil => &[],
            _ => return Err(Fault::needs(format!("a map of options, but got {}", brief(options)))),
        };
        let mut requested = Requested::default();
        let learning = &mut requested.learning;
        for (key, value) in entries {
            let Datum::Keyword(name) = key else {
                return Err(Fault::new(format!("the option {key} is not a keyword")));
            };
            let wrong = |wanted: &str| Fault::new(format!("{key} must be {wanted}, but is {}", brief(value)));
            let number = || value.as_f64().ok_or_else(|| wrong("a number"));
            match (name.name(), value) {
                (name, _) if !KEYS.contains(&name) => return Err(unknown("option", name, &KEYS)),
                (_, Datum::Nil) => {}
                ("horizon", &Datum::Int(count)) if count >= 0 => learning.planning.horizon = Some(count as usize),
                ("horizon", _) => return Err(wrong("a whole number of decisions")),
                ("discount", _) => learning.planning.discount = number()?,
                ("goal", _) => requested.goal = Some(value.clone()),
                ("goals", Datum::Vector(_) | Datum::List(_)) => requested.goals = Some(value.clone()),
                ("goals", _) => return Err(wrong("a vector with a goal for each episode")),
                ("errors", &Datum::Bool(wanted)) => requested.errors = wanted,
                ("errors", _) => return Err(wrong("true or false")),
                ("l2", _) => learning.l2 = Some(number()?),
                ("init", _) => learning.init = value.clone(),
                ("fixed", _) => learning.fixed = value.clone(),
                ("backup", Datum::Keyword(choice)) => learning.planning.backup = choice.name().parse()?,
                ("objective", Datum::Keyword(choice)) => learning.objective = choice.name().parse()?,
                _ => return Err(wrong("a keyword")),
            }
        }
        if requested.goal.is_some() && requested.goals.is_some() {
            return Err(
                Fault::new("there is both a :goal and :goals").help("give one goal for all, or one for each episode")
            );
        }
        Ok(requested)
    }
}

impl Learning {
    pub(super) fn check(&self) -> Result<()> {
        self.planning.check()?;
        if let Some(l2) = self.l2.filter(|l2| !(0.0..f64::INFINITY).contains(l2)) {
            return Err(Fault::new(format!(":l2 must be 0 or more, but is {}", Datum::Float(l2))));
        }
        for (key, weights) in [(":init", &self.init), (":fixed", &self.fixed)] {
            if !matches!(weights, Datum::Map(_)) {
                return Err(Fault::new(format!("{key} must be a map of weights, but is {}", brief(weights))));
            }
        }
        match (self.planning.backup, self.objective) {
            (Backup::Optimal, _) => Err(Fault::new("weights cannot be learnt under the :optimal backup")
                .help("it gives every slip probability zero: learn under :causal, and then plan under :optimal")),
            (Backup::LatentCrf, Objective::FeatureMatching) => {
                Err(Fault::new(":feature-matching needs the :causal backup").help("fit :latent-crf by :likelihood"))
            }
            _ => Ok(()),
        }
    }
}

/// `datum` in a line or so, for a message.
pub(super) fn brief(datum: &Datum) -> String {
    const LONGEST: usize = 160;
    let text = datum.to_string();
    if text.len() <= LONGEST { text } else { format!("{}...", &text[..text.floor_char_boundary(LONGEST)]) }
}

/// The weight that the map `weights` gives `feature`, if any.
pub(super) fn weight_in(weights: &Datum, feature: &Datum) -> Result<Option<f64>> {
    let read = |weight: &Datum| {
        let wrong = || format!("the weight of {} must be a finite number, but is {}", brief(feature), brief(weight));
        weight.as_f64().filter(|weight| weight.is_finite()).ok_or_else(|| Fault::new(wrong()))
    };
    weights.get(feature).map(read).transpose()
}

/// The warning for keys of the map `weights` that are not among `features`.
pub(super) fn spare_weights(map: WeightMap, weights: &Datum, features: &[Datum]) -> Option<Warning> {
    let Datum::Map(entries) = weights else { return None };
    let features: FxHashSet<&Datum> = features.iter().collect();
    let spare: Vec<_> =
        entries.iter().filter(|entry| !features.contains(&entry.0)).map(|entry| brief(&entry.0)).collect();
    (!spare.is_empty()).then_some(Warning::SpareWeights { map, weights: spare })
}
