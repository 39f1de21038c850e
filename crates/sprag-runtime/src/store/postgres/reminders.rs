//! Hands out reminders of the runs that stand in a queue, each to one of the processes that ask.

use sprag_core::{Error, Time};
use tokio_postgres::Row;

use super::fault::{signed, text};
use super::pool::Pool;

/// It waits for no disk: if a crash undoes it, the reminder only comes early.
const TAKE: &str = "
    WITH taken AS (
        UPDATE places SET remind_at = $3 + least(5000::bigint << least(reminders, 10), 300000), reminders = reminders + 1
        WHERE ctid = ANY (ARRAY(SELECT ctid FROM places WHERE queue = ANY ($1) AND remind_at <= $2
            ORDER BY remind_at LIMIT $4 FOR UPDATE SKIP LOCKED))
        RETURNING run)
    SELECT run, set_config('synchronous_commit', 'off', true) FROM taken";

pub(super) async fn take(pool: &Pool, queues: &[String], until: Time, limit: usize) -> Result<Vec<String>, Error> {
    let queues = Vec::from_iter(queues.iter().map(String::as_bytes));
    let read = |rows: Vec<Row>| rows.iter().map(|row| text(row.try_get(0)?)).collect();
    pool.query(TAKE, &[&queues, &until.0, &crate::now().0, &signed(limit)], read).await
}
