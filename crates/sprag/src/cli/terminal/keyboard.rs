//! The modes of the terminal on stdin.

use std::io;
use std::os::fd::AsFd;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::termios::{LocalFlags, SetArg, SpecialCharacterIndices, Termios, tcgetattr, tcsetattr};

/// The terminal's mode, which comes back when this is dropped. A terminal that refuses has gone, or is none.
pub struct Mode(Termios);

impl Mode {
    pub fn keep() -> Option<Self> {
        tcgetattr(io::stdin()).ok().map(Self)
    }

    fn without(flags: LocalFlags) -> Option<Self> {
        let kept = Self::keep()?;
        let mut changed = kept.0.clone();
        changed.local_flags -= flags;
        if flags.contains(LocalFlags::ICANON) {
            changed.control_chars[SpecialCharacterIndices::VMIN as usize] = 1;
        }
        tcsetattr(io::stdin(), SetArg::TCSANOW, &changed).is_ok().then_some(kept)
    }

    /// Keys do not show, so they cannot shift lines that are drawn again.
    pub fn quiet() -> Option<Self> {
        Self::without(LocalFlags::ECHO)
    }
}

impl Drop for Mode {
    fn drop(&mut self) {
        tcsetattr(io::stdin(), SetArg::TCSANOW, &self.0).unwrap_or(());
    }
}

/// Takes all that was typed and not yet read, whole lines or not.
pub fn typed_ahead() -> Vec<u8> {
    let (stdin, mut typed, mut buffer) = (io::stdin(), Vec::new(), [0; 4096]);
    let Some(_mode) = Mode::without(LocalFlags::ECHO | LocalFlags::ICANON) else { return typed };
    while poll(&mut [PollFd::new(stdin.as_fd(), PollFlags::POLLIN)], PollTimeout::ZERO) == Ok(1)
        && let Ok(size @ 1..) = nix::unistd::read(&stdin, &mut buffer)
    {
        typed.extend(&buffer[..size]);
    }
    typed
}
