//! Judges a run that has ended, against the interpreter and against the run that it repeats.

use sprag_core::journal::{Body, Decision, Event, Status};
use sprag_core::{Address, Effect, Value};

use crate::catalog::plain;
use crate::driver::Driver;
use crate::interpret::{Exit, interpret};
use crate::model::{Kind, Merge};

fn is_foreseeable(driver: &Driver) -> bool {
    !(driver.is_abandoned
        || driver.is_disturbed
        || driver.ledger.is_disturbed
        || driver.setup.model.has_broken_templates)
}

pub fn compare_with_interpreter(driver: &mut Driver) {
    if !is_foreseeable(driver) {
        return;
    }
    let (ledger, setup) = (&driver.ledger, &driver.setup);
    let input = setup.creation.inputs.get("x").cloned().into();
    let winner = |race: &Address| ledger.entries.get(race)?.winner.clone();
    let (expected, interpreter) = interpret(&setup.model, input, &winner);
    let summary = &ledger.summary;
    let found = summary.outputs.as_ref().map(plain).ok_or_else(|| summary.error.as_ref().map(|it| it.code.as_str()));
    let (expected, compared) = match expected {
        Ok(outputs) => (Ok(outputs), "outputs compared"),
        Err(Exit::Failed(code)) => (Err(Some(code)), "failures compared"),
        Err(Exit::Open) => return,
    };
    let text = |result: &Result<Value, _>| result.clone().map(|value| value.to_string());
    assert!(
        found == expected,
        "the result differs from the interpreter's\nfound {:?}\nnot   {:?}",
        text(&found),
        text(&expected)
    );

    let (found, expected) = (&driver.world.writes, &interpreter.writes);
    let places: Vec<usize> = expected.iter().filter_map(|write| found.iter().position(|it| it == write)).collect();
    let is_same = places.len() == expected.len() && places.len() == found.len();
    assert!(is_same, "the writes differ from the interpreter's\nfound {found:?}\nnot   {expected:?}");
    for (at, (first, _)) in expected.iter().enumerate() {
        for (_, (second, _)) in expected.iter().enumerate().skip(at + 1).filter(|(it, _)| places[*it] < places[at]) {
            let is_within = |(one, other): &(Address, Address)| {
                (first.is_within(one) && second.is_within(other)) || (first.is_within(other) && second.is_within(one))
            };
            assert!(interpreter.unordered.iter().any(is_within), "the write `{second}` came before `{first}`");
        }
    }
    let has_order = expected.len() > 1;
    driver.coverage.add("write orders compared", u64::from(has_order));
    driver.count(compared);
    driver.is_compared = true;
}

/// Every `once` write that happened is on record as finished, or was settled by a decision.
pub fn check_writes_are_known(driver: &Driver) {
    for (step, _) in driver.world.writes.iter().filter(|_| !driver.is_abandoned) {
        let events = || driver.store.events.iter().filter(|event| event.step == *step).map(|event| &event.body);
        let is_known = events().any(|body| match body {
            Body::StepStarted { effect, .. } => *effect != Effect::Once,
            Body::StepCompleted { .. } | Body::StepReturned { .. } => true,
            Body::WaitDecided { decision, .. } => matches!(decision, Decision::Completed { .. }),
            Body::StepFailed { error }
            | Body::HandlerStarted { error, .. }
            | Body::StepCancelled { error: Some(error) } => error.message.contains("its write was made"),
            _ => false,
        });
        assert!(is_known, "the write `{step}` happened, and the journal does not say so");
    }
}

/// Whatever is cancelled, retried or cut around it, each recorded update is in the run's state exactly once.
pub fn check_updates_count_once(driver: &Driver) {
    let (Some(outputs), Some((key, merge))) =
        (&driver.ledger.summary.outputs, driver.setup.model.root.block.state.first())
    else {
        return;
    };
    // The crash came before the outcome was on disk.
    if driver.is_abandoned {
        return;
    }
    let state = outputs.get("out").and_then(Value::as_list).and_then(<[Value]>::last).expect("the state is an output");
    let is_before_finally =
        |event: &&Event| !(event.step.is_root() && matches!(event.body, Body::FinallyStarted { .. }));
    let updates = driver.store.events.iter().take_while(is_before_finally).filter_map(|event| match &event.body {
        Body::StepCompleted { updates, .. } => updates.get(key),
        _ => None,
    });
    let length = |list: &Value| list.as_list().map(|list| list.len() as u64);
    let (found, recorded) = match merge {
        Merge::Replace => return,
        Merge::Add => (state.as_u64(), updates.map(Value::as_u64).sum()),
        Merge::Append => (length(state), Some(updates.count() as u64)),
        Merge::Extend => (length(state), updates.map(length).sum()),
    };
    assert_eq!(found, recorded, "an update of `state.{key}` is lost or doubled");
}

/// A rerun repeats a `once` write of the run before it only with an approval, and with nothing changed it gives the
/// same outputs.
pub fn check_rerun(rerun: &mut Driver, earlier: &Driver) {
    let is_failure = |event: &Event| {
        matches!(event.body, Body::StepFailed { .. } | Body::RetryScheduled { .. } | Body::HandlerStarted { .. })
    };
    let has_race = rerun.setup.model.steps.values().any(|step| matches!(step.kind, Kind::Race(_)));
    let is_same = rerun.setup.creation.rerun.as_ref().is_some_and(|it| it.set.is_empty());
    if earlier.is_compared
        && is_same
        && is_foreseeable(rerun)
        && !has_race
        && !earlier.store.events.iter().any(is_failure)
    {
        assert_eq!(rerun.ledger.summary.outputs, earlier.ledger.summary.outputs, "the rerun gives other outputs");
        rerun.count("reruns compared");
    }
    let was_made =
        |step: &&Address| earlier.world.launched.contains_key(*step) && earlier.world.results.contains_key(*step);
    for step in rerun.world.launched.keys().filter(was_made) {
        let is_reviewed = |event: &Event| {
            event.step == *step && matches!(&event.body, Body::WaitOpened(wait) if wait.kind() == "replay")
        };
        assert!(rerun.store.events.iter().any(is_reviewed), "the rerun repeats `{step}` without a review");
    }
}

pub fn ending(driver: &Driver) -> &'static str {
    if driver.is_abandoned { "abandoned" } else { Status::as_str(driver.ledger.summary.status) }
}
