//! sprag beside its peers and the bare disk, on the same workloads with the same durability.

mod kills;
mod system;
mod table;

pub use system::Workload;
use system::{Program, System};
use table::Table;

use crate::{Figure, Result};

const fn system(name: &'static str, program: Program) -> System {
    System { name, program, mode: "sync" }
}

const OPS: System = system("sprag", Program::Sample("ops"));
const YAML: System = system("sprag, all YAML", Program::Sample("yaml"));
/// A `set` is no op, so nothing waits for the step before it to reach the disk.
const GROUPING: System = System { name: "sprag, all YAML, which groups its syncs", ..YAML };
const BINARY: System = system("sprag, all YAML", Program::Binary);
const LANGGRAPH: System = system("LangGraph", Program::Peer("langgraph"));
const LANGGRAPH_DELTA: System = System { name: "LangGraph, `DeltaChannel`", mode: "sync-delta", ..LANGGRAPH };
const OPERONX: System = system("Operonx", Program::Peer("operonx"));
const DBOS: System = system("DBOS", Program::Peer("dbos"));
pub const TEMPORAL: System = system("Temporal's worker", Program::Peer("temporal"));
const PYDANTIC_AI: System = system("Pydantic AI on DBOS", Program::Peer("pydantic_ai"));
const OPENAI_AGENTS: System = system("OpenAI Agents, not durable", Program::Peer("openai_agents"));
const APPEND: System = System { mode: "append", ..system("a bare append and sync", Program::Sample("floor")) };
const COMMIT: System = System { name: "a bare SQLite commit", mode: "1", ..APPEND };
const GROUPED: System = System { name: "bare SQLite, 100 rows a commit", mode: "100", ..APPEND };

/// The workload, and how many steps, items or turns it has.
fn of(name: &'static str, n: u64) -> (Workload, u64) {
    (Workload { name, n }, n)
}

fn faster(table: &Table, target: f64) -> Result<Figure> {
    let ratio = table.best(|it| Some(it.wall))? / table.of(OPS)?.wall;
    Ok(Figure::at_least("times faster than the best peer", ratio, "", target))
}

pub fn unstored() -> Result<Vec<Figure>> {
    let systems = [OPS, YAML, LANGGRAPH, OPERONX].map(|system| System { mode: "none", ..system });
    let table = Table::measure("a step of a loop of 1,000, nothing stored", of("chain", 1000), &systems)?;
    let ratio = table.best(|it| Some(it.wall))? / table.of(systems[0])?.wall;
    Ok(vec![Figure::at_least("times faster than the best peer", ratio, "", 50.0)])
}

pub fn synced() -> Result<Vec<Figure>> {
    let systems = [OPS, GROUPING, COMMIT, APPEND, LANGGRAPH, OPERONX, DBOS, TEMPORAL];
    let table = Table::measure("a step of a loop of 1,000, each synced", of("chain", 1000), &systems)?;
    let ours = table.of(OPS)?;
    Ok(vec![
        Figure::new("syncs a step", ours.syncs.ok_or("no syncs were counted")?, "", 1.0),
        Figure::new("times a bare SQLite commit", ours.wall / table.of(COMMIT)?.wall, "", 1.25),
    ])
}

pub fn fan_out() -> Result<Vec<Figure>> {
    let systems = [OPS, YAML, GROUPED, LANGGRAPH, OPERONX, DBOS, TEMPORAL];
    let table = Table::measure("an item of a fan-out of 10,000", of("fanout", 10_000), &systems)?;
    let wide = Table::measure("an item of a fan-out of 1,000,000", of("fanout", 1_000_000), &systems[..3])?;
    let growth = wide.of(OPS)?.wall / table.of(OPS)?.wall;
    Ok(vec![faster(&table, 50.0)?, Figure::new("times the cost of an item, at 1,000,000", growth, "", 1.1)])
}

pub fn many_runs() -> Result<Vec<Figure>> {
    let (workload, systems) =
        (Workload { name: "many_runs", n: 200 }, [OPS, GROUPING, LANGGRAPH, OPERONX, DBOS, TEMPORAL]);
    Ok(vec![faster(&Table::measure("a step of 200 runs of 10", (workload, 2000), &systems)?, 20.0)?])
}

pub fn agent() -> Result<Vec<Figure>> {
    let systems = [OPS, YAML, LANGGRAPH, LANGGRAPH_DELTA, OPERONX, DBOS, TEMPORAL, PYDANTIC_AI, OPENAI_AGENTS];
    let mut table = Table::measure("a turn of an agent's 200", of("agent", 200), &systems)?;
    table.0.retain(|row| row.system != OPENAI_AGENTS);
    let (ours, smallest) = (table.of(OPS)?, table.best(|it| it.journal)?);
    Ok(vec![
        Figure::at_least(
            "times less CPU than the best durable peer",
            table.best(|it| Some(it.cpu))? / ours.cpu,
            "",
            25.0,
        ),
        Figure::new("times the smallest durable journal", ours.journal.ok_or("no journal")? / smallest, "", 1.0),
    ])
}

pub fn start() -> Result<Vec<Figure>> {
    let systems = [OPS, BINARY, LANGGRAPH, OPERONX, DBOS, TEMPORAL, PYDANTIC_AI, OPENAI_AGENTS];
    let table = Table::measure("process start to result", of("start", 1), &systems)?;
    let memory = table.of(OPS)?.memory.max(table.of(BINARY)?.memory);
    Ok(vec![faster(&table, 30.0)?, Figure::new("peak memory", memory / 1e6, "MB", 20.0)])
}

pub fn resume() -> Result<Vec<Figure>> {
    let workload = Workload { name: "resume", n: 1_000_000 };
    let table = Table::measure("resuming a run of 1,000,000 events", (workload, 1), &[OPS, YAML])?;
    Ok(vec![Figure::new("to the run's end", table.of(OPS)?.wall, "s", 2.0)])
}

pub fn kills() -> Result<Vec<Figure>> {
    println!("\n| 20 trials of 20 writes | kills | writes repeated | writes missing | called uncertain |");
    println!("|---|--:|--:|--:|--:|");
    let mut ours = 0;
    for system in [OPS, LANGGRAPH, OPERONX, DBOS] {
        let kills::Count { kills, repeated, missing, announced } = kills::trials(system)?;
        println!("| {} | {kills} | {repeated} | {missing} | {announced} |", system.name);
        if kills < kills::TRIALS {
            return Err(format!("only {kills} kills came before the last write of {}", system.name).into());
        }
        ours += if system == OPS { repeated + missing } else { 0 };
    }
    println!();
    Ok(vec![Figure::new("writes that sprag repeated or missed", ours as f64, "", 0.0)])
}
