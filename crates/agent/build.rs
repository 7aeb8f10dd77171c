//! Compiles this crate a second time, as the shared library that is loaded into the program.
//! Calling rustc directly, not a nested cargo, keeps `cargo install` and `cargo package` working.

use std::collections::BTreeSet;
use std::error::Error;
use std::path::Path;
use std::process::Command;
use std::{env, fs};

use cuwhy_cuda::{Api, calls};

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
    )?;
    build_driver()
}

/// A `libcuda.so.1` for `--emulate`, with all of the driver's names. cuwhy patches them, and any that it leaves fails.
fn build_driver() -> Result<()> {
    const NOT_SUPPORTED: u32 = 801;
    let described = calls::all()
        .chain(calls::served())
        .map(|function| function.name);
    let mut names = BTreeSet::from_iter(described.chain(calls::inert()));
    names.retain(|name| Api::of(name.as_bytes()) == Api::Driver);
    let mut source = String::from(
        "#![no_std]\n#[panic_handler] fn panic(_: &core::panic::PanicInfo) -> ! { loop {} }\n",
    );
    for name in names {
        for form in ["", "_ptds", "_ptsz"] {
            source += &format!(
                "#[unsafe(no_mangle)] #[unsafe(naked)] pub extern \"C\" fn {name}{form}() {{ core::arch::naked_asm!(\
                 \".cfi_startproc\", \"mov eax, {NOT_SUPPORTED}\", \"ret\", \".cfi_endproc\") }}\n"
            );
        }
    }
    let folder = Path::new(&env::var("OUT_DIR")?).join("driver");
    fs::create_dir_all(&folder)?;
    fs::write(folder.join("lib.rs"), source)?;
    let options = [
        "--crate-type=cdylib",
        "-Cstrip=debuginfo",
        "-Clink-arg=-Wl,-soname,libcuda.so.1",
        &format!("--emit=link={}", folder.join("libcuda.so").display()),
    ];
    run_rustc("cuwhy_driver", &folder.to_string_lossy(), &options)
}

fn compile(name: &str, source: &str, options: &[&str]) -> Result<()> {
    println!("cargo::rerun-if-changed={source}");
    run_rustc(name, source, options)
}

fn run_rustc(name: &str, source: &str, options: &[&str]) -> Result<()> {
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
