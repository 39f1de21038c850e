//! Reads the standard `OTEL_*` variables. No warning quotes an endpoint or a header, since either may hold a credential.

use std::collections::BTreeMap;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use reqwest::{Certificate, Url};
use sprag_core::Error;

use super::ids::Sampler;
use super::warning;

const TIMEOUT: Duration = Duration::from_secs(10);
const CONTENT: &str = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT";
/// Variables that hold one of these are for other signals or other programs.
const FOREIGN: [&str; 9] = ["METRIC", "_LOG", "_BLRP_", "PYTHON", "JAVA", "NODE", "DOTNET", "_PHP_", "_GO_"];

pub(super) struct Settings {
    pub collector: Collector,
    pub resource: Vec<(String, String)>,
    pub sampler: Sampler,
    pub has_content: bool,
}

pub(super) struct Collector {
    pub url: Url,
    pub headers: HeaderMap,
    pub timeout: Option<Duration>,
    /// Those to trust in place of the system's.
    pub roots: Option<Vec<Certificate>>,
}

/// The variables that have not been read yet. One that is empty is not set.
struct Variables {
    unread: BTreeMap<String, String>,
    warn: fn(&Error),
}

impl Settings {
    /// `None` if nothing is to be exported.
    pub fn from_environment(warn: fn(&Error)) -> Option<Self> {
        let ours = std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"OTEL_"));
        let texts =
            ours.map(|(name, value)| (name.to_string_lossy().into(), value.to_string_lossy().trim().to_owned()));
        let mut variables = Variables { unread: texts.filter(|(_, value)| !value.is_empty()).collect(), warn };
        variables.settings().unwrap_or_else(|why| {
            warn(&warning(format!("no traces are exported: {why}")));
            None
        })
    }
}

impl Variables {
    fn word(&mut self, name: &str) -> Option<String> {
        self.unread.remove(name).map(|word| word.to_ascii_lowercase())
    }

    /// The name and value of an option of the exporter. That for traces comes before that for all signals.
    fn option(&mut self, option: &str) -> Option<(String, String)> {
        let mut take = |signal| self.unread.remove_entry(&format!("OTEL_EXPORTER_OTLP_{signal}{option}"));
        take("TRACES_").or(take(""))
    }

    fn ignore(&self, name: &str, why: &str) {
        (self.warn)(&warning(format!("{name} is ignored: {why}")));
    }

    fn settings(&mut self) -> Result<Option<Settings>, String> {
        let (disabled, exporters) = (self.word("OTEL_SDK_DISABLED"), self.word("OTEL_TRACES_EXPORTER"));
        if disabled.as_deref() == Some("true") || exporters.as_deref() == Some("none") {
            return Ok(None);
        }
        let Some(endpoint) = self.option("ENDPOINT") else {
            return exporters.map_or(Ok(None), |_| Err("OTEL_EXPORTER_OTLP_ENDPOINT is not set".into()));
        };
        if disabled.is_some_and(|word| word != "false") {
            self.ignore("OTEL_SDK_DISABLED", "it is `true` or `false`");
        }
        match exporters.as_deref() {
            None | Some("otlp") => {}
            Some(list) if list.split(',').any(|name| name.trim() == "otlp") => {
                self.ignore("all but `otlp` in OTEL_TRACES_EXPORTER", "sprag has no other exporter");
            }
            Some(list) => return Err(format!("OTEL_TRACES_EXPORTER is `{list}`, and sprag has only `otlp`")),
        }
        let collector = self.collector(endpoint)?;
        let (resource, sampler, has_content) = (self.resource(), self.sampler(), self.has_content());
        self.unread.retain(|name, value| !(name.ends_with("_COMPRESSION") && value == "none"));
        for name in self.unread.keys().filter(|name| !FOREIGN.iter().any(|word| name.contains(word))) {
            self.ignore(name, "sprag does not have that setting");
        }
        Ok(Some(Settings { collector, resource, sampler, has_content }))
    }

