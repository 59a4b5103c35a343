//! OpenAI Chat Completions, and compatible servers.

pub(crate) mod calls;
pub(crate) mod request;
pub(crate) mod response;
pub(crate) mod think_tags;
