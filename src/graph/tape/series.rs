//! Sums the states of a linear Gaussian series out of a function in the making, which then has the gradient of their
//! marginal likelihood.
//!
//! The evidence is taken in the order of the states that it reads, and each state enters the diagram only when some
//! evidence needs it. So few are there at once, in whatever order the program made them.

use std::f64::consts::TAU;

use rustc_hash::{FxHashMap, FxHashSet};
use smallvec::SmallVec;

use super::builder::{Builder, Formula, Real};
use super::diagram::{Diagram, Form, Multiple};
use crate::dist::{Declared, LogNormal, Normal};
use crate::library::DIVIDE;
use crate::math::{Primitive, ln, primitive};

static VARIANCE: Primitive = primitive!((sd) -> _ = if sd > 0.0 { sd * sd } else { f64::NAN }, derivative: [2.0 * sd]);

/// The operands that the filter may take for each state and each reading. With more, they are better sampled.
const OPERANDS_PER_STATE: usize = 20_000;
const OPERANDS_PER_READING: usize = 2000;
/// A form with more variables than this is condensed even if only one node reads it.
const LONGEST_FORM: usize = 16;

/// A double that is normal, given the states before it.
pub struct State {
    /// An input, which stands for it until it has been summed out.
    pub real: Real,
    pub mean: Real,
    pub sd: Real,
    /// Whether the next state is a part of the same draw.
    pub has_sibling: bool,
}

/// Evidence that `gap` plus normal noise has come out as zero.
struct Reading {
    gap: usize,
    sd: Real,
}

pub struct Series<'s> {
    states: &'s [State],
    /// The place of each state, by its node.
    places: FxHashMap<usize, usize>,
    /// For each node, the latest state that it is a multiple or a sum of, from 1, or else 0.
    latest: Vec<u32>,
    readings: Vec<Reading>,
    /// The rest of the evidence.
    others: Vec<Real>,
}

/// A series that has been summed out.
pub struct Filtered {
    pub evidence: Vec<Real>,
    diagram: Diagram,
    /// That of each state.
    variables: Vec<u32>,
}

/// What is asked of a node.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Demand {
    Nothing,
    Affine,
    /// That it depends on no state.
    Free,
}

impl Builder {
    /// The operands of all its nodes.
    pub fn size(&self) -> usize {
        self.operands.len()
    }

    /// The terms of a sum that are not zero.
    fn products(&self, sum: usize) -> impl Iterator<Item = (f64, Real, Real)> {
        let terms = self.terms_of(sum).1.iter();
        terms.map(|&[number, a, b]| (self.known(number).unwrap_or_default(), a, b)).filter(|term| term.0 != 0.0)
    }

    /// The operands that a node depends on, and how many of the first it is linear in.
    fn sources(&self, node: usize) -> (SmallVec<[Real; 8]>, usize) {
        match self.nodes[node].formula {
            Formula::Sum => (self.products(node).flat_map(|(_, a, b)| [a, b]).collect(), usize::MAX),
            Formula::Primitive(primitive) if std::ptr::eq(primitive, &DIVIDE) => (self.operands_of(node).into(), 1),
            _ => (self.operands_of(node).into(), 0),
        }
    }
}

