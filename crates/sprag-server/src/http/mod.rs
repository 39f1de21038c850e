//! The API over HTTP.

mod body;
mod events;
mod guard;
mod listen;
mod openapi;
mod reply;
mod route;
mod routes;
mod socket;

pub(crate) use body::UPLOADS;
pub use listen::Listener;
