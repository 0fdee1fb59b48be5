//! What an answer says about itself, in words.

use super::figures::{count, counted, duration, rounded, significant};
use crate::{Answer, Backend};

/// Whether the answer is exact, and of what.
pub fn verdict(answer: &Answer) -> String {
    let subject = match (answer.best, answer.filtering) {
        (true, _) => "most probable run",
        (_, true) => "filtering posterior",
        _ => "posterior",
    };
    let quality = match (answer.interrupted, answer.exact) {
        (true, _) => "Unfinished",
        (_, true) => "Exact",
        _ => "Approximate",
    };
    format!("{quality} {subject}, by {}", answer.backend)
}

/// Why `auto` chose the backend, if it did.
pub fn choice(answer: &Answer) -> Option<String> {
    Some(format!("chosen because {}", answer.reason.as_ref()?))
}

/// The evidence, the work done and the time taken.
pub fn facts(answer: &Answer) -> Vec<String> {
    let effort = &answer.effort;
    let percent = |share: f64| significant(100.0 * share, 2);
    let evidence = |log: f64| if answer.exact { significant(log, 7) } else { rounded(log, 0.01) };
    let draws = |samples| match effort.chains {
        Some(chains) => format!("{} in {}", counted(samples, "draw"), counted(chains, "chain")),
        None => counted(samples, "draw"),
    };
    let facts = [
        answer.log_evidence.map(|log| format!("log evidence {}", evidence(if log.abs() < 1e-12 { 0.0 } else { log }))),
        effort.samples.map(draws),
        effort.particles.filter(|_| answer.backend != Backend::Marginal).map(|size| counted(size, "particle")),
        effort.acceptance.map(|share| format!("{}% accepted", percent(share))),
        effort.weights_ess.filter(|_| !answer.exact).map(|ess| format!("weights' ESS {}", count(ess.round() as usize))),
        effort.ancestors.map(|ancestors| counted(ancestors, "surviving ancestor")),
        effort.peak_states.map(|states| format!("at most {}", counted(states, "state"))),
        effort.mass_pruned.filter(|&mass| mass > 0.0).map(|mass| format!("up to {}% of a step pruned", percent(mass))),
        (!answer.exact).then(|| format!("seed {}", answer.seed)),
        Some(duration(answer.seconds)),
    ];
    facts.into_iter().flatten().collect()
}
