//! Installs cuwhy in both documented ways, and has each copy explain a crash far from the repository.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::tools::{Tools, succeed};

const NOBODY: u32 = 65534;

pub(crate) fn run(tools: &Tools) -> Result<()> {
    let folder = tempfile::Builder::new()
        .permissions(Permissions::from_mode(0o755))
        .tempdir()?;
    let (here, builds) = (folder.path(), tools.scratch("install")?);
    fs::copy(
        tools.root.join("examples/large_array.cu"),
        here.join("app.cu"),
    )?;
    succeed(
        tools
            .command("nvcc")
            .current_dir(here)
            .args(["-g", "app.cu", "-o", "app"]),
    )?;

    // This takes the last commit, not the working tree.
    let url = format!("file://{}", tools.root.display());
    succeed(
        tools
            .command("cargo")
            .args(["install", "--locked", "--git", &url, "cuwhy", "--root"])
            .arg(here.join("cargo"))
            .env("CARGO_TARGET_DIR", &builds),
    )?;
    try_out(here, "cargo")?;

    let maturin = tools
        .python_packages("maturin", &["maturin>=1.9,<2"])?
        .join("bin/maturin");
    succeed(
        tools
            .command(maturin)
            .args(["build", "--release", "--locked", "--out"])
            .arg(here.join("wheels"))
            .env("CARGO_TARGET_DIR", &builds),
    )?;
    let wheel = fs::read_dir(here.join("wheels"))?
        .next()
        .context("no wheel was built")??
        .path();
    succeed(
        Command::new("python3")
            .args(["-m", "pip", "install", "--quiet", "--no-index", "--target"])
            .arg(here.join("pip"))
            .arg(wheel),
    )?;
    try_out(here, "pip")
}

fn try_out(here: &Path, way: &str) -> Result<()> {
    let programs = here.join(way).join("bin");
    ensure!(
        fs::read_dir(&programs)?.count() == 1,
        "{way} installed more than one program"
    );
    let mut command = Command::new("/bin/sh");
    command
        .args(["-c", "ulimit -Ss 8192; exec \"$0\" ./app"])
        .arg(programs.join("cuwhy"))
        .current_dir(here)
        .env_clear();
    if here.metadata()?.uid() == 0 {
        command.uid(NOBODY).gid(NOBODY);
    }
    let output = command.output()?;
    let report = String::from_utf8_lossy(&output.stderr);
    let is_explained = [
        "error[stack-overflow]",
        "float image[bytes]",
        "no CUDA call had run yet",
    ]
    .iter()
    .all(|it| report.contains(it));
    ensure!(
        output.status.code() == Some(139) && is_explained,
        "the copy from {way} said:\n{report}"
    );
    eprintln!("the copy from {way} works");
    Ok(())
}
