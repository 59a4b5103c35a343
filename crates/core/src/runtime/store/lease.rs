//! Tracks run ownership: claims, lease renewal and expiry.

use std::{collections::HashSet, sync::Arc};

use super::{
    connection::{Key, Store, Viewer},
    sql::{Access, Row, Sql, query},
    state::StoredState,
};
use crate::Error;

/// How long a process's lease is valid after its last renewal.
pub(crate) const LEASE_DURATION_MS: u64 = 3_000;

/// Authorization to write a run's next batch.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Lease {
    pub epoch: u64,
    pub batch_count: u64,
    pub last_cursor: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Claim {
    Granted(Lease),
    /// Another process owns the run. `lease_expiry_ms` changes whenever that process renews its lease.
    Held {
        lease_expiry_ms: u64,
    },
    /// The run has ended, or is suspended with no resolution, cancellation or expired approval.
    NotRunnable,
    /// The run was started with a `context`, and the claimant has none.
    ContextRequired,
    /// The run belongs to another namespace, and `own_namespace_only` is set.
    OtherNamespace,
    Unknown,
}

/// The properties of the caller that determine which runs it can claim.
#[derive(Clone)]
pub(crate) struct Claimant {
    /// A run that was stored without a namespace is adopted into this one.
    pub namespace: Arc<str>,
    pub own_namespace_only: bool,
    pub has_context: bool,
}

pub(crate) struct UnfinishedRun {
    pub key: Key,
    pub user: Option<Arc<str>>,
    pub has_namespace: bool,
    /// False once the run is cancelled, because ending it executes no user code.
    pub needs_context: bool,
    pub has_live_owner: bool,
}

/// Renews the lease of `owner`. Writes only if at most 90% of the lease remains, because all transactions of a process
/// would otherwise contend for this row.
pub(super) async fn renew_lease(sql: &Sql, owner: &Arc<str>) -> Result<(), Error> {
    if !query!(
        sql,
        "SELECT id FROM coderun_owners WHERE id = $1 AND alive_until_ms > NOW_MS + $2",
        owner,
        LEASE_DURATION_MS * 9 / 10
    )
    .is_empty()
    {
        return Ok(());
    }
    query!(
        sql,
        "INSERT INTO coderun_owners VALUES ($1, NOW_MS + $2)
            ON CONFLICT (id) DO UPDATE SET alive_until_ms = excluded.alive_until_ms",
        owner,
        LEASE_DURATION_MS
    );
    Ok(())
}

async fn try_claim_run(
    sql: &Sql,
    Key { tenant, run }: &Key,
    owner_id: &Arc<str>,
    claimant: &Claimant,
) -> Result<Claim, Error> {
    let statement = "SELECT state, owner, epoch, batches, last_cursor, namespace, needs_context FROM coderun_runs
        WHERE tenant = $1 AND id = $2 FOR UPDATE";
    let Some(row) = query!(sql, statement, tenant, run).pop() else { return Ok(Claim::Unknown) };
    let state: StoredState = row.get("state")?;
    let namespace: Option<Arc<str>> = row.get("namespace")?;
    if namespace.is_none() {
        query!(
            sql,
            "UPDATE coderun_runs SET namespace = $3 WHERE tenant = $1 AND id = $2",
            tenant,
            run,
            &claimant.namespace
        );
    }
    let resume_trigger_statement = "SELECT id FROM coderun_inbox WHERE tenant = $1 AND run = $2 AND kind <> 'steering'
        UNION ALL SELECT id FROM coderun_approvals WHERE tenant = $1 AND run = $2 AND expires_ms <= NOW_MS";
    if state == StoredState::Ended
        || (state == StoredState::Suspended && query!(sql, resume_trigger_statement, tenant, run).is_empty())
    {
        return Ok(Claim::NotRunnable);
    }
    if claimant.own_namespace_only && namespace.is_some_and(|namespace| namespace != claimant.namespace) {
        return Ok(Claim::OtherNamespace);
    }
    let statement = "SELECT alive_until_ms, REACHABLE_SINCE_MS AS reachable_since_ms, NOW_MS AS now_ms
        FROM coderun_owners WHERE id = $1 AND id <> $2";
    if let Some(other_owner) = query!(sql, statement, &row.get::<Option<Arc<str>>>("owner")?, owner_id).pop() {
        // A lease cannot be renewed during a database outage, so the outage does not count toward its expiry.
        let alive_until_ms: u64 = other_owner.get("alive_until_ms")?;
        let reachable_since_ms = other_owner.get::<Option<u64>>("reachable_since_ms")?.unwrap_or(0);
        if alive_until_ms.max(reachable_since_ms + LEASE_DURATION_MS) > other_owner.get("now_ms")? {
            return Ok(Claim::Held { lease_expiry_ms: alive_until_ms });
        }
    }
    let cancellation_statement =
        "SELECT id FROM coderun_inbox WHERE tenant = $1 AND run = $2 AND kind = 'cancellation'";
    let needs_context: bool = row.get("needs_context")?;
    if needs_context && !claimant.has_context && query!(sql, cancellation_statement, tenant, run).is_empty() {
        return Ok(Claim::ContextRequired);
    }
    // A queued run starts on its first claim, which determines whether it needs a `context`.
    let needs_context = needs_context || (state == StoredState::Queued && claimant.has_context);
    let lease = Lease {
        epoch: row.get::<u64>("epoch")? + 1,
        batch_count: row.get("batches")?,
        last_cursor: row.get("last_cursor")?,
    };
    let statement =
        "UPDATE coderun_runs SET state = 'running', status = NULL, owner = $3, epoch = $4, needs_context = $5
        WHERE tenant = $1 AND id = $2";
    query!(sql, statement, tenant, run, owner_id, lease.epoch, needs_context);
    renew_lease(sql, owner_id).await.map(|()| Claim::Granted(lease))
}

