//! A sandbox's options, and the levels of enforcement.

use std::path::PathBuf;

use serde::Deserialize;

use crate::Environment;

/// Readable toolchain paths, relative to the home directory. Configuration files are excluded, as they can contain
/// tokens.
pub const TOOLCHAINS: &[&str] = &[
    ".asdf/installs",
    ".asdf/shims",
    ".bun/bin",
    ".cache/node/corepack",
    ".cargo/bin",
    ".cargo/git",
    ".cargo/registry",
    ".deno/bin",
    ".local/bin",
    ".local/share/fnm",
    ".local/share/mise/installs",
    ".local/share/mise/shims",
    ".local/share/pnpm",
    ".local/share/uv/python",
    ".m2/repository",
    ".nvm/versions",
    ".pyenv",
    ".rbenv",
    ".rustup",
    ".sdkman/candidates",
    ".volta/bin",
    ".volta/tools",
    "go/bin",
    "go/pkg/mod",
];

/// Sandbox options. By default a command has no network access, and can write only to its workspace and a private
/// temporary directory. It can also read system directories and toolchains.
#[derive(Debug, Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Sandbox {
    /// Additional readable paths.
    pub allow_read: Vec<PathBuf>,
    /// Additional readable and writable paths.
    pub allow_write: Vec<PathBuf>,
    /// Allows network access.
    pub allow_network: bool,
    /// Paths that are read-only even inside the workspace. Requires [`Support::Full`].
    #[serde(skip)]
    pub read_only: Vec<PathBuf>,
    /// Files that can be neither read nor modified. Requires [`Support::Full`].
    #[serde(skip)]
    pub masked: Vec<PathBuf>,
    /// The host's environment, which locates the home and temporary directories. Defaults to the command's environment.
    #[serde(skip)]
    pub host_environment: Option<Environment>,
}

/// The level of sandboxing that a system can enforce.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Support {
    /// Sandboxing is unavailable. The string is the reason.
    None(String),
    /// Landlock and seccomp, but no namespaces.
    Basic,
    /// Landlock, seccomp and namespaces.
    Full,
}
