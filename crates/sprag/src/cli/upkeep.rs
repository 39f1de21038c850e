//! `prune` and `backup`.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use clap::Args;
use serde_json::json;
use sprag_core::{Code, Error, Time, format_duration, parse_duration};
use sprag_runtime::store::{SqliteStore, StoreAddress};
use sprag_runtime::{Engine, Pruned};

use super::{Exit, Session, invalid, print, text};

#[derive(Args)]
pub struct Prune {
    /// Only runs that ended at least this long ago
    #[arg(long, value_name = "DURATION", default_value = "30d", value_parser = parse_duration)]
    older_than: Duration,
    /// Count them, and delete nothing
    #[arg(long)]
    dry_run: bool,
}

fn no_store(address: &StoreAddress) -> Error {
    invalid(format!("there is no store at {address}")).hint("go to its folder, or name it with `--store`")
}

pub async fn prune(session: &Session, Prune { older_than, dry_run }: Prune) -> Result<Exit, Error> {
    let Some(engine) = session.existing()? else { return Err(no_store(&session.store()?)) };
    let pruned = engine.prune(Time(sprag_runtime::now().0 - older_than.as_millis() as i64), dry_run).await?;
    let Pruned { deleted, kept } = pruned;
    if session.json {
        return print::json(&json!({"deleted": deleted, "kept": kept, "dry_run": dry_run})).map(|()| Exit::Done);
    }
    let age =
        if older_than.is_zero() { String::new() } else { format!(" {} ago or more", format_duration(older_than)) };
    let verb = if dry_run { "Would delete" } else { "Deleted" };
    print::out(&format!("{verb} {} that ended{age}.", text::count(deleted, "run")))?;
    if kept > 0 {
        let why = "a rerun, a batch, a thread, an idempotency key or an unsettled write";
        print::out(&format!("Still needed by {why}: {}.", text::count(kept, "run")))?;
    }
    Ok(Exit::Done)
}

pub async fn backup(session: &Session, given: &Path) -> Result<Exit, Error> {
    let address = session.store()?;
    let StoreAddress::Folder(folder) = &address else {
        return Err(invalid("`backup` copies a store's folder, and this store is in PostgreSQL")
            .hint("`pg_dump --schema NAME` makes a consistent copy while runs go on"));
    };
    let StoreAddress::Folder(target) = StoreAddress::parse(given)? else {
        return Err(invalid("a backup is a folder").hint("`sprag copy URL` moves a store into PostgreSQL"));
    };
    let failed = |why: io::Error| Error::new(Code::FileFailed, format!("cannot write `{}`: {why}", given.display()));
    let target = session.folder.join(target);
    let is_free = !target.exists() || fs::read_dir(&target).is_ok_and(|mut entries| entries.next().is_none());
    let Some((parent, name)) = target.parent().zip(target.file_name()).filter(|_| is_free) else {
        return Err(invalid(format!("`{}` exists already", given.display())).hint("name a new folder"));
    };
    let store = SqliteStore::open_existing(folder)?.ok_or_else(|| no_store(&address))?;

    // The copy gets its name only when it is whole.
    let draft = parent.join(format!(".{}.{}.unfinished", name.to_string_lossy(), std::process::id()));
    fs::create_dir_all(parent).and_then(|()| DirBuilder::new().mode(0o700).create(&draft)).map_err(failed)?;
    let name_it = || fs::rename(&draft, &target).and_then(|()| File::open(parent)?.sync_all()).map_err(failed);
    let paused = fill(session, &store, &draft).await.and_then(|paused| name_it().map(|()| paused));
    let paused = paused.map_err(|error| match fs::remove_dir_all(&draft) {
        Ok(()) => error,
        Err(_) => error.hint(format!("delete `{}`, which is not whole", draft.display())),
    })?;

    if session.json {
        return print::json(&json!({"folder": target.to_string_lossy(), "paused": paused})).map(|()| Exit::Done);
    }
    print::out(&format!("Copied {address} to {}.", given.display()))?;
    if paused > 0 {
        let runs = text::count(paused, "run");
        print::note(&format!("the copy holds {runs} as paused, since it will not know what they write from now on"));
    }
    Ok(Exit::Done)
}

/// Returns how many runs it paused in the copy.
async fn fill(session: &Session, store: &SqliteStore, draft: &Path) -> Result<u64, Error> {
    store.copy_into(draft)?;
    Engine::new(Arc::new(SqliteStore::open(draft)?), session.registry.clone())?.pause_copied_runs().await
}
