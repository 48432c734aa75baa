//! Generates the gRPC code from `proto/*.proto`. protox parses them, so `protoc` is not needed.

use std::path::PathBuf;
use std::{env, fs};

const FILES: [&str; 2] = ["discovery.proto", "admin.proto"];

fn main() -> Result<(), Box<dyn std::error::Error>> {
    for file in FILES {
        println!("cargo::rerun-if-changed=../proto/{file}");
    }
    let mut compiler = protox::Compiler::new(["../proto"])?;
    // Source info carries the comments, to rustdoc and to `grpcurl describe`.
    compiler.include_source_info(true).include_imports(true).open_files(FILES)?;
    let out = PathBuf::from(env::var_os("OUT_DIR").ok_or("OUT_DIR is not set")?);
    fs::write(out.join("descriptors.bin"), compiler.encode_file_descriptor_set())?;
    let has_server = env::var_os("CARGO_FEATURE_SERVER").is_some();
    let generator = tonic_prost_build::configure().build_server(has_server);
    generator.build_transport(has_server).compile_fds(compiler.file_descriptor_set())?;
    Ok(())
}
