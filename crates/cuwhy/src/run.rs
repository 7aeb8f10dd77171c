//! `cuwhy run`: build if need be, capture, diagnose, report.

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::rc::Rc;

use anyhow::{Context, Result, ensure};
use cuwhy_evidence::{Ending, KernelFault};
use cuwhy_report::{json, terminal};
use cuwhy_rules::Allowance;

use crate::{cli, nvcc};

const SIGINT: u8 = 2;

struct Allowed(Vec<Allowance>);

impl cuwhy_capture::Allowances for Allowed {
    fn has_kernel_kinds(&self) -> bool {
        self.0.iter().any(Allowance::is_about_kernels)
    }

    fn covers(&self, fault: &KernelFault) -> bool {
        self.0.iter().any(|allowance| allowance.covers_fault(fault))
    }
}

pub(crate) fn run(options: &cli::Run) -> Result<u8> {
    let (program, arguments) = options.command.split_first().context("no program was given")?;
    let destination = options.json.as_deref().map(json::Destination::check).transpose()?;
    let is_source = Path::new(program).extension().is_some_and(|extension| extension.eq_ignore_ascii_case("cu"));
    ensure!(
        is_source || options.nvcc_args.is_empty(),
        "--nvcc-args is for building a .cu file, and `{}` is not one",
        program.display()
    );

    let capture = cuwhy_capture::Options {
        emulates: options.emulate,
        checks_kernels: !options.no_kernel_checks,
        allowances: Rc::new(Allowed(options.allow.clone())),
    };
    let built = is_source.then(|| nvcc::build(program.as_ref(), &options.nvcc_args)).transpose()?;
    let mut run = cuwhy_capture::run(built.as_ref().map_or(program, |built| &built.program), arguments, capture)?;
    drop(built);
    run.evidence.program = program.to_string_lossy().into_owned();

    let mut report = cuwhy_rules::diagnose(&run.evidence, &options.allow);
    report.findings.extend(options.require_checked.then(|| cuwhy_rules::unchecked_kernels(&run.evidence)).flatten());
    // With stderr closed, the exit status and the saved report still tell the result.
    _ = anstream::stderr().write_all(terminal::render(&report, options.quiet).as_bytes());
    if let Some(destination) = destination {
        destination.write(&report)?;
    }
    if let Some(path) = &options.save_evidence {
        serde_json::to_writer(std::io::BufWriter::new(File::create_new(path)?), &run.evidence)?;
    }
    if run.was_interrupted && report.ending == Ending::Signalled(SIGINT) {
        cuwhy_capture::die_of_interrupt();
    }
    Ok(report.exit_status())
}
