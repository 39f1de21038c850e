//! Checks `do`, `switch`, `race` and `workflow`.

use std::sync::Arc;

use super::block::finish;
use super::expr::Mode;
use super::order::Order;
use super::scope::{Frame, either};
use super::{Compiler, Shape};
use crate::plan::{Block, Kind, Step};
use crate::source::{Node, NodeKind, join_path};
use crate::template::is_template;
use crate::{Type, suggest};

impl Compiler<'_> {
    pub(super) fn do_block(&mut self, node: &Node) -> (Kind, Shape) {
        let parts = self.parts(node, &[]);
        let (block, shape) = self.block(parts);
        (Kind::Do(block), shape)
    }

    pub(super) fn switch(&mut self, node: &Node) -> (Kind, Shape) {
        let nodes = self.alternatives(node, "a list of cases");
        let (mut cases, mut shapes, known) = (Vec::new(), Vec::new(), self.unit.facts.len());
        for (at, case) in nodes.iter().enumerate() {
            let parts = self.parts(case, &["when"]);
            let when = case.get("when").map(|when| self.condition(when));
            if when.is_none() && at + 1 < nodes.len() {
                self.diagnostics.error(case.span, "only the last case may leave out `when`");
            }
            let facts = when.as_ref().map_or(&[][..], |when| &when.if_true);
            let (block, shape) = self.given(facts, |compiler| compiler.block(parts));
            self.unit.facts.extend(when.iter().flat_map(|when| when.if_false.clone()));
            cases.push((when.map(|when| when.expr), block));
            shapes.push(shape);
        }
        self.unit.facts.truncate(known);
        let items = shapes.iter().filter_map(|shape| shape.items.clone()).reduce(|all, next| either(&all, &next));
        let value = shapes.into_iter().map(|shape| shape.value).reduce(|all, next| either(&all, &next));
        (Kind::Switch(cases), Shape { value: value.unwrap_or(Type::Any), items })
    }

    fn alternatives<'n>(&mut self, node: &'n Node, wanted: &str) -> &'n [Node] {
        if node.as_list().is_some_and(<[Node]>::is_empty) {
            self.diagnostics.error(node.span, format!("expected {wanted}, found an empty list"));
        }
        self.diagnostics.list(node, wanted)
    }

    /// The steps of a race start together, so none is in the scope of another.
    pub(super) fn race(&mut self, node: &Node) -> (Kind, Shape) {
        let (mut block, mut order, mut types) = (Block::default(), Order::default(), Vec::new());
        let nodes = self.alternatives(node, "a list of steps");
        let ids = nodes.iter().filter_map(|step| step.get("id")?.as_str()).map(Arc::from).collect();
        self.within(Frame { ids, ..Frame::default() }, |compiler| {
            for node in nodes {
                let Some(checked) = compiler.listed_step(node) else { continue };
                if let Some(after) = node.entry("after") {
                    compiler
                        .diagnostics
                        .error(after.key_span, "the steps of a race start together, so none has `after`");
                }
                if block.index.insert(checked.step.id.clone(), block.steps.len()).is_some() {
                    let at = node.descend(&["id".into()]).span;
                    compiler.diagnostics.error(at, format!("the name `{}` is in use already", checked.step.id));
                }
                order.add_racer(&std::mem::take(&mut compiler.frame().uses));
                block.steps.push(Arc::new(checked.step));
                types.push(checked.shape.value);
            }
        });
        block.main = block.steps.len();
        let value = types.into_iter().reduce(|all, next| either(&all, &next)).unwrap_or(Type::Any);
        (Kind::Race(Arc::new(finish(block, order))), Type::record([("winner", Type::String), ("value", value)]).into())
    }

    pub(super) fn sub_workflow(&mut self, id: &str, node: &Node) -> Option<(Step, Shape)> {
        let none = Node { kind: NodeKind::Map([].into()), span: node.span };
        let inputs = node.get("inputs").unwrap_or(&none);
        let file = self.main_argument(node, "file", &["inputs"]).and_then(|named| {
            let name = self.diagnostics.string(named)?;
            if is_template(name) {
                self.diagnostics
                    .error(named.span, "`file` is a literal path")
                    .hint("choose among files with a `switch`");
                return None;
            }
            self.workflow_file(&join_path(&self.unit.path, name), named.span)
        });
        let wanted = file.as_ref().map_or(Type::Any, |compiled| compiled.file.inputs.clone());
        let (inputs, _) = self.expr_of(inputs, &wanted, Mode::PLAIN);
        let compiled = file?;
        if let Some(kept) = compiled.file.block.state.iter().find(|key| key.keep) {
            let message =
                format!("{} is not kept in a thread when its workflow runs as a step", suggest::list([&*kept.name]));
            self.diagnostics.note(node.span, message);
        }
        if compiled.durability != crate::plan::Durability::Sync {
            self.diagnostics.note(node.span, "a workflow that runs as a step has the run's `durability`, not its own");
        }
        self.unit.outside_references += 1;
        self.unit.unpriced.extend(compiled.unpriced);
        let limits = compiled.file.limits;
        Some((Step { limits, ..Step::new(id, Kind::Workflow { file: compiled.file, inputs }) }, compiled.shape))
    }
}
