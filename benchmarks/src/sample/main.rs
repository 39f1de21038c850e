//! One sample of sprag or of the bare disk, as the scripts in `peers/` take one of a peer.
//!
//! `sprag-sample ops|yaml|floor WORKLOAD MODE N` runs in an empty folder, checks its result, and prints a line of JSON.

mod floor;
mod meter;
mod workloads;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

fn main() -> Result<()> {
    let args: Vec<String> = std::env::args().skip(1).collect();
    let [kind, workload, mode, n] = args.as_slice() else { return Err("give: KIND WORKLOAD MODE N".into()) };
    let found = match kind.as_str() {
        "floor" => floor::measure(mode, n.parse()?)?,
        _ => tokio::runtime::Runtime::new()?.block_on(workloads::measure(kind, workload, mode, n.parse()?))?,
    };
    println!("{found}");
    Ok(())
}

fn expect<T: PartialEq + std::fmt::Debug>(actual: T, expected: T) -> Result<()> {
    if actual == expected { Ok(()) } else { Err(format!("expected {expected:.200?}, got {actual:.200?}").into()) }
}
