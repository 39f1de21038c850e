//! Finds the one XML answer in a reply, and reads its tags as the fields of a value.

use std::collections::BTreeMap;

use sprag_core::value::{from_json, shorten};
use sprag_core::{Map, Value};

use super::found::{Found, closer_length, reasoning_length};
use super::guide::Guide;
use super::markup::{self, CUT, Element, Token, is_name};

/// How many tags of prose may turn out never to close. Each makes the text after it be read again.
const MAX_STRAY_TAGS: usize = 32;
/// How many bytes of an example show inner tags, and how deep, which ends a schema that refers to itself.
const EXAMPLE_SIZE: usize = 20_000;
const EXAMPLE_DEPTH: usize = 8;

pub fn read(reply: &str, guide: &Guide<'_>) -> Result<Value, String> {
    let mut search =
        Search { guide, found: Found::Nothing, run: Vec::new(), loose: Map::new(), has_other_tags: false, strays: 0 };
    let mut rest = reply;
    while !rest.is_empty() {
        rest = search.step(rest)?;
    }
    search.end_run();
    if !search.loose.is_empty() {
        // A tag that was passed over may have been meant for a list, so none is taken to be empty.
        let answer = if search.has_other_tags { search.loose.into() } else { with_empty_lists(search.loose, guide) };
        search.found.add(Ok(answer));
    }
    search.found.answer("XML with the fields as tags")
}

struct Search<'a> {
    guide: &'a Guide<'a>,
    found: Found,
    /// Elements outside any root, with only white space between them.
    run: Vec<Element<'a>>,
    /// The fields of earlier runs. Prose may stand between the fields of an answer that has no root.
    loose: Map,
    has_other_tags: bool,
    strays: usize,
}

impl<'a> Search<'a> {
    /// Reads one thing at the top level, and returns what follows it.
    fn step(&mut self, text: &'a str) -> Result<&'a str, String> {
        let mut after = text;
        match markup::next(&mut after) {
            // A declared field may well be called `reasoning`.
            Some(Token::Open { name, .. }) => match reasoning_length(text).filter(|_| !self.guide.declares(name)) {
                Some(length) => after = &text[length..],
                None if is_mention(after) => self.end_run(),
                None => return self.open(name, text, after),
            },
            Some(Token::Close(name)) if self.guide.declares(name) => {
                self.found.add(Err(format!("its XML is malformed: `</{name}>` closes nothing")));
            }
            Some(Token::Close(_)) if closer_length(text).is_some() => {
                (self.found, self.run, self.loose, self.has_other_tags) = Default::default();
            }
            Some(Token::Cut) if !self.run.is_empty() || !self.loose.is_empty() => self.found.add(Err(CUT.into())),
            Some(Token::Text(text)) if text.trim().is_empty() => {}
            Some(Token::Remark) | None => {}
            Some(Token::Text(_) | Token::Verbatim(_) | Token::Close(_) | Token::Cut) => self.end_run(),
        }
        Ok(after)
    }

    fn open(&mut self, name: &str, text: &'a str, after_tag: &'a str) -> Result<&'a str, String> {
        let mut after = text;
        let is_field = self.guide.declares(name);
        let is_root = !is_field && name == root_name(self.guide);
        match markup::element(&mut after) {
            Ok(element) if !is_field && self.holds_fields(&element) || is_root && element.text.is_empty() => {
                self.end_run();
                self.found.add(value(&element, self.guide));
            }
            Ok(element) if !is_field && self.hides_fields(&element) => {
                self.end_run();
                self.found.add(self.unwrapped(&element));
            }
            Ok(element) => self.run.push(element),
            // A tag that opens a root is followed by a tag. One in prose, as in `Vec<String>`, is followed by words.
            Err(why) if is_field || is_root || !self.run.is_empty() || opens_tags(after_tag) => {
                self.found.add(Err(why))
            }
            Err(why) if self.strays == MAX_STRAY_TAGS => return Err(why),
            Err(_) => (self.strays, self.has_other_tags, after) = (self.strays + 1, true, after_tag),
        }
        Ok(after)
    }

