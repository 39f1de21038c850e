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
    /// The number of its latest event that is no item.
    pub seq: u64,
    /// Its place in the workflow's graph. What an op or a hook has asked for has none.
    pattern: Option<usize>,
    /// For a `switch`, the case whose steps are beginning.
    case: Option<u32>,
    earlier: Vec<Span>,
    /// When the attempt in hand began.
    since: Option<Time>,
}

/// Steps go by their place in `nodes`. The first is the run itself.
pub(crate) struct Steps {
    nodes: Vec<Node>,
    places: HashMap<Address, usize>,
    /// Addresses with `[*]` for each index, and `(N)` after a `switch` for its case, since cases may share ids.
    patterns: Vec<String>,
    pattern_places: HashMap<String, usize>,
    /// The steps that wait, or that hold one which does.
    held: HashMap<usize, StepStatus>,
    is_driven: bool,
    is_durable: bool,
    /// When the run last got a new owner.
    resumed_at: Option<Time>,
}

impl std::ops::Index<usize> for Steps {
    type Output = Node;

    fn index(&self, at: usize) -> &Node {
        &self.nodes[at]
    }
}

impl Steps {
    pub fn new() -> Self {
        let (pattern_places, held, is_driven, is_durable, resumed_at) = Default::default();
        let (nodes, patterns) = (vec![Node { pattern: Some(0), ..Node::default() }], vec![String::new()]);
        let places = [(Address::root(), 0)].into();
        Self { nodes, places, patterns, pattern_places, held, is_driven, is_durable, resumed_at }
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
        let pattern = if is_child { None } else { self.pattern_of(text, parent) };
        self.nodes[parent].children.push(at);
        self.nodes.push(Node { id: id.clone(), parent, pattern, ..Node::default() });
        self.places.insert(id.clone(), at);
        at
    }

    fn pattern_of(&mut self, id: &str, parent: usize) -> Option<usize> {
        let Node { id: above, pattern, case, .. } = &self.nodes[parent];
        let (case, rest) = (case.map_or(String::new(), |case| format!("({case})")), &id[above.as_str().len()..]);
        let pattern = [&*self.patterns[(*pattern)?], &case, &Address::from(rest).pattern()].concat();
        Some(*self.pattern_places.entry(pattern).or_insert_with_key(|pattern| {
            self.patterns.push(pattern.clone());
            self.patterns.len() - 1
        }))
    }

    pub fn apply(&mut self, event: &Event) {
        if matches!(event.body, Body::RunResumed) {
            self.resumed_at = Some(event.time);
        }
        // A hook comes before the first event of its step.
        if let Body::ChildStarted { parent, .. } = &event.body {
            self.enter(parent, false);
        }
        let mut at = self.enter(&event.step, matches!(event.body, Body::ChildStarted { .. }));
        self.nodes[at].apply(event, self.resumed_at);
        if let Body::ModelUsed { usage } = &event.body {
            self.nodes[0].usage.add_usage(usage);
            while at != 0 {
                self.nodes[at].usage.add_usage(usage);
                at = self.nodes[at].parent;
            }
        }
    }

    /// Takes from the report what waits, and whether anything runs.
    pub fn stand(&mut self, report: &Report, is_durable: bool) {
        (self.is_driven, self.is_durable) = (report.status == Status::Running, is_durable);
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
            (None | Some(StepStatus::Running), None) => {
                self.nodes[at].course.open_status(self.is_driven, self.is_durable)
            }
            (Some(status), None) => status,
        }
    }

    /// The steps that stand for the place `pattern` of the graph.
    pub fn like(&self, pattern: &str) -> impl Iterator<Item = usize> {
        let wanted = self.pattern_places.get(pattern).copied();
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
        (all, self.patterns.iter().cloned().zip(counts).skip(1).collect())
    }
}

pub(crate) type Counts = BTreeMap<StepStatus, u64>;

impl Node {
    fn apply(&mut self, event: &Event, resumed_at: Option<Time>) {
        match &event.body {
            Body::BlockStarted(opening) if &*opening.kind == "switch" => self.case = opening.case.try_into().ok(),
            Body::HandlerStarted { .. } | Body::VerifyStarted => self.case = None,
            _ => {}
        }
        if !matches!(event.body, Body::Item { .. }) {
            self.seq = event.seq;
        }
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
            // No event starts the retry of a block but the end of its delay.
            Body::WaitDecided { .. } if attempts == 0 && !self.earlier.is_empty() => self.since = Some(event.time),
            Body::RetryScheduled { error, .. }
            | Body::OpDeferred { reason: error, .. }
            | Body::HandlerStarted { error, .. }
            | Body::StepFailed { error } => {
                self.close_attempt(Some(event.time), Some(error));
            }
            Body::OpInterrupted { .. } | Body::OpAsked { .. } if self.children.is_empty() => {
                self.close_attempt(Some(event.time), None);
            }
            Body::WaitOpened(wait) if let Wait::Uncertain { reason, .. } = &**wait => {
                let was_cut = resumed_at.is_some() && self.since <= resumed_at;
                self.close_attempt((!was_cut).then_some(event.time), Some(reason));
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
