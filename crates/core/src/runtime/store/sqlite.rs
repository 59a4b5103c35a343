//! The SQLite backend, which runs on a dedicated thread. Queued writes share one transaction and one fsync.

use std::{
    cell::OnceCell,
    fs::File,
    io,
    path::{Path, PathBuf},
    sync::{Arc, mpsc},
    time::{Duration, Instant},
};

use futures_util::FutureExt;
use parking_lot::Mutex;
use rusqlite::{ErrorCode, OpenFlags, types::ValueRef};
use tokio::sync::oneshot;

use super::sql::{Access, Cell, Connection, Database, Row, Sql, TransactionBody, TransactionResult, make_store_error};
use crate::{BoxFuture, Error, util::hook::catch_panic};

const IN_MEMORY_PATH: &str = ":memory:";

/// How long another process may hold the write lock before that is an error.
const BUSY_TIMEOUT: Duration = Duration::from_secs(5);

/// The maximum number of queued jobs added to a group commit. Bounds how long the write lock is held.
const MAX_GROUP_COMMIT_SIZE: usize = 512;

enum Job {
    Transact(Access, TransactionBody, oneshot::Sender<TransactionResult>),
    Close(oneshot::Sender<()>),
}

pub(super) struct Sqlite(mpsc::Sender<Job>);

impl Sqlite {
    pub async fn open(path: PathBuf) -> Result<Self, Error> {
        let (job_sender, job_receiver) = mpsc::channel();
        let (open_sender, open_receiver) = oneshot::channel();
        let run_thread = move || match open_connection(&path) {
            Ok(connection) => {
                if open_sender.send(Ok(())).is_ok() {
                    process_jobs(Arc::new(SqliteConnection(Mutex::new(connection))), &job_receiver);
                }
            }
            Err(error) => {
                let message = format!("{} Its path is {}.", error.message, path.display());
                let _ = open_sender.send(Err(Error { message, ..error }));
            }
        };
        std::thread::Builder::new()
            .name("coderun-sqlite".into())
            .spawn(run_thread)
            .map_err(|error| make_store_error(format!("thread could not be spawned: {error}")))?;
        open_receiver.await.unwrap_or_else(|_| Err(make_store_error("could not be opened"))).map(|()| Self(job_sender))
    }
}

impl Database for Sqlite {
    fn run_transaction(&self, access: Access, body: TransactionBody) -> BoxFuture<'_, TransactionResult> {
        let (sender, receiver) = oneshot::channel();
        let _ = self.0.send(Job::Transact(access, body, sender));
        Box::pin(receiver.map(|result| result.unwrap_or_else(|_| Err(make_store_error("is closed")))))
    }

    fn close(&self) -> BoxFuture<'_, ()> {
        let (sender, receiver) = oneshot::channel();
        let _ = self.0.send(Job::Close(sender));
        Box::pin(receiver.map(drop))
    }
}

fn open_connection(path: &Path) -> Result<rusqlite::Connection, Error> {
    let is_file = path != Path::new(IN_MEMORY_PATH);
    let make_open_error = |error| make_store_error(format!("could not be opened: {error}"));
    if is_file {
        create_database_file(path).map_err(make_open_error)?;
    }
    let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let connection = rusqlite::Connection::open_with_flags(path, flags).map_err(convert_sqlite_error)?;
    connection.set_prepared_statement_cache_capacity(64);
    connection.busy_timeout(BUSY_TIMEOUT).map_err(convert_sqlite_error)?;
    // Checked before any write, so that another program's database is never modified.
    let foreign_schema_statement = "SELECT COUNT(*) > 0 AND NOT MAX(name = 'coderun_version') FROM sqlite_master";
    if connection.query_row(foreign_schema_statement, [], |row| row.get(0)).map_err(convert_sqlite_error)? {
        return Err(make_store_error("belongs to another program. Set `database` to a separate file"));
    }
    if is_file {
        restrict_file_permissions(path).map_err(make_open_error)?;
    }
    // Enabling WAL ignores the busy timeout, and processes that start concurrently all attempt it.
    let deadline = Instant::now() + BUSY_TIMEOUT;
    loop {
        match connection
            .execute_batch("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA secure_delete = ON")
        {
            Err(error) if error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy) && Instant::now() < deadline => {
                std::thread::sleep(Duration::from_millis(10))
            }
            result => return result.map(|()| connection).map_err(convert_sqlite_error),
        }
    }
}

fn create_database_file(path: &Path) -> io::Result<()> {
    let mut options = File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    // An existing file is not opened here: closing it would drop the locks that this process holds on it.
    match options.write(true).create_new(true).open(path) {
        Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(error),
        _ if !path.is_file() => Err(io::Error::other("it is not a regular file")),
        _ => Ok(()),
    }
}

/// Sets mode 0600 on the database and its `-wal` and `-shm` files. SQLite creates those with the mode of the database,
/// but copied ones keep their own mode.
fn restrict_file_permissions(path: &Path) -> io::Result<()> {
    #[cfg(unix)]
    for suffix in ["", "-wal", "-shm"] {
        let mut file = path.canonicalize()?.into_os_string();
        file.push(suffix);
        match std::fs::set_permissions(file, std::os::unix::fs::PermissionsExt::from_mode(0o600)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            result => result?,
        }
    }
    #[cfg(feature = "workspace")]
    crate::workspace::register_private_database(path)?;
    Ok(())
}

