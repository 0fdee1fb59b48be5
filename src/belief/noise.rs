//! Gaussian draws and observations: the two steps of a Kalman filter.

use std::sync::Arc;

use smallvec::SmallVec;

use super::gaussian::{Form, GREATEST_SD, LEAST_SD};
use super::linear::Array;
use super::{Beliefs, Unknown};
use crate::answer::Conjugate;
use crate::dist::arrays::{read_matrix, vector_value};
use crate::dist::{self, DECLARATIONS, Family, Spread};
use crate::math::special::LN_ROOT_TAU;
use crate::math::{PivotedCholesky, ln};
use crate::value::{Heap, Identity, Items, Value};

const MOST_REMEMBERED: usize = 8;
/// How far exact evidence may lie from a number that is determined, as a share of their sizes.
const ROUNDING: f64 = 1e-9;

pub type Forms = SmallVec<[Form; 8]>;

/// A covariance, factorised.
pub struct Noise {
    /// The argument that it came from, as its entries, and as itself if it is a constant.
    spread: Spread,
    entries: Vec<Identity>,
    constant: Option<Identity>,
    factor: PivotedCholesky,
    /// The coordinates whose noise is that of the pivots.
    dependents: Vec<usize>,
    /// What turns a density over the pivots into one by length or area within the support.
    log_area: f64,
}

impl Noise {
    fn size(&self) -> usize {
        self.factor.pivots.len() + self.dependents.len()
    }
}

#[inline]
fn sd_in(heap: &Heap, sd: Value) -> Option<f64> {
    heap.number(sd).filter(|sd| (LEAST_SD..GREATEST_SD).contains(sd))
}

impl Beliefs {
    /// A finite number or a Gaussian one, as a form.
    #[inline]
    fn form(&self, heap: &Heap, number: Value) -> Option<Form> {
        match self.unknown(number) {
            None => heap.number(number).filter(|number| number.is_finite()).map(Form::of),
            Some(Unknown::Gaussian(form)) => Some(form),
            Some(Unknown::Conjugate(_)) => None,
        }
    }

    /// The forms of a vector of `count` such numbers.
    #[inline]
    pub(super) fn forms(&self, heap: &Heap, vector: Value, count: usize, forms: &mut Forms) -> Option<()> {
        (vector.is_sequential() && heap.length(vector) == Some(count)).then_some(())?;
        let mut add = |item: Value| self.form(heap, item).map(|form| forms.push(form));
        match heap.flat_items(vector) {
            Some(items) => items.iter().copied().try_for_each(add),
            None => heap.walk(vector).try_for_each(&mut add),
        }
    }

    /// The noise of a family of vectors whose second argument is `matrix`, if its constructor takes that.
    #[inline]
    fn noise(&mut self, heap: &mut Heap, family: &dyn Family, spread: Spread, matrix: Value) -> Option<Arc<Noise>> {
        let constant = matrix.is_constant().then(|| matrix.identity());
        let is_same = |noise: &&Arc<Noise>| constant.is_some() && noise.constant == constant && noise.spread == spread;
        self.noises.iter().find(is_same).cloned().or_else(|| self.factorise(heap, family, spread, matrix))
    }

