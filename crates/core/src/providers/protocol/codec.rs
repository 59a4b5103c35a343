//! The traits that each protocol implements to encode requests and parse responses, and their shared functions.

use std::{borrow::Cow, sync::Arc};

use reqwest::Url;
use serde_json::{Map, Value};

use crate::{
    Error, Finish, Message, Origin, Reply, ReplyBuilder, ToolDeclaration, ToolResult,
    providers::{
        history_normalizer::RoleOrder,
        settings::{ModelSettings, Reasoning, ToolChoice},
        vendor::Vendor,
    },
    util::ids::derive_short_id,
};

pub(crate) trait ProtocolCodec: Sync {
    /// Appends the endpoint's path and query to the base `url`.
    fn append_endpoint(&self, url: &mut Url, model: &str, stream: bool);

    /// Returns the name of the API key header, and the prefix of its value.
    fn get_key_header(&self, _vendor: Vendor) -> (&'static str, &'static str) {
        ("authorization", "Bearer ")
    }

    fn get_static_headers(&self) -> &'static [(&'static str, &'static str)] {
        &[]
    }

    /// Returns the name of the request field that contains the messages.
    fn get_messages_field(&self) -> &'static str;

    /// Returns the item that precedes the messages in that field, such as a system message.
    fn encode_leading_item(&self, _plan: &RequestPlan<'_>) -> Option<Value> {
        None
    }

    fn get_role_order(&self, _vendor: Vendor, _model: &str) -> RoleOrder {
        RoleOrder::Any
    }

    fn encode_group(&self, group: &MessageGroup<'_>, plan: &RequestPlan<'_>) -> Vec<Value>;

    /// Returns true if the last message group is encoded differently from the others, so its bytes cannot be reused.
    fn marks_last_group(&self, _plan: &RequestPlan<'_>) -> bool {
        false
    }

    /// Returns true if the model's signatures are valid only while the preceding request content is unchanged.
    fn binds_signatures_to_prefix(&self, _model: &str) -> bool {
        false
    }

    fn encode_tools(&self, tools: &[Arc<dyn ToolDeclaration>]) -> Vec<Value>;

    fn get_schema_support(&self, vendor: Vendor, model: &str, schema: &Value) -> SchemaSupport;

    /// Returns all request fields except the messages and the tools.
    fn encode_options(&self, plan: &RequestPlan<'_>) -> Value;

    fn create_parser(&self) -> Box<dyn Parser>;
}

pub(crate) trait Parser: Send {
    /// Parses the `data` of one event. Returns `true` after the protocol's terminal event.
    fn parse_event(&mut self, data: &str, builder: &mut ReplyBuilder) -> Result<bool, Error>;

    /// Parses a non-streamed response, which is one JSON document.
    fn parse_document(&mut self, json: &str, builder: &mut ReplyBuilder) -> Result<(), Error>;

    /// Returns the refusal or safety block parsed so far. It overrides any later error, which could allow a retry.
    fn get_refusal(&self) -> Option<Error>;

    /// Validates the response at the end of the body, and returns its finish reason.
    fn finish_response(&mut self, builder: &mut ReplyBuilder) -> Result<Finish, Error>;
}

/// Whether a provider can enforce an output schema.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum SchemaSupport {
    None,
    /// Enforcing a schema prevents the model from calling tools.
    WithoutTools,
    WithTools,
}

/// The protocol-independent parameters of one request.
pub(crate) struct RequestPlan<'a> {
    pub settings: &'a ModelSettings,
    pub vendor: Vendor,
    pub origin: &'a Origin,
    pub system: &'a str,
    pub messages: &'a [Arc<Message>],
    pub has_tools: bool,
    pub has_hosted_tools: bool,
    pub has_function_tools: bool,
    pub tool_choice: Option<&'a ToolChoice>,
    pub reasoning: Option<&'a Reasoning>,
    /// The output schema for the provider to enforce.
    pub schema: Option<&'a Value>,
    /// The `responseFormat` option, in the Chat Completions format.
    pub response_format: Option<&'a Value>,
    pub max_tokens: Option<u64>,
    pub stream: bool,
}

