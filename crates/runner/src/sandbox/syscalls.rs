//! Builds the seccomp filter, which restricts socket families and denies system calls that bypass the other rules.

use std::{collections::BTreeMap, io};

use nix::libc::{self, c_int};
use seccompiler::{
    BackendError, BpfProgram, SeccompAction,
    SeccompCmpArgLen::{Dword, Qword},
    SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule,
};

/// io_uring creates sockets that seccomp cannot filter, the keyring contains secrets, and the other calls can bypass
/// mounts.
const DENIED_SYSCALLS: [libc::c_long; 10] = [
    libc::SYS_io_uring_setup,
    libc::SYS_add_key,
    libc::SYS_keyctl,
    libc::SYS_request_key,
    libc::SYS_open_by_handle_at,
    libc::SYS_open_tree,
    467, // open_tree_attr
    libc::SYS_fsopen,
    libc::SYS_fspick,
    libc::SYS_mount_setattr,
];
/// On x86-64 each call has a second number, for the x32 ABI.
const X32_BIT: i64 = 0x4000_0000;

/// Landlock does not restrict changes to modes, owners, timestamps or extended attributes. The `libc` crate has no
/// constants for the last four calls.
const METADATA_SYSCALLS: &[libc::c_long] = &[
    #[cfg(target_arch = "x86_64")]
    libc::SYS_chmod,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_chown,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_lchown,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_utime,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_utimes,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_futimesat,
    libc::SYS_fchmod,
    libc::SYS_fchmodat,
    libc::SYS_fchown,
    libc::SYS_fchownat,
    libc::SYS_setxattr,
    libc::SYS_lsetxattr,
    libc::SYS_fsetxattr,
    libc::SYS_removexattr,
    libc::SYS_lremovexattr,
    libc::SYS_fremovexattr,
    452, // fchmodat2
    463, // setxattrat
    469, // file_setattr
    466, // removexattrat
];

/// Denies sockets whose family is not in `families`. Unless `mounts_are_read_only`, also denies metadata changes.
pub(super) fn build_filter(families: &[c_int], mounts_are_read_only: bool) -> io::Result<BpfProgram> {
    compile_filter(families, mounts_are_read_only).map_err(io::Error::other)
}

fn compile_filter(families: &[c_int], mounts_are_read_only: bool) -> Result<BpfProgram, BackendError> {
    let mut rules: BTreeMap<i64, Vec<SeccompRule>> =
        DENIED_SYSCALLS.iter().map(|syscall| (*syscall, Vec::new())).collect();
    if !mounts_are_read_only {
        rules.extend(METADATA_SYSCALLS.iter().map(|syscall| (*syscall, Vec::new())));
        // Setting the timestamps of an open file (a null path argument) is allowed, because `touch` requires it.
        rules.insert(
            libc::SYS_utimensat,
            vec![SeccompRule::new(vec![SeccompCondition::new(1, Qword, SeccompCmpOp::Ne, 0)?])?],
        );
    }
    let family_conditions =
        families.iter().map(|family| SeccompCondition::new(0, Dword, SeccompCmpOp::Ne, *family as u64));
    let family_conditions = family_conditions.collect::<Result<Vec<_>, _>>()?;
    rules.insert(
        libc::SYS_socket,
        if families.is_empty() { Vec::new() } else { vec![SeccompRule::new(family_conditions)?] },
    );
    if !families.contains(&libc::AF_UNIX) {
        // Socket pairs are allowed for use as pipes, except datagram pairs, which can also send to any named socket.
        let build_type_rule = |socket_type: c_int| {
            SeccompRule::new(vec![SeccompCondition::new(1, Dword, SeccompCmpOp::MaskedEq(0xF), socket_type as u64)?])
        };
        rules.insert(libc::SYS_socketpair, vec![build_type_rule(libc::SOCK_DGRAM)?, build_type_rule(libc::SOCK_RAW)?]);
    }
    if cfg!(target_arch = "x86_64") {
        rules.extend(rules.clone().into_keys().map(|syscall| (syscall | X32_BIT, Vec::new())));
    }
    let deny_action = SeccompAction::Errno(libc::EPERM as u32);
    SeccompFilter::new(rules, SeccompAction::Allow, deny_action, std::env::consts::ARCH.try_into()?)?.try_into()
}
