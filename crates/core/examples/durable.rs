//! An approval request that persists across a runtime restart: `cargo run --example durable`.

use coderun_core::{
    Agent, Schema, Tool, ToolOutput,
    runtime::{ExecutionOptions, HitlMode, Principal, Request, Runtime, RuntimeConfig, Spec},
    testing::ScriptedModel,
};
use serde_json::json;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let directory = tempfile::tempdir()?;
    let database = directory.path().join("runs.db").display().to_string();
    let deploy = Tool::new("deploy", "Deploys.", Schema::any_object(), async |_| Ok(ToolOutput::text("Live.")));
    let agent = Agent::builder("Ops", ScriptedModel::new().calls("deploy", json!({})).says("Deployed."))
        .tool(deploy)
        .build()?;
    let open_runtime =
        || Runtime::open(RuntimeConfig::new(&database, agent.clone()), Principal::user("acme", "operator"));

    let runtime = open_runtime().await?;
    let request =
        Request { spec: Spec { hitl_mode: HitlMode::ExternalWriteOnly, ..Spec::default() }, .."Deploy.".into() };
    let suspended = runtime.start(request, ExecutionOptions::default())?.wait_for_outcome().await?;
    runtime.close().await;

    let runtime = open_runtime().await?;
    for request in runtime.list_pending_approvals().await? {
        let decision = runtime.approve(&request.approval_id, None).await?;
        assert_eq!(decision.describe_refusal(), None);
    }
    println!("{}", runtime.resume(&suspended.run_id, &[], ExecutionOptions::default()).await?.result.content);
    Ok(())
}
