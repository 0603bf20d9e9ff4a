//! The pseudo-terminal of `srun --pty`.

use std::io;
use std::os::fd::OwnedFd;

use rustix::pty::OpenptFlags;
use rustix::stdio::stdin;
use rustix::termios::{self, OptionalActions, Termios};

/// Keeps the user's terminal in raw mode until dropped, so that every key reaches the task.
pub struct Terminal {
    pub master: OwnedFd,
    original_settings: Termios,
}

impl Terminal {
    /// Also returns the slave side, for the task, initialized with the settings of the user's
    /// terminal.
    pub fn open() -> io::Result<(Terminal, OwnedFd)> {
        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let master = rustix::pty::openpt(flags)?;
        rustix::pty::unlockpt(&master)?;
        let slave = rustix::pty::ioctl_tiocgptpeer(&master, flags)?;
        let terminal = Terminal { master, original_settings: termios::tcgetattr(stdin())? };
        termios::tcsetattr(&slave, OptionalActions::Now, &terminal.original_settings)?;
        terminal.resize();
        terminal.set_raw(true);
        Ok((terminal, slave))
    }

    pub fn resize(&self) {
        let _ = termios::tcgetwinsize(stdin())
            .and_then(|size| termios::tcsetwinsize(&self.master, size));
    }

    pub fn set_raw(&self, is_raw: bool) {
        let mut settings = self.original_settings.clone();
        if is_raw {
            settings.make_raw();
        }
        let _ = termios::tcsetattr(stdin(), OptionalActions::Now, &settings);
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        self.set_raw(false);
    }
}
