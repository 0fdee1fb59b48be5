use super::*;

fn summarise(values: Values, exact: bool) -> Prediction {
    Prediction::summarise(Tally { label: Datum::keyword("x"), index: 0, mass: Some(1.0), values }, exact)
}

fn exact(values: impl IntoIterator<Item = (Datum, f64)>) -> Prediction {
    summarise(Values::Weighted { values: values.into_iter().collect(), ess: None }, true)
}

fn sampled(values: impl IntoIterator<Item = (Datum, f64)>) -> Prediction {
    summarise(Values::Weighted { values: values.into_iter().collect(), ess: Some(400.0) }, false)
}

fn of_chains(chains: &[Vec<f64>], value: impl Fn(f64) -> Option<Datum>) -> Prediction {
    summarise(
        Values::Chains(chains.iter().map(|chain| chain.iter().map(|&x| (value(x), 1)).collect()).collect()),
        false,
    )
}

fn double(number: f64) -> Option<Datum> {
    Some(number.into())
}

/// Knuth's MMIX generator, which is as short in Python, where ArviZ was given the same draws.
fn uniforms() -> impl FnMut() -> f64 {
    let mut state = 12345u64;
    move || {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (state >> 11) as f64 / (1u64 << 53) as f64
    }
}

/// Cubes of an autoregression that stays put with chance `stay`. Each chain lies `shift` above the last.
fn chains(count: usize, length: usize, memory: f64, stay: f64, shift: f64) -> Vec<Vec<f64>> {
    let mut uniform = uniforms();
    let chain = |chain: usize| {
        let mut level = 0.0;
        let step = |_| {
            if uniform() >= stay {
                level = memory * level + uniform() - 0.5;
            }
            level * level * level + shift * chain as f64
        };
        (0..length).map(step).collect()
    };
    (0..count).map(chain).collect()
}

#[track_caller]
fn assert_near(got: f64, want: f64, relative: f64) {
    assert!((got - want).abs() <= relative * want.abs(), "got {got}, want {want}");
}

/// The figures are ArviZ 0.23.4's `rhat`, `ess` and `mcse`. It gives no R-hat for one chain.
#[test]
fn chains_of_doubles_agree_with_arviz() {
    for (draws, r_hat, [bulk, tail, mcse]) in [
        (chains(4, 1000, 0.0, 0.0, 0.0), Some(0.9996578), [4102.741, 3973.317, 0.0007147675]),
        (chains(1, 9000, 0.5, 0.8, 0.0), None, [470.2892, 660.7976, 0.004714442]),
        (chains(4, 500, 0.5, 0.0, 0.02), Some(1.099989), [28.9373, 1083.62, 0.009967505]),
        (chains(2, 8000, 0.9995, 0.5, 0.0), Some(1.124308), [11.96257, 30.50829, 132.7388]),
        (chains(4, 400, -0.6, 0.0, 0.0), Some(1.002713), [5126.592, 1279.955, 0.002074983]),
    ] {
        let prediction = of_chains(&draws, double);
        let fit = prediction.fit().unwrap();
        r_hat.inspect(|&r_hat| assert_near(fit.r_hat, r_hat, 1e-6));
        assert_near(fit.ess_bulk, bulk, 1e-5);
        assert_near(fit.ess_tail, tail, 1e-5);
        assert_near(prediction.mcse.unwrap(), mcse, 1e-5);
    }
}

#[test]
fn chains_of_odd_length_agree_with_arviz() {
    let fit = of_chains(&chains(4, 1001, 0.9, 0.7, 0.0), double).fit().unwrap();
    assert_near(fit.r_hat, 1.081639, 1e-6);
    assert_near(fit.ess_bulk, 36.28681, 1e-5);
}

#[test]
fn chains_of_integers_and_categories_agree_with_arviz() {
    let draws = chains(4, 1000, 0.9, 0.5, 0.0);
    let fit = of_chains(&draws, |x| Some(Datum::Int((x * 4.0).floor() as i64))).fit().unwrap();
    assert_near(fit.r_hat, 1.0192714, 1e-6);
    assert_near(fit.ess_bulk, 130.54098, 1e-5);
    assert_near(fit.ess_tail, 277.29907, 1e-5);
    let category = |x| Some(Datum::keyword(["low", "middle", "high"][usize::from(x >= -0.1) + usize::from(x >= 0.2)]));
    let fit = of_chains(&draws, category).fit().unwrap();
    assert_near(fit.r_hat, 1.0278625, 1e-6);
    assert_near(fit.ess_bulk, 143.45973, 1e-5);
}

