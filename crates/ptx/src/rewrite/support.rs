//! The PTX that every checked module has: the lookup in the table of bounds, and what follows a failed check.

use std::mem::offset_of;

use cuwhy_agent::bounds::{GRANULE_BITS, PAGE_BITS, PAGES, Shared};
use cuwhy_agent::kernels::{FIXED_LINKS, Mailbox, REPORTS, Report, Verdict};

use super::Variant;

/// How sure a failed check is that the access is bad.
#[derive(Clone, Copy)]
pub(super) enum Doubt {
    None = 0,
    /// The pointer may be meant for another block, so the access need only lie in some block.
    AboutBlock = 1,
    /// Not an access: an assert or a trap.
    Stopping = 2,
}

/// Sets two 64-bit registers to the bounds of the block at an address.
pub(super) fn look_up(address: &str, start: &str, end: &str) -> String {
    let (numbers, blocks, page_mask) = (offset_of!(Shared, numbers), offset_of!(Shared, blocks), PAGES - 1);
    format!(
        "{{ .reg .b64 table, at; .reg .b32 tag, index, own, first, mask, other; .reg .pred is_own;
ld.const.u64 table, [cuwhy_links];
shr.u64 at, {address}, {PAGE_BITS}; cvt.u32.u64 tag, at; and.b32 index, tag, {page_mask};
mul.wide.u32 at, index, 16; add.s64 at, at, table; ld.global.nc.v4.u32 {{own, first, mask, other}}, [at];
cvt.u32.u64 index, {address}; shr.u32 index, index, {GRANULE_BITS}; and.b32 index, index, mask; add.s32 index, index, first;
setp.eq.u32 is_own, own, tag; selp.b32 index, index, other, is_own;
mul.wide.u32 at, index, 2; add.s64 at, at, table; ld.global.nc.u16 index, [at+{numbers}];
mul.wide.u32 at, index, 16; add.s64 at, at, table; ld.global.nc.v2.u64 {{{start}, {end}}}, [at+{blocks}]; }}"
    )
}

/// The arguments are the site, the doubt, the length, and as 64 bits the address, the pointer and its bounds.
pub(super) fn call_judge(narrow: [&str; 3], wide: [&str; 4]) -> String {
    let arguments = narrow.iter().map(|it| ("b32", it)).chain(wide.iter().map(|it| ("b64", it)));
    let passed: String = arguments
        .enumerate()
        .map(|(at, (bits, value))| format!(".param .{bits} a{at}; st.param.{bits} [a{at}], {value}; "))
        .collect();
    format!("{{ {passed}call cuwhy_judge, (a0, a1, a2, a3, a4, a5, a6); }}")
}

/// Notes which launch a grid is, for the reports of device functions, which can't see the kernel's parameters.
pub(super) fn note_launch(launch: &str) -> String {
    format!(
        "{{ .reg .b64 at, slots; mov.u64 at, %gridid; and.b64 at, at, 255; shl.b64 at, at, 3;
mov.u64 slots, cuwhy_launches; add.s64 at, at, slots; st.global.u64 [at], {launch}; }}"
    )
}

