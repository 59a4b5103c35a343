//! Runs one implementation on one workload, verifies its output, and prints the metrics as JSON.
//! The suites `rust` and `resilience` build this binary and pass the job as a JSON argument.

mod product;
mod rig;

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Instant;

use cpu_time::ProcessTime;
use futures_util::future::join_all;
use serde::Deserialize;
use serde_json::{Value, json};

type BenchResult<T> = Result<T, Box<dyn std::error::Error>>;

const INSTRUCTIONS: &str = "Answer briefly.";
const PROMPT: &str = "Go.";
const MAX_TURNS: u32 = 1000;
const WARM_UP_RUN_COUNT: usize = 10;

static TOOL_CALL_COUNT: AtomicUsize = AtomicUsize::new(0);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Job {
    implementation: String,
    base_url: String,
    script: String,
    warm_up_script: String,
    tools: Vec<ToolSpec>,
    tool_output: String,
    run_count: usize,
    /// Number of tokens or turns by which the CPU time is divided.
    unit_count: f64,
    expected: ExpectedResult,
    /// Selects `count_completed_runs` instead of the CPU time measurement.
    #[serde(default)]
    allows_failures: bool,
}

#[derive(Deserialize)]
struct ToolSpec {
    name: String,
    description: String,
    parameters: Value,
}

/// Expected result of each run.
#[derive(Deserialize)]
struct ExpectedResult {
    output: String,
    deltas: usize,
    calls: usize,
}

trait Implementation: Sized {
    fn prepare_agent(job: &Job, model: &str) -> BenchResult<Self>;

    /// Executes one run, passes each text delta to `on_text`, and returns the final output.
    async fn run_agent(&self, on_text: impl FnMut(&str)) -> BenchResult<String>;
}

/// Shared tool body: validates `args`, counts the call and returns `output`.
fn execute_tool(args: &Value, output: &str) -> String {
    assert_eq!(args["limit"], 5);
    TOOL_CALL_COUNT.fetch_add(1, Ordering::Relaxed);
    output.to_owned()
}

/// Starts all runs concurrently and counts those that return the expected output, as `resilience/measure.mjs` does.
async fn count_completed_runs(implementation: &impl Implementation, job: &Job) -> Value {
    let results = join_all((0..job.run_count).map(|_| implementation.run_agent(|_| {}))).await;
    let completed_count = results.into_iter().flatten().filter(|output| *output == job.expected.output).count();
    json!({ "completedCount": completed_count, "toolCallCount": TOOL_CALL_COUNT.load(Ordering::Relaxed) })
}

async fn measure_job<I: Implementation>(job: &Job) -> BenchResult<Value> {
    let implementation = I::prepare_agent(job, &job.script)?;
    if job.allows_failures {
        return Ok(count_completed_runs(&implementation, job).await);
    }
    let warm_up_agent = I::prepare_agent(job, &job.warm_up_script)?;
    for _ in 0..WARM_UP_RUN_COUNT {
        warm_up_agent.run_agent(|_| {}).await?;
    }
    TOOL_CALL_COUNT.store(0, Ordering::Relaxed);

    let (cpu_start, wall_start) = (ProcessTime::now(), Instant::now());
    for _ in 0..job.run_count {
        let (mut streamed_text, mut delta_count) = (String::new(), 0_usize);
        let output = implementation
            .run_agent(|text| {
                streamed_text.push_str(text);
                delta_count += usize::from(!text.is_empty());
            })
            .await?;
        assert_eq!(output, job.expected.output);
        assert_eq!(streamed_text, job.expected.output);
        assert_eq!(delta_count, job.expected.deltas);
    }
    let (cpu_us, wall_ms) = (cpu_start.elapsed().as_secs_f64() * 1e6, wall_start.elapsed().as_secs_f64() * 1e3);
    assert_eq!(TOOL_CALL_COUNT.load(Ordering::Relaxed), job.run_count * job.expected.calls);
    Ok(json!({ "cpuUs": cpu_us / job.unit_count, "wallMs": wall_ms }))
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> BenchResult<()> {
    let job: Job =
        serde_json::from_str(&std::env::args().nth(1).ok_or("The first argument must be the job as JSON.")?)?;
    let metrics = match job.implementation.as_str() {
        "coderun-core" => measure_job::<product::Product>(&job).await?,
        "rig" => measure_job::<rig::Rig>(&job).await?,
        other => return Err(format!("Unknown implementation \"{other}\".").into()),
    };
    println!("{metrics}");
    Ok(())
}
