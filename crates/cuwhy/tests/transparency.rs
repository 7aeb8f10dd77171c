//! A correct program behaves under cuwhy as it does alone.
#![cfg(test)]

mod common;

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::Duration;

use common::*;

fn scenario(name: &str) -> Command {
    let mut command = cuwhy();
    command.arg(build("behaviour", DEBUG)).arg(name);
    command
}

/// Starts a scenario in a process group of its own, and returns the program's id once it is ready.
fn start(name: &str) -> (Child, BufReader<ChildStdout>, String) {
    let mut child = scenario(name)
        .process_group(0)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let (mut stdout, mut line) = (BufReader::new(child.stdout.take().unwrap()), String::new());
    stdout.read_line(&mut line).unwrap();
    (
        child,
        stdout,
        line.trim().strip_prefix("ready ").unwrap().into(),
    )
}

fn kill(signal: &str, target: &str) {
    assert!(
        Command::new("sh")
            .args(["-c", "kill -s $0 -- $1", signal, target])
            .status()
            .unwrap()
            .success()
    );
}

/// Waits until a process is in one of these states; `X` stands for "gone".
fn reaches(pid: &str, states: &str) -> bool {
    let state = || {
        std::fs::read_to_string(format!("/proc/{pid}/stat"))
            .ok()
            .and_then(|stat| stat.rsplit(") ").next()?.chars().next())
    };
    (0..3000).any(|_| {
        std::thread::sleep(Duration::from_millis(10));
        states.contains(state().unwrap_or('X'))
    })
}

#[test]
fn the_environment_signal_settings_and_descriptors_are_unchanged() {
    let program = build("behaviour", DEBUG);
    for setup in ["true", "trap '' PIPE INT; export LD_PRELOAD=libm.so.6"] {
        let output = |prefix: &[&str]| {
            run(command("sh")
                .args(["-c", &format!("{setup}; exec \"$@\""), "sh"])
                .args(prefix)
                .arg(&program)
                .arg("surroundings"))
            .stdout
        };
        assert_holds(&output(&[]), "4096");
        assert_eq!(output(&[CUWHY]), output(&[]));
    }
}

#[test]
fn the_streams_and_the_status_are_the_programs_own() {
    let mut child = scenario("echo")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    child.stdin.take().unwrap().write_all(b"a\xff\0b").unwrap();
    let output = child.wait_with_output().unwrap();
    assert_eq!(
        (output.status.code(), output.stdout.as_slice()),
        (Some(7), &b"a\xff\0b"[..])
    );
    let stderr = text(&output.stderr);
    assert!(
        stderr.starts_with("to stderr\ncuwhy: no problem found") && stderr.lines().count() == 2,
        "{stderr}"
    );
}

#[test]
fn quiet_leaves_out_the_closing_line() {
    assert_eq!(run(cuwhy().args(["--quiet", "true"])).stderr, "");
}

#[test]
fn one_user_call_is_one_event() {
    assert_holds(
        &run(&mut scenario("three_calls")).stderr,
        "checked 3 CUDA calls (3 failed: `cudaMalloc` at ",
    );
}

#[test]
fn a_closed_pipe_ends_the_program() {
    let mut child = scenario("endless_output")
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    child
        .stdout
        .take()
        .unwrap()
        .read_exact(&mut [0; 5])
        .unwrap();
    assert_eq!(child.wait().unwrap().code(), Some(141));
}

#[test]
fn a_signal_arrives_once_whether_it_is_sent_to_cuwhy_or_to_the_group() {
    for prefix in ["", "-"] {
        let (mut child, stdout, _) = start("counts_signals");
        kill("TERM", &format!("{prefix}{}", child.id()));
        assert_eq!(std::io::read_to_string(stdout).unwrap(), "received 1\n");
        assert_eq!(child.wait().unwrap().code(), Some(0));
    }
}

#[test]
fn the_program_does_not_outlive_a_killed_cuwhy() {
    let (mut child, _stdout, program) = start("waits");
    let _stdin = child.stdin.take();
    child.kill().unwrap();
    assert_eq!(child.wait().unwrap().signal(), Some(9));
    assert!(reaches(&program, "XZ"));
}

#[test]
fn stopping_the_job_stops_cuwhy_and_continuing_it_finishes_the_run() {
    let (mut child, _stdout, program) = start("waits");
    kill("TSTP", &format!("-{}", child.id()));
    assert!(reaches(&child.id().to_string(), "T") && reaches(&program, "Tt"));
    kill("CONT", &format!("-{}", child.id()));
    assert_eq!(child.wait().unwrap().code(), Some(0));
}

