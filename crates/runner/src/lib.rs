//! Runs commands so that no process outlives its job.
//!
//! A [`Command`] is spawned as a [`Process`] under a supervisor process, optionally inside a [`Sandbox`]. A [`Job`]
//! adds a timeout, logs and a durable [`Record`], which the [`Store`] persists. The `agent-runtime` executable is the
//! command-line interface to `Job` and `Store`.
//!
//! This crate installs no signal handlers in the host process, and reaps only the processes that it started.

#![warn(missing_docs, missing_debug_implementations, clippy::missing_errors_doc)]

mod capture;
mod command;
mod environment;
mod job;
#[cfg_attr(not(unix), path = "unsupported.rs")]
mod process;
mod record;
mod sandbox;
mod spawn;
mod store;
#[cfg(unix)]
mod supervisor;

pub use capture::{CaptureResult, Sink, Stream, capture_output};
pub use command::{Command, Exit};
pub use environment::{Environment, find_system_git};
pub use job::{Cancelled, Job, LOG_LIMIT_BYTES};
pub use process::{Guard, PipeReader, PipeWriter};
pub use record::{Record, State};
pub use sandbox::{Sandbox, Support, TOOLCHAINS};
pub use spawn::Process;
pub use store::Store;
