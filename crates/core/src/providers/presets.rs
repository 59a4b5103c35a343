//! Resolves a model's endpoint and API key from the vendor presets, and restricts the hosts that may receive a key from
//! the environment.

use reqwest::Url;

use super::{protocol_kind::Protocol, settings::ModelSettings, vendor::Vendor};
use crate::{Error, net::client::Environment};

const AZURE_API_VERSION: &str = "2024-10-21";

const AZURE_HOSTS: [&str; 3] = [".openai.azure.com", ".cognitiveservices.azure.com", ".services.ai.azure.com"];

struct Preset {
    vendor: Vendor,
    name: &'static str,
    protocol: Protocol,
    /// The default base URL of the vendor's SDK.
    base_url: &'static str,
    /// The path that the vendor's SDK appends to a base URL. It is omitted if the URL already ends in a version.
    api_path: &'static str,
    key_variables: &'static [&'static str],
    url_variable: &'static str,
}

#[rustfmt::skip]
const PRESETS: &[Preset] = {
    use {Protocol::{Chat, Responses}, Vendor::*};
    const fn make_preset(vendor: Vendor, name: &'static str, protocol: Protocol, base_url: &'static str, api_path: &'static str,
                 key_variables: &'static [&'static str], url_variable: &'static str) -> Preset {
        Preset { vendor, name, protocol, base_url, api_path, key_variables, url_variable }
    }
    &[
        make_preset(OpenAi,     "openai",     Responses,           "https://api.openai.com/v1",                 "",           &["OPENAI_API_KEY"],                   "OPENAI_BASE_URL"),
        make_preset(Azure,      "azure",      Chat,                "",                                          "/openai/v1", &["AZURE_OPENAI_API_KEY"],             "AZURE_OPENAI_ENDPOINT"),
        make_preset(Anthropic,  "anthropic",  Protocol::Anthropic, "https://api.anthropic.com",                 "/v1",        &["ANTHROPIC_API_KEY"],                "ANTHROPIC_BASE_URL"),
        make_preset(Gemini,     "gemini",     Protocol::Gemini,    "https://generativelanguage.googleapis.com", "/v1beta",    &["GEMINI_API_KEY", "GOOGLE_API_KEY"], "GOOGLE_GEMINI_BASE_URL"),
        make_preset(Ollama,     "ollama",     Chat,                "http://127.0.0.1:11434",                    "/v1",        &[],                                   "OLLAMA_HOST"),
        make_preset(OpenRouter, "openrouter", Chat,                "https://openrouter.ai/api/v1",              "",           &["OPENROUTER_API_KEY"],               "OPENROUTER_BASE_URL"),
        make_preset(Groq,       "groq",       Chat,                "https://api.groq.com",                      "/openai/v1", &["GROQ_API_KEY"],                     "GROQ_BASE_URL"),
        make_preset(DeepSeek,   "deepseek",   Chat,                "https://api.deepseek.com",                  "",           &["DEEPSEEK_API_KEY"],                 "DEEPSEEK_BASE_URL"),
        make_preset(Mistral,    "mistral",    Chat,                "https://api.mistral.ai",                    "/v1",        &["MISTRAL_API_KEY"],                  "MISTRAL_BASE_URL"),
        make_preset(Xai,        "xai",        Chat,                "https://api.x.ai/v1",                       "",           &["XAI_API_KEY"],                      "XAI_BASE_URL"),
    ]
};

impl Preset {
    fn is_vendor_url(&self, url: &Url) -> bool {
        let Some(host) = url.host_str().filter(|_| url.scheme() == "https" && url.port().is_none()) else {
            return false;
        };
        let vendor_host = self.base_url.strip_prefix("https://").and_then(|rest| rest.split('/').next());
        vendor_host == Some(host)
            || (self.vendor == Vendor::Azure && AZURE_HOSTS.iter().any(|suffix| host.ends_with(suffix)))
    }

