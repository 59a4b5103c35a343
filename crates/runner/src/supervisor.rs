//! The supervisor process between the host and a command. It kills the command's process tree when the command exits or
//! the control socket closes. The kernel closes that socket whenever the host terminates.
//!
//! The supervisor is a fork of the host that never calls `exec`, so this module must be async-signal-safe: no
//! allocation and no locks.

use std::{io, mem::zeroed, os::fd::RawFd, ptr::null_mut};

use nix::libc::{self, c_int, pid_t};

/// The number of kill attempts, 1 ms apart, before surviving processes are reported. Only another user's processes, or
/// processes in uninterruptible sleep, survive that long.
const MAX_KILL_ATTEMPTS: u32 = 900;
/// The control socket's descriptor in the supervisor. `select` accepts only descriptors below `FD_SETSIZE`.
const CONTROL_FD: RawFd = 0;

/// The command's wait status, and 1 if all descendants were reaped. The supervisor writes the command's pid at startup,
/// and this report before it exits.
pub(crate) type ExitReport = [[u8; 4]; 2];

/// Forks. Returns in the child, which then executes the command. The parent becomes the supervisor and never returns.
///
/// # Safety
/// Call it only between `fork` and `exec`.
pub(crate) unsafe fn fork_supervisor(control_socket: RawFd) -> io::Result<()> {
    // SAFETY: these system calls use only stack values, in a single-threaded process.
    unsafe {
        // The host's signal handlers must not run here, and a signal to its process group must not kill the supervisor.
        mask_signals(libc::sigfillset);
        libc::setsid();
        libc::signal(libc::SIGCHLD, handle_sigchld as *const () as libc::sighandler_t);
        #[cfg(target_os = "linux")]
        libc::prctl(libc::PR_SET_CHILD_SUBREAPER, 1);
        match libc::fork() {
            -1 => Err(io::Error::last_os_error()),
            0 => {
                libc::setsid();
                for signal in 1..32 {
                    libc::signal(signal, libc::SIG_DFL);
                }
                mask_signals(libc::sigemptyset);
                #[cfg(target_os = "linux")]
                libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL);
                Ok(())
            }
            command_pid => supervise_command(command_pid, control_socket),
        }
    }
}

extern "C" fn handle_sigchld(_signal: c_int) {}

unsafe fn mask_signals(initialize_set: unsafe extern "C" fn(*mut libc::sigset_t) -> c_int) {
    // SAFETY: `initialize_set` initializes `set`.
    unsafe {
        let mut set = zeroed();
        initialize_set(&mut set);
        libc::sigprocmask(libc::SIG_SETMASK, &set, null_mut());
    }
}

unsafe fn supervise_command(command_pid: pid_t, control_socket: RawFd) -> ! {
    // SAFETY: as in `fork_supervisor`. No Rust value that owns a closed descriptor is used again.
    unsafe {
        libc::dup2(control_socket, CONTROL_FD);
        close_descriptors_from(CONTROL_FD + 1);
        libc::chdir(c"/".as_ptr());
        // Rename the process, so that `pkill node` does not kill the supervisor with the host.
        #[cfg(target_os = "linux")]
        libc::prctl(libc::PR_SET_NAME, c"coderun-guard".as_ptr());
        libc::write(CONTROL_FD, command_pid.to_ne_bytes().as_ptr().cast(), 4);

        while !has_exited(command_pid) && !wait_for_host_disconnect() {}
        // The command is not reaped yet, so its pid cannot have been reused.
        libc::kill(-command_pid, libc::SIGKILL);
        libc::kill(command_pid, libc::SIGKILL);
        let (status, all_reaped) = kill_descendants(command_pid);
        let report: ExitReport = [status.to_ne_bytes(), c_int::from(all_reaped).to_ne_bytes()];
        libc::write(CONTROL_FD, report.as_ptr().cast(), size_of::<ExitReport>());
        libc::_exit(0)
    }
}

unsafe fn close_descriptors_from(first_descriptor: RawFd) {
    // SAFETY: see `supervise_command`.
    unsafe {
        #[cfg(target_os = "linux")]
        if libc::syscall(libc::SYS_close_range, first_descriptor, u32::MAX, 0) == 0 {
            return;
        }
        for descriptor in first_descriptor..libc::getdtablesize() {
            libc::close(descriptor);
        }
    }
}

