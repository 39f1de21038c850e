//! Streams far longer than the random ones: the scheduler's state must not grow with them.

use std::sync::Arc;

use sprag_core::journal::{Body, Creation, Event};
use sprag_core::machine::{Command, Machine, Outcome};
use sprag_core::plan::{Bundle, Workflow};
use sprag_core::{Address, Code, Map, Time, Value, compile};

use crate::driver::FakeHost;

const ITEMS: u64 = 6000;
const PIPELINE: &str = r#"
state: {total: {initial: 0, merge: add}}
steps:
  - {id: source, rows: {}}
  - {id: first, for_each: {from: source, collect: none, steps: [{id: a, get: {x: "{{ item }}"}}]}}
  - id: second
    for_each: {from: first, collect: none, concurrency: 4, steps: [{id: b, set: 1, update: {total: "{{ item }}"}}]}
outputs: {count: "{{ second }}", total: "{{ state.total }}"}
"#;
const SLOW_HEAD: &str = r#"
steps:
  - {id: source, rows: {}}
  - id: each
    for_each:
      {from: source, collect: none, concurrency: 2, steps: [{id: a, when: index == 0, ask: "go on?"}], result: "{{ item }}"}
"#;

/// A run whose one producer is played by the test, and whose other ops give their argument back at once.
struct Run {
    workflow: Arc<Workflow>,
    machine: Machine,
    journal: Vec<Event>,
}

impl Run {
    fn new(text: &str) -> Self {
        let bundle = Bundle { files: [("main.yaml".to_owned(), text.into())].into(), ..Bundle::default() };
        let (workflow, diagnostics) = compile("main.yaml", &bundle, &crate::catalog::catalog());
        Self::resumed(Arc::new(workflow.unwrap_or_else(|| panic!("{}", diagnostics.render(false)))), Vec::new())
    }

    fn resumed(workflow: Arc<Workflow>, journal: Vec<Event>) -> Self {
        let mut machine = Machine::new(workflow.clone(), "run", Creation::default(), None).expect("a run can begin");
        journal.iter().for_each(|event| machine.replay(event).expect("the journal fits"));
        machine.start(Time(0), Map::new());
        let mut run = Self { workflow, machine, journal };
        run.settle();
        run
    }

    fn settle(&mut self) {
        let (host, mut is_busy) = (FakeHost::default(), true);
        while std::mem::take(&mut is_busy) {
            self.machine.advance(Time(0), &host, usize::MAX);
            for command in Vec::from_iter(std::iter::from_fn(|| self.machine.next_command())) {
                match command {
                    Command::Start(start) if let Some(x) = start.args.get("x").cloned() => {
                        self.machine.op_ended(Time(0), &start.step, Outcome::Done(x), &host);
                        is_busy = true;
                    }
                    Command::Fault(error) => panic!("the scheduler reports a fault: {error}"),
                    _ => {}
                }
            }
        }
        self.journal.extend(std::iter::from_fn(|| self.machine.next_event()));
    }

    fn produce(&mut self, items: impl IntoIterator<Item = u64>) {
        for item in items {
            self.machine.offer_item(Time(0), &Address::from("source"), item.into());
            self.settle();
        }
    }

    /// Ends the producer, and gives the run's last event.
    fn end(mut self) -> Body {
        self.machine.op_ended(Time(0), &Address::from("source"), Outcome::Done(Value::Null), &FakeHost::default());
        self.settle();
        self.journal.pop().expect("the run has events").body
    }

    /// Produces `ITEMS`, and checks that the state after all of them is as large as after a third.
    fn produce_in_flat_state(&mut self) {
        self.produce(0..ITEMS / 3);
        let early = format!("{:?}", self.machine).len();
        self.produce(ITEMS / 3..ITEMS);
        let late = format!("{:?}", self.machine).len();
        assert!(late < early + 100, "the state has grown from {early} to {late} characters");
    }
}

#[test]
fn a_pipeline_that_collects_nothing_keeps_a_flat_state_and_resumes_whole() {
    let mut run = Run::new(PIPELINE);
    run.produce_in_flat_state();
    let mut run = Run::resumed(run.workflow, run.journal);
    run.produce(0..ITEMS + 1);
    let outputs = Value::object([("count", (ITEMS + 1).into()), ("total", (ITEMS * (ITEMS + 1) / 2).into())]);
    assert_eq!(run.end(), Body::RunCompleted { outputs, kept: Map::new() });
}

#[test]
fn results_that_are_only_counted_do_not_pile_up_behind_a_slow_item() {
    Run::new(SLOW_HEAD).produce_in_flat_state();
}

#[test]
fn a_producer_that_differs_late_in_a_long_stream_is_found_out() {
    let mut run = Run::new(PIPELINE);
    run.produce(0..2000);
    let mut run = Run::resumed(run.workflow, run.journal);
    run.produce((0..2010).map(|item| if item == 1500 { 0 } else { item }));
    assert!(matches!(run.end(), Body::RunFailed { error } if error.code == Code::StreamDiverged));
}
