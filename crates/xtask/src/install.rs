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
    let for_everybody = Permissions::from_mode(0o755);
    let folder = tempfile::Builder::new()
        .permissions(for_everybody)
        .tempdir()?;
    let here = folder.path();
    fs::copy(
        tools.root.join("examples/large_array.cu"),
        here.join("app.cu"),
    )?;
    let mut nvcc = tools.command("nvcc");
    succeed(nvcc.current_dir(here).args(["-g", "app.cu", "-o", "app"]))?;

    install_with_cargo(tools, here)?;
    try_out(here, "cargo")?;
    install_with_pip(tools, here)?;
    try_out(here, "pip")?;
    try_from_python(tools, here)
}

/// As a module, and in a notebook.
fn try_from_python(tools: &Tools, here: &Path) -> Result<()> {
    let jupyter = tools.python_packages("jupyter", &["ipykernel", "jupyter-client"])?;
    let packages = std::env::join_paths([here.join("pip"), jupyter])?;
    let python = || {
        let mut python = tools.command("python3");
        python
            .current_dir(here)
            .env("PYTHONPATH", &packages)
            .env("IPYTHONDIR", here.join("ipython"));
        python
    };
    let output = python()
        .args(["-m", "cuwhy", "sh", "-c", "exit 7"])
        .output()?;
    let said = String::from_utf8_lossy(&output.stderr);
    ensure!(
        output.status.code() == Some(7) && said.contains("no problem found"),
        "`python -m cuwhy` said:\n{said}"
    );
    succeed(python().arg(tools.root.join("crates/xtask/src/notebook_trial.py")))?;
    eprintln!("the copy from pip works in a notebook");
    Ok(())
}

/// This takes the last commit, not the working tree.
fn install_with_cargo(tools: &Tools, here: &Path) -> Result<()> {
    // Cargo would take what it has built of an earlier commit for up to date.
    let mut clean = tools.command("cargo");
    clean.env("CARGO_TARGET_DIR", tools.scratch("install")?);
    succeed(clean.args(["clean", "--quiet", "--release", "--workspace"]))?;

    let url = format!("file://{}", tools.root.display());
    let mut cargo = tools.command("cargo");
    cargo.env("CARGO_TARGET_DIR", tools.scratch("install")?);
    cargo.args(["install", "--locked", "--git", &url, "cuwhy", "--root"]);
    succeed(cargo.arg(here.join("cargo")))
}

fn install_with_pip(tools: &Tools, here: &Path) -> Result<()> {
    let wheels = here.join("wheels");
    let package = tools.python_packages("maturin", &["maturin>=1.9,<2"])?;
    let mut maturin = tools.command(package.join("bin/maturin"));
    maturin.env("CARGO_TARGET_DIR", tools.scratch("install")?);
    maturin.args(["build", "--release", "--locked", "--out"]);
    succeed(maturin.arg(&wheels))?;

    let wheel = fs::read_dir(wheels)?
        .next()
        .context("no wheel was built")??;
    let mut pip = Command::new("python3");
    pip.args(["-m", "pip", "install", "--quiet", "--no-index", "--target"]);
    succeed(pip.arg(here.join("pip")).arg(wheel.path()))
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
    let expected = [
        "error[stack-overflow]",
        "float image[bytes]",
        "no CUDA call had run yet",
    ];
    let is_explained = expected.iter().all(|words| report.contains(words));
    ensure!(
        output.status.code() == Some(139) && is_explained,
        "the copy from {way} said:\n{report}"
    );
    eprintln!("the copy from {way} works");
    Ok(())
}
