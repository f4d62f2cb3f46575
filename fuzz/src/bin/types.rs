//! Any bytes that describe a type are refused, or give a type within the limits that can be written again. So it is
//! with the header of an array, and with the records of a broker's store.

#![no_main]

/// Spells bytes out as the description of a struct, four for each field. A fuzzer would take long to find that form.
fn as_struct(bytes: &[u8]) -> Vec<u8> {
    let (fields, _) = bytes[..bytes.len().min(400)].as_chunks();
    // The name "T", no carrier, a struct of 120 bytes that is aligned to 8, and the number of fields.
    let mut description = vec![1, b'T', 0, 0, 120, 8, fields.len() as u8];
    for &[name_and_kind, depth, offset, shape] in fields {
        let (name, kind) = (b'a' + name_and_kind / 32, name_and_kind % 4);
        let (element_bytes, array_length) = (1 << (shape % 8 % 7), shape / 32);
        description.extend([1, name, 1 + depth % 20, offset % 128, kind, element_bytes]);
        match array_length {
            0 => description.push(0),
            length => description.extend([1, length - 1]),
        }
    }
    description
}

/// Spells bytes out as the dictionary of an array's header: a token for each byte of its descr and of its shape.
fn as_dictionary(descr: &[u8], shape: &[u8]) -> Vec<u8> {
    const TOKENS: [&str; 24] = [
        "[('a', ",
        "), ('b', ",
        "), ('', ",
        "), (('t', '\\xe9'), ",
        ")]",
        "(",
        ")",
        ", ",
        ", (",
        ",)",
        "'<f4'",
        "'|u1'",
        "'>i8'",
        "'<M8[ns]'",
        "'<c16'",
        "'|V0'",
        "'<U3'",
        "'|S",
        "'",
        "0",
        "1",
        "7",
        "4294967296",
        "[]",
    ];
    let spell = |bytes: &[u8]| -> String {
        bytes.iter().map(|&byte| TOKENS[usize::from(byte) % TOKENS.len()]).collect()
    };
    let (descr, shape) = (spell(descr), spell(shape));
    format!("{{'descr': {descr}, 'fortran_order': False, 'shape': ({shape})}}").into()
}

libfuzzer_sys::fuzz_target!(|input: (&[u8], &[u8])| {
    let (one, other) = input;
    nearwire::fuzzing::types(one, other);
    nearwire::fuzzing::types(&as_struct(one), &as_struct(other));
    nearwire::fuzzing::types(&as_struct(one), &as_struct(&[one, other].concat()));
    nearwire::fuzzing::state_store(other);
    nearwire::fuzzing::array(one);
    nearwire::fuzzing::array(&as_dictionary(one, other));
});
