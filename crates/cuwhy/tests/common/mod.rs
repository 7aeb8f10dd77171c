//! Builds the test programs, and runs cuwhy as a user does.
#![allow(dead_code, unreachable_pub, clippy::unwrap_used, clippy::expect_used)]

pub mod scenarios;
pub mod sharing;

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};

use cuwhy_rules::Report;
use tempfile::TempDir;
use xtask::recordings::Recordings;

pub const DEBUG: &str = "-g -lineinfo";
pub const FOR_THE_GPU: &str = "-g -lineinfo -arch=sm_90";
/// Where the compiler probes each page of a frame, no frame jumps a guard page.
pub const UNPROBED: &str = "-arch=sm_90 -Xcompiler -fno-stack-clash-protection";
pub const CUWHY: &str = env!("CARGO_BIN_EXE_cuwhy");

pub fn tests() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests")
}

pub fn programs() -> PathBuf {
    tests().join("programs")
}

pub fn recordings(program: &str) -> Recordings {
    Recordings::of(&tests(), program)
}

/// What today's rules make of a scenario that was recorded on a GPU.
pub fn replayed(program: &str, scenario: &str) -> Report {
    let report = cuwhy_rules::diagnose(&recordings(program).load(scenario).unwrap(), &[]);
    assert_no_own_failure(&report);
    report
}

/// cuwhy survives a panic in one of its analyses, and a test must not.
#[track_caller]
pub fn assert_no_own_failure(report: &Report) {
    for gap in &report.not_checked {
        assert!(!gap.contains("a bug in cuwhy"), "{gap}");
    }
}

/// The terminal's report, without colour.
pub fn shown(report: &Report) -> String {
    let styled = cuwhy_report::terminal::render(report, false);
    anstream::adapter::strip_str(&styled).to_string()
}

/// Builds `programs/NAME.cu`, unless an earlier test has built the same text with the same flags.
pub fn build(name: &str, flags: &str) -> PathBuf {
    let source = programs().join(format!("{name}.cu"));
    let mut hasher = DefaultHasher::new();
    for file in [&source, &programs().join("scenario.h")] {
        (file, fs::metadata(file).unwrap().modified().unwrap(), flags).hash(&mut hasher);
    }
    let folder =
        Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("{name}-{:x}", hasher.finish()));
    fs::create_dir_all(&folder).unwrap();
    let lock = File::create(folder.join("lock")).unwrap();
    lock.lock().unwrap();
    if !folder.join(name).exists() {
        nvcc(&folder, &format!("{flags} -o draft"), &source);
        fs::rename(folder.join("draft"), folder.join(name)).unwrap();
    }
    folder.join(name)
}

pub fn nvcc(folder: &Path, flags: &str, source: &Path) {
    let mut command = Command::new("nvcc");
    let built = command
        .current_dir(folder)
        .arg("-w")
        .arg(source)
        .args(flags.split_whitespace())
        .output();
    let built = built.expect("nvcc is not on PATH: run the tests with `cargo xtask test`");
    assert!(built.status.success(), "{}", text(&built.stderr));
}

/// A folder with `NAME` in it, built by gcc from this C source.
pub fn gcc(name: &str, source: &str, flags: &str) -> TempDir {
    let folder = TempDir::new().unwrap();
    fs::write(folder.path().join("main.c"), source).unwrap();
    let mut command = Command::new("gcc");
    assert!(
        command
            .current_dir(&folder)
            .args(["-w", "main.c", "-o", name])
            .args(flags.split_whitespace())
            .status()
            .unwrap()
            .success()
    );
    folder
}

/// With no GPU visible and the usual stack, so that every machine gives the same result.
pub fn command(program: impl AsRef<std::ffi::OsStr>) -> Command {
    let mut command = Command::new("sh");
    command
        .args(["-c", "ulimit -Ss 8192; ulimit -Sc 0; exec \"$@\"", "sh"])
        .arg(program)
        .stdin(Stdio::null());
    command
        .env("CUDA_VISIBLE_DEVICES", "")
        .env_remove("CLICOLOR_FORCE")
        .env_remove("NO_COLOR");
    command
}

pub fn cuwhy() -> Command {
    command(CUWHY)
}

pub fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

pub struct Outcome {
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl From<Output> for Outcome {
    fn from(output: Output) -> Self {
        Self {
            status: output.status.code(),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        }
    }
}

pub fn run(command: &mut Command) -> Outcome {
    command.output().unwrap().into()
}

/// Runs cuwhy in a folder, and reads the report that it saves.
pub fn diagnose(folder: &Path, arguments: &[&str]) -> (Outcome, Report) {
    reported(folder, &[], arguments)
}

pub fn check(folder: &Path, arguments: &[&str]) -> (Outcome, Report) {
    reported(folder, &["check"], arguments)
}

/// A folder with these files and texts in it.
pub fn folder_of(files: &[(&str, &str)]) -> TempDir {
    let folder = TempDir::new().unwrap();
    for (name, text) in files {
        let path = folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    folder
}

fn reported(folder: &Path, subcommand: &[&str], arguments: &[&str]) -> (Outcome, Report) {
    let scratch = TempDir::new().unwrap();
    let path = scratch.path().join("report.json");
    let outcome = run(cuwhy()
        .current_dir(folder)
        .args(subcommand)
        .arg("--json")
        .arg(&path)
        .args(arguments));
    let report = cuwhy_report::json::read(&path)
        .unwrap_or_else(|error| panic!("{error}\n{}", outcome.stderr));
    assert_no_own_failure(&report);
    (outcome, report)
}

#[track_caller]
pub fn assert_holds(text: &str, words: &str) {
    assert!(text.contains(words), "no {words:?} in:\n{text}");
}

pub fn executable(folder: &Path, name: &str, bytes: impl AsRef<[u8]>) {
    // A child of another test could inherit a descriptor that is open for writing, and make the
    // file busy.
    fs::write(folder.join("draft"), bytes).unwrap();
    assert_eq!(
        run(command("install").current_dir(folder).args(["draft", name])).status,
        Some(0)
    );
    fs::remove_file(folder.join("draft")).unwrap();
}

/// A folder with `forbid`, which runs a command as a container that forbids ptrace does.
pub fn without_ptrace() -> TempDir {
    let source = "#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>
int main(int count, char **words) {
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_ptrace, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    struct sock_fprog filter = {4, steps};
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    return prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter) || execv(words[1], words + 1);
}";
    gcc("forbid", source, "")
}

pub fn file_names(folder: &Path) -> BTreeSet<String> {
    let entries = fs::read_dir(folder).unwrap();
    entries
        .map(|entry| entry.unwrap().file_name().into_string().unwrap())
        .collect()
}

/// Says that a test, or a part of one, can't run on this machine. In CI that is a failure.
#[track_caller]
pub fn skip(what: &str, reason: &str) {
    let test = std::thread::current().name().unwrap_or("a test").to_owned();
    let notice = format!("SKIPPED in {test}: {what}, because {reason}");
    assert!(std::env::var_os("CI").is_none(), "{notice}");
    // Unlike `eprintln!`, this is not captured by the test harness.
    writeln!(std::io::stderr(), "{notice}").unwrap();
}

/// Whether a program that a test needs is installed. If it is not, `what` is skipped.
#[track_caller]
pub fn has_tool(name: &str, what: &str) -> bool {
    let is_there = Command::new(name).arg("--version").output().is_ok();
    if !is_there {
        skip(what, &format!("`{name}` is not installed"));
    }
    is_there
}
