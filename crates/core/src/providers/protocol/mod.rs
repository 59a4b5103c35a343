//! Code shared by all protocols: request body encoding, SSE framing and lenient JSON parsing.

pub(crate) mod body;
pub(crate) mod codec;
pub(crate) mod lenient_json;
pub(crate) mod sse;
