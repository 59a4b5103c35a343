//! Tools that operate on a workspace directory: file access, search, shell commands and planning.
//!
//! ```
//! use coderun_core::workspace::{self, Options};
//!
//! let tools = workspace::tools(Options::default())?;
//! assert!(tools.iter().any(|tool| &*tool.name == "read_file" && tool.read_only));
//! # Ok::<(), coderun_core::Error>(())
//! ```

mod adapter;
mod command;
mod edit;
mod encoding;
mod env_files;
mod files;
mod line_endings;
mod options;
mod read;
pub(crate) mod root;
mod search;
mod tools;
mod versions;

pub use options::Options;
pub use root::register_private_database;
pub use tools::tools;
