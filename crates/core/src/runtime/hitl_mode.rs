//! Selects the tool calls of a durable run that require approval.

use serde::{Deserialize, Serialize};

use crate::Tool;

/// The tool calls that require human approval, in addition to those that the agent's own checks select.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[cfg_attr(test, derive(ts_rs::TS))]
pub enum HitlMode {
    /// No additional calls.
    #[default]
    Disabled,
    /// External tools that do not declare themselves read-only.
    ExternalWriteOnly,
    /// Every external tool.
    ExternalOnly,
    /// Every tool, including plans, playbooks, delegation and handoffs.
    ApprovalOnly,
}

impl HitlMode {
    pub(super) fn requires_approval(self, tool: &Tool) -> bool {
        match self {
            Self::Disabled => false,
            Self::ExternalWriteOnly => !tool.internal && !tool.read_only,
            Self::ExternalOnly => !tool.internal,
            Self::ApprovalOnly => true,
        }
    }
}
