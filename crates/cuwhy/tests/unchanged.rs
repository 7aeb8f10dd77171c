//! Tracing has side effects of its own. A correct program meets none of them.
#![cfg(test)]

mod common;

use std::io::{BufRead, BufReader};
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Stdio};

use common::*;
use tempfile::TempDir;

const LOADER: &str = "/lib64/ld-linux-x86-64.so.2";

fn program(flags: &str) -> TempDir {
    gcc(
        "app",
        include_str!("programs/unchanged.c"),
        &format!("-pthread -ldl {flags}"),
    )
}

/// Runs a shell command in which `$CUWHY` is nothing, and then cuwhy. Gives what it does under cuwhy.
#[track_caller]
fn assert_as_alone(folder: &TempDir, script: &str) -> Outcome {
    let with = |prefix: &str| {
        run(command("sh")
            .current_dir(folder)
            .args(["-c", script])
            .env("CUWHY", prefix))
    };
    let (alone, traced) = (with(""), with(CUWHY));
    assert_eq!(
        (&traced.stdout, traced.status),
        (&alone.stdout, alone.status),
        "{script}: {}",
        traced.stderr
    );
    traced
}

#[test]
fn an_ignored_signal_cuts_no_call_short() {
    let expected = [
        (
            "waits",
            "epoll_wait: 0 0\nsigtimedwait: -1 11\nrecv: -1 11\n".to_owned(),
        ),
        ("child_ends_during_a_wait", "epoll_wait: 0 0\n".into()),
        (
            "writes",
            "drained 1048576, in order\nsent: 1048576 0\n".repeat(4),
        ),
        (
            "reads",
            "recv: 1048576 0\nmemcmp: 0 0\nread: 67108864 0\n".into(),
        ),
        (
            "calls_that_do_end_early",
            "epoll_wait: -1 4\nwrite: 65536 0\nwrite: 65536 0\n".into(),
        ),
    ];
    let folder = program("");
    for (scenario, printed) in expected {
        assert_eq!(
            assert_as_alone(&folder, &format!("$CUWHY ./app {scenario}")).stdout,
            printed
        );
    }
}

#[test]
fn children_that_are_let_go_finish_their_calls() {
    for flags in ["", "-static"] {
        let outcome = assert_as_alone(&program(flags), "$CUWHY ./app leaves_busy_children");
        assert_eq!(
            outcome.stdout,
            "epoll_wait: 0 0\ndrained 1048576, in order\n"
        );
    }
}

#[test]
fn sigtrap_stays_as_the_program_set_it() {
    let expected = "handled 1, ignored 0, blocked 1\n".to_owned()
        + &"handled 0, ignored 1, blocked 1\n".repeat(2);
    assert_eq!(
        assert_as_alone(&program(""), "$CUWHY ./app keeps_sigtrap").stdout,
        expected
    );
}

#[test]
fn a_program_can_trace_its_own_children() {
    let outcome = assert_as_alone(&program(""), "$CUWHY ./app traces_its_children");
    assert_eq!(
        outcome.stdout,
        "after vfork: 0 0\nstopped by: 10 0\nseize: 0 0\nkilled by: 9 0\n"
    );
    assert_holds(&outcome.stderr, "can have only one tracer");
}

#[test]
fn the_loader_can_be_the_command() {
    let folder = gcc(
        "app",
        "int main() { char *p = __builtin_malloc(9); free(p); free(p); }",
        "-g",
    );
    let without_addresses = "| cut -d'(' -f1";
    for script in [
        format!("$CUWHY ldd /bin/ls {without_addresses}"),
        format!("$CUWHY {LOADER} --list /bin/ls {without_addresses}"),
        format!("$CUWHY {LOADER} /bin/echo a b"),
        format!("env -i A=1 $CUWHY {LOADER} --library-path /nowhere /usr/bin/env"),
    ] {
        let outcome = assert_as_alone(&folder, &script);
        assert!(
            !outcome.stdout.is_empty() && !outcome.stderr.contains("not checked"),
            "{}",
            outcome.stderr
        );
    }
    assert_eq!(
        diagnose(folder.path(), &[LOADER, "./app"]).1.findings[0]
            .kind
            .as_str(),
        "double-free"
    );
}

