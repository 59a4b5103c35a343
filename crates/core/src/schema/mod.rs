//! A JSON Schema for the model, and the validation of values against it.

mod compiler;
pub(crate) mod defaults;
pub(crate) mod definition;
mod issues;
mod keywords;
#[cfg(feature = "schemars")]
mod typed;
pub(crate) mod upgrade;
