//! Compiles this crate a second time, as the shared library that is loaded into the program.
//! Calling rustc directly, not a nested cargo, keeps `cargo install` and `cargo package` working.

use std::{env, error::Error, path::Path, process::Command};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=src");
    let status = Command::new(env::var("RUSTC")?)
        .args([
            "src/lib.rs",
            "--crate-name=cuwhy_agent",
            "--crate-type=cdylib",
            "--edition=2024",
            "--cfg=agent_image",
        ])
        .args([
            "-Copt-level=3",
            "-Cpanic=abort",
            "-Clto",
            "-Ccodegen-units=1",
            "-Cforce-unwind-tables",
        ])
        .args(["-Cstrip=debuginfo", "-Clink-arg=-ldl", "-Clink-arg=-lc"])
        .args(["--target", &env::var("TARGET")?, "-o"])
        .arg(Path::new(&env::var("OUT_DIR")?).join("agent.so"))
        .status()?;
    if status.success() {
        Ok(())
    } else {
        Err("the agent did not compile".into())
    }
}
