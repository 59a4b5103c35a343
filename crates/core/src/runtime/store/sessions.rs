//! Lists and deletes sessions.

use std::sync::Arc;

use super::{
    connection::{Key, Store, Viewer},
    sql::{Access, Row, query},
    state::StoredState,
};
use crate::{Error, Status};

pub(crate) struct RunRow {
    pub id: Arc<str>,
    /// `None` until the run ends or suspends.
    pub status: Option<Status>,
    pub is_ended: bool,
    pub created_ms: u64,
    pub updated_ms: u64,
}

pub(crate) struct SessionRow {
    pub id: Arc<str>,
    pub user: Option<Arc<str>>,
    pub created_ms: u64,
    pub run: RunRow,
}

fn parse_session_row(row: &Row) -> Result<SessionRow, Error> {
    let run = RunRow {
        id: row.get("run_id")?,
        status: row.get("status")?,
        is_ended: row.get::<StoredState>("state")? == StoredState::Ended,
        created_ms: row.get("run_created_ms")?,
        updated_ms: row.get("updated_ms")?,
    };
    Ok(SessionRow { id: row.get("id")?, user: row.get("user_id")?, created_ms: row.get("created_ms")?, run })
}

/// Builds the statement for one page of sessions. Each `$user_condition` gets its own statement, so that it can use its
/// own index.
macro_rules! session_page_statement {
    ($user_condition:literal) => {
        concat!(
            "SELECT s.id, s.user_id, s.created_ms, r.id AS run_id, r.status, r.created_ms AS run_created_ms,
                r.updated_ms, r.state FROM coderun_sessions s CROSS JOIN coderun_runs r
                WHERE s.tenant = $1 AND (s.created_ms, s.id) < ($2, $3) AND r.tenant = s.tenant AND r.id = s.last_run ",
            $user_condition,
            " ORDER BY s.created_ms DESC, s.id DESC LIMIT $4"
        )
    };
}

impl Store {
    pub async fn is_started_by(&self, key: &Key, user: Arc<str>) -> Result<bool, Error> {
        self.run_transaction(Access::Read, (key.clone(), user), |sql, input| async move {
            let (Key { tenant, run }, user) = &*input;
            let statement = "SELECT id FROM coderun_runs WHERE tenant = $1 AND id = $2 AND COALESCE(user_id, '') = $3";
            Ok(!query!(sql, statement, tenant, run, user).is_empty())
        })
        .await
    }

    /// Returns up to `limit` sessions whose `(created_ms, id)` is less than `before`, newest first, each with its last
    /// run.
    pub async fn list_sessions(
        &self,
        viewer: Viewer,
        before: (u64, Arc<str>),
        limit: u64,
    ) -> Result<Vec<SessionRow>, Error> {
        self.run_transaction(Access::Read, (viewer, before, limit), |sql, input| async move {
            let (Viewer { tenant, user_filter }, (before_ms, before_id), limit) = &*input;
            let rows = match user_filter {
                None => query!(sql, session_page_statement!(""), tenant, *before_ms, before_id, *limit),
                Some(user) => query!(
                    sql,
                    session_page_statement!("AND COALESCE(s.user_id, '') = $5"),
                    tenant,
                    *before_ms,
                    before_id,
                    *limit,
                    user
                ),
            };
            rows.iter().map(parse_session_row).collect()
        })
        .await
    }

    /// Returns one row for each run of the session `id`, oldest first.
    pub async fn list_session_runs(&self, viewer: Viewer, id: &str) -> Result<Vec<SessionRow>, Error> {
        self.run_transaction(Access::Read, (viewer, Arc::<str>::from(id)), |sql, input| async move {
            let (viewer, session_id) = &*input;
            let rows = query!(
                sql,
                "SELECT s.id, s.user_id, s.created_ms, r.id AS run_id, r.status, r.created_ms AS run_created_ms,
                    r.updated_ms, r.state FROM coderun_sessions s
                    JOIN coderun_runs r ON r.tenant = s.tenant AND r.session_id = s.id
                    WHERE s.tenant = $1 AND s.id = $2
                    AND ($3 IS NULL OR COALESCE(s.user_id, '') = $3) ORDER BY place",
                &viewer.tenant,
                session_id,
                &viewer.user_filter
            );
            rows.iter().map(parse_session_row).collect()
        })
        .await
    }

    /// Deletes the session `id` and its runs. Returns the ids of the deleted runs.
    pub async fn delete_session(&self, viewer: Viewer, id: &str) -> Result<Vec<Arc<str>>, Error> {
        self.run_transaction_once(Access::Erase, (viewer, Arc::<str>::from(id)), |sql, input| async move {
            let (Viewer { tenant, user_filter }, session) = &*input;
            let statement = "DELETE FROM coderun_sessions WHERE tenant = $1 AND id = $2
                AND ($3 IS NULL OR COALESCE(user_id, '') = $3) RETURNING id";
            if query!(sql, statement, tenant, session, user_filter).is_empty() {
                return Ok(Vec::new());
            }
            let deleted_runs = query!(
                sql,
                "DELETE FROM coderun_runs WHERE tenant = $1 AND session_id = $2 RETURNING id",
                tenant,
                session
            );
            let run_ids = deleted_runs.iter().map(|row| row.get("id")).collect::<Result<Vec<Arc<str>>, _>>()?;
            for run_id in &run_ids {
                for statement in [
                    // The row is kept to reserve the run id, so that a stale id never refers to a different run.
                    "UPDATE coderun_specs SET spec = '' WHERE tenant = $1 AND run = $2",
                    "DELETE FROM coderun_batches WHERE tenant = $1 AND run = $2",
                    "DELETE FROM coderun_inbox WHERE tenant = $1 AND run = $2",
                    "DELETE FROM coderun_approvals WHERE tenant = $1 AND run = $2",
                ] {
                    query!(sql, statement, tenant, run_id);
                }
            }
            Ok(run_ids)
        })
        .await
    }
}