    fn factorise(&mut self, heap: &mut Heap, family: &dyn Family, spread: Spread, matrix: Value) -> Option<Arc<Noise>> {
        let mut array = Array::default();
        array.read(heap, matrix)?;
        let [size, width] = array.shape[..] else { return None };
        let is_plain = |entry: &Value| entry.is_number() && entry.is_constant();
        let entries: Vec<Identity> = array.entries.iter().copied().filter(is_plain).map(Value::identity).collect();
        (size <= self.terms.most_gaussians && size == width && entries.len() == size * size).then_some(())?;
        if let Some(known) = self.noises.iter().find(|noise| noise.spread == spread && noise.entries == entries) {
            return Some(known.clone());
        }
        let origin = vector_value(heap, &vec![0.0; size]);
        let centred = (DECLARATIONS[family.number()].build)(heap, &[origin, matrix]).ok()?;
        let given = read_matrix(heap, matrix).ok()?;
        let covariance = if spread == Spread::Factor { &given * given.transpose() } else { given };
        let is_in_range = |variance: &f64| *variance == 0.0 || (LEAST_SD..GREATEST_SD).contains(&variance.sqrt());
        covariance.diagonal().iter().all(is_in_range).then_some(())?;
        let factor = dist::semidefinite_factor(&covariance)?;
        let log_pivot = |(place, &pivot): (usize, &usize)| ln(factor.row(pivot)[place]) + LN_ROOT_TAU;
        let log_area = dist::family_of(centred).log_density(heap, centred, origin).ok()?
            + factor.pivots.iter().enumerate().map(log_pivot).sum::<f64>();
        self.record.work += (size * size * size) as u64;
        let constant = matrix.is_constant().then(|| matrix.identity());
        let noise = Arc::new(Noise { spread, entries, constant, dependents: factor.dependents(), factor, log_area });
        self.noises.truncate(MOST_REMEMBERED - 1);
        self.noises.insert(0, noise.clone());
        Some(noise)
    }

    /// Checks that the constructor takes `arguments`, whatever the symbolic numbers in the first are.
    #[inline]
    pub(super) fn check_gaussian(
        &mut self,
        heap: &mut Heap,
        family: &dyn Family,
        spread: Spread,
        arguments: &[Value],
    ) -> Option<()> {
        match spread {
            Spread::Absent => Some(()),
            Spread::Sd => self.form(heap, arguments[0]).and(sd_in(heap, arguments[1])).map(drop),
            Spread::Covariance | Spread::Factor => {
                let size = self.noise(heap, family, spread, arguments[1])?.size();
                let mut forms = Forms::new();
                self.forms(heap, arguments[0], size, &mut forms)?;
                forms.iter().any(|form| !form.is_constant()).then_some(())
            }
        }
    }

    #[inline]
    pub(super) fn delay_gaussian(&mut self, heap: &mut Heap, dist: Value, spread: Spread) -> Option<Value> {
        let centre = heap.cells(dist)[1];
        let drawn = match spread {
            Spread::Absent => return Some(centre),
            Spread::Sd => {
                let (centre, sd) = (self.form(heap, centre)?, sd_in(heap, heap.cells(dist)[2])?);
                let source = self.gaussian.loadings.add_sources(1);
                let form = self.gaussian.add_variable(centre, source, &[sd]);
                self.name(Unknown::Gaussian(form))
            }
            Spread::Covariance | Spread::Factor => {
                let noise = self.noise(heap, dist::family_of(dist), spread, heap.cells(dist)[2])?;
                let mut centres = Forms::new();
                self.forms(heap, centre, noise.size(), &mut centres)?;
                let source = self.gaussian.loadings.add_sources(noise.factor.pivots.len());
                let mut items = Items::new();
                for (index, &centre) in centres.iter().enumerate() {
                    let centre = self.unless_determined(centre);
                    let form = self.gaussian.add_variable(centre, source, noise.factor.row(index));
                    items.push(match form.size {
                        0.0 => Value::float(self.gaussian.mean(form)),
                        _ => self.name(Unknown::Gaussian(form)),
                    });
                }
                heap.vector(&items)
            }
        };
        self.record.families[Conjugate::Normal as usize] = true;
        Some(drawn)
    }

    /// `form`, or its value if it is determined.
    #[inline]
    fn unless_determined(&self, form: Form) -> Form {
        let is_determined = self.ledger.may_be_determined && self.gaussian.is_determined(form);
        if is_determined { Form::of(self.gaussian.mean(form)) } else { form }
    }

