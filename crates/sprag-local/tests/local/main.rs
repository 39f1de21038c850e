//! Runs real models from the standard cache, tiny ones from `fixtures/`, and a mock of the hub.

mod chat;
mod child;
mod encoders;
mod hub;
mod mock;
mod speed;
mod support;
