//! What the checker learns of one `llm` step.

use sprag_core::catalog::Site;
use sprag_core::fields::{Field, Problem};
use sprag_core::source::Node;
use sprag_core::{Type, Value};

use super::arguments::{Arguments, attach};
use super::attachments::Written;
use crate::model::{Entry, Route, TEXT_KEYS, all_key_variables, merged};
use crate::wire::{Feature, Request, Unsupported};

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
    check_combination(site);
    let (Arguments { mut request, mut attachments, batch, .. }, problems) = Arguments::read(site.known);
    // The checker itself reports a declaration that is wrong.
    for problem in problems.into_iter().filter(|problem| problem.path != ["output"]) {
        let span = site.args.descend(&problem.path).span;
        site.diagnostics.error(span, Problem { hint: None, ..problem.clone() }.to_string()).maybe_hint(problem.hint);
    }
    if let Some(listed) = site.args.get("attachments").filter(|_| site.known.get("attachments").is_none()) {
        attachments = foreseen_attachments(listed, site);
    }
    attach(&mut request.messages, attachments.into_iter().map(|written| written.attachment));
    // A template may turn out to be true.
    site.is_gathered = batch || site.args.get("batch").is_some() && site.known.get("batch").is_none();
    if let Some(route) = route(site) {
        for Unsupported { key, message } in
            unknown_values(site, &route).into_iter().chain(misfits(&route, &mut request, site.is_gathered))
        {
            let place = site.args.get(key).or(site.args.get("model")).unwrap_or(site.args);
            site.diagnostics.error(place.span, message);
        }
    }
    let declared = site.args.get("output").map(|fields| Type::declared_fields(&fields.to_value()).unwrap_or(Type::Any));
    site.returns = returns(declared);
}

/// What each model of the route cannot honour. `request` is left as it was.
pub fn misfits(route: &Route, request: &mut Request, batch: bool) -> Vec<Unsupported> {
    let own = std::mem::take(&mut request.options);
    let misfit = |entry: &Entry| {
        request.options = merged(entry.options(), &own);
        entry.adapter.check(entry.known_model(), request).err().map(|why| of_model(entry, why))
    };
    let mut misfits: Vec<_> = route.entries.iter().filter_map(misfit).collect();
    for (entry, key) in route.entries.iter().filter_map(|it| Some((it, TEXT_KEYS.iter().find(|key| it.has(key))?))) {
        misfits.push(of_model(
            entry,
            Unsupported { key: "model", message: format!("`{key}` does nothing in a conversation") },
        ));
    }
    misfits.extend(mixed_options(route).filter(|_| !own.is_empty()));
    for entry in route.entries.iter().filter(|entry| batch && entry.adapter.batches().is_none()) {
        let message = format!("`api: {}` takes no `batch`; OpenAI and Anthropic do", entry.adapter.api());
        misfits.push(of_model(entry, Unsupported { key: "batch", message }));
    }
    request.options = own;
    misfits
}

fn mixed_options(route: &Route) -> Option<Unsupported> {
    let (first, others) = route.entries.split_first()?;
    let other = others.iter().find(|other| other.adapter.api() != first.adapter.api())?;
    let message = format!(
        "`options` are for one `api`, and `{}` and `{}` differ in theirs: put them in each model's entry",
        first.name, other.name
    );
    Some(Unsupported { key: "options", message })
}

fn of_model(entry: &Entry, why: Unsupported) -> Unsupported {
    Unsupported { message: format!("model `{}`: {}", entry.name, why.message), ..why }
}

/// Settings that are templates, and that a model of the route takes in no form.
fn unknown_values(site: &Site<'_>, route: &Route) -> Vec<Unsupported> {
    let is_template = |key: &str| site.args.get(key).is_some() && site.known.get(key).is_none();
    let features = [("stop", Feature::Stop), ("seed", Feature::Seed)].into_iter().filter(|(key, _)| is_template(key));
    let lacks = features.flat_map(|(_, feature)| {
        let lacking = route.entries.iter().filter(move |entry| !entry.adapter.supports(feature));
        lacking.map(move |entry| of_model(entry, feature.refusal(entry.adapter.api())))
    });
    lacks.chain(mixed_options(route).filter(|_| is_template("options"))).collect()
}

/// The elements without a template, of a list that has some.
fn foreseen_attachments(listed: &Node, site: &mut Site<'_>) -> Vec<Written> {
    fn has_template(value: &Value) -> bool {
        let is_template = |text: &str| ["{{", "{%", "{#"].iter().any(|opener| text.contains(opener));
        value.as_str().is_some_and(is_template)
            || value.as_object().is_some_and(|map| map.iter().any(|(_, field)| has_template(field)))
    }
    let elements = listed.as_list().unwrap_or(std::slice::from_ref(listed));
    let names_no_file = |it: &Node| it.get("bytes").or(it.get("url")).is_some();
    site.computes_paths = !elements.iter().all(names_no_file);
    let literal = listed.as_list().into_iter().flatten().filter(|element| !has_template(&element.to_value()));
    let read = |it: &Node| {
        site.diagnostics.report(it.span, Written::read(&it.to_value()).map_err(|why| format!("this {why}")))
    };
    literal.filter_map(read).collect()
}

/// The models that the step can reach, if its `model` is no template.
fn route(site: &mut Site<'_>) -> Option<Route> {
    let node = site.args.get("model")?;
    let Some(name) = site.known_str("model") else {
        site.key_variables = all_key_variables(site.resources);
        site.unpriced = Some("its `model` is a template, so the price is not known".into());
        return None;
    };
    let route = Route::find(name, site.resources, None);
    let route =
        route.map_err(|it| site.diagnostics.error(node.span, it.message).maybe_hint(it.hint.map(Into::into))).ok()?;
    site.key_variables = route.entries.iter().flat_map(Entry::key_variables).collect();
    let unpriced = route.entries.iter().find(|entry| !entry.is_priced());
    site.unpriced = unpriced.map(|entry| format!("the model `{}` has no `price`", entry.name));
    Some(route)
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
}
