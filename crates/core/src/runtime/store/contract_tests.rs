//! Contract tests for every store backend. `CODERUN_TEST_DATABASE` selects a database instead of a temporary SQLite
//! file.

use std::sync::Arc;

use futures_util::future::join_all;

use super::{
    connection::{Key, Store, Viewer},
    inbox::{self, ApprovalRow, DecisionResult, InboxMessage, PostResult},
    journal::{Batch, NewRun, StateChange, make_id_conflict_error},
    lease::{Claim, Claimant, Lease},
    sql::{Access, Sql, query},
    state::InboxKind,
};
use crate::{
    Code, Status,
    util::{ids::generate_unique_id, time::get_unix_time_ms},
};

/// Two stores on one database, simulating two processes, and a run in a unique tenant that `owner_store` owns.
struct StoreFixture {
    owner_store: Store,
    other_store: Store,
    key: Key,
    lease: Lease,
    _temp_directory: tempfile::TempDir,
}

fn build_new_run(key: &Key, session: &str) -> NewRun {
    NewRun {
        key: key.clone(),
        session: session.into(),
        user: Some("ada".into()),
        spec: "{}".into(),
        lines: "[0]".into(),
        has_initial_history: false,
        namespace: "tests".into(),
        needs_context: false,
        is_queued: false,
        is_user_scoped: false,
    }
}

fn create_tenant_viewer(tenant: &Arc<str>) -> Viewer {
    Viewer { tenant: tenant.clone(), user_filter: None }
}

fn build_inbox_messages(id: &str) -> Vec<InboxMessage> {
    vec![InboxMessage { id: id.into(), kind: InboxKind::Resolution, line: id.into() }]
}

fn create_identity_entry_builder() -> inbox::ApprovalEntryBuilder {
    Box::new(|item| Ok(item.into()))
}

impl StoreFixture {
    async fn new() -> Self {
        let temp_directory = tempfile::tempdir().unwrap();
        let location = std::env::var("CODERUN_TEST_DATABASE")
            .unwrap_or_else(|_| temp_directory.path().join("runs.db").display().to_string());
        let (owner_store, other_store) = tokio::try_join!(Store::open(&location), Store::open(&location)).unwrap();
        let key = Key { tenant: generate_unique_id("tenant").into(), run: "r1".into() };
        let lease = owner_store.create_run(build_new_run(&key, "s1")).await.unwrap().unwrap();
        Self { owner_store, other_store, key, lease, _temp_directory: temp_directory }
    }

    fn build_batch(&self, change: StateChange) -> Batch {
        Batch {
            key: self.key.clone(),
            lease: self.lease,
            lines: r#"["\u0000"]"#.into(),
            events: "[7]".into(),
            last_cursor: 7,
            consumed_message_ids: Vec::new(),
            new_approvals: Vec::new(),
            withdrawn_approval_ids: Vec::new(),
            change,
        }
    }

    async fn suspend_for_approval(&self, expires_ms: u64) {
        let requests = vec![ApprovalRow { id: "a1".into(), user: Some("ada".into()), expires_ms, item: "item".into() }];
        self.owner_store
            .append_batch(Batch { new_approvals: requests, ..self.build_batch(StateChange::Suspend) })
            .await
            .unwrap();
    }

    async fn decide_approval_as(&self, store: &Store, user: &str) -> DecisionResult {
        store
            .decide_approval(&self.key.tenant, &Some(user.into()), "a1", create_identity_entry_builder())
            .await
            .unwrap()
    }
}

