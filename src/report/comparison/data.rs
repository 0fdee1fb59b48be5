//! Comparisons as JSON, JSON Lines and CSV.

use std::io::{self, Write};

use serde_json::{Map, Value, json};

use super::Case;
use crate::report::cells::{csv_error, text_cell};
use crate::report::json::{write_json, write_json_line};
use crate::{Comparison, Row, Wording};

type Setting = [(String, String)];

/// Writes one comparison, or those of a sweep under the key `sweep`.
pub fn write_comparison_json(out: &mut impl Write, cases: &[Case]) -> io::Result<()> {
    match cases {
        [case] if case.setting.is_empty() => write_json(out, &case_json(case)),
        _ => write_json(out, &json!({"sweep": cases.iter().map(case_json).collect::<Value>()})),
    }
}

/// Writes the newest row, if there is one, as a line of JSON.
pub fn write_last_row(out: &mut impl Write, setting: &Setting, comparison: &Comparison) -> io::Result<()> {
    comparison.rows.last().map_or(Ok(()), |row| write_json_line(out, &with_setting(setting, row_json(row))))
}

/// Writes a line for each row, after a column for each name that is swept.
pub fn write_comparison_csv(out: &mut impl Write, cases: &[Case]) -> io::Result<()> {
    const COLUMNS: &str =
        "backend,size,repeats,exact,seconds,mean_jsd,jsd_sd,log_evidence,ess_per_second,problem,disagreement,warnings";
    let text = |text: &str| if text.parse::<f64>().is_ok() { text.to_owned() } else { text_cell(text.to_owned()) };
    let cell = |value: &Value| match value {
        Value::Null => String::new(),
        Value::String(words) => text(words),
        Value::Array(lines) => text(&lines.iter().filter_map(Value::as_str).collect::<Vec<_>>().join(" | ")),
        Value::Object(disagreement) => text(disagreement["prediction"].as_str().unwrap_or_default()),
        _ => value.to_string(),
    };
    let mut table = csv::Writer::from_writer(out);
    let swept = cases.iter().take(1).flat_map(|case| &case.setting).map(|(name, _)| text(name));
    table.write_record(swept.chain(COLUMNS.split(',').map(text))).map_err(csv_error)?;
    for case in cases {
        for row in case.comparison.rows.iter().map(row_json) {
            let swept = case.setting.iter().map(|(_, value)| text(value));
            table.write_record(swept.chain(COLUMNS.split(',').map(|name| cell(&row[name])))).map_err(csv_error)?;
        }
    }
    table.flush()
}

fn case_json(case: &Case) -> Value {
    let Case { comparison, .. } = case;
    let reference = &comparison.reference;
    let mixing_time = |(backend, _)| (format!("{backend}"), json!(comparison.mixing_time(backend)));
    let recommended = |row: &Row| {
        let (backend, sound) = (row.options.backend.name(), comparison.is_sound(row));
        json!({"backend": backend, "size": row.size, "sound": sound, "command": case.command_for(row)})
    };
    let mut document = json!({
        "reference": {
            "backend": reference.backend.name(),
            "exact": reference.exact,
            "log_evidence": reference.log_evidence,
            "samples": reference.effort.samples,
            "particles": reference.effort.particles,
            "seconds": reference.seconds,
            "warnings": Wording::CommandLine.sentences(&reference.warnings),
        },
        "seed": comparison.seed,
        "epsilon": comparison.epsilon,
        "interrupted": comparison.interrupted,
        "mixing_time": comparison.by_backend().map(mixing_time).collect::<Map<_, _>>(),
        "recommendation": comparison.recommended().map(recommended),
        "rows": comparison.rows.iter().map(row_json).collect::<Value>(),
    });
    if let Some(query) = reference.query {
        document["query"] = json!(query.name());
    }
    if !reference.made_up.is_empty() {
        document["made_up"] = json!(reference.made_up);
    }
    with_setting(&case.setting, document)
}

fn row_json(row: &Row) -> Value {
    let disagreement = row.disagreement.as_ref();
    json!({
        "backend": row.options.backend.name(),
        "size": row.size,
        "repeats": row.repeats,
        "exact": row.exact,
        "seconds": row.seconds,
        "mean_jsd": row.mean_jsd,
        "jsd_sd": row.jsd_sd,
        "log_evidence": row.log_evidence,
        "ess_per_second": row.ess_per_second,
        "problem": row.problem.as_ref().map(ToString::to_string),
        "disagreement": disagreement.map(|it| json!({"prediction": it.prediction, "standard_errors": it.standard_errors})),
        "warnings": Wording::CommandLine.sentences(&row.warnings),
    })
}

fn with_setting(setting: &Setting, mut object: Value) -> Value {
    if let Some(fields) = object.as_object_mut().filter(|_| !setting.is_empty()) {
        fields.shift_insert(0, "setting".to_owned(), setting.iter().cloned().collect());
    }
    object
}

impl Case {
    /// The document that [`write_comparison_json`] writes.
    pub fn json(&self) -> Value {
        case_json(self)
    }

    /// The command that runs the program as `row` did.
    pub(in crate::report) fn command_for(&self, row: &Row) -> String {
        let flags: String = row.sizes().map(|(flag, size)| format!(" --{flag} {size}")).collect();
        format!("{} --backend {}{flags}", self.command, row.options.backend)
    }
}