/// One thread writes each site's report. The others wait for it, for a bounded time, since the first to go on may
/// stop the whole grid.
pub(super) fn declarations(variables: usize, sites: usize, variant: Variant) -> String {
    let (links, states) = (FIXED_LINKS + variables, 2 * sites.max(1));
    let [suspect, bad, stopping] = [Verdict::Suspect, Verdict::Bad, Verdict::Stopping].map(|it| it as u32);
    let (count, reports, report_size) = (offset_of!(Mailbox, count), offset_of!(Mailbox, reports), size_of::<Report>());
    let (is_stopping, is_certain) = (Doubt::Stopping as u32, Doubt::None as u32);
    let look_up = look_up("address", "other_start", "other_end");
    let stop = if variant.is_tolerant { String::new() } else { format!("setp.eq.u32 p, verdict, {bad}; @p trap;") };
    format!(
        ".visible .const .align 8 .u64 cuwhy_links[{links}];
.global .align 8 .u64 cuwhy_launches[256];
.global .align 4 .u32 cuwhy_states[{states}];
.func cuwhy_judge(.param .b32 a0, .param .b32 a1, .param .b32 a2, .param .b64 a3, .param .b64 a4, .param .b64 a5, .param .b64 a6)
{{
.reg .b32 site, doubt, verdict, key, seen, r, s; .reg .pred p, q;
.reg .b64 address, last, pointer, start, end, other_start, other_end, state, mailbox, report, w, x;
ld.param.b32 site, [a0]; ld.param.b32 doubt, [a1]; ld.param.b32 r, [a2]; ld.param.b64 address, [a3];
ld.param.b64 pointer, [a4]; ld.param.b64 start, [a5]; ld.param.b64 end, [a6];
cvt.u64.u32 last, r; add.s64 last, last, address;
mov.u32 verdict, {stopping}; setp.eq.u32 p, doubt, {is_stopping}; @p bra REPORT;
mov.u32 verdict, {bad}; setp.eq.u32 p, doubt, {is_certain}; @p bra REPORT;
{look_up}
setp.ge.u64 p, address, other_start; setp.le.and.u64 p, last, other_end, p; setp.lt.and.u64 p, address, other_end, p; @p ret;
// It is in a block's padding, in a freed block, at NULL, or near the pointer's own block.
setp.ne.u64 p, other_start, 0; setp.lt.or.u64 p, address, 65536, p; @p bra REPORT;
sub.s64 w, start, 2097152; add.s64 x, end, 2097152;
setp.ne.u64 p, start, 0; setp.ge.and.s64 p, address, w, p; setp.lt.and.s64 p, address, x, p; @p bra REPORT;
mov.u32 verdict, {suspect};
REPORT:
shr.u64 w, address, 36; cvt.u32.u64 key, w; setp.eq.u32 p, verdict, {suspect}; selp.b32 key, key, 0, p;
shl.b32 key, key, 2; or.b32 key, key, verdict;
mov.u64 state, cuwhy_states; mul.wide.u32 w, site, 8; add.s64 state, state, w;
ld.volatile.global.u32 seen, [state+4]; setp.eq.u32 p, seen, key; @p bra REPORTED;
atom.global.exch.b32 seen, [state], key; setp.eq.u32 p, seen, key; mov.u32 r, 0; @p bra WAIT;
ld.const.u64 mailbox, [cuwhy_links+8]; atom.global.add.u32 r, [mailbox+{count}], 1; rem.u32 r, r, {REPORTS};
mul.wide.u32 report, r, {report_size}; add.s64 report, report, mailbox; add.s64 report, report, {reports};
st.volatile.global.u64 [report+56], 0;
ld.const.u64 w, [cuwhy_links+16]; cvt.u64.u32 x, site;
st.volatile.global.u64 [report], w; st.volatile.global.u64 [report+8], x;
st.volatile.global.u64 [report+16], address; st.volatile.global.u64 [report+24], pointer;
mov.u64 w, %gridid; and.b64 w, w, 255; shl.b64 w, w, 3; mov.u64 x, cuwhy_launches; add.s64 w, w, x;
ld.volatile.global.u64 w, [w]; st.volatile.global.u64 [report+32], w;
mov.u32 r, %tid.z; mov.u32 s, %tid.y; mad.lo.s32 s, r, 65536, s; mov.u32 r, %tid.x; mov.b64 w, {{r, s}};
st.volatile.global.u64 [report+40], w;
mov.u32 r, %ctaid.z; mov.u32 s, %ctaid.y; mad.lo.s32 s, r, 65536, s; mov.u32 r, %ctaid.x; mov.b64 w, {{r, s}};
st.volatile.global.u64 [report+48], w;
membar.sys; cvt.u64.u32 w, verdict; st.volatile.global.u64 [report+56], w; membar.sys;
setp.ne.u32 p, verdict, {suspect}; @p st.volatile.global.u64 [mailbox], 1; membar.sys;
st.volatile.global.u32 [state+4], key;
mov.u32 r, 0;
WAIT:
ld.volatile.global.u32 seen, [state+4]; add.s32 r, r, 1;
setp.ne.u32 p, seen, key; setp.lt.and.u32 p, r, 20000, p; @p bra WAIT;
REPORTED:
{stop}
ret;
}}
"
    )
}
