//! A belief as plain data, which a checkpoint stores. Its form must stay readable by every later release.

use serde::{Deserialize, Serialize};

use super::conjugates::{Kind, Scaled};
use super::gaussian::{GREATEST_SD, LEAST_SD};
use super::settle::belief_in;
use super::{Beliefs, Unknown};
use crate::value::{Heap, Holds, Tag, Value};

#[derive(Serialize, Deserialize)]
pub struct PlainBelief {
    /// How many dimensions of evidence have had no noise.
    exact_readings: u64,
    has_been_predicted: bool,
    /// How many independent standard normal variables there are.
    sources: usize,
    variables: Vec<Variable>,
    /// What each symbolic value stands for.
    numbers: Vec<Number>,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Variable {
    Dirichlet(Vec<f64>),
    Gamma([f64; 2]),
}

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Number {
    /// The loadings are on the sources from `first` on.
    Gaussian {
        mean: f64,
        first: usize,
        loadings: Vec<f64>,
    },
    Conjugate {
        variable: u32,
        index: u32,
        shift: f64,
        scale: f64,
    },
}

impl PlainBelief {
    /// If the `store` of a frozen run has a belief beside it: the store itself, and that belief.
    pub fn beside(heap: &Heap, store: Value) -> Option<(Value, PlainBelief)> {
        let mut beliefs = Beliefs::default();
        beliefs.read(heap, belief_in(heap, store)?);
        let Beliefs { gaussian, conjugates, unknowns, ledger, .. } = &beliefs;
        let variable = |variable: u32| match (conjugates.kind(variable), conjugates.numbers(variable)) {
            (Kind::Rate, &[shape, rate]) => Variable::Gamma([shape, rate]),
            (_, alphas) => Variable::Dirichlet(alphas.into()),
        };
        let number = |unknown: &Unknown| match *unknown {
            Unknown::Gaussian(form) => Number::Gaussian {
                mean: form.constant,
                first: form.first(),
                loadings: gaussian.factors_of(form).into(),
            },
            Unknown::Conjugate(Scaled { variable, index, shift, scale }) => {
                Number::Conjugate { variable, index, shift, scale }
            }
        };
        let belief = PlainBelief {
            exact_readings: ledger.pins,
            has_been_predicted: ledger.is_watched,
            sources: gaussian.variables(),
            variables: (0..conjugates.count()).map(variable).collect(),
            numbers: unknowns.iter().map(number).collect(),
        };
        Some((heap.cells(store)[0], belief))
    }

    /// What a frozen run has in place of `store`, if the belief makes sense. Only a filter that `smooths` keeps
    /// track of the numbers that it has predicted.
    pub fn attach(self, heap: &mut Heap, store: Value, smooths: bool) -> Option<Value> {
        (smooths || !self.has_been_predicted).then_some(())?;
        (self.sources <= self.numbers.len() && heap.reserve(self.sources * self.sources).is_ok()).then_some(())?;
        let mut beliefs = Beliefs::default();
        beliefs.gaussian.reset(self.sources);
        for variable in &self.variables {
            let (kind, numbers) = match variable {
                Variable::Dirichlet(alphas) => (Kind::Shares, &alphas[..]),
                Variable::Gamma(numbers) => (Kind::Rate, &numbers[..]),
            };
            (numbers.len() > 1 && numbers.iter().all(|&number| number >= LEAST_SD)).then_some(())?;
            beliefs.conjugates.add(kind, numbers.iter().copied());
        }
        for number in self.numbers {
            let unknown = match number {
                Number::Gaussian { mean, first, loadings } => {
                    (loadings.len() <= self.sources.checked_sub(first)?).then_some(())?;
                    let form = beliefs.gaussian.form(mean, first, loadings.into_iter());
                    (form.size < GREATEST_SD).then_some(Unknown::Gaussian(form))?
                }
                Number::Conjugate { variable, index, shift, scale } => {
                    let conjugates = &beliefs.conjugates;
                    let is_known = variable < conjugates.count() && (index as usize) < conjugates.scalars(variable);
                    is_known.then_some(Unknown::Conjugate(Scaled { variable, index, shift, scale }))?
                }
            };
            beliefs.unknowns.push(unknown);
        }
        beliefs.open_ledger(self.exact_readings.min(u32::MAX.into()), self.has_been_predicted);
        let cells = [store, beliefs.write(heap)];
        Some(heap.alloc(Tag::Node, &cells))
    }
}

/// Whether each symbolic value in a frozen run stands for a number of its belief.
pub fn is_sound(heap: &Heap, run: Value) -> bool {
    let mut beliefs = Beliefs::default();
    if let Some(belief) = belief_in(heap, heap.state_of(run).store) {
        beliefs.read(heap, belief);
    }
    let mut is_sound = true;
    heap.search(run, Holds::Symbolic, |part| {
        is_sound &= part.as_node().is_none_or(|unknown| (unknown as usize) < beliefs.unknowns.len());
    });
    is_sound
}
