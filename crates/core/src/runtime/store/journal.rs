//! Creates runs, appends batches to their journals, and loads them.

use std::{collections::BTreeMap, sync::Arc};

use super::{
    connection::{Key, Store},
    inbox::{ApprovalRow, InboxMessage, list_inbox_messages},
    lease::{Lease, renew_lease},
    sql::{Access, Row, Sql, query},
    state::StoredState,
};
use crate::{Code, Error, Status};

pub(crate) struct NewRun {
    pub key: Key,
    pub session: Arc<str>,
    pub user: Option<Arc<str>>,
    pub spec: Arc<str>,
    pub namespace: Arc<str>,
    /// Only a caller that has a `context` can claim the run.
    pub needs_context: bool,
    /// The initial journal lines, as a JSON array.
    pub lines: Arc<str>,
    /// The request includes a history, which is allowed only for a session's first run.
    pub has_initial_history: bool,
    /// The run is created without an owner, and starts on its first resume.
    pub is_queued: bool,
    /// The request may neither join another user's run nor continue another user's session.
    pub is_user_scoped: bool,
}

pub(crate) struct Batch {
    pub key: Key,
    pub lease: Lease,
    pub lines: Arc<str>,
    pub events: Arc<str>,
    pub last_cursor: u64,
    /// The ids of the inbox messages that `lines` includes.
    pub consumed_message_ids: Vec<Arc<str>>,
    pub new_approvals: Vec<ApprovalRow>,
    /// The ids of earlier approval requests that are no longer pending.
    pub withdrawn_approval_ids: Vec<Arc<str>>,
    pub change: StateChange,
}

/// The state transition that is committed with a batch.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum StateChange {
    None,
    /// Closes the inbox. As with `Suspend`, the batch is not written if the inbox has unconsumed messages.
    Close,
    Suspend,
    /// Ends the run with this status.
    End(Status),
    /// Releases ownership, so that any process can resume the run.
    Release,
}

pub(crate) struct StoredRun {
    pub session: Arc<str>,
    pub user: Option<Arc<str>>,
    pub is_suspended: bool,
    pub batch_count: u64,
    pub last_cursor: u64,
    pub spec: Arc<str>,
    /// One journal for each run of the session, up to and including this one. Each item is a batch's `(at_ms, lines)`.
    pub journals: Vec<Vec<(u64, Arc<str>)>>,
    pub inbox_messages: Vec<InboxMessage>,
}

impl Store {
    /// Creates `run`, owned by this process unless it is queued. Returns `None` if a run with that id already exists.
    pub async fn create_run(&self, run: NewRun) -> Result<Option<Lease>, Error> {
        self.run_transaction(Access::Write, (run, self.owner_id.clone()), |sql, input| async move {
            let (new_run, owner_id) = &*input;
            insert_run(&sql, new_run, owner_id).await
        })
        .await
    }

    /// Returns whether `batch` was written, and the unconsumed inbox messages.
    pub async fn append_batch(&self, batch: Batch) -> Result<(bool, Vec<InboxMessage>), Error> {
        self.run_transaction(Access::Write, (batch, self.owner_id.clone()), |sql, input| async move {
            let (batch, owner_id) = &*input;
            insert_batch(&sql, batch, owner_id).await
        })
        .await
    }

    pub async fn load_run(&self, key: &Key) -> Result<Option<StoredRun>, Error> {
        self.run_transaction(Access::Read, key.clone(), |sql, key| async move {
            let Key { tenant, run } = &*key;
            let rows = query!(
                sql,
                "SELECT session_id, user_id, state, batches, last_cursor, spec, place FROM coderun_runs r
                    JOIN coderun_specs s ON s.tenant = r.tenant AND s.run = r.id WHERE r.tenant = $1 AND r.id = $2",
                tenant,
                run
            );
            let Some(row) = rows.first() else { return Ok(None) };
            let batches = query!(
                sql,
                "SELECT place, at_ms, lines FROM coderun_runs r
                    JOIN coderun_batches b ON b.tenant = r.tenant AND b.run = r.id
                    WHERE r.tenant = $1 AND session_id = $2 AND place <= $3 AND lines <> '[]' ORDER BY place, seq",
                tenant,
                &row.get::<Arc<str>>("session_id")?,
                row.get::<u64>("place")?
            );
            let mut journals: BTreeMap<u64, Vec<_>> = BTreeMap::new();
            for batch in batches {
                journals.entry(batch.get("place")?).or_default().push((batch.get("at_ms")?, batch.get("lines")?));
            }
            Ok(Some(StoredRun {
                session: row.get("session_id")?,
                user: row.get("user_id")?,
                is_suspended: row.get::<StoredState>("state")? == StoredState::Suspended,
                batch_count: row.get("batches")?,
                last_cursor: row.get("last_cursor")?,
                spec: row.get("spec")?,
                journals: journals.into_values().collect(),
                inbox_messages: list_inbox_messages(&sql, &key).await?,
            }))
        })
        .await
    }

