//! Finds a text file's encoding, and gives the file as UTF-8.

use std::fs::File;
use std::io::Write;
use std::sync::Arc;

use chardetng::{EncodingDetector, Iso2022JpDetection, Utf8Detection};
use encoding_rs::{DecoderResult, UTF_8, UTF_16BE, UTF_16LE};
use sprag_core::Error;
use sprag_core::value::shorten;

use super::input::{scratch, scratch_failed};
use super::scanner::{BLOCK, Mark, Scanner, is_line_end};
use super::{Request, refuse};

/// How much text outside ASCII the guess of a code page rests on.
const SAMPLE: usize = 1 << 20;

#[derive(Clone, Copy, PartialEq)]
pub enum Encoding {
    Web(&'static encoding_rs::Encoding),
    Utf32 { big_endian: bool },
}

const UTF_32LE: Encoding = Encoding::Utf32 { big_endian: false };
const UTF_32BE: Encoding = Encoding::Utf32 { big_endian: true };

impl Encoding {
    fn name(self) -> &'static str {
        match self {
            Self::Web(encoding) => encoding.name(),
            Self::Utf32 { .. } => "UTF-32",
        }
    }

    /// Bytes in a code unit.
    fn unit(self) -> usize {
        match self {
            Self::Web(encoding) if encoding == UTF_16LE || encoding == UTF_16BE => 2,
            Self::Web(_) => 1,
            Self::Utf32 { .. } => 4,
        }
    }

    fn units(self, bytes: &[u8]) -> impl Iterator<Item = u32> {
        let big_endian = self == UTF_32BE || self == Self::Web(UTF_16BE);
        let shift = |unit: u32, byte: &u8| unit << 8 | u32::from(*byte);
        let unit = move |unit: &[u8]| if big_endian { unit.iter().fold(0, shift) } else { unit.iter().rfold(0, shift) };
        bytes.chunks_exact(self.unit()).map(unit)
    }
}

pub fn by_name(name: &str) -> Result<Encoding, Error> {
    let bare = name.to_lowercase().replace(['-', '_', ' '], "");
    let label = match bare.as_str() {
        "utf32" | "utf32le" => return Ok(UTF_32LE),
        "utf32be" => return Ok(UTF_32BE),
        "utf8sig" | "utf8bom" => "utf-8",
        "utf16" | "utf16le" => "utf-16le",
        "utf16be" => "utf-16be",
        "macroman" => "macintosh",
        "cp932" => "shift_jis",
        "cp936" => "gbk",
        "cp949" => "euc-kr",
        "cp950" => "big5",
        other => other,
    };
    let find = |label: &str| encoding_rs::Encoding::for_label_no_replacement(label.as_bytes());
    find(name).or_else(|| find(label)).map(Encoding::Web).ok_or_else(|| {
        refuse(format!("the encoding `{}` is not known", shorten(name, 40)))
            .hint("use a name such as utf-8, utf-16, windows-1252, macintosh, shift_jis or gbk")
    })
}

/// The file itself if it is UTF-8, or else a copy that is. A byte-order mark stays, as U+FEFF.
pub fn to_utf8(file: Arc<File>, request: &mut Request) -> Result<Arc<File>, Error> {
    let mut scanner = Scanner::new(&file, Mark::START);
    let head = scanner.ahead(4096)?;
    let named = request.options.encoding.as_deref().map(by_name).transpose()?;
    let stated = match (marked(head), named) {
        (Some(marked), Some(named)) if marked != named && (marked.unit() != named.unit() || named.unit() == 1) => {
            let message = format!("the file starts with the mark of {}, so it is not {}", marked.name(), named.name());
            return Err(refuse(message).hint("leave `encoding` out"));
        }
        (Some(marked), _) => Some(marked),
        (None, Some(named)) => Some(wide(head).filter(|found| found.unit() == named.unit()).unwrap_or(named)),
        (None, None) => wide(head),
    };
    let fix = format!("save the file as UTF-8, or name its encoding: {}", request.caller.option("encoding", "NAME"));
    if let Some(encoding) = stated.filter(|encoding| *encoding != Encoding::Web(UTF_8)) {
        return convert(&file, encoding, &fix);
    }
    let is_control = |byte: &&u8| matches!(**byte, 1..=8 | 0x0E..=0x19);
    if stated.is_none() && head.iter().filter(is_control).count() * 20 > head.len() {
        return Err(refuse("this is not a text file").hint("export the rows as CSV, JSON Lines or xlsx"));
    }
    let census = Census::take(&file)?;
    let Some((line, word)) = &census.first_bad else { return Ok(file) };
    let guess = census.detector.guess(None, Utf8Detection::Deny);
    // Text in a code page is valid UTF-8 now and then by chance, and more often if its characters take two bytes.
    let by_chance = if guess.is_single_byte() { census.bad / 20 } else { census.bad };
    if stated.is_some() || census.good > by_chance {
        let word = shorten(&String::from_utf8_lossy(word), 40);
        return Err(refuse(format!("line {line}: \"{word}\" is not UTF-8, which the file is otherwise read as"))
            .hint(format!("retype that text, or {fix}")));
    }
    request.notes.push(format!(
        "not UTF-8, so read as {}, which makes \"{}\" of line {line}; if that is wrong, {fix}",
        guess.name(),
        shorten(&guess.decode_without_bom_handling(word).0, 40)
    ));
    convert(&file, Encoding::Web(guess), &fix)
}

