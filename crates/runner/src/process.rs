//! The host's side of a running command: its pipes, and the control socket to its supervisor.

use std::{
    io,
    os::{
        fd::AsRawFd,
        unix::{
            net::UnixStream,
            process::{CommandExt, ExitStatusExt},
        },
    },
    process::{Child, ExitStatus, Stdio},
    time::Duration,
};

use nix::{
    sys::{
        signal::{Signal, killpg},
        socket::{Shutdown, shutdown},
    },
    unistd::Pid,
};

use tokio::{io::AsyncReadExt, net::unix::pipe};

use crate::{Command, Exit, sandbox::TempDirectory, supervisor};

/// Timeout for the supervisor's exit report after a kill. It expires if the command has suspended the supervisor.
const SUPERVISOR_TIMEOUT: Duration = Duration::from_secs(3);

/// The read end of a command's stdout or stderr pipe.
pub type PipeReader = pipe::Receiver;
/// The write end of a command's stdin pipe.
pub type PipeWriter = pipe::Sender;

pub(crate) fn check_platform_support() -> io::Result<()> {
    Ok(())
}

/// Reads the available bytes from `pipe` into `buffer`, without waiting for a readiness event.
pub(crate) fn read_nonblocking(pipe: &PipeReader, buffer: &mut [u8]) -> Option<usize> {
    nix::unistd::read(pipe, buffer).ok()
}

/// Starts `command` under a supervisor. Returns its stdin, its stdout and stderr, and its guard.
pub(crate) async fn spawn_command(
    command: Command,
    with_stdin: bool,
) -> io::Result<(Option<PipeWriter>, [PipeReader; 2], Guard)> {
    // Forking a large host process takes milliseconds, which must not block other tasks.
    let (mut resources, control_socket) =
        tokio::task::spawn_blocking(move || command.spawn_supervised(with_stdin)).await??;
    let child = resources.handles.as_mut().map(|(child, _)| child);
    let pipes = child.and_then(|child| Some((child.stdin.take(), child.stdout.take()?, child.stderr.take()?)));
    let (stdin, stdout, stderr) = pipes.ok_or(io::ErrorKind::BrokenPipe)?;
    control_socket.set_nonblocking(true)?;
    let stdin = stdin.map(|stdin| pipe::Sender::from_owned_fd(stdin.into())).transpose()?;
    let outputs = [pipe::Receiver::from_owned_fd(stdout.into())?, pipe::Receiver::from_owned_fd(stderr.into())?];
    Ok((
        stdin,
        outputs,
        Guard {
            control_socket: tokio::net::UnixStream::from_std(control_socket)?,
            received_bytes: Vec::new(),
            resources,
        },
    ))
}

impl Command {
    fn spawn_supervised(self, with_stdin: bool) -> io::Result<(ProcessResources, UnixStream)> {
        let (program, arguments) =
            self.argv.split_first().ok_or_else(|| io::Error::other("there is no command to run"))?;
        let mut command = std::process::Command::new(program);
        command.args(arguments).current_dir(&self.workspace).env_clear().envs(&self.environment.0);
        command
            .stdin(if with_stdin { Stdio::piped() } else { Stdio::null() })
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        let (control_socket, supervisor_socket) = UnixStream::pair()?;
        // SAFETY: `fork_supervisor` is async-signal-safe, and `pre_exec` calls it between `fork` and `exec`.
        unsafe { command.pre_exec(move || supervisor::fork_supervisor(supervisor_socket.as_raw_fd())) };
        let temp_directory =
            self.sandbox.as_ref().map(|sandbox| sandbox.apply_to_command(&mut command, &self)).transpose()?;
        let child = command
            .spawn()
            .map_err(|error| io::Error::new(error.kind(), format!("{} could not start: {error}", program.display())))?;
        Ok((ProcessResources { handles: Some((child, temp_directory)) }, control_socket))
    }
}

