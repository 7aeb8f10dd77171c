//! Which code the agent has a driver compile, load and launch, against a stand-in that runs nothing.
#![cfg(test)]

mod common;

use std::fs;

use common::{cuwhy, gcc, nvcc, programs, run, skip};
use cuwhy_rules::{Kind, Report};
use tempfile::TempDir;

const KERNELS: &str = r#"
extern "C" __global__ void copy(int *to, const int *from, long count) {
    if (threadIdx.x < count) to[threadIdx.x] = from[threadIdx.x];
}
extern "C" __global__ void gather(int *to, const int *from, long count) {
    if (threadIdx.x < count) to[threadIdx.x] = from[from[threadIdx.x]];
}
extern "C" __global__ void collide(int *to, const int *from, long count) {
    to[from[threadIdx.x]] = threadIdx.x;
}"#;

/// Its arguments are pairs: a kernel and its count, `carve` and a carve-out, or `await` and a number of cached files.
const PROGRAM: &str = r#"
#include <glob.h>
#include <stdlib.h>
#include <string.h>
static const char ptx[] = PTX;
int main(int count, char **words) {
    void *to, *from, *module, *kernel = 0;
    cuMemAlloc_v2(&to, 400L);
    cuMemAlloc_v2(&from, 800L);
    cuMemsetD8_v2(from, 0, 800L);
    cuModuleLoadData(&module, ptx);
    for (int at = 1; at < count; at += 2) {
        long number = atol(words[at + 1]);
        void *parameters[] = {&to, &from, &number};
        if (!strcmp(words[at], "carve")) {
            cuFuncSetAttribute(kernel, 9, (int)number);
        } else if (!strcmp(words[at], "await")) {
            glob_t files = {0};
            for (int turn = 0; turn < 6000 && files.gl_pathc < number; turn++, usleep(10000))
                glob("cache/cuwhy/*", 0, 0, &files);
        } else {
            if (at == 1 || strcmp(words[at], "same")) cuModuleGetFunction(&kernel, module, words[at]);
            int threads = strcmp(words[at], "collide") ? 256 : 64;
            cuLaunchKernel(kernel, 1, 1, 1, threads, 1L, 1L, 0L, 0L, parameters, 0L);
        }
    }
}"#;

struct Testbed {
    folder: TempDir,
    _driver: TempDir,
}

impl Testbed {
    fn new(has_compiler: bool) -> Self {
        let source = fs::read_to_string(programs().join("stand_in_driver.c")).unwrap();
        let driver = gcc("libcuda.so.1", &source, "-shared -fPIC -Wl,-Bsymbolic");
        let place = driver.path();
        if has_compiler {
            let compiler = place.join("libnvidia-ptxjitcompiler.so.1");
            fs::copy(place.join("libcuda.so.1"), compiler).unwrap();
        }
        fs::write(place.join("kernels.cu"), KERNELS).unwrap();
        nvcc(place, "-ptx -arch=sm_80", "kernels.cu".as_ref());
        let ptx = fs::read_to_string(place.join("kernels.ptx")).unwrap();
        let flags = format!("-g -std=gnu99 {}/libcuda.so.1", place.display());
        Self {
            folder: gcc(
                "program",
                &PROGRAM.replace("PTX", &format!("{ptx:?}")),
                &flags,
            ),
            _driver: driver,
        }
    }

    /// With what the driver was asked to do.
    fn run(&self, steps: &str) -> (Vec<String>, Report) {
        let folder = self.folder.path();
        let mut command = cuwhy();
        command
            .current_dir(folder)
            .env("XDG_CACHE_HOME", folder.join("cache"));
        let outcome = run(command
            .args(["--json", "report.json", "./program"])
            .args(steps.split(' ')));
        let report = cuwhy_report::json::read(&folder.join("report.json")).unwrap();
        (outcome.stdout.lines().map(String::from).collect(), report)
    }

    fn requests(&self, steps: &str) -> Vec<String> {
        self.run(steps).0
    }
}

#[test]
fn only_what_is_not_proved_is_checked_and_a_copy_grows_with_the_need() {
    let requests =
        Testbed::new(false).requests("copy 100 same 101 same 50 same 102 same 201 same 101");
    let expected = [
        "load original",
        "launch copy: 0 checks, carve-out 0",
        "compile",
        "load copy",
        "launch copy: 1 checks, carve-out 0",
        "launch copy: 0 checks, carve-out 0",
        "launch copy: 1 checks, carve-out 0",
        "compile",
        "load copy",
        "launch copy: 2 checks, carve-out 0",
        "launch copy: 2 checks, carve-out 0",
    ];
    assert_eq!(requests, expected);
}

#[test]
fn a_copy_follows_the_originals_attributes() {
    let requests =
        Testbed::new(false).requests("gather 100 carve 25 same 100 same 100 carve 50 same 100");
    let launches = requests
        .iter()
        .filter_map(|request| request.split("carve-out ").nth(1));
    assert_eq!(Vec::from_iter(launches), ["0", "25", "25", "50"]);
}

#[test]
fn a_second_run_compiles_nothing_and_the_same_command_loads_its_copies_early() {
    let testbed = Testbed::new(false);
    let launch = "launch gather: 1 checks, carve-out 0";
    assert_eq!(
        testbed.requests("gather 100"),
        ["load original", "compile", "load copy", launch]
    );
    assert_eq!(
        testbed.requests("gather 100"),
        ["load copy", "load original", launch]
    );
    assert_eq!(
        testbed.requests("gather 99"),
        ["load original", "load copy", launch]
    );
}

#[test]
fn other_kernels_are_compiled_ahead_of_need_and_made_lean_for_the_next_run() {
    if std::thread::available_parallelism().unwrap().get() < 2 {
        return skip("compiling ahead", "there is no spare core");
    }
    let testbed = Testbed::new(true);
    // A summary and a copy of the first, and copies of the other two. Then a summary, an order and a copy.
    let requests = testbed.requests("copy 101 await 4 gather 100 await 7");
    assert_eq!(
        requests[4..],
        ["link", "load copy", "launch gather: 3 checks, carve-out 0"]
    );
    let requests = testbed.requests("gather 100");
    assert_eq!(
        requests[1..],
        ["link", "load copy", "launch gather: 1 checks, carve-out 0"]
    );
}

#[test]
fn a_launch_that_nothing_waits_for_is_still_run_on_the_mirror() {
    let testbed = Testbed::new(false);
    let kinds = |steps: &str| {
        let (_, report) = testbed.run(steps);
        Vec::from_iter(report.findings.iter().map(|finding| finding.kind.clone()))
    };
    assert_eq!(kinds("copy 100 same 100 collide 0"), [Kind::DataRace]);
    assert_eq!(kinds("copy 100 same 100 gather 100"), []);
    // After launches that it has missed, the mirror is not believed.
    assert_eq!(
        kinds(&format!("copy 100 {}collide 0", "same 100 ".repeat(20))),
        []
    );
}
