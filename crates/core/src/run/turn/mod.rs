//! One request to a model, and its response.

pub(crate) mod attempt;
pub(crate) mod call_repair;
pub(crate) mod compaction;
pub(crate) mod delta_emitter;
pub(crate) mod execution;
mod failover;
pub(crate) mod fingerprint;
pub(crate) mod model_request;
mod rejected_images;
mod retry;
