//! A factor graph: discrete variables, and the tables whose product is the weight of their joint outcome.

use std::ops::Range;

use super::kernel::{Scale, Weights, normalise_logs};
use crate::math::{LINE, padding};
use crate::tracer::finite::{Scope, Variable};

#[derive(Default)]
pub struct Network {
    /// In the order of the run, so each variable is made before it is used.
    pub factors: Vec<Factor>,
    pub potentials: Potentials,
    /// For each row of each function, the outcome of the variable that it determines.
    pub functions: Vec<Box<[u32]>>,
    function_rows: usize,
}

#[derive(Clone)]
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

/// Small potentials lie together in blocks of this many entries, which are never copied and can be freed one by one.
const BLOCK: usize = 1 << 12;

/// The tables of numbers, which many factors may share.
#[derive(Clone, Default)]
pub struct Potentials {
    blocks: Vec<Block>,
    heads: Vec<Head>,
    entries: usize,
}

#[derive(Clone)]
struct Block {
    numbers: Vec<f64>,
    /// How many entries come before it.
    offset: usize,
}

#[derive(Clone)]
struct Head {
    block: u32,
    /// Within that block.
    entries: Range<u32>,
    /// How many of its entries are above zero.
    possible: u32,
    log_factor: f64,
    are_logs: bool,
    /// Whether it depends on continuous draws.
    varies: bool,
}

impl Head {
    #[inline(always)]
    fn entries(&self) -> Range<usize> {
        self.entries.start as usize..self.entries.end as usize
    }
}

impl Factor {
    /// The variable that it gives, unless it is evidence or a query.
    #[inline]
    pub fn made(&self) -> Option<Variable> {
        self.scope.last().copied().filter(|_| matches!(self.role, Role::Draw(_) | Role::Function(_)))
    }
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
            if is_wanted(index, factor.role) || factor.made().is_some_and(|made| is_used[made as usize]) {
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
            + self.potentials.entries * size_of::<f64>()
            + size_of_val(&self.potentials.heads[..])
            + self.function_rows * size_of::<u32>()
    }
}

impl Potentials {
    /// Adds the potential that has these `logs`, and gives its number.
    #[inline]
    pub fn add(&mut self, logs: &[f64], varies: bool) -> u32 {
        if self.blocks.last().is_none_or(|block| block.numbers.len() + logs.len() > BLOCK) {
            self.blocks.push(Block { numbers: Vec::with_capacity(BLOCK.max(logs.len()) + LINE), offset: self.entries });
        }
        let block = self.blocks.len() - 1;
        let Block { numbers, offset } = &mut self.blocks[block];
        if logs.len().is_multiple_of(LINE) {
            numbers.resize(numbers.len() + padding(numbers), 0.0);
        }
        let start = numbers.len();
        numbers.extend_from_slice(logs);
        let possible = logs.iter().filter(|&&log| log > f64::NEG_INFINITY).count() as u32;
        let Scale { are_logs, log_factor } = normalise_logs(&mut numbers[start..]);
        let entries = start as u32..numbers.len() as u32;
        self.heads.push(Head { block: block as u32, entries, possible, log_factor, are_logs, varies });
        self.entries = *offset + numbers.len();
        self.heads.len() as u32 - 1
    }

    /// Frees what it can of those after `potential`, which may not be read again.
    pub fn forget_after(&mut self, potential: u32) {
        self.blocks.truncate(self.heads.get(potential as usize).map_or(0, |head| head.block as usize + 1));
    }

    /// Gives a potential other `logs`, and says whether each is the log of a weight.
    #[inline]
    pub fn set(&mut self, potential: u32, logs: impl Iterator<Item = f64>) -> bool {
        let head = &mut self.heads[potential as usize];
        let (numbers, mut are_weights) = (&mut self.blocks[head.block as usize].numbers[head.entries()], true);
        for (number, log) in numbers.iter_mut().zip(logs) {
            *number = log;
            are_weights &= log < f64::INFINITY;
        }
        Scale { are_logs: head.are_logs, log_factor: head.log_factor } = normalise_logs(numbers);
        are_weights
    }

    /// Where its entries lie among those of all.
    #[inline]
    pub fn entries(&self, potential: u32) -> Range<usize> {
        let head = &self.heads[potential as usize];
        let offset = self.blocks[head.block as usize].offset;
        offset + head.entries().start..offset + head.entries().end
    }

    #[inline]
    pub fn weights(&self, potential: u32) -> Weights<'_> {
        let head = &self.heads[potential as usize];
        Weights { numbers: &self.blocks[head.block as usize].numbers[head.entries()], are_logs: head.are_logs }
    }

    /// The log of what its weights have been divided by.
    #[inline]
    pub fn log_factor(&self, potential: u32) -> f64 {
        self.heads[potential as usize].log_factor
    }

    #[inline]
    pub fn varies(&self, potential: u32) -> bool {
        self.heads[potential as usize].varies
    }
}
