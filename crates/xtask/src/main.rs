//! `cargo xtask`: the project's own commands. Run them from anywhere in the repository.
#![allow(clippy::print_stdout, clippy::print_stderr)]

mod bench;
mod install;
mod lint;
mod record;
mod tools;

use std::path::PathBuf;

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
        Task::Test { arguments } => {
            let mut cargo = tools
                .with_libclang()?
                .with_nvrtc()?
                .with_older_toolkits()?
                .command("cargo");
            succeed(
                cargo
                    .args(["test", "--workspace", "--locked"])
                    .args(arguments),
            )
        }
        Task::Lint => lint::run(&tools),
        Task::Docs => {
            let mut cargo = tools.command("cargo");
            cargo.env("CUWHY_WRITE_DOCS", "1");
            succeed(cargo.args(["test", "--workspace", "--test", "docs"]))
        }
        Task::Install => install::run(&tools),
        Task::Bench { cuwhy, filter } => {
            let cuwhy = tools.cuwhy(cuwhy, "release")?;
            if "check".contains(&filter) {
                bench::run(&tools.with_libclang()?, &cuwhy, &filter)
            } else {
                bench::run(&tools, &cuwhy, &filter)
            }
        }
        Task::Record { cuwhy, filter } => {
            let cuwhy = tools.cuwhy(cuwhy, "dev")?;
            let tools = if "releases".contains(&filter) {
                tools.with_older_toolkits()?
            } else {
                tools
            };
            record::run(&tools, &cuwhy, &filter)
        }
    }
}

fn demo(tools: &Tools) -> Result<()> {
    let cuwhy = tools.cuwhy(None, "dev")?;
    for (arguments, expected) in [
        ("examples/large_array.cu", 139),
        ("--emulate examples/last_block.cu", 1),
        ("--emulate examples/wrong_stride.cu", 1),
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
