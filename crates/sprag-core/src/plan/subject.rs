//! What the argument of a policy's rule is matched against.

use crate::Value;
use crate::source::tidy_path;

#[derive(Debug)]
pub(crate) enum Subject {
    Text(String),
    Script(String),
    Path(Path),
    /// Arguments of which none is the first, as those of an MCP tool.
    Fields {
        json: String,
        /// Each scalar, with the name of the argument that it is in.
        values: Vec<(String, String)>,
    },
}

/// A file, as seen from the workspace and from the root. A rule may use either.
#[derive(Debug)]
pub(crate) struct Path {
    /// From the root, with its `..` parts, which mean something else after a link.
    given: String,
    pub spelled: [String; 2],
    /// Where its links lead.
    pub real: [String; 2],
}

impl Subject {
    pub fn path(workspace: &str, path: &str) -> Self {
        let given = if path.starts_with('/') { path.to_owned() } else { format!("{workspace}/{path}") };
        let spelled = sides(workspace, tidy_path(&given), path);
        Self::Path(Path { given, real: spelled.clone(), spelled })
    }

    /// The same, with the links of a path followed by `real_path`.
    pub fn followed(mut self, workspace: &str, real_path: impl Fn(&str) -> Option<String>) -> Self {
        if let Self::Path(path) = &mut self
            && let Some(real) = real_path(&path.given).map(|real| tidy_path(&real))
            && real != path.spelled[1]
        {
            path.real = sides(workspace, real.clone(), &real);
        }
        self
    }

    pub fn fields(args: &Value) -> Self {
        fn scalars(name: &str, value: &Value, found: &mut Vec<(String, String)>) {
            match value {
                Value::List(list) => list.iter().for_each(|element| scalars(name, element, found)),
                Value::Object(map) => map.iter().for_each(|(_, field)| scalars(name, field, found)),
                scalar => found.push((name.to_owned(), scalar.to_text().into_owned())),
            }
        }
        let mut values = Vec::new();
        args.as_object().into_iter().flat_map(|map| map.iter()).for_each(|(name, it)| scalars(name, it, &mut values));
        Self::Fields { json: args.to_string(), values }
    }

    pub fn text(&self) -> &str {
        match self {
            Self::Text(text) | Self::Script(text) | Self::Fields { json: text, .. } => text,
            Self::Path(path) => &path.spelled[0],
        }
    }
}

fn sides(workspace: &str, full: String, outside: &str) -> [String; 2] {
    let inside = full.strip_prefix(workspace.trim_end_matches('/')).and_then(|rest| rest.strip_prefix('/'));
    [inside.map_or_else(|| tidy_path(outside), str::to_owned), full]
}
