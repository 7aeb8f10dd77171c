//! Checks the format of all code, and runs each language's linters.

use std::process::Command;

use anyhow::{Result, ensure};

use crate::tools::{Tools, succeed};

pub(crate) fn run(tools: &Tools) -> Result<()> {
    rust(tools)?;
    python(tools)?;
    web(tools)?;
    cuda(tools)
}

/// `arguments` are split at spaces.
fn succeed_with(mut command: Command, arguments: &str) -> Result<()> {
    succeed(command.args(arguments.split(' ')))
}

fn rust(tools: &Tools) -> Result<()> {
    for arguments in [
        "fmt --all --check",
        "clippy --workspace --all-targets --locked -- -D warnings",
        "fmt --check --manifest-path fuzz/Cargo.toml",
        "clippy --manifest-path fuzz/Cargo.toml --target-dir target -- -D warnings",
    ] {
        succeed_with(tools.command("cargo"), arguments)?;
    }
    Ok(())
}

fn python(tools: &Tools) -> Result<()> {
    let linters = tools.python_packages("python-linters", &["ruff", "mypy"])?;
    succeed_with(
        tools.command(linters.join("bin/ruff")),
        "check --no-cache bench python crates/xtask crates/cuwhy/tests/programs",
    )?;
    let mut python = tools.command("python3");
    python.env("PYTHONPATH", linters);
    succeed_with(
        python,
        "-m mypy --strict --no-site-packages --ignore-missing-imports --cache-dir=/dev/null bench python",
    )
}

fn web(tools: &Tools) -> Result<()> {
    let linters = tools.node_packages(&["@biomejs/biome@2.2", "typescript@5.9"])?;
    succeed_with(
        tools.command(linters.join("biome")),
        "ci --error-on-warnings",
    )?;
    succeed_with(
        tools.command(linters.join("tsc")),
        "--allowJs --checkJs --noEmit --strict --target es2022 crates/report/src/html/page.js",
    )
}

fn cuda(tools: &Tools) -> Result<()> {
    let mut git = tools.command("git");
    let listed = git
        .args(["ls-files", "*.cu", "*.h", "*.c", "*.cpp"])
        // These are copies, which must keep the lines that they had when they were built.
        .arg(":!crates/cuwhy/tests/recorded")
        .output()?;
    let sources = String::from_utf8(listed.stdout)?;
    ensure!(!sources.is_empty(), "git lists no CUDA sources");

    let package = tools.python_packages("clang-format-19", &["clang-format==19.*"])?;
    let mut clang_format = tools.command(package.join("clang_format/data/bin/clang-format"));
    succeed(
        clang_format
            .args(["--dry-run", "--Werror"])
            .args(sources.lines()),
    )?;

    // The test programs are wrong on purpose; the others must compile without a warning.
    let object = tools.scratch("lint")?.join("unit.o");
    for source in sources.lines() {
        if source.starts_with("bench/") && source.ends_with(".cu") {
            let mut nvcc = tools.command("nvcc");
            nvcc.args(["-c", source, "-o"]).arg(&object);
            succeed_with(
                nvcc,
                "-Werror all-warnings -Xcompiler -Wall,-Wextra,-Werror",
            )?;
        }
    }
    Ok(())
}
