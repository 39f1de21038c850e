//! Whether a model can embed or rerank, found before anything is sent.

use sprag_core::catalog::Site;
use sprag_core::resources::Resources;
use sprag_core::source::Span;
use sprag_core::{Code, Error};

use crate::model::{Entry, Route, all_key_variables};
use crate::wire::texts::{Task, Wording};

/// The keys of an entry that only a conversation reads, and those that only embedding does.
const OF_CHAT: [&str; 5] = ["stream", "structured_output", "max_tokens_field", "batch_window", "idle_timeout"];
const OF_EMBEDDING: [&str; 3] = ["dimensions", "query_prefix", "document_prefix"];

pub(super) fn fits(entry: &Entry, task: Task<'_>) -> Result<(), Error> {
    let refuse = |why: String| Error::new(Code::InvalidArguments, format!("model `{}`: {why}", entry.name));
    if entry.adapter.api() != crate::local::API {
        Wording::of(entry.adapter.api(), entry.known_model(), task).map_err(refuse)?;
    }
    let (doing, others) =
        if matches!(task, Task::Embed(_)) { ("embedding", &[][..]) } else { ("reranking", &OF_EMBEDDING[..]) };
    match OF_CHAT.iter().chain(others).find(|key| entry.has(key)) {
        Some(key) => Err(refuse(format!("`{key}` does nothing in {doing}"))),
        None => Ok(()),
    }
}

/// Checks a step that uses the model `name`, which is `None` if a template gives it. Errors point to `at`.
pub fn check_use(site: &mut Site<'_>, name: Option<&str>, at: Span, task: Task<'_>) {
    let Some(name) = name else {
        site.key_variables.extend(all_key_variables(site.resources));
        site.unpriced = Some("a template decides on its model, so the price is not known".into());
        return;
    };
    let route = Route::find(name, site.resources, None);
    match route.and_then(|route| route.entries.iter().try_for_each(|entry| fits(entry, task)).map(|()| route)) {
        Err(error) => site.diagnostics.error(at, error.message).maybe_hint(error.hint.map(Into::into)),
        Ok(Route { entries }) => {
            site.key_variables.extend(entries.iter().flat_map(Entry::key_variables));
            site.unpriced =
                entries.iter().find(|it| !it.is_priced()).map(|it| format!("the model `{}` has no `price`", it.name));
        }
    }
}

/// The usual variables of a `provider/model`, which has no entry to name them.
pub fn key_variables(name: &str) -> Vec<String> {
    let route = Route::find(name, &Resources::default(), None);
    route.iter().flat_map(|route| &route.entries).flat_map(Entry::key_variables).collect()
}

/// Says what the host lacks for this model.
pub fn preflight(name: &str, resources: &Resources, task: Task<'_>) -> Result<(), Error> {
    let models = Route::find(name, resources, None)?.entries.iter().map(Entry::open).collect::<Result<Vec<_>, _>>()?;
    if matches!(task, Task::Embed(_)) { super::common_space(name, &models).map(drop) } else { Ok(()) }
}
