//! Checks of the configuration, the input and the output.

pub(crate) mod guardrails;
pub(crate) mod output;
pub(crate) mod preflight;
