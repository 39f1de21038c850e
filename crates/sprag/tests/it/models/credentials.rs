//! OAuth tokens and AWS signatures.

use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::json;

use super::providers::streamed;
use super::{ask, assert_has};
use crate::mock_model::{MockModel, Reply};
use crate::project::Project;

const SECRET: &str = "s3cret&4a1b9";
const THREE_CALLS: &str = "steps: [{id: all, for_each: {in: [1, 2, 3], concurrency: WIDTH, steps: [{id: a, llm: {model: main, prompt: Hi}}]}}]";

/// Issues `token-0`, `token-1` and so on.
fn issuer(expires_in: u32) -> MockModel {
    let issued = AtomicUsize::new(0);
    MockModel::answering(move |_| {
        let token = format!("token-{}", issued.fetch_add(1, Ordering::Relaxed));
        Reply::json(200, json!({"access_token": token, "token_type": "Bearer", "expires_in": expires_in}))
    })
}

fn project(model: &MockModel, issuer: &MockModel, more: &str) -> Project {
    let mut project = Project::new();
    project.set_env("SECRET", SECRET);
    let oauth = format!("{{token_url: '{}/token', client_id: me, client_secret: '${{SECRET}}', {more}}}", issuer.url());
    let entry = format!("{{api: openai, model: m, base_url: '{}', retry: 1, oauth: {oauth}}}", model.url());
    project.write("sprag.yaml", &format!("models: {{main: {entry}}}"));
    project
}

fn tokens(model: &MockModel) -> Vec<String> {
    model.requests().iter().map(|request| request.headers["authorization"].replace("Bearer token-", "")).collect()
}

#[test]
fn calls_share_a_token_until_it_expires() {
    for (expires_in, width, used) in [(300, "3", ["0", "0", "0"]), (0, "1", ["0", "1", "2"])] {
        let (model, issuer) = (MockModel::answering(|_| Reply::text("Hi")), issuer(expires_in));
        let project = project(&model, &issuer, "scope: a b");
        project.outputs(&THREE_CALLS.replace("WIDTH", width), &[]);
        assert_eq!(tokens(&model), used);
        let form = "grant_type=client_credentials&client_id=me&client_secret=s3cret%264a1b9&scope=a%20b";
        assert_eq!((&issuer.requests()[0].body, issuer.requests()[0].path.as_str()), (&json!(form), "/v1/token"));
        assert!(!project.store_holds(SECRET) && !project.store_holds("token-0"));
    }
}

#[test]
fn a_token_that_is_turned_down_is_renewed_once() {
    let refusal = |token: &str| Reply::error(401, "expired", &format!("{token} has expired"));
    for (second, status) in [(Reply::text("Hi"), "completed"), (refusal("token-1"), "failed")] {
        let (model, issuer) = (MockModel::playing([refusal("token-0"), second]), issuer(300));
        let project = project(&model, &issuer, "client_auth: basic");
        assert_eq!(project.run(&ask(""), &[])["status"], status);
        assert_eq!(tokens(&model), ["0", "1"]);
        let request = &issuer.requests()[0];
        assert_eq!(request.body, "grant_type=client_credentials");
        assert_eq!(request.headers["authorization"], "Basic bWU6czNjcmV0JTI2NGExYjk=");
        assert!(!project.store_holds("token-0") && !project.store_holds("token-1"));
    }
}

#[test]
fn a_refused_client_asks_no_model() {
    let body = json!({"error": "invalid_client", "error_description": format!("not {SECRET}")});
    let (model, issuer) = (MockModel::playing([]), MockModel::playing([Reply::json(401, body)]));
    let project = project(&model, &issuer, "");
    assert_has(&project.error(&ask(""), &[])["message"], "status 401: invalid_client");
    assert!(model.requests().is_empty() && !project.store_holds(SECRET));
}

#[test]
fn bedrock_is_signed_with_keys_from_the_environment_or_a_profile() {
    let environment = [
        ("AWS_ACCESS_KEY_ID", "id-of-env"),
        ("AWS_SECRET_ACCESS_KEY", SECRET),
        ("AWS_SESSION_TOKEN", "session"),
        ("AWS_REGION", "us-east-1"),
    ];
    for (variables, id, region) in
        [(environment.as_slice(), "id-of-env", "us-east-1"), (&[("AWS_PROFILE", "work")], "id-of-work", "eu-north-1")]
    {
        let (mock, mut project) = (MockModel::playing([streamed("bedrock", "answer", 0)]), Project::new());
        variables.iter().for_each(|(name, value)| project.set_env(name, value));
        let keys = |name| format!("[{name}]\naws_access_key_id = id-of-{name}\naws_secret_access_key = {SECRET}\n");
        project.write(".aws/credentials", &(keys("default") + &keys("work")));
        project.write(".aws/config", "[profile work]\nregion = eu-north-1\ns3 =\n  region = other\n");
        let models = format!("models: {{main: {{api: bedrock, model: m, base_url: '{}'}}}}", mock.origin());
        project.outputs(&(ask("") + &models), &[]);
        let headers = &mock.requests()[0].headers;
        let scope = format!("AWS4-HMAC-SHA256 Credential={id}/{}/{region}/bedrock/", &headers["x-amz-date"][..8]);
        assert!(headers["authorization"].starts_with(&scope), "{headers:?}");
        assert_eq!(headers.contains_key("x-amz-security-token"), id == "id-of-env");
        assert!(!project.store_holds(SECRET));
    }
}

#[test]
fn without_written_keys_bedrock_is_refused() {
    let (mock, project) = (MockModel::playing([]), Project::new());
    let entry = format!("{{api: bedrock, model: m, region: us-east-1, base_url: '{}'}}", mock.origin());
    project.write("flow.yaml", &format!("{}models: {{main: {entry}}}", ask("")));
    assert!(project.refused(&["run", "flow.yaml"]).contains("no AWS credentials"));
    project.write(".aws/config", "[default]\ncredential_process = touch ran\n");
    assert!(project.refused(&["run", "flow.yaml"]).contains("`credential_process`"));
    assert!(mock.requests().is_empty() && !project.exists("ran"));
}
