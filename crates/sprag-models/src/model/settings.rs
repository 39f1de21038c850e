//! Turns the settings of an entry into a model. The check and each use share this.

use std::time::Duration;

use reqwest::Url;
use reqwest::header::HeaderName;
use sprag_core::fields::Problem;
use sprag_core::{Code, Error, Value, parse_duration};

use super::provider::Provider;
use super::reader::{Lookup, Reader};
use super::{Deadlines, Model, SchemaMode};
use crate::auth::{Auth, Aws, ClientAuth, OAuth};
use crate::local;
use crate::meter::Price;
use crate::rate::{Allowance, Rate};
use crate::retry::Retry;
use crate::wire::texts::TextSettings;
use crate::wire::{self, Dialect, LimitField, Target};

const ATTEMPTS: u32 = 3;
const DELAY: Duration = Duration::from_secs(1);
const MAX_DELAY: Duration = Duration::from_secs(30);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);
/// Long enough for a model that reasons in silence, or a local server with a queue.
const IDLE_TIMEOUT: Duration = Duration::from_secs(300);
const TIMEOUT: Duration = Duration::from_secs(3600);
const BATCH_WINDOW: Duration = Duration::from_millis(500);
const LONGEST_TIMEOUT: Duration = Duration::from_secs(7 * 86_400);
/// What the providers that count writes to their cache charge for them, as a multiple of the input's price.
const CACHE_WRITE: f64 = 1.25;
const A_URL: &str = "a URL that starts with http:// or https://";
/// These say what the body is and where it goes, or are part of a signature.
const OWN_HEADERS: [&str; 6] =
    ["host", "content-type", "content-length", "transfer-encoding", "x-amz-date", "x-amz-security-token"];

/// What is wrong with the values that hold no variable.
pub fn problems(provider: &Provider, entry: &Value) -> Vec<Problem> {
    let mut reader = Reader::new(entry, None);
    model(&mut reader, "", provider);
    reader.problems
}

pub fn open(name: &str, provider: &Provider, entry: &Value, lookup: Lookup<'_>) -> Result<Model, Error> {
    (provider.api == local::API).then(local::check_built).transpose()?;
    let entry = provider.complete(entry, lookup);
    let mut reader = Reader::new(&entry, Some(lookup));
    let model = model(&mut reader, name, provider);
    if let Some(error) = reader.lack {
        return Err(error);
    }
    model.filter(|_| reader.problems.is_empty()).ok_or_else(|| {
        Error::new(Code::InvalidResource, Problem::summary(&reader.problems)).hint("correct the variable's value")
    })
}

/// Reads every setting before it gives up, so that all problems are found.
fn model(reader: &mut Reader<'_>, name: &str, provider: &Provider) -> Option<Model> {
    let model = reader.text(&["model"], "the name of a model");
    let base_url = reader.get(&["base_url"], A_URL, |value| url(&provider.base_url(value.as_str()?)));
    let is_local = provider.api == local::API;
    let base_url = if is_local { Url::parse("local:/").ok() } else { base_url };
    let (texts, revision) = (texts(reader), reader.text(&["revision"], "a branch, a tag or a commit"));
    let stream = reader.get(&["stream"], "`true` or `false`", Value::as_bool).unwrap_or(true);
    let modes = [("native", SchemaMode::Native), ("prompt", SchemaMode::Prompt)];
    let schema_mode = reader.choice(&["structured_output"], modes).unwrap_or(SchemaMode::Native);
    let dialect = Dialect {
        limit_field: reader.choice(&["max_tokens_field"], LimitField::ALL.map(|field| (field.name(), field))),
        api_version: reader.text(&["api_version"], "a string such as \"2024-10-21\""),
    };
    let options = reader.get(&["options"], "a map", super::options).into_iter().flatten().collect();
    let (headers, deadlines) = (headers(reader), deadlines(reader));
    let texts =
        reader.entry.get("timeout").map_or(texts.clone(), |_| TextSettings { timeout: deadlines.total, ..texts });
    let (retry, price, rate) = (retry(reader), price(reader), rate(reader));
    let batch_window = wait(reader, "batch_window").unwrap_or(BATCH_WINDOW);
    let (auth, regional_url) = credentials(reader, provider)?;

    let target = Target { base_url: base_url.or(regional_url)?, model: model?, stream };
    let written = reader.entry.get("base_url").map_or("Amazon Bedrock".into(), Value::to_text);
    let place = if is_local { "in the process".into() } else { format!("at {written}") };
    let mut hidden = std::mem::take(&mut reader.hidden);
    // A certificate's error names the host by itself.
    let host = target.base_url.host_str().filter(|host| !place.contains(host));
    hidden.extend(host.map(|host| (host.to_owned(), "[host]".to_owned())));
    let api_version = dialect.api_version.clone();
    let (name, adapter) = (name.to_owned(), wire::adapter(provider.api, dialect)?);
    Some(Model {
        name,
        adapter,
        target,
        auth,
        headers,
        options,
        schema_mode,
        retry,
        deadlines,
        price,
        rate,
        batch_window,
        texts,
        api_version,
        revision,
        place,
        hidden,
    })
}

