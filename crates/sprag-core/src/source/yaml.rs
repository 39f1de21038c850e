//! Builds the tree of a YAML or JSON file, within limits that keep a hostile file cheap.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use granit_parser::{Event, Parser, ScalarStyle, Tag};

use super::{Diagnostics, Entry, Node, NodeKind, Span, scalar};

/// The largest workflow, settings or included file, in bytes.
pub const MAX_FILE_SIZE: usize = 16 << 20;
const MAX_NESTING: usize = 100;
/// How much aliases may add to a file: one for each part, and one for each 16 bytes of text.
const MAX_ALIASED: usize = 1_000_000;

/// The tree of a file that `diagnostics` holds. `None` means that a reported error leaves nothing to check.
pub fn parse(file: usize, diagnostics: &mut Diagnostics) -> Option<Node> {
    let text = diagnostics.source(file).text.clone();
    let mut builder = Builder { diagnostics, open: Vec::new(), anchors: HashMap::new(), aliased: 0, root: None };
    for next in Parser::new_from_str(&text) {
        let (event, span) = match next {
            Ok(next) => next,
            Err(error) => {
                let start = error.marker().byte_offset().unwrap_or(text.len());
                let line = text[..text.floor_char_boundary(start)].rsplit('\n').next();
                let found = builder.diagnostics.error(Span { file, start, end: start + 1 }, error.info());
                if line.is_some_and(|line| line.contains("{{")) {
                    found.hint("put a string that holds `{{ … }}` in quotes");
                }
                return None;
            }
        };
        let range = span.byte_range().unwrap_or(0..0);
        builder.event(event, Span { file, start: range.start, end: range.end })?;
    }
    let root = builder.root.filter(|root| root.as_scalar() != Some(&crate::Value::Null));
    if root.is_none() {
        diagnostics.error(Span { file, start: 0, end: 0 }, "the file is empty");
    }
    root
}

#[derive(Clone)]
struct Built {
    node: Node,
    /// The text of a scalar, which is its name when it is a key.
    text: Option<Arc<str>>,
    weight: usize,
    depth: usize,
}

struct Open {
    is_map: bool,
    span: Span,
    anchor: usize,
    parts: Vec<Built>,
}

struct Builder<'a> {
    diagnostics: &'a mut Diagnostics,
    open: Vec<Open>,
    anchors: HashMap<usize, Built>,
    aliased: usize,
    root: Option<Node>,
}

