//! Works out the plainest expressions without the interpreter: paths, and sums and comparisons of them.
//!
//! Most expressions are of this kind. Whatever is unusual about their values, and every error, is left to the
//! interpreter, so this decides only what has one obvious result.

use std::sync::Arc;

use minijinja::machinery::ast::{BinOpKind, Expr, UnaryOpKind};

use super::lower::Key;
use super::lower_expr::{links, literal_key};
use super::{Names, Need};
use crate::Value;

const MAX_DEPTH: usize = 8;

#[derive(Clone, Debug)]
pub(crate) enum Direct {
    Constant(Value),
    Path(Arc<str>, Vec<Key>),
    Not(Box<Direct>),
    Binary(Operator, Box<[Direct; 2]>),
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Operator {
    Add,
    Subtract,
    Multiply,
    Equal,
    Unequal,
    Less,
    AtMost,
    More,
    AtLeast,
    And,
    Or,
}

impl Direct {
    pub(super) fn of(expr: &Expr<'_>) -> Option<Self> {
        Self::within(expr, MAX_DEPTH)
    }

    pub(crate) fn is_path(&self) -> bool {
        matches!(self, Self::Path(..))
    }

    fn within(expr: &Expr<'_>, depth: usize) -> Option<Self> {
        let inner = |expr| Self::within(expr, depth.checked_sub(1)?);
        Some(match expr {
            Expr::Const(constant) if constant.value.is_integer() => Self::Constant(constant.value.as_i64()?.into()),
            Expr::Const(constant) => Self::Constant(constant.value.as_str()?.into()),
            Expr::Var(name) if name.id == "null" => Self::Constant(Value::Null),
            Expr::UnaryOp(unary) if matches!(unary.op, UnaryOpKind::Not) => Self::Not(Box::new(inner(&unary.expr)?)),
            Expr::BinOp(binary) => {
                Self::Binary(Operator::of(&binary.op)?, Box::new([inner(&binary.left)?, inner(&binary.right)?]))
            }
            _ => {
                let (Expr::Var(name), links) = links(expr) else { return None };
                let key = |link: &Expr<'_>| match link {
                    Expr::GetAttr(field) => Some(Key::Name(field.name.into())),
                    Expr::GetItem(item) => Some(literal_key(&item.subscript_expr)).filter(|key| *key != Key::Computed),
                    _ => None,
                };
                Self::Path(name.id.into(), links.into_iter().map(key).collect::<Option<_>>()?)
            }
        })
    }

    pub(super) fn eval(&self, needs: &[Need], names: &dyn Names) -> Option<Value> {
        match self {
            Self::Constant(value) => Some(value.clone()),
            Self::Path(name, keys) => {
                let (root, keys) = match (needs.iter().find(|need| need.name() == &**name)?, keys.as_slice()) {
                    (Need::State(_), [Key::Name(key), rest @ ..]) => (names.state(key)?, rest),
                    (need, keys) => (names.get(need)?, keys),
                };
                keys.iter().try_fold(&root, |value, key| key.follow(value)).cloned()
            }
            Self::Not(inner) => Some((!inner.eval(needs, names)?.as_bool()?).into()),
            Self::Binary(operator, sides) => {
                operator.apply(sides[0].eval(needs, names)?, || sides[1].eval(needs, names))
            }
        }
    }
}

impl Operator {
    fn of(kind: &BinOpKind) -> Option<Self> {
        Some(match kind {
            BinOpKind::Add => Self::Add,
            BinOpKind::Sub => Self::Subtract,
            BinOpKind::Mul => Self::Multiply,
            BinOpKind::Eq => Self::Equal,
            BinOpKind::Ne => Self::Unequal,
            BinOpKind::Lt => Self::Less,
            BinOpKind::Lte => Self::AtMost,
            BinOpKind::Gt => Self::More,
            BinOpKind::Gte => Self::AtLeast,
            BinOpKind::ScAnd => Self::And,
            BinOpKind::ScOr => Self::Or,
            _ => return None,
        })
    }

    fn apply(self, left: Value, right: impl FnOnce() -> Option<Value>) -> Option<Value> {
        match (self, &left) {
            (Self::And, Value::Bool(false)) | (Self::Or, Value::Bool(true)) => Some(left),
            (Self::And | Self::Or, Value::Bool(_)) => right()?.as_bool().map(Value::from),
            (Self::Equal, Value::String(text)) => Some((**text == *right()?.as_str()?).into()),
            (Self::Unequal, Value::String(text)) => Some((**text != *right()?.as_str()?).into()),
            _ => self.on_integers(left.as_i64()?, right()?.as_i64()?),
        }
    }

    fn on_integers(self, left: i64, right: i64) -> Option<Value> {
        Some(match self {
            Self::Add => left.checked_add(right)?.into(),
            Self::Subtract => left.checked_sub(right)?.into(),
            Self::Multiply => left.checked_mul(right)?.into(),
            Self::Equal => (left == right).into(),
            Self::Unequal => (left != right).into(),
            Self::Less => (left < right).into(),
            Self::AtMost => (left <= right).into(),
            Self::More => (left > right).into(),
            Self::AtLeast => (left >= right).into(),
            Self::And | Self::Or => return None,
        })
    }
}