/// A handle to a running command. Dropping it kills the command and all of its descendants.
#[derive(derive_more::Debug)]
pub struct Guard {
    #[debug(skip)]
    control_socket: tokio::net::UnixStream,
    #[debug(skip)]
    received_bytes: Vec<u8>,
    #[debug(skip)]
    resources: ProcessResources,
}

impl Guard {
    /// Waits until the command and all of its descendants have exited. This method is cancel-safe.
    ///
    /// # Errors
    /// If the control socket cannot be read, the supervisor was killed, or a descendant could not be killed.
    pub async fn wait(&mut self) -> io::Result<Exit> {
        self.read_exit_report().await?;
        let [_pid, status, all_reaped] = self.received_bytes.as_chunks().0 else {
            return Err(self.handle_supervisor_failure());
        };
        if i32::from_ne_bytes(*all_reaped) == 0 {
            return Err(io::Error::other("some of the command's processes could not be ended"));
        }
        let status = ExitStatus::from_raw(i32::from_ne_bytes(*status));
        Ok(Exit { code: status.code(), signal: status.signal() })
    }

    /// Kills the command and all of its descendants, and waits for them to exit.
    ///
    /// # Errors
    /// As for [`Guard::wait`], or if the supervisor does not report within 3 seconds.
    pub async fn kill(&mut self) -> io::Result<Exit> {
        self.shut_down_control_socket();
        tokio::time::timeout(SUPERVISOR_TIMEOUT, self.wait())
            .await
            .unwrap_or_else(|_| Err(self.handle_supervisor_failure()))
    }

    /// Reaps the supervisor and removes the sandbox's temporary directory before returning. `Drop` does both in the
    /// background.
    pub async fn close(mut self) {
        let handles = self.resources.handles.take();
        drop(self);
        let _ = tokio::task::spawn_blocking(|| release_resources(handles)).await;
    }

    /// Uses `shutdown`, not `close`, because a fork on another thread may briefly hold a copy of the descriptor.
    fn shut_down_control_socket(&self) {
        let _ = shutdown(self.control_socket.as_raw_fd(), Shutdown::Write);
    }

    async fn read_exit_report(&mut self) -> io::Result<()> {
        let mut buffer = [0; 4 + size_of::<supervisor::ExitReport>()];
        while self.received_bytes.len() < buffer.len() {
            match self.control_socket.read(&mut buffer).await? {
                0 => break,
                length => self.received_bytes.extend_from_slice(&buffer[..length]),
            }
        }
        Ok(())
    }

    /// Kills the supervisor and the command's process group. Other descendants cannot be found without the supervisor.
    fn handle_supervisor_failure(&mut self) -> io::Error {
        if let Some(pid) = std::mem::take(&mut self.received_bytes).first_chunk() {
            let _ = killpg(Pid::from_raw(i32::from_ne_bytes(*pid)), Signal::SIGKILL);
        }
        let _ = self.resources.handles.as_mut().map(|(supervisor_process, _)| supervisor_process.kill());
        io::Error::other("the process that watches over the command was killed or stopped")
    }
}

impl Drop for Guard {
    fn drop(&mut self) {
        self.shut_down_control_socket();
    }
}

/// Owns the supervisor process, which must be reaped, and the temporary directory, which is removed afterwards.
struct ProcessResources {
    handles: Option<(Child, Option<TempDirectory>)>,
}

impl Drop for ProcessResources {
    fn drop(&mut self) {
        if let handles @ Some(_) = self.handles.take() {
            let _ = std::thread::Builder::new().spawn(|| release_resources(handles));
        }
    }
}

fn release_resources(handles: Option<(Child, Option<TempDirectory>)>) {
    if let Some((mut supervisor_process, _temp_directory)) = handles {
        let _ = nix::sys::signal::kill(Pid::from_raw(supervisor_process.id() as i32), Signal::SIGCONT);
        let _ = supervisor_process.wait();
    }
}
