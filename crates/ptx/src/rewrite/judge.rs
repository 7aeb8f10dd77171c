//! What follows a failed check. The failure is put on a small stack in local memory, so that the
//! hot path keeps nothing for it. The judge then settles doubts, and writes reports to the mailbox.

use std::mem::offset_of;

use cuwhy_abi::bounds::Shared;
use cuwhy_abi::kernels::{CheckReport, Extra, Mailbox, REPORTS, Verdict};

use super::builder::{
    B32, B64, CodeLabel, FunctionBuilder, IntoOperand, Reg, S32, S64, U32, U64, Via, array, at,
    instruction, pair, symbol,
};
use super::lookup::{BoundRegisters, LinkedWord, Lookup, linked, look_up};
use super::outcome::Variant;
use crate::ir::Comparison::{Equal, GreaterOrEqual, Less, LessOrEqual, NotEqual};
use crate::ir::{
    Axis, Combination, Instruction, MemoryScope, Opcode, ProductPart, PtxFunction, PtxOperand,
    PtxVariable, ScalarType, SpaceName, SpecialRegister, StateSpace,
};

/// How many failed checks can wait for the judge. They take stack, which a kernel with virtual
/// calls has little of.
pub(super) const PENDING: usize = 4;

const JUDGE: &str = "cuwhy_judge";
/// For recent grids, which launch each is.
const LAUNCHES: &str = "cuwhy_launches";
const LAUNCH_SLOTS: usize = 256;
/// A [`SiteState`] for each site.
const STATES: &str = "cuwhy_states";

/// An address this close to a block is taken to be meant for it.
const NEAR_BYTES: u32 = 2 << 20;
/// The addresses below this are NULL plus an offset.
const NULL_BYTES: u32 = 1 << 16;
/// How often a thread looks whether another has finished its report.
const PATIENCE: u32 = 20_000;

/// The layout of a failure on the stack.
#[repr(C)]
struct PendingFailure {
    /// Of the first byte.
    address: u64,
    pointer: u64,
    start: u64,
    end: u64,
    flags: u32,
    length: u32,
}

/// The flags of a [`PendingFailure`]. Its lowest bits hold the widest access's size less one, and
/// then that access's distance from the address, each modulo 32.
const ALIGNMENT_BITS: u32 = 5;
const ALIGNMENT_MASK: u32 = (1 << ALIGNMENT_BITS) - 1;
const IN_DOUBT: u32 = 1 << 10;
const LOOK_UP: u32 = 1 << 11;
const STOPPING: u32 = 1 << 12;
const SITE_SHIFT: u32 = 13;

/// The keys of the report that a thread has begun to write for a site, and of the last finished.
#[repr(C)]
struct SiteState {
    claimed: u32,
    finished: u32,
}

/// How sure a failed check is that the access is bad.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Doubt {
    None,
    /// The pointer may be meant for another block, so the access need only lie in some block.
    AboutBlock,
    /// As this bit of the launch's doubts says.
    Passed(usize),
    /// None for a pointer to a block's start, unless it is used backwards and some blocks touch.
    LookedUp,
}

/// What the judge is told of a check that failed.
pub(super) struct FailedCheck {
    pub site: usize,
    pub base: Reg,
    /// Of the first byte, from the base.
    pub offset: i64,
    pub length: PtxOperand,
    /// Of the access that needs most alignment.
    pub widest_offset: i64,
    pub widest_size: u64,
    pub pointer: Reg,
    /// Bounds from the table are looked up again, which is cheaper than keeping them in registers.
    pub bounds: Option<BoundRegisters>,
    pub doubt: Doubt,
}

impl FailedCheck {
    fn flags(&self) -> u32 {
        let distance = self.widest_offset.wrapping_sub(self.offset) as u32;
        let mut flags = (self.site as u32) << SITE_SHIFT;
        flags |= (distance & ALIGNMENT_MASK) << ALIGNMENT_BITS;
        flags |= self.widest_size.saturating_sub(1) as u32 & ALIGNMENT_MASK;
        if self.doubt == Doubt::AboutBlock {
            flags |= IN_DOUBT;
        }
        if self.bounds.is_none() {
            flags |= LOOK_UP;
        }
        flags
    }
}

pub(super) fn variables(sites: usize) -> [PtxVariable; 2] {
    let state_words = sites.max(1) * size_of::<SiteState>() / 4;
    let mut states = array(STATES, StateSpace::Global, U32, state_words);
    states.alignment = 4;
    [
        array(LAUNCHES, StateSpace::Global, U64, LAUNCH_SLOTS),
        states,
    ]
}

