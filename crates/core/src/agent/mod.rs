//! Agent definitions and their checks.

pub(crate) mod builder;
pub(crate) mod checks;
pub(crate) mod definition;
pub(crate) mod options;
pub(crate) mod preset;
