//! Lays a kernel's code out: its runs, the branches between them, and its exits.

use std::ops::Range;

use iced_x86::Code::*;
use iced_x86::Register::EAX;

use super::arithmetic::write_flushing;
use super::assembler::{Assembler, Label, emit, in_context};
use super::flow::{
    StraightRun, conditions_of, find_shapes, nans_that_show, run_starting_at, runs_of,
    stays_in_code,
};
use super::gather::{can_gather, write_gatherer};
use super::held::Held;
use super::memory::AccessSite;
use super::shapes::{Known, Shapes, Stepped};
use super::{Attendance, ExitReason, NativeEntry, NativeExit, NativeKernel, context};
use crate::operation::{WarpAction, WarpOperation};
use crate::os::ExecutableCode;
use crate::routine::Routine;

/// The tables of a longer kernel would take too much memory, and a larger product too much time.
const MOST_OPERATIONS: usize = 20_000;
const MOST_OPERATIONS_TIMES_ROWS: usize = 20_000_000;
const MOST_UNFILLED_ROWS: usize = 200_000;

pub(super) struct Compiler<'a> {
    pub out: Assembler,
    /// These two are of the operation that is being compiled.
    pub pc: usize,
    pub known: Known<'a>,
    pub held: Held,
    /// Each label is to lead to the other, once the registers are as they were.
    pub returns: Vec<(Label, Held, Label)>,
    pub sites: Vec<AccessSite>,
    /// By `pc`.
    pub nans_that_show: Vec<bool>,
    pub gatherer: Label,
    pub ever_flushes: bool,
    /// These two are of the version that is being compiled.
    runs: Vec<StraightRun>,
    run_labels: Vec<Label>,
    exits: Vec<(Label, NativeExit)>,
    unfilled_rows: usize,
}

/// `constants` gives the shapes of the rows that never change. `None` if the kernel is too large, or
/// the system allows no new code.
pub(crate) fn compile(
    routine: &Routine,
    constants: impl Fn(Attendance) -> Shapes,
) -> Option<NativeKernel> {
    let operations = &routine.operations;
    let rows = routine.narrow_rows + routine.wide_rows;
    if operations.len() > MOST_OPERATIONS || operations.len() * rows > MOST_OPERATIONS_TIMES_ROWS {
        return None;
    }
    let runs = runs_of(operations);
    let conditions = conditions_of(&runs, operations);
    let constants = [Attendance::WholeWarp, Attendance::AnyLanes]
        .map(|attendance| (attendance, constants(attendance)));
    let [mut of_whole_warps, of_any_lanes] =
        constants.each_ref().map(|(attendance, constants)| Known {
            attendance: *attendance,
            conditions: &conditions,
            constants,
            computed: Shapes::default(),
        });
    // A warp that starts in the code is given only the first lanes of these.
    let of_the_block = routine
        .block_constants
        .iter()
        .map(|row| (row.slot, Stepped::UNIFORM));
    of_whole_warps.computed = of_the_block.collect();
    let ever_flushes = operations.iter().any(|operation| matches!(operation.action, WarpAction::Compute { shortcut: Some(vector_loop), .. } if vector_loop.flushes));
    let mut out = Assembler::new();
    let mut compiler = Compiler {
        gatherer: write_gatherer(&mut out),
        ever_flushes,
        out,
        pc: 0,
        known: of_whole_warps,
        held: Held::default(),
        returns: Vec::new(),
        sites: Vec::new(),
        nans_that_show: nans_that_show(&runs, operations),
        runs: runs.clone(),
        run_labels: Vec::new(),
        exits: Vec::new(),
        unfilled_rows: 0,
    };
    let for_whole_warps = compiler.version(operations)?;
    (compiler.known, compiler.runs, compiler.unfilled_rows) = (of_any_lanes, runs, 0);
    let for_any_lanes = compiler.version(operations)?;

    let Compiler {
        mut out,
        exits,
        returns,
        sites,
        ..
    } = compiler;
    for (label, held, onwards) in returns {
        out.place(label);
        held.write_reloads(&mut out);
        out.jump(Jmp_rel32_64, onwards);
    }
    for (number, (label, _)) in (0u32..).zip(&exits) {
        out.place(*label);
        emit!(out, Mov_r32_imm32, EAX, number);
        if ever_flushes {
            write_flushing(&mut out, false);
        }
        emit!(out, VEX_Vzeroupper);
        emit!(out, Retnq);
    }
    let assembled = out.finish()?;
    Some(NativeKernel {
        code: ExecutableCode::new(&assembled.bytes)?,
        constants: assembled.constants,
        positions: assembled.positions,
        for_whole_warps,
        for_any_lanes,
        exits: exits.into_iter().map(|(_, exit)| exit).collect(),
        sites,
    })
}