/// Python's `pty` gives cuwhy a terminal, and presses Ctrl-C once the program is ready.
fn on_a_terminal(scenario: &str, variable: &str) -> String {
    const DRIVER: &str = "import os, pty, signal, sys
# A test runner in the background has it ignored, which the program would inherit.
signal.signal(signal.SIGINT, signal.SIG_DFL)
def read(fd):
    data = os.read(fd, 4096)
    if b'ready' in data: os.write(fd, b'\\x03')
    return data
print('status', os.waitstatus_to_exitcode(pty.spawn(sys.argv[1:], read)))";
    let mut python = command("python3");
    python
        .args(["-c", DRIVER, CUWHY])
        .arg(build("behaviour", DEBUG))
        .arg(scenario)
        .env("TERM", "xterm")
        .env(variable, "1");
    run(&mut python).stdout
}

#[test]
fn ctrl_c_reaches_the_program_once_and_ends_cuwhy_with_it() {
    assert_holds(&on_a_terminal("counts_signals", "UNUSED"), "received 1");
    assert_holds(&on_a_terminal("waits", "UNUSED"), "status -2");
}

#[test]
fn there_is_colour_only_on_a_terminal_that_wants_it() {
    assert_holds(&on_a_terminal("prints_and_crashes", "UNUSED"), "\x1b[1m");
    assert!(!on_a_terminal("prints_and_crashes", "NO_COLOR").contains("\x1b[1m"));
}

#[test]
fn lost_output_is_shown_as_text() {
    let outcome = run(&mut scenario("prints_and_crashes"));
    assert_holds(&outcome.stderr, "step \u{fffd}[31mone");
    assert!(outcome.stdout.is_empty() && !outcome.stderr.contains('\x1b'));
}

#[test]
fn a_child_that_outlives_the_program_goes_on_alone() {
    let mut child = scenario("leaves_a_child")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let stdin = child.stdin.take();
    assert_eq!(child.wait().unwrap().code(), Some(0));
    drop(stdin);
    assert_eq!(
        std::io::read_to_string(child.stdout.unwrap()).unwrap(),
        "child finished 1\n"
    );
}

#[test]
fn a_background_command_starts_cleanly_even_as_cuwhy_leaves() {
    for _ in 0..30 {
        let outcome = run(cuwhy().args(["--quiet", "sh", "-c", "/bin/echo late & /bin/true"]));
        assert_eq!(
            (outcome.stdout.as_str(), outcome.stderr.as_str()),
            ("late\n", "")
        );
    }
}

#[test]
fn threads_forks_and_execs_are_followed() {
    assert_holds(
        &run(&mut scenario("threads_and_forks")).stderr,
        "checked 3,200 CUDA calls (3,200 failed: `cudaGetDeviceCount` at tests/programs/behaviour.cu:71 with cudaErrorInsufficientDriver) and watched 9 processes",
    );
    assert_eq!(run(&mut scenario("execs_from_a_thread")).status, Some(9));
}

const BUMP_ALLOCATOR: &str = "
static char arena[1 << 24]; static unsigned long used;
void *malloc(unsigned long n) { void *p = arena + used; used += (n + 15) / 16 * 16; return p; }
void *calloc(unsigned long a, unsigned long b) { return malloc(a * b); }
void *realloc(void *old, unsigned long n) { void *p = malloc(n); return old ? __builtin_memmove(p, old, n) : p; }
void free(void *p) {}
__attribute__((destructor)) static void report(void) { if (used) write(1, \"arena used\\n\", 11); }
";

#[test]
fn a_preloaded_allocator_still_gets_the_calls() {
    let folder = gcc("bump.so", BUMP_ALLOCATOR, "-shared -fPIC");
    let preload = format!("LD_PRELOAD={}", folder.path().join("bump.so").display());
    let outcome = run(cuwhy()
        .args(["env", &preload])
        .arg(build("calls", DEBUG))
        .arg("copies_that_fit"));
    assert_eq!(
        (outcome.status, outcome.stdout.as_str()),
        (Some(0), "arena used\n"),
        "{}",
        outcome.stderr
    );
}

#[test]
fn a_linked_in_allocator_is_left_alone() {
    let folder = gcc(
        "app",
        &format!("{BUMP_ALLOCATOR} int main() {{ return !malloc(1); }}"),
        "",
    );
    let outcome = run(cuwhy().arg(folder.path().join("app")));
    assert_eq!(outcome.stdout, "arena used\n");
    assert_holds(&outcome.stderr, "it has a `malloc` of its own");
}

#[test]
fn address_sanitizer_still_works() {
    let source = "int main(int count) { volatile char *p = __builtin_malloc(4); p[count * 2] = 1; free(p); return 0; }";
    for flags in [
        "-fsanitize=address -no-pie",
        "-fsanitize=address -no-pie -static-libasan",
    ] {
        let folder = gcc("app", source, flags);
        let clean = run(cuwhy().arg(folder.path().join("app")));
        // The gap and the closing line, and nothing from the sanitizer.
        assert_eq!(
            (clean.status, clean.stderr.lines().count()),
            (Some(0), 2),
            "{}",
            clean.stderr
        );
        assert_holds(&clean.stderr, "left to its sanitizer");
        assert_holds(
            &run(cuwhy().arg(folder.path().join("app")).arg("x")).stderr,
            "heap-buffer-overflow",
        );
    }
}
