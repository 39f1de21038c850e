//! Turns the records of a text file or a sheet into rows, under their header.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use sprag_core::value::shorten;
use sprag_core::{Error, Map, Value};

use super::cell::{Cell, is_padding};
use super::columns::{Columns, key};
use super::decimals::{Decimals, Evidence};
use super::delimited::QUOTING;
use super::footer::Footer;
use super::header::{Sample, is_remark, is_units};
use super::{Request, Row, Source, Surveyed, misfit, number, refuse};

/// A line or a sheet's row that is not empty.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Record {
    pub line: u64,
    /// The cells that are not empty, by column and in order, so that one far to the right costs nothing.
    pub cells: Vec<(usize, Cell)>,
    /// How many cells a text file's line has, with the empty ones. `None` in a sheet.
    pub width: Option<usize>,
    pub after_blank: bool,
    /// What is wrong with its quotes.
    pub fault: Option<String>,
}

impl Record {
    pub fn cell(&self, column: usize) -> Option<&Cell> {
        self.cells.binary_search_by_key(&column, |(at, _)| *at).ok().map(|at| &self.cells[at].1)
    }

    /// The number of columns up to its last cell that is not empty.
    pub fn extent(&self) -> usize {
        self.cells.last().map_or(0, |(at, _)| at + 1)
    }

    pub fn texts(&self) -> impl Iterator<Item = Cow<'_, str>> {
        self.cells.iter().map(|(_, cell)| cell.text())
    }

    pub fn has_number(&self) -> bool {
        self.texts().any(|text| number::is_number(&text))
    }

    pub fn place(&self) -> String {
        format!("{} {}", if self.width.is_some() { "line" } else { "row" }, self.line)
    }

    pub fn preview(&self) -> String {
        format!("\"{}\"", shorten(&self.texts().take(6).collect::<Vec<_>>().join(" ").replace('\n', " "), 60))
    }
}

pub trait Records: Send {
    fn next_record(&mut self) -> Result<Option<Record>, Error>;
    fn rewind(&mut self);
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    /// With its delimiter, unless it has one column.
    Text(Option<u8>),
    Sheet,
}

/// Records, of which one is known to be the header.
pub struct Table {
    records: Box<dyn Records>,
    kind: Kind,
    pub header: Record,
    /// The header's names as they are compared.
    keys: Vec<String>,
    titles: Tally,
    /// The line of the units under the header.
    units: Option<u64>,
    /// Comments, repeated headers and rules that this pass has met.
    skipped: Tally,
}

/// Counts the rows of one sort for a note, which shows the first.
#[derive(Default)]
pub struct Tally {
    count: u64,
    first: Option<String>,
}

impl Tally {
    pub fn add(&mut self, record: &Record) {
        self.count += 1;
        self.first.get_or_insert_with(|| format!("{} ({})", record.place(), record.preview()));
    }

    pub fn note(&self, what: &str) -> Option<String> {
        let more = if self.count > 1 { format!(" and {} more", self.count - 1) } else { String::new() };
        self.first.as_ref().map(|first| format!("{what}: {first}{more}"))
    }
}

impl Table {
    pub fn new(records: Box<dyn Records>, kind: Kind, sample: &Sample, header: usize) -> Self {
        let mut titles = Tally::default();
        sample.records[..header].iter().for_each(|title| titles.add(title));
        let units = match &sample.records[header + 1..] {
            [row, below, ..] if is_units(row, below) => Some(row.line),
            _ => None,
        };
        let header = sample.records[header].clone();
        let keys = header.texts().map(|name| key(&name)).collect();
        Self { records, kind, header, keys, titles, units, skipped: Tally::default() }
    }

    pub fn rewind(&mut self) {
        self.records.rewind();
        self.skipped = Tally::default();
    }

    /// The next record below the header that may be data.
    pub fn next_data(&mut self) -> Result<Option<Record>, Error> {
        while let Some(record) = self.records.next_record()? {
            if record.line <= self.header.line {
                continue;
            }
            // With one column, a comment or a second header cannot be told from a value.
            let is_wide = self.keys.len() > 1;
            if self.units == Some(record.line)
                || self.is_in_margin(&record)
                || is_wide && (self.is_comment(&record) || is_rule(&record) || self.is_header(&record)?)
            {
                self.skipped.add(&record);
                continue;
            }
            return Ok(Some(record));
        }
        Ok(None)
    }

