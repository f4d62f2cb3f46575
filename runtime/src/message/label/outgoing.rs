//! The labels of one outbox, which all its rings share.

use std::sync::Arc;

use super::context::{Context, Contexts, GROUP_HEAD_BYTES, write_group, write_route};
use super::{
    Caption, DEFAULT_LABEL, MAX_DEFINITION_BYTES, MAX_LABELS, MAX_TABLE_BYTES, Role, Routing, Way,
    write_action,
};
use crate::message::action::Digest;
use crate::service::descriptions::SentTypes;
use crate::types::payload_type::KnownTypes;
use crate::types::sparse_table::{self, SparseTable};
use crate::types::text_key::{
    NO_OUTLINE, SPARE_OUTLINE_BITS, TextKey, is_short, long_texts_are_equal, mix,
};
use crate::{Address, Envelope, PayloadType, Priority, Reference};

/// A label's number. It means something only within its epoch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Label {
    pub(crate) number: u16,
    pub(crate) epoch: u64,
}

impl Label {
    /// The label [`DEFAULT_LABEL`], which is valid in every epoch.
    pub(super) const DEFAULT: Self = Self { number: DEFAULT_LABEL, epoch: 0 };
}

#[derive(Debug)]
pub(crate) struct Labels {
    entries: SparseTable<Entry>,
    /// The first epoch is 1.
    epoch: u64,
    /// For the labels with no context of [`Action`](crate::Action)s: the handle's serial and the label's number, found by the
    /// serial's low bits. Handles that are made together so never collide. Its length is a power of two, or zero.
    handles: Vec<(u64, u16)>,
    /// The numbers of the context and the label that were last found for no action. The messages of guests mostly have
    /// the same as the one before.
    recent: Option<(u16, u16)>,
    /// For the labels that stand for a type alone: its fingerprint and the label's number, found by the fingerprint's
    /// low bits. It is empty until a type is sent, and an unused place has the number [`DEFAULT_LABEL`].
    typed: Box<[(u64, u16)]>,
    /// The described types of this epoch, which a reader must keep.
    described: KnownTypes,
    /// The long actions, one after another.
    texts: Vec<u8>,
    /// The length of all actions together, which a reader must keep.
    action_bytes: usize,
    contexts: Contexts,
    /// The group that all the outbox's messages have. It is added to each definition.
    group: Option<Arc<Address>>,
    /// Where a definition is put together.
    definition: Vec<u8>,
}

/// So many that the few types of one outbox seldom take each other's place.
const TYPED_PLACES: usize = 128;

#[inline(always)]
fn typed_place(declared: &PayloadType) -> usize {
    declared.fingerprint() as usize % TYPED_PLACES
}

/// The parts of a [`TextKey`], laid out so that two entries fill a line.
#[derive(Clone, Copy, Debug)]
#[repr(C, align(32))]
struct Entry {
    /// For a long action: where that starts and ends in `texts`.
    words: [u64; 2],
    /// The hash of the action and the context.
    hash: u64,
    outline: u32,
    context: u16,
    number: u16,
}

impl sparse_table::Entry for Entry {
    const EMPTY: Self = Self { words: [0; 2], hash: 0, outline: NO_OUTLINE, context: 0, number: 0 };

    #[inline(always)]
    fn is_empty(&self) -> bool {
        self.outline == NO_OUTLINE
    }

    fn hash(&self) -> u64 {
        self.hash
    }
}

impl Labels {
    pub(crate) fn new(group: Option<Arc<Address>>) -> Self {
        let (entries, handles, recent, texts, contexts, definition) = Default::default();
        Self {
            entries,
            epoch: 1,
            handles,
            recent,
            typed: Box::default(),
            described: KnownTypes::default(),
            texts,
            action_bytes: 0,
            contexts,
            group,
            definition,
        }
    }

