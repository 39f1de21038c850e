//! A seeded simulation of the scheduler: random workflows, run by a fake driver on a fake store and clock.
//!
//! `SPRAG_SIM_SEEDS=FROM..TO` chooses the seeds, and `--nocapture` shows what they reached. A failure prints its seed,
//! its workflow and its journal.

mod actors;
mod catalog;
mod coverage;
mod driver;
mod generate;
mod interpret;
mod ledger;
mod long;
mod model;
mod overlap;
mod owners;
mod people;
mod store;
mod text;
mod verdict;

use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::rc::Rc;
use std::sync::Arc;

use coverage::Coverage;
use driver::{Driver, Setup};
use sprag_core::catalog::Catalog;
use sprag_core::journal::{Creation, Rerun};
use sprag_core::plan::Durability;
use sprag_core::{Address, Value, compile};

const SEEDS: Range<u64> = 0..3000;
/// With fewer seeds, some rare thing may fairly not be reached.
const ENOUGH_TO_COVER: u64 = 3000;
/// One seed in so many is run again for each position of its journal, with a crash there.
const SWEPT: u64 = 100;
/// The cost of that grows with the square of the journal.
const LONGEST_SWEPT: usize = 100;
/// One seed in so many is followed by a rerun.
const RERUN: u64 = 10;
/// The search goes on past a failure, since a later one may be shorter.
const MAX_FAILURES: usize = 30;

struct Failure {
    seed: u64,
    check: String,
    story: String,
}

fn setup(seed: u64, catalog: &Catalog) -> Result<Setup, Failure> {
    let mut rng = fastrand::Rng::with_seed(seed);
    let model = generate::generate(&mut rng);
    let bundle = text::bundle(&model);
    let (workflow, diagnostics) = compile(&bundle.entry, &bundle, catalog);
    let refused =
        || Failure { seed, check: "the checker refuses the workflow".into(), story: diagnostics.render(false) };
    let durability = [Durability::Sync, Durability::Async, Durability::Exit, Durability::None][rng.usize(..7) / 2];
    let inputs = Value::object([("x", rng.u64(0..4).into())]);
    let creation = Creation { inputs, durability, seed: "seed".into(), nonce: "first".into(), ..Creation::default() };
    let workflow = Arc::new(workflow.ok_or_else(refused)?);
    Ok(Setup { model: Rc::new(model), workflow, creation, seed: rng.u64(..), crash_at: None, earlier: None })
}

/// Runs and judges one run.
fn run(seed: u64, setup: Setup, coverage: &mut Coverage, judge: &dyn Fn(&mut Driver)) -> Result<Driver, Failure> {
    let mut driver = Driver::new(setup);
    let outcome = catch_unwind(AssertUnwindSafe(|| {
        driver.run();
        verdict::check_writes_are_known(&driver);
        verdict::check_updates_count_once(&driver);
        judge(&mut driver);
    }));
    if let Err(panic) = outcome {
        let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        return Err(Failure { seed, check: text.unwrap_or("a panic").to_owned(), story: story(&driver) });
    }
    let durability = ["durability sync", "durability async", "durability exit", "durability none"];
    for what in ["runs", verdict::ending(&driver), durability[driver.durability as usize]] {
        coverage.add(what, 1);
    }
    coverage.add("events", driver.store.events.len() as u64);
    coverage.merge(&driver.coverage);
    Ok(driver)
}

fn story(driver: &Driver) -> String {
    let files = driver.setup.workflow.bundle.files.iter().map(|(path, text)| format!("{path}: {text}"));
    let events = driver.store.events.iter().take(2000).map(|event| {
        let body = serde_json::to_string(&event.body).expect("an event has a JSON form");
        format!("{:>4} {:>6}ms {:<20} {body}", event.seq, event.time.0 - driver.store.events[0].time.0, event.step)
    });
    files.chain(events).collect::<Vec<_>>().join("\n")
}

fn simulate(seed: u64, catalog: &Catalog, coverage: &mut Coverage) -> Result<(), Failure> {
    let setup = setup(seed, catalog)?;
    let first = run(seed, setup.clone(), coverage, &verdict::compare_with_interpreter)?;
    if seed.is_multiple_of(SWEPT) && first.store.events.len() <= LONGEST_SWEPT {
        coverage.add("seeds crashed at every position", 1);
        for position in 1..=first.store.events.len() {
            run(
                seed,
                Setup { crash_at: Some(position), ..setup.clone() },
                coverage,
                &verdict::compare_with_interpreter,
            )?;
        }
    }
    if seed % RERUN == 1 && first.durability != Durability::None {
        coverage.add("reruns", 1);
        let steps = &setup.model.root.block.steps;
        let step = Address::from(steps[setup.seed as usize % steps.len()].id.as_str());
        let rerun = Some(match seed / RERUN % 4 {
            0 => Rerun { from: Some(step), ..Rerun::default() },
            1 => Rerun { set: [(step, vec![1.into(), 2.into()].into())].into(), ..Rerun::default() },
            _ => Rerun::default(),
        });
        let creation = Creation { rerun, nonce: "second".into(), ..setup.creation.clone() };
        let setup =
            Setup { creation, seed: setup.seed ^ 1, earlier: Some(Rc::new(first.store.events.clone())), ..setup };
        run(seed, setup, coverage, &|rerun| verdict::check_rerun(rerun, &first))?;
    }
    Ok(())
}

#[allow(clippy::disallowed_methods, reason = "the test is the host")]
fn seeds() -> Range<u64> {
    let Some(text) = std::env::var_os("SPRAG_SIM_SEEDS") else { return SEEDS };
    let range = text.to_str().and_then(|text| text.split_once(".."));
    let range = range.and_then(|(from, to)| Some(from.parse().ok()?..to.parse().ok()?));
    range.filter(|range| !range.is_empty()).expect("SPRAG_SIM_SEEDS is FROM..TO, with FROM below TO")
}

#[test]
fn random_workflows_keep_every_promise_through_faults_and_crashes() {
    let (catalog, seeds, mut coverage) = (catalog::catalog(), seeds(), Coverage::default());
    let failures = seeds.clone().filter_map(|seed| simulate(seed, &catalog, &mut coverage).err());
    let failures: Vec<Failure> = failures.take(MAX_FAILURES).collect();
    if let Some(shortest) = failures.iter().min_by_key(|failure| failure.story.len()) {
        let line = |it: &Failure| format!("seed {}: {}", it.seed, it.check.lines().next().unwrap_or(""));
        let list = failures.iter().map(line).collect::<Vec<_>>().join("\n");
        let Failure { seed, check, story } = shortest;
        panic!("seeds failed\n{list}\n\nSPRAG_SIM_SEEDS={seed}..{}\n{check}\n{story}", seed + 1);
    }
    println!("seeds {seeds:?}\n{coverage}");
    if seeds.end - seeds.start >= ENOUGH_TO_COVER {
        assert_eq!(coverage.missing(), [""; 0], "the simulation no longer reaches these");
    }
}
