//! Transfers tasks, events and callbacks between JavaScript and the executor thread.

pub(crate) mod callback;
pub(crate) mod callback_result;
pub(crate) mod conversion;
pub(crate) mod executor;
pub mod port;
pub(crate) mod queue;
pub(crate) mod task;
