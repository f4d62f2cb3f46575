use nearwire_dataflow::{Job, Lines, List, Result, Sum};

/// Gives the words with their counts.
pub fn count(job: &mut Job, lines: Lines<'_>) -> Result<List<[u8], u64>> {
    let mut words = job.list().creating(|_| 0);
    let counts = job.combined(&words, Sum);
    lines.execute(job, |line| split(line, |word| counts.send(word, 1)))?;
    job.step()?;
    words.execute(|mut word| *word = counts.get(&word).unwrap_or(0))?;
    Ok(words)
}

#[inline(always)]
pub fn split(line: &[u8], take: impl FnMut(&[u8])) {
    line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty()).for_each(take);
}
