//! Replaces the `process` module on non-Unix platforms, which have no process groups. Spawning always fails with
//! `ErrorKind::Unsupported`.

use std::io;

use crate::{Command, Exit};

/// The read end of a command's stdout or stderr pipe.
pub type PipeReader = tokio::io::Empty;
/// The write end of a command's stdin pipe.
pub type PipeWriter = tokio::io::Sink;

fn make_unsupported_error() -> io::Error {
    io::Error::new(io::ErrorKind::Unsupported, "running commands needs Linux or macOS; on Windows, use WSL")
}

pub(crate) fn check_platform_support() -> io::Result<()> {
    Err(make_unsupported_error())
}

pub(crate) fn read_nonblocking(_: &PipeReader, _: &mut [u8]) -> Option<usize> {
    None
}

pub(crate) async fn spawn_command(
    _: Command,
    _with_stdin: bool,
) -> io::Result<(Option<PipeWriter>, [PipeReader; 2], Guard)> {
    Err(make_unsupported_error())
}

/// A handle to a running command. The type is uninhabited on this platform.
#[derive(Debug)]
pub struct Guard(!);

impl Guard {
    /// Waits for the command to exit.
    ///
    /// # Errors
    /// None, because no `Guard` exists on this platform.
    pub async fn wait(&mut self) -> io::Result<Exit> {
        self.0
    }

    /// Kills the command.
    ///
    /// # Errors
    /// None, because no `Guard` exists on this platform.
    pub async fn kill(&mut self) -> io::Result<Exit> {
        self.0
    }

    /// Releases the command's resources.
    pub async fn close(self) {}
}
