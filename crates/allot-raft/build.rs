//! Compiles the peer protocol, without `protoc`.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=../../proto/allot/peer");
    let descriptors = protox::compile(["allot/peer/v1/peer.proto"], ["../../proto"])?;
    tonic_prost_build::configure().build_transport(false).bytes(".").compile_fds(descriptors)?;
    Ok(())
}
