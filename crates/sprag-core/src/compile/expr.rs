//! Checks templates: their syntax, the names and fields that they read, and the files that they include.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use super::scope::{Binding, Origin, either};
use super::{Compiler, key_or_value};
use crate::fields::Field;
use crate::source::{Node, NodeKind, Span};
use crate::template::{Expr, Fact, Form, Key, Lowered, Need, Read, is_template, lower};
use crate::{Type, Value, suggest};

/// How the templates at one place are read.
#[derive(Clone, Copy)]
pub(super) struct Mode {
    pub form: Form,
    pub secrets: bool,
}

impl Mode {
    pub const PLAIN: Self = Self { form: Form::Expression, secrets: false };
}

pub(super) struct Condition {
    pub expr: Expr,
    pub if_true: Vec<Fact>,
    pub if_false: Vec<Fact>,
}

/// Where the text of a template stands in its file.
struct Place<'a> {
    span: Span,
    text: &'a str,
    /// How many bytes were put before the text to make it a template.
    added: usize,
}

/// What one template and the files that it includes turn out to need.
#[derive(Default)]
struct Gathered {
    needs: Vec<Need>,
    included: HashSet<String>,
    /// The type of the last thing read.
    ty: Type,
}

impl Compiler<'_> {
    pub(super) fn expr(&mut self, node: &Node) -> Expr {
        self.typed(node, Mode::PLAIN).0
    }

    /// A value with templates at any depth, and what is known of its type.
    pub(super) fn typed(&mut self, node: &Node, mode: Mode) -> (Expr, Type) {
        match &node.kind {
            NodeKind::Scalar(Value::String(text)) if is_template(text) => {
                let (expr, ty, _) = self.template(text, &Place { span: node.span, text, added: 0 }, mode);
                (expr, ty)
            }
            NodeKind::Scalar(value) => (Expr::Literal(value.clone()), scalar_type(value)),
            NodeKind::List(list) => {
                let (elements, types): (Vec<_>, Vec<_>) = list.iter().map(|element| self.typed(element, mode)).unzip();
                let element = types.into_iter().reduce(|all, next| either(&all, &next));
                (Expr::list(elements), Type::list(element.unwrap_or(Type::Any)))
            }
            NodeKind::Map(map) => {
                let field = |entry: &crate::source::Entry| {
                    let (expr, ty) = self.typed(&entry.value, mode);
                    ((entry.key.clone(), expr), Field::required(&entry.key, ty))
                };
                let (fields, types): (Vec<_>, Vec<_>) = map.iter().map(field).unzip();
                (Expr::object(fields), Type::Record(types.into()))
            }
        }
    }

    /// A value that must have the type `wanted`. Whatever has no template is held to it now.
    pub(super) fn expr_of(&mut self, node: &Node, wanted: &Type, mode: Mode) -> (Expr, Type) {
        let (expr, ty) = self.typed(node, mode);
        self.check_fit(node, &expr, wanted);
        (expr, ty)
    }

    fn check_fit(&mut self, node: &Node, expr: &Expr, wanted: &Type) {
        match (expr, wanted.shape()) {
            (Expr::Literal(value), _) => {
                for problem in wanted.conform(value).err().into_iter().flatten() {
                    let span = key_or_value(node, &problem.path, problem.message == "is not declared");
                    let subject = problem.path.last().map_or("this".to_owned(), |name| format!("`{name}`"));
                    self.diagnostics.error(span, format!("{subject} {}", problem.message)).maybe_hint(problem.hint);
                }
            }
            (Expr::Object(given), Type::Record(fields)) => {
                self.diagnostics.keys(node, &fields.iter().map(|field| &*field.name).collect::<Vec<_>>());
                for field in fields.iter() {
                    match (node.get(&field.name), given.iter().find(|(key, _)| *key == field.name)) {
                        (Some(_), Some((_, Expr::Literal(Value::Null)))) if field.optional => {}
                        (Some(node), Some((_, expr))) => self.check_fit(node, expr, &field.ty),
                        _ if field.optional => {}
                        _ => drop(self.diagnostics.required(node, &field.name)),
                    }
                }
            }
            (Expr::Template(_), _)
            | (_, Type::Any)
            | (Expr::Object(_), Type::Object)
            | (Expr::List(_), Type::List(_)) => {}
            _ => drop(self.diagnostics.expect(node, wanted.describe(), None::<()>)),
        }
    }

    /// A condition, with or without braces.
    pub(super) fn condition(&mut self, node: &Node) -> Condition {
        let constant = |value: Value| {
            let if_true = if value == Value::Bool(true) { Vec::new() } else { vec![Fact::Holds("false".into(), true)] };
            Condition { expr: Expr::Literal(value), if_true, if_false: Vec::new() }
        };
        let text = match node.as_scalar() {
            Some(Value::String(text)) if !text.trim().is_empty() => text.trim(),
            Some(Value::Bool(flag)) => return constant((*flag).into()),
            _ => {
                self.diagnostics.expect(node, "a condition such as `total > 3`", None::<()>);
                return constant(true.into());
            }
        };
        let (source, added) =
            if text.starts_with("{{") { (text.to_owned(), 0) } else { (format!("{{{{ {text} }}}}"), 3) };
        let (expr, _, lowered) = self.template(&source, &Place { span: node.span, text, added }, Mode::PLAIN);
        let Some(Lowered { form, if_true, if_false, .. }) = lowered else { return constant(true.into()) };
        if form != Form::Expression {
            let hint = "write the whole condition inside one `{{ … }}`, or without braces";
            self.diagnostics.error(node.span, "this condition gives text, not a boolean").hint(hint);
        }
        Condition { expr, if_true, if_false }
    }

    fn template(&mut self, source: &str, place: &Place<'_>, mode: Mode) -> (Expr, Type, Option<Lowered>) {
        let failed = (Expr::Template(Arc::new(crate::template::Template::broken())), Type::Any, None);
        let Some(lowered) = self.lowered(source, &self.unit.path.clone(), place, mode.form) else { return failed };
        let mut gathered = Gathered::default();
        self.gather(&lowered, place, mode, (&[], &[]), &mut gathered);
        let ty = match lowered.form {
            Form::Expression if lowered.path.is_some() => gathered.ty,
            Form::Expression => Type::Any,
            Form::Text | Form::Url => Type::String,
        };
        let added = self.templates.add(source, &lowered, gathered.needs);
        match self.diagnostics.report(place.span, added) {
            Some(template) => (Expr::Template(Arc::new(template)), ty, Some(lowered)),
            None => failed,
        }
    }

    fn lowered(&mut self, source: &str, file: &str, place: &Place<'_>, form: Form) -> Option<Lowered> {
        let lowered = lower(source, file, form);
        for mistake in lowered.as_ref().map_or_else(std::slice::from_ref, |lowered| &lowered.mistakes) {
            let span = self.span_in(place, &mistake.range);
            self.diagnostics.error(span, &mistake.message).maybe_hint(mistake.hint.clone());
        }
        lowered.ok()
    }

    /// The place in the file of a range of a template. Quotes, escapes and indentation shift it, so it is looked up
    /// by its text.
    fn span_in(&self, place: &Place<'_>, range: &Range<usize>) -> Span {
        let written = self.diagnostics.source(place.span.file).text.get(place.span.start..place.span.end);
        let find = || {
            let start = range.start.checked_sub(place.added)?;
            let piece = place.text.get(start..range.end - place.added).filter(|piece| !piece.is_empty())?;
            let (at, _) = written?.match_indices(piece).nth(place.text[..start].matches(piece).count())?;
            Some(Span { start: place.span.start + at, end: place.span.start + at + piece.len(), ..place.span })
        };
        find().unwrap_or(place.span)
    }

    /// `outer` holds the variables and facts of the templates that include this one.
    fn gather(
        &mut self,
        lowered: &Lowered,
        place: &Place<'_>,
        mode: Mode,
        outer: (&[String], &[Fact]),
        into: &mut Gathered,
    ) {
        for read in lowered.reads.iter().filter(|read| !outer.0.contains(&read.name)) {
            into.ty = self.given(outer.1, |compiler| compiler.check_read(read, place, mode, &mut into.needs));
        }
        for include in &lowered.includes {
            let named_at = self.span_in(place, &include.range);
            self.unit.outside_references += 1;
            if self.check_cycle(&include.path, named_at).is_none() || !into.included.insert(include.path.clone()) {
                continue;
            }
            let Some((file, lowered)) = self.include(&include.path, named_at) else { continue };
            let text = self.diagnostics.source(file).text.clone();
            let place = Place { span: Span { file, start: 0, end: text.len() }, text: &text, added: 0 };
            let (locals, facts) = ([outer.0, &include.locals].concat(), [outer.1, &include.facts].concat());
            self.open_files.push(include.path.clone());
            self.nested(named_at, |compiler| compiler.gather(&lowered, &place, mode, (&locals, &facts), into));
            self.open_files.pop();
        }
    }

    fn include(&mut self, path: &str, named_at: Span) -> Option<(usize, Arc<Lowered>)> {
        if let Some(known) = self.read.includes.get(path) {
            return known.clone();
        }
        let read = self.open(path, named_at).and_then(|file| {
            let text = self.diagnostics.source(file).text.clone();
            let place = Place { span: Span { file, start: 0, end: text.len() }, text: &text, added: 0 };
            let lowered = self.lowered(&text, path, &place, Form::Text)?;
            let added = self.templates.add_file(path, &lowered);
            self.diagnostics.report(place.span, added).map(|()| (file, Arc::new(lowered)))
        });
        self.read.includes.insert(path.to_owned(), read.clone());
        read
    }

    fn check_read(&mut self, read: &Read, place: &Place<'_>, mode: Mode, needs: &mut Vec<Need>) -> Type {
        let first_key = read.keys.first().and_then(|(key, range)| match key {
            Key::Name(name) => Some((name.clone(), self.span_in(place, range))),
            _ => None,
        });
        // Finding the exact place costs time, so it is done only for a message.
        let at = |compiler: &Self| compiler.span_in(place, &read.range);
        match (read.name.as_str(), self.find(&read.name)) {
            ("state", _) => self.read_state(first_key, needs),
            ("secrets", _) => self.read_secret(first_key, at(self), mode, needs),
            (name, None) => self.unknown_name(name, at(self)),
            (name, Some((depth, Binding { shape, origin }))) => {
                let need =
                    if let Origin::Args(tool) = &origin { Need::Args(tool.clone()) } else { Need::Name(name.into()) };
                if let Origin::Step { index, when } = origin {
                    self.unit.frames[depth].uses.reads.entry(index).or_insert(place.span);
                    if !read.guarded && !when.is_empty() {
                        self.check_ran(name, &when, &read.facts, at(self));
                    }
                }
                self.unit.needs.push((depth, need.clone()));
                if !needs.contains(&need) {
                    needs.push(need);
                }
                return self.check_fields(read, shape.value, place);
            }
        }
        Type::Any
    }

    fn read_state(&mut self, key: Option<(Arc<str>, Span)>, needs: &mut Vec<Need>) {
        let mut keys = match key {
            Some((key, at)) if self.find_state(&key).is_none() => return self.unknown_state(&key, at),
            Some((key, _)) => vec![key],
            None => self.state_keys(),
        };
        for key in &keys {
            let Some((owner, _)) = self.find_state(key) else { continue };
            self.unit.needs.push((owner, Need::State(vec![key.clone()])));
            for frame in &mut self.unit.frames[owner..] {
                frame.uses.state_read.insert(key.clone());
            }
        }
        match needs.iter_mut().find(|need| matches!(need, Need::State(_))) {
            Some(Need::State(known)) => {
                keys.retain(|key| !known.contains(key));
                known.extend(keys);
            }
            _ => needs.push(Need::State(keys)),
        }
    }

    fn read_secret(&mut self, name: Option<(Arc<str>, Span)>, at: Span, mode: Mode, needs: &mut Vec<Need>) {
        if !mode.secrets {
            let hint = "a secret may stand in `env`, `headers`, `query` and `url` alone, so that it is never recorded";
            return self.diagnostics.error(at, "`secrets` cannot be read here").hint(hint);
        }
        let Some((name, _)) = name else {
            return self.diagnostics.error(at, "a secret is read by its literal name").hint("write `secrets.NAME`");
        };
        self.found.secrets.insert(name.clone());
        self.unit.needs.push((0, Need::Secrets(vec![name.clone()])));
        match needs.iter_mut().find(|need| matches!(need, Need::Secrets(_))) {
            Some(Need::Secrets(known)) => known.push(name),
            _ => needs.push(Need::Secrets(vec![name])),
        }
    }

    /// Follows the keys of a read through what is known of its type.
    fn check_fields(&mut self, read: &Read, mut ty: Type, place: &Place<'_>) -> Type {
        let mut path = read.name.clone();
        for (key, range) in &read.keys {
            let (name, hint) = match (ty.shape(), key) {
                (Type::List(element), Key::Index(_) | Key::Computed) => {
                    (ty, path) = (Type::clone(element), path + "[…]");
                    continue;
                }
                (Type::Record(fields), Key::Name(name)) => match fields.iter().find(|field| field.name == *name) {
                    Some(field) => {
                        (ty, path) = (field.ty.clone(), format!("{path}.{name}"));
                        continue;
                    }
                    None => (name, suggest::hint(name, fields.iter().map(|field| &*field.name))),
                },
                (Type::List(_), Key::Name(name)) if &**name == "length" => (name, Some("write `… | length`".into())),
                (Type::List(_), Key::Name(name)) => (
                    name,
                    Some(format!("it is a list: take one element with `[0]`, or use `| map(attribute='{name}')`")),
                ),
                (Type::String | Type::Integer | Type::Number | Type::Boolean, Key::Name(name)) => {
                    (name, Some(format!("it is {}", ty.describe())))
                }
                _ => return Type::Any,
            };
            // Under a guard, a field that is absent is allowed. One that looks like a slip is still refused.
            let is_slip = hint.as_ref().is_some_and(|hint| hint.starts_with("did you mean"));
            let (span, message) = (self.span_in(place, range), format!("`{path}` has no field `{name}`"));
            match read.guarded && !is_slip {
                true => self.diagnostics.note(span, message).maybe_hint(hint),
                false => self.diagnostics.error(span, message).maybe_hint(hint),
            }
            return Type::Any;
        }
        ty
    }

    /// Reports each `{{ name }}` of a name in scope in a script, where it would stay as it is.
    pub(super) fn check_script(&mut self, node: &Node) {
        let Some(text) = self.diagnostics.string(node) else { return };
        for (at, _) in text.match_indices("{{") {
            let inside = text[at + 2..].trim_start_matches(['-', '(', ' ', '\t', '\n']);
            let name = inside.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').next().unwrap_or("");
            // Go templates, as `docker --format` takes them, have an `index` of their own.
            let is_go = name == "index" && inside[name.len()..].trim_start().starts_with(['.', '$', '(']);
            if !is_go && (matches!(name, "state" | "secrets") || self.find(name).is_some()) {
                let end = text[at..].find("}}").map_or(text.len(), |length| at + length + 2);
                let span = self.span_in(&Place { span: node.span, text, added: 0 }, &(at..end));
                let template = crate::value::shorten(&text[at..end], 60);
                let hint =
                    format!("pass the value through `env`: {{script: '… \"$VALUE\"', env: {{VALUE: \"{template}\"}}}}");
                self.diagnostics.error(span, "a script is not a template").hint(hint);
            }
        }
    }
}

fn scalar_type(value: &Value) -> Type {
    match value {
        Value::Bool(_) => Type::Boolean,
        Value::Integer(_) => Type::Integer,
        Value::Float(_) => Type::Number,
        Value::String(_) => Type::String,
        _ => Type::Any,
    }
}
