//! A client of shared state.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::os::fd::AsRawFd;

use nearwire::state::{Client, ClientBuilder, Event, Value};
use nearwire::{Blob, Domain, PayloadType};

use crate::argument::{self, Builder, Text, array, given, invalid, known, make, timeout};
use crate::event::{give, nw_event, nw_kind};
use crate::status::nw_status::{NW_NO_VALUE, NW_TIMED_OUT};
use crate::status::{Failure, Outcome, free, guard, nw_status};

/// A client of shared state.
pub struct nw_state {
    client: Client,
    domain: Domain,
}

/// In the child of a fork, no thread would ever answer.
fn usable(state: Option<&nw_state>) -> Outcome<&Client> {
    let state = given(state, "client")?;
    state.domain.check_process()?;
    Ok(&state.client)
}

/// Options of a state client. With no topics and no patterns, it only writes and gets.
#[repr(C)]
pub struct nw_state_options<'a> {
    pub struct_size: usize,
    /// The default is the environment's.
    pub domain: Option<&'a Domain>,
    /// Writes go to all, and each update is reported once. The default is `broker`.
    pub brokers: *const Text<'a>,
    pub broker_count: usize,
    pub topics: *const Text<'a>,
    pub topic_count: usize,
    /// Not zero to subscribe to every topic.
    pub all_topics: u32,
    /// Not zero to sync only at `nw_state_sync`.
    pub manual_sync: u32,
    /// How often a sync is tried, each time with the next broker. The default is twice.
    pub sync_attempts: usize,
    /// The default is one second.
    pub probe_interval_ns: i64,
    /// How long a broker may be silent before the next is asked. The default is three seconds.
    pub timeout_ns: i64,
    /// It subscribes to the topics that match any of these too. A `*` is any text.
    pub patterns: *const Text<'a>,
    pub pattern_count: usize,
}

/// Starts a client, which reconnects and catches up unaided. No broker need be there yet. The caller
/// closes `client`.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_state_open(
    options: *const nw_state_options<'_>,
    client: Option<&mut *mut nw_state>,
) -> nw_status {
    guard(|| {
        // SAFETY: the contract on options.
        let options = unsafe { argument::options(options) }?;
        // SAFETY: the contract on buffers.
        let (brokers, topics, patterns) = unsafe {
            (
                array(options.brokers, options.broker_count, "brokers")?,
                array(options.topics, options.topic_count, "topics")?,
                array(options.patterns, options.pattern_count, "patterns")?,
            )
        };
        let domain = crate::domain::or_default(options.domain)?;
        let mut builder = Client::builder()
            .domain(&domain)
            .with(options.all_topics, |it, _| it.all_topics())
            .auto_sync(options.manual_sync == 0)
            .with(options.sync_attempts, |it, attempts| {
                it.sync_retries((attempts - 1).try_into().unwrap_or(u32::MAX))
            })
            .with_time(
                options.probe_interval_ns,
                "probe_interval_ns",
                ClientBuilder::probe_interval,
            )?
            .with_time(options.timeout_ns, "timeout_ns", ClientBuilder::timeout)?;
        for broker in brokers {
            builder = builder.broker(broker.get("brokers")?);
        }
        for topic in topics {
            builder = builder.topic(topic.get("topics")?);
        }
        for pattern in patterns {
            builder = builder.matching(pattern.get("patterns")?);
        }
        make(client, "client", || Ok(nw_state { client: builder.start()?, domain }))
    })
}

/// Closes a client. What it has dispatched is still delivered.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn nw_state_close(client: Option<Box<nw_state>>) -> nw_status {
    free(client)
}

/// Writes the 16 bytes that mark this client's writes into the caller's buffer.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_state_uuid(client: Option<&nw_state>, uuid: *mut u8) -> nw_status {
    guard(|| {
        // SAFETY: by the contract, the buffer has its stated size.
        *given(unsafe { uuid.cast::<[u8; 16]>().as_mut() }, "uuid")? = usable(client)?.uuid().0;
        Ok(())
    })
}

/// # Safety
///
/// The contract on buffers.
unsafe fn value<'a>(
    payload: *const c_void,
    payload_bytes: usize,
    blob: Option<&'a Blob>,
    payload_type: Option<&'a PayloadType>,
) -> Outcome<Value<'a>> {
    // SAFETY: the caller's promise.
    let value = match (unsafe { array::<u8>(payload.cast(), payload_bytes, "payload") }?, blob) {
        (payload, None) => Value::from(payload),
        ([], Some(blob)) => Value::from(blob),
        _ => return Err(invalid("blob", "goes only with an empty payload")),
    };
    Ok(payload_type.map_or(value, |declared| value.payload_type(declared)))
}

/// Sends a write to every broker, waiting only for room. The value is a copy of the payload, or else
/// `blob` if that is not null. Unless `sequence` is null, it is set to the write's number.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_state_dispatch(
    client: Option<&nw_state>,
    kind: MaybeUninit<nw_kind>,
    topic: Text<'_>,
    payload: *const c_void,
    payload_bytes: usize,
    blob: Option<&Blob>,
    sequence: Option<&mut u64>,
) -> nw_status {
    // SAFETY: the contract on buffers.
    unsafe {
        nw_state_dispatch_typed(client, kind, topic, payload, payload_bytes, blob, None, sequence)
    }
}

