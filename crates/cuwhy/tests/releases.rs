//! Programs built with older releases of CUDA, and with functions that cuwhy has no description of.
#![cfg(test)]

mod common;

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use common::*;
use tempfile::TempDir;
use xtask::releases::{
    COMPILER_VARIABLE, OLDER_RUNTIMES, OlderRuntime, RECORDED_RELEASES, RUNTIMES_VARIABLE,
    older_nvcc,
};

fn runtimes() -> OsString {
    env::var_os(RUNTIMES_VARIABLE).expect("run the tests with `cargo xtask test`")
}

fn built_by(mut compiler: Command, source: &str) -> TempDir {
    let folder = TempDir::new().unwrap();
    compiler
        .arg(programs().join(source))
        .arg("-o")
        .arg(folder.path().join("app"));
    let outcome = run(&mut compiler);
    assert_eq!(outcome.status, Some(0), "{}", outcome.stderr);
    folder
}

fn with_runtime(runtime: &OlderRuntime) -> TempDir {
    let mut compiler = Command::new("g++");
    compiler.args(["-g", "-Xlinker", "--no-as-needed"]);
    let folder = runtime.folder_in(&runtimes()).unwrap();
    runtime.use_in(&mut compiler, &folder);
    // nvcc has these headers itself.
    compiler
        .arg("-I")
        .arg(folder.join("nvidia/cuda_nvcc/include"));
    built_by(compiler, "releases.cpp")
}

fn emulate(folder: &Path, arguments: &[&str]) -> Outcome {
    let mut command = cuwhy();
    command
        .arg("--emulate")
        .arg(folder.join("app"))
        .args(arguments);
    run(command.env_remove("CUDA_VISIBLE_DEVICES"))
}

#[test]
fn each_release_gets_its_own_structs_and_signatures() {
    let mut folders: Vec<_> = OLDER_RUNTIMES.iter().map(with_runtime).collect();
    folders.push(built_by(Command::new("nvcc"), "releases.cpp"));
    for folder in folders {
        let outcome = emulate(folder.path(), &[]);
        let expected = "9.0 with 132 multiprocessors, warps of 32, 232448 shared, 1024 reserved\n";
        assert_eq!(outcome.stdout, expected, "{}", outcome.stderr);
        assert_eq!(outcome.status, Some(0), "{}", outcome.stderr);
    }
}

#[test]
fn each_releases_own_runtime_is_seen_whole() {
    for runtime in &OLDER_RUNTIMES {
        let folder = with_runtime(runtime);
        let (outcome, report) = diagnose(folder.path(), &["./app", "ignore-a-failure"]);
        assert_eq!(
            report.findings[0].kind.as_str(),
            "ignored-failure",
            "{}",
            outcome.stderr
        );
        assert_holds(&report.findings[0].message, "cudaMallocHost");
        assert_eq!(report.not_checked, [""; 0]);
    }
}

#[test]
fn the_older_runtimes_answer_as_they_do_on_a_gpu() {
    let Some(nvcc) = env::var_os(COMPILER_VARIABLE).map(PathBuf::from) else {
        return skip(
            "kernels built with CUDA 12.1",
            "that needs micromamba to fetch it",
        );
    };
    for version in RECORDED_RELEASES {
        let folder = built_by(
            older_nvcc(version, &nvcc, &runtimes()).unwrap(),
            "runtime.cu",
        );
        let recorded =
            fs::read_to_string(tests().join(format!("recorded/runtime-{version}.txt"))).unwrap();
        for part in recorded.split("== ").skip(1) {
            let (scenario, expected) = part.split_once('\n').unwrap();
            let outcome = emulate(folder.path(), &[scenario]);
            assert_eq!(
                outcome.stdout, expected,
                "{scenario} with CUDA {version}:\n{}",
                outcome.stderr
            );
        }
        // It is correct, and ends by unregistering its code.
        let outcome = emulate(folder.path(), &["kernel_attributes_fit_their_struct"]);
        assert_eq!(outcome.status, Some(0), "{}", outcome.stderr);
    }
}

/// A runtime of some version, with a function that cuwhy can't know, and a user's function that is named like one.
fn future_runtime(version: u32) -> TempDir {
    let source = format!(
        "#include <stdio.h>
int cudaRuntimeGetVersion(int *version) {{ *version = {version}; return 0; }}
double cudaTeleport(int a, int b, int c, int d, int e, int f, int g, double h) {{ return a + f + g + h; }}
int cudaNeverCalled(void) {{ return puts(\"called\"); }}
int cudaHostGetFlags(unsigned *flags, void *host) {{ *flags = 0; return 0; }}
int cudaDeviceSynchronize(void) {{ return fflush(stdout); }}
int cudaCheck(int status) {{ return status; }}
int main(void) {{
    unsigned flags;
    printf(\"%g\\n\", cudaTeleport(1, 2, 3, 4, 5, 6, 7, 0.5));
    return cudaCheck(cudaHostGetFlags(&flags, 0) + cudaDeviceSynchronize());
}}"
    );
    let first = "int cudaGetLastError(void) { volatile int none = 0; return none; }\n";
    gcc("app", &format!("{first}{source}"), "-g")
}

#[test]
fn a_call_with_no_description_works_and_is_a_stated_gap() {
    let folder = future_runtime(13_090);
    let (outcome, report) = diagnose(folder.path(), &["./app"]);
    assert_eq!(
        (outcome.stdout.as_str(), outcome.status),
        ("14.5\n", Some(0))
    );
    assert_eq!(report.not_checked.len(), 1, "{}", outcome.stderr);
    assert_holds(&report.not_checked[0], "`cudaTeleport`");

    let outcome = emulate(folder.path(), &[]);
    assert_holds(&outcome.stderr, "`cudaTeleport` is not emulated");
}

#[test]
fn a_later_release_is_a_stated_gap() {
    let folder = future_runtime(14_000);
    let (_, report) = diagnose(folder.path(), &["./app"]);
    assert_holds(&report.not_checked.join("\n"), "CUDA 14.0");
}

#[test]
fn a_static_runtimes_functions_are_told_by_their_code_alone() {
    let compilers = [Some("nvcc".into()), env::var_os(COMPILER_VARIABLE)];
    for nvcc in compilers.into_iter().flatten() {
        let mut compiler = Command::new(nvcc);
        compiler.arg("-std=c++17");
        let folder = built_by(compiler, "runtime.cu");
        let module = cuwhy_capture::open_module(&folder.path().join("app")).unwrap();
        let recognised = module.recognise_runtime();
        for symbol in &recognised {
            assert_eq!(module.symbol_at(symbol.address).unwrap().name, symbol.name);
        }
        let missed = module.symbols().filter(|symbol| {
            symbol.is_function
                && symbol.name.starts_with(b"cuda")
                && !recognised.iter().any(|other| other.name == symbol.name)
        });
        let missed: Vec<_> = missed
            .map(|symbol| String::from_utf8_lossy(symbol.name))
            .collect();
        assert_eq!(missed, ["cudaGetExportTable"]);
    }
}
