//! Documents from a PostgreSQL table or view.

use sprag_core::value::{from_json, shorten};
use sprag_core::{Error, Map, Value};
use sprag_runtime::Failure;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::{Kind as Shape, ToSql, Type};
use tokio_postgres::{Column, Row};

use super::{Found, Request, Table, as_integer, as_uuid, bytes};
use crate::postgres::{self, Access, Database, Kind, quote, quote_table};

enum Trouble {
    Database(postgres::Error),
    Refused(Error),
}

impl From<postgres::Error> for Trouble {
    fn from(error: postgres::Error) -> Self {
        Self::Database(error)
    }
}

impl From<Error> for Trouble {
    fn from(error: Error) -> Self {
        Self::Refused(error)
    }
}

pub async fn fetch(database: &Database, table: &Table, request: &Request) -> Result<Found, Failure> {
    read(database, table, request).await.map_err(|trouble| match trouble {
        Trouble::Refused(error) => error.into(),
        Trouble::Database(error) if error.kind == Kind::Unreachable => {
            Failure::Fault(table.error(&error, error.hint()))
        }
        Trouble::Database(error) if error.is(&SqlState::UNDEFINED_TABLE) => table.unknown().into(),
        Trouble::Database(error) => table.error(&error, error.hint()).into(),
    })
}

async fn read(database: &Database, table: &Table, request: &Request) -> Result<Found, Trouble> {
    let (db, name) = (database.begin(Access::Read).await?, quote_table(&table.name));
    // It is never run, so it needs no right to the columns that are not asked for.
    let all = db.prepare(&format!("SELECT * FROM {name}")).await?;
    let names: Vec<&str> = all.columns().iter().map(Column::name).collect();
    let wanted: Vec<&Column> = table.wanted(&names, request)?.into_iter().map(|at| &all.columns()[at]).collect();
    let key_type = all.columns()[table.column(&names, &table.key)?].type_();
    let (ids, is_wanted) = keys(&request.ids, &format!("t.{}", quote(&table.key)), key_type);
    let columns: String = wanted.iter().map(|column| format!(", {}", selected(column))).collect();
    let mut sql = format!(
        "SELECT wanted.place{columns} FROM unnest($1::text[]) WITH ORDINALITY AS wanted (id, place)
         JOIN {name} t ON {is_wanted}"
    );
    let mut values: Vec<&(dyn ToSql + Sync)> = vec![&ids];
    if let Some((column, tenant)) = &request.tenant {
        sql += &format!(" WHERE t.{}::text = $2 COLLATE \"C\"", quote(column));
        values.push(tenant);
    }
    let mut found = Found::default();
    let take = |row: Row| {
        let place: i64 = row.try_get(0).map_err(postgres::Error::from)?;
        let id = usize::try_from(place - 1).ok().and_then(|at| request.ids.get(at));
        let id = id.ok_or_else(|| table.error("the database gave a row that was not asked for", "check `url`"))?;
        let mut fields = Map::new();
        for (at, column) in (1..).zip(&wanted) {
            let value = value(&row, at, column.type_()).map_err(|why| table.unreadable(column.name(), id, why))?;
            fields.insert(column.name(), value);
        }
        Ok::<_, Trouble>(found.add(table, id, fields, row.raw_size_bytes())?)
    };
    db.for_each(&sql, &values, take).await?;
    db.commit().await?;
    Ok(found)
}

/// Each id that a key of this type could equal, and the condition that the key equals `wanted.id`.
fn keys(ids: &[String], key: &str, of: &Type) -> (Vec<Option<String>>, String) {
    let each = |text: fn(&str) -> Option<String>| ids.iter().map(|id| text(id)).collect();
    let texts = || each(|id| (!id.contains('\0')).then(|| id.to_owned()));
    // The id is cast and the key is not, so the key's index serves. The type has no length, which would cut the id.
    let cast = |to: &str| format!("{key} = wanted.id::{to}");
    let as_text = format!("{key}::text = wanted.id");
    match *of {
        Type::INT2 | Type::INT4 | Type::INT8 => (each(|id| as_integer(id).map(|it| it.to_string())), cast("int8")),
        Type::UUID => (each(|id| as_uuid(id).map(|it| format!("{it:032x}"))), cast("uuid")),
        Type::NUMERIC => {
            (each(|id| is_decimal(id).then(|| id.to_owned())), format!("{} AND {as_text}", cast("numeric")))
        }
        _ if *of == Type::BPCHAR || of.name() == "citext" => {
            (texts(), cast(&format!("{}.{}", quote(of.schema()), quote(of.name()))))
        }
        // A cast could read into an id what it does not say, such as a date into `today`.
        _ => (texts(), as_text),
    }
}

