//! The page, SARIF, Markdown and the JSON's schema; and what each may hold.
#![cfg(test)]

mod common;

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use common::*;
use cuwhy_rules::Picture;
use serde_json::{Value, json};

const FORMATS: [&str; 8] = [
    "--json",
    "out.json",
    "--html",
    "out.html",
    "--sarif",
    "out.sarif",
    "--markdown",
    "out.md",
];

/// Has a secret in its names, text, output and memory.
const TELLS: &str = r#"#include <cstdio>
#include <stdexcept>
int main(int, char **words) {
    long hush_name = 7355608; // hush comment </script><img src=x onerror="window.injected=1">
    printf("hush output %s \033]0;title\a", words[1]);
    throw std::runtime_error(std::string("hush ") + "in memory");
}
"#;

/// A live crash, with the findings of other runs that give each picture and each field.
fn full_report() -> Value {
    let source = "#include <stdio.h>\nint main() {\n int count = -3;\n printf(\"</script><img src=x onerror='window.injected=1'>\\033[2J\");\n \
        char large[1 << 21], *all[2] = {large};\n return *all[1]; // </script><script>window.injected=1</script>\n}";
    let (_, mut report) = diagnose(gcc("app", source, "-g").path(), &["./app"]);
    let recorded = [
        ("gpu", "device_pointer_written"),
        ("faults", "last_block_has_no_guard"),
        ("faults", "freed_and_reused"),
        ("gpu", "free_of_device_memory"),
        ("gpu", "crash_after_a_kernel"),
        ("gpu", "symbol_too_small"),
        ("gpu", "out_of_memory"),
        ("trails", "stride_is_made_in_a_helper"),
        ("races", "read_before_the_barrier"),
        ("races", "mask_with_seven_digits"),
        ("races", "barrier_under_a_test"),
        ("streams", "two_streams_with_no_event"),
        ("streams", "unset_shared_index"),
        ("frameworks", "triton_tail_has_no_mask"),
    ];
    for (program, scenario) in recorded {
        report.findings.extend(replayed(program, scenario).findings);
    }
    let (_, mut overflow) = diagnose(
        gcc(
            "app",
            "int main() {\n    char large[1 << 24];\n    return puts(large);\n}",
            "-g",
        )
        .path(),
        &["./app"],
    );
    report.findings.append(&mut overflow.findings);
    (report.source_hashes, report.abandoned, report.facts) = (
        overflow.source_hashes,
        Some("why".into()),
        vec!["a fact".into()],
    );
    report.not_checked.push("a gap".into());
    serde_json::from_str(&cuwhy_report::json::saved(&report)).unwrap()
}

/// What is printed, and then each file.
fn converted(report: &Value, options: &[&str]) -> Vec<String> {
    let folder = folder_of(&[("in.json", &report.to_string())]);
    let outcome = run(cuwhy()
        .current_dir(&folder)
        .args(["report", "in.json"])
        .args(FORMATS)
        .args(options));
    assert_eq!(outcome.status, Some(0), "{}", outcome.stderr);
    [outcome.stdout]
        .into_iter()
        .chain(saved(folder.path()))
        .collect()
}

fn saved(folder: &Path) -> Vec<String> {
    FORMATS
        .chunks(2)
        .map(|option| fs::read_to_string(folder.join(option[1])).unwrap())
        .collect()
}

#[track_caller]
fn assert_valid(schema: &Path, document: &str) {
    let (mut compiler, mut schemas) = (boon::Compiler::new(), boon::Schemas::new());
    compiler.enable_format_assertions();
    let index = compiler
        .compile(schema.to_str().unwrap(), &mut schemas)
        .unwrap();
    schemas
        .validate(&serde_json::from_str(document).unwrap(), index)
        .map_err(|error| format!("{error:#}"))
        .unwrap();
    assert!(schemas.validate(&json!({"runs": 1}), index).is_err());
}

fn sarif_schema() -> PathBuf {
    let metadata: Value = serde_json::from_slice(
        &Command::new(env!("CARGO"))
            .args(["metadata", "--format-version=1", "--locked"])
            .output()
            .unwrap()
            .stdout,
    )
    .unwrap();
    let package = metadata["packages"]
        .as_array()
        .unwrap()
        .iter()
        .find(|package| package["name"] == "serde-sarif")
        .unwrap();
    Path::new(package["manifest_path"].as_str().unwrap()).with_file_name("src/schema.json")
}

