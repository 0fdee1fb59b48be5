//! Random small programs, on every backend, against the enumeration of their runs.
//!
//! With debug assertions a stale value fails where it is used, and a tiny nursery makes collections frequent.
//! `PROPTEST_CASES` sets the number of programs, and `PROPTEST_RNG_SEED` picks others.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};

use proptest::prelude::{any, prop_assert};
use proptest::test_runner::{Config, RngSeed, TestCaseError, TestError, TestRunner};
use verger::{Answer, Backend, Datum, FaultKind, Model, Options, Shortcut};

use super::enumeration::{self, Run};
use super::{SAMPLERS, compile, generator, infer, on};

/// The steps that all the runs of one program may take. A longer one is passed over.
const FUEL: usize = 20_000;
const ROUNDING: f64 = 1e-9;

type Verdict = Result<(), String>;
/// For each label and index, its mass and its distribution.
type Posterior = BTreeMap<(Datum, usize), (Option<f64>, BTreeMap<Datum, f64>)>;

thread_local! {
    /// The shortcuts that have done some work in this thread's test.
    static USED: RefCell<Vec<Shortcut>> = RefCell::default();
}

fn noted(answer: Answer) -> Answer {
    USED.with_borrow_mut(|used| used.extend(&answer.shortcuts));
    answer
}

/// A test says nothing of a shortcut that none of its programs has taken.
fn assert_ran(shortcuts: &[Shortcut]) {
    let used = USED.take();
    let idle: Vec<_> = shortcuts.iter().filter(|shortcut| !used.contains(shortcut)).collect();
    assert!(idle.is_empty(), "no program took {idle:?}");
}

/// Checks one in `share` of the usual number of programs, and shrinks one that fails.
pub fn for_programs(share: u32, generate: fn(&[u8]) -> String, check: impl Fn(&str) -> Result<(), TestCaseError>) {
    let usual = Config::default();
    let cases = if std::env::var_os("PROPTEST_CASES").is_some() { usual.cases } else { 600 };
    let rng_seed = if usual.rng_seed == RngSeed::Random { RngSeed::Fixed(1) } else { usual.rng_seed };
    let config = Config {
        cases: cases.div_ceil(share),
        max_global_rejects: u32::MAX,
        rng_seed,
        failure_persistence: None,
        ..usual
    };
    let outcome =
        TestRunner::new(config).run(&proptest::collection::vec(any::<u8>(), 0..250), |bytes| check(&generate(&bytes)));
    if let Err(TestError::Fail(reason, bytes)) = &outcome {
        panic!("{reason}\n{}", generate(bytes));
    }
    outcome.unwrap();
}

fn for_enumerated(share: u32, generate: fn(&[u8]) -> String, check: impl Fn(&str, &[Run]) -> Verdict) {
    for_programs(share, generate, |text| {
        let runs = enumeration::runs(text, FUEL).filter(|runs| runs.len() > 1);
        let runs = runs.ok_or_else(|| TestCaseError::reject("too long, or not random"))?;
        check(text, &runs).map_err(TestCaseError::fail)
    });
}

fn evidence(runs: &[Run]) -> f64 {
    runs.iter().map(|run| run.prior * run.likelihood).sum()
}

/// Each prediction of a run: its label and index, its value, and the likelihood so far.
fn indexed(run: &Run) -> impl Iterator<Item = ((Datum, usize), &Datum, f64)> {
    run.predictions.iter().enumerate().map(|(at, (label, value, likelihood))| {
        let index = run.predictions[..at].iter().filter(|earlier| earlier.0 == *label).count();
        ((label.clone(), index), value, *likelihood)
    })
}

fn posterior(runs: &[Run], filtering: bool) -> Posterior {
    let (mut posterior, mut reached) = (Posterior::new(), BTreeMap::<_, f64>::new());
    for run in runs {
        for (slot, value, so_far) in indexed(run).filter(|_| filtering || run.likelihood > 0.0) {
            let weight = run.prior * if filtering { so_far } else { run.likelihood };
            *posterior.entry(slot.clone()).or_default().1.entry(value.clone()).or_default() += weight;
            *reached.entry(slot).or_default() += run.prior * run.likelihood;
        }
    }
    let evidence = evidence(runs);
    for (slot, (mass, weights)) in &mut posterior {
        let total: f64 = weights.values().sum();
        weights.values_mut().for_each(|weight| *weight /= total);
        *mass = (!filtering || reached[slot] == evidence).then(|| reached[slot] / evidence);
    }
    posterior
}

pub fn reported(answer: &Answer) -> Posterior {
    let entries = answer.predictions.iter().map(|prediction| {
        let distribution = prediction.distribution.iter().flat_map(|rows| rows.to_vec()).collect();
        ((prediction.label.clone(), prediction.index), (prediction.mass, distribution))
    });
    entries.collect()
}