    fn get_env_url(&self, environment: Environment<'_>) -> Option<String> {
        let url = environment(self.url_variable)?;
        if self.vendor != Vendor::Ollama || url.contains("://") {
            return Some(url);
        }
        // `OLLAMA_HOST` is a host with an optional port.
        Some(format!("http://{url}{}", if url.contains(':') { "" } else { ":11434" }))
    }
}

/// The resolved endpoint and API key of a model.
pub(super) struct Target {
    pub protocol: Protocol,
    pub vendor: Vendor,
    pub url: Url,
    pub has_url_credentials: bool,
    pub key: Option<String>,
    pub key_variable: Option<&'static str>,
}

impl Target {
    pub fn from_settings(settings: &ModelSettings, environment: Environment<'_>) -> Result<Self, Error> {
        let provider = settings.provider.to_ascii_lowercase();
        let (name, explicit_protocol) = match provider.as_str() {
            "openai-compatible" => ("openai", Some(Protocol::Chat)),
            "openai-responses" => ("openai", Some(Protocol::Responses)),
            name => (name, None),
        };
        let preset = PRESETS.iter().find(|preset| preset.name == name).ok_or_else(|| {
            let names = PRESETS.iter().map(|preset| preset.name).collect::<Vec<_>>().join(", ");
            Error::config(format!("`provider` is `{provider}`. Use openai-compatible, openai-responses, {names}."))
        })?;
        // `openai-compatible` identifies no vendor, so it has no default base URL.
        let default_url =
            Some(preset.base_url).filter(|url| !url.is_empty() && explicit_protocol != Some(Protocol::Chat));
        let base_url =
            settings.baseurl.clone().or_else(|| preset.get_env_url(environment)).or(default_url.map(Into::into));
        let base_url = base_url.ok_or_else(|| Error::config(format!("The provider `{provider}` needs `baseurl`.")))?;
        let mut url = Url::parse(base_url.trim())
            .ok()
            .filter(|url| matches!(url.scheme(), "http" | "https"))
            .ok_or_else(|| Error::config("`baseurl` must be a URL that starts with http:// or https://."))?;

        let owner = PRESETS.iter().find(|preset| preset.is_vendor_url(&url));
        let matches_env_origin = |preset: &Preset| {
            Url::parse(&preset.get_env_url(environment)?).ok().map(|env_url| env_url.origin() == url.origin())
        };
        // Each Azure host belongs to one customer. If `AZURE_OPENAI_ENDPOINT` is set, the key applies only to that
        // origin.
        let trusted_owner =
            owner.filter(|owner| owner.vendor != Vendor::Azure || matches_env_origin(owner) != Some(false));
        let key_presets = (matches_env_origin(preset) == Some(true)).then_some(preset).into_iter().chain(trusted_owner);
        let variables: Vec<_> = key_presets.flat_map(|key_preset| key_preset.key_variables).copied().collect();
        let key = settings.apikey.clone().or_else(|| variables.iter().find_map(|variable| environment(variable)));

        let protocol = explicit_protocol.unwrap_or(preset.protocol);
        let vendor =
            if explicit_protocol.is_some() { owner.map_or(Vendor::Other, |owner| owner.vendor) } else { preset.vendor };
        append_endpoint_path(
            &mut url,
            if explicit_protocol.is_some() { "" } else { preset.api_path },
            protocol,
            settings,
        );
        if vendor == Vendor::Azure
            && url.path().contains("/deployments/")
            && !url.query().unwrap_or("").contains("api-version")
        {
            let version = environment("OPENAI_API_VERSION").unwrap_or_else(|| AZURE_API_VERSION.into());
            url.query_pairs_mut().append_pair("api-version", &version);
        }
        let key = key.map(|key| key.trim().to_owned()).filter(|key| !key.is_empty());
        let has_login = !url.username().is_empty() || url.password().is_some();
        Ok(Self {
            protocol,
            vendor,
            url,
            has_url_credentials: has_login,
            key,
            key_variable: variables.first().copied(),
        })
    }
}

