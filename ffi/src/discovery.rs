//! Listing groups.

use std::ffi::c_char;
use std::ptr::null;

use nearwire::inspect::{GroupStats, PublisherStats, Snapshot, SubscriberStats};
use nearwire::{Domain, Pattern, Reference};

use crate::argument::{Text, at, given, make, timeout};
use crate::kept::Kept;
use crate::status::{free, guard, nw_status};

/// A view of one of a group's publishers.
#[repr(C)]
pub struct nw_group_publisher {
    pub worker: *const Reference,
    /// For people: its address, or else its program and pid.
    pub name: *const c_char,
    pub messages: u64,
    pub bytes: u64,
    pub rate: f64,
    pub bytes_rate: f64,
}

/// A view of one of a group's subscribers.
#[repr(C)]
pub struct nw_group_subscriber {
    pub worker: *const Reference,
    /// For people: its address, or else its program and pid.
    pub name: *const c_char,
    /// Null if it has none.
    pub filter: *const c_char,
    /// Zero unless it is lossy.
    pub lossy_depth: usize,
    /// Null unless it is a member of a queue.
    pub queue: *const c_char,
    /// Null unless it subscribes by a pattern.
    pub pattern: *const c_char,
    /// Whether it takes only the latest message of each action.
    pub is_latest: bool,
}

/// A view of a group that has a publisher or a subscriber.
#[repr(C)]
pub struct nw_group {
    /// `group@domain`.
    pub group: *const c_char,
    pub publishers: *const *const nw_group_publisher,
    pub publisher_count: usize,
    pub subscribers: *const *const nw_group_subscriber,
    pub subscriber_count: usize,
    /// The names of the types that its publishers have declared.
    pub types: *const *const c_char,
    pub type_count: usize,
    /// What its present publishers have published, with the blobs. Each message counts once.
    pub messages: u64,
    pub bytes: u64,
    /// The same for a second, over the last one to two seconds.
    pub rate: f64,
    pub bytes_rate: f64,
    /// The mean size of a message.
    pub message_bytes: u64,
}

/// The groups that there were at one time.
pub struct nw_groups {
    views: Vec<nw_group>,
    _kept: Kept,
}

impl Kept {
    fn publisher(&mut self, stats: &PublisherStats, all: &Snapshot) -> *const nw_group_publisher {
        let view = nw_group_publisher {
            worker: self.value(stats.worker.clone()),
            name: self.text(&all.display_name(&stats.worker)),
            messages: stats.messages,
            bytes: stats.bytes,
            rate: stats.rate,
            bytes_rate: stats.bytes_rate,
        };
        self.value(view)
    }

    fn subscriber(
        &mut self,
        stats: &SubscriberStats,
        all: &Snapshot,
    ) -> *const nw_group_subscriber {
        let view = nw_group_subscriber {
            worker: self.value(stats.worker.clone()),
            name: self.text(&all.display_name(&stats.worker)),
            filter: stats.filter.as_ref().map_or(null(), |filter| self.text(filter)),
            lossy_depth: stats.depth.unwrap_or(0),
            queue: stats.queue.as_ref().map_or(null(), |queue| self.text(queue)),
            pattern: stats.pattern.as_ref().map_or(null(), |pattern| self.text(pattern.as_str())),
            is_latest: stats.is_latest,
        };
        self.value(view)
    }

    fn group(&mut self, stats: &GroupStats, all: &Snapshot) -> nw_group {
        let publishers = stats.publishers.iter().map(|it| self.publisher(it, all)).collect();
        let subscribers = stats.subscribers.iter().map(|it| self.subscriber(it, all)).collect();
        let types = stats.types.iter().map(|name| self.text(name)).collect();
        nw_group {
            group: self.text(stats.group.as_str()),
            publishers: self.list(publishers),
            publisher_count: stats.publishers.len(),
            subscribers: self.list(subscribers),
            subscriber_count: stats.subscribers.len(),
            types: self.list(types),
            type_count: stats.types.len(),
            messages: stats.messages,
            bytes: stats.bytes,
            rate: stats.rate,
            bytes_rate: stats.bytes_rate,
            message_bytes: stats.message_bytes(),
        }
    }
}

/// Lists the groups of every domain, and with a bridge of every host, by address. A `pattern` that is not null
/// chooses among them: a `*` is any text, and with no `@` it is for every domain. A process that has not answered
/// after `timeout_ns` is left out as a publisher. The caller frees `groups`.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn nw_groups_list(
    domain: Option<&Domain>,
    pattern: Text<'_>,
    timeout_ns: i64,
    groups: Option<&mut *mut nw_groups>,
    count: Option<&mut usize>,
) -> nw_status {
    guard(|| {
        make(groups, "groups", || {
            let (domain, count) = (given(domain, "domain")?, given(count, "count")?);
            let pattern = Pattern::new(pattern.optional("pattern")?.unwrap_or("*"));
            let snapshot = domain.inspect(timeout(timeout_ns, "timeout_ns")?)?;
            let mut kept = Kept::default();
            let chosen = snapshot.groups.iter().filter(|group| group.matches(&pattern));
            let views = Vec::from_iter(chosen.map(|group| kept.group(group, &snapshot)));
            *count = views.len();
            Ok(nw_groups { views, _kept: kept })
        })
    })
}

/// Lends a group until the list is freed.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn nw_groups_get(
    groups: Option<&nw_groups>,
    index: usize,
    group: Option<&mut *const nw_group>,
) -> nw_status {
    guard(|| {
        *given(group, "group")? = at(&given(groups, "groups")?.views, index)?;
        Ok(())
    })
}

/// Frees a list.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn nw_groups_free(groups: Option<Box<nw_groups>>) -> nw_status {
    free(groups)
}