/// The greatest difference between two probabilities of a value.
fn distance(one: &BTreeMap<Datum, f64>, other: &BTreeMap<Datum, f64>) -> f64 {
    let gap = |value| (one.get(value).unwrap_or(&0.0) - other.get(value).unwrap_or(&0.0)).abs();
    one.keys().chain(other.keys()).map(gap).fold(0.0, f64::max)
}

pub fn are_equal(found: &Posterior, wanted: &Posterior) -> bool {
    found.keys().eq(wanted.keys())
        && found.values().zip(wanted.values()).all(|(found, wanted)| {
            (found.0.unwrap_or(-1.0) - wanted.0.unwrap_or(-1.0)).abs() < ROUNDING
                && distance(&found.1, &wanted.1) < ROUNDING
        })
}

fn check_exact(model: &Model, runs: &[Run], options: &Options) -> Verdict {
    let (answer, evidence) = match (model.infer(options, &()).map(noted), evidence(runs)) {
        (Err(fault), 0.0) if fault.kind == FaultKind::Impossible => return Ok(()),
        (outcome, evidence) => (outcome.map_err(|fault| fault.to_string())?, evidence),
    };
    if !answer.exact || !answer.log_evidence.is_some_and(|found| (found - evidence.ln()).abs() < ROUNDING) {
        return Err(format!("evidence {:?}, exact {}, for {}", answer.log_evidence, answer.exact, evidence.ln()));
    }
    let mut candidates = Vec::new();
    if options.best {
        let greatest = runs.iter().map(|run| run.prior * run.likelihood).fold(0.0, f64::max);
        let tied = runs.iter().filter(|run| run.prior * run.likelihood > greatest * (1.0 - ROUNDING));
        candidates.extend(tied.map(|run| posterior(std::slice::from_ref(run), false)));
    } else {
        candidates.push(posterior(runs, options.filtering));
    }
    candidates.iter_mut().for_each(|wanted| wanted.retain(|slot, _| options.reports(&slot.0)));
    let found = reported(&answer);
    let agrees = candidates.iter().any(|wanted| are_equal(&found, wanted));
    agrees.then_some(()).ok_or_else(|| format!("found  {found:?}\nwanted {:?}", candidates[0]))
}

fn check_marginal(text: &str, runs: &[Run]) -> Verdict {
    let plain = Shortcut::ALL.map(|named| named.1).to_vec();
    let settings = [
        on(Backend::Auto),
        Options { threads: Some(2), nursery: Some(1), ..on(Backend::Marginal) },
        Options { disabled: plain, nursery: Some(8), ..on(Backend::Marginal) },
        Options { forces_unions: true, nursery: Some(1), ..on(Backend::Marginal) },
        Options { only: vec![Datum::keyword("p"), Datum::keyword("r")], ..on(Backend::Marginal) },
    ];
    let model = &compile(text);
    for setting in &settings {
        for (filtering, best) in [(false, false), (true, false), (false, true)] {
            let options = Options { filtering, best, ..setting.clone() };
            check_exact(model, runs, &options).map_err(|problem| format!("{problem}\n{options:?}"))?;
        }
    }
    Ok(())
}

#[test]
fn marginal_equals_the_enumeration() {
    use Shortcut::{Constants, FastOps, Fusion, Inlining, Memo, RunAhead, Unions};
    for_enumerated(1, generator::program, check_marginal);
    assert_ran(&[Inlining, Fusion, Constants, FastOps, Memo, RunAhead, Unions]);
}

#[test]
fn marginal_equals_the_enumeration_of_a_short_chain() {
    for_enumerated(5, |bytes| generator::chain(bytes, 4), check_marginal);
}

#[test]
fn marginal_equals_the_enumeration_of_folds() {
    for_enumerated(2, generator::folds, check_marginal);
    assert_ran(&[Shortcut::Fusion]);
}

/// Elimination gives way on a few programs, which the filter then answers.
fn check_elimination(share: u32, generate: fn(&[u8]) -> String) {
    let (programs, eliminated) = (Cell::new(0), Cell::new(0));
    for_enumerated(share, generate, |text, runs| {
        let model = &compile(&generator::widened(text));
        let plain = Shortcut::ALL.iter().map(|named| named.1).filter(|&shortcut| shortcut != Shortcut::Elimination);
        let settings = [
            Options { disabled: plain.collect(), nursery: Some(8), ..on(Backend::Marginal) },
            Options { nursery: Some(1), ..on(Backend::Marginal) },
        ];
        for setting in &settings {
            for (filtering, best) in [(true, false), (false, true), (false, false)] {
                USED.take();
                let options = Options { filtering, best, ..setting.clone() };
                check_exact(model, runs, &options).map_err(|problem| format!("{problem}\n{options:?}"))?;
            }
        }
        programs.set(programs.get() + usize::from(evidence(runs) > 0.0));
        eliminated.set(eliminated.get() + usize::from(USED.take().contains(&Shortcut::Elimination)));
        Ok(())
    });
    assert!(10 * eliminated.get() >= 9 * programs.get(), "only {eliminated:?} of {programs:?} took elimination");
}

