//! A conversation that outlives its run, as records under `conversation/DIGEST/VISIT/NUMBER`.
//!
//! An exchange is stored when its reply has come, before any of its calls starts, with those calls open. It is stored
//! again with their results. If its agent never gets that far, the next visit reads from the journal what became of
//! each call. So no ending needs code of its own, and a message that got no reply was never stored.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use sprag_core::journal::{Body, Decision, Writes};
use sprag_core::value::digest;
use sprag_core::{Address, Error, Map, Value};
use sprag_models::message::Message;
use sprag_runtime::store::{RecordChange, Store};
use sprag_runtime::{Context, Events, Failure, from_record, to_record};

use crate::conversation::{Conversation, Exchange, Told};
use crate::rest::Room;
use crate::result::Form;

/// The stored format: it only ever gains variants and optional fields.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Entry {
    Exchange {
        said: Vec<Message>,
        reply: Message,
        calls: Vec<Call>,
        notes: Map,
    },
    /// It stands for all exchanges before it but the last `kept`.
    Summary {
        text: String,
        kept: usize,
    },
    /// The notes of exchanges that have been deleted.
    Notes(Map),
    /// The results before it go without their attachments.
    AttachmentsWithdrawn,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Call {
    Told(Told),
    Open { run: String, step: Address, form: Form },
}

/// One agent's visit to a conversation.
pub struct Thread {
    prefix: String,
    pub visit: i64,
    next: u64,
}

impl Thread {
    /// Returns the conversation and its notes as they were before this visit. `visit` is known if the agent has started
    /// before.
    pub async fn open(
        context: &Context,
        name: &str,
        visit: Option<i64>,
        room: Room,
    ) -> Result<(Self, Conversation, Map), Failure> {
        let prefix = format!("conversation/{}/", digest([name]));
        let (under, before) = (prefix.clone(), visit.map(|visit| format!("{prefix}{visit:016}")));
        let (entries, mut changes) = context.read_store(move |store| read(store, &under, before, room)).await?;
        let last =
            entries.last().and_then(|(key, _)| key.strip_prefix(&prefix)?.split('/').next()?.parse::<i64>().ok());
        let visit = visit.unwrap_or(sprag_runtime::now().0.max(last.map_or(0, |last| last + 1)));

        let (mut conversation, mut all_notes) = (Conversation::default(), Map::new());
        let (mut keys, mut summary_key, mut spent) = (Vec::new(), None, Vec::new());
        for (key, entry) in entries {
            let notes = match entry {
                Entry::Exchange { said, reply, calls, notes } => {
                    let told =
                        calls.into_iter().filter_map(|call| if let Call::Told(it) = call { Some(it) } else { None });
                    conversation.exchanges.push(Exchange::new(said, reply, told.collect()));
                    keys.push(key);
                    notes
                }
                Entry::Summary { text, kept } => {
                    conversation.compact(text, kept);
                    spent.extend(keys.drain(..keys.len().saturating_sub(kept)).chain(summary_key.replace(key)));
                    continue;
                }
                Entry::Notes(notes) => notes,
                Entry::AttachmentsWithdrawn => {
                    conversation.withdraw_attachments();
                    continue;
                }
            };
            notes.iter().for_each(|(key, note)| drop(all_notes.insert(key.clone(), note.clone())));
        }
        if !spent.is_empty() {
            // It sorts first, so the notes of the exchanges that stay still come after it.
            changes.push(put(format!("{prefix}0"), &Entry::Notes(all_notes.clone()))?);
            changes.retain(|change| !spent.contains(&change.key));
            changes.extend(spent.into_iter().map(|key| RecordChange { key, expect: None, value: None }));
        }
        context.keep(changes);
        Ok((Self { prefix, visit, next: 0 }, conversation, all_notes))
    }

    pub fn append(&mut self, context: &Context, entry: &Entry) -> Result<(), Error> {
        self.next += 1;
        self.replace_last(context, entry)
    }

    pub fn replace_last(&self, context: &Context, entry: &Entry) -> Result<(), Error> {
        context.keep(vec![put(format!("{}{:016}/{:08}", self.prefix, self.visit, self.next), entry)?]);
        Ok(())
    }
}

fn put(key: String, entry: &Entry) -> Result<RecordChange, Error> {
    Ok(RecordChange { key, expect: None, value: Some(to_record(entry)?) })
}

type Entries = Vec<(String, Entry)>;

/// The entries with no call open, and the changes that store those which had one.
fn read(
    store: &Arc<dyn Store>,
    prefix: &str,
    before: Option<String>,
    room: Room,
) -> Result<(Entries, Vec<RecordChange>), Error> {
    let (mut entries, mut changes) = (Vec::new(), Vec::new());
    for record in store.records(prefix)?.into_iter().filter(|it| before.as_ref().is_none_or(|before| it.key < *before))
    {
        let mut entry: Entry = from_record(&record.value, || "a conversation".into())?;
        if let Entry::Exchange { calls, notes, .. } = &mut entry
            && close(store, calls, notes, room)?
        {
            changes.push(put(record.key.clone(), &entry)?);
        }
        entries.push((record.key, entry));
    }
    Ok((entries, changes))
}

/// What a journal says of one call.
#[derive(Default)]
struct Fate {
    outcome: Option<Result<Value, Error>>,
    writes: Writes,
}

/// Gives each open call its result, and returns whether there was any.
fn close(store: &Arc<dyn Store>, calls: &mut [Call], notes: &mut Map, room: Room) -> Result<bool, Error> {
    let open =
        calls.iter().filter_map(|call| if let Call::Open { run, step, .. } = call { Some((run, step)) } else { None });
    let Some((run, _)) = open.clone().next() else { return Ok(false) };
    let mut fates: BTreeMap<Address, Fate> = open.map(|(_, step)| (step.clone(), Fate::default())).collect();
    let mut has_journal = false;
    for event in Events::new(store.clone(), run, 0) {
        let event = event?;
        has_journal = true;
        let Some((step, fate)) = fates.iter_mut().find(|(step, _)| event.step.is_within(step)) else { continue };
        fate.writes.note(&event.step, &event.body);
        match event.body {
            _ if event.step != *step => {}
            Body::StepCompleted { value, .. }
            | Body::StepReturned { value }
            | Body::WaitDecided { decision: Decision::Completed { value }, .. } => fate.outcome = Some(Ok(value)),
            Body::StepFailed { error } | Body::StepCancelled { error: Some(error) } => fate.outcome = Some(Err(error)),
            _ => {}
        }
    }
    for call in calls {
        let Call::Open { step, form, .. } = call else { continue };
        let Fate { outcome, writes } = &fates[step];
        *call = Call::Told(match outcome {
            Some(outcome) => {
                let left = form.notes(outcome).into_iter().flat_map(Map::iter);
                left.for_each(|(key, note)| drop(notes.insert(key.clone(), note.clone())));
                let mut told = form.tell(&writes.amend(step, outcome.clone()));
                room.cut_for_good(&mut told.text);
                told
            }
            None if has_journal && writes.is_empty() => {
                Told::error("Not run: the turn ended before this call had a result. It changed nothing.")
            }
            None => {
                let why = "the turn ended during this call, which may or may not have taken effect.";
                Told::error(format!("Outcome unknown: {why}{}", writes.list(step)))
            }
        });
    }
    Ok(true)
}
