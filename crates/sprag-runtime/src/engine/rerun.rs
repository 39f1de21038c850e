//! Reruns. A run and all its reruns are a family: they share a seed, and none repeats another's write unasked.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use sprag_core::journal::{Creation, Event, History, Rerun};
use sprag_core::plan::Workflow;
use sprag_core::{Code, Error};

use super::{Engine, NewRun, status_of};
use crate::Batch;
use crate::journal::{Events, Standing, Turn, from_record, to_record};
use crate::store::{RecordChange, Store};

/// The key of the record that lists a family's runs, oldest first, with its version and those runs.
fn family(store: &dyn Store, seed: &str) -> Result<(String, u64, Vec<String>), Error> {
    let key = format!("family/{seed}");
    match store.record(&key)? {
        Some(record) => Ok((key, record.version, from_record(&record.value, || "the list of a run's reruns".into())?)),
        None => Ok((key, 0, Vec::new())),
    }
}

/// What the rest of a rerun's family has done, and the turn that holds for as long as that is all. It blocks.
pub(crate) fn history(
    store: &Arc<dyn Store>,
    run: &str,
    creation: &Creation,
) -> Result<Option<(History, Turn)>, Error> {
    let Some(rerun) = &creation.rerun else { return Ok(None) };
    // Read first, so that a write which the history misses has ended the turn.
    let turn = Turn::read(&**store, &creation.seed)?;
    let mut ancestors = vec![rerun.of.clone()];
    while let Some(last) = ancestors.last()
        && let Some(rerun) = Standing::open(store, last)?.0.creation.rerun
    {
        ancestors.push(rerun.of);
    }
    let mut history = History::default();
    for member in family(&**store, &creation.seed)?.2.iter().filter(|member| *member != run) {
        let events: Vec<Event> = Events::new(store.clone(), member, 0).collect::<Result<_, _>>()?;
        history.add_run(&events, ancestors.contains(member));
    }
    Ok(Some((history, turn)))
}

impl Engine {
    /// A new run from the final run `of`, with `workflow`, which `Engine::creation` helps to find again.
    pub async fn rerun_of(&self, of: &str, workflow: Arc<Workflow>) -> Result<NewRun, Error> {
        let status = status_of(&self.row(of).await?)?;
        if !status.is_final() {
            return Err(Error::new(
                Code::InvalidRequest,
                format!("the run `{of}` has not ended, so it cannot be run again"),
            )
            .hint(format!("go on with `sprag resume {of}`, or end it with `sprag cancel {of}`")));
        }
        let earlier = self.creation(of).await?;
        // A write that was given its value must not start because a later rerun does not name it again.
        let mut set = earlier.rerun.map_or_else(BTreeMap::new, |rerun| rerun.set);
        set.retain(|step, _| workflow.check_address(step).is_ok());
        Ok(NewRun {
            thread: earlier.thread,
            limits: earlier.limits,
            durability: Some(earlier.durability),
            batch: earlier.batch.as_ref().map(Batch::from_value).transpose()?,
            rerun: Some(Rerun { of: of.to_owned(), from: None, set }),
            ..NewRun::new(workflow, earlier.inputs, PathBuf::from(earlier.workspace))
        })
    }

    /// Gives a rerun its family's seed, and returns the change that enters it there.
    pub(super) async fn join_family(&self, run: &str, creation: &mut Creation) -> Result<Vec<RecordChange>, Error> {
        let Some(Rerun { of, .. }) = creation.rerun.clone() else { return Ok(Vec::new()) };
        creation.seed = self.creation(&of).await?.seed;
        let seed = creation.seed.clone();
        let (key, version, mut members) = self.with_store(move |store| family(&**store, &seed)).await?;
        members.extend(members.is_empty().then_some(of).into_iter().chain([run.to_owned()]));
        Ok(vec![RecordChange { key, expect: Some(version), value: Some(to_record(&members)?) }])
    }
}
