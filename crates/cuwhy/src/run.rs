//! `cuwhy run` and `cuwhy core`: build if need be, capture, diagnose, report.

use std::fs::File;
use std::path::Path;
use std::rc::Rc;

use anyhow::{Context, Result, ensure};
use cuwhy_evidence::{Ending, Evidence, KernelFault};
use cuwhy_rules::Allowance;

use crate::output::Outputs;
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
    let (program, arguments) = options
        .command
        .split_first()
        .context("no program was given")?;
    let rank = cuwhy_capture::rank(|name| std::env::var(name).ok());
    let outputs = Rc::new(Outputs::check(&options.output, rank, &[])?);
    let allowances = crate::settings::allowances(&options.output)?;
    let is_source = Path::new(program)
        .extension()
        .is_some_and(|extension| extension.eq_ignore_ascii_case("cu"));
    ensure!(
        is_source || options.nvcc_args.is_empty(),
        "--nvcc-args is for building a .cu file, and `{}` is not one",
        program.display()
    );

    // A launcher kills all ranks, and cuwhy with them, as soon as one fails.
    let (early, allow, name) = (
        outputs.clone(),
        allowances.clone(),
        program.to_string_lossy().into_owned(),
    );
    let save_early = move |evidence| {
        let report = cuwhy_rules::diagnose(
            &Evidence {
                program: name.clone(),
                ..evidence
            },
            &allow,
        );
        if !report.findings.is_empty() {
            early.save_early(&report);
        }
    };
    let capture = cuwhy_capture::Options {
        source_map: options.sources.source_map.clone(),
        on_incident: rank.map(|_| Rc::new(save_early) as _),
        emulates: options.emulate,
        checks_kernels: !options.no_kernel_checks,
        timeout: options.timeout,
        report_streams: outputs.streams(),
        allowances: Rc::new(Allowed(allowances.clone())),
    };
    let built = is_source
        .then(|| nvcc::build(program.as_ref(), &options.nvcc_args))
        .transpose()?;
    let mut run = cuwhy_capture::run(
        built.as_ref().map_or(program, |built| &built.program),
        arguments,
        capture,
    )?;
    drop(built);
    run.evidence.program = program.to_string_lossy().into_owned();

    let mut report = cuwhy_rules::diagnose(&run.evidence, &allowances);
    report.findings.extend(
        options
            .require_checked
            .then(|| cuwhy_rules::unchecked_kernels(&run.evidence))
            .flatten(),
    );
    let status = outputs.deliver(&report)?;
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

pub(crate) fn core(
    program: &Path,
    core: &Path,
    output: &cli::Output,
    sources: cli::SourceMap,
) -> Result<u8> {
    let outputs = Outputs::check(output, None, &[])?;
    let options = cuwhy_capture::Options {
        emulates: false,
        checks_kernels: false,
        allowances: Rc::new(Allowed(Vec::new())),
        source_map: sources.source_map,
        on_incident: None,
        timeout: None,
        report_streams: Vec::new(),
    };
    outputs.deliver(&cuwhy_rules::diagnose(
        &cuwhy_capture::examine(program, core, options)?,
        &crate::settings::allowances(output)?,
    ))
}
