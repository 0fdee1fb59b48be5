use std::collections::BTreeMap;

use super::{EXTREMES, build, heap, outcomes, read, scalar_grid, shared};
use crate::dist::Support;
use crate::dist::arrays::{read_matrix, read_numbers};
use crate::random::stream;
use crate::value::Value;

const DRAWS: usize = 40_000;

/// A distribution function this far from its sample's has a chance under 1e-5 (Dvoretzky, Kiefer and Wolfowitz).
fn tolerance(draws: usize) -> f64 {
    2.5 / (draws as f64).sqrt()
}

#[test]
fn discrete_draws_follow_the_masses() {
    let (heap, rng) = (&mut heap(), &mut stream(1, &[]));
    let forms = "(flip 0.3) (bernoulli 0.9) (uniform-discrete -3 4) (binomial 8 0.3) (binomial 100001 0.7)
        (binomial 1000 0.002) (poisson 0.5) (poisson 13) (poisson 2000) (geometric 0.2) (geometric 0.001)
        (negative-binomial 2.5 0.3) (negative-binomial 0.01 0.05) (discrete [0 1 0 3 2 0])
        (categorical [[:a 1] [nil 2] [:a 3] [:b 0]]) (uniform-choice #{1 2 3}) (dirac 1)
        (log-categorical [[:a -900] [nil -901] [:a -899] [:b ##-Inf]])
        (categorical-crp {0 2, 2 1} 1.5) (multinomial 4 [0 1 2 0 3]) (truncated (poisson 3) 1 nil)
        (truncated (poisson 30) 55 nil) (truncated (binomial 50 0.5) 2 9) (bernoulli-logit -1) (binomial-logit 9 1.5)
        (poisson-log 2) (negative-binomial-2 7 1.5) (beta-binomial 12 0.7 2) (categorical-logit [1 ##-Inf 0 2])
        (ordered-logistic 0.5 [-1 0 0 2]) (mixture [1 3] [(dirac 0) (poisson 4)])";
    for form in read(forms) {
        let (family, dist) = build(heap, &form);
        let mut excess = BTreeMap::new();
        for outcome in outcomes(heap, dist) {
            let mass = family.log_density(heap, dist, outcome.value).unwrap().exp();
            excess.insert(heap.export(outcome.value).unwrap(), -mass);
        }
        let draws = if family.name() == "truncated" { DRAWS / 10 } else { DRAWS };
        for _ in 0..draws {
            let value = family.draw(heap, dist, rng);
            *excess.get_mut(&heap.export(value).unwrap()).unwrap() += 1.0 / draws as f64;
        }
        let mut so_far = 0.0;
        for (value, excess) in excess {
            so_far += excess;
            assert!(so_far.abs() < tolerance(draws), "{form} at {value}");
        }
    }
}

/// The integral of `density` by the midpoint rule, on a log scale where the ends have one sign.
fn integral(low: f64, high: f64, mut log_density: impl FnMut(f64) -> f64) -> f64 {
    const STEPS: u32 = 200;
    let logs = low.signum() == high.signum() && (high / low).ln().abs() > 0.01;
    let [start, end] = [low, high].map(|x| if logs { x.abs().ln() } else { x });
    let step = (end - start) / f64::from(STEPS);
    let term = |place: f64| if logs { log_density(place.exp() * low.signum()) + place } else { log_density(place) };
    (0..STEPS).map(|index| start + step * (f64::from(index) + 0.5)).map(term).map(f64::exp).sum::<f64>() * step.abs()
}

#[test]
fn continuous_draws_follow_the_densities() {
    let (heap, rng) = (&mut heap(), &mut stream(2, &[]));
    let forms = "(normal 1 2) (uniform-continuous -1 3) (laplace 1 2) (cauchy 1 2) (student-t 3) (student-t 0.2)
        (student-t-loc-scale 1e12 5 2) (exponential 3) (gamma 2 3) (gamma 0.5 1e-100) (gamma 0.001 1) (gamma 1e14 1)
        (chi-squared 1) (inverse-gamma 3 4) (inverse-gamma 0.01 0.01) (log-normal 1 3) (half-normal 2) (weibull 1.5 2)
        (weibull 0.02 1) (beta 2 5) (beta 0.7 0.6) (beta 0.01 3) (beta 1e9 3e9) (poisson 1e13) (poisson 1e15)
        (binomial 1e15 0.3) (truncated (normal 0 1) -1 0.5) (truncated (normal 0 1) 50 nil)
        (truncated (cauchy 0 1) nil -100) (truncated (gamma 5 1) nil 0.1) (truncated (beta 2 5) 0.9 1)
        (half-cauchy 2) (mixture [1 3] [(normal -2 0.5) (gamma 2 1)])";
    for form in read(forms) {
        let (family, dist) = build(heap, &form);
        let count = if family.name() == "truncated" { DRAWS / 10 } else { DRAWS };
        let draws: Vec<_> = (0..count).map(|_| family.draw(heap, dist, rng)).collect();
        let mut draws: Vec<_> = draws.into_iter().map(|draw| heap.number(draw).unwrap()).collect();
        draws.sort_by(f64::total_cmp);
        // Draws below the least double pile up on it.
        let marks: Vec<_> = draws.into_iter().step_by(count / 100).skip(1).filter(|x| x.abs() > 1e-305).collect();
        let whole = !matches!(family.support(heap, dist), Support::Interval(..));
        let mut log_density =
            |x: f64| family.log_density(heap, dist, Value::float(if whole { x.round() } else { x })).unwrap();
        let mut so_far = 0.0;
        for pair in marks.windows(2) {
            so_far += integral(pair[0], pair[1], &mut log_density) - 0.01;
            assert!(so_far.abs() < tolerance(count), "{form} at {}: {so_far}", pair[1]);
        }
        assert!(marks.len() > 40, "{form}");
    }
}

/// For draws from p, the mean of q / p is 1, whatever q is.
#[test]
fn vectors_and_matrices_follow_the_densities() {
    let (heap, rng) = (&mut heap(), &mut stream(3, &[]));
    let pairs = "(mvn [1 2] [[2 0.6] [0.6 1]]) (mvn [1.5 1.8] [[1 0.5] [0.5 0.6]])
        (multivariate-t 3 [1 2] [[2 -0.6] [-0.6 1]]) (mvn [0 2] [[1 -0.5] [-0.5 0.6]])
        (dirichlet [0.3 2 1]) (dirichlet [0.8 3 1.2]) (dirichlet [0.02 0.01]) (dirichlet [0.03 0.012])
        (wishart 3.5 [[2 0.3] [0.3 1]]) (wishart 5 [[1.2 0.3] [0.3 0.7]]) (lkj 4 1.5) (lkj 4 2.5)
        (lkj-cholesky 3 0.8) (lkj-cholesky 3 2) (mvn-cholesky [1 2] [[1.5 0] [0.4 1]]) (mvn [1.5 1.8] [[1 0.5] [0.5 0.6]])";
    for [drawn, other] in read(pairs).as_chunks().0 {
        let ((family, dist), (other_family, other)) = (build(heap, drawn), build(heap, other));
        let (mut sum, mut squares) = (0.0, 0.0);
        for _ in 0..DRAWS {
            let value = family.draw(heap, dist, rng);
            let own = family.log_density(heap, dist, value).unwrap();
            let excess = (other_family.log_density(heap, other, value).unwrap() - own).exp() - 1.0;
            (sum, squares) = (sum + excess, squares + excess * excess);
        }
        assert!(sum.abs() < 4.5 * squares.sqrt() && squares < 4.0 * DRAWS as f64, "{drawn}: {sum} {squares}");
    }
}

#[test]
fn means_agree_with_draws() {
    let (heap, rng) = (&mut heap(), &mut stream(4, &[]));
    let forms = "(flip 0.3) (uniform-discrete 2 9) (binomial 8 0.3) (geometric 0.2) (negative-binomial 2.5 0.3)
        (uniform-continuous 1 4) (gamma 2 3) (inverse-gamma 5 4) (log-normal 1 0.5) (half-normal 2) (weibull 1.5 2)
        (beta 2 5) (truncated (normal 0 1) nil -0.5) (truncated (cauchy 0 1) 0 10) (dirichlet [0.001 0.003])
        (multinomial 9 [1 2]) (wishart 1.1 [[2 0.3] [0.3 1]])";
    for form in read(forms) {
        let (family, dist) = build(heap, &form);
        let first_number = |heap: &mut crate::value::Heap, value: Value| {
            let scalar = heap.number(value).or(value.as_bool().map(f64::from));
            scalar
                .or_else(|| Some(read_numbers(heap, value).ok()?[0]))
                .unwrap_or_else(|| read_matrix(heap, value).unwrap()[0])
        };
        let mean = family.mean(heap, dist).unwrap();
        let (mean, mut sum, mut squares) = (first_number(heap, mean), 0.0, 0.0);
        for _ in 0..DRAWS {
            let value = family.draw(heap, dist, rng);
            let excess = first_number(heap, value) - mean;
            (sum, squares) = (sum + excess, squares + excess * excess);
        }
        assert!(sum.abs() < 4.5 * squares.sqrt(), "{form}: {mean}");
    }
}

#[test]
fn draws_score_finite_at_any_parameters() {
    let rng = &mut stream(5, &[]);
    for (family, grid) in scalar_grid(EXTREMES) {
        let scalar = family.scalar().unwrap();
        for parameters in grid {
            let mut draws = [0.0; 100];
            scalar.draw_each(&shared(&parameters), rng, &mut draws);
            for x in draws {
                let log_density = scalar.log_density(&parameters, x);
                assert!(log_density.is_finite(), "{} {parameters:?} drew {x:e}: {log_density}", family.name());
            }
        }
    }
    let heap = &mut heap();
    let forms =
        "(dirichlet [1e-320 1e-300 1e-3]) (dirichlet [1e299 1e-9]) (dirichlet [2]) (wishart 1.0001 [[1 0.9] [0.9 1]])
        (wishart 0.001 [[1e-200]]) (multivariate-t 0.001 [0 0] [[1e200 0] [0 1e-200]]) (multinomial 1e15 [1e-300 1 3])
        (mvn [1e10 0] [[1e-30 0] [0 1e300]]) (discrete [0 5e-324 0]) (truncated (gamma 0.001 1) nil 1e-200)
        (truncated (beta 0.001 0.001) 0.999 nil) (truncated (normal 0 1) 1e9 nil) (truncated (normal 0 1) 0 1e-300)
        (truncated (student-t 0.01) 1e200 nil) (truncated (geometric 1e-18) 1e19 nil) (%seed-dist)
        (lkj 4 0.001) (lkj 3 1e200) (lkj 1 1) (lkj-cholesky 4 0.001) (categorical-logit [1e308 -1e308])";
    for form in read(forms) {
        let (family, dist) = build(heap, &form);
        for _ in 0..300 {
            let value = family.draw(heap, dist, rng);
            assert!(family.log_density(heap, dist, value).unwrap().is_finite(), "{form} drew {}", heap.describe(value));
        }
    }
}
