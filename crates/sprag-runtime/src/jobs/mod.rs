//! Jobs: work for outside agents. The `job` op decides on attempts and blocks, and its children touch the disk.
//!
//! The ops that start processes, [`VALIDATE`] and those of `WORKER_OPS`, are registered by the crate that has processes.

mod attempts;
mod contract;
mod folder;
mod inputs;
mod leases;
mod parts;
mod remarks;
mod spec;
mod texts;

pub use contract::{Assignment, Launched, VALIDATE, Validated, Validation, decode, encode, part};
pub use folder::{FOLDER, set_aside};
pub(crate) use inputs::fingerprint;
pub(crate) use leases::{leased, offered};
pub(crate) use parts::{MAX_OUTPUT, prompt_of};
pub(crate) use remarks::addressee;
pub use spec::WORKERS;

pub fn register(registry: &mut crate::Registry) {
    registry.add_local(spec::Job);
    parts::ALL.into_iter().for_each(|part| registry.add_local(part));
}