    /// Returns up to `limit` batches as `(seq, events)`, starting at `first_seq`, that have an event after `cursor`,
    /// and whether the run is ended or suspended. Returns `None` if the run does not exist.
    pub async fn list_event_batches(
        &self,
        key: &Key,
        first_seq: u64,
        cursor: u64,
        limit: u64,
    ) -> Result<Option<(Vec<(u64, Arc<str>)>, bool)>, Error> {
        self.run_transaction(Access::Read, (key.clone(), first_seq, cursor, limit), |sql, input| async move {
            let (Key { tenant, run }, first_seq, cursor, limit) = &*input;
            let state = query!(sql, "SELECT state FROM coderun_runs WHERE tenant = $1 AND id = $2", tenant, run);
            let Some(state) = state.first().map(|row| row.get("state")).transpose()? else { return Ok(None) };
            let rows = query!(
                sql,
                "SELECT seq, events FROM coderun_batches
                    WHERE tenant = $1 AND run = $2 AND seq >= $3 AND last_cursor > $4 ORDER BY seq LIMIT $5",
                tenant,
                run,
                *first_seq,
                *cursor,
                *limit
            );
            let batches =
                rows.iter().map(|row| Ok((row.get("seq")?, row.get("events")?))).collect::<Result<_, Error>>()?;
            Ok(Some((batches, matches!(state, StoredState::Ended | StoredState::Suspended))))
        })
        .await
    }
}

/// Returns the `Conflict` error for `option_name`, which is `runId` or `sessionId`.
pub(crate) fn make_id_conflict_error(option_name: &str) -> Error {
    Error::new(Code::Conflict, format!("`{option_name}` is already in use in this tenant. Use a different id."))
}

async fn insert_run(sql: &Sql, new_run: &NewRun, owner_id: &Arc<str>) -> Result<Option<Lease>, Error> {
    let NewRun { key: Key { tenant, run }, session, user, .. } = new_run;
    let belongs_to_other_user = |rows: Vec<Row>| match rows.first() {
        Some(row) if new_run.is_user_scoped => {
            row.get::<Option<Arc<str>>>("user_id").map(|stored_user| stored_user != *user)
        }
        _ => Ok(false),
    };
    // Among concurrent callers with the same run id, exactly one inserts this row.
    let statement = "INSERT INTO coderun_specs VALUES ($1, $2, $3) ON CONFLICT DO NOTHING RETURNING run";
    if query!(sql, statement, tenant, run, &new_run.spec).is_empty() {
        let rows = query!(sql, "SELECT user_id FROM coderun_runs WHERE tenant = $1 AND id = $2", tenant, run);
        return if rows.is_empty() || belongs_to_other_user(rows)? {
            Err(make_id_conflict_error("runId"))
        } else {
            Ok(None)
        };
    }
    let statement = "INSERT INTO coderun_sessions VALUES ($1, $2, $3, NOW_MS, $4)
        ON CONFLICT (tenant, id) DO UPDATE SET last_run = excluded.last_run RETURNING user_id";
    if belongs_to_other_user(query!(sql, statement, tenant, session, user, run))? {
        return Err(make_id_conflict_error("sessionId"));
    }
    let statement = "SELECT place, state, id FROM coderun_runs WHERE tenant = $1 AND session_id = $2
        ORDER BY place DESC LIMIT 1";
    let last_run = query!(sql, statement, tenant, session).pop();
    if let Some(last_run) = &last_run
        && last_run.get::<StoredState>("state")? != StoredState::Ended
    {
        let id: Arc<str> = last_run.get("id")?;
        let message = format!("The session's run `{id}` has not ended. Wait for it, resume it, steer it or cancel it.");
        return Err(Error::new(Code::Conflict, message));
    }
    if last_run.is_some() && new_run.has_initial_history {
        return Err(Error::new(
            Code::Conflict,
            format!("Session `{session}` already has a run. Only a session's first run can include a history."),
        ));
    }
    let (state, owner) =
        if new_run.is_queued { (StoredState::Queued, None) } else { (StoredState::Running, Some(owner_id.clone())) };
    let run_index =
        last_run.map(|last_run| last_run.get::<u64>("place")).transpose()?.map_or(0, |run_index| run_index + 1);
    let statement =
        "INSERT INTO coderun_runs VALUES ($1, $2, $3, $4, $5, $6, NULL, $7, 1, 1, 0, NOW_MS, NOW_MS, $8, $9)";
    query!(
        sql,
        statement,
        tenant,
        run,
        session,
        run_index,
        user,
        state,
        &owner,
        &new_run.namespace,
        new_run.needs_context
    );
    query!(sql, "INSERT INTO coderun_batches VALUES ($1, $2, 0, 0, NOW_MS, $3, '[]')", tenant, run, &new_run.lines);
    renew_lease(sql, owner_id).await.map(|()| Some(Lease { epoch: 1, batch_count: 1, last_cursor: 0 }))
}

