//! The tools that one agent offers, under names that every provider takes.

use std::sync::Arc;

use serde::Deserialize;
use sprag_core::catalog::Signature;
use sprag_core::fields::{Problem, Schema};
use sprag_core::journal::ChildRequest;
use sprag_core::plan::{Brief, Offer};
use sprag_core::value::{digest, shorten, to_serde};
use sprag_core::{Code, Effect, Error, Type, Value, suggest};
use sprag_models::message::ToolCall;
use sprag_models::turn::{Tool, estimate_tools};
use sprag_runtime::{Context, Failure};

const LONGEST_NAME: usize = 64;

#[derive(Default)]
pub struct Toolbox {
    entries: Vec<Entry>,
    /// One for each entry.
    pub tools: Vec<Tool>,
    pub tokens: u64,
    pub digest: String,
}

struct Entry {
    offer: Offer,
    /// That of an MCP tool, which the scheduler does not know.
    effect: Option<Effect>,
}

/// A tool as `mcp_tools` lists it.
#[derive(Deserialize)]
struct Remote {
    name: String,
    description: Option<String>,
    parameters: Value,
    effect: Effect,
}

impl Toolbox {
    pub async fn open(context: &Context, brief: &Brief) -> Result<Self, Failure> {
        let mut toolbox = Self::default();
        brief.offers.iter().for_each(|offer| toolbox.add(offer.clone(), None));
        let servers = brief.servers();
        let list = |(at, server): (usize, &&str)| {
            let args = Value::object([("server", (*server).into())]);
            context.request(
                format!("tools[{at}]"),
                ChildRequest::Own { op: "mcp_tools".into(), args, yields: false },
                None,
            )
        };
        let mut listed = Vec::new();
        for (server, listing) in servers.iter().zip(servers.iter().enumerate().map(list).collect::<Vec<_>>()) {
            let unusable = |why| Error::new(Code::ResponseUnusable, format!("the tools of `{server}`: {why}"));
            for tool in to_serde::<Vec<Remote>>(&listing.await?).map_err(unusable)? {
                let name = format!("{server}.{}", tool.name);
                listed.push((name.clone(), tool.parameters.clone()));
                if brief.lists(&name) && !brief.denies(&name) {
                    let (description, keeps_place) =
                        (tool.description.unwrap_or_else(String::new), tool.effect != Effect::Read);
                    let (name, kind, parameters) = (name.as_str().into(), "mcp".into(), tool.parameters);
                    let offer = Offer { name, description, parameters, kind, is_built_in: false, keeps_place };
                    toolbox.add(offer, Some(tool.effect));
                }
            }
        }
        brief.check_rules(&listed).map_err(|(why, hint)| Error::new(Code::InvalidArguments, why).maybe_hint(hint))?;
        let names: Vec<String> = listed.into_iter().map(|(name, _)| name).collect();
        match brief.unmatched(&names) {
            Some(pattern) => Err(Error::new(Code::InvalidArguments, format!("its server has no tool `{pattern}`"))
                .maybe_hint(suggest::hint(pattern, names.iter().map(String::as_str)))
                .into()),
            None => Ok(toolbox),
        }
    }

    /// Adds a tool that an argument brings with it, and returns whether a policy let it.
    pub fn imply(&mut self, signature: &Signature, brief: &Brief) -> bool {
        let is_allowed = !brief.denies(&signature.name);
        if is_allowed {
            self.add(signature.offer(None), None);
        }
        is_allowed
    }

    /// The first tool of a name wins, so a user's shadows a built-in one.
    fn add(&mut self, offer: Offer, effect: Option<Effect>) {
        if self.entries.iter().any(|entry| entry.offer.name == offer.name) {
            return;
        }
        let parameters = serde_json::to_value(&offer.parameters).expect("a value has a JSON form");
        let tool = Tool { name: self.alias(&offer.name), description: offer.description.clone(), parameters };
        self.tokens += estimate_tools([&tool]);
        self.digest = digest([&self.digest, &tool.name, &tool.description, &tool.parameters.to_string()]);
        self.tools.push(tool);
        self.entries.push(Entry { offer, effect });
    }

    /// `server__tool` where that is plain and can stand for nothing else, and otherwise a name that ends in a digest.
    fn alias(&self, name: &str) -> String {
        let is_plain = |c: char| c.is_ascii_alphanumeric() || matches!(c, '_' | '-');
        let joined = name.replacen('.', "__", 1);
        let starts_well = joined.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_');
        let is_clear = joined == name || !(name.contains("__") || self.tools.iter().any(|tool| tool.name == joined));
        if starts_well && is_clear && joined.len() <= LONGEST_NAME && joined.chars().all(is_plain) {
            return joined;
        }
        let plain =
            (!starts_well).then_some('_').into_iter().chain(joined.chars().map(|c| if is_plain(c) { c } else { '_' }));
        format!("{}_{:.8}", plain.take(LONGEST_NAME - 9).collect::<String>(), digest([name]))
    }

    /// The request for a call, or what to tell the model.
    pub fn request(&self, call: &ToolCall) -> Result<(ChildRequest, &Offer), String> {
        let Some(at) = self.tools.iter().position(|tool| tool.name == call.name) else {
            let hint = suggest::hint(&call.name, self.tools.iter().map(|tool| tool.name.as_str()));
            let hint = hint.map_or(String::new(), |hint| format!(": {hint}"));
            return Err(format!("you have no tool `{}`{hint}", shorten(&call.name, 100)));
        };
        let (Entry { offer, effect }, args) = (&self.entries[at], call.parsed()?);
        // The gate validates the others. A schema that cannot be compiled is left to its server.
        if let Some(Ok(schema)) = effect.map(|_| Schema::foreign(offer.parameters.clone())) {
            let misfit = |problems: Vec<Problem>| format!("the arguments do not fit: {}", Problem::summary(&problems));
            Type::Schema(Arc::new(schema)).conform(&args).map_err(misfit)?;
        }
        Ok((ChildRequest::Tool { tool: offer.name.clone(), args, effect: *effect }, offer))
    }
}
