//! Compares a report with the part of one that a case expects.

use sprag_core::journal::{Report, Status};
use sprag_core::value::from_serde;
use sprag_core::{Code, Error, Map, Value};

use crate::cli::{report, text};

/// So many characters of a value are shown.
const SHOWN: usize = 300;

/// What is wrong, a line each.
pub fn problems(expected: &Map, report: &Report) -> Result<Vec<String>, Error> {
    let mut problems = Vec::new();
    // A case that does not say how the run ends expects it to complete. None expects a missing stub.
    let names_an_ending = ["status", "error", "pending"].iter().any(|key| expected.get(key).is_some());
    if report.status != Status::Paused && (names_an_ending || report.status == Status::Completed) {
        let found = from_serde(report).map_err(|why| Error::new(Code::Internal, why))?;
        compare("", &expected.clone().into(), Some(&found), &mut problems);
        if problems.is_empty() {
            return Ok(problems);
        }
    }
    if report.status != Status::Completed {
        problems.extend(report.error.as_ref().map(|error| format!("{}: {}", error.code, text::error(error))));
        let waits = report.pending.iter().map(|it| format!("`{}` {}", it.id, report::wait(&it.wait, None)));
        problems.extend(waits.map(|wait| format!("{wait}\n  hint: give it an entry in the case's `answers`")));
        problems.extend(problems.is_empty().then(|| format!("the run is {}", report.status)));
    }
    Ok(problems)
}

/// An object may have further fields. A list has exactly the expected elements.
fn compare(path: &str, expected: &Value, found: Option<&Value>, problems: &mut Vec<String>) {
    match (expected, found) {
        (Value::Object(fields), Some(found @ Value::Object(_))) => {
            for (name, field) in fields.iter() {
                let path = if path.is_empty() { name.to_string() } else { format!("{path}.{name}") };
                compare(&path, field, found.get(name), problems);
            }
        }
        (Value::List(expected), Some(Value::List(found))) if expected.len() == found.len() => {
            for (at, (expected, found)) in expected.iter().zip(found.iter()).enumerate() {
                compare(&format!("{path}[{at}]"), expected, Some(found), problems);
            }
        }
        _ if found == Some(expected) => {}
        _ => {
            let found = found.map_or("nothing".into(), |found| text::value(found, SHOWN));
            problems.push(format!(
                "{}: expected {}, found {found}",
                text::one_line(path),
                text::value(expected, SHOWN)
            ));
        }
    }
}
