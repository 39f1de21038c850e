//! Finds out what has become of a ticket.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use serde_json::Value as Json;
use sprag_core::value::from_json;

use super::Ticket;
use super::client::Client;
use super::shared::Shared;
use crate::model::Model;
use crate::wire::batch::{Ended, Mark};
use crate::wire::{Class, Reply, Tokens, WireError};

const MAX_RESULTS: usize = 1 << 30;
/// How far this machine's clock and the provider's may differ.
const SKEW: Duration = Duration::from_secs(3600);
const MAX_PAGES: usize = 1000;

type Looked = Result<Option<Arc<Results>>, WireError>;

static LOOKS: Shared<Looked> = Shared::new(|looked| matches!(looked, Ok(Some(_))));
static SEARCHES: Shared<Result<Search, WireError>> = Shared::new(|found| matches!(found, Ok(Search::Found(_))));

pub enum Progress {
    /// The batch has not ended, or it is too early to say that there is none.
    Pending,
    NeverSubmitted,
    Ended(Box<Outcome>),
}

pub struct Outcome {
    pub reply: Result<Reply, WireError>,
    /// The provider's counts and the bytes generated, if the model was asked.
    pub consumed: Option<(Tokens, usize)>,
}

struct Results {
    /// By the ids of their calls. An id that has two lines has neither.
    lines: HashMap<String, Option<Box<str>>>,
    cut_short: Option<WireError>,
}

#[derive(Clone)]
enum Search {
    Found(String),
    Undecided,
    Absent,
}

/// An error is a failure to find out. The ticket gains the batch's name if it had none.
pub async fn progress(model: &Model, ticket: &mut Ticket) -> Result<Progress, WireError> {
    let client = Client::new(model)?;
    let batch = match ticket.batch.clone() {
        Some(batch) => batch,
        None => match SEARCHES.get(model.account() + &ticket.tag, search(&client, ticket)).await? {
            Search::Found(batch) => ticket.batch.insert(batch).clone(),
            Search::Undecided => return Ok(Progress::Pending),
            Search::Absent => return Ok(Progress::NeverSubmitted),
        },
    };
    let Some(results) = look(&client, &batch).await? else { return Ok(Progress::Pending) };
    let failed = |error| Outcome { reply: Err(error), consumed: None };
    Ok(Progress::Ended(Box::new(match results.lines.get(&ticket.id()) {
        Some(Some(line)) => decode(&client, line).unwrap_or_else(failed),
        Some(None) => failed(WireError::transient("the results of the provider's batch answer this call twice")),
        None => match results.cut_short.clone() {
            Some(why) => failed(why),
            // It was stopped between recording its ticket and taking its seat.
            None if !ticket.has_receipt => return Ok(Progress::NeverSubmitted),
            None => failed(WireError::transient("the results of the provider's batch leave out this call")),
        },
    })))
}

fn decode(client: &Client<'_>, line: &str) -> Result<Outcome, WireError> {
    let json: Json = serde_json::from_str(line).map_err(cut)?;
    let body = client.api.outcome(&json)?.to_string();
    let (mut decoder, text) = (client.model.adapter.decoder(&client.model.target), &mut Vec::new());
    let mut reply = decoder.feed(body.as_bytes(), text).and_then(|()| decoder.finish(text));
    // Reading the line would round a huge integer in a call's arguments, or drop a repeated key.
    if let Some(Err(why)) = reply.iter().find_map(|it| it.message.calls().next()).map(|_| from_json(line)) {
        reply = Err(WireError::transient(format!("a tool call cannot be read without loss: {why}")));
    }
    Ok(Outcome { reply, consumed: Some((decoder.tokens(), decoder.generated())) })
}

/// The results of a batch, if it has ended.
async fn look(client: &Client<'_>, batch: &str) -> Looked {
    let ask = async {
        let found = client.json(&client.api.retrieve(&client.model.target, batch)).await?;
        match client.api.status(&client.model.target, &found)?.ended {
            Some(ended) => Ok(Some(Arc::new(download(client, ended).await?))),
            None => Ok(None),
        }
    };
    LOOKS.get(client.model.account() + batch, ask).await
}

async fn download(client: &Client<'_>, Ended { files, cut_short }: Ended) -> Result<Results, WireError> {
    #[derive(Deserialize)]
    struct Line {
        custom_id: String,
    }
    let mut lines = HashMap::new();
    for file in &files {
        let text = String::from_utf8(client.bytes(file, MAX_RESULTS).await?).map_err(cut)?;
        for line in text.lines().filter(|line| !line.trim().is_empty()) {
            let Line { custom_id } = serde_json::from_str(line).map_err(cut)?;
            lines.entry(custom_id).and_modify(|earlier| *earlier = None).or_insert_with(|| Some(line.into()));
        }
    }
    Ok(Results { lines, cut_short })
}

fn cut(why: impl std::fmt::Display) -> WireError {
    WireError::transient(format!("the results of the provider's batch cannot be read: {why}"))
}

/// Looks among the account's batches for one whose receipt never came.
async fn search(client: &Client<'_>, ticket: &Ticket) -> Result<Search, WireError> {
    let (api, target, sending) = (&client.api, &client.model.target, client.model.deadlines.idle);
    let millis = |duration: Duration| i64::try_from(duration.as_millis()).unwrap_or(i64::MAX);
    let (earliest, latest) =
        (ticket.issued_at.saturating_sub(millis(SKEW)), ticket.issued_at.saturating_add(millis(SKEW + sending)));
    // The provider gets as long to list a batch as it had to receive it.
    let mut verdict = if ticket.age() > 2 * sending { Search::Absent } else { Search::Undecided };
    let mut after = None;
    for _ in 0..MAX_PAGES {
        let page = client.json(&api.list(target, after.take().as_deref())).await?;
        let listed =
            page["data"].as_array().ok_or_else(|| WireError::transient("the list of batches has no `data`"))?;
        for batch in listed {
            let batch = api.status(target, batch)?;
            match batch.mark {
                Mark::Tag(Some(tag)) if tag == ticket.tag => return Ok(Search::Found(batch.id)),
                _ if batch.created_at.as_millisecond() < earliest => return Ok(verdict),
                Mark::Calls(calls) if calls <= ticket.calls as u64 && batch.created_at.as_millisecond() <= latest => {
                    match look(client, &batch.id).await? {
                        Some(results) if results.lines.keys().any(|id| id.starts_with(&ticket.tag)) => {
                            return Ok(Search::Found(batch.id));
                        }
                        Some(_) => {}
                        None => verdict = Search::Undecided,
                    }
                }
                Mark::Tag(_) | Mark::Calls(_) => {}
            }
            after = Some(batch.id);
        }
        if page["has_more"] != true {
            return Ok(verdict);
        }
    }
    Err(WireError::of(
        Class::Permanent,
        format!("the batch is not within the first {MAX_PAGES} pages of the account's"),
    ))
}
