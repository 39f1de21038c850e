//! Reads the cells of one sheet into records, and keeps those in a temporary file for the passes over them.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io::{BufWriter, Write};
use std::sync::Arc;

use calamine::{DataRef, ExcelDateTime};
use sprag_core::Error;

use super::cell::Cell;
use super::header::Sample;
use super::input::{scratch, scratch_failed};
use super::scanner::{Mark, Scanner, is_line_end, too_long};
use super::table::{Record, Records};
use super::workbook::{MAX_UNPACKED, Workbook, damaged, too_large};
use super::{MAX_COLUMNS, MAX_ROW};

const UNCOMPUTED: &str = "holds a formula that was never computed: open the workbook in a spreadsheet and save it";
/// The day after 9999-12-31.
const END_OF_DATES: f64 = 2_958_466.0;

/// What only other passes over a sheet tell about its cells, by row and column.
#[derive(Default)]
struct Extras {
    /// Sorted.
    uncomputed: Vec<(u32, u32)>,
    /// The last row of each cell that is merged downwards.
    merged: HashMap<(u32, u32), u32>,
}

impl Extras {
    fn read(workbook: &mut Workbook, name: &str) -> Result<Self, Error> {
        let regions = workbook.merge_cells_by_sheet_name(name).map_err(damaged)?;
        let merged = regions.iter().filter(|region| region.end.0 > region.start.0);
        let mut extras =
            Self { merged: merged.map(|region| (region.start, region.end.0)).collect(), ..Self::default() };
        let mut cells = workbook.worksheet_cells_reader(name).map_err(damaged)?;
        while let Some(cell) = cells.next_cell_with_formula_metadata().map_err(damaged)? {
            if cell.formula.is_some() && cell.value == DataRef::Empty {
                extras.uncomputed.push(cell.pos);
            }
        }
        extras.uncomputed.sort_unstable();
        Ok(extras)
    }
}

/// Gives each row that is not empty to `take`, until that returns false.
fn walk(
    workbook: &mut Workbook,
    name: &str,
    extras: &Extras,
    mut take: impl FnMut(Record) -> Result<bool, Error>,
) -> Result<(), Error> {
    let mut cells = workbook.worksheet_cells_reader(name).map_err(damaged)?;
    let (mut record, mut size) = (Record::default(), 0);
    // By column, the merged cells that reach further down, with their last lines.
    let mut carried: BTreeMap<usize, (u64, Cell)> = BTreeMap::new();
    let mut finish = |mut record: Record, carried: &BTreeMap<usize, (u64, Cell)>| {
        let own = record.cells.len();
        for (column, (_, cell)) in carried {
            if record.cells[..own].binary_search_by_key(column, |(at, _)| *at).is_err() {
                record.cells.push((*column, cell.clone()));
            }
        }
        record.cells.sort_by_key(|(at, _)| *at);
        if own == 0 { Ok(true) } else { take(record) }
    };
    while let Some((found, style)) = cells.next_cell_with_style_id().map_err(damaged)? {
        let position = found.get_position();
        let format = cells.styles().get(style).and_then(|style| style.number_format.as_ref());
        let cell = match extras.uncomputed.binary_search(&position) {
            Ok(_) => Some(Cell::Broken(UNCOMPUTED.into())),
            Err(_) => cell(found.get_value(), format.map_or("", |format| &format.format_code)),
        };
        let Some(cell) = cell else { continue };
        let (line, column) = (u64::from(position.0) + 1, position.1 as usize);
        if line < record.line || line == record.line && column < record.extent() || column >= MAX_COLUMNS {
            return Err(damaged(format!("the cells of row {line} are out of order")));
        }
        if line > record.line {
            let next = Record { line, after_blank: line > record.line + 1, ..Record::default() };
            if !finish(std::mem::replace(&mut record, next), &carried)? {
                return Ok(());
            }
            carried.retain(|_, (last, _)| *last >= line);
            size = 0;
        }
        size += cell.as_str().map_or(0, str::len);
        if size > MAX_ROW {
            return Err(too_long(line));
        }
        if let Some(last) = extras.merged.get(&position) {
            carried.insert(column, (u64::from(*last) + 1, cell.clone()));
        }
        record.cells.push((column, cell));
    }
    finish(record, &carried).map(drop)
}

