//! Tool definitions and tool calls.

pub(crate) mod call;
pub(crate) mod definition;
pub(crate) mod plan;
#[cfg(feature = "schemars")]
mod typed;
