//! Takes one row of a batch as far as it goes.

use std::sync::Arc;
use std::time::Duration;

use sprag_core::journal::{Creation, Report, Rerun, Status};
use sprag_core::plan::Workflow;
use sprag_core::{Address, Code, Error, Map, Value};
use tokio::sync::watch;

use super::Batch;
use crate::engine::sums_of;
use crate::queues::is_due;
use crate::store::Fence;
use crate::{BoxFuture, Caller, DriveOptions, Driven, Driving, Engine, NewRun};

/// What the batch wants of its rows.
#[derive(Clone, PartialEq)]
pub(super) enum Order {
    Go,
    /// No further row is driven, and those that run go on.
    Hold,
    Pause(Duration),
    /// As `Pause`, but rows that other workers drive go on.
    Leave(Duration),
    Cancel {
        by: String,
    },
}

/// What all rows share.
pub(super) struct Rows {
    pub engine: Engine,
    pub run: String,
    pub creation: Creation,
    pub batch: Batch,
    /// Without one, the rows are only looked at.
    pub workflow: Option<Arc<Workflow>>,
    pub options: DriveOptions,
    /// That of the batch's owner, if it hands the rows to the workers of a cluster.
    pub spreads: Option<Fence>,
    /// For each row, the status of the run that it had when this process took the batch.
    pub known: Vec<Option<Status>>,
}

pub(super) struct Line {
    /// From 1.
    pub row: u64,
    pub inputs: Option<Value>,
    /// Its `run` is empty if the row has none.
    pub report: Report,
    pub warnings: Vec<Error>,
    pub was_final: bool,
}

impl Rows {
    // Boxed, since a row's run is driven by the same functions as its batch.
    pub fn take(self: Arc<Self>, index: usize, orders: watch::Receiver<Order>) -> BoxFuture<Result<Line, Error>> {
        Box::pin(async move { self.line(index, orders).await })
    }

    async fn line(&self, index: usize, orders: watch::Receiver<Order>) -> Result<Line, Error> {
        let (row, inputs) = (index as u64 + 1, &self.batch.rows[index]);
        let id = format!("{}.{row}", self.run);
        let was_final = self.known[index].is_some_and(|status| status.is_final());
        let driven = match inputs {
            Err(error) => Err(error.clone()),
            Ok(_) if was_final => self.engine.report(&id).await.map(Driven::from),
            Ok(inputs) => self.advance(&id, row, inputs, orders).await,
        };
        let Driven { report, warnings, .. } = match driven {
            Err(error) if inputs.is_err() || matches!(error.code, Code::InvalidInput | Code::IdConflict) => {
                Report { error: Some(error), ..self.without_run(Status::Failed) }.into()
            }
            // Another process drives the row, or it cannot go on. Its report says how it stands.
            Err(error)
                if matches!(error.code, Code::RunBusy | Code::RunEnded | Code::NotResumable | Code::NotSettled) =>
            {
                let warnings = Some(error).into_iter().filter(|error| error.code != Code::RunEnded).collect();
                Driven { warnings, ..self.engine.report(&id).await?.into() }
            }
            other => other?,
        };
        Ok(Line { row, inputs: inputs.iter().next().cloned(), report, warnings, was_final })
    }

    fn without_run(&self, status: Status) -> Report {
        Report { workflow: self.creation.workflow.clone(), status, ..Report::default() }
    }

    async fn advance(
        &self,
        id: &str,
        row: u64,
        inputs: &Value,
        mut orders: watch::Receiver<Order>,
    ) -> Result<Driven, Error> {
        let mut has_run = self.known[row as usize - 1].is_some();
        loop {
            let order = orders.borrow_and_update().clone();
            let Some(fence) = self.spreads.filter(|_| order == Order::Go) else {
                return self.obey(order, (id, row, inputs), has_run, &mut orders).await;
            };
            self.set_permit(fence, id, true).await?;
            let driven = self.obey(order, (id, row, inputs), has_run, &mut orders).await?;
            self.set_permit(fence, id, false).await?;
            if driven.report.status.is_final() {
                return Ok(driven);
            }
            // A decision may have come while the row still had its permit.
            let is_moving = is_due(&self.engine.row(id).await?, crate::now());
            let report = self.engine.report(id).await?;
            if !is_moving || *orders.borrow() != Order::Go {
                return Ok(Driven { report, ..driven });
            }
            has_run = true;
        }
    }

