//! `cargo xtask`: the project's own commands. Run them from anywhere in the repository.
#![allow(clippy::print_stdout, clippy::print_stderr)]

mod bench;
mod install;
mod record;
mod tools;

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Result, ensure};
use clap::Parser;

use tools::{Tools, succeed};

#[derive(Parser)]
enum Task {
    /// Build the example programs and show their diagnoses
    Demo,
    /// Run all tests; further arguments go to `cargo test`
    Test {
        #[arg(allow_hyphen_values = true)]
        arguments: Vec<String>,
    },
    /// Check the format of all code, and run its linters
    Lint,
    /// Write the pages and the schema that are generated from the code
    Docs,
    /// Install cuwhy with cargo and as a wheel, and try both as a user who is not root
    Install,
    /// Measure cuwhy beside native runs
    Bench {
        /// Use this executable instead of building one
        #[arg(long)]
        cuwhy: Option<PathBuf>,
        /// Only the groups whose names hold this
        #[arg(default_value = "")]
        filter: String,
    },
    /// On a machine with a GPU, record what the tests replay
    Record {
        /// Use this executable instead of building one
        #[arg(long)]
        cuwhy: Option<PathBuf>,
        /// Only the programs whose names hold this
        #[arg(default_value = "")]
        filter: String,
    },
}

fn main() -> Result<()> {
    let task = Task::parse();
    let tools = Tools::find()?;
    match task {
        Task::Demo => demo(&tools),
        Task::Test { arguments } => succeed(
            tools
                .with_libclang()?
                .with_older_toolkits()?
                .command("cargo")
                .args(["test", "--workspace", "--locked"])
                .args(arguments),
        ),
        Task::Lint => lint(&tools),
        Task::Docs => succeed(
            tools
                .command("cargo")
                .args(["test", "--workspace", "--test", "docs"])
                .env("CUWHY_WRITE_DOCS", "1"),
        ),
        Task::Install => install::run(&tools),
        Task::Bench { cuwhy, filter } => {
            let cuwhy = tools.cuwhy(cuwhy, "release")?;
            bench::run(
                &if "check".contains(&filter) {
                    tools.with_libclang()?
                } else {
                    tools
                },
                &cuwhy,
                &filter,
            )
        }
        Task::Record { cuwhy, filter } => record::run(&tools, &tools.cuwhy(cuwhy, "dev")?, &filter),
    }
}

fn demo(tools: &Tools) -> Result<()> {
    let cuwhy = tools.cuwhy(None, "dev")?;
    for (arguments, expected) in [
        ("examples/large_array.cu", 139),
        ("--emulate examples/last_block.cu", 1),
    ] {
        eprintln!("\n$ cuwhy {arguments}");
        let status = tools.command(&cuwhy).args(arguments.split(' ')).status()?;
        ensure!(
            status.code() == Some(expected),
            "the example should have ended with status {expected}"
        );
    }
    Ok(())
}

fn lint(tools: &Tools) -> Result<()> {
    succeed(tools.command("cargo").args(["fmt", "--all", "--check"]))?;
    succeed(tools.command("cargo").args([
        "clippy",
        "--workspace",
        "--all-targets",
        "--locked",
        "--",
        "-D",
        "warnings",
    ]))?;
    succeed(
        tools
            .command("cargo")
            .args(["fmt", "--check", "--manifest-path", "fuzz/Cargo.toml"]),
    )?;
    succeed(tools.command("cargo").args([
        "clippy",
        "--manifest-path",
        "fuzz/Cargo.toml",
        "--target-dir",
        "target",
        "--",
        "-D",
        "warnings",
    ]))?;
    let python = tools.python_packages("python-linters", &["ruff", "mypy"])?;
    succeed(
        tools
            .command(python.join("bin/ruff"))
            .args(["check", "--no-cache", "bench"]),
    )?;
    let mypy = [
        "-m",
        "mypy",
        "--strict",
        "--ignore-missing-imports",
        "--cache-dir=/dev/null",
        "bench",
    ];
    succeed(
        tools
            .command("python3")
            .env("PYTHONPATH", python)
            .args(mypy),
    )?;
    let web = tools.node_packages(&["@biomejs/biome@2.2", "typescript@5.9"])?;
    succeed(
        tools
            .command(web.join("biome"))
            .args(["ci", "--error-on-warnings"]),
    )?;
    let types = [
        "--allowJs",
        "--checkJs",
        "--noEmit",
        "--strict",
        "--target",
        "es2022",
        "crates/report/src/html/page.js",
    ];
    succeed(tools.command(web.join("tsc")).args(types))?;
    let listed = Command::new("git")
        .current_dir(&tools.root)
        .args(["ls-files", "*.cu", "*.h", "*.c", "*.cpp"])
        .output()?;
    let sources = String::from_utf8(listed.stdout)?;
    ensure!(!sources.is_empty(), "git lists no CUDA sources");
    let clang_format = tools
        .python_packages("clang-format-19", &["clang-format==19.*"])?
        .join("clang_format/data/bin/clang-format");
    succeed(
        tools
            .command(clang_format)
            .args(["--dry-run", "--Werror"])
            .args(sources.lines()),
    )?;
    // The test programs are wrong on purpose; the others must compile without a warning.
    for source in sources
        .lines()
        .filter(|source| source.starts_with("bench/") && source.ends_with(".cu"))
    {
        let strict = [
            "-Werror",
            "all-warnings",
            "-Xcompiler",
            "-Wall,-Wextra,-Werror",
            "-c",
            "-o",
        ];
        succeed(
            tools
                .command("nvcc")
                .args(strict)
                .arg(tools.scratch("lint")?.join("unit.o"))
                .arg(source),
        )?;
    }
    Ok(())
}