impl Builder<'_> {
    fn event(&mut self, event: Event<'_>, span: Span) -> Option<()> {
        match event {
            Event::Scalar { value, style, anchor_id, tag, .. } => {
                let is_text = self.is_text_tag(tag.as_deref(), span) || !matches!(style, ScalarStyle::Plain { .. });
                let is_key = self.open.last().is_some_and(|open| open.is_map && open.parts.len() % 2 == 0);
                let text: Arc<str> = value.as_ref().into();
                let typed = if is_text || is_key { None } else { self.typed(&text, span) };
                let node = Node { kind: NodeKind::Scalar(typed.unwrap_or(crate::Value::String(text.clone()))), span };
                self.add(Built { node, weight: 1 + text.len() / 16, text: Some(text), depth: 0 }, anchor_id)
            }
            Event::SequenceStart { anchor_id, tag, .. } => self.open(false, span, anchor_id, tag.as_deref()),
            Event::MappingStart { anchor_id, tag, .. } => self.open(true, span, anchor_id, tag.as_deref()),
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => self.close(span),
            Event::Alias { anchor_id, .. } => self.alias(anchor_id, span),
            _ => Some(()),
        }
    }

    fn typed(&mut self, text: &str, span: Span) -> Option<crate::Value> {
        scalar::resolve(text).map_err(|why| self.diagnostics.error(span, why).hint("quote it to keep it as text")).ok()
    }

    fn is_text_tag(&mut self, tag: Option<&Tag>, span: Span) -> bool {
        let Some(tag) = tag else { return false };
        if !matches!(tag.core_suffix(), Some("str" | "int" | "float" | "bool" | "null" | "seq" | "map")) {
            let message = format!("the YAML tag `{}` has no meaning here", tag.original());
            self.diagnostics.error(span, message).hint("put a string that starts with `!` in quotes");
        }
        tag.core_suffix() == Some("str")
    }

    fn refuse(&mut self, span: Span, message: impl Into<String>) -> Option<()> {
        self.diagnostics.error(span, message);
        None
    }

    fn open(&mut self, is_map: bool, span: Span, anchor: usize, tag: Option<&Tag>) -> Option<()> {
        self.is_text_tag(tag, span);
        self.check_nesting(1, span)?;
        self.open.push(Open { is_map, span, anchor, parts: Vec::new() });
        Some(())
    }

    fn check_nesting(&mut self, added: usize, span: Span) -> Option<()> {
        if self.open.len() + added > MAX_NESTING {
            return self.refuse(span, format!("the file is nested more than {MAX_NESTING} levels deep"));
        }
        Some(())
    }

    fn alias(&mut self, anchor: usize, span: Span) -> Option<()> {
        let Some(built) = self.anchors.get(&anchor).cloned() else {
            return self.refuse(span, "this alias stands inside the part that it names");
        };
        self.aliased += built.weight;
        if self.aliased > MAX_ALIASED {
            return self.refuse(span, format!("aliases expand this file by more than {MAX_ALIASED} parts"));
        }
        self.check_nesting(built.depth, span)?;
        self.add(built, 0)
    }

    fn close(&mut self, end: Span) -> Option<()> {
        let Open { is_map, span, anchor, parts } = self.open.pop()?;
        let span = Span { end: end.end.max(span.end), ..span };
        let weight = 1 + parts.iter().map(|part| part.weight).sum::<usize>();
        let depth = 1 + parts.iter().map(|part| part.depth).max().unwrap_or(0);
        let kind = match is_map {
            true => NodeKind::Map(self.entries(&parts)?.into()),
            false => NodeKind::List(parts.into_iter().map(|part| part.node).collect()),
        };
        self.add(Built { node: Node { kind, span }, text: None, weight, depth }, anchor)
    }

    fn entries(&mut self, parts: &[Built]) -> Option<Vec<Entry>> {
        let (mut entries, mut merged, mut seen) = (Vec::new(), Vec::new(), HashSet::new());
        for [key, value] in parts.as_chunks().0 {
            let Some(name) = &key.text else {
                let found = self.diagnostics.error(key.node.span, "a key must be a plain word or a string");
                found.hint("put a string that starts with `{{` in quotes, or YAML reads it as a map");
                return None;
            };
            if &**name == "<<" && key.node.span.end - key.node.span.start == 2 {
                let maps = value.node.as_list().unwrap_or(std::slice::from_ref(&value.node));
                maps.iter().for_each(|map| merged.extend_from_slice(self.diagnostics.map(map)));
            } else if seen.insert(name.clone()) {
                entries.push(Entry { key: name.clone(), key_span: key.node.span, value: value.node.clone() });
            } else {
                self.diagnostics.error(key.node.span, format!("the key `{name}` appears twice"));
            }
        }
        entries.extend(merged.into_iter().filter(|entry: &Entry| seen.insert(entry.key.clone())));
        Some(entries)
    }

    fn add(&mut self, built: Built, anchor: usize) -> Option<()> {
        if anchor != 0 {
            self.anchors.insert(anchor, built.clone());
        }
        match (self.open.last_mut(), &self.root) {
            (Some(open), _) => open.parts.push(built),
            (None, None) => self.root = Some(built.node),
            (None, Some(_)) if built.text.as_deref().is_some_and(|text| matches!(text, "" | "~")) => {}
            (None, Some(_)) => return self.refuse(built.node.span, "the file holds a second YAML document"),
        }
        Some(())
    }
}