    fn holds_fields(&self, element: &Element<'_>) -> bool {
        element.children.iter().any(|child| self.guide.declares(child.name))
    }

    fn hides_fields(&self, element: &Element<'_>) -> bool {
        self.holds_fields(element) || element.children.iter().any(|child| self.hides_fields(child))
    }

    /// The answer in roots that hold nothing but each other.
    fn unwrapped(&self, element: &Element<'_>) -> Result<Value, String> {
        match element.children.as_slice() {
            _ if self.holds_fields(element) => value(element, self.guide),
            [only] if element.text.is_empty() && !element.has_attributes => self.unwrapped(only),
            _ => Err(format!("`<{}>` holds more than the fields", shorten(element.name, 40))),
        }
    }

    /// A run without a declared field is prose. In any other, every tag counts, so a misspelt one is not lost.
    fn end_run(&mut self) {
        let run = std::mem::take(&mut self.run);
        if !run.iter().any(|element| self.guide.declares(element.name)) {
            self.has_other_tags |= !run.is_empty();
            return;
        }
        let merged = fields(&run, self.guide).and_then(|fields| {
            fields.iter().try_for_each(|(name, field)| match self.loose.insert(name.clone(), field.clone()) {
                Some(Value::List(_)) => {
                    Err(format!("text stands between the tags of the list `{}`", shorten(name, 40)))
                }
                Some(earlier) if earlier != *field => Err(given_twice(name)),
                _ => Ok(()),
            })
        });
        if let Err(why) = merged {
            self.found.add(Err(why));
        }
    }
}

/// Whether the tag before `text` is only spoken of, as in "the <name> tag:".
fn is_mention(text: &str) -> bool {
    let words = text.split('<').next().unwrap_or(text);
    let is_named =
        [" tag ", " tags ", " tag:", " tags:", " tag.", " tags.", "` "].iter().any(|it| words.starts_with(it));
    is_named && !text[words.len()..].starts_with("</") && words.len() < text.len()
}

fn opens_tags(text: &str) -> bool {
    text.trim_start().starts_with('<')
}

fn given_twice(name: &str) -> String {
    format!("it gives `<{}>` several values that differ", shorten(name, 40))
}

