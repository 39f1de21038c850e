//! Checks the resource sections of a workflow and of its `sprag.yaml`.

use super::Compiler;
use crate::resources::{Piece, Resources, pieces};
use crate::source::{self, Node, NodeKind};

/// The keys of `sprag.yaml` that a server reads and checks.
const SERVER_KEYS: [&str; 5] = ["tenants", "schedules", "duplicate_window", "capacity", "temporal"];

impl Compiler<'_> {
    /// Reports the keys of a file that are neither `own` nor a resource section.
    pub(super) fn check_sections(&mut self, top: &Node, own: &[&str]) {
        let known: Vec<&str> =
            own.iter().copied().chain(self.catalog.sections.iter().map(|section| section.name)).collect();
        for entry in self.diagnostics.map(top).iter().filter(|entry| !known.contains(&&*entry.key)) {
            let key = &*entry.key;
            if SERVER_KEYS.contains(&key) {
                self.diagnostics.error(entry.key_span, format!("`{key}` belongs in `sprag.yaml`"));
            } else {
                self.diagnostics.unknown_key(entry, &known);
            }
        }
    }

    /// The entries of the nearest `sprag.yaml`, and over them those of the workflow `top`.
    pub(super) fn resources(&mut self, top: &Node) -> Resources {
        let settings = self.settings(top);
        let mut resources = Resources::default();
        resources.swaps.clone_from(&self.found.bundle.swaps);
        let mut entries = Vec::new();
        for (file, section) in
            settings.iter().chain([top]).flat_map(|file| self.catalog.sections.iter().map(move |it| (file, it)))
        {
            for entry in file.get(section.name).map_or(&[][..], |node| self.diagnostics.map(node)) {
                let value = entry.value.to_value();
                self.found.key_variables.extend((section.key_variables)(&value));
                resources.insert(section.name, &entry.key, value);
                entries.push((section, &entry.value));
            }
        }
        for (section, entry) in entries {
            self.check_variables(entry);
            (section.check)(entry, &resources, &mut self.diagnostics);
        }
        resources
    }

    fn settings(&mut self, top: &Node) -> Option<Node> {
        let path = self.files.settings_for(&self.unit.path).filter(|path| *path != self.unit.path)?;
        self.found.bundle.settings.insert(self.unit.path.clone(), path.clone());
        if let Some(known) = self.read.settings.get(&path) {
            return known.clone();
        }
        let file = self.open(&path, top.span);
        let file = file.filter(|file| !source::is_blank(&self.diagnostics.source(*file).text));
        let settings = file.and_then(|file| source::parse(file, &mut self.diagnostics));
        settings.iter().for_each(|settings| self.check_sections(settings, &SERVER_KEYS));
        self.found.key_variables.extend(settings.iter().flat_map(token_variables));
        self.found.is_for_cluster |=
            self.found.bundle.entry == self.unit.path && settings.iter().any(|it| it.get("temporal").is_some());
        self.read.settings.insert(path, settings.clone());
        settings
    }

    fn check_variables(&mut self, node: &Node) {
        match &node.kind {
            NodeKind::List(list) => list.iter().for_each(|element| self.check_variables(element)),
            NodeKind::Map(map) => map.iter().for_each(|entry| self.check_variables(&entry.value)),
            NodeKind::Scalar(value) => {
                let Some(text) = value.as_str() else { return };
                self.diagnostics.report(node.span, pieces(text));
                if text.contains("{{") && text.contains("secrets.") {
                    self.diagnostics.error(node.span, "a resource holds no templates").hint("write `${NAME}`");
                }
            }
        }
    }
}

/// The variables that hold tenants' tokens or the cluster's key. They are kept from processes and scrubbed from results.
fn token_variables(settings: &Node) -> Vec<String> {
    let tenants = settings.get("tenants").and_then(Node::as_map).into_iter().flatten();
    let tokens = tenants.filter_map(|tenant| tenant.value.get("token")?.as_str());
    let tokens = tokens.chain(settings.get("temporal").and_then(|it| it.get("api_key")?.as_str()));
    let name = |piece| if let Piece::Variable { name, .. } = piece { Some(name.to_owned()) } else { None };
    tokens.flat_map(pieces).flatten().filter_map(name).collect()
}
