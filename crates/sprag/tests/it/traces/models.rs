//! Model calls, agents and tool calls, with their content and without.

use serde_json::{Value, json};

use super::{Collector, assert_has, at, outline};
use crate::mock_model::{KEY, MockModel, Reply};
use crate::project::until;

const CONTENT: &str = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT";
const TOKEN: &str = "ghp_0123456789abcdefghijABCDEFGHIJ";
const AGENT: &str = "
    tools:
      weather: {description: Tells the weather., args: {city: string, password: string}, set: drizzle}
    steps: [{id: helper, agent: {model: main, system: Be brief., prompt: Is it wet?, tools: [weather]}}]";

fn forecast() -> MockModel {
    let call = Reply::calls(&[("weather", json!({"city": "Bergen", "password": "open sesame"}))]);
    MockModel::playing([call, Reply::text("Take a coat.")])
}

fn parsed(span: &Value, key: &str) -> Value {
    serde_json::from_str(span["attributes"][key].as_str().unwrap_or_else(|| panic!("{key}: {span:#}"))).unwrap()
}

#[test]
fn a_model_call_has_its_model_and_usage_and_what_is_unknown_is_left_out() {
    let model = MockModel::playing([Reply::text("one"), Reply::stream().say("two").end_with("stop", Value::Null)]);
    let mut project = model.project("price: {input: 1000, output: 2000}");
    let collector = Collector::of(&mut project);
    let flow = "
        steps:
          - {id: a, llm: {model: main, prompt: Hello, temperature: 0.5, max_tokens: 300}}
          - {id: b, llm: {model: main, prompt: '{{ a.text }}'}}";
    project.outputs(flow, &["--thread", "t"]);
    let spans = collector.spans();
    assert_eq!(outline(&spans), ["flow > chat m: completed", "flow > chat m: completed", "flow: completed"]);
    assert_eq!(at(&spans, "a")["kind"], "SPAN_KIND_CLIENT");
    let known = json!({
        "gen_ai.operation.name": "chat",
        "gen_ai.provider.name": "openai",
        "gen_ai.request.model": "m",
        "gen_ai.request.temperature": 0.5,
        "gen_ai.request.max_tokens": 300,
        "gen_ai.response.finish_reasons": ["stop"],
        "gen_ai.usage.input_tokens": 10,
        "gen_ai.usage.output_tokens": 5,
        "gen_ai.usage.cache_read.input_tokens": null,
        "gen_ai.usage.cost": 0.02,
        "gen_ai.conversation.id": "t",
        "sprag.model": "main",
    });
    assert_has(at(&spans, "a"), known);
    let unknown =
        json!({"gen_ai.usage.input_tokens": null, "gen_ai.usage.output_tokens": null, "gen_ai.usage.cost": null});
    assert_has(at(&spans, "b"), unknown);
}

#[test]
fn an_agent_holds_its_turns_and_calls_and_by_default_no_content() {
    let model = forecast();
    let mut project = model.project("");
    let collector = Collector::of(&mut project);
    project.outputs(AGENT, &[]);
    let spans = collector.spans();
    let wanted = [
        "flow > invoke_agent helper > chat m: completed",
        "flow > invoke_agent helper > chat m: completed",
        "flow > invoke_agent helper > execute_tool weather: completed",
        "flow > invoke_agent helper: completed",
        "flow: completed",
    ];
    assert_eq!(outline(&spans), wanted);
    assert_has(at(&spans, "helper"), json!({"gen_ai.agent.name": "helper", "gen_ai.usage.input_tokens": null}));
    assert_has(at(&spans, "helper/turn[0]/model"), json!({"gen_ai.usage.input_tokens": 10}));
    assert_has(at(&spans, "helper/turn[0]/call[0]"), json!({"gen_ai.tool.name": "weather"}));
    for content in ["Be brief", "Is it wet", "Bergen", "drizzle", "Take a coat", KEY] {
        assert!(!collector.was_sent(content), "{content}");
    }
}

#[test]
fn on_request_prompts_and_replies_are_sent_redacted() {
    let model = MockModel::playing([Reply::text(&format!("It is {TOKEN}")), Reply::error(400, "bad", "no such thing")]);
    let mut project = model.project("");
    let collector = Collector::of(&mut project);
    project.set_env(CONTENT, "true");
    let flow = format!(
        "steps:
          - {{id: a, llm: {{model: main, system: Be brief., prompt: 'Repeat {TOKEN}'}}}}
          - {{id: b, llm: {{model: main, prompt: '{{{{ a.text }}}}'}}}}"
    );
    project.error(&flow, &[]);
    let (spans, text) = (collector.spans(), |text| json!([{"type": "text", "content": text}]));
    let call = at(&spans, "a");
    assert_eq!(parsed(call, "gen_ai.system_instructions"), text("Be brief."));
    assert_eq!(parsed(call, "gen_ai.input.messages"), json!([{"role": "user", "parts": text("Repeat [redacted]")}]));
    let reply = json!([{"role": "assistant", "parts": text("It is [redacted]"), "finish_reason": "stop"}]);
    assert_eq!(parsed(call, "gen_ai.output.messages"), reply);
    assert!(at(&spans, "b")["error"].as_str().unwrap().contains("no such thing"), "{spans:#?}");
    assert_has(at(&spans, "b"), json!({"gen_ai.request.model": "m", "gen_ai.output.messages": null}));
    assert!(!collector.was_sent(TOKEN));
}

#[test]
fn on_request_a_tool_call_has_its_arguments_and_result() {
    let model = forecast();
    let mut project = model.project("");
    let collector = Collector::of(&mut project);
    project.set_env(CONTENT, "true");
    project.outputs(AGENT, &[]);
    let spans = collector.spans();
    let call = at(&spans, "helper/turn[0]/call[0]");
    assert_eq!(parsed(call, "gen_ai.tool.call.arguments"), json!({"city": "Bergen", "password": "[redacted]"}));
    assert_has(call, json!({"gen_ai.tool.call.result": "drizzle"}));
    assert_eq!(parsed(at(&spans, "helper/turn[0]/model"), "gen_ai.output.messages")[0]["parts"][0]["name"], "weather");
    assert_eq!(parsed(at(&spans, "helper"), "gen_ai.input.messages")[0]["parts"][0]["content"], "Is it wet?");
    assert!(!collector.was_sent("sesame"));
}

#[test]
fn a_request_that_a_kill_cut_makes_the_usage_unknown_everywhere() {
    let model = MockModel::playing([Reply::stream().say("on").until(|| false), Reply::text("one")]);
    let mut project = model.project("");
    let collector = Collector::of(&mut project);
    let entry = "{api: openai, model: '${WHICH:-small}', base_url: '${MODEL_URL}'}";
    let steps = "steps: [{id: a, llm: {model: m, prompt: Hi}}]\noutputs: {usage: '{{ a.usage }}'}";
    project.write("flow.yaml", &format!("models: {{m: {entry}}}\n{steps}"));
    let running = project.spawn(&["run", "flow.yaml", "--id", "r"]);
    until(|| project.sprag(&["events", "r"]).stdout.contains(r#""item""#).then_some(()));
    running.kill();
    let report = project.resume();
    assert_eq!([&report["usage"]["input_tokens"], &report["outputs"]["usage"]["input_tokens"]], [&Value::Null; 2]);
    assert_has(
        at(&collector.spans(), "a"),
        json!({"gen_ai.usage.input_tokens": null, "gen_ai.request.model": "small"}),
    );
}