#[test]
fn elimination_equals_the_enumeration() {
    check_elimination(2, generator::program);
}

#[test]
fn elimination_equals_the_enumeration_of_draws_in_collections() {
    check_elimination(4, generator::collections);
}

/// These have too many runs to enumerate.
#[test]
fn elimination_equals_the_filter_on_collections_with_random_members() {
    let (programs, eliminated) = (Cell::new(0), Cell::new(0));
    for_programs(4, generator::gathered, |text| {
        let model = compile(text);
        let [fast, plain] = [vec![], vec![Shortcut::Elimination]]
            .map(|disabled| infer(&model, &Options { nursery: Some(8), disabled, ..on(Backend::Marginal) }));
        prop_assert!((fast.log_evidence.unwrap() - plain.log_evidence.unwrap()).abs() < ROUNDING);
        prop_assert!(fast.exact && are_equal(&reported(&fast), &reported(&plain)));
        programs.set(programs.get() + 1);
        eliminated.set(eliminated.get() + usize::from(fast.effort.elimination.is_some()));
        Ok(())
    });
    assert!(5 * eliminated.get() >= 2 * programs.get(), "only {eliminated:?} of {programs:?} took elimination");
}

#[test]
fn elimination_equals_the_enumeration_of_folds() {
    check_elimination(6, generator::folds);
}

#[test]
fn elimination_changes_nothing_on_a_long_chain() {
    for_programs(
        5,
        |bytes| generator::chain(bytes, 60),
        |text| {
            let model = compile(text);
            for (filtering, nursery) in [(false, None), (false, Some(1)), (true, Some(1))] {
                let [fast, plain] = [vec![], vec![Shortcut::Elimination]].map(|disabled| {
                    let answer = model.infer(&Options { filtering, nursery, disabled, ..on(Backend::Marginal) }, &());
                    answer.map(noted).map_err(|fault| fault.to_string())
                });
                let agree = match (&fast, &plain) {
                    (Ok(fast), Ok(plain)) => {
                        (fast.log_evidence.unwrap() - plain.log_evidence.unwrap()).abs() < ROUNDING
                            && fast.exact == plain.exact
                            && are_equal(&reported(fast), &reported(plain))
                    }
                    _ => fast.as_ref().err() == plain.as_ref().err(),
                };
                prop_assert!(
                    agree,
                    "filtering {}, nursery {:?}, faults {:?}",
                    filtering,
                    nursery,
                    [fast.err(), plain.err()]
                );
            }
            Ok(())
        },
    );
    assert_ran(&[Shortcut::Elimination]);
}

fn check_possible(found: &Posterior, wanted: &Posterior) -> Verdict {
    let possible = |posterior: &Posterior| -> BTreeSet<_> {
        posterior
            .iter()
            .flat_map(|(slot, entry)| entry.1.keys().map(move |value| (slot.clone(), value.clone())))
            .collect()
    };
    if let Some(impossible) = possible(found).difference(&possible(wanted)).next() {
        return Err(format!("{impossible:?} cannot occur"));
    }
    Ok(())
}

/// Each probability must lie within six standard errors, at the effective size that the answer itself claims.
fn check_sampled(model: &Model, runs: &[Run], options: &Options) -> Verdict {
    let answer = model.infer(options, &()).map(noted).map_err(|fault| fault.to_string())?;
    let (found, wanted) = (reported(&answer), posterior(runs, options.filtering));
    check_possible(&found, &wanted)?;
    let size = |slot: &(Datum, usize)| {
        let prediction = answer.predictions.iter().find(|one| one.label == slot.0 && one.index == slot.1);
        prediction.and_then(|one| one.ess).filter(|ess| ess.is_finite()).unwrap_or(100.0)
    };
    for (slot, (mass, distribution)) in wanted.iter().filter(|wanted| wanted.1.0.is_some_and(|mass| mass > 0.1)) {
        let (found_mass, found) = found.get(slot).ok_or_else(|| format!("{slot:?} is missing"))?;
        let gap = distance(found, distribution);
        if gap > 6.0 * (0.25 / size(slot)).sqrt() || (found_mass.unwrap_or(-1.0) - mass.unwrap_or(-1.0)).abs() > 0.2 {
            return Err(format!("{slot:?}: {found_mass:?} {found:?} for {mass:?} {distribution:?}, at {}", size(slot)));
        }
    }
    match answer.log_evidence {
        Some(found) if (found - evidence(runs).ln()).abs() > 0.25 => Err(format!("evidence {found}")),
        _ => Ok(()),
    }
}