impl<'s> Series<'s> {
    /// Finds the Gaussian terms among the `evidence`.
    pub fn new(builder: &mut Builder, states: &'s [State], evidence: &[Real]) -> Series<'s> {
        let places = states.iter().enumerate().filter_map(|(place, state)| Some((state.real.node()?, place))).collect();
        let mut series = Series { states, places, latest: Vec::new(), readings: Vec::new(), others: Vec::new() };
        series.catch_up(builder);
        let mut is_touched = vec![false; builder.nodes.len()];
        for node in 0..builder.nodes.len() {
            is_touched[node] = series.latest[node] > 0 || builder.operand_nodes(node).any(|other| is_touched[other]);
        }
        let mut pending: Vec<(f64, Real)> = evidence.iter().rev().map(|&term| (1.0, term)).collect();
        let mut opened = FxHashSet::default();
        while let Some((weight, term)) = pending.pop() {
            let node = term.node().filter(|&node| is_touched[node] && opened.insert(node));
            match node.map(|node| (node, builder.nodes[node].formula)) {
                Some((node, Formula::Sum)) => series.open(builder, weight, node, &mut pending),
                Some((node, Formula::Density(family)))
                    if family.number() == Normal.number()
                        && weight == 1.0
                        && let &[x, mean, sd] = builder.operands_of(node)
                        && (series.carries(x) || series.carries(mean)) =>
                {
                    let gap = builder.linear([(1.0, mean), (-1.0, x)]);
                    series.readings.extend(gap.node().map(|gap| Reading { gap, sd }));
                }
                Some((node, Formula::Density(family)))
                    if family.number() == LogNormal.number()
                        && weight == 1.0
                        && let &[x, mean, sd] = builder.operands_of(node)
                        && let Some(log) =
                            builder.known(x).map(ln).filter(|log| log.is_finite() && series.carries(mean)) =>
                {
                    let gap = builder.linear([(1.0, mean), (-log, Real::ONE)]);
                    series.readings.extend(gap.node().map(|gap| Reading { gap, sd }));
                    series.others.push(builder.constant(-log));
                }
                _ => series.others.push(if weight == 1.0 { term } else { builder.linear([(weight, term)]) }),
            }
        }
        series.catch_up(builder);
        series
    }

    /// Takes `weight` times a sum apart. A negative square in it is a reading, as in the density of a Gaussian vector.
    fn open(&mut self, builder: &mut Builder, weight: f64, sum: usize, pending: &mut Vec<(f64, Real)>) {
        let mut offset = weight * builder.terms_of(sum).0;
        for (number, a, b) in Vec::from_iter(builder.products(sum)) {
            let weight = weight * number;
            if b == Real::ONE {
                pending.push((weight, a));
            } else if let Some(gap) = a.node().filter(|_| a == b && weight < 0.0 && self.carries(a)) {
                let variance = -0.5 / weight;
                offset += 0.5 * ln(TAU * variance);
                self.readings.push(Reading { gap, sd: builder.constant(variance.sqrt()) });
            } else {
                self.others.push(builder.sum([(weight, a, b)]));
            }
        }
        self.others.push(builder.constant(offset));
    }

    /// Extends `latest` to every node.
    fn catch_up(&mut self, builder: &Builder) {
        for node in self.latest.len()..builder.nodes.len() {
            let (sources, linear) = builder.sources(node);
            let inherited = sources.iter().take(linear).filter_map(|source| Some(self.latest[source.node()?])).max();
            self.latest.push(self.places.get(&node).map_or(inherited.unwrap_or(0), |&place| place as u32 + 1));
        }
    }

    fn carries(&self, real: Real) -> bool {
        real.node().is_some_and(|node| self.latest[node] > 0)
    }

    /// For each state, whether it cannot be summed out: something reads it that is not linear, or that is among `roots`.
    ///
    /// Of two states that are multiplied, the one that is read more often is taken for a parameter.
    pub fn entangled(&self, builder: &Builder, roots: impl Iterator<Item = Real>) -> Vec<bool> {
        let mut readers = vec![0_u32; self.latest.len()];
        builder.operands.iter().filter_map(|operand| operand.node()).for_each(|node| readers[node] += 1);
        let mut demands = vec![Demand::Nothing; self.latest.len()];
        let ask = |demands: &mut [Demand], real: Real, demand: Demand| {
            if let Some(node) = real.node() {
                demands[node] = demands[node].max(if self.carries(real) { demand } else { Demand::Free });
            }
        };
        let sds = self.states.iter().map(|state| state.sd).chain(self.readings.iter().map(|reading| reading.sd));
        roots.chain(sds).chain(self.others.iter().copied()).for_each(|root| ask(&mut demands, root, Demand::Free));
        self.states.iter().for_each(|state| ask(&mut demands, state.real, Demand::Affine));
        self.readings.iter().for_each(|reading| ask(&mut demands, Real::of_node(reading.gap), Demand::Affine));
        for node in (0..demands.len()).rev() {
            let demand = demands[node];
            if demand == Demand::Nothing {
                continue;
            }
            if let Some(&place) = self.places.get(&node) {
                ask(&mut demands, self.states[place].mean, demand);
            }
            let (sources, linear) = builder.sources(node);
            for (index, &source) in sources.iter().enumerate() {
                ask(&mut demands, source, if index < linear { demand } else { Demand::Free });
            }
            for &[a, b] in sources.as_chunks().0.iter().filter(|_| linear > 1) {
                if self.carries(a) && self.carries(b) {
                    let fame = |real: Real| real.node().map(|node| (readers[node], std::cmp::Reverse(node)));
                    ask(&mut demands, if fame(a) > fame(b) { a } else { b }, Demand::Free);
                }
            }
        }
        self.states.iter().map(|state| state.real.node().is_some_and(|node| demands[node] == Demand::Free)).collect()
    }

    /// The nodes whose forms make that of `node`, once for each time that it reads them.
    fn operands(&self, builder: &Builder, node: usize) -> SmallVec<[usize; 8]> {
        let mean = self.places.get(&node).map(|&place| self.states[place].mean);
        let sources = builder.sources(node).0.into_iter().chain(mean);
        sources.filter(|&source| self.carries(source)).filter_map(Real::node).collect()
    }

    /// Runs the filter, unless that would give the builder more than `most_operands`. No state may be entangled.
    pub fn filter(mut self, builder: &mut Builder, most_operands: usize) -> Option<Filtered> {
        let mut readers = vec![0_u32; self.latest.len()];
        self.readings.iter().for_each(|reading| readers[reading.gap] += 1);
        for node in (0..readers.len()).rev() {
            if readers[node] > 0 || self.places.contains_key(&node) {
                self.operands(builder, node).into_iter().for_each(|operand| readers[operand] += 1);
            }
        }
        // A state that nothing reads comes in its turn too, or it would keep those before it in the diagram.
        let unread = self.states.iter().filter_map(|state| state.real.node()).filter(|&node| readers[node] == 0);
        let mut turns: Vec<_> = self.readings.iter().map(|reading| (reading.gap, Some(reading.sd))).collect();
        turns.extend(unread.map(|node| (node, None)));
        turns.sort_by_key(|turn| self.latest[turn.0]);
        let allowance = OPERANDS_PER_STATE * self.states.len() + OPERANDS_PER_READING * self.readings.len();
        let mut evidence = std::mem::take(&mut self.others);
        let mut filter = Filter {
            series: &self,
            most_operands: most_operands.min(builder.operands.len() + allowance),
            builder,
            diagram: Diagram::default(),
            is_formed: vec![false; readers.len()],
            readers,
            forms: FxHashMap::default(),
            variables: vec![0; self.states.len()],
            variances: FxHashMap::default(),
        };
        for (node, sd) in turns {
            filter.reach(node)?;
            if let Some(sd) = sd {
                let variance = filter.variance(sd);
                evidence.push(filter.diagram.observe(filter.builder, filter.forms[&node].clone(), variance));
                filter.release(node);
            }
        }
        Some(Filtered { evidence, diagram: filter.diagram, variables: filter.variables })
    }
}

impl Filtered {
    /// A joint draw of the states given all the evidence, from inputs of standard normal noise.
    pub fn draw(&self, builder: &mut Builder) -> Vec<Real> {
        let values = self.diagram.draw(builder);
        self.variables.iter().map(|&variable| values[variable as usize]).collect()
    }
}

struct Filter<'f> {
    series: &'f Series<'f>,
    builder: &'f mut Builder,
    most_operands: usize,
    diagram: Diagram,
    /// For each node, whether it has had a form, and how many more times that will be read.
    is_formed: Vec<bool>,
    readers: Vec<u32>,
    /// Those that are yet to be read.
    forms: FxHashMap<usize, Form>,
    variables: Vec<u32>,
    /// By their sds.
    variances: FxHashMap<Real, Real>,
}

