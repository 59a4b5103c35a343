//! Builds the TLS client configuration and loads its root certificates.

use std::sync::Arc;

use rustls::{
    ClientConfig, RootCertStore,
    pki_types::{CertificateDer, pem::PemObject},
};

use crate::{Code, Error};

/// Builds a configuration that trusts the PEM file at `extra_roots_path` and, if `needs_roots` is true, the bundled and
/// system root certificates. Loading them blocks for milliseconds.
pub(crate) fn build_tls_config(needs_roots: bool, extra_roots_path: Option<&str>) -> Result<ClientConfig, Error> {
    let mut roots = RootCertStore::empty();
    if needs_roots {
        roots.extend(webpki_roots::TLS_SERVER_ROOTS.iter().cloned());
        roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    }
    // An unreadable file is ignored, as in Node.
    if let Some(Ok(certificates)) = extra_roots_path.map(CertificateDer::pem_file_iter) {
        roots.add_parsable_certificates(certificates.map_while(Result::ok));
    }
    #[allow(deprecated, reason = "ring lacks post-quantum key exchange, but builds anywhere and starts at once")]
    let provider = rustls::crypto::ring::default_provider();
    let builder = ClientConfig::builder_with_provider(Arc::new(provider)).with_safe_default_protocol_versions();
    Ok(builder
        .map_err(|error| Error::new(Code::Internal, error.to_string()))?
        .with_root_certificates(roots)
        .with_no_client_auth())
}
