//! Decides each column's decimal mark from the numbers in the file.

use sprag_core::value::shorten;
use sprag_core::{Error, Type};

use super::cell::Cell;
use super::number::{Decimal, Spelling, spelling};
use super::{Request, refuse};

/// The mark of each field. `None` where each of its cells has only one reading.
pub struct Decimals(Vec<Option<Decimal>>);

impl Decimals {
    pub fn of(&self, field: usize) -> Option<Decimal> {
        self.0.get(field).copied().flatten()
    }
}

#[derive(Default)]
struct Column {
    point: bool,
    comma: bool,
    /// The first cell such as `1,234` and the first such as `1.234`, with their places.
    doubts: [Option<(String, String)>; 2],
}

/// What the cells of the numeric fields have shown so far.
pub struct Evidence(Vec<Option<Column>>);

impl Evidence {
    pub fn new(request: &Request) -> Self {
        let is_open = |ty: &Type| request.options.decimal.is_none() && matches!(ty, Type::Integer | Type::Number);
        Self(request.columns.fields.iter().map(|field| is_open(field.ty.shape()).then(Column::default)).collect())
    }

    pub fn see(&mut self, field: usize, cell: &Cell, place: impl FnOnce() -> String) {
        let (Some(Some(column)), Some(text)) = (self.0.get_mut(field), cell.as_str()) else { return };
        match spelling(text) {
            Spelling::Silent => {}
            Spelling::Shows(Decimal::Point) => column.point = true,
            Spelling::Shows(Decimal::Comma) => column.comma = true,
            Spelling::Ambiguous => {
                column.doubts[usize::from(text.contains('.'))].get_or_insert_with(|| (place(), shorten(text, 40)));
            }
        }
    }

    /// A column's own cells count first, and then those of the others. With neither, `1.234` is a fraction if
    /// `points_are_usual` in this kind of file and the field takes fractions.
    pub fn decide(self, points_are_usual: bool, request: &Request) -> Result<Decimals, Error> {
        let columns = || self.0.iter().flatten();
        let file = (columns().any(|column| column.point), columns().any(|column| column.comma));
        let stated = request.options.decimal.map(|mark| if mark == ',' { Decimal::Comma } else { Decimal::Point });
        let mut marks = Vec::new();
        for (column, field) in self.0.iter().zip(&request.columns.fields) {
            let doubt = column.as_ref().and_then(|column| Some((column, column.doubts.iter().flatten().next()?)));
            let Some((column, (place, text))) = doubt else {
                marks.push(stated);
                continue;
            };
            let is_plain = points_are_usual && column.doubts[0].is_none() && matches!(field.ty.shape(), Type::Number);
            marks.push(Some(match if column.point || column.comma { (column.point, column.comma) } else { file } {
                (true, false) => Decimal::Point,
                (false, true) => Decimal::Comma,
                (false, false) if is_plain => Decimal::Point,
                _ => {
                    let [point, comma] = ["'.'", "','"].map(|mark| request.caller.option("decimal", mark));
                    let why = "could have a decimal mark or a thousands separator, and the other numbers do not tell";
                    return Err(refuse(format!("{place}: \"{text}\" in column `{}` {why}", field.name))
                        .hint(format!("name the decimal mark: {point} or {comma}")));
                }
            }));
        }
        Ok(Decimals(marks))
    }
}
