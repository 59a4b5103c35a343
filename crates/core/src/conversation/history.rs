//! The public history format: Chat Completions messages, with `provider_data` as the only extra field.

use std::sync::Arc;

use serde::{Deserialize, Serialize, Serializer, ser::SerializeMap};
use serde_json::{Value, json};

use crate::{Block, Call, Message, Part, Reply, util::hashing::compute_sha256};

/// The version of `provider_data`.
pub(super) const VERSION: u32 = 1;

/// A conversation. It serialises to, and deserialises from, a list of Chat Completions messages.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct History {
    pub(crate) messages: Vec<Arc<Message>>,
    /// The cached compaction summary, so that the next run does not generate it again.
    pub(crate) summary: Option<Summary>,
}

/// A summary that replaces the messages before `end_index` in model requests.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Summary {
    pub text: Arc<str>,
    #[serde(rename = "upto")]
    pub end_index: usize,
}

/// A summary with a hash of the summarised messages. It is discarded if any of them is edited.
#[derive(Serialize, Deserialize)]
pub(super) struct HashedSummary {
    #[serde(flatten)]
    pub(super) summary: Summary,
    #[serde(rename = "covers")]
    pub(super) messages_hash: String,
}

impl Summary {
    /// Hashes `messages[..end_index]`. Returns `None` if `end_index` is out of range or not a turn boundary.
    pub(super) fn hash_messages(&self, messages: &[Arc<Message>]) -> Option<String> {
        let (summarised, rest) = messages.split_at_checked(self.end_index)?;
        let is_turn_boundary = !rest.first().is_some_and(|next| matches!(**next, Message::Tool(_)));
        let serialized: Vec<_> = summarised.iter().map(|message| SerializedMessage(message, None)).collect();
        is_turn_boundary.then(|| compute_sha256(&serde_json::to_vec(&serialized).unwrap_or_default()))
    }
}

impl History {
    /// Wraps `messages` from a run without validation. Deserialise other histories, which validates them.
    pub fn from_messages(messages: &[Arc<Message>]) -> Self {
        Self { messages: messages.to_vec(), summary: None }
    }

    /// Returns the messages, oldest first.
    pub fn messages(&self) -> &[Arc<Message>] {
        &self.messages
    }
}

impl Serialize for History {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let hashed = self
            .summary
            .clone()
            .and_then(|summary| Some(HashedSummary { messages_hash: summary.hash_messages(&self.messages)?, summary }));
        let get_summary_ending_at =
            |index: usize| hashed.as_ref().filter(|hashed| hashed.summary.end_index == index + 1);
        serializer.collect_seq(
            self.messages
                .iter()
                .enumerate()
                .map(|(index, message)| SerializedMessage(message, get_summary_ending_at(index))),
        )
    }
}

struct SerializedMessage<'a>(&'a Message, Option<&'a HashedSummary>);

#[derive(Serialize)]
struct SerializedCall<'a> {
    id: &'a str,
    r#type: &'static str,
    function: SerializedFunction<'a>,
}

#[derive(Serialize)]
struct SerializedFunction<'a> {
    name: &'a str,
    arguments: &'a str,
}

impl Serialize for SerializedMessage<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        let mut data = Value::Null;
        match self.0 {
            Message::System(text) => {
                map.serialize_entry("role", "system")?;
                map.serialize_entry("content", text)?;
            }
            Message::User(parts) => {
                map.serialize_entry("role", "user")?;
                map.serialize_entry("content", &ChatContent(parts))?;
            }
            Message::Assistant(reply) => data = serialize_reply(reply, &mut map)?,
            Message::Tool(result) => {
                map.serialize_entry("role", "tool")?;
                map.serialize_entry("tool_call_id", &result.call_id)?;
                if result.images.is_empty() {
                    map.serialize_entry("content", &result.text)?;
                } else {
                    let images = result.images.iter().cloned().map(Part::Image);
                    let parts: Vec<_> = [Part::Text(result.text.to_string())].into_iter().chain(images).collect();
                    map.serialize_entry("content", &ChatContent(&parts))?;
                }
                if result.is_error {
                    data = json!({ "version": VERSION, "is_error": true });
                }
                if let Some(observation) = &result.observation {
                    data["version"] = VERSION.into();
                    data["observation"] = json!(observation);
                }
            }
        }
        if let Some(summary) = self.1 {
            data["version"] = VERSION.into();
            data["summary"] = json!(summary);
        }
        if !data.is_null() {
            map.serialize_entry("provider_data", &data)?;
        }
        map.end()
    }
}

/// Writes the fields of `reply` to `map`. Returns its `provider_data`, or `null` if it needs none.
fn serialize_reply<M: SerializeMap>(reply: &Reply, map: &mut M) -> Result<Value, M::Error> {
    map.serialize_entry("role", "assistant")?;
    map.serialize_entry("content", &reply.to_text())?;
    let calls: Vec<_> = reply
        .iter_calls()
        .map(|Call { id, name, arguments, .. }| SerializedCall {
            id,
            r#type: "function",
            function: SerializedFunction { name, arguments },
        })
        .collect();
    if !calls.is_empty() {
        map.serialize_entry("tool_calls", &calls)?;
    }
    let is_plain = reply.blocks.iter().enumerate().all(|(index, block)| {
        block.data().is_null() && matches!((index, block), (0, Block::Text { .. }) | (_, Block::Call(_)))
    });
    Ok(if is_plain {
        Value::Null
    } else {
        json!({ "version": VERSION, "origin": reply.origin, "blocks": reply.blocks })
    })
}

/// Serialises a single text part as a string, and any other content as an array of parts.
pub(crate) struct ChatContent<'a>(pub &'a [Part]);

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum ChatPart<'a> {
    Text { text: &'a str },
    ImageUrl { image_url: ChatImageUrl<'a> },
}

#[derive(Serialize)]
struct ChatImageUrl<'a> {
    url: &'a str,
}

impl Serialize for ChatContent<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if let [Part::Text(text)] = self.0 {
            return serializer.serialize_str(text);
        }
        serializer.collect_seq(self.0.iter().map(|part| match part {
            Part::Text(text) => ChatPart::Text { text },
            Part::Image(image) => ChatPart::ImageUrl { image_url: ChatImageUrl { url: image.url() } },
        }))
    }
}