fn cell(value: &DataRef, format: &str) -> Option<Cell> {
    let number = |number: f64| match number.is_finite() {
        true => Cell::Number(number, padded(number, format).map(Into::into)),
        false => Cell::Broken(format!("holds {number}, which is no number").into()),
    };
    match value {
        DataRef::Empty => None,
        DataRef::Int(integer) => Some(number(*integer as f64)),
        DataRef::Float(float) => Some(number(*float)),
        DataRef::Bool(flag) => Some(Cell::Bool(*flag)),
        DataRef::SharedString(text) => Cell::typed(&text.replace("\r\n", "\n")),
        DataRef::String(text) | DataRef::DateTimeIso(text) | DataRef::DurationIso(text) => {
            Cell::typed(&text.replace("\r\n", "\n"))
        }
        DataRef::DateTime(moment) => Some(iso(moment, format).map_or_else(
            || Cell::Broken(format!("holds {}, which is formatted as a date but is none", moment.as_f64()).into()),
            |text| Cell::Text(text.into()),
        )),
        DataRef::Error(error) => Some(Cell::Broken(format!("holds the error {error}").into())),
    }
}

/// A whole number as a format such as `00000` or `000-00-0000` shows it.
fn padded(number: f64, format: &str) -> Option<String> {
    let places = format.matches('0').count();
    let is_mask = places > 1 && format.len() <= 64 && format.chars().all(|sign| "0- \\\"".contains(sign));
    if !is_mask || number < 0.0 || number.fract() != 0.0 {
        return None;
    }
    let digits = format!("{number:0places$}");
    let (overflow, digits) = digits.split_at(digits.len() - places);
    let mut digits = digits.chars();
    let mask = format.chars().filter(|sign| !matches!(sign, '\\' | '"'));
    Some(overflow.chars().chain(mask.filter_map(|sign| if sign == '0' { digits.next() } else { Some(sign) })).collect())
}

/// A date, a time of day, both, or a duration in hours, minutes and seconds.
fn iso(moment: &ExcelDateTime, format: &str) -> Option<String> {
    let days = moment.as_f64();
    if moment.is_duration() && days.abs() < END_OF_DATES {
        let (sign, seconds) = (if days < 0.0 { "-" } else { "" }, (days.abs() * 86_400.0).round() as u64);
        return Some(format!("{sign}{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60));
    }
    if !(0.0..END_OF_DATES).contains(&days) {
        return None;
    }
    let (year, month, day, hour, minute, second, milli) = moment.to_ymd_hms_milli();
    let date = format!("{year:04}-{month:02}-{day:02}");
    let fraction = if milli == 0 { String::new() } else { format!(".{milli:03}") };
    let time = format!("{hour:02}:{minute:02}:{second:02}{fraction}");
    Some(match days < 1.0 {
        true => time,
        false if time == "00:00:00" && !format.contains(':') => date,
        false => format!("{date}T{time}"),
    })
}

pub fn sample(workbook: &mut Workbook, name: &str) -> Result<Sample, Error> {
    let mut sample = Sample::default();
    walk(workbook, name, &Extras::default(), |record| Ok(sample.add(record)))?;
    Ok(sample)
}

/// A sheet's records, one line of JSON each.
pub struct SheetRecords {
    file: Arc<File>,
    scanner: Scanner,
    text: Vec<u8>,
}

pub fn copy(workbook: &mut Workbook, name: &str) -> Result<SheetRecords, Error> {
    let extras = Extras::read(workbook, name)?;
    let (mut writer, mut written) = (BufWriter::new(scratch()?), 0);
    walk(workbook, name, &extras, |record| {
        let mut line = serde_json::to_vec(&record).map_err(damaged)?;
        line.push(b'\n');
        written += line.len() as u64;
        if line.len() > MAX_ROW {
            return Err(too_long(record.line));
        }
        // One shared text can stand in any number of cells.
        if written > MAX_UNPACKED {
            return Err(too_large(&format!("its cells hold more than {} GB", MAX_UNPACKED >> 30)));
        }
        writer.write_all(&line).map(|()| true).map_err(scratch_failed)
    })?;
    let file = Arc::new(writer.into_inner().map_err(|error| scratch_failed(error.into_error()))?);
    Ok(SheetRecords { scanner: Scanner::new(&file, Mark::START), file, text: Vec::new() })
}

impl Records for SheetRecords {
    fn next_record(&mut self) -> Result<Option<Record>, Error> {
        self.text.clear();
        self.scanner.take_until(&mut self.text, is_line_end)?;
        if !self.scanner.eat_line_end()? {
            return Ok(None);
        }
        serde_json::from_slice(&self.text).map_err(damaged)
    }

    fn rewind(&mut self) {
        self.scanner = Scanner::new(&self.file, Mark::START);
    }
}
