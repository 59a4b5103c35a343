//! Data types for a job's `result.json`.

use serde::{Deserialize, Serialize};

/// The current version of the record format.
pub(crate) const RECORD_VERSION: u32 = 1;

/// A job's lifecycle state.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    /// The job is recorded but has not started.
    #[default]
    Queued,
    /// The command has been started.
    Running,
    /// The command exited with code 0.
    Succeeded,
    /// The command exited with a nonzero code, or was terminated by a signal.
    Failed,
    /// The command was killed because its timeout expired.
    TimedOut,
    /// The job was cancelled.
    Cancelled,
    /// The runner failed, or terminated before the job ended.
    Error,
}

impl State {
    /// Whether the job has ended.
    pub fn is_final(self) -> bool {
        !matches!(self, Self::Queued | Self::Running)
    }
}

/// A job's parameters and result.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Record {
    /// The version of the record format.
    pub version: u32,
    /// The job's id, which is also the name of its directory.
    pub job_id: String,
    /// The command's working directory.
    pub workspace: String,
    /// The arguments, for display. Invalid UTF-8 is replaced here, but the command received the original bytes.
    pub argv: Vec<String>,
    /// The timeout in seconds.
    pub timeout_secs: Option<serde_json::Number>,
    /// The job's lifecycle state.
    pub state: State,
    /// The command's exit code, or `None` if a signal terminated it.
    pub exit_code: Option<i32>,
    /// The signal that terminated the command.
    pub signal: Option<i32>,
    /// The signal that cancelled the job.
    pub cancellation_signal: Option<i32>,
    /// The start time, in milliseconds since the Unix epoch.
    pub started_at_ms: Option<u64>,
    /// The end time, in milliseconds since the Unix epoch.
    pub finished_at_ms: Option<u64>,
    /// The command's duration in milliseconds, measured with a monotonic clock.
    pub elapsed_ms: Option<u64>,
    /// The runner's error messages, separated by semicolons.
    pub error: Option<String>,
    /// Whether stdout exceeded [`LOG_LIMIT_BYTES`](crate::LOG_LIMIT_BYTES).
    pub stdout_truncated: bool,
    /// Whether stderr exceeded [`LOG_LIMIT_BYTES`](crate::LOG_LIMIT_BYTES).
    pub stderr_truncated: bool,
}

impl Record {
    /// Returns the exit status of `agent-runtime run` for this record.
    pub fn get_exit_status(&self) -> u8 {
        let status = match self.state {
            State::Succeeded => 0,
            State::Failed => self.exit_code.map_or(1, |code| code.clamp(0, 125)),
            State::TimedOut => 124,
            State::Cancelled => self.cancellation_signal.map_or(1, |signal| 128 + signal),
            State::Queued | State::Running | State::Error => 1,
        };
        u8::try_from(status).unwrap_or(1)
    }

    pub(crate) fn add_error(&mut self, error: impl std::fmt::Display) {
        self.error = Some(
            self.error
                .take()
                .map_or_else(|| error.to_string(), |previous_errors| format!("{previous_errors}; {error}")),
        );
    }
}
