//! Makes the inputs, and reads them for the peers.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Seek, SeekFrom, Write};
use std::path::Path;

use bstr::io::BufReadExt;

use crate::scenario::Program;

const WORDS_PER_LINE: u64 = 12;

/// The finaliser of SplitMix64.
pub fn mix(number: u64) -> u64 {
    let number = (number ^ number >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    let number = (number ^ number >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
    number ^ number >> 31
}

/// Writes an input of so many words or edges, unless the file is there already.
pub fn generate(program: Program, items: u64, path: &Path) -> io::Result<()> {
    if path.exists() {
        return Ok(());
    }
    let mut file = BufWriter::new(File::create(path)?);
    let mut random = fastrand::Rng::with_seed(1);
    for item in 1..=items {
        match program {
            // Words follow Zipf's law with an exponent of 1, and the vocabulary is a twentieth of
            // the text. They have 2 to 16 letters, and the frequent ones are the short ones.
            Program::Wordcount => {
                let rank = ((items / 20) as f64).powf(random.f64()) as u64;
                let hash = mix(rank);
                let length = 2 + rank.ilog2() as usize / 4 + (hash % 3 * (hash % 5)) as usize;
                let letters = (u128::from(mix(hash)) << 64 | u128::from(hash)).to_le_bytes();
                file.write_all(&letters.map(|byte| b'a' + byte % 26)[..length])?;
                file.write_all(if item % WORDS_PER_LINE == 0 { b"\n" } else { b" " })?;
            }
            // Degrees follow a power law with an exponent of 2.5 out and 2.33 in, over a tenth as
            // many vertices as edges. Ids are scattered, as real ones are.
            Program::Pagerank => {
                let [source, target] = [3, 4].map(|power| {
                    let vertex = (random.f64().powi(power) * (items / 10) as f64) as u32;
                    vertex.wrapping_mul(0x9e37_79b1)
                });
                writeln!(file, "{source} {target}")?;
            }
        }
    }
    // Otherwise the kernel would write the file out during a pass.
    file.into_inner()?.sync_all()
}

/// Cuts a file into `parts` equal parts, and shows `take` each line that starts in number `part`.
#[inline]
pub fn read_part(
    path: &Path,
    (part, parts): (u64, u64),
    mut take: impl FnMut(&[u8]),
) -> io::Result<()> {
    let mut reader = BufReader::with_capacity(256 << 10, File::open(path)?);
    let all = reader.get_ref().metadata()?.len();
    let (mut position, end) = (all * part / parts, all * (part + 1) / parts);
    if position > 0 {
        position = reader.seek(SeekFrom::Start(position - 1))? + reader.skip_until(b'\n')? as u64;
    }
    reader.for_byte_line_with_terminator(|line| {
        let is_own = position < end;
        if is_own {
            take(line.strip_suffix(b"\n").unwrap_or(line));
        }
        position += line.len() as u64;
        Ok(is_own)
    })
}

/// The source and the target in a line that [`generate`] wrote. It checks nothing.
#[inline]
pub fn parse_edge(line: &[u8]) -> (u64, u64) {
    let mut bytes = line.iter();
    let mut id = || {
        let digits = bytes.by_ref().take_while(|&&byte| byte != b' ');
        digits.fold(0, |id, digit| id * 10 + u64::from(digit - b'0'))
    };
    (id(), id())
}
