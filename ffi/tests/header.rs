//! The checked-in header is what the code gives.

use std::path::Path;
use std::{env, fs};

fn generate() -> String {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR"));
    let config = cbindgen::Config::from_file(folder.join("cbindgen.toml")).unwrap();
    let builder = cbindgen::Builder::new().with_config(config).with_src(folder.join("src/lib.rs"));
    let mut bytes = Vec::new();
    builder.generate().unwrap().write(&mut bytes);
    let mut header = String::from_utf8(bytes).unwrap();
    // `Text` is renamed to a pointer, which cbindgen spaces and qualifies as a name.
    header =
        header.replace("const const char * *", "const char *const *").replace("char * ", "char *");
    // Each enum has eleven lines for its integer type, which macros say in two.
    let newer = "defined(__cplusplus) || __STDC_VERSION__ >= 202311L";
    header = header
        .replace(&format!("\n#if {newer}\n  : int32_t\n#endif // {newer}\n {{"), " NW_INT32 {");
    while let Some((before, rest)) =
        header.split_once("#ifndef __cplusplus\n#if __STDC_VERSION__ >= 202311L\ntypedef enum ")
    {
        let (name, after) =
            (rest.split_once(' ').unwrap().0, rest.split_once("#endif // __cplusplus").unwrap().1);
        header = format!("{before}NW_TYPEDEF({name}){after}");
    }
    header
}

#[test]
fn the_header_has_not_drifted() {
    let (path, header) =
        (concat!(env!("CARGO_MANIFEST_DIR"), "/../include/nearwire.h"), generate());
    if env::var_os("NEARWIRE_WRITE_HEADER").is_some() {
        fs::write(path, &header).unwrap();
    }
    assert!(fs::read_to_string(path).unwrap() == header, "run `make -C ffi header`");
}

#[test]
fn each_function_says_which_threads_may_call_it() {
    let header = generate();
    let functions = header.split("\n\n").filter(|item| item.contains("\nnw_status nw_"));
    let (count, silent) =
        (functions.clone().count(), functions.filter(|item| !item.contains("// Threads: ")));
    assert_eq!(silent.collect::<Vec<_>>(), [""; 0]);
    assert!(count > 100, "only {count} were found");
}

#[test]
fn the_header_has_the_version_of_the_package() {
    let header = generate();
    for (part, number) in
        ["MAJOR", "MINOR", "PATCH"].iter().zip(env!("CARGO_PKG_VERSION").split('.'))
    {
        assert!(header.contains(&format!("#define NW_VERSION_{part} {number}\n")), "{part}");
    }
}
