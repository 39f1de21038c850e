//! Works out what separates the cells of a text file, by where its header shows.

use std::cmp::Reverse;
use std::fs::File;
use std::sync::Arc;

use sprag_core::Error;

use super::delimited::Delimited;
use super::header::{self, Sample};
use super::scanner::{BOM, Mark, Scanner, is_line_end};
use super::table::{Kind, Record, Table};
use super::{Request, refuse};

const USUAL: [u8; 4] = *b",;\t|";

pub fn is_possible(delimiter: char) -> bool {
    delimiter.is_ascii() && !delimiter.is_ascii_alphanumeric() && !matches!(delimiter, '"' | '\r' | '\n')
}

/// The first rows as one delimiter splits them.
struct Trial {
    delimiter: Option<u8>,
    sample: Sample,
}

pub fn open(file: Arc<File>, request: &mut Request) -> Result<Table, Error> {
    let (start, announced) = announcement(&file)?;
    let stated = request.options.delimiter.map(|delimiter| delimiter as u8).or(announced);
    let delimiters: Vec<_> = match stated {
        Some(_) => vec![stated],
        None => [None].into_iter().chain(USUAL.map(Some)).collect(),
    };
    let trial = |delimiter| Trial { delimiter, sample: Sample::take(&mut Delimited::new(&file, start, delimiter)) };
    let trials: Vec<Trial> = delimiters.into_iter().map(trial).collect();
    let (trial, at) =
        if request.columns.is_declared() { by_names(&trials, request)? } else { by_shape(&trials, request)? };
    let records = Box::new(Delimited::new(&file, start, trial.delimiter));
    Ok(Table::new(records, Kind::Text(trial.delimiter), &trial.sample, at))
}

/// Where the table starts, and its delimiter if a first line such as `sep=;` names it.
fn announcement(file: &Arc<File>) -> Result<(Mark, Option<u8>), Error> {
    let mut scanner = Scanner::new(file, Mark::START);
    let mut line = Vec::new();
    scanner.eat(BOM)?;
    scanner.take_until(&mut line, is_line_end)?;
    scanner.eat_line_end()?;
    Ok(match line.strip_prefix(b"\"").unwrap_or(&line).split_at_checked(4) {
        Some((word, [delimiter, rest @ ..]))
            if word.eq_ignore_ascii_case(b"sep=")
                && is_possible(char::from(*delimiter))
                && rest.iter().all(|byte| byte == delimiter || b"\" ".contains(byte)) =>
        {
            (scanner.mark(), Some(*delimiter))
        }
        _ => (Mark::START, None),
    })
}

/// The trial whose header names the most fields. Among equals a wider header wins, and then no delimiter at all.
fn by_names<'a>(trials: &'a [Trial], request: &Request) -> Result<(&'a Trial, usize), Error> {
    let found = trials.iter().filter_map(|trial| Some((trial, header::by_names(&trial.sample, &request.columns)?)));
    let best = found.min_by_key(|(trial, at)| {
        let header = &trial.sample.records[*at];
        Reverse((header::matches(header, &request.columns), header.width))
    });
    best.ok_or_else(|| header::not_found(trials.iter().map(|trial| &trial.sample), request, true))
}

/// The trial that gives the most rows the width of its header.
fn by_shape<'a>(trials: &'a [Trial], request: &Request) -> Result<(&'a Trial, usize), Error> {
    let mut tables = Vec::new();
    let mut one_column = None;
    for trial in trials {
        let Some(at) = header::by_shape(&trial.sample) else { continue };
        let (titles, rows) = trial.sample.records.split_at(at);
        let agreeing = rows.iter().filter(|row| row.width == rows[0].width).count();
        let is_first = titles.iter().all(header::is_remark);
        let is_regular = agreeing * 5 >= rows.iter().filter(|row| !header::is_remark(row)).count() * 4;
        let bare_title = titles.last().filter(|title| !header::is_remark(title) && !rows[0].after_blank);
        if trial.delimiter.is_none() || trials.len() == 1 {
            one_column = Some((trial, at));
        } else if rows[0].width > Some(1) && (is_first || is_regular && (agreeing > 1 || rows[0].after_blank)) {
            tables.push((agreeing, trial, at, bare_title.filter(|title| title.width == Some(1))));
        }
    }
    tables.sort_by_key(|(agreeing, ..)| Reverse(*agreeing));
    let option = |trial: &Trial| request.caller.option("delimiter", &spelled(trial.delimiter));
    match tables.as_slice() {
        [] => one_column.ok_or_else(|| header::not_found(trials.iter().map(|trial| &trial.sample), request, true)),
        [(most, first, at, _), (next, second, ..), ..] if most == next => {
            let line = first.sample.records[*at].line;
            let (one, other) = (spelled(first.delimiter), spelled(second.delimiter));
            Err(refuse(format!("line {line}: the cells could be separated by {one} or by {other}")).hint(format!(
                "say which: {} or {}",
                option(first),
                option(second)
            )))
        }
        [(_, trial, at, Some(title)), ..] if !is_plain_header(trial, *at, &trials[0].sample) => {
            let (line, text) = (title.line, title.preview());
            Err(refuse(format!("line {line}: {text} could be a title, or the header of the only column"))
                .hint(format!("declare the fields, or if it is a title, use {}", option(trial))))
        }
        [(_, trial, at, _), ..] => Ok((trial, *at)),
    }
}

/// Whether a row looks like names, and not like a sentence or a number that a delimiter happens to split.
fn is_plain_header(trial: &Trial, at: usize, lines: &Sample) -> bool {
    let header = &trial.sample.records[at];
    let is_prose = |line: &Record| line.texts().any(|text| text.contains(", ") || text.contains("; "));
    at + 1 < trial.sample.records.len()
        && !header.has_number()
        && !lines.records.iter().any(|line| line.line == header.line && is_prose(line))
}

fn spelled(delimiter: Option<u8>) -> String {
    match delimiter {
        Some(b'\t') | None => "tab".into(),
        Some(sign) => format!("'{}'", char::from(sign)),
    }
}
