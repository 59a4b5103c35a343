//! The `agent-runtime` executable, which runs a command as a job and inspects recorded jobs.

mod inspect;
mod run;

use std::{ffi::OsString, io, path::PathBuf, process::ExitCode, time::Duration};

use clap::{Args, Parser};
use coderun_runner::{Environment, Store};

#[derive(Parser)]
#[command(
    name = "agent-runtime",
    version,
    about = "Runs a command so that no process outlives it, and records the result"
)]
enum Cli {
    /// Run a command, and print its record as JSON
    Run(RunOptions),
    /// List the jobs, oldest first
    List {
        /// Print the records as a JSON array
        #[arg(long)]
        json: bool,
    },
    /// Print a job's record as JSON
    Show { job: String },
    /// Print a job's stdout log to stdout, and its stderr log to stderr
    Logs {
        job: String,
        /// Keep printing until the job ends
        #[arg(long, short)]
        follow: bool,
    },
    /// Remove the jobs that have ended, and print their ids
    Prune {
        /// Keep jobs that ended less than SECONDS ago
        #[arg(long, value_name = "SECONDS", value_parser = parse_seconds)]
        older_than_secs: Option<Duration>,
    },
}

#[derive(Args)]
struct RunOptions {
    /// The command's working directory
    #[arg(long, value_name = "PATH", default_value = ".")]
    workspace: PathBuf,
    /// Kill the command after SECONDS
    #[arg(long, value_name = "SECONDS", value_parser = parse_seconds)]
    timeout_secs: Option<Duration>,
    /// Allow writes only in the workspace and a temporary directory; deny network access and home directory reads
    #[arg(long)]
    sandbox: bool,
    /// Let the sandbox read this path too
    #[arg(long, value_name = "PATH", requires = "sandbox")]
    allow_read: Vec<PathBuf>,
    /// Let the sandbox write this path too
    #[arg(long, value_name = "PATH", requires = "sandbox")]
    allow_write: Vec<PathBuf>,
    /// Let the sandbox use the network
    #[arg(long, requires = "sandbox")]
    allow_network: bool,
    /// The program and its arguments, which no shell interprets
    #[arg(last = true, required = true, value_name = "COMMAND")]
    argv: Vec<OsString>,
}

fn parse_seconds(text: &str) -> Result<Duration, &'static str> {
    let duration = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    duration.filter(|duration| !duration.is_zero()).ok_or("it must be a number of seconds above 0")
}

fn main() -> ExitCode {
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error) => return u8::from(error.print().is_err() || error.use_stderr()).into(),
    };
    run_subcommand(cli).unwrap_or_else(|error| {
        if error.kind() != io::ErrorKind::BrokenPipe {
            print_diagnostic(&error);
        }
        ExitCode::FAILURE
    })
}

fn run_subcommand(cli: Cli) -> io::Result<ExitCode> {
    let store = Store::from_environment(&Environment::from_process())?;
    match cli {
        Cli::Run(options) => return run::run_job(options, &store),
        Cli::List { json } => inspect::list_jobs(&store, json),
        Cli::Show { job } => inspect::print_json(&store.read_record(&job)?),
        Cli::Logs { job, follow } => inspect::print_logs(&store, &job, follow),
        Cli::Prune { older_than_secs } => inspect::prune_jobs(&store, older_than_secs.unwrap_or_default()),
    }
    .map(|()| ExitCode::SUCCESS)
}

/// Writes `message` to stderr and ignores errors. `eprintln!` would panic if stderr is closed.
fn print_diagnostic(message: &dyn std::fmt::Display) {
    let _ = io::Write::write_all(&mut io::stderr(), format!("agent-runtime: {message}\n").as_bytes());
}
