//! Makes a driver for a run that this process owns: new, or folded from its journal.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use sprag_core::journal::{Body, Creation, Event, Summary};
use sprag_core::machine::Machine;
use sprag_core::plan::Workflow;
use sprag_core::{Address, Code, Error, Map, Value};
use tokio::sync::mpsc;

use super::host::{RunHost, secrets};
use super::ops::Ops;
use super::stop::Stage;
use super::{DriveOptions, Driver, Driving, Role, thread};
use crate::batch::Slot;
use crate::bounds::Grounds;
use crate::context::{Surroundings, token};
use crate::engine::{Owned, check_run_limits, history};
use crate::journal::{Feed, Standing, Turn};
use crate::postgres::{is_url, without_password};
use crate::request::{Letter, Request};
use crate::store::Store;
use crate::{Registry, Remains};

/// The variables that hold the credentials of a collector of traces, or of the store.
fn own_credentials(is_postgres: bool) -> impl Iterator<Item = String> {
    let has_password = |url: String| is_url(&url) && without_password(&url) != url;
    let store = std::env::var("SPRAG_STORE").is_ok_and(has_password).then_some("SPRAG_STORE");
    ["OTEL_EXPORTER_OTLP_HEADERS", "OTEL_EXPORTER_OTLP_TRACES_HEADERS"]
        .into_iter()
        .chain(store)
        .chain(is_postgres.then_some("PGPASSWORD"))
        .map(String::from)
}

/// A run with its scheduler, up to date with its journal.
pub(crate) struct Opened {
    workflow: Arc<Workflow>,
    creation: Creation,
    first: Option<Event>,
    machine: Machine,
    summary: Summary,
    letters: Vec<Letter>,
    turn: Option<Turn>,
}

impl Opened {
    /// A run that has only its first event. It blocks for a rerun, which reads the runs before it.
    pub fn new(store: &Arc<dyn Store>, run: &str, workflow: Arc<Workflow>, first: Event) -> Result<Self, Error> {
        let Body::RunCreated(creation) = &first.body else { return Err(crate::store::unknown_run(run)) };
        let creation = Creation::clone(creation);
        let (history, turn) = history(store, run, &creation)?.unzip();
        let mut machine = Machine::new(workflow.clone(), run, creation.clone(), history)?;
        machine.replay(&first)?;
        let mut summary = Summary::default();
        summary.apply(&first);
        Ok(Self { workflow, creation, first: Some(first), machine, summary, letters: Vec::new(), turn })
    }

    /// Folds the rest of the journal. It blocks.
    pub fn replay(mut self, store: &Arc<dyn Store>, run: &str, mut standing: Standing) -> Result<Self, Error> {
        standing.catch_up_with(|event| self.machine.replay(event))?;
        let letters = Letter::read(&**store, Some(run))?.into_iter().map(|(_, letter)| letter).collect();
        Ok(Self { summary: standing.summary, letters, ..self })
    }

    /// Starts the driver. If `first` is refused, nothing is recorded.
    pub async fn drive(
        mut self,
        owned: Owned,
        options: DriveOptions,
        first: Option<Request>,
    ) -> Result<Driving, Error> {
        let (engine, seq) = (owned.engine.clone(), self.summary.seq);
        if self.summary.status.is_final() {
            return Ok(Driving::stopped(engine.store(), self.summary.report(&owned.run, false).into(), seq));
        }
        check_run_limits(&options.limits, &self.workflow)?;
        let is_here_to_stay = first.is_none() && options.role == Role::Alone;
        super::place::check_host(self.summary.host.as_deref().filter(|_| is_here_to_stay))?;
        if let Err(fault) = self.prepare_host(engine.registry(), is_here_to_stay).await {
            return owned.pause_for(self.summary, fault).await;
        }
        let claim = match &self.creation.thread {
            Some(name) => Some(thread::claim(&engine, name, &owned.run).await?),
            None => None,
        };
        let feed = match self.first.take().filter(|_| seq == 1 && options.unattended) {
            Some(first) => Feed::starting_with(first, self.creation.durability),
            None => Feed::new(seq, self.creation.durability),
        };
        let feed = Arc::new(if options.unattended { feed.among_many() } else { feed });
        let (run, limits) = (owned.run.clone(), options.limits);
        let (mut driver, control, letters) = self.into_driver(owned, options, &feed);
        driver.machine.start(driver.now, Map::new());
        claim.into_iter().for_each(|claim| driver.take_claim(claim));
        if !limits.is_empty() {
            let body = Body::LimitsChanged { limits, by: crate::engine::user() };
            driver.machine.record_outside(driver.now, &Address::root(), body);
        }
        letters.into_iter().for_each(|letter| driver.inherit_letter(letter));
        if first.is_none() {
            driver.take_jobs_back();
        }
        first.map(|request| driver.take_request(request)).transpose()?;
        if driver.options.unattended && !driver.log.summary.is_served {
            driver.machine.record_outside(driver.now, &Address::root(), Body::RunServed);
        }
        if driver.options.only_stops {
            driver.pause(Duration::ZERO);
        }
        // Other processes see at once that the run is running.
        driver.log.soon(driver.now);
        Ok(Driving::spawn((run, engine.store().clone()), Some(control), (feed, seq), driver.run()))
    }

