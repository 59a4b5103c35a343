//! Removes secrets from logs, records and error messages.

pub(crate) mod credentials;
pub(crate) mod redactor;
pub(crate) mod secret_names;
