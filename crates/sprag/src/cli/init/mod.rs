//! `init` and `schema`: a starter project, and what editors need to know of workflow files.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::Path;

use serde_json::json;
use sprag_core::{Code, Error, workflow_schema};

use super::{Exit, Session, invalid, print, text};

const WORKFLOW: [(&str, &str); 2] =
    [("welcome.yaml", include_str!("welcome.yaml")), ("welcome.test.yaml", include_str!("welcome.test.yaml"))];
const IGNORED: [&str; 2] = [".sprag/", ".sprag-jobs/"];

pub fn schema(session: &Session) -> Result<Exit, Error> {
    print::out(&format!("{:#}", workflow_schema(session.registry.catalog())?)).map(|()| Exit::Done)
}

pub fn init(session: &Session, given: &Path) -> Result<Exit, Error> {
    let folder = session.folder.join(given);
    let failed = |why| Error::new(Code::FileFailed, format!("cannot write in `{}`: {why}", given.display()));
    if let Some((name, _)) = WORKFLOW.iter().find(|(name, _)| folder.join(name).symlink_metadata().is_ok()) {
        let error = invalid(format!("`{}` exists already", given.join(name).display()));
        return Err(error.hint("name another folder, as in `sprag init my-project`"));
    }
    fs::create_dir_all(&folder).map_err(failed)?;

    // A server passes over a name that starts with a dot, and would take any other JSON file for a workflow.
    let schema = format!("{:#}\n", workflow_schema(session.registry.catalog())?);
    let others = [(".sprag.schema.json", &*schema), ("AGENTS.md", include_str!("agents.md"))];
    let (mut written, mut kept) = (Vec::new(), Vec::new());
    for (name, text) in WORKFLOW.into_iter().chain(others) {
        match File::create_new(folder.join(name)).and_then(|mut file| file.write_all(text.as_bytes())) {
            Ok(()) => written.push(name),
            Err(why) if why.kind() == ErrorKind::AlreadyExists => kept.push(name),
            Err(why) => return Err(failed(why)),
        }
    }
    if ignore(&folder.join(".gitignore")).map_err(failed)? {
        written.push(".gitignore");
    }

    if session.json {
        return print::json(&json!({"written": written, "kept": kept})).map(|()| Exit::Done);
    }
    kept.iter().for_each(|name| print::note(&format!("`{name}` exists, and is left as it is")));
    let enter = (given != Path::new(".")).then(|| format!("cd {}", text::quote(&given.to_string_lossy())));
    let commands = [&["run", "welcome.yaml", "-i", "name=Ada"][..], &["test"]].map(|words| session.command(words));
    let next: Vec<String> = enter.into_iter().chain(commands).collect();
    print::out(&format!("Wrote {}. Try it:\n    {}", written.join(", "), next.join("\n    ")))?;
    Ok(Exit::Done)
}

/// Adds the lines that the file lacks, and returns whether there were any.
fn ignore(path: &Path) -> io::Result<bool> {
    let mut file = File::options().read(true).append(true).create(true).open(path)?;
    let present = String::from_utf8_lossy(&fs::read(path)?).into_owned();
    let missing: Vec<&str> = IGNORED.into_iter().filter(|it| present.lines().all(|line| line != *it)).collect();
    if !missing.is_empty() {
        let start = if present.is_empty() || present.ends_with('\n') { "" } else { "\n" };
        writeln!(file, "{start}{}", missing.join("\n"))?;
    }
    Ok(!missing.is_empty())
}
