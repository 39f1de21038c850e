//! Times a stretch of this process, as `Case.timed` in `peers/common.py` does.

use std::time::{Duration, Instant, UNIX_EPOCH};

use rustix::time::{ClockId, clock_gettime};
use serde_json::{Value, json};

use crate::Result;

pub struct Meter {
    wall: Instant,
    cpu: Duration,
}

impl Meter {
    pub fn start() -> Result<Self> {
        mark("timed-from");
        Ok(Self { wall: Instant::now(), cpu: cpu()? })
    }

    pub fn stop(self) -> Result<Value> {
        let [wall, cpu, ended_at] =
            [self.wall.elapsed(), cpu()? - self.cpu, UNIX_EPOCH.elapsed()?].map(|time| time.as_secs_f64());
        mark("timed-until");
        let status = std::fs::read_to_string("/proc/self/status")?;
        let peak = status.split("VmHWM:").nth(1).and_then(|rest| rest.split_whitespace().next());
        let memory = peak.ok_or("the system gives no peak memory")?.parse::<u64>()? * 1024;
        Ok(json!({"wall": wall, "cpu": cpu, "ended_at": ended_at, "memory": memory}))
    }
}

fn cpu() -> Result<Duration> {
    Ok(clock_gettime(ClockId::ProcessCPUTime).try_into()?)
}

/// Makes a system call that a tracer can find. No such file exists.
fn mark(name: &str) {
    let (Ok(()) | Err(_)) = rustix::fs::access(name, rustix::fs::Access::EXISTS);
}

/// The size of a database's pages that hold data, with those still in its log.
pub fn live_bytes(path: &str) -> Result<i64> {
    let sql = "SELECT (page_count - freelist_count) * page_size FROM pragma_page_count, pragma_freelist_count, pragma_page_size";
    Ok(rusqlite::Connection::open(path)?.query_row(sql, [], |row| row.get(0))?)
}
