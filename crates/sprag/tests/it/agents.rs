//! The agent loop, against a scripted model.

mod calls;
mod content;
mod context;
mod endings;
mod policy;
mod threads;
mod writes;

use serde_json::{Value, json};

use crate::mock_model::{MockModel, Reply};

/// `hang` makes the file `hanging`, and goes on when there is a file `go`.
const TOOLS: &str = r#"
inputs: {say: {type: string, default: Go}}
tools:
  pay:
    description: Pays an amount.
    args: {amount: integer}
    shell: {script: 'echo "$N" >> ledger; echo "paid $N"', env: {N: "{{ args.amount }}"}}
  ledger: {description: Shows the payments., effect: read, shell: 'echo "ledger:" $(cat ledger 2>/dev/null)'}
  clock: {description: Tells the time., set: noon}
  hang: {shell: 'echo hung >> ledger; touch hanging; until [ -e go ]; do sleep 0.01; done; echo unhung'}
"#;

/// A workflow whose step `main` is an agent with these further arguments. `tools` adds entries to `TOOLS`.
fn flow(arguments: &str, tools: &str) -> String {
    let step = format!("{{id: main, agent: {{model: main, prompt: '{{{{ inputs.say }}}}', {arguments}}}}}");
    format!("{TOOLS}{tools}\nsteps: [{step}]\noutputs: {{main: '{{{{ main }}}}'}}\n")
}

fn call(tool: &str) -> Reply {
    Reply::calls(&[(tool, json!({}))])
}

fn pay(amount: u64) -> (&'static str, Value) {
    ("pay", json!({"amount": amount}))
}

/// The tools' results in the latest request.
fn results(model: &MockModel) -> Vec<String> {
    model.requests().last().unwrap().said_by("tool")
}

#[track_caller]
fn assert_hold(texts: &[String], parts: &[&str]) {
    assert!(
        texts.len() == parts.len() && texts.iter().zip(parts).all(|(text, part)| text.contains(part)),
        "{texts:#?}"
    );
}
