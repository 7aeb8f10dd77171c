//! `cuwhy check`, on sources and on binaries.
#![cfg(test)]

mod common;

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use common::*;
use cuwhy_rules::{Report, Severity};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

fn problems(report: &Report) -> Vec<(u32, String)> {
    let findings = report
        .findings
        .iter()
        .filter(|it| it.severity != Severity::Advice);
    findings
        .map(|it| {
            (
                it.cause.as_ref().map_or(0, |at| at.line),
                it.kind.to_string(),
            )
        })
        .collect::<BTreeSet<_>>()
        .into_iter()
        .collect()
}

fn marked(source: &str) -> Vec<(u32, String)> {
    (1..)
        .zip(source.lines())
        .filter_map(|(line, text)| Some((line, text.rsplit_once(" // @")?.1.into())))
        .collect()
}

fn automaton() -> String {
    fs::read_to_string(programs().join("automaton.cu")).unwrap()
}

#[test]
fn each_marked_mistake_is_found_in_one_pass_and_nothing_else() {
    for name in [
        "static.cu",
        "checked_transfers.cu",
        "automaton.cu",
        "hidden_code.cu",
        "missing_header.cu",
    ] {
        let (outcome, report) = check(&programs(), &[name]);
        assert_eq!(
            problems(&report),
            marked(&fs::read_to_string(programs().join(name)).unwrap()),
            "{}",
            outcome.stderr
        );
        assert_eq!(outcome.status, Some(1));
    }
}

#[test]
fn what_depends_on_a_missing_header_is_listed() {
    let (_, report) = check(&programs(), &["missing_header.cu"]);
    let expected = "`get`, `forward`, `by_call`, `by_global`, `by_macro`, `by_quiet_macro`, `by_result`, `helper`, \
        `add`, `generic` and `BIND_MODULE` in `missing_header.cu`, since `cublas_of_nowhere.h` and `tensors/types.h` \
        were not found; install that part of the toolkit, as with `pip install nvidia-cublas`, or name its folder with `-I`";
    assert_eq!(report.not_checked, [expected]);

    let folder = folder_of(&[("a.cu", "#include \"gone.h\"\nint main() { gone(); }")]);
    let (outcome, _) = check(folder.path(), &["a.cu"]);
    assert_eq!(outcome.status, Some(0));
    assert!(
        outcome.stderr.contains("but parts were left out"),
        "{}",
        outcome.stderr
    );
}

#[test]
fn a_pool_that_may_be_the_hosts_can_be_used_by_the_cpu() {
    let program = |location: &str| {
        format!(
            "void use(cudaMemPoolProps properties, cudaStream_t stream) {{
                cudaMemPool_t pool;
                int *x;
                {location}
                cudaMemPoolCreate(&pool, &properties);
                cudaMallocFromPoolAsync(&x, sizeof(int), pool, stream);
                cudaStreamSynchronize(stream);
                *x = 1;
            }}"
        )
    };
    let found = |location| {
        let (_, report) = check(folder_of(&[("a.cu", &program(location))]).path(), &["a.cu"]);
        problems(&report)
    };
    assert_eq!(
        found("properties.location.type = cudaMemLocationTypeDevice;"),
        [(8, "device-pointer-on-host".into())]
    );
    assert_eq!(
        found("properties.location.type = cudaMemLocationTypeHostNuma;"),
        []
    );
}

#[test]
fn correct_programs_get_only_advice() {
    let (outcome, report) = check(
        &programs(),
        &[
            "libraries.cu",
            "../../../../bench/workloads.cu",
            "../../../../bench/emulated.cu",
        ],
    );
    assert_eq!(
        (outcome.status, problems(&report), report.checked_files),
        (Some(0), vec![], Some(3)),
        "{}",
        outcome.stderr
    );
}

#[test]
fn unchecked_calls_are_one_piece_of_advice_unless_each_is_asked_for() {
    let folder = folder_of(&[(
        "a.cu",
        "int main() {\n cudaSetDevice(0);\n cudaDeviceSynchronize();\n return cudaSetDevice(0);\n}",
    )]);
    let counts = [&["a.cu"][..], &["--advice", "a.cu"]]
        .map(|it| check(folder.path(), it))
        .map(|(outcome, report)| (outcome.status, report.findings.len()));
    assert_eq!(counts, [(Some(0), 1), (Some(0), 2)]);
}

