//! Lines and edges, split among ranks.

use std::path::Path;

use nearwire_dataflow::{Edges, Lines};

use crate::*;

fn lines_of(size: usize, paths: &[impl AsRef<Path> + Sync]) -> Result<Vec<Vec<u8>>> {
    let by_rank = on_threads(size, |job| {
        let mut lines = Vec::new();
        let input = Lines::new(paths).max_line_bytes(1 << 20);
        input.execute(job, |line| lines.push(line.to_vec())).map(|()| lines)
    });
    Ok(by_rank?.concat())
}

fn edges_of(size: usize, text: impl AsRef<[u8]>) -> Result<Vec<(u64, u64)>> {
    let stage = Stage::new();
    let path = file(&stage, "edges.txt", text);
    let by_rank = on_threads(size, |job| {
        let mut edges = Vec::new();
        let input = Edges::new(Lines::new([&path]));
        input.execute(job, |source, target| edges.push((source, target))).map(|()| edges)
    });
    Ok(by_rank?.concat())
}

#[test]
fn each_line_goes_to_one_rank_wherever_the_boundaries_fall() {
    let stage = Stage::new();
    for seed in 0..60 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut paths, mut expected) = (Vec::new(), Vec::new());
        for number in 0..random.usize(1..4) {
            let mut text = if random.bool() { Vec::new() } else { "\u{feff}".into() };
            for _ in 0..random.usize(..6) {
                let longest = if seed % 10 == 0 { 600_000 } else { 4 };
                expected.push(vec![random.alphabetic() as u8; random.usize(..longest)]);
                text.extend(expected.last().unwrap());
                text.extend(if random.bool() { &b"\n"[..] } else { b"\r\n" });
            }
            if random.bool() {
                expected.push(b"end".into());
                text.extend(b"end");
            }
            paths.push(file(&stage, &number.to_string(), text));
        }
        let size = SIZES[seed as usize % 4];
        assert!(lines_of(size, &paths).unwrap() == expected, "seed {seed}");
    }
}

#[test]
fn a_pipe_is_read_once() {
    let stage = Stage::new();
    let (pipe, plain) = (stage.folder().join("pipe"), file(&stage, "plain", "c\n"));
    nix::unistd::mkfifo(&pipe, nix::sys::stat::Mode::S_IRWXU).unwrap();
    std::thread::scope(|scope| {
        scope.spawn(|| std::fs::write(&pipe, "a\nb\n").unwrap());
        assert_eq!(lines_of(3, &[&pipe, &plain]).unwrap(), [b"a", b"b", b"c"]);
    });
}

#[test]
fn a_file_that_cannot_be_read_is_named_with_the_cause() {
    let stage = Stage::new();
    let at_limit = format!("a\n{}\r\n", "x".repeat(1 << 20));
    assert_eq!(lines_of(2, &[file(&stage, "fits", at_limit)]).unwrap().len(), 2);
    for (path, cause) in [
        (stage.folder().join("no\nsuch"), "no\\nsuch\": No such file"),
        (stage.folder().into(), "Is a directory"),
        (file(&stage, "wide", b"\xff\xfe1\0 \x002\0\n\0"), "wide\": it is UTF-16"),
        (file(&stage, "packed", b"\x1f\x8b\x08\0\n\n"), "packed\": it is compressed"),
        (file(&stage, "long", format!("a\n{}y", "x".repeat(1 << 20))), "line 2: it is longer"),
        ("/dev/zero".into(), "line 1: it is longer than the limit of 1048576"),
    ] {
        assert_says(lines_of(3, &[path]).unwrap_err(), &[cause]);
    }
}

#[test]
fn edge_lists_are_read_as_people_save_them() {
    for text in [
        "1 2\n3 18446744073709551615\n",
        "\u{feff}source,target,weight\r\n1,2,0.5\r\n\r\n3,18446744073709551615,1\r\n,,\r\n",
        "# A graph\n# with a long story before its header\n\nFrom\tTo\n1\t2\n# more\n3\t18446744073709551615",
        "\"a\";\"b\"\n\"1\";\"2\"\n 3 ; 18446744073709551615 ;x\n",
    ] {
        for size in SIZES {
            assert_eq!(edges_of(size, text).unwrap(), [(1, 2), (3, u64::MAX)], "{text:?}");
        }
    }
}

