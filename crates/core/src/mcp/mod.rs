//! Provides the tools of MCP servers. Their calls pass through the same gate as all other tool calls.
//!
//! Put a clone of one [`Servers`] in [`AgentConfig::tool_source`](crate::AgentConfig::tool_source), and connect
//! servers to it at any time. Dropping the last clone closes them.

mod config;
mod connection;
mod content;
mod handler;
mod http;
mod names;
mod server;
mod servers;
mod stdio;
mod transport_observer;

pub use config::{Endpoint, ServerConfig, Transport};
pub use servers::{Connected, Servers};
