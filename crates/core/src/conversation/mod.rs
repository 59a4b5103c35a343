//! Messages, images, tool outputs, usage and the history format.

pub(crate) mod history;
mod history_parser;
pub(crate) mod image;
pub(crate) mod message;
pub(crate) mod token_estimate;
pub(crate) mod tool_output;
pub(crate) mod usage;
