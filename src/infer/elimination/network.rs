//! A factor graph: discrete variables, and the tables whose product is the weight of their joint outcome.

use std::ops::Range;

use super::kernel::{Scale, Weights, normalise_logs};
use crate::tracer::finite::Scope;

#[derive(Default)]
pub struct Network {
    /// In the order of the run, so each variable is made before it is used.
    pub factors: Vec<Factor>,
    pub potentials: Potentials,
    /// For each row of each function, the outcome of the variable that it determines.
    pub functions: Vec<Box<[u32]>>,
    function_rows: usize,
}

pub struct Factor {
    pub scope: Scope,
    pub role: Role,
}

#[derive(Clone, Copy)]
pub enum Role {
    /// The potential with this number gives the probability of the last variable, given the others.
    Draw(u32),
    /// The function with this number gives the last variable.
    Function(u32),
    /// The potential with this number is evidence.
    Weight(u32),
    /// It weighs nothing, but the posterior of its variables is wanted under this number.
    Query(u32),
}

/// The tables of numbers, which many factors may share.
#[derive(Clone, Default)]
pub struct Potentials {
    numbers: Vec<f64>,
    heads: Vec<Head>,
}

#[derive(Clone)]
struct Head {
    entries: Range<usize>,
    scale: Scale,
    /// How many of its entries are above zero.
    possible: u32,
    /// Whether it depends on continuous draws.
    varies: bool,
}

impl Network {
    pub fn add_function(&mut self, picks: &[u32]) -> u32 {
        self.functions.push(picks.into());
        self.function_rows += picks.len();
        self.functions.len() as u32 - 1
    }

    /// The factors that `is_wanted`, with those that make their variables. Any other sums to one.
    pub fn needed(&self, variables: usize, is_wanted: impl Fn(usize, Role) -> bool) -> Vec<&Factor> {
        let mut is_used = vec![false; variables];
        let mut needed = Vec::with_capacity(self.factors.len());
        for (index, factor) in self.factors.iter().enumerate().rev() {
            let makes = matches!(factor.role, Role::Draw(_) | Role::Function(_));
            if is_wanted(index, factor.role) || makes && is_used[factor.scope[factor.scope.len() - 1] as usize] {
                factor.scope.iter().for_each(|&variable| is_used[variable as usize] = true);
                needed.push(factor);
            }
        }
        needed.reverse();
        needed
    }

    /// How many joint outcomes of its variables `factor` allows. No method can do with less work than that.
    #[inline]
    pub fn possible(&self, factor: &Factor) -> usize {
        match factor.role {
            Role::Draw(potential) | Role::Weight(potential) => {
                self.potentials.heads[potential as usize].possible as usize
            }
            Role::Function(function) => self.functions[function as usize].len(),
            Role::Query(_) => 1,
        }
    }

    #[inline]
    pub fn bytes(&self) -> usize {
        size_of_val(&self.factors[..])
            + size_of_val(&self.potentials.numbers[..])
            + size_of_val(&self.potentials.heads[..])
            + self.function_rows * size_of::<u32>()
    }
}

impl Potentials {
    /// Adds the potential that has these `logs`, and gives its number.
    #[inline]
    pub fn add(&mut self, logs: impl IntoIterator<Item = f64>, varies: bool) -> u32 {
        let start = self.numbers.len();
        self.numbers.extend(logs);
        let possible = self.numbers[start..].iter().filter(|&&log| log > f64::NEG_INFINITY).count() as u32;
        let scale = normalise_logs(&mut self.numbers[start..]);
        self.heads.push(Head { entries: start..self.numbers.len(), scale, possible, varies });
        self.heads.len() as u32 - 1
    }

    /// Gives a potential other `logs`, and says whether each is the log of a weight.
    #[inline]
    pub fn set(&mut self, potential: u32, logs: impl Iterator<Item = f64>) -> bool {
        let head = &mut self.heads[potential as usize];
        let (numbers, mut are_weights) = (&mut self.numbers[head.entries.clone()], true);
        for (number, log) in numbers.iter_mut().zip(logs) {
            *number = log;
            are_weights &= log < f64::INFINITY;
        }
        head.scale = normalise_logs(numbers);
        are_weights
    }

    /// Where its entries lie among those of all.
    #[inline]
    pub fn entries(&self, potential: u32) -> Range<usize> {
        self.heads[potential as usize].entries.clone()
    }

    #[inline]
    pub fn weights(&self, potential: u32) -> Weights<'_> {
        let head = &self.heads[potential as usize];
        Weights { numbers: &self.numbers[head.entries.clone()], are_logs: head.scale.are_logs }
    }

    /// The log of what its weights have been divided by.
    #[inline]
    pub fn log_factor(&self, potential: u32) -> f64 {
        self.heads[potential as usize].scale.log_factor
    }

    #[inline]
    pub fn varies(&self, potential: u32) -> bool {
        self.heads[potential as usize].varies
    }
}