#[test]
fn the_worst_element_stands_for_a_vector() {
    let draws = chains(4, 500, 0.5, 0.0, 0.02);
    let fit = of_chains(&draws, |x| Some(Datum::vector([1.0.into(), x.into()]))).fit().unwrap();
    assert_near(fit.r_hat, 1.099989, 1e-6);
}

#[test]
fn bad_chains_never_look_fine() {
    let warnings = |draws: &[Vec<f64>], value: fn(f64) -> Option<Datum>| {
        Wording::CommandLine.sentences(&chain_warnings(&[of_chains(draws, value)], draws.len())).join("\n")
    };
    let apart = [vec![1.0; 500], vec![2.0; 500]];
    assert!(warnings(&apart, double).contains("stuck at different values of `:x`"));
    assert!(warnings(&apart, |x| Some(x.to_string().as_str().into())).contains("stuck at different values"));
    assert!(warnings(&apart, |x| (x > 1.5).then_some(Datum::Nil)).contains("stuck at different values"));
    assert!(warnings(&[vec![1.0; 500]], double).contains("never changed"));
    assert!(warnings(&[vec![1.0, 2.0, 3.0]], double).contains("raise --samples"));
    let mut draws = chains(4, 1000, 0.0, 0.0, 0.0);
    assert_eq!(warnings(&draws, double), "");
    draws[3].fill(0.0);
    assert!(warnings(&draws, double).contains("R-hat"));
}

#[test]
fn chains_are_conditional_on_reaching_the_prediction() {
    let draws = chains(4, 1000, 0.0, 0.0, 0.0);
    let reached: Vec<f64> = draws.concat().into_iter().filter(|&x| x > 0.0).collect();
    let prediction = of_chains(&draws, |x| (x > 0.0).then_some(x.into()));
    assert_near(prediction.mean.unwrap(), reached.iter().sum::<f64>() / reached.len() as f64, 1e-12);
    assert_near(prediction.mcse.unwrap(), prediction.sd.unwrap() / (reached.len() as f64).sqrt(), 0.1);
    assert_eq!(prediction.trace.iter().map(Vec::len).collect::<Vec<_>>(), [200; 4]);
}

#[test]
fn one_draw_claims_no_standard_error() {
    let values = vec![(Datum::Float(1.5), 1.0)];
    assert_eq!(summarise(Values::Weighted { values, ess: Some(1.0) }, false).mcse, None);
}

#[test]
fn equal_values_are_one_row() {
    for step in [1, 1000] {
        let prediction = exact([(3, 1.0), (-1, 2.0), (3, 5.0)].map(|(n, weight)| (Datum::Int(n * step), weight)));
        assert_eq!(
            prediction.distribution.as_ref().unwrap().to_vec(),
            [(Datum::Int(-step), 0.25), (Datum::Int(3 * step), 0.75)]
        );
        assert_eq!((prediction.mean, prediction.ess, prediction.mcse), (Some(2.0 * step as f64), None, None));
        assert_near(prediction.sd.unwrap(), 3f64.sqrt() * step as f64, 1e-15);
        assert_eq!([0.25, 0.26].map(|share| prediction.quantile(share)), [Some(-step as f64), Some(3.0 * step as f64)]);
    }
    let items = || [Datum::keyword("a")];
    let values = [Datum::set(items()), Datum::List(items().into()), Datum::vector(items()), Datum::Nil];
    let rows = exact(values.map(|value| (value, 1.0))).summary.distribution.unwrap().to_vec();
    assert_eq!(rows, [(Datum::vector(items()), 0.5), (Datum::set(items()), 0.25), (Datum::Nil, 0.25)]);
}