#[test]
fn closed_streams_stay_closed() {
    let folder = folder_of(&[]);
    assert_eq!(
        assert_as_alone(&folder, "$CUWHY /bin/echo hi >&-").status,
        Some(1)
    );
    assert_eq!(
        assert_as_alone(&folder, "$CUWHY /bin/cat <&-").status,
        Some(1)
    );
    assert_eq!(
        assert_as_alone(&folder, "$CUWHY sh -c 'test -e /proc/$$/fd/2' 2>&-").status,
        Some(1)
    );
}

#[test]
fn a_sanitizer_reports_its_leaks() {
    let source = "#include <pthread.h>
#include <unistd.h>
void *idle(void *unused) { return pause(), unused; }
void __lsan_do_leak_check(void);
int main(int count, char **words) {
    pthread_t thread;
    pthread_create(&thread, 0, idle, 0);
    for (int i = 0; i < 9 && count > 1; i++) *(volatile char *)__builtin_malloc(100) = 1;
    if (count > 2) __lsan_do_leak_check(), _exit(0);
}";
    for flags in [
        "-fsanitize=address",
        "-fsanitize=leak",
        "-fsanitize=address -static-libasan",
    ] {
        let folder = gcc("app", source, &format!("{flags} -no-pie -pthread"));
        assert_eq!(assert_as_alone(&folder, "$CUWHY ./app").status, Some(0));
        for script in [
            "$CUWHY ./app leaks",
            "$CUWHY ./app leaks now",
            "$CUWHY sh -c './app leaks; exit $?'",
        ] {
            let outcome = assert_as_alone(&folder, script);
            assert_ne!(outcome.status, Some(0));
            assert_holds(&outcome.stderr, "detected memory leaks");
        }
        assert_eq!(
            assert_as_alone(
                &folder,
                "ASAN_OPTIONS=detect_leaks=0 LSAN_OPTIONS=detect_leaks=0 $CUWHY ./app leaks"
            )
            .status,
            Some(0)
        );
    }
}

#[test]
fn a_stripped_sanitizer_checks_for_leaks() {
    let folder = gcc(
        "app",
        "int main() { return 0; }",
        "-fsanitize=address -static-libasan -no-pie -s",
    );
    assert_eq!(assert_as_alone(&folder, "$CUWHY ./app").status, Some(0));
}

#[test]
fn a_pipe_ends_when_the_program_closes_it() {
    let folder = folder_of(&[]);
    for (descriptor, redirection) in [(1, ""), (7, "7>&1 >/dev/null")] {
        let program = format!("exec {descriptor}>&-; read line < back; test $line = closed");
        let script = format!(
            "rm -f back; mkfifo back; $CUWHY sh -c '{program}' {redirection} | (cat; echo closed > back; echo ended)"
        );
        assert_eq!(assert_as_alone(&folder, &script).stdout, "ended\n");
    }
}

#[test]
fn a_tight_limit_on_memory_is_left_to_the_program() {
    let outcome = assert_as_alone(
        &folder_of(&[]),
        "$CUWHY sh -c 'ulimit -d 30000; /bin/echo ran 2>&1'",
    );
    assert_eq!(outcome.stdout, "ran\n");
    assert_holds(&outcome.stderr, "leaves it under 512 MiB");
}

#[test]
fn a_child_that_is_killed_on_purpose_has_not_crashed() {
    let script = "$CUWHY sh -c 'ulimit -c 0; timeout -s ABRT 0.2 sleep 20; echo $?'";
    assert_eq!(assert_as_alone(&folder_of(&[]), script).status, Some(0));
}

#[test]
fn a_preloaded_sanitizer_still_comes_first() {
    let script = "$CUWHY env ASAN_OPTIONS=detect_leaks=0 LD_PRELOAD=$(gcc -print-file-name=libasan.so) ./app";
    let folder = gcc("app", "int main() { puts(\"ran\"); }", "-no-pie");
    assert_eq!(assert_as_alone(&folder, script).stdout, "ran\n");
}

