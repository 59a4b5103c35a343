//! Checks that a response without tool calls is complete, matches the output schema and passes the output guardrails.

use std::sync::Arc;

use serde_json::Value;

use crate::{
    Code, Error, Event, Schema, Stage, TextCheck, Validation,
    journal::entry::Entry,
    run::{driver::Driver, tool_snapshot::ToolSnapshot, turn::call_repair::find_textual_call},
    util::{
        json,
        text::{CODE_FENCE, skip_opening_fence},
    },
};

impl Driver<'_> {
    pub(crate) async fn check_output(&self, tool_snapshot: &mut Option<ToolSnapshot>) -> Result<(), Error> {
        let Some(output) = self.state.lock().output.clone() else { return Ok(()) };
        if output.is_truncated {
            return Err(Error::new(Code::Truncated, "The answer was cut off by the output limit. Raise `maxTokens`."));
        }
        let mut structured = None;
        if let Some(schema) = self.get_output_schema() {
            match self.validate_output(schema, &output.text).await {
                Ok(value) => structured = Some(value),
                Err(issues) => {
                    let message = format!("The answer does not match the output schema: {issues}");
                    return self.reject_output(
                        Code::SchemaValidationFailed,
                        message,
                        "Answer again with only JSON that does.",
                    );
                }
            }
        }
        if structured.is_none()
            && let Some(name) = find_textual_call(&output.text)
            && ToolSnapshot::get_or_create(tool_snapshot, self).await?.find_tool(&name).is_some()
        {
            let message = format!("The response is a call to `{name}` written as text, which was not executed.");
            return self.reject_output(Code::MalformedReply, message, "Make a real tool call, or answer in words.");
        }
        for guardrails in self
            .iter_handoff_chain()
            .map(|agent| &agent.config().checks.output_guardrails)
            .filter(|guardrails| !guardrails.is_empty())
        {
            // Guardrails must check the decoded text that the caller receives, so JSON escapes are normalized first.
            let unescaped = structured
                .as_ref()
                .filter(|_| output.text.contains("\\u") || output.text.contains("\\/"))
                .and_then(|_| parse_json_output(&output.text).ok());
            let text = unescaped.map_or_else(|| output.text.clone(), |value| value.to_string().into());
            let input = TextCheck { run: self.build_context(), text };
            if let Some(reason) = self.apply_guardrails(guardrails, &input, Stage::Output, None).await {
                return self.reject_output(Code::GuardrailBlocked, reason, "That answer was rejected. Answer again.");
            }
        }
        self.append_entry(Entry::OutputAccepted { structured });
        if self.buffers_output()
            && !self.iter_self_and_ancestors().skip(1).any(Driver::buffers_output)
            && !output.text.is_empty()
        {
            self.events.emit(Event::Stream { chunk: output.text.to_string() });
        }
        Ok(())
    }

    async fn validate_output(&self, schema: &Schema, text: &str) -> Result<Arc<Value>, String> {
        let value = parse_json_output(text).map_err(|error| format!("it is not valid JSON ({error})"))?;
        let json = if json::parse::<serde::de::IgnoredAny>(text).is_ok() {
            text
        } else {
            extract_code_block(text).unwrap_or(text)
        };
        self.run.get_integer_range().describe_inexact_number(json).map_or(Ok(()), Err)?;
        let key = if self.parent.is_none() { "output" } else { "subagent output" }.into();
        schema.validate_value(Validation { run: self.build_context(), key, value: Arc::new(value) }).await
    }

    fn reject_output(&self, code: Code, message: String, retry_instruction: &str) -> Result<(), Error> {
        let error = Error::new(code, message);
        let rejection_count = self.state.lock().rejection_count;
        if rejection_count >= self.initial_agent.config().max_output_retries {
            return Err(error);
        }
        self.append_entry(Entry::OutputRejected {
            feedback: format!("{error}\n{retry_instruction}"),
            by_schema: code == Code::SchemaValidationFailed,
        });
        self.events.emit(Event::new_retry(rejection_count + 1, 0, &error));
        Ok(())
    }
}

fn parse_json_output(text: &str) -> serde_json::Result<Value> {
    json::parse(text).or_else(|error| extract_code_block(text).map_or(Err(error), json::parse))
}

/// Returns the content of a Markdown code block, in which models often wrap JSON.
fn extract_code_block(text: &str) -> Option<&str> {
    Some(skip_opening_fence(text)?.rsplit_once(CODE_FENCE)?.0)
}
