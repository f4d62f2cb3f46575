//! The header of an array.
//!
//! It is [`MAGIC`], two bytes of version, the length of the rest, and a Python dictionary that is filled up with spaces
//! and ends in a newline:
//!
//! ```text
//! {'descr': '|u1', 'fortran_order': False, 'shape': (1080, 1920, 3), }
//! ```
//!
//! | Version | The length takes | The dictionary is in |
//! |---|---|---|
//! | 1.0 | 2 bytes | Latin-1 |
//! | 2.0 | 4 bytes | Latin-1 |
//! | 3.0 | 4 bytes | UTF-8 |

use std::borrow::Cow;

use smallvec::SmallVec;

use super::ElementType;
use super::descr::array_bytes;
use super::literal::{Problem, Reader, Shape};
use crate::limits::{MAX_ARRAY_HEADER_BYTES, MAX_DIMENSIONS};
use crate::{Error, Result};

pub(super) const MAGIC: &[u8] = b"\x93NUMPY";

/// The size of nearly every header for numbers.
pub(super) const USUAL_HEADER_BYTES: usize = 128;

/// The dictionary, around its descr and the lengths of its shape.
const BEFORE_DESCR: &str = "{'descr': ";
const BEFORE_LENGTHS: &str = ", 'fortran_order': False, 'shape': (";
const AFTER_LENGTHS: &str = "), }";

/// Where the dictionary starts in a header of this version.
const fn dictionary_offset(version: u8) -> usize {
    if version == 1 { 10 } else { 12 }
}

/// What a header says, and so where the elements lie in their blob.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Header {
    pub(super) element_type: ElementType,
    pub(super) shape: Shape,
    /// The size of the header, with its padding.
    pub(super) size_bytes: usize,
    /// The size of all the elements.
    pub(super) data_bytes: usize,
}

/// The header of an array that is yet to be allocated.
pub(super) struct NewHeader {
    pub(super) header: Header,
    version: u8,
    /// The shape as text, without its brackets.
    lengths: SmallVec<[u8; 64]>,
}

impl NewHeader {
    /// A header that is padded to a multiple of `align_bytes`.
    pub(super) fn new(
        element_type: &ElementType,
        shape: &[usize],
        align_bytes: usize,
    ) -> Result<Self> {
        Error::check_limit("dimensions of an array", shape.len(), MAX_DIMENSIONS)?;
        let data_bytes = array_bytes(element_type.size_bytes(), shape).ok_or_else(|| {
            let element_type = element_type.brief();
            Error::blob(format!("an array of {shape:?} {element_type} is larger than memory"))
        })?;
        let mut lengths = SmallVec::new();
        for (axis, &length) in shape.iter().enumerate() {
            if axis > 0 {
                lengths.extend_from_slice(b", ");
            }
            lengths.extend_from_slice(itoa::Buffer::new().format(length).as_bytes());
        }
        if shape.len() == 1 {
            lengths.push(b',');
        }
        let descr = element_type.numpy();
        let fixed_bytes = BEFORE_DESCR.len() + BEFORE_LENGTHS.len() + AFTER_LENGTHS.len() + 1;
        let text_bytes = fixed_bytes + descr.len() + lengths.len();
        let size_in =
            |version| (dictionary_offset(version) + text_bytes).next_multiple_of(align_bytes);
        let version = if !descr.is_ascii() {
            3
        } else if size_in(1) - dictionary_offset(1) > usize::from(u16::MAX) {
            2
        } else {
            1
        };
        let size_bytes = size_in(version);
        Error::check_limit("bytes of an array's header", size_bytes, MAX_ARRAY_HEADER_BYTES)?;
        let (element_type, shape) = (element_type.clone(), Shape::from_slice(shape));
        Ok(Self {
            header: Header { element_type, shape, size_bytes, data_bytes },
            version,
            lengths,
        })
    }

    /// The size of the blob that the array needs.
    pub(super) fn blob_bytes(&self) -> usize {
        self.header.size_bytes + self.header.data_bytes
    }

    /// Writes the header at the start of that blob.
    pub(super) fn write(&self, blob: &mut [u8]) {
        let offset = dictionary_offset(self.version);
        let length = (self.header.size_bytes - offset).to_le_bytes();
        let parts = [
            MAGIC,
            &[self.version, 0],
            &length[..offset - MAGIC.len() - 2],
            BEFORE_DESCR.as_bytes(),
            self.header.element_type.numpy().as_bytes(),
            BEFORE_LENGTHS.as_bytes(),
            &self.lengths,
            AFTER_LENGTHS.as_bytes(),
        ];
        let mut end = 0;
        for part in parts {
            blob[end..][..part.len()].copy_from_slice(part);
            end += part.len();
        }
        blob[end..self.header.size_bytes - 1].fill(b' ');
        blob[self.header.size_bytes - 1] = b'\n';
    }
}

/// What a header says before its dictionary.
#[derive(Clone, Copy)]
pub(super) struct Preamble {
    version: u8,
    /// The size of the whole header, which is within the blob and the limit.
    pub(super) header_bytes: usize,
}

