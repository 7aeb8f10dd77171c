//! Finds bugs in sources and binaries without running them, and works out the files that their fixes give.

mod binary;
#[allow(unsafe_code)]
mod clang;
mod edits;
mod evaluate;
mod fixes;
mod inputs;
mod ir;
mod lints;
mod lower;
mod mend;
mod parse;
mod program;
mod sources;
pub mod toolchain;

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use cuwhy_debuginfo::ElfModule;
use cuwhy_rules::{Allowance, Report};

pub use binary::GpuCode;
pub use fixes::{Change, changes, work_out_saved};

#[derive(Debug, thiserror::Error)]
pub enum Error {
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
    NoThread(io::Error),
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
) -> Result<Report, Error> {
    let (mut sources, mut drafts, mut facts, mut texts) =
        (Vec::new(), Vec::new(), Vec::new(), BTreeMap::new());
    for path in paths {
        match open(path)
            .map(|module| binary::check(path, module, &mut texts))
            .transpose()?
        {
            Some((found, fact)) => _ = (drafts.extend(found), facts.push(fact)),
            None => sources.push(path.clone()),
        }
    }
    let binaries = Report::of_drafts(drafts, &texts, facts.len() as u64, &options.allowances);
    if sources.is_empty() && !paths.is_empty() {
        return Ok(Report { facts, ..binaries });
    }
    let inputs = Some(inputs::sources(&sources, options)?)
        .filter(|it| !it.is_empty())
        .ok_or(Error::NoInput)?;
    let checker = sources::Checker::new(inputs, options)?;
    let before = checker.report()?;
    let mut report = before.clone();
    fixes::work_out(&checker, &before, &mut report.findings)?;
    report.findings.extend(binaries.findings);
    report.findings.sort_by_key(|it| it.severity);
    let checked_files = report.checked_files.map(|it| it + facts.len() as u64);
    Ok(Report {
        checked_files,
        facts,
        allowed: report.allowed + binaries.allowed,
        ..report
    })
}
