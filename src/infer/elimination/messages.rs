//! The passes over a plan (Shafer and Shenoy 1990).
//!
//! The upward pass gives the evidence. The downward pass is its reverse-mode derivative (Darwiche 2003): a table times its
//! adjoint is the posterior of its variables. Whole runs are drawn downward too.

use std::ops::Range;

use rand::RngExt;
use rustc_hash::FxHashMap;

use super::kernel::{self, FIRST, Kernel, RESULT, Reduction, SECOND, Scratch, Weights};
use super::network::{Network, Potentials};
use super::plan::{Operand, Plan, Step};
use crate::infer::weights::{exponentiate, likeliest};
use crate::math::{Aligned, Buffer, dot};
use crate::random::Rng;

/// A pass asks whether to stop after about this many entries.
const ENTRIES_BETWEEN_CHECKS: usize = 1 << 18;
const STEPS_PER_STAGE: usize = 512;

/// A plan with the tables that it multiplies.
#[derive(Clone, Copy)]
pub struct Tree<'t> {
    pub plan: &'t Plan,
    pub potentials: &'t Potentials,
    pub functions: &'t [Box<[u32]>],
}

#[derive(Default)]
pub struct Messages {
    numbers: Buffer,
    are_logs: Vec<bool>,
    scratch: Scratch,
    /// For each entry of a potential that varies, the sum of its posterior probabilities in all its uses. That is the
    /// first, and the second times the entry's weight.
    counts: Vec<f64>,
    slopes: Vec<f64>,
}

/// That of the transition matrix of a chain, with which a step back is as quick as a step forward.
#[derive(Default)]
struct Transpose {
    /// The potential and the number of columns of the last matrix that was met.
    of: Option<(u32, usize)>,
    /// It is empty until that has been met twice.
    numbers: Aligned,
}

impl Transpose {
    #[inline]
    fn of(&mut self, kernel: &Kernel, operand: Operand, [vector, matrix]: [Weights; 2]) -> Option<&[f64]> {
        let Operand::Potential(potential) = operand else { return None };
        if !kernel.is_vector_times_matrix || vector.are_logs || matrix.are_logs {
            return None;
        }
        if self.of.replace((potential, kernel.length)) != self.of {
            self.numbers = Aligned::default();
            return None;
        }
        if self.numbers.is_empty() {
            let entries = (0..kernel.length).flat_map(|column| matrix.numbers[column..].iter().step_by(kernel.length));
            self.numbers = Aligned::zeros(matrix.numbers.len());
            self.numbers.iter_mut().zip(entries).for_each(|(own, entry)| *own = *entry);
        }
        Some(&self.numbers)
    }
}

impl Network {
    pub fn tree<'t>(&'t self, plan: &'t Plan) -> Tree<'t> {
        Tree { plan, potentials: &self.potentials, functions: &self.functions }
    }
}

impl<'t> Tree<'t> {
    #[inline]
    fn entries(self, step: &Step) -> Range<usize> {
        step.start as usize..step.start as usize + self.plan.kernel(step).length
    }

    #[inline(always)]
    fn weights<'a>(self, operand: Operand, numbers: &'a [f64], are_logs: &[bool]) -> Weights<'a>
    where
        't: 'a,
    {
        self.weights_by(operand, are_logs, |entries| &numbers[entries])
    }

    /// The same, where `numbers` gives those of a message.
    #[inline(always)]
    fn weights_by<'a>(
        self,
        operand: Operand,
        are_logs: &[bool],
        numbers: impl Fn(Range<usize>) -> &'a [f64],
    ) -> Weights<'a>
    where
        't: 'a,
    {
        match operand {
            Operand::One | Operand::Function(_) => Weights::ONE,
            Operand::Potential(potential) => self.potentials.weights(potential),
            Operand::Message(step) => {
                let entries = self.entries(&self.plan.steps[step as usize]);
                Weights { numbers: numbers(entries), are_logs: are_logs[step as usize] }
            }
        }
    }
}