#[test]
fn the_start_of_an_edge_list_says_how_every_rank_reads_it() {
    let edges = Vec::from_iter((1..40).map(|source| (source, source + 100)));
    for (start, row) in [
        ("weight,source,target\n", "7,S,T\n"),
        ("\u{feff}# note\r\n\r\nTarget;Source\r\n", "T;S\r\n;\r\n"),
        (",from,to\n", "0,S,T\n# 0,1,2\n"),
        ("\tsource\ttarget\n", "0\tS\tT\n"),
        ("\"\",\"label\",\"src\",\"note\",\"dst\"\n", "\"1\",\"a, \"\"b\"\", 5\",\"S\",,T\n"),
        ("time  FromNodeId  ToNodeId\n", " 1700000000  S   T # note\n"),
        ("label,source,target\n", "new york,S,T\n"),
        ("weight,source,target\n", "#DIV/0!,S,T\n"),
        ("# A graph\n# weight source target\n", "7\tS\tT\n"),
        ("# edges go to there from here\n", "S T 1 2 3 4\n"),
        ("% A graph\n", "S T\n%\n"),
        ("% asym positive\n% 39 200 200\n", "S T 1 1700000000\n"),
        ("%%MatrixMarket matrix coordinate real general\n% note\n\n200 200 39\n", "S T 0.5\n"),
    ] {
        let fill = |(source, target): &(u64, u64)| {
            row.replace('S', &source.to_string()).replace('T', &target.to_string())
        };
        let text = start.to_owned() + &String::from_iter(edges.iter().map(fill));
        for size in SIZES {
            assert_eq!(edges_of(size, &text).unwrap(), edges, "{start:?}");
        }
    }
}

#[test]
fn a_file_that_says_it_is_symmetric_gives_both_directions() {
    for start in [
        "% sym unweighted\n% 2 3 3\n",
        "%%MatrixMarket matrix coordinate pattern symmetric\n3 3 2\n",
    ] {
        for size in SIZES {
            assert_eq!(
                edges_of(size, format!("{start}2 1\n3 3\n")).unwrap(),
                [(2, 1), (1, 2), (3, 3)]
            );
        }
    }
}

#[test]
fn a_file_that_would_be_misread_is_refused_with_the_cause() {
    let banner = "%%MatrixMarket matrix coordinate pattern general\n";
    for (text, causes) in [
        ("id,user,item\n1,2,3\n", ["line 1", "name them source and target"]),
        ("label source target\nroute 66 1 2\n", ["line 2", "as many fields"]),
        ("label,source,target\n#1,2,3\n", ["line 2", "a comment or an edge"]),
        ("weight,source,target\n1,,3\n", ["line 2", "does not have an id"]),
        ("% bip unweighted\n1 1\n", ["line 1", "bipartite"]),
        ("% asym dynamic\n1 2 -1\n", ["line 1", "remove edges"]),
        ("%%MatrixMarket matrix array real general\n2 2\n", ["line 1", "sparse"]),
        (&format!("{banner}2 3 1\n1 1\n"), ["line 2", "bipartite"]),
        (&format!("{banner}2 2 1\n1 2\n").repeat(2), ["line 4", "another file"]),
    ] {
        for size in SIZES {
            assert_says(edges_of(size, text).unwrap_err(), &causes);
        }
    }
}

#[test]
fn any_other_row_is_refused_with_its_file_and_line_on_whichever_rank() {
    let good = "10 20\n".repeat(50);
    for size in SIZES {
        for (text, line) in [
            (format!("{good}source target\n{good}"), "line 51: \"source target\""),
            (format!("a b\nc d\n{good}"), "line 2: \"c d\""),
            (format!("{good}{good}\n# note\n7"), "line 103: \"7\""),
            (format!("1 x\n{good}"), "line 1: \"1 x\""),
            (format!("{good}1 \u{1b}[2J\n"), "line 51: \"1 \\u{1b}[2J\""),
            (good.replace('\n', "\r"), "bare CR"),
        ] {
            assert_says(edges_of(size, text).unwrap_err(), &["edges.txt\", line ", line]);
        }
    }
}
