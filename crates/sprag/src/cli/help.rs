//! The examples under `--help`, and completions for shells.

use clap::{Command, CommandFactory};
use clap_complete::Shell;
use sprag_core::Error;

use super::commands::Cli;
use super::{Exit, Session, print};

const EXIT_CODES: &str = "Exit codes: 0 completed or done, 1 failed, 2 refused (nothing changed), 3 waiting, \
                          4 blocked, 5 uncertain, 6 cancelled or paused, 7 busy.";
const EXITS_BY_STATUS: [&str; 5] = ["run", "resume", "rerun", "chat", "code"];
const FIRST_STEPS: [&str; 3] = ["init", "run welcome.yaml -i name=Ada", "test"];

/// Each stands under the command that it starts with.
const EXAMPLES: &str = r#"init my-project
check flow.yaml
test
test flow.test.yaml --name refund
test --from order-7
graph flow.yaml
run flow.yaml -i ticket="It came broken" --id order-7
run flow.yaml --each tickets.csv --out results.csv
start flow.yaml -i ticket=@ticket.txt
resume order-7
resume order-7 --limit tokens=200000
rerun order-7 --from classify
rerun order-7 --set lookup='{"found": true}'
chat helper.yaml --thread monday
code "Make the tests pass" --model openai/gpt-4o-mini
status order-7
list --status waiting,uncertain
show order-7
show order-7 --step 'tickets[3]/classify'
events order-7 --follow
answer order-7 --value 40 --resume
approve order-7 --resume
deny order-7 --reason "Too much"
resolve order-7 refund completed --value '{"receipt": "R-1"}'
resolve order-7 refund absent --resume
step order-7
report order-7 launch-failed --job draft --text "No such model"
release order-7 draft
orchestrator-prompt --install .claude/skills
send order-7 chat --value '"hello"'
cancel order-7
cancel order-7 --step 'tickets[3]'
pause order-7 --grace 30s
admit order-8 --resume
duplicate order-8 --of order-7
supersede order-7 --by order-8
serve workflows --listen 127.0.0.1:8080
mcp workflows
copy postgres://sprag@localhost/sprag
prune --older-than 7d --dry-run
backup ../backups/monday
explain model_truncated
schema > .sprag.schema.json
completions bash > ~/.local/share/bash-completion/completions/sprag"#;

fn listed<'a>(examples: impl IntoIterator<Item = &'a str>) -> String {
    examples.into_iter().fold("Examples:".to_owned(), |text, example| format!("{text}\n  sprag {example}"))
}

/// The whole command line.
pub fn command() -> Command {
    let with_examples = |command: Command| {
        let name = command.get_name();
        let examples = listed(EXAMPLES.lines().filter(|example| example.split(' ').next() == Some(name)));
        let text = if EXITS_BY_STATUS.contains(&name) { format!("{examples}\n\n{EXIT_CODES}") } else { examples };
        command.after_help(text)
    };
    Cli::command().after_help(format!("{}\n\n{EXIT_CODES}", listed(FIRST_STEPS))).mut_subcommands(with_examples)
}

pub fn completions(session: &Session, shell: Shell) -> Result<Exit, Error> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command(), session.program(), &mut script);
    let script = String::from_utf8_lossy(&script);
    if session.json { print::json(&serde_json::json!({"script": script})) } else { print::out(script.trim_end()) }?;
    Ok(Exit::Done)
}
