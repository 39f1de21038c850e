//! Which calls are allowed, need an approval or are denied.

use std::time::Duration;

use super::Subject;
use crate::Value;
use crate::source::tidy_path;

/// Words that stand before a command and are no part of it.
const KEYWORDS: [&str; 9] = ["if", "then", "elif", "else", "while", "until", "do", "!", "{"];
/// Programs that run a command which follows their own options.
const WRAPPERS: [&str; 13] =
    ["command", "doas", "env", "eval", "exec", "nice", "nohup", "setsid", "stdbuf", "sudo", "time", "timeout", "xargs"];
/// How far into a command another is looked for.
const MAX_LEADING_WORDS: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Verdict {
    Allow,
    Ask,
    Deny,
}

/// `name` or `name(argument)`, in both of which `*` stands for any text.
#[derive(Clone, Debug)]
pub(crate) struct Rule {
    pub text: String,
    name: String,
    argument: Option<String>,
    /// If it can name only MCP tools: their servers, each with its entry.
    pub servers: Vec<(String, Value)>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Policy {
    pub allow: Vec<Rule>,
    pub ask: Vec<Rule>,
    pub deny: Vec<Rule>,
    /// After this long without an answer, an approval is denied.
    pub timeout: Option<Duration>,
}

impl Rule {
    pub fn parse(text: &str) -> Result<Self, String> {
        let (name, argument) = match text.split_once('(') {
            Some((name, rest)) => (name, Some(rest.strip_suffix(')').ok_or("this rule lacks its closing `)`")?)),
            None => (text, None),
        };
        Ok(Self { text: text.to_owned(), argument: argument.map(str::to_owned), ..Self::named(name.trim()) })
    }

    /// One that speaks of every call of the tools that `pattern` names.
    pub fn named(pattern: &str) -> Self {
        Self { text: pattern.to_owned(), name: pattern.to_owned(), argument: None, servers: Vec::new() }
    }

    pub fn is_whole(&self) -> bool {
        self.argument.as_deref().is_none_or(|argument| argument == "*")
    }

    /// Whether it could name a tool of this MCP server.
    pub fn may_name_tool_of(&self, server: &str) -> bool {
        match self.name.split_once('.') {
            Some((head, _)) => matches(head, server),
            None => self.name.split_once('*').is_some_and(|(head, _)| server.starts_with(head)),
        }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn names(&self, tool: &str) -> bool {
        matches(&self.name, tool)
    }

    /// The two sides of `name=pattern`, which is how a rule picks one of `Subject::Fields`.
    pub fn field(&self) -> Option<(&str, &str)> {
        let is_name = |name: &str| !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || "_-".contains(c));
        self.argument.as_deref()?.split_once('=').filter(|(name, _)| is_name(name))
    }

    /// Any value is enough to restrict a call. It may be a path, so its tidy form counts too.
    fn touches_field(&self, values: &[(String, String)]) -> bool {
        let fits = |pattern, value: &str| matches(pattern, value) || matches(pattern, &tidy_path(value));
        values.iter().any(|(name, value)| {
            self.argument.as_deref().is_some_and(|pattern| fits(pattern, value))
                || self.field().is_some_and(|(field, pattern)| field == name && fits(pattern, value))
        })
    }

    /// To allow a call, each value that the rule speaks of must fit, and not climb out of it by `..`.
    fn covers_fields(&self, values: &[(String, String)]) -> bool {
        let Some(argument) = self.argument.as_deref().filter(|_| !self.is_whole()) else { return true };
        let (field, pattern) = self.field().map_or((None, argument), |(field, pattern)| (Some(field), pattern));
        let mut meant = values.iter().filter(|(name, _)| field.is_none_or(|field| field == name)).peekable();
        let climbs = |value: &str| value.split('/').any(|part| part == "..") && !matches(pattern, &tidy_path(value));
        meant.peek().is_some() && meant.all(|(_, value)| matches(pattern, value) && !climbs(value))
    }

