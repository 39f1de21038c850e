//! The back ends of indexes and document stores, against real databases and processes.

mod connections;
mod documents;
mod embedded;
mod entries;
mod qdrant;
mod rig;
mod stand_in;
mod suite;
