//! Bytes that show any change to themselves: five words of a head, and then words that follow from those.

/// What a pattern says.
pub type Head = [u64; 5];

pub const LEAST_BYTES: usize = size_of::<Head>() + 8;

fn words(head: Head, length: usize) -> impl Iterator<Item = u64> {
    let seed = crate::fact::id(&(head, length));
    head.into_iter().chain((0..).map(move |place| seed.wrapping_add(place)))
}

/// The length must be whole words.
pub fn fill(bytes: &mut [u8], head: Head) {
    let values = words(head, bytes.len());
    bytes.as_chunks_mut().0.iter_mut().zip(values).for_each(|(word, it)| *word = it.to_le_bytes());
}

pub fn make(length: usize, head: Head) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fill(&mut bytes, head);
    bytes
}

/// Gives the head.
#[track_caller]
pub fn check(bytes: &[u8]) -> Head {
    let (found, rest) = bytes.as_chunks();
    assert!(bytes.len() >= LEAST_BYTES && rest.is_empty(), "wrong byte count: {}", bytes.len());
    let head = std::array::from_fn(|place| u64::from_le_bytes(found[place]));
    let wrong = found.iter().zip(words(head, bytes.len())).position(|(a, b)| *a != b.to_le_bytes());
    assert_eq!(wrong, None, "wrong byte in that word of {} bytes, {head:?}", bytes.len());
    head
}

/// Mostly one or a few lines, and now and then more than a ring holds.
pub fn length(random: &mut fastrand::Rng) -> usize {
    let most = match random.u32(..100) {
        0 => 200 << 10,
        1..20 => 12 << 10,
        _ => 256,
    };
    random.usize(LEAST_BYTES..most) / 8 * 8
}
