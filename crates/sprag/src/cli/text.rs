//! Makes text, values, times and amounts fit for a person at a terminal.

use std::fmt::Write;
use std::time::Duration;

use sprag_core::redact::redact;
use sprag_core::value::{shorten, start_of};
use sprag_core::{Error, Time, Totals, Value};

/// Whether a terminal would act on it: move the cursor, start a sequence, or turn the text around.
fn is_active(c: char) -> bool {
    (c.is_control() && c != '\n') || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// The text without colours and control characters. Newlines stay.
pub fn clean(text: &str) -> String {
    let (mut cleaned, mut rest) = (String::new(), text);
    while let Some((at, found)) = rest.char_indices().find(|(_, c)| is_active(*c)) {
        cleaned.push_str(&rest[..at]);
        rest = &rest[at + found.len_utf8()..];
        // Only a colour goes as a whole. Whatever else follows an escape stays to be seen.
        let colour =
            rest.strip_prefix('[').map(|tail| tail.trim_start_matches(|c: char| c.is_ascii_digit() || c == ';'));
        match (found, colour.and_then(|tail| tail.strip_prefix('m'))) {
            ('\x1b', Some(tail)) => rest = tail,
            ('\t' | '\r', _) if !rest.starts_with('\n') => cleaned.push(' '),
            _ => {}
        }
    }
    cleaned + rest
}

/// The same, and tabs stay too.
pub fn prose(text: &str) -> String {
    text.split('\t').map(clean).collect::<Vec<_>>().join("\t")
}

pub fn one_line(text: &str) -> String {
    clean(text).split_whitespace().collect::<Vec<_>>().join(" ")
}

/// The same JSON, with the characters that a terminal acts on and JSON lets through written as escapes.
pub fn harmless_json(json: String) -> String {
    if !json.bytes().any(|byte| matches!(byte, 0x7f | 0xc2 | 0xe2)) {
        return json;
    }
    json.chars().fold(String::new(), |mut escaped, c| {
        match is_active(c) {
            true => write!(escaped, "\\u{:04x}", u32::from(c)).expect("a string takes any text"),
            false => escaped.push(c),
        }
        escaped
    })
}

/// Text of a run as a view shows it: clean, and without what looks like a credential.
pub fn shown(text: &str) -> String {
    redact(&clean(text).into()).to_text().into_owned()
}

/// A value as a view shows it, on one line of at most `limit` characters.
pub fn value(value: &Value, limit: usize) -> String {
    shorten(&harmless_json(redact(&start_of(value, limit)).to_string()), limit)
}

/// A whole value as indented JSON.
pub fn pretty(value: &Value) -> String {
    harmless_json(format!("{value:#}"))
}

pub fn indent(text: &str, by: &str) -> String {
    text.trim_end().replace('\n', &format!("\n{by}"))
}

/// Where, what, and on a line of its own what to do.
pub fn error(error: &Error) -> String {
    let hint = error.hint.as_ref().map_or(String::new(), |hint| format!("\n  hint: {}", indent(&clean(hint), "  ")));
    format!("{}{hint}", indent(&clean(&error.to_string()), "  "))
}

/// One word as a POSIX shell reads it back.
pub fn quote(word: &str) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "_-./:@+=,".contains(c);
    if !word.is_empty() && word.chars().all(is_plain) {
        return word.to_owned();
    }
    format!("'{}'", clean(word).replace('\'', r"'\''"))
}

pub fn duration(duration: Duration) -> String {
    match duration.as_secs() {
        0 => format!("{}ms", duration.as_millis()),
        1..60 => format!("{:.1}s", duration.as_secs_f64()),
        seconds @ 60..3600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        seconds @ 3600..86_400 => format!("{}h{:02}m", seconds / 3600, seconds / 60 % 60),
        seconds => format!("{}d{:02}h", seconds / 86_400, seconds / 3600 % 24),
    }
}

/// In the local time zone.
pub fn time(time: Time) -> String {
    time.timestamp().to_zoned_datetime(jiff::tz::TimeZone::system()).strftime("%Y-%m-%d %H:%M:%S").to_string()
}

/// A time, and how far away it is.
pub fn deadline(until: Time) -> String {
    match until.since(sprag_runtime::now()) {
        Duration::ZERO => format!("{} (passed)", time(until)),
        left => format!("{} (in {})", time(until), duration(left)),
    }
}

/// "1 row", "2 rows".
pub fn count(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// Tokens and cost, unless no model was called.
pub fn usage(usage: &Totals) -> Option<String> {
    let tokens = match usage.input_tokens.zip(usage.output_tokens) {
        Some((0, 0)) => return None,
        Some((input, output)) => format!("{input} tokens in, {output} out"),
        None => "tokens unknown".to_owned(),
    };
    Some(match usage.cost {
        Some(cost) => format!("{tokens}, cost {}", amount(cost)),
        None => tokens,
    })
}

/// With enough places that a small cost is not shown as none.
pub fn amount(cost: f64) -> String {
    let places = if cost > 0.0 { (2.0 - cost.log10().floor()).clamp(2.0, 12.0) } else { 2.0 };
    format!("{cost:.*}", places as usize)
}

/// Rows with their columns aligned. The last column is not padded.
pub fn table(rows: &[Vec<String>]) -> Vec<String> {
    table_with(rows, &mut Vec::new())
}

/// Further rows of a table whose columns have had these widths so far.
pub fn table_with(rows: &[Vec<String>], widths: &mut Vec<usize>) -> Vec<String> {
    let width = |cell: &String| console::measure_text_width(cell);
    for row in rows {
        widths.resize(widths.len().max(row.len()), 0);
        widths.iter_mut().zip(row).for_each(|(full, cell)| *full = width(cell).max(*full));
    }
    let line = |row: &Vec<String>| {
        let cells = row.iter().zip(&*widths).filter(|(_, full)| **full > 0);
        let line: String = cells.map(|(cell, full)| format!("{cell}{}", " ".repeat(full - width(cell) + 2))).collect();
        line.trim_end().to_owned()
    };
    rows.iter().map(line).collect()
}

pub fn width_of(c: char) -> usize {
    if c.is_ascii() { 1 } else { console::measure_text_width(c.encode_utf8(&mut [0; 4])) }
}

/// Breaks lines between words where it can.
pub fn wrap(text: &str, width: usize) -> Vec<String> {
    let mut lines = Vec::new();
    for paragraph in text.lines() {
        let (mut line, mut used) = (String::new(), 0);
        for c in paragraph.chars() {
            if used + width_of(c) > width {
                let rest = line.split_off(line.rfind(' ').map_or(line.len(), |space| space + 1));
                used = rest.chars().map(width_of).sum();
                lines.push(std::mem::replace(&mut line, rest));
            }
            line.push(c);
            used += width_of(c);
        }
        lines.push(line);
    }
    lines
}
