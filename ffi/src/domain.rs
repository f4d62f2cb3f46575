//! Where workers meet.

use nearwire::{Domain, Reference};

use crate::argument::{Text, given, make};
use crate::reference::nw_target;
use crate::status::{Outcome, free, guard, nw_status};

/// The caller's domain, or the environment's for null.
pub(crate) fn or_default(domain: Option<&Domain>) -> Outcome<Domain> {
    Ok(domain.cloned().map_or_else(Domain::join, Ok)?)
}

/// Joins a domain in a rendezvous, which is a folder. For either, null means `NEARWIRE_DOMAIN` or
/// `NEARWIRE_DIR`, and else the default. The caller frees `domain`.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn nw_domain_join(
    name: Text<'_>,
    rendezvous: Text<'_>,
    domain: Option<&mut *mut Domain>,
) -> nw_status {
    guard(|| {
        make(domain, "domain", || {
            let builder = name
                .optional("name")?
                .into_iter()
                .fold(Domain::builder(), |it, name| it.name(name));
            Ok(rendezvous
                .path()
                .into_iter()
                .fold(builder, |it, path| it.rendezvous(path))
                .join()?)
        })
    })
}

/// Frees the handle. What was opened in the domain stays open.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn nw_domain_free(domain: Option<Box<Domain>>) -> nw_status {
    free(domain)
}

/// Looks up a live worker. The caller frees `found`.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn nw_domain_find(
    domain: Option<&Domain>,
    target: nw_target<'_>,
    found: Option<&mut *mut Reference>,
) -> nw_status {
    guard(|| make(found, "found", || Ok(given(domain, "domain")?.find(target.get()?)?)))
}

/// Bounds the memory of this process's pools, for as long as it has a handle in that rendezvous. The
/// default is half of the machine's.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn nw_domain_set_blob_budget(
    domain: Option<&Domain>,
    budget_bytes: usize,
) -> nw_status {
    guard(|| Ok(given(domain, "domain")?.set_blob_budget(budget_bytes)?))
}

/// The size of this process's pools, and the part of that in blobs which someone still holds.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn nw_domain_blob_usage(
    domain: Option<&Domain>,
    pooled_bytes: Option<&mut usize>,
    used_bytes: Option<&mut usize>,
) -> nw_status {
    guard(|| {
        let (pooled, used) =
            (given(pooled_bytes, "pooled_bytes")?, given(used_bytes, "used_bytes")?);
        let usage = given(domain, "domain")?.blob_usage()?;
        (*pooled, *used) = (usage.pooled_bytes, usage.used_bytes);
        Ok(())
    })
}