/// The judge as a function, which takes the bottom and the top of its caller's failures.
pub(super) fn function(variant: Variant) -> PtxFunction {
    let outline = PtxFunction {
        name: JUDGE.into(),
        variables: vec![word_parameter(), word_parameter()],
        parameters: 0..2,
        ..PtxFunction::default()
    };
    let mut code = FunctionBuilder::new(outline, 0);
    let bottom = code.load(Via::Parameter, B64, at(PtxOperand::Variable(0, 0), 0));
    let top = code.load(Via::Parameter, B64, at(PtxOperand::Variable(1, 0), 0));
    let failures = FailureStack {
        bottom: bottom.operand(),
        top,
        extra: None,
        variant,
    };
    failures.judge_in_place(&mut code);
    code.push(instruction!(Opcode::Ret, []));
    code.finish()
}

fn word_parameter() -> PtxVariable {
    array("", StateSpace::Parameter, B64, 1)
}

/// One function's pending failures.
pub(super) struct FailureStack {
    bottom: PtxOperand,
    top: Reg,
    /// The parameter that holds an [`Extra`], in a kernel that is launched directly.
    extra: Option<PtxOperand>,
    variant: Variant,
}

/// The registers and labels of one copy of the judge.
struct Trial {
    flags: Reg,
    verdict: Reg,
    /// Goes on with the next failure.
    next: CodeLabel,
    report: CodeLabel,
}

impl FailureStack {
    pub(super) fn new(
        code: &mut FunctionBuilder,
        extra: Option<PtxOperand>,
        variant: Variant,
    ) -> Self {
        let bytes = PENDING * size_of::<PendingFailure>();
        Self {
            bottom: code.declare(array("", StateSpace::Local, ScalarType::B8, bytes)),
            top: code.register(B64),
            extra,
            variant,
        }
    }

    pub(super) fn clear(&self, code: &mut FunctionBuilder) {
        code.assign(U64, self.top, self.bottom.clone());
    }

    pub(super) fn push(&self, code: &mut FunctionBuilder, failure: &FailedCheck) {
        let mut flags = code.copy(U32, failure.flags());
        if let (Doubt::Passed(bit), Some(extra)) = (failure.doubt, &self.extra) {
            let doubts = code.load(
                Via::Parameter,
                U32,
                at(extra.clone(), offset_of!(Extra, doubts)),
            );
            let own_doubt = code.value(U32, instruction!(Opcode::Bfe, [U32], doubts, bit, 1));
            flags = code.multiply_add(own_doubt, IN_DOUBT, flags);
        }
        let address = code.add(S64, failure.base, failure.offset);
        let mut words = vec![
            (offset_of!(PendingFailure, address), address),
            (offset_of!(PendingFailure, pointer), failure.pointer),
        ];
        if let Some(bounds) = failure.bounds {
            words.push((offset_of!(PendingFailure, start), bounds.start));
            words.push((offset_of!(PendingFailure, end), bounds.end));
        }
        for (field, word) in words {
            code.store(Via::Local, U64, at(self.top, field), word);
        }
        self.finish_push(code, flags, failure.length.clone());
    }

    /// For an assert or a trap.
    pub(super) fn push_stop(&self, code: &mut FunctionBuilder, site: usize) {
        let flags = code.copy(U32, (site as u32) << SITE_SHIFT | STOPPING | LOOK_UP);
        self.finish_push(code, flags, PtxOperand::Integer(0));
    }

    fn finish_push(&self, code: &mut FunctionBuilder, flags: Reg, length: PtxOperand) {
        let top = self.top;
        code.store(
            Via::Local,
            U32,
            at(top, offset_of!(PendingFailure, flags)),
            flags,
        );
        code.store(
            Via::Local,
            U32,
            at(top, offset_of!(PendingFailure, length)),
            length,
        );
        code.push(instruction!(
            Opcode::Add,
            [S64],
            top,
            top,
            size_of::<PendingFailure>()
        ));
    }

    /// Of the failure that the judge is at.
    fn field(&self, code: &mut FunctionBuilder, of_type: ScalarType, offset: usize) -> Reg {
        code.load(Via::Local, of_type, at(self.top, offset))
    }

    /// Notes which launch a grid is, for the reports of device functions, which can't see the
    /// kernel's parameters.
    pub(super) fn note_launch(&self, code: &mut FunctionBuilder) {
        if let Some(launch) = self.passed_launch(code) {
            let slot = launch_slot(code);
            code.store(Via::Global, U64, at(slot, 0), launch);
        }
    }

