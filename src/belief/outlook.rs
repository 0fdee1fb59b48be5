//! What all the evidence says of the variables of a belief, and how a [`Link`] takes that back to the one before.
//!
//! Each way for the run to go on gives a component. Past a limit, near ones are merged, which keeps means and covariances.

use std::hash::{Hash, Hasher};

use nalgebra::{DMatrix, DVector};
use rustc_hash::FxHasher;

use super::conjugates::{Kind, Scaled};
use super::link::{Link, Output};
use super::loadings::Row;
use crate::answer::{Component, Joint, Neighbourhood, group, merge_components};
use crate::math::dot;

#[derive(Default)]
pub struct Outlook {
    /// How many Gaussian variables there are.
    size: usize,
    /// The components of their mixture. Each is a weight, the means, and the rows of the covariance.
    gaussians: Vec<f64>,
    /// For each conjugate variable, the mixture of each of its scalars.
    conjugates: Vec<Vec<Vec<Component>>>,
}

struct Part<'a> {
    weight: f64,
    means: &'a [f64],
    covariance: &'a [f64],
}

impl Part<'_> {
    /// Sets `product` to the covariances of the variables with the number that has these `loadings` on them.
    #[inline]
    fn times(&self, loadings: &[f64], product: &mut [f64]) {
        product.fill(0.0);
        for (&loading, row) in loadings.iter().zip(self.covariance.chunks_exact(loadings.len().max(1))) {
            if loading != 0.0 {
                product.iter_mut().zip(row).for_each(|(sum, entry)| *sum += loading * entry);
            }
        }
    }
}

impl Outlook {
    /// That of a belief after which nothing more was learnt.
    pub fn unchanged(link: &Link) -> Outlook {
        let size = link.rank;
        let mut gaussians = vec![0.0; 1 + size + size * size];
        gaussians[0] = 1.0;
        gaussians[1 + size..].iter_mut().step_by(size + 1).for_each(|variance| *variance = 1.0);
        Outlook { size, gaussians, conjugates: Vec::new() }
    }

    fn width(&self) -> usize {
        1 + self.size + self.size * self.size
    }

    fn parts(&self) -> impl Iterator<Item = Part<'_>> {
        self.gaussians.chunks_exact(self.width()).map(|part| {
            let (means, covariance) = part[1..].split_at(self.size);
            Part { weight: part[0], means, covariance }
        })
    }

    /// How many numbers it holds, beyond those of one component.
    pub fn surplus(&self) -> usize {
        let conjugates = self.conjugates.iter().flatten().map(|mixture| 4 * (mixture.len() - 1));
        self.gaussians.len() - self.width() + conjugates.sum::<usize>()
    }

    /// Adds the components of `other`, whose weights sum to 1, with this much weight in all.
    pub fn add(&mut self, other: &Outlook, weight: f64) {
        self.size = other.size;
        for part in other.gaussians.chunks_exact(other.width()) {
            self.gaussians.push(part[0] * weight);
            self.gaussians.extend_from_slice(&part[1..]);
        }
        self.conjugates.resize_with(other.conjugates.len(), Vec::new);
        for (own, other) in self.conjugates.iter_mut().zip(&other.conjugates) {
            own.resize_with(other.len(), Vec::new);
            for (own, other) in own.iter_mut().zip(other) {
                own.extend(other.iter().map(|component| component.weighed(weight)));
            }
        }
    }

    /// Makes the weights sum to 1, and leaves about `most` components at most. Says whether it had to merge unequal ones.
    pub fn close(&mut self, most: usize) -> bool {
        let (width, total) = (self.width(), self.parts().map(|part| part.weight).sum::<f64>());
        self.gaussians.iter_mut().step_by(width).for_each(|weight| *weight /= total);
        let mut has_merged = self.gaussians.len() > width && self.merge_gaussians(most);
        for mixture in self.conjugates.iter_mut().flatten() {
            has_merged |= merge_components(mixture, most);
        }
        has_merged
    }

    fn merge_gaussians(&mut self, most: usize) -> bool {
        let (size, width) = (self.size, self.width());
        let part = |index: usize| &self.gaussians[index * width..][..width];
        let marginal = |part: &[f64], axis: usize| (part[0], part[1 + axis], part[1 + size + axis * (size + 1)]);
        let around = |axis| Neighbourhood::of(self.gaussians.chunks_exact(width).map(|part| marginal(part, axis)));
        let neighbourhoods: Vec<_> = (0..size).map(around).collect();
        let cell = |index: usize, level: Option<i32>, hasher: &mut FxHasher| match level {
            None => part(index)[1..].iter().for_each(|number| hasher.write_u64((number + 0.0).to_bits())),
            Some(level) => neighbourhoods.iter().enumerate().for_each(|(axis, neighbourhood)| {
                let (_, mean, variance) = marginal(part(index), axis);
                neighbourhood.cell(mean, variance, level).hash(hasher);
            }),
        };
        let (groups, has_merged) = group(self.gaussians.len() / width, most, |index| part(index)[0], cell);
        let mut merged: Vec<f64> = Vec::new();
        for (index, group) in groups.into_iter().enumerate() {
            match merged.get_mut(group * width..(group + 1) * width) {
                None => merged.extend_from_slice(part(index)),
                Some(sum) => merge_gaussian(sum, part(index), size),
            }
        }
        self.gaussians = merged;
        has_merged
    }
}

