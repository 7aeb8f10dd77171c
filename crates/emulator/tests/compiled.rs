//! Seeded random kernels give the same memory and the same faults, compiled or interpreted.
#![cfg(test)]

mod common;

use std::fmt::Write;

use common::{Program, fatbin};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

const BUFFER_BYTES: u64 = 1 << 16;
/// Each thread stores all its registers at the end, in so many bytes.
const RESULT_BYTES: u64 = 256;
const BLOCKS: u64 = 2;
/// Of each type.
const REGISTERS: usize = 6;
const BLOCK_SHAPES: &[[u64; 2]] = &[[64, 1], [32, 2], [16, 4], [8, 8], [40, 2], [33, 1]];

/// In these, `R`, `D`, `F`, `G` and `P` stand for any register of 32 bits, 64 bits, float, double or
/// predicate, and `N` for a number.
const COMPUTATIONS: &str = "mov.u32 R,R; mov.u32 R,N; mov.u32 R,%tid.x; mov.u32 R,%tid.y; mov.u32 R,%laneid;
    mov.u32 R,%ctaid.x; add.s32 R,R,R; add.s32 R,R,N; sub.s32 R,R,R; neg.s32 R,R; mul.lo.s32 R,R,N; mul.lo.s32 R,R,R;
    mad.lo.s32 R,R,N,R; mad.lo.s32 R,R,R,R; shl.b32 R,R,N; shl.b32 R,R,R; shr.s32 R,R,N; shr.u32 R,R,N; and.b32 R,R,N;
    and.b32 R,R,R; or.b32 R,R,R; xor.b32 R,R,N; not.b32 R,R; min.s32 R,R,R; min.u32 R,R,N; max.s32 R,R,N; max.u32 R,R,R;
    mul.hi.u32 R,R,R; rem.u32 R,R,7; selp.b32 R,R,R,P; cvt.u32.u64 R,D; cvt.s64.s32 D,R; cvt.u64.u32 D,R;
    mul.wide.s32 D,R,N; mul.wide.u32 D,R,N; mul.wide.s32 D,R,R; mad.wide.s32 D,R,N,D; mad.wide.u32 D,R,N,D;
    add.s64 D,D,D; sub.s64 D,D,D; neg.s64 D,D; mul.lo.s64 D,D,D; mul.lo.s64 D,D,N; mad.lo.s64 D,D,N,D; shl.b64 D,D,N;
    shr.u64 D,D,R; shr.s64 D,D,N; and.b64 D,D,D; not.b64 D,D; selp.b64 D,D,D,P; mov.b64 D,{R,R}; min.s64 D,D,D;
    setp.eq.s32 P,R,R; setp.ne.s32 P,R,N; setp.lt.s32 P,R,N; setp.ge.s32 P,R,R; setp.lt.u32 P,R,R; setp.le.u32 P,R,N;
    setp.eq.s64 P,D,D; setp.ne.s64 P,D,N; setp.lt.s64 P,D,D; setp.le.s64 P,D,N; setp.lt.u64 P,D,D; and.pred P,P,P;
    cvt.rn.f32.s32 F,R; mov.b32 F,R; add.f32 F,F,F; sub.f32 F,F,F; mul.f32 F,F,F; div.rn.f32 F,F,F; fma.rn.f32 F,F,F,F;
    neg.f32 F,F; abs.f32 F,F; rcp.rn.f32 F,F; sqrt.rn.f32 F,F; rsqrt.approx.f32 F,F; cvt.rzi.s32.f32 R,F;
    setp.lt.f32 P,F,F; setp.ne.f32 P,F,F; setp.eq.f32 P,F,F; setp.ge.f32 P,F,F; cvt.rn.f64.s32 G,R; add.f64 G,G,G;
    sub.f64 G,G,G; mul.f64 G,G,G; div.rn.f64 G,G,G; fma.rn.f64 G,G,G,G; sqrt.rn.f64 G,G; setp.lt.f64 P,G,G;
    add.ftz.f32 F,F,F; mul.ftz.f32 F,F,F; fma.rn.ftz.f32 F,F,F,F; div.rn.ftz.f32 F,F,F; rsqrt.approx.ftz.f32 F,F;
    neg.ftz.f32 F,F; setp.lt.ftz.f32 P,F,F; setp.geu.f32 P,F,F; setp.gtu.f32 P,F,F; setp.neu.f32 P,F,F; setp.leu.f64 P,G,G;
    setp.ltu.f64 P,G,G; setp.neu.f64 P,G,G; abs.s32 R,R; cvt.u32.u8 R,R; vote.sync.ballot.b32 R,P,-1;
    setp.ne.f64 P,G,G; setp.eq.f64 P,G,G; setp.le.f64 P,G,G; shfl.sync.bfly.b32 R,R,1,31,-1; activemask.b32 R";
