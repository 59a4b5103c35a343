//! Sandboxes a command. Landlock and seccomp are required. Namespaces, if available, add mount and network isolation.
//!
//! All rules are built in the host process, and applied only in the child process.

mod config;
#[cfg(target_os = "linux")]
mod landlock_rules;
#[cfg(target_os = "linux")]
mod layout;
#[cfg(target_os = "linux")]
mod linux;
#[cfg(target_os = "linux")]
mod namespaces;
#[cfg(target_os = "linux")]
mod package_settings;
#[cfg(target_os = "linux")]
mod settings;
#[cfg(target_os = "linux")]
mod syscalls;
#[cfg(target_os = "linux")]
mod system;
#[cfg(unix)]
mod temp_directory;

pub use config::{Sandbox, Support, TOOLCHAINS};
#[cfg(unix)]
pub(crate) use temp_directory::TempDirectory;

#[cfg(unix)]
impl Sandbox {
    /// Removes the temporary directories of runners that were killed. Starting a sandbox also removes them.
    pub fn remove_stale_directories(environment: &crate::Environment) {
        TempDirectory::remove_stale_directories(environment);
    }
}

#[cfg(not(target_os = "linux"))]
impl Sandbox {
    /// Returns the level of sandboxing that this system can enforce.
    pub fn get_support() -> &'static Support {
        static SUPPORT: std::sync::LazyLock<Support> =
            std::sync::LazyLock::new(|| Support::None("it needs Linux".into()));
        &SUPPORT
    }

    #[cfg(unix)]
    pub(crate) fn apply_to_command(
        &self,
        _: &mut std::process::Command,
        _: &crate::Command,
    ) -> std::io::Result<TempDirectory> {
        Err(std::io::Error::other("the sandbox cannot be enforced: it needs Linux"))
    }
}
