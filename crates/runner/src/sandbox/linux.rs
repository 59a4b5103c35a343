//! Combines Landlock, seccomp and namespaces, and detects which of them this system supports.

use std::{
    io,
    os::{
        fd::{AsRawFd, OwnedFd},
        unix::{fs::DirBuilderExt, process::CommandExt},
    },
    process::Stdio,
    sync::LazyLock,
};

use nix::{errno::Errno, libc};
use seccompiler::BpfProgram;

use super::{
    Sandbox, Support, TempDirectory, landlock_rules, layout::Layout, namespaces::NamespaceConfig, settings, syscalls,
};
use crate::{Command, Environment};

/// CHOWN, DAC_OVERRIDE and FOWNER. Root retains these capabilities to use a workspace that another user owns.
const RETAINED_CAPABILITIES: u32 = 0b1011;

static SUPPORT: LazyLock<Support> = LazyLock::new(|| {
    if landlock_rules::get_abi_version() < landlock_rules::MIN_ABI_VERSION {
        return Support::None("it needs Linux 6.2 or later, with Landlock enabled".into());
    }
    match probe_sandbox(true) {
        Ok(()) => Support::Full,
        Err(_) => probe_sandbox(false).map_or_else(|error| Support::None(error.to_string()), |()| Support::Basic),
    }
});

/// Applies a sandbox to a test process. Containers and security modules restrict namespaces in many ways, so only an
/// actual attempt detects support reliably.
fn probe_sandbox(use_namespaces: bool) -> io::Result<()> {
    let mut child = std::process::Command::new("never-run");
    child.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    let _temp_directory = Sandbox::default().configure_child(
        &mut child,
        None,
        &Environment::default().with_variables([("TMPDIR", std::env::temp_dir())]),
        use_namespaces,
    )?;
    // SAFETY: `_exit` is async-signal-safe.
    unsafe { child.pre_exec(|| libc::_exit(0)) };
    if child.status()?.success() {
        Ok(())
    } else {
        Err(io::Error::other("the system ends a process that confines itself"))
    }
}

impl Sandbox {
    /// Returns the level of sandboxing that this system can enforce. The first call takes a few milliseconds.
    pub fn get_support() -> &'static Support {
        &SUPPORT
    }

    /// Configures `child` to enter the sandbox before `exec`. Returns the sandbox's temporary directory.
    pub(crate) fn apply_to_command(
        &self,
        child: &mut std::process::Command,
        command: &Command,
    ) -> io::Result<TempDirectory> {
        let has_protected_paths = !self.read_only.is_empty() || !self.masked.is_empty();
        let reason = match Self::get_support() {
            Support::None(reason) => reason,
            Support::Basic if has_protected_paths => "protecting paths inside the workspace needs user namespaces",
            support => {
                return self.configure_child(
                    child,
                    Some(command),
                    self.host_environment.as_ref().unwrap_or(&command.environment),
                    *support == Support::Full,
                );
            }
        };
        Err(io::Error::other(format!("the sandbox cannot be enforced: {reason}")))
    }

    fn configure_child(
        &self,
        child: &mut std::process::Command,
        command: Option<&Command>,
        environment: &Environment,
        use_namespaces: bool,
    ) -> io::Result<TempDirectory> {
        let temp_directory = TempDirectory::new(environment)?;
        let temp_path = temp_directory.path.join("tmp");
        std::fs::DirBuilder::new().mode(0o700).create(&temp_path)?;
        // A sibling of `temp_path`, so that the command cannot write to it.
        let settings_directory = temp_directory.path.join("settings");
        std::fs::create_dir(&settings_directory)?;
        child
            .env("TMPDIR", &temp_path)
            .env("XDG_CACHE_HOME", temp_path.join("cache"))
            .env("npm_config_cache", temp_path.join("npm"));
        if !use_namespaces {
            // Programs fail if their configuration files exist but are unreadable.
            child.env("XDG_CONFIG_HOME", temp_path.join("config"));
        }

        let workspace = command.map_or(&temp_path, |command| &command.workspace).canonicalize()?;
        let mut sandbox = self.clone();
        sandbox.allow_read.push(settings_directory.clone());
        let layout = Layout::new(&sandbox, &workspace, &temp_path, environment, command)?;
        if let Some(command) = command {
            let variables = settings::export_settings(&settings_directory, &workspace, environment, &layout)?;
            let is_overridden =
                |name: &str| command.environment.get(name).is_some_and(|value| environment.get(name) != Some(value));
            child.envs(variables.into_iter().filter(|(name, _)| !is_overridden(name)));
        }
        sandbox.masked.extend(layout.find_toolchain_npmrc_files());
        let mut namespace_config =
            use_namespaces.then(|| NamespaceConfig::new(&sandbox, &layout, &workspace)).transpose()?;
        let mut socket_families = Vec::new();
        socket_families.extend(
            [libc::AF_INET, libc::AF_INET6, libc::AF_NETLINK]
                .into_iter()
                .filter(|_| self.allow_network || use_namespaces),
        );
        socket_families.extend(
            (landlock_rules::get_abi_version() >= landlock_rules::UNIX_SOCKET_ABI_VERSION).then_some(libc::AF_UNIX),
        );
        let ruleset = landlock_rules::build_ruleset(&layout)?;
        let filter = syscalls::build_filter(&socket_families, use_namespaces)?;
        // SAFETY: the closure only makes system calls, with values that are allocated before the fork.
        unsafe {
            child.pre_exec(move || {
                if let Some(namespace_config) = &mut namespace_config {
                    namespace_config.enter_namespaces()?;
                }
                restrict_process(&ruleset, &filter)
            })
        };
        Ok(temp_directory)
    }
}

fn restrict_process(ruleset: &OwnedFd, filter: &BpfProgram) -> io::Result<()> {
    const CAPABILITY_VERSION_3: u32 = 0x2008_0522;
    nix::sys::prctl::set_no_new_privs()?;
    let mut header = [CAPABILITY_VERSION_3, 0];
    let mut capability_sets = [[0u32; 3]; 2];
    // SAFETY: the arrays have the layout of the kernel's capability header and data.
    unsafe {
        Errno::result(libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC))?;
        Errno::result(libc::syscall(libc::SYS_capget, header.as_mut_ptr(), capability_sets.as_mut_ptr()))?;
        let retained = capability_sets[0][1] & RETAINED_CAPABILITIES;
        Errno::result(libc::syscall(
            libc::SYS_capset,
            header.as_mut_ptr(),
            [[retained, retained, 0], [0; 3]].as_ptr(),
        ))?;
        Errno::result(libc::syscall(libc::SYS_landlock_restrict_self, ruleset.as_raw_fd(), 0))?;
    }
    seccompiler::apply_filter(filter).map_err(|_| io::Error::last_os_error())
}
