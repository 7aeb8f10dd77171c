//! Compiles this crate a second time, as the shared library that is loaded into the program.
//! Calling rustc directly, not a nested cargo, keeps `cargo install` and `cargo package` working.

use std::env;
use std::error::Error;
use std::path::Path;
use std::process::Command;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn main() -> Result<()> {
    let cuda = env::var("DEP_CUWHY_CUDA_SOURCE")?;
    let abi = env::var("DEP_CUWHY_ABI_SOURCE")?;
    let agent = Path::new(&env::var("OUT_DIR")?).join("agent.so");

    compile("cuwhy_cuda", &cuda, &["--crate-type=rlib"])?;
    compile(
        "cuwhy_abi",
        &abi,
        &["--crate-type=rlib", "--extern=cuwhy_cuda"],
    )?;
    compile(
        "cuwhy_agent",
        "src",
        &[
            "--crate-type=cdylib",
            "--extern=cuwhy_cuda",
            "--extern=cuwhy_abi",
            "-Clto",
            "-Cstrip=debuginfo",
            "-Clink-arg=-ldl",
            "-Clink-arg=-lc",
            &format!("--emit=link={}", agent.display()),
        ],
    )
}

fn compile(name: &str, source: &str, options: &[&str]) -> Result<()> {
    println!("cargo::rerun-if-changed={source}");
    let output = env::var("OUT_DIR")?;
    let status = Command::new(env::var("RUSTC")?)
        .arg(Path::new(source).join("lib.rs"))
        .args(["--crate-name", name, "--edition=2024", "--cfg=agent_image"])
        .args(["-Copt-level=3", "-Cpanic=abort", "-Ccodegen-units=1"])
        .arg("-Cforce-unwind-tables")
        .args(["--target", &env::var("TARGET")?])
        .args(["--out-dir", &output, "-L", &output])
        .args(options)
        .status()?;
    if !status.success() {
        return Err(format!("{name} did not compile for the agent").into());
    }
    Ok(())
}
