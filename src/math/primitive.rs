//! Functions of one or two doubles, each with its column form and its derivative.

use super::Column;

/// A function of one argument ignores the second.
pub struct Primitive {
    pub arity: usize,
    pub value: fn(f64, f64) -> f64,
    /// Fills its second argument with the function of each row of its first. It may differ from `value` in the last bits.
    pub columns: fn(&[Column], &mut [f64]),
    /// The partial derivatives, given the arguments and the result.
    pub derivative: fn(f64, f64, f64) -> [f64; 2],
}

/// Makes a [`Primitive`]. `columns` is a formula that vectorises, where that of the value does not.
macro_rules! primitive {
    (
        ($($argument:ident),+) -> $result:pat_param = $value:expr,
        derivative: [$($partial:expr),+] $(, columns: $columns:expr)?
    ) => {
        $crate::math::Primitive {
            arity: [$(stringify!($argument)),+].len(),
            value: |first, second| {
                let [$($argument,)+ ..] = [first, second];
                $value
            },
            columns: |columns, results| {
                if let &[$($argument),+] = columns {
                    $crate::math::fill_rows(
                        [$($argument),+],
                        results,
                        #[inline(always)]
                        |[$($argument),+]| $crate::math::primitive!(@first $($columns,)? $value),
                    );
                }
            },
            derivative: |first, second, $result| {
                #[allow(unused_variables)]
                let [$($argument,)+ ..] = [first, second];
                let partials = [$($partial,)+ 0.0];
                [partials[0], partials[1]]
            },
        }
    };
    (@first $first:expr $(, $_others:expr)?) => { $first };
}
pub(crate) use primitive;