#[test]
fn json_and_sarif_fit_their_schemas() {
    let own = programs()
        .join("../../../../docs/report.schema.json")
        .canonicalize()
        .unwrap();
    for options in [&[][..], &["--share"]] {
        let texts = converted(&full_report(), options);
        assert_valid(&own, &texts[1]);
        assert_valid(&sarif_schema(), &texts[3]);
    }
    assert_valid(&own, include_str!("saved/schema-1.json"));
}

#[test]
fn sarif_has_the_cause_the_related_lines_and_the_fix() {
    let folder = folder_of(&[(
        "my é.cu",
        "int main() {\n    int *x;\n    cudaMalloc(&x, 4);\n    /* é */ free(x);\n}\n",
    )]);
    run(cuwhy()
        .current_dir(&folder)
        .args(["check", "--sarif", "out.sarif", "my é.cu"]));
    let sarif: Value =
        serde_json::from_slice(&fs::read(folder.path().join("out.sarif")).unwrap()).unwrap();
    let result = &sarif["runs"][0]["results"][0];
    let place = &result["locations"][0]["physicalLocation"];
    assert_eq!(
        [
            &result["ruleId"],
            &place["artifactLocation"]["uri"],
            &place["region"]["startLine"]
        ],
        [
            &json!("mismatched-free"),
            &json!("my%20%C3%A9.cu"),
            &json!(4)
        ]
    );
    assert_eq!(
        result["relatedLocations"][1]["physicalLocation"]["region"]["startLine"],
        3
    );
    assert_eq!(
        result["fixes"][0]["artifactChanges"][0]["replacements"],
        json!([{"deletedRegion": {"startLine": 4, "startColumn": 13, "endColumn": 14}, "insertedContent": {"text": "cudaF"}}])
    );
}

fn plant(value: &mut Value, text: &str) {
    match value {
        Value::String(own)
            if !["allocated", "released", "used", "released-wrongly"].contains(&own.as_str()) =>
        {
            *own = format!("{text}{own}{text}")
        }
        Value::Array(items) => {
            for item in items {
                plant(item, text);
            }
        }
        Value::Object(fields) => {
            for (name, field) in fields {
                if !["topic", "severity", "fix", "shows"].contains(&name.as_str()) {
                    plant(field, text);
                }
            }
        }
        _ => {}
    }
}

#[test]
fn a_kind_from_a_later_cuwhy_keeps_its_name_in_every_format() {
    let mut report = full_report();
    report["findings"][0]["kind"] = "tomorrows-kind".into();
    for text in converted(&report, &[]) {
        assert_holds(&text, "tomorrows-kind");
    }
}

#[test]
fn a_secret_in_any_field_stays_out_of_every_shared_format() {
    let mut report = full_report();
    report["source_hashes"]["hush"] = "".into();
    plant(&mut report, "hush");
    for text in converted(&report, &[]) {
        assert_holds(&text, "hush");
    }
    for text in converted(&report, &["--share"]) {
        assert!(!text.contains("hush"), "{text}");
    }
}

#[test]
fn a_shared_report_is_enough_to_help_from() {
    let post = &converted(&full_report(), &["--share"])[0];
    let kept = [
        "kernel-out-of-bounds",
        "`variable_",
        "16.0 MiB",
        "cudaMalloc of",
        "cudaErrorMemoryAllocation",
        "function_1 at file_",
        "cuwhy 0.",
    ];
    for words in kept {
        assert_holds(post, words);
    }
}