impl Messages {
    /// Works out each message, and gives the log of the sum or the greatest of all the weights, unless it `should_stop`.
    pub fn pass_up(&mut self, tree: Tree, reduction: Reduction, should_stop: &dyn Fn() -> bool) -> Option<f64> {
        if self.numbers.len() != tree.plan.entries {
            self.numbers = Buffer::zeros(tree.plan.entries);
        }
        self.are_logs.clear();
        let (numbers, mut log_total, mut unchecked) = (&mut *self.numbers, 0.0, 0);
        for step in &tree.plan.steps {
            let (kernel, picks) = (tree.plan.kernel(step), step.picks(tree.functions));
            let (earlier, rest) = numbers.split_at_mut(step.start as usize);
            let (own, later) = rest.split_at_mut(kernel.length);
            let message = |entries: Range<usize>| match entries.start.checked_sub(earlier.len() + kernel.length) {
                Some(start) => &later[start..][..entries.len()],
                None => &earlier[entries],
            };
            let [first, second] = step.operands;
            let operands =
                [tree.weights_by(first, &self.are_logs, message), tree.weights_by(second, &self.are_logs, message)];
            let scale = kernel.multiply::<FIRST, SECOND, RESULT>(operands, picks, reduction, own, &mut self.scratch);
            self.are_logs.push(scale.are_logs);
            log_total += scale.log_factor;
            for operand in step.operands {
                if let Operand::Potential(potential) = operand {
                    log_total += tree.potentials.log_factor(potential);
                }
            }
            if log_total == f64::NEG_INFINITY {
                return Some(log_total);
            }
            unchecked += kernel.length;
            if unchecked > ENTRIES_BETWEEN_CHECKS {
                unchecked = 0;
                if should_stop() {
                    return None;
                }
            }
        }
        let roots = tree.plan.roots.iter().map(|&root| self.weights(tree, Operand::Message(root)).log(0));
        Some(log_total + roots.sum::<f64>())
    }

    #[inline(always)]
    fn weights<'a>(&'a self, tree: Tree<'a>, operand: Operand) -> Weights<'a> {
        tree.weights(operand, &self.numbers, &self.are_logs)
    }

    /// Hands on each query as the upward pass has it, given only the factors that went into its message.
    pub fn read_upward(&mut self, tree: Tree, mut take: impl FnMut(u32, Weights)) {
        let (mut ones, mut marginal) = (Vec::new(), Vec::new());
        for (step, number) in tree.plan.steps.iter().zip(0..) {
            for (query, kernel) in tree.plan.readings(step) {
                let message = tree.weights(Operand::Message(number), &self.numbers, &self.are_logs);
                ones.resize(message.numbers.len(), 1.0);
                marginal.resize(kernel.length, 0.0);
                let operands = [message, Weights { numbers: &ones, are_logs: false }];
                let scale = kernel.multiply::<0, 1, 2>(operands, &[], Reduction::Sum, &mut marginal, &mut self.scratch);
                take(query, Weights { numbers: &marginal, are_logs: scale.are_logs });
            }
        }
    }

    /// Replaces each message by its adjoint, and hands on the posterior of each query, on any scale. The upward pass must
    /// have found some weight.
    pub fn pass_down(&mut self, tree: Tree, mut take: impl FnMut(u32, Weights)) {
        self.counts.fill(0.0);
        self.slopes.fill(0.0);
        self.seed(tree.plan);
        self.go_down(tree, 0..tree.plan.steps.len(), &mut take);
    }

