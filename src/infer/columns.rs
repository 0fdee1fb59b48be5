//! The built-ins that are worth a vectorised loop, for lanes and for the tape's batches.

use crate::math::{Column, Elementary, Polynomial, fill_rows};

/// Fills its second argument with a built-in's result for each row of its first.
pub type ColumnFunction = fn(&[Column], &mut [f64]);

/// These say the same of every number, and of every distribution of one family.
pub const TESTS_OF_KIND: [&str; 9] =
    ["nil?", "some?", "number?", "reduced?", "sequential?", "vector?", "map?", "%record?", "%holds-lazy?"];

macro_rules! each {
    ([$($number:ident),*] => $result:expr) => {
        |columns, results| {
            if let &[$($number),*] = columns {
                fill_rows([$($number),*], results, #[inline(always)] |[$($number),*]| $result);
            }
        }
    };
}

/// What the built-in called `name` does to `count` arguments, of which one at least is a double.
pub fn column_function(name: &str, count: usize) -> Option<ColumnFunction> {
    Some(match (name, count) {
        ("+", 2) => each!([a, b] => a + b),
        ("-", 2) => each!([a, b] => a - b),
        ("*", 2) => each!([a, b] => a * b),
        ("/", 2) => each!([a, b] => a / b),
        ("-", 1) => each!([a] => -a),
        ("inc", 1) => each!([a] => a + 1.0),
        ("dec", 1) => each!([a] => a - 1.0),
        ("abs", 1) => each!([a] => a.abs()),
        ("sqrt", 1) => each!([a] => a.sqrt()),
        ("pow", 2) => |columns, results| match *columns {
            [a, Column::Same(2.0)] => fill_rows([a], results, |[a]| a * a),
            _ => (each!([a, b] => a.powf(b)) as ColumnFunction)(columns, results),
        },
        ("exp", 1) => each!([a] => Polynomial::exp(a)),
        ("log", 1) => each!([a] => Polynomial::ln(a)),
        _ => return None,
    })
}

/// As [`column_function`], for a comparison of two numbers. Its result is 1 for true, and 0 for false.
pub fn column_test(name: &str) -> Option<ColumnFunction> {
    Some(match name {
        "<" => each!([a, b] => f64::from(a < b)),
        "<=" => each!([a, b] => f64::from(a <= b)),
        ">" => each!([a, b] => f64::from(a > b)),
        ">=" => each!([a, b] => f64::from(a >= b)),
        _ => return None,
    })
}

/// `if`, on the result of a [`column_test`].
pub const COLUMN_SELECT: ColumnFunction = each!([test, yes, no] => if test != 0.0 { yes } else { no });
