//! Predictive checks and cross-validation, as entries of an answer's JSON.

use serde::Serialize;
use serde::ser::SerializeMap;

use super::json::{Edn, optional};
use crate::{Checks, LabelCheck, Observation, Statistic};

#[derive(Serialize)]
struct Check<'a> {
    label: Edn<'a>,
    count: usize,
    coverage: Option<f64>,
    statistics: Vec<Named<'a>>,
    intervals: &'a [Statistic],
}

#[derive(Serialize)]
struct Named<'a> {
    name: &'a str,
    #[serde(flatten)]
    statistic: Statistic,
}

#[derive(Serialize)]
struct Pointwise<'a> {
    label: Edn<'a>,
    index: usize,
    elpd: f64,
    pareto_k: f64,
}

pub(super) fn serialize_into<M: SerializeMap>(map: &mut M, checks: &Checks) -> Result<(), M::Error> {
    optional(map, "predictive", checks.predictive.map(|predictive| predictive.name()))?;
    optional(map, "checks", checks.predictive.map(|_| Vec::from_iter(checks.labels.iter().map(check))))?;
    optional(map, "loo", checks.loo)?;
    optional(map, "pointwise", checks.observations.iter().map(pointwise).collect::<Option<Vec<_>>>())
}

fn check(check: &LabelCheck) -> Check<'_> {
    Check {
        label: Edn(&check.label),
        count: check.count,
        coverage: check.coverage(),
        statistics: check.statistics.iter().map(|(name, statistic)| Named { name, statistic: *statistic }).collect(),
        intervals: &check.intervals,
    }
}

fn pointwise(observation: &Observation) -> Option<Pointwise<'_>> {
    let loo = observation.loo?;
    // A shape that could not be fitted must fail a script's test, as a null might not.
    let pareto_k = loo.pareto_k.clamp(f64::MIN, f64::MAX);
    Some(Pointwise { label: Edn(&observation.label), index: observation.index, elpd: loo.elpd, pareto_k })
}
