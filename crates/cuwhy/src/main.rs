mod check;
mod cli;
mod diff;
mod doctor;
mod gdb;
mod manual;
mod nvcc;
mod output;
mod run;
mod settings;

use std::io::Write;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Context;
use clap::Parser;
use cuwhy_report::{Stream, json, terminal};
use cuwhy_rules::Kind;

use cli::{Cli, Command};

const OWN_FAILURE: u8 = 125;

fn main() -> ExitCode {
    if let Some(status) = cuwhy_capture::serve_as_assembler() {
        return status;
    }
    let command = match Cli::try_parse() {
        Ok(Cli {
            completions: Some(shell),
            ..
        }) => return print(&manual::completions(shell)).into(),
        Ok(Cli { man_page: true, .. }) => return print(&manual::man_page()).into(),
        Ok(cli) => cli.into_command(),
        Err(error) => {
            _ = error.print();
            return if error.use_stderr() {
                OWN_FAILURE.into()
            } else {
                ExitCode::SUCCESS
            };
        }
    };
    let status = match command {
        Command::Run(options) => run::run(&options),
        Command::Core {
            output,
            sources,
            program,
            core,
        } => run::core(&program, &core, &output, sources),
        Command::Check(options) => check::check(&options),
        Command::Fix {
            diff,
            build,
            report,
        } => check::fix(&report, &build, diff),
        Command::Report { output, files } => report(&files, &output),
        Command::Doctor { program } => {
            doctor::examine(program.as_deref()).map(|(text, status)| print(&text).max(status))
        }
        Command::Explain { kind } => explain(kind.as_deref()).map(|text| print(&text)),
    };
    ExitCode::from(status.unwrap_or_else(|error| {
        _ = writeln!(
            anstream::stderr(),
            "cuwhy: {}",
            terminal::printable(&format!("{error:#}"))
        );
        error
            .downcast_ref()
            .map_or(OWN_FAILURE, cuwhy_capture::CaptureError::exit_status)
    }))
}

/// A reader that has gone away, as `head` does, is no failure.
fn print(text: &str) -> u8 {
    match anstream::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => OWN_FAILURE,
        _ => 0,
    }
}

fn report(files: &[PathBuf], options: &cli::OutputOptions) -> anyhow::Result<u8> {
    let outputs = output::Outputs::check(options, None, files)?;
    let is_input = |path: &PathBuf| {
        let Ok(real) = path.canonicalize() else {
            return false;
        };
        files
            .iter()
            .any(|file| file.canonicalize().is_ok_and(|file| file == real))
    };
    anyhow::ensure!(
        !options.share || !options.json.as_ref().is_some_and(is_input),
        "the shared report would replace the whole one; choose another name"
    );
    let reports = files
        .iter()
        .map(|file| json::read(file))
        .collect::<Result<_, _>>()?;
    let mut report = cuwhy_rules::merge(reports).context("no report was given")?;
    report.leave_out(&settings::allowances(options)?);
    outputs.save(&report)?;
    Ok(if outputs.takes(Stream::Output) {
        0
    } else {
        print(&outputs.text(&report))
    })
}

fn explain(kind: Option<&str>) -> anyhow::Result<String> {
    let summary = |kind: &Kind| format!("{kind:24}{}\n", kind.summary());
    match kind {
        Some(name) => Kind::named(name)
            .map(|kind| format!("{}\n", kind.explanation()))
            .map_err(anyhow::Error::msg),
        None => Ok(Kind::ALL.iter().map(summary).collect()),
    }
}
