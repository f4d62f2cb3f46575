//! Headers and element types, with no pool. `python/tests/test_languages.py` holds them against NumPy itself.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::header::{Header, MAGIC, NewHeader, Preamble, fuzz};
use super::{ElementKind, ElementType};
use crate::limits::{
    MAX_ARRAY_FIELDS, MAX_ARRAY_HEADER_BYTES, MAX_DIMENSIONS, MAX_ELEMENT_BYTES, MAX_FIELD_DEPTH,
};
use crate::{Field, FieldKind, PayloadType};

fn element(descr: &str) -> ElementType {
    ElementType::from_numpy(descr).unwrap()
}

fn written(element_type: &ElementType, shape: &[usize]) -> Vec<u8> {
    let new = NewHeader::new(element_type, shape, 64).unwrap();
    let mut blob = vec![0; new.blob_bytes()];
    new.write(&mut blob);
    blob
}

fn read(blob: &[u8]) -> Result<Header, String> {
    Header::parse(Preamble::parse(blob, blob.len())?, blob, blob.len())
}

/// A file of version 2.0 with this dictionary, and 64 bytes of elements.
fn file(dictionary: impl AsRef<[u8]>) -> Vec<u8> {
    let dictionary = dictionary.as_ref();
    [MAGIC, &[2, 0], &(dictionary.len() as u32).to_le_bytes(), dictionary, &[0; 64]].concat()
}

fn with_shape(shape: &str) -> Vec<u8> {
    file(format!("{{'descr': '<f4', 'fortran_order': False, 'shape': {shape}}}"))
}

#[track_caller]
fn assert_refused<T>(outcome: Result<T, impl ToString>, cause: &str) {
    let text = outcome.err().expect(cause).to_string();
    assert!(text.contains(cause), "{text}");
}

#[test]
fn a_descr_comes_back_as_it_was_given() {
    for (descr, kind, size_bytes) in [
        ("'|b1'", ElementKind::Bool, 1),
        ("'>i8'", ElementKind::Signed, 8),
        ("'<f16'", ElementKind::Float, 16),
        ("'<c16'", ElementKind::Complex, 16),
        ("'<M8[25us]'", ElementKind::DateTime, 8),
        ("'<m8'", ElementKind::TimeDelta, 8),
        ("'|S0'", ElementKind::Bytes, 0),
        ("'>U3'", ElementKind::Text, 12),
        ("'|V8'", ElementKind::Opaque, 8),
        ("[]", ElementKind::Struct, 0),
        ("[('a', [], (2,))]", ElementKind::Struct, 0),
        ("[('a', ('<f4', (2,)), (3,)), ('', '|V4'), ('', '|V4')]", ElementKind::Struct, 32),
    ] {
        let read = element(descr);
        assert_eq!((read.numpy(), read.kind(), read.size_bytes()), (descr, kind, size_bytes));
    }
    assert_eq!(element("\"<u1\""), ElementType::of::<u8>());
    assert_eq!(element("'>S2'").numpy(), "'|S2'");
}

#[test]
fn each_field_of_numpy_s_is_given_as_what_can_read_it() {
    let read = element(
        r#"[(('title', "it's\té\u200b"), '|b1'), ('', '|V1'), ('half', '<f2'), ('none', '<f4', (0,)),
            ('_gap', '<u4'), ('z', '<c8', (2, 2)), ('inner', [('t', '<M8[s]'), ('big', '>i2')], (2,)), ('s', '<U2')]"#,
    );
    let inner = [Field::of::<i64>("t", 0), Field::of::<[u8; 2]>("big", 8)];
    let expected = [
        Field::of::<u8>("it's\té\u{200b}", 0),
        Field::of::<[u8; 2]>("half", 2),
        Field::of::<[f32; 8]>("z", 8),
        Field::nested("inner", 40, 10, inner).array(2),
        Field::of::<[u32; 2]>("s", 60),
    ];
    assert_eq!((read.fields(), read.size_bytes()), (&expected[..], 68));
    assert!(!read.to_string().contains('\n'));
}

