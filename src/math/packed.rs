//! Cholesky's factorisation and its reverse pass (Smith 1995), on a lower triangle whose rows lie end to end.

use std::ops::Range;

use multiversion::multiversion;

use super::striped_dot;

/// The places of a row's entries.
#[inline(always)]
pub fn packed_row(row: usize) -> Range<usize> {
    row * (row + 1) / 2..(row + 1) * (row + 2) / 2
}

/// Replaces a symmetric matrix by its factor, and says whether it was positive definite.
#[multiversion(targets("x86_64+avx512f+avx512dq+avx512vl", "x86_64+avx2+fma"))]
pub fn factorise_packed(entries: &mut [f64], size: usize) -> bool {
    // The entries of a column do not wait for each other, as those of a row would.
    for column in 0..size {
        let (done, mut later) = entries.split_at_mut(packed_row(column).end);
        let Some((pivot, known)) = done[packed_row(column)].split_last_mut() else { return false };
        *pivot = (*pivot - striped_dot(known, known)).sqrt();
        if !(*pivot > 0.0 && pivot.is_finite()) {
            return false;
        }
        for row in column + 1..size {
            let own;
            (own, later) = later.split_at_mut(row + 1);
            own[column] = (own[column] - striped_dot(known, own)) / *pivot;
        }
    }
    true
}

/// Replaces the derivatives of some function by the entries of `factor` with those by the entries of its matrix.
#[multiversion(targets("x86_64+avx512f+avx512dq+avx512vl", "x86_64+avx2+fma"))]
pub fn pull_back_packed(factor: &[f64], adjoints: &mut [f64], size: usize) {
    for column in (0..size).rev() {
        let (done, mut later) = adjoints.split_at_mut(packed_row(column).end);
        let (known, of_known) = (&factor[packed_row(column)], &mut done[packed_row(column)]);
        for row in column + 1..size {
            let of_own;
            (of_own, later) = later.split_at_mut(row + 1);
            let adjoint = of_own[column] / known[column];
            let pairs = of_own.iter_mut().zip(known).zip(of_known.iter_mut().zip(&factor[packed_row(row)]));
            for ((of_own, known), (of_known, own)) in pairs {
                *of_own -= adjoint * known;
                *of_known -= adjoint * own;
            }
            of_own[column] = adjoint;
        }
        let adjoint = of_known[column] / known[column];
        of_known.iter_mut().zip(known).for_each(|(of_known, known)| *of_known -= adjoint * known);
        of_known[column] = 0.5 * adjoint;
    }
}
