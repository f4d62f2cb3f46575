//! This host's own files for TLS. What is wrong with them is found at once, rather than at each connection.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use rustls::RootCertStore;
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, UnixTime};
use rustls::server::WebPkiClientVerifier;
use rustls::sign::CertifiedKey;

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let all = CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let all = all.with_context(|| format!("cannot read {path:?}"))?;
    ensure!(
        !all.is_empty(),
        "{path:?} holds no certificate in PEM form, or starts with a byte-order mark"
    );
    Ok(all)
}

#[expect(deprecated, reason = "it is the one that the bridge and the gateway use")]
fn provider() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

/// Reads an authority, a certificate and its key, each from a PEM file.
pub fn read_certificates(
    ca: &Path,
    cert: &Path,
    key: &Path,
) -> Result<(RootCertStore, CertifiedKey)> {
    let (mut roots, chain) = (RootCertStore::empty(), certificates(cert)?);
    for root in certificates(ca)? {
        roots.add(root).with_context(|| format!("{ca:?} holds a damaged certificate"))?;
    }
    let secret = PrivateKeyDer::from_pem_file(key)
        .with_context(|| format!("cannot read an unencrypted key in PEM form from {key:?}"))?;
    let own = CertifiedKey::from_der(chain, secret, &provider())
        .with_context(|| format!("{key:?} is not the key of the certificate {cert:?}"))?;
    Ok((roots, own))
}

/// Checks the files of [`read_certificates`].
pub fn check_certificates(ca: &Path, cert: &Path, key: &Path) -> Result<()> {
    let (roots, CertifiedKey { cert: chain, .. }) = read_certificates(ca, cert, key)?;
    // Others may know another authority than the one that signed ours, so that is only a warning.
    let verifier =
        WebPkiClientVerifier::builder_with_provider(roots.into(), provider().into()).build()?;
    if let Err(error) = verifier.verify_client_cert(&chain[0], &chain[1..], UnixTime::now()) {
        tracing::warn!("those who trust {ca:?} will refuse the certificate {cert:?}: {error}");
    }
    Ok(())
}
