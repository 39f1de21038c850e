//! Values, the workflow language, its checker and the pure scheduler.
//!
//! Internal to `sprag`: only that crate is public API. Nothing here does I/O or reads a clock.

mod address;
pub mod catalog;
mod error;
pub mod fields;
pub mod resources;
pub mod source;
pub mod suggest;
mod time;
mod usage;
pub mod value;

pub use address::Address;
pub use catalog::Effect;
pub use error::{Code, Error};
pub use fields::Type;
pub use time::{Time, format_duration, parse_duration};
pub use usage::Usage;
pub use value::{Bytes, Map, Value};