    async fn obey(
        &self,
        order: Order,
        (id, row, inputs): (&str, u64, &Value),
        has_run: bool,
        orders: &mut watch::Receiver<Order>,
    ) -> Result<Driven, Error> {
        let driving = match (order, &self.workflow, has_run) {
            (Order::Go, Some(workflow), true) => {
                self.engine.resume_as(id, self.options.clone(), None, Some(workflow.clone())).await?
            }
            (Order::Go, Some(workflow), false) => {
                let options = DriveOptions { limits: Default::default(), ..self.options.clone() };
                self.engine.start(self.new_run(workflow, id, row, inputs).await?, options).await?
            }
            (Order::Cancel { by }, Some(_), true) => {
                return self.engine.cancel(id, &Address::root(), &Caller::named(by)).await;
            }
            (Order::Cancel { .. }, _, false) => return Ok(self.without_run(Status::Cancelled).into()),
            (_, _, true) => return self.engine.report(id).await.map(Driven::from),
            (_, _, false) => return Ok(self.without_run(Status::Queued).into()),
        };
        self.follow(&driving, orders).await
    }

    async fn follow(&self, driving: &Driving, orders: &mut watch::Receiver<Order>) -> Result<Driven, Error> {
        loop {
            let order = tokio::select! {
                driven = driving.end() => return driven,
                Ok(()) = orders.changed() => orders.borrow_and_update().clone(),
            };
            match order {
                Order::Go | Order::Hold => {}
                Order::Leave(_) if self.spreads.is_some() => driving.leave(),
                Order::Pause(grace) | Order::Leave(grace) => driving.pause(grace),
                Order::Cancel { by } => {
                    return self.engine.cancel(driving.run(), &Address::root(), &Caller::named(by)).await;
                }
            }
        }
    }

    async fn new_run(&self, workflow: &Arc<Workflow>, id: &str, row: u64, own: &Value) -> Result<NewRun, Error> {
        let fields = [&self.creation.inputs, own].into_iter().filter_map(Value::as_object).flat_map(Map::iter);
        let inputs = Value::object(fields.map(|(key, value)| (key.clone(), value.clone())));
        let (rerun, host) = self.earlier_run(row).await?.unzip();
        Ok(NewRun {
            id: Some(id.to_owned()),
            limits: self.options.limits,
            durability: Some(self.creation.durability),
            rerun,
            host: host.flatten(),
            parent: Some(self.run.clone()),
            traceparent: self.creation.traceparent.clone(),
            ..NewRun::new(workflow.clone(), inputs, self.creation.workspace.clone().into())
        })
    }

    /// In a rerun of a batch, each row repeats the latest run that it had, on the host that this stayed on.
    async fn earlier_run(&self, row: u64) -> Result<Option<(Rerun, Option<String>)>, Error> {
        let Some(rerun) = &self.creation.rerun else { return Ok(None) };
        let mut batch = Some(rerun.of.clone());
        while let Some(earlier) = batch {
            let of = format!("{earlier}.{row}");
            match self.engine.row(&of).await {
                Ok(found) if found.parent.as_ref() == Some(&earlier) => {
                    return Ok(Some((Rerun { of, ..rerun.clone() }, sums_of(&found)?.host)));
                }
                Err(error) if error.code != Code::UnknownRun => return Err(error),
                _ => batch = self.engine.creation(&earlier).await?.rerun.map(|rerun| rerun.of),
            }
        }
        Ok(None)
    }
}
