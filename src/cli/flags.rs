//! The flags that set up an inference, which the commands and the REPL share.

use std::ffi::OsStr;
use std::path::Path;

use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use clap::{Args, ValueEnum};
use verger::data::{self, Data};
use verger::{
    Backend, Datum, Fault, Limits, Options, Prediction, Predictive, Shortcut, Source, Warning, nearest, tokens,
};

use super::{memory, terminal};

#[derive(Args, Clone, Debug, Default)]
#[command(next_help_heading = "Inference")]
pub struct InferenceFlags {
    /// The algorithm; auto is exact wherever it can be
    #[arg(long, short, value_name = "NAME", default_value = "auto", value_parser = BackendName)]
    pub backend: Backend,
    /// Draws kept, over all chains [default: 10000; chains go on until they converge]
    #[arg(long, value_name = "N", value_parser = positive)]
    pub samples: Option<usize>,
    /// The number of chains [default: 4]
    #[arg(long, value_name = "N", value_parser = positive)]
    pub chains: Option<usize>,
    /// Steps of each chain that tune it and are not kept
    #[arg(long, value_name = "N", value_parser = whole)]
    pub warmup: Option<usize>,
    /// Where nuts and mh start: a map from predicted labels to values, such as '{:rate 0.5}', or a file that holds one
    #[arg(long, value_name = "W", value_parser = initial_values)]
    pub init: Option<Datum>,
    /// The population, or marginal's budget of states [default: 10000; 100 in a chain; 100000 states]
    #[arg(long, value_name = "N", value_parser = positive)]
    pub particles: Option<usize>,
    /// Run so many independent populations of smc, and pool them by their evidence [default: 1]
    #[arg(long, value_name = "N", value_parser = positive)]
    pub populations: Option<usize>,
    /// Condition each prediction only on the observations before it
    #[arg(long)]
    pub filtering: bool,
    /// Report the single most probable run
    #[arg(long, conflicts_with = "filtering")]
    pub best: bool,
    #[command(flatten)]
    pub only: Only,
    #[command(flatten)]
    pub engine: EngineFlags,
}

#[derive(Args, Clone, Debug, Default)]
#[command(next_help_heading = "Checking the model")]
pub struct CheckFlags {
    /// Draw replicates of the observations, and compare them with the data
    #[arg(long, value_enum, value_name = "FROM", conflicts_with_all = ["filtering", "best"])]
    pub predictive: Option<Predictive>,
    /// Score each observation under each draw, and cross-validate by PSIS-LOO
    #[arg(long, conflicts_with_all = ["filtering", "best"])]
    pub loo: bool,
    /// Hold the continuous parameters at these values: the JSON of `verger fit`, or an EDN vector in the order of the draws
    #[arg(long, value_name = "W", help_heading = "Inference")]
    pub fixed: Option<String>,
}

#[derive(Args, Clone, Copy, Debug)]
pub struct Restarts {
    /// Search from so many random starts, and keep the best
    #[arg(long = "restarts", value_name = "N", default_value = "1", value_parser = positive, help_heading = "Inference")]
    pub count: usize,
}

impl CheckFlags {
    pub fn added_to(&self, options: Options) -> verger::Result<Options> {
        let fixed = self.fixed.as_deref().map(fixed_values).transpose()?.unwrap_or_default();
        Ok(Options { predictive: self.predictive, loo: self.loo, fixed, ..options })
    }
}

fn fixed_values(text: &str) -> verger::Result<Vec<Datum>> {
    let values = parameters("--fixed", text)?;
    let help = "--fixed takes the JSON of `verger fit`, or a vector such as '[0.3 1.5]' in the order of the draws";
    Ok(values.as_slice().ok_or_else(|| Fault::new(format!("{text} gives no parameters")).help(help))?.to_vec())
}