    fn passed_launch(&self, code: &mut FunctionBuilder) -> Option<Reg> {
        let extra = self.extra.clone()?;
        Some(code.load(Via::Parameter, U64, at(extra, offset_of!(Extra, launch))))
    }

    pub(super) fn call_judge(&self, code: &mut FunctionBuilder) {
        self.note_launch(code);
        let bottom = code.copy(U64, self.bottom.clone());
        let mut arguments = Vec::new();
        for value in [bottom, self.top] {
            let argument = code.declare(word_parameter());
            code.store(Via::Parameter, B64, at(argument.clone(), 0), value);
            arguments.push(argument);
        }
        code.push(instruction!(
            Opcode::Call,
            [],
            symbol(JUDGE),
            PtxOperand::List(arguments)
        ));
    }

    /// Decides about each pending failure.
    pub(super) fn judge_in_place(&self, code: &mut FunctionBuilder) {
        let (next, done, top) = (code.label(), code.label(), self.top);
        code.place(next);
        code.forbid_unrolling();
        let bottom = code.copy(U64, self.bottom.clone());
        let is_empty = code.compare(Equal, U64, top, bottom);
        code.jump_if(is_empty, done);
        code.push(instruction!(
            Opcode::Sub,
            [S64],
            top,
            top,
            size_of::<PendingFailure>()
        ));

        let trial = Trial {
            flags: self.field(code, U32, offset_of!(PendingFailure, flags)),
            verdict: code.copy(U32, Verdict::Stopping as u32),
            next,
            report: code.label(),
        };
        let stopping = code.and(B32, trial.flags, STOPPING);
        let is_stopping = code.compare(NotEqual, U32, stopping, 0);
        code.jump_if(is_stopping, trial.report);
        self.weigh_access(code, &trial);

        code.place(trial.report);
        // A direct launch runs the original while the table is behind, and a graph can't.
        if self.variant.is_for_graph {
            skip_if_table_is_stale(code, &trial);
        }
        self.report_once(code, &trial);
        if !self.variant.is_tolerant {
            let is_bad = code.compare(Equal, U32, trial.verdict, Verdict::Bad as u32);
            code.push_if(is_bad, instruction!(Opcode::Trap, []));
        }
        code.jump(next);
        code.place(done);
    }

    /// Sets the verdict and goes to the report, or lets the access pass.
    fn weigh_access(&self, code: &mut FunctionBuilder, trial: &Trial) {
        code.assign(U32, trial.verdict, Verdict::Bad as u32);
        let address = self.field(code, U64, offset_of!(PendingFailure, address));
        let low_half = code.convert(U32, U64, address);
        let distance = code.binary(Opcode::Shr, U32, trial.flags, ALIGNMENT_BITS);
        let widest = code.add(S32, low_half, distance);
        let masked = code.and(B32, widest, trial.flags);
        let rest = code.and(B32, masked, ALIGNMENT_MASK);
        let is_misaligned = code.compare(NotEqual, U32, rest, 0);
        code.jump_if(is_misaligned, trial.report);

        let own = self.pointers_bounds(code, trial, address);
        jump_unless_flag(code, trial.flags, IN_DOUBT, trial.report);
        let near_start = code.binary(Opcode::Sub, S64, own.start, NEAR_BYTES);
        let near_end = code.add(S64, own.end, NEAR_BYTES);
        let has_block = code.compare(NotEqual, U64, own.start, 0);
        let is_above = code.compare_and(GreaterOrEqual, S64, address, near_start, has_block);
        let is_near = code.compare_and(Less, S64, address, near_end, is_above);

        let reached = BoundRegisters::new(code);
        look_up(code, address, reached, Lookup::Exact);
        self.pass_if_inside(code, trial, address, reached);
        // It is in a block's padding, in a freed block, at NULL, or near the pointer's own block.
        let is_by_block = code.compare_or(NotEqual, U64, reached.start, 0, is_near);
        let is_bad = code.compare_or(Less, U64, address, NULL_BYTES, is_by_block);
        let suspect = instruction!(Opcode::Mov, [U32], trial.verdict, Verdict::Suspect as u32);
        code.push_unless(is_bad, suspect);
    }

