//! What the checker learns of one `llm` step.

use sprag_core::Type;
use sprag_core::catalog::Site;
use sprag_core::fields::{Field, Problem};

use super::arguments::Arguments;
use crate::model::{Entry, all_key_variables, not_supported};

/// The type of a step's value. `output` is the declared one, if there is any.
pub fn returns(output: Option<Type>) -> Type {
    let counts = ["input_tokens", "output_tokens", "cached_tokens"].map(|name| Field::optional(name, Type::Integer));
    let usage = counts.into_iter().chain([Field::optional("cost", Type::Number)]).collect();
    Type::Record(
        [
            Field::required("text", Type::String),
            output.map_or(Field::optional("output", Type::record([])), |ty| Field::required("output", ty)),
            Field::required("finish", Type::String),
            Field::required("usage", Type::Record(usage)),
            Field::required("model", Type::String),
        ]
        .into(),
    )
}

pub fn refine(site: &mut Site<'_>) {
    check_model(site);
    check_combination(site);
    for problem in Arguments::read(site.known).err().into_iter().flatten() {
        let span = site.args.descend(&problem.path).span;
        site.diagnostics.error(span, Problem { hint: None, ..problem.clone() }.to_string()).maybe_hint(problem.hint);
    }
    // The checker itself reports a declaration that is wrong.
    let declared = site.args.get("output").map(|fields| Type::declared_fields(&fields.to_value()).unwrap_or(Type::Any));
    site.returns = returns(declared);
}

fn check_model(site: &mut Site<'_>) {
    let Some(node) = site.args.get("model") else { return };
    let Some(name) = site.known.get("model").and_then(|name| name.as_str()) else {
        site.key_variables = all_key_variables(site.resources);
        site.unpriced = Some("its `model` is a template, so the price is not known".into());
        return;
    };
    match Entry::find(name, site.resources) {
        Ok(entry) => {
            site.key_variables = entry.key_variables();
            site.unpriced = (!entry.is_priced()).then(|| format!("the model `{name}` has no `price`"));
        }
        Err(error) => site.diagnostics.error(node.span, error.message).maybe_hint(error.hint.map(Into::into)),
    }
}

/// What depends on which arguments are there, whatever their values.
fn check_combination(site: &mut Site<'_>) {
    let Site { args, diagnostics, .. } = site;
    match (args.entry("prompt"), args.entry("messages")) {
        (None, None) => diagnostics.error(args.span, "`prompt` is missing").hint("give `prompt` or `messages`"),
        (Some(_), Some(messages)) => diagnostics
            .error(messages.key_span, "`prompt` and `messages` cannot both be given")
            .hint("make the prompt the last of the messages"),
        _ => {}
    }
    for text in ["system", "prompt"].iter().filter_map(|name| args.get(name)) {
        diagnostics.expect(text, "text", text.as_scalar());
    }
    for entry in ["format", "reasks"].iter().filter_map(|name| args.entry(name)) {
        if args.get("output").is_none() {
            let message = format!("`{}` does nothing without `output`", entry.key);
            diagnostics
                .error(entry.key_span, message)
                .hint("declare the reply's fields, as in `output: {name: string}`");
        }
    }
    if let Some(entry) = args.entry("attachments") {
        diagnostics.error(entry.key_span, not_supported("`attachments`")).hint("put a file's text in the prompt");
    }
}