    fn covers(&self, tool: &str, part: &str) -> bool {
        self.names(tool) && self.argument.as_deref().is_none_or(|argument| matches(argument, part))
    }
}

impl Policy {
    /// The verdict of the rules, if any rule speaks of this call, and the rule that denies it.
    pub fn judge(&self, tool: &str, subject: &Subject) -> Option<(Verdict, Option<&Rule>)> {
        let (whole, is_script) = (subject.text(), matches!(subject, Subject::Script(_)));
        let line = if is_script { Line::read(whole) } else { Line { commands: vec![whole.into()], hides_more: false } };
        let path = if let Subject::Path(path) = subject { Some(path) } else { None };
        let places = path.into_iter().flat_map(|path| path.spelled.iter().chain(&path.real)).map(String::as_str);
        // Only what restricts looks inside a command: `PATH=. git status` is not the `git status` that was allowed.
        let inner = line.commands.iter().filter(|_| is_script).flat_map(|command| commands_within(command));
        let parts: Vec<&str> = inner.chain([whole]).chain(places).collect();
        let touches = |rule: &&Rule| {
            parts.iter().any(|part| rule.covers(tool, part))
                || matches!(subject, Subject::Fields { values, .. } if rule.names(tool) && rule.touches_field(values))
        };
        if let Some(rule) = self.deny.iter().find(touches) {
            return Some((Verdict::Deny, Some(rule)));
        }
        let by_argument = |rule: &Rule| rule.names(tool) && rule.argument.is_some();
        let is_opaque = line.hides_more && [&self.deny, &self.ask].into_iter().flatten().any(by_argument);
        if is_opaque || self.ask.iter().any(|rule| touches(&rule)) {
            return Some((Verdict::Ask, None));
        }
        let is_allowed = |part: &str| self.allow.iter().any(|rule| rule.covers(tool, part));
        let allows = |part: &String| match subject {
            Subject::Text(_) | Subject::Script(_) => is_allowed(part),
            Subject::Path(path) => path.real.iter().any(|place| is_allowed(place)),
            Subject::Fields { values, .. } => self.allow.iter().any(|it| it.names(tool) && it.covers_fields(values)),
        };
        if self.allow.iter().any(|rule| rule.names(tool) && rule.argument.is_none()) {
            return Some((Verdict::Allow, None));
        }
        let verdict = if !line.hides_more && line.commands.iter().all(allows) { Verdict::Allow } else { Verdict::Ask };
        line.commands.iter().any(allows).then_some((verdict, None))
    }
}

/// The commands of a shell line, each with single spaces and without quotes.
struct Line {
    commands: Vec<String>,
    /// It substitutes or redirects, or cannot be read for sure, so its commands do not tell all that it does.
    hides_more: bool,
}

impl Line {
    fn read(script: &str) -> Self {
        let (mut commands, mut command, mut hides_more, mut quote) = (Vec::new(), String::new(), false, None);
        let mut chars = script.chars().peekable();
        while let Some(c) = chars.next() {
            match (quote, c) {
                (Some(open), _) if c == open => quote = None,
                (Some('\''), _) => command.push(c),
                (_, '\\') => command.extend(chars.next().filter(|next| *next != '\n')),
                (_, '`') | (None, '(' | ')' | '<' | '>') => {
                    hides_more = true;
                    commands.push(std::mem::take(&mut command));
                }
                (_, '$') if matches!(chars.peek(), Some('(' | '{' | '\'')) => hides_more = true,
                (None, '\'' | '"') => quote = Some(c),
                // A quote inside a comment opens nothing.
                (None, '#') if command.is_empty() || command.ends_with([' ', '\t']) => {
                    hides_more |= std::iter::from_fn(|| chars.next_if(|next| *next != '\n')).any(|c| ";&|".contains(c));
                }
                (None, ';' | '&' | '|' | '\n') => commands.push(std::mem::take(&mut command)),
                _ => command.push(c),
            }
        }
        commands.push(command);
        let tidy = |command: &String| command.split_whitespace().collect::<Vec<_>>().join(" ");
        let commands = commands.iter().map(tidy).filter(|command| !command.is_empty()).collect();
        Self { commands, hides_more: hides_more || quote.is_some() }
    }
}

/// A command, and those that it may run: after keywords, assignments or a wrapper, and without the program's folder.
fn commands_within(command: &str) -> Vec<&str> {
    let (mut found, mut is_wrapped) = (Vec::new(), false);
    let rests = std::iter::successors(Some(command), |rest| Some(rest.split_once(' ')?.1));
    for rest in rests.take(MAX_LEADING_WORDS) {
        let word = rest.split_once(' ').map_or(rest, |(word, _)| word);
        let name_at = word.rfind('/').map_or(0, |slash| slash + 1);
        found.extend([rest, &rest[name_at..]]);
        is_wrapped |= word.contains('=') || WRAPPERS.contains(&&word[name_at..]);
        if !is_wrapped && !KEYWORDS.contains(&word) {
            break;
        }
    }
    found
}

/// Whether `text` fits `pattern`, in which `*` stands for any text.
fn matches(pattern: &str, text: &str) -> bool {
    let Some((head, rest)) = pattern.split_once('*') else { return pattern == text };
    let (middle, tail) = rest.rsplit_once('*').unwrap_or(("", rest));
    let Some(inner) = text.strip_prefix(head).and_then(|text| text.strip_suffix(tail)) else { return false };
    middle.split('*').try_fold(inner, |text, piece| Some(text.split_once(piece)?.1)).is_some()
}
