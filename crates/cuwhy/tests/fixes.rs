//! Each kind of fix is applied, and the program is then built and run.
#![cfg(test)]

mod common;

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use common::*;
use cuwhy_rules::Grade;

const START: &str = "#include <stdio.h>
#include <stdlib.h>
__global__ void twice(int *x, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) x[i] *= 2;
}
";

/// Prints 14.
const CORRECT: &str = "int main() {
    const int n = 64;
    int *host = (int *)malloc(n * sizeof(int));
    for (int i = 0; i < n; i++) host[i] = i;
    int *device;
    cudaMalloc((void **)&device, n * sizeof(int));
    cudaMemcpy(device, host, n * sizeof(int), cudaMemcpyHostToDevice);
    twice<<<1, n>>>(device, n);
    cudaMemcpy(host, device, n * sizeof(int), cudaMemcpyDeviceToHost);
    printf(\"%d\\n\", host[7] + host[63] - 126);
    cudaFree(device);
    free(host);
}
";

fn broken(right: &str, wrong: &str) -> String {
    assert!(CORRECT.contains(right));
    START.to_owned() + &CORRECT.replacen(right, wrong, 1)
}

fn cuwhy_in(folder: &Path, arguments: &[&str]) -> Outcome {
    run(cuwhy().current_dir(folder).args(arguments))
}

#[track_caller]
fn assert_runs_clean(folder: &Path, file: &str, printed: &str) {
    nvcc(folder, "-g -lineinfo -o app", file.as_ref());
    let outcome =
        run(cuwhy().current_dir(folder).env_remove("CUDA_VISIBLE_DEVICES").args(["-q", "--emulate", "./app"]));
    assert_eq!((outcome.status, outcome.stdout.as_str(), outcome.stderr.as_str()), (Some(0), printed, ""));
}

#[test]
fn a_check_mends_each_slip_in_a_call() {
    let slips = [
        ("(host, device", "(&host, device"),
        ("(host, device", "(device, host"),
        ("cudaMemcpyHostToDevice", "cudaMemcpyDeviceToHost"),
        ("cudaFree(device)", "free(device)"),
        ("free(host)", "cudaFree(host)"),
        ("&device, n * sizeof(int)", "&device, n"),
        ("malloc(n * sizeof(int))", "malloc(n)"),
        ("host, n * sizeof(int), cudaMemcpyH", "host, n, cudaMemcpyH"),
        ("&device", "device"),
    ];
    let folder = folder_of(&[("a.cu", &broken("", ""))]);
    assert_runs_clean(folder.path(), "a.cu", "14\n");
    for (right, wrong) in slips {
        fs::write(folder.path().join("a.cu"), broken(right, wrong)).unwrap();
        let outcome = cuwhy_in(folder.path(), &["check", "--fix", "a.cu"]);
        assert_eq!(
            (fs::read_to_string(folder.path().join("a.cu")).unwrap(), outcome.status),
            (broken("", ""), Some(0)),
            "{}",
            outcome.stderr
        );
    }
}

