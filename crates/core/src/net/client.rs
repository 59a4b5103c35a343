//! Caches one HTTP client for each combination of proxy and certificate settings.

use std::{
    collections::HashMap,
    sync::{Arc, LazyLock},
    time::Duration,
};

use parking_lot::Mutex;
use reqwest::{Client, Proxy, Url, redirect::Policy};
use tokio::sync::OnceCell;

use super::{
    proxy::{matches_no_proxy, parse_proxy_url},
    tls::build_tls_config,
};
use crate::{Code, Error};

const MAX_REDIRECTS: usize = 5;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(30);

/// Looks up an environment variable by name. Returns `None` if it is unset or empty.
pub type Environment<'a> = &'a dyn Fn(&str) -> Option<String>;

/// Reads the variable `name` of this process. Usable as an [`Environment`].
pub fn get_process_env_var(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

static CLIENTS: LazyLock<Mutex<HashMap<ClientSettings, Arc<OnceCell<Client>>>>> = LazyLock::new(Mutex::default);

#[derive(Clone, PartialEq, Eq, Hash)]
struct ClientSettings {
    proxy: Option<Url>,
    /// False for plain HTTP, which skips the milliseconds that loading root certificates takes.
    needs_root_certificates: bool,
    extra_roots_path: Option<String>,
}

/// The HTTP client for one URL. It uses `HTTPS_PROXY` or `HTTP_PROXY` unless `NO_PROXY` matches the URL, and trusts the
/// bundled root certificates, the system's and those in `NODE_EXTRA_CA_CERTS`.
#[derive(derive_more::Debug, Clone)]
pub struct Network {
    #[debug(skip)]
    settings: ClientSettings,
    #[debug(skip)]
    client: Arc<OnceCell<Client>>,
}

impl Network {
    /// Selects the client for `url` from the proxy and certificate variables in `environment`.
    ///
    /// # Errors
    /// [`Code::InvalidConfig`] if the applicable proxy variable is not an `http://` or `https://` URL.
    pub fn for_url(url: &Url, environment: Environment<'_>) -> Result<Self, Error> {
        let get_variable = |name: &str| environment(&name.to_ascii_lowercase()).or_else(|| environment(name));
        let is_https = url.scheme() == "https";
        let proxy = get_variable(if is_https { "HTTPS_PROXY" } else { "HTTP_PROXY" });
        let proxy = proxy.filter(|_| !get_variable("NO_PROXY").is_some_and(|list| matches_no_proxy(url, &list)));
        let proxy = proxy.map(|proxy| parse_proxy_url(&proxy)).transpose()?;
        let needs_roots = is_https || proxy.as_ref().is_some_and(|proxy| proxy.scheme() == "https");
        let extra_roots = needs_roots.then(|| environment("NODE_EXTRA_CA_CERTS")).flatten();
        let route = ClientSettings { proxy, needs_root_certificates: needs_roots, extra_roots_path: extra_roots };
        let client = CLIENTS.lock().entry(route.clone()).or_default().clone();
        Ok(Self { settings: route, client })
    }

    pub(crate) async fn get_client(&self) -> Result<&Client, Error> {
        let build_client = async || {
            let route = self.settings.clone();
            if !route.needs_root_certificates {
                return route.build_client();
            }
            tokio::task::spawn_blocking(move || route.build_client())
                .await
                .map_err(|error| Error::new(Code::Internal, error.to_string()))?
        };
        self.client.get_or_try_init(build_client).await
    }
}

impl ClientSettings {
    fn build_client(&self) -> Result<Client, Error> {
        let make_error = |error: &dyn std::fmt::Display| {
            Error::new(Code::Internal, format!("Failed to build the HTTP client: {error}"))
        };
        let mut tls = build_tls_config(self.needs_root_certificates, self.extra_roots_path.as_deref())?;
        tls.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        let mut builder = Client::builder()
            .tls_backend_preconfigured(tls)
            .connect_timeout(CONNECT_TIMEOUT)
            .redirect(make_same_origin_redirect_policy())
            .no_proxy();
        if let Some(proxy) = &self.proxy {
            builder = builder.proxy(Proxy::all(proxy.clone()).map_err(|error| make_error(&error))?);
        }
        builder.build().map_err(|error| make_error(&error))
    }
}

/// Follows only same-origin redirects, because reqwest does not strip custom API key headers on a redirect.
fn make_same_origin_redirect_policy() -> Policy {
    Policy::custom(|attempt| {
        let is_same_origin = attempt.previous().first().is_some_and(|first| first.origin() == attempt.url().origin());
        let preserves_body = matches!(attempt.status().as_u16(), 307 | 308);
        if is_same_origin && preserves_body && attempt.previous().len() <= MAX_REDIRECTS {
            attempt.follow()
        } else {
            attempt.stop()
        }
    })
}
