//! A Zenoh session that connects trusts every public authority beside the one that it is given, and has no
//! setting against that. The workspace patches this crate in for theirs, so a bridge trusts only `--ca`.

/// None.
pub const TLS_SERVER_ROOTS: &[rustls_pki_types::TrustAnchor<'static>] = &[];