    /// The bounds that were given, or else those of the pointer's block. Looking them up may let
    /// the access pass, or put it in doubt.
    fn pointers_bounds(
        &self,
        code: &mut FunctionBuilder,
        trial: &Trial,
        address: Reg,
    ) -> BoundRegisters {
        let bounds = BoundRegisters::new(code);
        let (given, bounded) = (code.label(), code.label());
        jump_unless_flag(code, trial.flags, LOOK_UP, given);

        let pointer = self.field(code, U64, offset_of!(PendingFailure, pointer));
        look_up(code, pointer, bounds, Lookup::Exact);
        self.pass_if_inside(code, trial, address, bounds);
        let table = linked(code, LinkedWord::Table);
        let touching = code.load(
            Via::ReadOnly,
            U32,
            at(table, offset_of!(Shared, has_touching_blocks)),
        );
        let are_apart = code.compare(Equal, U32, touching, 0);
        let is_no_end = code.compare_or(GreaterOrEqual, U64, address, bounds.start, are_apart);
        let is_start = code.compare_and(Equal, U64, pointer, bounds.start, is_no_end);
        let is_certain = code.compare_and(NotEqual, U64, bounds.start, 0, is_start);
        let doubt = instruction!(Opcode::Or, [B32], trial.flags, trial.flags, IN_DOUBT);
        code.push_unless(is_certain, doubt);
        code.jump(bounded);

        code.place(given);
        let start = self.field(code, U64, offset_of!(PendingFailure, start));
        code.assign(U64, bounds.start, start);
        let end = self.field(code, U64, offset_of!(PendingFailure, end));
        code.assign(U64, bounds.end, end);
        code.place(bounded);
        bounds
    }

    fn pass_if_inside(
        &self,
        code: &mut FunctionBuilder,
        trial: &Trial,
        address: Reg,
        bounds: BoundRegisters,
    ) {
        let length = self.field(code, U32, offset_of!(PendingFailure, length));
        let length = code.convert(U64, U32, length);
        let beyond = code.add(S64, length, address);
        let starts_inside = code.compare(GreaterOrEqual, U64, address, bounds.start);
        let ends_inside = code.compare_and(LessOrEqual, U64, beyond, bounds.end, starts_inside);
        // The sum may have wrapped round.
        let is_inside = code.compare_and(Less, U64, address, bounds.end, ends_inside);
        code.jump_if(is_inside, trial.next);
    }

    /// One thread writes each site's report. The others wait for it, for a bounded time, since the
    /// first to go on may stop the whole grid.
    fn report_once(&self, code: &mut FunctionBuilder, trial: &Trial) {
        let (wait, reported) = (code.label(), code.label());
        let key = self.report_key(code, trial);
        let site = code.binary(Opcode::Shr, U32, trial.flags, SITE_SHIFT);
        let states = code.copy(U64, symbol(STATES));
        let state = element(code, states, site, size_of::<SiteState>());
        let finished_key = at(state, offset_of!(SiteState, finished));

        let finished = code.load(Via::Volatile, U32, finished_key.clone());
        let is_reported = code.compare(Equal, U32, finished, key);
        code.jump_if(is_reported, reported);
        let claimed_key = at(state, offset_of!(SiteState, claimed));
        let claim = instruction!(
            Opcode::Atom,
            [SpaceName::Global, Combination::Exchange, B32],
            claimed_key,
            key
        );
        let claimed = code.value(B32, claim);
        let is_claimed = code.compare(Equal, U32, claimed, key);
        let tries = code.copy(U32, 0);
        code.jump_if(is_claimed, wait);

        self.write_report(code, trial.verdict, site);
        code.store(Via::Volatile, U32, finished_key.clone(), key);
        code.assign(U32, tries, 0);

        code.place(wait);
        code.forbid_unrolling();
        let finished = code.load(Via::Volatile, U32, finished_key);
        code.push(instruction!(Opcode::Add, [S32], tries, tries, 1));
        let is_unfinished = code.compare(NotEqual, U32, finished, key);
        let goes_on = code.compare_and(Less, U32, tries, PATIENCE, is_unfinished);
        code.jump_if(goes_on, wait);
        code.place(reported);
    }

    /// What tells one of a site's reports from another: the verdict, and for a suspect the 64 GiB
    /// that its address is in.
    fn report_key(&self, code: &mut FunctionBuilder, trial: &Trial) -> Reg {
        let high_half = self.field(code, U32, offset_of!(PendingFailure, address) + 4);
        let region = code.binary(Opcode::Shr, U32, high_half, 4);
        let is_suspect = code.compare(Equal, U32, trial.verdict, Verdict::Suspect as u32);
        let region = code.value(
            B32,
            instruction!(Opcode::Selp, [B32], region, 0, is_suspect),
        );
        let shifted = code.binary(Opcode::Shl, B32, region, 2);
        code.or(B32, shifted, trial.verdict)
    }

