//! Builds a workspace tool's parameter schema, and runs its blocking operation on the workspace.

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use serde_json::{Value, json};

use super::{options::Options, root::WorkspaceRoot};
use crate::{Schema, ToolCall};

/// A parameter's name (with the suffix `?` if it is optional), JSON type and description.
pub(super) type Parameter = (&'static str, &'static str, &'static str);

pub(super) fn build_parameter_schema(definitions: &[Parameter]) -> Schema {
    let build_property = |(name, json_type, description): &Parameter| {
        let mut property = json!({ "type": json_type, "description": description });
        if *json_type == "integer" {
            property["minimum"] = 0.into();
        }
        (name.trim_end_matches('?'), property)
    };
    let required: Vec<_> = definitions.iter().map(|(name, ..)| *name).filter(|name| !name.ends_with('?')).collect();
    Schema::new_closed(
        json!({ "type": "object", "properties": definitions.iter().map(build_property).collect::<Value>(), "required": required }),
    )
}

/// Runs `operation` on a blocking thread, in the workspace of `call`. Dropping the future sets the cancellation flag.
pub(super) async fn run_in_workspace<T: Send + 'static>(
    options: &Arc<Options>,
    call: &ToolCall,
    operation: impl FnOnce(&WorkspaceRoot) -> io::Result<T> + Send + 'static,
) -> io::Result<T> {
    struct CancelOnDrop(Arc<AtomicBool>);
    impl Drop for CancelOnDrop {
        fn drop(&mut self) {
            self.0.store(true, Ordering::Relaxed);
        }
    }
    let cancel_guard = CancelOnDrop(Arc::default());
    let options = options.clone();
    let run_workspace = call.run.workspace.clone();
    let cancelled = cancel_guard.0.clone();
    let versions = call.versions.clone();
    tokio::task::spawn_blocking(move || {
        let mut workspace =
            WorkspaceRoot::open(&options, options.workspace.as_deref().unwrap_or(&run_workspace), cancelled)?;
        workspace.versions = versions;
        operation(&workspace)
    })
    .await?
}
