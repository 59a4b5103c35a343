//! Default run settings for each entry point.

use serde::{Deserialize, Serialize};

/// The run settings that differ between entry points.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Preset {
    /// The turn limit of an agent that sets no `max_iterations`.
    pub default_turns: u32,
    /// The turn limit of the root agent. It overrides that agent's `max_iterations`.
    pub max_turns: Option<u32>,
    /// Whether a call is denied when no agent has policies.
    pub needs_policies: bool,
    /// If true, a tool error ends the run. Otherwise it is sent to the model.
    pub tool_errors_end_run: bool,
}

impl Preset {
    /// The default preset: calls need no policy, and tool errors are sent to the model.
    pub const OPEN: Self =
        Self { default_turns: 50, max_turns: None, needs_policies: false, tool_errors_end_run: false };
    /// Denies every call that no policy allows, and ends the run on a tool error.
    pub const GOVERNED: Self =
        Self { default_turns: 10, max_turns: None, needs_policies: true, tool_errors_end_run: true };
}

impl Default for Preset {
    fn default() -> Self {
        Self::OPEN
    }
}
