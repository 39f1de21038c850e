//! The web page, in a real Chromium. What a person does there is in `page/browser/scenarios.js`.

mod chromium;

use serde_json::{Value, json};

use crate::mock_model::{MockModel, Reply};
use crate::project::{Project, until};
use crate::server::rig::{CONFIRM, Server, TENANTS, id, project};
use chromium::play;

fn run(project: &Project, id: &str, workflow: &str) -> Value {
    project.write("flow.yaml", workflow);
    project.drive(&["run", "flow.yaml", "--id", id])
}

fn played(scenario: &str, project: &Project) -> Server {
    let server = Server::start(project);
    play(scenario, project, &server);
    server
}

#[test]
fn a_run_is_started_and_its_question_answered_with_forms_from_their_types() {
    let flow = r#"
        inputs: {order: integer, tags: [string], label: "bytes?", rush: "boolean?", from: {type: string, default: "a\r\nb"},
                 map: {type: object, default: {cost: 2.0, "1": [], "]\"": {}}}}
        steps:
          - id: how
            ask:
              prompt: "How does {{ inputs.order }} ship?"
              type: {carrier: {enum: [post, courier]}, weight: {type: number, maximum: 30}, note: "string?"}
              default: {carrier: post, weight: 1, note: old}
              timeout: 1d
        outputs: {inputs: "{{ inputs }}", how: "{{ how }}"}"#;
    let server = played("answer", &project(&[("ship", flow), ("typo", "steps: [{id: a, sett: 1}]")], ""));
    let label = json!({"$bytes": "aGk=", "mime": "text/plain"});
    let inputs = json!({"order": 9_007_199_254_740_993_u64, "tags": ["fragile"], "label": label, "from": "a\r\nb", "map": {"cost": 2.0, "1": [], "]\"": {}}});
    let report = server.reaches(&id(&server.runs("")[0]), "completed");
    assert_eq!(report["outputs"], json!({"inputs": inputs, "how": {"carrier": "courier", "weight": 2.0}}));
    assert_eq!(report["outputs"]["inputs"]["map"].to_string(), inputs["map"].to_string());
}

#[test]
fn a_write_is_approved_from_its_diff_and_a_command_is_denied() {
    let command = "touch ran; curl -H 'Authorization: Bearer abcdefghijklmnop1234\u{202e}'";
    let model = MockModel::playing([
        Reply::calls(&[("read_file", json!({"path": "notes.txt"}))]),
        Reply::calls(&[
            ("write_file", json!({"path": "notes.txt", "content": "same\nnew\n"})),
            ("bash", json!({"command": command})),
        ]),
        Reply::text("All done."),
    ]);
    let project = model.project("");
    project.write("notes.txt", "same\nold\n");
    project.run("steps: [{id: coder, agent: {model: main, prompt: Go., tools: [read_file, write_file, bash]}}]", &[]);
    played("approve", &project);
    assert_eq!((project.lines("notes.txt"), project.exists("ran")), (vec!["same".into(), "new".into()], false));
    assert!(model.requests()[2].said_by("tool")[2].contains("Not today"));
}

#[test]
fn uncertain_writes_are_resolved_either_way() {
    let flow = r#"
        inputs: {name: string}
        steps: [{id: pay, shell: {script: 'echo paid >> "$N.log"; sh hold "$N"', env: {N: "{{ inputs.name }}"}}}]
        outputs: {receipt: "{{ pay.output }}"}"#;
    let project = project(&[("pay", flow)], "");
    for name in ["made", "lost"] {
        let running = project.spawn(&["run", "pay.yaml", "--id", name, "-i", &format!("name={name}")]);
        project.await_file(&format!("{name}.held"));
        running.kill();
        project.release(name);
    }
    let server = played("resolve", &project);
    assert_eq!(server.reaches("made", "completed")["outputs"]["receipt"], "receipt 7");
    server.reaches("lost", "completed");
    assert_eq!([project.lines("made.log").len(), project.lines("lost.log").len()], [1, 2]);
}

#[test]
fn a_page_that_is_out_of_date_does_not_settle_a_later_attempt() {
    let project = project(&[], "");
    run(&project, "r", "steps: [{id: pay, timeout: 100ms, run: [sh, hold, x]}]");
    assert_eq!(played("stale", &project).report("r")["pending"][0]["kind"], "uncertain");
}

#[test]
fn an_agents_reply_is_followed_as_it_streams() {
    let project = project(&[("talk", "steps: [{id: bot, agent: {model: main, prompt: Hi.}}]")], "");
    let [second, third] = ["second.go", "third.go"].map(|name| project.path(name));
    let reply = Reply::stream().say("The first words").until(move || second.exists()).say(", then more");
    let model = MockModel::playing([reply.until(move || third.exists()).say(", and the end.").end("stop")]);
    project.write("sprag.yaml", &format!("models: {{main: {{api: openai, model: m, base_url: '{}'}}}}", model.url()));
    played("stream", &project);
    assert_eq!(model.requests().len(), 1);
}

