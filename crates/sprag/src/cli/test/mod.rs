//! `test`: finds files of cases, runs them, and adds a case from a real run.

mod expect;
mod record;
mod suite;

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use clap::Args;
use serde::Serialize;
use serde_json::json;
use sprag_core::journal::Status;
use sprag_core::plan::Durability;
use sprag_core::redact::redact;
use sprag_core::source::MAX_FILE_SIZE;
use sprag_core::{Code, Error, Value};
use sprag_runtime::{Engine, NewRun, read_text, refusal};

use self::record::Recording;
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
        return add_case(session, &run, name).await;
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
            outcomes.push(run(session, (file, suite), case, &session.folder).await?);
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

/// Runs a case, and tells a person how it went.
async fn run(
    session: &Session,
    (file, suite): (&str, &Suite),
    case: &Case,
    workspace: &Path,
) -> Result<Outcome, Error> {
    let new = NewRun::new(suite.workflow.clone(), case.inputs.clone(), workspace.to_owned());
    let (stubs, answers) = (case.stubs.iter().cloned().collect(), case.answers.iter().cloned().collect());
    let problems = match Engine::rehearse(&session.registry, new, stubs, &answers).await {
        Ok(report) => expect::problems(&case.expect, &report)?,
        Err(error) => vec![format!("{}: {}", error.code, text::error(&error))],
    };
    if !session.json {
        let word = if problems.is_empty() { "ok    " } else { "FAILED" };
        print::out(&format!("{word} {}", text::one_line(&format!("{file}: {}", case.name))))?;
        problems.iter().try_for_each(|problem| print::out(&text::indent(problem, "       ")))?;
    }
    Ok(Outcome { file: file.to_owned(), name: case.name.clone(), passed: problems.is_empty(), problems })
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

async fn add_case(session: &Session, prefix: &str, name: Option<String>) -> Result<Exit, Error> {
    let (engine, id) = session.find(prefix).await?;
    let (creation, report) = (engine.creation(&id).await?, engine.report(&id).await?);
    let why_not = match report.status {
        _ if creation.batch.is_some() => Some(format!("it is a batch; name a row, such as `{id}.1`")),
        _ if creation.durability == Durability::None => Some("with `durability: none` it kept no values".into()),
        Status::Completed | Status::Failed | Status::Waiting => None,
        status => Some(format!("it is {status}, and only a run that has completed, has failed or waits can")),
    };
    if let Some(why) = why_not {
        return Err(invalid(format!("the run `{id}` cannot become a case: {why}")));
    }
    let mut recording = Recording::default();
    engine.events(&id).try_for_each(|event| event.map(|event| recording.note(event)))?;
    let case = recording.case(&name.unwrap_or(format!("as the run {id}")), &report);

    let workspace = PathBuf::from(&creation.workspace);
    let path = workspace.join(Suite::beside(&creation.bundle.entry));
    let file = path.strip_prefix(&session.folder).unwrap_or(&path).to_string_lossy().into_owned();
    let failed = |why: String| Error::new(Code::FileFailed, format!("cannot add a case to `{file}`: {why}"));
    let earlier = if path.exists() { read_text(&path, MAX_FILE_SIZE).map_err(failed)? } else { String::new() };
    let added = format!(
        "{}{case}",
        if earlier.is_empty() {
            ""
        } else if earlier.ends_with('\n') {
            "\n"
        } else {
            "\n\n"
        }
    );
    let suite = match Suite::read(session, &file, Ok(format!("{earlier}{added}"))) {
        (Some(suite), _) if earlier.is_empty() || fs::read(&path).is_ok_and(|bytes| !bytes.contains(&0)) => suite,
        (Some(_), _) => return Err(failed("it is not UTF-8".into())),
        (None, diagnostics) => {
            let hint =
                "the file must be a list with `-` before each case, and the workflow must still have the run's steps";
            return Err(failed(refusal(&diagnostics).message).hint(hint));
        }
    };
    let append =
        File::options().append(true).create(true).open(&path).and_then(|mut to| to.write_all(added.as_bytes()));
    append.map_err(|why| failed(why.to_string()))?;
    print::note(&format!("added a case to {file}"));
    if redact(&case.as_str().into()) != Value::from(case) {
        print::note("it holds text that looks like a credential: read it before you share the file");
    }
    let mut outcomes = Vec::new();
    if let Some(case) = suite.cases.last() {
        outcomes.push(run(session, (&file, &suite), case, &workspace).await?);
    }
    conclude(session, &outcomes)
}
