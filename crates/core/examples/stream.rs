//! Streams an answer from a local Ollama: `cargo run --example stream`.

use coderun_core::{Agent, Error, Event, providers::HttpModel};
use futures_util::StreamExt;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Error> {
    let agent = Agent::builder("Guide", HttpModel::ollama("qwen2.5-coder:7b")?).build()?;

    let mut stream = agent.stream("What is the capital of France?");
    while let Some(event) = stream.next().await {
        match event {
            Event::Stream { chunk } => print!("{chunk}"),
            Event::Retry { .. } | Event::Fallback { .. } => println!(" [discarded]"),
            _ => {}
        }
    }
    let result = stream.result().await.into_result()?;
    println!(" ({} tokens)", result.usage.total_tokens);
    Ok(())
}