/// With the size of each. `@` stands for the space and `A` for the address.
const ACCESSES: &[(&str, i32)] = &[
    ("ld.@.u32 R,[A]", 4),
    ("ld.@.f32 F,[A+4]", 4),
    ("ld.@.u64 D,[A]", 8),
    ("ld.@.v2.u32 {R,R},[A]", 8),
    ("ld.@.v4.f32 {F,F,F,F},[A]", 16),
    ("ld.@.v2.u64 {D,D},[A+-16]", 16),
    ("ld.@.u8 R,[A]", 1),
    ("st.@.u32 [A],R", 4),
    ("st.@.u64 [A],D", 8),
    ("st.@.v4.u32 [A+-16],{R,R,R,R}", 16),
    ("atom.@.add.u32 R,[A],R", 4),
    ("red.@.add.u32 [A+4],R", 4),
];
const NUMBERS: &[i32] = &[
    0,
    1,
    2,
    3,
    4,
    5,
    15,
    16,
    31,
    32,
    33,
    100,
    -1,
    -7,
    i32::MAX - 9,
    i32::MIN,
];

/// The choices that fill a pattern's places.
type Choices = [usize; 6];

#[derive(Clone, Debug)]
enum Statement {
    Compute(&'static str, Choices),
    Guarded(&'static str, Choices),
    Access {
        form: (&'static str, i32),
        is_shared: bool,
        /// In elements, from one thread to the next.
        stride: i32,
        /// The index is any register, and the address may be anywhere.
        is_wild: bool,
        choices: Choices,
    },
    If(usize, Vec<Statement>),
    /// Its test is worked out in registers that are used nowhere else.
    IfFresh(&'static str, Choices, Vec<Statement>),
    /// The second number picks the bits of a thread's index that it takes for its first turn.
    Repeat(u32, u32, Vec<Statement>),
}

fn filled(pattern: &str, choices: Choices) -> String {
    let mut choices = choices.into_iter().cycle();
    let mut text = String::new();
    for letter in pattern.chars() {
        if !"RDFGPN".contains(letter) {
            text.push(letter);
            continue;
        }
        let choice = choices.next().unwrap();
        match letter {
            'N' => write!(text, "{}", NUMBERS[choice % NUMBERS.len()]),
            _ => write!(
                text,
                "%{}{}",
                letter.to_ascii_lowercase(),
                choice % REGISTERS
            ),
        }
        .unwrap();
    }
    text
}

fn write_statements(text: &mut String, statements: &[Statement], depth: usize) {
    for statement in statements {
        let label = text.len();
        match statement {
            Statement::Compute(pattern, choices) => {
                *text += &format!("{};\n", filled(pattern, *choices))
            }
            Statement::Guarded(pattern, choices) => {
                *text += &filled(&format!("@!P {pattern};\n"), *choices)
            }
            &Statement::Access {
                form: (pattern, size),
                is_shared,
                stride,
                is_wild,
                choices,
            } => {
                let index = match choices[5] % 4 {
                    _ if is_wild => filled("R", choices),
                    0 => "%x".into(),
                    1 => "%y".into(),
                    2 if choices[4] % 2 == 0 => "%mixed".into(),
                    _ => "%thread".into(),
                };
                let step = stride * size;
                let (space, address) = if is_shared {
                    *text += &format!(
                        "mov.u32 %near, tile; mad.lo.s32 %near, {index}, {step}, %near; add.s32 %near, %near, 2048;\n"
                    );
                    ("shared", "%near")
                } else {
                    *text += &format!(
                        "mul.wide.s32 %far, {index}, {step}; add.s64 %far, %middle, %far;\n"
                    );
                    ("global", "%far")
                };
                *text += &filled(pattern, choices)
                    .replace('@', space)
                    .replace('A', address);
                *text += ";\n";
            }
            Statement::If(choice, body) => {
                *text += &format!("@%p{} bra L{label};\n", choice % REGISTERS);
                write_statements(text, body, depth);
                *text += &format!("L{label}:\n");
            }
            Statement::IfFresh(comparison, choices, body) => {
                let index = ["%thread", "%x", "%y"][choices[5] % 3];
                let test = format!(
                    ".reg .b32 %t#<3>; .reg .pred %c#<3>; add.s32 %t#0, {index}, N; mul.lo.s32 %t#1, %t#0, N;
                    setp.{comparison} %c#0, %t#1, N; add.s32 %t#2, R, 3; setp.{comparison} %c#1, N, %t#2;
                    or.pred %c#2, %c#0, %c#1; @%c#2 bra L#;\n"
                );
                *text += &filled(&test, *choices).replace('#', &format!("{label}_"));
                write_statements(text, body, depth);
                *text += &format!("L{label}_:\n");
            }
            Statement::Repeat(turns, head_start, body) => {
                *text += &format!("and.b32 %turn{depth}, %thread, {head_start};\nL{label}:\n");
                write_statements(text, body, depth + 1);
                *text += &format!(
                    "add.s32 %turn{depth}, %turn{depth}, 1; setp.lt.s32 %again, %turn{depth}, {turns}; @%again bra L{label};\n"
                );
            }
        }
    }
}

fn kernel_text(parts: &[Vec<Statement>]) -> String {
    let mut text = String::from(
        ".version 8.0\n.target sm_90\n.address_size 64
        .entry main(.param .u64 data, .param .u64 results) {
        .reg .b32 %r<6>, %turn<8>, %x, %y, %thread, %mixed, %near; .reg .b64 %d<6>, %middle, %far; .reg .f32 %f<6>;
        .reg .f64 %g<6>; .reg .pred %p<6>, %again; .shared .align 16 .b8 tile[8192];
        ld.param.u64 %middle, [data]; add.s64 %middle, %middle, 4096; mov.u32 %x, %tid.x; mov.u32 %y, %tid.y;
        mov.u32 %near, %ntid.x; mad.lo.s32 %thread, %y, %near, %x;
        mul.lo.s32 %mixed, %thread, %thread; rem.u32 %mixed, %mixed, 61;\n",
    );
    // Two of them wrap around in the midst of a warp, one as a signed number and one as an unsigned.
    let starts = [
        "%thread, 0",
        "%x, 0",
        "%y, 3",
        "%ctaid.x, 1",
        "%thread, 2147483638",
        "%thread, -7",
    ];
    for (n, start) in starts.into_iter().enumerate() {
        text += &format!(
            "add.s32 %r{n}, {start}; cvt.s64.s32 %d{n}, %r{n}; cvt.rn.f32.s32 %f{n}, %r{n};
            cvt.rn.f64.s32 %g{n}, %r{n}; setp.lt.s32 %p{n}, %r{n}, 1;\n"
        );
    }
    // As in the global buffer, the longer strides reach bytes that are not set.
    text += "mov.u32 %near, tile; mad.lo.s32 %near, %thread, 16, %near;\n";
    for offset in (0..2048).step_by(512) {
        text += &format!("st.shared.v4.u32 [%near+{offset}], {{%x, %y, %thread, %x}};\n");
    }
    for part in parts {
        write_statements(&mut text, part, 0);
        text += "barrier.sync 0;\n";
    }
    text += &format!(
        "mov.u32 %near, %ctaid.x; mad.lo.s32 %near, %near, 128, %thread; mul.wide.s32 %far, %near, {RESULT_BYTES};
        ld.param.u64 %middle, [results]; add.s64 %far, %far, %middle;\n"
    );
    for n in 0..REGISTERS {
        // Which of two NaNs a sum of doubles passes on is not defined.
        let at = 32 * n;
        text += &format!(
            "st.global.u32 [%far+{at}], %r{n}; st.global.f32 [%far+{at}+4], %f{n}; st.global.u64 [%far+{at}+8], %d{n};
            setp.eq.f64 %again, %g{n}, %g{n}; @%again st.global.f64 [%far+{at}+16], %g{n};
            selp.b32 %near, 1, 2, %p{n}; st.global.u32 [%far+{at}+24], %near;\n"
        );
    }
    // An atomic operation whose result is read makes the blocks run in order, so that their races have one outcome.
    text + "atom.global.add.u32 %near, [%middle+28], 1; add.s32 %near, %near, 1;\nret;\n}\n"
}

/// Both buffers afterwards, and all that was reported.
fn outcome(engine: &'static str, text: &str, [width, height]: [u64; 2]) -> (Vec<u8>, Vec<String>) {
    const TO_DEVICE: u64 = 1;
    const TO_HOST: u64 = 2;
    let mut program = Program::default();
    program.host.is_patient = true;
    program.host.engine = Some(engine);
    let wrapper = program.wrap(&fatbin(text.as_bytes()));
    let kernel = program.register("__cudaRegisterFunction", wrapper, "main");

    let (data, results) = (program.allocate(8192), program.allocate(BUFFER_BYTES));
    let numbers: Vec<_> = (0..1024u64)
        .map(|n| n.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (n % 64))
        .collect();
    let uploaded = program.store_words(&numbers);
    program.call("cudaMemcpy", &[data, uploaded, 4096 + 600, TO_DEVICE]);
    let pointers = [data, results].map(|pointer| program.store_words(&[pointer]));
    let pointers = program.store_words(&pointers);
    program.call(
        "cudaLaunchKernel",
        &[
            kernel,
            1 << 32 | BLOCKS,
            1,
            height << 32 | width,
            1,
            pointers,
        ],
    );
    let copy = program.store(&[0; BUFFER_BYTES as usize + 8192]);
    program.call("cudaMemcpy", &[copy, results, BUFFER_BYTES, TO_HOST]);
    program.call("cudaMemcpy", &[copy + BUFFER_BYTES, data, 8192, TO_HOST]);
    let faults = program
        .host
        .incidents
        .iter()
        .map(|incident| format!("{:?}", incident.fault));
    (
        program.load(copy, BUFFER_BYTES as usize + 8192),
        faults.collect(),
    )
}

fn statements() -> impl Strategy<Value = Vec<Statement>> {
    let computations = || select(COMPUTATIONS.split(';').map(str::trim).collect::<Vec<_>>());
    let choices = || prop::array::uniform6(0usize..48);
    let access = (
        select(ACCESSES),
        any::<bool>(),
        select(&[0, 1, 1, 1, 2, -1][..]),
        prop::bool::weighted(0.1),
        choices(),
    );
    let simple = prop_oneof![
        12 => (computations(), choices()).prop_map(|(pattern, choices)| Statement::Compute(pattern, choices)),
        1 => (computations(), choices()).prop_map(|(pattern, choices)| Statement::Guarded(pattern, choices)),
        3 => access.prop_map(|(form, is_shared, stride, is_wild, choices)| Statement::Access { form, is_shared, stride, is_wild, choices }),
    ];
    let nested = simple.prop_recursive(2, 12, 5, move |inner| {
        let body = || prop::collection::vec(inner.clone(), 1..6);
        prop_oneof![
            (
                select(&["lt.s32", "le.s32", "gt.u32", "ge.u32"][..]),
                choices(),
                body()
            )
                .prop_map(|(comparison, choices, body)| Statement::IfFresh(
                    comparison, choices, body
                )),
            (0usize..6, body()).prop_map(|(choice, body)| Statement::If(choice, body)),
            (1u32..5, select(&[0, 0, 1, 3, 8][..]), body())
                .prop_map(|(turns, head_start, body)| Statement::Repeat(turns, head_start, body)),
        ]
    });
    prop::collection::vec(nested, 1..12)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1500, rng_seed: RngSeed::Fixed(16), failure_persistence: None, ..Default::default() })]

    #[test]
    fn compiled_code_does_what_the_interpreter_does(
        parts in prop::collection::vec(statements(), 1..3),
        shape in select(BLOCK_SHAPES),
    ) {
        let text = kernel_text(&parts);
        let (expected_bytes, expected_faults) = outcome("interpreter", &text, shape);
        let (bytes, faults) = outcome("compiler", &text, shape);
        prop_assert_eq!(&faults, &expected_faults, "{}", text);
        let difference = bytes.iter().zip(&expected_bytes).position(|(ours, theirs)| ours != theirs);
        prop_assert_eq!(difference, None, "{}", text);
        prop_assert!(!faults.is_empty() || bytes[24] != 0, "it did not run: {}", text);
    }
}
