//! Stores jobs in a directory. A runner holds a lock on its job's directory, so that a `Running` record can be
//! verified.

use std::{
    fs::{self, DirBuilder, File},
    io::{self, Write},
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

use crate::{Environment, Record, State, Stream, record::RECORD_VERSION};

const RESULT_FILE_NAME: &str = "result.json";
/// A job directory without a record is assumed to be initializing until it reaches this age.
const CREATION_GRACE_PERIOD: Duration = Duration::from_secs(60);

/// A directory of job records and logs.
#[derive(Debug, Clone)]
pub struct Store {
    directory: PathBuf,
}

impl Store {
    /// Returns the store at `$XDG_STATE_HOME/agent-runtime/jobs`. `XDG_STATE_HOME` defaults to `$HOME/.local/state`.
    ///
    /// # Errors
    /// If neither variable in `environment` is an absolute path, or the platform is not Unix.
    pub fn from_environment(environment: &Environment) -> io::Result<Self> {
        crate::process::check_platform_support()?;
        let state_home = environment
            .get_absolute_path("XDG_STATE_HOME")
            .or_else(|| Some(environment.get_absolute_path("HOME")?.join(".local/state")));
        let state_home = state_home
            .ok_or_else(|| io::Error::other("set XDG_STATE_HOME or HOME to an absolute path, for the jobs' records"))?;
        Ok(Self::new(state_home.join("agent-runtime/jobs")))
    }

    /// Returns the store at `directory`, which is created with the first job.
    pub fn new(directory: PathBuf) -> Self {
        Self { directory }
    }

    /// Returns the directory of the job `id`.
    pub fn get_job_directory(&self, id: &str) -> PathBuf {
        self.directory.join(id)
    }

    /// Returns the path of `result.json` for the job `id`.
    pub fn get_result_path(&self, id: &str) -> PathBuf {
        self.get_job_directory(id).join(RESULT_FILE_NAME)
    }

    /// Returns the path of the `stream` log for the job `id`.
    pub fn get_log_path(&self, id: &str, stream: Stream) -> PathBuf {
        self.get_job_directory(id).join(if stream == Stream::Stdout { "stdout.log" } else { "stderr.log" })
    }

    pub(crate) fn create_job(&self, id: &str) -> io::Result<JobLock> {
        let path = self.get_job_directory(id);
        let mut builder = DirBuilder::new();
        #[cfg(unix)]
        std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
        builder.recursive(true).create(&self.directory)?;
        builder.recursive(false).create(&path)?;
        let directory = File::open(&path)?;
        directory.lock()?;
        Ok(JobLock { path, directory })
    }

    /// Reads the record of the job `id`. An unfinished job whose runner has terminated is reported as `State::Error`.
    ///
    /// # Errors
    /// `ErrorKind::NotFound` if the job does not exist. Also fails if the record is unreadable, is corrupt or has a
    /// newer `version`.
    pub fn read_record(&self, id: &str) -> io::Result<Record> {
        let make_not_found_error = || io::Error::new(io::ErrorKind::NotFound, format!("there is no job {id}"));
        if id.is_empty() || !id.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'-') {
            return Err(make_not_found_error());
        }
        // Check the lock before reading, because a runner saves its final record before it releases the lock.
        let is_runner_alive = self.is_locked(id);
        let json = fs::read(self.get_result_path(id))
            .map_err(|error| if error.kind() == io::ErrorKind::NotFound { make_not_found_error() } else { error })?;
        let make_corrupt_error = |error| io::Error::other(format!("the record of job {id} is corrupt: {error}"));
        let json: serde_json::Value = serde_json::from_slice(&json).map_err(make_corrupt_error)?;
        if json["version"].as_u64() > Some(RECORD_VERSION.into()) {
            return Err(io::Error::other(format!("the record of job {id} is from a newer release")));
        }
        let mut record: Record = serde_json::from_value(json).map_err(make_corrupt_error)?;
        if !is_runner_alive && !record.state.is_final() {
            record.state = State::Error;
            record.add_error("the runner died before the job ended");
        }
        Ok(record)
    }

    /// Returns each job's record or read error, oldest first.
    ///
    /// # Errors
    /// If the store's directory exists but cannot be read.
    pub fn list_records(&self) -> io::Result<Vec<io::Result<Record>>> {
        let records = self.list_job_ids()?.into_iter().map(|id| self.read_record(&id));
        Ok(records.filter(|record| !matches!(record, Err(error) if error.kind() == io::ErrorKind::NotFound)).collect())
    }

    /// Removes the jobs that ended at least `min_age` ago. Returns each job's id or removal error.
    ///
    /// # Errors
    /// If the store's directory exists but cannot be read.
    pub fn prune_jobs(&self, min_age: Duration) -> io::Result<Vec<io::Result<String>>> {
        let mut expired_ids = self.list_job_ids()?;
        expired_ids.retain(|id| {
            let modified_at = fs::metadata(self.get_job_directory(id)).and_then(|metadata| metadata.modified());
            let age = modified_at.ok().and_then(|time| SystemTime::now().duration_since(time).ok()).unwrap_or_default();
            !self.is_locked(id)
                && age >= if self.get_result_path(id).exists() { min_age } else { min_age.max(CREATION_GRACE_PERIOD) }
        });
        let remove_job = |id: String| match fs::remove_dir_all(self.get_job_directory(&id)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            Err(error) => {
                Some(Err(io::Error::new(error.kind(), format!("the job {id} could not be removed: {error}"))))
            }
            Ok(()) => Some(Ok(id)),
        };
        Ok(expired_ids.into_iter().filter_map(remove_job).collect())
    }

    fn list_job_ids(&self) -> io::Result<Vec<String>> {
        let entries = match fs::read_dir(&self.directory) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
            entries => entries?.flatten().filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())),
        };
        let mut ids: Vec<_> = entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
        ids.sort();
        Ok(ids)
    }

    /// Returns true if a runner holds the lock of the job `id`.
    pub fn is_locked(&self, id: &str) -> bool {
        File::open(self.get_job_directory(id)).is_ok_and(|directory| directory.try_lock_shared().is_err())
    }
}

/// A runner's exclusive lock on its job directory.
pub(crate) struct JobLock {
    path: PathBuf,
    directory: File,
}

impl JobLock {
    /// Replaces `result.json` with `record` atomically and durably.
    pub fn save_record(&self, record: &Record) -> io::Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(&self.path)?;
        file.write_all((serde_json::to_string_pretty(record)? + "\n").as_bytes())?;
        file.as_file().sync_all()?;
        file.persist(Path::join(&self.path, RESULT_FILE_NAME))?;
        self.directory.sync_all()
    }
}
