//! Variables with a Dirichlet or a gamma belief, which evidence changes only by adding counts. A beta is a Dirichlet of two.

use std::ops::Range;

use crate::answer::{Component, Conjugate};
use crate::dist::{self, ScalarFamily};
use crate::random::Rng;

/// What the numbers of a variable are.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// The alphas of its shares.
    Shares,
    /// The shape and the rate of its one scalar.
    Rate,
    /// The values that have been drawn for its scalars.
    Drawn,
}

#[derive(Clone, Copy)]
struct Variable {
    kind: Kind,
    start: u32,
    length: u32,
    /// The sum of its numbers.
    total: f64,
}

/// `shift` plus `scale` times the scalar with this `index` in a variable.
#[derive(Clone, Copy)]
pub struct Scaled {
    pub variable: u32,
    pub index: u32,
    pub shift: f64,
    pub scale: f64,
}

#[derive(Default)]
pub struct Conjugates {
    variables: Vec<Variable>,
    numbers: Vec<f64>,
}

impl Kind {
    pub const ALL: [Kind; 3] = [Kind::Shares, Kind::Rate, Kind::Drawn];
}

impl Scaled {
    pub fn plain(variable: u32, index: usize) -> Scaled {
        Scaled { variable, index: index as u32, shift: 0.0, scale: 1.0 }
    }

    pub fn at(self, scalar: f64) -> f64 {
        self.shift + self.scale * scalar
    }
}

impl Variable {
    fn range(self) -> Range<usize> {
        self.start as usize..(self.start + self.length) as usize
    }
}

impl Conjugates {
    pub fn clear(&mut self) {
        self.variables.clear();
        self.numbers.clear();
    }

    pub fn copy_from(&mut self, other: &Conjugates) {
        self.variables.clone_from(&other.variables);
        self.numbers.clone_from(&other.numbers);
    }

    pub fn count(&self) -> u32 {
        self.variables.len() as u32
    }

    /// How many numbers all the variables have.
    pub fn size(&self) -> usize {
        self.numbers.len()
    }

    pub fn add(&mut self, kind: Kind, numbers: impl IntoIterator<Item = f64>) -> u32 {
        let start = self.numbers.len();
        self.numbers.extend(numbers);
        let own = &self.numbers[start..];
        self.variables.push(Variable { kind, start: start as u32, length: own.len() as u32, total: own.iter().sum() });
        self.count() - 1
    }

    pub fn kind(&self, variable: u32) -> Kind {
        self.variables[variable as usize].kind
    }

    pub fn numbers(&self, variable: u32) -> &[f64] {
        &self.numbers[self.variables[variable as usize].range()]
    }

    /// How many scalars the variable has.
    pub fn scalars(&self, variable: u32) -> usize {
        if self.kind(variable) == Kind::Rate { 1 } else { self.numbers(variable).len() }
    }

    /// Has `change` change the numbers of a variable.
    pub fn update(&mut self, variable: u32, change: impl FnOnce(&mut [f64])) {
        let variable = &mut self.variables[variable as usize];
        let numbers = &mut self.numbers[variable.range()];
        change(numbers);
        variable.total = numbers.iter().sum();
    }

    /// The mean of one scalar.
    pub fn mean(&self, variable: u32, index: usize) -> f64 {
        let numbers = self.numbers(variable);
        match self.kind(variable) {
            Kind::Shares => numbers[index] / self.variables[variable as usize].total,
            Kind::Rate => numbers[0] / numbers[1],
            Kind::Drawn => numbers[index],
        }
    }

    /// The distribution of one scalar.
    pub fn marginal(&self, variable: u32, index: usize) -> Component {
        let numbers = self.numbers(variable);
        match self.kind(variable) {
            Kind::Shares => {
                let total = self.variables[variable as usize].total;
                // Only the one share that is most of the total would cancel against it.
                let others = match 2.0 * numbers[index] > total {
                    true => numbers[..index].iter().chain(&numbers[index + 1..]).sum(),
                    false => total - numbers[index],
                };
                Component::standard(Conjugate::Beta, [numbers[index], others])
            }
            Kind::Rate => Component::standard(Conjugate::Gamma, [numbers[0], numbers[1]]),
            Kind::Drawn => Component::normal(numbers[index], 0.0),
        }
    }

    /// The log density at `point` of a variable of this kind that had these `numbers`.
    pub fn log_density(kind: Kind, numbers: &[f64], point: &[f64]) -> f64 {
        match kind {
            Kind::Rate => dist::Gamma.log_density(numbers, point[0]),
            _ => dist::dirichlet_log_density(numbers, point),
        }
    }

    /// Gives the variable a value: a draw, or without a generator its mode.
    pub fn fix(&mut self, variable: u32, rng: Option<&mut Rng>) {
        let scalars = self.scalars(variable);
        let own = &mut self.variables[variable as usize];
        let numbers = &mut self.numbers[own.range()];
        match (own.kind, rng) {
            (Kind::Shares, Some(rng)) => {
                dist::draw_shares(numbers, rng);
                numbers.iter_mut().for_each(|share| *share = share.min(1.0_f64.next_down()));
            }
            (Kind::Shares, None) => {
                // A density with no peak inside is summarised by its mean.
                if numbers.iter().any(|&alpha| alpha > 1.0) {
                    numbers.iter_mut().for_each(|alpha| *alpha = (*alpha - 1.0).max(0.0));
                }
                let total: f64 = numbers.iter().sum();
                numbers.iter_mut().for_each(|share| *share /= total);
            }
            (Kind::Rate, Some(rng)) => numbers[0] = dist::Gamma.draw(numbers, rng),
            (Kind::Rate, None) => numbers[0] = (numbers[0] - 1.0).max(0.0) / numbers[1],
            (Kind::Drawn, _) => {}
        }
        (own.kind, own.length) = (Kind::Drawn, scalars as u32);
    }
}
