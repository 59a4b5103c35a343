//! The options of the workspace tools.

use std::{path::PathBuf, time::Duration};

use coderun_runner::{Environment, Sandbox};

/// Access rules and command settings for the workspace tools.
#[derive(Debug, Clone)]
pub struct Options {
    /// The workspace directory. Defaults to the run's workspace.
    pub workspace: Option<PathBuf>,
    /// Allows tools to modify `.git`.
    pub allow_git_writes: bool,
    /// Allows tools to access `.env` files.
    pub allow_env_files: bool,
    /// The sandbox for commands. `None` disables sandboxing.
    pub sandbox: Option<Sandbox>,
    /// Whether commands require approval. Defaults to true unless the sandbox is fully enforced.
    pub command_needs_approval: Option<bool>,
    /// The timeout for each command.
    pub command_timeout: Duration,
    /// The complete set of environment variables for commands.
    pub environment: Environment,
}

impl Options {
    /// Returns the default options for a host process with `environment`.
    pub fn from_environment(environment: &Environment) -> Self {
        Self {
            workspace: None,
            allow_git_writes: false,
            allow_env_files: false,
            sandbox: Some(Sandbox { host_environment: Some(environment.clone()), ..Sandbox::default() }),
            command_needs_approval: None,
            command_timeout: Duration::from_secs(120),
            environment: environment.to_minimal(),
        }
    }
}

impl Default for Options {
    fn default() -> Self {
        Self::from_environment(&Environment::from_process())
    }
}
