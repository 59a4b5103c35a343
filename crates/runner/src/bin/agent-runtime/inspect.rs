//! The subcommands for existing jobs: `list`, `show`, `logs` and `prune`.

use std::{
    fs::File,
    io::{self, Seek, SeekFrom, Write},
    time::Duration,
};

use coderun_runner::{Store, Stream};

use crate::print_diagnostic;

const FOLLOW_INTERVAL: Duration = Duration::from_millis(50);

pub fn print_json(value: &impl serde::Serialize) -> io::Result<()> {
    io::stdout().write_all((serde_json::to_string_pretty(value)? + "\n").as_bytes())
}

pub fn list_jobs(store: &Store, as_json: bool) -> io::Result<()> {
    let records: Vec<_> = store
        .list_records()?
        .into_iter()
        .filter_map(|record| record.inspect_err(|error| print_diagnostic(error)).ok())
        .collect();
    if as_json {
        return print_json(&records);
    }
    let mut stdout = io::BufWriter::new(io::stdout());
    for record in records {
        let state = serde_json::to_value(record.state)?;
        // Arguments are debug-quoted, which escapes line breaks and terminal control sequences.
        writeln!(stdout, "{}  {:<9}  {:?}", record.job_id, state.as_str().unwrap_or_default(), record.argv)?;
    }
    stdout.flush()
}

pub fn print_logs(store: &Store, job_id: &str, follow: bool) -> io::Result<()> {
    let mut offsets = [0, 0];
    loop {
        // Read the state before the logs, so that the last iteration prints all output of a finished job.
        let has_ended = match store.read_record(job_id) {
            Err(_) if follow && store.is_locked(job_id) => false,
            record => record?.state.is_final(),
        };
        offsets[0] += print_log_from_offset(store, job_id, Stream::Stdout, offsets[0], &mut io::stdout())?;
        offsets[1] += print_log_from_offset(store, job_id, Stream::Stderr, offsets[1], &mut io::stderr())?;
        if has_ended || !follow {
            return Ok(());
        }
        std::thread::sleep(FOLLOW_INTERVAL);
    }
}

fn print_log_from_offset(
    store: &Store,
    job_id: &str,
    stream: Stream,
    offset: u64,
    writer: &mut impl Write,
) -> io::Result<u64> {
    let mut log = match File::open(store.get_log_path(job_id, stream)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(0),
        log => log?,
    };
    log.seek(SeekFrom::Start(offset))?;
    let copied_bytes = io::copy(&mut log, writer)?;
    writer.flush().map(|()| copied_bytes)
}

pub fn prune_jobs(store: &Store, min_age: Duration) -> io::Result<()> {
    #[cfg(unix)]
    coderun_runner::Sandbox::remove_stale_directories(&coderun_runner::Environment::from_process());
    let (removed, failures): (Vec<_>, Vec<_>) = store.prune_jobs(min_age)?.into_iter().partition(Result::is_ok);
    removed.iter().flatten().try_for_each(|id| writeln!(io::stdout(), "{id}"))?;
    let failures: Vec<_> = failures.into_iter().filter_map(Result::err).map(|error| error.to_string()).collect();
    if failures.is_empty() { Ok(()) } else { Err(io::Error::other(failures.join("; "))) }
}
