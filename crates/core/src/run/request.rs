//! A run's input and options.

use std::{any::Any, sync::Arc};

use crate::{Control, History, Host, Image, Listener, Logger, Preset, RecordOptions};

/// One run's input and options. A `&str` or a `String` converts into one.
#[derive(Default)]
#[must_use]
pub struct RunRequest {
    /// The prompt. If `None`, the trailing user messages of `history` are the input.
    pub prompt: Option<String>,
    /// Images attached to the prompt.
    pub images: Vec<Image>,
    /// The preceding conversation.
    pub history: History,
    /// The run's preset. Defaults to [`Preset::OPEN`].
    pub preset: Preset,
    /// Receives the run's events.
    pub listener: Option<Arc<dyn Listener>>,
    /// The run's control handle. Keep a clone to cancel or steer the run.
    pub control: Control,
    /// Passed to every callback through [`RunContext::context`](crate::RunContext::context).
    pub context: Option<Arc<dyn Any + Send + Sync>>,
    /// Receives the run's redacted log events.
    pub logger: Option<Arc<dyn Logger>>,
    /// If set, the result includes a [`Record`](crate::Record).
    pub record: Option<RecordOptions>,
    /// Set by a language binding.
    pub host: Option<Host>,
}

impl From<&str> for RunRequest {
    fn from(prompt: &str) -> Self {
        Self { prompt: Some(prompt.into()), ..Self::default() }
    }
}

impl From<&String> for RunRequest {
    fn from(prompt: &String) -> Self {
        prompt.as_str().into()
    }
}

impl From<String> for RunRequest {
    fn from(prompt: String) -> Self {
        Self { prompt: Some(prompt), ..Self::default() }
    }
}

impl RunRequest {
    /// Creates a request with `prompt` and default options.
    pub fn new(prompt: impl Into<String>) -> Self {
        prompt.into().into()
    }

    /// Adds an image to the prompt.
    pub fn with_image(mut self, image: Image) -> Self {
        self.images.push(image);
        self
    }

    /// Continues a conversation, such as an earlier result's `history`.
    pub fn with_history(self, history: History) -> Self {
        Self { history, ..self }
    }

    /// Sets the preset.
    pub fn with_preset(self, preset: Preset) -> Self {
        Self { preset, ..self }
    }

    /// Sets the receiver of the run's events.
    pub fn with_listener(self, listener: impl Listener + 'static) -> Self {
        Self { listener: Some(Arc::new(listener)), ..self }
    }

    /// Lets `control` cancel or steer the run.
    pub fn with_control(self, control: &Control) -> Self {
        Self { control: control.clone(), ..self }
    }

    /// Sets the value that callbacks get from [`RunContext::context`](crate::RunContext::context).
    pub fn with_context(self, context: impl Any + Send + Sync) -> Self {
        Self { context: Some(Arc::new(context)), ..self }
    }

    /// Sets the receiver of the run's log.
    pub fn with_logger(self, logger: impl Logger + 'static) -> Self {
        Self { logger: Some(Arc::new(logger)), ..self }
    }

    /// Includes a [`Record`](crate::Record) in the result.
    pub fn with_record(self, options: RecordOptions) -> Self {
        Self { record: Some(options), ..self }
    }
}

impl std::fmt::Debug for RunRequest {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let mut fields = formatter.debug_struct("RunRequest");
        fields.field("prompt", &self.prompt).field("preset", &self.preset).finish_non_exhaustive()
    }
}
