use super::{EXTREMES, build, heap, outcomes, read, scalar_grid, shared};
use crate::dist::{Column, Support};
use crate::math::log_sum_exp;

#[test]
fn densities_agree_with_high_precision_values() {
    let heap = &mut heap();
    for case in read(include_str!("densities.edn"))[0].as_slice().unwrap() {
        let [form, value, wanted] = case.as_slice().unwrap() else { panic!("{case}") };
        let ((family, dist), value) = (build(heap, form), heap.adopt(value));
        let (got, wanted) = (family.log_density(heap, dist, value).unwrap(), wanted.as_f64().unwrap());
        assert!((got - wanted).abs() <= 1e-12 * wanted.abs().max(1.0), "{case}: got {got}");
    }
}

#[test]
fn an_edge_scores_its_limit_and_beyond_it_nothing() {
    let heap = &mut heap();
    let cases = "(gamma 1 1) 0 0.0, (gamma 2 1) 0 ##-Inf, (gamma 0.5 1) 0 ##Inf, (weibull 1 1) 0 0.0,
        (beta 1 1) 1 0.0, (beta 100 2) 1 ##-Inf, (inverse-gamma 1 1) 0 ##-Inf, (normal 0 1) ##-Inf ##-Inf,
        (poisson 0) 0 0.0, (poisson 0) 1 ##-Inf, (poisson 3) 2.5 ##-Inf, (binomial 5 1) 5 0.0, (binomial 0 0.5) 0 0.0,
        (geometric 1) 0 0.0, (negative-binomial 3 1) 0 0.0, (flip 1) true 0.0, (flip 0) false 0.0, (flip 0.5) 1 ##-Inf,
        (bernoulli 0.5) true ##-Inf, (discrete [1 0]) 1 ##-Inf, (discrete [1 1]) -0.5 ##-Inf,
        (categorical [[:a 1] [:a 2]]) :a 0.0, (categorical {1 1}) 1.0 ##-Inf, (dirichlet [1 1]) [0.9 0.9] ##-Inf,
        (dirichlet [0.5 2 1]) [0 0 1] ##-Inf, (multinomial 2 [1 0]) [1 1] ##-Inf, (wishart 3 [[1]]) [[-1]] ##-Inf";
    for [form, value, wanted] in read(cases).as_chunks().0 {
        let ((family, dist), point) = (build(heap, form), heap.adopt(value));
        let got = family.log_density(heap, dist, point).unwrap();
        assert_eq!(got.to_bits(), wanted.as_f64().unwrap().to_bits(), "{form} at {value}: got {got}");
    }
}

#[test]
fn what_is_no_number_cannot_be_scored() {
    let heap = &mut heap();
    let cases = r#"(normal 0 1) nil, (normal 0 1) ##NaN, (poisson 1) "2", (discrete [1]) :a, (mvn [0] [[1]]) [0 0]"#;
    for [form, value] in read(cases).as_chunks().0 {
        let ((family, dist), point) = (build(heap, form), heap.adopt(value));
        let fault = family.log_density(heap, dist, point).unwrap_err();
        assert!(fault.message.contains(family.name()) && fault.message.ends_with(&value.to_string()), "{fault}");
    }
}

#[test]
fn outcomes_hold_all_the_probability() {
    let heap = &mut heap();
    let forms = "(flip 0) (binomial 100001 0.3) (poisson 3) (poisson 1e6) (poisson 1e-300) (geometric 0.01)
        (negative-binomial 0.01 0.05) (negative-binomial 500 0.9) (multinomial 7 [1 0 2 3]) (multinomial 0 [1 1])
        (uniform-choice [1 1 2]) (categorical-crp {0 2, 2 1} 1.5) (discrete [1e-300 1e300 0])
        (truncated (poisson 3) 1000 nil) (truncated (poisson 900) 1 nil) (truncated (discrete [1 2 3]) 1 nil)
        (binomial-logit 300 -2) (poisson-log 5) (negative-binomial-2 40 0.7) (beta-binomial 2000 0.3 40)
        (ordered-logistic 30 [-1 0 2]) (categorical-logit [1e15 1e15]) (mixture [1 2] [(poisson 3) (poisson 90)])";
    for form in read(forms) {
        let (family, dist) = build(heap, &form);
        let logs: Vec<_> = outcomes(heap, dist).iter().map(|outcome| outcome.log_probability).collect();
        let (Support::Finite(most) | Support::Countable(most)) = family.support(heap, dist) else { panic!("{form}") };
        assert!(logs.len() as u64 <= most && logs.iter().all(|log| log.is_finite()), "{form}");
        assert!(log_sum_exp(&logs).abs() < 1e-11, "{form}");
        if let Support::Countable(_) = family.support(heap, dist) {
            let last = outcomes(heap, dist).last().unwrap().value.as_int().unwrap();
            assert!(family.log_density(heap, dist, crate::value::Value::int(last + 1)).unwrap() < -744.0, "{form}");
        }
    }
    let (_, votes) = build(heap, &read("(binomial 5000 0.001)")[0]);
    assert_eq!(outcomes(heap, votes).len(), 5001);
}

#[test]
fn columns_score_as_single_numbers_do_and_never_give_nan() {
    let points = [EXTREMES, &[f64::INFINITY, f64::NEG_INFINITY]].concat();
    for (family, grid) in scalar_grid(EXTREMES) {
        let scalar = family.scalar().unwrap();
        let assert_agrees = |parameters: &[f64], x: f64, score: f64| {
            let wanted = scalar.log_density(parameters, x);
            let close = score == wanted || (score - wanted).abs() <= 1e-11 * wanted.abs().max(1.0);
            assert!(close, "{} {parameters:?} at {x:e}: {score} for {wanted}", family.name());
        };
        for parameters in &grid {
            let mut scores = vec![1.0; points.len()];
            scalar.score_each(&shared(parameters), Column::Each(&points), &mut scores);
            points.iter().zip(scores).for_each(|(&x, score)| assert_agrees(parameters, x, score));
        }
        let columns: Vec<Vec<_>> =
            (0..grid[0].len()).map(|index| grid.iter().map(|row| row[index]).collect()).collect();
        let mut each: Vec<_> = columns.iter().map(|column| Column::Each(column)).collect();
        for &x in &points {
            let mut scores = vec![1.0; grid.len()];
            scalar.score_each(&each, Column::Same(x), &mut scores);
            grid.iter().zip(scores).for_each(|(parameters, score)| assert_agrees(parameters, x, score));
        }
        assert!(scalar.accepts_each(&each, grid.len()));
        let mut spoiled = columns[0].clone();
        spoiled[grid.len() - 1] = f64::NAN;
        each[0] = Column::Each(&spoiled);
        assert!(!scalar.accepts_each(&each, grid.len()));
    }
}
