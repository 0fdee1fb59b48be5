//! A Gaussian influence diagram (Shachter and Kenley 1989), whose numbers are the doubles of a function in the making.
//!
//! Each variable is normal about an affine form of earlier ones. Its one operation is to reverse an arc, which takes in
//! evidence and sums a variable out alike. So it is a Kalman filter in which variances are only added and multiplied, and
//! what it leaves of each variable is what backward sampling needs (Carter and Kohn 1994).

use smallvec::SmallVec;

use super::builder::{Builder, Input, Real};
use crate::math::special::LN_ROOT_TAU;
use crate::math::{Elementary, Polynomial, Primitive, ln, primitive};

/// A child with no variance at all says nothing of its parent, which then gains nothing from it and keeps all that it had.
static GAIN: Primitive = primitive!(
    (covariance, total) -> gain = if total == 0.0 { 0.0 } else { covariance / total },
    derivative: [1.0 / total, -gain / total]
);
static KEPT: Primitive = primitive!(
    (noise, total) -> share = if total == 0.0 { 1.0 } else { noise / total },
    derivative: [1.0 / total, -share / total]
);
static LOG_NORMAL: Primitive = primitive!(
    (gap, variance) -> _ = -0.5 * (gap * gap / variance + ln(variance)) - LN_ROOT_TAU,
    derivative: [-gap / variance, 0.5 * (gap * gap / variance - 1.0) / variance],
    columns: -0.5 * (gap * gap / variance + Polynomial::ln(variance)) - LN_ROOT_TAU
);
static SD: Primitive = primitive!((variance) -> sd = variance.sqrt(), derivative: [0.5 / sd]);

/// An offset plus multiples of some variables, which are in order.
#[derive(Clone)]
pub struct Form {
    offset: Real,
    terms: SmallVec<[(u32, Real); 2]>,
}

/// A form times a number and a double.
pub type Multiple<'f> = (f64, Real, &'f Form);

#[derive(Clone)]
struct Conditional {
    mean: Form,
    variance: Real,
}

struct Variable {
    given: Conditional,
    /// Each variable whose mean has had it, in any order and perhaps more than once.
    children: Vec<u32>,
    /// How many forms that are yet to be used have it. At none, it is summed out.
    holders: u32,
}

#[derive(Default)]
pub struct Diagram {
    variables: Vec<Variable>,
    /// Those that have been summed out, in that order. Each depends only on those that went after it.
    retired: Vec<u32>,
}

impl Form {
    pub fn of(offset: Real) -> Form {
        Form { offset, terms: SmallVec::new() }
    }

    pub fn of_variable(variable: u32) -> Form {
        Form { offset: Real::ZERO, terms: [(variable, Real::ONE)].into_iter().collect() }
    }

    pub fn variables(&self) -> impl ExactSizeIterator<Item = u32> {
        self.terms.iter().map(|term| term.0)
    }

    pub fn sum(builder: &mut Builder, multiples: &[Multiple]) -> Form {
        let offset = total(builder, multiples.iter().map(|&(number, factor, form)| (number, factor, form.offset)));
        let mut products = Vec::new();
        for &(number, factor, form) in multiples {
            products.extend(form.terms.iter().map(|&(variable, slope)| (variable, (number, factor, slope))));
        }
        products.sort_by_key(|product| product.0);
        let term = |alike: &[(u32, _)]| (alike[0].0, total(builder, alike.iter().map(|product| product.1)));
        let terms = products.chunk_by(|a, b| a.0 == b.0).map(term);
        Form { offset, terms: terms.filter(|term| term.1 != Real::ZERO).collect() }
    }

    /// Takes `variable` out, and gives the multiple that it had.
    fn remove(&mut self, variable: u32) -> Option<Real> {
        let place = self.terms.binary_search_by_key(&variable, |term| term.0).ok()?;
        Some(self.terms.remove(place).1)
    }
}

/// As [`Builder::sum`], but it leaves zeros out and copies nothing, so a sparse model stays sparse.
fn total(builder: &mut Builder, products: impl IntoIterator<Item = (f64, Real, Real)>) -> Real {
    let is_zero = |real| builder.known(real) == Some(0.0);
    let products: SmallVec<[_; 4]> = products.into_iter().filter(|&(_, a, b)| !is_zero(a) && !is_zero(b)).collect();
    match products[..] {
        [(1.0, Real::ONE, only) | (1.0, only, Real::ONE)] => only,
        _ => builder.sum(products),
    }
}

