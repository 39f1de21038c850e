//! `test`: finds files of cases, and runs them.

mod add;
mod expect;
mod record;
mod suite;

use std::path::Path;
use std::{fs, io};

use clap::Args;
use serde::Serialize;
use serde_json::json;
use sprag_core::{Code, Error};
use sprag_runtime::{Engine, NewRun};

use self::suite::Case;
pub use self::suite::Suite;
use super::{Exit, Session, check, invalid, print, text};

/// Folders that hold other people's files.
const PASSED_OVER: [&str; 2] = ["node_modules", "target"];

#[derive(Args)]
pub struct Test {
    /// Test files, workflows that have one beside them, or folders to search [default: .]
    #[arg(value_name = "PATH")]
    paths: Vec<String>,
    /// Only the cases whose names contain this. With --from, the name of the new case
    #[arg(long, value_name = "TEXT")]
    name: Option<String>,
    /// Add a case that repeats this run to the test file of its workflow
    #[arg(long, value_name = "RUN", conflicts_with = "paths")]
    from: Option<String>,
}

#[derive(Serialize)]
struct Outcome {
    file: String,
    name: String,
    passed: bool,
    problems: Vec<String>,
}

pub async fn test(session: &Session, Test { paths, name, from }: Test) -> Result<Exit, Error> {
    if let Some(run) = from {
        return add::add_case(session, &run, name).await;
    }
    let mut suites = Vec::new();
    for file in files(session, &paths)? {
        match Suite::load(session, &file) {
            (Some(suite), _) => suites.push((file, suite)),
            (None, diagnostics) => return check::refuse(session, &file, &diagnostics).map(|()| Exit::Refused),
        }
    }
    let mut outcomes = Vec::new();
    for (file, suite) in &suites {
        for case in suite.cases.iter().filter(|case| name.as_ref().is_none_or(|part| case.name.contains(part))) {
            let problems = run(session, suite, case, &session.folder).await?;
            let outcome =
                Outcome { file: file.clone(), name: case.name.clone(), passed: problems.is_empty(), problems };
            if !session.json {
                tell(&outcome)?;
            }
            outcomes.push(outcome);
        }
    }
    if outcomes.is_empty() {
        return Err(invalid("no case has such a name").hint("leave `--name` out to run them all"));
    }
    conclude(session, &outcomes)
}

fn files(session: &Session, paths: &[String]) -> Result<Vec<String>, Error> {
    let mut files = Vec::new();
    for path in paths.iter().map(String::as_str).chain(paths.is_empty().then_some(".")) {
        let (place, before) = (session.folder.join(path), files.len());
        if place.is_dir() {
            let unreadable = |why| Error::new(Code::FileFailed, format!("cannot search `{path}`: {why}"));
            search(&session.folder, Path::new(if path == "." { "" } else { path }), &mut files).map_err(unreadable)?;
        } else if !place.exists() {
            return Err(invalid(format!("there is no file or folder `{path}`")));
        } else {
            let file = if Suite::is_named(path) { path.to_owned() } else { Suite::beside(path) };
            files.extend(session.folder.join(&file).exists().then_some(file));
        }
        if files.len() == before {
            return Err(invalid(format!("`{path}` has no test file"))
                .hint("write NAME.test.yaml beside NAME.yaml, or make one from a run with `sprag test --from RUN`"));
        }
    }
    Ok(files)
}

/// It follows no link to a folder.
fn search(root: &Path, folder: &Path, found: &mut Vec<String>) -> io::Result<()> {
    let mut entries = fs::read_dir(root.join(folder))?.collect::<io::Result<Vec<_>>>()?;
    entries.sort_by_key(fs::DirEntry::file_name);
    for entry in entries {
        let name = entry.file_name().to_string_lossy().into_owned();
        match entry.file_type()?.is_dir() {
            _ if name.starts_with('.') || PASSED_OVER.contains(&&*name) => {}
            true => search(root, &folder.join(entry.file_name()), found)?,
            false => found.extend(Suite::is_named(&name).then(|| folder.join(&name).to_string_lossy().into_owned())),
        }
    }
    Ok(())
}

/// What is wrong with a case.
async fn run(session: &Session, suite: &Suite, case: &Case, workspace: &Path) -> Result<Vec<String>, Error> {
    let new = NewRun::new(suite.workflow.clone(), case.inputs.clone(), workspace.to_owned());
    let (stubs, answers) = (case.stubs.iter().cloned().collect(), case.answers.iter().cloned().collect());
    match Engine::rehearse(&session.registry, new, stubs, &answers).await {
        Ok(rehearsed) => expect::problems(&case.expect, &rehearsed),
        Err(error) => Ok(vec![format!("{}: {}", error.code, text::error(&error))]),
    }
}

fn tell(Outcome { file, name, passed, problems }: &Outcome) -> Result<(), Error> {
    let head = format!("{} {}", if *passed { "ok    " } else { "FAILED" }, text::one_line(&format!("{file}: {name}")));
    print::out(&text::indent(&[&[head], &problems[..]].concat().join("\n"), "       "))
}

fn conclude(session: &Session, outcomes: &[Outcome]) -> Result<Exit, Error> {
    let passed = outcomes.iter().filter(|outcome| outcome.passed).count();
    let failed = outcomes.len() - passed;
    match session.json {
        true => print::json(&json!({"passed": passed, "failed": failed, "cases": outcomes})),
        false => print::out(&format!("{passed} passed, {failed} failed")),
    }?;
    Ok(if failed == 0 { Exit::Done } else { Exit::Failed })
}
