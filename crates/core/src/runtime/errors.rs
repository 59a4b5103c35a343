//! Errors that several parts of the runtime return.

use super::store::connection::Key;
use crate::{Code, Error};

pub(super) fn make_run_not_found_error(key: &Key) -> Error {
    Error::new(Code::RunNotFound, format!("There is no run `{}`.", key.run))
}

pub(super) fn make_context_required_error(key: &Key) -> Error {
    let message =
        format!("The run `{}` was started with a `context`. Pass a `context` to `resume` or `retry`.", key.run);
    Error::new(Code::ContextRequired, message)
}

pub(super) fn make_closed_error() -> Error {
    Error::new(Code::RuntimeClosed, "The runtime is closed. Its unfinished runs are stored, and can be resumed.")
}