impl Compiler<'_> {
    /// Returns its entries, by `pc`.
    fn version(&mut self, operations: &[WarpOperation]) -> Option<Vec<Option<NativeEntry>>> {
        find_shapes(&mut self.runs, operations, &self.known);
        self.run_labels = self.runs.iter().map(|_| self.out.new_label()).collect();
        let mut entries: Vec<_> = operations.iter().map(|_| None).collect();
        for index in 0..self.runs.len() {
            let label = self.run_labels[index];
            self.out.place(label);
            let run = self.runs[index].operations.clone();
            let Some(shapes) = self.runs[index].shapes.clone() else {
                continue;
            };
            if stays_in_code(&operations[run.start].action) {
                let expected = shapes.to_rows();
                self.unfilled_rows += expected.len();
                entries[run.start] = Some(NativeEntry { label, expected });
            }
            self.known.computed = shapes;
            self.held = Held::default();
            if self.known.attendance == Attendance::AnyLanes {
                let at_the_meeting =
                    self.exit_at(run.start, ExitReason::Leave, self.known.computed.clone());
                emit!(
                    self.out,
                    Cmp_rm32_imm32,
                    in_context(context::MEETING),
                    run.start as u32
                );
                self.out.jump(Jbe_rel32_64, at_the_meeting);
            }
            self.straight_run(run, operations)?;
        }
        Some(entries)
    }

    fn straight_run(&mut self, run: Range<usize>, operations: &[WarpOperation]) -> Option<()> {
        for pc in run.clone() {
            self.pc = pc;
            if self.unfilled_rows > MOST_UNFILLED_ROWS {
                return None;
            }
            let operation = &operations[pc];
            let is_compiled = match (&operation.action, operation.guard) {
                (&WarpAction::Branch { target }, None) => {
                    self.go_to(target as usize);
                    return Some(());
                }
                (&WarpAction::Branch { target }, Some(guard)) => {
                    self.branch_if(guard, target as usize);
                    true
                }
                (WarpAction::Collective(_), None) => false,
                (action, guard) if !stays_in_code(action) => {
                    let finishes = *action == WarpAction::Return
                        && guard.is_none()
                        && self.known.attendance == Attendance::WholeWarp;
                    let exit = self.exit(if finishes {
                        ExitReason::Finished
                    } else {
                        ExitReason::Leave
                    });
                    self.out.jump(Jmp_rel32_64, exit);
                    return Some(());
                }
                (WarpAction::Order(_), _) => true,
                (
                    WarpAction::Compute {
                        shortcut: Some(vector_loop),
                        ..
                    },
                    None,
                ) => {
                    let result = self.known.result_of(operation);
                    self.compute(
                        vector_loop,
                        result,
                        self.known.must_keep_idle_lanes(operation),
                    )
                }
                (WarpAction::Access(access), None) if self.known.is_compiled(access) => {
                    self.access(access)?;
                    true
                }
                (WarpAction::Access(access), None) if can_gather(access, self.known.attendance) => {
                    self.gather(operation, access);
                    true
                }
                _ => false,
            };
            if is_compiled {
                self.known.advance(operation);
            } else {
                self.ask_for_help(operation);
            }
        }
        // The next run's code comes next.
        self.prepare_for(run.end);
        Some(())
    }

    /// To be jumped to before the present operation has changed anything.
    pub(super) fn exit(&mut self, reason: ExitReason) -> Label {
        self.exit_at(self.pc, reason, self.known.computed.clone())
    }

    pub(super) fn exit_at(&mut self, pc: usize, reason: ExitReason, shapes: Shapes) -> Label {
        let label = self.out.new_label();
        let unfilled = shapes.to_rows();
        self.unfilled_rows += unfilled.len();
        self.exits.push((
            label,
            NativeExit {
                pc: pc as u32,
                reason,
                unfilled,
            },
        ));
        label
    }

    fn ask_for_help(&mut self, operation: &WarpOperation) {
        // The first lane of a stepped result needs only the sources' first lanes.
        if self.known.result_of(operation).is_none() {
            for slot in operation.needed_slots() {
                self.fill(slot);
            }
        }
        self.known.advance(operation);
        let resume = self.out.new_label();
        let exit = self.exit(ExitReason::Help { resume, site: None });
        self.out.jump(Jmp_rel32_64, exit);
        self.out.place(resume);
        self.held = Held::default();
    }

    /// Returns the index of the run that starts there.
    fn prepare_for(&mut self, pc: usize) -> usize {
        let index = run_starting_at(&self.runs, pc);
        for (slot, _) in self.runs[index]
            .to_be_filled(&self.known.computed)
            .to_rows()
        {
            self.fill(slot);
        }
        index
    }

    pub(super) fn go_to(&mut self, target: usize) {
        let index = self.prepare_for(target);
        let label = self.run_labels[index];
        if target > self.pc {
            return self.out.jump(Jmp_rel32_64, label);
        }
        emit!(self.out, Dec_rm64, in_context(context::FUEL));
        self.out.jump(Jne_rel32_64, label);
        let shapes = self.runs[index].shapes.clone().unwrap_or_default();
        let out_of_fuel = self.exit_at(target, ExitReason::Leave, shapes);
        self.out.jump(Jmp_rel32_64, out_of_fuel);
    }
}
