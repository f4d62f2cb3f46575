//! The limits on what a program may ask for. Anything past one is refused at once.

use nearwire_shm::ring;

/// The longest name of a worker or a domain, in bytes of UTF-8.
pub const MAX_NAME_BYTES: usize = 255;

/// The longest action, in bytes of UTF-8.
pub const MAX_ACTION_BYTES: usize = 255;

/// The longest name of a declared payload type, of a field, or of a schema's encoding, in bytes of UTF-8.
pub const MAX_TYPE_NAME_BYTES: usize = 128;

/// The most fields of a declared type, with those of its nested structs. An array counts as one of its elements does.
pub const MAX_FIELDS: usize = 1024;

/// How deep structs may be nested in a declared type, which itself counts as the first.
pub const MAX_FIELD_DEPTH: usize = 16;

/// The largest foreign schema of a declared type.
pub const MAX_SCHEMA_BYTES: usize = 256 << 10;

/// The smallest ring.
pub const MIN_RING_BYTES: usize = 4 << 10;

/// The size that a ring grows to, unless its receiver chooses another.
pub const DEFAULT_RING_BYTES: usize = 192 << 10;

/// The largest ring.
pub const MAX_RING_BYTES: usize = ring::MAX_SEGMENT_BYTES;

/// The greatest alignment that a plain payload may need.
pub const MAX_ALIGN_BYTES: usize = nearwire_shm::LINE_BYTES;

/// The largest payload. One that is too large for its ring must also fit the blob budget.
pub const MAX_PAYLOAD_BYTES: usize = (1 << 40) - 1;

/// The most blobs in one message.
pub const MAX_BLOBS: usize = 1 << 20;

/// The greatest alignment of a pooled blob.
pub const MAX_BLOB_ALIGN_BYTES: usize = nearwire_shm::arena::MAX_ALIGN_BYTES;

/// The most dimensions of an array, as in NumPy.
pub const MAX_DIMENSIONS: usize = 64;

/// The largest header of an array, which spells out its element type.
pub const MAX_ARRAY_HEADER_BYTES: usize = 1 << 20;

/// The most fields of an array's element type, with those of its nested structs. Each gap between fields counts as one.
pub const MAX_ARRAY_FIELDS: usize = 1 << 14;

/// The largest element of an array, which is NumPy's.
pub const MAX_ELEMENT_BYTES: usize = i32::MAX as usize;

/// The largest backing of a blob.
pub const MAX_BACKING_BYTES: usize = (1 << 48) - 1;

/// The most bytes that describe a custom backing.
pub const MAX_CUSTOM_DATA_BYTES: usize = 1536;

/// The most descriptors of a custom backing.
pub const MAX_CUSTOM_DESCRIPTORS: usize = 16;

/// The most blobs that may be lent to one process at a time.
pub const MAX_LOANS: usize = (256 << 16) - 256;

/// The most threads in a system's pool.
pub const MAX_POOL_THREADS: usize = 4096;

/// How many unread rings may lie waiting for one worker after their senders have finished with them. New links to that
/// worker then meet back-pressure.
pub const MAX_LEFT_RINGS: usize = 8192;

/// As [`MAX_LEFT_RINGS`], for the memory that those rings take.
pub const MAX_LEFT_RING_BYTES: usize = 256 << 20;

/// How many monitors, exit links and exit requests may wait for a stopped process. Further ones are refused.
pub const MAX_WAITING_REQUESTS: usize = 4096;

/// The longest filter of a subscription, in bytes.
pub const MAX_FILTER_BYTES: usize = 4096;

/// The most patterns that one worker, or one state client, may subscribe to.
pub const MAX_PATTERNS: usize = 1024;

/// What one worker's patterns may take together, with their filters and other options.
pub const MAX_PATTERN_LIST_BYTES: usize = 2 << 20;

/// The greatest depth of a lossy subscription, and the longest history of a publisher.
pub const MAX_DEPTH: usize = 1 << 16;

/// The greatest prefetch of a queue's member.
pub const MAX_PREFETCH: usize = 1 << 16;

/// The most actions of one publisher whose latest message is kept: for a subscriber at one priority, or for late ones.
pub const MAX_LATEST_ACTIONS: usize = 1 << 16;

/// The most shared memory in which a publisher keeps the latest message of each action, for one subscriber at one
/// priority. It takes only what it needs.
pub const MAX_LATEST_TABLE_BYTES: usize = 256 << 20;

/// The largest payload that lies in that memory. A larger one travels as a blob.
pub const MAX_LATEST_INLINE_BYTES: usize = 8 << 10;

/// The longest name of a topic, in bytes.
pub const MAX_TOPIC_BYTES: usize = 255;

/// The largest value of a topic that is not a blob.
pub const MAX_VALUE_BYTES: usize = 8 << 20;

/// The most topics that a state client may subscribe to by name.
pub const MAX_NAMED_TOPICS: usize = 1 << 16;

/// The largest blob that a broker with a store takes as a value.
pub const MAX_STORED_BLOB_BYTES: usize = 2 << 30;

/// The longest pattern for topics, in bytes.
pub const MAX_TOPIC_PATTERN_BYTES: usize = 1024;

/// The most brokers of a state client, and the most peers that a broker may be given.
pub const MAX_BROKERS: usize = 64;

/// The largest message in a journal: its payload and its blobs together.
pub const MAX_JOURNAL_MESSAGE_BYTES: usize = 1 << 30;

/// The most named writers of one journal.
pub const MAX_JOURNAL_WRITERS: usize = 1 << 16;

/// The most cursors of one journal.
pub const MAX_JOURNAL_CURSORS: usize = 1 << 16;

/// The longest comment of an alarm, in bytes of UTF-8.
pub const MAX_COMMENT_BYTES: usize = 1024;

/// The most alarms that one process may have raised in a domain.
pub const MAX_ALARMS: usize = 1024;

/// The most declared types that inspection lists for one publisher. Further ones are published all the same.
pub const MAX_LISTED_TYPES: usize = 16;
