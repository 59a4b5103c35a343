//! Parses the `HTTPS_PROXY`, `HTTP_PROXY` and `NO_PROXY` environment variables.

use reqwest::Url;

use crate::Error;

pub(super) fn parse_proxy_url(setting: &str) -> Result<Url, Error> {
    let url = Url::parse(&if setting.contains("://") { setting.into() } else { format!("http://{setting}") }).ok();
    // The message omits `setting`, which may contain a password.
    url.filter(|url| matches!(url.scheme(), "http" | "https"))
        .ok_or_else(|| Error::config("HTTPS_PROXY or HTTP_PROXY must be an http:// or https:// URL."))
}

/// Returns true if `url` matches an entry in `no_proxy`. Like Node and unlike reqwest, it supports ports, spaces as
/// separators and `*.` prefixes. It also supports CIDR ranges.
pub(super) fn matches_no_proxy(url: &Url, no_proxy: &str) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    let port_suffix = format!(":{}", url.port_or_known_default().unwrap_or_default());
    no_proxy.split([',', ' ', '\t', '\n']).filter(|entry| !entry.is_empty()).any(|entry| {
        let domain = entry
            .strip_suffix(&port_suffix)
            .unwrap_or(entry)
            .trim_start_matches(['*', '.'])
            .trim_matches(['[', ']'])
            .to_ascii_lowercase();
        let is_in_cidr_range =
            || Some(entry.parse::<ipnet::IpNet>().ok()?.contains(&host.parse::<std::net::IpAddr>().ok()?));
        entry == "*"
            || host.strip_suffix(&domain).is_some_and(|subdomain| subdomain.is_empty() || subdomain.ends_with('.'))
            || is_in_cidr_range() == Some(true)
    })
}
