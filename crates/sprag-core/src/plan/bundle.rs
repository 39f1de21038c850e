//! The files of a workflow. A run keeps them by content, so that editing one never strands it.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::resources::Swaps;
use crate::value::digest;

/// Where the checker gets files from.
pub trait Files {
    /// The text of a file, or why there is none.
    fn read(&self, path: &str) -> Result<Arc<str>, String>;

    /// The path of the nearest `sprag.yaml` above a workflow file.
    fn settings_for(&self, path: &str) -> Option<String>;

    fn swaps(&self) -> Swaps {
        Swaps::new()
    }
}

/// Every file that the checker read for one workflow, as written.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Bundle {
    pub entry: String,
    pub files: BTreeMap<String, Arc<str>>,
    /// For each workflow file that has one, its `sprag.yaml`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub settings: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub swaps: Swaps,
}

impl Bundle {
    /// The same for the same contents, however the paths were spelt.
    pub fn digest(&self) -> String {
        let mut texts: Vec<&str> = self.files.values().map(|text| &**text).collect();
        texts.sort_unstable();
        digest(self.files.get(&self.entry).map(|text| &**text).into_iter().chain(texts))
    }
}

impl Files for Bundle {
    fn read(&self, path: &str) -> Result<Arc<str>, String> {
        self.files.get(path).cloned().ok_or_else(|| "it is not among the workflow's files".to_owned())
    }

    fn settings_for(&self, path: &str) -> Option<String> {
        self.settings.get(path).cloned()
    }

    fn swaps(&self) -> Swaps {
        self.swaps.clone()
    }
}
