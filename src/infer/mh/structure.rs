//! What the tape of one run shows about a model, for `auto` to choose a backend by.

use super::node::{Node, Operation, indices};
use super::tape::Tape;
use super::trace::{Site, Trace};
use crate::fault::Result;
use crate::infer::job::Job;
use crate::infer::particles::Particles;
use crate::random::Rng;

/// What the continuous draws of a run are for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Structure {
    /// They are parameters: fixed for the run, or each with its own few observations.
    Parameters,
    /// They are a state, which each step hands on to the next.
    EvolvingState,
}

/// How the draws of one run that satisfies the evidence bear on each other, unless the run is too long to tell.
pub fn structure(job: &Job, rng: &mut Rng) -> Result<Option<Structure>> {
    let mut trace = Trace::start(job, Particles::start(job, 1, rng)?)?;
    Ok(Tape::record(&mut trace, false)?.map(|tape| tape.structure(&trace.sites)))
}

/// Whether one run that satisfies the evidence still uses, near its end, something drawn near its start.
pub fn keeps_early_draw(job: &Job, rng: &mut Rng) -> Result<Option<bool>> {
    let mut trace = Trace::start(job, Particles::start(job, 1, rng)?)?;
    Ok(Tape::record(&mut trace, false)?.map(|tape| tape.keeps_early_draw()))
}

impl Tape {
    /// Whether any dependency spans half of the run. The nodes of its predictions come after that.
    fn keeps_early_draw(&self) -> bool {
        let length = self.nodes.len() - self.predictions.len();
        self.nodes.iter().enumerate().any(|(number, node)| {
            let far = number + length.div_ceil(2)..length;
            self.dependents[indices(&node.dependents)].iter().any(|&user| far.contains(&(user as usize)))
        })
    }

    fn structure(&self, sites: &[Site]) -> Structure {
        let is_evidence = |node: &Node| node.operation.is_weight();
        let (evidence, first) =
            (self.nodes.iter().filter(|node| is_evidence(node)).count(), self.nodes.iter().position(is_evidence));
        let reals = self.node_of_site.iter().zip(sites).filter(|site| site.1.is_real() || site.1.value.is_vector());
        let (early, late): (Vec<u32>, Vec<u32>) =
            reals.map(|site| *site.0).partition(|&node| first.is_none_or(|first| (node as usize) < first));
        // The evidence and the draws that a site bears on directly.
        let reach = |site: u32| {
            let (mut seen, mut pending, mut reached) = (vec![false; self.nodes.len()], vec![site], [0, 0]);
            while let Some(node) = pending.pop() {
                for &next in &self.dependents[indices(&self.nodes[node as usize].dependents)] {
                    match &self.nodes[next as usize] {
                        _ if std::mem::replace(&mut seen[next as usize], true) => {}
                        Node { operation: Operation::Draw(_), .. } => reached[1] += 1,
                        node if is_evidence(node) => reached[0] += 1,
                        _ => pending.push(next),
                    }
                }
            }
            reached
        };
        let Some(&middle) = late.get(late.len().saturating_sub(1) / 2).filter(|_| late.len() >= 3) else {
            return Structure::Parameters;
        };
        let [bears_on, feeds] = reach(middle);
        let accumulates = late.len() >= evidence / 2 && bears_on > 1 && bears_on > evidence / 4;
        let has_parameter =
            early.iter().take(32).any(|&site| reach(site).iter().sum::<usize>() > (evidence / 2).max(3));
        if accumulates || feeds > 0 && !has_parameter { Structure::EvolvingState } else { Structure::Parameters }
    }
}
