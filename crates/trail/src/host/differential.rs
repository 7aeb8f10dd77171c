//! Holds the look-ahead's arithmetic against the processor's, on random instructions and values.

use std::fmt::Write;
use std::fs;
use std::process::Command;

use cuwhy_debuginfo::lifted::MachineSlot;
use cuwhy_debuginfo::x86_64::lift_bytes;
use cuwhy_debuginfo::{CodeAddress, ReadMemory};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;

use super::processor::{MachineState, Overlay, Processor};
use crate::cells::Cells;
use crate::graph::{Graph, Making, NodeId, Tracked};

const CASES: usize = 6000;
/// `rax`, `rdx`, `rcx`, `rbx`, and the halves of `xmm0` and `xmm1`.
const SLOTS: [u8; 8] = [0, 1, 2, 3, 16, 17, 18, 19];
/// Each case's code is padded to this length.
const ROOM: usize = 64;

/// Gives each case its registers, runs it, and writes out its code and its registers.
const RUNNER: &str = r#"#include <stdio.h>
extern unsigned char cases[];
int main(void) {
    unsigned long state[8];
    for (unsigned char *code = cases; fread(state, sizeof state, 1, stdin); code += 64) {
        __asm__ volatile("sub $128, %%rsp; movups 32(%5), %%xmm0; movups 48(%5), %%xmm1; call *%4;"
                         "movups %%xmm0, 32(%5); movups %%xmm1, 48(%5); add $128, %%rsp"
                         : "+a"(state[0]), "+d"(state[1]), "+c"(state[2]), "+b"(state[3])
                         : "S"(code), "D"(state) : "xmm0", "xmm1", "memory", "cc");
        fwrite(code, 64, 1, stdout);
        fwrite(state, sizeof state, 1, stdout);
    }
}"#;

struct NoMemory;

impl ReadMemory for NoMemory {
    fn read(&self, _: u64, _: &mut [u8]) -> bool {
        false
    }
}

/// In Intel's syntax.
fn all_forms() -> Vec<String> {
    let mut forms = Vec::new();
    for [a, b, c] in [
        ["al", "bl", "cl"],
        ["ax", "bx", "cx"],
        ["eax", "ebx", "ecx"],
        ["rax", "rbx", "rcx"],
    ] {
        for name in ["mov", "add", "sub", "and", "or", "xor"] {
            forms.extend([
                format!("{name} {a}, {b}"),
                format!("{name} {b}, {b}"),
                format!("{name} {c}, -3"),
            ]);
        }
        for name in ["shl", "shr", "sar"] {
            forms.extend([format!("{name} {a}, cl"), format!("{name} {b}, 5")]);
        }
        forms.extend(["inc", "dec", "not", "neg", "mul", "imul"].map(|name| format!("{name} {b}")));
        for condition in [
            "e", "ne", "l", "le", "g", "ge", "b", "be", "a", "ae", "s", "ns",
        ] {
            for test in ["cmp", "test", "sub", "and"] {
                forms.push(format!("{test} {a}, {b}; set{condition} dl"));
            }
            forms.push(format!("test {c}, {c}; cmov{condition} edx, ebx"));
            forms.push(format!("cmp {c}, 7; cmov{condition} rdx, rbx"));
        }
    }
    let others = "movzx eax, bl|movzx ecx, bx|movsx eax, bl|movsx rax, bx|movsxd rdx, ebx|cdqe|cwde|cdq|cqo|movzx ecx, ah|mov bh, cl|\
        imul eax, ebx|imul rax, rbx|imul ecx, ebx, -12|lea eax, [rbx+rcx*4-9]|lea rdx, [rax+rbx*8+64]|lea rax, [rcx*2]|\
        and ebx, 255; or ebx, 1; cdq; idiv ebx|and ebx, 255; or ebx, 1; cqo; idiv rbx|or ebx, 1; xor edx, edx; div ebx|\
        or ebx, 1; xor edx, edx; div rbx|movd xmm0, eax|movq xmm1, rbx|movd ecx, xmm1|movq rdx, xmm0|pshufd xmm0, xmm1, 27|\
        cvtsi2ss xmm0, eax|cvtsi2sd xmm1, rbx|cvttss2si eax, xmm0|cvttsd2si rbx, xmm1|cvttsd2si ecx, xmm0|pxor xmm0, xmm0|\
        comiss xmm0, xmm1; seta al|ucomisd xmm0, xmm1; setae al|ucomiss xmm0, xmm1; setp al|ucomisd xmm1, xmm0; setne al";
    forms.extend(others.split('|').map(String::from));
    let on_vectors = "movaps movss movsd movq movlhps punpcklqdq punpckldq addss addsd subss subsd mulss mulsd divss divsd minss minsd \
        maxss maxsd cvtss2sd cvtsd2ss";
    forms.extend(
        on_vectors
            .split(' ')
            .map(|name| format!("{name} xmm0, xmm1")),
    );
    forms
}

