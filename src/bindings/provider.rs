//! Adapts a JavaScript provider object to `Model`. Parts are requested one at a time, which applies backpressure.

use std::{borrow::Cow, time::Duration};

use coderun_core::{
    BoxFuture, Call, Code, DEFAULT_MAX_RETRIES, Error, Finish, History, Model, Pricing, RateLimiter, ReplyBuilder,
    Request, Usage,
    json::SurrogateDecoder,
    providers::{ModelSettings, classify_failure},
};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::bridge::{
    callback::{FunctionId, Invocation},
    callback_result::CallbackResult,
};

pub struct JsModel {
    pub function_id: FunctionId,
    pub settings: ModelSettings,
    pub rate_limiter: RateLimiter,
    /// The resolved options in the user's original format, which is the format that the provider receives.
    pub options: serde_json::Map<String, Value>,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum StreamPart {
    Text { text: String },
    Thinking { text: String },
    ToolCall { id: Option<String>, name: String, arguments: Option<Value> },
    Finish { reason: Option<FinishReason>, usage: Option<Usage> },
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum FinishReason {
    Stop,
    ToolCalls,
    Length,
    #[serde(alias = "content_filter", alias = "content-filter")]
    Refused,
}

impl JsModel {
    async fn stream_reply(&self, request: Request<'_>, reply_builder: &mut ReplyBuilder) -> Result<Finish, Error> {
        let input = json!({
            "model": self.settings.model,
            "instructions": request.system,
            "messages": History::from_messages(request.messages),
            "tools": request.tools.iter().map(|tool| tool.to_declaration_json()).collect::<Vec<_>>(),
            "outputSchema": request.output_schema,
            "maxTokens": request.max_tokens,
            "responseFormat": self.settings.get_response_format(&request),
            "toolChoice": self.settings.get_tool_choice(&request).and(self.options.get("toolChoice")),
            "temperature": self.options.get("temperature"),
            "reasoning": self.options.get("reasoning"),
            "extraBody": self.options.get("extraBody"),
        });
        let mut invocation = Invocation::start_in_run(request.run, self.function_id, &input)?;
        invocation.is_streaming = true;
        let mut surrogates = SurrogateDecoder::new_streaming();
        loop {
            let result = tokio::time::timeout(self.settings.get_idle_timeout(), invocation.receive_result()).await;
            let mut result = result.map_err(|_| self.settings.make_idle_timeout_error())??;
            if let CallbackResult::Json(json) = &mut result
                && let Cow::Owned(repaired_json) = surrogates.replace_lone_surrogates(json)
            {
                *json = repaired_json;
            }
            match result.parse_value().map_err(classify_provider_error)? {
                Some(StreamPart::Text { text }) => {
                    if !text.is_empty() && surrogates.discard_unpaired_surrogate() {
                        reply_builder.append_text("\u{FFFD}")?;
                    }
                    reply_builder.append_text(&text)?;
                }
                Some(StreamPart::Thinking { text }) => reply_builder.append_thinking(&text)?,
                Some(StreamPart::ToolCall { id, name, arguments }) => {
                    let arguments = arguments.unwrap_or_default();
                    let text = arguments.as_str().map_or_else(|| arguments.to_string(), str::to_owned);
                    reply_builder.add_call(Call::new(id.unwrap_or_default(), name, text))?;
                }
                Some(StreamPart::Finish { reason, usage }) => {
                    reply_builder.usage = usage.map(Usage::reconcile_totals);
                    return match reason {
                        None | Some(FinishReason::Stop | FinishReason::ToolCalls) => Ok(Finish::Stop),
                        Some(FinishReason::Length) => Ok(Finish::Length),
                        Some(FinishReason::Refused) => Err(Error::new(Code::Refused, "The model refused.")),
                    };
                }
                None => {
                    return Err(Error::new(
                        Code::IncompleteReply,
                        "The provider's stream ended without a `finish` part.",
                    ));
                }
            }
            if let Some(backlog) = reply_builder.get_backpressure() {
                backlog.await;
            }
        }
    }
}

/// Classifies a provider's exception by its `status` and message, with the same rules as for HTTP providers.
fn classify_provider_error(error: Error) -> Error {
    let Some(details) = &error.details else {
        return Error {
            retryable: false,
            ..Error::new(Code::MalformedReply, format!("The provider yielded an invalid part: {error}."))
        };
    };
    let classified_error = classify_failure(error.status, details["code"].as_str().unwrap_or_default(), &error.message);
    let retryable =
        details["retryable"].as_bool().unwrap_or(classified_error.retryable) && classified_error.code != Code::Refused;
    Error {
        retryable,
        retry_after_ms: error.retry_after_ms,
        details: Some(json!({ "thrown": details["thrown"] }).into()),
        ..classified_error
    }
}

impl Model for JsModel {
    fn name(&self) -> &str {
        &self.settings.model
    }

    fn generate_reply<'a>(
        &'a self,
        request: Request<'a>,
        reply_builder: &'a mut ReplyBuilder,
    ) -> BoxFuture<'a, Result<Finish, Error>> {
        Box::pin(self.stream_reply(request, reply_builder))
    }

    fn max_retries(&self) -> u32 {
        self.settings.max_retries.unwrap_or(DEFAULT_MAX_RETRIES)
    }

    fn rate_limiter(&self) -> Option<&RateLimiter> {
        Some(&self.rate_limiter)
    }

    fn first_token_timeout(&self) -> Option<Duration> {
        self.settings.get_first_token_timeout()
    }

    fn has_side_effects(&self) -> bool {
        self.settings.has_side_effects()
    }

    fn max_tokens(&self) -> Option<u64> {
        self.settings.max_tokens
    }

    fn pricing(&self) -> Option<Pricing> {
        self.settings.pricing
    }
}
