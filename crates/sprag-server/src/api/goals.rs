//! Holds a run whose goal is close to that of a recent one.
//!
//! A workflow's recent goals are records. Each run with a goal adds its own and raises the version of their head, in
//! the commit that makes the run. So a match was made against every goal before it, whichever process stored that.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use sprag_core::journal::Mark;
use sprag_core::value::digest;
use sprag_core::{Code, Error, Time};
use sprag_runtime::store::RecordChange;
use sprag_runtime::{Caller, Done, FreshId, NewRun, from_record, to_record};

use crate::desk::Desk;
use crate::locked;

const CLOSE: f64 = 0.8;
/// Words such as `not` and `without` are not among them: they change what a goal means.
const STOP_WORDS: [&str; 40] = [
    "a", "about", "an", "and", "are", "as", "at", "be", "been", "by", "for", "from", "i", "in", "into", "is", "it",
    "its", "me", "my", "of", "on", "or", "our", "please", "that", "the", "their", "them", "these", "this", "those",
    "to", "us", "was", "we", "were", "with", "you", "your",
];

#[derive(Serialize, Deserialize)]
struct Goal {
    run: String,
    time: Time,
    words: BTreeSet<String>,
}

/// One workflow's records as they were last read or written, oldest first.
struct Recent {
    version: u64,
    goals: VecDeque<(String, Goal)>,
}

/// By workflow. Requests of one process take turns, so that they do not overtake each other for ever.
#[derive(Default)]
pub(crate) struct Goals(Mutex<HashMap<String, Arc<tokio::sync::Mutex<Option<Recent>>>>>);

/// Scripts without spaces have no words to find, so each pair of neighbouring characters counts as one.
fn is_unspaced(c: char) -> bool {
    matches!(c, '\u{e00}'..='\u{eff}' | '\u{3040}'..='\u{30ff}' | '\u{3400}'..='\u{9fff}')
}

fn words(goal: &str) -> BTreeSet<String> {
    let (text, mut all) = (goal.to_lowercase().replace(['\'', '’'], ""), BTreeSet::new());
    for word in text.split(|c: char| !c.is_alphanumeric() && !is_unspaced(c)).filter(|word| !word.is_empty()) {
        match word.chars().collect::<Vec<char>>() {
            chars if chars.len() > 2 && word.contains(is_unspaced) => {
                all.extend(chars.windows(2).map(String::from_iter))
            }
            _ => drop(all.insert(word.to_owned())),
        }
    }
    if all.iter().any(|word| !STOP_WORDS.contains(&word.as_str())) {
        all.retain(|word| !STOP_WORDS.contains(&word.as_str()));
    }
    all
}

/// The share of the longer goal's words that the other has too.
fn score(one: &BTreeSet<String>, other: &BTreeSet<String>) -> f64 {
    one.intersection(other).count() as f64 / one.len().max(other.len()).max(1) as f64
}

async fn read(desk: &Desk, head: &str) -> Result<Recent, Error> {
    let head = head.to_owned();
    let read = move |store: &Arc<dyn sprag_runtime::store::Store>| {
        let (version, mut goals) = (store.record(&head)?.map_or(0, |record| record.version), VecDeque::new());
        for record in store.records(&format!("{head}/"))? {
            goals.push_back((record.key, from_record(&record.value, || "a run's goal".into())?));
        }
        Ok(Recent { version, goals })
    };
    desk.engine.with_store(read).await
}

impl Desk {
    /// Launches a run that has a goal, held if another within `window` has much the same.
    pub(super) async fn launch_unless_duplicate(
        self: &Arc<Self>,
        (id, mut new): (FreshId, NewRun),
        window: Duration,
        by: &Caller,
    ) -> Result<Done, Error> {
        let head = format!("goals/{}", digest([&new.workflow.name]));
        let turn = locked(&self.goals.0).entry(head.clone()).or_default().clone();
        let mut known = turn.lock().await;
        loop {
            let mut recent = if let Some(recent) = known.take() { recent } else { read(self, &head).await? };
            let (run, time) = (id.as_str().to_owned(), sprag_runtime::now());
            let goal = Goal { run, time, words: words(new.goal.as_deref().unwrap_or("")) };
            let old = recent.goals.iter().take_while(|(_, earlier)| time.since(earlier.time) >= window).count();
            let gone = recent.goals.drain(..old).map(|(key, _)| RecordChange { key, expect: None, value: None });
            let mut records: Vec<RecordChange> = gone.collect();
            new.mark = self.first_close_to(&goal, &recent).await?;

            let key = format!("{head}/{:020}", recent.version);
            records.push(RecordChange { key: head.clone(), expect: Some(recent.version), value: Some(b"null".into()) });
            records.push(RecordChange { key: key.clone(), expect: None, value: Some(to_record(&goal)?) });
            if let Some(done) = self.launch((id.clone(), new.clone()), by, records).await? {
                recent.goals.push_back((key, goal));
                *known = Some(Recent { version: recent.version + 1, ..recent });
                return Ok(done);
            }
        }
    }

    /// A run that is itself held as a duplicate stands for the one that it duplicates.
    async fn first_close_to(&self, goal: &Goal, recent: &Recent) -> Result<Option<Mark>, Error> {
        let scores = recent.goals.iter().map(|(_, earlier)| (earlier, score(&goal.words, &earlier.words)));
        for (earlier, score) in scores.filter(|(_, score)| *score >= CLOSE).collect::<Vec<_>>() {
            let of = match self.engine.listed(&earlier.run).await {
                // It has been pruned.
                Err(error) if error.code == Code::UnknownRun => continue,
                listed => listed?.marks.duplicate_of.unwrap_or_else(|| earlier.run.clone()),
            };
            return Ok(Some(Mark::Duplicate { of, score: Some(score) }));
        }
        Ok(None)
    }
}
