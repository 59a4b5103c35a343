//! Executes runs in this process, under leases.

pub(crate) mod active_run;
pub(crate) mod durable_backend;
pub(crate) mod event_buffer;
pub(crate) mod execution;
pub(crate) mod heartbeat;
pub(crate) mod journal_writer;
pub(crate) mod lifecycle_reporter;
pub(crate) mod scheduler;
pub(crate) mod snapshot;
pub(crate) mod state;
