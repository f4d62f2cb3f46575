//! One row of an edge list, whose first two fields are its ids.

use super::span::BYTE_ORDER_MARK;

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Row {
    Edge(u64, u64),
    /// Blank, or a comment.
    Nothing,
    /// It starts with two names.
    Header,
    Bad(&'static str),
}

pub(super) const NO_IDS: &str = "does not start with two ids from 0 to 18446744073709551615";

pub(super) const BARE_CR: &str = "ends its lines with a bare CR: save the file with LF or CRLF";

/// They would pass for comments.
const SPREADSHEET_ERRORS: &str = "#N/A #REF! #VALUE! #DIV/0! #NAME? #NUM! #NULL! #SPILL!";

#[inline]
pub(super) fn parse(line: &[u8]) -> Row {
    if let (Some(source), [b' ' | b'\t' | b',' | b';', rest @ ..]) = leading_id(line)
        && let (Some(target), []) = leading_id(rest)
    {
        return Row::Edge(source, target);
    }
    parse_any(line)
}

/// Gives what follows the digits too.
#[inline]
fn leading_id(text: &[u8]) -> (Option<u64>, &[u8]) {
    let (mut id, mut rest) = (0u64, text);
    while let [digit @ b'0'..=b'9', after @ ..] = rest {
        let Some(next) = id.checked_mul(10).and_then(|id| id.checked_add((digit - b'0').into()))
        else {
            return (None, rest);
        };
        (id, rest) = (next, after);
    }
    ((rest.len() < text.len()).then_some(id), rest)
}

/// A field that is an id and nothing else.
pub(super) fn id(text: &[u8]) -> Option<u64> {
    let (id, rest) = leading_id(text);
    id.filter(|_| rest.is_empty())
}

/// Whether a line, trimmed, is blank or a comment. A spreadsheet saves a blank row as its separators.
pub(super) fn is_nothing(text: &[u8]) -> bool {
    let is_comment = matches!(text, [b'#' | b'%', ..]) && !is_spreadsheet_error(text);
    is_comment || text.iter().all(|byte| b" \t,;".contains(byte))
}

fn is_spreadsheet_error(text: &[u8]) -> bool {
    SPREADSHEET_ERRORS.split(' ').any(|error| text.starts_with(error.as_bytes()))
}

struct Field<'a> {
    text: &'a [u8],
    /// The comma or semicolon after it, or else a space if there is a further field.
    separator: Option<u8>,
}

impl Field<'_> {
    fn id(&self) -> Option<u64> {
        id(self.text)
    }

    /// Whether it could not be a mistyped id. A first row such as `1,x` is refused, not skipped.
    fn is_name(&self) -> bool {
        let is_nameless = |byte: &u8| byte.is_ascii_digit() || b"+-.%\0".contains(byte);
        self.text.first().is_some_and(|first| !is_nameless(first)) && !self.text.contains(&0)
    }
}

/// Takes a field and the separator after it.
fn field<'a>(line: &mut &'a [u8]) -> Field<'a> {
    let (text, rest) = match **line {
        [quote @ (b'"' | b'\''), ref inside @ ..]
            if let Some(end) = inside.iter().position(|&byte| byte == quote) =>
        {
            (inside[..end].trim_ascii(), &inside[end + 1..])
        }
        _ => {
            let is_end = |byte: &u8| b" \t,;#".contains(byte);
            line.split_at(line.iter().position(is_end).unwrap_or(line.len()))
        }
    };
    let separator;
    (separator, *line) = match rest.trim_ascii_start() {
        [separator @ (b',' | b';'), rest @ ..] => (Some(*separator), rest.trim_ascii_start()),
        [] | [b'#', ..] => (None, &[][..]),
        rest => (Some(b' '), rest),
    };
    Field { text, separator }
}