    fn collector(&mut self, (name, endpoint): (String, String)) -> Result<Collector, String> {
        if let Some((name, other)) = self.option("PROTOCOL").filter(|(_, it)| !it.eq_ignore_ascii_case("http/protobuf"))
        {
            return Err(format!("{name} is `{other}`, and sprag speaks only `http/protobuf`, usually on port 4318"));
        }
        let url = Url::parse(&endpoint).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let mut url = url.ok_or_else(|| format!("{name} is no URL that starts with http:// or https://"))?;
        if !name.contains("TRACES") {
            url.set_path(&format!("{}/v1/traces", url.path().trim_end_matches('/')));
        }
        let headers = match self.option("HEADERS") {
            Some((name, list)) => headers(&list).ok_or(format!("{name} is no list of headers such as `a=1,b=2`"))?,
            None => HeaderMap::new(),
        };
        let timeout = match self.option("TIMEOUT").map(|(name, millis)| (name, millis.parse::<u32>())) {
            None => Some(TIMEOUT),
            Some((_, Ok(0))) => None,
            Some((_, Ok(millis))) => Some(Duration::from_millis(millis.into())),
            Some((name, Err(_))) => {
                self.ignore(&name, "it is a whole number of milliseconds");
                Some(TIMEOUT)
            }
        };
        let roots = self.option("CERTIFICATE").map(|(name, path)| {
            let pem = std::fs::read(&path).map_err(|why| format!("{name}: cannot read {path}: {why}"))?;
            let found = Certificate::from_pem_bundle(&pem).ok().filter(|found| !found.is_empty());
            found.ok_or(format!("{name}: {path} holds no certificate in PEM"))
        });
        Ok(Collector { url, headers, timeout, roots: roots.transpose()? })
    }

    fn resource(&mut self) -> Vec<(String, String)> {
        let mut resource = BTreeMap::from([("service.name".to_owned(), "sprag".to_owned())]);
        match self.unread.remove("OTEL_RESOURCE_ATTRIBUTES").as_deref().map(pairs) {
            Some(Some(pairs)) => resource.extend(pairs),
            Some(None) => self.ignore("OTEL_RESOURCE_ATTRIBUTES", "it is a list such as `a=1,b=2`"),
            None => {}
        }
        resource.extend(self.unread.remove("OTEL_SERVICE_NAME").map(|name| ("service.name".to_owned(), name)));
        resource.into_iter().collect()
    }

    fn sampler(&mut self) -> Sampler {
        let usual = Sampler { ratio: 1.0, follows_parent: true };
        let Some(name) = self.word("OTEL_TRACES_SAMPLER") else { return usual };
        let ratio = match name.strip_prefix("parentbased_").unwrap_or(&name) {
            "always_on" => 1.0,
            "always_off" => 0.0,
            "traceidratio" => match self.word("OTEL_TRACES_SAMPLER_ARG").map_or(Ok(1.0), |ratio| ratio.parse()) {
                Ok(ratio) if (0.0..=1.0).contains(&ratio) => ratio,
                _ => {
                    self.ignore("OTEL_TRACES_SAMPLER_ARG", "it is a number from 0 to 1");
                    1.0
                }
            },
            _ => {
                self.ignore("OTEL_TRACES_SAMPLER", &format!("sprag has no sampler `{name}`"));
                return usual;
            }
        };
        Sampler { ratio, follows_parent: name.starts_with("parentbased_") }
    }

    fn has_content(&mut self) -> bool {
        match self.word(CONTENT).as_deref() {
            Some("true" | "span_only" | "span_and_event") => true,
            None | Some("false" | "no_content") => false,
            Some(_) => {
                self.ignore(CONTENT, "it is `true` or `false`");
                false
            }
        }
    }
}

/// Reads `a=1,b=2`, with percent-encoded values.
fn pairs(list: &str) -> Option<Vec<(String, String)>> {
    let pair = |pair: &str| {
        let (key, value) = pair.split_once('=').filter(|(key, _)| !key.trim().is_empty())?;
        Some((key.trim().to_owned(), percent_decode_str(value.trim()).decode_utf8().ok()?.into_owned()))
    };
    list.split(',').filter(|pair| !pair.trim().is_empty()).map(pair).collect()
}

fn headers(list: &str) -> Option<HeaderMap> {
    let header = |(name, value): (String, String)| {
        let mut value = HeaderValue::try_from(value).ok()?;
        value.set_sensitive(true);
        Some((HeaderName::try_from(name).ok()?, value))
    };
    pairs(list)?.into_iter().map(header).collect()
}