#[test]
fn how_a_file_is_saved_changes_nothing() {
    let (source, folder) = (automaton(), folder_of(&[]));
    let commented = |comment: &[u8]| {
        source
            .lines()
            .flat_map(|line| [line.as_bytes(), b" // ", comment, b" x\n"].concat())
            .collect()
    };
    let windows = format!(
        "\u{feff}{}",
        source.replace('\n', "\r\n").replace("    ", "\t")
    )
    .into_bytes();
    let formatted = source
        .replace("<<<", " << <")
        .replace(">>>", " >> > ")
        .into_bytes();
    for bytes in [
        windows,
        formatted,
        commented(b"caf\xe9"),
        commented("显存".as_bytes()),
        commented(b"\xcf\xd4\xb4\xe6"),
    ] {
        fs::write(folder.path().join("é b.cu"), bytes).unwrap();
        assert_eq!(
            problems(&check(folder.path(), &["é b.cu"]).1),
            marked(&source)
        );
    }
}

#[test]
fn what_does_not_parse_is_never_clean() {
    let nested = format!("int x = {}1{};", "(".repeat(5_000), ")".repeat(5_000));
    let negated = format!("int x = {}1;", "!".repeat(5_000_000));
    let cases = [
        ("global void k() {}", "write `__global__`"),
        (
            "#include \"gone.h\"\nvoid f() { gone_t g; int a = 1 int b; }",
            "expected ';'",
        ),
        ("int main() {", "expected '}'"),
        (&nested, "nesting"),
        (&negated, "20,000 operators"),
    ];
    for (source, words) in cases {
        let (outcome, report) = check(folder_of(&[("a.cu", source)]).path(), &["a.cu"]);
        assert_eq!(
            (outcome.status, report.findings[0].kind.as_str()),
            (Some(1), "syntax-error")
        );
        assert_holds(&outcome.stderr, words);
    }
}

#[test]
fn a_missing_tool_or_file_is_named() {
    let folder = folder_of(&[
        ("a.cu", ""),
        ("b.cu", "int b;"),
        ("notes.txt", ""),
        ("empty/x.txt", ""),
    ]);
    let refusal = |arguments: &[&str], environment: &[(&str, &str)]| {
        let outcome = run(cuwhy()
            .current_dir(&folder)
            .arg("check")
            .args(arguments)
            .envs(environment.iter().copied()));
        assert_eq!(outcome.status, Some(125), "{}", outcome.stderr);
        outcome.stderr
    };
    assert_holds(
        &refusal(&["a.cu"], &[("LIBCLANG_PATH", "empty")]),
        "needs libclang",
    );
    if Path::new("/usr/local/cuda").exists() {
        skip("a missing toolkit", "there is one in /usr/local/cuda");
    } else {
        assert_holds(
            &refusal(
                &["a.cu"],
                &[
                    ("CUDACXX", "none"),
                    ("CUDA_HOME", ""),
                    ("CUDA_PATH", ""),
                    ("CONDA_PREFIX", ""),
                ],
            ),
            "CUDA's headers",
        );
    }
    assert_holds(&refusal(&["gone.cu"], &[]), "cannot read");
    assert_holds(&refusal(&["notes.txt"], &[]), "neither");
    assert_holds(&refusal(&["empty"], &[]), "no C, C++ or CUDA source");
    assert_holds(
        &refusal(&["-p", "b.cu"], &[]),
        "not a list of compile commands",
    );
    assert_holds(&refusal(&["--json", "b.cu", "a.cu"], &[]), "left alone");
}

#[test]
fn files_are_followed_together_with_their_builds_flags() {
    let commands = r#"[{"directory": ".", "file": "../src/main.c", "arguments": ["cc", "-DCOUNT=8", "-I../headers", "-c"]},
        {"directory": ".", "file": "../src/gpu.cu", "command": "nvcc --options-file includes.rsp -arch=sm_90 -x cu -c gpu.cu"}]"#;
    let folder = folder_of(&[
        ("headers/gpu.h", "float *on_gpu(int count);"),
        (
            "src/main.c",
            "#include <gpu.h>\nint main(void) {\n return on_gpu(COUNT)[0];\n}",
        ),
        (
            "src/gpu.cu",
            "extern \"C\" {\n#include <gpu.h>\n}\nfloat *on_gpu(int n) { float *x; cudaMalloc(&x, n); return x; }",
        ),
        ("build/includes.rsp", "-I\"../headers\""),
        ("build/compile_commands.json", commands),
    ]);
    for arguments in [
        &["-p", "build"][..],
        &["-I", "headers", "-DCOUNT=8", "src"],
        &["-p", "build", "src/main.c", "src/gpu.cu"],
    ] {
        let (outcome, report) = check(folder.path(), arguments);
        assert_eq!(
            problems(&report),
            [(3, "device-pointer-on-host".into())],
            "{}",
            outcome.stderr
        );
        assert_eq!(
            report.findings[0].cause.as_ref().unwrap().file,
            "src/main.c"
        );
    }
}

