//! Starting runs, running them again, and looking at them.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sprag_core::journal::{Overview, Status};
use sprag_core::plan::Graph;
use sprag_core::{Address, Code, Error, Map, Time, Value};
use sprag_runtime::store::{ParentFilter, RunFilter};
use sprag_runtime::{Done, FreshId, Listed, NewRun, to_record};

use super::{Client, Nothing, PAGE_BYTES, Tail, Until, bad_cursor, check_length, page_size};
use crate::{invalid, joined};

const MAX_GOAL: usize = 4096;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Start {
    /// The name of a served workflow.
    pub workflow: String,
    pub inputs: Option<Map>,
    /// The conversation or kept state to go on with. One run has a thread at a time.
    pub thread: Option<String>,
    /// What the run is for. If a recent run of the workflow has much the same goal, this one is held.
    pub goal: Option<String>,
    /// Respond when the run has ended or parked.
    #[serde(default)]
    pub wait: bool,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Rerun {
    /// A served workflow to use. By default it is the run's own, as it is now.
    pub workflow: Option<String>,
    /// These take the place of the first run's.
    pub inputs: Option<Map>,
    /// Reuse nothing from this step on.
    pub from: Option<Address>,
    /// Values for steps, by address, which then do not run.
    pub set: Option<BTreeMap<String, Value>>,
    /// Respond when the new run has ended or parked.
    #[serde(default)]
    pub wait: bool,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Search {
    /// Only runs with one of these statuses, with commas between them.
    pub status: Option<String>,
    pub workflow: Option<String>,
    /// Only the rows of this batch.
    pub parent: Option<String>,
    /// Only runs made at this time or later.
    pub since: Option<Time>,
    /// Only runs made before this time.
    pub until: Option<Time>,
    /// How many at most. The default is 50.
    #[schemars(range(min = 1, max = 1000))]
    pub limit: Option<usize>,
    /// The `next` of the page before.
    pub cursor: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub(crate) struct Runs {
    /// Newest first.
    pub runs: Vec<Overview>,
    /// The cursor of the next page, if there may be one.
    pub next: Option<String>,
}

impl Client {
    /// Makes the run, or finds the one that the key made.
    async fn start(&self, id: FreshId, start: Start) -> Result<Done, Error> {
        self.once_on_run(|client| async move {
            check_length("goal", start.goal.as_deref(), MAX_GOAL)?;
            let (shelf, inputs) = (&client.server.shelf, start.inputs.map_or(Map::new().into(), Value::from));
            let mut new = NewRun::new(shelf.find(&start.workflow).await?, inputs, client.desk.workspace.clone());
            (new.thread, new.goal, new.traceparent) = (start.thread, start.goal, client.traceparent.clone());
            new.check(Some(client.engine().registry()))?;
            match shelf.settings().duplicate_window {
                window if new.goal.is_none() || window.is_zero() => client.launch(id, new).await,
                window => client.desk.launch_unless_duplicate((id, new), window, &client.caller()).await,
            }
        })
        .await
    }

    async fn launch(&self, id: FreshId, new: NewRun) -> Result<Done, Error> {
        let done = self.desk.launch((id, new), &self.caller(), Vec::new()).await?;
        done.ok_or_else(|| Error::new(Code::StoreFailed, "the store refused the new run"))
    }

    /// Starts a run, and follows it until it ends or parks.
    pub async fn start_and_follow(&self, start: Start) -> Result<Tail, Error> {
        let (permit, id) = (self.desk.open_stream()?, FreshId::new()?);
        let watcher = self.engine().await_run(&id);
        let done = self.start(id.clone(), start).await?;
        let watcher = if done.run == id.as_str() { watcher } else { self.engine().follow(&done.run, 0).await? };
        Ok(Tail::new(&self.desk, &done, Until::Stopped, watcher, Some(permit)))
    }

    /// Does a write, and gives the run's report as of that, or with `wait` as of its next stop.
    pub(super) async fn report_after(
        &self,
        wait: bool,
        write: impl Future<Output = Result<Done, Error>>,
    ) -> Result<Overview, Error> {
        let permit = wait.then(|| self.desk.open_stream()).transpose()?;
        let done = write.await?;
        // A row goes on only with its batch.
        let is_stalled = async || {
            let Some(batch) = self.engine().listed(&done.run).await?.parent else { return Ok(false) };
            Ok::<_, Error>(matches!(self.engine().listed(&batch).await?.status, Status::Paused | Status::Held))
        };
        if !wait || is_stalled().await? {
            return self.engine().overview_at(done).await;
        }
        Tail::new(&self.desk, &done, Until::Stopped, self.engine().follow(&done.run, 0).await?, permit).report().await
    }

    /// The runs that fit, and the cursor after them. `otherwise` holds if the search names no `parent`.
    pub async fn search(
        &self,
        search: Search,
        otherwise: ParentFilter,
    ) -> Result<(Vec<Listed>, Option<String>), Error> {
        let size = page_size(search.limit)?;
        let named = search.status.iter().flat_map(|names| names.split(','));
        let wanted = named.map(|name| name.trim().parse().map_err(invalid)).collect::<Result<Vec<Status>, _>>()?;
        // A run whose owner has died is stored as running.
        let stored = wanted.iter().copied().chain(wanted.contains(&Status::Paused).then_some(Status::Running));
        let mut filter = RunFilter {
            parent: search.parent.map_or(otherwise, ParentFilter::Of),
            workflow: search.workflow,
            statuses: stored.map(|status| status.to_string()).collect(),
            since: search.since,
            until: search.until,
            before: search.cursor,
            limit: Some(size + 1),
            ..RunFilter::default()
        };
        let mut runs = Vec::new();
        loop {
            let page = self.engine().list(filter.clone()).await;
            let page = page.map_err(|error| if error.code == Code::UnknownRun { bad_cursor() } else { error })?;
            filter.before = page.get(size).map(|last| last.run.clone());
            runs.extend(page.into_iter().filter(|run| wanted.is_empty() || wanted.contains(&run.status)));
            if runs.len() > size || filter.before.is_none() {
                let next = runs.get(size).map(|_| runs[size - 1].run.clone());
                runs.truncate(size);
                return Ok((runs, next));
            }
        }
    }
}

pub(crate) async fn start(client: Client, start: Start) -> Result<Overview, Error> {
    match start.wait {
        true => client.start_and_follow(start).await?.report().await,
        false => client.engine().overview_at(client.start(FreshId::new()?, start).await?).await,
    }
}

pub(crate) async fn get(client: Client, run: String, _: Nothing) -> Result<Overview, Error> {
    client.engine().overview(&run).await
}

pub(crate) async fn graph(client: Client, run: String, _: Nothing) -> Result<Graph, Error> {
    let creation = client.engine().creation(&run).await?;
    joined(tokio::task::spawn_blocking(move || client.engine().pinned(&creation)?.graph())).await
}

pub(crate) async fn list(client: Client, _: String, search: Search) -> Result<Runs, Error> {
    let ((found, next), mut runs, mut bytes) =
        (client.search(search, ParentFilter::Any).await?, Vec::<Overview>::new(), 0);
    for listed in found {
        if bytes >= PAGE_BYTES {
            return Ok(Runs { next: runs.last().map(|last| last.report.run.clone()), runs });
        }
        let overview = client.engine().overview(&listed.run).await?;
        bytes += to_record(&overview)?.len();
        runs.push(overview);
    }
    Ok(Runs { runs, next })
}

pub(crate) async fn rerun(client: Client, of: String, rerun: Rerun) -> Result<Overview, Error> {
    let wait = rerun.wait;
    let write = client.once_on_run(|client| async move {
        let mut new = again(&client, &of, rerun).await?;
        new.traceparent = client.traceparent.clone();
        new.check(Some(client.engine().registry()))?;
        client.launch(FreshId::new()?, new).await
    });
    client.report_after(wait, write).await
}

async fn again(client: &Client, of: &str, Rerun { workflow, inputs, from, set, .. }: Rerun) -> Result<NewRun, Error> {
    let (engine, shelf) = (client.engine(), &client.server.shelf);
    let earlier = engine.creation(of).await?;
    let workflow = match workflow {
        Some(name) => shelf.find(&name).await?,
        None => {
            let file = std::path::Path::new(&earlier.workspace).join(&earlier.bundle.entry);
            let contents = shelf.refresh().await?;
            let served =
                contents.workflows().find(|(_, it)| file == it.bundle.entry && earlier.bundle.swaps.is_empty());
            served.map_or_else(|| engine.pinned(&earlier), |(_, workflow)| Ok(workflow.clone()))?
        }
    };
    let mut new = engine.rerun_of(of, workflow).await?;
    new.drop_undeclared_inputs();
    inputs.iter().for_each(|inputs| new.override_inputs(inputs));
    new.reuse_until(from);
    for (step, value) in set.into_iter().flatten() {
        new.rerun.iter_mut().for_each(|rerun| drop(rerun.set.insert(step.as_str().into(), value.clone())));
    }
    Ok(new)
}
