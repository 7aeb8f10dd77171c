//! Options, saved reports, and bad input.
#![cfg(test)]

mod common;

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;
use std::time::{Duration, SystemTime};

use common::*;
use tempfile::TempDir;

const CRASHES: &str = "int main() {\n    int *nowhere = 0;\n    return *nowhere;\n}\n";

#[track_caller]
fn assert_refused(folder: &Path, arguments: &[&str], status: i32, words: &str) {
    let outcome = run(cuwhy().current_dir(folder).args(arguments));
    assert_eq!(
        (
            outcome.status,
            outcome.stderr.lines().count(),
            outcome.stdout.as_str()
        ),
        (Some(status), 1, ""),
        "{}",
        outcome.stderr
    );
    assert_holds(&outcome.stderr, words);
}

#[test]
fn a_program_that_cannot_run_gets_one_line_and_envs_status() {
    let folder = gcc("app", CRASHES, "");
    let here = folder.path();
    let mut foreign = fs::read(here.join("app")).unwrap();
    foreign[18] = 190;
    executable(here, "foreign", foreign);
    executable(here, "windows.sh", "#!/bin/sh\r\ntrue\r\n");
    executable(here, "orphan.sh", "#!/no/such/shell\n");
    assert_refused(here, &["./missing"], 127, "no such file");
    assert_refused(here, &["missing.cu"], 127, "no such file");
    assert_refused(here, &["app"], 127, "write `./app`");
    assert_refused(here, &["./windows.sh"], 127, "Windows line endings");
    assert_refused(here, &["./orphan.sh"], 127, "`/no/such/shell`");
    assert_refused(here, &["./main.c"], 126, "not executable");
    assert_refused(here, &["./"], 126, "a folder");
    assert_refused(here, &["./foreign"], 126, "built for a GPU");
    assert_refused(here, &["--nvcc-args=-O2", "./app"], 125, "is not one");
    assert_refused(here, &["explain", "typo"], 125, "stack-overflow");
}

#[test]
fn a_refused_trace_is_explained() {
    assert_refused(
        without_ptrace().path(),
        &["--quiet", "./forbid", CUWHY, "true"],
        125,
        "cannot trace",
    );
}

#[test]
fn the_report_path_is_checked_before_the_run() {
    let folder = gcc("app", CRASHES, "");
    for (path, words) in [
        ("no/such.json", "cannot write"),
        (".", "cannot write"),
        ("main.c", "left alone"),
        ("app", "left alone"),
    ] {
        assert_refused(folder.path(), &["--json", path, "echo", "ran"], 125, words);
    }
    assert_eq!(
        fs::read_to_string(folder.path().join("main.c")).unwrap(),
        CRASHES
    );
}

#[test]
fn a_file_that_the_program_puts_at_the_report_path_is_kept() {
    let folder = TempDir::new().unwrap();
    assert_refused(
        folder.path(),
        &["-q", "--json", "out", "sh", "-c", "echo data > out"],
        125,
        "left alone",
    );
    assert_eq!(
        fs::read_to_string(folder.path().join("out")).unwrap(),
        "data\n"
    );
}

#[test]
fn a_saved_report_is_private_replaceable_and_shown_again_unchanged() {
    let folder = gcc("app", CRASHES, "-g");
    let cuwhy_here = |arguments: &[&str]| run(cuwhy().current_dir(&folder).args(arguments));
    cuwhy_here(&["--json", "r.json", "true"]);
    let first = cuwhy_here(&["run", "--json", "r.json", "--", "./app"]);
    assert_eq!(cuwhy_here(&["report", "r.json"]).stdout, first.stderr);
    assert_eq!(
        fs::metadata(folder.path().join("r.json")).unwrap().mode() & 0o077,
        0
    );
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 3);

    let json: serde_json::Value =
        serde_json::from_str(&cuwhy_here(&["--json", "/dev/stdout", "./app"]).stdout).unwrap();
    let finding = &json["findings"][0];
    assert_eq!(
        (&json["schema"], &finding["kind"], &finding["severity"]),
        (&1.into(), &"null-pointer".into(), &"error".into())
    );
    assert_eq!(
        (&finding["cause"], &finding["site"]["line"]),
        (&serde_json::json!({"file": "main.c", "line": 2}), &3.into())
    );
}

