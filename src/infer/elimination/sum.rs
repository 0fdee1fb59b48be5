//! A junction tree as an operation of a tape, whose potentials depend on the continuous draws.

use std::sync::{Mutex, PoisonError};

use indexmap::IndexSet;
use rustc_hash::FxBuildHasher;

use super::kernel::Reduction;
use super::messages::{Messages, Tree};
use super::network::Potentials;
use super::plan::{Plan, Step};
use super::recording::Recording;
use crate::graph::tape::Operation;
use crate::library::Context;
use crate::value::{Identity, Value};

/// A plan, some of whose potentials are given anew for each use. Threads share it.
pub struct Sum {
    plan: Plan,
    functions: Vec<Box<[u32]>>,
    potentials: Potentials,
    /// Each such potential, with the place among the inputs of each of its entries.
    varying: Vec<(u32, Vec<u32>)>,
    spare: Mutex<Vec<Space>>,
}

/// The memory in which one thread works a sum.
struct Space {
    potentials: Potentials,
    messages: Messages,
    /// The log of a sum that has no varying potential, once its messages have been worked out.
    settled: Option<f64>,
}

/// Distinct values, by their places.
pub type Places = IndexSet<Identity, FxBuildHasher>;

pub fn place_of(places: &mut Places, value: Value) -> u32 {
    places.insert_full(value.identity()).0 as u32
}

impl Sum {
    /// Adds to `inputs` the entries of the varying potentials that `plan` has, or that are among the `others`.
    pub fn new(recording: &Recording, plan: Plan, others: &[u32], inputs: &mut Places) -> Sum {
        let network = &recording.network;
        let mut used: Vec<u32> = plan
            .steps
            .iter()
            .flat_map(Step::potentials)
            .chain(others.iter().copied())
            .filter(|&potential| network.potentials.varies(potential))
            .collect();
        used.sort_unstable();
        used.dedup();
        let mut places =
            |potential| recording.entries(potential).into_iter().map(|entry| place_of(inputs, entry)).collect();
        let varying = used.into_iter().map(|potential| (potential, places(potential))).collect();
        let (functions, potentials) = (network.functions.clone(), network.potentials.clone());
        Sum { plan, functions, potentials, varying, spare: Mutex::default() }
    }

    /// Makes the upward pass for these `inputs`, and then does `work` with the log of the sum. None if an input is no log weight.
    pub fn with_messages<T>(
        &self,
        inputs: impl Fn(u32) -> f64,
        work: impl FnOnce(Tree, &mut Messages, f64) -> T,
    ) -> Option<T> {
        let spare = || self.spare.lock().unwrap_or_else(PoisonError::into_inner);
        let taken = spare().pop();
        let fresh = || Space { potentials: self.potentials.clone(), messages: Messages::default(), settled: None };
        let Space { mut potentials, mut messages, mut settled } = taken.unwrap_or_else(fresh);
        let mut set = |(potential, places): &(u32, Vec<u32>)| {
            potentials.set(*potential, places.iter().map(|&place| inputs(place)))
        };
        let result = self.varying.iter().all(&mut set).then(|| {
            let tree = Tree { plan: &self.plan, potentials: &potentials, functions: &self.functions };
            let log_sum = settled.or_else(|| messages.pass_up(tree, Reduction::Sum, &|| false)).unwrap_or(f64::NAN);
            settled = self.varying.is_empty().then_some(log_sum);
            work(tree, &mut messages, log_sum)
        });
        spare().push(Space { potentials, messages, settled });
        result
    }
}

/// Its first result is the log of the sum, and any others are the derivatives of that.
impl Operation for Sum {
    fn forward(&self, _: &mut Context, inputs: &[f64], results: &mut [f64]) -> Option<()> {
        results.fill(0.0);
        self.with_messages(
            |place| inputs[place as usize],
            |tree, messages, log_sum| {
                results[0] = log_sum;
                if log_sum.is_finite() && results.len() > 1 {
                    messages.pass_down(tree, |_, _| {});
                    for (potential, places) in &self.varying {
                        for (&place, count) in places.iter().zip(messages.counts(tree, *potential)) {
                            results[1 + place as usize] += count;
                        }
                    }
                }
            },
        )
    }

    fn cost(&self) -> u64 {
        3 * self.plan.cost
    }
}