    /// The same for the last time. It frees the potentials as it leaves them, so that the posteriors take their memory.
    pub fn pass_down_once(&mut self, plan: &Plan, mut network: Network, mut take: impl FnMut(u32, Weights)) {
        let mut stages = Vec::new();
        let mut last = 0;
        for first in (0..plan.steps.len()).step_by(STEPS_PER_STAGE) {
            let steps = first..plan.steps.len().min(first + STEPS_PER_STAGE);
            stages.push((steps.clone(), last));
            last = plan.steps[steps].iter().flat_map(Step::potentials).fold(last, u32::max);
        }
        self.seed(plan);
        for (steps, last) in stages.into_iter().rev() {
            self.go_down(network.tree(plan), steps, &mut take);
            network.potentials.forget_after(last);
        }
    }

    fn seed(&mut self, plan: &Plan) {
        for &root in &plan.roots {
            self.numbers[plan.steps[root as usize].start as usize] = 1.0;
            self.are_logs[root as usize] = false;
        }
    }

    fn go_down(&mut self, tree: Tree, steps: Range<usize>, take: &mut impl FnMut(u32, Weights)) {
        let Messages { numbers, are_logs, scratch, counts, slopes } = self;
        let numbers = &mut **numbers;
        let (mut adjoints, mut marginal, mut transpose) = ([Vec::new(), Vec::new()], Vec::new(), Transpose::default());
        for (number, step) in steps.clone().zip(&tree.plan.steps[steps]).rev().filter(|(_, step)| step.is_wanted) {
            let (kernel, picks) = (tree.plan.kernel(step), step.picks(tree.functions));
            let own = tree.weights(Operand::Message(number as u32), numbers, are_logs);
            let [first, second] = step.operands;
            let operands = [tree.weights(first, numbers, are_logs), tree.weights(second, numbers, are_logs)];
            let (mut replaced, mut total) = ([None; 2], f64::NAN);
            for (side, adjoint) in adjoints.iter_mut().enumerate() {
                let is_wanted = match step.operands[side] {
                    Operand::Message(child) => tree.plan.steps[child as usize].is_wanted,
                    Operand::Potential(potential) => tree.potentials.varies(potential),
                    _ => false,
                };
                if !is_wanted {
                    continue;
                }
                if let Operand::Potential(potential) = step.operands[side] {
                    let entries = tree.potentials.entries(potential);
                    if counts.len() < entries.end {
                        counts.resize(entries.end, 0.0);
                        slopes.resize(entries.end, 0.0);
                    }
                    // The product of a table and its adjoint has the same sum on either side.
                    if let (SECOND, Some((_, false)), false) =
                        (side, replaced[FIRST], own.are_logs || operands.iter().any(|operand| operand.are_logs))
                        && kernel.add_slopes([operands[FIRST].numbers, own.numbers], 1.0 / total, &mut slopes[entries])
                    {
                        continue;
                    }
                }
                adjoint.resize(operands[side].numbers.len(), 0.0);
                let others = [own, operands[1 - side]];
                let scale = match side {
                    FIRST if let Some(matrix) = transpose.of(kernel, step.operands[SECOND], others) => {
                        kernel::vector_times_matrix(own.numbers, matrix, adjoint)
                    }
                    FIRST => kernel.multiply::<RESULT, SECOND, FIRST>(others, picks, Reduction::Sum, adjoint, scratch),
                    _ => kernel.multiply::<RESULT, FIRST, SECOND>(others, picks, Reduction::Sum, adjoint, scratch),
                };
                let pair = [operands[side], Weights { numbers: adjoint, are_logs: scale.are_logs }];
                if let Operand::Potential(potential) = step.operands[side] {
                    kernel::add_shares(pair, &mut counts[tree.potentials.entries(potential)], &mut marginal);
                }
                if let Operand::Message(child) = step.operands[side] {
                    if !slopes.is_empty() && !pair[0].are_logs {
                        total = dot(pair[0].numbers, adjoint) * scale.factor();
                    }
                    replaced[side] = Some((child as usize, scale.are_logs));
                    for (query, kernel) in tree.plan.readings(&tree.plan.steps[child as usize]) {
                        marginal.resize(kernel.length, 0.0);
                        let scale = kernel.multiply::<0, 1, 2>(pair, &[], Reduction::Sum, &mut marginal, scratch);
                        take(query, Weights { numbers: &marginal, are_logs: scale.are_logs });
                    }
                }
            }
            for (replaced, adjoint) in replaced.into_iter().zip(&adjoints) {
                if let Some((child, is_logs)) = replaced {
                    numbers[tree.entries(&tree.plan.steps[child])].copy_from_slice(adjoint);
                    are_logs[child] = is_logs;
                }
            }
        }
    }

