//! Resolves the inheritance of model options. API keys, headers and prices are never inherited across a change of the
//! provider, host or model to which they belong.

use serde::Deserialize;
use serde_json::{Map, Value};

use super::settings::ModelSettings;
use crate::Error;

type Options = Map<String, Value>;

/// The sources of an agent's model options, in increasing precedence.
///
/// Each has the JSON fields of [`ModelSettings`], and `fallbacks`, a list of such objects. For a provider that a
/// language binding implements, `provider` is an object with a numeric `id` and an optional default `model`.
#[derive(derive_more::Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct ModelLayers {
    /// The process-wide defaults. Ignored if `runtime` or `agent` sets `provider`.
    #[debug(skip)]
    pub process: Options,
    /// The runtime's defaults. Ignored if `agent` sets `provider`.
    #[debug(skip)]
    pub runtime: Options,
    /// The agent's own options.
    #[debug(skip)]
    pub agent: Options,
    /// The overrides of one run.
    #[debug(skip)]
    pub run: Options,
}

/// One model, after inheritance.
#[derive(derive_more::Debug)]
pub struct ResolvedModel {
    /// The parsed options. `provider` is empty if `custom_provider_id` is set.
    pub settings: ModelSettings,
    /// The `id` of a provider object.
    pub custom_provider_id: Option<u64>,
    /// The unparsed JSON form of `settings`.
    #[debug(skip)]
    pub options: Options,
}

impl ModelLayers {
    /// Returns the primary model followed by its fallbacks. The list is empty if a run must still set `provider` or
    /// `model`.
    ///
    /// # Errors
    /// [`Code::InvalidConfig`](crate::Code::InvalidConfig) if an option is invalid, or `provider` is set without
    /// `model`.
    pub fn resolve_models(self) -> Result<Vec<ResolvedModel>, Error> {
        let default_provider = self.process.get("provider").cloned();
        let mut primary = self.process;
        for layer in [self.runtime, self.agent] {
            primary = if layer.contains_key("provider") { layer } else { inherit_options(primary, layer) };
        }
        let mut primary = inherit_options(primary, self.run);
        let provider = primary.get("provider");
        if provider.is_none() || (provider == default_provider.as_ref() && get_model_name(&primary).is_none()) {
            return Ok(Vec::new());
        }
        let fallbacks = take_fallbacks(&mut primary);
        [primary].into_iter().chain(fallbacks).map(parse_model).collect()
    }
}

fn get_model_name(options: &Options) -> Option<&Value> {
    options.get("model").or_else(|| options.get("provider")?.get("model"))
}

fn get_origin(options: &Options) -> Option<String> {
    let base_url = options.get("baseurl")?.as_str()?;
    Some(reqwest::Url::parse(base_url).map_or_else(|_| base_url.into(), |url| url.origin().ascii_serialization()))
}

/// Applies `overrides` to `base`, without the options of `base` that belong to another provider, host or model.
fn inherit_options(mut base: Options, overrides: Options) -> Options {
    let base_model = get_model_name(&base).cloned();
    let base_provider = base.get("provider");
    let changes_provider = base_provider.zip(overrides.get("provider")).is_some_and(|(old, new)| old != new);
    let changes_host =
        base_provider.is_some() && overrides.contains_key("baseurl") && get_origin(&overrides) != get_origin(&base);
    if changes_provider || changes_host {
        // Resolve the fallbacks first. Otherwise one without its own `baseurl` would send its key to the new host.
        let fallbacks = take_fallbacks(&mut base);
        base.insert("fallbacks".into(), fallbacks.into());
        base.remove("apikey");
        base.remove("headers");
        base.remove("rateLimit");
    }
    if changes_provider {
        base.remove("baseurl");
        base.remove("extraBody");
        if get_model_name(&overrides).is_some() {
            base.remove("model");
        }
    }
    if base_model.as_ref().zip(get_model_name(&overrides)).is_some_and(|(old, new)| old != new) {
        base.remove("pricing");
        base.remove("rateLimit");
    }
    base.extend(overrides);
    base
}

/// Removes `fallbacks` from `primary`, and returns each with the options that it inherits.
fn take_fallbacks(primary: &mut Options) -> Vec<Options> {
    let Some(Value::Array(fallbacks)) = primary.remove("fallbacks") else { return Vec::new() };
    let resolve_fallback = |fallback: Value| {
        let Value::Object(overrides) = fallback else { return None };
        let mut options = inherit_options(primary.clone(), overrides);
        options.remove("fallbacks");
        Some(options)
    };
    fallbacks.into_iter().filter_map(resolve_fallback).collect()
}

fn parse_model(mut options: Options) -> Result<ResolvedModel, Error> {
    let model = get_model_name(&options).filter(|name| *name != "").cloned().ok_or_else(make_missing_model_error)?;
    options.insert("model".into(), model);
    let custom_provider_id = options.get("provider").and_then(|provider| provider["id"].as_u64());
    if custom_provider_id.is_some() {
        options.remove("provider");
    }
    let settings = ModelSettings::deserialize(&options).map_err(|error| Error::config(format!("{error}.")))?;
    Ok(ResolvedModel { settings, custom_provider_id, options })
}

pub(super) fn make_missing_model_error() -> Error {
    Error::config("`model` is required: the name by which the provider knows the model.")
}
