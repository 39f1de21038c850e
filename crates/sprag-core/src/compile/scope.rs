//! The names in scope while checking, and who uses them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use indexmap::IndexMap;

use super::{Compiler, Shape};
use crate::fields::Field;
use crate::plan::Merge;
use crate::source::{Node, Span};
use crate::template::Fact;
use crate::{Type, suggest};

/// These are in scope everywhere, or are words of the template language.
const RESERVED: [&str; 9] = ["inputs", "state", "run", "secrets", "true", "false", "none", "null", "not"];
/// A shape with more parts than this is not followed from step to step, which keeps checking linear.
const SHAPE_PARTS: usize = 500;

/// The names of one block, or those that a step gives to its templates.
#[derive(Default)]
pub(super) struct Frame {
    pub names: IndexMap<Arc<str>, Binding>,
    pub state: IndexMap<Arc<str>, Merge>,
    /// The ids of all the block's steps, to tell a step further down from a slip.
    pub ids: Vec<Arc<str>>,
    /// What is inside runs once for each item or pass.
    pub repeats: bool,
    pub is_for_each: bool,
    /// What the step that is being checked has used so far, at any depth.
    pub uses: Uses,
}

#[derive(Clone)]
pub(super) struct Binding {
    pub shape: Shape,
    pub origin: Origin,
}

#[derive(Clone)]
pub(super) enum Origin {
    /// A step of the frame's block, with what must hold for it to run.
    Step {
        index: usize,
        when: Vec<Fact>,
    },
    /// The arguments of this tool.
    Args(Arc<str>),
    Given,
}

#[derive(Default)]
pub(super) struct Uses {
    /// The steps of this block whose values are read, and where first.
    pub reads: BTreeMap<usize, Span>,
    /// Those whose streams are read, and how many times.
    pub streams: BTreeMap<usize, u32>,
    pub state_read: BTreeSet<Arc<str>>,
    pub state_updated: BTreeMap<Arc<str>, (Merge, Span)>,
}

impl Frame {
    pub fn with(names: impl IntoIterator<Item = (&'static str, Type)>) -> Self {
        let mut frame = Self::default();
        names.into_iter().for_each(|(name, ty)| frame.give(name, ty));
        frame
    }

    pub fn give(&mut self, name: &str, ty: Type) {
        self.names.insert(name.into(), Binding { shape: ty.into(), origin: Origin::Given });
    }
}

pub(super) fn error_type() -> Type {
    let texts = ["code", "message", "step", "hint"].map(|name| Field::required(name, Type::String));
    Type::Record(texts.into_iter().chain([Field::optional("value", Type::Any)]).collect())
}

pub(super) fn run_type(in_finally: bool) -> Type {
    let always = ["id", "started_at", "scheduled_at"].map(|name| (name, Type::String));
    let usage = Type::record(["input_tokens", "output_tokens", "cost", "writes"].map(|name| (name, Type::Number)));
    let at_the_end = [("status", Type::String), ("error", error_type()), ("usage", usage)];
    Type::record(always.into_iter().chain(at_the_end.into_iter().filter(|_| in_finally)))
}

pub(super) fn is_small(ty: &Type) -> bool {
    fn fits(ty: &Type, left: &mut usize) -> bool {
        let Some(less) = left.checked_sub(1) else { return false };
        *left = less;
        match ty.shape() {
            Type::List(element) => fits(element, left),
            Type::Record(fields) => fields.iter().all(|field| fits(&field.ty, left)),
            _ => true,
        }
    }
    fits(ty, &mut { SHAPE_PARTS })
}

/// What is known of a value that has one type or the other.
pub(super) fn either(one: &Type, other: &Type) -> Type {
    match (one.shape(), other.shape()) {
        (Type::Record(ours), Type::Record(theirs)) if ours.len() + theirs.len() <= SHAPE_PARTS => {
            let merged = ours.iter().map(|field| match theirs.iter().find(|their| their.name == field.name) {
                Some(their) => Field { ty: either(&field.ty, &their.ty), ..field.clone() },
                None => field.clone(),
            });
            let only_theirs = theirs.iter().filter(|their| ours.iter().all(|field| field.name != their.name));
            Type::Record(merged.chain(only_theirs.cloned()).collect())
        }
        (Type::String, Type::String) => Type::String,
        _ => Type::Any,
    }
}

impl Compiler<'_> {
    /// Runs `inner` with the names of `frame` in scope, and returns the frame too.
    pub(super) fn within<T>(&mut self, frame: Frame, inner: impl FnOnce(&mut Self) -> T) -> (T, Frame) {
        self.unit.frames.push(frame);
        let result = inner(self);
        (result, self.unit.frames.remove(self.unit.frames.len() - 1))
    }