#[test]
fn a_declared_struct_keeps_its_names_and_offsets() {
    let fields = [
        Field::of::<u8>("it's \"é\"\\\n\u{1b}", 1),
        Field::nested("inner", 4, 8, [Field::of::<[i16; 2]>("pair", 2)]).array(2),
    ];
    let declared = PayloadType::with_fields("T", 24, 4, fields).unwrap();
    let made = ElementType::of_struct(&declared).unwrap();
    assert_eq!((made.fields(), made.size_bytes()), (declared.fields(), 24));

    let wide = [Field::number("id", 0, FieldKind::Signed, 16)];
    let wide = ElementType::of_struct(&PayloadType::with_fields("T", 16, 16, wide).unwrap());
    assert_eq!(wide.unwrap().numpy(), "[('id', '|V16')]");
    let opaque = ElementType::of_struct(&PayloadType::new("T", 8, 8).unwrap());
    assert_eq!(opaque.unwrap().numpy(), "'|V8'");
    let foreign = PayloadType::with_schema("T", "protobuf", b"").unwrap();
    assert_refused(ElementType::of_struct(&foreign), "foreign schema");
}

#[test]
fn a_struct_is_read_as_another_only_with_the_same_fields_and_size() {
    let wanted = element("[('m', '<f4', (4,)), ('on', '|u1')]");
    assert!(wanted.accepts(&element("[('m', '<f4', (2, 2)), ('on', '|b1')]")));
    for (sent, cause) in [
        ("[('m', '<f4', (4,)), ('off', '|u1')]", "\"off\" in place of \"on\""),
        ("[('m', '>f4', (4,)), ('on', '|u1')]", "\"m\" as [u8; 16] rather than [f32; 4]"),
        ("[('m', '<f4', (4,)), ('on', '|u1'), ('', '|V3')]", "20 bytes rather than 17"),
        ("'|V17'", "an array of |V17 cannot be read as [('m'"),
    ] {
        assert_refused(wanted.check(&element(sent)), cause);
    }
    assert!(!element("'|V8'").accepts(&element("'|S8'")));
}

#[test]
fn a_bad_descr_is_refused_with_the_cause() {
    for (descr, cause) in [
        ("'|O'", "Python objects"),
        ("[('a', [('b', '|O')])]", "Python objects"),
        ("<f4", "where a string should be"),
        ("'<f3'", "no type of NumPy's"),
        ("'<M8[eons]'", "no type of NumPy's"),
        ("'<U9999999999999999999'", "no type of NumPy's"),
        ("'<f4' + x", "where the end should be"),
        ("'<f4", "no end"),
        ("[('\0', '<f4')]", "control character"),
        ("[('\\N{DASH}', '<f4')]", "unknown escape"),
        ("[('a', '<f4'), ('\\x61', '<f4')]", "\"a\" comes twice"),
        ("[('a', '<f4', (4294967296, 4294967296))]", "past the limit"),
        ("[('a', '|V2147483647'), ('b', '|u1')]", "past the limit"),
        ("[('a', '|u1', (0, 2147483648))]", "past the limit"),
        ("[('a', [], (65536, 65536))]", "past the limit"),
        ("'|S99999999999'", "past the limit of 2147483647 bytes"),
        ("'<U536870912'", "past the limit"),
        ("'<f12'", "no type of NumPy's"),
        ("'<c24'", "no type of NumPy's"),
        ("'<M8[0s]'", "no type of NumPy's"),
        ("[('a', '|S0', (2,))]", "elements of no size"),
        ("[(('t', 'a'), '<f4'), (('t', 'b'), '<f4')]", "\"t\" comes twice"),
        ("[(('t', 'a'), '<f4'), ('t', '<f4')]", "\"t\" comes twice"),
        ("[(('a', 'a'), '<f4')]", "\"a\" comes twice"),
        ("[(('t', ''), '|V4'), (('t', ''), '|V4')]", "\"t\" comes twice"),
    ] {
        assert_refused(ElementType::from_numpy(descr), cause);
    }
}

