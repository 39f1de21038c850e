//! Keeps a cluster's run on the host whose files or processes it has used.

use std::time::Duration;

use sprag_core::journal::Body;
use sprag_core::machine::Start;
use sprag_core::{Address, Code, Error, Map};

use super::{Driver, Role, paused_for};
use crate::cluster::host;

/// Refuses to drive a run that stays on another host.
pub(super) fn check_host(pinned: Option<&str>) -> Result<(), Error> {
    let Some(pinned) = pinned.filter(|pinned| *pinned != host()) else { return Ok(()) };
    let error =
        Error::new(Code::InvalidRequest, format!("the run stays on the host `{pinned}`, and this is `{}`", host()));
    Err(error.hint("do this there; or if this machine has the run's files, set SPRAG_HOST to that name"))
}

impl Driver {
    /// The event with which a fault of this host pauses the run.
    pub(super) fn paused_here(&self, fault: Error) -> Body {
        let is_served = self.log.summary.is_served && !self.is_pause_asked;
        match self.options.role {
            Role::Alone => paused_for(fault, is_served),
            Role::Worker { .. } => paused_for(
                Error { message: format!("on the host `{}`: {}", host(), fault.message), ..fault },
                is_served,
            ),
            // A worker may have what this process lacks.
            Role::Client => Body::RunPaused { error: None, unasked: true },
        }
    }

    /// Pauses the run if the op cannot run here. Returns the event that must be on disk before the op is launched.
    pub(super) fn place(&mut self, start: &Start) -> u64 {
        if self.options.role == Role::Client {
            self.pause(Duration::ZERO);
            return start.needs;
        }
        let pinned = self.log.summary.host.as_deref();
        let Some(role) = Some(self.options.role).filter(|role| *role != Role::Alone || pinned.is_some()) else {
            return start.needs;
        };
        let args = start.args.as_object().cloned().unwrap_or_else(Map::new);
        if !self.host.registry.is_local(&start.signature, &args, &start.resources) {
            return start.needs;
        }
        let workspace = &self.host.grounds.workspace;
        match pinned {
            // The pause makes it due, and its own host takes it from there.
            Some(other) if other != host() => self.pause(Duration::ZERO),
            _ if !workspace.is_dir() => {
                let message = format!("there is no folder `{}`, which is the run's workspace", workspace.display());
                let hint = "a run that uses files or processes needs its folder at the same path on every worker";
                self.fail_host(Error::new(Code::InvalidResource, message).hint(hint));
            }
            None if role == (Role::Worker { pins: true }) => {
                self.machine.record_outside(self.now, &Address::root(), Body::RunPinned { host: host().to_owned() });
                self.take_events();
                return self.log.summary.seq;
            }
            _ => {}
        }
        start.needs
    }
}
