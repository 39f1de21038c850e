//! Takes a stored run and drives it on.

use std::sync::Arc;

use sprag_core::journal::Status;
use sprag_core::plan::{Durability, Workflow};
use sprag_core::{Code, Error};

use super::{Engine, Owned, status_of};
use crate::drive::Opened;
use crate::journal::Standing;
use crate::request::{Action, Request};
use crate::store::RunRow;
use crate::{DriveOptions, Driving, Role};

enum Found {
    Run(Box<Opened>),
    Batch(Box<Standing>, Arc<Workflow>),
    /// This program cannot drive it.
    Foreign(Box<Standing>, Error),
    /// It is final, or it ran with `durability: none`, or it is held and nothing is to stop.
    Over(Box<Standing>),
}

pub(super) fn not_resumable(run: &str) -> Error {
    Error::new(
        Code::NotResumable,
        format!("the run `{run}` has `durability: none`, so it cannot go on once it has stopped"),
    )
    .hint(format!("`sprag status {run}` lists any write that was cut; `sprag cancel {run}` closes the run"))
}

impl Standing {
    pub(super) fn is_resumable(&self) -> bool {
        !self.has_started || self.summary.origin.is_durable
    }
}

impl Engine {
    /// Drives a run on. A final or held run is left as it is.
    pub async fn resume(&self, run: &str, options: DriveOptions) -> Result<Driving, Error> {
        self.resume_as(run, options, None, None).await
    }

    /// Drives a run on if it has no owner and `is_wanted` holds for its row once it is owned.
    pub async fn take_up(
        &self,
        run: &str,
        options: DriveOptions,
        is_wanted: impl AsyncFnOnce(&RunRow) -> Result<bool, Error>,
    ) -> Result<Option<Driving>, Error> {
        let Some(owned) = self.try_own(run).await? else { return Ok(None) };
        if !is_wanted(&self.row(run).await?).await? {
            return Ok(None);
        }
        self.drive_owned(owned, options, None, None).await.map(Some)
    }

    /// `workflow` saves checking the run's own again, and must be the same.
    pub(crate) async fn resume_as(
        &self,
        run: &str,
        options: DriveOptions,
        first: Option<Request>,
        workflow: Option<Arc<Workflow>>,
    ) -> Result<Driving, Error> {
        if status_of(&self.row(run).await?)?.is_final() {
            return self.look_back(run, self.standing(run).await?, &options).await;
        }
        if options.role == Role::Client {
            return self.delegate(run, options).await;
        }
        let owned = self.own(run, options.wait_for_owner).await?;
        self.drive_owned(owned, options, first, workflow).await
    }

    async fn look_back(&self, run: &str, standing: Standing, options: &DriveOptions) -> Result<Driving, Error> {
        let seq = standing.summary.seq;
        let driven = match standing.creation.batch {
            Some(_) => crate::batch::look_back(self, run, standing, options).await?,
            None => standing.summary.report(run, false).into(),
        };
        Ok(Driving::stopped(self.store(), driven, seq))
    }

    pub(super) async fn drive_owned(
        &self,
        owned: Owned,
        options: DriveOptions,
        first: Option<Request>,
        workflow: Option<Arc<Workflow>>,
    ) -> Result<Driving, Error> {
        let (run, engine, action) = (owned.run.clone(), owned.engine.clone(), first.as_ref().map(|it| &it.action));
        let (stops, ends) = (action.is_some(), matches!(action, Some(Action::Cancel { step }) if step.is_root()));
        let found = owned.engine.with_store(move |store| {
            let (mut standing, created) = Standing::open(store, &run)?;
            if store.run(&run)?.as_ref().map(status_of).transpose()? == Some(Status::Held) {
                standing.catch_up()?;
                if !stops || (ends && !standing.has_started) {
                    return Ok(Found::Over(Box::new(standing)));
                }
            }
            let workflow = workflow.map_or_else(|| engine.pinned(&standing.creation), Ok);
            if standing.creation.durability == Durability::None
                || standing.creation.batch.is_some()
                || workflow.is_err()
            {
                standing.catch_up()?;
                if standing.summary.status.is_final() || !standing.is_resumable() {
                    return Ok(Found::Over(Box::new(standing)));
                }
            }
            Ok(match workflow {
                Err(error) => Found::Foreign(Box::new(standing), error),
                Ok(workflow) if standing.creation.batch.is_some() => Found::Batch(Box::new(standing), workflow),
                Ok(workflow) => {
                    let opened = Opened::new(store, &run, workflow, created)?;
                    let unread = if standing.summary.seq == 1 { standing } else { Standing::open(store, &run)?.0 };
                    Found::Run(Box::new(opened.replay(store, &run, unread)?))
                }
            })
        });
        match found.await? {
            Found::Run(opened) => opened.drive(owned, options, first).await,
            Found::Batch(standing, workflow) => crate::batch::drive(owned, *standing, workflow, options, first).await,
            Found::Foreign(_, error) if first.is_some() => Err(error),
            Found::Foreign(standing, error) => owned.pause_for(standing.summary, error).await,
            Found::Over(standing) if standing.summary.status.is_final() => {
                self.look_back(&owned.run, *standing, &options).await
            }
            Found::Over(standing) => match first {
                Some(Request { by, .. }) if ends => owned.close(*standing, by).await,
                None if standing.summary.status == Status::Held => {
                    let (report, seq) = (standing.summary.report(&owned.run, false), standing.summary.seq);
                    Ok(Driving::stopped(self.store(), report.into(), seq))
                }
                _ => Err(not_resumable(&owned.run)),
            },
        }
    }
}
