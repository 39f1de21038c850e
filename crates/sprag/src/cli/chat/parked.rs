//! A turn that has not ended holds its thread. The user goes on with it or drops it, so the chat is never stuck.

use std::path::Path;

use console::Style;
use sprag_core::journal::{Decision, Pending, Report, Status, Wait};
use sprag_core::plan::{Limit, Limits};
use sprag_core::{Address, Code, Error, Value};
use sprag_runtime::{Caller, Engine, Verdict};

use super::input::Typed;
use super::{Chat, Leaving, dim, fit};
use crate::cli::{Exit, call, print, report, text};

pub enum Next {
    Resume(Limits),
    Over(Leaving),
}

/// What the user says to a parked turn.
enum Choice<T> {
    Go(T),
    Drop,
    Leave,
}

impl Chat {
    /// Reminds the user of the thread's last turn, and of any write that it left uncertain.
    pub(super) async fn recap(&self, run: &str) -> Result<(), Error> {
        let Some(engine) = &self.engine else { return Ok(()) };
        let (creation, report) = (engine.creation(run).await?, engine.report(run).await?);
        if creation.workflow != self.template.workflow.name {
            print::note(&format!("this thread was last used by the workflow `{}`", creation.workflow));
        }
        if Path::new(&creation.workspace) != self.session.folder {
            print::note(&format!("this thread was last used in the folder {}", creation.workspace));
        }
        if self.input.is_person {
            let said = creation.inputs.get(&self.message_input).and_then(Value::as_str);
            said.iter().for_each(|said| print::aside(&dim(&format!("Last message: {}", call::start_of(said)))));
            match report.outputs.as_ref().map(|outputs| fit::reply(outputs, Some(""))) {
                Some(reply) if reply.is_empty() => {}
                Some(reply) => print::aside(&dim(&format!("Last reply: {}", call::start_of(&reply)))),
                None if report.status.is_final() => print::aside(&dim(&report::headline(&report))),
                None => {}
            }
        }
        if report.status.is_final() {
            self.tell_uncertain(&report, Path::new(&creation.workspace));
        }
        Ok(())
    }

    /// Deals with the turn that holds the thread, if one does.
    pub(super) async fn free_thread(&mut self) -> Result<Leaving, Error> {
        let Some(engine) = self.engine.clone() else { return Ok(None) };
        match engine.last_in_thread(&self.thread).await? {
            Some(run) => self.free_from(&engine, &run).await,
            None => Ok(None),
        }
    }

    async fn free_from(&mut self, engine: &Engine, run: &str) -> Result<Leaving, Error> {
        let report = engine.report(run).await?;
        if report.status.is_final() {
            return Ok(None);
        }
        if report.status == Status::Running {
            let hint = format!("wait for it, or end it with `sprag cancel {run}`");
            let message = format!("the thread is busy: another process is driving its run {run}");
            return Err(Error::new(Code::RunBusy, message).hint(hint));
        }
        match self.unpark(engine, report).await? {
            Next::Resume(limits) => {
                let driving = engine.resume(run, self.options(limits)).await?;
                Box::pin(self.finish(engine, driving)).await
            }
            Next::Over(leaving) => Ok(leaving),
        }
    }

    /// Asks for all that a parked turn needs in order to go on.
    pub(super) async fn unpark(&mut self, engine: &Engine, report: Report) -> Result<Next, Error> {
        let workspace = engine.creation(&report.run).await?.workspace;
        let workspace = Path::new(&workspace);
        if !self.input.is_person {
            return self.leave_at(&report, workspace).map(|exit| Next::Over(Some(exit)));
        }
        match self.choose(engine, &report, workspace).await? {
            Choice::Go(limits) => return Ok(Next::Resume(limits)),
            Choice::Drop => {
                let (root, user) = (Address::root(), Caller::user());
                tokio::select! {
                    driven = engine.cancel(&report.run, &root, &user) => {
                        let report = self.warn(driven?);
                        if report.status.is_final() {
                            self.tell_ending(&report, workspace);
                            return Ok(Next::Over(None));
                        }
                    }
                    _ = self.signals.next() => return Ok(Next::Over(Some(Exit::Stopped))),
                }
            }
            Choice::Leave => {}
        }
        self.leave_at(&engine.report(&report.run).await?, workspace).map(|exit| Next::Over(Some(exit)))
    }

