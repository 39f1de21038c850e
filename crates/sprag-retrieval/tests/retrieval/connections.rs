//! Connections to PostgreSQL, and the tables of a pgvector index.

use sprag_testbed::fresh_name;
use sprag_testbed::postgres::{self, PASSWORD};

use crate::rig::*;

fn url_with(parameters: &str) -> String {
    format!("{}?{parameters}", postgres::shared().url)
}

fn sql(statements: &str) -> String {
    postgres::shared().sql(statements)
}

#[tokio::test]
async fn a_connection_is_kept_and_renewed() {
    let (rig, name) = (Rig::pgvector(), fresh_name());
    let index = || rig.with("url", &url_with(&format!("application_name={name}")));
    let sessions = format!("FROM pg_stat_activity WHERE application_name = '{name}'");
    put(&*index(), "a", &["x"]).await;
    let first = sql(&format!("SELECT pid {sessions}"));
    assert_eq!(all(&*index()).await, ["x"]);
    assert_eq!(sql(&format!("SELECT pid {sessions}")), first);
    assert_eq!(sql(&format!("SELECT pg_terminate_backend(pid, 60000) {sessions}")), "t");
    assert_eq!(all(&*index()).await, ["x"]);
}

#[tokio::test]
async fn a_server_that_is_out_of_reach_is_a_fault() {
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    for port in [hanging_up(), silent.local_addr().unwrap().port()] {
        let url = format!("postgres://u:hunter2@127.0.0.1:{port}/db?connect_timeout=1");
        let rig = Rig::of(&[("kind", "pgvector"), ("url", &url)]);
        let error = fault(try_put(&*rig.index(), "a", &["x"]).await, "cannot reach the database");
        assert!(!format!("{error:?}").contains("hunter2"));
    }
}

#[tokio::test]
async fn passwords_and_certificates_are_checked() {
    let certificate = postgres::shared().certificate();
    let rig = Rig::pgvector();
    // The role has the same name as this password, and the server's message quotes the role.
    let wrong = rig.with("url", &postgres::shared().url.replace(&format!("sprag:{PASSWORD}"), "hunter2:hunter2"));
    assert!(!failed(wrong.space().await, "index_failed", "authentication failed").message.contains("hunter2"));

    let verified = format!("sslmode=verify-full&sslrootcert={}", certificate.display());
    for (mode, is_encrypted) in [("sslmode=disable", "f"), ("", "t"), ("sslmode=require", "t"), (&verified, "t")] {
        let name = fresh_name();
        let url = url_with(&format!("application_name={name}&{mode}")).replace("127.0.0.1", "localhost");
        rig.with("url", &url).space().await.unwrap();
        let query =
            format!("SELECT ssl FROM pg_stat_ssl JOIN pg_stat_activity USING (pid) WHERE application_name = '{name}'");
        assert_eq!(sql(&query), is_encrypted, "{mode}");
    }
    fault(rig.with("url", &url_with(&verified)).space().await, "not valid for name");
    let by_system = url_with("sslmode=verify-full").replace("127.0.0.1", "localhost");
    fault(rig.with("url", &by_system).space().await, "certificate");
}

#[tokio::test]
async fn tables_of_another_program_or_release_are_left_alone() {
    let rig = Rig::pgvector();
    let (index, table) = (&*rig.index(), rig.setting("table"));
    sql(&format!("CREATE TABLE {table} (id int)"));
    failed(try_put(index, "a", &["x"]).await, "index_failed", "only some of the tables");
    failed(matching(index, "x").await, "index_failed", "only some of the tables");
    sql(&format!("DROP TABLE {table}"));
    put(index, "a", &["x"]).await;
    sql(&format!("UPDATE {table}_indexes SET format = 2"));
    failed(try_put(index, "a", &["y"]).await, "index_failed", "format 2");
    failed(matching(index, "x").await, "index_failed", "format 2");
}

#[tokio::test]
async fn a_table_may_have_a_schema_and_any_name() {
    let (rig, schema) = (Rig::pgvector(), fresh_name());
    sql(&format!("CREATE SCHEMA {schema}"));
    let index = &*rig.with("table", &format!("{schema}.My \"chunks\"; --"));
    put(index, "a", &["x"]).await;
    assert_eq!(all(index).await, texts(matching(index, "x").await));
}

#[tokio::test]
async fn a_put_that_fails_midway_changes_nothing() {
    let rig = Rig::pgvector();
    let index = &*rig.index();
    put(index, "a", &["old"]).await;
    sql(&format!("ALTER TABLE {} ADD CHECK (position < 200)", rig.setting("table")));
    failed(try_put(index, "a", &["new"; 300]).await, "index_failed", "check constraint");
    assert_eq!(all(index).await, ["old"]);
}
