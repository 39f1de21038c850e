//! Which steps the contract lets run side by side, and whether anyone could tell.

use std::rc::Rc;

use crate::model::{Block, Condition, Expr, Kind, Model, Step};

/// Whether it matters how far the step got before it was cancelled.
pub fn leaves_traces(step: &Step) -> bool {
    step.any(&|step| step.is_write() || step.update.is_some() || matches!(step.kind, Kind::Receive { .. }))
}

/// Whether the step leaves no traces and cannot fail.
pub fn is_inert(step: &Step) -> bool {
    let may_fail = |step: &Step| match &step.kind {
        Kind::Fail | Kind::Race(_) => true,
        Kind::Loop(block, _) => !matches!(block.until, Some(Condition::IndexFrom(_))),
        Kind::Switch(cases) => cases.iter().all(|(when, _)| when.is_some()),
        Kind::Op(op) => op.fails > 0 || op.from.is_some(),
        _ => step.from().is_some(),
    };
    !leaves_traces(step) && !step.any(&may_fail)
}

fn keeps_place(step: &Step) -> bool {
    step.any(&|step| {
        step.is_write() || matches!(step.kind, Kind::Fail | Kind::Sleep(_) | Kind::Ask { .. } | Kind::Emit(_))
    })
}

/// The steps above whose streams reach this one, directly or not.
fn upstream(steps: &[Rc<Step>], index: usize) -> Vec<usize> {
    let is_consumed =
        |above: &usize| steps[*above].streams() && steps[index].any(&|step| step.from() == Some(&steps[*above].id));
    (0..index).filter(is_consumed).flat_map(|above| upstream(steps, above).into_iter().chain([above])).collect()
}

/// The ids of the steps above that need not have ended when this one writes.
pub fn passed_by(steps: &[Rc<Step>], index: usize) -> Vec<&str> {
    let (step, upstream) = (&steps[index], upstream(steps, index));
    let is_passed = |above: &usize| match &step.after {
        Some(after) => !after.contains(&steps[*above].id),
        None if matches!(step.kind, Kind::Cancel(_)) => true,
        None => upstream.contains(above) || matches!(steps[*above].kind, Kind::Receive { .. }),
    };
    (0..index).filter(is_passed).map(|above| steps[above].id.as_str()).collect()
}

/// The steps that may be running when this one fails.
pub fn beside(steps: &[Rc<Step>], index: usize) -> impl Iterator<Item = &Step> {
    let is_strict = (0..steps.len()).all(|at| passed_by(steps, at).is_empty());
    let is_apart =
        move |other: usize| is_strict && (index.min(other)..=index.max(other)).any(|at| keeps_place(&steps[at]));
    (0..steps.len()).filter(move |other| *other != index && !is_apart(*other)).map(|other| &*steps[other])
}

/// Whether the step reads state that a producer, which it does not wait for, updates.
pub fn sees_running_producer(steps: &[Rc<Step>], index: usize) -> bool {
    let is_seen = |step: &Step| step.update.as_ref().is_some_and(|(key, ..)| steps[index].reads_state(key));
    upstream(steps, index).into_iter().any(|above| steps[above].any(&is_seen))
}

/// Whether items read outer state that items update.
pub fn items_see_each_other(block: &Block) -> bool {
    let is_read = |key: &String| {
        let is_key = |x: &Expr| matches!(x, Expr::State(read) if read == key);
        block.steps.iter().chain(&block.finally).any(|step| step.reads_state(key))
            || block.result.as_ref().is_some_and(|result| result.any(&is_key))
            || matches!(&block.until, Some(Condition::Even(x) | Condition::NotEven(x)) if x.any(&is_key))
    };
    let is_outer = |key: &String| block.state.iter().all(|(own, _)| own != key);
    block.any(&|step| step.update.as_ref().is_some_and(|(key, ..)| is_outer(key) && is_read(key)))
}

/// Whether the result is the same wherever `until` stops this producer, and those upstream of it.
pub fn may_be_stopped(model: &Model, producer: &str) -> bool {
    let step = &model.steps[producer];
    step.any(&Step::is_write) || is_inert(step)
}
