//! Compiles every `.proto` file under `proto/allot/v1`, the link between regions and Envoy's rate limit service, without `protoc`.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::{env, fs};

const PROTO_ROOT: &str = "../../proto";

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed={PROTO_ROOT}");
    let mut files = Vec::new();
    for entry in fs::read_dir(Path::new(PROTO_ROOT).join("allot/v1"))? {
        files.push(entry?.path());
    }
    files.retain(|path| path.extension().is_some_and(|extension| extension == "proto"));
    files.sort();
    files.push(Path::new(PROTO_ROOT).join("allot/link/v1/link.proto"));
    files.push(Path::new(PROTO_ROOT).join("envoy/service/ratelimit/v3/rls.proto"));

    let mut compiler = protox::Compiler::new([PROTO_ROOT])?;
    compiler.include_source_info(true).include_imports(true).open_files(files)?;
    let out_dir = PathBuf::from(env::var("OUT_DIR")?);
    fs::write(out_dir.join("descriptors.bin"), compiler.encode_file_descriptor_set())?;
    let mut config = tonic_prost_build::Config::new();
    config.enable_type_names();
    tonic_prost_build::configure()
        .build_transport(false)
        .bytes(".")
        .btree_map(".")
        .extern_path(".envoy.service.ratelimit.v3.RateLimitDescriptor.Entry", "crate::envoy::Entry")
        .compile_fds_with_config(compiler.file_descriptor_set(), config)?;
    Ok(())
}
