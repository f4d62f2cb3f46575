//! Answers the calls of `python/tests/test_languages.py`, as `arrays.c` and `arrays.cpp` do.
//!
//! | Call | Carries | The reply has |
//! |---|---|---|
//! | `transpose` | a matrix of `f32` | the transposed matrix |
//! | `shift` | a `Sample`, and an array of them | both, with each sample moved by the first one's position and counted |
//! | `copy` | any array | a new array with its type, shape and bytes |
//!
//! A call that carries another type is refused with the error's text.

use bytemuck::{Pod, Zeroable, bytes_of};
use nearwire::{Array, Envelope, Message, PayloadType, Pool, Result, Typed, Worker};

#[derive(Clone, Copy, Pod, Zeroable, Typed)]
#[repr(C)]
struct Position {
    x: f32,
    y: f32,
}

#[derive(Clone, Copy, Pod, Zeroable, Typed)]
#[nearwire(name = "lab.Sample")]
#[repr(C)]
struct Sample {
    is_valid: u8,
    _gap: [u8; 7],
    count: i64,
    position: Position,
    colour: [u16; 3],
    _end: [u8; 2],
}

fn shifted(sample: Sample, by: Position) -> Sample {
    let position = Position { x: sample.position.x + by.x, y: sample.position.y + by.y };
    Sample { position, count: sample.count + 1, ..sample }
}

fn transpose(pool: &Pool, matrix: &Array) -> Result<Array> {
    let (values, rows, columns) = (matrix.values::<f32>()?, matrix.shape()[0], matrix.shape()[1]);
    let mut transposed = pool.array::<f32>(&[columns, rows])?;
    for (index, &value) in values.iter().enumerate() {
        transposed[index % columns * rows + index / columns] = value;
    }
    Ok(transposed.freeze())
}

fn shift(pool: &Pool, samples: &Array, by: Position) -> Result<Array> {
    let mut moved = pool.array::<Sample>(samples.shape())?;
    for (place, &sample) in moved.iter_mut().zip(samples.values::<Sample>()?) {
        *place = shifted(sample, by);
    }
    Ok(moved.freeze())
}

fn copy(pool: &Pool, array: &Array) -> Result<Array> {
    let mut copy = pool.allocate_array(array.element_type(), array.shape())?;
    copy.bytes_mut().copy_from_slice(array.bytes()?);
    Ok(copy.freeze())
}

fn answer(pool: &Pool, call: &Message<'_>) -> Result<(Array, Option<Sample>)> {
    let array = call.blobs()[0].array()?;
    match call.action() {
        "transpose" => Ok((transpose(pool, &array)?, None)),
        "shift" => {
            let first = *call.typed::<Sample>()?;
            Ok((shift(pool, &array, first.position)?, Some(shifted(first, first.position))))
        }
        _ => Ok((copy(pool, &array)?, None)),
    }
}

fn main() -> Result<()> {
    let (mut inbox, mut outbox) = Worker::open("peer")?.split();
    let pool = outbox.pool();
    loop {
        let call = inbox.recv()?;
        let caller = call.caller().expect("each message is a call");
        match answer(&pool, &call) {
            Ok((array, sample)) => {
                let blobs = [array.into()];
                let envelope = Envelope::new("").blobs(&blobs);
                match sample {
                    Some(sample) => {
                        let envelope = envelope.payload_type(PayloadType::of::<Sample>());
                        outbox.reply(&caller, envelope, bytes_of(&sample))?
                    }
                    None => outbox.reply(&caller, envelope, b"")?,
                }
            }
            Err(error) => outbox.refuse(&caller, &error.to_string())?,
        }
    }
}
