//! Each kind of fix is applied, and the program is then built and run.
#![cfg(test)]

mod common;

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use common::*;
use cuwhy_rules::{Finding, Grade};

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
    let outcome = run(cuwhy()
        .current_dir(folder)
        .env_remove("CUDA_VISIBLE_DEVICES")
        .args(["-q", "--emulate", "./app"]));
    assert_eq!(
        (
            outcome.status,
            outcome.stdout.as_str(),
            outcome.stderr.as_str()
        ),
        (Some(0), printed, "")
    );
}

/// Runs `a.cu`, saves `r.json`, and returns what cuwhy said.
fn emulate_and_save_report(folder: &Path) -> String {
    let mut command = cuwhy();
    command
        .current_dir(folder)
        .env_remove("CUDA_VISIBLE_DEVICES");
    run(command.args(["--emulate", "--json", "r.json", "a.cu"])).stderr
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
        ("&device", "device"),
    ];
    let folder = folder_of(&[("a.cu", &broken("", ""))]);
    assert_runs_clean(folder.path(), "a.cu", "14\n");
    for (right, wrong) in slips {
        fs::write(folder.path().join("a.cu"), broken(right, wrong)).unwrap();
        let outcome = cuwhy_in(folder.path(), &["check", "--fix", "a.cu"]);
        let fixed = fs::read_to_string(folder.path().join("a.cu")).unwrap();
        let fixed = fixed
            .replace("sizeof(*device)", "sizeof(int)")
            .replace("sizeof(*host)", "sizeof(int)");
        assert_eq!(
            (fixed, outcome.status),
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
        assert_eq!(
            cuwhy_in(folder.path(), &["check", "--fix", file]).status,
            Some(0)
        );
        assert_runs_clean(folder.path(), file, "2048 1010101\n");
    }
}

#[test]
fn a_runs_report_is_enough_to_mend_from() {
    let rows = "int main() {
    int **board = (int **)malloc(8 * 4 * sizeof(int));
    for (int y = 0; y < 8; y++)
        for (int x = 0; x < 4; x++) board[y][x] = y + x;
    printf(\"%d\\n\", board[7][3] + 4);
}
";
    let array = "int main(int count, char **) {
    int cells[count << 22];
    cells[0] = 14;
    printf(\"%zu\\n\", cells[0] * sizeof( cells ) >> 24);
}
";
    let sources = [
        START.to_owned() + rows,
        START.to_owned() + array,
        broken("(device, host", "(&device, host"),
    ];
    for source in sources {
        let folder = folder_of(&[("a.cu", &source)]);
        assert_holds(
            &emulate_and_save_report(folder.path()),
            "(this fix needs review)",
        );
        assert_holds(
            &cuwhy_in(folder.path(), &["fix", "r.json"]).stderr,
            "applied 1 safe fix",
        );
        assert_runs_clean(folder.path(), "a.cu", "14\n");
        let again = cuwhy_in(folder.path(), &["fix", "r.json"]);
        assert_eq!(again.status, Some(125));
        assert_holds(&again.stderr, "has changed since the report");
    }
}

/// The findings of a check, which must leave the file as it is.
#[track_caller]
fn assert_left_alone(file: &str, source: &str, options: &[&str]) -> Vec<Finding> {
    let folder = folder_of(&[(file, source)]);
    let (outcome, report) = check(folder.path(), &[options, &["--fix", file]].concat());
    assert!(
        report
            .findings
            .iter()
            .all(|finding| finding.kind != cuwhy_rules::Kind::SyntaxError),
        "{}",
        outcome.stderr
    );
    assert_eq!(
        fs::read_to_string(folder.path().join(file)).unwrap(),
        source
    );
    report.findings
}

fn new_text(findings: &[Finding]) -> String {
    findings
        .iter()
        .flat_map(|finding| &finding.edits)
        .map(|edit| edit.new.as_str())
        .collect()
}

