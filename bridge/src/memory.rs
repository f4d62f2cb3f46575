//! How a bridge divides the memory that it may use.
//!
//! | Eighths | For | Kept by |
//! |---|---|---|
//! | 3 | the pools that blobs and large payloads from other hosts come into | `processes` |
//! | 2 | further room in those pools, to copy a large payload as it is delivered | `processes` |
//! | 1 | what waits for receivers here, in queues and rings | the [shares](crate::shares) on other hosts |
//! | 1 | what waits to go to other hosts | the shares here |
//! | 1 | rings that have grown, which stay so while their flows last | a quota that their writers share |

/// What a pool is to grow for.
#[derive(Clone, Copy)]
pub(crate) enum Purpose {
    /// A body that has yet to come.
    Fetching,
    /// A message that has come. It may use more, or the messages that have filled the pools could never leave them.
    Delivering,
}

#[derive(Clone, Copy)]
pub(crate) struct Memory {
    total_bytes: usize,
    /// What the blobs from one process may take, and so the size of the largest message.
    pub(crate) blob_budget_bytes: usize,
}

impl Memory {
    pub(crate) fn new(total_bytes: usize, blob_budget_bytes: Option<usize>) -> Self {
        let most_bytes = total_bytes / 4;
        Self {
            total_bytes,
            blob_budget_bytes: blob_budget_bytes.unwrap_or(most_bytes).min(most_bytes),
        }
    }

    /// What the pools of all stand-ins may take together.
    pub(crate) fn all_pools_bytes(self, purpose: Purpose) -> usize {
        match purpose {
            Purpose::Fetching => self.total_bytes / 8 * 3,
            Purpose::Delivering => self.total_bytes / 8 * 5,
        }
    }

    /// What the pool of one stand-in may take: its blobs, a payload's copy, and gaps.
    pub(crate) fn one_pool_bytes(self) -> usize {
        (3 * self.blob_budget_bytes).min(self.all_pools_bytes(Purpose::Delivering))
    }

    /// How far the rings to receivers here grow together.
    pub(crate) fn all_rings_bytes(self) -> usize {
        self.total_bytes / 8
    }

    /// What may wait on the way from each of so many hosts, and on the way to each.
    pub(crate) fn allowance_bytes(self, hosts: usize) -> u64 {
        // Every host is told of a change, so it changes only as the number of hosts doubles.
        (self.total_bytes / 8 / hosts.next_power_of_two()).min(self.blob_budget_bytes) as u64
    }
}

/// What a sender is told of a message that can never cross.
pub(crate) fn over_budget(need_bytes: usize, budget_bytes: usize) -> String {
    format!(
        "a message needs {need_bytes} bytes, and the other bridge's --blob-budget is {budget_bytes}, \
         which is at most a quarter of its --memory"
    )
}