#[tokio::test]
async fn creates_run_once_and_loads_batches_in_order() {
    let fixture = StoreFixture::new().await;
    assert_eq!(fixture.other_store.create_run(build_new_run(&fixture.key, "s2")).await, Ok(None));
    // The second append simulates a retry after an unacknowledged commit.
    for _ in 0..2 {
        assert_eq!(
            fixture.owner_store.append_batch(fixture.build_batch(StateChange::None)).await,
            Ok((true, Vec::new()))
        );
    }
    let stored_run = fixture.other_store.load_run(&fixture.key).await.unwrap().unwrap();
    assert_eq!(stored_run.journals[0].iter().map(|(_, lines)| &**lines).collect::<Vec<_>>(), ["[0]", r#"["\u0000"]"#]);
    assert_eq!(
        fixture.other_store.list_event_batches(&fixture.key, 0, 6, 9).await,
        Ok(Some((vec![(1, "[7]".into())], false)))
    );
    assert_eq!(fixture.other_store.list_event_batches(&fixture.key, 0, 7, 9).await, Ok(Some((Vec::new(), false))));
}

#[tokio::test]
async fn grants_claim_only_after_lease_expiry_and_rejects_previous_owner() {
    let fixture = StoreFixture::new().await;
    assert!(matches!(fixture.other_store.claim_run(&fixture.key, create_claimant()).await, Ok(Claim::Held { .. })));
    let expire_lease = |sql: Sql, owner: Arc<Arc<str>>| async move {
        Ok(query!(sql, "DELETE FROM coderun_owners WHERE id = $1", &*owner))
    };
    fixture
        .owner_store
        .run_transaction(Access::Write, fixture.owner_store.owner_id.clone(), expire_lease)
        .await
        .unwrap();
    assert_eq!(
        fixture.other_store.claim_run(&fixture.key, create_claimant()).await,
        Ok(Claim::Granted(Lease { epoch: 2, ..fixture.lease }))
    );
    fixture.owner_store.send_heartbeat(Vec::new()).await.unwrap();
    assert_eq!(
        fixture.owner_store.append_batch(fixture.build_batch(StateChange::None)).await.unwrap_err().code,
        Code::LeaseLost
    );
}

#[tokio::test]
async fn rejects_suspend_with_pending_messages_and_post_after_close() {
    let fixture = StoreFixture::new().await;
    assert_eq!(
        fixture.other_store.post_messages(&fixture.key, build_inbox_messages("m"), Some(1)).await,
        Ok(PostResult::Posted)
    );
    assert_eq!(
        fixture.other_store.post_messages(&fixture.key, build_inbox_messages("m"), None).await,
        Ok(PostResult::Stale)
    );
    assert_eq!(
        fixture.other_store.post_messages(&fixture.key, build_inbox_messages("n"), Some(0)).await,
        Ok(PostResult::Stale)
    );
    assert_eq!(fixture.owner_store.list_runs_with_messages().await, Ok(vec![fixture.key.clone()]));
    assert_eq!(
        fixture.owner_store.append_batch(fixture.build_batch(StateChange::Suspend)).await,
        Ok((false, build_inbox_messages("m")))
    );
    assert_eq!(
        fixture
            .owner_store
            .append_batch(Batch { consumed_message_ids: vec!["m".into()], ..fixture.build_batch(StateChange::Close) })
            .await,
        Ok((true, Vec::new()))
    );
    assert_eq!(
        fixture.other_store.post_messages(&fixture.key, build_inbox_messages("n"), None).await,
        Ok(PostResult::Ended)
    );
}

#[tokio::test]
async fn accepts_one_approval_decision_and_only_from_its_user() {
    let fixture = StoreFixture::new().await;
    fixture.suspend_for_approval(get_unix_time_ms() + 60_000).await;
    assert_eq!(fixture.other_store.claim_run(&fixture.key, create_claimant()).await, Ok(Claim::NotRunnable));
    assert_eq!(fixture.decide_approval_as(&fixture.other_store, "eve").await, DecisionResult::WrongUser);
    let results = join_all(
        [&fixture.owner_store, &fixture.other_store]
            .repeat(5)
            .into_iter()
            .map(|store| fixture.decide_approval_as(store, "ada")),
    )
    .await;
    assert_eq!(results.iter().filter(|result| matches!(result, DecisionResult::Delivered(_))).count(), 1);
    assert_eq!(fixture.other_store.load_run(&fixture.key).await.unwrap().unwrap().inbox_messages.len(), 1);
    assert!(matches!(fixture.other_store.claim_run(&fixture.key, create_claimant()).await, Ok(Claim::Granted(_))));
}

#[tokio::test]
async fn rejects_decision_on_expired_approval_and_lists_run_as_unfinished() {
    let fixture = StoreFixture::new().await;
    fixture.suspend_for_approval(get_unix_time_ms() - 1_000).await;
    assert_eq!(fixture.decide_approval_as(&fixture.other_store, "ada").await, DecisionResult::Expired);
    assert_eq!(fixture.other_store.list_approvals(&fixture.key.tenant, &Some("ada".into())).await, Ok(Vec::new()));
    assert_eq!(
        list_unfinished_keys(&fixture.other_store, Some(create_tenant_viewer(&fixture.key.tenant))).await,
        std::slice::from_ref(&fixture.key)
    );
    assert_eq!(
        fixture.other_store.expire_approvals(&fixture.key, create_identity_entry_builder()).await,
        Ok(vec![InboxMessage { id: "a1".into(), kind: InboxKind::Resolution, line: "item".into() }])
    );
}

#[tokio::test]
async fn allows_one_unfinished_run_per_session_and_deletes_all_its_runs() {
    let fixture = StoreFixture::new().await;
    let tenant = &fixture.key.tenant;
    let second_key = Key { run: "r2".into(), ..fixture.key.clone() };
    assert_eq!(
        fixture.other_store.create_run(build_new_run(&second_key, "s1")).await.unwrap_err().code,
        Code::Conflict
    );
    fixture.owner_store.append_batch(fixture.build_batch(StateChange::End(Status::Completed))).await.unwrap();
    fixture.other_store.create_run(build_new_run(&second_key, "s1")).await.unwrap().unwrap();
    assert_eq!(fixture.owner_store.load_run(&second_key).await.unwrap().unwrap().journals.len(), 2);
    assert_eq!(
        fixture.owner_store.list_sessions(create_tenant_viewer(tenant), (u64::MAX, "".into()), 9).await.unwrap()[0]
            .run
            .id,
        second_key.run
    );
    assert_eq!(fixture.owner_store.delete_session(create_tenant_viewer(tenant), "s1").await.unwrap().len(), 2);
    assert_eq!(
        fixture.owner_store.create_run(build_new_run(&second_key, "s1")).await,
        Err(make_id_conflict_error("runId"))
    );
    assert!(
        fixture.owner_store.load_run(&second_key).await.unwrap().is_none()
            && fixture.owner_store.list_session_runs(create_tenant_viewer(tenant), "s1").await.unwrap().is_empty()
    );
}

#[tokio::test]
async fn isolates_reads_and_writes_by_tenant() {
    let fixture = StoreFixture::new().await;
    fixture.suspend_for_approval(get_unix_time_ms() + 60_000).await;
    let store = &fixture.other_store;
    let other_tenant_key = Key { tenant: generate_unique_id("tenant").into(), ..fixture.key.clone() };
    assert!(store.load_run(&other_tenant_key).await.unwrap().is_none());
    assert_eq!(store.list_event_batches(&other_tenant_key, 0, 0, 9).await, Ok(None));
    assert_eq!(store.claim_run(&other_tenant_key, create_claimant()).await, Ok(Claim::Unknown));
    assert_eq!(store.post_messages(&other_tenant_key, build_inbox_messages("m"), None).await, Ok(PostResult::Unknown));
    assert_eq!(
        store
            .decide_approval(&other_tenant_key.tenant, &Some("ada".into()), "a1", create_identity_entry_builder())
            .await,
        Ok(DecisionResult::Unknown)
    );
    assert_eq!(store.delete_session(create_tenant_viewer(&other_tenant_key.tenant), "s1").await, Ok(Vec::new()));
    assert!(
        store
            .list_sessions(create_tenant_viewer(&other_tenant_key.tenant), (u64::MAX, "".into()), 9)
            .await
            .unwrap()
            .is_empty()
    );
    assert!(store.create_run(build_new_run(&other_tenant_key, "s1")).await.unwrap().is_some());
}

#[tokio::test]
async fn isolates_reads_and_writes_by_user_filter() {
    let StoreFixture { owner_store: store, key, _temp_directory, .. } = StoreFixture::new().await;
    let create_user_viewer =
        |user: &str| Viewer { user_filter: Some(user.into()), ..create_tenant_viewer(&key.tenant) };
    for (user, expected_count) in [("eve", 0), ("", 0), ("ada", 1)] {
        assert_eq!(store.is_started_by(&key, user.into()).await, Ok(expected_count == 1));
        assert_eq!(
            store.list_sessions(create_user_viewer(user), (u64::MAX, "".into()), 9).await.unwrap().len(),
            expected_count
        );
        assert_eq!(store.list_session_runs(create_user_viewer(user), "s1").await.unwrap().len(), expected_count);
        assert_eq!(list_unfinished_keys(&store, Some(create_user_viewer(user))).await.len(), expected_count);
    }
    let build_other_user_run = |run: &str, session| NewRun {
        user: Some("eve".into()),
        is_user_scoped: true,
        ..build_new_run(&Key { run: run.into(), ..key.clone() }, session)
    };
    assert_eq!(store.create_run(build_other_user_run("r1", "s2")).await, Err(make_id_conflict_error("runId")));
    assert_eq!(store.create_run(build_other_user_run("r2", "s1")).await, Err(make_id_conflict_error("sessionId")));
    assert_eq!(store.delete_session(create_user_viewer("eve"), "s1").await, Ok(Vec::new()));
    assert_eq!(store.delete_session(create_user_viewer("ada"), "s1").await, Ok(vec![key.run.clone()]));
}

fn create_claimant() -> Claimant {
    Claimant { namespace: "tests".into(), own_namespace_only: false, has_context: false }
}

async fn list_unfinished_keys(store: &Store, viewer: Option<Viewer>) -> Vec<Key> {
    store.list_unfinished_runs(&"tests".into(), viewer).await.unwrap().into_iter().map(|run| run.key).collect()
}
