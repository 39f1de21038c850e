//! A workflow written as plain async Rust, which survives `kill -9`.
//!
//!     cargo run --example order -- FOLDER
//!
//! It charges for an order, waits for the file `FOLDER/packed`, and ships. Kill it while it waits, make that file, and
//! run it again: `FOLDER/ledger` shows one charge and one shipment.

use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sprag::{Context, Effect, Engine, OpResult, Workflow};

#[derive(Serialize, Deserialize, JsonSchema)]
struct Order {
    article: String,
    cents: u64,
}

#[derive(Serialize, Deserialize, JsonSchema)]
struct Shipped {
    receipt: String,
    parcel: String,
}

/// The workflow. After a kill it starts again from here, and the children that had finished answer from the journal.
async fn fulfil(context: Context, order: Order) -> OpResult<Shipped> {
    let receipt = context.call("charge", "book", format!("charged {} cents", order.cents)).await?;
    for look in 0.. {
        if context.call(&format!("look[{look}]"), "is_packed", ()).await? {
            break;
        }
        context.sleep(&format!("wait[{look}]"), Duration::from_millis(200)).await?;
    }
    let parcel = context.call("ship", "book", format!("shipped {}", order.article)).await?;
    Ok(Shipped { receipt, parcel })
}

/// Adds a line to the ledger. A repeat would add another, so it is registered as `Once`.
async fn book(context: Context, entry: String) -> OpResult<String> {
    let (ledger, key) = (context.workspace().join("ledger"), context.idempotency_key().to_owned());
    let line = format!("{key} {entry}\n");
    let append = move || std::fs::File::options().create(true).append(true).open(ledger)?.write_all(line.as_bytes());
    context.blocking(append).await??;
    Ok(key)
}

async fn is_packed(context: Context, (): ()) -> OpResult<bool> {
    let path = context.workspace().join("packed");
    let is_packed = tokio::fs::try_exists(&path).await?;
    if !is_packed {
        eprintln!("waiting for {}", path.display());
    }
    Ok(is_packed)
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let folder = PathBuf::from(std::env::args_os().nth(1).ok_or("give a folder to work in")?);
    std::fs::create_dir_all(&folder)?;
    let engine = Engine::builder()
        .op("fulfil", Effect::Idempotent, fulfil)
        .op("book", Effect::Once, book)
        .op("is_packed", Effect::Read, is_packed)
        .open(folder.join(".sprag"))
        .await?;
    // With an id, starting again resumes the same run.
    let order = Order { article: "a teapot".into(), cents: 2400 };
    let run = engine.start(&Workflow::op("fulfil")?, order).id("order-1").workspace(&folder).await?;
    println!("{}", serde_json::to_string(&run.outputs::<Shipped>().await?)?);
    Ok(())
}
