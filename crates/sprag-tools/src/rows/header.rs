//! Finds the row of column names among the first rows of a table.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use sprag_core::Error;

use super::columns::Columns;
use super::number::is_number;
use super::table::{Record, Records};
use super::{Request, refuse};

/// How many rows are searched for the header.
pub const SAMPLE_ROWS: usize = 100;
pub const SAMPLE_SIZE: usize = 4 << 20;

/// The first rows that are not empty.
#[derive(Default)]
pub struct Sample {
    pub records: Vec<Record>,
    /// What cut it short. Under the wrong delimiter that says nothing about the file.
    error: Option<Error>,
    size: usize,
}

impl Sample {
    pub fn take(records: &mut dyn Records) -> Self {
        let mut sample = Self::default();
        loop {
            match records.next_record() {
                Ok(Some(record)) => {
                    if !sample.add(record) {
                        return sample;
                    }
                }
                end => return Self { error: end.err(), ..sample },
            }
        }
    }

    /// Returns whether there is room for more.
    pub fn add(&mut self, record: Record) -> bool {
        self.size += record.texts().map(|text| text.len() + 32).sum::<usize>();
        self.records.push(record);
        self.records.len() < SAMPLE_ROWS && self.size < SAMPLE_SIZE
    }
}

fn named_fields(record: &Record, columns: &Columns) -> BTreeSet<usize> {
    record.texts().flat_map(|name| columns.named_by(&name)).collect()
}

/// How many fields a row names.
pub fn matches(record: &Record, columns: &Columns) -> usize {
    named_fields(record, columns).len()
}

/// The first row that names every required field, unless it is a title that happens to.
pub fn by_names(sample: &Sample, columns: &Columns) -> Option<usize> {
    let rows = &sample.records;
    let mut fitting = (0..rows.len()).filter(|at| {
        let named = named_fields(&rows[*at], columns);
        columns.is_covered_by(&named) && (named.len() > 1 || !is_among_data(rows, *at))
    });
    let first = fitting.next()?;
    let could_be_title = rows[first].cells.len() <= 2 && matches(&rows[first], columns) == 1;
    let heads_a_wider_table = |at: &usize| {
        let (header, below) = (&rows[*at], &rows[at + 1..]);
        let wider = |row: &&Record| row.width == header.width && row.cells.len() > rows[first].cells.len();
        (*at == first + 1 || header.after_blank || matches(header, columns) > 1)
            && header.cells.len() > rows[first].cells.len()
            && below.iter().filter(wider).count() * 2 > below.len()
    };
    Some(fitting.find(heads_a_wider_table).filter(|_| could_be_title).unwrap_or(first))
}

/// Whether the rows right above look like a table already. One word that is a field's name is then only a value.
fn is_among_data(rows: &[Record], at: usize) -> bool {
    let start = rows[..=at].iter().rposition(|row| row.after_blank).unwrap_or(0);
    let above = || rows[start..at].iter().filter(|row| !is_remark(row) && !is_label(row));
    let alike = rows[at..].iter().filter(|row| row.cells.len() > 1 && row.width == rows[at].width).count();
    let starts_a_table = alike > 1 && alike * 5 >= (rows.len() - at) * 4;
    above().count() > 3 && !starts_a_table || above().any(|row| row.cells.len() >= rows[at].cells.len().max(2))
}

/// A detail of an export, such as `Date:` and its value.
fn is_label(record: &Record) -> bool {
    record.texts().next().is_some_and(|text| text.ends_with(':') || text.contains(": "))
}

/// Whether the row under the header gives the units of the numbers in the row below it.
pub fn is_units(row: &Record, below: &Record) -> bool {
    const UNITS: [&str; 16] =
        ["kg", "g", "mg", "km", "m", "cm", "mm", "l", "ml", "h", "min", "s", "ms", "pcs", "eur", "usd"];
    let is_unit = |text: &str| {
        let is_bracketed = text.starts_with(['(', '[']) && text.ends_with([')', ']']) && !is_number(text);
        is_bracketed
            || text.starts_with(['$', '€', '£', '¥', '%', '°']) && !text.contains(char::is_numeric)
            || UNITS.contains(&text.to_lowercase().as_str())
    };
    let heads_number = |at: usize| below.cell(at).is_some_and(|cell| is_number(&cell.text()));
    row.texts().any(|text| is_unit(&text))
        && row.cells.iter().all(|(at, cell)| cell.text() == "-" || is_unit(&cell.text()) && heads_number(*at))
}

