//! The events that a run emits, and their listeners.

pub(crate) mod listener;
pub(crate) mod types;
