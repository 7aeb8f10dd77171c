//! Each sort of fix is applied to programs in many spellings, which are then built and run.
#![cfg(test)]

mod common;

use std::fs;
use std::path::Path;

use common::*;
use cuwhy_rules::Grade;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

struct Speller(u64);

impl Speller {
    fn pick<'t>(&mut self, choices: &[&'t str]) -> &'t str {
        self.0 = self.0.wrapping_mul(0x5851_f42d_4c95_7f2d).wrapping_add(1);
        choices[(self.0 >> 33) as usize % choices.len()]
    }

    /// Each `~` becomes nothing, or some kind of space.
    fn spaced(&mut self, text: &str) -> String {
        let mut parts = text.split('~');
        let mut spelled = parts.next().unwrap().to_owned();
        for part in parts {
            spelled += self.pick(&["", "", "", " ", "\t ", "\n        ", " /* a, b; */ "]);
            spelled += part;
        }
        spelled
    }
}

const ARRAY_MACROS: &str = "#include <stdio.h>
#include <string.h>
#define COUNT(x) (sizeof(x) / sizeof((x)[0]))
#define SHOW(x) printf(\"%s = %zu\\n\", #x, (size_t)(x))
#define BYTES_OF_A sizeof(a)
#define ROWS 1100
#define NUMBER int
#ifdef OTHER
typedef long number;
#define SIZE(x) sizeof(x)
#else
typedef int number;
#define SIZE(x) sizeof(*(x))
#endif
static long first(const void *bytes) { return *(const char *)bytes; }
";

/// A function with an array of over 4 MiB, which prints what depends on the array's type and lifetime.
fn array_function(speller: &mut Speller, number: usize, is_c: bool) -> String {
    let element = speller.pick(&["int", "number", "NUMBER", "unsigned~ int", "volatile int"]);
    let lengths = speller.pick(&[
        "[~1100000~]",
        "[ROWS * 1000]",
        "[ROWS]~[1000]",
        "[n]",
        "[n / 1000][n / 1100]",
    ]);
    let value = if lengths.contains('n') {
        ""
    } else {
        speller.pick(&["", "", "~=~{~0~}"])
    };
    let (before, after) = (
        speller.pick(&["", "", "b = 1,~"]),
        speller.pick(&["", "", ",~*c = 0, d[2]"]),
    );
    let mut uses = vec![
        "printf(\"%zu\\n\", sizeof~(~a~));",
        "printf(\"%zu %zu\\n\", sizeof a~/~sizeof~*a, sizeof a[0]);",
        "printf(\"%zu %zu\\n\", COUNT(~a~), SIZE(a));",
        "printf(\"%td\\n\", (char *)(&~a + 1) - (char *)a);",
        "SHOW(sizeof a);",
        "printf(\"%zu\\n\", BYTES_OF_A);",
        "{ char a[3] = \"xy\"; printf(\"%zu %s\\n\", sizeof~(a), a); }",
        "{ struct { short a[5]; } s; printf(\"%zu\\n\", sizeof(s.a)); }",
        "n = 5; printf(\"%zu\\n\", sizeof(a));",
        "for (int i = 0; i < 3; i++) { if (i == 1) continue; if (i == 2) break; }",
        "if (n == 0) return 0;",
        "if (first((void *)a) == 7) goto done;",
        "\n#ifdef OTHER\n    printf(\"%zu\\n\", sizeof a);\n#endif\n",
        "{ __typeof__(a) *whole = &a; printf(\"%zu\\n\", sizeof *whole); }",
    ];
    // clang takes neither of these for an array of run-time length.
    if !is_c && !lengths.contains('n') {
        uses.push("{ auto &same = a; printf(\"%zu\\n\", sizeof same); }");
        uses.push(
            "{ long all = 0; for (auto &it : a) all += sizeof it; printf(\"%ld\\n\", all); }",
        );
    }
    let uses = [(); 3].map(|()| speller.pick(&uses)).join("\n    ");
    speller.spaced(&format!(
        "long case{number}(int n) {{
    {element} ~{before}a~{lengths}{value}{after}~;
    const char *alias = (const char *)a;
    memset((void *)a, {number}, 1000);
    {uses}
done:
    return alias[999];
}}
"
    ))
}

/// What the program prints in each of its builds, with all the stack that it wants.
fn outputs(folder: &Path, file: &str) -> [String; 2] {
    let compiler = if file.ends_with(".c") { "gcc" } else { "g++" };
    ["", "-DOTHER -O2"].map(|flags| {
        let script = format!("{compiler} -w {flags} {file} -o app && ulimit -Ss 262144 && ./app");
        let outcome = run(command("sh").current_dir(folder).args(["-c", &script]));
        assert_eq!(
            outcome.status,
            Some(0),
            "{}\n{}",
            outcome.stderr,
            fs::read_to_string(folder.join(file)).unwrap()
        );
        outcome.stdout
    })
}

/// Returns how many fixes were safe.
fn fix(folder: &Path, file: &str) -> usize {
    let (outcome, report) = check(folder, &["--diff", file]);
    assert!(
        report
            .findings
            .iter()
            .all(|finding| finding.kind != cuwhy_rules::Kind::SyntaxError),
        "{}",
        outcome.stderr
    );
    fs::write(
        folder.join("report.json"),
        serde_json::to_string(&report).unwrap(),
    )
    .unwrap();
    assert_eq!(
        run(cuwhy().current_dir(folder).args(["fix", "report.json"])).status,
        Some(0)
    );
    report
        .findings
        .iter()
        .filter(|finding| finding.fix == Some(Grade::Safe))
        .count()
}

