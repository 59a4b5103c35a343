//! Schedules, authorizes and executes the tool calls of one response.

pub(crate) mod approval;
pub(crate) mod execution;
pub(crate) mod gate;
pub(crate) mod scheduler;
