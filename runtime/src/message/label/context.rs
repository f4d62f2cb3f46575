//! All that a label stands for besides its action, and the bytes in which that crosses a ring.
//!
//! The bytes are a declared type, a route and a group, in that order. Each may be missing.

use std::sync::Arc;

use foldhash::HashMap;

use super::{Role, Route, Routing};
use crate::{Address, PayloadType, Reference};

/// Start a route and a group. [`PayloadType::write`] starts with neither.
const ROUTED: u8 = 0xff;
const GROUPED: u8 = 0xfd;

/// What comes before a group's name.
pub(super) const GROUP_HEAD_BYTES: usize = 3;

#[derive(Clone, Debug, Default)]
pub(crate) struct Context {
    pub(crate) payload_type: Option<PayloadType>,
    pub(crate) route: Option<Route>,
    pub(crate) group: Option<Arc<Address>>,
}

/// The context of most messages.
static EMPTY: Context = Context { payload_type: None, route: None, group: None };

pub(super) fn write_route(routing: &Routing<'_>, bytes: &mut Vec<u8>) {
    bytes.extend([ROUTED, routing.role as u8, routing.priority as u8]);
    bytes.extend(routing.to.to_le_bytes());
    write_text(&routing.from.map(Reference::to_string).unwrap_or_default(), bytes);
}

pub(super) fn write_group(group: &Address, bytes: &mut Vec<u8>) {
    bytes.push(GROUPED);
    write_text(group.as_str(), bytes);
}

fn write_text(text: &str, bytes: &mut Vec<u8>) {
    bytes.extend((text.len() as u16).to_le_bytes());
    bytes.extend(text.as_bytes());
}

fn read_text(bytes: &[u8]) -> Option<(&str, &[u8])> {
    let (&length, rest) = bytes.split_first_chunk()?;
    let (text, rest) = rest.split_at_checked(u16::from_le_bytes(length).into())?;
    Some((str::from_utf8(text).ok()?, rest))
}

impl Context {
    /// Gives nothing if the bytes are malformed. `find_type` gives the described type that has a fingerprint.
    pub(super) fn parse(
        bytes: &[u8],
        find_type: impl FnOnce(u64) -> Option<PayloadType>,
    ) -> Option<Self> {
        let (payload_type, mut bytes) = PayloadType::read(bytes, find_type)?;
        let mut context = Self { payload_type, ..Self::default() };
        if let [ROUTED, role, priority, ref rest @ ..] = *bytes {
            let (&to, rest) = rest.split_first_chunk()?;
            let (from, rest) = read_text(rest)?;
            context.route = Some(Route {
                role: *Role::ALL.get(usize::from(role))?,
                from: if from.is_empty() { None } else { Some(from.parse().ok()?) },
                to: u64::from_le_bytes(to),
                priority: priority.try_into().ok()?,
            });
            bytes = rest;
        }
        if let [GROUPED, ref rest @ ..] = *bytes {
            let (group, rest) = read_text(rest)?;
            context.group = Some(Arc::new(group.parse().ok()?));
            bytes = rest;
        }
        bytes.is_empty().then_some(context)
    }
}

/// The contexts of one table of labels. Thousands of actions usually share a few.
#[derive(Debug, Default)]
pub(super) struct Contexts {
    /// By number, less one. Number 0 is the empty context.
    all: Vec<Context>,
    numbers: HashMap<Box<[u8]>, u16>,
    /// The length of their bytes together.
    pub(super) total_bytes: usize,
}

impl Contexts {
    #[inline(always)]
    pub(super) fn get(&self, number: u16) -> &Context {
        self.all.get(usize::from(number).wrapping_sub(1)).unwrap_or(&EMPTY)
    }

    /// The number of the context with these bytes. If it is new, `parse` makes it or refuses it.
    pub(super) fn number_of(
        &mut self,
        bytes: &[u8],
        parse: impl FnOnce(&[u8]) -> Option<Context>,
    ) -> Option<u16> {
        if bytes.is_empty() {
            return Some(0);
        }
        if let Some(&number) = self.numbers.get(bytes) {
            return Some(number);
        }
        self.all.push(parse(bytes)?);
        self.numbers.insert(bytes.into(), self.all.len() as u16);
        self.total_bytes += bytes.len();
        Some(self.all.len() as u16)
    }

    pub(super) fn len(&self) -> usize {
        self.all.len()
    }

    pub(super) fn clear(&mut self) {
        self.all.clear();
        self.numbers.clear();
        self.total_bytes = 0;
    }
}
