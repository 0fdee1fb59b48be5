//! Families whose parameters and values are single numbers. Each is written once, as functions of doubles, and both
//! [`Family`] and [`ScalarFamily`] follow from that.

use std::cell::Cell;

use super::conjugacy::{Likelihood, Prior};
use super::declare::{Declared, number_in};
use super::domain::{Domain, is_whole};
use super::family::{UNDERFLOW, scored_number};
use super::{Column, Family, Outcome, ScalarFamily, Support, TailForm, Variable};
use crate::fault::{Fault, Result};
use crate::math::tails::Tails;
use crate::math::{self, Elementary, Polynomial, Standard};
use crate::random::Rng;
use crate::value::{Heap, Value};

/// The constructor's arguments in order, and then zeros.
pub type Parameters = [f64; 3];

/// The index by which [`Scalar::constant_reads`] names the point, after the parameters.
pub const POINT: usize = 3;

/// What the values of a family are.
#[derive(Clone, Copy, PartialEq)]
pub enum Values {
    Reals,
    Integers,
    /// 0 and 1. Anything else is outside the support, and a fault only to observe.
    Bits,
    /// False and true, as 0 and 1. Anything else is outside the support, and a fault only to observe.
    Booleans,
}

/// What follows from the head of an entry in [`scalar_families`].
pub trait Signature: Declared + Sized {
    const FAMILY: Self;
    const PARAMETERS: &[(&str, Domain)];
    const VALUES: Values;
}

/// The log density is [`Scalar::log_constant`] plus [`Scalar::log_rest`], so that the first is worked out once for a
/// whole cohort whenever the rows share what it reads.
pub trait Scalar: Signature {
    /// As [`Family::stands_for_flat`].
    fn is_stand_in() -> bool {
        false
    }

    /// As [`Family::has_location_and_scale`].
    fn is_location_scale() -> bool {
        false
    }

    /// As [`Family::prior`].
    fn prior(_: Parameters) -> Option<Prior> {
        None
    }

    /// As [`Family::likelihood`].
    fn likelihood() -> Option<Likelihood> {
        None
    }

    /// Checks the parameters together, if each is right alone. The error says what they need, as in "min below max".
    fn validate(_: Parameters) -> Result<(), &'static str> {
        Ok(())
    }

    /// The least and the greatest value.
    fn range(parameters: Parameters) -> (f64, f64);

    /// For an endless range of integers, bounds on those whose probability a double can hold.
    fn likely(parameters: Parameters) -> (f64, f64) {
        Self::range(parameters)
    }

    /// The mean, or NaN if there is none.
    fn expectation(parameters: Parameters) -> f64;

    /// For reals, the variance, or NaN if there is none. That of a count comes from its outcomes.
    fn variance(_: Parameters) -> f64 {
        f64::NAN
    }

    /// For reals, the least point of greatest density.
    fn mode(_: Parameters) -> f64 {
        f64::NAN
    }

    /// A draw, or the noise from which [`Scalar::place`] makes one.
    fn sample(parameters: Parameters, rng: &mut Rng) -> f64;

    /// The part of a draw that needs no generator, and so vectorises.
    #[inline(always)]
    fn place<M: Elementary>(_: Parameters, noise: f64) -> f64 {
        noise
    }

    /// The indices of the parameters that [`Scalar::log_constant`] reads, and [`POINT`] if it reads that.
    fn constant_reads() -> &'static [usize] {
        &[]
    }

    /// It must be finite in the support.
    #[inline(always)]
    fn log_constant<M: Elementary>(_: Parameters, _x: f64) -> f64 {
        0.0
    }

    /// What it gives outside the support is ignored.
    fn log_rest<M: Elementary>(parameters: Parameters, x: f64) -> f64;

    /// A partial derivative of the log density at an `x` in the support. It is NaN by a variable that is not continuous.
    fn partial<M: Elementary>(parameters: Parameters, x: f64, by: Variable) -> f64;

    /// The logs of the distribution function and its complement. `x` is in the support, below its greatest value.
    fn log_cdf(parameters: Parameters, x: f64) -> Tails;

    fn form_of_tails() -> Option<TailForm> {
        None
    }
}