#[test]
fn a_duplicate_is_admitted_a_limit_raised_and_a_block_lifted() {
    let model = MockModel::answering(|_| Reply::text("Yes."));
    let project = model.project("");
    let twice = "[{id: a, llm: {model: main, prompt: x}}, {id: b, llm: {model: main, prompt: '{{ a.text }}'}}]";
    run(&project, "thrifty", &format!("limits: {{tokens: 5}}\nsteps: {twice}"));
    run(&project, "job", "steps: [{id: work, job: {prompt: Go.}}]");
    until(|| project.ok(&["step", "job"]).starts_with("blocked").then_some(()));
    project.write("plain.yaml", "steps: [{id: a, set: 1}]");
    let server = Server::start(&project);
    let [_, held] = [(); 2].map(|()| id(&server.post("/v1/runs", json!({"workflow": "plain", "goal": "Count"})).ok()));
    play("unblock", &project, &server);
    server.reaches(&held, "completed");
    server.reaches("thrifty", "completed");
    assert_eq!(server.reaches("job", "waiting")["pending"][0]["attempt"], 3);
}

#[test]
fn a_failed_run_is_looked_into_rerun_from_a_step_paused_resumed_and_cancelled() {
    let flow = r#"
        steps:
          - {id: look, effect: read, shell: 'echo >> looked'}
          - {id: flaky, effect: idempotent, retry: {attempts: 2, delay: 1ms}, shell: 'test -e mended'}
          - {id: long, effect: read, run: [sh, hold, x]}"#;
    let project = project(&[], "");
    run(&project, "first", flow);
    assert_eq!(played("control", &project).runs("status=cancelled").len(), 1);
    assert_eq!(project.lines("looked").len(), 1);
}

#[test]
fn runs_are_filtered_batches_rolled_up_and_skipped_slots_listed() {
    let model = MockModel::answering(|_| Reply::text("Yes."));
    let project = model.project("");
    run(&project, "plain", "steps: [{id: a, set: 1}]");
    project.write("sort.yaml", "inputs: {n: integer}\nsteps: [{id: a, llm: {model: main, prompt: x}}]");
    project.write("rows.csv", "n\n1\ntwo\n3\n");
    project.sprag(&["run", "sort.yaml", "--each", "rows.csv", "--id", "rows", "--concurrency", "1"]);
    let server = played("list", &project);
    project.write("confirm.yaml", CONFIRM);
    project.write("sprag.yaml", "schedules: {often: {workflow: confirm, every: 1s}}");
    play("schedules", &project, &server);
}

#[test]
fn a_tenant_signs_in_with_its_token_and_sees_only_its_own() {
    let project = project(&[("confirm", CONFIRM)], TENANTS);
    let server = Server::start(&project);
    let run = id(&server.tenant("a").run("confirm", json!({})));
    play("signIn", &project, &server);
    assert_eq!(server.tenant("a").reaches(&run, "completed")["outputs"]["sure"], true);
}

#[test]
fn markup_stays_text_and_pictures_and_sound_are_shown() {
    let markup = "<img src=x onerror=alert(1)><script>alert(2)</script>";
    let flow = format!(
        r#"
        steps:
          - {{id: dot, read_file: {{path: a.gif, parse: bytes}}}}
          - {{id: drawing, read_file: {{path: a.svg, parse: bytes}}}}
          - {{id: sound, read_file: {{path: a.wav, parse: bytes}}}}
          - id: all
            set: {{"{markup}": "{markup}", big: 18446744073709551615, media: "{{{{ [dot, drawing, sound] }}}}"}}
          - {{id: sure, ask: {{prompt: "{markup}", type: {{enum: ["{markup}"]}}}}}}"#
    );
    let project = project(&[], "");
    project
        .write_bytes("a.gif", b"GIF89a\x01\0\x01\0\x80\0\0\0\0\0\xff\xff\xff,\0\0\0\0\x01\0\x01\0\0\x02\x02D\x01\0;");
    project.write("a.svg", "<svg xmlns='http://www.w3.org/2000/svg' width='9' height='9' onload='alert(3)'/>");
    let head = b"RIFF\x24\x08\0\0WAVEfmt \x10\0\0\0\x01\0\x01\0\x40\x1f\0\0\x40\x1f\0\0\x01\0\x08\0data\0\x08\0\0";
    project.write_bytes("a.wav", &[&head[..], &[128; 2048]].concat());
    run(&project, "odd", &flow);
    let server = played("values", &project);
    let head = server.get("/").head;
    assert!(head.contains("content-security-policy: default-src 'none'; script-src 'self';"), "{head}");
    assert_eq!(server.get("/page/types.d.ts").refusal(), "404 unknown_route");
}

#[test]
fn any_of_100000_steps_is_found_and_the_document_stays_small() {
    let flow = r#"
        steps:
          - id: each
            for_each: {in: "{{ range(50000) | list }}", steps: [{id: calc, when: item != 777, set: "{{ item * 2 }}"}]}"#;
    let project = project(&[], "");
    assert_eq!(run(&project, "large", flow)["status"], "completed");
    played("large", &project);
}