fn parse_any(line: &[u8]) -> Row {
    // Files that were joined have a mark in the middle.
    let mut rest = line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(line).trim_ascii();
    if rest.contains(&b'\r') {
        return Row::Bad(BARE_CR);
    }
    if is_spreadsheet_error(rest) {
        return Row::Bad("starts with a spreadsheet's error, in place of an id");
    }
    if is_nothing(rest) {
        return Row::Nothing;
    }
    let row = rest;
    let is_indented_by_tab = line.starts_with(b"\t");
    let (source, target) = (field(&mut rest), field(&mut rest));
    let (Some(source_id), Some(target_id)) = (source.id(), target.id()) else {
        return match source.is_name() && source.separator.is_some() {
            // With an unnamed first column, as pandas writes, the ids are not the first two.
            true if is_indented_by_tab => Row::Bad("has a first column with no name"),
            true if target.is_name() => Row::Header,
            // As in `Node 1,Node 2`.
            true if source.separator == Some(b' ') && field(&mut rest).is_name() => Row::Header,
            _ => Row::Bad(NO_IDS),
        };
    };
    let third = field(&mut rest);
    if row.starts_with(b"\"")
        && row.iter().filter(|&&byte| byte == b'"').count() == 2
        && third.id().is_some()
    {
        return Row::Bad("seems to start with a row's name, as R saves: save it with none");
    }
    if has_parted_ids(row, [&source, &target, &third]) {
        return Row::Bad("seems to have separators inside its ids: save them as bare digits");
    }
    Row::Edge(source_id, target_id)
}

/// Whether what was taken for a separator is more likely a thousands separator or a decimal comma.
fn has_parted_ids(row: &[u8], [source, target, third]: [&Field<'_>; 3]) -> bool {
    let is_group = |field: &Field<'_>| field.text.len() == 3 && field.id().is_some();
    let first_column = row.iter().position(|byte| !b"0123456789, ".contains(byte));
    let has_further_column = first_column.is_some_and(|end| {
        let is_next = matches!(row[end..], [b';' | b'\t', b'0'..=b'9', ..]);
        is_next && row[..end].trim_ascii().len() > source.text.len() + 1
    });
    match (source.separator, target.separator) {
        (Some(b','), _) if has_further_column => true,
        (Some(b' '), _) if has_further_column => is_group(target),
        (Some(b','), Some(b' ')) => is_group(target),
        (Some(b' ' | b';'), Some(b',')) => is_group(third),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_are_read_as_people_save_them() {
        let edges = [
            "1 2",
            "1\t2",
            "1,2",
            "1;2",
            "  1   2  ",
            "1 , 2",
            "1,2,0.5",
            "1;2;0,5",
            "1 2 x y",
            "\"1\",\"2\"",
            "'1' '2'",
            "1 2 # note",
            "1 2#note",
            "\u{feff}1,2",
            "01 002",
            "1,2,",
            "1,2,a;b",
            "1 2\t5",
            "1\t\t2",
            "1\t2\t300",
            "\t1\t2",
        ];
        edges.iter().for_each(|row| assert_eq!(parse(row.as_bytes()), Row::Edge(1, 2), "{row:?}"));
        assert_eq!(parse(b"18446744073709551615 0"), Row::Edge(u64::MAX, 0));
        for row in ["", "  ", "# 1 2", " #", "% 1 2", ",,", "\u{feff}# x"] {
            assert_eq!(parse(row.as_bytes()), Row::Nothing, "{row:?}");
        }
        for row in ["source,target", "From Node\tTo Node", "\"a b\";\"c\"", "node 1,node 2", "из в"]
        {
            assert_eq!(parse(row.as_bytes()), Row::Header, "{row:?}");
        }
    }

    #[test]
    fn a_row_that_could_be_misread_is_refused() {
        let rows = [
            "1",
            "1,",
            "1,,2",
            "-1 2",
            "1 -2",
            "1.0 2.0",
            "1e3 2",
            "1 2x",
            "1,x",
            "x,1",
            "x 1",
            "edges",
            "18446744073709551616 1",
            "1 2\r3 4",
            "# a\r1 2",
            ",source,target",
            "\tsource\ttarget",
            "1,000\t2,000",
            "1;2,000",
            "1,234,567\t2,345,678",
            "1 234;5 678",
            "1,0;2,0",
            "\"1\" 5 7",
            "#N/A,2",
            "#DIV/0!;2",
            "NA\t2\t0.5",
            "1\0 \x002\0",
            "s\0,\0t\0",
        ];
        for row in rows {
            assert!(matches!(parse(row.as_bytes()), Row::Bad(_)), "{row:?}");
        }
    }
}
