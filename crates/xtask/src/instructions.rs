//! Makes a CUDA program that runs each form in `instructions.txt` on many operands, and sums up what it writes.

use std::fmt::Write;

const EDGES: usize = 24;
/// Every pair of edge values, then random ones.
pub const CASES: usize = 768;
/// How many results of an approximate instruction are kept.
const SAMPLES: usize = 48;
const CLASSES: [&str; 7] = ["int", "f16", "bf16", "f32", "f64", "small", "moderate"];

fn expand(pattern: &str) -> Vec<String> {
    let Some((before, (choices, after))) = pattern
        .split_once('{')
        .and_then(|(a, b)| Some((a, b.split_once('}')?)))
    else {
        return vec![pattern.replace('<', "{").replace('>', "}")];
    };
    choices
        .split(',')
        .flat_map(|choice| expand(&format!("{before}{choice}{after}")))
        .collect()
}

/// The type names in the form's main instruction.
fn types(form: &str) -> Vec<&str> {
    let main = form
        .split("; ")
        .find(|part| !part.starts_with("st."))
        .and_then(|part| part.split(' ').next());
    let is_type = |word: &&str| {
        *word == "pred"
            || word
                .trim_start_matches(['b', 's', 'u', 'f', 't'])
                .starts_with(['1', '3', '6', '8'])
    };
    main.unwrap_or_default()
        .split('.')
        .filter(is_type)
        .collect()
}

fn width(name: Option<&&str>) -> &'static str {
    match name {
        Some(&"pred") => "p",
        Some(name) if name.ends_with("64") => "64",
        Some(name) if name.ends_with("16") || name.ends_with('8') => "16",
        _ => "32",
    }
}

pub fn forms(list: &str) -> Vec<String> {
    let with_widths = |form: String| {
        form.replace('#', width(types(&form).last()))
            .replace('@', width(types(&form).first()))
    };
    list.lines()
        .filter(|line| !line.starts_with('#'))
        .flat_map(expand)
        .map(with_widths)
        .collect()
}

fn float_edges(exponent: u32, fraction: u32) -> Vec<u64> {
    let (one, infinity, sign) = (
        ((1u64 << (exponent - 1)) - 1) << fraction,
        ((1u64 << exponent) - 1) << fraction,
        1 << (exponent + fraction),
    );
    let (unit, half) = (1u64 << fraction, 1u64 << (fraction - 1));
    let large = |power: u64| (one + power * unit).min(infinity - unit);
    let positive = [
        0,
        1,
        unit - 1,
        unit,
        one - unit,
        one - 1,
        one,
        one + 1,
        one + half,
        one + unit + half / 2,
        large(31),
        infinity - 1,
        infinity,
        infinity + half + 5,
    ];
    positive
        .into_iter()
        .chain(
            [
                0,
                1,
                unit,
                one - unit,
                one,
                one + half,
                one + unit + half / 2,
                large(63),
                infinity - 1,
                infinity,
            ]
            .map(|it| it | sign),
        )
        .collect()
}

/// Four operands for each case.
fn operands(class: &str) -> Vec<u64> {
    let mut state = 0x2545_f491_4f6c_dd1du64;
    let mut random = move || {
        state = (state ^ state >> 29)
            .wrapping_mul(0xbf58_476d_1ce4_e5b9)
            .wrapping_add(1);
        state ^ state >> 32
    };
    let format = [
        ("f16", 5, 10),
        ("bf16", 8, 7),
        ("f32", 8, 23),
        ("f64", 11, 52),
    ]
    .into_iter()
    .find(|it| it.0 == class);
    let integers = || {
        [7, 8, 15, 16, 31, 32, 63]
            .into_iter()
            .flat_map(|bit| [1u64 << bit, (1 << bit) - 1])
            .chain([0, 1, 2, 3, 100])
            .chain([1, 2, 7, 128, 1 << 31].map(u64::wrapping_neg))
    };
    let edges: Vec<_> = format.map_or_else(
        || integers().collect(),
        |(_, exponent, fraction)| float_edges(exponent, fraction),
    );
    let mut one = |case: usize, position: usize| {
        let bits = random();
        let edge = edges[[case % EDGES, case / EDGES % EDGES]
            .get(position)
            .copied()
            .unwrap_or(bits as usize % EDGES)];
        match (class, format) {
            ("small", _) => [bits % 34, bits % 70, bits % 34, bits % 256][case % 4],
            ("moderate", _) => ((bits % 8000) as f32 / 1000.0 - 4.0).to_bits().into(),
            (_, Some((_, exponent, fraction))) => {
                // Half of the random numbers are near 1, where sums cancel and round.
                let near_one = bits & !(((1 << exponent) - 1) << fraction)
                    | ((1 << (exponent - 1)) - 4 + (bits >> 61)) << fraction;
                let value = if case < EDGES * EDGES {
                    edge
                } else if case.is_multiple_of(2) {
                    near_one
                } else {
                    bits
                };
                if fraction < 16 {
                    value & 0xffff | random() << 16
                } else {
                    value
                }
            }
            _ => {
                if case < EDGES * EDGES {
                    edge
                } else {
                    bits
                }
            }
        }
    };
    (0..CASES * 4)
        .map(|index| one(index / 4, index % 4))
        .collect()
}

