//! The command line.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, Subcommand};
use cuwhy_rules::Allowance;

/// Tells you why your CUDA program crashed.
#[derive(Parser)]
#[command(
    version,
    args_conflicts_with_subcommands = true,
    subcommand_negates_reqs = true,
    arg_required_else_help = true
)]
pub(crate) struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    /// Print a script that completes cuwhy's commands in a shell
    #[arg(long, value_name = "SHELL", exclusive = true)]
    pub completions: Option<clap_complete::Shell>,
    /// Print the manual page
    #[arg(long, exclusive = true)]
    pub man_page: bool,
    #[command(flatten)]
    run: Run,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Run a program, and explain what goes wrong (the default)
    Run(Run),
    /// Explain a crash from its core file
    Core {
        #[command(flatten)]
        output: OutputOptions,
        #[command(flatten)]
        sources: SourceMap,
        program: PathBuf,
        core: PathBuf,
    },
    /// Find bugs in sources or binaries, without running them
    Check(Check),
    /// Apply the safe fixes in a saved report
    Fix {
        /// Only show what would change
        #[arg(long)]
        diff: bool,
        #[command(flatten)]
        build: Build,
        /// A report that was saved with --json
        report: PathBuf,
    },
    /// Show reports that were saved with --json, merged by cause
    Report {
        #[command(flatten)]
        output: OutputOptions,
        #[arg(required = true, value_name = "REPORT")]
        files: Vec<PathBuf>,
    },
    /// Describe a kind of finding, or list the kinds
    Explain {
        #[arg(value_name = "KIND")]
        kind: Option<String>,
    },
    /// Check this machine's driver, toolkit and limits, and whether a program can run here
    Doctor { program: Option<PathBuf> },
}

#[derive(Args)]
pub(crate) struct Run {
    /// Run kernels on the CPU, with every access checked; needs no GPU or driver
    #[arg(long)]
    pub emulate: bool,
    /// With --emulate, how many GPUs the program sees
    #[arg(long, value_name = "N", requires = "emulate", value_parser = clap::value_parser!(u8).range(1..=16))]
    pub gpus: Option<u8>,
    /// On a GPU, launch kernels as they are
    #[arg(long, conflicts_with_all = ["emulate", "require_checked"])]
    pub no_kernel_checks: bool,
    /// Follow values through every turn of every loop, and look for races in all blocks, however slow that is
    #[arg(long)]
    pub deep: bool,
    /// Stop at the first finding on the CPU, and hand the program to gdb there
    #[arg(long)]
    pub gdb: bool,
    /// Fail if one of your own kernels ran unchecked
    #[arg(long)]
    pub require_checked: bool,
    /// End the program after this long, and say where each thread was
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    pub timeout: Option<Duration>,
    #[command(flatten)]
    pub output: OutputOptions,
    #[command(flatten)]
    pub sources: SourceMap,
    /// More sources and flags for building a .cu file, such as "util.cu -O2 -lcublas"
    #[arg(long, value_name = "WORDS", allow_hyphen_values = true)]
    pub nvcc_args: Vec<String>,
    /// Write the evidence to a new file, for the tests to replay
    #[arg(long, hide = true)]
    pub save_evidence: Option<PathBuf>,
    /// A program, or a .cu file to build first, and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM", value_hint = clap::ValueHint::CommandWithArguments)]
    pub command: Vec<OsString>,
}

#[derive(Args)]
pub(crate) struct Check {
    /// Apply the safe fixes, and print them as a diff
    #[arg(long)]
    pub fix: bool,
    /// Print the safe fixes as a diff, and change nothing
    #[arg(long)]
    pub diff: bool,
    /// List each unchecked CUDA call, with its fix
    #[arg(long)]
    pub advice: bool,
    #[command(flatten)]
    pub build: Build,
    #[command(flatten)]
    pub output: OutputOptions,
    /// Sources, folders of them, programs or libraries
    #[arg(required_unless_present = "database", value_name = "FILE")]
    pub files: Vec<PathBuf>,
}

#[derive(Args)]
pub(crate) struct Build {
    /// Take files and their flags from a compile_commands.json, or from the one in a folder
    #[arg(short = 'p', value_name = "PATH")]
    pub database: Option<PathBuf>,
    /// Look for headers in a folder
    #[arg(short = 'I', value_name = "FOLDER")]
    pub includes: Vec<String>,
    /// Define a macro
    #[arg(short = 'D', value_name = "NAME[=VALUE]")]
    pub macros: Vec<String>,
    /// The language standard, such as c++20
    #[arg(long, value_name = "STANDARD")]
    pub std: Option<String>,
}

#[derive(Args)]
pub(crate) struct OutputOptions {
    /// Also save the report as JSON; %p is the process and %r the rank
    #[arg(long, value_name = "FILE")]
    pub json: Option<PathBuf>,
    /// Also save it as a page with pictures
    #[arg(long, value_name = "FILE")]
    pub html: Option<PathBuf>,
    /// Also save it as SARIF 2.1.0, for code scanning
    #[arg(long, value_name = "FILE")]
    pub sarif: Option<PathBuf>,
    /// Also save it as Markdown
    #[arg(long, value_name = "FILE")]
    pub markdown: Option<PathBuf>,
    /// Print findings as `file:line:column: error: ...` lines, which editors jump to
    #[arg(long, conflicts_with = "share")]
    pub editor: bool,
    /// Leave out names and data, and print Markdown for a forum post
    #[arg(long)]
    pub share: bool,
    /// Leave out findings of a kind, everywhere or in one function
    #[arg(long, value_name = "KIND[:FUNCTION]")]
    pub allow: Vec<Allowance>,
    /// Print nothing unless there is a finding
    #[arg(long, short)]
    pub quiet: bool,
}

#[derive(Args)]
pub(crate) struct SourceMap {
    /// Look in the folder NEW for sources that were compiled in OLD
    #[arg(long, value_name = "OLD=NEW", value_parser = folders)]
    pub source_map: Vec<(PathBuf, PathBuf)>,
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let time = text
        .strip_suffix('s')
        .unwrap_or(text)
        .parse()
        .ok()
        .and_then(|it| Duration::try_from_secs_f64(it).ok());
    time.filter(|it| !it.is_zero())
        .ok_or("write a number of seconds above 0")
}

fn folders(text: &str) -> Result<(PathBuf, PathBuf), &'static str> {
    let (old, new) = text
        .split_once('=')
        .ok_or("write the old folder, `=`, and the new one")?;
    Ok((
        old.into(),
        std::path::absolute(new).map_err(|_| "the new folder is empty")?,
    ))
}

impl Cli {
    pub(crate) fn into_command(self) -> Command {
        self.command.unwrap_or(Command::Run(self.run))
    }
}
