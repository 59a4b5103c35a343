//! A scripted model for testing agents without an API key.

use std::{collections::VecDeque, sync::Arc};

use parking_lot::Mutex;
use serde_json::Value;

use crate::{BoxFuture, Call, Code, Error, Finish, Message, Model, ReplyBuilder, Request, Usage};

/// A mock model that returns its scripted replies in order. Clones share the script and the recorded requests.
#[derive(derive_more::Debug, Clone, Default)]
pub struct ScriptedModel {
    #[debug(skip)]
    replies: Arc<Mutex<VecDeque<Result<ScriptedReply, Error>>>>,
    #[debug(skip)]
    requests: Arc<Mutex<Vec<Vec<Arc<Message>>>>>,
    usage: Option<Usage>,
}

enum ScriptedReply {
    Text(String),
    Calls(Vec<Call>),
}

impl ScriptedModel {
    /// Creates a model with an empty script.
    pub fn new() -> Self {
        Self::default()
    }

    /// Appends a reply that contains `text`.
    pub fn says(self, text: &str) -> Self {
        self.push_reply(Ok(ScriptedReply::Text(text.into())))
    }

    /// Appends a reply that calls `tool` with `args`.
    pub fn calls(self, tool: &str, args: Value) -> Self {
        self.with_tool_calls([(tool, args)])
    }

    /// Appends one reply that contains all of `calls`.
    pub fn with_tool_calls<'a>(self, calls: impl IntoIterator<Item = (&'a str, Value)>) -> Self {
        let calls = calls.into_iter().map(|(tool, args)| Call::new("", tool, args.to_string()));
        self.push_reply(Ok(ScriptedReply::Calls(calls.collect())))
    }

    /// Makes the corresponding request fail with `error`.
    pub fn with_error(self, error: Error) -> Self {
        self.push_reply(Err(error))
    }

    /// Sets the `usage` that every reply reports.
    pub fn with_usage(self, usage: Usage) -> Self {
        Self { usage: Some(usage), ..self }
    }

    /// Returns the messages of each request received so far.
    pub fn requests(&self) -> Vec<Vec<Arc<Message>>> {
        self.requests.lock().clone()
    }

    fn push_reply(self, reply: Result<ScriptedReply, Error>) -> Self {
        self.replies.lock().push_back(reply);
        self
    }
}

impl Model for ScriptedModel {
    fn name(&self) -> &str {
        "scripted"
    }

    fn generate_reply<'a>(
        &'a self,
        request: Request<'a>,
        builder: &'a mut ReplyBuilder,
    ) -> BoxFuture<'a, Result<Finish, Error>> {
        Box::pin(async move {
            self.requests.lock().push(request.messages.to_vec());
            let next_reply = self.replies.lock().pop_front();
            match next_reply.ok_or_else(|| Error::new(Code::BadRequest, "The script has no reply left."))?? {
                ScriptedReply::Text(text) => {
                    text.split_inclusive(' ').try_for_each(|word| builder.append_text(word))?
                }
                ScriptedReply::Calls(calls) => calls.into_iter().try_for_each(|call| builder.add_call(call))?,
            }
            builder.usage = self.usage;
            Ok(Finish::Stop)
        })
    }
}
