//! Drains a process's output until it exits or is killed. Other processes that hold its pipes open cannot delay
//! completion.

use std::{io, pin::pin};

use tokio::io::AsyncReadExt;

use crate::{Exit, PipeReader, Process, process::read_nonblocking};

/// The default pipe capacity.
const BUFFER_BYTES: usize = 64 << 10;
/// The maximum pipe capacity. After the command exits, any bytes beyond this come from an unrelated process.
const MAX_DRAIN_BYTES: usize = 1 << 20;

/// Identifies an output stream of a command.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stream {
    /// Standard output.
    Stdout,
    /// Standard error.
    Stderr,
}

/// Receives output incrementally. A pending `write` applies backpressure to the command.
pub trait Sink: Send {
    /// Receives the next `bytes` of `stream`, which may end inside a multi-byte character.
    fn write(&mut self, stream: Stream, bytes: &[u8]) -> impl Future<Output = ()> + Send;
}

/// The result of [`capture_output`].
#[derive(Debug)]
pub struct CaptureResult<Reason> {
    /// The exit status, or the error that prevented reading it.
    pub exit: io::Result<Exit>,
    /// The output of the `stop` future, if it caused the process to be killed.
    pub stop_reason: Option<Reason>,
    /// The error from reading a pipe. If present, the output may be incomplete.
    pub read_error: Option<io::Error>,
}

/// Writes the output of `process` to `sink` until it exits. Kills the process if `stop` resolves first.
pub async fn capture_output<Reason>(
    mut process: Process,
    sink: &mut impl Sink,
    stop: impl Future<Output = Reason>,
) -> CaptureResult<Reason> {
    process.stdin = None;
    let Process { stdout, stderr, mut guard, .. } = process;
    let mut pipes = [Pipe::new(Stream::Stdout, stdout), Pipe::new(Stream::Stderr, stderr)];
    let exited = tokio::sync::Notify::new();
    let mut stop_reason = None;
    let wait_for_exit = async {
        let exit = tokio::select! {
            biased;
            exit = guard.wait() => exit,
            reason = stop => {
                stop_reason = Some(reason);
                guard.kill().await
            }
        };
        exited.notify_one();
        exit
    };
    let (exit, read_error) = tokio::join!(wait_for_exit, drain_pipes(&mut pipes, sink, exited.notified()));
    guard.close().await;
    CaptureResult { exit, stop_reason, read_error }
}

struct Pipe {
    stream: Stream,
    receiver: PipeReader,
    buffer: Vec<u8>,
    is_open: bool,
}

impl Pipe {
    fn new(stream: Stream, receiver: PipeReader) -> Self {
        Self { stream, receiver, buffer: vec![0; BUFFER_BYTES], is_open: true }
    }
}

async fn drain_pipes(
    pipes: &mut [Pipe; 2],
    sink: &mut impl Sink,
    exited: impl Future<Output = ()>,
) -> Option<io::Error> {
    let mut exited = pin!(exited);
    let mut read_error = None;
    loop {
        let [stdout, stderr] = &mut *pipes;
        let (result, pipe) = tokio::select! {
            result = stdout.receiver.read(&mut stdout.buffer), if stdout.is_open => (result, stdout),
            result = stderr.receiver.read(&mut stderr.buffer), if stderr.is_open => (result, stderr),
            () = &mut exited => break,
        };
        match result {
            Ok(0) => pipe.is_open = false,
            Ok(length) => sink.write(pipe.stream, &pipe.buffer[..length]).await,
            Err(error) => {
                pipe.is_open = false;
                read_error = Some(error);
            }
        }
    }
    // The command's processes have exited, so all of their remaining output is already in the pipe.
    for pipe in pipes {
        let mut remaining_bytes = MAX_DRAIN_BYTES;
        while let Some(length @ 1..) =
            read_nonblocking(&pipe.receiver, &mut pipe.buffer).filter(|_| remaining_bytes > 0)
        {
            sink.write(pipe.stream, &pipe.buffer[..length]).await;
            remaining_bytes = remaining_bytes.saturating_sub(length);
        }
    }
    read_error
}
