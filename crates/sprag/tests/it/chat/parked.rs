//! Turns that stop without ending, and so hold their thread.

use super::*;

/// Kills a chat while its agent's write runs.
fn crash(project: &Project) {
    let mut terminal = chat(project, &[]);
    terminal.say("Hang");
    project.await_file("hanging");
}

#[test]
fn a_write_that_a_kill_left_uncertain_is_settled_as_the_user_says() {
    for (choice, writes, told) in
        [("happened", 1, "checked that it took effect"), ("absent", 2, "(no output)"), ("drop", 1, "Outcome unknown")]
    {
        let model = MockModel::playing([call("hang", json!({})), Reply::text("Next."), Reply::text("Next.")]);
        let project = project(&model);
        crash(&project);
        project.write("go", "");
        let done = piped(&project, &["chat", "flow.yaml", "--thread", "t"], b"Hello?\n");
        assert!(done.code == Some(6) && done.stderr.contains("may or may not have happened"), "{done:?}");

        let mut terminal = chat(&project, &[]);
        terminal.expect("may or may not have happened").say("continue");
        terminal.expect("may or may not have happened").say("yes").expect("type happened, absent or drop");
        terminal.say(choice).say("And?").expect("Next.").leave();
        assert_eq!(project.lines("ledger").len(), writes, "{choice}");
        assert!(last(&model, "tool")[0].contains(told), "{:?}", last(&model, "tool"));
    }
}

#[test]
fn a_turn_left_at_an_approval_is_continued_or_dropped_later() {
    let pay = |amount| call("pay", json!({"amount": amount}));
    let model = MockModel::playing([pay(1), Reply::text("Paid."), pay(2), Reply::text("Fine.")]);
    let project = project(&model);
    let leave_at_approval = |terminal: &mut Terminal| {
        assert_eq!(terminal.say("Pay").expect("why) > ").press("\x04").expect("sprag approve").exit_code(), 3);
    };
    leave_at_approval(&mut chat(&project, &[]));
    assert_eq!(chat(&project, &[]).expect("left waiting").expect(EDITOR).press("\x04").exit_code(), 3);
    leave_at_approval(chat(&project, &[]).say("continue").decide("y").expect("Paid."));
    chat(&project, &[]).say("drop").say("Never mind").expect("Fine.").leave();
    assert_eq!(project.lines("ledger"), ["1"]);
}

#[test]
fn a_limit_is_raised_for_the_turn_or_ends_it() {
    let clock = || call("clock", json!({}));
    let model = MockModel::playing([clock(), Reply::text("Noon."), clock()]);
    let project = project(&model);
    let mut terminal = chat(&project, &["--limit", "tokens=10"]);
    terminal.say("Time?").expect("limit on tokens").say("lots").say("12").expect("limit on tokens").say("100");
    terminal.expect("Noon.");
    assert_eq!(terminal.printed().matches("✓ clock").count(), 1);
    terminal.say("Again?").expect("limit on tokens").say("drop").leave();
    assert_eq!(runs(&project, "status"), ["cancelled", "completed"]);
}

#[test]
fn a_thread_in_use_is_refused_and_a_terminated_turn_goes_on_later() {
    let (reply, go) = held("Half");
    let model = MockModel::playing([reply.say(" and half.").end("stop")]);
    let project = project(&model);
    let mut terminal = chat(&project, &[]);
    terminal.say("Go").expect("Half");
    assert_eq!(chat(&project, &[]).expect("the thread is busy").exit_code(), 7);
    go.store(true, Ordering::SeqCst);
    terminal.expect("and half.").leave();

    let model = MockModel::playing([call("pay", json!({"amount": 1})), Reply::text("Paid.")]);
    let project = super::project(&model);
    let mut terminal = chat(&project, &[]);
    assert_eq!(terminal.say("Go").expect("why) > ").signal(Signal::SIGTERM).expect("is paused").exit_code(), 6);
    chat(&project, &[]).say("c").decide("y").expect("Paid.").leave();
}

#[test]
fn a_run_that_holds_an_agents_own_thread_is_dealt_with_too() {
    let model = MockModel::playing([call("pay", json!({"amount": 1})), Reply::text("Free.")]);
    let project = project(&model);
    assert_eq!(project.run(&format!("{FLOW}      thread: shared\n"), &["-i", "say=Pay"])["status"], "waiting");
    let mut terminal = chat(&project, &[]);
    terminal.say("Hello").expect("The run r holds the thread `shared`").say("drop").expect("Free.").leave();
    assert_eq!(project.status()["status"], "cancelled");
}
