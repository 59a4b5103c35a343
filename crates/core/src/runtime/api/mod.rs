//! The public methods of `Runtime`.

pub(crate) mod approvals;
pub(crate) mod client_view;
pub(crate) mod handle;
pub(crate) mod recovery;
pub(crate) mod resume;
pub(crate) mod retry;
pub(crate) mod sessions;
pub(crate) mod start;
pub(crate) mod watch;