    fn write_report(&self, code: &mut FunctionBuilder, verdict: Reg, site: Reg) {
        let mailbox = linked(code, LinkedWord::Mailbox);
        let count = at(mailbox, offset_of!(Mailbox, count));
        let take = instruction!(
            Opcode::Atom,
            [SpaceName::Global, Combination::Increment, U32],
            count,
            u32::MAX
        );
        let number = code.value(U32, take);
        let slot = code.binary(Opcode::Rem, U32, number, REPORTS);
        let report = element(code, mailbox, slot, size_of::<CheckReport>());
        let report = code.add(S64, report, offset_of!(Mailbox, reports));
        let write = |code: &mut FunctionBuilder, field: usize, value: Reg| {
            code.store(Via::Volatile, U64, at(report, field), value);
        };

        code.store(
            Via::Volatile,
            U64,
            at(report, offset_of!(CheckReport, verdict)),
            0,
        );
        let copy = linked(code, LinkedWord::CopyNumber);
        write(code, offset_of!(CheckReport, copy), copy);
        let site = code.convert(U64, U32, site);
        write(code, offset_of!(CheckReport, site), site);
        let address = self.field(code, U64, offset_of!(PendingFailure, address));
        write(code, offset_of!(CheckReport, address), address);
        let pointer = self.field(code, U64, offset_of!(PendingFailure, pointer));
        write(code, offset_of!(CheckReport, pointer), pointer);
        let launch = self.passed_launch(code).unwrap_or_else(|| {
            let slot = launch_slot(code);
            code.load(Via::Volatile, U64, at(slot, 0))
        });
        write(code, offset_of!(CheckReport, launch), launch);
        let thread = packed_index(code, SpecialRegister::ThreadIndex);
        write(code, offset_of!(CheckReport, thread), thread);
        let block = packed_index(code, SpecialRegister::BlockIndex);
        write(code, offset_of!(CheckReport, block), block);

        // The verdict says that the report is whole, so it comes last.
        fence(code);
        let wide_verdict = code.convert(U64, U32, verdict);
        write(code, offset_of!(CheckReport, verdict), wide_verdict);
        fence(code);
        let mailbox = linked(code, LinkedWord::Mailbox);
        let is_news = code.compare(NotEqual, U32, verdict, Verdict::Suspect as u32);
        let operands = vec![at(mailbox, offset_of!(Mailbox, has_news)), 1.operand()];
        let announce = Instruction::new(Opcode::St, Via::Volatile.modifiers(U64, 1), operands);
        code.push_if(is_news, announce);
        fence(code);
    }
}

fn jump_unless_flag(code: &mut FunctionBuilder, flags: Reg, flag: u32, target: CodeLabel) {
    let bit = code.and(B32, flags, flag);
    let is_clear = code.compare(Equal, U32, bit, 0);
    code.jump_if(is_clear, target);
}

fn skip_if_table_is_stale(code: &mut FunctionBuilder, trial: &Trial) {
    let mailbox = linked(code, LinkedWord::Mailbox);
    let stale = code.load(
        Via::Volatile,
        U32,
        at(mailbox, offset_of!(Mailbox, is_table_stale)),
    );
    let is_stale = code.compare(NotEqual, U32, stale, 0);
    let is_unfounded = code.compare_and(
        NotEqual,
        U32,
        trial.verdict,
        Verdict::Stopping as u32,
        is_stale,
    );
    code.jump_if(is_unfounded, trial.next);
}

/// The address of this grid's entry among the launches.
fn launch_slot(code: &mut FunctionBuilder) -> Reg {
    let grid = code.copy(U64, SpecialRegister::GridNumber);
    let index = code.and(B64, grid, LAUNCH_SLOTS - 1);
    let offset = code.binary(Opcode::Shl, B64, index, 3);
    let launches = code.copy(U64, symbol(LAUNCHES));
    code.add(S64, offset, launches)
}

fn element(code: &mut FunctionBuilder, start: Reg, index: Reg, bytes: usize) -> Reg {
    code.value(
        U64,
        instruction!(Opcode::Mad, [ProductPart::Wide, U32], index, bytes, start),
    )
}

/// x, then y and z in 16 bits each.
fn packed_index(code: &mut FunctionBuilder, index: fn(Axis) -> SpecialRegister) -> Reg {
    let z = code.copy(U32, index(Axis::Z));
    let y = code.copy(U32, index(Axis::Y));
    let y_and_z = code.multiply_add(z, 1 << 16, y);
    let x = code.copy(U32, index(Axis::X));
    code.copy(B64, pair(x, y_and_z))
}

fn fence(code: &mut FunctionBuilder) {
    code.push(instruction!(Opcode::Membar, [MemoryScope::System]));
}
