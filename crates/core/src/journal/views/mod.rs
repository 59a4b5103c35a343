//! Values that are derived from a journal.

pub(crate) mod log;
pub(crate) mod record;
pub(crate) mod record_builder;
pub(crate) mod result;
pub(crate) mod secrets;