#[test]
fn each_format_of_a_run_holds_only_what_it_may() {
    let folder = folder_of(&[("hush folder/hush.cu", TELLS)]);
    let here = folder.path().join("hush folder");
    nvcc(&here, "-g -o hush_app", "hush.cu".as_ref());
    let outputs = |options: &[&str]| {
        let environment = [
            ("TOKEN", "from_environment"),
            ("CUDA_VISIBLE_DEVICES", "from_environment"),
        ];
        let outcome = run(cuwhy()
            .current_dir(&here)
            .envs(environment)
            .args(FORMATS)
            .args(options)
            .args(["./hush_app", "hush_argument"]));
        let report = outcome
            .stderr
            .split_once("<!--")
            .map_or(outcome.stderr.clone(), |(_, report)| report.into());
        (report, saved(&here))
    };
    let (terminal, files) = outputs(&[]);
    assert!(
        files[0].contains("7355608")
            && files[0].contains("hush output")
            && !terminal.contains('\x1b')
    );
    assert!(
        files
            .iter()
            .all(|file| !file.contains("from_environment") && !file.contains('\x1b'))
    );
    assert!(
        ["hush output", "in memory", "7355608"]
            .iter()
            .all(|secret| !files[2].contains(secret)),
        "{}",
        files[2]
    );
    assert!(
        FORMATS
            .chunks(2)
            .all(|option| here.join(option[1]).metadata().unwrap().mode() & 0o077 == 0)
    );

    let (post, files) = outputs(&["--share"]);
    assert_holds(&post, "CUDA runtime 1");
    files.iter().chain([&post]).for_each(|text| {
        assert!(
            !text.contains("hush") && !text.contains("7355608"),
            "{text}"
        )
    });
}

#[test]
fn a_format_replaces_only_its_own_kind_of_file() {
    let folder = folder_of(&[
        ("in.json", &full_report().to_string()),
        ("index.html", "<!DOCTYPE html><p>mine"),
    ]);
    let status = |options: &str| {
        run(cuwhy()
            .current_dir(&folder)
            .args(["report", "in.json"])
            .args(options.split(' ')))
        .status
    };
    assert_eq!(
        [status(&FORMATS.join(" ")), status(&FORMATS.join(" "))],
        [Some(0); 2]
    );
    for options in [
        "--html index.html",
        "--html in.json",
        "--sarif in.json",
        "--markdown out.html",
        "--share --json in.json",
        "--html x --sarif x",
    ] {
        assert_eq!(status(options), Some(125), "{options}");
    }
}

#[test]
fn pictures_have_the_numbers_of_the_bug() {
    let pictures = |program, scenario| replayed(program, scenario).findings.remove(0).pictures;
    assert!(
        matches!(&pictures("faults", "last_block_has_no_guard")[..], [Picture::Buffer { size, start, .. }, Picture::Grid { grid, block_index, .. }] if *start >= *size as i64 && block_index[0] == grid[0] - 1)
    );
    assert!(matches!(
        &pictures("faults", "before_the_start")[0],
        Picture::Buffer { start: ..0, .. }
    ));
    assert!(matches!(
        &pictures("faults", "host_array")[0],
        Picture::Sides {
            points_to_gpu: false,
            ..
        }
    ));
    assert!(
        matches!(&pictures("causes", "freed_through_two_pointers")[0], Picture::Life { steps, .. } if steps.iter().all(|(_, at)| at.is_some()))
    );
    let emulated = scenarios::emulated(&build("streams", FOR_THE_GPU), "fill_falls_short");
    let Picture::Unset { size, unset, .. } = &emulated.findings[0].pictures[0] else {
        panic!("{}", shown(&emulated));
    };
    assert_eq!(*unset, size / 4..*size);
    let variables = &full_report()["findings"][0]["variables"];
    assert!(
        variables
            .as_array()
            .unwrap()
            .iter()
            .any(|local| local["name"] == "count" && local["value"] == "-3"),
        "{variables}"
    );
}

#[test]
fn wild_numbers_in_a_saved_report_break_no_format() {
    fn set(value: &mut Value, wanted: u64) {
        match value {
            Value::Array(items) => {
                for item in items {
                    set(item, wanted);
                }
            }
            Value::Object(fields) => {
                for field in fields.values_mut() {
                    set(field, wanted);
                }
            }
            Value::Number(_) => *value = wanted.into(),
            _ => {}
        }
    }
    let mut report = full_report();
    for wanted in [0, 1, u32::MAX.into()] {
        set(&mut report["findings"], wanted);
        assert_holds(&converted(&report, &[])[2], "</html>");
    }
}

fn in_shell(folder: &Path, script: &str) -> Outcome {
    run(command("sh")
        .current_dir(folder)
        .args(["-c", script])
        .env("CUWHY", CUWHY))
}

fn read_json(path: &Path) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

const READS_NULL: &str = "int main() {\n    int *pointer = 0;\n    return *pointer;\n}";

