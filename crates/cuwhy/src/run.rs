//! `cuwhy run` and `cuwhy core`: build if need be, capture, diagnose, report.

use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use cuwhy_capture::{AfterIncident, Debugger, RunEvent, RunOutcome, TracedRun};
use cuwhy_evidence::Ending;
use cuwhy_rules::Allowance;

use crate::output::Outputs;
use crate::{cli, gdb, nvcc};

const SIGINT: u8 = 2;

pub(crate) fn run(options: &cli::Run) -> Result<u8> {
    let (program, arguments) = options
        .command
        .split_first()
        .context("no program was given")?;
    let rank = cuwhy_capture::rank(|name| std::env::var(name).ok());
    let outputs = Outputs::check(&options.output, rank, &[])?;
    let allowances = crate::settings::allowances(&options.output)?;
    let is_source = Path::new(program)
        .extension()
        .is_some_and(|extension| extension.eq_ignore_ascii_case("cu"));
    ensure!(
        is_source || options.nvcc_args.is_empty(),
        "--nvcc-args is for building a .cu file, and `{}` is not one",
        program.display()
    );

    let debugger = if options.gdb {
        Some(Debugger::find().context("`--gdb` needs gdb, which is not on PATH")?)
    } else {
        None
    };

    let capture = cuwhy_capture::RunOptions {
        emulates: options.emulate,
        more_gpus: options.gpus.map_or(0, |count| count - 1),
        checks_kernels: !options.no_kernel_checks,
        is_deep: options.deep,
        may_allow_accesses: allowances.iter().any(Allowance::is_about_kernels),
        // A launcher kills all ranks, and cuwhy with them, as soon as one fails.
        pauses_at_incidents: rank.is_some(),
        is_for_a_debugger: options.gdb,
        source_map: options.sources.source_map.clone(),
        timeout: options.timeout,
        report_streams: outputs.streams(),
    };
    let built = is_source
        .then(|| nvcc::build(program.as_ref(), &options.nvcc_args))
        .transpose()?;
    let executable = built.as_ref().map_or(program, |built| &built.program);
    let name = program.to_string_lossy().into_owned();
    let started = TracedRun::start(executable, arguments, capture)?;
    let mut run = drive(&started, &name, &allowances, &outputs, options.gdb)?;
    // A debugger reads the program's file.
    let _kept = built.filter(|_| run.stopped.is_some());
    run.evidence.program = name;

    let mut report = cuwhy_rules::diagnose(&run.evidence, &allowances);
    report.findings.extend(
        options
            .require_checked
            .then(|| cuwhy_rules::unchecked_kernels(&run.evidence))
            .flatten(),
    );
    if run.stopped.is_some()
        && report.ending == Ending::Exited(0)
        && let Some(last) = report.findings.last_mut()
    {
        last.ended_the_run = true;
    }
    let delivered = outputs.deliver(&report);
    if let Some(debugger) = &debugger {
        gdb::take_over(debugger, run.stopped.as_ref(), &report, &run.evidence)?;
    }
    let status = delivered?;
    if let Some(path) = &options.save_evidence {
        serde_json::to_writer(
            std::io::BufWriter::new(File::create_new(path)?),
            &run.evidence,
        )?;
    }
    if run.was_interrupted && report.ending == Ending::Signalled(SIGINT) {
        cuwhy_capture::die_of_interrupt();
    }
    Ok(status)
}

/// Answers the run's questions until it ends.
fn drive(
    run: &TracedRun,
    name: &str,
    allowances: &[Allowance],
    outputs: &Outputs,
    is_for_gdb: bool,
) -> Result<RunOutcome> {
    loop {
        match run.next_event()? {
            RunEvent::Incident(mut question) => {
                question.subject.program = name.into();
                let report = cuwhy_rules::diagnose(&question.subject, allowances);
                if !report.findings.is_empty() {
                    outputs.save_early(&report);
                }
                let stops =
                    is_for_gdb && gdb::finding_to_stop_at(&report, &question.subject).is_some();
                question.answer(if stops {
                    AfterIncident::Stop
                } else {
                    AfterIncident::GoOn
                });
            }
            RunEvent::KernelFault(question) => {
                let covers = |allowance: &Allowance| allowance.covers_fault(&question.subject);
                let is_allowed = allowances.iter().any(covers);
                question.answer(is_allowed);
            }
            RunEvent::Ended(outcome) => return Ok(outcome),
        }
    }
}

pub(crate) fn core(
    program: &Path,
    core: &Path,
    output: &cli::OutputOptions,
    sources: cli::SourceMap,
) -> Result<u8> {
    let outputs = Outputs::check(output, None, &[])?;
    let options = cuwhy_capture::RunOptions {
        source_map: sources.source_map,
        ..Default::default()
    };
    outputs.deliver(&cuwhy_rules::diagnose(
        &cuwhy_capture::examine(program, core, options)?,
        &crate::settings::allowances(output)?,
    ))
}
