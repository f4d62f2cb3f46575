//! Serde values as CBOR. Each call fails with what is wrong.

use serde::Serialize;
use serde::de::DeserializeOwned;

pub(crate) fn encode<T: Serialize + ?Sized>(value: &T, bytes: &mut Vec<u8>) -> Result<(), String> {
    ciborium::into_writer(value, bytes).map_err(|error| match error {
        ciborium::ser::Error::Value(problem) => problem,
        ciborium::ser::Error::Io(error) => error.to_string(),
    })
}

/// The decoder copies each byte out before it looks at it, so the bytes may be shared.
pub(crate) fn decode<T: DeserializeOwned>(mut bytes: &[u8]) -> Result<T, String> {
    Err(match ciborium::from_reader(&mut bytes) {
        Ok(value) if bytes.is_empty() => return Ok(value),
        Ok(_) => format!("{} bytes are left over", bytes.len()),
        Err(ciborium::de::Error::Semantic(_, problem)) => problem,
        Err(ciborium::de::Error::RecursionLimitExceeded) => "it is nested too deeply".into(),
        Err(_) => "it is not whole, well-formed CBOR".into(),
    })
}

/// As [`encode`], for a user's payload.
pub(crate) fn encode_payload<T: Serialize + ?Sized>(
    value: &T,
    bytes: &mut Vec<u8>,
) -> crate::Result<()> {
    let type_name = std::any::type_name::<T>();
    encode(value, bytes)
        .map_err(|problem| crate::Error::Encode { type_name, problem: problem.into() })
}
