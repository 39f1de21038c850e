//! The strict form of expressions.
//!
//! `a.b` becomes `a|__need("a.b", "b")`, which fails where the value is absent, and under `default` or `is defined`
//! it becomes `a|__try("b")`. Every text returned here may be followed by a filter.

use minijinja::machinery::ast::{self, BinOpKind, CallArg, CompareOpKind, Expr, UnaryOpKind};

use super::filters::{FILTERS, FUNCTIONS, TESTS};
use super::lower::{Key, Lower, Read, quote, range};
use crate::suggest;

/// Filters that can give no value.
const PARTIAL: [&str; 7] = ["first", "last", "min", "max", "attr", "default", "d"];

impl Lower<'_> {
    pub(super) fn expr(&mut self, expr: &Expr<'_>) -> String {
        self.operand(expr, false)
    }

    /// An expression inside text, where `{{ "a" if b }}` prints nothing when `b` is false.
    pub(super) fn printed(&mut self, expr: &Expr<'_>) -> String {
        match expr {
            Expr::IfExpr(choice) if choice.false_expr.is_none() => {
                format!("{}|default('')", self.choice(choice, false))
            }
            _ => self.expr(expr),
        }
    }

    /// The keys of an expression that is nothing but a name and literal keys. Call it after `expr`.
    pub(super) fn plain_path(&self, expr: &Expr<'_>) -> Option<Vec<Key>> {
        let ([read], Expr::Var(_)) = (self.reads.as_slice(), links(expr).0) else { return None };
        read.keys.iter().map(|(key, _)| (*key != Key::Computed).then(|| key.clone())).collect()
    }

    fn operand(&mut self, expr: &Expr<'_>, guarded: bool) -> String {
        match expr {
            Expr::Var(_) | Expr::GetAttr(_) | Expr::GetItem(_) => self.path(expr, guarded),
            Expr::Const(constant) => match (constant.value.as_str(), constant.value.is_number()) {
                (Some(text), _) => quote(text),
                (None, true) => format!("{:?}", constant.value),
                (None, false) => constant.value.to_string().to_lowercase(),
            },
            Expr::Slice(slice) => {
                let list = self.expr(&slice.expr);
                let bounds = [&slice.start, &slice.stop, &slice.step];
                let bounds = bounds.map(|bound| bound.as_ref().map_or(String::new(), |bound| self.expr(bound)));
                format!("({list})[{}]", bounds.join(":"))
            }
            Expr::UnaryOp(unary) => match unary.op {
                UnaryOpKind::Not => format!("(not {})", self.expr(&unary.expr)),
                UnaryOpKind::Neg => format!("(-({}))", self.expr(&unary.expr)),
            },
            Expr::BinOp(binary) => format!("({})", self.binary(binary)),
            Expr::Compare(chain) => self.chain(chain),
            Expr::IfExpr(choice) => self.choice(choice, guarded),
            Expr::Filter(filter) => self.filter(filter, guarded),
            Expr::Test(test) => {
                self.known("test", test.name, TESTS, range(test.span()).start);
                let operand = self.operand(&test.expr, matches!(test.name, "defined" | "undefined"));
                format!("({operand} is {}({}))", test.name, self.arguments(&test.args, false))
            }
            Expr::Call(call) => self.call(call),
            Expr::List(list) => format!("[{}]", self.several(&list.items)),
            Expr::Tuple(tuple) => format!("[{}]", self.several(&tuple.items)),
            Expr::Map(map) => {
                let entry = |(key, value)| format!("{}: {}", self.expr(key), self.expr(value));
                format!("{{ {} }}", map.keys.iter().zip(&map.values).map(entry).collect::<Vec<_>>().join(", "))
            }
        }
    }

    fn several(&mut self, items: &[Expr<'_>]) -> String {
        items.iter().map(|item| self.expr(item)).collect::<Vec<_>>().join(", ")
    }

    fn path(&mut self, expr: &Expr<'_>, guarded: bool) -> String {
        let (root, links) = links(expr);
        let (head, mut place) = match root {
            Expr::Var(name) => (name.id.to_owned(), name.id.to_owned()),
            other => (self.operand(other, guarded), "(…)".to_owned()),
        };
        let (mut keys, mut arguments) = (Vec::new(), Vec::new());
        for link in links {
            let end = range(link.span()).end;
            let (key, at, argument) = match link {
                Expr::GetAttr(field) => (Key::Name(field.name.into()), end - field.name.len()..end, quote(field.name)),
                Expr::GetItem(item) => (
                    literal_key(&item.subscript_expr),
                    range(item.subscript_expr.span()),
                    self.expr(&item.subscript_expr),
                ),
                _ => continue,
            };
            place += &match &key {
                Key::Name(name) => format!(".{name}"),
                Key::Index(index) => format!("[{index}]"),
                Key::Computed => "[…]".to_owned(),
            };
            keys.push((key, at));
            arguments.push(argument);
        }
        if let Expr::Var(name) = root
            && !self.locals.iter().any(|local| local == name.id)
        {
            self.reads.push(Read {
                name: name.id.into(),
                range: range(name.span()),
                keys,
                guarded,
                facts: self.facts.clone(),
            });
        }
        if guarded {
            return format!("{head}|__try({})", arguments.join(", "));
        }
        arguments.insert(0, quote(&place));
        format!("{head}|__need({})", arguments.join(", "))
    }

    /// Without outer parentheses, so that a long chain of one operator does not nest.
    fn binary(&mut self, binary: &ast::BinOp<'_>) -> String {
        let operator = operator(&binary.op);
        let joins_text = matches!(binary.op, BinOpKind::Concat);
        let left = match &binary.left {
            Expr::BinOp(inner) if self::operator(&inner.op) == operator && chains(&binary.op) => self.binary(inner),
            other => self.expr(other) + if joins_text { "|string" } else { "" },
        };
        let right = match binary.op {
            BinOpKind::ScAnd => self.given(&binary.left, true, |lower| lower.expr(&binary.right)),
            BinOpKind::ScOr => self.given(&binary.left, false, |lower| lower.expr(&binary.right)),
            _ => self.expr(&binary.right) + if joins_text { "|string" } else { "" },
        };
        compare(&left, operator, &right)
    }

    fn chain(&mut self, chain: &ast::Compare<'_>) -> String {
        let mut left = self.expr(&chain.expr);
        let mut link = |link: &ast::CompareOp<'_>| {
            let operator = match link.op {
                CompareOpKind::Eq => "==",
                CompareOpKind::Ne => "!=",
                CompareOpKind::Lt => "<",
                CompareOpKind::Lte => "<=",
                CompareOpKind::Gt => ">",
                CompareOpKind::Gte => ">=",
                CompareOpKind::In => "in",
                CompareOpKind::NotIn => "not in",
            };
            let right = self.expr(&link.expr);
            compare(&std::mem::replace(&mut left, right.clone()), operator, &right)
        };
        let text = chain.ops.iter().map(&mut link).collect::<Vec<_>>().join(" and ");
        // Each middle operand is written twice, so chains inside chains double the text at every level.
        if text.len() > 100_000 {
            self.mistake(range(chain.expr.span()), "this chain of comparisons is too long".into(), None);
            return "none".into();
        }
        format!("({text})")
    }

    fn choice(&mut self, choice: &ast::IfExpr<'_>, guarded: bool) -> String {
        let condition = self.expr(&choice.test_expr);
        let then = self.given(&choice.test_expr, true, |lower| lower.operand(&choice.true_expr, guarded));
        match &choice.false_expr {
            Some(otherwise) => {
                let otherwise = self.given(&choice.test_expr, false, |lower| lower.operand(otherwise, guarded));
                format!("({then} if {condition} else {otherwise})")
            }
            None => format!("({then} if {condition})"),
        }
    }

    fn filter(&mut self, filter: &ast::Spanned<ast::Filter<'_>>, guarded: bool) -> String {
        self.known("filter", filter.name, FILTERS, range(filter.span()).start);
        // In `a | default(b)` either may be absent. Only the result must be there.
        let is_default = matches!(filter.name, "default" | "d");
        let operand = filter.expr.as_ref().map_or(String::new(), |operand| self.operand(operand, is_default));
        let text = format!("{operand}|{}({})", filter.name, self.arguments(&filter.args, is_default));
        if guarded || filter.expr.is_none() || !PARTIAL.contains(&filter.name) {
            return text;
        }
        format!("{text}|__need({})", quote(&format!("… | {}", filter.name)))
    }

    fn call(&mut self, call: &ast::Spanned<ast::Call<'_>>) -> String {
        let callee = match &call.expr {
            Expr::Var(name) => {
                if !self.locals.iter().any(|local| local == name.id) {
                    self.known("function", name.id, FUNCTIONS, range(name.span()).start);
                }
                name.id.to_owned()
            }
            Expr::GetAttr(method) if matches!(&method.expr, Expr::Var(name) if name.id == "loop") => {
                format!("loop.{}", method.name)
            }
            other => {
                let end = range(other.span()).end;
                let name = if let Expr::GetAttr(method) = other { method.name } else { "" };
                self.mistake(end - name.len()..end, "values have no methods".into(), Some(instead_of_method(name)));
                "range".to_owned()
            }
        };
        format!("{callee}({})", self.arguments(&call.args, false))
    }

    fn arguments(&mut self, arguments: &[CallArg<'_>], guarded: bool) -> String {
        let argument = |argument: &CallArg<'_>| match argument {
            CallArg::Pos(value) => self.operand(value, guarded),
            CallArg::Kwarg(name, value) => format!("{name}={}", self.operand(value, guarded)),
            CallArg::PosSplat(values) => format!("*({})", self.expr(values)),
            CallArg::KwargSplat(values) => format!("**({})", self.expr(values)),
        };
        arguments.iter().map(argument).collect::<Vec<_>>().join(", ")
    }

    fn known(&mut self, kind: &str, name: &str, known: &[&'static str], start: usize) {
        if !known.contains(&name) {
            let hint = match (kind, name) {
                ("function", "len") => Some("write `… | length`".to_owned()),
                ("test", "null") => Some("write `is none`".to_owned()),
                ("function", _) if FILTERS.contains(&name) => Some(format!("write `… | {name}`")),
                _ => suggest::closest(name, known.iter().copied()).map(|meant| format!("did you mean `{meant}`?")),
            };
            self.mistake(start..start + name.len(), format!("unknown {kind} `{name}`"), hint);
        }
    }
}

