//! The PTX that every checked module has: the lookup in the table of bounds, and what follows a failed check.

use std::mem::offset_of;
use std::ops::Range;

use cuwhy_abi::bounds::{GRANULE_BITS, PAGE_BITS, PAGES, Shared};
use cuwhy_abi::kernels::{Extra, FIXED_LINKS, Mailbox, REPORTS, Report, Verdict};

use super::Variant;

/// How many failed checks can wait for the judge. They take stack, which a kernel with virtual calls has little of.
pub(super) const PENDING: usize = 4;
pub(super) const PENDING_DECLARATIONS: &str =
    ".local .align 8 .b8 cuwhy_pending[160];\n.reg .b64 %top;";
pub(super) const CLEAR: &str = "mov.u64 %top, cuwhy_pending;\n";

/// Notes which launch a grid is, for the reports of device functions, which can't see the kernel's parameters.
pub(super) const NOTE_LAUNCH: &str =
    "{ .reg .b64 launch, at, slots; ld.param.u64 launch, [cuwhy_extra];
mov.u64 at, %gridid; and.b64 at, at, 255; shl.b64 at, at, 3;
mov.u64 slots, cuwhy_launches; add.s64 at, at, slots; st.global.u64 [at], launch; }";

/// How sure a failed check is that the access is bad.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Doubt {
    #[default]
    None,
    /// The pointer may be meant for another block, so the access need only lie in some block.
    AboutBlock,
    /// As this bit of the launch's doubts says.
    Passed(usize),
    /// None for a pointer to a block's start, unless it is used backwards and some blocks touch.
    LookedUp,
    /// Not an access: an assert or a trap.
    Stopping,
}

/// The judge's flags. The bits below them hold the widest access's offset and its size less one, five bits each.
const IN_DOUBT: u32 = 1 << 10;
const LOOK_UP: u32 = 1 << 11;
const STOPPING: u32 = 1 << 12;
const SITE_SHIFT: u32 = 13;

/// What the judge is told of a check that failed. The strings are registers.
#[derive(Default)]
pub(super) struct Failure {
    pub site: usize,
    pub base: String,
    pub offsets: Range<i64>,
    /// An offset and a size.
    pub widest: (i64, u64),
    pub pointer: String,
    /// Bounds from the table are looked up again, which is cheaper than keeping them in registers.
    pub bounds: Option<[String; 2]>,
    pub doubt: Doubt,
}

impl Failure {
    pub(super) fn is_certain(&self) -> bool {
        self.doubt == Doubt::None
    }

    /// It goes through local memory, so that the hot path keeps nothing for the judge.
    pub(super) fn push(&self) -> String {
        let Self {
            site,
            base,
            offsets,
            widest: (offset, size),
            pointer,
            ..
        } = self;
        let flags = match self.doubt {
            Doubt::Stopping => STOPPING,
            Doubt::AboutBlock => IN_DOUBT,
            _ => 0,
        };
        let alignment = (offset.wrapping_sub(offsets.start) as u32 & 31) << 5
            | size.saturating_sub(1) as u32 & 31;
        let flags = (*site as u32) << SITE_SHIFT
            | flags
            | alignment
            | if self.bounds.is_none() { LOOK_UP } else { 0 };
        let mut text = format!("{{ .reg .b64 w; .reg .b32 f; mov.u32 f, {flags};\n");
        if let Doubt::Passed(bit) = self.doubt {
            let at = offset_of!(Extra, doubts);
            text += &format!(
                ".reg .b32 d; ld.param.u32 d, [cuwhy_extra+{at}]; bfe.u32 d, d, {bit}, 1; mad.lo.s32 f, d, {IN_DOUBT}, f;\n"
            );
        }
        if self.doubt != Doubt::Stopping {
            text += &format!(
                "add.s64 w, {base}, {}; st.local.u64 [%top], w; st.local.u64 [%top+8], {pointer};\n",
                offsets.start
            );
        }
        if let Some([start, end]) = &self.bounds {
            text += &format!("st.local.u64 [%top+16], {start}; st.local.u64 [%top+24], {end};\n");
        }
        let length = offsets.end.wrapping_sub(offsets.start);
        text + &format!(
            "st.local.u32 [%top+32], f; st.local.u32 [%top+36], {length}; add.s64 %top, %top, 40; }}\n"
        )
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Lookup {
    Exact,
    /// It may give the bounds of a block that is 256 GiB away, which sends the access to the judge.
    Quick,
    /// The same, and asks the caches to keep the table, which a kernel's own data would push out.
    Cached,
}

/// Sets two 64-bit registers to the bounds of the block at an address.
pub(super) fn look_up(address: &str, start: &str, end: &str, how: Lookup) -> String {
    let (numbers, blocks, page_mask) = (
        offset_of!(Shared, numbers),
        offset_of!(Shared, blocks),
        PAGES - 1,
    );
    let exact = "ld.global.nc.v2.u32 {first, mask}, [at+8]; setp.ne.u32 is_other, first, tag; @is_other mov.u32 index, mask;";
    let exact = if how == Lookup::Exact { exact } else { "" };
    let (prepare, load, policy) = match how {
        Lookup::Cached => (
            // What `createpolicy.fractional.L2::evict_last` gives; ptxas would work it out again at each use.
            ".reg .b64 policy; mov.u64 policy, 0x14F0000000000000;",
            "ld.global.nc.L1::evict_last.L2::cache_hint.L2::256B",
            ", policy",
        ),
        _ => ("", "ld.global.nc", ""),
    };
    format!(
        "{{ .reg .b64 table, at; .reg .b32 tag, index, first, mask; .reg .pred is_other; {prepare}
ld.const.u64 table, [cuwhy_links];
shr.u64 at, {address}, {PAGE_BITS}; cvt.u32.u64 tag, at; and.b32 index, tag, {page_mask};
mul.wide.u32 at, index, 16; add.s64 at, at, table; {load}.v2.u32 {{first, mask}}, [at]{policy};
cvt.u32.u64 index, {address}; shr.u32 index, index, {GRANULE_BITS}; and.b32 index, index, mask; or.b32 index, index, first;
{exact}
mul.wide.u32 at, index, 2; add.s64 at, at, table; {load}.u16 index, [at+{numbers}]{policy};
mul.wide.u32 at, index, 16; add.s64 at, at, table; {load}.v2.u64 {{{start}, {end}}}, [at+{blocks}]{policy}; }}"
    )
}

