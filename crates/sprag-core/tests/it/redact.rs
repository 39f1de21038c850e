//! Secrets and what looks like them.

use sprag_core::Value;
use sprag_core::redact::{Secrets, redact};
use sprag_core::value::from_json;

use crate::flow::table;

#[test]
fn a_secret_is_scrubbed_in_each_spelling() {
    let secrets = Secrets::new([("KEY".to_owned(), "p w/\"d".to_owned())]);
    let value = Value::object([("p w/\"d", "p%20w%2F%22d p+w%2F%22d p w/\\\"d".into())]);
    assert_eq!(secrets.scrub(value).to_string(), r#"{"[secret KEY]":"[secret KEY] [secret KEY] [secret KEY]"}"#);
}

#[test]
fn what_looks_like_a_credential_is_hidden_and_other_text_stays() {
    let cases = r#"
        {"api_key":"x","max_tokens":5} ==> {"api_key":"[redacted]","max_tokens":5}
        "curl -H 'Authorization: Bearer abcdef0123456789'" ==> "curl -H 'Authorization: Bearer [redacted]'"
        "ls a://b:c;reboot;@d" ==> "ls a://b:c;reboot;@d"
        "-----BEGIN PRIVATE KEY-----\nMC4CAQAwBQYDK2VwBCIEIH\nZw==\n-----END PRIVATE KEY----- ok" ==> "[redacted] ok"
        "-----BEGIN PRIVATE KEY-----\nrm x; sync" ==> "[redacted]\nrm x; sync"
        "postgres://me:hunter2@db/x" ==> "postgres://me:[redacted]@db/x"
        "key sk-abcdefghijklmnop1234 ends" ==> "key [redacted] ends"
        "the task-force passed the secret test" ==> "the task-force passed the secret test"
        {"Authorization":["Basic abc"]} ==> {"Authorization":["[redacted]"]}
        ["login","--password","hunter2","--token","--verbose","x"] ==> ["login","--password","[redacted]","--token","--verbose","x"]
        "login --password 'p@ss!word99' --token --verbose" ==> "login --password '[redacted]' --token --verbose"
        "DB_PASSWORD=p@ss!word99;rm x" ==> "DB_PASSWORD=[redacted];rm x"
        "PASSWORD=$(cat file)" ==> "PASSWORD=$(cat file)"
        {"token":"[secret KEY]"} ==> {"token":"[secret KEY]"}
    "#;
    table(cases, |json| redact(&from_json(json).unwrap()).to_string(), str::eq);
}