/// What `flag` gives: EDN, or a file. Of the JSON of `verger fit`, it is the parameters.
fn parameters(flag: &str, text: &str) -> verger::Result<Datum> {
    if text.trim_start().starts_with(['[', '{']) {
        return verger::read_datum(&Source::new(flag, text));
    }
    let path = Path::new(text);
    if data::Format::of(path).ok() != Some(data::Format::Json) {
        return verger::read_datum(&data::read_source(path)?);
    }
    let value = Data::read(path)?.value();
    let of_fit = value.get(&Datum::keyword("log_posterior")).and(value.get(&Datum::keyword("parameters"))).cloned();
    Ok(of_fit.unwrap_or(value))
}

#[derive(Args, Clone, Debug, Default)]
pub struct Only {
    /// Report only this label, or the vector labels that start with it; may be repeated
    #[arg(long = "only", value_name = "LABEL", value_parser = edn)]
    pub labels: Vec<Datum>,
}

#[derive(Args, Clone, Debug, Default)]
#[command(next_help_heading = "Seed and limits")]
pub struct EngineFlags {
    /// Gives the same answer on any number of threads [default: drawn and reported]
    #[arg(long, value_name = "N")]
    pub seed: Option<u64>,
    /// The number of threads [default: one for each core]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=1024))]
    pub threads: Option<u16>,
    /// The most memory to use, such as 500M or 16G [default: 4G]
    #[arg(long, value_name = "SIZE", value_parser = bytes)]
    pub max_memory: Option<usize>,
    /// The most steps that one run may take [default: 1e9]
    #[arg(long, value_name = "N", value_parser = positive)]
    pub max_steps: Option<usize>,
    /// Shortcuts to do without, for tests and timing
    #[arg(long, value_name = "A,B", value_delimiter = ',', value_parser = shortcut())]
    pub disable: Vec<Shortcut>,
}

/// The shapes in which an answer is printed.
#[derive(ValueEnum, Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Format {
    #[default]
    Table,
    Json,
    Csv,
    Jsonl,
}

impl InferenceFlags {
    /// Draws a seed if none was given.
    pub fn options(&self) -> Options {
        let InferenceFlags { backend, samples, chains, warmup, particles, filtering, best, .. } = *self;
        let (only, init) = (self.only.spelt_out(), self.init.clone());
        let options = Options { populations: self.populations, ..self.engine.options() };
        Options { backend, samples, chains, warmup, init, particles, filtering, best, only, ..options }
    }
}

impl Only {
    /// The labels as [`Options::only`] takes them.
    pub fn spelt_out(&self) -> Vec<Datum> {
        self.labels.iter().flat_map(spellings).collect()
    }

    /// A warning for each label that picked nothing, with any keyword in `program` that it may be a slip for.
    pub fn unmatched(&self, predictions: &[Prediction], program: &str) -> Vec<Warning> {
        let picks_none = |label: &&Datum| {
            let options = Options { only: spellings(label), ..Options::default() };
            !predictions.iter().any(|prediction| options.reports(&prediction.label))
        };
        let warning = |label: &Datum| {
            let typed = format!(":{}", label.to_string().trim_start_matches(':'));
            let words = tokens(program).map(|token| &program[token.range]);
            let near = nearest(&typed, words.filter(|word| word.starts_with(':') && *word != typed));
            Warning::NothingPredicted { label: label.to_string(), nearest: near.map(String::from) }
        };
        self.labels.iter().filter(picks_none).map(warning).collect()
    }
}

/// A label may be typed without its colon, and `result` with one.
fn spellings(label: &Datum) -> Vec<Datum> {
    match label {
        Datum::Symbol(name) => vec![label.clone(), Datum::Keyword(*name)],
        Datum::Keyword(name) if name.name() == "result" => vec![label.clone(), Datum::Symbol(*name)],
        _ => vec![label.clone()],
    }
}

impl EngineFlags {
    /// For output that has no place for the seed.
    pub fn tell_drawn_seed(&self, seed: u64) {
        if self.seed.is_none() {
            terminal::note(&format!("note: --seed {seed} repeats this\n"));
        }
    }

