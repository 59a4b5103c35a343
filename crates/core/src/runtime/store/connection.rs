//! Opens the store, and runs transactions on it.

use std::sync::Arc;

use parking_lot::Mutex;

use super::{
    schema,
    sql::{Access, Database, Row, Sql, make_store_error, query},
    sqlite,
};
use crate::{Error, util::ids::generate_unique_id};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Key {
    pub tenant: Arc<str>,
    pub run: Arc<str>,
}

impl Key {
    pub(super) fn from_row(row: &Row) -> Result<Self, Error> {
        Ok(Self { tenant: row.get("tenant")?, run: row.get("id")? })
    }
}

/// The tenant and user filter of a query.
pub(crate) struct Viewer {
    pub tenant: Arc<str>,
    /// If set, matches only the sessions of this user. An empty id matches the sessions that have no user.
    pub user_filter: Option<Arc<str>>,
}

pub(crate) struct Store {
    pub(super) database: Box<dyn Database>,
    /// The id of this process in `coderun_owners` and `coderun_runs.owner`.
    pub(super) owner_id: Arc<str>,
}

impl Store {
    /// Opens the database and migrates its schema. `location` is `:memory:`, a file path or a PostgreSQL URL.
    pub async fn open(location: &str) -> Result<Self, Error> {
        let database: Box<dyn Database> = match location.split_once("://") {
            #[cfg(feature = "postgres")]
            Some(("postgres" | "postgresql", _)) => Box::new(super::postgres::Postgres::open(location).await?),
            None if is_file_path(location) => Box::new(sqlite::Sqlite::open(location.into()).await?),
            _ => {
                return Err(Error::config(
                    "`database` must be \":memory:\", the path of a file, or a postgres:// URL.",
                ));
            }
        };
        let store = Self { database, owner_id: generate_unique_id("owner").into() };
        match store.run_transaction(Access::Migrate, (), |sql, _| schema::migrate_schema(sql)).await {
            Ok(()) => Ok(store),
            Err(error) => {
                store.close().await;
                Err(error)
            }
        }
    }

    pub async fn close(&self) {
        self.database.close().await;
    }

    /// Runs a `body` that is not idempotent. The transaction also inserts a receipt row, from which a retry detects
    /// that an earlier attempt committed, and returns the output of that attempt.
    pub(super) async fn run_transaction_once<Input, Output, BodyFuture>(
        &self,
        access: Access,
        input: Input,
        body: fn(Sql, Arc<Input>) -> BodyFuture,
    ) -> Result<Output, Error>
    where
        Input: Send + Sync + 'static,
        Output: Clone + Send + 'static,
        BodyFuture: Future<Output = Result<Output, Error>> + Send + 'static,
    {
        let retry_state = (Arc::new(input), generate_unique_id("receipt"), Mutex::new(None));
        self.run_transaction(access, retry_state, move |sql, retry_state| async move {
            let (input, receipt, last_output) = &*retry_state;
            let statement = "INSERT INTO coderun_receipts VALUES ($1, NOW_MS) ON CONFLICT DO NOTHING RETURNING id";
            if !query!(sql, statement, &**receipt).is_empty() {
                let output = body(sql, input.clone()).await?;
                *last_output.lock() = Some(output);
            }
            last_output.lock().clone().ok_or_else(|| {
                make_store_error(format!(
                    "already has the transaction receipt `{receipt}`, but this process has no result for it"
                ))
            })
        })
        .await
    }

    pub(super) async fn run_transaction<Input, Output, BodyFuture>(
        &self,
        access: Access,
        input: Input,
        body: impl Fn(Sql, Arc<Input>) -> BodyFuture + Send + Sync + 'static,
    ) -> Result<Output, Error>
    where
        Input: Send + Sync + 'static,
        Output: Send + 'static,
        BodyFuture: Future<Output = Result<Output, Error>> + Send + 'static,
    {
        let input = Arc::new(input);
        let type_erased_body: super::sql::TransactionBody = Box::new(move |sql| {
            let future = body(sql, input.clone());
            Box::pin(async move { Ok(Box::new(future.await?) as _) })
        });
        self.database.run_transaction(access, type_erased_body).await?.downcast().map(|output| *output).map_err(|_| {
            Error::new(
                crate::Code::Internal,
                format!(
                    "Internal error: the transaction's result is not of type `{}`.",
                    std::any::type_name::<Output>()
                ),
            )
        })
    }
}

/// Rejects a mistyped URL and libpq's `host=… password=…` form, which would create a file whose name contains a
/// password.
fn is_file_path(location: &str) -> bool {
    let prefixes = ["postgres:", "postgresql:", "host=", "dbname=", "password="];
    !location.is_empty()
        && !location.split_whitespace().any(|word| prefixes.iter().any(|prefix| word.starts_with(prefix)))
}

/// Deserializes a JSON column. Returns `StoreFailed` if `json` is not a valid `T`.
pub(crate) fn parse_stored_json<T: serde::de::DeserializeOwned>(json: &str) -> Result<T, Error> {
    let mut deserializer = serde_json::Deserializer::from_str(json);
    // Tool arguments may nest up to the parser's recursion limit, and an entry adds a few more levels.
    deserializer.disable_recursion_limit();
    T::deserialize(&mut deserializer)
        .map_err(|error| make_store_error(format!("is corrupt: a stored run cannot be deserialized ({error})")))
}
