//! Schedules on a fake clock.
