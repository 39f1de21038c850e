//! Checks `tools`, `call`, `policy` and `hooks`.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::expr::Mode;
use super::order::Order;
use super::scope::{Binding, Frame, Origin, Uses, run_type};
use super::{Compiler, Shape};
use crate::catalog::Reach;
use crate::plan::{Block, Call, Kind, Policy, Rule, Step};
use crate::source::{Entry, Node, NodeKind, Span};
use crate::template::Expr;
use crate::{Effect, Map, Type, suggest};

/// The `tools` of one file. Each is checked when it is first called, so that they may call each other.
#[derive(Default)]
pub(super) struct Tools {
    pub entries: Vec<Entry>,
    /// The tools that are hooks, which take what the gate gives them.
    hooks: Vec<Arc<str>>,
    checked: BTreeMap<Arc<str>, Tool>,
    pub open: Vec<Arc<str>>,
}

#[derive(Clone)]
pub(super) struct Tool {
    pub step: Arc<Step>,
    shape: Shape,
    pub unpriced: Option<String>,
}

impl Compiler<'_> {
    /// Checks every tool of the workflow `top`.
    pub(super) fn tools(&mut self, top: &Node) -> BTreeMap<Arc<str>, Arc<Step>> {
        let entries = top.get("tools").map_or(&[][..], |tools| self.diagnostics.map(tools));
        let hooks = top.get("hooks").and_then(Node::as_map).into_iter().flatten();
        let hooks = hooks.filter_map(|entry| entry.value.as_list()).flatten().filter_map(Node::as_str);
        self.unit.tools =
            Tools { entries: entries.to_vec(), hooks: hooks.map(Arc::from).collect(), ..Tools::default() };
        let unpriced = self.unit.unpriced.len();
        let checked =
            entries.iter().filter_map(|entry| Some((entry.key.clone(), self.tool(entry, entry.key_span)?.step)));
        let checked = checked.collect();
        self.unit.unpriced.truncate(unpriced);
        checked
    }

    pub(super) fn tool(&mut self, entry: &Entry, named_at: Span) -> Option<Tool> {
        let (name, node) = (&entry.key, &entry.value);
        if let Some(tool) = self.unit.tools.checked.get(name) {
            return Some(tool.clone());
        }
        if self.unit.tools.open.contains(name) {
            self.diagnostics.error(named_at, format!("the tool `{name}` calls itself"));
            return None;
        }
        self.check_spelling(name, entry.key_span);
        self.diagnostics.expect(node, "a tool: one step, with a `description` and `args`", node.as_map())?;
        let description = node.get("description").and_then(|text| self.diagnostics.string(text)).unwrap_or("").into();
        let takes = match node.get("args") {
            Some(args) => self.declared(args, Type::declared_fields),
            None if self.unit.tools.hooks.contains(name) => Type::Object,
            None => Type::record([]),
        };

        let mut frame = Frame::with([("inputs", self.unit.inputs.clone()), ("run", run_type(false))]);
        frame.names.insert("args".into(), Binding { shape: takes.clone().into(), origin: Origin::Args(name.clone()) });
        let outer = (std::mem::replace(&mut self.unit.frames, vec![frame]), std::mem::take(&mut self.unit.facts));
        let (needs, unpriced) = (self.unit.needs.len(), self.unit.unpriced.len());
        self.unit.tools.open.push(name.clone());
        let (mut step, shape) = self.step(name, node, &["description", "args"]);
        step.on_error.iter_mut().for_each(|handler| handler.of_tool = true);
        self.unit.tools.open.pop();
        self.unit.needs.truncate(needs);
        (self.unit.frames, self.unit.facts) = outer;

        let call = Some(Call { tool: name.clone(), description, takes, args: Expr::Literal(Map::new().into()) });
        let step = Arc::new(Step { call, ..if step.call.is_some() { wrapped(step) } else { step } });
        let tool = Tool { step, shape, unpriced: self.unit.unpriced.get(unpriced).cloned() };
        self.unit.tools.checked.insert(name.clone(), tool.clone());
        Some(tool)
    }

    /// A call takes the kind and the keys of its tool, so the tool runs at the call's own address.
    pub(super) fn call(&mut self, id: &str, node: &Node) -> Option<(Step, Shape)> {
        let named = self.main_argument(node, "tool", &["args", "from"])?;
        let name = self.diagnostics.string(named)?;
        let none = Node { kind: NodeKind::Map([].into()), span: node.span };
        let args = node.get("args").unwrap_or(&none);
        let entry = self.unit.tools.entries.iter().find(|entry| &*entry.key == name).cloned();
        // A tool that has the name of an op shadows it, except inside itself.
        if let Some((server, _)) = name.split_once('.').filter(|_| entry.is_none()) {
            self.check_server(server, named.span).then_some(())?;
        }
        let remote = self.catalog.remote(name);
        let op = self.catalog.registered.get(name).or(self.catalog.kinds.get(name)).or(remote.as_ref());
        let entry = entry.filter(|entry| op.is_none() || self.unit.tools.open.last() != Some(&entry.key));
        if let Some(from) =
            node.entry("from").filter(|_| entry.is_some() || !self.catalog.registered.contains_key(name))
        {
            self.diagnostics
                .error(from.key_span, "only an op registered from Rust reads a stream")
                .hint("use `for_each`");
        }
        if let Some(entry) = entry {
            let tool = self.tool(&entry, named.span)?;
            let call = tool.step.call.clone()?;
            let call = Some(Call { args: self.expr_of(args, &call.takes, Mode::PLAIN).0, ..call });
            self.unit.outside_references += 1;
            self.unit.unpriced.extend(tool.unpriced);
            return Some((Step { id: id.into(), segment: id.into(), call, ..Step::clone(&tool.step) }, tool.shape));
        }
        let Some(signature) = op else {
            let hint = match self.catalog.tools.contains_key(name) {
                true => Some("only an agent can call this built-in tool".to_owned()),
                false => suggest::hint(name, self.own_tool_names().iter().map(|name| &**name)),
            };
            let hint = hint.unwrap_or_else(|| "declare it under `tools`, or register it from Rust".to_owned());
            self.diagnostics.error(named.span, format!("unknown tool `{name}`")).hint(hint);
            self.expr(args);
            return None;
        };
        let takes_nothing = matches!(&signature.arguments, crate::catalog::Arguments::Typed(takes)
            if node.get("args").is_none() && takes.conform(&Map::new().into()).is_err() && takes.conform(&crate::Value::Null).is_ok());
        let null = Node { kind: NodeKind::Scalar(crate::Value::Null), span: node.span };
        let (mut kind, shape) = self.named_op(signature, if takes_nothing { &null } else { args })?;
        if let (Kind::Op(op), Some(from)) = (&mut kind, node.get("from")) {
            op.from = self.stream(from).map(|(id, _)| id);
        }
        Some((Step::new(id, kind), shape))
    }

    pub(super) fn own_tool_names(&self) -> Vec<Arc<str>> {
        self.unit.tools.entries.iter().map(|entry| &entry.key).chain(self.catalog.registered.keys()).cloned().collect()
    }

    /// Call it after the steps, when the tools of sub-workflows are known too. That of an agent has no say on
    /// plain steps.
    pub(super) fn policy(&mut self, node: &Node, covers_steps: bool) -> Policy {
        self.diagnostics.keys(node, &["allow", "ask", "deny", "timeout"]);
        let mut names = self.own_tool_names();
        let implied = self.catalog.inner.iter().filter(|(_, op)| !op.description.is_empty()).map(|(name, _)| name);
        let kinds = self.catalog.kinds.keys().filter(|_| covers_steps);
        names.extend(kinds.chain(self.catalog.tools.keys()).chain(implied).chain(&self.found.tool_names).cloned());
        names.extend(self.catalog.kinds.values().any(|kind| kind.is_job).then(|| "worker_tool".into()));
        let mut rules = |key| {
            let list = node.get(key).map_or(&[][..], |list| self.diagnostics.list(list, "a list of rules"));
            list.iter().filter_map(|rule| self.rule(rule, &names, key == "allow", covers_steps)).collect()
        };
        let (allow, ask, deny) = (rules("allow"), rules("ask"), rules("deny"));
        Policy { allow, ask, deny, timeout: node.get("timeout").and_then(|timeout| self.diagnostics.duration(timeout)) }
    }

    /// A rule that can match nothing is refused: a slip in a `deny` would allow what it was meant to stop.
    fn rule(&mut self, node: &Node, names: &[Arc<str>], allows: bool, covers_steps: bool) -> Option<Rule> {
        let text = self.diagnostics.string(node)?;
        let mut rule = self.diagnostics.report(node.span, Rule::parse(text))?;
        let resources = self.unit.resources.clone();
        let servers = resources.names("mcp").filter(|server| rule.may_name_tool_of(server));
        let servers: Vec<_> =
            servers.filter_map(|it| Some((it.to_owned(), resources.get("mcp", it)?.clone()))).collect();
        let named: Vec<_> = names.iter().filter(|name| rule.names(name)).collect();
        match (named.is_empty(), servers.is_empty()) {
            (true, true) => {
                let hint = suggest::hint(rule.name(), names.iter().map(|name| &**name));
                let message = format!("no op or tool is called `{}`", rule.name());
                self.diagnostics.error(node.span, message).maybe_hint(hint);
            }
            (true, false) => {
                rule.servers = servers;
                self.check_remote_rule(&rule, node.span, allows, covers_steps);
            }
            (false, true) if !rule.is_whole() && named.iter().all(|name| self.takes_nothing(name)) => {
                let message = format!("`{}` takes no arguments, so this rule can never match", rule.name());
                self.diagnostics.error(node.span, message).hint("name the tool without a pattern");
            }
            (false, _) => {}
        }
        Some(rule)
    }

    fn takes_nothing(&self, name: &str) -> bool {
        let is_op = self.catalog.kinds.contains_key(name) || self.catalog.registered.contains_key(name);
        !is_op && self.unit.tools.entries.iter().any(|entry| &*entry.key == name && entry.value.get("args").is_none())
    }

    /// Its server's list is checked by each agent that reads it. A `call` reads none.
    fn check_remote_rule(&mut self, rule: &Rule, at: Span, allows: bool, covers_steps: bool) {
        let mut used = self.found.ops.iter().map(|op| &op.signature).filter(|op| op.reach == Reach::Server);
        if allows && !rule.is_whole() && rule.field().is_none() {
            let hint = format!("name the argument, as in `{}(path=docs/*)`", rule.name());
            self.diagnostics.error(at, "an MCP tool has no first argument for this pattern to allow").hint(hint);
        } else if covers_steps && !used.any(|op| op.name.contains('*') || rule.names(&op.name)) {
            self.diagnostics.note(at, format!("no step or agent uses an MCP tool called `{}`", rule.name()));
        }
    }

    /// The tools that run before each call, and those that run after it.
    pub(super) fn hooks(&mut self, node: &Node) -> [Vec<Arc<str>>; 2] {
        self.diagnostics.keys(node, &["before", "after"]);
        ["before", "after"].map(|key| {
            let list = node.get(key).map_or(&[][..], |list| self.diagnostics.list(list, "a list of tools"));
            list.iter().filter_map(|hook| self.hook(hook, key == "after")).collect()
        })
    }

    fn hook(&mut self, node: &Node, is_after: bool) -> Option<Arc<str>> {
        let name = self.diagnostics.string(node)?;
        let tool = self.unit.tools.checked.get(name).map(|tool| &tool.step);
        let takes = tool.and_then(|tool| tool.call.as_ref()?.takes.fields()).unwrap_or(&[]);
        let is_given = |name: &str| matches!(name, "tool" | "args") || (is_after && name == "result");
        let problem = match tool.map(|tool| tool.effect).or(self.catalog.registered.get(name).map(|op| op.effect)) {
            None if self.own_tool_names().iter().any(|known| &**known == name) => return None,
            None => Some(format!("unknown tool `{name}`")),
            Some(Effect::Read) => takes.iter().find(|field| !field.optional && !is_given(&field.name)).map(|field| {
                format!("a hook gets `tool` and `args`, and afterwards `result`, but `{name}` needs `{}`", field.name)
            }),
            Some(_) => {
                Some(format!("a hook may only read, and `{name}` writes: if it changes nothing, add `effect: read`"))
            }
        };
        self.diagnostics.report(node.span, problem.map_or(Ok(name.into()), Err))
    }
}

/// A block around a tool that is itself a call, so that each of the two has its own arguments and passes the gate.
fn wrapped(inner: Step) -> Step {
    let id = inner.id.clone();
    let mut order = Order::default();
    order.add(&inner, &Uses::default(), None);
    let block = Block { steps: vec![Arc::new(inner)], main: 1, result_reads: vec![0], ..Block::default() };
    Step::new(&id, Kind::Do(Arc::new(super::block::finish(block, order))))
}