    /// Runs `inner` where `facts` hold.
    pub(super) fn given<T>(&mut self, facts: &[Fact], inner: impl FnOnce(&mut Self) -> T) -> T {
        let known = self.unit.facts.len();
        self.unit.facts.extend_from_slice(facts);
        let result = inner(self);
        self.unit.facts.truncate(known);
        result
    }

    /// The innermost frame.
    pub(super) fn frame(&mut self) -> &mut Frame {
        let last = self.unit.frames.len() - 1;
        &mut self.unit.frames[last]
    }

    /// The nearest binding of a name, and the depth of its frame.
    pub(super) fn find(&self, name: &str) -> Option<(usize, Binding)> {
        let mut frames = self.unit.frames.iter().enumerate().rev();
        frames.find_map(|(depth, frame)| Some((depth, frame.names.get(name)?.clone())))
    }

    pub(super) fn find_state(&self, key: &str) -> Option<(usize, Merge)> {
        self.unit.frames.iter().enumerate().rev().find_map(|(depth, frame)| Some((depth, *frame.state.get(key)?)))
    }

    pub(super) fn state_keys(&self) -> Vec<Arc<str>> {
        self.unit.frames.iter().flat_map(|frame| frame.state.keys().cloned()).collect()
    }

    pub(super) fn unknown_state(&mut self, key: &str, at: Span) {
        let keys = if self.diagnostics.is_full() { Vec::new() } else { self.state_keys() };
        let hint = suggest::hint(key, keys.iter().map(|key| &**key));
        let hint = hint.unwrap_or_else(|| format!("declare it: `state: {{{key}: {{initial: …}}}}`"));
        self.diagnostics.error(at, format!("`state` has no key `{key}`")).hint(hint);
    }

    pub(super) fn unknown_name(&mut self, name: &str, at: Span) {
        self.unknown(name, at, false);
    }

    /// For a place where only the id of a step will do.
    pub(super) fn unknown_step(&mut self, name: &str, at: Span) {
        self.unknown(name, at, true);
    }

    fn unknown(&mut self, name: &str, at: Span, is_step: bool) {
        if self.diagnostics.is_full() {
            return self.diagnostics.error(at, format!("unknown name `{name}`")).maybe_hint(None);
        }
        let frames = &self.unit.frames;
        let is_input = self.unit.inputs.fields().is_some_and(|fields| fields.iter().any(|field| &*field.name == name));
        let names = frames.iter().flat_map(|frame| &frame.names);
        let fitting = names.filter(|(_, binding)| !is_step || matches!(binding.origin, Origin::Step { .. }));
        let in_scope = fitting.map(|(name, _)| &**name).chain((!is_step).then_some("state"));
        if frames.iter().any(|frame| frame.ids.iter().any(|id| &**id == name)) {
            let hint = "a step can use only the steps above it, in its own block or an enclosing one";
            return self.diagnostics.error(at, format!("`{name}` has not run yet at this place")).hint(hint);
        }
        let hint = match name {
            _ if is_input && !is_step => Some(format!("did you mean `inputs.{name}`?")),
            _ if self.find_state(name).is_some() && !is_step => Some(format!("did you mean `state.{name}`?")),
            "item" => Some("`item` exists inside a `for_each`".to_owned()),
            "index" => Some("`index` exists inside a `for_each` or a `loop`".to_owned()),
            "error" => Some("`error` exists inside `on_error`, and `run.error` inside `finally`".to_owned()),
            "args" => Some("`args` exists inside an entry of `tools`".to_owned()),
            "input" => Some("did you mean `inputs`?".to_owned()),
            _ if let Some((_, owner)) = self.unit.inner_ids.iter().find(|(id, _)| &**id == name) => {
                Some(format!("`{name}` is inside `{owner}`, which passes on only its result: read `{owner}`"))
            }
            "steps" => Some("name a step by its id alone".to_owned()),
            "env" => Some("an environment variable is `secrets.NAME`".to_owned()),
            _ => suggest::hint(name, in_scope),
        };
        self.diagnostics.error(at, format!("unknown name `{name}`")).maybe_hint(hint);
    }

