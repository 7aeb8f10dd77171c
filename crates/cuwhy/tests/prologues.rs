//! A CUDA function is seen, and still works, whatever instructions it starts with.
#![cfg(test)]

mod common;

use common::*;
use tempfile::TempDir;

/// `helper` checks that it returns into the patched function, and that an unwinder gets from there
/// to `main`. With an argument, it crashes.
const PROGRAM: &str = r#"#include <stdio.h>
#include <unwind.h>
extern char cudaDeviceSynchronize[], end_of_function[];
int main(int, char **);
static int crashes;
static _Unwind_Reason_Code look(struct _Unwind_Context *frame, void *found) {
    *(int *)found |= _Unwind_GetRegionStart(frame) == (unsigned long)main;
    return _URC_NO_REASON;
}
int helper(void) {
    char *back = __builtin_return_address(0);
    int found = 0;
    _Unwind_Backtrace(look, &found);
    printf("inside %d, unwinds %d\n", cudaDeviceSynchronize < back && back < end_of_function, found);
    return crashes ? *(volatile int *)0 : 0;
}
int (*pointer)(void) = helper;
int main(int count, char **words) {
    crashes = count > 1;
    int (*call)() = (int (*)())cudaDeviceSynchronize;
    printf("gives %d\n", call(helper, &pointer, 0, 0, 0, 0, helper));
}
asm(".intel_syntax noprefix\n .text\n"
    ".macro enter_frame\n push rbx\n .cfi_adjust_cfa_offset 8\n .cfi_offset rbx, -16\n .endm\n"
    ".macro leave_frame\n pop rbx\n .cfi_adjust_cfa_offset -8\n ret\n .endm\n"
    ".p2align 4\n .cfi_startproc\n ret\n .cfi_endproc\n PADDING\n"
    ".type cudaDeviceSynchronize, @function\n cudaDeviceSynchronize:\n .cfi_startproc\n"
    "BODY\n"
    ".cfi_endproc\n end_of_function:\n .size cudaDeviceSynchronize, . - cudaDeviceSynchronize\n"
    "PADDING\n ret\n .att_syntax\n");
"#;

/// Each calls `helper` from within its first five bytes.
const LEADING_CALLS: [&str; 5] = [
    "enter_frame; call helper; leave_frame",
    // As `__cudaUnregisterFatBinary` does in CUDA 12.1.
    "enter_frame; mov rbx, rdi; call helper; leave_frame",
    "enter_frame; call [rip + pointer]; leave_frame",
    "enter_frame; call [rsp + 16]; leave_frame",
    "enter_frame; mov rbx, rsi; call [rbx]; leave_frame",
];
/// These can be patched only with the help of the padding round them.
const SHORT_CALL: &str = "enter_frame; call rdi; leave_frame";
const EARLY_LOOP: &str = "xor eax, eax; 1: inc al; jnz 1b; ret";
const TINY: &str = "xor eax, eax; ret";

fn padded(body: &str) -> TempDir {
    built(body, ".p2align 4")
}

fn built(body: &str, padding: &str) -> TempDir {
    let source = PROGRAM.replace("BODY", body).replace("PADDING", padding);
    gcc("app", &source, "-g")
}

#[track_caller]
fn assert_seen_and_unchanged(body: &str, printed: &str) {
    let folder = padded(body);
    assert_eq!(run(&mut command(folder.path().join("app"))).stdout, printed);
    let (outcome, report) = diagnose(folder.path(), &["./app"]);
    let seen = (outcome.stdout.as_str(), report.totals.calls);
    assert_eq!(seen, (printed, 1), "{body}: {}", outcome.stderr);
    assert_eq!(report.not_checked, [""; 0], "{body}");
}

#[test]
fn a_leading_call_returns_and_unwinds_as_before() {
    for body in LEADING_CALLS.into_iter().chain([SHORT_CALL]) {
        assert_seen_and_unchanged(body, "inside 1, unwinds 1\ngives 0\n");
    }
}

#[test]
fn a_tiny_function_and_an_early_loop_are_patched_through_their_padding() {
    for body in [TINY, EARLY_LOOP] {
        assert_seen_and_unchanged(body, "gives 0\n");
    }
}

#[test]
fn a_crash_below_a_moved_call_has_its_whole_stack() {
    let (_, report) = diagnose(padded(LEADING_CALLS[1]).path(), &["./app", "crash"]);
    let frames = report.findings[0].stack.up_to_users().iter();
    let names: Vec<_> = frames.map(|frame| frame.function.as_deref()).collect();
    assert_eq!(names, ["helper", "cudaDeviceSynchronize", "main"].map(Some));
}

#[test]
fn what_cannot_be_patched_runs_as_it_is_and_is_a_stated_gap() {
    for body in [SHORT_CALL, EARLY_LOOP, TINY] {
        let (outcome, report) = diagnose(built(body, "").path(), &["./app"]);
        assert_holds(&outcome.stdout, "gives 0");
        assert_holds(&report.not_checked.concat(), "`cudaDeviceSynchronize`");
    }
}

#[test]
fn the_emulator_needs_no_instruction_moved() {
    for body in [LEADING_CALLS[1], SHORT_CALL, EARLY_LOOP] {
        let folder = built(body, "");
        let command = ["--emulate", "env", "-u", "CUDA_VISIBLE_DEVICES", "./app"];
        let (outcome, report) = diagnose(folder.path(), &command);
        let seen = (outcome.stdout.as_str(), report.totals.calls);
        assert_eq!(seen, ("gives 0\n", 1), "{body}: {}", outcome.stderr);
    }
}

#[test]
fn an_emulated_run_stops_at_a_function_that_could_not_be_patched() {
    let (outcome, _) = diagnose(built(TINY, "").path(), &["--emulate", "./app"]);
    assert_eq!(outcome.status, Some(125), "{}", outcome.stderr);
    assert_holds(&outcome.stderr, "`cudaDeviceSynchronize`");
}