#[test]
fn a_binary_shows_its_deep_calls_and_its_gpus_with_no_libclang() {
    let source = "__global__ void k(int *x) { *x = 1; }\n\
        #define KEEP(x) asm volatile(\"\" : : \"r\"(x) : \"memory\")\n\
        __attribute__((noinline)) void inner() { char second[SIZE]; KEEP(second); }\n\
        int main() { static char kept[1 << 25]; char first[SIZE + 4096]; KEEP(kept); inner(); KEEP(first); }";
    let folder = folder_of(&[("a.cu", source)]);
    let checked = |flags: &str| {
        nvcc(folder.path(), &format!("{flags} -o app"), "a.cu".as_ref());
        run(cuwhy()
            .current_dir(&folder)
            .args(["check", "app"])
            .env("LIBCLANG_PATH", "none"))
    };
    for flags in [
        "-g -arch=sm_80 -rdc=true",
        "-g -O2 -arch=sm_80 -Xcompiler -fstack-clash-protection",
    ] {
        let deep = checked(&format!("-DSIZE=5000000 {flags}"));
        assert_eq!(deep.status, Some(1));
        [
            "`main` keeps `first` (4.8 MiB)",
            "`inner` keeps `second` (4.8 MiB)",
            "need 9.5 MiB of stack",
            "a.cu:4",
            "compute capability 8.0",
        ]
        .iter()
        .for_each(|it| assert_holds(&deep.stderr, it));
        assert!(
            !deep.stderr.contains("`kept`") && !deep.stderr.contains("no PTX"),
            "{}",
            deep.stderr
        );
    }
    let bare = checked("-DSIZE=1000000 -gencode arch=compute_90,code=sm_90");
    assert_eq!(bare.status, Some(0));
    [
        "no PTX for 1 kernel",
        "`k`",
        "compute capability 9.0 to 9.x",
    ]
    .iter()
    .for_each(|it| assert_holds(&bare.stderr, it));
}

fn expressions() -> impl Strategy<Value = String> {
    let leaves = prop::sample::select(vec![
        "0",
        "1",
        "-1",
        "7",
        "n",
        "i",
        "sizeof(long)",
        "2147483647",
        "-9223372036854775807L",
        "~0UL",
        "s.k",
    ]);
    leaves
        .prop_map(String::from)
        .prop_recursive(3, 8, 2, |inner| {
            prop_oneof![
                (
                    inner.clone(),
                    "\\+|-|\\*|/|%|<<|>>|&|<|==|&&",
                    inner.clone()
                )
                    .prop_map(|(a, sign, b)| format!("({a} {sign} {b})")),
                inner.prop_map(|index| format!("p[{index}]")),
            ]
        })
}

fn statements() -> impl Strategy<Value = String> {
    let forms = vec![
        "p[A] = B;",
        "n = A;",
        "i += A;",
        "p += A;",
        "p = (long *)malloc(A);",
        "p = new long[n + A];",
        "cudaMalloc(&p, A);",
        "free(p);",
        "memcpy(p + A, &s, B);",
        "cudaMemcpy(&s, p, A, (cudaMemcpyKind)(B));",
        "memset(p, A, B);",
        "k<<<A, B>>>(p, n);",
        "s = {p, A};",
        "p = s.q;",
        "{ long v[n]; p = v; }",
        "if (A) return;",
        "s = ((S *)p)[A];",
    ];
    let simple = (prop::sample::select(forms), expressions(), expressions())
        .prop_map(|(form, a, b)| form.replace('A', &a).replace('B', &b));
    simple.prop_recursive(3, 12, 3, |inner| {
        let forms = vec![
            "if (A) { X } else { Y }",
            "for (i = 0; i < A; i++) { X Y }",
            "while (A) { X if (n) break; Y }",
            "for (; i >= A; i -= n) { X } Y",
        ];
        (
            prop::sample::select(forms),
            expressions(),
            inner.clone(),
            inner,
        )
            .prop_map(|(form, a, x, y)| form.replace('A', &a).replace('X', &x).replace('Y', &y))
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(8), failure_persistence: None, cases: 4, max_shrink_iters: 0, ..Default::default() })]

    #[test]
    fn any_program_gets_an_answer(bodies in prop::collection::vec(prop::collection::vec(statements(), 1..8), 150)) {
        let start = "struct S { long *q, k; };\n__global__ void k(long *p, long n) { p[threadIdx.x * n - blockIdx.x] += n; }\n";
        let functions = bodies.iter().enumerate().map(|(index, it)| format!("void f{index}(long n) {{ long i = 0, *p = new long[n]; S s;\n{}\n}}\n", it.join("\n")));
        let (outcome, report) = check(folder_of(&[("a.cu", &(start.to_owned() + &functions.collect::<String>()))]).path(), &["a.cu"]);
        prop_assert_eq!(outcome.status, Some(1));
        prop_assert!(report.findings.iter().all(|it| it.kind != cuwhy_rules::Kind::SyntaxError), "{}", outcome.stderr);
    }
}