    /// Draws a seed if none was given: a short one, which is easy to type and which JSON readers keep whole.
    pub fn options(&self) -> Options {
        let usual = Limits::default();
        Options {
            seed: self.seed.unwrap_or_else(|| rand::random::<u32>().into()),
            threads: self.threads.map(usize::from),
            disabled: self.disable.clone(),
            limits: Limits {
                max_memory: memory::limit(self.max_memory.unwrap_or(usual.max_memory)),
                max_steps: self.max_steps.map_or(usual.max_steps, |steps| steps as u64),
            },
            ..Options::default()
        }
    }
}

/// Reads a backend as the library does, and lists them for help and completion.
#[derive(Clone)]
pub struct BackendName;

impl TypedValueParser for BackendName {
    type Value = Backend;

    fn parse_ref(
        &self,
        command: &clap::Command,
        flag: Option<&clap::Arg>,
        text: &OsStr,
    ) -> clap::error::Result<Backend> {
        (|name: &str| name.parse::<Backend>().map_err(in_a_line)).parse_ref(command, flag, text)
    }

    fn possible_values(&self) -> Option<Box<dyn Iterator<Item = PossibleValue> + '_>> {
        Some(Box::new(
            [Backend::Auto].into_iter().chain(Backend::ALL).map(|backend| PossibleValue::new(backend.name())),
        ))
    }
}

fn shortcut() -> impl TypedValueParser<Value = Shortcut> {
    let named = |name: String| Shortcut::ALL.iter().find(|each| each.0 == name).map(|each| each.1).ok_or("unknown");
    PossibleValuesParser::new(Shortcut::ALL.map(|each| each.0)).try_map(named)
}

fn edn(text: &str) -> Result<Datum, String> {
    verger::read_datum(&Source::new("--only", text)).map_err(in_a_line)
}

fn initial_values(text: &str) -> Result<Datum, String> {
    parameters("--init", text).map_err(in_a_line)
}

fn in_a_line(fault: Fault) -> String {
    fault.help.as_ref().map_or_else(|| fault.message.clone(), |help| format!("{}; {help}", fault.message))
}

/// A count, written as 1000000, 1_000_000 or 1e6.
pub fn whole(text: &str) -> Result<usize, String> {
    let digits = text.replace('_', "");
    let is_count = |number: &f64| number.fract() == 0.0 && (0.0..=usize::MAX as f64).contains(number);
    let scientific = || digits.parse().ok().filter(is_count).map(|number| number as usize);
    digits.parse().ok().or_else(scientific).ok_or_else(|| "expected a whole number, such as 5000 or 1e6".to_owned())
}

pub fn positive(text: &str) -> Result<usize, String> {
    Some(whole(text)?).filter(|&count| count > 0).ok_or_else(|| "it must be at least 1".to_owned())
}

/// A size such as 512M, 1.5GB or 8GiB. The units are all powers of 1024.
pub fn bytes(text: &str) -> Result<usize, String> {
    let upper = text.trim().to_ascii_uppercase();
    let number = upper.trim_end_matches(char::is_alphabetic);
    let unit = &upper[number.len()..];
    let unit = unit.strip_suffix("IB").or(unit.strip_suffix('B')).unwrap_or(unit);
    let power = ["", "K", "M", "G", "T"].iter().position(|&known| known == unit);
    let size = number.trim().parse::<f64>().ok().zip(power).map(|(number, power)| number * 1024f64.powi(power as i32));
    size.filter(|&size| size >= 1.0)
        .map(|size| size as usize)
        .ok_or_else(|| "expected a size, such as 500M or 16G".to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counts_and_sizes_are_read_as_people_write_them() {
        assert_eq!(["1000000", "1_000_000", "1e6"].map(positive), [Ok(1_000_000), Ok(1_000_000), Ok(1_000_000)]);
        assert!(["0", "-1", "1.5", "many", "inf", "1e30"].map(positive).iter().all(Result::is_err));
        assert_eq!(["2048", "512m", "1.5 GB", "8GiB"].map(bytes), [Ok(2048), Ok(512 << 20), Ok(3 << 29), Ok(8 << 30)]);
        assert!(["", "G", "4X", "-1G"].map(bytes).iter().all(Result::is_err));
    }
}
