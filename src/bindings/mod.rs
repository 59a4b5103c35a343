//! The functions that JavaScript calls, with one file for each API area.

pub mod agents;
pub mod commands;
pub mod mcp;
mod provider;
pub mod runs;
pub mod runtime;
mod schemas;
pub mod tools;
