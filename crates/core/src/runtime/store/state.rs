//! The enums that are stored as text columns.

use serde::{Deserialize, Serialize};

/// The lifecycle state of a stored run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum StoredState {
    /// Created, and waiting for its first claim.
    Queued,
    /// Executing, or interrupted because its owner crashed or released it.
    Running,
    /// The run has its final output, and accepts no more inbox messages.
    Closing,
    /// Waiting for an approval or for a call's output.
    Suspended,
    Ended,
}

/// The type of an inbox message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum InboxKind {
    /// An approval's decision, or a call's output or retry.
    Resolution,
    /// A user message. It is the only kind that does not make a suspended run claimable.
    Steering,
    Cancellation,
}