/// What a chain of fields and subscripts starts from, and its links from the inside out.
fn links<'e, 's>(mut expr: &'e Expr<'s>) -> (&'e Expr<'s>, Vec<&'e Expr<'s>>) {
    let mut links = Vec::new();
    loop {
        let inner = match expr {
            Expr::GetAttr(field) => &field.expr,
            Expr::GetItem(item) => &item.expr,
            root => break (root, links.into_iter().rev().collect()),
        };
        links.push(std::mem::replace(&mut expr, inner));
    }
}

fn literal_key(subscript: &Expr<'_>) -> Key {
    let Expr::Const(constant) = subscript else { return Key::Computed };
    match (constant.value.as_str(), constant.value.as_usize().filter(|_| constant.value.is_integer())) {
        (Some(name), _) => Key::Name(name.into()),
        (None, Some(index)) => Key::Index(index),
        (None, None) => Key::Computed,
    }
}

fn compare(left: &str, operator: &str, right: &str) -> String {
    match operator {
        "<" | "<=" | ">" | ">=" => format!("{left}|__order('{operator}', {right})"),
        _ => format!("{left} {operator} {right}"),
    }
}

fn chains(op: &BinOpKind) -> bool {
    matches!(op, BinOpKind::ScAnd | BinOpKind::ScOr | BinOpKind::Add | BinOpKind::Mul | BinOpKind::Concat)
}

