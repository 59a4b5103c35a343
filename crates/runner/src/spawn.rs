//! Starts a command, on any platform.

use std::io;

use crate::{Command, Guard, PipeReader, PipeWriter, process};

/// A command that has been started.
#[derive(Debug)]
pub struct Process {
    /// Present if `with_stdin` was true.
    pub stdin: Option<PipeWriter>,
    /// The command blocks while this pipe is full.
    pub stdout: PipeReader,
    /// The command blocks while this pipe is full.
    pub stderr: PipeReader,
    /// Dropping the guard kills the command.
    pub guard: Guard,
}

impl Command {
    /// Starts the command under a supervisor process. If `with_stdin` is false, stdin is the null device.
    ///
    /// # Errors
    /// If the program cannot be started, the sandbox cannot be enforced, or the platform is not Unix.
    pub async fn spawn(self, with_stdin: bool) -> io::Result<Process> {
        let (stdin, [stdout, stderr], guard) = process::spawn_command(self, with_stdin).await?;
        Ok(Process { stdin, stdout, stderr, guard })
    }
}
