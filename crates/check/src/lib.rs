//! Finds bugs in sources and binaries without running them, and works out the files that their fixes give.

mod binary;
#[allow(unsafe_code)]
mod clang;
mod edits;
mod evaluate;
mod fixes;
mod follow;
mod gpu_code;
mod inputs;
mod ir;
mod lints;
mod lower;
mod mend;
mod missing;
mod parallel;
mod parse;
mod program;
mod sources;
pub mod toolchain;
mod transfer;

use std::io;
use std::path::{Path, PathBuf};

use cuwhy_debuginfo::ElfModule;
use cuwhy_evidence::{Inspection, Work, contain};
use cuwhy_rules::{Allowance, Report};

pub use fixes::{Change, changes, work_out_saved};
pub use gpu_code::GpuCode;

#[derive(Debug, thiserror::Error)]
pub enum CheckError {
    #[error("cannot read `{0}`: {1}")]
    Unreadable(PathBuf, io::Error),
    #[error("`{0}` is larger than {1} MiB, which is the limit")]
    TooLarge(PathBuf, u64),
    #[error("`{0}` is neither a C, C++ or CUDA source, nor a Linux program or library")]
    UnknownType(PathBuf),
    #[error(
        "`{0}` is not a linked x86-64 program or library; check its source, or what it is linked into"
    )]
    NotLinked(PathBuf),
    #[error("`{0}` is not a list of compile commands: {1}")]
    BadDatabase(PathBuf, serde_json::Error),
    #[error("there is no C, C++ or CUDA source to check there")]
    NoInput,
    #[error(
        "reading sources needs libclang 17 or later: `apt install libclang1-19`, `conda install -c conda-forge libclang13` \
         or `pip install libclang`; LIBCLANG_PATH can name its folder"
    )]
    NoLibclang,
    #[error(
        "CUDA's headers were not found: put nvcc on PATH or set CUDA_HOME; with no toolkit, \
         `pip install nvidia-cuda-nvcc nvidia-cuda-runtime nvidia-cuda-cccl`"
    )]
    NoHeaders,
    #[error("the C++ library's headers were not found: install g++")]
    NoCompiler,
    #[error("cannot start a thread: {0}")]
    NoThread(rayon::ThreadPoolBuildError),
    #[error(
        "`{0}` has changed since the report was made, so nothing was edited; make a new report"
    )]
    Changed(PathBuf),
    #[error("`{0}` is not one of your own source files, so nothing was edited")]
    NotOwn(PathBuf),
    #[error("the report's fixes do not fit the files or each other, so nothing was edited")]
    Clash,
    #[error(
        "the report is from an older cuwhy, whose fixes could change a correct program, so nothing was edited; \
         make a new report"
    )]
    OldFixes,
    #[error(
        "the fixes can't be put to the test, so nothing was edited: {0}; give the build's -I, -D or -p"
    )]
    Unverified(String),
}

#[derive(Default)]
pub struct Options {
    /// As for a compiler: `-I` and `-D`.
    pub flags: Vec<String>,
    pub database: Option<PathBuf>,
    /// Each unchecked call is a finding of its own.
    pub lists_advice: bool,
    pub allowances: Vec<Allowance>,
}

/// `open` gives a file that is a binary. The process must still have one thread.
pub fn check(
    paths: &[PathBuf],
    options: &Options,
    open: impl Fn(&Path) -> Option<ElfModule>,
) -> Result<Report, CheckError> {
    let mut of_binaries = Inspection::default();
    let mut sources = Vec::new();
    for path in paths {
        let inspect = || open(path).map(|module| binary::inspect(path, module));
        match contain(Work::File(path.display().to_string()), inspect) {
            Ok(Some(inspection)) => of_binaries.add(inspection?),
            Ok(None) => sources.push(path.clone()),
            Err(gap) => of_binaries.gaps.push(gap),
        }
    }
    let binaries = cuwhy_rules::review(&of_binaries, &options.allowances);
    if sources.is_empty() && !paths.is_empty() {
        return Ok(binaries);
    }

    let mut report = check_sources(&sources, options)?;
    report.findings.extend(binaries.findings);
    report.findings.sort_by_key(|finding| finding.severity);
    report.checked_files = report
        .checked_files
        .map(|sources| sources + of_binaries.files);
    report.facts = binaries.facts;
    report.not_checked.extend(binaries.not_checked);
    report.allowed += binaries.allowed;
    Ok(report)
}

fn check_sources(paths: &[PathBuf], options: &Options) -> Result<Report, CheckError> {
    let inputs = inputs::sources(paths, options)?;
    if inputs.is_empty() {
        return Err(CheckError::NoInput);
    }
    let checker = sources::SourceChecker::new(inputs, options)?;
    let before = checker.review(&checker.inspect()?);
    let mut report = before.clone();
    fixes::work_out(&checker, &before, &mut report)?;
    Ok(report)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_in_reading_one_file_costs_only_that_file() {
        let paths = ["damaged".into(), "/bin/sh".into()];
        let open = |path: &Path| {
            assert_ne!(path, "damaged");
            ElfModule::parse(std::fs::read(path).unwrap().leak())
        };
        let report = check(&paths, &Options::default(), open).unwrap();
        assert_eq!(report.checked_files, Some(1));
        assert_eq!(report.facts, ["`/bin/sh` has no GPU code of its own"]);
        assert!(report.not_checked[0].starts_with("`damaged`: a bug in cuwhy"));
    }
}