#[test]
fn the_samplers_agree_with_the_enumeration() {
    for_enumerated(20, generator::program, |text, runs| {
        let model = &compile(&if text.len() % 4 == 0 { text.into() } else { generator::continuous(text) });
        // Runs from the prior must be worth enough to find the posterior.
        let squares: f64 = runs.iter().map(|run| run.prior * run.likelihood.powi(2)).sum();
        if evidence(runs).powi(2) <= 0.2 * squares {
            return Ok(());
        }
        for (backend, filtering) in SAMPLERS.into_iter().flat_map(|backend| [(backend, false), (backend, true)]) {
            let (samples, particles) = match backend {
                Backend::Mh => (20_000, 0),
                Backend::Pimh | Backend::Pgibbs | Backend::Nuts => (2000, 3),
                _ => (4000, 4000),
            };
            // These make one inference for each prediction of a filter.
            if filtering && !matches!(backend, Backend::Importance | Backend::Smc) && posterior(runs, true).len() > 4 {
                continue;
            }
            let nursery = [None, Some(1), Some(16)][text.len() % 3];
            let options =
                Options { samples: Some(samples), particles: Some(particles), filtering, nursery, ..on(backend) };
            check_sampled(model, runs, &options).map_err(|problem| format!("{problem}\n{options:?}"))?;
        }
        Ok(())
    });
    assert_ran(&[Shortcut::Lanes, Shortcut::Resident, Shortcut::AncestorSampling, Shortcut::Tape]);
}

#[test]
fn the_shortcuts_of_mh_make_the_very_same_moves() {
    for_enumerated(4, generator::program, |text, runs| {
        if evidence(runs) == 0.0 {
            return Ok(());
        }
        // A run that can be enumerated has too few draws to be resumed in its middle.
        let text = if text.len() % 3 == 0 { generator::repeated(text, 5) } else { text.into() };
        let model = compile(&generator::continuous(&text));
        let draws = |disabled: &[Shortcut], nursery| {
            let options = Options { samples: Some(300), chains: Some(1), warmup: Some(100), ..on(Backend::Mh) };
            let answer = infer(&model, &Options { disabled: disabled.into(), nursery, draws: true, ..options });
            noted(answer).draws.unwrap().into_iter().map(|draw| draw.predictions).collect::<Vec<_>>()
        };
        let plain = draws(&[Shortcut::Tape, Shortcut::Rejoin], None);
        for (disabled, nursery) in [(&[Shortcut::Tape][..], Some(1)), (&[], None), (&[], Some(1))] {
            if let Some(step) = draws(disabled, nursery).iter().zip(&plain).position(|(fast, plain)| fast != plain) {
                return Err(format!("without {disabled:?}, and with nursery {nursery:?}, the chains part at {step}"));
            }
        }
        Ok(())
    });
    assert_ran(&[Shortcut::Tape, Shortcut::Rejoin]);
}

/// The runs are short and the programs many, so this judges only that each value can occur. The heap judges the rest.
#[test]
fn no_sampler_holds_a_stale_value() {
    for_enumerated(4, generator::program, |text, runs| {
        // So few particles must not all die.
        if runs.iter().filter(|run| run.likelihood > 0.0).map(|run| run.prior).sum::<f64>() < 0.9 {
            return Ok(());
        }
        let model = compile(&if text.len() % 4 == 0 { text.into() } else { generator::continuous(text) });
        let disabled = Vec::from_iter(Shortcut::ALL.get(text.len() % (2 * Shortcut::ALL.len())).map(|named| named.1));
        for backend in SAMPLERS {
            let particles = Some(if backend == Backend::Smc { 600 } else { 20 });
            let sizes = Options { samples: Some(40), warmup: Some(10), chains: Some(1), particles, ..on(backend) };
            let draws = text.len() % 3 == 0;
            let options = Options { nursery: Some(1), threads: Some(2), draws, disabled: disabled.clone(), ..sizes };
            let answer = model.infer(&options, &()).map(noted).map_err(|fault| format!("{fault}\n{options:?}"))?;
            check_possible(&reported(&answer), &posterior(runs, false))?;
        }
        Ok(())
    });
    assert_ran(&[Shortcut::Lanes, Shortcut::AncestorSampling, Shortcut::Tape]);
}