fn append_endpoint_path(url: &mut Url, api_path: &str, protocol: Protocol, settings: &ModelSettings) {
    let base_path = url.path().trim_end_matches('/');
    let base_path = ["/chat/completions", "/responses", "/messages"]
        .iter()
        .find_map(|endpoint| base_path.strip_suffix(endpoint))
        .unwrap_or(base_path);
    let last_segment = base_path.rsplit('/').next().unwrap_or_default();
    let has_version = last_segment.strip_prefix('v').is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()));
    let base_path = match api_path {
        _ if has_version || base_path.contains("/deployments/") => base_path.to_owned(),
        "/openai/v1" => format!("{}{api_path}", base_path.trim_end_matches("/openai")),
        _ => format!("{base_path}{api_path}"),
    };
    url.set_path(&base_path);
    protocol.get_codec().append_endpoint(url, &settings.model, settings.stream.unwrap_or(true));
}

/// Vendor hosts cannot be mocked on loopback, so these tests inspect the `Target` and send no request.
#[cfg(test)]
mod tests {
    use super::*;

    fn resolve_target(provider: &str, baseurl: Option<&str>, variables: &[(&str, &str)]) -> Target {
        let settings = ModelSettings {
            provider: provider.into(),
            model: "m".into(),
            baseurl: baseurl.map(Into::into),
            ..ModelSettings::default()
        };
        Target::from_settings(&settings, &|name| {
            variables.iter().find(|(variable, _)| *variable == name).map(|(_, value)| value.to_string())
        })
        .unwrap()
    }

    #[test]
    fn presets_resolve_to_vendor_urls() {
        for (provider, expected_url) in [
            ("openai", "https://api.openai.com/v1/responses"),
            ("anthropic", "https://api.anthropic.com/v1/messages"),
            ("gemini", "https://generativelanguage.googleapis.com/v1beta/models/m:streamGenerateContent?alt=sse"),
            ("ollama", "http://127.0.0.1:11434/v1/chat/completions"),
            ("openrouter", "https://openrouter.ai/api/v1/chat/completions"),
            ("groq", "https://api.groq.com/openai/v1/chat/completions"),
            ("deepseek", "https://api.deepseek.com/chat/completions"),
            ("mistral", "https://api.mistral.ai/v1/chat/completions"),
            ("xai", "https://api.x.ai/v1/chat/completions"),
        ] {
            assert_eq!(resolve_target(provider, None, &[]).url.as_str(), expected_url);
        }
        assert_eq!(
            resolve_target("ollama", None, &[("OLLAMA_HOST", "box")]).url.as_str(),
            "http://box:11434/v1/chat/completions"
        );
    }

    #[test]
    fn env_key_is_sent_only_to_vendor_host_or_env_base_url() {
        let keys = [("OPENAI_API_KEY", "openai"), ("GROQ_API_KEY", "groq"), ("AZURE_OPENAI_API_KEY", "azure")];
        let azure_endpoint = ("AZURE_OPENAI_ENDPOINT", "https://mine.openai.azure.com");
        for (provider, baseurl, variable, expected_key) in [
            ("openai", None, None, Some("openai")),
            ("openai", Some("http://api.openai.com/v1"), None, None),
            ("openai", Some("https://api.openai.com.example/v1"), None, None),
            ("openai-compatible", Some("https://api.groq.com/openai/v1"), None, Some("groq")),
            ("openai-compatible", None, Some(("OPENAI_BASE_URL", "https://openrouter.ai/api/v1")), Some("openai")),
            ("azure", None, Some(azure_endpoint), Some("azure")),
            ("azure", Some("https://theirs.openai.azure.com"), Some(azure_endpoint), None),
        ] {
            let variables: Vec<_> = keys.into_iter().chain(variable).collect();
            assert_eq!(
                resolve_target(provider, baseurl, &variables).key.as_deref(),
                expected_key,
                "{provider} at {baseurl:?}"
            );
        }
    }
}
