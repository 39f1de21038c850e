//! Every step of a run as a tree. It holds their small facts, and where in the journal the large ones are.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, OnceLock};

use schemars::JsonSchema;
use serde::Serialize;
use sprag_core::journal::{Body, ChildRequest, Course, Event, Particulars, Report, Status, StepStatus, Wait};
use sprag_core::redact::redact_error;
use sprag_core::{Address, Error, Time, Totals};

use super::stream::Stream;

/// How many of a step's latest attempts are kept.
const SPANS: usize = 20;

/// One attempt of a step.
#[derive(Clone, Serialize, JsonSchema)]
pub(crate) struct Span {
    pub started_at: Time,
    /// Null while it goes on, and if its process died.
    pub ended_at: Option<Time>,
    /// Why it did not settle the step.
    pub error: Option<Error>,
}

#[derive(Default)]
pub(crate) struct Node {
    pub id: Address,
    pub parent: usize,
    /// In the order of their first events, as all nodes are.
    pub children: Vec<usize>,
    pub course: Course,
    /// The tool that a model chose.
    pub tool: Option<Arc<str>>,
    /// Its own and that of all inside it.
    pub usage: Totals,
    /// The events that hold its particulars.
    pub marks: Vec<u64>,
    /// Made when it is first shown, from the last of those.
    pub gist: OnceLock<Option<String>>,
    pub stream: Option<Box<Stream>>,
    /// Its place in the workflow's graph. What an op or a hook has asked for has none.
    pattern: Option<usize>,
    earlier: Vec<Span>,
    /// When the attempt in hand began.
    since: Option<Time>,
}

/// Steps go by their place in `nodes`. The first is the run itself.
pub(crate) struct Steps {
    nodes: Vec<Node>,
    places: HashMap<Address, usize>,
    patterns: HashMap<String, usize>,
    /// The steps that wait, or that hold one which does.
    held: HashMap<usize, StepStatus>,
    is_driven: bool,
}

impl std::ops::Index<usize> for Steps {
    type Output = Node;

    fn index(&self, at: usize) -> &Node {
        &self.nodes[at]
    }
}

impl Steps {
    pub fn new() -> Self {
        let (root, (patterns, held)) = (Node { pattern: Some(0), ..Node::default() }, ([(String::new(), 0)], []));
        let places = [(Address::root(), 0)].into();
        Self { nodes: vec![root], places, patterns: patterns.into(), held: held.into(), is_driven: false }
    }

    pub fn len(&self) -> usize {
        self.nodes.len() - 1
    }

    pub fn find(&self, id: &str) -> Option<usize> {
        self.places.get(id).copied()
    }

    fn enter(&mut self, id: &Address, is_child: bool) -> usize {
        if let Some(at) = self.find(id.as_str()) {
            return at;
        }
        let (at, text) = (self.nodes.len(), id.as_str());
        let parent = text.rmatch_indices(['/', '[']).find_map(|(end, _)| self.find(&text[..end])).unwrap_or(0);
        let (next, is_drawn) = (self.patterns.len(), !is_child && self.nodes[parent].pattern.is_some());
        let pattern = is_drawn.then(|| *self.patterns.entry(id.pattern()).or_insert(next));
        self.nodes[parent].children.push(at);
        self.nodes.push(Node { id: id.clone(), parent, pattern, ..Node::default() });
        self.places.insert(id.clone(), at);
        at
    }

    pub fn apply(&mut self, event: &Event) {
        // A hook comes before the first event of its step.
        if let Body::ChildStarted { parent, .. } = &event.body {
            self.enter(parent, false);
        }
        let mut at = self.enter(&event.step, matches!(event.body, Body::ChildStarted { .. }));
        self.nodes[at].apply(event);
        if let Body::ModelUsed { usage } = &event.body {
            self.nodes[0].usage.add_usage(usage);
            while at != 0 {
                self.nodes[at].usage.add_usage(usage);
                at = self.nodes[at].parent;
            }
        }
    }

