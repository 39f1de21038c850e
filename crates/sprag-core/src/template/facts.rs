//! What is known where a condition holds. The checker uses it to tell a guarded read from one that may find nothing.

use minijinja::machinery::ast::{BinOpKind, CallArg, Expr, UnaryOpKind};

use super::lower::Lower;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Fact {
    /// This name has a value.
    Defined(String),
    /// This condition, spelt in one canonical way, has this outcome.
    Holds(String, bool),
}

/// What follows from `condition` being `outcome`.
pub(super) fn facts(condition: &Expr<'_>, outcome: bool) -> Vec<Fact> {
    let defined = match condition {
        Expr::UnaryOp(not) if matches!(not.op, UnaryOpKind::Not) => return facts(&not.expr, !outcome),
        Expr::BinOp(both) if matches!((&both.op, outcome), (BinOpKind::ScAnd, true) | (BinOpKind::ScOr, false)) => {
            return [facts(&both.left, outcome), facts(&both.right, outcome)].concat();
        }
        Expr::Test(test) if test.name == if outcome { "defined" } else { "undefined" } => Some(&test.expr),
        Expr::BinOp(equal) if outcome && matches!(equal.op, BinOpKind::Eq) => {
            let compared = equal.right.as_const();
            defaulted(&equal.left).filter(|(_, or)| compared.is_some_and(|it| it != *or)).map(|(inner, _)| inner)
        }
        _ => match defaulted(condition) {
            Some((inner, or)) if or.is_true() != outcome => {
                let own = Fact::Holds(Lower::canonical(condition), outcome);
                return facts(inner, outcome).into_iter().chain(root(inner).map(Fact::Defined)).chain([own]).collect();
            }
            _ => None,
        },
    };
    let own = Fact::Holds(Lower::canonical(condition), outcome);
    defined.and_then(root).map(Fact::Defined).into_iter().chain([own]).collect()
}

/// `x` and `1` for `x | default(1)`.
fn defaulted<'e, 's>(expr: &'e Expr<'s>) -> Option<(&'e Expr<'s>, minijinja::Value)> {
    let Expr::Filter(filter) = expr else { return None };
    match (filter.name, filter.args.first()) {
        ("default" | "d", Some(CallArg::Pos(or))) => Some((filter.expr.as_ref()?, or.as_const()?)),
        _ => None,
    }
}

fn root(expr: &Expr<'_>) -> Option<String> {
    match expr {
        Expr::Var(name) => Some(name.id.to_owned()),
        Expr::GetAttr(field) => root(&field.expr),
        Expr::GetItem(element) => root(&element.expr),
        _ => None,
    }
}
