//! The PostgreSQL backend, with a connection pool. A transaction is retried if its connection fails, so runs survive a
//! database restart.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use deadpool_postgres::{Manager, Object, Pool, PoolError};
use parking_lot::Mutex;
use reqwest::Url;
use tokio_postgres::{
    config::{Host, SslMode},
    types::{ToSql, Type},
};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::sql::{Access, Cell, Connection, Database, Row, Sql, TransactionBody, TransactionResult, make_store_error};
use crate::{BoxFuture, Error, net::tls::build_tls_config};

const POOL_SIZE: usize = 10;

/// How long a transaction is retried while the database is unreachable, before the run stops.
const RECONNECT_TIMEOUT: Duration = Duration::from_secs(60);

const RETRY_INTERVAL: Duration = Duration::from_millis(200);

/// The timeout of one attempt. Detects a connection that stops responding without closing.
const ATTEMPT_TIMEOUT: Duration = Duration::from_secs(20);

const NOW_MS: &str = "(extract(epoch FROM clock_timestamp()) * 1000)::bigint";

/// The start time of this role's oldest session. The server's start time would not reflect crash recovery or a
/// failover.
const REACHABLE_SINCE_MS: &str = "(SELECT (extract(epoch FROM MIN(backend_start)) * 1000)::bigint
    FROM pg_stat_activity WHERE usename = session_user AND datname = current_database())";

pub(super) struct Postgres(Pool);

impl Postgres {
    pub async fn open(location: &str) -> Result<Self, Error> {
        let (config, root_cert_path) = parse_database_url(location)?;
        // As in libpq, `sslrootcert` replaces the default root certificates.
        let needs_default_roots = config.get_ssl_mode() != SslMode::Disable && root_cert_path.is_none();
        let tls = tokio::task::spawn_blocking(move || build_tls_config(needs_default_roots, root_cert_path.as_deref()))
            .await
            .map_err(make_store_error)??;
        let pool = Pool::builder(Manager::new(config, MakeRustlsConnect::new(tls)))
            .max_size(POOL_SIZE)
            .build()
            .map_err(make_store_error)?;
        // The first connection is not retried, so that a wrong address or password is reported immediately.
        let first_connection =
            tokio::time::timeout(ATTEMPT_TIMEOUT, pool.get()).await.map_err(|_| make_timeout_error())?;
        first_connection.map(drop).map_err(convert_pool_error).map(|()| Self(pool))
    }
}

/// Returns the connection config and the `sslrootcert` path. Certificates are always verified. Without `sslmode`, TLS
/// is required for any host other than the loopback interface.
fn parse_database_url(location: &str) -> Result<(tokio_postgres::Config, Option<String>), Error> {
    // The message omits the URL, which may contain a password.
    let make_url_error =
        |reason: &dyn std::fmt::Display| Error::config(format!("`database` is not a PostgreSQL URL: {reason}."));
    let mut url = Url::parse(location).map_err(|error| make_url_error(&error))?;
    let get_query_parameter =
        |name: &str| url.query_pairs().find(|(key, _)| key == name).map(|(_, value)| value.into_owned());
    let mode = get_query_parameter("sslmode");
    let root_cert_path = get_query_parameter("sslrootcert").filter(|path| path != "system");
    let other_parameters = url
        .query()
        .unwrap_or_default()
        .split('&')
        .filter(|pair| !pair.starts_with("sslmode=") && !pair.starts_with("sslrootcert="));
    url.set_query(
        Some(&other_parameters.collect::<Vec<_>>().join("&")).filter(|query| !query.is_empty()).map(String::as_str),
    );
    let mut config: tokio_postgres::Config =
        url.as_str().parse().map_err(|error| make_url_error(&format_error_cause(&error)))?;
    let is_remote = |host: &Host| {
        matches!(host, Host::Tcp(name)
            if name != "localhost" && !name.parse::<std::net::IpAddr>().is_ok_and(|ip| ip.is_loopback()))
    };
    let mode = match mode.as_deref() {
        None if root_cert_path.is_none() && !config.get_hosts().iter().any(is_remote) => SslMode::Disable,
        Some("disable") => SslMode::Disable,
        Some("prefer") => SslMode::Prefer,
        None | Some("require" | "verify-ca" | "verify-full") => SslMode::Require,
        Some(_) => return Err(make_url_error(&"`sslmode` must be disable, prefer, require or verify-full")),
    };
    if let Some(missing_path) = root_cert_path.as_ref().filter(|path| !std::path::Path::new(path).is_file()) {
        return Err(make_url_error(&format!("`sslrootcert` is {missing_path}, which is not a file")));
    }
    config.ssl_mode(mode);
    Ok((config, root_cert_path))
}

fn make_timeout_error() -> Error {
    make_store_error(format!("did not respond within {} seconds", ATTEMPT_TIMEOUT.as_secs()))
}

fn format_error_cause(error: &tokio_postgres::Error) -> String {
    std::error::Error::source(error).map_or_else(|| error.to_string(), ToString::to_string)
}

fn convert_pool_error(error: PoolError) -> Error {
    match error {
        PoolError::Backend(error) => convert_postgres_error(error),
        other => make_store_error(format!("is closed ({other})")),
    }
}