#[test]
fn a_test_of_a_result_is_only_offered_and_not_where_the_program_has_its_own() {
    let findings = assert_left_alone("a.cu", &broken("", ""), &["--advice"]);
    assert_eq!(
        findings.iter().map(|it| it.fix).collect::<Vec<_>>(),
        [Some(Grade::NeedsReview); 3]
    );
    assert_holds(
        &new_text(&findings),
        "if (cudaMalloc((void **)&device, n * sizeof(int)) != cudaSuccess) {",
    );

    let copes = "int main() {
    int count = 0;
    cudaGetDeviceCount(&count);
    if (count == 0) return 0;
    float *block = 0;
    for (long size = 1L << 40; !block; size /= 2) {
        cudaMalloc(&block, size);
    }
}
";
    let findings = assert_left_alone("a.cu", copes, &["--advice"]);
    assert_eq!((findings.len(), new_text(&findings).as_str()), (2, ""));
}

#[test]
fn a_line_that_is_right_on_another_path_or_in_another_build_is_left_for_review() {
    let source = "#include <stdlib.h>
#ifdef ON_GPU
#define ALLOCATE(p) cudaMalloc(&p, 64)
#else
#define ALLOCATE(p) p = (float *)malloc(64)
#endif
void release(float *block) { free(block); }
void through_a_helper() {
    float *device, *host = (float *)malloc(64);
    cudaMalloc(&device, 64);
    release(host);
    release(device);
}
void under_a_condition() {
    float *block;
#ifdef ON_GPU
    cudaMalloc(&block, 64);
#else
    block = (float *)malloc(64);
#endif
    free(block);
}
void through_a_macro() {
    float *block;
    ALLOCATE(block);
    free(block);
}
void with_an_alias(float **kept) {
    float *block;
    cudaMalloc(&block, 64);
    *kept = block + 1;
    free(block);
}
void in_a_parameter(float *block) { cudaMalloc((void **)block, 64); }
";
    let findings = assert_left_alone("a.cu", source, &["-DON_GPU"]);
    let offered = findings
        .iter()
        .filter(|finding| finding.fix == Some(Grade::NeedsReview));
    let lines: std::collections::BTreeSet<_> = offered
        .map(|finding| finding.cause.as_ref().unwrap().line)
        .collect();
    assert_eq!(Vec::from_iter(lines), [7, 21, 26, 32, 34]);
}

#[test]
fn an_array_stays_where_a_jump_or_a_macro_could_break_the_edit() {
    let source = "#include <setjmp.h>
int over(int skips) {
    if (skips) goto later;
    char text[5000000];
later:
    text[0] = 1;
    return text[0];
}
";
    assert_eq!(assert_left_alone("a.c", source, &[])[0].fix, None);
    let leaves = "#include <setjmp.h>
jmp_buf back;
void leave(void) {
    char text[5000000];
    longjmp(back, text[0] = 1);
}
";
    assert_eq!(
        assert_left_alone("a.c", leaves, &[])[0].fix,
        Some(Grade::NeedsReview)
    );
    let marked = "#define ALIGNED\nint main() {\n    ALIGNED char text[9000000];\n    return text[0] = 0;\n}\n";
    assert_eq!(assert_left_alone("a.c", marked, &[])[0].fix, None);
    let clashes = "#define pointer 3\n#include <stdio.h>\nint main() {\n    char text[9000000];\n    return puts(text);\n}\n";
    assert_eq!(assert_left_alone("a.cpp", clashes, &[])[0].fix, None);
}

#[test]
fn a_size_is_a_count_only_if_the_buffers_were_sized_by_it() {
    let source = |size: &str| {
        format!(
            "#include <string.h>
#define WORDS 64
#define BLOCK_BYTES 64
#ifdef WIDE
typedef double word;
#else
typedef float word;
#endif
int main(void) {{
    word message[WORDS] = {{1}}, state[WORDS] = {{0}};
    memcpy(state, message, {size});
    return state[0];
}}
"
        )
    };
    for bytes in ["64", "BLOCK_BYTES"] {
        assert_eq!(assert_left_alone("a.c", &source(bytes), &[]), []);
    }
    let findings = assert_left_alone("a.c", &source("WORDS"), &["-DWIDE"]);
    assert_eq!(
        (findings[0].kind.as_str(), findings[0].fix),
        ("wrong-unit", Some(Grade::NeedsReview))
    );
    assert_holds(&new_text(&findings), "(WORDS) * sizeof(*state)");
    assert!(!findings[0].help.as_ref().unwrap().contains("double"));
}

