//! What rounding must not decide: the bits of a seeded draw, and the count of very rare successes.

use std::process::Command;

use crate::distributions::{assert_near, evaluated};
use crate::support::{VERGER, finish};

#[test]
fn a_seed_gives_the_same_bits_whichever_code_the_system_picks_for_the_processor() {
    let draws = "(for [d [(log-normal 0 1) (exponential 1) (gamma 0.3 1) (beta 0.5 2) (weibull 1.5 1) (cauchy 0 1)
                          (student-t 3) (dirichlet [0.5 2])]]
                   (repeatedly 10000 #(let [x (sample* d)] [x (observe* d x)])))";
    let functions = "(for [f [exp log expm1 log1p sin cos tan atan tanh digamma #(pow % 1.7)]]
                       (repeatedly 10000 #(f (rand 20))))";
    let [usual, plain] = ["", "glibc.cpu.hwcaps=-FMA,-AVX2,-FMA4"].map(|tunables| {
        let mut command = Command::new(VERGER);
        command.args(["eval", "--seed", "1", &format!("[{draws} {functions}]")]).env("GLIBC_TUNABLES", tunables);
        finish(&mut command, "")
    });
    assert_eq!(usual.status, Some(0), "{}", usual.stderr);
    assert!(usual.stdout == plain.stdout);
}

#[test]
fn a_binomial_with_a_tiny_chance_has_its_mean() {
    for (trials, chance) in [(1e15, 1.6e-16), (1e15, 3e-15), (9e15, 1e-13), (1e9, 0.9e-8), (1e8, 1.1e-8)] {
        let mean = format!("(mean (repeatedly 20000 #(sample* (binomial {trials:.0} {chance:e}))))");
        assert_near(&mean, trials * chance, 4.0 * f64::sqrt(trials * chance / 20000.0));
    }
    assert_eq!(evaluated("(sample* (binomial 1000 0))"), "0");
}
