//! What an answer says about itself, in words.

use super::figures::{count, counted, duration, rounded, significant};
use crate::{Answer, Backend, Conjugate, Estimate, MadeUp, Method, Predictive};

const MOST_NAMES: usize = 4;
/// Searches whose log posteriors differ by less than this have found one mode.
const SAME_HEIGHT: f64 = 0.01;

/// Whether the answer is exact, and of what.
pub fn verdict(answer: &Answer) -> String {
    let Some(estimate) = &answer.estimate else { return inference(answer) };
    let ending = match (answer.interrupted, estimate.converged) {
        (true, _) => "interrupted after",
        (_, true) => "converged in",
        _ => "did not converge in",
    };
    let method = if estimate.method == Method::MonteCarloEm { "Monte Carlo EM" } else { "L-BFGS" };
    format!("Posterior mode{}, by {method}: {ending} {}", scope(answer), counted(estimate.iterations, "iteration"))
}

/// What kind of answer the backend gave.
pub fn inference(answer: &Answer) -> String {
    let subject = match (answer.best, answer.filtering) {
        (true, _) => "most probable run",
        (_, true) => "filtering posterior",
        _ if answer.checks.as_ref().is_some_and(|checks| checks.predictive == Some(Predictive::Prior)) => "prior",
        _ => "posterior",
    };
    let quality = match (answer.interrupted, answer.exact) {
        (true, _) => "Unfinished",
        (_, true) => "Exact",
        _ => "Approximate",
    };
    let lag = answer.lag.map(|lag| format!(" with a lag of {}", counted(lag, "row"))).unwrap_or_default();
    format!("{quality} {subject}{lag}{}, by {}", scope(answer), answer.backend)
}

/// The words that follow a noun to say which query ran, and whether on made-up data.
pub fn scope(answer: &Answer) -> String {
    let query = answer.query.map(|query| format!(" of `{query}`")).unwrap_or_default();
    if answer.made_up.is_empty() { query } else { query + " given made-up data" }
}

/// The names of made-up data with their seed, if there is any.
pub fn made_up(values: &[MadeUp]) -> Option<String> {
    let by_seed = values.chunk_by(|one, next| one.seed == next.seed).map(|values| {
        let mut names: Vec<_> = values.iter().take(MOST_NAMES).map(|value| value.name.clone()).collect();
        if values.len() > MOST_NAMES {
            names.push(format!("{} more", count(values.len() - MOST_NAMES)));
        }
        format!("{} drawn once with seed {}", names.join(", "), values[0].seed)
    });
    (!values.is_empty()).then(|| by_seed.collect::<Vec<_>>().join("; "))
}

/// Why `auto` chose the backend, if it did.
pub fn choice(answer: &Answer) -> Option<String> {
    Some(format!("chosen because {}", answer.reason.as_ref().filter(|_| answer.estimate.is_none())?))
}

/// Which draws were kept as beliefs.
fn beliefs(families: &[Conjugate], is_exact: bool) -> Option<String> {
    let (last, others) = families.split_last()?;
    let others = Vec::from_iter(others.iter().map(|family| family.name())).join(", ");
    let names = if others.is_empty() { last.name().to_owned() } else { format!("{others} and {}", last.name()) };
    Some(format!("{names} draws {} as beliefs", if is_exact { "summed out" } else { "kept" }))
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
    let estimate = answer.estimate.as_ref();
    let restarts = |estimate: &Estimate| {
        let best = estimate.restarts.iter().copied().fold(f64::NEG_INFINITY, f64::max);
        let as_good = estimate.restarts.iter().filter(|&&other| other > best - SAME_HEIGHT).count();
        format!("reached from {as_good} of {} starts", estimate.restarts.len())
    };
    let error = answer.log_evidence_mcse.filter(|&error| error >= 0.005);
    let error = error.map(|error| format!(" ± {}", rounded(error, 0.01))).unwrap_or_default();
    let facts = [
        made_up(&answer.made_up),
        estimate.map(|estimate| format!("log likelihood {}", evidence(estimate.log_likelihood))),
        estimate.map(|estimate| format!("log posterior {}", evidence(estimate.log_posterior))),
        estimate.filter(|estimate| estimate.restarts.len() > 1).map(restarts),
        estimate.map(|estimate| counted(estimate.evaluations, "evaluation")),
        answer
            .log_evidence
            .map(|log| format!("log evidence {}{error}", evidence(if log.abs() < 1e-12 { 0.0 } else { log }))),
        effort.samples.map(draws),
        effort.particles.filter(|_| answer.backend != Backend::Marginal).map(|size| counted(size, "particle")),
        effort.populations.map(|count| format!("pooled over {}", counted(count, "population"))),
        effort.acceptance.filter(|_| effort.gradients.is_none()).map(|share| format!("{}% accepted", percent(share))),
        effort.temperatures.map(|temperatures| format!("up to {}", counted(temperatures, "temperature"))),
        effort.divergences.map(|divergences| counted(divergences, "divergence")),
        effort.tree_depth.filter(|&depth| depth > 0).map(|depth| format!("tree depth up to {depth}")),
        effort.e_bfmi.map(|fraction| format!("E-BFMI {}", rounded(fraction, 0.01))),
        (effort.refused > 0).then(|| format!("{} refused for overflow", counted(effort.refused, "run"))),
        effort.weights_ess.filter(|_| !answer.exact).map(|ess| format!("weights' ESS {}", count(ess.round() as usize))),
        effort.ancestors.map(|ancestors| counted(ancestors, "surviving ancestor")),
        effort.elimination.map(|done| format!("{} summed out by a junction tree", counted(done.draws, "draw"))),
        effort.elimination.map(|done| format!("largest table {}", count(done.largest_table))),
        beliefs(&effort.beliefs, answer.exact || effort.gradients.is_some()),
        effort.peak_states.map(|states| format!("at most {}", counted(states, "state"))),
        effort.mass_pruned.filter(|&mass| mass > 0.0).map(|mass| format!("up to {}% of a step pruned", percent(mass))),
        (!answer.exact || estimate.is_some()).then(|| format!("seed {}", answer.seed)),
        Some(duration(answer.seconds)),
    ];
    facts.into_iter().flatten().collect()
}
