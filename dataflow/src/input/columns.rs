//! Which columns of an edge list hold the ends of its edges, by their names.

/// Words for the source and the target, from the surest pair to the least.
const ENDS: [[&[&str]; 2]; 4] = [
    [&["source", "src", "origin"], &["target", "tgt", "trg", "destination", "dest", "dst", "sink"]],
    [&["1", "u", "a", "i"], &["2", "v", "b", "j"]],
    [&["from"], &["to"]],
    [&["sender"], &["receiver", "recipient"]],
];

/// They name the ends of an edge, but as often the times at which it holds.
const START_AND_END: [&[&str]; 2] = [&["start"], &["end"]];

/// Words that add nothing to a name, as in `FromNodeId`.
const FILLERS: [&str; 4] = ["node", "vertex", "idx", "id"];

/// Words for columns that describe an edge, though they may hold whole numbers.
const ATTRIBUTES: [&str; 29] = [
    "weight",
    "weights",
    "w",
    "cost",
    "distance",
    "length",
    "capacity",
    "count",
    "value",
    "score",
    "rating",
    "amount",
    "time",
    "timestamp",
    "ts",
    "date",
    "year",
    "label",
    "type",
    "kind",
    "relation",
    "layer",
    "port",
    "edge",
    "edgeid",
    "eid",
    "index",
    "row",
    "unnamed",
];

const UNCLEAR: &str =
    "is a header that does not show which columns hold the ids: name them source and target";

/// The name of a column.
pub(super) struct Name {
    /// In lower case, and parted wherever it has neither a letter nor a digit.
    words: Vec<String>,
    /// The words in one, without the fillers.
    core: String,
}

impl Name {
    pub(super) fn new(text: &[u8]) -> Self {
        let text = String::from_utf8_lossy(text).to_lowercase();
        let words = text.split(|it: char| !it.is_alphanumeric()).filter(|word| !word.is_empty());
        let words = Vec::from_iter(words.map(String::from));
        let core = FILLERS.iter().fold(words.concat(), |core, filler| core.replace(filler, ""));
        Self { words, core }
    }

    /// A column with no name is a row's number, as pandas and R save it. `source_id` is no attribute, and `edge_id` is.
    fn is_attribute(&self) -> bool {
        let is_attribute = |word: &String| ATTRIBUTES.contains(&word.as_str());
        self.words.is_empty() || self.words.iter().any(is_attribute)
    }

    /// A bare `id` may be that of the edge, or of its source.
    fn is_bare_id(&self) -> bool {
        self.words == ["id"]
    }

    fn is_one_of(&self, words: &[&str]) -> bool {
        words.contains(&self.core.as_str())
    }

    /// Whether it says in a word which end it is. Letters and numbers are no such words.
    fn is_end(&self, end: usize) -> bool {
        self.core.len() > 1 && ENDS.iter().any(|words| self.is_one_of(words[end]))
    }

    /// Whether it means anything here, which tells the names of columns from a sentence.
    pub(super) fn is_known(&self) -> bool {
        self.is_end(0) || self.is_end(1) || self.is_attribute() || self.is_bare_id()
    }
}

/// The places of the source and the target, if the names say so in words, as `src` and `To Node` do.
pub(super) fn named_ends(names: &[Name]) -> Option<[usize; 2]> {
    only_pair(names, |source, target| source.is_end(0) && target.is_end(1))
}

