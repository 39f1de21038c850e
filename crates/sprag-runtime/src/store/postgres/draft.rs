//! What a group of appends comes to, worked out from the rows that it has locked. Each append sees those before it.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::convert::Infallible;

use super::listener::bucket;
use crate::store::rules::{follows, may_append, next_versions};
use crate::store::{Append, Chunk, Conflict, Fence, Place, Progress, RunChange, RunRow, Topic};

/// Where a run stands before the commit.
pub(super) struct Head {
    pub fence: Fence,
    pub last_seq: u64,
    pub places: Vec<Place>,
    /// Another process has ended its owner's lease.
    pub is_deposed: bool,
}

/// A run that the commit changes.
pub(super) struct Changed<'a> {
    /// Its row and whether it is owned, if the commit makes it.
    pub new: Option<(&'a RunRow, bool)>,
    /// The place of its first append in the group.
    pub order: usize,
    pub fence: Fence,
    pub last_seq: u64,
    pub progress: Option<&'a Progress>,
    pub old_places: Vec<Place>,
}

#[derive(Default)]
pub(super) struct Draft<'a> {
    pub outcomes: Vec<Result<(), Conflict>>,
    pub runs: BTreeMap<&'a str, Changed<'a>>,
    /// Each with its run and the last event before it.
    pub chunks: Vec<(&'a str, u64, &'a Chunk)>,
    pub blobs: BTreeMap<&'a [u8], &'a [u8]>,
    /// Runs, each with the hash of a blob that it names.
    pub uses: BTreeSet<(&'a str, &'a [u8])>,
    /// The new version and value. Without a value it is deleted.
    pub records: BTreeMap<&'a str, (u64, Option<&'a [u8]>)>,
}

impl Changed<'_> {
    pub fn places(&self) -> &[Place] {
        self.progress.map_or(&self.old_places, |progress| &progress.places)
    }

    /// Those that hear of a change to it.
    pub fn topics(&self, run: &str) -> BTreeSet<usize> {
        self.places().iter().map(|place| Topic::Queue(&place.queue)).chain([Topic::Run(run)]).map(bucket).collect()
    }
}

impl<'a> Draft<'a> {
    pub fn of(appends: &'a [Append], heads: &HashMap<String, Head>, versions: &HashMap<String, u64>) -> Self {
        let mut draft = Self::default();
        for append in appends {
            let outcome = draft.apply(append, heads, versions);
            draft.outcomes.push(outcome);
        }
        draft
    }

    fn apply(
        &mut self,
        append: &'a Append,
        heads: &HashMap<String, Head>,
        stored: &HashMap<String, u64>,
    ) -> Result<(), Conflict> {
        let stands = |run: &str| match (self.runs.get(run), heads.get(run)) {
            (Some(changed), _) => Some((changed.fence, changed.last_seq)),
            (None, head) => head.filter(|head| !head.is_deposed).map(|head| (head.fence, head.last_seq)),
        };
        match &append.run {
            Some(RunChange::Create { row, .. }) if heads.contains_key(&row.id) || self.runs.contains_key(&*row.id) => {
                return Err(Conflict::RunExists);
            }
            Some(RunChange::Create { events, .. }) if !follows(events, 0) => return Err(Conflict::Fenced),
            Some(RunChange::Append { run, fence, events, .. })
                if !stands(run).is_some_and(|(latest, last)| may_append(*fence, events.as_ref(), latest, last)) =>
            {
                return Err(Conflict::Fenced);
            }
            _ => {}
        }
        let version =
            |key: &str| self.records.get(key).map(|(version, _)| version).or(stored.get(key)).copied().unwrap_or(0);
        let Ok(versions) = next_versions(&append.records, |key| Ok::<_, Infallible>(version(key)));
        for (change, version) in append.records.iter().zip(versions?) {
            self.records.insert(&change.key, (version, change.value.as_deref()));
        }
        self.blobs.extend(append.blobs.iter().map(|blob| (&blob.hash[..], &blob.data[..])));
        if let Some(change) = &append.run {
            let run = self.change_run(change, heads);
            self.uses.extend(append.blobs.iter().map(|blob| (run, &blob.hash[..])));
        }
        Ok(())
    }

    /// Gives the run's id.
    fn change_run(&mut self, change: &'a RunChange, heads: &HashMap<String, Head>) -> &'a str {
        let (run, new, fence, events, progress) = match change {
            RunChange::Create { row, events, own } => {
                (&row.id, Some((row, *own)), Fence((*own).into()), Some(events), Some(&row.progress))
            }
            RunChange::Append { run, fence, events, progress } => {
                (run, None, *fence, events.as_ref(), progress.as_ref())
            }
        };
        let changed = self.runs.entry(run).or_insert_with(|| {
            let (last_seq, old_places) =
                heads.get(run).map_or((0, Vec::new()), |head| (head.last_seq, head.places.clone()));
            Changed { new, order: self.outcomes.len(), fence, last_seq, progress: None, old_places }
        });
        changed.progress = progress.or(changed.progress);
        self.chunks
            .extend(events.map(|chunk| (&**run, std::mem::replace(&mut changed.last_seq, chunk.last_seq), chunk)));
        run
    }

    pub fn topics(&self) -> BTreeSet<usize> {
        let records = self.records.keys().map(|key| bucket(Topic::Records(key.split('/').next().unwrap_or(key))));
        self.runs.iter().flat_map(|(run, changed)| changed.topics(run)).chain(records).collect()
    }
}
