//! The workspace tools' names, descriptions and parameters.

use std::{io, sync::Arc, time::Duration};

use serde::de::DeserializeOwned;

use super::{
    adapter::{Parameter, build_parameter_schema, run_in_workspace},
    command, edit, files,
    options::Options,
    read,
    root::WorkspaceRoot,
    search,
};
use crate::{Error, Tool, ToolCall, ToolOutput, tool::plan::create_update_plan_tool};

/// Limits a file tool's call if the file system is unresponsive.
const FILE_TOOL_TIMEOUT: Duration = Duration::from_secs(120);

/// Creates all workspace tools.
///
/// # Errors
/// [`Code::InvalidConfig`](crate::Code::InvalidConfig) if `options.workspace` cannot be opened, is the file system
/// root, or is or contains the home directory.
pub fn tools(options: Options) -> Result<Vec<Arc<Tool>>, Error> {
    let options = Arc::new(options);
    if let Some(workspace) = &options.workspace {
        WorkspaceRoot::open(&options, workspace, Arc::default()).map_err(|error| Error::config(error.to_string()))?;
    }
    let path_parameter = ("path", "string", "Relative to the workspace.");
    let search_path_parameter = ("path?", "string", "A folder or file to search. By default the whole workspace.");
    let mark_read_only = |tool| Tool { read_only: true, idempotent: true, ..tool };
    let mark_idempotent = |tool| Tool { idempotent: true, ..tool };
    let tools = [
        mark_read_only(create_file_tool(
            &options,
            "read_file",
            "Reads a text file or an image.",
            read::read_file,
            &[
                path_parameter,
                ("offset?", "integer", "The first line to read, from 1."),
                ("limit?", "integer", "How many lines to read. By default 2000."),
            ],
        )),
        mark_idempotent(create_file_tool(
            &options,
            "write_file",
            "Creates or replaces a file, and any folders it needs.",
            files::write_file,
            &[path_parameter, ("content", "string", "The whole content.")],
        )),
        create_file_tool(
            &options,
            "edit_file",
            "Replaces one piece of a text file, and returns the diff.",
            edit::edit_file,
            &[
                path_parameter,
                ("oldText", "string", "The exact text to replace. It must occur just once."),
                ("newText", "string", "What to put in its place."),
            ],
        ),
        create_file_tool(&options, "delete_file", "Deletes a file or a link.", files::delete_file, &[path_parameter]),
        mark_idempotent(create_file_tool(
            &options,
            "create_folder",
            "Creates a folder, and any above it.",
            files::create_directory,
            &[path_parameter],
        )),
        create_file_tool(
            &options,
            "delete_folder",
            "Deletes a folder and all in it.",
            files::delete_directory,
            &[path_parameter],
        ),
        mark_read_only(create_file_tool(
            &options,
            "list_directory",
            "Lists a folder. Folders end in a slash.",
            files::list_directory,
            &[("path?", "string", "Relative to the workspace. By default the workspace itself.")],
        )),
        mark_read_only(create_file_tool(
            &options,
            "search_files",
            "Finds files by name, leaving out what .gitignore does.",
            search::search_files,
            &[("pattern", "string", "A glob such as src/**/*.ts, or part of a path."), search_path_parameter],
        )),
        mark_read_only(create_file_tool(
            &options,
            "find_in_files",
            "Finds lines in files, leaving out what .gitignore does.",
            search::find_in_files,
            &[
                ("query", "string", "The text to find."),
                search_path_parameter,
                ("glob?", "string", "Only files that match this, such as *.rs."),
                ("regex?", "boolean", "Whether the query is a regular expression."),
                ("ignoreCase?", "boolean", "Whether letter case is ignored."),
            ],
        )),
        command::create_tool(&options),
        create_update_plan_tool(),
    ];
    Ok(tools.map(Arc::new).into())
}

fn create_file_tool<Args: DeserializeOwned + Send + 'static>(
    options: &Arc<Options>,
    name: &str,
    description: &str,
    operation: fn(&WorkspaceRoot, Args) -> io::Result<ToolOutput>,
    parameter_definitions: &[Parameter],
) -> Tool {
    let options = options.clone();
    let execute = move |call: ToolCall| {
        let options = options.clone();
        async move {
            let args = call.parse_args()?;
            let error_prefix = call.args["path"].as_str().map(|path| format!("{path}: ")).unwrap_or_default();
            let result = run_in_workspace(&options, &call, move |workspace| operation(workspace, args)).await;
            Ok(result.unwrap_or_else(|error| ToolOutput::failure(format!("{error_prefix}{error}"))))
        }
    };
    Tool {
        timeout: Some(FILE_TOOL_TIMEOUT),
        is_ordered: true,
        ..Tool::new(name, description, build_parameter_schema(parameter_definitions), execute)
    }
}
