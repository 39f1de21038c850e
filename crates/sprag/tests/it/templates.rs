//! Templates and values, from the command line to the report.

use serde_json::json;

use crate::project::Project;

#[test]
fn values_keep_their_form_through_a_run_and_its_journal() {
    let project = Project::new();
    let value = r#"{"z":2.0,"a":18446744073709551615,"$ref":"{{ 7 * 7 }}","b":{"$bytes":"aGk=","mime":"a/b"}}"#;
    let flow = r#"
        inputs: {v: object}
        steps:
          - {id: copy, set: "{{ inputs.v }}"}
          - {id: go, ask: {prompt: Go?, type: boolean}}
        outputs: {value: "{{ copy }}", text: "is {{ copy }}"}
    "#;
    assert_eq!(project.run(flow, &["-i", &format!("v={value}")])["status"], "waiting");
    project.ok(&["approve", "r"]);
    let outputs = &project.resume()["outputs"];
    assert_eq!(outputs["value"].to_string(), value);
    assert_eq!(outputs["text"], format!("is {value}"));
}

#[test]
fn an_absent_field_fails_its_step_and_names_what_is_there() {
    let flow = r#"
        steps:
          - {id: a, run: {command: [echo, '[{"total": 1}]'], parse: json}}
          - {id: b, set: "{{ a.output | sum(attribute='totl') }}"}
    "#;
    let error = Project::new().error(flow, &[]);
    assert_eq!([&error["code"], &error["step"], &error["hint"]], ["undefined_value", "b", "did you mean `total`?"]);
}

#[test]
fn a_run_keeps_the_file_that_it_includes() {
    let project = Project::new();
    project.write("prompts/hello.md", "Hello {{ name }}");
    project.run("{steps: [{id: name, ask: Who?}], outputs: {text: '{% include \"prompts/hello.md\" %}'}}", &[]);
    project.write("prompts/hello.md", "{{ broken");
    project.ok(&["answer", "r", "--value", "Zoë"]);
    assert_eq!(project.resume()["outputs"], json!({"text": "Hello Zoë"}));
}

#[test]
fn a_template_that_never_ends_fails_its_step() {
    let flow = "steps: [{id: a, set: '{% macro m() %}{{ m() }}{% endmacro %}{{ m() }}'}]";
    let error = Project::new().error(flow, &[]);
    assert_eq!([&error["code"], &error["step"]], ["template_failed", "a"]);
}