fn is_decimal(id: &str) -> bool {
    let is_digits = |part: &str| !part.is_empty() && part.bytes().all(|byte| byte.is_ascii_digit());
    id.strip_prefix('-').unwrap_or(id).splitn(2, '.').all(is_digits)
}

/// How the values of a type, or the elements of its arrays, are sent.
#[derive(PartialEq)]
enum Form {
    /// As PostgreSQL's JSON, which has times in ISO 8601.
    Json,
    /// The same, but that writes 2.0 as 2.
    Float,
    /// As their text, so that a `numeric` keeps every digit.
    Text,
}

fn form(of: &Type) -> Form {
    match *of {
        Type::BOOL | Type::INT2 | Type::INT4 | Type::INT8 | Type::JSON | Type::JSONB => Form::Json,
        Type::DATE | Type::TIMESTAMP | Type::TIMESTAMPTZ => Form::Json,
        Type::FLOAT4 | Type::FLOAT8 => Form::Float,
        _ => match of.kind() {
            Shape::Array(inner) | Shape::Domain(inner) => form(inner),
            _ => Form::Text,
        },
    }
}

fn selected(column: &Column) -> String {
    let (name, of) = (format!("t.{}", quote(column.name())), column.type_());
    match form(of) {
        _ if [Type::BYTEA, Type::BYTEA_ARRAY].contains(of) => name,
        Form::Json | Form::Float => format!("to_json({name})::text"),
        Form::Text if matches!(of.kind(), Shape::Array(_)) => format!("to_json({name}::text[])::text"),
        Form::Text => format!("to_json({name}::text)::text"),
    }
}

fn value(row: &Row, at: usize, of: &Type) -> Result<Value, String> {
    if *of == Type::BYTEA {
        return Ok(row.try_get::<_, Option<&[u8]>>(at).map_err(|error| error.to_string())?.map(bytes).into());
    }
    if *of == Type::BYTEA_ARRAY {
        let list = row.try_get::<_, Option<Vec<Option<&[u8]>>>>(at).map_err(|error| error.to_string())?;
        return Ok(list.map(|list| Value::from_iter(list.into_iter().map(|it| Value::from(it.map(bytes))))).into());
    }
    let Some(json) = row.try_get::<_, Option<&str>>(at).map_err(|error| error.to_string())? else {
        return Ok(Value::Null);
    };
    let value = from_json(json)?;
    match form(of) {
        Form::Float => Ok(as_floats(value)),
        Form::Json => rounded_number(json).map_or(Ok(value), |number| {
            Err(format!("the number {} has more digits than a 64-bit float keeps", shorten(number, 40)))
        }),
        Form::Text => Ok(value),
    }
}

fn as_floats(value: Value) -> Value {
    match value {
        Value::Integer(number) => Value::Float(number as f64),
        Value::List(list) => list.iter().cloned().map(as_floats).collect(),
        other => other,
    }
}

/// A fraction in valid JSON that no float was written as.
fn rounded_number(json: &str) -> Option<&str> {
    let (mut in_string, mut escaped) = (false, false);
    let is_outside_number = move |character: char| {
        in_string ^= character == '"' && !escaped;
        escaped = in_string && character == '\\' && !escaped;
        in_string || !(character.is_ascii_digit() || ".eE+-".contains(character))
    };
    let digits = |number: &str| {
        String::from_iter(number.chars().take_while(|it| !"eE".contains(*it)).filter(char::is_ascii_digit))
            .trim_matches('0')
            .to_owned()
    };
    let is_rounded = |number: &&str| {
        let (written, float) = (digits(number), number.parse::<f64>().unwrap_or(0.0));
        let places = written.len().clamp(1, 17) - 1;
        written != digits(&format!("{float:.places$e}")) && written != digits(&format!("{float:e}"))
    };
    json.split(is_outside_number).filter(|number| number.contains(['.', 'e', 'E'])).find(is_rounded)
}
