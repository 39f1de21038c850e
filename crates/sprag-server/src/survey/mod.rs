//! Runs that someone is looking at, folded once and then kept up with their journals. So a look costs what is new and
//! what is shown, however large the run.

mod steps;
mod stream;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use sprag_core::journal::{Body, Creation, Event, Overview, Summary};
use sprag_core::plan::Durability;
use sprag_core::{Code, Error, Value};
use sprag_runtime::store::Store;
use sprag_runtime::{Engine, Events};

pub(crate) use steps::{Counts, Node, Span, Steps};

use crate::locked;

/// The most steps of one run that are listed. A step takes about 600 bytes.
const MAX_STEPS: usize = 1_000_000;
/// The most steps of all runs that are kept, where each run counts as `RUN_WEIGHT` more.
const ROOM: usize = 1_200_000;
const RUN_WEIGHT: usize = 200;
const IDLE: Duration = Duration::from_secs(120);
const UNFIT_ROWS: usize = 20;
/// A reader goes through this many events to reach the next one that is wanted. Past that a new one is quicker.
const STRIDE: u64 = 2000;

#[derive(Default)]
pub(crate) struct Surveys(Mutex<HashMap<String, Kept>>);

struct Kept {
    survey: Arc<tokio::sync::Mutex<Survey>>,
    used: Instant,
    weight: usize,
}

pub(crate) struct Survey {
    store: Arc<dyn Store>,
    run: String,
    events: Events,
    /// Without the values of steps and outputs.
    pub summary: Summary,
    pub outset: Outset,
    /// `None` if there are too many.
    steps: Option<Steps>,
    /// With the last event and whether the run had an owner.
    overview: Option<((u64, bool), Arc<Overview>)>,
}

/// What a view needs of the run's first event.
#[derive(Default)]
pub(crate) struct Outset {
    pub workspace: String,
    pub durability: Durability,
    pub rerun_of: Option<String>,
    /// The first rows of a batch that do not fit its inputs, each with its error.
    pub unfit: Vec<(u64, Value)>,
}

impl Surveys {
    /// Calls `look`, which may block, with the run as it stands now.
    pub async fn look<T: Send + 'static>(
        self: &Arc<Self>,
        engine: &Engine,
        run: &str,
        look: impl FnOnce(&Survey, &Overview) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        // Only the tenant's own engine knows whether the run is the tenant's.
        engine.latest(run).await?;
        let store = engine.with_store(|store| Ok(store.clone())).await?;
        let (mut survey, all) = (self.find(store, run).lock_owned().await, self.clone());
        engine
            .with_store(move |_| {
                // A reader that has failed may have passed over an event.
                let overview =
                    survey.settle().inspect_err(|_| *survey = Survey::new(survey.store.clone(), &survey.run))?;
                all.weigh(&survey);
                look(&survey, &overview)
            })
            .await
    }

    fn find(self: &Arc<Self>, store: Arc<dyn Store>, run: &str) -> Arc<tokio::sync::Mutex<Survey>> {
        let mut all = locked(&self.0);
        let kept = all.entry(run.to_owned()).or_insert_with(|| {
            tokio::spawn(self.clone().forget_when_idle(run.to_owned()));
            Kept { survey: Arc::new(Survey::new(store, run).into()), used: Instant::now(), weight: RUN_WEIGHT }
        });
        kept.used = Instant::now();
        kept.survey.clone()
    }

    async fn forget_when_idle(self: Arc<Self>, run: String) {
        loop {
            tokio::time::sleep(IDLE).await;
            let mut all = locked(&self.0);
            if all.get(&run).is_none_or(|kept| kept.used.elapsed() >= IDLE) {
                return drop(all.remove(&run));
            }
        }
    }

    /// Makes room for the survey by forgetting those that were used longest ago.
    fn weigh(&self, survey: &Survey) {
        let mut all = locked(&self.0);
        let weight = RUN_WEIGHT + survey.steps.as_ref().map_or(0, Steps::len);
        all.get_mut(&survey.run).into_iter().for_each(|kept| kept.weight = weight);
        let mut total: usize = all.values().map(|kept| kept.weight).sum();
        while total > ROOM
            && let Some(oldest) = all.iter().min_by_key(|(_, kept)| kept.used).map(|(run, _)| run.clone())
        {
            total -= all.remove(&oldest).map_or(0, |kept| kept.weight);
        }
    }
}

