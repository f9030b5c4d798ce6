fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=../../../proto/hadoop");
    let files = ["admin", "client", "master", "rpc", "tokens", "tracker"].map(|name| format!("hadoop/{name}.proto"));
    Ok(prost_build::Config::new().compile_fds(protox::compile(files, ["../../../proto"])?)?)
}