const CALL_MACROS: &str = "#include <cuda_runtime.h>
#include <stdio.h>
#include <stdlib.h>
#define CHECK(call) do { if ((call) != cudaSuccess) puts(\"failed\"); } while (0)
#define PLAIN(call) call
#define COUNT 60 + 4
#ifdef OTHER
typedef double number;
#else
typedef float number;
#endif
";

/// A function that copies numbers to the GPU and back. `<right¦wrong>` marks each place for a slip.
fn call_function(speller: &mut Speller, number: usize) -> String {
    let count = speller.pick(&["n", "n", "(COUNT)", "64"]);
    let mut call = |text: &str| match speller.pick(&["", "", "CHECK", "PLAIN"]) {
        "" => text.to_owned(),
        name => format!("{name}(~{text}~)"),
    };
    let allocate = call(&format!(
        "cudaMalloc~(~(void **)~<&¦>device~,~{count}< * sizeof(number)¦>~)"
    ));
    let upload = call(&format!(
        "cudaMemcpy(~<device~,~host¦host~,~device>,~{count} * sizeof(number), cudaMemcpyHostToDevice)"
    ));
    let download = call(&format!(
        "cudaMemcpy(~<¦&~>back, device,~{count} * sizeof(number),~<cudaMemcpyDeviceToHost¦cudaMemcpyHostToDevice>~)"
    ));
    let shadow = speller.pick(&[
        "",
        "{ int host = 1, device = 2; printf(\"%d\\n\", host + device); }",
    ]);
    format!(
        "void case{number}(int n) {{
    number *host = (number *)~malloc~(~{count}< * sizeof(number)¦>~), *back = (number *)calloc(64, sizeof(number));
    number *device;
    {allocate};
    for (int i = 0; i < {count}; i++) host[i] = i + {number};
    {shadow}
    {upload};
    {download};
    printf(\"%g\\n\", back[63]);
    <cudaFree¦free>~(~device~);
    <free¦cudaFree>~(~host~);
    free(back);
}}
"
    )
}

const SLIPS: usize = 8;

/// With the slip of that number in it, and no other.
fn with_slip(template: &str, slip: Option<usize>) -> String {
    let (mut text, mut rest, mut number) = (String::new(), template, 0);
    while let Some((before, after)) = rest.split_once('¦') {
        let ((kept, right), (wrong, later)) = (
            before.rsplit_once('<').unwrap(),
            after.split_once('>').unwrap(),
        );
        text += kept;
        text += if slip == Some(number) { wrong } else { right };
        (rest, number) = (later, number + 1);
    }
    assert_eq!(number, SLIPS);
    text + rest
}

fn emulated_outputs(folder: &Path, file: &str) -> [(String, String); 2] {
    ["", "-DOTHER"].map(|flags| {
        nvcc(folder, &format!("-g {flags} -o app"), file.as_ref());
        let outcome = run(cuwhy()
            .current_dir(folder)
            .env_remove("CUDA_VISIBLE_DEVICES")
            .args(["-q", "--emulate", "./app"]));
        (outcome.stdout, outcome.stderr)
    })
}

fn main_of(cases: usize, call: &str) -> String {
    let calls: String = (0..cases)
        .map(|number| format!("    {};\n", call.replace('#', &number.to_string())))
        .collect();
    format!("int main(int count, char **words) {{\n{calls}    return 0;\n}}\n")
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 3, rng_seed: RngSeed::Fixed(10), max_shrink_iters: 0, failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_moved_array_changes_no_output_in_any_build(seed in any::<u64>()) {
        const CASES: usize = 24;
        for file in ["a.c", "a.cpp"] {
            let mut speller = Speller(seed);
            let functions: String = (0..CASES).map(|number| array_function(&mut speller, number, file == "a.c")).collect();
            let source = [ARRAY_MACROS, &functions, &main_of(CASES, "printf(\"%ld\\n\", case#(1100000 * count))")].concat();
            let folder = folder_of(&[(file, &source)]);
            let before = outputs(folder.path(), file);
            let fixed = fix(folder.path(), file);
            let text = fs::read_to_string(folder.path().join(file)).unwrap();
            assert_eq!(outputs(folder.path(), file), before, "{text}");
            assert!(fixed >= CASES / 4 && text.matches("a_type[").count() == fixed, "{fixed}\n{text}");
        }
    }

    #[test]
    fn a_mended_call_does_what_the_correct_one_does_in_any_build(seed in any::<u64>()) {
        for file in ["a.c", "a.cpp"] {
            let mut speller = Speller(seed);
            let templates: Vec<_> = (0..2 * SLIPS).map(|number| {
                let template = call_function(&mut speller, number);
                speller.spaced(&template)
            }).collect();
            let source = |has_slips: bool| {
                let functions = templates.iter().enumerate().map(|(number, it)| with_slip(it, has_slips.then_some(number % SLIPS)));
                [CALL_MACROS, &functions.collect::<String>(), &main_of(templates.len(), "case#(64)")].concat()
            };
            let folder = folder_of(&[(file, &source(false))]);
            let correct = emulated_outputs(folder.path(), file);
            assert_eq!((correct[0].1.as_str(), fix(folder.path(), file)), ("", 0));
            fs::write(folder.path().join(file), source(true)).unwrap();
            let fixed = fix(folder.path(), file);
            let text = fs::read_to_string(folder.path().join(file)).unwrap();
            assert_eq!(fixed, templates.len(), "{text}");
            assert_eq!(emulated_outputs(folder.path(), file), correct, "{text}");
        }
    }
}