#[test]
fn a_stream_that_is_given_a_format_carries_nothing_else() {
    let folder = gcc("app", READS_NULL, "-g");
    in_shell(folder.path(), "$CUWHY --json r.json ./app");
    for script in [
        "$CUWHY report r.json --sarif /dev/stdout > out",
        "$CUWHY report r.json --sarif - | cat > out",
        "$CUWHY report r.json --sarif /proc/self/fd/1 > out",
        "$CUWHY --sarif /dev/stderr ./app 2> out",
    ] {
        in_shell(folder.path(), script);
        assert_eq!(
            read_json(&folder.path().join("out"))["runs"][0]["results"][0]["ruleId"],
            "null-pointer"
        );
    }
    assert_eq!(
        in_shell(
            folder.path(),
            "$CUWHY report r.json --sarif - --json /dev/stdout > out"
        )
        .status,
        Some(125)
    );
}

#[test]
fn a_run_that_does_not_start_leaves_no_old_report() {
    let folder = folder_of(&[("broken.cu", "int main( {")]);
    for failing in ["broken.cu", "./missing"] {
        run(cuwhy().current_dir(&folder).args(FORMATS).arg("true"));
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 5);
        run(cuwhy().current_dir(&folder).args(FORMATS).arg(failing));
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
    }
}

#[test]
fn every_sarif_result_has_a_place_from_the_repositorys_root() {
    let folder = folder_of(&[
        (".git/HEAD", ""),
        ("src/a.c", READS_NULL),
        ("build/empty", ""),
    ]);
    let build = folder.path().join("build");
    for (flags, uri, line) in [("-g", "src/a.c", 2), ("-s", "build/app", 1)] {
        in_shell(
            &build,
            &format!("gcc {flags} ../src/a.c -o app && $CUWHY --sarif r.sarif ./app"),
        );
        let sarif = read_json(&build.join("r.sarif"));
        let expected = json!({ "artifactLocation": { "uri": uri, "uriBaseId": "%SRCROOT%" }, "region": { "startLine": line } });
        assert_eq!(
            sarif["runs"][0]["results"][0]["locations"][0]["physicalLocation"],
            expected
        );
    }
}

#[test]
fn data_that_was_passed_as_a_size_is_not_shared() {
    let source = r#"#include <cstring>
int main(int, char **words) {
    size_t size = 0;
    memcpy(&size, words[1], strlen(words[1]));
    char *device, host[16];
    cudaMalloc(&device, 4096);
    cudaMemcpy(host, device, size, cudaMemcpyDeviceToHost);
}"#;
    let folder = folder_of(&[("a.cu", source)]);
    nvcc(folder.path(), "-g -o app", "a.cu".as_ref());
    for (data, is_text) in [("hunter22", true), ("hush", true), ("\x01\x02", false)] {
        let (outcome, report) = diagnose(
            folder.path(),
            &[
                "--emulate",
                "--share",
                "env",
                "-u",
                "CUDA_VISIBLE_DEVICES",
                "./app",
                data,
            ],
        );
        let size = data
            .bytes()
            .rev()
            .fold(0, |size, byte| size << 8 | u64::from(byte));
        assert_eq!(report.findings[0].kind.as_str(), "copy-overrun");
        assert_eq!(
            serde_json::to_string(&report)
                .unwrap()
                .contains(&size.to_string()),
            !is_text
        );
        assert_eq!(
            outcome.stderr.contains(cuwhy_rules::number(size).as_str()),
            !is_text,
            "{}",
            outcome.stderr
        );
    }
}

#[test]
fn a_post_is_never_mixed_with_the_programs_own_errors() {
    let folder = gcc(
        "app",
        "int main(int count) { if (count > 1) dprintf(2, \"hush\\n\"); return *(int *)0; }",
        "-g",
    );
    let read = |name| fs::read_to_string(folder.path().join(name)).unwrap();
    in_shell(
        folder.path(),
        "$CUWHY --share --markdown post.md ./app talks 2> mixed; $CUWHY --share ./app 2> alone",
    );
    assert!(read("post.md").contains("null-pointer") && !read("post.md").contains("hush"));
    assert!(read("mixed").contains("not safe to post") && !read("mixed").contains("null-pointer"));
    assert_holds(&read("alone"), "null-pointer");
}
