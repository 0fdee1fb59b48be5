//! Answers as JSON and JSON Lines. Labels and values are EDN in strings, and a number that is not finite is null.

use std::io::{self, Write};

use serde::ser::{Serialize, SerializeMap, SerializeSeq, Serializer};

use super::json_writer::JsonWriter;
use crate::{Accuracy, Answer, Conjugate, Datum, Element, Prediction, Probabilities, Status, Summary, Wording};

const QUANTILES: [(&str, f64); 7] =
    [("0.025", 0.025), ("0.05", 0.05), ("0.25", 0.25), ("0.5", 0.5), ("0.75", 0.75), ("0.95", 0.95), ("0.975", 0.975)];
/// The density of a mixture is given at the ends of so many equal steps.
const CURVE_STEPS: usize = 40;

/// Writes one JSON document, such as an [`Answer`], with each item of its outermost arrays on a line.
pub fn write_json(out: &mut impl Write, document: &impl Serialize) -> io::Result<()> {
    document.serialize(&mut JsonWriter::new(&mut *out, true))?;
    out.write_all(b"\n")
}

/// Writes one line of JSON Lines, such as a [`Prediction`].
pub fn write_json_line(out: &mut impl Write, item: &impl Serialize) -> io::Result<()> {
    item.serialize(&mut JsonWriter::new(&mut *out, false))?;
    out.write_all(b"\n")
}

impl Serialize for Answer {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (mut map, effort) = (serializer.serialize_map(None)?, &self.effort);
        if let Some(estimate) = &self.estimate {
            map.serialize_entry("converged", &estimate.converged)?;
            map.serialize_entry("log_likelihood", &estimate.log_likelihood)?;
            map.serialize_entry("log_posterior", &estimate.log_posterior)?;
            map.serialize_entry("method", estimate.method.name())?;
            map.serialize_entry("iterations", &estimate.iterations)?;
            map.serialize_entry("evaluations", &estimate.evaluations)?;
            map.serialize_entry("restarts", &estimate.restarts)?;
            map.serialize_entry("parameters", &Vec::from_iter(estimate.parameters.iter().map(numbers)))?;
        }
        map.serialize_entry("backend", self.backend.name())?;
        optional(&mut map, "reason", self.reason.as_ref())?;
        optional(&mut map, "query", self.query.map(|query| query.name()))?;
        map.serialize_entry("exact", &self.exact)?;
        optional(&mut map, "made_up", Some(&self.made_up).filter(|made_up| !made_up.is_empty()))?;
        for (key, holds) in [("filtering", self.filtering), ("best", self.best), ("interrupted", self.interrupted)] {
            optional(&mut map, key, holds.then_some(true))?;
        }
        optional(&mut map, "lag", self.lag)?;
        map.serialize_entry("seed", &self.seed)?;
        map.serialize_entry("seconds", &self.seconds)?;
        map.serialize_entry("log_evidence", &self.log_evidence)?;
        optional(&mut map, "log_evidence_mcse", self.log_evidence_mcse)?;
        optional(&mut map, "samples", effort.samples)?;
        optional(&mut map, "chains", effort.chains)?;
        optional(&mut map, "particles", effort.particles)?;
        optional(&mut map, "populations", effort.populations)?;
        optional(&mut map, "acceptance", effort.acceptance)?;
        optional(&mut map, "refused", Some(effort.refused).filter(|&count| count > 0))?;
        optional(&mut map, "gradients", effort.gradients)?;
        optional(&mut map, "divergences", effort.divergences)?;
        optional(&mut map, "tree_depth", effort.tree_depth)?;
        optional(&mut map, "at_tree_limit", effort.at_tree_limit)?;
        optional(&mut map, "e_bfmi", effort.e_bfmi)?;
        optional(&mut map, "weights_ess", effort.weights_ess)?;
        optional(&mut map, "ancestors", effort.ancestors)?;
        optional(&mut map, "peak_states", effort.peak_states)?;
        optional(&mut map, "mass_pruned", effort.mass_pruned)?;
        optional(&mut map, "elimination", effort.elimination)?;
        let beliefs = Vec::from_iter(effort.beliefs.iter().map(|family| family.name()));
        optional(&mut map, "beliefs", Some(beliefs).filter(|beliefs| !beliefs.is_empty()))?;
        map.serialize_entry("shortcuts", &Vec::from_iter(self.shortcuts.iter().map(|shortcut| shortcut.name())))?;
        map.serialize_entry("warnings", &Wording::CommandLine.sentences(&self.warnings))?;
        map.serialize_entry("predictions", &self.predictions)?;
        optional(&mut map, "accuracy", Some(&self.accuracies).filter(|all| !all.is_empty()))?;
        self.checks.as_ref().map_or(Ok(()), |checks| super::checks::serialize_into(&mut map, checks))?;
        map.end()
    }
}

impl Serialize for Accuracy {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("label", &Edn(&self.label))?;
        map.serialize_entry("steps", &self.steps())?;
        map.serialize_entry("share", &self.share())?;
        map.serialize_entry("log_loss", &self.log_loss)?;
        map.serialize_entry("classes", &Vec::from_iter(self.classes.iter().map(Edn)))?;
        map.serialize_entry("confusion", &self.confusion)?;
        map.end()
    }
}

