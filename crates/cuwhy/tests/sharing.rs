//! What `--share` keeps and leaves out. `common::sharing` checks each scenario's report besides.
#![cfg(test)]

mod common;

use std::path::Path;

use common::*;
use xtask::recordings::programs_with_evidence;

/// Every format of a shared report. The first is the post.
fn shared(folder: &Path, saved: &str) -> Vec<String> {
    let formats = ["--markdown", "--json", "--html", "--sarif"];
    let print = |format| {
        run(cuwhy()
            .current_dir(folder)
            .args(["report", "--share", saved, format, "-"]))
    };
    let texts = formats.map(|format| print(format).stdout);
    assert!(texts.iter().all(|text| !text.is_empty()));
    texts.into()
}

/// The whole report as JSON, and then the shared ones.
fn of_run(folder: &Path, scenario: &str) -> (String, Vec<String>) {
    let emulated = [
        "--emulate",
        "--json",
        "r.json",
        "env",
        "-u",
        "CUDA_VISIBLE_DEVICES",
        "./app",
        scenario,
    ];
    run(cuwhy().current_dir(folder).args(emulated));
    (
        std::fs::read_to_string(folder.join("r.json")).unwrap(),
        shared(folder, "r.json"),
    )
}

const SECRETS: &str = r#"#include <cassert>
#include <cstdlib>
#include <vector>
__global__ void hush_gather(int *hush_table, const int *hush_keys, int hush_seed) {
    int hush_key = hush_keys[threadIdx.x];
    if (hush_seed != 8675309) hush_table[hush_key * 2] = 90210; // hush 5551212
}
__global__ void hush_stride(int *hush_table, int hush_step, int hush_seed) {
    if (hush_seed != 8675309) hush_table[threadIdx.x * hush_step] = 90210;
}
int main(int, char **hush_words) {
    int hush_rows = 30, *hush_table, *hush_keys;
    cudaMalloc(&hush_table, hush_rows * 100 * sizeof(int));
    cudaMalloc(&hush_keys, 2 * sizeof(int));
    std::vector<int> hush_data(2), hush_small(10);
    for (int i = 0; i < 2; i++) hush_data[i] = 24680 * i;
    cudaMemcpy(hush_keys, hush_data.data(), 2 * sizeof(int), cudaMemcpyHostToDevice);
    int hush_step = hush_rows * (1000 + 2), hush_pin = hush_data[1];
    char hush_way = *hush_words[1];
    if (hush_way == 'g') hush_gather<<<1, 2>>>(hush_table, hush_keys, 13579);
    if (hush_way == 's') hush_stride<<<1, 2>>>(hush_table, hush_step, 13579);
    if (hush_way == 'c') return hush_small.data()[hush_data[hush_rows / 30] * 1000];
    if (hush_way == '4') return hush_small.data()[atoi(hush_words[1])];
    assert(hush_pin == 8675309 && "hush");
}
"#;

#[test]
fn data_stays_out_of_a_trail_and_sizes_stay_in() {
    let folder = folder_of(&[("hush.cu", SECRETS)]);
    nvcc(folder.path(), "-g -lineinfo -o app", "hush.cu".as_ref());
    let secrets = [
        "hush", "24680", "49360", "197440", "90210", "8675309", "13579", "5551212", "47110",
        "188440",
    ];
    for (scenario, in_the_whole, kept) in [
        (
            "gather",
            "49,360",
            "writes element … of `variable_1`, which has only 0 to 2,999",
        ),
        (
            "stride",
            "30,060",
            "writes element 30,060 of `variable_1`, which has only 0 to 2,999",
        ),
        ("cpu", "24,680,000", "which has only 40"),
        ("47110", "188,440", "which has only 40"),
        (
            "assert",
            "24,680",
            "`assert(variable_1 == … && \"…\")` failed",
        ),
    ] {
        let (whole, shared) = of_run(folder.path(), scenario);
        assert_holds(&whole, in_the_whole);
        assert_holds(&shared[0], kept);
        for text in &shared {
            let text = text.replace(',', "");
            let leaked = secrets.iter().find(|secret| text.contains(*secret));
            assert_eq!(leaked, None, "{scenario}: {text}");
        }
    }
}

#[test]
fn a_step_reads_as_it_does_in_the_whole_report() {
    let source = "int main() {\n    int width = 20, *cells;\n    int stride = width * (width + 2);\n    \
        cells = malloc(400);\n    return cells[stride];\n}";
    let folder = gcc("app", source, "-g -include stdlib.h");
    let (_, shared) = of_run(folder.path(), "");
    assert_holds(
        &shared[0],
        "file_1.c:3  int variable_2 = variable_3 * (variable_3 + 2);    440 = ",
    );
}

#[test]
fn launches_that_are_refused_for_different_reasons_read_differently() {
    let post = |report| cuwhy_report::markdown::render(&cuwhy_report::share::redacted(&report));
    assert_holds(
        &post(replayed("faults", "block_too_large")),
        "threads, and the limit is 1,024",
    );
    assert_holds(
        &post(replayed("trails", "there_is_no_work")),
        "its grid is 0 blocks",
    );
}

#[test]
fn a_checks_headline_is_its_own() {
    let source = "int main() {\n    float *hush;\n    cudaMalloc(&hush, 64);\n    cudaMemset(hush, 2.75, 64);\n}\n";
    let folder = folder_of(&[("hush.cu", source)]);
    let post = run(cuwhy()
        .current_dir(&folder)
        .args(["check", "--share", "hush.cu"]))
    .stderr;
    assert_holds(
        &post,
        "`cudaMemset` sets each byte, so it can't store … in each element",
    );
    assert!(!post.contains("hush") && !post.contains("2.75"), "{post}");
}

#[test]
fn each_of_checks_findings_keeps_its_numbers_and_loses_its_names() {
    let (_, report) = check(&programs(), &["static.cu"]);
    assert!(report.findings.len() > 20);
    assert_eq!(sharing::problem(&report), None);
}

#[test]
fn pythons_names_stay_out_of_every_format() {
    let mut tried = 0;
    for scenario in recordings("frameworks").names().unwrap() {
        let report = replayed("frameworks", &scenario);
        let folder = folder_of(&[("r.json", &cuwhy_report::json::saved(&report))]);
        for text in shared(folder.path(), "r.json") {
            for name in [
                "frameworks",
                "scenario_",
                "negate",
                "add_one",
                "`numbers`",
                "n_classes",
                "site-packages",
            ] {
                assert!(!text.contains(name), "{name} in {scenario}: {text}");
            }
        }
        tried += report.findings.len();
    }
    assert!(tried > 8);
}

#[test]
fn a_saved_report_is_shared_as_its_run_would_have_been() {
    let post = |report: &_| cuwhy_report::markdown::render(&cuwhy_report::share::redacted(report));
    for program in programs_with_evidence() {
        for scenario in recordings(program).names().unwrap() {
            let report = replayed(program, &scenario);
            let folder = folder_of(&[("r.json", &cuwhy_report::json::saved(&report))]);
            let reopened = cuwhy_report::json::read(&folder.path().join("r.json")).unwrap();
            assert_eq!(post(&reopened), post(&report));
        }
    }
}

#[test]
fn an_earlier_releases_report_gets_no_headline_that_may_be_false() {
    let post = &shared(&tests(), "saved/schema-1.json")[0];
    assert_holds(post, "its wording is left out");
    assert_holds(post, "the line to change is file_1");
}