impl Preamble {
    /// Reads the `start` of a blob of `blob_bytes`.
    pub(super) fn parse(start: &[u8], blob_bytes: usize) -> Result<Self, Problem> {
        const CUT_SHORT: &str = "it ends within its header";
        let rest = start.strip_prefix(MAGIC).ok_or("it does not start as a .npy file does")?;
        let (version, length) = match *rest {
            [1, 0, a, b, ..] => (1, u32::from_le_bytes([a, b, 0, 0])),
            [version @ (2 | 3), 0, a, b, c, d, ..] => (version, u32::from_le_bytes([a, b, c, d])),
            [] | [_] | [1..=3, 0, ..] => return Err(CUT_SHORT.into()),
            [major, minor, ..] => {
                return Err(format!("its version is {major}.{minor}, and not 1.0, 2.0 or 3.0"));
            }
        };
        let header_bytes = dictionary_offset(version).saturating_add(length as usize);
        if header_bytes > MAX_ARRAY_HEADER_BYTES {
            return Err(format!(
                "its header of {header_bytes} bytes is past the limit of {MAX_ARRAY_HEADER_BYTES}"
            ));
        }
        if header_bytes > blob_bytes {
            return Err(CUT_SHORT.into());
        }
        Ok(Self { version, header_bytes })
    }
}

impl Header {
    /// Reads the `start` of a blob of `blob_bytes`, which has at least the whole header.
    pub(super) fn parse(
        preamble: Preamble,
        start: &[u8],
        blob_bytes: usize,
    ) -> Result<Self, Problem> {
        let Preamble { version, header_bytes } = preamble;
        let bytes = &start[dictionary_offset(version)..header_bytes];
        let text: Cow<'_, str> = if version == 3 || bytes.is_ascii() {
            str::from_utf8(bytes).map_err(|_| "its header is not UTF-8")?.into()
        } else {
            bytes.iter().copied().map(char::from).collect()
        };
        let Dictionary { element_type, is_fortran, shape } =
            Dictionary::parse(&text).map_err(|problem| format!("in its header, {problem}"))?;
        let data_bytes = array_bytes(element_type.size_bytes(), &shape)
            .ok_or_else(|| format!("its shape {shape:?} is larger than memory"))?;
        // With one long dimension, both orders are the same.
        if is_fortran && shape.iter().filter(|&&length| length > 1).count() > 1 {
            return Err("it is in Fortran order: save numpy.ascontiguousarray of it".into());
        }
        let found_bytes = blob_bytes - header_bytes;
        if data_bytes > found_bytes {
            return Err(format!("its elements need {data_bytes} bytes, and it has {found_bytes}"));
        }
        Ok(Self { element_type, shape, size_bytes: header_bytes, data_bytes })
    }
}

struct Dictionary {
    element_type: ElementType,
    is_fortran: bool,
    shape: Shape,
}

impl Dictionary {
    /// Other programs than NumPy write these too, with their own order and spacing.
    fn parse(text: &str) -> Result<Self, Problem> {
        let (mut element_type, mut is_fortran, mut shape) = (None, None, None);
        let mut reader = Reader::new(text);
        reader.expect("{")?;
        let mut is_closed = reader.take("}");
        while !is_closed {
            let key = reader.string()?;
            reader.expect(":")?;
            match &*key {
                "descr" => element_type = Some(ElementType::read(&mut reader)?),
                "fortran_order" => is_fortran = Some(reader.boolean()?),
                // Python 2 marked its long integers.
                "shape" => shape = Some(reader.shape(Some("L"))?),
                _ => return Err("a key is not descr, fortran_order or shape".into()),
            }
            is_closed = reader.end_item("}")?;
        }
        reader.expect_end()?;
        Ok(Self {
            element_type: element_type.ok_or("descr is missing")?,
            is_fortran: is_fortran.ok_or("fortran_order is missing")?,
            shape: shape.ok_or("shape is missing")?,
        })
    }
}

/// Reads the bytes as the start of an array, and as a dictionary alone. Panics unless what is accepted stays within its
/// blob, and comes back the same from a header that is written for it.
#[cfg(any(test, fuzzing))]
pub fn fuzz(bytes: &[u8]) {
    const BLOB_BYTES: usize = 1 << 30;
    let parse = |start: &[u8]| {
        let preamble = Preamble::parse(start, start.len()).ok()?;
        Header::parse(preamble, start, BLOB_BYTES).ok()
    };
    let wrapped = [MAGIC, &[2, 0], &(bytes.len() as u32).to_le_bytes(), bytes].concat();
    for header in [parse(bytes), parse(&wrapped)].into_iter().flatten() {
        let Header { element_type, shape, size_bytes, data_bytes } = header;
        assert!(size_bytes + data_bytes <= BLOB_BYTES);
        assert_eq!(data_bytes, shape.iter().product::<usize>() * element_type.size_bytes());
        for field in element_type.fields() {
            let field_bytes = field.element_bytes() * field.array_length().unwrap_or(1);
            assert!(field.offset_bytes() + field_bytes <= element_type.size_bytes());
        }
        let new = NewHeader::new(&element_type, &shape, 64).expect("it was just read");
        let mut written = vec![0; new.header.size_bytes];
        new.write(&mut written);
        assert_eq!(parse(&written), Some(new.header));
    }
}
