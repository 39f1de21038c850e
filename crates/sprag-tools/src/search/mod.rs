//! `glob` and `grep`, as steps and as tools. One engine serves all four, and it accounts for all that it leaves out.

mod ignores;
mod matches;
mod pattern;
mod steps;
mod tools;
mod walk;

pub use steps::Step;
pub use tools::Tool;
