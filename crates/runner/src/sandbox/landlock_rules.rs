//! Builds the Landlock ruleset, which defines the readable and writable paths.

use std::{io, os::fd::OwnedFd};

use landlock::{
    ABI, Access, AccessFs, Ruleset, RulesetAttr, RulesetCreatedAttr, RulesetError, Scope, path_beneath_rules,
};
use nix::libc;

use super::layout::Layout;

/// The minimum Landlock ABI version (Linux 6.2). Earlier versions cannot restrict file truncation.
pub(super) const MIN_ABI_VERSION: i64 = 3;
/// The first Landlock ABI version that can deny access to Unix sockets outside the writable directories.
pub(super) const UNIX_SOCKET_ABI_VERSION: i64 = 9;
const TARGET_ABI: ABI = ABI::V9;

/// Returns the kernel's Landlock ABI version, or a value below 1 if Landlock is unavailable.
pub(super) fn get_abi_version() -> i64 {
    const LANDLOCK_CREATE_RULESET_VERSION: u32 = 1;
    // SAFETY: with this flag the call reads no memory.
    unsafe {
        libc::syscall(
            libc::SYS_landlock_create_ruleset,
            std::ptr::null::<u8>(),
            0usize,
            LANDLOCK_CREATE_RULESET_VERSION,
        )
    }
}

pub(super) fn build_ruleset(layout: &Layout) -> io::Result<OwnedFd> {
    let all_access = AccessFs::from_all(TARGET_ABI);
    let build = || -> Result<_, RulesetError> {
        Ruleset::default()
            .handle_access(all_access)?
            .scope(Scope::from_all(TARGET_ABI))?
            .create()?
            .add_rules(path_beneath_rules(
                layout.list_readable_paths(),
                AccessFs::from_read(TARGET_ABI) & !AccessFs::ResolveUnix,
            ))?
            .add_rules(path_beneath_rules(
                layout.list_writable_paths(),
                all_access & !(AccessFs::MakeBlock | AccessFs::MakeChar),
            ))
    };
    Option::from(build().map_err(io::Error::other)?).ok_or_else(|| io::Error::other("the kernel has no Landlock"))
}