    /// The caption of a message, if it has a label yet.
    #[inline(always)]
    pub(crate) fn caption<'a>(
        &mut self,
        envelope: &Envelope<'a>,
        payload_bytes: usize,
    ) -> Option<Caption<'a>> {
        if !envelope.is_spelt(payload_bytes) {
            return Some(Caption { label: self.find(envelope)?, spelling: "".into() });
        }
        let number = match envelope.payload_type {
            None => DEFAULT_LABEL,
            Some(declared) => match self.recent_typed(declared) {
                Some(number) => number,
                None => self.find_and_keep_for_type(declared)?,
            },
        };
        Some(Caption { label: Label { number, epoch: self.epoch }, spelling: envelope.spelling() })
    }

    /// The caption of a message of [`Way::Typed`] or [`Way::TypedLong`], if its type has been sent lately.
    #[inline(always)]
    pub(crate) fn recent_caption<'a>(&self, envelope: &Envelope<'a>) -> Option<Caption<'a>> {
        let label = Label { number: self.recent_typed(envelope.payload_type?)?, epoch: self.epoch };
        Some(Caption { label, spelling: envelope.spelling() })
    }

    /// The caption of a message with a short action, if that takes no search.
    #[inline(always)]
    pub(crate) fn short_caption<'a>(
        &self,
        envelope: &Envelope<'a>,
        payload_bytes: usize,
    ) -> Option<Caption<'a>> {
        match envelope.way(payload_bytes) {
            Way::Short => Some(Caption::with_default_label(envelope)),
            Way::Typed => self.recent_caption(envelope),
            Way::Long | Way::TypedLong | Way::Other => None,
        }
    }

    #[inline(always)]
    fn recent_typed(&self, declared: &PayloadType) -> Option<u16> {
        let &(fingerprint, number) = self.typed.get(typed_place(declared))?;
        (fingerprint == declared.fingerprint() && number != DEFAULT_LABEL).then_some(number)
    }

    #[inline(never)]
    fn find_and_keep_for_type(&mut self, declared: &PayloadType) -> Option<u16> {
        let number = self.find_with_context(b"", Some(declared), None)?;
        if self.typed.is_empty() {
            self.typed = [(0, DEFAULT_LABEL); TYPED_PLACES].into();
        }
        self.typed[typed_place(declared)] = (declared.fingerprint(), number);
        Some(number)
    }

    /// The same, unless the message needs more than an inline record.
    #[inline(always)]
    pub(crate) fn caption_if_inline<'a>(
        &mut self,
        envelope: &Envelope<'a>,
        payload_bytes: usize,
    ) -> Option<Caption<'a>> {
        if envelope.is_inline_with(payload_bytes) {
            self.caption(envelope, payload_bytes)
        } else {
            None
        }
    }

    /// The caption of a message that is within the limits.
    #[inline]
    pub(crate) fn caption_or_add<'a>(
        &mut self,
        envelope: &Envelope<'a>,
        payload_bytes: usize,
    ) -> Caption<'a> {
        self.caption(envelope, payload_bytes).unwrap_or_else(|| {
            let (spelling, rest) = envelope.split_off_text(payload_bytes);
            Caption { label: self.add(&rest), spelling }
        })
    }

    /// The label that stands for an envelope's action and context, if there is one yet.
    #[inline(always)]
    pub(crate) fn find(&mut self, envelope: &Envelope<'_>) -> Option<Label> {
        let Envelope { action, payload_type, routing, handle, .. } = *envelope;
        let mark = mark(payload_type, routing);
        let number = if mark == OTHER_CONTEXT {
            self.find_with_context(action.as_bytes(), payload_type, routing)?
        } else if let (NO_CONTEXT, Some(&Digest { serial: handle, .. })) = (mark, handle) {
            match self.handles.get(handle as usize & self.handles.len().wrapping_sub(1)) {
                Some(&(serial, number)) if serial == handle => number,
                _ => self.find_and_keep_for_handle(action.as_bytes(), handle)?,
            }
        } else {
            self.find_marked(action.as_bytes(), mark)?
        };
        Some(Label { number, epoch: self.epoch })
    }

    /// For a context that its mark says all of. A function of its own, or each place that sends would have a copy.
    #[inline(never)]
    fn find_marked(&self, action: &[u8], mark: u32) -> Option<u16> {
        Some(self.find_entry(action, marked_key(action, mark), |_| true)?.number)
    }

    #[inline(always)]
    fn find_with_context(
        &mut self,
        action: &[u8],
        payload_type: Option<&PayloadType>,
        routing: Option<&Routing<'_>>,
    ) -> Option<u16> {
        if let (Some((context, number)), []) = (self.recent, action)
            && is_context(self.contexts.get(context), payload_type, routing)
        {
            return Some(number);
        }
        self.look_up_with_context(action, payload_type, routing)
    }

    #[inline(never)]
    fn look_up_with_context(
        &mut self,
        action: &[u8],
        payload_type: Option<&PayloadType>,
        routing: Option<&Routing<'_>>,
    ) -> Option<u16> {
        let &Entry { context, number, .. } = self.find_entry(
            action,
            key_with_context(action, payload_type, routing),
            #[inline(always)]
            |number| is_context(self.contexts.get(number), payload_type, routing),
        )?;
        if action.is_empty() {
            self.recent = Some((context, number));
        }
        Some(number)
    }

    #[inline(always)]
    fn find_entry(
        &self,
        action: &[u8],
        key: TextKey,
        is_context: impl Fn(u16) -> bool,
    ) -> Option<&Entry> {
        self.entries.find(
            key.hash,
            #[inline(always)]
            |entry| {
                let has_action = entry.outline == key.outline
                    && if is_short(action) {
                        entry.words[0] == key.words[0] && entry.words[1] == key.words[1]
                    } else {
                        let text = self.texts.get(entry.words[0] as usize..entry.words[1] as usize);
                        text.is_some_and(|text| long_texts_are_equal(action, text))
                    };
                has_action && is_context(entry.context)
            },
        )
    }

    #[cold]
    #[inline(never)]
    fn find_and_keep_for_handle(&mut self, action: &[u8], handle: u64) -> Option<u16> {
        let number = self.find_marked(action, NO_CONTEXT)?;
        let places = (2 * self.entries.len()).next_power_of_two().max(16);
        if self.handles.len() < places {
            self.handles = vec![(0, 0); places];
        }
        let place = handle as usize & (self.handles.len() - 1);
        self.handles[place] = (handle, number);
        Some(number)
    }

    /// As [`find`](Self::find), for an envelope that is within the limits.
    #[inline]
    pub(crate) fn find_or_add(&mut self, envelope: &Envelope<'_>) -> Label {
        self.find(envelope).unwrap_or_else(|| self.add(envelope))
    }

    /// A full table forgets all, and starts the next epoch.
    #[inline(never)]
    fn add(&mut self, envelope: &Envelope<'_>) -> Label {
        let Envelope { action, payload_type, routing, .. } = *envelope;
        // A reader keeps the group with each context, the empty one too.
        let group_bytes =
            self.group.as_ref().map_or(0, |group| group.as_str().len() + GROUP_HEAD_BYTES);
        let kept_bytes =
            self.action_bytes + self.contexts.total_bytes + (self.contexts.len() + 1) * group_bytes;
        if self.next_number() == MAX_LABELS || kept_bytes + MAX_DEFINITION_BYTES > MAX_TABLE_BYTES {
            self.start_next_epoch();
        }
        if let Some(declared) = envelope.described_type() {
            while !self.described.add(declared) {
                self.start_next_epoch();
            }
        }
        self.definition.clear();
        write_context(envelope, &mut self.definition);
        let context = self.contexts.number_of(&self.definition, |_| {
            Some(Context {
                payload_type: payload_type.cloned(),
                route: routing.map(Routing::route),
                group: routing.and_then(|routing| routing.group).cloned().map(Arc::new),
            })
        });
        let context = context.expect("no context of ours is refused");

        let mut key = match mark(payload_type, routing) {
            OTHER_CONTEXT => key_with_context(action.as_bytes(), payload_type, routing),
            mark => marked_key(action.as_bytes(), mark),
        };
        if !is_short(action.as_bytes()) {
            key.words =
                [self.texts.len(), self.texts.len() + action.len()].map(|offset| offset as u64);
            // Doubling from any other size would pass the table's limit.
            let capacity = (self.texts.len() + action.len()).next_power_of_two();
            self.texts.reserve_exact(capacity - self.texts.len());
            self.texts.extend(action.as_bytes());
        }
        self.action_bytes += action.len();
        let number = self.next_number() as u16;
        self.entries.insert(Entry {
            words: key.words,
            hash: key.hash,
            outline: key.outline,
            context,
            number,
        });
        Label { number, epoch: self.epoch }
    }

    fn next_number(&self) -> usize {
        usize::from(DEFAULT_LABEL) + 1 + self.entries.len()
    }

    fn start_next_epoch(&mut self) {
        self.epoch += 1;
        self.entries.clear();
        self.handles.fill((0, 0));
        self.recent = None;
        self.typed.fill((0, DEFAULT_LABEL));
        self.described.clear();
        self.texts.clear();
        self.action_bytes = 0;
        self.contexts.clear();
    }

    /// The payload of the record that defines a message's label.
    pub(crate) fn definition(&mut self, envelope: &Envelope<'_>, caption: Caption<'_>) -> &[u8] {
        self.definition.clear();
        write_action(
            if caption.spelling.text().is_empty() { envelope.action } else { "" },
            &mut self.definition,
        );
        write_context(envelope, &mut self.definition);
        if let Some(group) = &self.group {
            write_group(group, &mut self.definition);
        }
        &self.definition
    }
}

