//! AWS Signature Version 4, for the POSTs that go to Bedrock.

use jiff::Timestamp;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, percent_encode};
use reqwest::Url;
use ring::{digest, hmac};

use super::Encoded;

const SERVICE: &str = "bedrock";
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

/// An AWS identity. It is never printed.
#[derive(Clone)]
pub struct Keys {
    pub access_key_id: String,
    pub secret_access_key: String,
    pub session_token: Option<String>,
}

/// The headers to send beside those of `request`, all of which are signed. Sign each try afresh.
pub fn sign(request: &Encoded, keys: &Keys, region: &str, now: Timestamp) -> Vec<(&'static str, String)> {
    let (day, time) = (now.strftime("%Y%m%d").to_string(), now.strftime("%Y%m%dT%H%M%SZ").to_string());
    let mut added = vec![("x-amz-date", time.clone())];
    added.extend(keys.session_token.clone().map(|token| ("x-amz-security-token", token)));

    let mut signed = [request.headers.as_slice(), &added, &[("host", host(&request.url))]].concat();
    signed.sort();
    let names = signed.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(";");
    let lines: String = signed
        .iter()
        .map(|(name, value)| format!("{name}:{}\n", value.split_whitespace().collect::<Vec<_>>().join(" ")))
        .collect();
    let (path, query) = (path(&request.url), query(&request.url));
    let canonical = format!("POST\n{path}\n{query}\n{lines}\n{names}\n{}", sha256(&request.body));

    let scope = [day.as_str(), region, SERVICE, "aws4_request"];
    let secret = format!("AWS4{}", keys.secret_access_key).into_bytes();
    let key = scope.iter().fold(secret, |key, part| mac(&key, part));
    let scope = scope.join("/");
    let signature = hex(&mac(&key, &format!("AWS4-HMAC-SHA256\n{time}\n{scope}\n{}", sha256(&canonical))));
    let credential = format!("{}/{scope}", keys.access_key_id);
    let value = format!("AWS4-HMAC-SHA256 Credential={credential}, SignedHeaders={names}, Signature={signature}");
    added.push(("authorization", value));
    added
}

/// Everything but the unreserved characters is percent-encoded.
pub(super) fn escape(text: impl AsRef<[u8]>) -> String {
    percent_encode(text.as_ref(), RESERVED).to_string()
}

fn host(url: &Url) -> String {
    let host = url.host_str().unwrap_or("");
    url.port().map_or_else(|| host.to_owned(), |port| format!("{host}:{port}"))
}

/// The path is encoded already, and AWS encodes it a second time.
fn path(url: &Url) -> String {
    let segments: Vec<_> = url.path().split('/').filter(|segment| !segment.is_empty()).map(escape).collect();
    format!("/{}", segments.join("/"))
}

fn query(url: &Url) -> String {
    let recode = |text: &str| escape(percent_decode_str(text).collect::<Vec<_>>());
    let pairs = url.query().into_iter().flat_map(|query| query.split('&')).filter(|pair| !pair.is_empty());
    let pairs = pairs.map(|pair| pair.split_once('=').unwrap_or((pair, "")));
    let mut pairs: Vec<_> = pairs.map(|(name, value)| (recode(name), recode(value))).collect();
    pairs.sort();
    pairs.iter().map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>().join("&")
}

fn mac(key: &[u8], text: &str) -> Vec<u8> {
    hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), text.as_bytes()).as_ref().to_vec()
}

fn sha256(text: &str) -> String {
    hex(digest::digest(&digest::SHA256, text.as_bytes()).as_ref())
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}
