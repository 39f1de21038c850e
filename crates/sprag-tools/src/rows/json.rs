//! Rows from JSON: a list of objects, objects one after another, or a list inside one object.

use std::collections::BTreeSet;
use std::fs::File;
use std::sync::Arc;

use sprag_core::value::{kind_of, preview, shorten};
use sprag_core::{Error, Map, Value, suggest};

use super::cell::Cell;
use super::columns::{Columns, listed};
use super::decimals::{Decimals, Evidence};
use super::json_text::{Piece, Pieces};
use super::scanner::Mark;
use super::{MAX_COLUMNS, Request, Row, Source, Surveyed, misfit, refuse};

/// Finds the fields among an object's keys. Most rows have the keys of the one before, so the answer is kept.
struct Matcher {
    columns: Columns,
    keys: Vec<Arc<str>>,
    assigned: Result<Vec<Option<usize>>, String>,
}

impl Matcher {
    fn new(columns: &Columns) -> Self {
        Self { columns: columns.clone(), keys: Vec::new(), assigned: columns.assign(&[]) }
    }

    /// Returns whether the keys differ from the last.
    fn see(&mut self, object: &Map) -> bool {
        let differ = !object.keys().eq(self.keys.iter().map(|key| &**key));
        if differ {
            self.keys = object.iter().map(|(key, _)| key.clone()).collect();
            self.assigned = self.columns.assign(&object.keys().collect::<Vec<_>>());
        }
        differ
    }

    /// For each field, its key and cell in the object last seen.
    fn cells(&self, object: &Map) -> Result<Vec<Option<(&str, Cell)>>, String> {
        let cell = |at: &Option<usize>| {
            let key = self.keys.get((*at)?)?;
            Some((&**key, Cell::Json(object.get(key)?.clone())))
        };
        Ok(self.assigned.as_ref()?.iter().map(cell).collect())
    }
}

struct JsonRows {
    pieces: Pieces,
    matcher: Matcher,
    decimals: Decimals,
    count: u64,
}

/// A minified file has all its rows on line 1.
fn place(line: u64, count: u64) -> String {
    if line == count { format!("line {line}") } else { format!("line {line} (row {count})") }
}

fn object((line, value): Piece, count: u64) -> Result<Arc<Map>, Error> {
    match value.map_err(|why| misfit(why).hint("correct the JSON there"))? {
        Value::Object(object) => Ok(object),
        other => Err(misfit(format!(
            "{}: a row must be an object, not {} ({})",
            place(line, count),
            kind_of(&other),
            preview(&other)
        ))
        .hint("write each row as {\"name\": value, …}")),
    }
}

/// The first pass. `lines` says that a lone object is a row and wraps no list.
pub fn survey(file: Arc<File>, lines: bool, request: &mut Request) -> Result<Surveyed, Error> {
    let list = wrapped_list(&file, lines, request)?;
    let start = || list.map_or_else(|| Pieces::whole(&file), |list| Pieces::of_list(&file, list));
    let (mut pieces, mut matcher, mut evidence) = (start(), Matcher::new(&request.columns), Evidence::new(request));
    let (mut count, mut has_object, mut first_fault) = (0, false, None);
    let (mut keys, mut used) = (BTreeSet::new(), BTreeSet::new());
    while let Some(piece) = pieces.next_piece()? {
        count += 1;
        let line = piece.0;
        let object = match object(piece, count) {
            Ok(object) => object,
            Err(fault) => {
                first_fault.get_or_insert(fault);
                continue;
            }
        };
        has_object = true;
        if request.columns.is_open() {
            continue;
        }
        let is_new = matcher.see(&object);
        if is_new {
            let room = MAX_COLUMNS.saturating_sub(keys.len());
            keys.extend(object.keys().take(room).map(|key| shorten(key, 200)));
            used.extend(object.keys().flat_map(|key| request.columns.named_by(key)));
        }
        for (field, found) in matcher.cells(&object).into_iter().flatten().enumerate() {
            if let Some((_, cell)) = found {
                evidence.see(field, &cell, || place(line, count));
            }
        }
    }
    let columns = &request.columns;
    if let Some(fault) = first_fault.filter(|_| !has_object) {
        return Err(refuse(fault.message).maybe_hint(fault.hint.map(Into::into)));
    }
    // Rows may leave out optional keys, so a file with no keys at all is fine if every field is optional.
    let is_bare = keys.is_empty() && columns.fields.iter().all(|field| field.optional);
    if has_object && columns.is_declared() && !is_bare && !columns.is_covered_by(&used) {
        return Err(columns.missing(&used, keys.iter().map(String::as_str)));
    }
    let unused: Vec<&str> = keys.iter().map(String::as_str).filter(|key| columns.named_by(key).is_empty()).collect();
    request.notes.extend(columns.passed_over(&unused, (0..columns.fields.len()).filter(|at| !used.contains(at))));
    let decimals = evidence.decide(true, request)?;
    Ok((Box::new(JsonRows { pieces: start(), matcher, decimals, count: 0 }), count))
}

