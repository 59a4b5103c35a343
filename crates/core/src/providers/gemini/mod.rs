//! Gemini `generateContent`.

pub(crate) mod partial_args;
pub(crate) mod request;
pub(crate) mod response;
