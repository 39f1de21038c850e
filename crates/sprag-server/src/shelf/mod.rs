//! The served folder: its workflows and its `sprag.yaml`, read again when they change. A broken edit changes nothing.

mod stamps;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, Mutex};

use sprag_core::plan::{Files, Workflow};
use sprag_core::source::{self, Diagnostics};
use sprag_core::value::shorten;
use sprag_core::{Code, Error, suggest};
use sprag_runtime::{Registry, refusal};

use self::stamps::{Stamping, Stamps};
use crate::life::{Life, Note};
use crate::settings::{self, Settings};
use crate::{invalid, joined, locked};

const SETTINGS: &str = "sprag.yaml";
const MAX_FILES: usize = 10_000;

/// A file of the folder that is, or looks like, a workflow.
#[derive(Clone, Default)]
pub(crate) struct Shelved {
    stamps: Stamps,
    /// The last version that passed its check.
    pub workflow: Option<Arc<Workflow>>,
    /// What is wrong with the file as it is now.
    pub problem: Option<Error>,
}

#[derive(Default)]
pub(crate) struct Contents {
    /// By file name.
    pub files: BTreeMap<String, Shelved>,
    /// The file of each workflow's name.
    pub names: BTreeMap<String, String>,
    pub settings: Arc<Settings>,
    settings_stamps: Stamps,
    settings_problem: Option<Error>,
}

pub(crate) struct Shelf {
    /// Absolute. Workflows are recorded by their absolute paths, since a tenant's workspace may be anywhere.
    pub folder: String,
    registry: Arc<Registry>,
    life: Arc<Life>,
    contents: Mutex<Arc<Contents>>,
    /// Held while the folder is read.
    turn: Mutex<()>,
}

fn stem(file: &str) -> &str {
    file.rsplit_once('.').map_or(file, |(stem, _)| stem)
}

/// Other YAML and JSON files are common beside workflows, and are passed over.
fn looks_like_workflow(path: &str, files: &dyn Files) -> bool {
    let Ok(text) = files.read(path) else { return path.ends_with("ml") };
    let mut diagnostics = Diagnostics::default();
    (text.contains("steps") || text.contains("outputs"))
        && source::parse(diagnostics.add_source(path, text), &mut diagnostics)
            .is_none_or(|top| top.get("steps").or(top.get("outputs")).is_some())
}

impl Shelf {
    /// Fails if the settings are wrong, and then that was told.
    pub fn open(folder: &Path, registry: Arc<Registry>, life: Arc<Life>) -> Result<Arc<Self>, Error> {
        let unusable = |why: String| invalid(format!("cannot serve `{}`: {why}", folder.display()));
        let real = folder.canonicalize().map_err(|error| unusable(error.to_string()))?;
        if !real.is_dir() {
            return Err(unusable("it is not a folder".into()).hint("name the folder that holds the workflows"));
        }
        let folder = real.to_str().ok_or_else(|| unusable("its name is not UTF-8".into()))?.to_owned();
        let shelf = Self { folder, registry, life, contents: Mutex::default(), turn: Mutex::default() };
        let mut contents = Contents::default();
        shelf.read_settings(&mut contents, None);
        if contents.settings_problem.is_some() {
            return Err(Error::new(Code::InvalidResource, format!("`{SETTINGS}` has errors")));
        }
        *locked(&shelf.contents) = Arc::new(contents);
        shelf.read(true)?;
        Ok(Arc::new(shelf))
    }

    pub fn contents(&self) -> Arc<Contents> {
        locked(&self.contents).clone()
    }

    pub fn settings(&self) -> Arc<Settings> {
        self.contents().settings.clone()
    }

    /// The contents, after another look at the folder.
    pub async fn refresh(self: &Arc<Self>) -> Result<Arc<Contents>, Error> {
        let shelf = self.clone();
        joined(tokio::task::spawn_blocking(move || shelf.read(false))).await
    }

    /// The workflow of this name, or of a file with this stem, as it is on disk now or was when it last passed.
    pub async fn find(self: &Arc<Self>, name: &str) -> Result<Arc<Workflow>, Error> {
        let mut contents = self.contents();
        if !contents.shelved(name).is_some_and(|shelved| shelved.stamps.hold()) {
            contents = self.refresh().await?;
        }
        contents.workflow(name)
    }

    fn read(&self, is_first: bool) -> Result<Arc<Contents>, Error> {
        let (_turn, old) = (locked(&self.turn), self.contents());
        let mut new = Contents {
            settings: old.settings.clone(),
            settings_stamps: old.settings_stamps.clone(),
            settings_problem: old.settings_problem.clone(),
            ..Contents::default()
        };
        if !old.settings_stamps.hold() {
            self.read_settings(&mut new, Some(&old));
        }
        for file in self.list()? {
            let shelved = match old.files.get(&file) {
                Some(known) if known.stamps.hold() => known.clone(),
                known => self.read_workflow(&file, known.cloned().unwrap_or(Shelved::default()), is_first),
            };
            new.files.insert(file, shelved);
        }
        for (file, _) in old.served().filter(|(file, _)| !new.files.contains_key(*file)) {
            self.life.tell(Note::Info(format!("{file} is gone, and is no longer served")));
        }
        self.name_workflows(&mut new, &old);
        let new = Arc::new(new);
        *locked(&self.contents) = new.clone();
        Ok(new)
    }