/// A comment, or the fence of a code block.
pub fn is_remark(record: &Record) -> bool {
    record.texts().next().is_some_and(|text| ["# ", "// ", "```"].iter().any(|sign| text.starts_with(sign)))
}

/// With no names to look for: the first row that is about as full as the table's usual row.
pub fn by_shape(sample: &Sample) -> Option<usize> {
    let rows = &sample.records;
    let mut counts = BTreeMap::new();
    for row in rows.iter().filter(|row| row.cells.len() > 1 && !is_remark(row)) {
        *counts.entry(row.cells.len()).or_insert(0) += 1;
    }
    let usual = counts.into_iter().max_by_key(|(_, rows)| *rows).map_or(1, |(cells, _)| cells);
    let is_full = |row: &Record| row.cells.len() >= usual && !(is_remark(row) && row.cells.len() == 1);
    let is_detail = |row: &Record| row.texts().map(|text| text.ends_with(':')).eq([true, false]);
    let full = rows.iter().position(|row| is_full(row) && !is_detail(row)).or_else(|| rows.iter().position(is_full))?;
    let is_title = |at: usize| {
        let row = &rows[at];
        // Data frames leave the name of their index out.
        let lacks_only_first = row.cells.len() + 1 == usual && row.cell(0).is_none() && rows[full].cell(0).is_some();
        let is_set_off = rows[at + 1..=full].iter().any(|below| below.after_blank);
        let heads_data = at + 1 == full && row.cells.len() > 1 && rows[full].has_number();
        is_remark(row)
            || is_label(row)
            || !(lacks_only_first || heads_data) && (is_set_off || row.cells.len() * 2 <= usual)
    };
    Some((0..full).find(|at| !is_title(*at)).unwrap_or(full))
}

/// Says what the row that comes closest to a header lacks.
pub fn not_found<'a>(samples: impl Iterator<Item = &'a Sample> + Clone, request: &Request, is_text: bool) -> Error {
    let columns = &request.columns;
    let rows = samples.clone().flat_map(|sample| {
        let likely = by_shape(sample);
        let rows =
            sample.records.iter().enumerate().filter(|(_, row)| !columns.is_covered_by(&named_fields(row, columns)));
        rows.map(move |(at, row)| (row, likely == Some(at)))
    });
    let closest = rows
        .min_by_key(|(row, likely)| (Reverse((matches(row, columns), *likely)), row.line, Reverse(row.cells.len())));
    let found = closest.map(|(row, _)| (row, named_fields(row, columns)));
    let cut = samples.clone().filter_map(|sample| sample.error.as_ref()).last();
    match (found, cut) {
        (Some((row, named)), cut) if columns.is_declared() && (cut.is_none() || !named.is_empty()) => {
            let names: Vec<_> = row.texts().collect();
            let error = columns.missing(&named, names.iter().map(|name| &**name));
            let error = Error { message: format!("{} in {}", error.message, row.place()), ..error };
            let mut all = samples.flat_map(|sample| &sample.records);
            let doubted = all.find(|row| columns.is_covered_by(&named_fields(row, columns)));
            match &error.hint {
                Some(hint) if let Some(row) = doubted => {
                    let hint = format!("{hint}; if {} is the header, put an empty row above it", row.place());
                    error.hint(hint)
                }
                Some(hint) if is_text && named.is_empty() && names.len() == 1 && !hint.starts_with("did") => {
                    let option = request.caller.option("delimiter", "SIGN");
                    let hint = format!("{hint}; if another sign separates the cells, use {option}");
                    error.hint(hint)
                }
                _ => error,
            }
        }
        (_, Some(error)) => error.clone(),
        (_, None) => refuse("the file is empty").hint("it needs at least a row of column names"),
    }
}