impl Serialize for Prediction {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        summary(named(serializer, self)?, self)
    }
}

/// A prediction on a stream, which serialises with the status that its filter had when it was made.
pub struct WithStatus<'a>(pub &'a Prediction, pub &'a Status);

impl Serialize for WithStatus<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (mut map, Status { exact, log_evidence, warnings, .. }) = (named(serializer, self.0)?, self.1);
        map.serialize_entry("exact", exact)?;
        map.serialize_entry("log_evidence", log_evidence)?;
        optional(&mut map, "warnings", (!warnings.is_empty()).then(|| Wording::CommandLine.sentences(warnings)))?;
        summary(map, self.0)
    }
}

#[inline]
fn named<S: Serializer>(serializer: S, prediction: &Prediction) -> Result<S::SerializeMap, S::Error> {
    let mut map = serializer.serialize_map(None)?;
    map.serialize_entry("label", &Edn(&prediction.label))?;
    map.serialize_entry("index", &prediction.index)?;
    map.serialize_entry("mass", &prediction.mass)?;
    Ok(map)
}

impl Serialize for Element {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("key", &Edn(&self.key))?;
        map.serialize_entry("mass", &self.mass)?;
        summary(map, self)
    }
}

fn summary<M: SerializeMap>(mut map: M, summary: &Summary) -> Result<M::Ok, M::Error> {
    optional(&mut map, "mean", summary.mean)?;
    optional(&mut map, "standard_error", summary.standard_error)?;
    optional(&mut map, "sd", summary.sd)?;
    optional(&mut map, "nan_share", Some(summary.nan_share).filter(|&share| share > 0.0))?;
    optional(&mut map, "quantiles", summary.is_numeric().then_some(Quantiles(summary)))?;
    optional(&mut map, "density", summary.components().map(|_| Density(summary)))?;
    if summary.ess.is_some() || summary.fit().is_some() {
        map.serialize_entry("ess", &summary.ess)?;
        map.serialize_entry("mcse", &summary.mcse)?;
    }
    if let Some(fit) = summary.fit() {
        map.serialize_entry("ess_tail", &fit.ess_tail)?;
        // Chains that are stuck apart must fail a script's test of R-hat, as a null might not.
        map.serialize_entry("r_hat", &fit.r_hat.clamp(0.0, f64::MAX))?;
    }
    optional(&mut map, "distribution", summary.distribution.as_ref().map(Distribution))?;
    optional(&mut map, "elements", Some(&summary.elements).filter(|elements| !elements.is_empty()))?;
    map.end()
}

/// A number, or arrays of them. Anything else is null.
fn numbers(datum: &Datum) -> serde_json::Value {
    datum.as_slice().map_or_else(|| datum.as_f64().into(), |items| items.iter().map(numbers).collect())
}

#[inline(always)]
pub(super) fn optional<M: SerializeMap>(map: &mut M, key: &str, value: Option<impl Serialize>) -> Result<(), M::Error> {
    let Some(value) = value else { return Ok(()) };
    map.serialize_entry(key, &value)
}

/// A datum that serialises as a string of EDN.
pub struct Edn<'a>(pub &'a Datum);

impl Serialize for Edn<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self.0)
    }
}

struct Quantiles<'a>(&'a Summary);

impl Serialize for Quantiles<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(QUANTILES.map(|(key, share)| (key, self.0.quantile(share))))
    }
}

/// A family with its parameters, or for a mixture some points of its curve.
struct Density<'a>(&'a Summary);

impl Serialize for Density<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        let components = self.0.components().unwrap_or_default();
        let [only] = &components[..] else {
            let [low, high] = [0.001, 0.999].map(|share| self.0.quantile(share).unwrap_or(f64::NAN));
            let points = (0..=CURVE_STEPS).map(|step| low + (high - low) * step as f64 / CURVE_STEPS as f64);
            map.serialize_entry("family", "mixture")?;
            map.serialize_entry("components", &components.len())?;
            map.serialize_entry("x", &Vec::from_iter(points.clone()))?;
            map.serialize_entry("y", &Vec::from_iter(points.map(|x| self.0.density(x))))?;
            return map.end();
        };
        let is_normal = only.family == Conjugate::Normal;
        let arguments = if is_normal { [only.shift, only.scale] } else { only.parameters };
        map.serialize_entry("family", only.family.name())?;
        for (name, argument) in only.family.parameters().iter().zip(arguments) {
            map.serialize_entry(name, &argument)?;
        }
        if !is_normal && !only.is_standard() {
            map.serialize_entry("shift", &only.shift)?;
            map.serialize_entry("scale", &only.scale)?;
        }
        map.end()
    }
}

struct Distribution<'a>(&'a Probabilities);

impl Serialize for Distribution<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        #[derive(serde::Serialize)]
        struct Row<'a> {
            value: &'a str,
            probability: f64,
        }
        let mut rows = serializer.serialize_seq(None)?;
        self.0.try_for_each_printed(|value, probability| rows.serialize_element(&Row { value, probability }))?;
        rows.end()
    }
}