    fn list(&self) -> Result<Vec<String>, Error> {
        let unreadable = |error| Error::new(Code::InvalidResource, format!("cannot list `{}`: {error}", self.folder));
        let mut files = Vec::new();
        for entry in std::fs::read_dir(&self.folder).map_err(unreadable)? {
            let entry = entry.map_err(unreadable)?;
            let Ok(name) = entry.file_name().into_string() else { continue };
            let is_other = name == SETTINGS || name.starts_with('.') || stem(&name).ends_with(".test");
            if [".yaml", ".yml", ".json"].iter().any(|it| name.ends_with(it)) && !is_other && entry.path().is_file() {
                files.push(name);
            }
        }
        if files.len() > MAX_FILES {
            let message = format!("`{}` holds more than {MAX_FILES} YAML and JSON files", self.folder);
            return Err(Error::new(Code::InvalidResource, message).hint("keep data in another folder"));
        }
        Ok(files)
    }

    fn read_settings(&self, contents: &mut Contents, old: Option<&Contents>) {
        let mut stamps = Stamps::default();
        let found = Path::new(&self.folder).ancestors().map(|folder| folder.join(SETTINGS)).find(|path| {
            stamps.add(path.clone());
            path.exists()
        });
        contents.settings_stamps = stamps;
        let (settings, diagnostics) = match found.as_deref().and_then(Path::to_str) {
            Some(path) => settings::read(path, Path::new("/"), &self.registry),
            None => (Some(Settings::default()), Diagnostics::default()),
        };
        let problem = settings.is_none().then(|| refusal(&diagnostics));
        if problem.is_some() && problem != contents.settings_problem {
            let outcome = if old.is_some() { "the server keeps its earlier settings" } else { "" };
            self.life.tell(Note::Broken(Arc::new(diagnostics), outcome.into()));
        }
        contents.settings_problem = problem;
        let Some(settings) = settings else { return };
        if old.is_some_and(|old| {
            old.settings.tenants != settings.tenants
                || old.settings.capacity != settings.capacity
                || old.settings.temporal != settings.temporal
        }) {
            let message =
                "`tenants`, `capacity` or `temporal` has changed, which takes effect when the server is started again";
            self.life.tell(Note::Problem(Error::new(Code::InvalidResource, message)));
        }
        contents.settings = Arc::new(settings);
    }

    fn read_workflow(&self, file: &str, old: Shelved, is_first: bool) -> Shelved {
        let (path, files) = (format!("{}/{file}", self.folder), Stamping::default());
        if old.workflow.is_none() && !looks_like_workflow(&path, &files) {
            return Shelved { stamps: files.stamps(), ..Shelved::default() };
        }
        let (workflow, diagnostics) = sprag_runtime::check(&path, &files, &self.registry);
        let stamps = files.stamps();
        let Some(workflow) = workflow else {
            let problem = Some(refusal(&diagnostics));
            if problem != old.problem {
                let outcome =
                    if old.workflow.is_some() { "its last good version is served" } else { "it is not served" };
                self.life.tell(Note::Broken(Arc::new(diagnostics), format!("{file} has errors, so {outcome}")));
            }
            return Shelved { stamps, problem, workflow: old.workflow };
        };
        let is_same = old.problem.is_none() && old.workflow.is_some_and(|old| old.bundle == workflow.bundle);
        if !is_first && !is_same {
            self.life.tell(Note::Info(format!("read {file}")));
        }
        Shelved { stamps, workflow: Some(Arc::new(workflow)), problem: None }
    }

    /// Of two workflows with one name, that whose file has the name is served, or else the first.
    fn name_workflows(&self, new: &mut Contents, old: &Contents) {
        let mut served: Vec<_> = new.served().map(|(file, it)| (file.clone(), it.name.clone())).collect();
        served.sort_by_key(|(file, name)| stem(file) != name);
        for (file, name) in served {
            new.names.entry(name).or_insert(file);
        }
        for (file, _) in new.served() {
            if let Some(clash) = new.clash(file).filter(|clash| old.clash(file).as_ref() != Some(clash)) {
                self.life.problem(file, &clash);
            }
        }
    }
}

impl Contents {
    fn served(&self) -> impl Iterator<Item = (&String, &Arc<Workflow>)> {
        self.files.iter().filter_map(|(file, shelved)| Some((file, shelved.workflow.as_ref()?)))
    }

    /// Says that another file has taken the name of this one's workflow.
    pub fn clash(&self, file: &str) -> Option<Error> {
        let name = &self.files.get(file)?.workflow.as_ref()?.name;
        let other = self.names.get(name).filter(|other| *other != file)?;
        let message = format!("it is not served, since the workflow in {other} is called `{name}` too");
        Some(Error::new(Code::InvalidWorkflow, message).hint("give each its own `name`"))
    }

    /// By name.
    pub fn workflows(&self) -> impl Iterator<Item = (&str, &Arc<Workflow>)> {
        self.names.values().filter_map(|file| Some((file.as_str(), self.files.get(file)?.workflow.as_ref()?)))
    }

    fn shelved(&self, name: &str) -> Option<&Shelved> {
        let is_named =
            |(file, _): &(&String, &Shelved)| (stem(file) == name || *file == name) && self.clash(file).is_none();
        let by_file = || {
            self.files
                .iter()
                .filter(is_named)
                .map(|(_, it)| it)
                .find(|it| it.workflow.is_some() || it.problem.is_some())
        };
        self.names.get(name).and_then(|file| self.files.get(file)).or_else(by_file)
    }

    pub fn workflow(&self, name: &str) -> Result<Arc<Workflow>, Error> {
        match self.shelved(name) {
            Some(Shelved { workflow: Some(workflow), .. }) => Ok(workflow.clone()),
            Some(Shelved { problem: Some(problem), .. }) => Err(problem.clone()),
            _ => Err(Error::new(Code::UnknownWorkflow, format!("no workflow `{}` is served", shorten(name, 80)))
                .maybe_hint(suggest::hint(&shorten(name, 80), self.names.keys().map(String::as_str)))),
        }
    }
}
