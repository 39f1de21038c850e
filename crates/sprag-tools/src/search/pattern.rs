//! A glob, and the folders in which it can match.

use globset::{GlobBuilder, GlobMatcher};
use sprag_core::value::shorten;
use sprag_core::{Error, Value};

use crate::arguments::invalid;

const MAX_GLOB: usize = 1024;
const MAX_BRACES: usize = 32;

/// It matches paths from the folder where a search starts.
pub struct Pattern {
    whole: GlobMatcher,
    is_negated: bool,
    /// Its first parts, each of which matches one name: as written, and compiled.
    leading: Vec<(String, GlobMatcher)>,
    /// What follows those parts can match at any depth.
    is_open: bool,
}

impl Pattern {
    /// The `pattern` of `glob`, in which `*.md` matches at the top only.
    pub fn of_paths(pattern: &Value) -> Result<Self, Error> {
        Self::new(&pattern.to_text(), false)
    }

    /// The `glob` of `grep`, in which `*.md` matches at any depth, and `!*.md` matches all other files.
    pub fn of_filter(glob: &Value) -> Result<Self, Error> {
        let glob = glob.to_text();
        let (text, is_negated) = glob.strip_prefix('!').map_or((&*glob, false), |rest| (rest, true));
        let is_name = !text.contains('/') && !text.is_empty();
        Self::new(&if is_name { format!("**/{text}") } else { text.to_owned() }, is_negated)
    }

    fn new(text: &str, is_negated: bool) -> Result<Self, Error> {
        let refuse = |why: &str| invalid(format!("`{}` cannot be used as a glob: {why}", shorten(text, 100)));
        let parts: Vec<&str> = text.split('/').filter(|part| *part != ".").collect();
        if text.len() > MAX_GLOB || text.matches('{').count() > MAX_BRACES {
            return Err(refuse(&format!("it has more than {MAX_GLOB} bytes or {MAX_BRACES} braces")));
        } else if text.starts_with('/') || parts.contains(&"..") {
            return Err(refuse("it leaves the folder that is searched").hint("give the folder as `path`"));
        } else if parts.is_empty() || parts.contains(&"") {
            return Err(
                refuse("a part of it is empty").hint("`docs/*` matches the files in `docs`, and `docs/**` all below")
            );
        }
        let compile =
            |glob: &str| GlobBuilder::new(glob).literal_separator(true).build().map(|it| it.compile_matcher());
        let whole = compile(&parts.join("/")).map_err(|error| refuse(&error.kind().to_string()))?;
        // A part does not compile by itself if its `/` was inside braces or brackets.
        let one_name = |part: &&str| match compile(part) {
            Ok(matcher) if !is_negated && !part.contains("**") => Some((part.to_string(), matcher)),
            _ => None,
        };
        let leading: Vec<_> = parts.iter().map_while(one_name).collect();
        Ok(Self { whole, is_negated, is_open: leading.len() < parts.len(), leading })
    }

    pub fn matches(&self, path: &str) -> bool {
        self.whole.is_match(path) != self.is_negated
    }

    /// Whether a file can match below the folder `name`, given that one can in its parent, which lies `depth` deep.
    pub fn may_match_in(&self, depth: usize, name: &str) -> bool {
        self.leading.get(depth).is_none_or(|(_, part)| part.is_match(name))
            && (self.is_open || depth + 1 < self.leading.len())
    }

    /// Whether it spells out this name at this depth, which asks for it although a search would leave it out.
    pub fn names(&self, depth: usize, name: &str) -> bool {
        self.leading.get(depth).is_some_and(|(written, _)| written == name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_folder_that_holds_a_match_is_passed_over() {
        let parts = ["a", "b", "*", "**", "?", "{a,b}", "{a/b,b}", "{a,b/a/b}", "[ab]", "a*", r"\a", "."];
        let mut random = fastrand::Rng::with_seed(6);
        let mut path_of = |parts: &[&str]| {
            (0..random.usize(1..=4)).map(|_| parts[random.usize(..parts.len())]).collect::<Vec<_>>().join("/")
        };
        let mut matched = 0;
        for _ in 0..200 {
            let text = path_of(&parts);
            let Ok(pattern) = Pattern::of_paths(&text.as_str().into()) else { continue };
            for path in (0..30).map(|_| path_of(&["a", "b", "ab"])).filter(|path| pattern.matches(path)) {
                let mut folders = path.split('/').enumerate().take(path.matches('/').count());
                assert!(folders.all(|(depth, name)| pattern.may_match_in(depth, name)), "{text} misses {path}");
                matched += 1;
            }
        }
        assert!(matched > 300, "{matched}");
    }
}
