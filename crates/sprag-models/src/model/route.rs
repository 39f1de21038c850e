//! The models that a name can reach through `balance` and `fallback`, in the order in which they are tried.

use std::collections::BTreeMap;

use fastrand::Rng;
use sprag_core::resources::Resources;
use sprag_core::value::shorten;
use sprag_core::{Code, Error, Value, suggest};

use super::entry::Entry;
use super::provider::PROVIDERS;
use super::section::SECTION;

pub const MAX_WEIGHT: u64 = 1_000_000;
/// How many models and pools one name may reach.
const MAX_NAMES: usize = 64;

pub struct Route {
    /// At least one, and each only once.
    pub entries: Vec<Entry>,
}

impl Route {
    /// `draw` orders the models of each pool by their weights. Without it they are in the order written.
    pub fn find(name: &str, resources: &Resources, draw: Option<Rng>) -> Result<Self, Error> {
        let mut walk = Walk::new(resources, draw);
        walk.swaps = resources.swaps.iter().map(|(name, other)| (name.as_str(), other.as_str())).collect();
        walk.visit(name)?;
        let entries: Vec<Entry> = walk.entries.into_iter().collect::<Result<_, _>>()?;
        if entries.is_empty() {
            return Err(refuse(format!("`{name}` leads to no model")));
        }
        Ok(Self { entries })
    }

    /// Whether every name that `name` reaches stands for something, and none leads back to itself.
    pub(super) fn check(name: &str, resources: &Resources) -> Result<(), Error> {
        Walk::new(resources, None).visit(name)
    }

    /// Whether `name` is `wanted`, or leads to it with or without the run's swaps.
    pub(super) fn passes(name: &str, wanted: &str, resources: &Resources) -> bool {
        let meets = |from: &str| {
            let mut walk = Walk::new(resources, None);
            walk.visit(from).is_ok() && walk.seen.contains(&wanted)
        };
        name == wanted || meets(name) || resources.swaps.values().any(|other| other != wanted && meets(other))
    }
}

struct Walk<'a> {
    resources: &'a Resources,
    draw: Option<Rng>,
    /// Those that are not in use on the way to the current name.
    swaps: BTreeMap<&'a str, &'a str>,
    /// The names that lead to the current one, and all that have been met.
    path: Vec<&'a str>,
    seen: Vec<&'a str>,
    entries: Vec<Result<Entry, Error>>,
}

impl<'a> Walk<'a> {
    fn new(resources: &'a Resources, draw: Option<Rng>) -> Self {
        Self { resources, draw, swaps: BTreeMap::new(), path: Vec::new(), seen: Vec::new(), entries: Vec::new() }
    }

    /// Inside its own stand-in a name means itself, so a model can be swapped for a pool that holds it.
    fn visit(&mut self, name: &'a str) -> Result<(), Error> {
        let Some(other) = self.swaps.remove(name) else { return self.enter(name) };
        // A swap may close a circle that the section does not have.
        let path = std::mem::take(&mut self.path);
        let entered = self.enter(other);
        self.path = path;
        self.swaps.insert(name, other);
        entered.map_err(|error| Error { message: format!("{}, in place of `{name}`", error.message), ..error })
    }

    /// An entry of the section comes before a provider's model of the same name.
    fn enter(&mut self, name: &'a str) -> Result<(), Error> {
        if let Some(first) = self.path.iter().position(|earlier| *earlier == name) {
            let message =
                format!("the model `{name}` leads back to itself: {} → {name}", self.path[first..].join(" → "));
            return Err(refuse(message).hint("to try each of several models in turn, put them in one `balance`"));
        }
        if self.seen.contains(&name) {
            return Ok(());
        }
        if self.seen.len() == MAX_NAMES {
            return Err(refuse(format!("a name may lead to {MAX_NAMES} models at most")));
        }
        self.seen.push(name);
        let Some(written) = self.resources.get(SECTION.name, name) else {
            self.entries.push(Entry::prefixed(name).ok_or_else(|| unknown(name, self.resources))?);
            return Ok(());
        };
        let members = written.get("balance").map(|members| self.ordered(members));
        self.entries.extend(members.is_none().then(|| Entry::written(name, written)));
        let fallback = written.get("fallback").and_then(Value::as_list).into_iter().flatten().filter_map(Value::as_str);
        self.path.push(name);
        members.into_iter().flatten().chain(fallback).try_for_each(|next| self.visit(next))?;
        self.path.pop();
        Ok(())
    }

