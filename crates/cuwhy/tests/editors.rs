//! `--editor` and `--gdb`.
#![cfg(test)]

mod common;

use std::fs::File;
use std::path::Path;

use common::*;

const OVERRUN: &str = "#include <stdlib.h>
int fill(int *cells, int count) {
\tint last = count;
\t/* é */ cells[last] = 1;
\treturn 0;
}
int main() {
\tint *cells = malloc(10 * sizeof(int));
\treturn fill(cells, 10);
}";

#[test]
fn an_editor_gets_a_line_and_a_column_for_the_finding_and_each_step() {
    let folder = gcc("app", OVERRUN, "-g");
    let (outcome, report) = diagnose(folder.path(), &["--editor", "-q", "./app"]);
    let mut places = Vec::new();
    for line in outcome.stderr.lines() {
        let [file, line, column, severity, _] = Vec::from_iter(line.splitn(5, ':'))[..] else {
            panic!("{line}");
        };
        assert_eq!(file, "main.c");
        places.push((
            line.parse::<u32>().unwrap(),
            column.parse::<u32>().unwrap(),
            severity,
        ));
    }
    assert_eq!(places.iter().filter(|place| place.2 == " error").count(), 1);
    assert_eq!(places[0].2, " error");
    assert!(
        places.iter().any(|place| (place.0, place.1) == (4, 10)),
        "{}",
        outcome.stderr
    );
    let trail = &report.findings[0].trail;
    assert!(
        trail.len() > 1
            && trail
                .iter()
                .all(|step| places.iter().any(|place| place.0 == step.at.line))
    );
    assert_eq!(outcome.stderr.matches("note: trail, ").count(), trail.len());
}

#[test]
fn check_and_report_print_for_an_editor_too() {
    let folder = folder_of(&[(
        "a.cu",
        "int main() {\n    int *x;\n    cudaMalloc(&x, 4);\n    free(x);\n}\n",
    )]);
    for command in [
        "check --editor --json r.json a.cu",
        "report --editor r.json",
    ] {
        let outcome = run(cuwhy().current_dir(&folder).args(command.split(' ')));
        let printed = outcome.stdout + &outcome.stderr;
        assert!(
            printed.starts_with("a.cu:4:5: error: `free` is given `x`"),
            "{printed}"
        );
    }
}

/// Types the commands into gdb. `None` if that is not installed.
fn debugged(folder: &Path, arguments: &str, commands: &str) -> Option<Outcome> {
    if !has_tool("gdb", "the whole test") {
        return None;
    }
    std::fs::write(folder.join("typed"), commands).unwrap();
    let mut command = cuwhy();
    command
        .current_dir(folder)
        .arg("--gdb")
        .args(arguments.split(' '));
    Some(run(command.stdin(File::open(folder.join("typed")).unwrap())))
}

#[test]
fn gdb_gets_an_overrun_that_does_not_crash_and_can_go_on_from_there() {
    let folder = gcc("app", OVERRUN, "-g");
    let Some(outcome) = debugged(folder.path(), "./app", "print last\ncontinue\n") else {
        return;
    };
    assert_holds(&outcome.stderr, "error[host-out-of-bounds]");
    assert_holds(&outcome.stdout, "$1 = 10");
    assert_holds(&outcome.stdout, "exited normally");
    assert_eq!(outcome.status, Some(1));
}

#[test]
fn gdb_starts_in_the_users_frame_of_the_thread_that_crashed_and_the_program_ends_with_it() {
    let source = "#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>
void *idle(void *unused) { for (;;) pause(); }
void *measure(void *text) { int marker = 4711; return (void *)strlen(text) + marker; }
int main() {
    pthread_t first, second;
    dprintf(1, \"pid=%d;\", getpid());
    pthread_create(&first, 0, idle, 0);
    pthread_create(&second, 0, measure, 0);
    pthread_join(second, 0);
}";
    let folder = gcc("app", source, "-g -pthread");
    for command in ["./app", "sh -c ./app;true"] {
        let Some(outcome) = debugged(folder.path(), command, "print marker\n") else {
            return;
        };
        assert_holds(&outcome.stderr, "error[null-pointer]");
        assert_holds(&outcome.stdout, "$1 = 4711");
        assert_eq!(outcome.status, Some(139));
        let pid = outcome.stdout.split(['=', ';']).nth(1).unwrap();
        assert_eq!(
            std::fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default(),
            b""
        );
    }
}

#[test]
fn gdb_gets_a_refused_copy_at_the_users_call() {
    let source = "int main() {\n    int *device, host[8] = {}, bytes = 32;\n    cudaMalloc(&device, 8);\n    \
        cudaMemcpy(device, host, bytes, cudaMemcpyHostToDevice);\n    bytes = 0;\n}\n";
    let folder = folder_of(&[("a.cu", source)]);

    nvcc(folder.path(), "-g -o app", "a.cu".as_ref());
    let arguments = "--emulate env -u CUDA_VISIBLE_DEVICES ./app";
    let Some(outcome) = debugged(folder.path(), arguments, "print bytes\n") else {
        return;
    };
    assert_holds(&outcome.stderr, "error[copy-overrun]");
    assert_holds(&outcome.stdout, "$1 = 32");
}

#[test]
fn a_correct_program_that_fails_calls_and_handles_faults_is_not_stopped() {
    let source = "#include <csetjmp>
#include <csignal>
#include <cstdio>
sigjmp_buf back;
__global__ void work() {}
int main() {
    signal(SIGSEGV, [](int) { siglongjmp(back, 1); });
    if (!sigsetjmp(back, 1)) *(volatile int *)0 = 1;
    void *block;
    if (cudaMalloc(&block, 1ul << 50) != cudaSuccess) cudaGetLastError();
    work<<<1, 4096>>>();
    if (cudaGetLastError() != cudaSuccess) work<<<1, 256>>>();
    puts(\"done\");
}";
    let folder = folder_of(&[("a.cu", source)]);
    nvcc(folder.path(), "-g -o app", "a.cu".as_ref());
    let arguments = "--emulate env -u CUDA_VISIBLE_DEVICES ./app";
    let Some(outcome) = debugged(folder.path(), arguments, "") else {
        return;
    };
    assert_eq!(
        (outcome.status, outcome.stdout.as_str()),
        (Some(0), "done\n"),
        "{}",
        outcome.stderr
    );
}