fn convert_postgres_error(error: tokio_postgres::Error) -> Error {
    let cause = format_error_cause(&error);
    let sqlstate_class = error.code().map(|state| state.code().get(..2).unwrap_or_default());
    let advice = if cause.contains("certificate") || cause.contains("TLS") {
        ". Set `sslrootcert`, or `sslmode=disable`, in the URL"
    } else {
        ""
    };
    // SQLSTATEs for lost connections, rolled-back and timed-out transactions, too many clients, and shutdowns.
    let is_transient = sqlstate_class.is_none_or(|class| ["08", "25", "40", "57"].contains(&class))
        || error.code().is_some_and(|state| state.code() == "53300");
    Error {
        retryable: is_transient && advice.is_empty(),
        ..make_store_error(format!("failed: {}{advice}", cause.trim_end_matches('.')))
    }
}

impl Database for Postgres {
    fn run_transaction(&self, access: Access, body: TransactionBody) -> BoxFuture<'_, TransactionResult> {
        let pool = self.0.clone();
        // Runs in a separate task, so that dropping the returned future cannot leave a transaction open.
        let task = tokio::spawn(async move {
            let started_at = Instant::now();
            loop {
                let on_timeout = |_| Err(Error { retryable: true, ..make_timeout_error() });
                match tokio::time::timeout(ATTEMPT_TIMEOUT, attempt_transaction(&pool, access, &body))
                    .await
                    .unwrap_or_else(on_timeout)
                {
                    Err(error) if error.retryable && started_at.elapsed() < RECONNECT_TIMEOUT => {
                        tokio::time::sleep(RETRY_INTERVAL).await
                    }
                    result => return result,
                }
            }
        });
        Box::pin(async { task.await.map_err(make_store_error)? })
    }

    fn close(&self) -> BoxFuture<'_, ()> {
        Box::pin(async { self.0.close() })
    }
}

async fn attempt_transaction(pool: &Pool, access: Access, body: &TransactionBody) -> TransactionResult {
    let connection = Arc::new(PooledConnection {
        client: Some(pool.get().await.map_err(convert_pool_error)?),
        is_reusable: Mutex::new(false),
    });
    // A process that is paused during a transaction must not hold its locks for longer than its lease.
    connection
        .execute_statements(match access {
            Access::Read => "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY",
            Access::Write | Access::Erase => {
                "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = 3000"
            }
            Access::Migrate => {
                "BEGIN ISOLATION LEVEL READ COMMITTED; SELECT pg_advisory_xact_lock(hashtext('coderun_version'))"
            }
        })
        .await?;
    let result = body(connection.clone() as Sql).await;
    let end_result = connection.execute_statements(if result.is_ok() { "COMMIT" } else { "ROLLBACK" }).await;
    *connection.is_reusable.lock() = end_result.is_ok();
    result.and_then(|value| end_result.map(|()| value))
}

struct PooledConnection {
    client: Option<Object>,
    /// True if no transaction is open, so that `client` can return to the pool.
    is_reusable: Mutex<bool>,
}

impl PooledConnection {
    fn get_client(&self) -> Result<&Object, Error> {
        self.client.as_ref().ok_or_else(|| make_store_error("is closed"))
    }

    async fn execute_statements(&self, statements: &str) -> Result<(), Error> {
        self.get_client()?.batch_execute(statements).await.map_err(convert_postgres_error)
    }
}

impl Drop for PooledConnection {
    fn drop(&mut self) {
        self.client.take_if(|_| !*self.is_reusable.get_mut()).map(Object::take);
    }
}

impl Connection for PooledConnection {
    fn query(&self, statement: &'static str, parameters: Vec<Cell>) -> BoxFuture<'_, Result<Vec<Row>, Error>> {
        Box::pin(async move {
            let typed_parameters = parameters.iter().map(|cell| -> (Box<dyn ToSql + Send + Sync>, _) {
                match cell {
                    Cell::Null => (Box::new(None::<&str>), Type::TEXT),
                    Cell::Int(number) => (Box::new(*number), Type::INT8),
                    Cell::Text(text) => (Box::new(&**text), Type::TEXT),
                }
            });
            let (values, types): (Vec<_>, Vec<_>) = typed_parameters.unzip();
            let prepared_statement = self
                .get_client()?
                .prepare_typed_cached(
                    &statement.replace("NOW_MS", NOW_MS).replace("REACHABLE_SINCE_MS", REACHABLE_SINCE_MS),
                    &types,
                )
                .await
                .map_err(convert_postgres_error)?;
            let values: Vec<_> = values.iter().map(|value| &**value as &(dyn ToSql + Sync)).collect();
            let read_cell = |row: &tokio_postgres::Row, column: usize| match *row.columns()[column].type_() {
                Type::INT8 => row.try_get(column).map_or(Cell::Null, Cell::Int),
                _ => row.try_get::<_, &str>(column).map_or(Cell::Null, Cell::from),
            };
            let rows = self.get_client()?.query(&prepared_statement, &values).await.map_err(convert_postgres_error)?;
            let column_names: Arc<[_]> =
                prepared_statement.columns().iter().map(|column| column.name().into()).collect();
            let convert_row = |row: &tokio_postgres::Row| {
                let cells = (0..row.len()).map(|index| read_cell(row, index)).collect();
                Row { column_names: column_names.clone(), cells }
            };
            Ok(rows.iter().map(convert_row).collect())
        })
    }
}