    /// Checks a name that the user introduces: an id, or the name of an item.
    pub(super) fn new_name(&mut self, node: &Node) -> Option<Arc<str>> {
        let name = self.diagnostics.string(node)?;
        self.check_spelling(name, node.span);
        if RESERVED.contains(&name) {
            self.diagnostics
                .error(node.span, format!("`{name}` is a name that templates use already"))
                .hint("choose another");
            return None;
        }
        if self.find(name).is_some() {
            self.diagnostics.error(node.span, format!("the name `{name}` is in use already")).hint("choose another");
            return None;
        }
        Some(name.into())
    }

    pub(super) fn check_spelling(&mut self, name: &str, at: Span) {
        let fits = name.starts_with(|c: char| c.is_ascii_lowercase())
            && name.len() <= 100
            && name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '_');
        if !fits {
            let hint = "a name is a lower-case letter, then lower-case letters, digits or `_`, 100 at most";
            self.diagnostics.error(at, format!("`{}` cannot be a name", crate::value::shorten(name, 100))).hint(hint);
        }
    }

    /// Whether the conditions here rule out that a step which needs `when` was skipped.
    pub(super) fn has_run(&self, name: &str, when: &[Fact], local: &[Fact]) -> bool {
        if when.is_empty() {
            return true;
        }
        let stated = || local.iter().chain(self.unit.facts.iter().rev());
        // Where a step has a value, its own `when` has held.
        let follows = |from: &Fact, fact: &Fact| match from {
            Fact::Defined(other) => matches!(self.find(other),
                Some((_, Binding { origin: Origin::Step { when, .. }, .. })) if when.contains(fact)),
            Fact::Holds(..) => false,
        };
        let known = |fact: &Fact| stated().any(|it| it == fact || follows(it, fact));
        when.iter().all(known) || known(&Fact::Defined(name.into()))
    }

    pub(super) fn may_be_skipped(&mut self, name: &str, at: Span) {
        let hint = format!("guard it with `| default(…)` or `{name} is defined`, or give this step the same `when`");
        self.diagnostics.error(at, format!("`{name}` has a `when`, so it may have no value")).hint(hint);
    }

    /// Checks the id after `from`, and returns the type of its items.
    pub(super) fn stream(&mut self, node: &Node) -> Option<(Arc<str>, Type)> {
        let name = self.diagnostics.string(node)?;
        let Some((depth, Binding { shape, origin: Origin::Step { index, when } })) = self.find(name) else {
            match name.contains("{{") {
                true => self.diagnostics.error(node.span, "`from` takes the id of a step").hint("for a list, use `in`"),
                false => self.unknown_step(name, node.span),
            }
            return None;
        };
        if !self.has_run(name, &when, &[]) {
            let hint = "give this step the same `when`, or put both in a `do` that has it";
            self.diagnostics.error(node.span, format!("`{name}` has a `when`, so it may have no stream")).hint(hint);
        }
        let repeats = self.unit.frames[depth + 1..].iter().any(|frame| frame.repeats);
        let opens = self.unit.frames[depth].uses.streams.entry(index).or_default();
        *opens = if repeats { u32::MAX } else { opens.saturating_add(1) };
        Some((name.into(), self.items_of(name, &shape, node.span)?))
    }

    pub(super) fn items_of(&mut self, name: &str, shape: &Shape, at: Span) -> Option<Type> {
        if shape.items.is_none() {
            let hint = "`llm`, `receive`, `read_rows`, `for_each`, a process with `parse: lines` or `jsonl`, and a block \
                        or a Rust op with `yields` stream; a list goes after `in`";
            self.diagnostics.error(at, format!("`{name}` does not stream")).hint(hint);
        }
        shape.items.clone()
    }
}
