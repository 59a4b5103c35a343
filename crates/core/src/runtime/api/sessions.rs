//! Lists, reads and deletes a tenant's sessions, and builds run timelines.

use std::sync::{Arc, mpsc};

use serde::Serialize;

use super::handle::Runtime;
use crate::{
    Code, Error, History, LogEvent, Status,
    journal::entry::{JournalLine, Scope},
    runtime::{
        outcome::RunState,
        principal::sanitize_id,
        store::{
            connection::{Key, parse_stored_json},
            sessions::{RunRow, SessionRow},
        },
        worker::snapshot::Snapshot,
    },
};

const MAX_PAGE_SIZE: u64 = 1_000;

/// The state and timestamps of one run in a session.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[cfg_attr(test, derive(ts_rs::TS))]
#[non_exhaustive]
pub struct RunSummary {
    /// The run's id.
    pub run_id: Arc<str>,
    /// The run's state.
    pub status: RunState,
    /// The detailed status. Absent while the run is executing.
    pub reason: Option<Status>,
    /// The creation time, in milliseconds since the Unix epoch.
    pub created_at_ms: u64,
    /// The time of the last write, in milliseconds since the Unix epoch.
    pub updated_at_ms: u64,
}

/// One item of a session list.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
#[cfg_attr(test, derive(ts_rs::TS))]
#[non_exhaustive]
pub struct SessionSummary {
    /// The id used to read, continue or delete the session.
    pub session_id: Arc<str>,
    /// The id of the user who started the session.
    pub user_id: Option<Arc<str>>,
    /// The creation time, in milliseconds since the Unix epoch.
    pub created_at_ms: u64,
    /// The state of the session's last run.
    pub status: RunState,
    /// The session's last run.
    pub last_run: RunSummary,
    /// The pagination cursor. Pass it as `after` to list older sessions.
    pub cursor: String,
}

/// A session with its runs and history.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Session {
    /// The fields that a session list also returns.
    #[serde(flatten)]
    pub summary: SessionSummary,
    /// The session's runs, oldest first.
    pub runs: Vec<RunSummary>,
    /// The session's complete message history.
    pub history: History,
    /// The final output of each run that produced one, oldest first. `history` also contains rejected outputs.
    pub answers: Vec<Arc<str>>,
}

fn build_run_summary(run: &RunRow) -> RunSummary {
    let reason = run.status;
    RunSummary {
        run_id: run.id.clone(),
        status: RunState::from_status(reason, run.is_ended),
        reason,
        created_at_ms: run.created_ms,
        updated_at_ms: run.updated_ms,
    }
}

fn build_session_summary(row: &SessionRow) -> SessionSummary {
    let last_run = build_run_summary(&row.run);
    let cursor = format!("{} {}", row.created_ms, row.id);
    SessionSummary {
        session_id: row.id.clone(),
        user_id: row.user.clone(),
        created_at_ms: row.created_ms,
        status: last_run.status,
        last_run,
        cursor,
    }
}

impl Runtime {
    /// Returns up to `limit` sessions, newest first, starting after the cursor `after`.
    ///
    /// # Errors
    ///
    /// `InvalidConfig` if `after` is not a session cursor. `StoreFailed` if a database operation fails. `RuntimeClosed`
    /// if the runtime is closed.
    pub async fn list_sessions(&self, limit: u64, after: Option<&str>) -> Result<Vec<SessionSummary>, Error> {
        let parse_cursor = |cursor: &str| {
            cursor
                .split_once(' ')
                .and_then(|(time, session_id)| Some((time.parse().ok()?, sanitize_id(session_id).into())))
        };
        let before = after
            .map_or(Some((u64::MAX, Arc::default())), parse_cursor)
            .ok_or_else(|| Error::config("`after` must be a session's `cursor`."))?;
        Ok(self
            .shared
            .get_open_store()?
            .list_sessions(self.principal.to_viewer(), before, limit.min(MAX_PAGE_SIZE))
            .await?
            .iter()
            .map(build_session_summary)
            .collect())
    }

