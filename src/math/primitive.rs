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
    /// Fills its last argument with the partial by the argument with this index, from columns of what `derivative` takes.
    pub partials: fn([Column; 3], usize, &mut [f64]),
}

/// Makes a [`Primitive`]. `columns` is a formula that vectorises, where that of the value does not.
macro_rules! primitive {
    (
        ($($argument:ident),+) -> $result:pat_param = $value:expr,
        derivative: [$($partial:expr),+] $(, columns: $columns:expr)?
    ) => {{
        const ARITY: usize = [$(stringify!($argument)),+].len();
        /// Works out only the partial with the index `BY`.
        #[inline(always)]
        #[allow(unused_variables, unused_assignments)]
        fn partial<const BY: usize>(first: f64, second: f64, $result: f64) -> f64 {
            let [$($argument,)+ ..] = [first, second];
            let mut index = 0;
            $(
                if index == BY {
                    return $partial;
                }
                index += 1;
            )+
            0.0
        }
        $crate::math::Primitive {
            arity: ARITY,
            #[allow(unused_variables)]
            value: |first, second| {
                let [$($argument,)+ ..] = [first, second];
                $value
            },
            #[allow(unused_variables)]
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
            derivative: |x, y, z| [partial::<0>(x, y, z), partial::<1>(x, y, z)],
            partials: |columns, by, partials| {
                if by == 0 {
                    $crate::math::fill_rows(columns, partials, #[inline(always)] |[x, y, z]| partial::<0>(x, y, z));
                } else if const { ARITY == 2 } {
                    $crate::math::fill_rows(columns, partials, #[inline(always)] |[x, y, z]| partial::<1>(x, y, z));
                }
            },
        }
    }};
    (@first $first:expr $(, $_others:expr)?) => { $first };
}
pub(crate) use primitive;