#[test]
fn an_array_moves_to_the_heap_in_c_and_in_cpp() {
    let source = "#include <stdio.h>
#include <string.h>
int sum(int wanted) {
    int cells[2048][2048];
    memset(cells, 1, sizeof(cells));
    if (!wanted) return 0;
    printf(\"%zu %x\\n\", sizeof cells / sizeof cells[0], cells[2047][2047]);
    return 1;
}
int main(void) { return sum(0) + sum(1) - 1; }
";
    for file in ["a.c", "a.cu"] {
        let folder = folder_of(&[(file, source)]);
        assert_eq!(cuwhy_in(folder.path(), &["check", "--fix", file]).status, Some(0));
        assert_runs_clean(folder.path(), file, "2048 1010101\n");
        let releases = fs::read_to_string(folder.path().join(file)).unwrap().matches("free(cells)").count();
        assert_eq!(releases, if file == "a.c" { 2 } else { 0 });
    }
}

#[test]
fn a_runs_report_mends_a_flat_block_and_an_ignored_failure() {
    let rows = "int main() {
    int **board = (int **)malloc(8 * 4 * sizeof(int));
    for (int y = 0; y < 8; y++)
        for (int x = 0; x < 4; x++) board[y][x] = y + x;
    printf(\"%d\\n\", board[7][3]);
}
";
    let failure = "int main() {
    int *pinned = NULL;
    cudaMallocHost((void **)&pinned, 4);
    *pinned = 10;
    printf(\"%d\\n\", *pinned);
}
";
    for main in [rows, failure] {
        let folder = folder_of(&[("a.cu", &(START.to_owned() + main))]);
        assert_holds(&cuwhy_in(folder.path(), &["--json", "r.json", "a.cu"]).stderr, "`cuwhy check a.cu`");
        assert_holds(&cuwhy_in(folder.path(), &["fix", "r.json"]).stderr, "applied 1 safe fix");
        assert_runs_clean(folder.path(), "a.cu", "10\n");
        let again = cuwhy_in(folder.path(), &["fix", "r.json"]);
        assert_eq!(again.status, Some(125));
        assert_holds(&again.stderr, "has changed since the report");
    }
}

#[test]
fn advice_adds_a_test_to_each_call() {
    let folder = folder_of(&[("a.cu", &broken("", ""))]);
    assert_holds(&cuwhy_in(folder.path(), &["check", "--advice", "--fix", "a.cu"]).stderr, "applied 3 safe fixes");
    assert_runs_clean(folder.path(), "a.cu", "14\n");
    let without_a_gpu = run(command("./app").current_dir(&folder));
    assert_eq!(without_a_gpu.status, Some(1));
    assert_holds(&without_a_gpu.stderr, "cudaMalloc: ");
}

#[test]
fn a_fix_that_would_make_a_new_bug_is_left_for_review() {
    let source = broken("cudaFree(device);", "int *same = device;\n    free(same);\n    cudaFree(device);");
    let folder = folder_of(&[("a.cu", &source)]);
    let (outcome, report) = check(folder.path(), &["--fix", "a.cu"]);
    assert_eq!((outcome.status, report.findings[0].fix), (Some(1), Some(Grade::NeedsReview)));
    assert_eq!(fs::read_to_string(folder.path().join("a.cu")).unwrap(), source);
}

#[test]
fn only_the_fix_changes_and_the_diff_undoes_it() {
    let saved =
        |source: String| [b"\xef\xbb\xbf// caf\xe9\r\n", source.replace('\n', "\r\n").trim_end().as_bytes()].concat();
    let (folder, old) = (folder_of(&[]), saved(broken("cudaFree(device)", "free(device)")));
    let path = folder.path().join("my file.cu");
    fs::write(&path, &old).unwrap();
    fs::set_permissions(&path, Permissions::from_mode(0o640)).unwrap();
    std::os::unix::fs::symlink("my file.cu", folder.path().join("link.cu")).unwrap();
    let diff = |option| cuwhy().current_dir(&folder).args(["check", option, "link.cu"]).output().unwrap().stdout;

    let shown = diff("--diff");
    assert_eq!(fs::read(&path).unwrap(), old);
    assert_eq!(diff("--fix"), shown);
    assert_eq!((fs::read(&path).unwrap(), path.metadata().unwrap().mode() & 0o777), (saved(broken("", "")), 0o640));
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 2);

    fs::write(folder.path().join("diff"), shown).unwrap();
    assert_eq!(
        run(command("patch").current_dir(&folder).args(["--binary", "-R", "-p0", "-i", "diff"])).status,
        Some(0)
    );
    assert_eq!(fs::read(&path).unwrap(), old);
}

#[test]
fn a_report_cannot_edit_what_is_not_the_users_source() {
    let source = broken("cudaFree(device)", "free(device)");
    let folder = folder_of(&[("a.cu", &source), ("profile", &source), ("site-packages/a.cu", &source)]);
    cuwhy_in(folder.path(), &["check", "--json", "r.json", "a.cu"]);
    let report = fs::read_to_string(folder.path().join("r.json")).unwrap();
    for file in ["profile", "site-packages/a.cu"] {
        fs::write(folder.path().join("r.json"), report.replace("a.cu", file)).unwrap();
        assert_holds(&cuwhy_in(folder.path(), &["fix", "r.json"]).stderr, "not one of your own");
        assert_eq!(fs::read_to_string(folder.path().join(file)).unwrap(), source);
    }
}
