//! Small kernels in PTX, for what the recorded instruction forms don't reach.
#![cfg(test)]

mod common;

use common::{Program, fatbin};
use cuwhy_cuda::Bytes;
use cuwhy_emulator::Step;
use cuwhy_evidence::{KernelFault, Problem};

const HOST_TO_DEVICE: u64 = 1;
const DEVICE_TO_HOST: u64 = 2;

struct SmallKernelRun {
    step: Step,
    /// The buffer, if the kernel ended well.
    bytes: Vec<u8>,
    fault: Option<KernelFault>,
}

/// Runs a body in blocks of one thread. `buffer` points to a copy of the bytes.
fn run(body: &str, blocks: u64, bytes: &[u8]) -> SmallKernelRun {
    let text = format!(
        ".version 8.0 .target sm_90 .address_size 64
        .visible .entry main(.param .u64 first) {{
            .shared .align 16 .b8 tile[16];
            .reg .pred p; .reg .b32 r<4>; .reg .b64 buffer, w;
            ld.param.u64 buffer, [first];
            {body}
        }}"
    );
    let mut program = Program::default();
    let wrapper = program.wrap(&fatbin(text.as_bytes()));
    let kernel = program.register("__cudaRegisterFunction", wrapper, "main");
    let size = bytes.len() as u64;
    let on_host = program.store(bytes);
    let buffer = program.allocate(size);
    program.call("cudaMemcpy", &[buffer, on_host, size, HOST_TO_DEVICE]);
    let step = program.launch(kernel, [blocks, 1, 0], &[buffer.to_le_bytes().into()]);
    program.call("cudaMemcpy", &[on_host, buffer, size, DEVICE_TO_HOST]);
    SmallKernelRun {
        step,
        bytes: program.load(on_host, bytes.len()),
        fault: program
            .host
            .incidents
            .pop()
            .and_then(|incident| incident.fault),
    }
}

/// The buffer has 22 bytes. Copies from its byte 16 on, over a tile of ones, and then puts the tile
/// in its first 16.
fn copy_the_tail(setup: &str, modifier: &str, last_operands: &str) -> SmallKernelRun {
    let body = format!(
        "st.shared.v4.b32 [tile], {{-1, -1, -1, -1}};
        {setup}
        cp.async.cg.shared.global{modifier} [tile], [buffer+16], 16{last_operands};
        cp.async.wait_all;
        ld.shared.v4.b32 {{r0, r1, r2, r3}}, [tile];
        st.global.v4.b32 [buffer], {{r0, r1, r2, r3}};"
    );
    run(&body, 1, b"................abcdef")
}

#[test]
fn a_limited_copy_reads_only_its_first_bytes_and_pads_them_with_zeros() {
    let policy = "createpolicy.fractional.L2::evict_last.b64 w, 1.0;";
    for (setup, modifier, operands, copied) in [
        ("", "", ", 6", "abcdef"),
        ("mov.b32 r0, 3;", "", ", r0", "abc"),
        ("", "", ", 0", ""),
        ("mov.pred p, 1;", "", ", p", ""),
        ("mov.pred p, 0;", "", ", !p", ""),
        (policy, ".L2::cache_hint", ", 5, w", "abcde"),
    ] {
        let outcome = copy_the_tail(setup, modifier, operands);
        let expected = format!("{copied:\0<16}abcdef");
        assert_eq!(outcome.bytes, expected.as_bytes(), "{operands}");
    }
}

#[test]
fn a_copy_that_reads_past_the_end_faults() {
    for (setup, operands) in [("", ""), ("", ", 7"), ("mov.pred p, 0;", ", p")] {
        let problem = copy_the_tail(setup, "", operands).fault.unwrap().problem;
        let Problem::Access(access) = problem else {
            panic!("{operands}: {problem:?}");
        };
        assert!(!access.writes);
        assert_eq!(access.pointer, Some((access.address - Bytes(16)).into()));
    }
}

#[test]
fn a_literal_that_is_added_to_a_wide_product_has_64_bits() {
    let body = "mov.b32 r0, 3; mad.wide.s32 w, r0, r0, -10; st.global.b64 [buffer], w;";
    assert_eq!(run(body, 1, &[0; 8]).bytes, (-1i64).to_le_bytes());
}

#[test]
fn an_unknown_instruction_stops_the_run_by_name_only_if_a_thread_comes_to_it() {
    for mnemonic in [
        "frobnicate.b32",
        "add.wobbly.s32",
        "add.f32x2",
        "vmad.u32.u32.u32",
        "cvt.rs.f16x2.f32",
    ] {
        let guarded = |guard| {
            run(
                &format!("mov.pred p, 1; {guard} {mnemonic} r0, r1, r2;"),
                1,
                &[0],
            )
        };
        let step = guarded("@p").step;
        let name = format!("`{mnemonic}`");
        assert!(
            matches!(&step, Step::Abandon(reason) if reason.contains(&name)),
            "{step:?}"
        );
        assert!(matches!(guarded("@!p").step, Step::Return(0)));
    }
}
