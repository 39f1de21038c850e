//! Rows from SQLite and PostgreSQL tables.

use sprag_core::Value;
use sprag_retrieval::documents::Store;
use sprag_runtime::Failure;

use crate::rig::*;
use sprag_testbed::postgres;

/// A table, which `statements` make under the name `TABLE_`.
fn table(kind: &str, statements: &str) -> Rig {
    let name = sprag_testbed::fresh_name();
    let statements = statements.replace("TABLE_", &name);
    let home = if kind == "sqlite" { ("path", "data.db") } else { ("url", &*postgres::shared().url) };
    let rig = Rig::of(&[("kind", kind), home, ("table", &name), ("key", "id")]);
    match kind {
        "sqlite" => {
            rusqlite::Connection::open(rig.folder.path().join("data.db")).unwrap().execute_batch(&statements).unwrap()
        }
        _ => drop(postgres::shared().sql(&statements)),
    }
    rig
}

fn both(statements: &str) -> [Rig; 2] {
    ["sqlite", "postgres"].map(|kind| table(kind, statements))
}

/// `more` has `fields` and `tenant`, and any settings to change.
async fn fetch(rig: &Rig, ids: &str, more: &str) -> Result<Value, Failure> {
    let (mut entry, mut more) = (rig.entry.as_object().unwrap().clone(), map(more));
    let fields = more.remove("fields").map(|it| it.as_list().unwrap().iter().map(|it| it.to_text().into()).collect());
    let tenant = more.remove("tenant");
    more.iter().for_each(|(key, value)| drop(entry.insert(key.clone(), value.clone())));
    let (store, ids) = (Store::open("people", &entry.into()).unwrap(), json(ids));
    let reach = |path: &str| Ok(rig.folder.path().join(path));
    store.fetch(ids.as_list().unwrap(), fields, tenant.as_ref().and_then(Value::as_str), reach).await
}

