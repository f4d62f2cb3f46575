//! Prints a line for each thing that a program may rely on: `rust FILE` from rustdoc's JSON, and `c` from
//! clang's syntax tree on standard input.

use anyhow::{Result, bail};
use serde_json::Value;

fn main() -> Result<()> {
    match &Vec::from_iter(std::env::args().skip(1))[..] {
        [language, file] if language == "rust" => list_rust(file),
        [language] if language == "c" => {
            let unit = serde_json::from_reader(std::io::stdin().lock())?;
            inner(&unit).filter(|item| text(&item["name"]).starts_with("nw_")).for_each(list_c);
            Ok(())
        }
        _ => bail!("say rust FILE, or c"),
    }
}

/// Of the traits that the compiler implements, programs rely on three.
fn list_rust(file: &str) -> Result<()> {
    let api = public_api::Builder::from_rustdoc_json(file).omit_blanket_impls(true).build()?;
    let is_noise = |line: &String| {
        [
            "Freeze for",
            "UnwindSafe for",
            "UnsafeUnpin for",
            "StructuralPartialEq for",
            " !core::marker",
        ]
        .iter()
        .any(|part| line.contains(part))
    };
    api.items().map(ToString::to_string).filter(|it| !is_noise(it)).for_each(|it| println!("{it}"));
    Ok(())
}

/// A field's place and the types before it give its offset, so a struct can grow only at its end.
fn list_c(item: &Value) {
    let (name, kind) =
        (text(&item["name"]), |item: &Value| text(&item["type"]["qualType"]).to_owned());
    let members = inner(item).filter(|member| member["name"].is_string());
    match text(&item["kind"]) {
        "RecordDecl" => members.zip(0..).for_each(|(field, place)| {
            println!("struct {name}, field {place}: {} {}", kind(field), text(&field["name"]))
        }),
        "EnumDecl" => members.for_each(|constant| {
            println!("enum {name}: {} = {}", text(&constant["name"]), value(constant))
        }),
        "TypedefDecl" => println!("typedef {name}: {}", kind(item)),
        _ => println!("function {name}: {}", kind(item)),
    }
}

fn value(node: &Value) -> &str {
    node["value"].as_str().unwrap_or_else(|| value(inner(node).next().expect("each has a value")))
}

fn inner(node: &Value) -> impl Iterator<Item = &Value> {
    node["inner"].as_array().into_iter().flatten()
}

fn text(node: &Value) -> &str {
    node.as_str().unwrap_or_default()
}