#[test]
fn only_many_sampled_doubles_go_unlisted() {
    let doubles = |count| (0..count).map(|n| (Datum::Float(f64::from(n)), 1.0));
    assert!(sampled(doubles(100)).distribution.is_some());
    assert!(sampled(doubles(101)).distribution.is_none());
    assert!(exact(doubles(101)).distribution.is_some());
    assert!(sampled((0..500).map(|n| (Datum::Int(n), 1.0))).distribution.is_some());
}

#[test]
fn quantiles_are_those_of_a_full_sort() {
    let shapes: [fn(f64) -> f64; 5] = [
        |u| u,
        |u| (u - 0.5).recip().powi(9),
        |u| (u - 0.9).max(0.0),
        |u| if u < 0.3 { f64::NEG_INFINITY } else { u },
        |u| if u < 0.02 { f64::NAN } else { 1e308 * u },
    ];
    for shape in shapes {
        let mut uniform = uniforms();
        let mut values: Vec<(Datum, f64)> = (0..5000).map(|_| (shape(uniform()).into(), uniform())).collect();
        let prediction = sampled(values.clone());
        assert!(prediction.distribution.is_none());
        values.retain(|row| !row.0.as_f64().unwrap().is_nan());
        values.sort_by(|a, b| a.0.cmp(&b.0));
        let whole: f64 = values.iter().map(|row| row.1).sum();
        for share in (0..=200).map(|step| f64::from(step) / 200.0) {
            let mut below = 0.0;
            let passed = values.iter().find(|row| {
                below += row.1;
                below >= share * whole
            });
            assert_eq!(Datum::Float(prediction.quantile(share).unwrap()), passed.unwrap().0, "at {share}");
        }
        assert_near(prediction.binned(&[0.0, 0.5]).unwrap().iter().sum(), 1.0, 1e-12);
    }
}

#[test]
fn extreme_numbers_keep_their_spread_and_their_ranks() {
    for size in [1e-200, 1e200] {
        assert_near(exact([(size.into(), 1.0), ((3.0 * size).into(), 1.0)]).sd.unwrap(), size, 1e-12);
    }
    let wild = |x: f64| {
        double(if x > 0.1 {
            f64::INFINITY
        } else if x < -0.1 {
            f64::NAN
        } else {
            x
        })
    };
    let fit = of_chains(&chains(4, 1000, 0.0, 0.0, 0.0), wild).fit().unwrap();
    assert!(fit.r_hat < 1.01 && fit.ess_bulk > 3000.0, "{fit:?}");
}

#[test]
fn collections_are_summarised_by_element() {
    let prediction = exact([(Datum::vector([1.into(), 4.into()]), 1.0), (Datum::vector([5.into()]), 3.0)]);
    let parts: Vec<_> = prediction.elements.iter().map(|part| (part.key.clone(), part.mass, part.mean)).collect();
    assert_eq!(parts, [(Datum::Int(0), 1.0, Some(4.0)), (Datum::Int(1), 0.25, Some(4.0))]);

    let (kind, size) = (Datum::keyword("kind"), Datum::keyword("size"));
    let entries = |n: i32| [(kind.clone(), "box".into()), (size.clone(), f64::from(n).into())];
    let prediction = sampled((0..201).map(|n| (Datum::map(entries(n)), 1.0)));
    assert_eq!(prediction.elements[0].mode(), Some(&"box".into()));
    assert_eq!(prediction.elements[1].quantile(0.5), Some(100.0));

    let prediction = sampled((0..400).map(|n| (if n < 100 { Datum::Nil } else { f64::from(n).into() }, 1.0)));
    let parts: Vec<_> = prediction.elements.iter().map(|part| (part.key.to_string(), part.mass)).collect();
    assert_eq!(parts, [("number".to_owned(), 0.75), ("other".to_owned(), 0.25)]);
}

#[test]
fn a_value_too_improbable_for_a_double_keeps_its_log() {
    let values = vec![(true.into(), -3000.0), (false.into(), -1000.0), (true.into(), -3000.0)];
    let prediction = summarise(Values::Logs { values, ess: None }, true);
    assert_eq!(prediction.probability(&false.into()), Some(1.0));
    assert_eq!(prediction.log_probability(&false.into()), Some(0.0));
    assert!((prediction.log_probability(&true.into()).unwrap() - (2_f64.ln() - 2000.0)).abs() < 1e-9);
}
