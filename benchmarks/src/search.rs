//! The search of an embedded index, beside FAISS's flat index on the same vectors.

use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use sprag_core::{Map, Value};
use sprag_retrieval::index::{self, Chunk, Filter, Place, Space};

use crate::{Figure, Result, python, quantile};

const SOURCES: usize = 1000;
const CHUNKS: usize = 100;
const DIMENSION: usize = 384;
const QUERIES: usize = 200;
const TOP: usize = 10;

/// For each query, its time and the numbers of the vectors that it found.
type Answers = Vec<(Duration, Vec<usize>)>;

pub fn search() -> Result<Vec<Figure>> {
    let folder = tempfile::tempdir()?;
    let mut random = fastrand::Rng::with_seed(1);
    let [vectors, queries] =
        [SOURCES * CHUNKS, QUERIES].map(|count| Vec::from_iter((0..count).map(|_| unit(&mut random))));
    let (filling, ours) = sprag(folder.path(), &vectors, &queries)?;
    let theirs = faiss(folder.path(), &vectors, &queries)?;
    let sorted = |found: &[usize]| std::collections::BTreeSet::from_iter(found.to_vec());
    for answers in &theirs {
        if answers.len() != QUERIES || ours.iter().zip(answers).any(|(a, b)| sorted(&a.1) != sorted(&b.1)) {
            return Err(format!("sprag and FAISS differ on the top {TOP}").into());
        }
    }
    let median = |answers: &Answers| quantile(&mut Vec::from_iter(answers.iter().map(|it| it.0)), 0.5) / 1e3;
    let faster = theirs.iter().map(median).fold(f64::INFINITY, f64::min);
    Ok(vec![
        Figure::new("100,000 vectors of 384 dimensions", median(&ours), "ms", None),
        Figure::new("the same in FAISS's flat index", faster, "ms", None),
        Figure::new("the ratio", median(&ours) / faster, "", 1.5),
        Figure::new("the first search of a process", ours[0].0.as_secs_f64() * 1e3, "ms", None),
        Figure::new("filling the index", filling.as_secs_f64(), "s", None),
    ])
}

fn unit(random: &mut fastrand::Rng) -> Vec<f32> {
    // A sum of uniform numbers is bell-shaped, as the parts of an embedding are.
    let vector: Vec<f32> = (0..DIMENSION).map(|_| (0..4).map(|_| random.f32() - 0.5).sum()).collect();
    let length = vector.iter().map(|part| part * part).sum::<f32>().sqrt();
    vector.iter().map(|part| part / length).collect()
}

/// How long filling took, and the answers.
#[tokio::main]
async fn sprag(folder: &Path, vectors: &[Vec<f32>], queries: &[Vec<f32>]) -> Result<(Duration, Answers)> {
    let (entry, space) = (Value::object([("kind", "embedded".into())]), Space { model: None, dimension: DIMENSION });
    let open = |store| index::open("docs", &entry, &Place { store_folder: Some(folder.join(store)), tenant: None });
    let began = Instant::now();
    for (source, vectors) in vectors.chunks(CHUNKS).enumerate() {
        let chunk = |vector: &Vec<f32>| Chunk { text: "a chunk".into(), vector: vector.clone(), metadata: Map::new() };
        let chunks = vectors.iter().map(chunk).collect();
        open("filled")?.put(&source.to_string(), "", &space, chunks).await.map_err(|failure| format!("{failure:?}"))?;
    }
    let filling = began.elapsed();
    // Under another name, the process has neither a connection to it nor anything of it in memory.
    fs::rename(folder.join("filled"), folder.join("store"))?;
    let mut answers = Vec::new();
    for query in queries {
        let began = Instant::now();
        let hits = open("store")?.nearest(&space, query, TOP, &Filter::default()).await;
        let time = began.elapsed();
        let number = |hit: index::Hit| Ok(hit.source.parse::<usize>()? * CHUNKS + hit.position as usize);
        let hits = hits.map_err(|failure| format!("{failure:?}"))?;
        answers.push((time, hits.into_iter().map(number).collect::<Result<_>>()?));
    }
    Ok((filling, answers))
}

/// Its answers with one thread, and with one for each core.
fn faiss(folder: &Path, vectors: &[Vec<f32>], queries: &[Vec<f32>]) -> Result<[Answers; 2]> {
    for (name, vectors) in [("vectors", vectors), ("queries", queries)] {
        fs::write(folder.join(name), Vec::from_iter(vectors.iter().flatten().flat_map(|part| part.to_le_bytes())))?;
    }
    let mut command = python::command("faiss", "flat.py")?;
    command.arg(folder).args([DIMENSION.to_string(), TOP.to_string()]);
    let printed: [Vec<(u64, Vec<usize>)>; 2] = serde_json::from_slice(&python::run(&mut command)?)?;
    Ok(printed.map(|answers| answers.into_iter().map(|(nanos, found)| (Duration::from_nanos(nanos), found)).collect()))
}
