//! Stores a run's external input: approval decisions, tool outputs, steering messages and cancellations.
//!
//! Posting locks the run's row, as the owner's writes do, so a message is either visible to the transaction that
//! suspends the run, or is committed after it.

use std::sync::Arc;

use super::{
    connection::{Key, Store},
    sql::{Access, Row, Sql, query},
    state::{InboxKind, StoredState},
};
use crate::Error;

/// A journal line that the run has not yet consumed. `id` is unique within the run's inbox.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct InboxMessage {
    pub id: Arc<str>,
    pub kind: InboxKind,
    pub line: Arc<str>,
}

/// An open approval request. `item` is a `StoredApproval` as JSON.
#[derive(Clone)]
pub(crate) struct ApprovalRow {
    pub id: Arc<str>,
    pub user: Option<Arc<str>>,
    pub expires_ms: u64,
    pub item: Arc<str>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum PostResult {
    Posted,
    /// The run has changed since it was read, or its inbox holds a message with one of these ids.
    Stale,
    Ended,
    Unknown,
}

/// The result of deciding an approval request.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum DecisionResult {
    Delivered(Key),
    /// The request does not exist, or was already decided.
    Unknown,
    WrongUser,
    Expired,
}

/// Builds the journal line for a decision from the request's `item`.
pub(crate) type ApprovalEntryBuilder = Box<dyn Fn(&str) -> Result<Arc<str>, Error> + Send + Sync>;

pub(super) async fn list_inbox_messages(sql: &Sql, Key { tenant, run }: &Key) -> Result<Vec<InboxMessage>, Error> {
    let statement = "SELECT id, kind, line FROM coderun_inbox WHERE tenant = $1 AND run = $2 ORDER BY place";
    let read_message =
        |row: &Row| Ok(InboxMessage { id: row.get("id")?, kind: row.get("kind")?, line: row.get("line")? });
    query!(sql, statement, tenant, run).iter().map(read_message).collect()
}

async fn insert_message(sql: &Sql, Key { tenant, run }: &Key, message: &InboxMessage) -> Result<(), Error> {
    let statement = "INSERT INTO coderun_inbox (tenant, run, id, place, line, kind)
        SELECT $1, $2, $3, COALESCE(MAX(place), 0) + 1, $4, $5 FROM coderun_inbox WHERE tenant = $1 AND run = $2";
    query!(sql, statement, tenant, run, &message.id, &message.line, message.kind);
    Ok(())
}

async fn lock_run(sql: &Sql, Key { tenant, run }: &Key) -> Result<Option<Row>, Error> {
    let statement = "SELECT state, batches FROM coderun_runs WHERE tenant = $1 AND id = $2 FOR UPDATE";
    Ok(query!(sql, statement, tenant, run).pop())
}

impl Store {
    /// Posts `messages` atomically. Returns `Stale` if `expected_batch_count` is set and differs from the stored count.
    pub async fn post_messages(
        &self,
        key: &Key,
        messages: Vec<InboxMessage>,
        expected_batch_count: Option<u64>,
    ) -> Result<PostResult, Error> {
        self.run_transaction_once(
            Access::Write,
            (key.clone(), messages, expected_batch_count),
            |sql, input| async move {
                let (key, messages, expected_batch_count) = &*input;
                let Some(run) = lock_run(&sql, key).await? else { return Ok(PostResult::Unknown) };
                if matches!(run.get("state")?, StoredState::Closing | StoredState::Ended) {
                    return Ok(PostResult::Ended);
                }
                let batch_count: u64 = run.get("batches")?;
                let inbox = list_inbox_messages(&sql, key).await?;
                let has_duplicate = inbox.iter().any(|posted| messages.iter().any(|message| message.id == posted.id));
                if has_duplicate || expected_batch_count.is_some_and(|expected| expected != batch_count) {
                    return Ok(PostResult::Stale);
                }
                for message in messages {
                    insert_message(&sql, key, message).await?;
                }
                Ok(PostResult::Posted)
            },
        )
        .await
    }

