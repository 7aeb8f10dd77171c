//! Every access of a checked copy has a check, or is a stated omission that rules a proof out.
#![cfg(test)]

use std::process::Command;

use cuwhy_ptx::rewrite::{Omission, Rewritten, Variant, rewrite};

/// `%g` points to global memory, and `%s` to the shared array `tile`.
fn checked_copy(body: &str) -> Rewritten {
    let text = format!(
        ".version 8.7\n.target sm_100a\n.address_size 64
        .visible .entry k(.param .u64 data, .param .align 8 .b8 table[64]) {{
        .reg .b64 %g, %w; .reg .b32 %s, %r<8>; .reg .f32 %f<8>; .reg .pred %p;
        .shared .align 128 .b8 tile[4096];
        ld.param.u64 %g, [data]; mov.u32 %s, tile;
        AGAIN: {body}; ret; }}"
    );
    rewrite(&[cuwhy_ptx::parse(&text).unwrap()], "k", Variant::default()).unwrap()
}

/// This also shows that the test's instructions are real ones.
fn assert_assembles(copy: &Rewritten, body: &str) {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("in.ptx"), &copy.text).unwrap();
    let output = Command::new("ptxas")
        .current_dir(&folder)
        .args(["-arch=sm_100a", "-O0", "in.ptx"])
        .output()
        .expect("run the tests with `cargo xtask test`");
    let complaints = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{body}: {complaints}");
}

#[test]
fn accesses_with_known_bytes_are_checked() {
    let checks_of = [
        ("ldu.global.u32 %r0, [%g]", 1),
        ("red.global.add.v2.f32 [%g], {%f0, %f1}", 1),
        ("atom.shared::cta.acq_rel.cta.cas.b32 %r0, [%s], 0, 1", 1),
        ("cp.async.cg.shared.global.L2::128B [%s], [%g], 16", 2),
        ("cp.async.ca.shared.global [%s], [%g], 8, %r0", 2),
        (
            "cp.async.ca.shared.global.L2::cache_hint [%s], [%g], 8, %p, %w",
            2,
        ),
        // It reads nothing.
        ("cp.async.ca.shared.global [%s], [%g], 8, 0", 1),
        ("cp.async.mbarrier.arrive.noinc.shared.b64 [%s]", 1),
        ("mbarrier.init.shared.b64 [%s], 32", 1),
        ("mbarrier.inval.shared.b64 [%s]", 1),
        (
            "mbarrier.arrive.expect_tx.release.cta.shared::cta.b64 %w, [%s], 16",
            1,
        ),
        ("mbarrier.arrive_drop.noComplete.shared.b64 %w, [%s], 1", 1),
        ("mbarrier.expect_tx.relaxed.cta.shared.b64 [%s], 16", 1),
        ("mbarrier.complete_tx.relaxed.cta.shared.b64 [%s], 16", 1),
        ("mbarrier.test_wait.shared.b64 %p, [%s], %w", 1),
        ("mbarrier.try_wait.parity.shared.b64 %p, [%s], 0", 1),
        (
            "ldmatrix.sync.aligned.m8n8.x1.trans.shared.b16 {%r0}, [%s]",
            1,
        ),
        (
            "stmatrix.sync.aligned.m8n8.x4.shared.b16 [%s], {%r0, %r1, %r2, %r3}",
            1,
        ),
        // These touch no memory that could be another's.
        ("mov.b64 %w, table; ld.param.u32 %r0, [%w+60]", 0),
        (
            "cp.async.commit_group; cp.async.wait_all; cp.async.bulk.wait_group.read 0",
            0,
        ),
        (
            "fence.proxy.async; elect.sync %r0|%p, -1; vabsdiff4.u32.u32.u32.add %r0, %r1, %r2, %r3",
            0,
        ),
    ];
    for (body, checks) in checks_of {
        let copy = checked_copy(body);
        assert_eq!(copy.omissions, [], "{body}");
        assert_eq!(copy.sites.len(), checks, "{body}");
        assert!(copy.proof.is_some(), "{body}");
        assert_assembles(&copy, body);
    }
}

