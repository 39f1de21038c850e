//! Internal to sprag: models that run in the process.
//!
//! A model is loaded on a thread of its own, and all models compute on one other thread, a call at a time. Nothing
//! waits for these threads at exit. To drop a future or a [`Generation`] is to cancel its work.

mod chat;
mod encoder;
mod error;
mod files;
mod hub;
mod kernels;
mod loaded;
mod role;
mod weights;
mod worker;

pub use chat::{Chat, Generation, Piece, chat, holds_schema};
pub use encoder::{Counted, Purpose, embed, rerank};
pub use error::{Error, Kind};
pub use files::Source;
pub use hub::{Download, watch_downloads};