    /// Each model waits a random time, shorter the more it weighs. It comes first as often as its share of the weights.
    fn ordered(&mut self, members: &'a Value) -> Vec<&'a str> {
        let mut wait = |weight: &Value| {
            self.draw.as_mut().map_or(0.0, |draw| -(1.0 - draw.f64()).ln() / weight.as_f64().unwrap_or(1.0))
        };
        let members = members.as_object().into_iter().flat_map(|members| members.iter());
        let mut waits: Vec<_> = members.map(|(name, weight)| (wait(weight), &**name)).collect();
        waits.sort_by(|one, other| one.0.total_cmp(&other.0));
        waits.into_iter().map(|(_, name)| name).collect()
    }
}

fn refuse(message: String) -> Error {
    Error::new(Code::InvalidArguments, message)
}

fn unknown(name: &str, resources: &Resources) -> Error {
    let providers = || PROVIDERS.iter().map(|provider| provider.name);
    let meant = name.split_once('/').filter(|(_, model)| !model.trim().is_empty()).and_then(|(provider, model)| {
        Some(format!("did you mean `{}/{}`?", suggest::closest(provider, providers())?, shorten(model, 80)))
    });
    let hint = meant.or_else(|| suggest::hint(name, resources.names(SECTION.name))).unwrap_or_else(|| {
        format!("name an entry of `models`, or write `PROVIDER/MODEL` with one of {}", suggest::list(providers()))
    });
    refuse(format!("unknown model `{}`", shorten(name, 80))).hint(hint)
}

#[cfg(test)]
mod tests {
    use sprag_core::value::from_json;

    use super::*;

    fn order(name: &str, draw: Option<Rng>) -> String {
        swapped(name, draw, &[])
    }

    fn swapped(name: &str, draw: Option<Rng>, swaps: &[(&str, &str)]) -> String {
        let models = r#"{
            "a": {"api": "openai", "fallback": ["c", "b"]}, "b": {"api": "openai", "fallback": ["c"]},
            "c": {"api": "openai"}, "d": {"api": "openai"}, "e": {"api": "openai"},
            "all": {"balance": {"a": 1, "d": 1}, "fallback": ["vllm/z"]}, "pool": {"balance": {"c": 6, "d": 3, "e": 1}}
        }"#;
        let mut resources = Resources::default();
        resources.swaps = swaps.iter().map(|(name, other)| (name.to_string(), other.to_string())).collect();
        for (name, entry) in from_json(models).unwrap().as_object().unwrap().iter() {
            resources.insert("models", name, entry.clone());
        }
        let route = Route::find(name, &resources, draw).unwrap();
        route.entries.into_iter().map(|entry| entry.name).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn a_model_comes_before_its_fallbacks_and_only_once() {
        assert_eq!(order("all", None), "a c b d vllm/z");
    }

    #[test]
    fn a_swap_holds_wherever_the_name_stands_and_makes_no_circle() {
        assert_eq!(swapped("all", None, &[("c", "e")]), "a e b d vllm/z");
        assert_eq!(swapped("c", None, &[("c", "pool")]), "c d e");
        assert_eq!(swapped("b", None, &[("c", "b")]), "b");
        assert_eq!(swapped("pool", None, &[("c", "d"), ("d", "c")]), "d c e");
    }

    #[test]
    fn a_pool_leads_with_each_model_as_often_as_it_weighs() {
        let firsts: String = (0..3000).map(|seed| order("pool", Some(Rng::with_seed(seed))).remove(0)).collect();
        for (name, share) in [('c', 1800), ('d', 900), ('e', 300)] {
            assert!(firsts.matches(name).count().abs_diff(share) < 90, "{name}");
        }
    }
}
