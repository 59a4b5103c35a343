//! The caller's identity, and the runs that are visible to it.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::store::connection::Viewer;
use crate::Error;

const MAX_ID_BYTES: usize = 200;

/// The caller's identity. A tenant can access only its own runs, and only a run's user can decide its approvals.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Principal {
    /// The customer or organisation that the caller belongs to.
    pub tenant_id: Arc<str>,
    /// The caller's user id. Required to approve tool calls.
    pub user_id: Option<Arc<str>>,
    /// The runs and sessions visible to the caller. Defaults to `User` if `user_id` is set and the caller is not an
    /// operator, and to `Tenant` otherwise.
    pub visibility: Option<Visibility>,
    /// The role `operator` can read the tenant's runs with their errors and costs, and can resolve interrupted calls.
    #[serde(default)]
    pub roles: Vec<String>,
}

/// The runs and sessions visible to a caller. All others are reported as not found.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Visibility {
    /// All runs and sessions of the tenant.
    Tenant,
    /// Only the runs and sessions that the caller started.
    User,
}

impl Principal {
    /// Creates a principal for `user_id` that can access only that user's runs.
    pub fn user(tenant_id: &str, user_id: &str) -> Self {
        Self { tenant_id: tenant_id.into(), user_id: Some(user_id.into()), visibility: None, roles: Vec::new() }
    }

    /// Returns `visibility`, or the default for this principal if it is `None`.
    pub fn get_visibility(&self) -> Visibility {
        let is_end_user = self.user_id.is_some() && !self.is_operator();
        self.visibility.unwrap_or(if is_end_user { Visibility::User } else { Visibility::Tenant })
    }

    pub(super) fn is_operator(&self) -> bool {
        self.roles.iter().any(|role| role == "operator")
    }

    pub(super) fn validate_ids(&self) -> Result<(), Error> {
        validate_id("tenantId", &self.tenant_id)?;
        self.user_id.iter().try_for_each(|user| validate_id("userId", user))
    }

    pub(super) fn to_viewer(&self) -> Viewer {
        let user_filter = (self.get_visibility() == Visibility::User).then(|| self.user_id.clone().unwrap_or_default());
        Viewer { tenant: self.tenant_id.clone(), user_filter }
    }
}

fn is_valid_id(id: &str) -> bool {
    !id.is_empty()
        && id.len() <= MAX_ID_BYTES
        && !id.contains(|c: char| c.is_control() || c == char::REPLACEMENT_CHARACTER)
}

/// Returns `id` if it is valid, and otherwise the empty string, which matches no stored id.
pub(super) fn sanitize_id(id: &str) -> &str {
    if is_valid_id(id) { id } else { "" }
}

pub(super) fn validate_id(option_name: &str, id: &str) -> Result<(), Error> {
    if is_valid_id(id) {
        Ok(())
    } else {
        Err(Error::invalid_option(
            option_name,
            format!("`{option_name}` must be 1 to {MAX_ID_BYTES} bytes of text, with no control characters."),
        ))
    }
}