fn convert_sqlite_error(error: rusqlite::Error) -> Error {
    make_store_error(match error.sqlite_error_code() {
        Some(ErrorCode::DiskFull) => "is full. Free some disk space, and resume the run".into(),
        Some(ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked) => "is locked by another program".into(),
        Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => {
            format!("is corrupt, or is not a SQLite database ({error})")
        }
        Some(ErrorCode::SystemIoFailure) => {
            format!("could not be read or written, perhaps because the disk is full ({error})")
        }
        _ => format!("failed: {error}"),
    })
}

fn process_jobs(connection: Arc<SqliteConnection>, job_receiver: &mpsc::Receiver<Job>) {
    while let Ok(first_job) = job_receiver.recv() {
        let mut writes = Vec::new();
        let mut close_sender = None;
        for job in [first_job].into_iter().chain(job_receiver.try_iter().take(MAX_GROUP_COMMIT_SIZE)) {
            match job {
                Job::Transact(Access::Read, body, sender) => {
                    let _ =
                        sender.send(connection.run_in_transaction("BEGIN", || connection.run_transaction_body(&body)));
                }
                Job::Transact(access, body, sender) => writes.push((access, body, sender)),
                Job::Close(sender) => close_sender = Some(sender),
            }
        }
        connection.commit_write_group(writes);
        if let Some(sender) = close_sender {
            drop(connection);
            let _ = sender.send(());
            return;
        }
    }
}

struct SqliteConnection(Mutex<rusqlite::Connection>);

impl SqliteConnection {
    fn commit_write_group(
        self: &Arc<Self>,
        writes: Vec<(Access, TransactionBody, oneshot::Sender<TransactionResult>)>,
    ) {
        if writes.is_empty() {
            return;
        }
        let results = self.run_in_transaction("BEGIN IMMEDIATE", || {
            writes.iter().map(|(_, body, _)| self.run_in_savepoint(body)).collect::<Result<Vec<_>, _>>()
        });
        if writes.iter().any(|(access, ..)| *access == Access::Erase) {
            let _ = self.0.lock().execute_batch("PRAGMA wal_checkpoint(TRUNCATE)");
        }
        let mut results = results.map(Vec::into_iter);
        for (_, _, sender) in writes {
            let _ = sender.send(results.as_mut().map_err(|error| error.clone()).and_then(|results| {
                results
                    .next()
                    .unwrap_or_else(|| Err(make_store_error("returned no result for a write in a group commit")))
            }));
        }
    }

    /// An error from `body` rolls back only its savepoint. A database failure rolls back the entire group commit.
    fn run_in_savepoint(self: &Arc<Self>, body: &TransactionBody) -> Result<TransactionResult, Error> {
        self.execute_statement("SAVEPOINT one")?;
        let result = self.run_transaction_body(body);
        match &result {
            Err(error) if self.0.lock().is_autocommit() => return Err(error.clone()),
            Err(_) => self.execute_statement("ROLLBACK TO one")?,
            Ok(_) => {}
        }
        self.execute_statement("RELEASE one").map(|()| result)
    }

    fn run_transaction_body(self: &Arc<Self>, body: &TransactionBody) -> TransactionResult {
        let result = catch_panic(body(self.clone() as Sql)).now_or_never();
        result.unwrap_or_else(|| {
            Err(make_store_error("transaction awaited a pending future, which the SQLite backend does not support"))
        })
    }

    fn run_in_transaction<T>(
        &self,
        begin_statement: &'static str,
        body: impl FnOnce() -> Result<T, Error>,
    ) -> Result<T, Error> {
        self.execute_statement(begin_statement)?;
        body()
            .and_then(|value| self.execute_statement("COMMIT").map(|()| value))
            .inspect_err(|_| drop(self.execute_statement("ROLLBACK")))
    }

    fn execute_statement(&self, statement: &'static str) -> Result<(), Error> {
        self.query_rows(statement, &[]).map(drop).map_err(convert_sqlite_error)
    }

    fn query_rows(&self, statement: &str, parameters: &[Cell]) -> rusqlite::Result<Vec<Row>> {
        let statement = statement
            .replace('$', "?")
            .replace("NOW_MS", "CAST(unixepoch('subsec') * 1000 AS INTEGER)")
            .replace("REACHABLE_SINCE_MS", "0")
            .replace("FOR UPDATE", "");
        let connection = self.0.lock();
        let mut statement = connection.prepare_cached(&statement)?;

        let parameters = parameters.iter().map(|cell| match cell {
            Cell::Null => ValueRef::Null,
            Cell::Int(number) => ValueRef::Integer(*number),
            Cell::Text(text) => ValueRef::Text(text.as_bytes()),
        });
        let convert_value = |value: ValueRef<'_>| {
            value.as_i64().map(Cell::Int).or_else(|_| value.as_str().map(Cell::from)).unwrap_or(Cell::Null)
        };
        let column_names = OnceCell::new();
        let convert_row = |row: &rusqlite::Row<'_>| {
            let read_names = || row.as_ref().column_names().map(Box::from).collect();
            let column_names = Arc::<[_]>::clone(column_names.get_or_init(read_names));
            let cells =
                (0..column_names.len()).map(|index| row.get_ref(index).map(convert_value)).collect::<Result<_, _>>()?;
            Ok(Row { column_names, cells })
        };
        statement.query_map(rusqlite::params_from_iter(parameters), convert_row)?.collect()
    }
}

impl Connection for SqliteConnection {
    fn query(&self, statement: &'static str, parameters: Vec<Cell>) -> BoxFuture<'_, Result<Vec<Row>, Error>> {
        Box::pin(std::future::ready(self.query_rows(statement, &parameters).map_err(convert_sqlite_error)))
    }
}
