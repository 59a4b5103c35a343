//! The playbook tools, and a source that reads a directory.

pub(crate) mod directory;
pub(crate) mod tools;
