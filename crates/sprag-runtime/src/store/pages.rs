//! Walks through more runs or records than should be in memory at once.

use sprag_core::Error;

use super::{Record, RunFilter, RunRow, Store};

/// Newest first, whatever the filter's `limit`. `visit` must delete no run, since a page begins at one.
pub(crate) fn each_run(
    store: &dyn Store,
    mut filter: RunFilter,
    mut visit: impl FnMut(RunRow) -> Result<(), Error>,
) -> Result<(), Error> {
    const PAGE: usize = 2000;
    filter.limit = Some(PAGE);
    loop {
        let page = store.runs(&filter)?;
        filter.before = page.get(PAGE - 1).map(|last| last.id.clone());
        page.into_iter().try_for_each(&mut visit)?;
        if filter.before.is_none() {
            return Ok(());
        }
    }
}

/// The records whose keys start with `prefix`, in the order of their keys and `size` at a time.
pub(crate) fn each_page_of_records(
    store: &dyn Store,
    prefix: &str,
    size: usize,
    mut visit: impl FnMut(Vec<Record>) -> Result<(), Error>,
) -> Result<(), Error> {
    let mut after = String::new();
    loop {
        let page = store.records_after(prefix, &after, size)?;
        let Some(last) = page.last() else { return Ok(()) };
        after.clone_from(&last.key);
        visit(page)?;
    }
}
