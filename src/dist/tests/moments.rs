//! Variances and modes, against sums of the density over a fine grid.

use super::{build, heap, read};
use crate::dist::{DECLARATIONS, Support};
use crate::value::Value;

/// Each distribution, with an interval that holds all but a trace of it.
const CASES: &str = "
    (normal 1 2) -20 22  (uniform-continuous 2 5) 2 5  (laplace 1 0.5) -14 16  (student-t 12) -40 40
    (student-t-loc-scale 15 1 2) -60 62  (exponential 3) 0 10  (gamma 3 2) 0 20  (chi-squared 6) 0 80
    (inverse-gamma 12 20) 0 40  (log-normal 0.5 0.3) 0 15  (half-normal 2) 0 20  (weibull 3 2) 0 8  (beta 3 5) 0 1
    (truncated (normal 0 2) 1 nil) 1 20  (truncated (cauchy 1 2) -3 4) -3 4  (truncated (gamma 4 1) nil 2) 0 2
    (truncated (half-cauchy 2) nil 4) 0 4";

#[test]
fn variances_and_modes_agree_with_the_densities() {
    const POINTS: u32 = 20_000;
    let heap = &mut heap();
    for [form, low, high] in read(CASES).as_chunks().0 {
        let ((family, dist), low) = (build(heap, form), low.as_f64().unwrap());
        let step = (high.as_f64().unwrap() - low) / f64::from(POINTS);
        let with_mass = |x| (x, step * family.log_density(heap, dist, Value::float(x)).unwrap().exp());
        let grid: Vec<_> = (0..POINTS).map(|index| low + step * (f64::from(index) + 0.5)).map(with_mass).collect();
        let mean: f64 = grid.iter().map(|(x, mass)| x * mass).sum();
        let variance: f64 = grid.iter().map(|(x, mass)| (x - mean).powi(2) * mass).sum();
        let mode = grid.iter().rev().max_by(|a, b| a.1.total_cmp(&b.1)).unwrap().0;
        let found = [family.variance(heap, dist), family.mode(heap, dist)].map(|x| x.unwrap().as_float().unwrap());
        assert!((found[0] / variance - 1.0).abs() < 1e-5, "{form} has variance {variance}, not {}", found[0]);
        assert!((found[1] - mode).abs() <= step, "{form} has its mode at {mode}, not {}", found[1]);
    }
}

#[test]
fn each_family_of_reals_is_among_the_cases() {
    let heap = &mut heap();
    for declaration in DECLARATIONS.iter().filter(|declaration| declaration.family.scalar().is_some()) {
        let arguments = &[1, 2, 3].map(Value::int)[..declaration.parameters.len()];
        let Ok(dist) = (declaration.build)(heap, arguments) else { continue };
        let is_real = matches!(declaration.family.support(heap, dist), Support::Interval(..));
        assert!(
            !is_real || declaration.family.stands_for_flat() || CASES.contains(&format!("({} ", declaration.name)),
            "{}",
            declaration.name
        );
    }
}