/// Makes `parent` depend on `child`, whose value is `value`, in place of the other way round. The child's mean has had
/// `slope` times the parent, which has been taken out of it.
fn reverse(builder: &mut Builder, parent: &mut Conditional, child: &mut Conditional, slope: Real, value: &Form) {
    let covariance = total(builder, [(1.0, slope, parent.variance)]);
    let variance = total(builder, [(1.0, Real::ONE, child.variance), (1.0, slope, covariance)]);
    let gain = builder.apply(&GAIN, &[covariance, variance]);
    let kept = builder.apply(&KEPT, &[child.variance, variance]);
    let of_child = Form::sum(builder, &[(1.0, Real::ONE, &child.mean), (1.0, slope, &parent.mean)]);
    let of_parent = Form::sum(builder, &[(1.0, kept, &parent.mean), (1.0, gain, value), (-1.0, gain, &child.mean)]);
    *parent = Conditional { mean: of_parent, variance: total(builder, [(1.0, kept, parent.variance)]) };
    *child = Conditional { mean: of_child, variance };
}

impl Diagram {
    /// A new variable, which nothing holds yet.
    pub fn add(&mut self, mean: Form, variance: Real) -> u32 {
        let variable = self.variables.len() as u32;
        self.variables.push(Variable { given: Conditional { mean, variance }, children: Vec::new(), holders: 0 });
        self.tell_parents(variable);
        variable
    }

    fn tell_parents(&mut self, child: u32) {
        let (earlier, own) = self.variables.split_at_mut(child as usize);
        own[0].given.mean.variables().for_each(|parent| earlier[parent as usize].children.push(child));
    }

    pub fn hold(&mut self, form: &Form) {
        form.variables().for_each(|variable| self.variables[variable as usize].holders += 1);
    }

    /// Sums out each variable that only `form` has held.
    pub fn release(&mut self, builder: &mut Builder, form: &Form) {
        for variable in form.variables() {
            self.variables[variable as usize].holders -= 1;
            if self.variables[variable as usize].holders == 0 {
                self.retire(builder, variable);
            }
        }
    }

    /// A `form` that is held, as one variable if it alone holds enough to give that some noise. So a state that is written
    /// as the sum of its steps stays short.
    pub fn condensed(&mut self, builder: &mut Builder, form: Form) -> Form {
        let variables = form.variables().map(|variable| &self.variables[variable as usize]);
        let own: Vec<_> = variables.filter(|variable| variable.holders == 1).collect();
        let has_noise = own.len() > 1 || own.into_iter().any(|variable| variable.children.is_empty());
        if form.terms.len() < 2 || !has_noise {
            return form;
        }
        let whole = Form::of_variable(self.add(form.clone(), Real::ZERO));
        self.hold(&whole);
        self.release(builder, &form);
        whole
    }

    /// Takes in that `gap` plus noise of this `variance` has come out as zero, and gives the log density of that.
    pub fn observe(&mut self, builder: &mut Builder, gap: Form, variance: Real) -> Real {
        let mut reading = Conditional { mean: gap, variance };
        while let Some((parent, slope)) = reading.mean.terms.pop() {
            let given = &mut self.variables[parent as usize].given;
            reverse(builder, given, &mut reading, slope, &Form::of(Real::ZERO));
            self.tell_parents(parent);
        }
        builder.apply(&LOG_NORMAL, &[reading.mean.offset, reading.variance])
    }

    fn retire(&mut self, builder: &mut Builder, variable: u32) {
        let mut children = std::mem::take(&mut self.variables[variable as usize].children);
        children.retain(|&child| self.variables[child as usize].holders > 0);
        children.sort_unstable();
        children.dedup();
        let mut given = self.variables[variable as usize].given.clone();
        for child in children {
            let other = &mut self.variables[child as usize].given;
            if let Some(slope) = other.mean.remove(variable) {
                reverse(builder, &mut given, other, slope, &Form::of_variable(child));
                self.tell_parents(child);
            }
        }
        self.variables[variable as usize].given = given;
        self.retired.push(variable);
    }

    /// A joint draw of the variables given all the evidence, once every form has been released.
    pub fn draw(&self, builder: &mut Builder) -> Vec<Real> {
        let mut values = vec![Real::ZERO; self.variables.len()];
        for &variable in self.retired.iter().rev() {
            let Conditional { mean, variance } = &self.variables[variable as usize].given;
            let (sd, noise) = (builder.apply(&SD, &[*variance]), builder.input(Input::Noise));
            let terms = mean.terms.iter().map(|&(parent, slope)| (1.0, slope, values[parent as usize]));
            values[variable as usize] = builder.sum(terms.chain([(1.0, mean.offset, Real::ONE), (1.0, sd, noise)]));
        }
        values
    }
}