/// Where the rows are, if the file is one object such as `{"count": 2, "rows": […]}`.
fn wrapped_list(file: &Arc<File>, lines: bool, request: &mut Request) -> Result<Option<Mark>, Error> {
    let sheet = request.options.sheet.as_deref();
    let members = if lines && sheet.is_none() { None } else { Pieces::members(file)? };
    let Some(members) = members else {
        return request.unused("sheet", sheet.is_some(), "JSON that is not one object with lists").map(|()| None);
    };
    let lists = || members.iter().filter_map(|member| Some((member.key.as_str(), member.list?)));
    if let Some(sheet) = sheet {
        let missing = || {
            refuse(format!("there is no list `{sheet}`")).maybe_hint(suggest::hint(sheet, lists().map(|(key, _)| key)))
        };
        return lists().find(|(key, _)| *key == sheet).map(|(_, start)| Some(start)).ok_or_else(missing);
    }
    let columns = &request.columns;
    let fits = |keys: &mut dyn Iterator<Item = &str>| {
        columns.is_covered_by(&keys.flat_map(|key| columns.named_by(key)).collect())
    };
    let is_row = fits(&mut members.iter().map(|member| member.key.as_str()));
    let (mut fitting, mut of_objects, mut empty) = (Vec::new(), Vec::new(), Vec::new());
    for list in lists().filter(|(key, _)| !is_row || columns.named_by(key).is_empty()) {
        match Pieces::of_list(file, list.1).next_piece()? {
            Some((_, Ok(Value::Object(first)))) if fits(&mut first.keys()) => fitting.push(list),
            Some((_, Ok(Value::Object(_)))) => of_objects.push(list),
            Some(_) => {}
            None => empty.push(list),
        }
    }
    let candidates =
        if is_row { Some(fitting) } else { [fitting, of_objects, empty].into_iter().find(|lists| !lists.is_empty()) };
    let option = |key: &str| request.caller.option("sheet", key);
    match candidates.as_deref() {
        None | Some([]) => Ok(None),
        Some([(key, _), ..]) if is_row => {
            Err(refuse(format!("the rows could be the file's one object, or its list `{key}`"))
                .hint(format!("for the list use {}; for the object, put it in `[ ]`", option(key))))
        }
        Some([(key, start)]) => {
            request.notes.push(format!("the rows are those of the list `{}`", shorten(key, 60)));
            Ok(Some(*start))
        }
        Some(several @ [(first, _), ..]) => {
            Err(refuse(format!("the rows could be any of the lists {}", listed(several.iter().map(|(key, _)| *key))))
                .hint(format!("name one, as in {}", option(first))))
        }
    }
}

impl JsonRows {
    fn row(&mut self, piece: Piece) -> Row {
        let (line, count) = (piece.0, self.count);
        let place = || place(line, count);
        let object = object(piece, count)?;
        if self.matcher.columns.is_open() {
            return self.matcher.columns.finish(Value::Object(object), &place);
        }
        self.matcher.see(&object);
        let columns = &self.matcher.columns;
        let cells = self.matcher.cells(&object).map_err(|why| misfit(format!("{}: {why}", place())))?;
        if let Some((field, _)) =
            columns.fields.iter().zip(&cells).find(|(field, cell)| !field.optional && cell.is_none())
        {
            return Err(misfit(format!("{}: `{}` is missing: it takes {}", place(), field.name, field.ty.describe()))
                .hint("add the key to that row"));
        }
        columns
            .row(&place, &self.decimals, |at| cells[at].as_ref().map_or(("", None), |(key, cell)| (*key, Some(cell))))
    }
}

impl Source for JsonRows {
    fn next_row(&mut self) -> Result<Option<Row>, Error> {
        self.count += 1;
        Ok(self.pieces.next_piece()?.map(|piece| self.row(piece)))
    }
}
