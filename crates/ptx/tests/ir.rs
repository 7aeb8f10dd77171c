//! What the IR makes of instructions, and that it prints them as they were meant.
#![cfg(test)]

use cuwhy_ptx::ir::{
    AccessKind, AccessLength, Comparison, Instruction, Opcode, ProductPart, PtxModule, PtxOperand,
    StateSpace, VoteMode,
};

/// `%a`, `%b`, `%c`, `%d` and `%p` are registers 0 to 4.
fn module(body: &str) -> PtxModule {
    let text = format!(
        ".version 8.7\n.target sm_90a, debug\n.address_size 64\n\
         .visible .entry k() {{ .reg .b64 %a, %b; .reg .b32 %c, %d; .reg .pred %p; {body} }}"
    );
    cuwhy_ptx::parse(&text).unwrap()
}

fn instruction(text: &str) -> Instruction {
    module(&format!("{text};")).functions[0].instructions[0].clone()
}

/// Every choice among the alternatives in braces.
fn choices(pattern: &str) -> Vec<String> {
    let Some((before, rest)) = pattern.split_once('{') else {
        return vec![pattern.into()];
    };
    let (alternatives, after) = rest.split_once('}').unwrap();
    let alternatives = alternatives.split(',');
    alternatives
        .flat_map(|alternative| choices(&format!("{before}{alternative}{after}")))
        .collect()
}

#[test]
fn every_emulated_form_is_typed_and_keeps_its_words() {
    let forms = include_str!("../../cuwhy/tests/programs/instructions.txt");
    let lines = forms.lines().filter(|line| !line.starts_with('#'));
    let statements = lines.flat_map(|line| line.split(';'));
    let patterns = statements.filter_map(|statement| statement.split_whitespace().next());
    let mnemonics: Vec<_> = patterns.flat_map(choices).collect();
    assert!(mnemonics.len() > 500);
    for mnemonic in mnemonics {
        let mnemonic = mnemonic.replace('#', "32");
        let parsed = instruction(&mnemonic);
        assert!(!parsed.modifiers.has_unknown(), "{parsed:?}");
        assert_eq!(parsed.mnemonic(), mnemonic);
    }
}

#[test]
fn a_word_means_what_its_opcode_makes_it() {
    let modifiers = |text| instruction(text).modifiers;
    assert_eq!(
        modifiers("setp.lo.u32").comparison(),
        Some(Comparison::Lower)
    );
    assert_eq!(
        modifiers("mul.lo.u32").product_part(),
        Some(ProductPart::Low)
    );
    assert_eq!(
        modifiers("vote.sync.uni.pred").vote_mode(),
        Some(VoteMode::Uniform)
    );
    assert_eq!(modifiers("bra.uni").vote_mode(), None);
    assert_eq!(instruction("st.async.b32").opcode, Opcode::StAsync);
    assert_eq!(
        instruction("cp.async.bulk.wait_group 0").opcode,
        Opcode::CpAsyncBulkWaitGroup
    );
}

#[test]
fn registers_are_read_and_written_as_the_isa_says() {
    let cases: [(&str, &[u32], &[u32]); 8] = [
        ("@!%p ld.global.v2.u32 {%c, %d}, [%a+8]", &[2, 3], &[4, 0]),
        ("st.global.u32 [%a], %c", &[], &[0, 2]),
        ("bar.sync %c", &[], &[2]),
        ("bar.red.popc.u32 %c, 0, !%p", &[2], &[4]),
        ("shfl.sync.up.b32 %c|%p, %d, 1, 0, -1", &[2, 4], &[3]),
        ("vadd.u32.u32.u32 %c, %d.h0, 1", &[2], &[3]),
        (
            "wgmma.mma_async.sync.aligned.m64n8k16.f16.f16.f16 {%c, %d}, %a, %b",
            &[2, 3],
            &[2, 3, 0, 1],
        ),
        ("frobnicate.u32 %c, %d, [%a]", &[2, 3], &[2, 3, 0]),
    ];
    for (text, written, read) in cases {
        let parsed = instruction(text);
        assert_eq!(parsed.written_registers(), written, "{text}");
        assert_eq!(parsed.read_registers(), read, "{text}");
    }
}

#[test]
fn an_asynchronous_copy_reads_what_its_last_operand_allows() {
    let limit = PtxOperand::Register(3);
    let cases = [
        (
            "cp.async.ca.shared.global [%c+4], [%a], 8",
            AccessLength::Whole,
        ),
        (
            "cp.async.ca.shared.global [%c+4], [%a], 8, 8",
            AccessLength::Whole,
        ),
        (
            "cp.async.ca.shared.global.L2::cache_hint [%c+4], [%a], 8, %b",
            AccessLength::Whole,
        ),
        (
            "cp.async.ca.shared.global [%c+4], [%a], 8, %d",
            AccessLength::LimitedBy(&limit),
        ),
        (
            "cp.async.ca.shared::cta.global.L2::cache_hint [%c+4], [%a], 8, %d, %b",
            AccessLength::LimitedBy(&limit),
        ),
    ];
    for (text, length) in cases {
        let parsed = instruction(text);
        let accesses = parsed.accesses().into_iter();
        let found: Vec<_> = accesses
            .map(|access| {
                (
                    access.space,
                    access.kind,
                    access.offset,
                    access.size(),
                    access.length,
                )
            })
            .collect();
        let expected = [
            (StateSpace::Global, AccessKind::Read, 0, 8, length),
            (
                StateSpace::Shared,
                AccessKind::Write,
                4,
                8,
                AccessLength::Whole,
            ),
        ];
        assert_eq!(found, expected, "{text}");
    }
}

#[test]
fn what_is_not_understood_may_touch_any_memory() {
    let undescribed = [
        "frobnicate.u32 %c",
        "ld.global.tiled.u32 %c, [%a]",
        "ld.global.u32 %c, %a",
        "cp.async.ca.shared.global [%c], [%a], %d",
        "fence.proxy.tensormap::generic.acquire.gpu [%a], 128",
    ];
    for text in undescribed {
        assert!(instruction(text).has_undescribed_access(), "{text}");
    }
    for text in [
        "cvt.rn.satfinite.e4m3x2.f32 %c, %d, %d",
        "fence.proxy.async",
    ] {
        assert!(!instruction(text).has_undescribed_access(), "{text}");
    }
}

#[test]
fn printed_code_parses_to_the_same_instructions() {
    let original = module(
        ".shared .align 8 .b8 tile[64];
         AGAIN: @!%p frobnicate.L3::odd.u32 %c|%p, {%d, _}, [%a+-8], -1;
         tex.2d.v4.f32.f32 {%c, %d, _, _}, [%a, {%c, 0f7FC00001}];
         vadd.u32.u32.u32 %c, %d.h0, %lanemask_le;
         cvta.shared.u64 %a, tile+8;
         cvta.global.u64 %a, %b+8;
         { .param .b32 x; .param .b64 y; call.uni (x), vprintf, (y); }
         TABLE: .branchtargets AGAIN, END;
         brx.idx %c, TABLE;
         END:",
    );
    let printed = cuwhy_ptx::parse(&original.to_string()).unwrap();
    assert_eq!(printed.header, original.header);
    assert_eq!(
        printed.functions[0].instructions,
        original.functions[0].instructions
    );
}
