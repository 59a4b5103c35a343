//! Makes an ended run claimable again.

use std::sync::Arc;

use super::{
    connection::{Key, Store},
    sql::{Access, Sql, query},
};
use crate::{
    Code, Error,
    runtime::errors::{make_context_required_error, make_run_not_found_error},
};

pub(crate) struct Reopening {
    pub key: Key,
    pub session: Arc<str>,
    /// The run's batch count when it was found to have ended.
    pub batch_count: u64,
    pub spec: Arc<str>,
    /// The journal lines to append, as a JSON array.
    pub lines: Arc<str>,
    /// The caller will execute the run without a `context`.
    pub lacks_context: bool,
}

impl Store {
    /// Succeeds without a change if the run was already reopened, by another caller or by an unacknowledged commit.
    pub async fn reopen_run(&self, reopening: Reopening) -> Result<(), Error> {
        self.run_transaction(Access::Write, reopening, |sql, input| async move { update_ended_run(&sql, &input).await })
            .await
    }
}

async fn update_ended_run(sql: &Sql, reopening: &Reopening) -> Result<(), Error> {
    let Reopening { key: key @ Key { tenant, run }, session, batch_count, spec, lines, lacks_context } = reopening;
    // Starting a run locks the same row, so a session never has two unfinished runs.
    let statement = "SELECT last_run FROM coderun_sessions WHERE tenant = $1 AND id = $2 FOR UPDATE";
    let session_row = query!(sql, statement, tenant, session).pop();
    let statement =
        "SELECT batches, last_cursor, needs_context FROM coderun_runs WHERE tenant = $1 AND id = $2 FOR UPDATE";
    let Some((session_row, run_row)) = session_row.zip(query!(sql, statement, tenant, run).pop()) else {
        return Err(make_run_not_found_error(key));
    };
    if run_row.get::<u64>("batches")? != *batch_count {
        return Ok(());
    }
    if session_row.get::<Arc<str>>("last_run")? != *run {
        let message = format!("The run `{run}` is not the last of its session, so it cannot be retried.");
        return Err(Error::new(Code::Conflict, message));
    }
    if *lacks_context && run_row.get("needs_context")? {
        return Err(make_context_required_error(key));
    }
    let statement = "UPDATE coderun_runs SET state = 'running', status = NULL, batches = batches + 1,
        updated_ms = NOW_MS WHERE tenant = $1 AND id = $2";
    query!(sql, statement, tenant, run);
    query!(sql, "UPDATE coderun_specs SET spec = $3 WHERE tenant = $1 AND run = $2", tenant, run, spec);
    let statement = "INSERT INTO coderun_batches VALUES ($1, $2, $3, $4, NOW_MS, $5, '[]')";
    query!(sql, statement, tenant, run, *batch_count, run_row.get::<u64>("last_cursor")?, lines);
    Ok(())
}