impl Store {
    /// Claims the run `key`. The caller must ensure that this process is not already executing it.
    pub async fn claim_run(&self, key: &Key, claimant: Claimant) -> Result<Claim, Error> {
        self.run_transaction(Access::Write, (key.clone(), self.owner_id.clone(), claimant), |sql, input| async move {
            let (key, owner_id, claimant) = &*input;
            try_claim_run(&sql, key, owner_id, claimant).await
        })
        .await
    }

    /// Renews this process's lease, releases each `(key, epoch)` in `unreleased_leases`, and deletes expired owners and
    /// receipts.
    pub async fn send_heartbeat(&self, unreleased_leases: Vec<(Key, u64)>) -> Result<(), Error> {
        self.run_transaction(Access::Write, (unreleased_leases, self.owner_id.clone()), |sql, input| async move {
            let (unreleased_leases, owner_id) = &*input;
            for (Key { tenant, run }, epoch) in unreleased_leases {
                query!(
                    sql,
                    "UPDATE coderun_runs SET owner = NULL WHERE tenant = $1 AND id = $2 AND owner = $3 AND epoch = $4",
                    tenant,
                    run,
                    owner_id,
                    *epoch
                );
            }
            query!(sql, "DELETE FROM coderun_owners WHERE alive_until_ms < NOW_MS - 60000 AND id <> $1", owner_id);
            query!(sql, "DELETE FROM coderun_receipts WHERE at_ms < (SELECT NOW_MS) - 600000");
            renew_lease(&sql, owner_id).await
        })
        .await
    }

    /// Returns the keys in `runs` that this process no longer owns.
    pub async fn list_lost_runs(&self, runs: Vec<Key>) -> Result<Vec<Key>, Error> {
        self.run_transaction(Access::Read, (runs, self.owner_id.clone()), |sql, input| async move {
            let (runs, owner_id) = &*input;
            let rows = query!(sql, "SELECT tenant, id FROM coderun_runs WHERE owner = $1", owner_id);
            let owned_keys = rows.iter().map(Key::from_row).collect::<Result<HashSet<_>, _>>()?;
            Ok(runs.iter().filter(|key| !owned_keys.contains(key)).cloned().collect())
        })
        .await
    }

    /// Returns the candidates for recovery: runs that are running or closing, and suspended runs that can continue.
    /// Includes only runs in `namespace` and runs without a namespace.
    pub async fn list_unfinished_runs(
        &self,
        namespace: &Arc<str>,
        viewer: Option<Viewer>,
    ) -> Result<Vec<UnfinishedRun>, Error> {
        self.run_transaction(
            Access::Read,
            (namespace.clone(), viewer, self.owner_id.clone()),
            |sql, input| async move {
                let (namespace, viewer, owner_id) = &*input;
                let rows = query!(
                    sql,
                    "SELECT tenant, id, user_id, namespace, needs_context,
                        (SELECT id FROM coderun_inbox WHERE tenant = r.tenant
                            AND run = r.id AND kind = 'cancellation') AS cancellation,
                        (SELECT id FROM coderun_owners WHERE id = r.owner
                            AND id <> $4 AND alive_until_ms > NOW_MS) AS live_owner
                    FROM coderun_runs r WHERE state <> 'ended' AND state <> 'queued'
                    AND (namespace IS NULL OR namespace = $3)
                    AND ($1 IS NULL OR tenant = $1) AND ($2 IS NULL OR COALESCE(user_id, '') = $2)
                    AND (state <> 'suspended'
                        OR EXISTS (SELECT 1 FROM coderun_inbox WHERE tenant = r.tenant
                            AND run = r.id AND kind <> 'steering')
                        OR EXISTS (SELECT 1 FROM coderun_approvals WHERE tenant = r.tenant
                            AND run = r.id AND expires_ms <= NOW_MS))",
                    &viewer.as_ref().map(|viewer| viewer.tenant.clone()),
                    &viewer.as_ref().and_then(|viewer| viewer.user_filter.clone()),
                    namespace,
                    owner_id
                );
                let read_run = |row: &Row| {
                    let is_set = |column_name| row.get::<Option<Arc<str>>>(column_name).map(|value| value.is_some());
                    Ok(UnfinishedRun {
                        key: Key::from_row(row)?,
                        user: row.get("user_id")?,
                        has_namespace: is_set("namespace")?,
                        needs_context: row.get("needs_context")? && !is_set("cancellation")?,
                        has_live_owner: is_set("live_owner")?,
                    })
                };
                rows.iter().map(read_run).collect()
            },
        )
        .await
    }
}
