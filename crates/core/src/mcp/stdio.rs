//! Runs an MCP server process under the runner's supervisor, and buffers the tail of its stderr.

use std::{
    collections::VecDeque,
    io,
    sync::{Arc, OnceLock},
    time::Duration,
};

use coderun_runner::{Command, Exit, Guard, PipeReader, PipeWriter, Process};
use parking_lot::Mutex;
use rmcp::{RoleClient, transport::async_rw::AsyncRwTransport};
use tokio::{io::AsyncReadExt, task::JoinSet, time::timeout};

/// Twice `STDERR_REPORT_BYTES`, so that secrets are redacted before the reported text is truncated.
const STDERR_BUFFER_BYTES: usize = 4_000;

const STDERR_REPORT_BYTES: usize = 2_000;

const DRAIN_TIMEOUT: Duration = Duration::from_millis(200);

type StdioTransport = AsyncRwTransport<RoleClient, PipeReader, PipeWriter>;

pub(super) struct Child {
    process: tokio::sync::Mutex<Option<(Guard, JoinSet<()>)>>,
    stderr: Arc<Mutex<VecDeque<u8>>>,
    /// The exit status, if the process exited without being killed.
    exit: OnceLock<Exit>,
}

impl Child {
    pub async fn spawn_server(command: &Command) -> io::Result<(Self, StdioTransport)> {
        if !command.workspace.is_dir() {
            return Err(io::Error::other(format!("its `cwd`, {}, is not a folder", command.workspace.display())));
        }
        let Process { stdin, stdout, stderr: mut pipe, guard } = command.clone().spawn(true).await?;
        let stderr = Arc::<Mutex<VecDeque<u8>>>::default();
        let mut reader = JoinSet::new();
        let tail = stderr.clone();
        reader.spawn(async move {
            let mut buffer = vec![0; 16 << 10];
            while let Ok(length @ 1..) = pipe.read(&mut buffer).await {
                let mut tail = tail.lock();
                tail.extend(&buffer[..length]);
                let excess = tail.len().saturating_sub(STDERR_BUFFER_BYTES);
                tail.drain(..excess);
            }
        });
        let transport = AsyncRwTransport::new(stdout, stdin.ok_or(io::ErrorKind::BrokenPipe)?);
        Ok((Self { process: Some((guard, reader)).into(), stderr, exit: OnceLock::new() }, transport))
    }

    /// Waits up to `grace_period` for the process to exit, then kills it and all of its descendants.
    pub async fn terminate_process(&self, grace_period: Duration) {
        let mut process = self.process.lock().await;
        let Some((mut guard, mut reader)) = process.take() else { return };
        match timeout(grace_period, guard.wait()).await {
            Ok(Ok(exit)) => drop(self.exit.set(exit)),
            _ => drop(guard.kill().await),
        }
        let _ = timeout(DRAIN_TIMEOUT, reader.join_next()).await;
        guard.close().await;
    }

    /// Returns the exit status and the redacted tail of stderr, to append to an error message.
    pub fn format_exit_diagnostics(&self, redact: &dyn Fn(String) -> String) -> String {
        let exit_description = match self.exit.get() {
            Some(Exit { code: Some(code), .. }) => format!(" It exited with code {code}."),
            Some(Exit { signal: Some(signal), .. }) => format!(" It was ended by signal {signal}."),
            _ => String::new(),
        };
        let buffered_text = String::from_utf8_lossy(self.stderr.lock().make_contiguous()).into_owned();
        // Truncation may have split a secret, which `redact` would then not match, so the first word is dropped.
        let complete_words = if buffered_text.len() < STDERR_BUFFER_BYTES {
            &buffered_text
        } else {
            buffered_text.split_once(char::is_whitespace).map_or("", |(_, rest)| rest)
        };
        let text = redact(complete_words.into());
        match text[text.ceil_char_boundary(text.len().saturating_sub(STDERR_REPORT_BYTES))..].trim() {
            "" => exit_description,
            tail => format!("{exit_description} The end of its stderr:\n{tail}"),
        }
    }
}
