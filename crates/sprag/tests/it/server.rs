//! `sprag serve`.

pub mod rig;
mod runs;
