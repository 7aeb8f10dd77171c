//! `--timeout`, `cuwhy.toml`, `cuwhy doctor`, and what is generated for shells.
#![cfg(test)]

mod common;

use std::fs;

use common::*;

#[test]
fn a_hung_program_is_ended_and_each_thread_is_placed() {
    let source = "#include <pthread.h>\npthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;\n\
        void *waits(void *it) { pthread_mutex_lock(&lock); return it; }\n\
        int main() {\n pthread_t thread; pthread_mutex_lock(&lock); signal(15, 1);\n\
        for (int i = 0; i < 3; i++) pthread_create(&thread, 0, waits, 0);\n for (;;);\n}";
    let folder = gcc("app", source, "-g -pthread");
    let (outcome, report) = diagnose(
        folder.path(),
        &["--timeout", "3", "sh", "-c", "./app; echo went on"],
    );
    assert_eq!(
        (
            outcome.status,
            outcome.stdout.as_str(),
            report.findings[0].kind.as_str()
        ),
        (Some(124), "", "timeout")
    );
    assert_holds(
        &outcome.stderr,
        "3 threads of `app` were in `waits` at main.c:3, inside `pthread_mutex_lock`",
    );
    assert_holds(
        &outcome.stderr,
        "1 thread of `app` was in `main` at main.c:7",
    );

    let status = |arguments: &[&str]| run(cuwhy().args(arguments)).status;
    assert_eq!(
        [
            status(&["--timeout=600", "true"]),
            status(&["--timeout=0", "true"])
        ],
        [Some(0), Some(125)]
    );
    assert_eq!(
        status(&["--timeout=0.5", "sh", "-c", "kill -STOP $$"]),
        Some(124)
    );
}

#[test]
fn a_timeout_reaches_into_an_emulated_kernel() {
    let source = "#include <cstdio>\n__global__ void spin(volatile int *flag) {\n while (!*flag);\n}\n\
        int main() { int *flag; cudaMallocManaged(&flag, 4); *flag = 0; spin<<<1, 1>>>(flag); cudaDeviceSynchronize(); puts(\"done\"); }";
    let folder = folder_of(&[("a.cu", source)]);
    let outcome = run(cuwhy()
        .current_dir(&folder)
        .env_remove("CUDA_VISIBLE_DEVICES")
        .args(["--emulate", "--timeout", "3", "a.cu"]));
    assert_eq!((outcome.status, outcome.stdout.as_str()), (Some(124), ""));
    let expected = [
        "kernel `spin` was still running",
        "a.cu:3",
        "error[timeout]",
    ];
    for words in expected {
        assert_holds(&outcome.stderr, words);
    }
}

#[test]
fn a_projects_allow_list_holds_in_its_subfolders() {
    let (program, folder) = (build("calls", DEBUG), folder_of(&[("build/.keep", "")]));
    let with = |settings: &str| {
        fs::write(folder.path().join("cuwhy.toml"), settings).unwrap();
        run(cuwhy()
            .current_dir(folder.path().join("build"))
            .arg(&program)
            .arg("wrong_numbers"))
    };
    assert_eq!(
        with("\u{feff}# known\r\nallow = [\"ignored-failure:wrong_numbers\"]\r\n").status,
        Some(0)
    );
    assert_eq!(with("allow = ['null-pointer']").status, Some(1));
    for (settings, words) in [
        ("\nalow = []", "line 2: unknown field `alow`"),
        ("allow = ['typo']", "no kind is named"),
    ] {
        assert_holds(&with(settings).stderr, words);
    }
}

/// Answers as a driver does, with the numbers in the environment.
const DRIVER: &str = r#"
#include <stdlib.h>
#include <string.h>
int cuInit() { return atoi(getenv("ERROR")); }
int cuDriverGetVersion(int *it) { return *it = atoi(getenv("VERSION")), 0; }
int cuDeviceGetCount(int *it) { return *it = 1, 0; }
int cuDeviceGet(int *it) { return *it = 0, 0; }
int cuDeviceGetName(char *it) { return strcpy(it, "Model X"), 0; }
int cuDeviceGetAttribute(int *it, int which) { return *it = which == 75 ? atoi(getenv("MAJOR")) : 0, 0; }
"#;

#[test]
fn the_doctor_holds_the_driver_the_toolkit_and_a_program_against_each_other() {
    let driver = gcc("libcuda.so.1", DRIVER, "-shared -fPIC");
    let folder = folder_of(&[(
        "a.cu",
        "__global__ void k() {}\nint main() { k<<<1, 1>>>(); }",
    )]);
    nvcc(
        folder.path(),
        "-g -lineinfo -arch=sm_90 -o good",
        "a.cu".as_ref(),
    );
    nvcc(
        folder.path(),
        "-gencode arch=compute_90,code=sm_90 -Xlinker -s -o bare",
        "a.cu".as_ref(),
    );
    let cases: [(_, _, _, &[_]); 6] = [
        (
            ["13090", "0", "9"],
            "good",
            0,
            &[
                "Model X, compute capability 9.0",
                "it can run here",
                "PTX with lines",
                "clang version",
                "can follow",
            ],
        ),
        (
            ["12080", "0", "9"],
            "good",
            1,
            &[
                "build with CUDA 12",
                "built with CUDA 13.0, which this driver is too old for",
            ],
        ),
        (["13090", "0", "8"], "good", 1, &["-arch=sm_80"]),
        (
            ["13090", "100", "9"],
            "good",
            1,
            &["CUDA_VISIBLE_DEVICES is set", "--emulate"],
        ),
        (["13090", "34", "9"], "good", 1, &["stub"]),
        (
            ["13090", "0", "9"],
            "bare",
            0,
            &["no debug info", "stripped", "1 without PTX", "not possible"],
        ),
    ];
    for (numbers, program, status, words) in cases {
        let mut command = cuwhy();
        command
            .current_dir(&folder)
            .env("LD_LIBRARY_PATH", driver.path())
            .envs(["VERSION", "ERROR", "MAJOR"].into_iter().zip(numbers));
        let outcome = run(command.args(["doctor", program]));
        assert_eq!(outcome.status, Some(status), "{}", outcome.stdout);
        for words in words.iter() {
            assert_holds(&outcome.stdout, words);
        }
    }
}

#[test]
fn the_doctor_sees_a_refused_trace_and_a_missing_library() {
    assert_holds(
        &run(command("./forbid")
            .current_dir(without_ptrace().path())
            .args([CUWHY, "doctor"]))
        .stdout,
        "can't follow",
    );
    let library = gcc("libgone.so", "int gone() {}", "-shared -fPIC");
    let program = gcc(
        "app",
        "int main() { gone(); }",
        &format!("-L{} -lgone", library.path().display()),
    );
    let outcome = run(cuwhy().current_dir(&program).args(["doctor", "app"]));
    assert_eq!(outcome.status, Some(1));
    assert_holds(&outcome.stdout, "libgone.so => not found");
}

#[test]
fn completions_and_the_manual_page_follow_the_commands() {
    let script = run(cuwhy().args(["--completions", "bash"])).stdout;
    let typed =
        "COMP_WORDS=(cuwhy check --di); COMP_CWORD=2; _cuwhy cuwhy --di check; echo $COMPREPLY";
    assert_eq!(
        run(command("bash").arg("-c").arg(script + typed)).stdout,
        "--diff\n"
    );
    let page = run(cuwhy().arg("--man-page")).stdout;
    for words in [".TH cuwhy 1", "CUWHY CHECK", r"\-\-advice", r"\-\-timeout"] {
        assert_holds(&page, words);
    }
}
