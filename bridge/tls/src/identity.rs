//! Whom this process trusts, and what it shows.

use std::sync::{Arc, OnceLock};

use rustls::crypto::CryptoProvider;
use rustls::server::WebPkiClientVerifier;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::version::TLS13;
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio_rustls::{TlsAcceptor, TlsConnector};
use zenoh_result::ZResult;

type Read = dyn Fn() -> ZResult<(RootCertStore, CertifiedKey)> + Send + Sync;

static READ: OnceLock<Box<Read>> = OnceLock::new();

/// Says how all sessions of this process get their authorities and their key. Only the first call counts.
///
/// `read` is called when a listener starts, and for each attempt to connect.
pub fn identify(read: impl Fn() -> ZResult<(RootCertStore, CertifiedKey)> + Send + Sync + 'static) {
    READ.get_or_init(|| Box::new(read));
}

fn read() -> ZResult<(Arc<CryptoProvider>, Arc<RootCertStore>, Arc<SingleCertAndKey>)> {
    let (roots, key) = READ.get().ok_or("this process has no certificate")?()?;
    #[expect(deprecated, reason = "it is the one that the key is read with")]
    let provider = rustls::crypto::ring::default_provider();
    Ok((provider.into(), roots.into(), Arc::new(key.into())))
}

pub(crate) fn connector() -> ZResult<TlsConnector> {
    let (provider, roots, key) = read()?;
    let config = ClientConfig::builder_with_provider(provider)
        .with_protocol_versions(&[&TLS13])?
        .with_root_certificates(roots)
        .with_client_cert_resolver(key);
    Ok(Arc::new(config).into())
}

pub(crate) fn acceptor() -> ZResult<TlsAcceptor> {
    let (provider, roots, key) = read()?;
    let verifier = WebPkiClientVerifier::builder_with_provider(roots, provider.clone()).build()?;
    let mut config = ServerConfig::builder_with_provider(provider)
        .with_protocol_versions(&[&TLS13])?
        .with_client_cert_verifier(verifier)
        .with_cert_resolver(key);
    // A resumed session would skip the check of its certificate.
    config.send_tls13_tickets = 0;
    Ok(Arc::new(config).into())
}
