//! Records a new run. With an id, that is idempotent.

use std::path::PathBuf;
use std::sync::Arc;

use sprag_core::journal::{Body, Creation, Event, Rerun, Summary};
use sprag_core::plan::{Durability, Limits, Workflow};
use sprag_core::value::shorten;
use sprag_core::{Address, Code, Error, Map, Value};

use super::{Engine, random};
use crate::drive::{Opened, preflight};
use crate::journal::{Encoded, Standing, progress};
use crate::store::{Append, Conflict, Fence, RunChange, RunRow};
use crate::{Batch, DriveOptions, Driving};

/// The longest id of a run or a thread, in bytes.
const MAX_NAME: usize = 200;

#[derive(Clone)]
pub struct NewRun {
    pub workflow: Arc<Workflow>,
    /// For a batch, those that all rows share.
    pub inputs: Value,
    /// The folder that data paths are relative to: absolute.
    pub workspace: PathBuf,
    pub id: Option<String>,
    pub thread: Option<String>,
    /// These take the place of the workflow's. For a batch they cover all rows together.
    pub limits: Limits,
    pub durability: Option<Durability>,
    pub batch: Option<Batch>,
    /// `Engine::rerun_of` sets it. The caller may add `from` and `set`.
    pub rerun: Option<Rerun>,
    pub(crate) parent: Option<String>,
}

impl NewRun {
    pub fn new(workflow: Arc<Workflow>, inputs: Value, workspace: PathBuf) -> Self {
        let (id, thread, limits, durability, batch, rerun, parent) = Default::default();
        Self { workflow, inputs, workspace, id, thread, limits, durability, batch, rerun, parent }
    }

    /// Refuses what is wrong with it, without a store. With `registry`, also what this host lacks for driving it.
    pub fn check(&self, registry: Option<&crate::Registry>) -> Result<(), Error> {
        self.creation()?;
        registry.map_or(Ok(()), |registry| preflight(&self.workflow, registry))
    }

    fn creation(&self) -> Result<Creation, Error> {
        let invalid = |message: String| Error::new(Code::InvalidRequest, message);
        if let Some(id) = self.id.as_deref().filter(|id| self.parent.is_none() && !is_id(id)) {
            return Err(invalid(format!("`{}` cannot be the id of a run", shorten(id, 60).escape_debug())).hint(
                format!("use up to {MAX_NAME} letters, digits and `_-.:@+=`, and start with a letter or a digit"),
            ));
        }
        if self
            .thread
            .as_ref()
            .is_some_and(|name| name.is_empty() || name.len() > MAX_NAME || name.contains(char::is_control))
        {
            return Err(invalid(format!("the name of a thread is 1 to {MAX_NAME} bytes, without control characters")));
        }
        if self.thread.is_some() && self.batch.is_some() {
            return Err(invalid("the rows of a batch run side by side, so they cannot share a thread".into()));
        }
        check_run_limits(&self.limits, &self.workflow)?;
        let rerun = self.rerun.iter().flat_map(|rerun| rerun.from.iter().chain(rerun.set.keys()));
        rerun.into_iter().try_for_each(|step| self.workflow.check_address(step))?;
        let workspace = self.workspace.to_str();
        let workspace =
            workspace.ok_or_else(|| invalid(format!("the name of the folder {:?} is not UTF-8", self.workspace)))?;
        Ok(Creation {
            workflow: self.workflow.name.clone(),
            inputs: if self.batch.is_some() {
                self.inputs.clone()
            } else {
                self.workflow.conform_inputs(&self.inputs)?
            },
            durability: self.durability.unwrap_or(self.workflow.durability),
            workspace: workspace.to_owned(),
            seed: random(26)?,
            nonce: random(26)?,
            bundle: self.workflow.bundle.clone(),
            limits: self.limits,
            thread: self.thread.clone(),
            rerun: self.rerun.clone(),
            parent: self.parent.clone(),
            batch: self.batch.as_ref().map(Batch::to_value).transpose()?,
        })
    }
}

fn is_id(id: &str) -> bool {
    id.len() <= MAX_NAME
        && id.starts_with(|c: char| c.is_ascii_alphanumeric())
        && id.chars().all(|c| c.is_ascii_alphanumeric() || "_-.:@+=".contains(c))
}

pub(crate) fn check_run_limits(limits: &Limits, workflow: &Workflow) -> Result<(), Error> {
    match limits.cost.and(workflow.unpriced.as_ref()) {
        Some(why) => Err(Error::new(Code::InvalidRequest, format!("a limit on cost cannot be held: {why}"))),
        None => Ok(()),
    }
}

