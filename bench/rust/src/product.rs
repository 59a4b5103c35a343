//! The public API of coderun-core with default settings.

use coderun_core::providers::{HttpModel, ModelSettings};
use coderun_core::{Agent, Event, Schema, Tool, ToolCall, ToolOutput};
use futures_util::StreamExt;

use crate::{BenchResult, INSTRUCTIONS, Implementation, Job, MAX_TURNS, PROMPT, execute_tool};

pub struct Product(Agent);

impl Implementation for Product {
    fn prepare_agent(job: &Job, model: &str) -> BenchResult<Self> {
        let model = HttpModel::new(ModelSettings {
            provider: "openai-compatible".into(),
            model: model.into(),
            baseurl: Some(job.base_url.clone()),
            apikey: Some("none".into()),
            ..ModelSettings::default()
        })?;
        let mut builder = Agent::builder("bench", model)
            .instructions(INSTRUCTIONS)
            .with(|config| config.max_iterations = Some(MAX_TURNS));
        for spec in &job.tools {
            let (schema, output) = (Schema::new(spec.parameters.clone())?, job.tool_output.clone());
            builder = builder.tool(Tool::new(&spec.name, &spec.description, schema, move |call: ToolCall| {
                std::future::ready(Ok(ToolOutput::text(execute_tool(&call.args, &output))))
            }));
        }
        Ok(Self(builder.build()?))
    }

    async fn run_agent(&self, mut on_text: impl FnMut(&str)) -> BenchResult<String> {
        let mut stream = self.0.stream(PROMPT);
        while let Some(event) = stream.next().await {
            if let Event::Stream { chunk } = event {
                on_text(&chunk);
            }
        }
        let result = stream.result().await;
        match result.error {
            Some(error) => Err(error.into()),
            None => Ok(result.content),
        }
    }
}
