//! Runs one command as a job, from `Queued` to its final record. A runner error takes precedence over cancellation, and
//! cancellation over a timeout.

use std::{
    fs::File,
    io::{self, Write},
    pin::{Pin, pin},
    sync::Arc,
    task::Poll,
    time::{Duration, Instant, SystemTime, UNIX_EPOCH},
};

use crate::{Command, Record, Sink, State, Store, Stream, capture_output, record::RECORD_VERSION, store::JobLock};

/// The size limit of each log. Further output is read and discarded.
pub const LOG_LIMIT_BYTES: usize = 1 << 20;

/// A command with a timeout, logs and a durable [`Record`].
#[derive(derive_more::Debug)]
pub struct Job {
    command: Command,
    timeout: Option<Duration>,
    store: Store,
    #[debug(skip)]
    record: Record,
    /// Acquired when the job is created and held until it is dropped, so that the job cannot be pruned.
    #[debug(skip)]
    lock: io::Result<Arc<JobLock>>,
}

/// A cancellation request, with the number of the signal that caused it, if any.
#[derive(Clone, Copy, Debug)]
pub struct Cancelled(pub Option<i32>);

enum StopReason {
    Cancelled(Cancelled),
    TimedOut,
}

impl Job {
    /// Creates a job for `command`, and its directory in `store`.
    ///
    /// # Errors
    /// If `command.workspace` is not a directory, or the platform is not Unix.
    pub fn new(mut command: Command, timeout: Option<Duration>, store: Store) -> io::Result<Self> {
        crate::process::check_platform_support()?;
        let workspace = command
            .workspace
            .canonicalize()
            .and_then(|path| if path.is_dir() { Ok(path) } else { Err(io::ErrorKind::NotADirectory.into()) });
        command.workspace = workspace.map_err(|error| {
            io::Error::new(
                error.kind(),
                format!("the workspace {} cannot be used: {error}", command.workspace.display()),
            )
        })?;
        let to_json_seconds = |timeout: Duration| match timeout.subsec_nanos() {
            0 => Some(timeout.as_secs().into()),
            _ => serde_json::Number::from_f64(timeout.as_secs_f64()),
        };
        let record = Record {
            version: RECORD_VERSION,
            job_id: format!("{}-{:08x}", get_unix_time_ms(), fastrand::u32(..)),
            workspace: command.workspace.to_string_lossy().into(),
            argv: command.argv.iter().map(|argument| argument.to_string_lossy().into()).collect(),
            timeout_secs: timeout.and_then(to_json_seconds),
            ..Record::default()
        };
        Ok(Self { lock: store.create_job(&record.job_id).map(Arc::new), command, timeout, store, record })
    }

    /// Returns the job's id in its [`Store`].
    pub fn id(&self) -> &str {
        &self.record.job_id
    }

    /// Runs the command until it exits, times out or `cancelled` resolves. All errors are reported in the record.
    /// A job runs once: a second call returns the same record.
    pub async fn run(&mut self, cancelled: impl Future<Output = Cancelled>) -> Record {
        let mut cancelled = pin!(cancelled);
        if self.record.state.is_final() {
            return self.record.clone();
        }
        let lock = self.lock.as_ref().cloned().map_err(ToString::to_string);
        let mut stop_reason = None;
        match &lock {
            Ok(lock) if self.save_record(lock, "the job could not be recorded").await => {
                stop_reason = self.execute_command(lock, cancelled.as_mut()).await
            }
            Ok(_) => {}
            Err(error) => self.record.add_error(format!(
                "the job directory {} could not be created: {error}",
                self.store.get_job_directory(self.id()).display()
            )),
        }
        if !matches!(stop_reason, Some(StopReason::Cancelled(_))) {
            stop_reason = poll_once(cancelled).await.map(StopReason::Cancelled).or(stop_reason);
        }
        self.finalize_record(stop_reason);
        if let Ok(lock) = &lock
            && !self.save_record(lock, "the final result could not be saved").await
        {
            self.record.state = State::Error;
        }
        self.record.clone()
    }

