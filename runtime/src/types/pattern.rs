//! Patterns for names.

use std::borrow::Cow;
use std::fmt;

/// Stands for many names. A `*` is any text, even none, and even with a `/`.
///
/// `\*` is a star, `\\` is a backslash, and nothing else is special. Matching takes time in proportion to the lengths
/// of the pattern and the name together.
///
/// ```
/// let cameras = nearwire::Pattern::new("camera/*");
/// assert!(cameras.matches("camera/left/raw"));
/// assert!(!cameras.matches("old/camera/left"));
/// ```
///
/// An address has one `@`, so a pattern such as `camera/*@plant*` matches its two parts separately.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Pattern(Box<str>);

impl Pattern {
    /// Any text is a pattern.
    pub fn new(text: &str) -> Self {
        Self(text.into())
    }

    /// Whether the pattern stands for the whole of `name`.
    pub fn matches(&self, name: &str) -> bool {
        matches(&self.0, name)
    }

    /// The pattern as it was written.
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl From<&str> for Pattern {
    fn from(text: &str) -> Self {
        Self::new(text)
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// As [`Pattern::matches`], for a pattern that is borrowed.
pub(crate) fn matches(pattern: &str, name: &str) -> bool {
    let (start, after_star) = split_at_star(pattern);
    let Some(mut pattern) = after_star else {
        return name == start;
    };
    let Some(mut name) = name.strip_prefix(&*start) else {
        return false;
    };
    loop {
        let (text, after_star) = split_at_star(pattern);
        let Some(rest) = after_star else {
            return name.ends_with(&*text);
        };
        // The first place leaves the most for what follows, so no other place need be tried.
        let Some((_, after_text)) = name.split_once(&*text) else {
            return false;
        };
        (pattern, name) = (rest, after_text);
    }
}

/// Whether any name matches both patterns.
pub(crate) fn overlap(one: &str, other: &str) -> bool {
    match (split_at_star(one), split_at_star(other)) {
        ((name, None), _) => matches(other, &name),
        (_, (name, None)) => matches(one, &name),
        // The stars of each take whatever the other has in its middle, so only the ends can disagree.
        ((start, Some(rest)), (other_start, Some(other_rest))) => {
            let (end, other_end) = (text_after_stars(rest), text_after_stars(other_rest));
            (start.starts_with(&*other_start) || other_start.starts_with(&*start))
                && (end.ends_with(&*other_end) || other_end.ends_with(&*end))
        }
    }
}

/// The pattern that stands for this name alone.
pub(crate) fn escape(name: &str) -> String {
    name.replace('\\', r"\\").replace('*', r"\*")
}

fn text_after_stars(mut pattern: &str) -> Cow<'_, str> {
    loop {
        match split_at_star(pattern) {
            (_, Some(rest)) => pattern = rest,
            (text, None) => return text,
        }
    }
}

/// Gives the text that a pattern has before its first star, and the pattern after that star if there is one.
fn split_at_star(pattern: &str) -> (Cow<'_, str>, Option<&str>) {
    let (mut text, mut rest) = (Cow::Borrowed(""), pattern);
    while let Some(at) = rest.find(['*', '\\']) {
        text += &rest[..at];
        match rest.as_bytes()[at..] {
            [b'*', ..] => return (text, Some(&rest[at + 1..])),
            [b'\\', b'*' | b'\\', ..] => {
                text += &rest[at + 1..at + 2];
                rest = &rest[at + 2..];
            }
            _ => {
                text += "\\";
                rest = &rest[at + 1..];
            }
        }
    }
    (text + rest, None)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn random_text(random: &mut fastrand::Rng, letters: &[char], most: usize) -> String {
        (0..random.usize(..=most)).map(|_| letters[random.usize(..letters.len())]).collect()
    }

    #[test]
    fn only_a_star_is_more_than_text() {
        for (pattern, name, is_match) in [
            ("camera/*", "camera/", true),
            ("camera/*", "camera", false),
            ("a*a", "a", false),
            ("*", "", true),
            ("a?[c].", "a?[c].", true),
            ("a?c", "abc", false),
            ("abc", "*", false),
            (r"a\*", "a*", true),
            (r"a\*", "ab", false),
            (r"a\\*", r"a\b", true),
            (r"a\é\", r"a\é\", true),
            ("a*@b*", "a1@b2", true),
            ("a*@*", "x@a", false),
        ] {
            assert_eq!(Pattern::new(pattern).matches(name), is_match, "{pattern} and {name}");
        }
    }

    #[test]
    fn matching_agrees_with_trying_every_place() {
        fn by_trial(pattern: &[u8], name: &[u8]) -> bool {
            match pattern {
                [] => name.is_empty(),
                [b'*', rest @ ..] => (0..=name.len()).any(|at| by_trial(rest, &name[at..])),
                [byte, rest @ ..] => name.first() == Some(byte) && by_trial(rest, &name[1..]),
            }
        }
        let random = &mut fastrand::Rng::with_seed(1);
        for _ in 0..20_000 {
            let pattern = random_text(random, &['a', 'é', '*'], 6);
            let name = random_text(random, &['a', 'é'], 6);
            let expected = by_trial(pattern.as_bytes(), name.as_bytes());
            assert_eq!(matches(&pattern, &name), expected, "{pattern} and {name}");
        }
    }

    #[test]
    fn two_patterns_overlap_if_some_name_matches_both() {
        let name =
            |bits: u32| (0..bits.ilog2()).map(move |at| ['a', 'b'][(bits >> at) as usize & 1]);
        let names: Vec<String> = (1..1 << 7).map(|bits| name(bits).collect()).collect();
        let random = &mut fastrand::Rng::with_seed(2);
        for _ in 0..500 {
            let [one, other] = [(); 2].map(|()| random_text(random, &['a', 'b', '*'], 4));
            let expected = names.iter().any(|name| matches(&one, name) && matches(&other, name));
            assert_eq!(overlap(&one, &other), expected, "{one} and {other}");
        }
    }

    #[test]
    fn an_escaped_name_stands_for_itself_alone() {
        let random = &mut fastrand::Rng::with_seed(3);
        for _ in 0..2000 {
            let [name, other] = [(); 2].map(|()| random_text(random, &['a', '*', '\\'], 3));
            assert_eq!(matches(&escape(&name), &other), name == other, "{name} and {other}");
        }
    }

    #[test]
    fn a_pattern_that_would_make_others_backtrack_for_hours_is_matched() {
        let name = "a".repeat(1 << 19);
        assert!(!matches(&format!("{}*b*", "*a".repeat(1 << 10)), &name));
        assert!(!matches(&format!("*{}b*", "a".repeat(1 << 18)), &name));
    }
}
