//! Programs as they are really built and run: libraries, other languages, parallel jobs and core files.
#![cfg(test)]

mod common;

use std::fs;
use std::path::Path;

use common::*;
use cuwhy_rules::Report;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tempfile::TempDir;

const OPENS: &str = "#include <stdio.h>
static int first(FILE *file) { return fgetc(file); }
int load(void) {
    FILE *file = fopen(\"/no/such/file\", \"r\");
    return first(file);
}
";
const MAIN: &str = "int load(void);\nint main() { return load(); }\n";

#[track_caller]
fn shell(folder: &Path, script: &str) -> Outcome {
    let outcome = run(command("sh")
        .args(["-ec", script])
        .current_dir(folder)
        .env("CUWHY", CUWHY));
    assert_eq!(outcome.status, Some(0), "{script}\n{}", outcome.stderr);
    outcome
}

fn project(files: &[(&str, &str)], script: &str) -> TempDir {
    let folder = tempfile::Builder::new()
        .prefix("mes données ")
        .tempdir()
        .unwrap();
    for (name, text) in files {
        fs::write(folder.path().join(name), text).unwrap();
    }
    shell(folder.path(), script);
    folder
}

#[track_caller]
fn assert_cause(report: &Report, kind: &str, file: &str, line: u32) {
    let shown = cuwhy_report::terminal::render(report, false);
    let cause = report
        .findings
        .first()
        .and_then(|finding| Some((finding.kind.as_str(), finding.cause.as_ref()?)));
    assert!(
        cause
            .is_some_and(|(found, at)| found == kind && at.file.ends_with(file) && at.line == line),
        "{shown}"
    );
}

#[test]
fn debug_info_is_found_in_every_form() {
    let apart = "objcopy --only-keep-debug app app.debug; strip app; objcopy --add-gnu-debuglink=app.debug app";
    let mut forms = vec![
        ("-gdwarf-4", ""),
        ("-gdwarf-5", ""),
        ("-g -gz", ""),
        ("-g -gsplit-dwarf", ""),
        ("-gdwarf-4 -gsplit-dwarf", ""),
        ("-g", apart),
    ];
    if has_tool("dwp", "debug info in a package") {
        forms.push(("-gdwarf-4 -gsplit-dwarf", "dwp -e app; rm *.dwo"));
    }
    for (flags, then) in forms {
        let folder = project(
            &[("load.c", OPENS), ("main.c", MAIN)],
            &format!("gcc {flags} -c load.c main.c; gcc load.o main.o -o app; {then}"),
        );
        let (outcome, report) = diagnose(folder.path(), &["./app"]);
        assert_cause(&report, "null-pointer", "load.c", 4);
        assert!(
            outcome.stderr.contains("through `file`"),
            "{flags}: {}",
            outcome.stderr
        );
    }
}

#[test]
fn a_library_that_is_opened_later_is_the_users_code_too() {
    let opens = "#include <dlfcn.h>\nint main() { return ((int (*)(void))dlsym(dlopen(\"./libload.so\", RTLD_NOW), \"load\"))(); }";
    let folder = project(
        &[("load.c", OPENS), ("main.c", opens)],
        "gcc -g -shared -fPIC load.c -o libload.so; gcc main.c -o app -ldl",
    );
    assert_cause(
        &diagnose(folder.path(), &["./app"]).1,
        "null-pointer",
        "load.c",
        4,
    );
}

#[test]
fn moved_sources_are_shown_through_a_map() {
    let folder = project(
        &[("load.c", OPENS), ("main.c", MAIN)],
        "gcc -g -fdebug-prefix-map=\"$PWD\"=/build load.c main.c -o app",
    );
    assert_holds(
        &diagnose(folder.path(), &["./app"]).0.stderr,
        "--source-map",
    );
    assert_holds(
        &diagnose(folder.path(), &["--source-map", "/build=.", "./app"])
            .0
            .stderr,
        "FILE *file = fopen",
    );
}

#[test]
fn one_of_hundreds_of_openmp_threads_overflows_its_stack() {
    let source = "#include <omp.h>
#include <string.h>
__attribute__((noinline)) void work(void) {
    char tile[3 << 20];
    for (int i = sizeof tile - 1; i >= 0; i--) ((volatile char *)tile)[i] = 1;
}
int main() {
#pragma omp parallel num_threads(300)
    if (omp_get_thread_num() == 217) work();
}";
    let folder = project(&[("main.c", source)], "gcc -g -fopenmp main.c -o app");
    assert_cause(
        &diagnose(folder.path(), &["env", "OMP_STACKSIZE=1M", "./app"]).1,
        "stack-overflow",
        "main.c",
        4,
    );
}

#[test]
fn a_crash_under_python_shows_the_scripts_line() {
    let script = "import ctypes\n\ndef größe(address):\n    text = 1\n    return ctypes.string_at(address)\n\ngröße(8)\n";
    let folder = project(&[("données.py", script)], "true");
    let (outcome, report) = diagnose(folder.path(), &["python3", "données.py"]);
    assert_eq!(
        report.findings[0]
            .site
            .as_ref()
            .map(|at| (at.file.as_str(), at.line)),
        Some(("données.py", 5)),
        "{}",
        outcome.stderr
    );
    assert_holds(&outcome.stderr, "größe at données.py:5");
    assert_holds(&outcome.stderr, "<module> at données.py:7");
}

const BY_RANK: &str = "#include <stdlib.h>
int main() {
    int *nowhere = 0;
    return atoi(getenv(\"OMPI_COMM_WORLD_RANK\")) % 2 ? *nowhere : 0;
}";

#[test]
fn ranks_keep_their_own_reports_which_merge_by_cause() {
    let folder = project(&[("main.c", BY_RANK)], "gcc -g main.c -o app");
    let ranks = "export OMPI_COMM_WORLD_SIZE=6; for rank in 0 1 2 3 4 5; do export OMPI_COMM_WORLD_RANK=$rank;";
    shell(
        folder.path(),
        &format!(
            "{ranks} \"$CUWHY\" --json plain.json ./app || \"$CUWHY\" --json own-%r-100%%.json ./app || true; done"
        ),
    );
    assert!(
        ["plain.rank0.json", "plain.rank5.json", "own-3-100%.json"]
            .iter()
            .all(|name| folder.path().join(name).exists())
    );
    let merged = shell(folder.path(), "\"$CUWHY\" report plain.*.json").stdout;
    let (launched, _) = diagnose(
        folder.path(),
        &["sh", "-c", &format!("{ranks} ./app; done")],
    );
    for text in [merged, launched.stderr] {
        assert_holds(&text, "ranks 1, 3 and 5: the CPU reads through `nowhere`");
        assert_holds(&text, "1 problem found");
    }
}

#[test]
fn a_ranks_report_is_saved_before_the_launcher_kills_it() {
    let source = "#include <signal.h>
#include <unistd.h>
void abort_job(int signal) { kill(getppid(), SIGKILL); pause(); }
int main() {
    int *nowhere = 0;
    signal(SIGSEGV, abort_job);
    return *nowhere;
}";
    let folder = project(
        &[("main.c", source)],
        "gcc -g main.c -o app; PMI_RANK=2 PMI_SIZE=4 \"$CUWHY\" --json %r.json ./app || test $? = 137",
    );
    assert_cause(
        &cuwhy_report::json::read(&folder.path().join("2.json")).unwrap(),
        "null-pointer",
        "main.c",
        5,
    );
}

/// Has the kernel and gdb each write a core of `./app`, and gives the names of those files.
fn dump_cores(folder: &Path) -> Vec<&'static str> {
    let mut cores = Vec::new();
    shell(
        folder,
        "(ulimit -c unlimited && exec ./app) || true; mv core.[0-9]* core || true",
    );
    if folder.join("core").exists() {
        cores.push("core");
    } else {
        skip(
            "the kernel's core",
            "the kernel writes none beside the program",
        );
    }
    if has_tool("gdb", "gdb's core") {
        shell(folder, "gdb -q -batch -ex run -ex 'gcore from-gdb' ./app");
        cores.push("from-gdb");
    }
    cores
}

fn examine(folder: &Path, core: &str) -> (Outcome, Option<Report>) {
    fs::remove_file(folder.join("report.json")).ok();
    let outcome =
        run(cuwhy()
            .current_dir(folder)
            .args(["core", "--json", "report.json", "./app", core]));
    (
        outcome,
        cuwhy_report::json::read(&folder.join("report.json")).ok(),
    )
}

#[test]
fn a_core_file_gets_the_same_diagnosis_and_says_what_it_lacks() {
    let large = "int main() {\n    volatile char image[64 << 20];\n    image[0] = 1;\n}";
    let handled = "#include <signal.h>\n#include <stdlib.h>\nvoid die(int signal) { abort(); }\nint main() {\n int *p = 0;\n signal(SIGSEGV, die);\n return *p;\n}";
    for (main, kind, file, line) in [
        (MAIN, "null-pointer", "load.c", 4),
        (large, "stack-overflow", "main.c", 2),
        (handled, "null-pointer", "main.c", 5),
    ] {
        let folder = project(
            &[("load.c", OPENS), ("main.c", main)],
            "gcc -g load.c main.c -o app",
        );
        for core in dump_cores(folder.path()) {
            let (outcome, report) = examine(folder.path(), core);
            assert_cause(&report.expect(&outcome.stderr), kind, file, line);
            assert_holds(&outcome.stderr, "a core file holds no CUDA calls");
        }
    }
}

#[test]
fn a_core_of_another_build_or_no_core_is_refused() {
    let folder = project(
        &[("load.c", OPENS), ("main.c", MAIN)],
        "gcc -g load.c main.c -o app",
    );
    let Some(&dumped) = dump_cores(folder.path()).first() else {
        return;
    };
    shell(
        folder.path(),
        "sed -i s/such/SUCH/ load.c; gcc -g load.c main.c -o app; : > empty",
    );
    for (core, words) in [
        (dumped, "another build"),
        ("main.c", "not a core file"),
        ("empty", "not a core file"),
        ("none", "can't be read"),
        (".", "not a plain file"),
    ] {
        let (outcome, _) = examine(folder.path(), core);
        assert_eq!(
            (outcome.status, outcome.stderr.lines().count()),
            (Some(125), 1),
            "{}",
            outcome.stderr
        );
        assert_holds(&outcome.stderr, words);
    }
}

#[test]
fn a_damaged_core_gives_a_report_or_one_line() {
    let folder = project(
        &[("load.c", OPENS), ("main.c", MAIN)],
        "gcc -g load.c main.c -o app",
    );
    let Some(&dumped) = dump_cores(folder.path()).first() else {
        return;
    };
    let whole = fs::read(folder.path().join(dumped)).unwrap();
    let config = ProptestConfig {
        rng_seed: RngSeed::Fixed(8),
        failure_persistence: None,
        cases: 150,
        ..Default::default()
    };
    let changes = prop::collection::vec(
        (
            0..1200usize,
            prop::sample::select(vec![0, 1, 1 << 47, u64::MAX - 7]),
        ),
        0..12,
    );
    proptest!(config, |(length in prop_oneof![Just(whole.len()), 0..whole.len()], changes in changes)| {
        let mut bytes = whole.clone();
        for &(word, value) in &changes {
            bytes[8 * word..][..8].copy_from_slice(&u64::to_le_bytes(value));
        }
        fs::write(folder.path().join("damaged"), &bytes[..length]).unwrap();
        let (outcome, report) = examine(folder.path(), "damaged");
        let is_explained = report.is_some_and(|report| !report.findings.is_empty());
        let is_refused = outcome.status == Some(125) && outcome.stderr.lines().count() == 1;
        prop_assert!(is_explained || is_refused, "{}", outcome.stderr);
        prop_assert!(!outcome.stderr.contains("a bug in cuwhy"), "{}", outcome.stderr);
        if changes.is_empty() && length < whole.len() {
            prop_assert!(outcome.stderr.contains("cut off"), "{}", outcome.stderr);
        }
    });
}
