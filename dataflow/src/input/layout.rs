//! What the start of an edge list says about its rows: its header, and the banner of Matrix Market or KONECT.

use super::columns::{self, Name};
use super::row::{self, Row};
use super::span::BYTE_ORDER_MARK;

type Problem = &'static str;

/// Only so many names of a header are read, which bounds the search for a pair among them.
const MOST_COLUMNS: usize = 1024;

/// Reads the lines of one file, from its first.
#[derive(Default)]
pub(super) struct Layout {
    stage: Stage,
    /// Unless the ids are the first two fields of a row.
    table: Option<Table>,
    /// Whether the file says that each row stands for an edge in both directions.
    is_symmetric: bool,
    /// The last comment so far, which may name the columns, as in SNAP's files.
    comment: Vec<u8>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Stage {
    #[default]
    BeforeHeader,
    /// Matrix Market has the matrix's size in place of a header.
    BeforeSize,
    Rows,
}

/// Columns that a header has named.
struct Table {
    /// Nothing stands for runs of spaces and tabs.
    separator: Option<u8>,
    width: usize,
    /// The places of the source and the target.
    ends: [usize; 2],
}

impl Layout {
    /// Whether later lines can no longer change it.
    pub(super) fn is_settled(&self) -> bool {
        self.stage == Stage::Rows
    }

    pub(super) fn is_symmetric(&self) -> bool {
        self.is_symmetric
    }

    /// Gives the line's source and target, if it has an edge.
    #[inline]
    pub(super) fn read(&mut self, line: &[u8]) -> Result<Option<(u64, u64)>, Problem> {
        if self.is_settled() { self.read_row(line) } else { self.read_start(line) }
    }

    #[inline]
    fn read_row(&self, line: &[u8]) -> Result<Option<(u64, u64)>, Problem> {
        if let Some(table) = &self.table {
            return table.read_row(line);
        }
        match row::parse(line) {
            Row::Edge(source, target) => Ok(Some((source, target))),
            Row::Nothing => match Banner::of(line) {
                None => Ok(None),
                // KONECT's files can be joined, if they are of one kind.
                Some(Ok(Banner { has_size: false, is_symmetric }))
                    if is_symmetric == self.is_symmetric =>
                {
                    Ok(None)
                }
                Some(_) => Err("is the banner of another file: give each file by itself"),
            },
            Row::Header => Err(row::NO_IDS),
            Row::Bad(problem) => Err(problem),
        }
    }

    #[cold]
    fn read_start(&mut self, line: &[u8]) -> Result<Option<(u64, u64)>, Problem> {
        let line = line.strip_prefix(BYTE_ORDER_MARK).unwrap_or(line);
        let row = row::parse(line);
        if row == Row::Nothing {
            self.read_comment(line.trim_ascii())?;
            return Ok(None);
        }
        if std::mem::replace(&mut self.stage, Stage::Rows) == Stage::BeforeSize {
            return check_size(line).map(|()| None);
        }
        let (separator, names) = names_of(line);
        // A row such as `,source,target` is a header too, though it does not start with two names.
        let has_named_ends = columns::named_ends(&names).is_some() && !line.contains(&b'\r');
        if row == Row::Header || (has_named_ends && matches!(row, Row::Bad(_))) {
            self.table = Table::new(separator, names.len(), columns::find_ends(&names)?);
            return Ok(None);
        }
        let (_, commented) = names_of(self.comment.trim_ascii_start());
        if commented.len() == names.len()
            && commented.iter().all(Name::is_known)
            && let Some(ends) = columns::named_ends(&commented)
        {
            self.table = Table::new(separator, names.len(), ends);
        }
        self.read_row(line)
    }

