//! The tables, and bringing them up to date.

use sprag_core::{Code, Error};

use super::fault::Fault;
use super::pool::{Link, Pool};

/// Each takes the schema from one format to the next, and the format is how many have been applied. None is ever edited.
///
/// Names are bytes, so that they may hold any character and sort alike under every collation.
const MIGRATIONS: [&str; 1] = ["
    CREATE TABLE owners (id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY, host text, pid bigint NOT NULL,
        started bigint NOT NULL, expires_at timestamptz NOT NULL);
    CREATE TABLE commits (writer bytea PRIMARY KEY, serial bigint NOT NULL, made_at timestamptz NOT NULL);
    CREATE TABLE runs (id bytea PRIMARY KEY, key bigint GENERATED ALWAYS AS IDENTITY UNIQUE, workflow bytea NOT NULL,
        tenant bytea, parent bytea, created_at bigint NOT NULL, status text NOT NULL, updated_at bigint NOT NULL,
        summary bytea NOT NULL, places bytea NOT NULL, topics text NOT NULL, fence bigint NOT NULL,
        last_seq bigint NOT NULL, owner bigint) WITH (fillfactor = 70);
    CREATE INDEX runs_by_parent ON runs (parent, key);
    CREATE INDEX runs_by_tenant ON runs (tenant, key);
    CREATE INDEX runs_by_owner ON runs (owner) WHERE owner IS NOT NULL;
    CREATE TABLE places (queue bytea, rank bigint, run bytea, remind_at bigint NOT NULL,
        reminders integer NOT NULL DEFAULT 0, PRIMARY KEY (queue, rank, run));
    CREATE INDEX places_by_reminder ON places (queue, remind_at);
    CREATE TABLE chunks (run bytea, last_seq bigint, previous_seq bigint NOT NULL, first_seq bigint NOT NULL,
        data bytea NOT NULL, PRIMARY KEY (run, last_seq));
    CREATE TABLE blobs (hash bytea PRIMARY KEY, data bytea NOT NULL);
    CREATE TABLE uses (run bytea, hash bytea, PRIMARY KEY (run, hash));
    CREATE INDEX uses_by_hash ON uses (hash);
    CREATE TABLE records (key bytea PRIMARY KEY, version bigint NOT NULL, value bytea NOT NULL)
"];

/// Returns whether there is a store. With `create` there always is.
pub(super) async fn prepare(pool: &Pool, create: bool) -> Result<bool, Error> {
    let mut tries = pool.tries();
    loop {
        if let Some(exists) = tries.run(async |link| migrate(link, &pool.url.schema, create).await).await? {
            return Ok(exists);
        }
    }
}

/// `None` if there is no such schema, and 0 if it holds no store.
async fn format(link: &Link, schema: &str) -> Result<Option<usize>, Fault> {
    let look = "SELECT EXISTS (SELECT FROM pg_class WHERE relnamespace = n.oid AND relname = 'sprag_format')
                FROM pg_namespace n WHERE nspname = $1::text";
    let Some(row) = link.client.query_opt(look, &[&schema]).await? else { return Ok(None) };
    if !row.try_get::<_, bool>(0)? {
        return Ok(Some(0));
    }
    let sql = format!("SELECT max(version) FROM \"{schema}\".sprag_format");
    let found: Option<i32> = link.client.query_one(&sql, &[]).await?.try_get(0)?;
    match found.and_then(|it| usize::try_from(it).ok()).filter(|it| *it > 0) {
        Some(found) if found <= MIGRATIONS.len() => Ok(Some(found)),
        Some(found) => {
            let message = format!("the store has format {found}, and this release reads up to {}", MIGRATIONS.len());
            Err(Fault::Refused(Error::new(Code::StoreTooNew, message).hint("upgrade sprag")))
        }
        None => Err(Fault::Damaged("it does not say what format it has".into())),
    }
}

async fn migrate(link: &mut Link, schema: &str, create: bool) -> Result<bool, Fault> {
    match format(link, schema).await? {
        Some(found) if found == MIGRATIONS.len() => return Ok(true),
        None | Some(0) if !create => return Ok(false),
        _ => {}
    }
    // Of two processes that start together, the second waits here and then finds nothing to do.
    link.client
        .batch_execute(&format!("BEGIN; SELECT pg_advisory_xact_lock(hashtext('sprag'), hashtext('{schema}'))"))
        .await?;
    let found = format(link, schema).await?;
    let mut script = Vec::from_iter(found.is_none().then(|| format!("CREATE SCHEMA \"{schema}\"")));
    script.extend(
        matches!(found, None | Some(0)).then(|| "CREATE TABLE sprag_format (version integer PRIMARY KEY)".into()),
    );
    for (version, migration) in (1..).zip(MIGRATIONS).skip(found.unwrap_or(0)) {
        script.push(format!("{migration}; INSERT INTO sprag_format VALUES ({version})"));
    }
    script.push("COMMIT".into());
    link.client.batch_execute(&script.join(";")).await?;
    Ok(true)
}

pub(super) async fn clear(pool: &Pool) -> Result<(), Error> {
    pool.query("TRUNCATE runs, places, chunks, blobs, uses, records", &[], |_| Ok(())).await
}
