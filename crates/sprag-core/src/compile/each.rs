//! Checks `for_each` and `loop`.

use std::sync::Arc;

use super::block::Parts;
use super::expr::Mode;
use super::scope::{Frame, Uses, error_type};
use super::{Compiler, Shape};
use crate::Type;
use crate::plan::{Collect, ForEach, Kind, Merge, Overlap, Source, Step};
use crate::source::Node;
use crate::template::Expr;

pub(crate) const MAX_CONCURRENCY: u64 = 1_000_000;
pub(crate) const MAX_PASSES: u64 = 1_000_000_000;
const CONCURRENCY: u64 = 8;
/// For a body whose only work is at a provider's batch API.
const GATHERED_CONCURRENCY: u64 = 10_000;
const MAX_BUFFER: u64 = 10_000_000;
const OVERLAPS: [(&str, Overlap); 3] =
    [("queue", Overlap::Queue), ("replace", Overlap::Replace), ("drop_oldest", Overlap::DropOldest)];
const COLLECTS: [(&str, Collect); 3] =
    [("values", Collect::Values), ("outcomes", Collect::Outcomes), ("none", Collect::None)];

impl Compiler<'_> {
    pub(super) fn loop_block(&mut self, node: &Node) -> (Kind, Shape) {
        let parts = Parts { test: node.get("until"), ..self.parts(node, &["until", "max"]) };
        if parts.test.is_none() && node.as_map().is_some() {
            let hint = "to repeat a fixed number of times, use `for_each` with `in: \"{{ range(3) }}\"`";
            self.diagnostics.error(node.span, "a `loop` needs `until`").hint(hint);
        }
        let max = node.get("max").map_or(Expr::Literal(100.into()), |max| self.count(max, MAX_PASSES));
        let frame = Frame { repeats: true, ..Frame::with([("index", Type::Integer)]) };
        let ((block, shape), _) = self.within(frame, |compiler| compiler.block(parts));
        (Kind::Loop { pass: Arc::new(Step::new("", Kind::Do(block))), max }, shape)
    }

    pub(super) fn for_each(&mut self, node: &Node) -> Option<(Kind, Shape)> {
        let own = ["in", "from", "as", "concurrency", "buffer", "overlap", "collect", "until"];
        let parts = Parts { test: node.get("until"), ..self.parts(node, &own) };
        let (source, element) = self.source(node).unzip();
        let name = node.get("as").filter(|name| name.as_str() != Some("item")).and_then(|name| self.new_name(name));
        let element = element.unwrap_or(Type::Any);
        let mut frame = Frame::with([("item", element.clone()), ("index", Type::Integer)]);
        (frame.repeats, frame.is_for_each) = (true, true);
        name.iter().for_each(|name| frame.give(name, element.clone()));
        let before = self.work_so_far();
        let ((block, body), Frame { uses, .. }) = self.within(frame, |compiler| compiler.block(parts));

        let item = Step::new("", Kind::Do(block));
        let concurrency = self.concurrency(node, &item, &uses, before);
        let collect =
            node.get("collect").and_then(|it| self.diagnostics.choice(it, &COLLECTS)).unwrap_or(Collect::Values);
        let (buffer, overlap) = self.flow(node, collect);
        let outcome = Type::record([("status", Type::String), ("value", body.value.clone()), ("error", error_type())]);
        let element = if collect == Collect::Outcomes { outcome } else { body.value };
        let value = if collect == Collect::None { Type::Integer } else { Type::list(element.clone()) };
        let each = ForEach {
            item: Arc::new(item),
            source: source?,
            name,
            concurrency,
            buffer,
            overlap,
            collect,
            state_read: uses.state_read.into_iter().collect(),
            state_updated: uses.state_updated.into_keys().collect(),
        };
        Some((Kind::ForEach(each), Shape { value, items: body.items.or(Some(element)) }))
    }

    fn source(&mut self, node: &Node) -> Option<(Source, Type)> {
        match (node.get("in"), node.get("from")) {
            (Some(list), None) if list.as_str().is_some_and(|text| !text.contains("{{")) => {
                let hint = format!("a value is read with braces: `in: \"{{{{ {} }}}}\"`", list.as_str()?);
                self.diagnostics.error(list.span, "`in` must be a list, and this is text").hint(hint);
                None
            }
            (Some(list), None) => {
                let (list, ty) = self.expr_of(list, &Type::list(Type::Any), Mode::PLAIN);
                Some((
                    Source::List(list),
                    if let Type::List(element) = ty.shape() { Type::clone(element) } else { Type::Any },
                ))
            }
            (None, Some(from)) => self.stream(from).map(|(id, element)| (Source::Stream(id), element)),
            _ => {
                node.as_map()?;
                self.diagnostics
                    .error(node.span, "a `for_each` takes either `in` (a list) or `from` (a step that streams)");
                None
            }
        }
    }

    /// How many ops so far go into a provider's batches, and how many other ops, tools and workflows are used.
    fn work_so_far(&self) -> (usize, usize) {
        (self.found.gathered, self.found.ops.len() - self.found.gathered + self.unit.outside_references)
    }

    fn concurrency(&mut self, node: &Node, item: &Step, uses: &Uses, before: (usize, usize)) -> Expr {
        let Some(given) = node.get("concurrency") else {
            let at = node.entry("in").or(node.entry("from")).map_or(node.span, |entry| entry.key_span);
            let (gathered, others) = self.work_so_far();
            let is_in_order = item.keeps_place || !uses.state_updated.is_empty();
            if gathered > before.0 {
                // Items that may turn out to be unwanted are not sent ahead by the thousand.
                if others == before.1 && !is_in_order && node.get("until").or(node.get("overlap")).is_none() {
                    return Expr::Literal(GATHERED_CONCURRENCY.into());
                }
                let message = "a provider's batch gets only the calls of the items that run at once";
                let hint = "raise `concurrency`, or give the step with `batch` a `for_each` of its own";
                self.diagnostics.note(at, message).hint(hint);
            }
            let why = match item.keeps_place {
                true => "a step inside keeps its place",
                false if is_in_order => "a step inside updates state",
                false => return Expr::Literal(CONCURRENCY.into()),
            };
            let message = format!("these items run one at a time, since {why}");
            self.diagnostics
                .note(at, message)
                .hint("set `concurrency` to let them overlap, or to 1 to say that this is meant");
            return Expr::Literal(1.into());
        };
        let concurrency = self.count(given, MAX_CONCURRENCY);
        if concurrency.literal() != Some(&1.into()) {
            for (key, (_, at)) in uses.state_updated.iter().filter(|(_, (merge, _))| *merge == Merge::Replace) {
                let hint =
                    format!("give `{key}` a `merge` of `add`, `append`, `extend` or `update`, or set `concurrency: 1`");
                self.diagnostics
                    .error(*at, format!("items that overlap would race to replace `state.{key}`"))
                    .hint(hint);
            }
        }
        concurrency
    }

    /// `buffer` and `overlap`.
    fn flow(&mut self, node: &Node, collect: Collect) -> (u64, Overlap) {
        let buffer = node.get("buffer").and_then(|buffer| self.diagnostics.integer(buffer, 1..=MAX_BUFFER));
        let overlap = node.get("overlap").and_then(|overlap| self.diagnostics.choice(overlap, &OVERLAPS));
        let loses_items = node.entry("overlap").filter(|_| overlap.is_some_and(|overlap| overlap != Overlap::Queue));
        if node.get("in").is_some() {
            let hint = "remove it, or read a stream with `from`";
            let why = |key| format!("`{key}` is for items that arrive over time, and a list is there at once");
            node.entry("buffer").inspect(|entry| self.diagnostics.note(entry.key_span, why("buffer")).hint(hint));
            loses_items.inspect(|entry| self.diagnostics.error(entry.key_span, why("overlap")).hint(hint));
        }
        if let Some(entry) = loses_items.filter(|_| collect == Collect::Values) {
            let message = "with this `overlap` some items have no value";
            self.diagnostics.error(entry.value.span, message).hint("set `collect: outcomes`");
        }
        (buffer.unwrap_or(64), overlap.unwrap_or(Overlap::Queue))
    }
}
