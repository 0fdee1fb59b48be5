//! Maps that are shaped like weights: from flags and files, to JSON and to the rows of a table.

use std::path::Path;

use serde_json::Value;
use verger::data::read_source;
use verger::{Datum, Fault, Result, Source, read_datum};

/// What a flag such as `--weights` gives.
#[derive(Clone)]
pub struct Given {
    pub weights: Datum,
    /// The whole answer of `verger learn`, if they come from one.
    pub fit: Value,
}

/// Reads an EDN map, or a file that holds one or the JSON of `verger learn`.
pub fn read(flag: &str, text: &str) -> Result<Given> {
    let path = Path::new(text);
    if text.trim_start().starts_with('{') || path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("edn")) {
        let source = if text.trim_start().starts_with('{') { Source::new(flag, text) } else { read_source(path)? };
        return Ok(Given { weights: read_datum(&source)?, fit: Value::Null });
    }
    let help = format!(
        "{flag} takes a map such as '{{:goal 2, :mud -1}}', an .edn file, or the JSON that `verger learn` writes"
    );
    let source = read_source(path).map_err(|fault| fault.help(&help))?;
    let wrong = |why: String| Fault::new(format!("{} {why}", source.name())).help(&help);
    let fit: Value = serde_json::from_str(source.text()).map_err(|error| wrong(format!("is not JSON: {error}")))?;
    let entries = fit["weights"].as_object().ok_or_else(|| wrong("has no \"weights\"".into()))?;
    let entry = |(name, weight): (&String, &Value)| {
        let key = read_datum(&Source::new(flag, name))
            .map_err(|_| wrong(format!("has a weight whose name is not EDN: {name}")))?;
        Ok((key, numbers(weight).ok_or_else(|| wrong(format!("has no number for {name}, but {weight}")))?))
    };
    Ok(Given { weights: Datum::map(entries.iter().map(entry).collect::<Result<Vec<_>>>()?), fit })
}

fn numbers(json: &Value) -> Option<Datum> {
    match json {
        Value::Array(items) => items.iter().map(numbers).collect::<Option<Vec<_>>>().map(Datum::vector),
        _ => json.as_f64().map(Datum::Float),
    }
}

/// Keys are EDN, matrices are arrays of rows, and whatever is no finite number is null.
pub fn json(numbers: &Datum) -> Value {
    match (numbers, numbers.as_slice()) {
        (Datum::Map(entries), _) => entries.iter().map(|(key, value)| (key.to_string(), json(value))).collect(),
        (_, Some(items)) => items.iter().map(json).collect(),
        _ => numbers.as_f64().into(),
    }
}

/// Each number with its name. Of a symmetric matrix, only those on or above the diagonal.
pub fn entries(numbers: &Datum) -> Vec<(String, Option<f64>)> {
    let mut found = Vec::new();
    for (key, value) in if let Datum::Map(entries) = numbers { &entries[..] } else { &[] } {
        let Some(rows) = value.as_slice() else {
            found.push((key.to_string(), value.as_f64()));
            continue;
        };
        for (row, numbers) in rows.iter().enumerate() {
            let numbers = numbers.as_slice().unwrap_or_default().iter().enumerate().skip(row);
            found.extend(numbers.map(|(column, number)| (format!("{key}[{row}][{column}]"), number.as_f64())));
        }
    }
    found
}