    /// After the downward pass, how often each entry of a potential that varies is expected to be used.
    pub fn counts(&self, tree: Tree, potential: u32) -> impl Iterator<Item = f64> {
        let (entries, weights) = (tree.potentials.entries(potential), tree.potentials.weights(potential));
        let sums = self.counts[entries.clone()].iter().zip(&self.slopes[entries]);
        sums.zip(weights.numbers)
            .map(|((count, &slope), weight)| if slope > 0.0 { count + slope * weight } else { *count })
    }

    /// Draws `count` joint outcomes from the posterior, and hands on the row of each query in each of them.
    ///
    /// With no `rng` it takes the greatest term at each step, which after an upward pass of maxima is the best outcome.
    pub fn draw(&self, tree: Tree, count: usize, mut rng: Option<&mut Rng>, mut take: impl FnMut(u32, Vec<u32>)) {
        // For each message whose step is yet to come, its entry in each draw.
        let mut chosen = FxHashMap::<u32, Vec<u32>>::default();
        // The terms of each entry that some draw has, with their running sums.
        let mut known = FxHashMap::<u32, Range<usize>>::default();
        let (mut terms, mut sums) = (Vec::<[usize; 2]>::new(), Vec::<f64>::new());
        for (number, step) in tree.plan.steps.iter().enumerate().rev().filter(|(_, step)| step.is_wanted) {
            let entries = chosen.remove(&(number as u32)).unwrap_or_else(|| vec![0; count]);
            for (query, kernel) in tree.plan.readings(step) {
                take(query, entries.iter().map(|&entry| kernel.project(entry as usize) as u32).collect());
            }
            let children = step.operands.map(|operand| match operand {
                Operand::Message(child) if tree.plan.steps[child as usize].is_wanted => Some(child),
                _ => None,
            });
            if children == [None; 2] {
                continue;
            }
            let [x, y] = step.operands.map(|operand| self.weights(tree, operand));
            known.clear();
            terms.clear();
            sums.clear();
            let mut picked = children.map(|child| Vec::with_capacity(child.map_or(0, |_| count)));
            for entry in entries {
                let own = known.entry(entry).or_insert_with(|| {
                    let start = terms.len();
                    tree.plan
                        .kernel(step)
                        .for_each_term(entry as usize, step.picks(tree.functions), |term| terms.push(term));
                    if x.are_logs || y.are_logs {
                        sums.extend(terms[start..].iter().map(|&[a, b]| x.log(a) + y.log(b)));
                        exponentiate(&mut sums[start..]);
                    } else {
                        sums.extend(terms[start..].iter().map(|&[a, b]| x.numbers[a] * y.numbers[b]));
                    }
                    for term in (start + 1..sums.len()).filter(|_| rng.is_some()) {
                        sums[term] += sums[term - 1];
                    }
                    start..terms.len()
                });
                let sums = &sums[own.clone()];
                let term = match (&mut rng, sums) {
                    (_, [_]) => 0,
                    (Some(rng), &[.., total]) => {
                        let target = (rng.random::<f64>() * total).min(total.next_down());
                        sums.partition_point(|&sum| sum <= target)
                    }
                    _ => likeliest(sums),
                };
                for side in (0..2).filter(|&side| children[side].is_some()) {
                    picked[side].push(terms[own.start + term][side] as u32);
                }
            }
            chosen.extend(children.into_iter().zip(picked).filter_map(|(child, entries)| Some((child?, entries))));
        }
    }
}
