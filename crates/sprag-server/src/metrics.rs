//! What a server counts for one tenant, since it started.

use std::sync::atomic::Ordering;
use std::time::Duration;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;
use sprag_core::journal::Report;
use sprag_core::{Code, Error};

type Labels<const N: usize> = [(&'static str, String); N];

pub(crate) struct Metrics {
    registry: Registry,
    requests: Family<Labels<2>, Counter>,
    request_time: Family<Labels<1>, Histogram, fn() -> Histogram>,
    started: Family<Labels<1>, Counter>,
    stopped: Family<Labels<2>, Counter>,
    tokens: Family<Labels<2>, Counter>,
    slots: Family<Labels<2>, Counter>,
    spans: Counter,
    pub running: Gauge,
    pub queued: Gauge,
    pub streams: Gauge,
}

impl Metrics {
    pub fn new() -> Self {
        let (requests, started, stopped, tokens, slots, spans, running, queued, streams) = Default::default();
        let buckets: fn() -> Histogram = || Histogram::new(exponential_buckets(0.001, 4.0, 9));
        let (registry, request_time) = (Registry::with_prefix("sprag"), Family::new_with_constructor(buckets));
        let mut all =
            Self { registry, requests, request_time, started, stopped, tokens, slots, spans, running, queued, streams };
        let registry = &mut all.registry;
        registry.register("http_requests", "Requests, by operation and status", all.requests.clone());
        registry.register("http_request_seconds", "Time until a response begins", all.request_time.clone());
        registry.register("runs_started", "Runs that this server recorded", all.started.clone());
        registry.register("runs_stopped", "Times that a run ended, parked or paused here", all.stopped.clone());
        registry.register("tokens", "Tokens of the runs that ended here, where they are known", all.tokens.clone());
        registry.register("schedule_slots", "Slots that started a run, or why they did not", all.slots.clone());
        registry.register("spans_dropped", "Spans that the collector is not known to have", all.spans.clone());
        registry.register("runs_running", "Runs that this server drives", all.running.clone());
        registry.register("runs_queued", "Runs in the store that wait for a server", all.queued.clone());
        registry.register("streams_open", "Event streams, sockets and requests that wait", all.streams.clone());
        all
    }

    pub fn request(&self, operation: &str, status: u16, took: Duration) {
        let operation = ("operation", operation.to_owned());
        self.requests.get_or_create(&[operation.clone(), ("status", status.to_string())]).inc();
        self.request_time.get_or_create(&[operation]).observe(took.as_secs_f64());
    }

    pub fn run_started(&self, workflow: &str) {
        self.started.get_or_create(&[("workflow", workflow.to_owned())]).inc();
    }

    pub fn run_stopped(&self, Report { workflow, status, usage, .. }: &Report) {
        let workflow = ("workflow", workflow.clone());
        self.stopped.get_or_create(&[workflow.clone(), ("status", status.to_string())]).inc();
        for (kind, count) in [("input", usage.input_tokens), ("output", usage.output_tokens)] {
            if let Some(count) = count.filter(|count| *count > 0 && status.is_final()) {
                self.tokens.get_or_create(&[workflow.clone(), ("kind", kind.to_owned())]).inc_by(count);
            }
        }
    }

    pub fn slots(&self, schedule: &str, outcome: &str, count: u64) {
        self.slots.get_or_create(&[("schedule", schedule.to_owned()), ("outcome", outcome.to_owned())]).inc_by(count);
    }

    /// `total` is the exporter's count so far.
    pub fn spans_dropped(&self, total: u64) {
        self.spans.inner().fetch_max(total, Ordering::Relaxed);
    }

    pub fn text(&self) -> Result<String, Error> {
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &self.registry)
            .map_err(|error| Error::new(Code::Internal, format!("the metrics cannot be written: {error}")))?;
        Ok(text)
    }
}
