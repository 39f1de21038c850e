//! Opens an xlsx workbook within bounds, and chooses the sheet that holds the rows.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufReader, Read};
use std::sync::Arc;

use calamine::{Reader, SheetType, SheetVisible, Xlsx};
use sprag_core::{Error, suggest};

use super::columns::{key, listed};
use super::header::{self, Sample};
use super::table::{Kind, Records, Table};
use super::{Request, refuse, sheet};

pub type Workbook = Xlsx<BufReader<Arc<File>>>;

const MAX_PARTS: usize = 10_000;
pub const MAX_UNPACKED: u64 = 2 << 30;
/// Sheets are streamed, while other parts are held in memory, and styles at many times their size.
const MAX_HELD: u64 = 256 << 20;
const MAX_STYLES: u64 = 16 << 20;
/// How many times its packed size a part larger than `MAX_STYLES` may be. Real sheets stay near 20.
const MAX_RATIO: u64 = 200;

pub fn damaged(why: impl Display) -> Error {
    refuse(format!("cannot be read as an xlsx workbook: {why}")).hint("save it again as .xlsx or CSV")
}

pub fn too_large(what: &str) -> Error {
    refuse(format!("the workbook is too large: {what}")).hint("save the sheet as CSV")
}

/// Checks the sizes that the archive states, and then that they are true.
fn check_archive(file: &Arc<File>) -> Result<(), Error> {
    let mut archive = zip::ZipArchive::new(BufReader::new(file.clone())).map_err(damaged)?;
    if archive.len() > MAX_PARTS {
        return Err(too_large(&format!("it has more than {MAX_PARTS} parts")));
    }
    let (mut total, mut is_xlsx) = (0u64, false);
    for at in 0..archive.len() {
        let part = archive.by_index_raw(at).map_err(damaged)?;
        let name = String::from_utf8_lossy(part.name_raw()).to_lowercase();
        is_xlsx |= name.contains("workbook") && name.ends_with(".xml");
        let limit = match name.rsplit(['/', '\\']).next() {
            Some("styles.xml") => MAX_STYLES,
            Some(file) if file.starts_with("sheet") => MAX_UNPACKED,
            _ => MAX_HELD,
        };
        let limit = limit.min(part.compressed_size().saturating_mul(MAX_RATIO).max(MAX_STYLES));
        total = total.saturating_add(part.size());
        if part.size() > limit {
            return Err(too_large(&format!("its part {} unpacks to {} MB", listed([&*name]), part.size() >> 20)));
        }
    }
    if !is_xlsx {
        return Err(refuse("this is a zip archive, but no xlsx workbook").hint("unpack it, or save it as .xlsx or CSV"));
    }
    if total > MAX_UNPACKED {
        return Err(too_large(&format!("it unpacks to more than {} GB", MAX_UNPACKED >> 30)));
    }
    for at in 0..archive.len() {
        let part = archive.by_index(at).map_err(damaged)?;
        let stated = part.size();
        if io::copy(&mut part.take(stated + 1), &mut io::sink()).map_err(damaged)? > stated {
            return Err(damaged("a part is larger than the archive says"));
        }
    }
    Ok(())
}

pub fn open(file: Arc<File>, request: &mut Request) -> Result<Table, Error> {
    check_archive(&file)?;
    let mut workbook: Workbook = Xlsx::new(BufReader::new(file)).map_err(damaged)?;
    let names = candidates(&workbook, request)?;
    let mut fitting = Vec::new();
    // Of the sheets that do not fit, only the closest is kept, for the message.
    let mut closest: Option<(usize, Sample)> = None;
    let mut with_content = 0;
    for name in &names {
        let sample = sheet::sample(&mut workbook, name)?;
        with_content += usize::from(!sample.records.is_empty());
        let score = sample.records.iter().map(|row| header::matches(row, &request.columns) + 1).max().unwrap_or(0);
        match find_header(&sample, request) {
            Some(at) => {
                let is_table = request.columns.is_declared() || sample.records[at].cells.len() > 1;
                fitting.push((name.as_str(), (at + 1 < sample.records.len(), is_table)));
            }
            None if closest.as_ref().is_none_or(|(best, _)| score > *best) => closest = Some((score, sample)),
            None => {}
        }
    }
    // A sheet with data beats a bare header, and a table beats a column of remarks.
    let best = fitting.iter().map(|(_, rank)| *rank).max();
    fitting.retain(|(_, rank)| Some(*rank) == best);
    let name = match fitting.as_slice() {
        [] => return Err(header::not_found(closest.iter().map(|(_, sample)| sample), request, false)),
        [(name, _)] => *name,
        [(first, _), ..] => {
            return Err(refuse(format!(
                "the rows could be in any of the sheets {}",
                listed(fitting.iter().map(|(name, _)| *name))
            ))
            .hint(format!("name one, as in {}", request.caller.option("sheet", &format!("'{first}'")))));
        }
    };
    if with_content > 1 {
        request.notes.push(format!("the rows are those of the sheet `{name}`"));
    }
    let mut records = sheet::copy(&mut workbook, name)?;
    // Only the copy has its merged cells filled in, which can move the header.
    let sample = Sample::take(&mut records);
    let at = find_header(&sample, request).ok_or_else(|| header::not_found([&sample].into_iter(), request, false))?;
    records.rewind();
    Ok(Table::new(Box::new(records), Kind::Sheet, &sample, at))
}

fn find_header(sample: &Sample, request: &Request) -> Option<usize> {
    if request.columns.is_declared() { header::by_names(sample, &request.columns) } else { header::by_shape(sample) }
}

/// The sheet that the user names, by name or else by position, or all that are visible.
fn candidates(workbook: &Workbook, request: &Request) -> Result<Vec<String>, Error> {
    let sheets: Vec<_> = workbook.sheets_metadata().iter().filter(|sheet| sheet.typ == SheetType::WorkSheet).collect();
    if sheets.len() > MAX_PARTS {
        return Err(too_large(&format!("it has more than {MAX_PARTS} sheets")));
    }
    let visible = || sheets.iter().filter(|sheet| sheet.visible == SheetVisible::Visible);
    let Some(wanted) = &request.options.sheet else { return Ok(visible().map(|sheet| sheet.name.clone()).collect()) };
    let found = (sheets.iter().find(|sheet| sheet.name == *wanted))
        .or_else(|| sheets.iter().find(|sheet| key(&sheet.name) == key(wanted)))
        .or_else(|| visible().nth(wanted.parse::<usize>().ok()?.checked_sub(1)?));
    found.map(|sheet| vec![sheet.name.clone()]).ok_or_else(|| {
        let hint = suggest::hint(wanted, sheets.iter().map(|sheet| sheet.name.as_str()));
        refuse(format!("there is no sheet `{wanted}`")).maybe_hint(hint)
    })
}
