//! A run's append-only entries, the reducer over them, and their views. Nothing here is async.

pub(crate) mod call_state;
mod context_window;
pub(crate) mod entry;
pub(crate) mod reducer;
pub(crate) mod repetition;
pub(crate) mod replay;
pub(crate) mod scopes;
pub(crate) mod views;
