//! The `update_plan` tool, used by both the workspace tools and the runtime.

use serde::Deserialize;
use serde_json::json;

use crate::{PlanStep, Schema, Tool, ToolOutput};

pub(crate) fn create_update_plan_tool() -> Tool {
    #[derive(Deserialize)]
    struct Plan {
        steps: Vec<PlanStep>,
    }
    let status = json!({ "type": "string", "enum": ["pending", "in_progress", "completed"] });
    let step = json!({ "type": "object", "properties": { "step": { "type": "string" }, "status": status }, "required": ["step", "status"] });
    let parameters = json!({ "type": "object", "properties": { "steps": { "type": "array", "items": step } }, "required": ["steps"] });
    let tool = Tool::new(
        "update_plan",
        "Shows the user your whole plan, and how far you are.",
        Schema::new_closed(parameters),
        async |call| {
            call.emit_plan(call.parse_args::<Plan>()?.steps);
            Ok(ToolOutput::text("The plan is updated."))
        },
    );
    Tool { read_only: true, idempotent: true, internal: true, ..tool }
}