pub(super) fn declarations(variables: usize, sites: usize, variant: Variant) -> String {
    let judge = judge(variant, "%bottom", false);
    let (links, states) = (FIXED_LINKS + variables, 2 * sites.max(1));
    format!(
        ".visible .const .align 8 .u64 cuwhy_links[{links}];
.global .align 8 .u64 cuwhy_launches[256];
.global .align 4 .u32 cuwhy_states[{states}];
.func cuwhy_judge(.param .b64 bottom, .param .b64 top) {{
.reg .b64 %bottom, %top; ld.param.b64 %bottom, [bottom]; ld.param.b64 %top, [top];
{judge}ret; }}
"
    )
}

pub(super) const CALL_JUDGE: &str =
    "{ .reg .b64 bottom; mov.u64 bottom, cuwhy_pending; .param .b64 a; .param .b64 b;
st.param.b64 [a], bottom; st.param.b64 [b], %top; call cuwhy_judge, (a, b); }\n";

/// Decides about the pending failures.
///
/// One thread writes each site's report. The others wait for it, for a bounded time, since the first to go on may
/// stop the whole grid.
pub(super) fn judge(variant: Variant, bottom: &str, has_extra: bool) -> String {
    let [suspect, bad, stopping] =
        [Verdict::Suspect, Verdict::Bad, Verdict::Stopping].map(|it| it as u32);
    let (count, reports, report_size) = (
        offset_of!(Mailbox, count),
        offset_of!(Mailbox, reports),
        size_of::<Report>(),
    );
    let [of_pointer, of_address] =
        ["x", "address"].map(|register| look_up(register, "start", "end", Lookup::Exact));
    let has_touching_blocks = offset_of!(Shared, has_touching_blocks);
    // A direct launch runs the original while the table is behind, and a graph can't.
    let unless_stale = match variant.is_for_graph {
        true => format!(
            "ld.const.u64 w, [cuwhy_links+8]; ld.volatile.global.u32 r, [w+{}];
setp.ne.u32 p, r, 0; setp.ne.and.u32 p, verdict, {stopping}, p; @p bra NEXT;",
            offset_of!(Mailbox, is_table_stale)
        ),
        false => String::new(),
    };
    let stop = if variant.is_tolerant {
        String::new()
    } else {
        format!("setp.eq.u32 p, verdict, {bad}; @p trap;")
    };
    let if_inside = "ld.local.u32 r, [%top+36]; cvt.u64.u32 w, r; add.s64 w, w, address;
setp.ge.u64 p, address, start; setp.le.and.u64 p, w, end, p; setp.lt.and.u64 p, address, end, p;";
    let launch = match has_extra {
        true => "ld.param.u64 w, [cuwhy_extra];",
        false => {
            "mov.u64 w, %gridid; and.b64 w, w, 255; shl.b64 w, w, 3; mov.u64 x, cuwhy_launches; add.s64 w, w, x; ld.volatile.global.u64 w, [w];"
        }
    };
    format!(
        "{{ .reg .b32 flags, verdict, key, r, s; .reg .pred p, is_near; .reg .b64 address, start, end, state, report, w, x;
NEXT: .pragma \"nounroll\";
mov.u64 w, {bottom}; setp.eq.u64 p, %top, w; @p bra DONE;
sub.s64 %top, %top, 40; ld.local.u32 flags, [%top+32];
mov.u32 verdict, {stopping}; and.b32 r, flags, {STOPPING}; setp.ne.u32 p, r, 0; @p bra REPORT;
mov.u32 verdict, {bad}; ld.local.u64 address, [%top];
cvt.u32.u64 r, address; shr.u32 s, flags, 5; add.s32 r, r, s; and.b32 r, r, flags; and.b32 r, r, 31; setp.ne.u32 p, r, 0; @p bra REPORT;
and.b32 r, flags, {LOOK_UP}; setp.eq.u32 p, r, 0; @p bra GIVEN;
ld.local.u64 x, [%top+8];
{of_pointer}
{if_inside} @p bra NEXT;
ld.const.u64 w, [cuwhy_links]; ld.global.nc.u32 r, [w+{has_touching_blocks}]; setp.eq.u32 p, r, 0;
setp.ge.or.u64 p, address, start, p; setp.eq.and.u64 p, x, start, p; setp.ne.and.u64 p, start, 0, p; @!p or.b32 flags, flags, {IN_DOUBT};
bra BOUNDED;
GIVEN: ld.local.u64 start, [%top+16]; ld.local.u64 end, [%top+24];
BOUNDED: and.b32 r, flags, {IN_DOUBT}; setp.eq.u32 p, r, 0; @p bra REPORT;
sub.s64 w, start, 2097152; add.s64 x, end, 2097152;
setp.ne.u64 is_near, start, 0; setp.ge.and.s64 is_near, address, w, is_near; setp.lt.and.s64 is_near, address, x, is_near;
{of_address}
{if_inside} @p bra NEXT;
// It is in a block's padding, in a freed block, at NULL, or near the pointer's own block.
setp.ne.or.u64 p, start, 0, is_near; setp.lt.or.u64 p, address, 65536, p; @!p mov.u32 verdict, {suspect};
REPORT: {unless_stale}
ld.local.u32 key, [%top+4]; shr.u32 key, key, 4; setp.eq.u32 p, verdict, {suspect}; selp.b32 key, key, 0, p;
shl.b32 key, key, 2; or.b32 key, key, verdict;
shr.u32 flags, flags, {SITE_SHIFT}; mov.u64 state, cuwhy_states; mad.wide.u32 state, flags, 8, state;
ld.volatile.global.u32 s, [state+4]; setp.eq.u32 p, s, key; @p bra REPORTED;
atom.global.exch.b32 s, [state], key; setp.eq.u32 p, s, key; mov.u32 r, 0; @p bra WAIT;
ld.const.u64 report, [cuwhy_links+8]; atom.global.inc.u32 r, [report+{count}], 0xffffffff; rem.u32 r, r, {REPORTS};
mad.wide.u32 report, r, {report_size}, report; add.s64 report, report, {reports};
st.volatile.global.u64 [report+56], 0;
ld.const.u64 w, [cuwhy_links+16]; st.volatile.global.u64 [report], w; cvt.u64.u32 w, flags; st.volatile.global.u64 [report+8], w;
ld.local.u64 w, [%top]; st.volatile.global.u64 [report+16], w; ld.local.u64 w, [%top+8]; st.volatile.global.u64 [report+24], w;
{launch} st.volatile.global.u64 [report+32], w;
mov.u32 r, %tid.z; mov.u32 s, %tid.y; mad.lo.s32 s, r, 65536, s; mov.u32 r, %tid.x; mov.b64 w, {{r, s}}; st.volatile.global.u64 [report+40], w;
mov.u32 r, %ctaid.z; mov.u32 s, %ctaid.y; mad.lo.s32 s, r, 65536, s; mov.u32 r, %ctaid.x; mov.b64 w, {{r, s}}; st.volatile.global.u64 [report+48], w;
membar.sys; cvt.u64.u32 w, verdict; st.volatile.global.u64 [report+56], w; membar.sys;
ld.const.u64 report, [cuwhy_links+8]; setp.ne.u32 p, verdict, {suspect}; @p st.volatile.global.u64 [report], 1;
membar.sys; st.volatile.global.u32 [state+4], key; mov.u32 r, 0;
WAIT: .pragma \"nounroll\";
ld.volatile.global.u32 s, [state+4]; add.s32 r, r, 1;
setp.ne.u32 p, s, key; setp.lt.and.u32 p, r, 20000, p; @p bra WAIT;
REPORTED: {stop}
bra NEXT;
DONE: }}
"
    )
}
