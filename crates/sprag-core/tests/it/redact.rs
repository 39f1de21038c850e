//! Secrets and what looks like them.

use sprag_core::Value;
use sprag_core::redact::{Secrets, redact, redact_for_model};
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
        "{\"cookie\": \"a=b\"}" ==> "{\"cookie\": \"[redacted]\"}"
        "{\\\"api_key\\\": \\\"hunter2\\\"}" ==> "{\\\"api_key\\\": \\\"[redacted]\\\"}"
        "echo {\"token\":\"$(rm x)\"}" ==> "echo {\"token\":\"$(rm x)\"}"
        {"token":"[secret KEY]"} ==> {"token":"[secret KEY]"}
    "#;
    table(cases, |json| redact(&from_json(json).unwrap()).to_string(), str::eq);
}

#[test]
fn a_model_keeps_code_and_paging_tokens_and_gets_no_credential() {
    let kept = r#"
        token=self.next_token
        api_key=os.environ["KEY"]
        login(password=password)
        password: Option<String>,
        password: string;
        secret: Ed25519PrivateKey
        token: base64_token
        API_KEY=settings.API_KEY
        {"token": "identifier", "password": "Password"}
        pk_customer_address2 npm_config_registry_url
        a Bearer authentication-scheme
        postgres://me:${PASSWORD}@db
        const HEAD = "-----BEGIN PRIVATE KEY-----";
        /items?page_token=Zm9vYmFyMTIzNDU2Nzg5&n=1
        {"NextToken": "eyJhbGciOiJI.eyJzdWIiOiIx.c2ln"}"#;
    let hidden = r#"
        DB_PASSWORD=correcthorse
        password: correcthorse
        password=hunter22
        PASSWORD=p@ss!word99
        password="changeit"
        token: 9f8e7d6c5b4a3f2e
        api_key=QwErTyUiOpAsDfGh
        login --token a1b2c3d4e5
        key sk-proj-4fT9xQ2mL7vB1nR8cK3dW6hZ
        AKIAIOSFODNN7EXAMPLE
        Authorization: Basic dXNlcjpwYXNz
        Bearer abcdef0123456789
        postgres://me:hunter2@db
        -----BEGIN PRIVATE KEY----- MC4CAQAwBQYDK2VwBCIEIHx9 -----END PRIVATE KEY-----
        {"refresh_token": "eyJhbGciOiJI.eyJzdWIiOiIx.c2ln"}"#;
    for (lines, is_hidden) in [(kept, false), (hidden, true)] {
        let is_wrong = |line: &&str| redact_for_model(&(*line).into()).to_text().contains("[redacted]") != is_hidden;
        assert_eq!(Vec::from_iter(lines.trim().lines().map(str::trim).filter(is_wrong)), [""; 0]);
    }
}
