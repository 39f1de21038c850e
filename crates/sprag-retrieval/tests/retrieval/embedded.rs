//! The files of an embedded index, and its cache.

use std::fs;
use std::path::{Path, PathBuf};

use rusqlite::Connection;
use sprag_retrieval::index::{self, Filter, Place};

use crate::rig::*;

fn folder(rig: &Rig) -> PathBuf {
    let mut entries = rig.folder.path().join("indexes").read_dir().unwrap().map(|entry| entry.unwrap().path());
    entries.find(|path| path.is_dir()).unwrap()
}

fn sql(folder: &Path, sql: &str) {
    Connection::open(folder.join("index.db")).unwrap().execute_batch(sql).unwrap();
}

/// A store with a copy of the index, which this process has never opened.
fn copy(rig: &Rig) -> Rig {
    let other = Rig::embedded();
    let target = other.folder.path().join("indexes").join(folder(rig).file_name().unwrap());
    fs::create_dir_all(&target).unwrap();
    sql(&folder(rig), &format!("VACUUM INTO '{}/index.db'", target.display()));
    other
}

#[tokio::test]
async fn a_store_in_memory_is_refused_at_use() {
    let index = index::open("docs", &Rig::embedded().entry, &Place::default()).unwrap();
    failed(index.space().await, "index_failed", "in memory");
}

#[tokio::test]
async fn reading_makes_no_file() {
    let rig = Rig::embedded();
    failed(matching(&*rig.index(), "x").await, "index_empty", "");
    assert_eq!(rig.folder.path().read_dir().unwrap().count(), 0);
}

#[tokio::test]
async fn a_later_format_is_refused_even_while_open() {
    let rig = Rig::embedded();
    put(&*rig.index(), "a", &["x"]).await;
    sql(&folder(&rig), "PRAGMA user_version = 2");
    failed(try_put(&*rig.index(), "a", &["y"]).await, "index_failed", "format 2");
    failed(matching(&*rig.index(), "x").await, "index_failed", "format 2");
}

#[tokio::test]
async fn damage_is_never_read_as_empty() {
    let rig = Rig::embedded();
    put(&*rig.index(), "a", &["x", "y"]).await;
    let harms: [fn(&Path); 9] = [
        |folder| fs::remove_file(folder.join("index.db")).unwrap(),
        |folder| fs::write(folder.join("index.db"), "").unwrap(),
        |folder| fs::write(folder.join("index.db"), [7; 20_000]).unwrap(),
        |folder| fs::File::options().write(true).open(folder.join("index.db")).unwrap().set_len(16384).unwrap(),
        |folder| sql(folder, "DROP TABLE sketches"),
        |folder| sql(folder, "DELETE FROM writes"),
        |folder| sql(folder, "DELETE FROM chunks"),
        |folder| sql(folder, "DELETE FROM sketches WHERE chunk = 1"),
        |folder| sql(folder, "UPDATE chunks SET vector = x'00'"),
    ];
    for harm in harms {
        let harmed = copy(&rig);
        harm(&folder(&harmed));
        failed(nearest(&*harmed.index(), 9, "{}").await, "index_failed", "damaged");
    }
}

#[tokio::test]
async fn the_cache_notices_a_file_that_was_replaced() {
    let (rig, other) = (Rig::embedded(), Rig::embedded());
    let two = |first, second| vec![chunk("first", first, "{}"), chunk("second", second, "{}")];
    rig.index().put("a", "d", &plane(), two(0.0, 90.0)).await.unwrap();
    other.index().put("a", "d", &plane(), two(90.0, 0.0)).await.unwrap();
    assert_eq!(texts(nearest(&*rig.index(), 1, "{}").await), ["first"]);
    let (place, backup) = (folder(&rig), copy(&other));
    fs::remove_dir_all(&place).unwrap();
    failed(nearest(&*rig.index(), 1, "{}").await, "index_empty", "");
    fs::rename(folder(&backup), place).unwrap();
    assert_eq!(texts(nearest(&*rig.index(), 1, "{}").await), ["second"]);
}

#[tokio::test]
async fn the_cache_follows_puts_across_its_blocks() {
    let (rig, wide, mut random) = (Rig::embedded(), space(None, 8000), fastrand::Rng::with_seed(2));
    let index = rig.index();
    let mut gone: Option<Vec<f32>> = None;
    for round in 0..12 {
        let chunks: Vec<_> = (0..25).map(|_| unit((0..8000).map(|_| random.f32() - 0.5).collect())).collect();
        let (source, last) = (round.min(6).to_string(), chunks[24].vector.clone());
        index.put(&source, "d", &wide, chunks).await.unwrap();
        let hit = index.nearest(&wide, &last, 1, &Filter::default()).await.unwrap().remove(0);
        assert_eq!((hit.source, hit.position), (source, 24));
        if let Some(gone) = std::mem::replace(&mut gone, (round >= 6).then_some(last)) {
            assert!(index.nearest(&wide, &gone, 1, &Filter::default()).await.unwrap()[0].score < 0.5);
        }
    }
}