impl RequestPlan<'_> {
    /// Returns true if this model generated `reply`. Only then may it receive the reply's reasoning and signatures.
    pub fn is_origin_of(&self, reply: &Reply) -> bool {
        let Origin { protocol, host, model, .. } = self.origin;
        reply
            .origin
            .as_ref()
            .is_some_and(|origin| (&origin.protocol, &origin.host, &origin.model) == (protocol, host, model))
    }

    /// Joins the system prompt and the history's system messages, for protocols that have no system role.
    pub fn join_system_messages(&self) -> String {
        let system_messages = self
            .messages
            .iter()
            .filter_map(|message| if let Message::System(text) = &**message { Some(&**text) } else { None });
        [self.system]
            .into_iter()
            .chain(system_messages)
            .filter(|text| !text.trim().is_empty())
            .collect::<Vec<_>>()
            .join("\n\n")
    }

    /// Returns the JSON Schema in the `responseFormat` option.
    pub fn get_response_format_schema(&self) -> Option<&Value> {
        self.response_format?.get("json_schema")?.get("schema")
    }
}

/// One message, or all the tool results of one turn.
pub(crate) struct MessageGroup<'a> {
    pub messages: &'a [Arc<Message>],
    pub previous: Option<&'a Message>,
    pub is_last: bool,
    /// The hash of the preceding request content, if the model binds its signatures to that prefix.
    pub prefix_hash: Option<String>,
}

impl MessageGroup<'_> {
    pub fn iter_tool_results(&self) -> impl Iterator<Item = &ToolResult> {
        self.messages
            .iter()
            .filter_map(|message| if let Message::Tool(result) = &**message { Some(result) } else { None })
    }

    pub fn get_first_message(&self) -> Option<&Message> {
        self.messages.first().map(|message| &**message)
    }
}

pub(crate) fn extend_path(url: &mut Url, segments: &[&str]) {
    if let Ok(mut path) = url.path_segments_mut() {
        path.pop_if_empty().extend(segments);
    }
}

/// Sets `object[field]` if `value` is `Some`.
pub(crate) fn set_optional_field(object: &mut Value, field: &str, value: Option<impl Into<Value>>) {
    if let Some(value) = value {
        object[field] = value.into();
    }
}

/// Merges `source` into `target` recursively. A `null` in `source` removes the field.
pub(crate) fn merge_json(target: &mut Value, source: &Map<String, Value>) {
    if !target.is_object() {
        *target = Map::new().into();
    }
    let Some(fields) = target.as_object_mut() else { return };
    for (name, value) in source {
        match (fields.get_mut(name), value) {
            (_, Value::Null) => drop(fields.shift_remove(name)),
            (Some(existing), Value::Object(nested)) => merge_json(existing, nested),
            _ => drop(fields.insert(name.clone(), value.clone())),
        }
    }
}

/// Returns `id` if `is_valid` is true. Otherwise returns a deterministic hash of `id`, so a call and its result still
/// match.
pub(crate) fn sanitize_call_id(id: &str, is_valid: bool) -> Cow<'_, str> {
    if is_valid { id.into() } else { derive_short_id(id).into() }
}

/// Parses the first version number after `family` in `model`: `claude-opus-4-7` and `claude-4.7` both give (4, 7).
pub(crate) fn parse_model_version(model: &str, family: &str) -> Option<(u8, u8)> {
    // A number with more than two digits is a date.
    let parse_number = |token: &str| token.parse().ok().filter(|_| token.len() <= 2);
    let lowercase = model.to_ascii_lowercase();
    let mut tokens = lowercase
        .split_once(family)?
        .1
        .split(|c: char| !c.is_ascii_alphanumeric())
        .skip_while(|token| parse_number(token).is_none());
    Some((parse_number(tokens.next()?)?, tokens.next().and_then(parse_number).unwrap_or(0)))
}
