//! The workflows under examples/ run as they are.

use serde_json::json;

use crate::mock_model::{MockModel, Reply};
use crate::project::Project;

fn example(name: &str) -> String {
    format!("{}/../../examples/{name}", env!("CARGO_MANIFEST_DIR"))
}

#[test]
fn refund_asks_and_then_pays() {
    for (decision, receipt) in [("approve", "refunded 19.9 for A-1042"), ("deny", "not refunded")] {
        let project = Project::new();
        assert_eq!(project.drive(&["run", &example("refund/refund.yaml"), "--id", "r"])["status"], "waiting");
        let report = project.drive(&[decision, "r", "--resume"]);
        assert!(report["outputs"]["receipt"].as_str().unwrap().starts_with(receipt), "{report}");
    }
}

#[test]
fn triage_routes_each_ticket_by_its_kind() {
    let model = MockModel::answering(|request| {
        let ticket = request.body["messages"][1]["content"].as_str().unwrap();
        let kind = if ticket.ends_with('?') {
            "question"
        } else if ticket.contains("crashes") {
            "bug"
        } else {
            "refund"
        };
        Reply::text(&json!({"kind": kind}).to_string())
    });
    let project = with_openai(&model);
    let (flow, rows) = (example("triage/triage.yaml"), example("triage/tickets.csv"));
    project.ok(&["run", &flow, "--each", &rows, "--out", "out.csv", "--model", "main=openai/gpt-4o-mini"]);
    let lines = project.lines("out.csv");
    assert_eq!((lines.len(), model.requests().len()), (13, 12));
    for (line, routed) in lines[1..].iter().zip([",refund,billing,", ",bug,engineering,", ",question,support,"]) {
        assert!(line.contains(routed), "{line}");
    }
}

fn with_openai(model: &MockModel) -> Project {
    let mut project = Project::new();
    project.set_env("OPENAI_BASE_URL", &model.url());
    project.set_env("OPENAI_API_KEY", "none");
    project
}

#[test]
fn the_refund_agent_looks_by_itself_and_pays_only_when_approved() {
    for (decision, refunds) in [("approve", vec!["A-1042 19.9"]), ("deny", vec![])] {
        let find = Reply::calls(&[("find_order", json!({"order": "A-1042"})), ("find_order", json!({"order": "B"}))]);
        let refund = Reply::calls(&[("refund", json!({"order": "A-1042", "amount": 19.9}))]);
        let model = MockModel::playing([find, refund, Reply::text("Done.")]);
        let project = with_openai(&model);
        let flow = example("refund_agent/refund_agent.yaml");
        let report = project.drive(&["run", &flow, "--id", "r", "-i", "message=The lamp of A-1042 came broken"]);
        assert_eq!(report["pending"][0]["tool"], "refund");
        assert_eq!(project.drive(&[decision, "r", "--resume"])["outputs"]["reply"], "Done.");
        assert_eq!(project.lines("refunds.txt"), refunds);
        let told = model.requests()[1].said_by("tool");
        assert!(told[0].contains("desk lamp") && told[1].contains("no such order"), "{told:?}");
    }
}

#[test]
fn research_merges_what_its_agents_found_and_names_what_they_did_not() {
    let model = MockModel::answering(|request| {
        let (asked, told) = (request.said_by("user").remove(0), request.said_by("tool"));
        match told.first() {
            _ if asked.starts_with("Split") => Reply::text(r#"{"questions": ["tea", "coffee", "cocoa"]}"#),
            _ if asked.starts_with("Question") => Reply::text(&asked),
            _ if asked.ends_with("cocoa") => Reply::error(400, "bad", "no"),
            None => Reply::calls(&[("grep", json!({"pattern": asked.rsplit(' ').next()}))]),
            Some(found) => Reply::text(&json!({"finding": found, "files": ["prices.txt"]}).to_string()),
        }
    });
    let project = with_openai(&model);
    project.write("prices.txt", "tea costs 2\ncoffee costs 3\n");
    let outputs = &project.drive(&["run", &example("research/research.yaml"), "-i", "question=Prices?"])["outputs"];
    let answer = outputs["answer"].as_str().unwrap();
    for part in ["tea costs 2", "coffee costs 3", "Not researched: model_failed"] {
        assert!(answer.contains(part) && outputs["unanswered"] == 1, "{outputs}");
    }
}
