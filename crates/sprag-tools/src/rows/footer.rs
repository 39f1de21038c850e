//! Tells the totals and remarks below a table from its data. A row that could be data stays data.

use std::collections::VecDeque;

use sprag_core::Error;

use super::Request;
use super::cell::Cell;
use super::columns::key;
use super::number::{self, Decimal};
use super::table::{Record, Table, Tally};

/// How many rows a footer may have.
const LONGEST: usize = 10;
const TOTALS: [&str; 15] = [
    "total",
    "totals",
    "grand_total",
    "sum",
    "summe",
    "gesamt",
    "gesamtsumme",
    "totaal",
    "totale",
    "somme",
    "suma",
    "итого",
    "合計",
    "合计",
    "합계",
];

/// Holds back the last rows of the first pass.
#[derive(Default)]
pub struct Footer {
    last: VecDeque<Record>,
    /// A row further up has a single cell, so such a row is no sign of a footer.
    data_can_be_lone: bool,
}

pub struct Split {
    /// Those of the rows held back that are data.
    pub data: Vec<Record>,
    /// Where the footer starts, and how many rows it has.
    pub line: Option<u64>,
    pub rows: u64,
}

impl Footer {
    /// Returns a row that is now too far up to be part of the footer.
    pub fn see(&mut self, record: Record) -> Option<Record> {
        self.last.push_back(record);
        let data = if self.last.len() > LONGEST { self.last.pop_front() } else { None };
        self.data_can_be_lone |= data.as_ref().is_some_and(|data| data.cells.len() == 1);
        data
    }

    /// `required` are the columns that data must fill.
    pub fn split(self, table: &mut Table, required: &[usize], request: &mut Request) -> Result<Split, Error> {
        let mut data = Vec::from(self.last);
        let mut start = data.len();
        if data.last().is_some_and(|last| last.texts().eq(["```"])) {
            start -= 1;
        }
        if table.header.cells.len() > 1 {
            let is_remark = |row: &Record| {
                let lacks_cells = row.width < table.header.width || required.iter().any(|at| row.cell(*at).is_none());
                row.cells.len() == 1 && (lacks_cells || !request.columns.is_declared())
            };
            let lone = start - data[..start].iter().rev().take_while(|row| is_remark(row)).count();
            let is_usual = self.data_can_be_lone || data[..lone].iter().any(|row| row.cells.len() == 1);
            let opens = |row: &Record| is_row_count(row) || !is_usual && row.after_blank && is_sentence(row);
            start = (lone..start).find(|at| opens(&data[*at])).unwrap_or(start);
            if let Some(at) = (lone.saturating_sub(1)..start).find(|at| is_labelled_total(&data[*at])) {
                if data[at].cells.len() == 1 && at >= lone || adds_up(&data[at], table)? {
                    start = at;
                } else {
                    let (place, text) = (data[at].place(), data[at].preview());
                    request
                        .notes
                        .push(format!("{place} ({text}) is read as data, since it is not the sum of the rows above"));
                }
            }
        }
        let footer = data.split_off(start);
        let mut tally = Tally::default();
        footer.iter().for_each(|row| tally.add(row));
        request.notes.extend(tally.note("passed over below the data"));
        Ok(Split { data, line: footer.first().map(|row| row.line), rows: footer.len() as u64 })
    }
}

/// Longer than a name, or a label with its value.
fn is_sentence(row: &Record) -> bool {
    row.texts().any(|text| {
        text.contains(": ")
            || text.split_whitespace().count() > 2
            || text.contains(' ') && text.contains(char::is_numeric)
    })
}

/// What database shells print last: `(3 rows)`.
fn is_row_count(row: &Record) -> bool {
    row.texts().any(|text| {
        let count = text.strip_prefix('(').and_then(|rest| rest.split_once(" row"));
        text.ends_with(')') && count.is_some_and(|(count, _)| count.parse::<u64>().is_ok())
    })
}

fn is_labelled_total(row: &Record) -> bool {
    row.texts().next().is_some_and(|label| TOTALS.contains(&key(label.trim_end_matches(':')).as_str()))
}

/// A cell's number under each decimal mark.
fn readings(cell: &Cell) -> [Option<f64>; 2] {
    [Decimal::Point, Decimal::Comma].map(|mark| match cell {
        Cell::Number(number, _) => Some(*number),
        _ => number::read(cell.as_str()?, Some(mark), false).ok()?.as_f64(),
    })
}

/// Whether one of the row's numbers is the sum of its column, or all it has are formulas that were never computed.
/// This takes a pass of its own, which few files need.
fn adds_up(total: &Record, table: &mut Table) -> Result<bool, Error> {
    let cells = total.cells.get(1..).unwrap_or(&[]);
    let mut sums = vec![[0.0; 2]; cells.len()];
    table.rewind();
    while let Some(row) = table.next_data()?.filter(|row| row.line < total.line) {
        for ((at, _), sums) in cells.iter().zip(&mut sums) {
            for (sum, number) in sums.iter_mut().zip(row.cell(*at).map_or([None; 2], readings)) {
                *sum += number.unwrap_or(0.0);
            }
        }
    }
    let is_sum = |(stated, sum): (Option<f64>, f64)| {
        stated.is_some_and(|stated| stated != 0.0 && (stated - sum).abs() <= 0.005 + stated.abs() * 1e-6)
    };
    let matches = cells.iter().zip(sums).any(|((_, cell), sums)| readings(cell).into_iter().zip(sums).any(is_sum));
    Ok(matches || !cells.is_empty() && cells.iter().all(|(_, cell)| matches!(cell, Cell::Broken(_))))
}