    /// Returns the state of the session's last run, or `None` if `session_id` is not visible to the caller.
    ///
    /// # Errors
    ///
    /// `StoreFailed` if a database operation fails. `RuntimeClosed` if the runtime is closed.
    pub async fn get_session_status(&self, session_id: &str) -> Result<Option<RunState>, Error> {
        Ok(self.load_session_rows(session_id).await?.last().map(|row| build_run_summary(&row.run).status))
    }

    /// Returns the session with its history, or `None` if `session_id` is not visible to the caller.
    ///
    /// # Errors
    ///
    /// `StoreFailed` if a database operation fails. `RuntimeClosed` if the runtime is closed.
    pub async fn get_session(&self, session_id: &str) -> Result<Option<Session>, Error> {
        let rows = self.load_session_rows(session_id).await?;
        let Some(last_row) = rows.last() else { return Ok(None) };
        let runs = rows.iter().map(|row| build_run_summary(&row.run)).collect();
        Ok(self.shared.load_snapshot(&self.build_run_key(&last_row.run.id)).await?.map(|snapshot| Session {
            summary: build_session_summary(last_row),
            runs,
            history: match self.client_view {
                Some(_) => History::from_messages(&snapshot.states.get_or_create(&Scope::default()).lock().transcript),
                None => snapshot.build_outcome(&self.shared.config).result.history,
            },
            answers: snapshot.final_outputs,
        }))
    }

    async fn load_session_rows(&self, session_id: &str) -> Result<Vec<SessionRow>, Error> {
        self.shared.get_open_store()?.list_session_runs(self.principal.to_viewer(), sanitize_id(session_id)).await
    }

    /// Deletes the session and its runs, and stops any active run. Returns `false` if `session_id` was not found.
    ///
    /// # Errors
    ///
    /// `StoreFailed` if a database operation fails. `RuntimeClosed` if the runtime is closed.
    pub async fn delete_session(&self, session_id: &str) -> Result<bool, Error> {
        let runs =
            self.shared.get_open_store()?.delete_session(self.principal.to_viewer(), sanitize_id(session_id)).await?;
        for active_run in runs
            .iter()
            .filter_map(|run| self.shared.get_active_run(&Key { run: run.clone(), ..self.build_run_key("") }))
        {
            active_run.control.stop_with_error(Error::new(Code::LeaseLost, "The run was deleted."));
        }
        Ok(!runs.is_empty())
    }

    /// Returns the run's redacted, timestamped log events: turns, usage, decisions, tools and subagents. Returns `None`
    /// if `run_id` is not visible to the caller.
    ///
    /// # Errors
    ///
    /// `StoreFailed` if a database operation fails. `RuntimeClosed` if the runtime is closed.
    pub async fn get_timeline(&self, run_id: &str) -> Result<Option<Vec<LogEvent>>, Error> {
        let key = self.build_run_key(run_id);
        if !self.is_run_visible(&key).await? {
            return Ok(None);
        }
        let Some(mut run) = self.shared.get_open_store()?.load_run(&key).await? else { return Ok(None) };
        let batches = run.journals.pop().unwrap_or_default();
        let (sender, receiver) = mpsc::channel();
        run.journals.clear();
        let snapshot = Snapshot::from_stored_run(&key, run)?;
        let log = snapshot.create_log(&self.shared.config, Arc::new(move |event| _ = sender.send(event)));
        let mut log_events = Vec::new();
        for (at_ms, lines) in batches {
            for JournalLine { scope, entry } in parse_stored_json::<Vec<JournalLine>>(&lines)? {
                snapshot.states.apply_entry(&scope, &entry, Some(&log));
            }
            log_events.extend(receiver.try_iter().map(|event| LogEvent { at_ms: at_ms as f64, ..event }));
        }
        Ok(Some(match self.client_view {
            Some(view) => log_events.into_iter().map(|event| view.filter_log_event(event)).collect(),
            None => log_events,
        }))
    }
}