#[test]
fn other_accesses_are_omissions() {
    let words_of = [
        ("prefetch.global.L2 [%g]", "`prefetch`"),
        ("prefetchu.L1 [%g]", "`prefetchu`"),
        ("discard.global.L2 [%g], 128", "`discard`"),
        (
            "applypriority.global.L2::evict_normal [%g], 128",
            "`applypriority`",
        ),
        ("multimem.ld_reduce.add.u32 %r0, [%g]", "`multimem`"),
        ("multimem.st.b32 [%g], %r0", "`multimem`"),
        (
            "cp.async.bulk.global.shared::cta.bulk_group [%g], [%s], 64",
            "`cp.async.bulk`",
        ),
        (
            "cp.async.bulk.prefetch.L2.global [%g], 64",
            "`cp.async.bulk.prefetch`",
        ),
        (
            "cp.async.bulk.tensor.1d.global.shared::cta.bulk_group [%g, {%r0}], [%s]",
            "`cp.async.bulk.tensor`",
        ),
        (
            "cp.reduce.async.bulk.global.shared::cta.bulk_group.add.u32 [%g], [%s], 64",
            "`cp.reduce.async.bulk`",
        ),
        (
            "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.b32 [%s], %r0, [%s+8]",
            "`st.async`",
        ),
        (
            "red.async.relaxed.cluster.shared::cluster.mbarrier::complete_tx::bytes.add.u32 \
             [%s], %r0, [%s+8]",
            "`red.async`",
        ),
        ("st.bulk.weak.shared::cta [%s], 64, 0", "`st.bulk`"),
        (
            "tensormap.replace.tile.global_address.global.b1024.b64 [%g], %w",
            "`tensormap`",
        ),
        (
            "fence.proxy.tensormap::generic.acquire.gpu [%g], 128",
            "`fence`",
        ),
        (
            "wmma.load.c.sync.aligned.row.m16n16k16.f16 {%r0, %r1, %r2, %r3}, [%g], 16",
            "`wmma.load`",
        ),
        (
            "wmma.store.d.sync.aligned.row.m16n16k16.f16 [%g], {%r0, %r1, %r2, %r3}, 16",
            "`wmma.store`",
        ),
        (
            "ldmatrix.sync.aligned.m16n16.x1.trans.shared.b8 {%r0, %r1}, [%s]",
            "`ldmatrix`",
        ),
        (
            "tcgen05.ld.sync.aligned.32x32b.x1.b32 {%r0}, [%r1]",
            "`tcgen05`",
        ),
        (
            "tex.1d.v4.f32.s32 {%f0, %f1, %f2, %f3}, [%g, {%r0}]",
            "`tex`",
        ),
        (
            "tld4.r.2d.v4.f32.f32 {%f0, %f1, %f2, %f3}, [%g, {%f4, %f5}]",
            "`tld4`",
        ),
        ("suld.b.1d.b32.trap {%r0}, [%g, {%r1}]", "`suld`"),
        ("sust.b.1d.b32.trap [%g, {%r1}], {%r0}", "`sust`"),
        ("sured.b.add.1d.u32.trap [%g, {%r1}], %r0", "`sured`"),
        (
            "mapa.shared::cluster.u32 %r0, %s, 1; ld.shared::cluster.u32 %r1, [%r0]",
            "other blocks'",
        ),
        (
            "ld.shared.u32 %r0, [tile]; ld.shared.u32 %r1, [%r0]",
            "which variable",
        ),
        (
            "mov.b64 %w, table; add.s64 %w, %w, %g; ld.param.u32 %r0, [%w]",
            "passed by value",
        ),
    ];
    for (body, words) in words_of {
        let copy = checked_copy(body);
        let said: Vec<_> = copy.omissions.iter().map(Omission::to_string).collect();
        assert!(
            said.len() == 1 && said[0].contains(words),
            "{body}: {said:?}"
        );
        assert_assembles(&copy, body);
    }
}

#[test]
fn an_unknown_instruction_is_copied_and_is_an_omission() {
    for (mnemonic, operands) in [
        ("frobnicate.u32", "%r0"),
        ("ld.global.tiled.u32", "%r0, [%g]"),
    ] {
        let copy = checked_copy(&format!("{mnemonic} {operands}; st.global.u32 [%g], %r0"));
        let omission = Omission::Unknown {
            mnemonic: mnemonic.into(),
        };
        assert_eq!(copy.omissions, [omission]);
        assert!(copy.text.contains(mnemonic));
        assert_eq!(copy.sites.len(), 1);
    }
}

#[test]
fn a_kernel_may_wait_only_if_it_polls_in_a_loop() {
    let repeat = "setp.eq.u32 %p, %r0, 0; @%p bra AGAIN";
    for poll in [
        "ld.volatile.global.u32 %r0, [%g]",
        "atom.global.cas.b32 %r0, [%g], 0, 1",
        "membar.gl; ld.global.u32 %r0, [%g]",
        "mov.u32 %r0, %clock",
    ] {
        assert!(
            checked_copy(&format!("{poll}; {repeat}")).may_wait,
            "{poll}"
        );
        assert!(!checked_copy(poll).may_wait, "{poll}");
    }
    for busy in [
        "ld.global.u32 %r0, [%g]; red.global.add.u32 [%g], 1",
        "ld.volatile.shared.u32 %r0, [%s]",
    ] {
        assert!(
            !checked_copy(&format!("{busy}; {repeat}")).may_wait,
            "{busy}"
        );
    }
}