impl Filter<'_> {
    fn variance(&mut self, sd: Real) -> Real {
        *self.variances.entry(sd).or_insert_with(|| self.builder.apply(&VARIANCE, &[sd]))
    }

    /// Gives a form to `root`, after all that it is made of.
    fn reach(&mut self, root: usize) -> Option<()> {
        let mut pending = vec![root];
        while let Some(&node) = pending.last() {
            if self.builder.operands.len() > self.most_operands {
                return None;
            }
            let operands = self.series.operands(self.builder, node);
            let waiting = pending.len();
            pending.extend(operands.iter().rev().filter(|&&operand| !self.is_formed[operand]));
            if pending.len() > waiting {
                continue;
            }
            pending.pop();
            if !std::mem::replace(&mut self.is_formed[node], true) {
                self.add(node, &operands);
                let place = self.series.places.get(&node).filter(|&&place| self.series.states[place].has_sibling);
                pending.extend(place.and_then(|&place| self.series.states[place + 1].real.node()));
            }
        }
        Some(())
    }

    fn add(&mut self, node: usize, operands: &[usize]) {
        let mut form = match self.series.places.get(&node) {
            Some(&place) => {
                let State { mean, sd, .. } = self.series.states[place];
                let variance = self.variance(sd);
                self.variables[place] = self.diagram.add(self.form_of(mean), variance);
                Form::of_variable(self.variables[place])
            }
            None => self.combination(node),
        };
        self.diagram.hold(&form);
        operands.iter().for_each(|&operand| self.release(operand));
        if self.readers[node] > 1 || form.variables().len() > LONGEST_FORM {
            form = self.diagram.condensed(self.builder, form);
        }
        if self.readers[node] == 0 {
            self.diagram.release(self.builder, &form);
        } else {
            self.forms.insert(node, form);
        }
    }

    fn form_of(&self, real: Real) -> Form {
        real.node().and_then(|node| self.forms.get(&node)).cloned().unwrap_or_else(|| Form::of(real))
    }

    /// The form of a sum or a quotient.
    fn combination(&mut self, node: usize) -> Form {
        let mut parts = Vec::new();
        if let (Formula::Primitive(_), &[dividend, divisor]) =
            (self.builder.nodes[node].formula, self.builder.operands_of(node))
        {
            parts.push((1.0, self.builder.apply(&DIVIDE, &[Real::ONE, divisor]), self.form_of(dividend)));
        } else {
            parts.push((1.0, Real::ONE, Form::of(self.builder.operands_of(node)[0])));
            for (number, a, b) in self.builder.products(node) {
                let (factor, carrier) = if self.series.carries(a) { (b, a) } else { (a, b) };
                parts.push((number, factor, self.form_of(carrier)));
            }
        }
        let multiples: Vec<Multiple> = parts.iter().map(|(number, factor, form)| (*number, *factor, form)).collect();
        Form::sum(self.builder, &multiples)
    }

    /// Notes that the form of `node` has been read once more.
    fn release(&mut self, node: usize) {
        self.readers[node] -= 1;
        if self.readers[node] == 0
            && let Some(form) = self.forms.remove(&node)
        {
            self.diagram.release(self.builder, &form);
        }
    }
}