fn value() -> impl Strategy<Value = u64> {
    let edges = [
        0x7f,
        0x80,
        0xffff,
        0x7fff_ffff,
        0x8000_0000,
        0xffff_ffff,
        1 << 63,
        u64::MAX >> 1,
    ];
    prop_oneof![
        any::<u64>(),
        (-9i64..70).prop_map(|small| small as u64),
        select(edges.to_vec()),
        (-1e6f64..1e6).prop_map(f64::to_bits),
        (-1e6f32..1e6).prop_map(|float| float.to_bits().into()),
    ]
}

/// For each case, its code and then its registers.
fn on_the_processor(cases: &[(Vec<String>, [u64; 8])]) -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    let mut code = format!(
        ".intel_syntax noprefix\n.section .note.GNU-stack\n.text\n.globl cases\n.balign {ROOM}\ncases:\n"
    );
    let mut states = Vec::new();
    for (instructions, state) in cases {
        writeln!(code, "{}; ret; .balign {ROOM}", instructions.join("; ")).unwrap();
        states.extend(state.iter().flat_map(|word| word.to_le_bytes()));
    }
    fs::write(folder.path().join("cases.s"), code).unwrap();
    fs::write(folder.path().join("runner.c"), RUNNER).unwrap();
    fs::write(folder.path().join("states"), states).unwrap();
    let script = "gcc runner.c cases.s && ./a.out < states";
    let output = Command::new("sh")
        .args(["-c", script])
        .current_dir(&folder)
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    output.stdout
}

/// `None` if it would wait for the processor. With `has_nodes`, the registers start with a past.
fn looked_ahead(code: &[u8], start: [u64; 8], has_nodes: bool) -> Option<[Tracked; 8]> {
    let (mut state, mut graph) = (MachineState::default(), Graph::default());
    for (slot, value) in SLOTS.into_iter().zip(start) {
        let node = has_nodes.then(|| graph.leaf(Making::Given, 8, Some(value)));
        state.set(MachineSlot(slot), Tracked::new(Some(value), node));
    }
    let overlay = Overlay::Ahead {
        since: NodeId::FIRST,
    };
    let mut processor = Processor {
        state: &mut state,
        graph: &mut graph,
        cells: &mut Cells::default(),
        memory: &NoMemory,
        overlay,
    };
    const RETURN: u8 = 0xc3;
    for instruction in lift_bytes(code, CodeAddress(0)) {
        if code[instruction.address.0 as usize] == RETURN {
            break;
        }
        processor.run(&instruction).ok()?;
    }
    Some(SLOTS.map(|slot| state.get(MachineSlot(slot))))
}

#[test]
fn what_the_look_ahead_knows_is_what_the_processor_gives() {
    let case = (
        prop::collection::vec(select(all_forms()), 1..4),
        prop::array::uniform8(value()),
    );
    let mut runner = TestRunner::deterministic();
    let cases: Vec<_> = (0..CASES)
        .map(|_| case.new_tree(&mut runner).unwrap().current())
        .collect();
    let results = on_the_processor(&cases);

    let mut wholly_known = 0;
    for ((instructions, start), result) in cases.iter().zip(results.chunks(ROOM + 64)) {
        let (code, real) = result.split_at(ROOM);
        for foreseen in [false, true]
            .into_iter()
            .filter_map(|has_nodes| looked_ahead(code, *start, has_nodes))
        {
            wholly_known += usize::from(foreseen.iter().all(|register| register.known == 8));
            for (place, (register, real)) in foreseen.iter().zip(real.chunks(8)).enumerate() {
                let known = usize::from(register.known);
                assert_eq!(
                    register.bits.to_le_bytes()[..known],
                    real[..known],
                    "register {place} after {instructions:?} on {start:x?}"
                );
            }
        }
    }
    // Knowing nothing would never be wrong.
    assert!(wholly_known > CASES, "{wholly_known}");
}
