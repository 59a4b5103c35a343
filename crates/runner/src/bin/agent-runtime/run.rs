//! The `run` subcommand, which runs a command as a job and prints its record.

use std::{io, process::ExitCode};

use coderun_runner::{Cancelled, Command, Job, Sandbox, Store};

use crate::{RunOptions, inspect::print_json, print_diagnostic};

pub fn run_job(options: RunOptions, store: &Store) -> io::Result<ExitCode> {
    let RunOptions { workspace, timeout_secs, sandbox, allow_read, allow_write, allow_network, argv } = options;
    let cancelled = listen_for_cancellation()?;
    let sandbox = sandbox.then(|| Sandbox { allow_read, allow_write, allow_network, ..Sandbox::default() });
    let mut job = Job::new(Command { workspace, sandbox, ..Command::new(argv) }, timeout_secs, store.clone())?;
    print_diagnostic(&format_args!("result: {}", store.get_result_path(job.id()).display()));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let record = runtime.block_on(job.run(cancelled));
    runtime.shutdown_background();
    if let Some(error) = &record.error {
        print_diagnostic(error);
    }
    print_json(&record)?;
    Ok(record.get_exit_status().into())
}

/// Returns a future that resolves on SIGINT or SIGTERM. Call it before any thread starts, because threads inherit the
/// signal mask.
#[cfg(unix)]
fn listen_for_cancellation() -> io::Result<impl Future<Output = Cancelled>> {
    use nix::sys::signal::{SigSet, Signal};

    const FORCED_EXIT_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(10);
    let signals = SigSet::from_iter([Signal::SIGINT, Signal::SIGTERM]);
    // With SIGXFSZ blocked, exceeding the file size limit causes a write error and does not terminate the runner.
    (signals | Signal::SIGXFSZ).thread_block()?;
    let (sender, receiver) = tokio::sync::oneshot::channel();
    std::thread::Builder::new().spawn(move || {
        let _ = sender.send(signals.wait().ok().map(|signal| signal as i32));
        // A cancelled job ends quickly. If the process outlives this timeout, it is blocked on writing to stdout.
        std::thread::sleep(FORCED_EXIT_TIMEOUT);
        std::process::exit(1);
    })?;
    Ok(async { Cancelled(receiver.await.ok().flatten()) })
}

#[cfg(not(unix))]
fn listen_for_cancellation() -> io::Result<impl Future<Output = Cancelled>> {
    Ok(std::future::pending())
}