fn operator(op: &BinOpKind) -> &'static str {
    match op {
        BinOpKind::Eq => "==",
        BinOpKind::Ne => "!=",
        BinOpKind::Lt => "<",
        BinOpKind::Lte => "<=",
        BinOpKind::Gt => ">",
        BinOpKind::Gte => ">=",
        BinOpKind::ScAnd => "and",
        BinOpKind::ScOr => "or",
        BinOpKind::Add => "+",
        BinOpKind::Sub => "-",
        BinOpKind::Mul => "*",
        BinOpKind::Div => "/",
        BinOpKind::FloorDiv => "//",
        BinOpKind::Rem => "%",
        BinOpKind::Pow => "**",
        BinOpKind::Concat => "~",
        BinOpKind::In => "in",
    }
}

fn instead_of_method(name: &str) -> String {
    let instead = match name {
        "strip" => "… | trim",
        "startswith" => "… is startingwith('text')",
        "endswith" => "… is endingwith('text')",
        "keys" => "… | list",
        "values" => "… | items | map('last') | list",
        "get" => "….key | default(…)",
        "splitlines" => "… | lines",
        _ if FILTERS.contains(&name) => return format!("write `… | {name}`"),
        _ => return "use a filter, as in `… | upper`".into(),
    };
    format!("write `{instead}`")
}