fn marked(head: &[u8]) -> Option<Encoding> {
    match head {
        [0xFF, 0xFE, 0, 0, ..] => Some(UTF_32LE),
        [0, 0, 0xFE, 0xFF, ..] => Some(UTF_32BE),
        _ => encoding_rs::Encoding::for_bom(head).map(|(encoding, _)| Encoding::Web(encoding)),
    }
}

/// UTF-16 or UTF-32 without a mark, which shows in the zeros around its ASCII characters.
fn wide(head: &[u8]) -> Option<Encoding> {
    let ascii = |encoding: &Encoding| encoding.units(head).filter(|unit| (9..127).contains(unit)).count();
    let is_text = |encoding: &Encoding| encoding.units(head).all(|unit| char::from_u32(unit).is_some());
    let utf32 = [UTF_32LE, UTF_32BE].into_iter().find(|encoding| ascii(encoding) > 0 && is_text(encoding));
    let utf16 = [UTF_16BE, UTF_16LE].map(Encoding::Web).into_iter().max_by_key(ascii).filter(|encoding| {
        let line_ends = encoding.units(head).filter(|unit| *unit == 10).count();
        let mostly_ascii = ascii(encoding) * 8 > head.len();
        mostly_ascii || (line_ends > 1 && line_ends * 3 > head.iter().filter(|byte| **byte == 10).count() * 2)
    });
    utf32.or(utf16)
}

/// How the stretches of bytes outside ASCII fare as UTF-8.
struct Census {
    good: u64,
    bad: u64,
    /// The line of the first that is not UTF-8, and the cell or word around it.
    first_bad: Option<(u64, Vec<u8>)>,
    detector: EncodingDetector,
}

impl Census {
    fn take(file: &Arc<File>) -> Result<Self, Error> {
        let detector = EncodingDetector::new(Iso2022JpDetection::Deny);
        let mut census = Self { good: 0, bad: 0, first_bad: None, detector };
        let mut scanner = Scanner::new(file, Mark::START);
        let (mut lines, mut fed) = (Lines::default(), 0);
        loop {
            let block = whole_characters(scanner.ahead(BLOCK)?);
            if block.is_empty() {
                return Ok(census);
            }
            if !block.is_ascii() {
                census.count(block, lines);
                if census.bad > 0 && fed < SAMPLE {
                    census.detector.feed(block, false);
                    fed += block.len();
                }
            }
            lines = lines.after(block);
            let length = block.len();
            scanner.advance(length);
        }
    }

    fn count(&mut self, block: &[u8], lines: Lines) {
        for stretch in block.split(u8::is_ascii).filter(|stretch| !stretch.is_empty()) {
            *if str::from_utf8(stretch).is_ok() { &mut self.good } else { &mut self.bad } += 1;
        }
        if let (None, Err(error)) = (&self.first_bad, str::from_utf8(block)) {
            let (before, after) = block.split_at(error.valid_up_to());
            let is_edge = |byte: &u8| is_line_end(*byte) || b",;\t\" ".contains(byte);
            let start = before.iter().rposition(is_edge).map_or(0, |at| at + 1);
            let end = before.len() + after.iter().position(is_edge).unwrap_or(after.len());
            self.first_bad = Some((lines.after(before).line(), block[start..end].to_vec()));
        }
    }
}

/// A full block without its last character, which may go on in the next.
fn whole_characters(block: &[u8]) -> &[u8] {
    let cut = block.iter().rev().take(4).position(|byte| byte & 0xC0 != 0x80).map_or(0, |back| back + 1);
    if block.len() == BLOCK { &block[..BLOCK - cut] } else { block }
}

#[derive(Clone, Copy, Default)]
struct Lines {
    returns: u64,
    feeds: u64,
}

impl Lines {
    fn after(self, text: &[u8]) -> Self {
        let count = |end: u8| text.iter().filter(|byte| **byte == end).count() as u64;
        Self { returns: self.returns + count(b'\r'), feeds: self.feeds + count(b'\n') }
    }

    fn line(self) -> u64 {
        self.returns.max(self.feeds) + 1
    }
}

fn convert(file: &Arc<File>, encoding: Encoding, fix: &str) -> Result<Arc<File>, Error> {
    let mut decoder = match encoding {
        Encoding::Web(encoding) => Some(encoding.new_decoder_without_bom_handling()),
        Encoding::Utf32 { .. } => None,
    };
    let (mut scanner, mut copy) = (Scanner::new(file, Mark::START), scratch()?);
    // No encoding takes more than three bytes of UTF-8 for one of its own.
    let mut text = String::with_capacity(BLOCK * 4);
    let mut lines = Lines::default();
    loop {
        let block = scanner.ahead(BLOCK)?;
        let last = block.len() < BLOCK;
        text.clear();
        let valid = match &mut decoder {
            Some(decoder) => {
                decoder.decode_to_string_without_replacement(block, &mut text, last).0 == DecoderResult::InputEmpty
            }
            None => {
                text.extend(encoding.units(block).map_while(char::from_u32));
                text.chars().count() * 4 == block.len()
            }
        };
        lines = lines.after(text.as_bytes());
        if !valid {
            return Err(refuse(format!("line {} is not valid {}", lines.line(), encoding.name())).hint(fix));
        }
        copy.write_all(text.as_bytes()).map_err(scratch_failed)?;
        if last {
            return Ok(copy.into());
        }
        scanner.advance(BLOCK);
    }
}
