//! Which Gaussian draws of a run are summed out: the states of a series, or the latent numbers of single rows.

use rustc_hash::FxHashMap;

use super::Purpose;
use super::readings::Readings;
use super::terms::{Task, Terms};
use crate::dist::{self, Declared, Mvn, MvnCholesky, Normal};
use crate::graph::tape::{Builder, Real, Series, map_numbers};
use crate::graph::{NodeId, Op, Type};
use crate::infer::job::Job;
use crate::library::Context;
use crate::shortcut::Shortcut;
use crate::value::Heap;

/// A hierarchy hands its draws on fewer times than this. Its rows are quicker as columns than in a filter.
const LEAST_STEPS: u32 = 8;
/// A draw that has more readers than this, and than half the steps, is a parameter. It would make every step dearer.
const FEW_READERS: u32 = 16;
/// With fewer readings than this, the prior of their noise keeps a funnel wide.
const LEAST_READINGS: usize = 12;
/// Latent numbers that many rows share make a wide filter. It is not worth more than this many times the plain density.
const MOST_GROWTH: usize = 12;
/// What an operand of the filter takes, with its share of the nodes, of their copy and of the tapes.
const BYTES_PER_OPERAND: usize = 128;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Summing<'p> {
    Nothing,
    /// Whatever can be summed out, if that is a series or a funnel.
    AnySeries,
    /// Every continuous draw but those whose numbers among such draws are in this sorted list, or else none.
    AllBut(&'p [usize]),
}

/// The terms of a density whose states are summed out. Their builder goes on to draw those, and gives them their shadows.
pub struct Summed<'g> {
    pub terms: Terms<'g>,
    /// The builder as it was before that.
    pub filter: Builder,
    pub draws: Vec<Real>,
}

pub fn sum_out<'g>(job: &Job, cx: &mut Context, task: &Task<'g>, summing: Summing) -> Option<Summed<'g>> {
    if summing == Summing::Nothing || !job.allows(Shortcut::Beliefs) {
        return None;
    }
    let mut is_state = candidates(cx, task, summing)?;
    let is_series = summing == Summing::AnySeries && steps(task, &task.readers(), &is_state) >= LEAST_STEPS;
    loop {
        let mut is_held = vec![false; is_state.len()];
        let mut terms = Terms::of(cx, task, &mut is_held, &is_state, &Readings::default());
        let coordinates = &mut terms.coordinates;
        let lowering = &mut coordinates.lowering;
        // The kernels of `mh`, which such a chain needs too, move the states themselves.
        let needs_walks = task.purpose == Purpose::Sampling && (lowering.may_jump || !lowering.guards.is_empty());
        if !terms.failures.is_empty() || is_held.contains(&true) || needs_walks {
            return None;
        }
        let series = Series::new(&mut lowering.builder, &terms.states, &terms.evidence);
        let guarded = lowering.guards.iter().map(|guard| guard.0);
        let roots = terms.priors.iter().chain(&coordinates.kept).copied().chain(guarded);
        let entangled = series.entangled(&lowering.builder, roots);
        if !entangled.contains(&true) {
            let room = job.options.limits.max_memory / BYTES_PER_OPERAND;
            let is_funnel = summing == Summing::AnySeries && !is_series;
            let most_operands = if is_funnel { room.min(MOST_GROWTH * lowering.builder.size()) } else { room };
            let filtered = series.filter(&mut lowering.builder, most_operands)?;
            let filter = lowering.builder.clone();
            let draws = filtered.draw(&mut lowering.builder);
            let mut left = draws.iter();
            for &node in terms.sources.chunk_by(|a, b| a == b).map(|parts| &parts[0]) {
                let mut next = |_: &Heap, _| lowering.double(left.next().copied().unwrap_or(Real::ZERO));
                let shadow = map_numbers(&mut cx.heap, task.graph.value(node), &mut next)?.0;
                lowering.define(node, shadow);
            }
            terms.evidence = filtered.evidence;
            job.shortcuts.note(Shortcut::Beliefs);
            return Some(Summed { terms, filter, draws });
        }
        for (&node, is_entangled) in terms.sources.iter().zip(entangled) {
            is_state[node as usize] &= !is_entangled;
        }
        let is_still_worth_it = match summing {
            Summing::AnySeries if is_series => steps(task, &task.readers(), &is_state) >= LEAST_STEPS,
            Summing::AnySeries => has_noise_funnel(task, &is_state),
            _ => false,
        };
        if !is_still_worth_it {
            return None;
        }
    }
}