impl Engine {
    /// Records a run without driving it, and returns its id.
    pub async fn record(&self, new: NewRun) -> Result<String, Error> {
        Ok(self.create(&new, false).await?.0)
    }

    /// Records a run and drives it. If its id is taken by the same request, that run is resumed.
    pub async fn start(&self, new: NewRun, options: DriveOptions) -> Result<Driving, Error> {
        match self.create(&new, true).await? {
            (run, None) => {
                self.resume_as(&run, DriveOptions { limits: new.limits, ..options }, None, Some(new.workflow)).await
            }
            (run, Some(_)) if new.batch.is_some() => {
                self.drive_owned(self.owned(&run, Fence(1)), options, None, Some(new.workflow)).await
            }
            (run, Some(first)) => {
                let owned = self.owned(&run, Fence(1));
                let opened = match new.rerun {
                    None => Opened::new(self.store(), &run, new.workflow, &first),
                    Some(_) => self.with_store(move |store| Opened::new(store, &run, new.workflow, &first)).await,
                };
                opened?.drive(owned, options, None).await
            }
        }
    }

    /// The run's id, and its first event unless it was there already.
    async fn create(&self, new: &NewRun, own: bool) -> Result<(String, Option<Event>), Error> {
        let mut creation = new.creation()?;
        let run = new.id.clone().map_or_else(|| random(12), Ok)?;
        // A run that exists may be past the steps that need what is missing.
        if own
            && new.parent.is_none()
            && let Err(error) = preflight(&new.workflow, self.registry())
        {
            return if self.is_recorded(&run, &creation).await? { Ok((run, None)) } else { Err(error) };
        }
        loop {
            let records = self.join_family(&run, &mut creation).await?;
            let body = Body::RunCreated(Box::new(creation.clone()));
            let first = Event { seq: 1, time: crate::now(), step: Address::root(), body };
            match self.writer().commit(Append { records, ..first_append(&run, &creation, &first, own)? }).await? {
                Ok(()) => return Ok((run, Some(first))),
                Err(Conflict::Record(_)) => {}
                Err(_) if self.is_recorded(&run, &creation).await? => return Ok((run, None)),
                Err(_) => return Err(Error::new(Code::StoreFailed, format!("the store refused the new run `{run}`"))),
            }
        }
    }

    /// Whether the run exists. If it was started from anything else, that is the error `id_conflict`.
    async fn is_recorded(&self, run: &str, wanted: &Creation) -> Result<bool, Error> {
        let id = run.to_owned();
        let read =
            self.with_store(move |store| store.run(&id)?.map(|_| Standing::open(store, &id)).transpose()).await?;
        let Some((Standing { creation: found, .. }, _)) = read else { return Ok(false) };
        let rows = |creation: &Creation| creation.batch.as_ref().map(|batch| batch.get("rows").cloned());
        let differences = [
            (found.bundle.digest() != wanted.bundle.digest(), "another workflow, or another version of it"),
            (found.bundle.swaps != wanted.bundle.swaps, "other models"),
            (!is_same(&found.inputs, &wanted.inputs), "other inputs"),
            (rows(&found) != rows(wanted) || found.parent != wanted.parent, "other rows"),
            (found.thread != wanted.thread, "another thread"),
            (found.rerun != wanted.rerun, "another run to repeat"),
        ];
        match differences.into_iter().find(|(differs, _)| *differs) {
            None => Ok(true),
            Some((_, what)) => {
                Err(Error::new(Code::IdConflict, format!("the run `{run}` exists, and was started with {what}"))
                    .hint(format!("choose another id, or go on with that run: `sprag resume {run}`")))
            }
        }
    }
}

/// Inputs are the same in whatever order they were given.
fn is_same(one: &Value, other: &Value) -> bool {
    let holds = |one: &Map, other: &Map| one.iter().all(|(key, value)| other.get(key) == Some(value));
    one.as_object().zip(other.as_object()).map_or(one == other, |(one, other)| holds(one, other) && holds(other, one))
}

fn first_append(run: &str, creation: &Creation, first: &Event, own: bool) -> Result<Append, Error> {
    let (mut encoded, mut summary) = (Encoded::default(), Summary::default());
    encoded.push(first)?;
    summary.apply(first);
    let row = RunRow {
        id: run.to_owned(),
        workflow: creation.workflow.clone(),
        parent: creation.parent.clone(),
        created_at: first.time,
        progress: progress(&summary)?,
    };
    let (events, blobs) = encoded.take();
    Ok(Append { run: events.map(|events| RunChange::Create { row, events, own }), blobs, records: Vec::new() })
}
