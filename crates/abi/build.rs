//! Tells the agent's build script where this crate's source is, since the agent is compiled by itself.

fn main() {
    println!("cargo::rerun-if-changed=src");
    println!("cargo::metadata=source={}/src", env!("CARGO_MANIFEST_DIR"));
}
