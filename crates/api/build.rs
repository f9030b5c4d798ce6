const FILES: [&str; 12] = [
    "hawser/api/v1/service.proto",
    "hawser/api/v1/upload.proto",
    "hawser/api/v1/admin.proto",
    "hawser/api/v1/queue.proto",
    "hawser/api/v1/hadoop.proto",
    "hawser/api/v1/client.proto",
    "hawser/api/v1/master.proto",
    "hawser/api/v1/node.proto",
    "hawser/api/v1/token.proto",
    "hawser/stored/v1/node.proto",
    "hawser/stored/v1/run.proto",
    "hawser/stored/v1/server.proto",
];

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=../../proto/hawser/api");
    println!("cargo::rerun-if-changed=../../proto/hawser/stored");
    let files = protox::compile(FILES, ["../../proto"])?;
    // Ordered maps encode the same way every time.
    tonic_prost_build::configure().build_transport(false).btree_map(".").compile_fds(files)?;
    Ok(())
}
