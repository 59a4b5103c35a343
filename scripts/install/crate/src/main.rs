//! Runs an agent over HTTP, and with the default features runs it again as a durable run.

use coderun_core::providers::{HttpModel, ModelSettings};
use coderun_core::{Agent, Schema, Tool, ToolOutput};

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let model = HttpModel::new(ModelSettings {
        provider: "openai-compatible".into(),
        baseurl: Some(std::env::var("MODEL_URL")?),
        model: "m".into(),
        ..Default::default()
    })?;
    let add = Tool::new("add", "Adds two numbers.", Schema::any_object(), async |call| {
        let sum: u64 = ["a", "b"].iter().filter_map(|name| call.args[*name].as_u64()).sum();
        Ok(ToolOutput::text(sum.to_string()))
    });
    let agent = Agent::builder("Adder", model).tool(add).build()?;
    println!("{}", agent.run("What is 19 + 23?").await.content);

    #[cfg(feature = "full")]
    {
        use coderun_core::runtime::{ExecutionOptions, Principal, Runtime, RuntimeConfig};

        let runtime = Runtime::open(RuntimeConfig::new("runs.db", agent), Principal::user("acme", "operator")).await?;
        let outcome = runtime.start("What is 19 + 23?".into(), ExecutionOptions::default())?.wait_for_outcome().await?;
        println!("{}", outcome.result.content);
        runtime.close().await;
    }
    Ok(())
}
