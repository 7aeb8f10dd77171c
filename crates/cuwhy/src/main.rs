mod cli;
mod nvcc;
mod run;

use std::io::Write;
use std::process::ExitCode;

use clap::Parser;
use cuwhy_report::{json, terminal};
use cuwhy_rules::{KINDS, Kind};

use cli::{Cli, Command};

const OWN_FAILURE: u8 = 125;

fn main() -> ExitCode {
    let command = match Cli::try_parse() {
        Ok(cli) => cli.into_command(),
        Err(error) => {
            _ = error.print();
            return if error.use_stderr() { OWN_FAILURE.into() } else { ExitCode::SUCCESS };
        }
    };
    let status = match command {
        Command::Run(options) => run::run(&options),
        Command::Report { file } => {
            json::read(&file).map(|report| print(&terminal::render(&report, false))).map_err(Into::into)
        }
        Command::Explain { kind } => explain(kind.as_deref()).map(|text| print(&text)),
    };
    ExitCode::from(status.unwrap_or_else(|error| {
        _ = writeln!(anstream::stderr(), "cuwhy: {}", terminal::printable(&format!("{error:#}")));
        error.downcast_ref().map_or(OWN_FAILURE, cuwhy_capture::Error::exit_status)
    }))
}

/// A reader that has gone away, as `head` does, is no failure.
fn print(text: &str) -> u8 {
    match anstream::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => OWN_FAILURE,
        _ => 0,
    }
}

fn explain(kind: Option<&str>) -> anyhow::Result<String> {
    let summary = |kind: &&Kind| format!("{:24}{}\n", kind.name, kind.explanation.lines().next().unwrap_or_default());
    match kind {
        Some(name) => Kind::named(name).map(|kind| format!("{}\n", kind.explanation)).map_err(anyhow::Error::msg),
        None => Ok(KINDS.iter().map(summary).collect()),
    }
}
