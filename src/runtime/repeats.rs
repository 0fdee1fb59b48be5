//! Smaller repeats of an inference, where nothing within one run of it shows its error: where states were pruned, where
//! particles merge and so have no ancestry, and where all the runs share one sampled `conditional`.

use crate::answer::{Answer, FEW_REPEATS, LEAST_REPEATS, REPEATS, Spread, Warning};
use crate::fault::{FaultKind, Result};
use crate::infer::{DEFAULT_SAMPLES, Doubt};
use crate::options::{Backend, Options, Unit};
use crate::random;
use crate::shortcut::Shortcut;

/// The repeats are made small enough to take this much work in all, in about nanoseconds, if they can be.
const FREE_WORK: u64 = 1_500_000;
/// An answer that has taken this much gets half as many repeats, of half the size, if they are small. So does any pruned
/// answer whose repeats cannot be made free, since those overstate its errors in any case.
const COSTLY_WORK: u64 = 250_000_000;
/// A repeat finds most of what is costly in the answer's memo, which the count of work does not show. So it takes more
/// states than usual for unions to pay.
const LEAST_FOR_UNIONS: usize = 128;

/// How many times larger a sampled `conditional` is made under these outer `options`, so that the whole converges. It is a
/// square root, since each outer run may have an inner query of its own (Rainforth et al. 2018).
pub(super) fn inner_scale(options: &Options) -> f64 {
    let particles = options.particles.filter(|_| options.backend == Backend::Smc);
    (options.samples.max(particles).unwrap_or(0) as f64 / DEFAULT_SAMPLES as f64).max(1.0).sqrt()
}

/// Whether they have shown that particles with beliefs are too few.
pub(super) fn have_failed_beliefs(answer: &Answer) -> bool {
    let disagree = |warning: &Warning| matches!(warning, Warning::RepeatsDisagree { .. });
    answer.backend == Backend::Marginal && !answer.effort.beliefs.is_empty() && answer.warnings.iter().any(disagree)
}

/// Raises the errors of `answer` to what its repeats show. `infer` makes one, with inner queries so many times smaller.
pub(super) fn widen(
    answer: &mut Answer,
    options: &Options,
    doubt: Option<Doubt>,
    has_sampled_inner: bool,
    infer: impl Fn(&Options, usize) -> Result<Answer>,
) {
    let mut repeat = Options { backend: answer.backend, draws: false, ..options.clone() };
    let is_population = answer.backend.unit() == Unit::Particles;
    let size = if is_population { answer.effort.particles } else { options.samples.or(answer.effort.samples) };
    let size = doubt.map(|doubt| doubt.size).or(size).unwrap_or(usize::MAX);
    let Some(most_shrink) = Spread::most_shrink(size) else { return };
    let wanted = match doubt {
        _ if answer.interrupted || options.best => return,
        _ if has_sampled_inner => REPEATS,
        Some(doubt) => (doubt.work.saturating_mul(REPEATS as u64) / FREE_WORK) as usize,
        None => return,
    };
    let (mut repeats, mut shrink) = (REPEATS, wanted.clamp(1, most_shrink));
    // A state costs several times as much in a small population, and then the repeats would take longer than the answer.
    let is_pruned = answer.effort.mass_pruned.is_some();
    let is_costly = doubt.is_some_and(|doubt| doubt.work >= COSTLY_WORK) || is_pruned && wanted > most_shrink;
    if is_costly && !has_sampled_inner && size / shrink < LEAST_FOR_UNIONS {
        (repeats, shrink) = (FEW_REPEATS, Spread::most_shrink(size / 2).map_or(shrink, |most| 2 * most));
    }
    if !is_population {
        repeat.samples = Some(size / shrink);
    } else if doubt.is_some() || answer.backend == Backend::Smc {
        repeat.particles = Some(size / shrink);
        repeat.disabled.push(Shortcut::Elimination);
        repeat.disabled.extend((size / shrink < LEAST_FOR_UNIONS).then_some(Shortcut::Unions));
    }
    let mut spread = Spread::new(answer);
    for number in 0..repeats {
        // More would only sharpen the errors of an answer that has to be made again with more states.
        if repeats == FEW_REPEATS && number == LEAST_REPEATS && spread.is_damning(answer, size, shrink) {
            break;
        }
        repeat.seed = random::derive(options.seed, &[random::REPEATS, number as u64]);
        match infer(&repeat, shrink) {
            Ok(other) if other.interrupted => break,
            Ok(other) => spread.add(answer, &other),
            Err(fault) if fault.kind == FaultKind::Interrupted => break,
            // A smaller population may die out where the answer's did not.
            Err(_) => {}
        }
    }
    spread.widen(answer, size, shrink, has_sampled_inner);
}
