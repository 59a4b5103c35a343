//! The agent loop. `entry_points` starts a run, `steps` executes it, and `backend` stores or replays it.

pub(crate) mod backend;
mod budget;
mod budget_account;
pub(crate) mod checks;
pub(crate) mod control;
mod driver;
pub(crate) mod entry_points;
pub(crate) mod initial_entries;
mod replay_backend;
pub(crate) mod request;
mod spans;
mod steps;
pub(crate) mod stream;
pub(crate) mod tool_calls;
mod tool_snapshot;
pub(crate) mod turn;