impl Survey {
    fn new(store: Arc<dyn Store>, run: &str) -> Self {
        let (events, (summary, outset, overview)) = (Events::new(store.clone(), run, 0), Default::default());
        Self { store, run: run.to_owned(), events, summary, outset, steps: Some(Steps::new()), overview }
    }

    /// Returns whether there were new events.
    fn catch_up(&mut self) -> Result<bool, Error> {
        let before = self.summary.seq;
        while let Some(event) = self.events.next().transpose()? {
            self.summary.apply(&event);
            if let Body::RunCreated(creation) = &event.body {
                self.outset = Outset::of(creation);
            }
            self.steps.iter_mut().for_each(|steps| steps.apply(&event));
            self.steps.take_if(|steps| steps.len() > MAX_STEPS);
        }
        (self.summary.partial, self.summary.outputs) = Default::default();
        Ok(self.summary.seq > before)
    }

    /// A run whose owner has just finished is not taken for one whose owner died.
    fn settle(&mut self) -> Result<Arc<Overview>, Error> {
        self.catch_up()?;
        let mut is_owned = self.store.is_owned(&self.run)?;
        while !is_owned && self.catch_up()? {
            is_owned = self.store.is_owned(&self.run)?;
        }
        let moment = (self.summary.seq, is_owned);
        if let Some((_, overview)) = self.overview.as_ref().filter(|(of, _)| *of == moment) {
            return Ok(overview.clone());
        }
        let overview = Arc::new(self.summary.overview(&self.run, is_owned));
        self.steps.iter_mut().for_each(|steps| steps.stand(&overview.report, self.summary.origin.is_durable));
        self.overview = Some((moment, overview.clone()));
        Ok(overview)
    }

    pub fn steps(&self) -> Result<&Steps, Error> {
        self.steps.as_ref().ok_or_else(|| {
            Error::new(Code::TooLarge, format!("the run has more than {MAX_STEPS} steps, which are not listed"))
                .hint("`sprag show` gives an outline of it, and one step with `--step`")
        })
    }

    pub fn store(&self) -> &dyn Store {
        &*self.store
    }

    /// The events with these numbers, which it has seen.
    pub fn fetch(&self, mut wanted: Vec<u64>) -> Result<HashMap<u64, Event>, Error> {
        wanted.sort_unstable();
        wanted.dedup();
        let (mut found, mut reader) = (HashMap::new(), None::<(u64, Events)>);
        for seq in wanted {
            let near = reader.take().filter(|(at, _)| seq - at <= STRIDE).map(|(_, events)| events);
            let mut events = near.unwrap_or_else(|| Events::new(self.store.clone(), &self.run, seq - 1));
            let event = events.find(|event| !event.as_ref().is_ok_and(|event| event.seq < seq)).transpose()?;
            let lost = || Error::new(Code::StoreDamaged, format!("the run `{}` lacks its event {seq}", self.run));
            found.insert(seq, event.filter(|event| event.seq == seq).ok_or_else(lost)?);
            reader = Some((seq, events));
        }
        Ok(found)
    }
}

impl Outset {
    fn of(creation: &Creation) -> Self {
        Self {
            workspace: creation.workspace.clone(),
            durability: creation.durability,
            rerun_of: creation.rerun.as_ref().map(|rerun| rerun.of.clone()),
            unfit: creation.unfit_rows().take(UNFIT_ROWS).map(|(row, error)| (row, error.clone())).collect(),
        }
    }
}