/// For each node, whether it is a draw that may be a state, unless there is none.
fn candidates(cx: &Context, task: &Task, summing: Summing) -> Option<Vec<bool>> {
    let graph = task.graph;
    let mut is_state = vec![false; graph.nodes.len()];
    let mut continuous = 0;
    for node in graph.ids().filter(|&node| matches!(graph.node(node).op, Op::Draw(_))) {
        let present = graph.value(graph.arguments(node)[0]);
        let family = dist::family(present)?;
        let is_gaussian = [Normal.number(), Mvn.number(), MvnCholesky.number()].contains(&family.number());
        let is_parameter = matches!(summing, Summing::AllBut(places) if places.binary_search(&continuous).is_ok());
        is_state[node as usize] = is_gaussian && !is_parameter && task.is_needed[node as usize];
        continuous += usize::from(family.support(&cx.heap, present).is_continuous());
    }
    let count = is_state.iter().filter(|&&is_state| is_state).count();
    if summing != Summing::AnySeries {
        return (count > 0).then_some(is_state);
    }
    let readers = (count >= LEAST_STEPS as usize).then(|| task.readers())?;
    let steps = steps(task, &readers, &is_state);
    if steps < LEAST_STEPS {
        is_state.iter_mut().zip(&readers).for_each(|(is_state, &readers)| *is_state &= readers <= FEW_READERS);
        return has_noise_funnel(task, &is_state).then_some(is_state);
    }
    for node in graph.ids().filter(|&node| graph.node(node).ty == Type::Real) {
        is_state[node as usize] &= readers[node as usize] <= FEW_READERS.max(steps / 2);
    }
    Some(is_state)
}

/// Whether the states could fit all the readings of some uncertain noise exactly, as in a measurement error or factor
/// model. Their posterior then narrows without end as that noise shrinks.
fn has_noise_funnel(task: &Task, is_state: &[bool]) -> bool {
    let latents = is_state.iter().filter(|&&is_state| is_state).count();
    let (graph, mut readings) = (task.graph, FxHashMap::<NodeId, usize>::default());
    let is_known = |node: NodeId| matches!(graph.node(node).op, Op::Constant);
    for node in task.needed() {
        if let (Op::ScalarDensity(family), &[x, _, sd]) = (graph.node(node).op, graph.arguments(node))
            && usize::from(family) == Normal.number()
            && is_known(x)
            && !is_known(sd)
        {
            *readings.entry(sd).or_default() += 1;
        }
    }
    // Where each row scales the noise in its own way, they count as one.
    let scaled = readings.values().filter(|&&count| count < LEAST_READINGS).sum();
    readings.into_values().chain([scaled]).any(|count| (LEAST_READINGS..=latents).contains(&count))
}

/// The most times in a row that a number takes in a new state, and is then read more than once.
fn steps(task: &Task, readers: &[u32], is_state: &[bool]) -> u32 {
    let (mut steps, mut is_new) = (vec![0; readers.len()], is_state.to_vec());
    for node in task.needed() {
        let (own, sources) = (node as usize, task.graph.arguments(node).iter().map(|&argument| argument as usize));
        let is_item = matches!(task.graph.node(node).op, Op::Item { .. });
        is_new[own] |= sources.clone().any(|source| is_new[source] || is_item && is_state[source]);
        steps[own] = sources.map(|source| steps[source]).max().unwrap_or(0);
        if is_new[own] && readers[own] > 1 {
            steps[own] += 1;
            is_new[own] = false;
        }
    }
    steps.into_iter().max().unwrap_or(0)
}
