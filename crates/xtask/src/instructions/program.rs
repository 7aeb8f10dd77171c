//! Writes the CUDA program.

use std::collections::BTreeSet;

use super::forms::type_names;
use super::operands::{CASES, OPERANDS_PER_CASE, OperandClass};

const FORMS_PER_KERNEL: usize = 32;
const THREADS: usize = 64;
/// The letters of the registers that `RUN` fills, in the order of its inputs from `%1` on.
const INPUTS: [&str; 7] = ["a", "b", "c", "e", "n", "m", "x"];

/// It writes every result to stdout, as eight bytes.
pub fn program(forms: &[String]) -> String {
    let operands = OperandClass::ALL.map(OperandClass::operands).concat();
    let table: Vec<_> = operands.iter().map(|value| format!("{value}u")).collect();
    let table = table.join(",");
    let small = OperandClass::Small as usize;
    let moderate = OperandClass::Moderate as usize;

    let blocks = CASES / THREADS;
    let mut kernels = String::new();
    let mut launches = String::new();
    for (number, group) in forms.chunks(FORMS_PER_KERNEL).enumerate() {
        kernels += &kernel(number, group);
        launches += &format!("    group{number}<<<{blocks}, {THREADS}>>>(out);\n");
    }

    let count = forms.len() * CASES;
    format!(
        r#"#include <cstdio>
typedef unsigned long long word;
__device__ word table[] = {{{table}}};
#define IN(class, position) "l"(table[(class * {CASES} + i) * {OPERANDS_PER_CASE} + position])
#define RUN(number, class, code) {{ \
    word *cell = out + number * {CASES} + i, result; \
    asm volatile(code : "=l"(result) : IN(class, 0), IN(class, 1), IN(class, 2), IN(class, 3), \
                 IN({small}, 0), IN({small}, 1), IN({moderate}, 0), "l"(cell) : "memory"); \
    *cell = result; }}
{kernels}int main() {{
    word *out;
    if (cudaMallocManaged(&out, 8 * {count})) return 1;
{launches}    return cudaDeviceSynchronize() || cudaGetLastError() || fwrite(out, 8, {count}, stdout) != {count};
}}
"#
    )
}

fn kernel(number: usize, forms: &[String]) -> String {
    let mut text = format!("__global__ void group{number}(word *out) {{\n");
    text += &format!("    int i = blockIdx.x * {THREADS} + threadIdx.x;\n");
    for (position, form) in forms.iter().enumerate() {
        text += &statement(form, number * FORMS_PER_KERNEL + position);
    }
    text + "}\n"
}

/// Declares the form's registers, fills its inputs, runs it, and folds its results into one word.
fn statement(form: &str, number: usize) -> String {
    let mut before = String::from(".reg .b64 cell, w; mov.b64 cell, %8; mov.b64 %0, 0;");
    let mut after = String::new();
    let is_separator = |character: char| !character.is_alphanumeric() && character != '.';
    let words: BTreeSet<_> = form.split(is_separator).collect();
    for name in words {
        let Some((letter, width @ ("p" | "16" | "32" | "64"))) = name.split_at_checked(1) else {
            continue;
        };
        before += &match width {
            "p" => format!(" .reg .pred {name};"),
            _ => format!(" .reg .b{width} {name};"),
        };
        if let Some(position) = INPUTS.iter().position(|input| *input == letter) {
            let input = position + 1;
            before += &match width {
                "p" => format!(" and.b64 w, %{input}, 1; setp.ne.u64 {name}, w, 0;"),
                _ => format!(" cvt.u{width}.u64 {name}, %{input};"),
            };
        }
        let widened = match (letter, width) {
            ("d", "p") => format!("selp.b64 w, 1, 0, {name}"),
            ("q", "p") => format!("selp.b64 w, {}, 0, {name}", 1u64 << 40),
            ("d", _) => format!("cvt.u64.u{width} w, {name}"),
            _ => continue,
        };
        after += &format!(" {widened}; xor.b64 %0, %0, w;");
    }
    let last_type = type_names(form).pop().unwrap_or_default();
    let class = OperandClass::of_type(last_type) as usize;
    let form = form.replace('%', "%%");
    format!("    RUN({number}, {class}, \"{{ {before} {form};{after} }}\")\n")
}