fn write_context(envelope: &Envelope<'_>, bytes: &mut Vec<u8>) {
    PayloadType::write(envelope.payload_type, bytes);
    if let Some(routing) = envelope.routing {
        write_route(routing, bytes);
        if let Some(group) = routing.group {
            write_group(group, bytes);
        }
    }
}

/// Marks in a key's outline. The commonest contexts have one each, and so need no comparing.
const NO_CONTEXT: u32 = 0;
const CALL: u32 = SPARE_OUTLINE_BITS[0];
const REPLY: u32 = SPARE_OUTLINE_BITS[1];
const OTHER_CONTEXT: u32 = SPARE_OUTLINE_BITS[2];

#[inline(always)]
fn mark(payload_type: Option<&PayloadType>, routing: Option<&Routing<'_>>) -> u32 {
    match (payload_type, routing) {
        (None, None) => NO_CONTEXT,
        (
            None,
            Some(&Routing {
                role, from: None, to: 0, priority: Priority::Normal, group: None, ..
            }),
        ) => match role {
            Role::Message => CALL,
            Role::Reply => REPLY,
            Role::Refusal | Role::Control => OTHER_CONTEXT,
        },
        _ => OTHER_CONTEXT,
    }
}

#[inline(always)]
fn marked_key(action: &[u8], mark: u32) -> TextKey {
    let key = TextKey::of(action);
    TextKey { hash: key.hash ^ u64::from(mark), outline: key.outline | mark, ..key }
}

