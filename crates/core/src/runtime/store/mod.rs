//! Persists durable runs. The logic is written once, in SQL that both SQLite and PostgreSQL accept.
//!
//! A run has at most one owner, identified by an epoch. Every write by the owner checks that epoch, so a previous owner
//! cannot write. Other processes can only post to the run's inbox. Every query filters by tenant.

pub(crate) mod connection;
#[cfg(test)]
pub(crate) mod contract_tests;
pub(crate) mod inbox;
pub(crate) mod journal;
pub(crate) mod lease;
#[cfg(feature = "postgres")]
pub(crate) mod postgres;
pub(crate) mod reopen;
pub(crate) mod schema;
pub(crate) mod sessions;
pub(crate) mod sql;
pub(crate) mod sqlite;
pub(crate) mod state;
