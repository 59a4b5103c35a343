//! The `playbook_list` and `playbook_execute` tools. Both only return text to the model, and execute no code.

use serde::Serialize;
use serde_json::{Value, json};

use crate::{Error, Hook, RunContext, Schema, Tool, ToolCall, ToolOutput};

/// A source of playbooks. The JSON that its hooks return is sent to the model.
#[derive(Debug, Clone)]
pub struct Playbooks {
    /// Receives the search terms, which may be empty.
    pub search: Hook<PlaybookQuery, Value>,
    /// Receives a playbook id, and returns `null` if it does not exist.
    pub get: Hook<PlaybookQuery, Value>,
}

/// The input of a [`Playbooks`] hook.
#[derive(Debug, Serialize)]
pub struct PlaybookQuery {
    /// The calling run. Its `identity` contains the tenant.
    pub run: RunContext,
    /// The search terms, or the playbook id.
    pub text: String,
}

pub(crate) fn create_playbook_tools(source: Option<&Playbooks>) -> [Tool; 2] {
    let string_schema = |description: &str| json!({ "type": "string", "description": description });
    let query_schema = string_schema("Words to look for. Leave it out to list all.");
    let id_schema = string_schema("An id from playbook_list.");
    let list_parameters = json!({ "type": "object", "properties": { "query": query_schema } });
    let execute_parameters = json!({ "type": "object", "properties": { "id": id_schema }, "required": ["id"] });
    [
        create_playbook_tool(
            "playbook_list",
            "Finds playbooks, which are procedures to follow.",
            list_parameters,
            "query",
            source.map(|source| &source.search),
        ),
        create_playbook_tool(
            "playbook_execute",
            "Gives a playbook's steps, for you to carry out.",
            execute_parameters,
            "id",
            source.map(|source| &source.get),
        ),
    ]
}

fn create_playbook_tool(
    name: &str,
    description: &str,
    parameters: Value,
    argument_name: &'static str,
    hook: Option<&Hook<PlaybookQuery, Value>>,
) -> Tool {
    let hook = hook.cloned();
    let execute = move |call| query_playbooks(hook.clone(), argument_name, call);
    Tool {
        read_only: true,
        internal: true,
        ..Tool::from_hook(name, description, Schema::new_closed(parameters), Hook::new(execute))
    }
}

async fn query_playbooks(
    hook: Option<Hook<PlaybookQuery, Value>>,
    argument_name: &str,
    call: ToolCall,
) -> Result<ToolOutput, Error> {
    let Some(hook) = hook else {
        return Ok(ToolOutput::text(
            json!({ "configured": false, "message": "Playbooks are not configured. Go on without one." }).to_string(),
        ));
    };
    let text = call.args[argument_name].as_str().unwrap_or_default().to_owned();
    Ok(match hook.call(PlaybookQuery { run: call.run, text: text.clone() }).await? {
        Value::Null if argument_name == "id" => {
            ToolOutput::failure(format!("There is no playbook `{text}`. Use an id from playbook_list."))
        }
        Value::String(text) => ToolOutput::text(text),
        other => ToolOutput::text(other.to_string()),
    })
}
