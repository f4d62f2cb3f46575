//! The tokens of the Python literals that a header is made of. Whatever is accepted here means the same to Python.

use std::borrow::Cow;

use smallvec::SmallVec;

use crate::limits::MAX_DIMENSIONS;

/// What is wrong with a text, as a clause that can follow a colon.
pub(super) type Problem = String;

/// The length of each dimension. Most arrays have so few that this needs no allocation.
pub(super) type Shape = SmallVec<[usize; 4]>;

/// Each method first skips white space.
pub(super) struct Reader<'a> {
    rest: &'a str,
}

impl<'a> Reader<'a> {
    pub(super) fn new(text: &'a str) -> Self {
        Self { rest: text }
    }

    /// The text from the next token on.
    #[inline]
    pub(super) fn rest(&mut self) -> &'a str {
        self.rest = self.rest.trim_ascii_start();
        self.rest
    }

    /// Takes the token, if it is next.
    #[inline]
    pub(super) fn take(&mut self, token: &str) -> bool {
        let after = self.rest().strip_prefix(token);
        self.rest = after.unwrap_or(self.rest);
        after.is_some()
    }

    #[inline]
    pub(super) fn expect(&mut self, token: &str) -> Result<(), Problem> {
        if self.take(token) { Ok(()) } else { Err(self.unexpected(&format!("`{token}`"))) }
    }

    pub(super) fn expect_end(&mut self) -> Result<(), Problem> {
        if self.rest().is_empty() { Ok(()) } else { Err(self.unexpected("the end")) }
    }

    /// Takes what follows an item of a list, a tuple or a dictionary. Returns whether that was its `closing` bracket.
    #[inline]
    pub(super) fn end_item(&mut self, closing: &str) -> Result<bool, Problem> {
        if self.take(",") { Ok(self.take(closing)) } else { self.expect(closing).map(|()| true) }
    }

    #[cold]
    pub(super) fn unexpected(&mut self, wanted: &str) -> Problem {
        match self.rest() {
            "" => format!("it ends where {wanted} should be"),
            rest => {
                format!("{:?} is where {wanted} should be", &rest[..rest.floor_char_boundary(20)])
            }
        }
    }

    pub(super) fn boolean(&mut self) -> Result<bool, Problem> {
        if self.take("False") {
            Ok(false)
        } else if self.take("True") {
            Ok(true)
        } else {
            Err(self.unexpected("`True` or `False`"))
        }
    }

    /// Takes a tuple of lengths. With a `suffix`, each may end in that.
    pub(super) fn shape(&mut self, suffix: Option<&str>) -> Result<Shape, Problem> {
        let mut shape = Shape::new();
        self.expect("(")?;
        let mut is_closed = self.take(")");
        while !is_closed {
            if shape.len() == MAX_DIMENSIONS {
                return Err(format!("a shape has more than {MAX_DIMENSIONS} dimensions"));
            }
            shape.push(self.length()?);
            if let Some(suffix) = suffix {
                self.take(suffix);
            }
            // With no comma, one number in brackets is not a tuple.
            if shape.len() == 1 && !self.rest().starts_with(',') {
                return Err(self.unexpected("`,`"));
            }
            is_closed = self.end_item(")")?;
        }
        Ok(shape)
    }

    fn length(&mut self) -> Result<usize, Problem> {
        let (digits, after) = split_digits(self.rest());
        let length = number(digits).ok_or_else(|| self.unexpected("a length"))?;
        self.rest = after;
        Ok(length)
    }

    /// Takes a string, with the escapes that Python's `repr` writes.
    pub(super) fn string(&mut self) -> Result<Cow<'a, str>, Problem> {
        // Python 2 marked its Unicode strings.
        let literal = self.rest().strip_prefix('u').unwrap_or(self.rest);
        let Some(quote) = literal.bytes().next().filter(|first| matches!(first, b'\'' | b'"'))
        else {
            return Err(self.unexpected("a string"));
        };
        let mut rest = &literal[1..];
        let mut unescaped = String::new();
        loop {
            let is_special = |byte: u8| byte == quote || byte == b'\\' || byte.is_ascii_control();
            let end = rest.bytes().position(is_special).ok_or("a string has no end")?;
            let (plain, special) = (&rest[..end], rest.as_bytes()[end]);
            rest = &rest[end + 1..];
            if special == quote {
                self.rest = rest;
                let has_escapes = !unescaped.is_empty();
                return Ok(if has_escapes { (unescaped + plain).into() } else { plain.into() });
            }
            if special != b'\\' {
                return Err("a string has a control character".into());
            }
            let (character, after) = unescape(rest).ok_or("a string has an unknown escape")?;
            unescaped.push_str(plain);
            unescaped.push(character);
            rest = after;
        }
    }
}

/// Splits off the digits that the text starts with.
pub(super) fn split_digits(text: &str) -> (&str, &str) {
    text.split_at(text.bytes().take_while(u8::is_ascii_digit).count())
}

/// The value of some digits, if it fits and they have no leading zero.
pub(super) fn number(digits: &str) -> Option<usize> {
    if digits.len() > 1 && digits.starts_with('0') { None } else { digits.parse().ok() }
}

/// Reads what follows a backslash. Gives the character and the text after it.
fn unescape(text: &str) -> Option<(char, &str)> {
    let (letter, rest) = text.split_at_checked(1)?;
    let digit_count = match letter {
        "\\" | "'" | "\"" => return Some((letter.chars().next()?, rest)),
        "n" => return Some(('\n', rest)),
        "r" => return Some(('\r', rest)),
        "t" => return Some(('\t', rest)),
        "x" => 2,
        "u" => 4,
        "U" => 8,
        _ => return None,
    };
    let (digits, rest) = rest.split_at_checked(digit_count)?;
    let code = digits.chars().try_fold(0, |code, digit| Some(code << 4 | digit.to_digit(16)?))?;
    // A Python string may hold half of a surrogate pair, which a Rust string cannot.
    let character = char::from_u32(code).unwrap_or(char::REPLACEMENT_CHARACTER);
    (code <= char::MAX as u32).then_some((character, rest))
}

/// Appends a string as a Python literal.
pub(super) fn write_string(text: &mut String, string: &str) {
    let quote = if string.contains('\'') && !string.contains('"') { '"' } else { '\'' };
    text.push(quote);
    for character in string.chars() {
        if character == quote || matches!(character, '\\' | '\n' | '\r' | '\t') {
            text.extend(character.escape_default());
        } else if character.is_control() {
            text.push_str(&format!("\\x{:02x}", character as u32));
        } else {
            text.push(character);
        }
    }
    text.push(quote);
}