    /// A remark beside the table in a sheet.
    fn is_in_margin(&self, record: &Record) -> bool {
        self.kind == Kind::Sheet && record.cells.iter().all(|(at, _)| self.header.cell(*at).is_none())
    }

    fn is_comment(&self, record: &Record) -> bool {
        record.width != self.header.width && record.cell(0).is_some() && is_remark(record)
    }

    fn is_header(&self, record: &Record) -> Result<bool, Error> {
        let is_name = |text: Cow<str>| text.len() < 500 && self.keys.contains(&key(&text));
        let starts_with_digits =
            || record.texts().next().is_some_and(|text| text.bytes().all(|byte| byte.is_ascii_digit()));
        if record.cells.len() != self.keys.len() || starts_with_digits() || !record.texts().all(is_name) {
            return Ok(false);
        }
        let keys: Vec<String> = record.texts().map(|name| key(&name)).collect();
        if keys != self.keys && BTreeSet::from_iter(&keys) == BTreeSet::from_iter(&self.keys) {
            return Err(refuse(format!(
                "{}: the header comes again with its columns in another order",
                record.place()
            ))
            .hint("give both parts the same order, or a file each"));
        }
        Ok(keys == self.keys)
    }
}

/// The line that Markdown and database shells draw under a header.
fn is_rule(record: &Record) -> bool {
    let is_line = |text: &str| text.chars().all(|sign| "-+: ".contains(sign));
    record.cells.iter().all(|(_, cell)| cell.as_str().is_some_and(is_line))
        && record.texts().any(|text| text.contains("---"))
}

/// A column that rows take.
struct Used {
    at: usize,
    name: Arc<str>,
}

struct TableRows {
    table: Table,
    columns: Columns,
    /// The column of each field, or with no fields declared, every column.
    used: Vec<Option<Used>>,
    decimals: Decimals,
    /// The first line of the footer.
    end: Option<u64>,
    /// Rows may end with an empty cell, so one that ends with a spare delimiter may have been shifted.
    last_is_optional: bool,
}

/// The first pass.
pub fn survey(mut table: Table, request: &mut Request) -> Result<Surveyed, Error> {
    let header = table.header.clone();
    let names: Vec<Cow<str>> = header.texts().collect();
    let names: Vec<&str> = names.iter().map(|name| name.trim_matches(is_padding)).collect();
    let rename = |why| refuse(format!("{}: {why}", header.place())).hint("rename or remove a column");
    let assigned = request.columns.assign(&names).map_err(rename)?;
    let column = |at: usize| Used { at: header.cells[at].0, name: names[at].into() };
    let mut used: Vec<Option<Used>> = assigned.iter().map(|at| at.map(column)).collect();

    let mut evidence = Evidence::new(request);
    let mut footer = Footer::default();
    let (mut count, mut last_is_optional, mut unnamed, mut short) = (0, false, BTreeSet::new(), Tally::default());
    while let Some(record) = table.next_data()? {
        count += 1;
        if header.width.is_none_or(|width| record.extent() <= width) {
            for (field, used) in used.iter().enumerate() {
                if let Some(cell) = used.as_ref().and_then(|used| record.cell(used.at)) {
                    evidence.see(field, cell, || record.place());
                }
            }
            unnamed.extend(record.cells.iter().map(|(at, _)| *at).filter(|at| header.cell(*at).is_none()));
        }
        last_is_optional |= record.width == header.width && Some(record.extent()) < header.width;
        if let Some(record) = footer.see(record).filter(|record| is_short(record, &header)) {
            short.add(&record);
        }
    }
    let skipped = table.skipped.note("passed over, since it is a remark, a rule, units or the header again");
    let required = used.iter().zip(&request.columns.fields).filter(|(_, field)| !field.optional);
    let required: Vec<usize> = required.filter_map(|(used, _)| Some(used.as_ref()?.at)).collect();
    let footer = footer.split(&mut table, &required, request)?;
    footer.data.iter().filter(|record| is_short(record, &header)).for_each(|record| short.add(record));
    let decimals = evidence.decide(!matches!(table.kind, Kind::Sheet | Kind::Text(Some(b';'))), request)?;

    let unnamed = unnamed.into_iter().map(|at| Used { at, name: format!("column_{}", at + 1).into() });
    let mut others: Vec<Used> =
        (0..names.len()).filter(|at| !assigned.contains(&Some(*at))).map(column).chain(unnamed).collect();
    others.sort_by_key(|other| other.at);
    request.notes.extend(table.titles.note("passed over above the header"));
    if request.columns.is_open() {
        let mut seen = BTreeSet::new();
        if let Some(twice) = others.iter().find(|other| !seen.insert(other.name.clone())) {
            return Err(rename(format!("two columns are named `{}`", shorten(&twice.name, 60))));
        }
        used = others.into_iter().map(Some).collect();
    } else {
        let unused: Vec<&str> = others.iter().map(|other| &*other.name).collect();
        request.notes.extend(request.columns.passed_over(&unused, (0..used.len()).filter(|at| used[*at].is_none())));
    }
    request.notes.extend([skipped, short.note("fewer cells than the header")].into_iter().flatten());

    table.rewind();
    let rows =
        TableRows { table, columns: request.columns.clone(), used, decimals, end: footer.line, last_is_optional };
    Ok((Box::new(rows), count - footer.rows))
}

