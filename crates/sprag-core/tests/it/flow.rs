//! Checks workflows that are held in memory, and runs those that need no op.

use std::sync::Arc;

use sprag_core::catalog::{Arguments, Catalog, Param, Reading, Signature, Site};
use sprag_core::journal::{Body, Creation};
use sprag_core::machine::{Command, Host, Machine};
use sprag_core::plan::{Bundle, Workflow};
use sprag_core::resources::Resources;
use sprag_core::source::Diagnostics;
use sprag_core::value::from_json;
use sprag_core::{Effect, Error, Map, Time, Type, Value, compile};

/// Signatures shaped like those of `shell`, `run` and `http`.
fn catalog() -> Catalog {
    fn streams(site: &mut Site<'_>) {
        site.yields = (site.known_str("parse") == Some("lines")).then_some(Type::String);
    }
    let firsts = [
        ("shell", Param::required("script", Type::String).reading(Reading::Script)),
        ("run", Param::required("command", Type::list(Type::Any))),
        ("http", Param::required("url", Type::String).reading(Reading::Url).with_secrets()),
    ];
    let mut catalog = Catalog::default();
    for (name, first) in firsts {
        let env = Param::optional("env", Type::Object).with_secrets();
        let params = vec![first, env, Param::optional("stdin", Type::Any), Param::optional("parse", Type::String)];
        let returns = Type::record([("output", Type::Any), ("exit_code", Type::Integer)]);
        let signature = Signature::new(name, Arguments::Named(params), Effect::Once, returns);
        catalog.add(Arc::new(Signature { refine: Some(streams), ..signature }));
    }
    catalog
}

/// Runs `work` with as much stack as the runtime gives it.
fn with_stack<T: Send>(megabytes: usize, work: impl FnOnce() -> T + Send) -> T {
    let thread = std::thread::Builder::new().stack_size(megabytes << 20);
    std::thread::scope(|scope| thread.spawn_scoped(scope, work).unwrap().join().unwrap())
}

/// Checks the first of these files.
pub fn check_files<P: AsRef<str>, T: AsRef<str>>(files: &[(P, T)]) -> (Option<Workflow>, Diagnostics) {
    let entry = files[0].0.as_ref().to_owned();
    let files = files.iter().map(|(path, text)| (path.as_ref().to_owned(), text.as_ref().into())).collect();
    let bundle = Bundle { entry, files, ..Bundle::default() };
    with_stack(64, || compile(&bundle.entry, &bundle, &catalog()))
}

pub fn check(text: &str) -> (Option<Workflow>, Diagnostics) {
    check_files(&[("flow.yaml", text)])
}

/// The workflow, or what the checker says against it.
pub fn passed((workflow, diagnostics): (Option<Workflow>, Diagnostics)) -> Result<Workflow, String> {
    workflow.ok_or_else(|| diagnostics.render(false))
}

/// What the checker says of a workflow that must fail it.
#[track_caller]
pub fn refusal(checked: (Option<Workflow>, Diagnostics)) -> String {
    passed(checked).map(drop).expect_err("the workflow passed the check")
}

struct NoHost;

impl Host for NoHost {
    fn secret(&self, _: &str) -> Option<String> {
        None
    }

    fn identity(&self, _: &Signature, _: &Map, _: &Resources) -> Option<String> {
        None
    }
}

/// The outputs of a run or its error. A run that comes to an op gives that op's arguments.
pub fn run(workflow: Workflow, inputs: &str) -> Result<Value, Error> {
    let inputs = workflow.conform_inputs(&from_json(inputs).unwrap())?;
    with_stack(8, || {
        let mut machine = Machine::new(Arc::new(workflow), "r", Creation { inputs, ..Creation::default() }, None)?;
        machine.start(Time(0), Map::new());
        machine.advance(Time(0), &NoHost, usize::MAX);
        let last_event = std::iter::from_fn(|| machine.next_event()).last();
        match (last_event.unwrap().body, std::iter::from_fn(|| machine.next_command()).last()) {
            (Body::RunCompleted { outputs, .. }, _) => Ok(outputs),
            (Body::RunFailed { error }, _) => Err(error),
            (_, Some(Command::Start(start))) => Ok(start.args),
            other => panic!("the run has not ended: {other:?}"),
        }
    })
}

/// The outputs as JSON, or else the error or what the checker says.
pub fn outcome(checked: (Option<Workflow>, Diagnostics), inputs: &str) -> String {
    match passed(checked).map(|workflow| run(workflow, inputs)) {
        Ok(Ok(outputs)) => outputs.to_string(),
        Ok(Err(error)) => format!("{}: {} ({:?})", error.code, error.message, error.hint),
        Err(said) => said,
    }
}

/// Goes through the lines `CASE ==> EXPECTED`, and names all the cases for which `fits(said, expected)` is false.
#[track_caller]
pub fn table(lines: &str, say: impl Fn(&str) -> String, fits: impl Fn(&str, &str) -> bool) {
    let wrong = |line: &str| {
        let (case, expected) = line.rsplit_once(" ==> ").unwrap_or((line, ""));
        let said = say(&case.trim().replace('⏎', "\n"));
        (!fits(&said, expected)).then(|| format!("{line}\n  gave {said}"))
    };
    let wrong: Vec<String> = lines.lines().map(str::trim).filter(|line| !line.is_empty()).filter_map(wrong).collect();
    assert!(wrong.is_empty(), "\n{}", wrong.join("\n"));
}

/// Whether `said` holds each of the pieces that ` & ` parts.
pub fn mentions(said: &str, pieces: &str) -> bool {
    pieces.split(" & ").all(|piece| said.contains(piece))
}