/// The places of the source and the target. It refuses a header by which the first two columns might be wrong.
pub(super) fn find_ends(names: &[Name]) -> Result<[usize; 2], &'static str> {
    let by_words = |[sources, targets]: [&[&str]; 2]| {
        only_pair(names, |source, target| source.is_one_of(sources) && target.is_one_of(targets))
    };
    if let Some(ends) = ENDS.into_iter().find_map(by_words).or_else(|| named_ends(names)) {
        return Ok(ends);
    }
    let others = Vec::from_iter((0..names.len()).filter(|&place| !names[place].is_attribute()));
    // Such as `user,friend`. They may well be the ends, whatever later columns are called.
    let starts_with_two_others = others.starts_with(&[0, 1]) && !names[0].is_bare_id();
    if let Some(ends) = only_pair(names, differ_by_end) {
        let is_after_them = starts_with_two_others && !ends.contains(&0) && !ends.contains(&1);
        return if is_after_them { Err(UNCLEAR) } else { Ok(ends) };
    }
    if let Some(ends) = by_words(START_AND_END)
        && (!starts_with_two_others || ends.contains(&0) || ends.contains(&1))
    {
        return Ok(ends);
    }
    let ends = match others[..] {
        [first, second] => [first, second],
        _ if starts_with_two_others => [0, 1],
        _ => return Err(UNCLEAR),
    };
    let is_misplaced = |(place, name): (usize, &Name)| {
        (name.is_end(0) && place != ends[0]) || (name.is_end(1) && place != ends[1])
    };
    if names.iter().enumerate().any(is_misplaced) { Err(UNCLEAR) } else { Ok(ends) }
}

/// Whether two names are alike but for the word that says which end each is, as `from_user` and `to_user` are.
fn differ_by_end(source: &Name, target: &Name) -> bool {
    let is_pair = |[sources, targets]: [&[&str]; 2]| {
        let with_target = |word: &str, other: &str| {
            source.core.contains(word) && source.core.replacen(word, other, 1) == target.core
        };
        let mut sources = sources.iter().filter(|word| word.len() > 1);
        sources.any(|word| targets.iter().any(|other| with_target(word, other)))
    };
    !source.is_attribute() && ENDS.into_iter().any(is_pair)
}

/// The two columns of which this holds. Of several such pairs, only the first two columns will do.
fn only_pair(names: &[Name], is_pair: impl Fn(&Name, &Name) -> bool) -> Option<[usize; 2]> {
    let mut pairs = Vec::new();
    for (first, source) in names.iter().enumerate() {
        for (second, target) in names.iter().enumerate() {
            if first != second && is_pair(source, target) {
                pairs.push([first, second]);
            }
        }
    }
    match pairs[..] {
        [pair] => Some(pair),
        _ => pairs.into_iter().find(|pair| pair[0] + pair[1] == 1),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ends(header: &str) -> Option<[usize; 2]> {
        find_ends(&Vec::from_iter(header.split(',').map(|name| Name::new(name.as_bytes())))).ok()
    }

    #[test]
    fn the_ends_are_found_by_their_names() {
        for (header, expected) in [
            ("source,target", [0, 1]),
            ("user,item,rating", [0, 1]),
            ("id,friend,weight", [0, 1]),
            ("user,friend,start,end", [0, 1]),
            ("user,friend,from_date,to_date", [0, 1]),
            ("u,v,from,to", [0, 1]),
            ("source,target,source_id,target_id", [0, 1]),
            ("Target,Source", [1, 0]),
            ("to_user,from_user,weight", [1, 0]),
            ("dst,from", [1, 0]),
            ("weight,src,dst", [1, 2]),
            ("id,FromNodeId,ToNodeId", [1, 2]),
            (",from,to", [1, 2]),
            ("edge_id,node_1,node_2", [1, 2]),
            ("id,:START_ID,:END_ID", [1, 2]),
            ("timestamp,user,item", [1, 2]),
            ("source_id,source_name,target_id,target_name", [0, 2]),
            ("foo,bar,destination,origin", [3, 2]),
        ] {
            assert_eq!(ends(header), Some(expected), "{header}");
        }
    }

    #[test]
    fn a_header_that_could_be_misread_is_refused() {
        for header in [
            "id,user,item",
            "source,weight",
            "time,x,y,z",
            "target,user",
            "x,y,target",
            "x,y,from_bank,to_bank",
        ] {
            assert_eq!(ends(header), None, "{header}");
        }
    }
}