/// Each file in `saved/` was written by a release. None may be edited or removed.
#[test]
fn every_released_format_opens_whole() {
    fn is_kept(saved: &serde_json::Value, reread: &serde_json::Value) -> bool {
        match saved {
            serde_json::Value::Object(fields) => fields
                .iter()
                .all(|(name, value)| is_kept(value, &reread[name])),
            serde_json::Value::Array(items) => items
                .iter()
                .enumerate()
                .all(|(index, item)| is_kept(item, &reread[index])),
            value => value == reread,
        }
    }
    let files: Vec<_> = fs::read_dir(programs().join("../saved"))
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .collect();
    assert!(!files.is_empty());
    for path in files {
        let report = cuwhy_report::json::read(&path).unwrap();
        assert!(is_kept(
            &serde_json::from_slice(&fs::read(&path).unwrap()).unwrap(),
            &serde_json::to_value(&report).unwrap()
        ));
        assert_holds(
            &run(cuwhy().arg("report").arg(path)).stdout,
            &report.findings[0].message,
        );
    }
}

#[test]
fn a_report_that_cannot_be_read_says_why() {
    let folder = TempDir::new().unwrap();
    fs::write(
        folder.path().join("new.json"),
        r#"{"schema": 99, "findings": []}"#,
    )
    .unwrap();
    fs::write(
        folder.path().join("deep.json"),
        format!(r#"{{"schema": 1, "findings": {}"#, "[".repeat(100_000)),
    )
    .unwrap();
    assert_refused(folder.path(), &["report", "new.json"], 125, "newer cuwhy");
    assert_refused(
        folder.path(),
        &["report", "deep.json"],
        125,
        "not a cuwhy report",
    );
    assert_refused(folder.path(), &["report", "/dev/zero"], 125, "64 MiB");
}

#[test]
fn allow_takes_a_kind_and_a_function() {
    let program = build("calls", DEBUG);
    let status = |allowed| {
        run(cuwhy()
            .args(["--allow", allowed])
            .arg(&program)
            .arg("wrong_numbers"))
        .status
    };
    assert_eq!(
        [
            status("ignored-failure"),
            status("ignored-failure:wrong_numbers")
        ],
        [Some(0); 2]
    );
    assert_eq!(
        [
            status("ignored-failure:other"),
            status("null-pointer"),
            status("typo")
        ],
        [Some(1), Some(1), Some(125)]
    );
}

#[test]
fn every_kind_is_explained() {
    for kind in cuwhy_rules::Kind::ALL {
        assert!(
            run(cuwhy().args(["explain", kind.as_str()]))
                .stdout
                .lines()
                .count()
                > 4
        );
    }
}

#[test]
fn a_wrapper_script_is_followed_with_or_without_its_first_line() {
    let folder = gcc("app", CRASHES, "-g");
    for script in ["#!/bin/sh\n./app\nexit 0\n", "./app\nexit 0\n"] {
        executable(folder.path(), "wrapper", script);
        let (outcome, report) = diagnose(folder.path(), &["./wrapper"]);
        assert_eq!(
            (outcome.status, report.findings[0].kind.as_str()),
            (Some(1), "null-pointer")
        );
    }
}

#[test]
fn a_static_program_is_diagnosed_with_a_word_on_what_is_unseen() {
    let folder = gcc("app", CRASHES, "-g -static");
    let (outcome, report) = diagnose(folder.path(), &["./app"]);
    assert_eq!(report.findings[0].cause.as_ref().unwrap().line, 2);
    assert_holds(&outcome.stderr, "statically linked");
}

#[test]
fn a_setuid_program_keeps_its_rights() {
    let folder = gcc(
        "app",
        "int main() { return geteuid() == getuid() ? 5 : 6; }",
        "",
    );
    let app = folder.path().join("app");
    if std::os::unix::fs::chown(&app, Some(65534), None).is_err() {
        return skip("the whole test", "only root can give a file away");
    }
    fs::set_permissions(&app, Permissions::from_mode(0o4755)).unwrap();
    let outcome = run(cuwhy().arg(&app));
    assert_eq!(outcome.status, run(&mut command(&app)).status);
    assert_holds(&outcome.stderr, "setuid");
}

#[test]
fn source_that_has_changed_or_moved_is_not_shown() {
    let folder = gcc("app", CRASHES, "-g");
    let source = folder.path().join("main.c");
    File::options()
        .write(true)
        .open(&source)
        .unwrap()
        .set_modified(SystemTime::now() + Duration::from_secs(60))
        .unwrap();
    let newer = diagnose(folder.path(), &["./app"]).0.stderr;
    fs::remove_file(source).unwrap();
    let moved = diagnose(folder.path(), &["./app"]).0.stderr;
    for (stderr, words) in [
        (newer, "newer than the program"),
        (moved, "no longer where it was compiled"),
    ] {
        assert_holds(&stderr, words);
        assert!(
            stderr.contains("main.c:3") && !stderr.contains("return"),
            "{stderr}"
        );
    }
}

#[test]
fn source_with_any_line_ending_gives_the_same_report() {
    let report = |source: &str| {
        diagnose(gcc("app", source, "-g").path(), &["./app"])
            .0
            .stderr
    };
    assert_eq!(
        report(&format!("\u{feff}{}", CRASHES.replace('\n', "\r\n"))),
        report(CRASHES)
    );
    assert_eq!(report(&CRASHES.replace('\n', "\r")), report(CRASHES));
}

#[test]
fn missing_or_cut_off_debug_info_is_named() {
    let folder = gcc("bare", CRASHES, "");
    assert_holds(
        &diagnose(folder.path(), &["./bare"]).0.stderr,
        "add `-g -lineinfo`",
    );
    let whole = fs::read(gcc("app", CRASHES, "-g").path().join("app")).unwrap();
    executable(folder.path(), "cut", &whole[..whole.len() - 3000]);
    let (outcome, report) = diagnose(folder.path(), &["./cut"]);
    assert_eq!(
        (outcome.status, report.findings[0].kind.as_str()),
        (Some(139), "null-pointer")
    );
    assert_holds(&outcome.stderr, "cut off or damaged");
}

#[test]
fn damaged_debug_info_never_stops_the_report() {
    let folder = gcc(
        "app",
        "struct S { int *p[2]; }; int main(int n) { int a[n]; struct S s = {}; return *s.p[1]; }",
        "-g",
    );
    let whole = fs::read(folder.path().join("app")).unwrap();
    let unloaded = whole
        .windows(5)
        .position(|bytes| bytes == b"GCC: ")
        .unwrap();
    let mut state = 1u64;
    for _ in 0..150 {
        let mut damaged = whole.clone();
        for _ in 0..6 {
            state = state
                .wrapping_mul(6364136223846793005)
                .wrapping_add(1442695040888963407);
            damaged[unloaded + (state >> 40) as usize % (whole.len() - unloaded)] =
                (state >> 32) as u8;
        }
        executable(folder.path(), "damaged", damaged);
        let (outcome, report) = diagnose(folder.path(), &["./damaged"]);
        assert_eq!(
            (outcome.status, report.findings.len()),
            (Some(139), 1),
            "{}",
            outcome.stderr
        );
    }
}

#[test]
fn a_source_file_is_built_with_extra_sources_and_flags() {
    let folder = tempfile::Builder::new()
        .prefix("my café ")
        .tempdir()
        .unwrap();
    let write = |name: &str, text: &str| fs::write(folder.path().join(name), text).unwrap();
    write(
        "app.cu",
        "int *find();\nint main(int count, char **) { return count == COUNT ? *find() : 0; }\n",
    );
    write("other file.cpp", "int *find() { return nullptr; }\n");
    let (outcome, report) = diagnose(
        folder.path(),
        &[
            "--nvcc-args",
            "'other file.cpp' -DCOUNT=2",
            "app.cu",
            "--json",
        ],
    );
    assert_eq!(
        (
            outcome.status,
            report.findings[0].site.as_ref().unwrap().file.as_str()
        ),
        (Some(139), "app.cu")
    );
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 2);

    let broken = run(cuwhy().current_dir(&folder).arg("app.cu"));
    assert_eq!(broken.status, Some(125));
    assert_holds(&broken.stderr, "\"COUNT\" is undefined");
    write("$(touch ran).cu", "");
    assert_refused(
        folder.path(),
        &["$(touch ran).cu"],
        125,
        "can't safely build",
    );
}
