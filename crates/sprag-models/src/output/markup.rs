//! Reads the XML that models write, in which `&` and `<` are text unless they spell an entity or a tag.

use sprag_core::value::{MAX_DEPTH, shorten};

/// A list takes two levels of a value for one of tags.
const MAX_NESTING: usize = MAX_DEPTH / 2 - 1;
const MAX_ENTITY: usize = 12;
const ENTITIES: [(&str, char); 5] = [("lt", '<'), ("gt", '>'), ("amp", '&'), ("quot", '"'), ("apos", '\'')];
pub const CUT: &str = "its XML is cut off before the end";

#[derive(Clone, Copy, PartialEq)]
pub enum Token<'a> {
    Open {
        name: &'a str,
        is_empty: bool,
        has_attributes: bool,
    },
    Close(&'a str),
    Text(&'a str),
    /// The inside of a CDATA section.
    Verbatim(&'a str),
    /// A comment or a declaration. A document type is one too, so its entities are never expanded.
    Remark,
    /// The text ends inside a tag, a comment or a CDATA section.
    Cut,
}

#[derive(Default)]
pub struct Element<'a> {
    pub name: &'a str,
    pub has_attributes: bool,
    pub children: Vec<Element<'a>>,
    /// Without the white space around it, unless that stood in CDATA or was escaped.
    pub text: String,
}

pub fn is_name(text: &str) -> bool {
    text.starts_with(|c: char| c.is_alphabetic() || c == '_') && text.chars().all(is_in_name)
}

fn is_in_name(c: char) -> bool {
    c.is_alphanumeric() || matches!(c, '_' | '-' | '.' | ':')
}

/// Takes the next token off `rest`.
pub fn next<'a>(rest: &mut &'a str) -> Option<Token<'a>> {
    let text = *rest;
    let first = text.chars().next()?.len_utf8();
    let (token, after) = markup(text).unwrap_or_else(|| {
        let (plain, after) = text.split_at(text[first..].find('<').map_or(text.len(), |at| at + first));
        (Token::Text(plain), after)
    });
    *rest = after;
    Some(token)
}

fn markup(text: &str) -> Option<(Token<'_>, &str)> {
    let inside = text.strip_prefix('<')?;
    for (open, close) in [("![CDATA[", "]]>"), ("!--", "-->"), ("?xml", "?>"), ("!DOCTYPE", ">")] {
        if let Some(inside) = inside.strip_prefix(open) {
            let Some((content, after)) = inside.split_once(close) else { return Some((Token::Cut, "")) };
            return Some((if close == "]]>" { Token::Verbatim(content) } else { Token::Remark }, after));
        }
    }
    let (is_close, inside) = inside.strip_prefix('/').map_or((false, inside), |inside| (true, inside));
    let (name, inside) = inside.split_at(inside.find(|c| !is_in_name(c)).unwrap_or(inside.len()));
    let Some(end) = inside.find(['<', '>']) else {
        return (is_name(name) && !inside.contains('\n') || text.len() <= 2).then_some((Token::Cut, ""));
    };
    let (attributes, after) = (inside[..end].trim_end(), inside[end..].strip_prefix('>')?);
    let (is_empty, attributes) = attributes.strip_suffix('/').map_or((false, attributes), |rest| (true, rest));
    let is_tag =
        attributes.trim().is_empty() || attributes.starts_with(char::is_whitespace) && attributes.contains('=');
    let has_attributes = attributes.split_whitespace().any(|attribute| !attribute.starts_with("xmlns"));
    let token = if is_close { Token::Close(name) } else { Token::Open { name, is_empty, has_attributes } };
    (is_name(name) && is_tag).then_some((token, after))
}

/// Reads the element whose opening tag `rest` starts with. After an error, `rest` starts at the token at fault.
pub fn element<'a>(rest: &mut &'a str) -> Result<Element<'a>, String> {
    nested(rest, 0)
}

fn nested<'a>(rest: &mut &'a str, depth: usize) -> Result<Element<'a>, String> {
    let Some(Token::Open { name, is_empty, has_attributes }) = next(rest) else { return Err(CUT.into()) };
    let mut element = Element { name, has_attributes, ..Element::default() };
    if is_empty {
        return Ok(element);
    }
    let mut pieces = Vec::new();
    loop {
        let mut after = *rest;
        match next(&mut after) {
            Some(Token::Open { .. }) if depth == MAX_NESTING => {
                return Err(format!("its XML is nested more than {MAX_NESTING} levels deep"));
            }
            Some(Token::Open { .. }) => {
                element.children.push(nested(rest, depth + 1)?);
                continue;
            }
            Some(Token::Close(closed)) if closed == name => {
                *rest = after;
                break;
            }
            Some(Token::Close(closed)) => {
                let (name, closed) = (shorten(name, 40), shorten(closed, 40));
                return Err(format!("its XML is malformed: `<{name}>` is closed by `</{closed}>`"));
            }
            Some(piece @ (Token::Text(_) | Token::Verbatim(_))) => pieces.push(piece),
            Some(Token::Remark) => {}
            Some(Token::Cut) | None => return Err(CUT.into()),
        }
        *rest = after;
    }
    element.text = joined(&pieces);
    Ok(element)
}

fn joined(pieces: &[Token<'_>]) -> String {
    let counts = |piece: &Token<'_>| !matches!(piece, Token::Text(text) if text.trim().is_empty());
    let (Some(first), Some(last)) = (pieces.iter().position(counts), pieces.iter().rposition(counts)) else {
        return String::new();
    };
    let mut whole = String::new();
    for (at, piece) in pieces.iter().enumerate().take(last + 1).skip(first) {
        match piece {
            Token::Text(text) => {
                let text = if at == first { text.trim_start() } else { text };
                unescape(if at == last { text.trim_end() } else { text }, &mut whole);
            }
            Token::Verbatim(text) => whole.push_str(text),
            _ => {}
        }
    }
    whole
}

fn unescape(text: &str, into: &mut String) {
    let mut parts = text.split('&');
    into.extend(parts.next());
    for part in parts {
        let named = part.split_once(';').filter(|(name, _)| name.len() <= MAX_ENTITY);
        let (character, after) = named.and_then(|(name, after)| Some((entity(name)?, after))).unwrap_or(('&', part));
        into.push(character);
        into.push_str(after);
    }
}

fn entity(name: &str) -> Option<char> {
    let Some(number) = name.strip_prefix('#') else {
        return ENTITIES.iter().find(|(known, _)| *known == name).map(|(_, character)| *character);
    };
    let code = number.strip_prefix('x').map_or_else(|| number.parse(), |hex| u32::from_str_radix(hex, 16));
    char::from_u32(code.ok()?)
}
