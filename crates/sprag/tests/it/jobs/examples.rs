//! The examples that have jobs run as they are.

use super::{CLAUDE, CODEX, assert_has};
use crate::project::Project;

fn example(name: &str) -> String {
    format!("{}/../../examples/{name}", env!("CARGO_MANIFEST_DIR"))
}

#[test]
fn the_review_hands_out_two_jobs_and_then_their_reconciliation() {
    let project = Project::new();
    let document = format!("document={}", example("review/proposal.md"));
    project.ok(&["start", &example("review/review.yaml"), "-i", &document, "--id", "r"]);
    assert_eq!(project.step("launch").len(), 2);
    project.work("claims", "output_path", "- Fewer builds fail less.\n");
    project.work("assumptions", "output_path", "No list.\n");
    assert_eq!(project.step("launch").len(), 1);
    project.work("assumptions", "output_path", "- Mondays cause failures.\n");
    project.step("launch");
    assert_has(&project.read("reconcile", "prompt_path"), &["1.judged/claims.md", "2.judged/assumptions.md"]);
    project.work("reconcile", "output_path", "## Verdict\nUnsupported.\n");
    project.step("done");
    assert_eq!(project.status()["outputs"]["review"], "## Verdict\nUnsupported.\n");
}

#[test]
fn the_loop_goes_on_until_the_tests_pass_and_the_review_approves() {
    let mut project = Project::new();
    let coder = r#"work; cat codex.prompt >> prompts; echo $n > version; echo "version $n" > "$SPRAG_OUTPUT"; finish"#;
    let reviewer = r#"work; ask Bash '{"command":"git diff"}'
        if [ $n = 1 ]; then printf 'CHANGES\nrename it\n'; else echo APPROVED; fi > "$SPRAG_OUTPUT"; finish"#;
    project.stand_in("codex", &format!("{CODEX}{coder}"));
    project.stand_in("claude", &format!("{CLAUDE}{reviewer}"));
    let test = "test=echo too old; [ $(cat version) -gt 1 ]";
    let report = project.drive(&["run", &example("implement/implement.yaml"), "-i", "task=Add it", "-i", test]);
    assert_eq!(report["outputs"]["changes"], "version 3\n", "{report}");
    assert_has(&project.lines("prompts").join("\n"), &["The tests fail:\ntoo old", "rename it"]);
    assert_eq!(project.lines("claude.args").len(), 2);
}