    #[inline]
    pub(super) fn observe_gaussian(
        &mut self,
        heap: &mut Heap,
        dist: Value,
        spread: Spread,
        value: Value,
    ) -> Option<f64> {
        let (centre, kept) = (heap.cells(dist)[1], self.gaussian.factors.len());
        let log_density = match spread {
            Spread::Sd => {
                let (centre, value) = (self.form(heap, centre)?, self.form(heap, value)?);
                let (gap, sd) = (self.gap(centre, value), sd_in(heap, heap.cells(dist)[2])?);
                self.condition(gap, sd)
            }
            Spread::Absent => {
                let (mut centres, mut values) = (Array::default(), Array::default());
                centres.read(heap, centre)?;
                values.read(heap, value).filter(|()| centres.shape == values.shape)?;
                let pair = |(&centre, &value): (&Value, &Value)| self.form(heap, centre).zip(self.form(heap, value));
                let pairs: Vec<_> = centres.entries.iter().zip(&values.entries).map(pair).collect::<Option<_>>()?;
                let pin = |(centre, value): (Form, Form)| {
                    let gap = self.gap(centre, value);
                    self.pin(gap, value.constant.abs())
                };
                pairs.into_iter().map(pin).sum()
            }
            Spread::Covariance | Spread::Factor => {
                let noise = self.noise(heap, dist::family_of(dist), spread, heap.cells(dist)[2])?;
                let (mut centres, mut values) = (Forms::new(), Forms::new());
                self.forms(heap, centre, noise.size(), &mut centres)?;
                self.forms(heap, value, noise.size(), &mut values)?;
                self.observe_vector(&noise, &centres, &values)
            }
        };
        self.gaussian.factors.truncate(kept);
        Some(log_density)
    }

    #[inline]
    fn gap(&mut self, centre: Form, value: Form) -> Form {
        if value.is_constant() {
            return centre.less(value.constant);
        }
        self.gaussian.combine(centre.constant - value.constant, &[(1.0, centre), (-1.0, value)])
    }

    /// Takes the coordinates in one by one, each less the part of its noise that those before it share.
    fn observe_vector(&mut self, noise: &Noise, centres: &[Form], values: &[Form]) -> f64 {
        let (pins, mut log_density) = (self.ledger.pins, 0.0);
        // Each pivot's own part of the gap, with the sd of its noise.
        let mut parts = SmallVec::<[(Form, f64); 8]>::new();
        let mut terms = SmallVec::<[(f64, Form); 8]>::new();
        for (place, &index) in noise.factor.pivots.iter().chain(&noise.dependents).enumerate() {
            let row = noise.factor.row(index);
            terms.clear();
            terms.extend([(1.0, centres[index]), (-1.0, values[index])]);
            terms.extend(parts.iter().zip(row).map(|(&(part, sd), loading)| (-loading / sd, part)));
            let constant = terms.iter().map(|(factor, form)| factor * form.constant).sum();
            let own = self.gaussian.combine(constant, &terms);
            log_density += match row.get(place) {
                Some(&sd) => {
                    parts.push((own, sd));
                    self.condition(own, sd)
                }
                None => self.pin(own, terms.iter().map(|(factor, form)| (factor * form.constant).abs()).sum()),
            };
        }
        // A density within the noise's support is by length or area there.
        let is_within_support = !noise.dependents.is_empty() && pins == self.ledger.pins;
        if is_within_support { log_density + noise.log_area } else { log_density }
    }

    /// Takes in that `gap`, a difference of numbers of about this `size`, is exactly zero.
    fn pin(&mut self, gap: Form, size: f64) -> f64 {
        if self.gaussian.is_determined(gap) {
            let holds = self.gaussian.mean(gap).abs() <= ROUNDING * (size + gap.size);
            return if holds { 0.0 } else { f64::NEG_INFINITY };
        }
        self.ledger.pins += 1;
        self.ledger.may_be_determined = true;
        self.condition(gap, 0.0)
    }
}