/// As `nw_state_dispatch`, and declares the value's type unless `payload_type` is null.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_state_dispatch_typed(
    client: Option<&nw_state>,
    kind: MaybeUninit<nw_kind>,
    topic: Text<'_>,
    payload: *const c_void,
    payload_bytes: usize,
    blob: Option<&Blob>,
    payload_type: Option<&PayloadType>,
    sequence: Option<&mut u64>,
) -> nw_status {
    guard(|| {
        // SAFETY: the contract on buffers.
        let value = unsafe { value(payload, payload_bytes, blob, payload_type) }?;
        *sequence.unwrap_or(&mut 0) =
            usable(client)?.dispatch(known(kind)?.into(), topic.get("topic")?, value)?;
        Ok(())
    })
}

/// Writes a topic's state as `nw_state_dispatch` does, and waits until each broker that answers has it.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_state_set(
    client: Option<&nw_state>,
    topic: Text<'_>,
    payload: *const c_void,
    payload_bytes: usize,
    blob: Option<&Blob>,
    timeout_ns: i64,
) -> nw_status {
    // SAFETY: the contract on buffers.
    unsafe { nw_state_set_typed(client, topic, payload, payload_bytes, blob, None, timeout_ns) }
}

/// As `nw_state_set`, and declares the value's type unless `payload_type` is null.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_state_set_typed(
    client: Option<&nw_state>,
    topic: Text<'_>,
    payload: *const c_void,
    payload_bytes: usize,
    blob: Option<&Blob>,
    payload_type: Option<&PayloadType>,
    timeout_ns: i64,
) -> nw_status {
    guard(|| {
        // SAFETY: the contract on buffers.
        let value = unsafe { value(payload, payload_bytes, blob, payload_type) }?;
        Ok(usable(client)?.set(topic.get("topic")?, value, timeout(timeout_ns, "timeout_ns")?)?)
    })
}

/// As `nw_state_set_typed`, if the topic's value is the `expected` bytes or, if that is null, if it has no value.
/// `is_written` says whether it was. All brokers decide together, so it fails unless all of the client's brokers and all
/// their peers answer, and each names all the others as peers.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn nw_state_compare_and_set(
    client: Option<&nw_state>,
    topic: Text<'_>,
    expected: *const c_void,
    expected_bytes: usize,
    payload: *const c_void,
    payload_bytes: usize,
    blob: Option<&Blob>,
    payload_type: Option<&PayloadType>,
    timeout_ns: i64,
    is_written: Option<&mut bool>,
) -> nw_status {
    guard(|| {
        let (place, timeout) =
            (given(is_written, "is_written")?, timeout(timeout_ns, "timeout_ns")?);
        // SAFETY: the contract on buffers.
        let (old, value) = unsafe {
            (
                array::<u8>(expected.cast(), expected_bytes, "expected")?,
                value(payload, payload_bytes, blob, payload_type)?,
            )
        };
        let old = (!expected.is_null()).then_some(old);
        *place = usable(client)?.compare_and_set(topic.get("topic")?, old, value, timeout)?;
        Ok(())
    })
}

/// Deletes a topic's value, if it has one, and waits as `nw_state_set` does.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn nw_state_delete(
    client: Option<&nw_state>,
    topic: Text<'_>,
    timeout_ns: i64,
) -> nw_status {
    guard(|| Ok(usable(client)?.delete(topic.get("topic")?, timeout(timeout_ns, "timeout_ns")?)?))
}

/// Asks the brokers for a topic's value, which comes as an update that the caller frees. It fails with
/// `NW_NO_VALUE` if there is none.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn nw_state_get(
    client: Option<&nw_state>,
    topic: Text<'_>,
    timeout_ns: i64,
    event: Option<&mut *const nw_event>,
) -> nw_status {
    guard(|| {
        let (topic, place) = (topic.get("topic")?, given(event, "event")?);
        let update = usable(client)?.get(topic, timeout(timeout_ns, "timeout_ns")?)?;
        let none = || Failure::new(NW_NO_VALUE, format_args!("the topic {topic:?} has no value"));
        *place = give(Event::Update(update.ok_or_else(none)?));
        Ok(())
    })
}

/// Has all that the client subscribes to reported as a snapshot. Updates then go on from there.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn nw_state_sync(client: Option<&nw_state>) -> nw_status {
    guard(|| Ok(usable(client)?.sync()?))
}

/// Waits for the next event, which the caller frees.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn nw_state_recv(
    client: Option<&nw_state>,
    timeout_ns: i64,
    event: Option<&mut *const nw_event>,
) -> nw_status {
    guard(|| {
        let place = given(event, "event")?;
        let next = usable(client)?.recv_timeout(timeout(timeout_ns, "timeout_ns")?);
        *place = give(next.ok_or_else(|| Failure::new(NW_TIMED_OUT, "no event has come"))?);
        Ok(())
    })
}

/// A descriptor that is readable whenever there may be an event. When it is, call `nw_state_recv` with a timeout of zero
/// until that gives `NW_TIMED_OUT`. It is the client's: never read or close it.
///
/// Threads: any.
#[unsafe(no_mangle)]
pub extern "C" fn nw_state_descriptor(
    client: Option<&nw_state>,
    descriptor: Option<&mut c_int>,
) -> nw_status {
    guard(|| {
        *given(descriptor, "descriptor")? = usable(client)?.descriptor()?.as_raw_fd();
        Ok(())
    })
}
