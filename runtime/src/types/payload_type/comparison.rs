//! Whether a payload that its sender declared as one type can be read as another.

use std::sync::atomic::Ordering::Relaxed;

use super::{Field, PayloadType, Stored};
use crate::{Error, Result};

impl PayloadType {
    /// Whether a payload, as its sender `declared` it, can be read as this type. The names must be the same, and then:
    ///
    /// | The two types | Must have |
    /// |---|---|
    /// | both list their fields | this type's fields as the first of the sender's. The value is then the start of the payload |
    /// | one or both list none | the same size and alignment |
    /// | have foreign schemas | the same encoding. Whether the schemas agree is for that encoding's library to say |
    #[inline]
    pub fn accepts(&self, declared: Option<&Self>, payload_bytes: usize) -> bool {
        declared.is_some_and(|declared| {
            declared.fits(payload_bytes) && (declared == self || self.accepts_other(declared))
        })
    }

    /// Fails with [`Error::WrongType`], which names the first field that differs, unless this type
    /// [`accepts`](Self::accepts) the payload.
    #[inline]
    pub fn check(&self, declared: Option<&Self>, payload_bytes: usize) -> Result<()> {
        if self.accepts(declared, payload_bytes) {
            return Ok(());
        }
        Err(self.refusal(declared, payload_bytes))
    }

    #[inline(never)]
    fn accepts_other(&self, declared: &Self) -> bool {
        // The sizes are compared each time, so that even a forged fingerprint has no one read past a payload.
        if declared.is_carrier()
            || declared.payload_bytes < self.payload_bytes
            || declared.align_bytes() < self.align_bytes()
        {
            return false;
        }
        let accepted_by = match &declared.description {
            Stored::Shared(shared) => Some(&shared.accepted_by),
            Stored::Static(_) => None,
        };
        let has_same_form = self.schema().is_some() == declared.schema().is_some();
        // Relaxed, here and below: the word is a whole verdict, and guards no other data.
        if has_same_form && accepted_by.is_some_and(|it| it.load(Relaxed) == self.fingerprint) {
            return true;
        }
        let is_accepted = has_same_form && self.name() == declared.name() && self.agrees(declared);
        if is_accepted && let Some(accepted_by) = accepted_by {
            accepted_by.store(self.fingerprint, Relaxed);
        }
        is_accepted
    }

    /// Compares all but the names.
    fn agrees(&self, declared: &Self) -> bool {
        if let (Some(wanted), Some(sent)) = (self.schema(), declared.schema()) {
            wanted.encoding() == sent.encoding()
        } else if self.fields().is_empty() || declared.fields().is_empty() {
            (self.size_bytes(), self.align_bytes())
                == (declared.size_bytes(), declared.align_bytes())
        } else {
            difference(self.fields(), declared.fields(), "", true).is_none()
        }
    }

    #[cold]
    fn refusal(&self, declared: Option<&Self>, payload_bytes: usize) -> Error {
        let found = match declared {
            None => format!("{payload_bytes} bytes of no declared type"),
            Some(declared) if declared == self => format!("{payload_bytes} bytes"),
            Some(declared) => {
                let is_comparable = declared.name() == self.name() && !declared.fields().is_empty();
                match difference(self.fields(), declared.fields(), "", true) {
                    Some(difference) if is_comparable => format!("{declared}, which {difference},"),
                    _ => declared.to_string(),
                }
            }
        };
        Error::WrongType { wanted: self.clone(), found: found.into() }
    }
}

/// The first [`difference`] between two structs that must have just the same fields.
pub(crate) fn first_difference(wanted: &[Field], sent: &[Field]) -> Option<String> {
    difference(wanted, sent, "", false)
}

/// The first way in which the `sent` fields are not those that are `wanted`, as what the sender's type "has" or
/// "lacks". `path` leads to their struct. If the struct `may_grow`, the sender may have more fields at its end.
fn difference(wanted: &[Field], sent: &[Field], path: &str, may_grow: bool) -> Option<String> {
    let full_name = |field: &Field| format!("{path}{}", field.name());
    for (place, field) in wanted.iter().enumerate() {
        let Some(found) = sent.get(place) else {
            return Some(format!("lacks the field {:?}", full_name(field)));
        };
        if found.name() != field.name() {
            let (found, name) = (full_name(found), full_name(field));
            return Some(format!("has the field {found:?} in place of {name:?}"));
        }
        let has_instead = |found: String, wanted: String| {
            Some(format!("has the field {:?} {found} rather than {wanted}", full_name(field)))
        };
        let is_number = field.fields().is_empty();
        if (found.kind(), found.array_length()) != (field.kind(), field.array_length())
            || is_number && found.element_bytes() != field.element_bytes()
        {
            return has_instead(format!("as {}", found.type_text()), field.type_text());
        }
        // Only what is last can grow, and leave all that the reader knows where it was.
        let may_grow = may_grow && place + 1 == wanted.len() && field.array_length().is_none();
        if !is_number {
            let path = format!("{}.", full_name(field));
            if let Some(inner) = difference(field.fields(), found.fields(), &path, may_grow) {
                return Some(inner);
            }
        }
        if found.offset_bytes() != field.offset_bytes() {
            let (found, wanted) = (found.offset_bytes(), field.offset_bytes());
            return has_instead(format!("at the offset {found}"), wanted.to_string());
        }
        if found.element_bytes() != field.element_bytes() && !may_grow {
            let (found, wanted) = (found.element_bytes(), field.element_bytes());
            return has_instead(format!("in {found} bytes"), wanted.to_string());
        }
    }
    let further = sent.get(wanted.len()).filter(|_| !may_grow)?;
    Some(format!("has the further field {:?}", full_name(further)))
}
