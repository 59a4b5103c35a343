//! Emits the deltas of a streaming response as events.

use jiter::{JsonValue, PartialMode};
use serde_json::Value;

use crate::{
    BoxFuture, Event, IntegerRange,
    event::listener::Emitter,
    model::reply_builder::DeltaSink,
    run::driver::Driver,
    util::text::{CODE_FENCE, skip_opening_fence},
};

/// Below this size, partial structured output is emitted at smaller intervals.
const SMALL_OUTPUT_BYTES: usize = 8 << 10;

pub(super) struct DeltaEmitter {
    events: Emitter,
    /// Whether text is withheld until it passes the output guardrails of this agent or an ancestor.
    buffers_output: bool,
    partial_output: Option<PartialOutput>,
    integer_range: IntegerRange,
}

impl DeltaEmitter {
    pub fn create_sink(driver: &Driver<'_>, has_schema: bool) -> Option<Box<dyn DeltaSink>> {
        if !driver.events.forwards_text() {
            return None;
        }
        let buffers_output = driver.iter_self_and_ancestors().any(Driver::buffers_output);
        let partial_output = has_schema.then(PartialOutput::default);
        Some(Box::new(Self {
            events: driver.events.clone(),
            buffers_output,
            partial_output,
            integer_range: driver.run.get_integer_range(),
        }))
    }

    fn emit_partial_output(&mut self) {
        if let Some(output) =
            self.partial_output.as_mut().and_then(|partial| partial.parse_snapshot(self.integer_range))
        {
            self.events.emit(Event::PartialOutput { output });
        }
    }
}

impl DeltaSink for DeltaEmitter {
    fn emit_text(&mut self, delta: &str) -> bool {
        if self.buffers_output {
            return false;
        }
        self.events.emit(Event::Stream { chunk: delta.into() });
        if self.partial_output.as_mut().is_some_and(|partial| partial.append_delta(delta)) {
            self.emit_partial_output();
        }
        true
    }

    fn emit_thinking(&mut self, delta: &str) -> bool {
        if self.buffers_output {
            return false;
        }
        self.events.emit(Event::Thinking { chunk: delta.into() });
        true
    }

    fn end_stream(&mut self) {
        self.emit_partial_output();
    }

    fn get_backpressure(&self) -> Option<BoxFuture<'static, ()>> {
        self.events.get_backpressure()
    }
}

/// The output received so far. Each snapshot is a fixed fraction larger than the previous one, so total parse time is
/// linear.
#[derive(Default)]
struct PartialOutput {
    text: String,
    parsed_len: usize,
    last_snapshot: Value,
}

impl PartialOutput {
    /// Appends `delta`, and returns true if a new snapshot is due.
    fn append_delta(&mut self, delta: &str) -> bool {
        self.text.push_str(delta);
        let interval_bytes = self.parsed_len / if self.parsed_len < SMALL_OUTPUT_BYTES { 16 } else { 4 };
        self.text.len() > self.parsed_len + interval_bytes
    }

    fn parse_snapshot(&mut self, integer_range: IntegerRange) -> Option<Value> {
        self.parsed_len = self.text.len();
        let text = self.text.trim_start();
        let json = if text.starts_with(CODE_FENCE) { skip_opening_fence(text)?.trim_start() } else { text };
        if !json.starts_with(['{', '[']) {
            return None;
        }
        let json = integer_range.quote_inexact_numbers(json);
        let value = convert_json_value(
            &JsonValue::parse_with_config(json.as_bytes(), false, PartialMode::TrailingStrings).ok()?,
        );
        (value != self.last_snapshot).then(|| {
            self.last_snapshot = value.clone();
            value
        })
    }
}

fn convert_json_value(value: &JsonValue<'_>) -> Value {
    match value {
        JsonValue::Null => Value::Null,
        JsonValue::Bool(boolean) => (*boolean).into(),
        JsonValue::Int(number) => (*number).into(),
        JsonValue::BigInt(number) => number.to_string().parse().unwrap_or_default(),
        JsonValue::Float(number) => (*number).into(),
        JsonValue::Str(text) => text.as_ref().into(),
        JsonValue::Array(items) => items.iter().map(convert_json_value).collect(),
        JsonValue::Object(fields) => {
            fields.iter().map(|(key, value)| (key.to_string(), convert_json_value(value))).collect()
        }
    }
}