async fn insert_batch(sql: &Sql, batch: &Batch, owner_id: &Arc<str>) -> Result<(bool, Vec<InboxMessage>), Error> {
    let Batch { key: key @ Key { tenant, run }, lease, .. } = batch;
    let rows = query!(
        sql,
        "SELECT batches, owner FROM coderun_runs WHERE tenant = $1 AND id = $2 AND epoch = $3 FOR UPDATE",
        tenant,
        run,
        lease.epoch
    );
    let read_ownership = |row: &Row| Ok::<(u64, Option<Arc<str>>), Error>((row.get("batches")?, row.get("owner")?));
    match rows.first().map(read_ownership).transpose()? {
        Some((batch_count, Some(owner))) if batch_count == lease.batch_count && owner == *owner_id => {}
        // An earlier attempt committed this batch, and the connection failed before the acknowledgement.
        Some((batch_count, owner))
            if batch_count == lease.batch_count + 1 && owner.as_ref().is_none_or(|owner| owner == owner_id) =>
        {
            return Ok((true, list_inbox_messages(sql, key).await?));
        }
        _ => {
            return Err(Error::new(
                Code::LeaseLost,
                format!("Run `{run}` was claimed by another process, or was deleted."),
            ));
        }
    }
    let mut inbox_messages = list_inbox_messages(sql, key).await?;
    inbox_messages.retain(|message| !batch.consumed_message_ids.contains(&message.id));
    let (state, status, owner) = match &batch.change {
        StateChange::Close | StateChange::Suspend if !inbox_messages.is_empty() => return Ok((false, inbox_messages)),
        StateChange::None => (None, None, Some(owner_id.clone())),
        StateChange::Close => (Some(StoredState::Closing), None, Some(owner_id.clone())),
        StateChange::Suspend => (Some(StoredState::Suspended), Some(Status::RequiresAction), None),
        StateChange::End(status) => (Some(StoredState::Ended), Some(*status), None),
        StateChange::Release => (Some(StoredState::Running), None, None),
    };
    query!(
        sql,
        "UPDATE coderun_runs SET state = COALESCE($3, state), status = $4, owner = $5, batches = batches + 1,
            last_cursor = $6, updated_ms = NOW_MS WHERE tenant = $1 AND id = $2",
        tenant,
        run,
        state,
        status,
        &owner,
        batch.last_cursor
    );
    query!(
        sql,
        "INSERT INTO coderun_batches VALUES ($1, $2, $3, $4, NOW_MS, $5, $6)",
        tenant,
        run,
        lease.batch_count,
        batch.last_cursor,
        &batch.lines,
        &batch.events
    );
    for id in &batch.consumed_message_ids {
        query!(sql, "DELETE FROM coderun_inbox WHERE tenant = $1 AND run = $2 AND id = $3", tenant, run, id);
    }
    for id in &batch.withdrawn_approval_ids {
        query!(sql, "DELETE FROM coderun_approvals WHERE tenant = $1 AND id = $2", tenant, id);
    }
    for ApprovalRow { id, user, expires_ms, item } in &batch.new_approvals {
        query!(
            sql,
            "INSERT INTO coderun_approvals VALUES ($1, $2, $3, $4, $5, $6)",
            tenant,
            id,
            run,
            user,
            *expires_ms,
            item
        );
    }
    if matches!(batch.change, StateChange::End(_)) {
        query!(sql, "DELETE FROM coderun_approvals WHERE tenant = $1 AND run = $2", tenant, run);
        query!(sql, "DELETE FROM coderun_inbox WHERE tenant = $1 AND run = $2", tenant, run);
    }
    Ok((true, inbox_messages))
}
