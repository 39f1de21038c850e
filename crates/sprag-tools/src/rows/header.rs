//! Finds the row of column names among the first rows of a table.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use sprag_core::Error;

use super::columns::Columns;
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
    let mut fitting = (0..rows.len()).filter(|at| columns.is_covered_by(&named_fields(&rows[*at], columns)));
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
    let full = rows.iter().position(is_full)?;
    let is_title = |at: usize| {
        let row = &rows[at];
        // Data frames leave the name of their index out.
        let lacks_only_first = row.cells.len() + 1 == usual && row.extent() == usual && row.cell(0).is_none();
        let is_set_off = rows[at + 1..=full].iter().any(|below| below.after_blank);
        let is_label = row.texts().next().is_some_and(|text| text.ends_with(':'));
        let heads_data = at + 1 == full && row.cells.len() > 1 && rows[full].has_number();
        is_remark(row) || is_label || !(lacks_only_first || heads_data) && (is_set_off || row.cells.len() * 2 <= usual)
    };
    Some((0..full).find(|at| !is_title(*at)).unwrap_or(full))
}

/// Says what the row that comes closest to a header lacks.
pub fn not_found<'a>(samples: impl Iterator<Item = &'a Sample> + Clone, request: &Request, is_text: bool) -> Error {
    let columns = &request.columns;
    let rows = samples.clone().flat_map(|sample| {
        let likely = by_shape(sample);
        sample.records.iter().enumerate().map(move |(at, row)| (row, likely == Some(at)))
    });
    let closest = rows
        .min_by_key(|(row, likely)| (Reverse((matches(row, columns), *likely)), row.line, Reverse(row.cells.len())));
    let found = closest.map(|(row, _)| (row, named_fields(row, columns)));
    let cut = samples.filter_map(|sample| sample.error.as_ref()).last();
    match (found, cut) {
        (Some((row, named)), cut) if columns.is_declared() && (cut.is_none() || !named.is_empty()) => {
            let names: Vec<_> = row.texts().collect();
            let error = columns.missing(&named, names.iter().map(|name| &**name));
            let error = Error { message: format!("{} in {}", error.message, row.place()), ..error };
            match &error.hint {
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
