//! A run's events on their way to the store, and back to whoever reads or watches them.

mod codec;
mod feed;
mod log;
mod sieve;
mod turn;
mod watch;
mod writer;

pub(crate) use codec::{Encoded, Standing, Sums, progress};
pub use codec::{Events, from_record, to_record};
pub(crate) use feed::Feed;
pub(crate) use log::{Log, not_owned};
pub(crate) use turn::Turn;
pub use watch::{Seen, Watcher};
pub(crate) use writer::Writer;
pub use writer::{Committed, Observer};