    async fn choose(&mut self, engine: &Engine, report: &Report, workspace: &Path) -> Result<Choice<Limits>, Error> {
        let (mut limits, mut is_asked) = (Limits::default(), false);
        let tell = |words: &str| {
            print::aside(&format!("{} {}", print::paint(Style::new().yellow().bold(), "!"), text::indent(words, "  ")));
        };
        for entry in &report.pending {
            let choice = match &entry.wait {
                // After a crash its process may still run, or it may verify itself. A resume sees to both.
                Wait::Uncertain { .. } if report.status == Status::Uncertain => {
                    tell(&format!("This {}", report::wait(&entry.wait, Some(workspace))));
                    self.settle(engine, &report.run, entry).await?
                }
                Wait::Limit { limit } if limits.get(*limit).is_none() => {
                    let used = text::usage(&report.usage).map_or(String::new(), |usage| format!(" ({usage})"));
                    tell(&format!("This turn has reached its limit on {limit}{used}."));
                    self.raise(*limit, &mut limits).await?
                }
                Wait::Thread { thread, held_by } if !engine.report(held_by).await?.status.is_final() => {
                    tell(&format!("The run {held_by} holds the thread `{}`.", text::one_line(thread)));
                    let holder = engine.report(held_by).await?;
                    // One that waits for a thread in turn may be waiting for this one.
                    if holder.status == Status::Running || holder.pending.iter().any(|it| it.wait.kind() == "thread") {
                        continue;
                    }
                    Box::pin(self.free_from(engine, held_by)).await?.map_or(Choice::Go(()), |_| Choice::Leave)
                }
                _ => continue,
            };
            match choice {
                Choice::Go(()) => is_asked = true,
                Choice::Drop => return Ok(Choice::Drop),
                Choice::Leave => return Ok(Choice::Leave),
            }
        }
        if is_asked {
            return Ok(Choice::Go(limits));
        }
        // What the user can settle here is asked when it goes on.
        let is_for_user = |entry: &Pending| entry.wait.asks() || matches!(entry.wait, Wait::Uncertain { .. });
        if report.error.is_some() || !report.pending.iter().all(is_for_user) {
            tell(&report::describe(&self.session, report, workspace));
        } else {
            let how = if report.status == Status::Waiting { "was left waiting" } else { "did not finish" };
            tell(&format!("The turn {} {how}.", report.run));
            for entry in &report.pending {
                let what = report::wait_with(&entry.wait, call::brief);
                print::aside(&format!("  A step {}", text::indent(&what, "    ")));
            }
        }
        let read = |word: &str| {
            if matches!(word, "c" | "continue") { Ok(limits) } else { Err("type continue or drop".into()) }
        };
        self.ask("continue, or drop the turn", read).await
    }

    async fn settle(&mut self, engine: &Engine, run: &str, entry: &Pending) -> Result<Choice<()>, Error> {
        print::aside("  Find out. Then type `happened` to go on after it, `absent` to run it again,");
        print::aside("  or `drop` to end the turn and leave its outcome unknown.");
        let read = |word: &str| match word {
            "happened" => Ok(Decision::Completed { value: Value::Null }),
            "absent" => Ok(Decision::Absent),
            _ => Err("type happened, absent or drop".into()),
        };
        Ok(match self.ask("happened, absent or drop", read).await? {
            Choice::Go(decision) => {
                engine.decide(run, Some(entry.id.clone()), Verdict::Decision(decision), &Caller::user()).await?;
                Choice::Go(())
            }
            Choice::Drop => Choice::Drop,
            Choice::Leave => Choice::Leave,
        })
    }

    async fn raise(&mut self, limit: Limit, limits: &mut Limits) -> Result<Choice<()>, Error> {
        self.ask(&format!("a higher limit on {limit} for this turn, or drop"), |word| limits.set(limit, word)).await
    }

    /// Asks until `read` takes the answer, or it is `drop`. Ctrl-C and Ctrl-D leave the turn as it is.
    async fn ask<T>(
        &mut self,
        wanted: &str,
        mut read: impl FnMut(&str) -> Result<T, String>,
    ) -> Result<Choice<T>, Error> {
        loop {
            let Typed::Text(line) = self.input.answer(&format!("  ({wanted}) > "), &mut self.signals).await? else {
                return Ok(Choice::Leave);
            };
            match line.trim().to_lowercase().as_str() {
                "d" | "drop" => return Ok(Choice::Drop),
                word => match read(word) {
                    Ok(answer) => return Ok(Choice::Go(answer)),
                    Err(why) => print::aside(&format!("  {}", print::paint(Style::new().red(), &text::one_line(&why)))),
                },
            }
        }
    }
}
