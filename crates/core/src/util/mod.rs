//! Time, ids, hashing, text, JSON and callbacks. Nothing here depends on agents.

pub(crate) mod hashing;
pub(crate) mod hook;
pub(crate) mod ids;
pub mod json;
pub(crate) mod numbers;
pub(crate) mod text;
pub(crate) mod time;
