//! Data types for a command and its exit status.

use std::{ffi::OsString, path::PathBuf};

use crate::{Environment, Sandbox};

/// A program and its arguments, executed without a shell.
#[derive(derive_more::Debug, Clone)]
pub struct Command {
    /// The program, followed by its arguments.
    #[debug(skip)]
    pub argv: Vec<OsString>,
    /// The working directory. It is writable in a sandbox.
    pub workspace: PathBuf,
    /// The command's complete set of environment variables.
    pub environment: Environment,
    /// The sandbox to run in. `None` disables sandboxing.
    pub sandbox: Option<Sandbox>,
}

impl Command {
    /// Creates an unsandboxed command that runs `argv` in the current directory, with this process's environment.
    pub fn new(argv: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        let argv = argv.into_iter().map(Into::into).collect();
        Self { argv, workspace: ".".into(), environment: Environment::from_process(), sandbox: None }
    }
}

/// A command's exit status.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Exit {
    /// The exit code, or `None` if a signal terminated the command.
    pub code: Option<i32>,
    /// The signal that terminated the command.
    pub signal: Option<i32>,
}
