//! Runs and replays an agent.

use std::sync::Arc;

use coderun_core::{Error, Image, Preset, RecordOptions, Recording, RunRequest};
use napi::bindgen_prelude::External;
use napi_derive::napi;
use serde::Deserialize;

use super::agents::AgentHandle;
use crate::bridge::{
    conversion::parse_json,
    port::Port,
    task::{EventForwarder, Task},
};

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
struct RunSpec {
    prompt: Option<String>,
    governed: bool,
    max_turns: Option<u32>,
    listening: bool,
    logging: bool,
    aborted: bool,
    record: Option<RecordOptions>,
}

#[napi]
impl Port {
    /// Runs `agent`. JSON is parsed on the executor thread because `history` can be large. `images` bypass JSON.
    #[napi(catch_unwind)]
    pub fn run(
        &self,
        task_id: u32,
        agent: &External<AgentHandle>,
        spec: String,
        history: Option<String>,
        images: Option<Vec<String>>,
    ) -> napi::Result<()> {
        let agent = agent.core.clone();
        self.spawn_task(task_id, async move |task| {
            let history = history
                .map(|json| parse_json(&json))
                .transpose()
                .map_err(|error| Error::config(format!("`history` is not valid: {error}.")))?;
            let images = images.into_iter().flatten().map(Image::try_from).collect::<Result<_, _>>()?;
            Ok(agent
                .run(RunRequest { history: history.unwrap_or_default(), images, ..build_run_request(&task, &spec)? })
                .await)
        })
    }

    #[napi(catch_unwind)]
    pub fn replay(
        &self,
        task_id: u32,
        agent: &External<AgentHandle>,
        spec: String,
        recording: String,
    ) -> napi::Result<()> {
        let agent = agent.core.clone();
        self.spawn_task(task_id, async move |task| {
            let recording: Recording = parse_json(&recording)
                .map_err(|error| Error::config(format!("The record cannot be replayed: {error}.")))?;
            Ok(agent.replay(recording, build_run_request(&task, &spec)?).await)
        })
    }
}

fn build_run_request(task: &Arc<Task>, spec: &str) -> Result<RunRequest, Error> {
    let spec: RunSpec = parse_json(spec)?;
    if spec.aborted {
        task.control.cancel();
    }
    let preset = if spec.governed { Preset::GOVERNED } else { Preset::OPEN };
    let forwarder = Arc::new(EventForwarder { task: task.clone(), has_listener: spec.listening });
    Ok(RunRequest {
        prompt: spec.prompt,
        preset: Preset { max_turns: spec.max_turns, ..preset },
        control: task.control.clone(),
        host: Some(task.to_host()),
        logger: spec.logging.then(|| forwarder.clone() as _),
        listener: Some(forwarder),
        record: spec.record,
        ..RunRequest::default()
    })
}