#[test]
fn each_limit_is_reached_and_not_passed() {
    let nested = |depth| format!("{}'<f4'{}", "[('a', ".repeat(depth), ")]".repeat(depth));
    assert_eq!(element(&nested(MAX_FIELD_DEPTH)).size_bytes(), 4);
    assert_refused(ElementType::from_numpy(&nested(MAX_FIELD_DEPTH + 1)), "more than 16 deep");
    let tuples = format!("[('a', {}", "(".repeat(100_000));
    assert_refused(ElementType::from_numpy(&tuples), "more than 16 deep");

    let columns = |count| (0..count).map(|n| format!("('c{n}', '|u1'),")).collect::<String>();
    let wide = |outer| format!("[('inner', [{}]), {}]", columns(99), columns(outer));
    assert_eq!(element(&wide(MAX_ARRAY_FIELDS - 100)).size_bytes(), MAX_ARRAY_FIELDS - 1);
    assert_refused(ElementType::from_numpy(&wide(MAX_ARRAY_FIELDS - 99)), "than 16384 fields");
    let gaps = format!("[{}]", "('', '|V1'),".repeat(MAX_ARRAY_FIELDS + 1));
    assert_refused(ElementType::from_numpy(&gaps), "than 16384 fields");
    assert_eq!(element("'|S2147483647'").size_bytes(), MAX_ELEMENT_BYTES);
    assert_refused(ElementType::from_numpy("'|S2147483648'"), "past the limit");

    let bytes = ElementType::of::<u8>();
    assert_eq!(read(&written(&bytes, &[1; MAX_DIMENSIONS])).unwrap().shape.len(), 64);
    assert_refused(NewHeader::new(&bytes, &[1; 65], 64), "65 dimensions");
    assert_refused(read(&with_shape(&format!("({})", "1,".repeat(65)))), "than 64 dimensions");

    let named = |length| element(&format!("[('{}', '|u1')]", "a".repeat(length)));
    let mut largest = written(&named(MAX_ARRAY_HEADER_BYTES - 100), &[]);
    assert_eq!(read(&largest).unwrap().size_bytes, MAX_ARRAY_HEADER_BYTES);
    assert_refused(NewHeader::new(&named(MAX_ARRAY_HEADER_BYTES - 20), &[], 64), "limit");
    largest[8] += 1;
    assert_refused(read(&largest), "past the limit of 1048576");
}

#[test]
fn a_header_has_the_oldest_version_that_can_hold_it() {
    for (name, version) in [("a".into(), 1), ("a".repeat(1 << 16), 2), ("é".to_owned(), 3)] {
        let element_type = element(&format!("[('{name}', '<f4')]"));
        let blob = written(&element_type, &[3]);
        let header = read(&blob).unwrap();
        assert_eq!((blob[6], header.size_bytes % 64, header.data_bytes), (version, 0, 12));
        assert_eq!(header.element_type, element_type);
    }
}

#[test]
fn headers_of_other_writers_are_read() {
    let latin =
        file(b"{'descr': [(u'\xe9', '<f4')], 'fortran_order': False, 'shape': (2L, 3L), }\n");
    let header = read(&latin).unwrap();
    assert_eq!((header.element_type.fields()[0].name(), &*header.shape), ("é", &[2, 3][..]));
    let tight = file(r#"{"shape":(1,5,1,),"fortran_order":True,"descr":"<u1"}"#);
    assert_eq!(read(&tight).unwrap().data_bytes, 5);
}

#[test]
fn a_bad_header_is_refused_with_the_cause() {
    for (blob, cause) in [
        (b"text".to_vec(), "does not start as a .npy file"),
        ([MAGIC, &[4, 0, 0, 0]].concat(), "version is 4.0"),
        (with_shape("(17,)"), "need 68 bytes, and it has 64"),
        (with_shape("(-1,)"), "where a length should be"),
        (with_shape("(3)"), "where `,` should be"),
        (with_shape("(0, 4294967296, 4294967296)"), "larger than memory"),
        (file("{'descr': '<f4', 'fortran_order': True, 'shape': (2, 3)}"), "Fortran order"),
        (file("{'descr': '|O', 'fortran_order': False, 'shape': ()}"), "Python objects"),
        (file("{'descr': '<f4', 'shape': ()}"), "fortran_order is missing"),
    ] {
        assert_refused(read(&blob), cause);
    }
    let whole = written(&ElementType::of::<u8>(), &[1]);
    assert!((0..whole.len()).all(|length| read(&whole[..length]).is_err()));
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(18), cases: 2000, failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_damaged_header_is_refused_or_stays_within_its_blob(
        damage in prop::collection::vec((0..160_usize, prop::sample::select(&b"0129'\"\\()[], <|VUf\xe9"[..])), 0..3),
    ) {
        let descr = r"[('a\xe9', '<U12', (20, 31)), ('', '|V4'), (('t', 'b'), [('c', '<f4')], (10,))]";
        let mut header = written(&element(descr), &[10, 0, 200]);
        for (place, byte) in damage {
            header[place] = byte;
        }
        fuzz(&header);
    }
}