    async fn execute_command(
        &mut self,
        lock: &Arc<JobLock>,
        mut cancelled: Pin<&mut impl Future<Output = Cancelled>>,
    ) -> Option<StopReason> {
        if let Some(cancelled) = poll_once(cancelled.as_mut()).await {
            return Some(StopReason::Cancelled(cancelled));
        }
        let mut logs = Logs([Stream::Stdout, Stream::Stderr].map(|stream| Log::open(&self.store, self.id(), stream)));
        self.record.state = State::Running;
        self.record.started_at_ms = Some(get_unix_time_ms());
        if !self.save_record(lock, "the job's start could not be recorded").await {
            self.record.started_at_ms = None;
            return None;
        }
        let started_at = Instant::now();
        let timeout = self.timeout;
        let stop = async {
            tokio::select! {
                biased;
                cancelled = cancelled => StopReason::Cancelled(cancelled),
                () = tokio::time::sleep(timeout.unwrap_or(Duration::MAX)), if timeout.is_some() => StopReason::TimedOut,
            }
        };
        let mut errors = Vec::new();
        let mut stop_reason = None;
        match self.command.clone().spawn(false).await {
            Err(error) => errors.push(error.to_string()),
            Ok(process) => {
                let captured = capture_output(process, &mut logs, stop).await;
                stop_reason = captured.stop_reason;
                errors.extend(captured.read_error.map(|error| format!("the output could not be read: {error}")));
                match captured.exit {
                    Ok(exit) => {
                        self.record.exit_code = exit.code;
                        self.record.signal = exit.signal;
                    }
                    Err(error) => errors.push(error.to_string()),
                }
            }
        }
        self.record.elapsed_ms = Some(started_at.elapsed().as_millis() as u64);
        [self.record.stdout_truncated, self.record.stderr_truncated] =
            logs.0.each_ref().map(|log| log.total_bytes > LOG_LIMIT_BYTES);
        errors.extend(logs.0.into_iter().filter_map(|log| log.file.err()));
        for error in errors {
            self.record.add_error(error);
        }
        stop_reason
    }

    fn finalize_record(&mut self, stop_reason: Option<StopReason>) {
        let record = &mut self.record;
        record.finished_at_ms = Some(get_unix_time_ms());
        if let Some(StopReason::Cancelled(Cancelled(signal))) = stop_reason {
            record.cancellation_signal = signal;
        }
        record.state = match stop_reason {
            _ if record.error.is_some() => State::Error,
            Some(StopReason::Cancelled(_)) => State::Cancelled,
            Some(StopReason::TimedOut) => State::TimedOut,
            None if record.exit_code == Some(0) => State::Succeeded,
            None => State::Failed,
        };
    }

    async fn save_record(&mut self, lock: &Arc<JobLock>, error_context: &str) -> bool {
        let lock = lock.clone();
        let record = self.record.clone();
        let result = tokio::task::spawn_blocking(move || lock.save_record(&record))
            .await
            .unwrap_or_else(|error| Err(error.into()));
        result.map_err(|error| self.record.add_error(format!("{error_context}: {error}"))).is_ok()
    }
}

/// Polls `future` once, and returns its output if it is ready.
async fn poll_once<F: Future>(mut future: Pin<&mut F>) -> Option<F::Output> {
    std::future::poll_fn(|context| match future.as_mut().poll(context) {
        Poll::Ready(value) => Poll::Ready(Some(value)),
        Poll::Pending => Poll::Ready(None),
    })
    .await
}

fn get_unix_time_ms() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as u64
}

struct Logs([Log; 2]);

/// A log file. After an I/O error it only counts bytes, so that the pipe is still drained.
struct Log {
    file: Result<File, String>,
    total_bytes: usize,
}

impl Log {
    fn open(store: &Store, id: &str, stream: Stream) -> Self {
        let path = store.get_log_path(id, stream);
        let mut options = File::options();
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
        let file = options.write(true).create_new(true).open(&path);
        Self { file: file.map_err(|error| format!("{} could not be opened: {error}", path.display())), total_bytes: 0 }
    }
}

impl Sink for Logs {
    async fn write(&mut self, stream: Stream, bytes: &[u8]) {
        let log = &mut self.0[stream as usize];
        let retained_bytes = &bytes[..LOG_LIMIT_BYTES.saturating_sub(log.total_bytes).min(bytes.len())];
        log.total_bytes = log.total_bytes.saturating_add(bytes.len());
        if let Ok(Err(error)) = log.file.as_mut().map(|file| file.write_all(retained_bytes)) {
            log.file = Err(format!("{}.log could not be written: {error}", format!("{stream:?}").to_lowercase()));
        }
    }
}
