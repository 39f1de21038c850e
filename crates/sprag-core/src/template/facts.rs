//! What is known where a condition holds. The checker uses it to tell a guarded read from one that may find nothing.

use std::sync::{Arc, LazyLock};

use minijinja::Environment;
use minijinja::machinery::ast::{BinOpKind, CallArg, Expr, UnaryOpKind};

use super::lower::Lower;

/// Enough to work out a guard such as `list | default([]) | length > 0`.
const GUARD_FUEL: u64 = 1_000;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Fact {
    /// This name has a value.
    Defined(Arc<str>),
    /// This condition, spelt in one canonical way, has this outcome.
    Holds(Arc<str>, bool),
}

/// What follows from `condition` being `outcome`.
pub(super) fn facts(condition: &Expr<'_>, outcome: bool) -> Vec<Fact> {
    let mut found = Vec::new();
    add_facts(condition, outcome, &mut found);
    found
}

fn add_facts(condition: &Expr<'_>, outcome: bool, found: &mut Vec<Fact>) {
    match condition {
        Expr::UnaryOp(not) if matches!(not.op, UnaryOpKind::Not) => add_facts(&not.expr, !outcome, found),
        Expr::BinOp(both) if matches!((&both.op, outcome), (BinOpKind::ScAnd, true) | (BinOpKind::ScOr, false)) => {
            add_facts(&both.left, outcome, found);
            add_facts(&both.right, outcome, found);
        }
        _ => {
            if let Some(inner) = without_default(condition, outcome) {
                add_facts(inner, outcome, found);
            }
            found.extend(guarded_name(condition, outcome).map(Fact::Defined));
            found.push(holds(condition, outcome));
        }
    }
}

/// One spelling for `a != b`, `not b == a` and the like.
fn holds(condition: &Expr<'_>, outcome: bool) -> Fact {
    let spelt = |expr| Lower::canonical(expr).0;
    let (text, outcome) = match condition {
        Expr::BinOp(it) => match it.op {
            BinOpKind::Eq | BinOpKind::Ne => {
                let mut sides = [spelt(&it.left), spelt(&it.right)];
                sides.sort();
                (sides.join(" == "), outcome == matches!(it.op, BinOpKind::Eq))
            }
            BinOpKind::Lt | BinOpKind::Gte => {
                (format!("{} < {}", spelt(&it.left), spelt(&it.right)), outcome == matches!(it.op, BinOpKind::Lt))
            }
            BinOpKind::Gt | BinOpKind::Lte => {
                (format!("{} < {}", spelt(&it.right), spelt(&it.left)), outcome == matches!(it.op, BinOpKind::Gt))
            }
            _ => (spelt(condition), outcome),
        },
        _ => (spelt(condition), outcome),
    };
    Fact::Holds(text.into(), outcome)
}

/// `x`, for `x | default(c)` with an outcome that the constant `c` does not have.
fn without_default<'e, 's>(expr: &'e Expr<'s>, outcome: bool) -> Option<&'e Expr<'s>> {
    let Expr::Filter(filter) = expr else { return None };
    match (filter.name, filter.args.first()) {
        ("default" | "d", Some(CallArg::Pos(Expr::Const(or)))) if or.value.is_true() != outcome => filter.expr.as_ref(),
        _ => None,
    }
}

/// The one name that a condition reads, if without a value for it the condition would not be `outcome`.
fn guarded_name(condition: &Expr<'_>, outcome: bool) -> Option<Arc<str>> {
    static EMPTY: LazyLock<Environment<'static>> = LazyLock::new(|| super::environment(GUARD_FUEL));
    let (text, reads) = Lower::canonical(condition);
    let name = &reads.first().filter(|first| first.guarded)?.name;
    if reads.iter().any(|read| read.name != *name) {
        return None;
    }
    let when_absent = EMPTY.render_str(&format!("{{{{ not {text} }}}}"), ()).ok()? == "false";
    (when_absent != outcome).then(|| name.as_str().into())
}
