//! One turn of a run on this worker. It may come at any time and more than once, so the store alone says what to do.

use std::time::Duration;

use sprag_core::journal::Status;
use sprag_core::{Code, Error};
use sprag_runtime::cluster::{Lane, Next, host};
use sprag_runtime::queues::{due_at, is_due};
use sprag_runtime::store::RunRow;
use sprag_runtime::{DriveOptions, Listed, Role, now};

use crate::desk::Desk;
use crate::{Server, dispatch, invalid};

/// Turns may outnumber a tenant's seats. One that has waited so long goes to the back of the scheduler's queue.
const SEAT_WAIT: Duration = Duration::from_secs(1);

pub(super) async fn take(server: &Server, run: &str, lane: &Lane) -> Result<Next, Error> {
    let row = match server.engine.row(run).await {
        Err(error) if error.code == Code::UnknownRun => {
            let error = invalid("this store does not have it").hint("give each store a `task_queue` of its own");
            server.life.problem(&format!("run {run}"), &error);
            return Ok(Next::Ended);
        }
        row => row?,
    };
    if let Some(next) = rest_of(&row)? {
        return Ok(next);
    }
    let listed = Listed::as_recorded(row)?;
    match &listed.host {
        Some(pinned) if pinned != host() => return Ok(Next::Moved(Lane::Host(pinned.clone()))),
        None if listed.rows.is_some() && *lane != Lane::Batches => return Ok(Next::Moved(Lane::Batches)),
        _ => {}
    }
    let desk = server.desks().find(|desk| desk.tenant == listed.tenant);
    let desk = desk.ok_or_else(|| invalid("this worker's `sprag.yaml` lacks its tenant"))?;
    let pins = server.temporal.as_ref().is_none_or(|settings| !settings.shared_workspace);
    if desk.is_seated(run) {
        return Ok(Next::Busy);
    }
    // A batch only waits for its rows, which need the seats.
    let seat = if listed.rows.is_some() { None } else { desk.seat_within(SEAT_WAIT, run).await };
    if listed.rows.is_none() && seat.is_none() {
        return Ok(Next::Parked { wakes_in_ms: Some(0) });
    }
    let has_moved = server.life.is_serving() && drive(desk, &listed, Role::Worker { pins }).await?;
    let again = if has_moved { Next::Parked { wakes_in_ms: Some(0) } } else { Next::Busy };
    Ok(rest_of(&server.engine.row(run).await?)?.unwrap_or(again))
}

/// `None` if the run should be driven now.
fn rest_of(row: &RunRow) -> Result<Option<Next>, Error> {
    let (status, now) = (Listed::as_recorded(row.clone())?.status, now());
    let wakes_in_ms = due_at(row).map(|time| time.since(now).as_millis() as u64);
    Ok(if status.is_final() { Some(Next::Ended) } else { (!is_due(row, now)).then_some(Next::Parked { wakes_in_ms }) })
}

/// Returns whether the run was driven without a fault.
async fn drive(desk: &Desk, listed: &Listed, role: Role) -> Result<bool, Error> {
    let (engine, run) = (&desk.engine, &*listed.run);
    let mut lacks_permit = false;
    let is_wanted = async |row: &RunRow| {
        lacks_permit = !engine.is_permitted(row).await?;
        let is_here = Listed::as_recorded(row.clone())?.host.is_none_or(|pinned| pinned == host());
        Ok(is_due(row, now()) && is_here && !lacks_permit)
    };
    let driving = match engine.take_up(run, DriveOptions::for_server().in_role(role), is_wanted).await {
        Ok(driving) => driving,
        Err(error) => return dispatch::close_if_stuck(desk, run, error).await.map(|()| true),
    };
    let Some(driving) = driving else {
        if let Some(batch) = listed.parent.as_ref().filter(|_| lacks_permit) {
            engine.wake(batch).await?;
        }
        return Ok(false);
    };
    let driven = driving.end().await?;
    let is_sound = driven.report.status != Status::Paused || driven.report.error.is_none();
    desk.note_stop(driven);
    Ok(is_sound)
}
