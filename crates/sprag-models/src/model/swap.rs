//! The check of a request to use one model in place of another.

use sprag_core::plan::{OpUse, Workflow};
use sprag_core::value::shorten;
use sprag_core::{Code, Error, Value, suggest};

use super::{Route, SECTION};

/// Refuses a swap of `name` that would change nothing, or that leads to no model. `workflow` has the swap.
pub fn check_swap(workflow: &Workflow, name: &str) -> Result<(), Error> {
    let uses = || workflow.ops.iter().filter(|used| used.signature.calls_model || used.signature.is_agent);
    let reaches = |used: &&OpUse| match model_of(used) {
        Some(model) => Route::passes(model, name, &used.resources),
        // A template may give any name that stands for something.
        None => Route::check(name, &used.resources).is_ok(),
    };
    let mut reaching = uses().filter(reaches).peekable();
    if reaching.peek().is_none() {
        let mut known: Vec<_> = uses().filter_map(model_of).collect();
        known.extend(uses().flat_map(|used| used.resources.names(SECTION.name)).filter(|other| *other != name));
        known.sort_unstable();
        known.dedup();
        let message = format!("no step uses a model named `{}`", shorten(name, 80));
        return Err(Error::new(Code::InvalidRequest, message).maybe_hint(suggest::hint(name, known)));
    }
    let found = reaching.try_for_each(|used| Route::find(name, &used.resources, None).map(drop));
    found.map_err(|error| Error { code: Code::InvalidRequest, ..error })
}

fn model_of(used: &OpUse) -> Option<&str> {
    used.known.get("model").and_then(Value::as_str)
}
