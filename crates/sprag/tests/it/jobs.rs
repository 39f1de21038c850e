//! Jobs, driven by a scripted orchestrator and by stand-ins for the harnesses.

mod commands;
mod examples;
mod handed_out;
mod harnesses;
mod interruptions;
mod permissions;

use std::os::unix::fs::PermissionsExt;

use serde_json::Value;

use crate::project::Project;

impl Project {
    fn start_flow(&self, workflow: &str) {
        self.write("flow.yaml", workflow);
        self.ok(&["start", "flow.yaml", "--id", "r"]);
    }

    /// Takes a step that must print `word`, and returns the lines after it.
    #[track_caller]
    fn step(&self, word: &str) -> Vec<String> {
        let said = self.ok(&["step", "r"]);
        assert_eq!(said.lines().next(), Some(word), "{said}");
        said.lines().skip(1).map(String::from).collect()
    }

    #[track_caller]
    fn entry(&self, id: &str) -> Value {
        let status = self.status();
        let found = status["pending"].as_array().unwrap().iter().find(|entry| entry["id"] == id);
        found.unwrap_or_else(|| panic!("`{id}` is not pending: {status}")).clone()
    }

    /// Writes one of the files that a pending entry names.
    #[track_caller]
    fn work(&self, id: &str, path: &str, text: &str) {
        std::fs::write(self.entry(id)[path].as_str().unwrap(), text).unwrap();
    }

    #[track_caller]
    fn read(&self, id: &str, path: &str) -> String {
        std::fs::read_to_string(self.entry(id)[path].as_str().unwrap()).unwrap()
    }

    /// Puts a script on the front of `PATH`, where it hides any real program of that name.
    fn stand_in(&mut self, name: &str, script: &str) {
        // A file that this process has open for writing cannot be run while another test forks, so `cp` makes it.
        self.write(&format!("bin/{name}.sh"), &format!("#!/bin/sh\n{script}\n"));
        let program = self.path(&format!("bin/{name}"));
        assert!(self.command("cp").arg(format!("bin/{name}.sh")).arg(&program).status().unwrap().success());
        std::fs::set_permissions(program, std::fs::Permissions::from_mode(0o755)).unwrap();
        self.set_env("PATH", &format!("{}:{}", self.path("bin").display(), std::env::var("PATH").unwrap()));
    }
}

/// The start of a stand-in for Codex. It counts its launches in `$n`.
const CODEX: &str = r#"
printf '%s\n' "$*" >> codex.args; cat > codex.prompt; n=$(wc -l < codex.args)
echo '{"type":"thread.started","thread_id":"t"}'; echo 'a wrapper says hello'; echo '{"type":"turn.started"}'
work() { echo '{"type":"item.completed","item":{"id":"item_0","type":"agent_message","text":"ok"}}'; }
finish() { echo '{"type":"turn.completed","usage":{"input_tokens":100,"cached_input_tokens":40,"output_tokens":10}}'; }
fail() { echo '{"type":"turn.failed","error":{"message":"'"$1"'"}}'; exit 1; }
"#;

/// The start of a stand-in for Claude Code. `ask` puts its answer in `answers`, and `finish` waits for the end of stdin.
const CLAUDE: &str = r#"
printf '%s\n' "$*" >> claude.args; n=$(wc -l < claude.args); read -r first; read -r prompt; echo $$ > claude.pid
printf '%s\n' "$first" "$prompt" > claude.heard
echo '{"type":"control_response","response":{"subtype":"success","request_id":"initialize","response":{}}}'
echo '{"type":"system","subtype":"init"}'
work() { echo '{"type":"assistant","message":{"content":[]}}'; }
request() { echo '{"type":"control_request","request_id":"'$1'","request":{"subtype":"can_use_tool","tool_name":"'$2'","input":'"$3"',"tool_use_id":"u"}}'; }
ask() { request q "$1" "$2"; read -r answer || exit 9; printf '%s\n' "$answer" >> answers; }
finish() {
  echo '{"type":"result","subtype":"success","is_error":false,"result":"ok","total_cost_usd":0.25,"modelUsage":{"a":{"inputTokens":5,"outputTokens":7,"cacheReadInputTokens":20,"cacheCreationInputTokens":3},"b":{"inputTokens":2,"outputTokens":1,"cacheReadInputTokens":0,"cacheCreationInputTokens":0}}}'
  cat >> unasked
}
"#;

#[track_caller]
fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "`{part}` is not in:\n{text}");
    }
}
