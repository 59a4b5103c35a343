//! Defines and migrates the schema.
//!
//! Each migration is a list of statements that both databases accept, and is never edited after its release.

use super::sql::{Sql, make_store_error, query};
use crate::Error;

#[rustfmt::skip]
const MIGRATIONS: &[&[&str]] = &[&[
    "CREATE TABLE coderun_sessions (
        tenant TEXT NOT NULL, id TEXT NOT NULL, user_id TEXT, created_ms BIGINT NOT NULL, last_run TEXT NOT NULL,
        PRIMARY KEY (tenant, id))",
    "CREATE INDEX coderun_sessions_by_age ON coderun_sessions (tenant, created_ms, id)",
    "CREATE INDEX coderun_sessions_by_user ON coderun_sessions (tenant, COALESCE(user_id, ''), created_ms, id)",
    // `state` is queued, running, closing, suspended or ended. `batches` counts the run's rows in coderun_batches.
    "CREATE TABLE coderun_runs (
        tenant TEXT NOT NULL, id TEXT NOT NULL, session_id TEXT NOT NULL, place BIGINT NOT NULL, user_id TEXT,
        state TEXT NOT NULL, status TEXT, owner TEXT, epoch BIGINT NOT NULL, batches BIGINT NOT NULL,
        last_cursor BIGINT NOT NULL, created_ms BIGINT NOT NULL, updated_ms BIGINT NOT NULL,
        PRIMARY KEY (tenant, id))",
    "CREATE UNIQUE INDEX coderun_runs_by_session ON coderun_runs (tenant, session_id, place)",
    "CREATE INDEX coderun_runs_unfinished ON coderun_runs (tenant, id) WHERE state <> 'ended'",
    "CREATE INDEX coderun_runs_by_owner ON coderun_runs (owner) WHERE owner IS NOT NULL",
    // Separate from `coderun_runs`, whose row is rewritten by every commit.
    "CREATE TABLE coderun_specs (tenant TEXT NOT NULL, run TEXT NOT NULL, spec TEXT NOT NULL, PRIMARY KEY (tenant, run))",
    // One row per commit. `lines` (journal entries) and `events` are JSON arrays.
    "CREATE TABLE coderun_batches (
        tenant TEXT NOT NULL, run TEXT NOT NULL, seq BIGINT NOT NULL, last_cursor BIGINT NOT NULL,
        at_ms BIGINT NOT NULL, lines TEXT NOT NULL, events TEXT NOT NULL,
        PRIMARY KEY (tenant, run, seq))",
    // Journal entries posted from outside the run. Only the run's owner copies them into the journal.
    "CREATE TABLE coderun_inbox (
        tenant TEXT NOT NULL, run TEXT NOT NULL, id TEXT NOT NULL, place BIGINT NOT NULL, line TEXT NOT NULL,
        PRIMARY KEY (tenant, run, id))",
    // Holds only open approval requests. Deciding a request deletes its row.
    "CREATE TABLE coderun_approvals (
        tenant TEXT NOT NULL, id TEXT NOT NULL, run TEXT NOT NULL, user_id TEXT, expires_ms BIGINT NOT NULL,
        item TEXT NOT NULL,
        PRIMARY KEY (tenant, id))",
    "CREATE INDEX coderun_approvals_by_user ON coderun_approvals (tenant, user_id, expires_ms)",
    "CREATE INDEX coderun_approvals_by_run ON coderun_approvals (tenant, run)",
    // Ids of recent non-idempotent transactions, so that a retry after an unacknowledged commit does not repeat one.
    "CREATE TABLE coderun_receipts (id TEXT PRIMARY KEY, at_ms BIGINT NOT NULL)",
    "CREATE INDEX coderun_receipts_by_age ON coderun_receipts (at_ms)",
    // A process's lease covers all the runs that it owns.
    "CREATE TABLE coderun_owners (id TEXT PRIMARY KEY, alive_until_ms BIGINT NOT NULL)",
], &[
    // NULL for a run that was stored before this migration, until a runtime adopts it.
    "ALTER TABLE coderun_runs ADD COLUMN namespace TEXT",
    // 1 if the run was started with a `context`.
    "ALTER TABLE coderun_runs ADD COLUMN needs_context BIGINT NOT NULL DEFAULT 0",
    // `resolution`, `steering` or `cancellation`. Version 1 encoded it in the id.
    "ALTER TABLE coderun_inbox ADD COLUMN kind TEXT NOT NULL DEFAULT 'resolution'",
    "UPDATE coderun_inbox SET kind = 'steering' WHERE id LIKE 'steer%'",
    "UPDATE coderun_inbox SET kind = 'cancellation' WHERE id = 'cancel'",
]];

pub(super) async fn migrate_schema(sql: Sql) -> Result<(), Error> {
    query!(sql, "CREATE TABLE IF NOT EXISTS coderun_version (version BIGINT NOT NULL)");
    let stored_version: u64 = query!(sql, "SELECT COALESCE(MAX(version), 0) AS version FROM coderun_version")
        .first()
        .map_or(Ok(0), |row| row.get("version"))?;
    let latest_version = MIGRATIONS.len() as u64;
    if stored_version > latest_version {
        return Err(make_store_error(format!(
            "is from a newer release: it has version {stored_version}, and this release supports up to \
            {latest_version}. Upgrade coderun-agent"
        )));
    }
    for (version, statements) in (1u64..).zip(MIGRATIONS).skip(stored_version as usize) {
        for statement in *statements {
            query!(sql, statement);
        }
        query!(sql, "INSERT INTO coderun_version VALUES ($1)", version);
    }
    Ok(())
}
