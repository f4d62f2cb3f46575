//! Compiles the `.proto` files, with no `protoc`.

use std::error::Error;
use std::path::Path;
use std::{env, fs};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=proto");
    let mut compiler = protox::Compiler::new(["proto"])?;
    compiler.include_imports(true).include_source_info(true);
    compiler.open_files(["nearwire_v1.proto", "worker_service.proto"])?;
    let descriptors = Path::new(&env::var("OUT_DIR")?).join("descriptors.bin");
    fs::write(descriptors, compiler.encode_file_descriptor_set())?;
    let builder = tonic_prost_build::configure().build_client(false).bytes(".");
    Ok(builder.compile_fds(compiler.file_descriptor_set())?)
}