    /// Takes from the report what waits, and whether anything runs.
    pub fn stand(&mut self, report: &Report) {
        self.is_driven = report.status == Status::Running;
        self.held.clear();
        for entry in &report.pending {
            let Some(mut at) = self.find(entry.id.as_str()) else { continue };
            self.held.insert(at, StepStatus::of_wait(&entry.wait));
            while at != 0 && !self.is_driven {
                at = self.nodes[at].parent;
                if self.nodes[at].course.ended.is_none() {
                    self.held.entry(at).or_insert(StepStatus::Waiting);
                }
            }
        }
    }

    pub fn status(&self, at: usize) -> StepStatus {
        match (self.nodes[at].course.status, self.held.get(&at)) {
            (_, Some(held)) => *held,
            (None | Some(StepStatus::Running), None) if self.is_driven => StepStatus::Running,
            (None | Some(StepStatus::Running), None) => StepStatus::Unfinished,
            (Some(status), None) => status,
        }
    }

    /// The steps that stand for the place `pattern` of the graph.
    pub fn like(&self, pattern: &str) -> impl Iterator<Item = usize> {
        let wanted = self.patterns.get(pattern).copied();
        (1..self.nodes.len()).filter(move |at| wanted.is_some() && self.nodes[*at].pattern == wanted)
    }

    /// How many steps have each status: in all, and at each place of the graph.
    pub fn census(&self) -> (Counts, BTreeMap<String, Counts>) {
        let (mut all, mut counts) = (Counts::new(), vec![Counts::new(); self.patterns.len()]);
        for (at, node) in self.nodes.iter().enumerate().skip(1) {
            let status = self.status(at);
            *all.entry(status).or_insert(0) += 1;
            node.pattern.into_iter().for_each(|pattern| *counts[pattern].entry(status).or_insert(0) += 1);
        }
        let named = self.patterns.iter().filter(|(_, at)| **at != 0);
        (all, named.map(|(pattern, at)| (pattern.clone(), std::mem::take(&mut counts[*at]))).collect())
    }
}

pub(crate) type Counts = BTreeMap<StepStatus, u64>;

impl Node {
    fn apply(&mut self, event: &Event) {
        let attempts = self.course.attempts;
        self.course.apply(event, !self.children.is_empty());
        if Particulars::default().apply(event) {
            self.marks.push(event.seq);
            self.gist.take();
        }
        match &event.body {
            Body::ChildStarted { request: ChildRequest::Tool { tool, .. }, .. } => self.tool = Some(tool.clone()),
            Body::StepStarted { .. } | Body::BlockStarted(_) | Body::ItemStarted { .. } => {
                if attempts > 0 && self.course.attempts > attempts {
                    self.close_attempt(None, None);
                }
                self.since.get_or_insert(event.time);
            }
            Body::RetryScheduled { error, .. } | Body::OpDeferred { reason: error, .. } => {
                self.close_attempt(Some(event.time), Some(error));
            }
            Body::OpInterrupted { .. } | Body::OpAsked { .. } if self.children.is_empty() => {
                self.close_attempt(Some(event.time), None);
            }
            Body::WaitOpened(wait) if let Wait::Uncertain { reason, .. } = &**wait => {
                self.close_attempt(None, Some(reason));
            }
            Body::Item { value, .. } => {
                // A model streams pieces of one text, and other steps stream lines or messages.
                let between = if self.course.kind.as_deref() == Some("llm") { "" } else { "\n" };
                self.stream.get_or_insert_default().add(event.seq, value, between);
            }
            Body::StreamReset { kept } => self.stream.iter_mut().for_each(|stream| stream.reset(*kept)),
            Body::StepCompleted { .. } => self.stream.iter_mut().for_each(|stream| stream.finish()),
            _ => {}
        }
    }

    fn close_attempt(&mut self, ended_at: Option<Time>, error: Option<&Error>) {
        let error = error.map(|error| redact_error(&Error { value: None, ..error.clone() }));
        self.earlier.extend(self.since.take().map(|started_at| Span { started_at, ended_at, error }));
        self.earlier.drain(..self.earlier.len().saturating_sub(SPANS - 1));
    }

    /// Its latest attempts, oldest first.
    pub fn spans(&self) -> Vec<Span> {
        let last = self.since.map(|started_at| Span { started_at, ended_at: self.course.ended, error: None });
        self.earlier.iter().cloned().chain(last).collect()
    }
}