#[test]
fn advice_neither_empties_a_loop_nor_shrinks_a_shared_size() {
    let source = "#include <vector>
__global__ void triangle(int *cells, int width) {
    int row = threadIdx.x, column = threadIdx.y;
    for (int y = 0; y <= row; y++)
        for (int x = 0; x <= column; x++) cells[y * width + x] = 1;
}
int main() {
    int bytes = sizeof(int) * 100, *cells;
    std::vector<int> host(bytes);
    cudaMalloc(&cells, bytes);
    triangle<<<1, 100>>>(cells, 10);
}
";
    let findings = assert_left_alone("a.cu", source, &[]);
    assert_eq!(
        (findings[0].kind.as_str(), new_text(&findings).as_str()),
        ("kernel-out-of-bounds", "")
    );
    let unit = findings
        .iter()
        .find(|finding| finding.kind == cuwhy_rules::Kind::WrongUnit)
        .unwrap();
    assert_holds(
        unit.help.as_ref().unwrap(),
        "keep the size in bytes for the calls that take bytes",
    );
}

/// A run and a check offer this same line, which is the whole of `main`'s body but for the text before it.
#[track_caller]
fn assert_both_offer(before: &str, wrong: &str, right: &str) {
    let start = "#include <stdio.h>
#include <stdlib.h>
#define CHECK(call) do { if ((call) != cudaSuccess) exit(1); } while (0)
__device__ float totals[4];
int main() {
";
    let source = format!("{start}{before}\n{wrong}\n}}\n");
    let folder = folder_of(&[("a.cu", &source)]);
    nvcc(folder.path(), "-g -lineinfo -o app", "a.cu".as_ref());
    let (_, of_run) = diagnose(
        folder.path(),
        &["--emulate", "env", "-u", "CUDA_VISIBLE_DEVICES", "./app"],
    );
    for findings in [of_run.findings, assert_left_alone("a.cu", &source, &[])] {
        assert_eq!(
            (new_text(&findings[..1]).as_str(), findings[0].fix),
            (right, Some(Grade::NeedsReview))
        );
    }
}

#[test]
fn a_run_and_a_check_offer_the_edit_that_mends_the_cause() {
    assert_both_offer(
        "float *host = (float *)malloc(64);",
        "CHECK(cudaFree(host));",
        "free(host);",
    );
    assert_both_offer(
        "int n = 1 << 20;\nsize_t bytes = n * sizeof(float);\nfloat *x;\ncudaMallocHost(&x, bytes);",
        "for (int i = 0; i <= n; i++) x[i] = 0;",
        "for (int i = 0; i < n; i++) x[i] = 0;",
    );
}

#[test]
fn a_reversed_copy_is_turned_round_only_in_the_way_that_the_code_shows() {
    let program = |before: &str, copy: &str, after: &str| {
        format!(
            "{START}__device__ int totals[4] = {{7}};
int main() {{
    int *device;
    {before}
    cudaMemcpy({copy});
    {after}
}}
"
        )
    };
    let filled = "int seven = 7; cudaMalloc(&device, 4); cudaMemcpy(device, &seven, 4, cudaMemcpyHostToDevice);";
    let symbol = "int host[4]; cudaGetSymbolAddress((void **)&device, totals);";
    let mendable = [
        program(
            symbol,
            "host, device, sizeof host, cudaMemcpyHostToDevice",
            "printf(\"%d\\n\", host[0]);",
        ),
        // The variable that was written last is not the source.
        program(
            &format!("{filled} int result = 0;"),
            "device, &result, 4, cudaMemcpyDeviceToHost",
            "printf(\"%d\\n\", result);",
        ),
    ];
    for source in mendable {
        let folder = folder_of(&[("a.cu", &source)]);
        let advice = emulate_and_save_report(folder.path())
            + &cuwhy_in(folder.path(), &["check", "a.cu"]).stderr;
        assert!(!advice.contains("HostToHost"), "{advice}");
        assert_holds(
            &cuwhy_in(folder.path(), &["fix", "r.json"]).stderr,
            "applied 1 safe fix",
        );
        assert_runs_clean(folder.path(), "a.cu", "7\n");
    }
    let both_are_used = program(
        filled,
        "&seven, device, 4, cudaMemcpyHostToDevice",
        "twice<<<1, 1>>>(device, seven);",
    );
    let findings = assert_left_alone("a.cu", &both_are_used, &[]);
    assert_eq!(
        (findings[0].kind.as_str(), findings[0].fix),
        ("copy-direction", None)
    );
}

#[test]
fn an_array_stays_if_another_build_or_a_pragma_could_tell() {
    let source = |other: &str, this: &str, statement: &str| {
        format!(
            "#ifdef OTHER\n{other}\n#else\n{this}\n#endif
int main(void) {{
    FIRST;
    element a[3000000];
    {statement}
    a[0] = 1;
done:
    return 0;
}}
"
        )
    };
    let grade = |other: &str, statement: &str| {
        let text = source(
            other,
            "#define FIRST\n#define RESET()\ntypedef float element;",
            statement,
        );
        check(folder_of(&[("a.c", &text)]).path(), &["a.c"])
            .1
            .findings[0]
            .fix
    };
    assert_eq!(
        grade("typedef double element;", "RESET();\n#pragma omp parallel"),
        Some(Grade::Safe)
    );
    for (other, statement) in [
        ("#define RESET() memset(a, 0, sizeof a)", "RESET();"),
        ("#define FIRST goto done", ""),
        ("typedef __m256 element;", ""),
        ("", "\n#pragma omp task"),
    ] {
        assert_eq!(
            grade(other, statement),
            Some(Grade::NeedsReview),
            "{other} {statement}"
        );
    }
}

#[test]
fn an_allocation_is_not_enlarged_while_a_call_on_it_stays_short() {
    let source = "#include <stdio.h>
#include <stdlib.h>
int main(int n, char **words) {
    int *values = malloc(n);
    fread(values, 1, n, stdin);
    for (int i = 0; i < n; i++) values[i] = i;
}
";
    assert_eq!(
        assert_left_alone("a.c", source, &[])[0].fix,
        Some(Grade::NeedsReview)
    );
}

#[test]
fn every_format_says_that_a_fix_needs_review() {
    let folder = folder_of(&[(
        "a.cu",
        &broken("host, n * sizeof(int), cudaMemcpyH", "host, n, cudaMemcpyH"),
    )]);
    let files = [
        "--html",
        "r.html",
        "--sarif",
        "r.sarif",
        "--markdown",
        "r.md",
    ];
    let (outcome, report) = check(folder.path(), &[&files[..], &["a.cu"]].concat());
    assert_eq!(report.findings[0].fix, Some(Grade::NeedsReview));
    assert_holds(&outcome.stderr, "needs review");
    for file in ["r.html", "r.sarif", "r.md"] {
        assert_holds(
            &fs::read_to_string(folder.path().join(file)).unwrap(),
            "needs review",
        );
    }
}

#[test]
fn the_safe_fixes_of_an_older_report_are_not_applied() {
    let source = broken("cudaFree(device)", "free(device)");
    let folder = folder_of(&[("a.cu", &source)]);
    let (_, mut report) = check(folder.path(), &["a.cu"]);
    report.findings[0].repairs.clear();
    fs::write(
        folder.path().join("r.json"),
        serde_json::to_string(&report).unwrap(),
    )
    .unwrap();
    assert_holds(
        &cuwhy_in(folder.path(), &["fix", "r.json"]).stderr,
        "from an older cuwhy",
    );
    assert_eq!(
        fs::read_to_string(folder.path().join("a.cu")).unwrap(),
        source
    );
}

#[test]
fn the_diff_undoes_a_fix_wherever_the_file_is_and_however_it_is_saved() {
    let source = b"#include <stdio.h>\n// caf\xe9\nint main() {\n\tchar a[9000000]; // \xe9t\xe9\n\treturn puts(a);\n}";
    for line_end in [&b"\n"[..], b"\r\n", b"\r"] {
        let old = source
            .split(|&byte| byte == b'\n')
            .collect::<Vec<_>>()
            .join(line_end);
        let folder = folder_of(&[("build/empty", "")]);
        let (path, build) = (
            folder.path().join("a \"b\".cpp"),
            folder.path().join("build"),
        );
        fs::write(&path, &old).unwrap();
        fs::hard_link(&path, folder.path().join("other name")).unwrap();
        let output = cuwhy()
            .current_dir(&build)
            .args(["check", "--fix", "../a \"b\".cpp"])
            .output()
            .unwrap();
        let said = text(&output.stderr);
        assert_holds(&said, "was a hard link; its other names keep the old text");
        assert_ne!(fs::read(&path).unwrap(), old);

        fs::write(build.join("diff"), output.stdout).unwrap();
        let undo = said
            .split('`')
            .find(|part| part.starts_with("patch "))
            .unwrap();
        let undone = run(command("sh")
            .current_dir(&build)
            .args(["-c", &format!("{undo} < diff")]));
        assert_eq!(
            (undone.status, fs::read(&path).unwrap()),
            (Some(0), old),
            "{}",
            undone.stdout
        );
    }
}

#[test]
fn a_fix_that_would_make_a_new_bug_is_left_for_review() {
    let source = broken(
        "cudaFree(device);",
        "int *same = device;\n    free(same);\n    cudaFree(device);",
    );
    let folder = folder_of(&[("a.cu", &source)]);
    let (outcome, report) = check(folder.path(), &["--fix", "a.cu"]);
    assert_eq!(
        (outcome.status, report.findings[0].fix),
        (Some(1), Some(Grade::NeedsReview))
    );
    assert_eq!(
        fs::read_to_string(folder.path().join("a.cu")).unwrap(),
        source
    );
}

#[test]
fn only_the_fix_changes_and_the_diff_undoes_it() {
    let saved = |source: String| {
        [
            b"\xef\xbb\xbf// caf\xe9\r\n",
            source.replace('\n', "\r\n").trim_end().as_bytes(),
        ]
        .concat()
    };
    let (folder, old) = (
        folder_of(&[]),
        saved(broken("cudaFree(device)", "free(device)")),
    );
    let path = folder.path().join("my file.cu");
    fs::write(&path, &old).unwrap();
    fs::set_permissions(&path, Permissions::from_mode(0o640)).unwrap();
    std::os::unix::fs::symlink("my file.cu", folder.path().join("link.cu")).unwrap();
    let diff = |option| {
        cuwhy()
            .current_dir(&folder)
            .args(["check", option, "link.cu"])
            .output()
            .unwrap()
            .stdout
    };

    let shown = diff("--diff");
    assert_eq!(fs::read(&path).unwrap(), old);
    assert_eq!(diff("--fix"), shown);
    assert_eq!(
        (
            fs::read(&path).unwrap(),
            path.metadata().unwrap().mode() & 0o777
        ),
        (saved(broken("", "")), 0o640)
    );
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 2);

    fs::write(folder.path().join("diff"), shown).unwrap();
    assert_eq!(
        run(command("patch")
            .current_dir(&folder)
            .args(["-R", "-p0", "-i", "diff"]))
        .status,
        Some(0)
    );
    assert_eq!(fs::read(&path).unwrap(), old);
}

#[test]
fn a_report_cannot_edit_what_is_not_the_users_source() {
    let source = broken("cudaFree(device)", "free(device)");
    let folder = folder_of(&[
        ("a.cu", &source),
        ("profile", &source),
        ("site-packages/a.cu", &source),
    ]);
    cuwhy_in(folder.path(), &["check", "--json", "r.json", "a.cu"]);
    let report = fs::read_to_string(folder.path().join("r.json")).unwrap();
    for file in ["profile", "site-packages/a.cu"] {
        fs::write(folder.path().join("r.json"), report.replace("a.cu", file)).unwrap();
        assert_holds(
            &cuwhy_in(folder.path(), &["fix", "r.json"]).stderr,
            "not one of your own",
        );
        assert_eq!(
            fs::read_to_string(folder.path().join(file)).unwrap(),
            source
        );
    }
}
