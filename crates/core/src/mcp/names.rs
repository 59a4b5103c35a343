//! Assigns unique names to MCP tools. The candidates, in order: the original name, that name with unsupported
//! characters replaced, `<server>_<tool>`, and `<server>_<tool>_<hash>`.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use crate::{
    Tool, Tools,
    util::{ids::derive_short_id, text::to_portable_name},
};

/// Returns all candidate names for `tool`. `needs_approval` matches any of them, whichever one is assigned.
pub(super) fn build_aliases(server: &str, tool: &str) -> Vec<String> {
    let prefixed = format!("{server}_{tool}");
    let hashed = format!("{prefixed}_{}", derive_short_id(&format!("{server}/{tool}")));
    vec![
        tool.into(),
        to_portable_name(tool).into(),
        to_portable_name(&prefixed).into(),
        to_portable_name(&hashed).into(),
    ]
}

/// Caches the last name assignment, so that an unchanged tool list keeps its `Arc` and is not serialized again.
#[derive(Default)]
pub(super) struct NameCache {
    tool_lists: Vec<Tools>,
    reserved_names: Vec<Arc<str>>,
    named_tools: Tools,
    /// The assigned name for each alias list. A tool keeps its name while it exists, so a server cannot take the name
    /// of another server's tool by changing its tool list.
    names_by_aliases: HashMap<Vec<String>, Arc<str>>,
}

impl NameCache {
    pub fn assign_names(&mut self, tool_lists: Vec<Tools>, existing_tools: &[Arc<Tool>]) -> Tools {
        let reserved_names = || existing_tools.iter().map(|tool| &tool.name);
        if tool_lists.iter().map(Arc::as_ptr).eq(self.tool_lists.iter().map(Arc::as_ptr))
            && reserved_names().eq(&self.reserved_names)
        {
            return self.named_tools.clone();
        }
        let tools: Vec<_> = tool_lists.iter().flat_map(|list| list.iter()).collect();
        let mut used_names: HashSet<Arc<str>> = reserved_names().cloned().collect();
        let mut names = vec![None; tools.len()];
        let previous_name = |tool: &Tool| self.names_by_aliases.get(&tool.aliases).cloned().into_iter().collect();
        // Original names take precedence over aliases, so that `a.b` cannot take the name of `a_b`.
        let original_name =
            |tool: &Tool| Some(tool.name.clone()).filter(|name| to_portable_name(name) == **name).into_iter().collect();
        let alias_names = |tool: &Tool| tool.aliases.iter().skip(1).map(|name| name.as_str().into()).collect();
        for list_candidates in [&previous_name as &dyn Fn(&Tool) -> Vec<Arc<str>>, &original_name, &alias_names] {
            for (tool, name) in tools.iter().zip(&mut names).filter(|(_, name)| name.is_none()) {
                *name = list_candidates(tool).into_iter().find(|candidate| used_names.insert(candidate.clone()));
            }
        }
        self.named_tools = tools
            .into_iter()
            .zip(names)
            .filter_map(|(tool, name)| Some(Arc::new(Tool { name: name?, ..Tool::clone(tool) })))
            .collect();
        self.names_by_aliases = self.named_tools.iter().map(|tool| (tool.aliases.clone(), tool.name.clone())).collect();
        self.tool_lists = tool_lists;
        self.reserved_names = reserved_names().cloned().collect();
        self.named_tools.clone()
    }
}