/// The hash takes in those parts of the context of which one outbox may have many.
#[inline(always)]
fn key_with_context(
    action: &[u8],
    payload_type: Option<&PayloadType>,
    routing: Option<&Routing<'_>>,
) -> TextKey {
    let mut digest = payload_type.map_or(0, PayloadType::fingerprint);
    if let Some(Routing { role, from, to, group, .. }) = routing {
        digest ^= (*role as u64 + 1) << 56 ^ to;
        digest ^= from.map_or(0, |from| {
            from.incarnation().worker.rotate_left(24) ^ from.incarnation().process.as_u128() as u64
        });
        digest ^= group.map_or(0, |group| TextKey::of(group.as_str().as_bytes()).hash);
    }
    let key = TextKey::of(action);
    let hash = mix(key.hash ^ digest, 0x9e37_79b9_7f4a_7c15);
    TextKey { hash, outline: key.outline | OTHER_CONTEXT, ..key }
}

#[inline(always)]
fn is_context(
    context: &Context,
    payload_type: Option<&PayloadType>,
    routing: Option<&Routing<'_>>,
) -> bool {
    let has_routing = match (&context.route, routing) {
        (Some(route), Some(routing)) => {
            (route.role, route.to, route.priority) == (routing.role, routing.to, routing.priority)
                && route.from.as_ref().map(Reference::incarnation)
                    == routing.from.map(Reference::incarnation)
                && context.group.as_deref() == routing.group
        }
        (route, routing) => route.is_none() && routing.is_none(),
    };
    has_routing && context.payload_type.as_ref() == payload_type
}

/// The labels that the reader of one ring has been told of.
#[derive(Debug, Default)]
pub(crate) struct LabelSet {
    /// Whether it has the label [`DEFAULT_LABEL`]. The reader keeps that through all epochs.
    has_default: bool,
    epoch: u64,
    bits: Vec<u64>,
    /// Made by the first described type.
    types: Option<Box<SentTypes>>,
}

impl LabelSet {
    #[inline(always)]
    pub(crate) fn contains(&self, Label { number, epoch }: Label) -> bool {
        if number == DEFAULT_LABEL {
            return self.has_default;
        }
        let word = self.bits.get(usize::from(number / 64));
        self.epoch == epoch && word.is_some_and(|word| word >> (number % 64) & 1 != 0)
    }

    /// Forgets those of an earlier epoch.
    pub(crate) fn insert(&mut self, Label { number, epoch }: Label) {
        if std::mem::replace(&mut self.epoch, epoch) != epoch {
            self.bits.clear();
        }
        self.has_default |= number == DEFAULT_LABEL;
        let word = usize::from(number / 64);
        if self.bits.len() <= word {
            self.bits.resize(word + 1, 0);
        }
        self.bits[word] |= 1 << (number % 64);
    }

    /// The types that the reader has been sent descriptions of.
    pub(crate) fn types(&mut self) -> &mut SentTypes {
        self.types.get_or_insert_default()
    }

    pub(crate) fn clear(&mut self) {
        self.types = None;
        self.has_default = false;
        self.bits.clear();
    }
}