fn statement(form: &str, number: usize) -> String {
    let class = types(form)
        .last()
        .and_then(|name| {
            CLASSES
                .iter()
                .position(|it| *it == name.trim_end_matches("x2"))
        })
        .unwrap_or(0);
    let (mut before, mut after) = (
        String::from(".reg .b64 cell, w; mov.b64 cell, %8; mov.b64 %0, 0;"),
        String::new(),
    );
    let mut names: Vec<_> = form
        .split(|it: char| !it.is_alphanumeric() && it != '.')
        .collect();
    names.sort_unstable();
    names.dedup();
    for name in names {
        let Some((letter, width @ ("p" | "16" | "32" | "64"))) = name.split_at_checked(1) else {
            continue;
        };
        before += &format!(
            " .reg .{} {name};",
            if width == "p" {
                "pred".into()
            } else {
                format!("b{width}")
            }
        );
        match (" abcenmx".find(letter), letter, width) {
            (Some(input), _, "p") => {
                before += &format!(" and.b64 w, %{input}, 1; setp.ne.u64 {name}, w, 0;")
            }
            (Some(input), ..) => before += &format!(" cvt.u{width}.u64 {name}, %{input};"),
            (_, "d" | "q", "p") => {
                after += &format!(
                    " selp.b64 w, {}, 0, {name}; xor.b64 %0, %0, w;",
                    if letter == "d" { 1 } else { 1u64 << 40 }
                )
            }
            (_, "d", _) => after += &format!(" cvt.u64.u{width} w, {name}; xor.b64 %0, %0, w;"),
            _ => {}
        }
    }
    format!(
        "    RUN({number}, {class}, \"{{ {before} {};{after} }}\")\n",
        form.replace('%', "%%")
    )
}

/// It writes every result to stdout, as eight bytes.
pub fn program(forms: &[String]) -> String {
    let table = CLASSES
        .map(operands)
        .concat()
        .iter()
        .map(|value| format!("{value}u"))
        .collect::<Vec<_>>()
        .join(",");
    let mut text = format!(
        "#include <cstdio>\ntypedef unsigned long long word;\n__device__ word table[] = {{{table}}};\n\
         #define IN(class, position) \"l\"(table[(class * {CASES} + i) * 4 + position])\n\
         #define RUN(number, class, code) {{ word *cell = out + number * {CASES} + i, result; asm volatile(code : \"=l\"(result) : \
         IN(class, 0), IN(class, 1), IN(class, 2), IN(class, 3), IN(5, 0), IN(5, 1), IN(6, 0), \"l\"(cell) : \"memory\"); *cell = result; }}\n"
    );
    let mut launches = String::new();
    for (kernel, group) in forms.chunks(32).enumerate() {
        let body: String = group
            .iter()
            .zip(kernel * 32..)
            .map(|(form, number)| statement(form, number))
            .collect();
        _ = writeln!(
            text,
            "__global__ void group{kernel}(word *out) {{\n    int i = blockIdx.x * 64 + threadIdx.x;\n{body}}}"
        );
        _ = writeln!(launches, "    group{kernel}<<<{}, 64>>>(out);", CASES / 64);
    }
    let count = forms.len() * CASES;
    text + &format!(
        "int main() {{\n    word *out;\n    if (cudaMallocManaged(&out, 8 * {count})) return 1;\n{launches}    \
         return cudaDeviceSynchronize() || cudaGetLastError() || fwrite(out, 8, {count}, stdout) != {count};\n}}\n"
    )
}

/// A line for each form: `= HASH` of all its results, or for an approximate one `~` and some of their values.
pub fn summary(forms: &[String], output: &[u8]) -> String {
    let line = |(form, bytes): (&String, &[u8])| {
        let results = bytes
            .as_chunks()
            .0
            .iter()
            .map(|word| u64::from_le_bytes(*word));
        if !form.contains("approx") && !form.contains("full") {
            let hash = results.fold(0u64, |hash, result| {
                (hash.rotate_left(23) ^ result).wrapping_mul(0x9e37_79b9_7f4a_7c15)
            });
            return format!("{form} = {hash:016x}\n");
        }
        let value = |bits: u64| match types(form).last().copied() {
            Some("f64") => f64::from_bits(bits),
            Some("bf16") => f32::from_bits((bits as u32) << 16).into(),
            Some("f16") if bits & 0x7c00 == 0x7c00 => {
                if bits & 0x3ff == 0 {
                    f64::INFINITY
                } else {
                    f64::NAN
                }
            }
            Some("f16") => {
                f64::from(f32::from_bits(
                    (bits as u32 & 0x8000) << 16 | (bits as u32 & 0x7fff) << 13,
                )) * 2f64.powi(112)
            }
            _ => f32::from_bits(bits as u32).into(),
        };
        let samples = results
            .enumerate()
            .filter(|(case, _)| case % (EDGES + 1) == 0 || *case >= CASES - SAMPLES / 2);
        format!(
            "{form} ~ {}\n",
            samples
                .map(|(_, bits)| format!("{:.7e}", value(bits)))
                .collect::<Vec<_>>()
                .join(" ")
        )
    };
    forms
        .iter()
        .zip(output.chunks(8 * CASES))
        .map(line)
        .collect()
}