    /// Decides the approval request `id`. Among concurrent callers and `expire_approvals`, exactly one succeeds.
    pub async fn decide_approval(
        &self,
        tenant: &Arc<str>,
        user: &Option<Arc<str>>,
        id: &str,
        build_line: ApprovalEntryBuilder,
    ) -> Result<DecisionResult, Error> {
        let input = (tenant.clone(), user.clone(), Arc::<str>::from(id), build_line);
        self.run_transaction_once(Access::Write, input, |sql, input| async move {
            let (tenant, user, id, build_line) = &*input;
            let statement = "SELECT run, user_id, expires_ms, NOW_MS AS now_ms, item FROM coderun_approvals
                WHERE tenant = $1 AND id = $2";
            let Some(row) = query!(sql, statement, tenant, id).pop() else { return Ok(DecisionResult::Unknown) };
            if user.is_none() || row.get::<Option<Arc<str>>>("user_id")? != *user {
                return Ok(DecisionResult::WrongUser);
            }
            if row.get::<u64>("expires_ms")? <= row.get("now_ms")? {
                return Ok(DecisionResult::Expired);
            }
            let key = Key { tenant: tenant.clone(), run: row.get("run")? };
            lock_run(&sql, &key).await?;
            let statement = "DELETE FROM coderun_approvals WHERE tenant = $1 AND id = $2 RETURNING id";
            if query!(sql, statement, tenant, id).is_empty() {
                return Ok(DecisionResult::Unknown);
            }
            let line = build_line(&row.get::<Arc<str>>("item")?)?;
            insert_message(&sql, &key, &InboxMessage { id: id.clone(), kind: InboxKind::Resolution, line }).await?;
            Ok(DecisionResult::Delivered(key))
        })
        .await
    }

    /// Resolves the run's expired approval requests, and returns all messages in its inbox.
    pub async fn expire_approvals(
        &self,
        key: &Key,
        build_line: ApprovalEntryBuilder,
    ) -> Result<Vec<InboxMessage>, Error> {
        self.run_transaction(Access::Write, (key.clone(), build_line), |sql, input| async move {
            let (key, build_line) = &*input;
            lock_run(&sql, key).await?;
            let statement = "DELETE FROM coderun_approvals
                WHERE tenant = $1 AND run = $2 AND expires_ms <= NOW_MS RETURNING id, item";
            for row in query!(sql, statement, &key.tenant, &key.run) {
                let line = build_line(&row.get::<Arc<str>>("item")?)?;
                insert_message(&sql, key, &InboxMessage { id: row.get("id")?, kind: InboxKind::Resolution, line })
                    .await?;
            }
            list_inbox_messages(&sql, key).await
        })
        .await
    }

    /// Returns the `item` of the approval request `id`, if it is open and `user` can decide it.
    pub async fn get_approval(
        &self,
        tenant: &Arc<str>,
        user: &Option<Arc<str>>,
        id: &str,
    ) -> Result<Option<Arc<str>>, Error> {
        self.run_transaction(
            Access::Read,
            (tenant.clone(), user.clone(), Arc::<str>::from(id)),
            |sql, input| async move {
                let (tenant, user, id) = &*input;
                let statement = "SELECT item FROM coderun_approvals
                WHERE tenant = $1 AND user_id = $2 AND id = $3 AND expires_ms > NOW_MS";
                query!(sql, statement, tenant, user, id).first().map(|row| row.get("item")).transpose()
            },
        )
        .await
    }

    /// Returns the `item` of each open approval request of `user`, in order of expiry.
    pub async fn list_approvals(&self, tenant: &Arc<str>, user: &Option<Arc<str>>) -> Result<Vec<Arc<str>>, Error> {
        self.run_transaction(Access::Read, (tenant.clone(), user.clone()), |sql, input| async move {
            let (tenant, user) = &*input;
            let statement = "SELECT item FROM coderun_approvals
                WHERE tenant = $1 AND user_id = $2 AND expires_ms > NOW_MS ORDER BY expires_ms";
            query!(sql, statement, tenant, user).iter().map(|row| row.get("item")).collect()
        })
        .await
    }

    /// Returns the keys of the runs that this process owns and whose inbox is not empty.
    pub async fn list_runs_with_messages(&self) -> Result<Vec<Key>, Error> {
        self.run_transaction(Access::Read, self.owner_id.clone(), |sql, owner| async move {
            let statement = "SELECT r.tenant, r.id FROM coderun_inbox i CROSS JOIN coderun_runs r
                WHERE r.tenant = i.tenant AND r.id = i.run AND owner = $1";
            query!(sql, statement, &*owner).iter().map(Key::from_row).collect()
        })
        .await
    }
}
