//! Temporal's development server.

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use crate::install::{install, shelf};
use crate::kept::{Kept, Scratch};
use crate::{free_port, run};

pub struct Temporal {
    process: Option<Kept>,
    pub port: u16,
    syncs: bool,
    home: Scratch,
}

fn program() -> PathBuf {
    install(&shelf("temporal"), &["temporalio-cli"]).join("temporal")
}

impl Temporal {
    /// With `syncs` its commits wait for the disk, which only a benchmark needs.
    pub fn new(syncs: bool) -> Self {
        let mut server = Self { process: None, port: free_port(), syncs, home: Scratch::new() };
        server.start();
        server
    }

    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    pub fn start(&mut self) {
        let (mut command, log) = (Kept::command("KILL"), self.home.path.join("log"));
        let flags = "server start-dev --headless --ip 127.0.0.1 --db-filename state.db --sqlite-pragma journal_mode=WAL \
                     --dynamic-config-value frontend.enableServerVersionCheck=false";
        self.own(&mut command).arg(program()).args(flags.split_whitespace()).args(["--port", &self.port.to_string()]);
        command.args(["--sqlite-pragma", if self.syncs { "synchronous=FULL" } else { "synchronous=OFF" }]);
        // Its one shard looks for new tasks 20 times a second by default, which would set the pace of everything.
        for queue in ["transfer", "timer"] {
            command.args(["--dynamic-config-value", &format!("history.{queue}ProcessorMaxPollRPS=1000")]);
        }
        self.process = Some(Kept::spawn(&mut command, &log));
        let (began, banner) = (Instant::now(), format!(":{}", self.port));
        while !fs::read_to_string(&log).unwrap().lines().any(|line| line.contains("Server:") && line.contains(&banner))
        {
            assert!(began.elapsed().as_secs() < 120, "Temporal did not start: {:?}", fs::read_to_string(&log));
            std::thread::sleep(Duration::from_millis(20));
        }
    }

    fn own<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        command.current_dir(&self.home.path).env("HOME", &self.home.path).env("TEMPORAL_VERSION_CHECK_DISABLED", "1")
    }

    /// With `kill -9`.
    pub fn stop(&mut self) {
        self.process = None;
    }

    /// Stops it, and deletes all that it knew.
    pub fn wipe(&mut self) {
        self.stop();
        self.home = Scratch::new();
    }

    /// What its command line prints.
    pub fn ask(&self, args: &[&str]) -> String {
        run(self.own(Command::new(program()).env_clear()).args(args).args(["--address", &self.address()]))
    }
}
