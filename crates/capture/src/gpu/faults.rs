//! Turns what kernels have written to the mailbox into evidence.

use std::mem::offset_of;

use cuwhy_abi::kernels::{self, CheckReport, Mailbox, REPORTS, Verdict};
use cuwhy_abi::ledger::Ledger;
use cuwhy_cuda::Error;
use cuwhy_evidence::{Frame, KernelFault, Place, Problem, Stack};
use cuwhy_ptx::ir::Opcode;

use super::access::ReportedAccess;
use super::checker::{Checker, Planned};
use super::code::Ptx;
use super::stop::{Ring, Stop};
use crate::observe::Observer;

/// The reports that the mailbox still has, oldest first, each with its number.
fn reports(mailbox: &Mailbox) -> impl DoubleEndedIterator<Item = (u64, &CheckReport)> {
    let count = mailbox.count.get();
    let numbers = count.saturating_sub(REPORTS as u64)..count;
    numbers.map(|number| (number, &mailbox.reports[number as usize % REPORTS]))
}

fn is_news(report: &CheckReport) -> bool {
    matches!(report.verdict(), Some(Verdict::Bad | Verdict::Stopping))
}

/// A thread's or a block's index, as a report packs it.
fn coordinates(word: u64) -> [u32; 3] {
    [
        word as u32,
        u32::from((word >> 32) as u16),
        (word >> 48) as u32,
    ]
}

/// For a fault in a function that the kernel called. The kernel's own frame is not known, but the line of its first
/// call lets the rules find its parameters' names.
fn kernels_frame(ptx: &Ptx, name: &str) -> Option<Frame> {
    let (module, kernel) = ptx.function(name)?;
    let mut instructions = kernel.instructions.iter();
    let call = instructions.position(|instruction| instruction.call_operands().is_some())?;
    module.source_frames(kernel, call).pop()
}

/// A graph's kernel does not know its launch, which is then the latest that was given the report's pointer.
fn launch_of(
    stop: Stop,
    report: &CheckReport,
    (plan, planned): (u64, &Planned),
) -> Option<kernels::LaunchHeader> {
    let ring = if planned.variant.is_for_graph {
        Ring::Nodes
    } else {
        Ring::Launches
    };
    let own = stop
        .launches(ring)
        .filter(|record| record.plan.get() == plan);
    own.max_by_key(|record| {
        let number = record.number.get();
        let has_pointer = record
            .parameters
            .iter()
            .any(|value| value.get() == report.pointer.get());
        (number == report.launch.get(), has_pointer, number)
    })
}

impl Checker {
    /// `error` is that of a call that has just failed because of a kernel. Returns the faults that are new.
    pub(crate) fn faults(
        &mut self,
        stop: Stop,
        observer: &Observer,
        error: Option<Error>,
    ) -> Vec<KernelFault> {
        let Some(mailbox) = stop.in_ledger::<Mailbox>(offset_of!(Ledger, mailbox)) else {
            return Vec::new();
        };
        let mut faults = Vec::new();
        for (number, report) in reports(&mailbox) {
            if number >= self.reports_seen && is_news(report) {
                faults.extend(self.reported(stop, report, observer));
            }
        }
        // One that is still being written is read next time.
        let unfinished = reports(&mailbox).find(|(_, report)| report.verdict().is_none());
        let finished = unfinished.map_or(mailbox.count.get(), |(number, _)| number);
        self.reports_seen = self.reports_seen.max(finished);

        let explains_an_error = |report: &CheckReport| match report.verdict() {
            Some(Verdict::Stopping) => true,
            Some(Verdict::Bad) => !stop.allowances.has_kernel_kinds(),
            _ => false,
        };
        if let Some(error) = error
            && !reports(&mailbox).any(|(_, report)| explains_an_error(report))
            && faults.iter().all(|fault| stop.allowances.covers(fault))
        {
            let suspect = match error {
                Error::IllegalAddress => self.latest_suspect(stop, &mailbox, observer),
                _ => None,
            };
            faults.extend(suspect.or_else(|| self.unlocated(stop, observer, error)));
        }
        faults
    }

    /// Memory that only the driver knows is set aside in the process; the host's own and unmapped memory are not.
    fn latest_suspect(
        &self,
        stop: Stop,
        mailbox: &Mailbox,
        observer: &Observer,
    ) -> Option<KernelFault> {
        for (_, report) in reports(mailbox).rev() {
            if report.verdict() == Some(Verdict::Suspect)
                && let Some(fault) = self.reported(stop, report, observer)
                && matches!(&fault.problem, Problem::Access(access) if access.place != Place::Reserved)
            {
                return Some(fault);
            }
        }
        None
    }

    fn reported(
        &self,
        stop: Stop,
        report: &CheckReport,
        observer: &Observer,
    ) -> Option<KernelFault> {
        let copy = self.issued_copy(report.copy.get())?;
        let planned = self.planned(copy.plan)?;
        let rewritten = planned.rewrite_to_check(stop.thread, copy.checked).ok()?;
        let site = rewritten.sites.get(report.site.get() as usize)?;
        let ptx = planned.ptx(stop.thread).ok()?;
        let module = ptx.units.get(site.unit)?;
        let function = module.functions.get(site.function)?;
        let record = launch_of(stop, report, (copy.plan, planned))?;
        let launch = self.launch(stop, &record, observer)?;

        let first = *site.instructions.first()?;
        let (instruction, problem) = match function.instructions.get(first)? {
            instruction if instruction.is_assert() => {
                let condition = module.assert_condition(function, first);
                (first, Problem::Assert { condition })
            }
            instruction if instruction.opcode == Opcode::Trap => (first, Problem::Trap),
            _ => {
                // A graph's nodes are numbered by themselves, and are given no pieces.
                let pieces = stop
                    .pieces_of(record.number.get())
                    .filter(|_| !planned.variant.is_for_graph);
                let check = ReportedAccess {
                    module,
                    function,
                    site,
                    address: report.address.get(),
                    pointer: report.pointer.get(),
                    launch: &launch,
                    pieces: pieces.filter_map(|piece| observer.piece(&piece)).collect(),
                };
                let (instruction, access) = check.bad_access(observer)?;
                (instruction, Problem::Access(access.into()))
            }
        };
        let mut frames = module.source_frames(function, instruction);
        if !function.is_kernel {
            frames.extend(kernels_frame(ptx, &planned.name));
        }
        let mut fault = observer.kernel_fault(KernelFault {
            launch,
            block: coordinates(report.block.get()),
            thread: coordinates(report.thread.get()),
            stack: Stack(frames),
            problem,
            ended_the_run: false,
            trail: Default::default(),
        });
        fault.ended_the_run =
            matches!(fault.problem, Problem::Access(_)) && !stop.allowances.covers(&fault);
        Some(fault)
    }
}