/// Declares a file's scalar families. The body of an entry implements [`Scalar`].
macro_rules! scalar_families {
    ($(
        $(#[$($attribute:tt)*])+
        $family:ident $name:literal ($($parameter:ident: $domain:ident),*) -> $values:ident { $($method:item)* }
    )*) => {
        $crate::dist::declare::families! { $($(#[$($attribute)*])+ $family $name ($($parameter),*))* }

        $(
            impl $crate::dist::scalar::Signature for $family {
                const FAMILY: $family = $family;
                const PARAMETERS: &[(&str, $crate::dist::domain::Domain)] =
                    &[$((stringify!($parameter), $crate::dist::domain::Domain::$domain)),*];
                const VALUES: $crate::dist::scalar::Values = $crate::dist::scalar::Values::$values;
            }

            impl $crate::dist::scalar::Scalar for $family {
                $(#[inline(always)] $method)*
            }
        )*
    };
}
pub(super) use scalar_families;

#[inline(always)]
fn gather<S: Scalar, T: Copy>(given: &[T], absent: T) -> [T; 3] {
    let nth = |index: usize| if index < S::PARAMETERS.len() { given[index] } else { absent };
    [nth(0), nth(1), nth(2)]
}

#[inline(always)]
fn parameters_of<S: Scalar>(heap: &Heap, dist: Value) -> Parameters {
    gather::<S, _>(&heap.cells(dist)[1..], Value::float(0.0)).map(number_in)
}

#[inline(always)]
fn valid<S: Scalar>(parameters: Parameters) -> bool {
    let [first, second, third] = const {
        let mut domains = [Domain::Finite; 3];
        let mut index = 0;
        while index < S::PARAMETERS.len() {
            domains[index] = S::PARAMETERS[index].1;
            index += 1;
        }
        domains
    };
    first.holds(parameters[0])
        & second.holds(parameters[1])
        & third.holds(parameters[2])
        & S::validate(parameters).is_ok()
}

#[inline(always)]
fn draw<S: Scalar>(parameters: Parameters, rng: &mut Rng) -> f64 {
    S::place::<Standard>(parameters, S::sample(parameters, rng))
}

#[inline(always)]
fn log_density_given<S: Scalar, M: Elementary>(parameters: Parameters, x: f64, log_constant: f64) -> f64 {
    let (least, greatest) = S::range(parameters);
    let of_kind = match S::VALUES {
        Values::Reals => x.abs() < f64::INFINITY,
        Values::Integers => is_whole(x),
        Values::Bits | Values::Booleans => (x == 0.0) | (x == 1.0),
    };
    let inside = log_constant + S::log_rest::<M>(parameters, x);
    let outside = if x.is_nan() { x } else { f64::NEG_INFINITY };
    if of_kind & (x >= least) & (x <= greatest) { inside } else { outside }
}

#[inline(always)]
fn log_density<S: Scalar, M: Elementary>(parameters: Parameters, x: f64) -> f64 {
    log_density_given::<S, M>(parameters, x, S::log_constant::<M>(parameters, x))
}

/// [`Scalar::log_constant`]. The runs of a population mostly score one after another with the same scale or shape.
#[inline(always)]
fn recalled_log_constant<S: Scalar>(parameters: Parameters, x: f64) -> f64 {
    thread_local! {
        /// The number of the family and the bits of what its constant read, and that constant.
        static LAST: Cell<([u64; 4], f64)> = const { Cell::new(([u64::MAX; 4], 0.0)) };
    }
    let reads = S::constant_reads();
    if reads.is_empty() || reads.contains(&POINT) {
        return S::log_constant::<Standard>(parameters, x);
    }
    let read = |index: usize| if reads.contains(&index) { parameters[index].to_bits() } else { 0 };
    let (key, (known, last)) = ([S::FAMILY.number() as u64, read(0), read(1), read(2)], LAST.get());
    if key.iter().zip(known).all(|(&own, known)| own == known) {
        return last;
    }
    let log_constant = S::log_constant::<Standard>(parameters, x);
    LAST.set((key, log_constant));
    log_constant
}

#[cold]
fn mismatch(heap: &Heap, lacking: &str, arguments: &[Value]) -> Fault {
    let shown: Vec<_> = arguments.iter().map(|&argument| heap.describe(argument)).collect();
    Fault::needs(format!("{lacking}, but got {}", shown.join(" and ")))
}

/// A whole number as an integer, unless it is too large for one.
#[inline(always)]
pub fn whole_value(x: f64) -> Value {
    if x.abs() < i64::MAX as f64 { Value::int(x as i64) } else { Value::float(x) }
}

impl<S: Scalar> Family for S {
    #[inline]
    fn build(heap: &mut Heap, arguments: &[Value]) -> Result<Value> {
        let mut parameters = [0.0; 3];
        for (index, &(name, domain)) in S::PARAMETERS.iter().enumerate() {
            parameters[index] = domain.read(heap, arguments[index], name).map_err(|fault| fault.argument(index))?;
        }
        match S::validate(parameters) {
            Err(lacking) => Err(mismatch(heap, lacking, arguments)),
            Ok(()) => Ok(S::FAMILY.assemble(heap, &parameters.map(Value::float)[..S::PARAMETERS.len()])),
        }
    }

    fn parameter(&self, heap: &mut Heap, dist: Value, name: &str) -> Option<Value> {
        let index = S::PARAMETERS.iter().position(|parameter| parameter.0 == name)?;
        let cell = heap.cells(dist)[1 + index];
        let whole = cell.as_float().filter(|_| matches!(S::PARAMETERS[index].1, Domain::Integer | Domain::Count));
        Some(whole.map_or(cell, whole_value))
    }

    fn draw(&self, heap: &mut Heap, dist: Value, rng: &mut Rng) -> Value {
        self.decode(draw::<S>(parameters_of::<S>(heap, dist), rng))
    }

    fn log_density(&self, heap: &mut Heap, dist: Value, value: Value) -> Result<f64> {
        let x = match S::VALUES {
            Values::Booleans => self.encode(value).unwrap_or(-1.0),
            Values::Bits if !value.is_number() => -1.0,
            _ => scored_number(self, heap, value)?,
        };
        let parameters = parameters_of::<S>(heap, dist);
        Ok(log_density_given::<S, Standard>(parameters, x, recalled_log_constant::<S>(parameters, x)))
    }

    #[inline]
    fn could_observe(&self, value: Value) -> bool {
        match S::VALUES {
            // A failed test may be nil, and `(observe (flip 1) test)` is Anglican's way to condition on one.
            Values::Booleans => value.as_bool().is_some() || value.is_nil(),
            _ => value.is_number(),
        }
    }

    fn prior(&self, heap: &Heap, dist: Value) -> Option<Prior> {
        <S as Scalar>::prior(parameters_of::<S>(heap, dist))
    }

    fn likelihood(&self) -> Option<Likelihood> {
        <S as Scalar>::likelihood()
    }

    fn stands_for_flat(&self) -> bool {
        S::is_stand_in()
    }

    fn has_location_and_scale(&self) -> bool {
        S::is_location_scale()
    }

    fn partials(&self, heap: &mut Heap, dist: Value, value: Value, by: Variable) -> Option<Value> {
        unless_nan(S::partial::<Standard>(parameters_of::<S>(heap, dist), self.encode(value)?, by))
    }

    fn support(&self, heap: &Heap, dist: Value) -> Support {
        let parameters = parameters_of::<S>(heap, dist);
        let count = |(least, greatest): (f64, f64)| ((greatest - least) as u64).saturating_add(1);
        match S::range(parameters) {
            (least, greatest) if S::VALUES == Values::Reals => Support::Interval(least, greatest),
            (_, f64::INFINITY) => Support::Countable(count(S::likely(parameters))),
            range => Support::Finite(count(range)),
        }
    }

    fn outcomes(&self, heap: &mut Heap, dist: Value, outcomes: &mut Vec<Outcome>) {
        if S::VALUES == Values::Reals {
            return;
        }
        let parameters = parameters_of::<S>(heap, dist);
        let endless = S::range(parameters).1 == f64::INFINITY;
        let ((least, greatest), floor) =
            if endless { (S::likely(parameters), UNDERFLOW) } else { (S::range(parameters), f64::NEG_INFINITY) };
        for x in (0..=(greatest - least) as u64).map(|step| least + step as f64) {
            let log_probability = log_density::<S, Standard>(parameters, x);
            if log_probability > floor {
                outcomes.push(Outcome { value: self.decode(x), log_probability });
            } else if endless && x > S::expectation(parameters) {
                break;
            }
        }
    }

    fn mean(&self, heap: &mut Heap, dist: Value) -> Option<Value> {
        unless_nan(S::expectation(parameters_of::<S>(heap, dist)))
    }

    fn variance(&self, heap: &mut Heap, dist: Value) -> Option<Value> {
        unless_nan(<S as Scalar>::variance(parameters_of::<S>(heap, dist)))
    }

    fn mode(&self, heap: &mut Heap, dist: Value) -> Option<Value> {
        unless_nan(<S as Scalar>::mode(parameters_of::<S>(heap, dist)))
    }

    fn scalar(&self) -> Option<&dyn ScalarFamily> {
        Some(self)
    }
}

fn unless_nan(number: f64) -> Option<Value> {
    (!number.is_nan()).then_some(Value::float(number))
}

impl<S: Scalar> ScalarFamily for S {
    #[inline]
    fn accepts(&self, parameters: &[f64]) -> bool {
        valid::<S>(gather::<S, _>(parameters, 0.0))
    }

    fn accepts_pair(&self, first: f64, second: f64) -> bool {
        valid::<S>(gather::<S, _>(&[first, second, 0.0], 0.0))
    }

    #[inline(always)]
    fn encode(&self, value: Value) -> Option<f64> {
        match S::VALUES {
            Values::Booleans => value.as_bool().map(f64::from),
            _ => value.as_float().or_else(|| value.as_ratio().map(|(above, below)| above as f64 / below as f64)),
        }
    }

    #[inline(always)]
    fn decode(&self, x: f64) -> Value {
        match S::VALUES {
            Values::Reals => Value::float(x),
            Values::Integers | Values::Bits => whole_value(x),
            Values::Booleans => Value::bool(x != 0.0),
        }
    }

    fn draw(&self, parameters: &[f64], rng: &mut Rng) -> f64 {
        draw::<S>(gather::<S, _>(parameters, 0.0), rng)
    }

    #[inline]
    fn log_density(&self, parameters: &[f64], x: f64) -> f64 {
        log_density::<S, Standard>(gather::<S, _>(parameters, 0.0), x)
    }

    fn bounds(&self, parameters: &[f64]) -> (f64, f64) {
        S::range(gather::<S, _>(parameters, 0.0))
    }

    fn tails(&self, parameters: &[f64], x: f64) -> Tails {
        let x = if S::VALUES == Values::Reals { x } else { x.floor() };
        match self.bounds(parameters) {
            (least, _) if x < least || x == least && S::VALUES == Values::Reals => Tails::ALL_ABOVE,
            (_, greatest) if x >= greatest => Tails::ALL_BELOW,
            _ => S::log_cdf(gather::<S, _>(parameters, 0.0), x),
        }
    }

    fn tail_form(&self) -> Option<TailForm> {
        S::form_of_tails()
    }

    fn accepts_each(&self, parameters: &[Column], rows: usize) -> bool {
        let [first, second, third] = gather::<S, _>(parameters, Column::Same(0.0));
        S::PARAMETERS.iter().zip(parameters).all(|(parameter, &column)| parameter.1.holds_each(column, rows))
            && (0..rows).all(|row| S::validate([first.at(row), second.at(row), third.at(row)]).is_ok())
    }

    fn draw_each(&self, parameters: &[Column], rng: &mut Rng, draws: &mut [f64]) {
        let columns @ [first, second, third] = gather::<S, _>(parameters, Column::Same(0.0));
        // A copy can stay in the processor's registers.
        let mut own = rng.clone();
        for (row, draw) in draws.iter_mut().enumerate() {
            *draw = S::sample([first.at(row), second.at(row), third.at(row)], &mut own);
        }
        *rng = own;
        math::update_rows(
            columns,
            draws,
            #[inline(always)]
            |noise, parameters| S::place::<Polynomial>(parameters, noise),
        );
    }

    fn partial_each(&self, parameters: &[Column], x: Column, by: Variable, partials: &mut [f64]) {
        let [first, second, third] = gather::<S, _>(parameters, Column::Same(0.0));
        if let [partial] = partials {
            *partial = S::partial::<Standard>([first.at(0), second.at(0), third.at(0)], x.at(0), by);
            return;
        }
        math::fill_rows(
            [first, second, third, x],
            partials,
            #[inline(always)]
            move |[parameters @ .., x]| S::partial::<Polynomial>(parameters, x, by),
        );
    }

    fn score_each(&self, parameters: &[Column], x: Column, log_densities: &mut [f64]) {
        let [first, second, third] = gather::<S, _>(parameters, Column::Same(0.0));
        let columns = [first, second, third, x];
        if S::constant_reads().iter().all(|&index| columns[index].shared().is_some()) {
            let [shared @ .., x] = columns.map(|column| column.shared().unwrap_or_default());
            let log_constant = S::log_constant::<Standard>(shared, x);
            math::fill_rows(
                columns,
                log_densities,
                #[inline(always)]
                |[parameters @ .., x]| log_density_given::<S, Polynomial>(parameters, x, log_constant),
            );
        } else if S::constant_reads().contains(&POINT) {
            // A count's constant is a call, which would keep the rest from being vectorised with it.
            math::fill_rows(columns, log_densities, |[parameters @ .., x]| S::log_constant::<Standard>(parameters, x));
            math::update_rows(
                columns,
                log_densities,
                #[inline(always)]
                |log_constant, [parameters @ .., x]| log_density_given::<S, Polynomial>(parameters, x, log_constant),
            );
        } else {
            math::fill_rows(
                columns,
                log_densities,
                #[inline(always)]
                |[parameters @ .., x]| log_density::<S, Polynomial>(parameters, x),
            );
        }
    }
}
