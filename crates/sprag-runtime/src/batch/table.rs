//! The rows' results as a table: `row`, `status`, the inputs, the outputs, `error` and `run`.

use std::borrow::Cow;
use std::collections::HashSet;
use std::io::{self, Write};

use sprag_core::{Map, Value};

use super::row::Line;

const OWN: [&str; 4] = ["row", "status", "error", "run"];

pub(super) fn write(to: impl Write, delimiter: u8, lines: &[Line]) -> io::Result<()> {
    let outputs = |line: &Line| match &line.report.outputs {
        Some(fields @ Value::Object(_)) => fields.clone(),
        other => Value::object(other.clone().map(|value| ("outputs", value))),
    };
    let results: Vec<Value> = lines.iter().map(outputs).collect();
    let (inputs, outputs) = (keys(lines.iter().filter_map(|line| line.inputs.as_ref())), keys(results.iter()));
    // A name that is taken gets a prefix, and an output has the first claim.
    let named = |prefix: &str, key: &str, is_taken| if is_taken { format!("{prefix}.{key}") } else { key.to_owned() };
    let input_names = inputs.iter().map(|key| named("inputs", key, OWN.contains(key) || outputs.contains(key)));
    let output_names = outputs.iter().map(|key| named("outputs", key, OWN.contains(key)));
    let header = ["row", "status"].map(String::from).into_iter().chain(input_names).chain(output_names);

    let mut table = csv::WriterBuilder::new().delimiter(delimiter).from_writer(to);
    table.write_record(header.chain(["error", "run"].map(String::from)).map(|name| as_text(&name).into_owned()))?;
    for (line, result) in lines.iter().zip(&results) {
        let given = inputs.iter().map(|key| cell(line.inputs.as_ref().and_then(|inputs| inputs.get(key))));
        let error = line.report.error.as_ref().map_or(String::new(), |error| format!("{}: {error}", error.code));
        let record = [line.row.to_string(), line.report.status.to_string()].into_iter().chain(given);
        let record = record.chain(outputs.iter().map(|key| cell(result.get(key))));
        table.write_record(record.chain([as_text(&error).into_owned(), line.report.run.clone()]))?;
    }
    table.flush()
}

/// The keys of these objects, in the order in which they first appear.
fn keys<'a>(objects: impl Iterator<Item = &'a Value>) -> Vec<&'a str> {
    let mut seen = HashSet::new();
    objects.filter_map(Value::as_object).flat_map(Map::keys).filter(|key| seen.insert(*key)).collect()
}

fn cell(value: Option<&Value>) -> String {
    match value {
        None | Some(Value::Null) => String::new(),
        Some(Value::String(text)) => as_text(text).into_owned(),
        Some(other) => other.to_string(),
    }
}

/// A spreadsheet runs a cell that starts with one of these signs, unless a `'` comes first.
fn as_text(text: &str) -> Cow<'_, str> {
    let is_formula = text.starts_with(['\t', '\r', '\n'])
        || text.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
    if is_formula { format!("'{text}").into() } else { text.into() }
}
