//! The inference engine, held to answers that are worked out without it.

mod beliefs;
mod calibration;
mod choices;
mod compiler;
mod elimination;
mod enumeration;
mod errors;
mod evidence;
mod fusion;
mod generator;
mod hamiltonian;
mod hard_models;
mod independence_sampler;
mod inner;
mod limits;
mod linear_gaussian;
mod map_order;
mod markov_chains;
mod memo;
mod merging;
mod mixed;
mod paths;
mod pooling;
mod random_programs;
mod series;
mod shortcuts;
mod stateful;
mod streams;
mod summed_gradients;
mod symbolic;
mod tails;
mod unions;

use verger::{Answer, Backend, Model, Options, Prediction, Session, Shortcut, Source};

const SAMPLERS: [Backend; 8] = [
    Backend::Rejection,
    Backend::Importance,
    Backend::Mh,
    Backend::Smc,
    Backend::Pimh,
    Backend::Pgibbs,
    Backend::Nuts,
    Backend::Tempering,
];

fn compile(text: &str) -> Model {
    let compiled = Session::new(Options::default()).compile(&Source::new("model.ppl", text), None);
    compiled.unwrap_or_else(|fault| panic!("{fault}\n{text}"))
}

/// Seeded, on one thread, and at the backend's default sizes.
fn on(backend: Backend) -> Options {
    Options { backend, seed: 1, threads: Some(1), ..Options::default() }
}

/// As [`on`], for the marginal filter alone.
fn on_the_filter() -> Options {
    Options { disabled: vec![Shortcut::Elimination], ..on(Backend::Marginal) }
}

fn infer(model: &Model, options: &Options) -> Answer {
    model.infer(options, &()).unwrap_or_else(|fault| panic!("{fault}\n{options:?}"))
}

/// The prediction with this name, such as `:x` or `:x[3]`.
fn named<'a>(answer: &'a Answer, name: &str) -> &'a Prediction {
    let found = answer.predictions.iter().find(|prediction| prediction.name() == name);
    found.unwrap_or_else(|| panic!("{} made no prediction {name}", answer.backend))
}

/// The mean of independent figures, and its standard error.
fn mean_and_error(figures: impl Iterator<Item = f64> + Clone) -> (f64, f64) {
    let count = figures.clone().count() as f64;
    let mean = figures.clone().sum::<f64>() / count;
    (mean, (figures.map(|figure| (figure - mean).powi(2)).sum::<f64>() / (count * (count - 1.0))).sqrt())
}