/// Makes `sum` the one component that has the weight, means and covariance of itself and `other`.
fn merge_gaussian(sum: &mut [f64], other: &[f64], size: usize) {
    sum[0] += other[0];
    let share = if other[0] > 0.0 { other[0] / sum[0] } else { 0.0 };
    let (means, covariance) = sum[1..].split_at_mut(size);
    let gaps: Row = other[1..=size].iter().zip(&*means).map(|(other, own)| other - own).collect();
    for (place, (own, other)) in covariance.iter_mut().zip(&other[1 + size..]).enumerate() {
        *own += share * (other - *own + (1.0 - share) * gaps[place / size] * gaps[place % size]);
    }
    means.iter_mut().zip(gaps).for_each(|(mean, gap)| *mean += share * gap);
}

impl Link {
    /// Whether anything is asked of the earlier belief.
    pub fn goes_back(&self) -> bool {
        self.inherited > 0 || self.inherited_conjugates > 0
    }

    /// Sets `earlier` to the outlook of the earlier belief, given that of the next.
    pub fn pass_back(&self, later: &Outlook, earlier: &mut Outlook) {
        earlier.size = self.inherited;
        earlier.gaussians.clear();
        let mut product = Row::from_elem(0.0, self.rank);
        let is_independent = (0..self.inherited).all(|row| self.row(row).1.iter().all(|&loading| loading == 0.0));
        for part in later.parts().take(if is_independent { 1 } else { usize::MAX }) {
            earlier.gaussians.push(if is_independent { 1.0 } else { part.weight });
            self.push_moments(&part, &mut product, 0..self.inherited, &mut earlier.gaussians);
        }
        earlier.conjugates.clear();
        earlier.conjugates.extend((0..self.inherited_conjugates).map(|variable| {
            let scalars = 0..self.conjugates.scalars(variable);
            scalars.map(|index| self.scalar(later, Scaled::plain(variable, index)).collect()).collect()
        }));
    }

    /// Pushes the means of some `rows`, and then their covariance.
    #[inline]
    fn push_moments(
        &self,
        part: &Part,
        product: &mut [f64],
        rows: impl ExactSizeIterator<Item = usize> + Clone,
        numbers: &mut Vec<f64>,
    ) {
        numbers.extend(rows.clone().map(|row| self.row(row)).map(|(mean, kept, _)| mean + dot(kept, part.means)));
        let (start, size) = (numbers.len(), rows.len());
        numbers.resize(start + size * size, 0.0);
        let covariance = &mut numbers[start..];
        for (first, (_, kept, rest)) in rows.clone().map(|row| self.row(row)).enumerate() {
            part.times(kept, product);
            for (second, (_, other_kept, other_rest)) in
                rows.clone().map(|row| self.row(row)).take(first + 1).enumerate()
            {
                let entry = dot(product, other_kept) + dot(rest, other_rest);
                (covariance[first * size + second], covariance[second * size + first]) = (entry, entry);
            }
        }
    }

    /// The mixture of a conjugate number: that of the next belief if it is still there, and otherwise its last belief.
    fn scalar(&self, later: &Outlook, scaled: Scaled) -> impl Iterator<Item = Component> {
        let next = self.kept[scaled.variable as usize].and_then(|next| later.conjugates.get(next as usize));
        let last = next.is_none().then(|| self.conjugates.marginal(scaled.variable, scaled.index as usize));
        let components = next.into_iter().flat_map(move |scalars| &scalars[scaled.index as usize]).copied().chain(last);
        components.map(move |component| component.mapped(scaled.shift, scaled.scale))
    }

    /// Pushes the components of the mixture of an output.
    #[inline]
    pub fn push_marginal(&self, later: &Outlook, output: usize, components: &mut Vec<Component>) {
        let (mean, kept, rest) = match self.outputs[output] {
            Output::Conjugate(scaled) => return components.extend(self.scalar(later, scaled)),
            Output::Gaussian(row) => self.row(row),
        };
        for part in later.parts() {
            let rows = part.covariance.chunks_exact(self.rank.max(1)).zip(kept).filter(|pair| *pair.1 != 0.0);
            let variance = rows.map(|(row, loading)| loading * dot(row, kept)).sum::<f64>().max(0.0) + dot(rest, rest);
            components.push(Component::normal(mean + dot(kept, part.means), variance.sqrt()).weighed(part.weight));
        }
    }

    /// The mixture of a vector of outputs of a joint link, if they are all Gaussian, or the shares of one Dirichlet variable.
    pub fn joint(&self, later: &Outlook, outputs: &[usize]) -> Option<Vec<(Joint, f64)>> {
        let size = outputs.len();
        if let Output::Conjugate(Scaled { variable, .. }) = self.outputs[outputs[0]] {
            (self.conjugates.kind(variable) == Kind::Shares && self.conjugates.scalars(variable) == size)
                .then_some(())?;
            let alpha = |(place, &output): (usize, &usize)| match self.outputs[output] {
                Output::Conjugate(own) if (own.variable, own.index as usize) == (variable, place) => {
                    let mut components = self.scalar(later, own);
                    let only = components.next().filter(|only| only.is_standard() && components.next().is_none())?;
                    Some(only.parameters[0])
                }
                _ => None,
            };
            return Some(vec![(Joint::Dirichlet(outputs.iter().enumerate().map(alpha).collect::<Option<_>>()?), 1.0)]);
        }
        let row = |&output: &usize| if let Output::Gaussian(row) = self.outputs[output] { Some(row) } else { None };
        let rows: Vec<usize> = outputs.iter().map(row).collect::<Option<_>>()?;
        let gaussian = |part: Part| {
            let mut numbers = Vec::new();
            self.push_moments(&part, &mut vec![0.0; self.rank], rows.iter().copied(), &mut numbers);
            let (means, covariance) = numbers.split_at(size);
            let covariance = DMatrix::from_row_slice(size, size, covariance);
            (Joint::Gaussian(DVector::from_column_slice(means), covariance), part.weight)
        };
        Some(later.parts().map(gaussian).collect())
    }
}
