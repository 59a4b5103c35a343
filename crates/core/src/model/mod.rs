//! The contract between the loop and a model.

pub(crate) mod contract;
pub(crate) mod reply_builder;
pub(crate) mod traffic;
