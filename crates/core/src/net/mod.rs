//! HTTP clients, proxies and TLS, for providers, MCP and PostgreSQL.

pub(crate) mod client;
mod proxy;
pub(crate) mod tls;