async fn expect(rig: &Rig, ids: &str, more: &str, rows: &str, missing: &str) {
    let expected = json(&format!(r#"{{"rows": {rows}, "missing": {missing}}}"#));
    assert_eq!(fetch(rig, ids, more).await.unwrap().to_string(), expected.to_string(), "{}", rig.setting("kind"));
}

const PEOPLE: &str = r#"CREATE TABLE TABLE_ (id integer PRIMARY KEY, name varchar(3), "a""b" text);
    INSERT INTO TABLE_ VALUES (1, 'Ann', 'x'), (2, 'Bob', 'x'), (7, '7', NULL)"#;

#[tokio::test]
async fn rows_come_in_the_order_of_their_ids() {
    for rig in &both(PEOPLE) {
        let missing = r#"[3, "007", "7.0", "1 OR 1=1", "1\u0000", 18446744073709551615]"#;
        let ids = format!(r#"["2", 1, 2, {}"#, &missing[1..]);
        expect(rig, &ids, r#"{"fields": ["name"]}"#, r#"[{"name": "Bob"}, {"name": "Ann"}, {"name": "Bob"}]"#, missing)
            .await;
        expect(rig, "[7]", "{}", r#"[{"id": 7, "name": "7", "a\"b": null}]"#, "[]").await;
        expect(rig, "[]", "{}", "[]", "[]").await;
        let (ids, by_name) =
            (r#"[7, "Anna", "ann", "'", "\u0000", "Bob"]"#, r#"{"key": "name", "fields": ["a\"b", "id"]}"#);
        let rows = r#"[{"a\"b": null, "id": 7}, {"a\"b": "x", "id": 2}]"#;
        expect(rig, ids, by_name, rows, r#"["Anna", "ann", "'", "\u0000"]"#).await;
        let many = fetch(rig, &format!("{:?}", Vec::from_iter(0..10_000)), "{}").await.unwrap();
        assert_eq!(many.get("missing").unwrap().as_list().unwrap().len(), 9997);
    }
}

#[tokio::test]
async fn what_is_unknown_or_ambiguous_is_an_error() {
    for rig in &both(PEOPLE) {
        let code = "documents_failed";
        let error = failed(fetch(rig, "[]", r#"{"fields": ["nmae"]}"#).await, code, "no column `nmae`");
        assert_eq!(error.hint.as_deref(), Some("did you mean `name`?"));
        failed(fetch(rig, r#"["idd"]"#, r#"{"key": "idd"}"#).await, code, "no column `idd`");
        failed(fetch(rig, "[1]", r#"{"tenant_column": "org", "tenant": "org"}"#).await, code, "no column `org`");
        failed(fetch(rig, "[1]", r#"{"table": "no\"where"}"#).await, code, "no table `no\"where`");
        failed(fetch(rig, r#"["x"]"#, r#"{"key": "a\"b"}"#).await, code, "several rows");
        failed(fetch(rig, "[null]", "{}").await, "invalid_arguments", "a string or an integer");
        failed(fetch(rig, "[1]", r#"{"fields": []}"#).await, "invalid_arguments", "`fields`");
    }
}

#[tokio::test]
async fn a_tenant_gets_only_its_rows() {
    for rig in &both(
        "CREATE TABLE TABLE_ (id int, org text); INSERT INTO TABLE_ VALUES (1, 'a'), (1, 'A'), (2, 'b'), (3, NULL)",
    ) {
        expect(rig, "[1, 2, 3]", r#"{"tenant_column": "org", "tenant": "a"}"#, r#"[{"id": 1, "org": "a"}]"#, "[2, 3]")
            .await;
        failed(fetch(rig, "[3]", r#"{"tenant_column": "org"}"#).await, "documents_failed", "no tenant");
    }
}

const UUID: &str = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11";

#[tokio::test]
async fn sqlite_values_lose_nothing() {
    let rig = &table(
        "sqlite",
        "CREATE TABLE TABLE_ (id, v); INSERT INTO TABLE_ VALUES (1, 9223372036854775807), ('2', 2.0), (3, x'00ff'),
            (4, 1e999), (5, CAST(x'ff' AS TEXT)), (x'a0eebc999c0b4ef8bb6d6bb9bd380a11', 'u')",
    );
    let rows = r#"[{"v": 9223372036854775807}, {"v": 2.0},
        {"v": {"$bytes": "AP8=", "mime": "application/octet-stream"}}, {"v": "Infinity"}, {"v": "u"}]"#;
    expect(rig, &format!(r#"["1", 2, 3, 4, "{UUID}"]"#), r#"{"fields": ["v"]}"#, rows, "[]").await;
    failed(fetch(rig, "[5]", "{}").await, "documents_failed", "not UTF-8");
}

#[tokio::test]
async fn an_sqlite_file_is_never_made() {
    let rig = &table("sqlite", PEOPLE);
    fault(fetch(rig, "[1]", r#"{"path": "other.db"}"#).await, "cannot open");
    assert!(!rig.folder.path().join("other.db").exists());
    std::fs::write(rig.folder.path().join("notes.txt"), "no database").unwrap();
    failed(fetch(rig, "[1]", r#"{"path": "notes.txt"}"#).await, "documents_failed", "not a database");
}

#[tokio::test]
async fn postgres_values_lose_nothing() {
    let columns = [
        ("9223372036854775807", "9223372036854775807"),
        ("12345678901234567890.123456789012345678900", r#""12345678901234567890.123456789012345678900""#),
        ("ARRAY[1.10, NULL]", r#"["1.10", null]"#),
        ("ARRAY[2, 0.30000000000000004, 1e300, 'NaN']::float8[]", r#"[2.0, 0.30000000000000004, 1e300, "NaN"]"#),
        ("0.1::float4", "0.1"),
        ("'2025-01-31 12:00:00.123456+02'::timestamptz", r#""2025-01-31T10:00:00.123456+00:00""#),
        ("'2025-01-31'::date", r#""2025-01-31""#),
        (
            r#"'{"z": [2.0], "a": "\"0.12345678901234567890"}'::json"#,
            r#"{"z": [2.0], "a": "\"0.12345678901234567890"}"#,
        ),
        (r"'\x00ff'::bytea", r#"{"$bytes": "AP8=", "mime": "application/octet-stream"}"#),
        (r"ARRAY['\x00ff'::bytea, NULL]", r#"[{"$bytes": "AP8=", "mime": "application/octet-stream"}, null]"#),
        ("'[true, false, 1.5e3, 0.0, 0.10000000000000001]'::json", "[true, false, 1500.0, 0.0, 0.1]"),
        ("NULL::bytea", "null"),
        ("NULL::text", "null"),
        ("ARRAY[[true], [false]]", "[[true], [false]]"),
        ("'1 day'::interval", r#""1 day""#),
    ];
    let selected: String = (0..).zip(columns).map(|(n, (sql, _))| format!(", {sql} AS c{n}")).collect();
    let row: String = (0..).zip(columns).map(|(n, (_, json))| format!(r#", "c{n}": {json}"#)).collect();
    let rig = &table("postgres", &format!("CREATE VIEW TABLE_ AS SELECT '{UUID}'::uuid AS id{selected}"));
    let ids = format!(r#"["{}", "no uuid"]"#, UUID.to_uppercase());
    expect(rig, &ids, "{}", &format!(r#"[{{"id": "{UUID}"{row}}}]"#), r#"["no uuid"]"#).await;

    for json in
        ["'[0.12345678901234567891]'::jsonb", "'9007199254740993.0'::jsonb", "'1e-400'::jsonb", "'[1e-400]'::json"]
    {
        let rig = &table("postgres", &format!("CREATE VIEW TABLE_ AS SELECT 1 AS id, {json} AS v"));
        failed(fetch(rig, "[1]", "{}").await, "documents_failed", "more digits");
    }
}

#[tokio::test]
async fn an_id_finds_only_the_key_that_it_spells() {
    let cases = [
        ("7::numeric", "7", r#""007", "7.0", "abc""#),
        ("'epoch'::date", "1970-01-01", r#""epoch", "x""#),
        (r#"'a'::"char""#, "a", r#""abc""#),
    ];
    for (key, id, others) in cases {
        let rig = &table("postgres", &format!("CREATE VIEW TABLE_ AS SELECT {key} AS id"));
        expect(rig, &format!(r#"["{id}", {others}]"#), "{}", &format!(r#"[{{"id": "{id}"}}]"#), &format!("[{others}]"))
            .await;
    }
}

#[tokio::test]
async fn a_string_id_uses_the_index_of_its_key() {
    // A scan of the whole table would come to the row that divides by zero.
    let rig = &table(
        "postgres",
        "CREATE TABLE TABLE__all AS SELECT n AS id, md5(n::text)::uuid AS uuid FROM generate_series(1, 20000) n;
         CREATE INDEX ON TABLE__all (id); CREATE INDEX ON TABLE__all (uuid); ANALYZE TABLE__all;
         CREATE VIEW TABLE_ AS SELECT * FROM TABLE__all WHERE 100000 / (id - 9999) != 0",
    );
    expect(rig, r#"["1"]"#, r#"{"fields": ["id"]}"#, r#"[{"id": 1}]"#, "[]").await;
    let by_uuid = r#"{"fields": ["id"], "key": "uuid"}"#;
    expect(rig, r#"["c4ca4238a0b923820dcc509a6f75849b"]"#, by_uuid, r#"[{"id": 1}]"#, "[]").await;
}
