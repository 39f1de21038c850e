//! The lines on stderr: those that scroll up for good, and below them a few that are drawn again and again.

use std::io;
use std::time::{Duration, Instant};

use nix::unistd::{getpgrp, tcgetpgrp};

use crate::cli::print;

/// How many lines may wait to be printed. More are counted.
const HELD: usize = 1000;
/// The most lines that are redrawn.
const HEIGHT: usize = 16;
/// After so long a silence the process was suspended, and the shell has written below the live lines.
const SUSPENDED: Duration = Duration::from_secs(2);

pub struct Screen {
    pub can_redraw: bool,
    /// As it was at the last `draw`.
    pub width: usize,
    held: Vec<String>,
    passed_over: u64,
    live: Vec<String>,
    drawn_at: Instant,
}

/// False for a job that the shell runs in the background, which must leave the terminal alone.
pub fn is_in_front() -> bool {
    !tcgetpgrp(io::stderr()).is_ok_and(|group| group != getpgrp() && group.as_raw() != 0)
}

/// The terminal's lines, and the columns that a line can fill without wrapping.
pub fn size() -> (usize, usize) {
    let (rows, columns) = console::Term::stderr().size();
    (usize::from(rows), usize::from(columns).saturating_sub(1).max(1))
}

impl Screen {
    pub fn new() -> Self {
        let can_redraw = print::takes_escapes(&io::stderr());
        let width = size().1;
        Self { can_redraw, width, held: Vec::new(), passed_over: 0, live: Vec::new(), drawn_at: Instant::now() }
    }

    /// How many lines and columns there are for live lines.
    pub fn room(&self) -> (usize, usize) {
        let (height, width) = size();
        (height.saturating_sub(2).clamp(1, HEIGHT), width)
    }

    /// Prints a line for good, with the next `draw`.
    pub fn say(&mut self, line: String) {
        if self.held.len() < HELD { self.held.push(line) } else { self.passed_over += 1 }
    }

    /// The same for lines of which none may be passed over.
    pub fn keep(&mut self, lines: Vec<String>) {
        self.held.extend(lines);
    }

    /// Puts `live` in the place of the last live lines, and leaves the cursor below them.
    pub fn draw(&mut self, live: &[String]) {
        if std::mem::replace(&mut self.drawn_at, Instant::now()).elapsed() > SUSPENDED {
            self.live.clear();
        }
        let (height, width) = self.room();
        self.width = width;
        let fit = |line: &String| console::truncate_str(line, width, "…").into_owned();
        let live: Vec<String> = live.iter().take(if self.can_redraw { height } else { 0 }).map(fit).collect();
        if live == self.live && self.held.is_empty() {
            return;
        }
        if self.passed_over > 0 {
            self.held.push(format!("… and {} more lines", std::mem::take(&mut self.passed_over)));
        }
        let erase = if self.live.is_empty() { String::new() } else { format!("\r\x1b[{}A\x1b[J", self.live.len()) };
        let lines: String = self.held.iter().chain(&live).flat_map(|line| [line.as_str(), "\n"]).collect();
        print::raw(&(erase + &lines));
        self.held.clear();
        self.live = live;
    }
}