/// The credentials, and for Bedrock the address of the region.
fn credentials(reader: &mut Reader<'_>, provider: &Provider) -> Option<(Auth, Option<Url>)> {
    let key = reader.secret(&["api_key"]).filter(|key| !key.is_empty()).map(Auth::Key);
    let own = oauth(reader).map(Box::new).map(Auth::Client).or(key);
    let (region, profile) = (reader.text(&["region"], "a region"), reader.text(&["profile"], "the name of a profile"));
    let has_url = reader.entry.get("base_url").is_some();
    if provider.api != "bedrock" || own.is_some() && has_url {
        return Some((own.unwrap_or(Auth::None), None));
    }
    let aws = Aws { profile, lookup: reader.lookup? };
    let region = reader.or_lack(aws.region(region))?;
    let domain = if region.starts_with("cn-") { "amazonaws.com.cn" } else { "amazonaws.com" };
    let regional_url = url(&format!("https://bedrock-runtime.{region}.{domain}"));
    if let Some(own) = own {
        return Some((own, regional_url));
    }
    let keys = reader.or_lack(aws.keys())?;
    let parts = [&keys.access_key_id, &keys.secret_access_key].into_iter().chain(&keys.session_token);
    reader.hidden.extend(parts.map(|part| (part.clone(), "[key]".to_owned())));
    Some((Auth::Aws { keys, region }, regional_url))
}

fn oauth(reader: &mut Reader<'_>) -> Option<OAuth> {
    let token_url = reader.get(&["oauth", "token_url"], A_URL, |value| url(value.as_str()?));
    let client_secret = reader.secret(&["oauth", "client_secret"]);
    let [client_id, scope, audience] =
        ["client_id", "scope", "audience"].map(|key| reader.text(&["oauth", key], "a string"));
    let ways = [("body", ClientAuth::Body), ("basic", ClientAuth::Basic)];
    let client_auth = reader.choice(&["oauth", "client_auth"], ways).unwrap_or(ClientAuth::Body);
    let written = reader.entry.get("oauth")?.get("token_url")?.to_text();
    let host = token_url.as_ref()?.host_str().filter(|host| !written.contains(host));
    reader.hidden.extend(host.map(|host| (host.to_owned(), "[host]".to_owned())));
    Some(OAuth {
        token_url: token_url?,
        client_id: client_id?,
        client_secret: client_secret?,
        scope,
        audience,
        client_auth,
    })
}