fn fields(elements: &[Element<'_>], guide: &Guide<'_>) -> Result<Map, String> {
    let mut by_name: BTreeMap<&str, Vec<&Element<'_>>> = BTreeMap::new();
    elements.iter().for_each(|element| by_name.entry(element.name).or_default().push(element));
    let in_order = elements.iter().filter_map(|element| by_name.remove_entry(element.name));
    in_order.map(|(name, tags)| Ok((name, field(&tags, &guide.field(name))?))).collect()
}

/// The value of all the tags of one name, of which there is at least one.
fn field(tags: &[&Element<'_>], guide: &Guide<'_>) -> Result<Value, String> {
    let is_blank = |tag: &Element<'_>| tag.text.is_empty() && tag.children.is_empty() && !tag.has_attributes;
    match tags {
        [only] if guide.wants("array") && is_blank(only) => Ok(Vec::new().into()),
        _ if guide.wants("array") => list(tags.iter().copied(), guide),
        [_, _, ..] if guide.is_open() => list(tags.iter().copied(), guide),
        _ => {
            let values: Vec<Value> = tags.iter().map(|tag| value(tag, guide)).collect::<Result<_, _>>()?;
            let agreed = values.first().filter(|first| values.iter().all(|other| other == *first));
            agreed.cloned().ok_or_else(|| given_twice(tags[0].name))
        }
    }
}

fn list<'a>(tags: impl Iterator<Item = &'a Element<'a>>, guide: &Guide<'_>) -> Result<Value, String> {
    tags.enumerate().map(|(index, tag)| value(tag, &guide.element(index))).collect()
}

/// The value of one tag. Tags inside it always give a list or an object, whatever is wanted there.
fn value(element: &Element<'_>, guide: &Guide<'_>) -> Result<Value, String> {
    let refuse = |why: &str| Err(format!("`<{}>` {why}", shorten(element.name, 40)));
    match (element.children.as_slice(), element.text.as_str()) {
        _ if element.has_attributes => refuse("has attributes, and only tags are read"),
        ([], text) if !text.is_empty() || !(guide.wants("array") || guide.wants("object")) => Ok(scalar(text, guide)),
        (children, "") if guide.wants("array") => list(children.iter(), guide),
        (children, "") => Ok(with_empty_lists(fields(children, guide)?, guide)),
        _ => refuse("mixes text and tags: write a `<` of the text as `&lt;`"),
    }
}

/// Each tag of a list is one element, so a list that must be there and has no tag is empty.
fn with_empty_lists(mut fields: Map, guide: &Guide<'_>) -> Value {
    for name in guide.names() {
        if fields.get(name).is_none() && guide.requires(name) && guide.field(name).wants("array") {
            fields.insert(name, Vec::new());
        }
    }
    fields.into()
}

/// Text stays text unless the schema asks for something else, and then only JSON's spelling counts.
fn scalar(text: &str, guide: &Guide<'_>) -> Value {
    let takes_null = guide.wants("null") || !(guide.wants("string") || guide.is_open());
    match from_json(if text.is_empty() { "null" } else { text }) {
        _ if guide.choices().any(|choice| choice == text) => text.into(),
        Ok(Value::Null) if takes_null => Value::Null,
        Ok(flag @ Value::Bool(_)) if guide.wants("boolean") => flag,
        Ok(number @ (Value::Integer(_) | Value::Float(_))) if guide.wants("integer") || guide.wants("number") => number,
        _ => text.into(),
    }
}

/// The root that the model is asked for. It may use any other, or none.
fn root_name(guide: &Guide<'_>) -> String {
    let mut name = "output".to_owned();
    while guide.declares(&name) {
        name.push('_');
    }
    name
}

pub fn instruction(guide: &Guide<'_>) -> String {
    let root = root_name(guide);
    // `Output::in_format` has refused fields that have no example.
    let tags = example(guide).unwrap_or_else(|_| String::new());
    format!(
        "Reply with XML in this shape and nothing else:\n<{root}>\n{tags}</{root}>\n\
         Write one tag for each element of a list, and none for a field that you leave out. \
         Use no attributes, and write a `<` in text as `&lt;`."
    )
}

/// The fields as tags, or why they cannot be tags.
pub fn example(guide: &Guide<'_>) -> Result<String, String> {
    let mut text = String::new();
    write_fields(guide, 1, &mut text).map(|()| text)
}

fn write_fields(guide: &Guide<'_>, depth: usize, text: &mut String) -> Result<(), String> {
    for name in guide.names() {
        if !is_name(name) {
            return Err(format!("the field `{name}` cannot be an XML tag"));
        }
        let field = guide.field(name);
        write_tag(name, &if field.wants("array") { field.element(0) } else { field }, depth, text)?;
    }
    Ok(())
}

fn write_tag(name: &str, guide: &Guide<'_>, depth: usize, text: &mut String) -> Result<(), String> {
    let indent = "  ".repeat(depth);
    let has_tags = guide.wants("array") || guide.names().next().is_some();
    if !has_tags || depth == EXAMPLE_DEPTH || text.len() > EXAMPLE_SIZE {
        *text += &format!("{indent}<{name}>...</{name}>\n");
        return Ok(());
    }
    *text += &format!("{indent}<{name}>\n");
    match guide.wants("array") {
        true => write_tag("item", &guide.element(0), depth + 1, text)?,
        false => write_fields(guide, depth + 1, text)?,
    }
    *text += &format!("{indent}</{name}>\n");
    Ok(())
}
