//! Rig's agent, over Chat Completions. Its dynamic tools do not validate their arguments.

use futures_util::StreamExt;
use rig_agent::agent::{Agent, AgentBuilder, MultiTurnStreamItem};
use rig_core::message::ToolName;
use rig_core::providers::openai::OpenAIConfig;
use rig_core::streaming::{Item, StreamEvent};
use rig_core::tool::{DynamicTool, ToolExecutionError, ToolOutput};
use rig_core::wasm_compat::WasmBoxedFuture;
use serde_json::Value;

use crate::{BenchResult, INSTRUCTIONS, Implementation, Job, MAX_TURNS, PROMPT, ToolSpec, execute_tool};

pub struct Rig(Agent);

fn create_tool(spec: &ToolSpec, output: String) -> BenchResult<DynamicTool> {
    let name = ToolName::new(spec.name.as_str()).map_err(|_| "A tool has no name.")?;
    let handle_call = move |args: Value| -> WasmBoxedFuture<'static, Result<ToolOutput, ToolExecutionError>> {
        Box::pin(std::future::ready(Ok(ToolOutput::text(execute_tool(&args, &output)))))
    };
    Ok(DynamicTool::new(name, spec.description.as_str(), spec.parameters.clone(), handle_call))
}

impl Implementation for Rig {
    fn prepare_agent(job: &Job, model: &str) -> BenchResult<Self> {
        // With coderun-core's features enabled, reqwest requires a TLS provider even for HTTP. Later calls are no-ops.
        #[allow(deprecated, reason = "the provider that coderun-core uses")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let model = OpenAIConfig::new("none").with_base_url(job.base_url.as_str()).client().chat(model);
        let tools =
            job.tools.iter().map(|spec| create_tool(spec, job.tool_output.clone())).collect::<BenchResult<Vec<_>>>()?;
        let builder = AgentBuilder::new(model).preamble(INSTRUCTIONS).default_max_turns(MAX_TURNS as usize);
        Ok(Self(builder.dynamic_tools(tools).build()))
    }

    async fn run_agent(&self, mut on_text: impl FnMut(&str)) -> BenchResult<String> {
        let mut stream = self.0.prompt(PROMPT).stream();
        while let Some(item) = stream.next().await {
            match item? {
                MultiTurnStreamItem::StreamAssistantItem(Item::Event(StreamEvent::Text { text, .. })) => on_text(&text),
                MultiTurnStreamItem::FinalResponse(response) => return Ok(response.output()),
                _ => {}
            }
        }
        Err("The stream ended without an answer.".into())
    }
}