    /// A cancel does without the workspace, and so does a worker, until a step needs it.
    async fn prepare_host(&self, registry: &Registry, needs_workspace: bool) -> Result<(), Error> {
        end_cut_ops(registry, &self.summary).await?;
        if needs_workspace && !Path::new(&self.creation.workspace).is_dir() {
            let message = format!("the run's workspace `{}` is gone", self.creation.workspace);
            return Err(
                Error::new(Code::InvalidResource, message).hint("put the folder back, or link its new place there")
            );
        }
        Ok(())
    }

    fn into_driver(
        self,
        owned: Owned,
        options: DriveOptions,
        feed: &Arc<Feed>,
    ) -> (Box<Driver>, super::Sender, Vec<Letter>) {
        let Self { workflow, creation, machine, summary, letters, turn, .. } = self;
        let (secrets, (sender, requests)) = (secrets(&workflow), mpsc::unbounded_channel());
        let hidden = workflow.secrets.iter().map(ToString::to_string).chain(workflow.key_variables.iter().cloned());
        let surroundings = Surroundings {
            run: owned.run.clone(),
            holder: options.batch.clone().unwrap_or_else(|| owned.run.clone()),
            nonce: creation.nonce,
            process_nonce: summary.process_nonce.clone(),
            seed: creation.seed,
            grounds: Grounds {
                workspace: creation.workspace.into(),
                store: owned.engine.store().folder().map(Path::to_owned),
                is_confined: creation.tenant.is_some(),
            },
            tenant: creation.tenant,
            hidden_variables: hidden.chain(own_credentials(owned.engine.lease().is_some())).collect(),
            secrets: secrets.values(),
            slot: Slot::new(options.budget.as_ref().map(|budget| budget.vacancies.clone())),
            requests: sender,
            store: owned.engine.store().clone(),
        };
        let feed = options.watch.then(|| feed.clone());
        let (sender, control) = owned.listen(Some(workflow), feed.clone());
        let is_pause_asked = options.only_stops && summary.is_pause_asked;
        let mut log = owned.log(summary, creation.durability);
        feed.into_iter().for_each(|feed| log.feed(feed));
        log.turn = turn;
        let driver = Driver {
            machine,
            host: RunHost {
                registry: owned.engine.registry().clone(),
                grounds: surroundings.grounds.clone(),
                budget: options.budget.clone(),
            },
            log,
            ops: Ops::new(surroundings, secrets, requests),
            control,
            letters: Default::default(),
            chores: Default::default(),
            after_disk: Default::default(),
            fresh: Default::default(),
            thread: creation.thread.map(|name| (name, None)),
            stage: Stage::Going { parks_at: None },
            is_pause_asked,
            fault: None,
            warnings: Vec::new(),
            is_cleaning_up: false,
            told_until: 0,
            now: crate::now(),
            timer: Box::pin(tokio::time::sleep(Duration::MAX)),
            rings_at: None,
            options,
            owned,
        };
        (Box::new(driver), sender, letters)
    }
}

/// Ends whatever the ops of a dead owner left running.
pub(crate) async fn end_cut_ops(registry: &Registry, summary: &Summary) -> Result<(), Error> {
    let cut = summary.intents.iter().map(|(step, intent)| (step, &*intent.op, intent.trace.as_ref()));
    clean_up(registry, &summary.process_nonce, cut.collect()).await.into_iter().next().map_or(Ok(()), Err)
}

/// Ends what finished steps left running, and returns what would not end.
pub(crate) async fn end_leftovers(registry: &Registry, summary: &Summary) -> Vec<Error> {
    clean_up(
        registry,
        &summary.process_nonce,
        summary.left.iter().map(|(step, op, trace)| (step, &**op, Some(trace))).collect(),
    )
    .await
}

async fn clean_up(registry: &Registry, nonce: &str, all: Vec<(&Address, &str, Option<&Value>)>) -> Vec<Error> {
    let mut work: Vec<crate::BoxFuture<Option<Error>>> = Vec::new();
    for (step, op, trace) in all {
        let Some(op) = registry.built_in(op) else { continue };
        let (cleaning, step) =
            (op.clean_up(Remains { token: token(nonce, step), trace: trace.cloned() }), step.clone());
        work.push(Box::pin(async move { cleaning.await.err().map(|error| error.at(&step)) }));
    }
    let outcomes: Vec<Option<Error>> = futures_util::stream::iter(work).buffer_unordered(64).collect().await;
    outcomes.into_iter().flatten().collect()
}