fn is_short(record: &Record, header: &Record) -> bool {
    record.width.is_some_and(|width| width < header.extent())
}

impl TableRows {
    /// Whether the cells of a line can be trusted to stand under their names.
    fn check_shape(&self, record: &Record) -> Result<(), Error> {
        if let Some(fault) = &record.fault {
            return Err(misfit(format!("{}: {fault}", record.place())).hint(QUOTING));
        }
        let (Some(width), Some(columns)) = (record.width, self.table.header.width) else { return Ok(()) };
        let counts = || {
            format!(
                "{} has {width} cell{}, but the header has {columns}",
                record.place(),
                if width == 1 { "" } else { "s" }
            )
        };
        let is_shifted = width > columns && self.last_is_optional && record.extent() == columns;
        if let Some((_, last)) = record.cells.last().filter(|_| record.extent() > columns || is_shifted) {
            return Err(misfit(format!("{}, so \"{}\" may not be in its column", counts(), shorten(&last.text(), 40)))
                .hint("put double quotes around any cell that holds the delimiter, such as \"1,5\""));
        }
        let required = self.used.iter().zip(&self.columns.fields).filter(|(_, field)| !field.optional);
        match required.filter_map(|(used, _)| used.as_ref()).find(|used| used.at >= width) {
            Some(used) => Err(misfit(format!("{}: {} ends before column `{}`", counts(), record.preview(), used.name))
                .hint("complete the row, or remove it if it is no data")),
            None => Ok(()),
        }
    }

    fn row(&self, record: &Record) -> Row {
        self.check_shape(record)?;
        let place = || record.place();
        if !self.columns.is_open() {
            let cell_of =
                |field: usize| self.used[field].as_ref().map_or(("", None), |used| (&*used.name, record.cell(used.at)));
            return self.columns.row(&place, &self.decimals, cell_of);
        }
        let empty = if self.table.kind == Kind::Sheet { Value::Null } else { "".into() };
        let entry = |used: &Used| match record.cell(used.at).map_or_else(|| Ok(empty.clone()), Cell::natural) {
            Ok(value) => Ok((used.name.clone(), value)),
            Err(why) => Err(misfit(format!("{}: column `{}` {why}", place(), used.name))),
        };
        self.columns.finish(self.used.iter().flatten().map(entry).collect::<Result<Map, _>>()?.into(), &place)
    }
}

impl Source for TableRows {
    fn next_row(&mut self) -> Result<Option<Row>, Error> {
        let record = self.table.next_data()?.filter(|record| self.end.is_none_or(|end| record.line < end));
        Ok(record.map(|record| self.row(&record)))
    }
}