fn kill(signal: i32, process: u32) {
    assert!(
        Command::new("kill")
            .arg(format!("-{signal}"))
            .arg(process.to_string())
            .status()
            .unwrap()
            .success()
    );
}

#[test]
fn every_signal_is_passed_on() {
    const SIGTERM: i32 = 15;
    let folder = program("");
    let mut command = cuwhy();
    command
        .current_dir(&folder)
        .args(["-q", "./app", "lists_signals"])
        .stdout(Stdio::piped());
    let mut child = command.spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap())
        .lines()
        .map(Result::unwrap);
    assert_eq!(lines.next().unwrap(), "ready");
    // ABRT, SEGV, PIPE, CHLD, XCPU, VTALRM, WINCH, PWR, and a real-time one twice.
    for signal in [6, 11, 13, 17, 24, 26, 28, 30, 34, 34] {
        kill(signal, child.id());
        assert_eq!(lines.next().unwrap(), signal.to_string());
    }
    kill(SIGTERM, child.id());
    assert_eq!(child.wait().unwrap().code(), Some(0));
}

#[test]
fn a_signal_ends_cuwhy_while_nobody_reads_its_report() {
    const SIGTERM: i32 = 15;
    let folder = folder_of(&[]);
    assert!(
        Command::new("mkfifo")
            .arg(folder.path().join("pipe"))
            .status()
            .unwrap()
            .success()
    );
    let mut child = cuwhy()
        .current_dir(&folder)
        .args(["--json", "pipe", "true"])
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let closing_line = BufReader::new(child.stderr.take().unwrap())
        .lines()
        .next()
        .unwrap()
        .unwrap();
    assert_holds(&closing_line, "no problem found");
    kill(SIGTERM, child.id());
    assert_eq!(child.wait().unwrap().signal(), Some(SIGTERM));
}

#[test]
fn a_crash_is_found_after_many_that_are_allowed() {
    let source = "void expected(void) { __builtin_abort(); }
void bug(void) {
    int *pointer = 0;
    *pointer = 1;
}
int main(void) {
    for (int i = 0; i <= 1030; i++) {
        if (fork() == 0) i < 1030 ? expected() : bug();
        wait(0);
    }
}";
    let folder = gcc("app", source, "-g");
    let (outcome, report) = diagnose(folder.path(), &["--allow", "unexplained-crash", "./app"]);
    assert_eq!(
        (outcome.status, report.findings[0].kind.as_str()),
        (Some(1), "null-pointer")
    );
    assert_holds(&outcome.stderr, "repeats are counted up to 1,024");
}

#[test]
fn a_library_is_the_users_whatever_it_is_called_and_however_many_come_and_go() {
    let library = "void twice(void) {\n char *p = __builtin_malloc(9);\n free(p);\n free(p);\n}";
    let libraries = gcc("libcuda_ops.so", library, "-g -shared -fPIC");
    for copy in 0..40 {
        std::fs::copy(
            libraries.path().join("libcuda_ops.so"),
            libraries.path().join(format!("{copy}.so")),
        )
        .unwrap();
    }
    let source = r#"#include <dlfcn.h>
#include <stdio.h>
int main(void) {
    for (int i = 0; i < 40; i++) {
        char name[16];
        sprintf(name, "./%d.so", i);
        void *library = dlopen(name, RTLD_NOW);
        if (i % 3 == 0) dlclose(library);
        dlopen("./missing.so", RTLD_NOW);
    }
    ((void (*)(void))dlsym(dlopen("./libcuda_ops.so", RTLD_NOW), "twice"))();
}"#;
    let program = gcc("app", source, "-g -ldl");
    let (_, report) = diagnose(
        libraries.path(),
        &[program.path().join("app").to_str().unwrap()],
    );
    let finding = &report.findings[0];
    assert_eq!(
        (
            finding.kind.as_str(),
            finding.cause.as_ref().map(|at| at.line)
        ),
        ("double-free", Some(4))
    );
    assert_eq!(finding.stack.user_frame().unwrap().module, "libcuda_ops.so");
}