/// Returns true if `command_pid` has exited, without reaping it. Reaps any orphans that have exited.
unsafe fn has_exited(command_pid: pid_t) -> bool {
    loop {
        // SAFETY: `waitid` writes `info`, whose pid remains 0 if no child has exited.
        unsafe {
            let mut info: libc::siginfo_t = zeroed();
            libc::waitid(libc::P_ALL, 0, &mut info, libc::WEXITED | libc::WNOHANG | libc::WNOWAIT);
            match info.si_pid() {
                0 => return false,
                pid if pid == command_pid => return true,
                orphan_pid => libc::waitpid(orphan_pid, null_mut(), 0),
            };
        }
    }
}

/// Blocks until the control socket closes (returns true) or a child exits (returns false). `pselect` unmasks SIGCHLD
/// atomically, so no signal is missed.
unsafe fn wait_for_host_disconnect() -> bool {
    // SAFETY: both sets are initialised before use.
    unsafe {
        let (mut readable, mut mask) = (zeroed(), zeroed());
        libc::FD_SET(CONTROL_FD, &mut readable);
        libc::sigfillset(&mut mask);
        libc::sigdelset(&mut mask, libc::SIGCHLD);
        libc::pselect(CONTROL_FD + 1, &mut readable, null_mut(), null_mut(), std::ptr::null(), &mask) > 0
    }
}

/// Kills and reaps children until none remains. The children of each killed process are reparented to the supervisor.
/// Returns the wait status of `command_pid`, and whether all descendants were reaped.
unsafe fn kill_descendants(command_pid: pid_t) -> (c_int, bool) {
    let mut command_status = libc::SIGKILL;
    for _ in 0..MAX_KILL_ATTEMPTS {
        // SAFETY: these system calls use only stack values.
        unsafe {
            loop {
                let mut status = 0;
                match libc::waitpid(-1, &mut status, libc::WNOHANG) {
                    -1 => return (command_status, true),
                    0 => break,
                    pid if pid == command_pid => command_status = status,
                    _ => {}
                }
            }
            #[cfg(target_os = "linux")]
            kill_children();
            libc::nanosleep(&libc::timespec { tv_sec: 0, tv_nsec: 1_000_000 }, null_mut());
        }
    }
    (command_status, false)
}

/// Sends SIGKILL to each child. Identifies children by calling `waitid` on each pid in `/proc`, which requires neither
/// parsing status files nor an optional kernel feature.
#[cfg(target_os = "linux")]
unsafe fn kill_children() {
    const RECORD_LENGTH_OFFSET: usize = 16;
    const NAME_OFFSET: usize = 19;
    let mut buffer = [0u8; 4096];
    // SAFETY: `getdents64` writes at most the buffer's length, and the entries are read through checked slices.
    unsafe {
        let proc_directory = libc::open(c"/proc".as_ptr(), libc::O_RDONLY | libc::O_DIRECTORY);
        while let Ok(bytes_read @ 1..) =
            usize::try_from(libc::syscall(libc::SYS_getdents64, proc_directory, buffer.as_mut_ptr(), buffer.len()))
        {
            let mut remaining = buffer.get(..bytes_read).unwrap_or_default();
            while let Some(&[low, high]) = remaining.get(RECORD_LENGTH_OFFSET..RECORD_LENGTH_OFFSET + 2) {
                let Some((entry, next_entries)) =
                    remaining.split_at_checked(usize::from(u16::from_ne_bytes([low, high])).max(NAME_OFFSET))
                else {
                    break;
                };
                let name = std::ffi::CStr::from_bytes_until_nul(&entry[NAME_OFFSET..])
                    .ok()
                    .and_then(|name| name.to_str().ok());
                if let Some(pid) = name.and_then(|name| name.parse::<pid_t>().ok())
                    && libc::waitid(
                        libc::P_PID,
                        pid as libc::id_t,
                        &mut zeroed(),
                        libc::WEXITED | libc::WNOHANG | libc::WNOWAIT,
                    ) == 0
                {
                    libc::kill(pid, libc::SIGKILL);
                }
                remaining = next_entries;
            }
        }
        libc::close(proc_directory);
    }
}