fn headers(reader: &mut Reader<'_>) -> Vec<(HeaderName, String)> {
    let names = reader.entry.get("headers").and_then(Value::as_object).into_iter().flat_map(|headers| headers.keys());
    let header = |name: &str| {
        let parsed = HeaderName::try_from(name).ok().filter(|name| !OWN_HEADERS.contains(&name.as_str()));
        if parsed.is_none() {
            let (path, message) = (vec!["headers".into(), name.into()], "is no header that an entry may set".into());
            reader.problems.push(Problem { path, message, hint: None });
        }
        parsed.zip(reader.secret(&["headers", name]))
    };
    names.filter_map(header).collect()
}

fn wait(reader: &mut Reader<'_>, key: &str) -> Option<Duration> {
    reader.get(&[key], "a duration above zero and up to 7d, such as 60s", |value| {
        duration(value).filter(|duration| !duration.is_zero() && *duration <= LONGEST_TIMEOUT)
    })
}

fn deadlines(reader: &mut Reader<'_>) -> Deadlines {
    let idle = wait(reader, "idle_timeout").unwrap_or(IDLE_TIMEOUT);
    let total = wait(reader, "timeout").unwrap_or(TIMEOUT.max(idle));
    Deadlines { connect: wait(reader, "connect_timeout").unwrap_or(CONNECT_TIMEOUT), idle, total }
}

fn texts(reader: &mut Reader<'_>) -> TextSettings {
    let [dimensions, batch_size] = ["dimensions", "batch_size"].map(|key| {
        reader.get(&[key], "a whole number from 1 to 100000", |value| {
            value.as_u64().filter(|it| (1..=100_000).contains(it))
        })
    });
    let [query_prefix, document_prefix] =
        ["query_prefix", "document_prefix"].map(|key| reader.text(&[key], "a string"));
    let truncate = reader.get(&["truncate"], "`true` or `false`", Value::as_bool).unwrap_or(false);
    let (batch_size, timeout) = (batch_size.map(|it| it as usize), IDLE_TIMEOUT);
    TextSettings { dimensions, batch_size, truncate, timeout, query_prefix, document_prefix }
}

fn retry(reader: &mut Reader<'_>) -> Retry {
    let is_map = reader.entry.get("retry").is_some_and(|retry| retry.as_object().is_some());
    let path: &[&str] = if is_map { &["retry", "attempts"] } else { &["retry"] };
    let attempts = reader.get(path, "a number of attempts from 1 to 1000", |value| {
        value.as_u64().filter(|attempts| (1..=1000).contains(attempts)).map(|attempts| attempts as u32)
    });
    let [delay, max_delay] =
        ["delay", "max_delay"].map(|key| reader.get(&["retry", key], "a duration such as 2s", duration));
    let delay = delay.unwrap_or(DELAY);
    Retry { attempts: attempts.unwrap_or(ATTEMPTS), delay, max_delay: max_delay.unwrap_or(MAX_DELAY.max(delay)) }
}

fn price(reader: &mut Reader<'_>) -> Option<Price> {
    let [input, output, cached, cache_write] = ["input", "output", "cached", "cache_write"].map(|key| {
        reader.get(&["price", key], "the price of a million tokens, from 0 to 1000000000", |value| {
            value.as_f64().filter(|price| (0.0..=1e9).contains(price))
        })
    });
    let (input, output) = input.zip(output)?;
    Some(Price {
        input,
        output,
        cached: cached.unwrap_or(input),
        cache_write: cache_write.unwrap_or(input * CACHE_WRITE),
    })
}

fn rate(reader: &mut Reader<'_>) -> Rate {
    let [requests, tokens] = ["requests", "tokens"].map(|key| {
        let wanted = "a count and a period of up to a day, such as 500/m or 20/10s";
        reader.get(&["rate", key], wanted, |value| Allowance::parse(value.as_str()?))
    });
    Rate { requests, tokens }
}

fn url(text: &str) -> Option<Url> {
    Url::parse(text).ok().filter(|url| matches!(url.scheme(), "http" | "https"))
}

fn duration(value: &Value) -> Option<Duration> {
    parse_duration(value.as_str()?).ok()
}