    fn read_comment(&mut self, line: &[u8]) -> Result<(), Problem> {
        let [b'#' | b'%', comment @ ..] = line else { return Ok(()) };
        self.comment = comment.into();
        if let Some(Banner { is_symmetric, has_size }) = Banner::of(line).transpose()? {
            self.is_symmetric = is_symmetric;
            if has_size {
                self.stage = Stage::BeforeSize;
            }
        }
        Ok(())
    }
}

/// The comment in which a file says what kind of graph it has.
struct Banner {
    is_symmetric: bool,
    has_size: bool,
}

const BIPARTITE: Problem =
    "is of a bipartite graph, whose two sides use the same ids: give each vertex an id of its own";

/// The second word of KONECT's banner.
const KONECT_WEIGHTS: [&str; 9] = [
    "unweighted",
    "positive",
    "posweighted",
    "signed",
    "multisigned",
    "weighted",
    "multiweighted",
    "multiposweighted",
    "dynamic",
];

impl Banner {
    /// Gives nothing for any other line.
    #[cold]
    fn of(line: &[u8]) -> Option<Result<Self, Problem>> {
        let text = str::from_utf8(line.trim_ascii().strip_prefix(b"%")?).ok()?.to_lowercase();
        let words = Vec::from_iter(text.trim_start_matches('%').split_whitespace());
        Some(match words[..] {
            ["matrixmarket", "matrix", "coordinate", _, symmetry] => {
                Ok(Self { is_symmetric: symmetry != "general", has_size: true })
            }
            ["matrixmarket", ..] => {
                Err("is not of a sparse matrix: save it as Matrix Market's matrix coordinate")
            }
            ["bip", weights] if KONECT_WEIGHTS.contains(&weights) => Err(BIPARTITE),
            ["sym" | "asym", "dynamic"] => {
                Err("is of a KONECT file whose rows also remove edges: list those that remain")
            }
            [format @ ("sym" | "asym"), weights] if KONECT_WEIGHTS.contains(&weights) => {
                Ok(Self { is_symmetric: format == "sym", has_size: false })
            }
            _ => return None,
        })
    }
}

fn check_size(line: &[u8]) -> Result<(), Problem> {
    match Vec::from_iter(Fields::new(line, None).map(row::id))[..] {
        [Some(rows), Some(columns), Some(_)] if rows == columns => Ok(()),
        [Some(_), Some(_), Some(_)] => Err(BIPARTITE),
        _ => Err("is not the size of a Matrix Market file: its rows, columns and entries"),
    }
}

/// The separator of a line, and its fields as names.
fn names_of(line: &[u8]) -> (Option<u8>, Vec<Name>) {
    let parts_it = |&separator: &u8| Fields::new(line, Some(separator)).nth(1).is_some();
    let separator = b"\t;,".iter().copied().find(parts_it);
    let mut fields = Vec::from_iter(Fields::new(line, separator).take(MOST_COLUMNS));
    if separator.is_none() {
        fields.truncate(fields.iter().position(|it| it.starts_with(b"#")).unwrap_or(MOST_COLUMNS));
    }
    (separator, fields.into_iter().map(Name::new).collect())
}

impl Table {
    /// Gives nothing if the ids are the first two fields, which are read more quickly and more leniently.
    fn new(separator: Option<u8>, width: usize, ends: [usize; 2]) -> Option<Self> {
        (ends != [0, 1]).then_some(Self { separator, width, ends })
    }

    fn read_row(&self, line: &[u8]) -> Result<Option<(u64, u64)>, Problem> {
        let text = line.trim_ascii();
        if text.contains(&b'\r') {
            return Err(row::BARE_CR);
        }
        if !row::is_nothing(text) {
            return self.find_edge(line).map(Some);
        }
        // The first column may hold a text such as `#1`.
        let may_be_text = text.get(1).is_some_and(|next| !next.is_ascii_whitespace());
        if may_be_text && self.find_edge(line).is_ok() {
            return Err(
                "may be a comment or an edge: put a space after a comment's mark, or quote the field",
            );
        }
        Ok(None)
    }

    fn find_edge(&self, line: &[u8]) -> Result<(u64, u64), Problem> {
        let (mut ids, mut width) = ([None; 2], 0);
        for (place, field) in Fields::new(line, self.separator).enumerate() {
            if self.separator.is_none() && place >= self.width && field.starts_with(b"#") {
                break;
            }
            if let Some(end) = self.ends.iter().position(|&end| end == place) {
                ids[end] = row::id(field);
            }
            if !field.is_empty() || place < self.width {
                width = place + 1;
            }
        }
        // A separator inside a field shifts the columns. So does an empty field between spaces.
        if width > self.width || (width < self.width && self.separator.is_none()) {
            return Err("does not have as many fields as the header");
        }
        match ids {
            [Some(source), Some(target)] => Ok((source, target)),
            _ => Err(
                "does not have an id from 0 to 18446744073709551615 as its source and its target",
            ),
        }
    }
}

/// The fields of a line, without their quotes and the spaces around them.
struct Fields<'a> {
    rest: Option<&'a [u8]>,
    separator: Option<u8>,
}

impl<'a> Fields<'a> {
    fn new(line: &'a [u8], separator: Option<u8>) -> Self {
        Self { rest: Some(if separator.is_some() { line } else { line.trim_ascii() }), separator }
    }
}

impl<'a> Iterator for Fields<'a> {
    type Item = &'a [u8];

    fn next(&mut self) -> Option<&'a [u8]> {
        let rest = self.rest?;
        let starts_with_quote = rest.iter().find(|&&byte| byte != b' ') == Some(&b'"');
        // A doubled quote inside a field leaves the quotes and enters them again.
        let (mut is_quoted, mut length) = (false, 0);
        for &byte in rest {
            is_quoted ^= starts_with_quote && byte == b'"';
            if !is_quoted && self.separator.map_or(byte.is_ascii_whitespace(), |it| it == byte) {
                break;
            }
            length += 1;
        }
        self.rest = rest.get(length + 1..);
        if self.separator.is_none() {
            self.rest = self.rest.map(<[u8]>::trim_ascii_start);
        }
        Some(match rest[..length].trim_ascii() {
            [b'"', inside @ .., b'"'] | [b'\'', inside @ .., b'\''] => inside.trim_ascii(),
            bare => bare,
        })
    }
}
