//! The steps of a tape that work one double at a time, as a recurrence must.

use crate::dist::{ScalarFamily, Variable};
use crate::math::{Column, Primitive};

/// `to` is the slot that it writes, and the other small numbers are those that it reads.
pub enum Lone {
    Constant {
        to: u32,
        value: f64,
    },
    /// The first term of a sum.
    Linear {
        to: u32,
        offset: f64,
        coefficient: f64,
        a: u32,
    },
    Product {
        to: u32,
        offset: f64,
        coefficient: f64,
        a: u32,
        b: u32,
    },
    /// A further term of the sum in the step before.
    AddLinear {
        to: u32,
        coefficient: f64,
        a: u32,
    },
    AddProduct {
        to: u32,
        coefficient: f64,
        a: u32,
        b: u32,
    },
    Primitive {
        to: u32,
        primitive: &'static Primitive,
        x: u32,
        y: u32,
        is_active: bool,
    },
    Select {
        to: u32,
        test: u32,
        consequent: u32,
        alternative: u32,
    },
    /// `operands` has the point and then the parameters. A bit of `active` is set for each that has a derivative.
    Density {
        to: u32,
        family: &'static dyn ScalarFamily,
        operands: [u32; 4],
        active: u8,
    },
}

/// Says whether every step has succeeded.
pub fn forward(steps: &[Lone], values: &mut [f64]) -> bool {
    let (mut last, mut is_sound) = (0.0, true);
    for step in steps {
        let read = |slot: u32| values[slot as usize];
        let (to, value) = match *step {
            Lone::Constant { to, value } => (to, value),
            Lone::Linear { to, offset, coefficient, a } => (to, offset + coefficient * read(a)),
            Lone::Product { to, offset, coefficient, a, b } => (to, offset + coefficient * read(a) * read(b)),
            Lone::AddLinear { to, coefficient, a } => (to, last + coefficient * read(a)),
            Lone::AddProduct { to, coefficient, a, b } => (to, last + coefficient * read(a) * read(b)),
            Lone::Primitive { to, primitive, x, y, .. } => (to, (primitive.value)(read(x), read(y))),
            Lone::Select { to, test, consequent, alternative } => {
                (to, read(if read(test) != 0.0 { consequent } else { alternative }))
            }
            Lone::Density { to, family, operands, .. } => {
                let [x, parameters @ ..] = operands.map(read);
                let log_density =
                    if family.accepts(&parameters) { family.log_density(&parameters, x) } else { f64::NAN };
                is_sound &= !log_density.is_nan();
                (to, log_density)
            }
        };
        values[to as usize] = value;
        last = value;
    }
    is_sound
}

/// An arm that is not taken may have no derivative, so an adjoint of zero is never multiplied by one.
pub fn backward(steps: &[Lone], values: &[f64], adjoints: &mut [f64]) {
    let adjoints = &mut adjoints[..values.len()];
    let read = |slot: u32| values[slot as usize];
    for step in steps.iter().rev() {
        match *step {
            Lone::Constant { .. } => {}
            Lone::Linear { to, coefficient, a, .. } | Lone::AddLinear { to, coefficient, a } => {
                adjoints[a as usize] += coefficient * adjoints[to as usize];
            }
            Lone::Product { to, coefficient, a, b, .. } | Lone::AddProduct { to, coefficient, a, b } => {
                let adjoint = adjoints[to as usize];
                if adjoint != 0.0 {
                    adjoints[a as usize] += adjoint * (coefficient * read(b));
                    adjoints[b as usize] += adjoint * (coefficient * read(a));
                }
            }
            Lone::Primitive { to, primitive, x, y, is_active } => {
                let adjoint = adjoints[to as usize];
                if is_active && adjoint != 0.0 {
                    let [by_x, by_y] = (primitive.derivative)(read(x), read(y), read(to));
                    adjoints[x as usize] += adjoint * by_x;
                    if primitive.arity == 2 {
                        adjoints[y as usize] += adjoint * by_y;
                    }
                }
            }
            Lone::Select { to, test, consequent, alternative } => {
                adjoints[if read(test) != 0.0 { consequent } else { alternative } as usize] += adjoints[to as usize];
            }
            Lone::Density { to, family, operands, active } => {
                let adjoint = adjoints[to as usize];
                let [x, parameters @ ..] = operands.map(|slot| Column::Same(read(slot)));
                for index in (0..operands.len()).filter(|index| active & 1 << index != 0 && adjoint != 0.0) {
                    let mut partial = [0.0];
                    family.partial_each(&parameters, x, variable(index), &mut partial);
                    adjoints[operands[index] as usize] += adjoint * partial[0];
                }
            }
        }
    }
}

/// What the operand of a density with this index is.
pub fn variable(index: usize) -> Variable {
    index.checked_sub(1).map_or(Variable::Point, Variable::Parameter)
}
