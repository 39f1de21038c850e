//! The statements that write a draft, each for all of its rows.

use std::collections::HashMap;

use tokio_postgres::types::ToSql;

use super::draft::{Changed, Draft};
use super::fault::signed;
use super::listener::payload;
use crate::store::{Place, Progress};

/// One argument of a statement: an array with an element for each row.
type Column<'a> = Box<dyn ToSql + Send + Sync + 'a>;
type Statements<'a> = Vec<(&'static str, Vec<Column<'a>>)>;

/// The columns of `rows`, each given by an expression.
macro_rules! columns {
    ($rows:expr, $row:pat => $($cell:expr),+) => {
        (!$rows.is_empty()).then(|| vec![$(Box::new(Vec::from_iter($rows.iter().map(|#[allow(unused_variables)] $row| $cell))) as Column),+])
    };
}

fn places_json(progress: &Progress) -> Vec<u8> {
    serde_json::json!(progress.places).to_string().into_bytes()
}

/// A row that was not there to be locked is inserted plainly. If another commit has made it since, this one starts again.
pub(super) fn statements<'a>(draft: &'a Draft<'a>, stored: &HashMap<String, u64>, term: Option<i64>) -> Statements<'a> {
    let mut made: Vec<_> = draft.runs.values().filter_map(|it| Some((it, it.new?, it.progress?))).collect();
    made.sort_by_key(|(changed, ..)| changed.order);
    let changed: Vec<(&&str, &Changed)> = draft.runs.iter().filter(|(_, it)| it.new.is_none()).collect();
    let moved = |is_leaving: bool| {
        let of_run = |(run, it): (&'a &'a str, &'a Changed)| {
            let (from, to) = if is_leaving { (&*it.old_places, it.places()) } else { (it.places(), &*it.old_places) };
            from.iter().filter(|place| !to.contains(place)).map(|place| (run.as_bytes(), place))
        };
        draft.runs.iter().flat_map(of_run).collect::<Vec<(&[u8], &Place)>>()
    };
    let records = |is_there: bool, stays: bool| {
        let fitting = draft
            .records
            .iter()
            .filter(|(key, (_, value))| stored.contains_key(**key) == is_there && value.is_some() == stays);
        fitting.map(|(key, (version, value))| (key.as_bytes(), signed(*version), *value)).collect::<Vec<_>>()
    };
    let (left, entered, deleted, updated, inserted) =
        (moved(true), moved(false), records(true, false), records(true, true), records(false, true));
    let all = [
        (
            "INSERT INTO runs (id, workflow, tenant, parent, created_at, status, updated_at, summary, places, topics, fence, last_seq, owner)
             SELECT * FROM unnest($1::bytea[], $2::bytea[], $3::bytea[], $4::bytea[], $5::int8[], $6::text[], $7::int8[], $8::bytea[],
                 $9::bytea[], $10::text[], $11::int8[], $12::int8[], $13::int8[])",
            columns!(made, (it, (row, own), now) => row.id.as_bytes(), row.workflow.as_bytes(), row.tenant.as_deref().map(str::as_bytes),
                row.parent.as_deref().map(str::as_bytes), row.created_at.0, &*now.status, now.updated_at.0, now.summary.as_bytes(),
                places_json(now), payload(&it.topics(&row.id)), signed(it.fence.0), signed(it.last_seq), term.filter(|_| *own)),
        ),
        (
            "UPDATE runs r SET last_seq = c.last_seq, topics = c.topics, status = coalesce(c.status, r.status),
                 updated_at = coalesce(c.updated_at, r.updated_at), summary = coalesce(c.summary, r.summary), places = coalesce(c.places, r.places)
             FROM unnest($1::bytea[], $2::int8[], $3::text[], $4::text[], $5::int8[], $6::bytea[], $7::bytea[])
                 c (id, last_seq, topics, status, updated_at, summary, places) WHERE r.id = c.id AND r.id = ANY ($1)",
            columns!(changed, (run, it) => run.as_bytes(), signed(it.last_seq), payload(&it.topics(run)), it.progress.map(|now| &*now.status),
                it.progress.map(|now| now.updated_at.0), it.progress.map(|now| now.summary.as_bytes()), it.progress.map(places_json)),
        ),
        (
            "INSERT INTO chunks SELECT * FROM unnest($1::bytea[], $2::int8[], $3::int8[], $4::int8[], $5::bytea[])",
            columns!(draft.chunks, (run, previous, it) => run.as_bytes(), signed(it.last_seq), signed(*previous), signed(it.first_seq), &it.data[..]),
        ),
        (
            "DELETE FROM places p USING unnest($1::bytea[], $2::int8[], $3::bytea[]) c (queue, rank, run)
             WHERE (p.queue, p.rank, p.run) = (c.queue, c.rank, c.run)",
            columns!(left, (run, place) => place.queue.as_bytes(), place.rank, *run),
        ),
        (
            "INSERT INTO places SELECT *, rank FROM unnest($1::bytea[], $2::int8[], $3::bytea[]) c (queue, rank, run) ON CONFLICT DO NOTHING",
            columns!(entered, (run, place) => place.queue.as_bytes(), place.rank, *run),
        ),
        (
            "INSERT INTO blobs SELECT * FROM unnest($1::bytea[], $2::bytea[]) ON CONFLICT DO NOTHING",
            columns!(draft.blobs, (hash, data) => *hash, *data),
        ),
        (
            "INSERT INTO uses SELECT * FROM unnest($1::bytea[], $2::bytea[]) ON CONFLICT DO NOTHING",
            columns!(draft.uses, (run, hash) => run.as_bytes(), *hash),
        ),
        ("DELETE FROM records WHERE key = ANY ($1)", columns!(deleted, it => it.0)),
        (
            "UPDATE records r SET version = c.version, value = c.value FROM unnest($1::bytea[], $2::int8[], $3::bytea[]) c (key, version, value)
             WHERE r.key = c.key AND r.key = ANY ($1)",
            columns!(updated, it => it.0, it.1, it.2),
        ),
        ("INSERT INTO records SELECT * FROM unnest($1::bytea[], $2::int8[], $3::bytea[])", columns!(inserted, it => it.0, it.1, it.2)),
    ];
    all.into_iter().filter_map(|(sql, columns)| Some((sql, columns?))).collect()
}
