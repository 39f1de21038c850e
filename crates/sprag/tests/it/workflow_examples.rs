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
    let mut project = Project::new();
    project.set_env("OPENAI_BASE_URL", &model.url());
    project.set_env("OPENAI_API_KEY", "none");
    project.ok(&["run", &example("triage/triage.yaml"), "--each", &example("triage/tickets.csv"), "--out", "out.csv"]);
    let lines = project.lines("out.csv");
    assert_eq!((lines.len(), model.requests().len()), (13, 12));
    for (line, routed) in lines[1..].iter().zip([",refund,billing,", ",bug,engineering,", ",question,support,"]) {
        assert!(line.contains(routed), "{line}");
    }
}
