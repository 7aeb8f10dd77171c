//! Turns what kernels have written to the mailbox, or an error with nothing written, into evidence.

use std::mem::offset_of;

use cuwhy_abi::kernels::{self, KEPT_PARAMETER_WORDS, LAUNCHES, Mailbox, REPORTS, Report, Verdict};
use cuwhy_abi::ledger::Ledger;
use cuwhy_debuginfo::ReadMemory;
use cuwhy_evidence::{
    Holder, KernelAccess, KernelFault, Launch, Object, ObjectKind, Parameter, ParameterKind, Place,
    Problem, Stack,
};
use cuwhy_ptx::ir::{MemoryAccess, Opcode, PtxFunction, PtxModule};
use cuwhy_ptx::origin::{PointerOrigins, PointerRoot};
use cuwhy_ptx::rewrite::{CheckSite, Refusal};

use super::{Checker, Planned, Stop};
use crate::observe::Observer;

/// A kernel's [`Report`], or the agent's record of a [`kernels::Launch`], in the program's memory.
#[derive(Clone, Copy)]
struct Record<'a>(Stop<'a>, u64);

impl Record<'_> {
    fn get(self, offset: usize) -> u64 {
        self.0.memory.word(self.1 + offset as u64).unwrap_or(0)
    }

    fn plan(self) -> u64 {
        self.get(offset_of!(kernels::Launch, plan))
    }
}

fn ledger(stop: Stop) -> Record {
    Record(stop, stop.agent.ledger)
}

/// Newest first.
fn launches(stop: Stop, in_graphs: bool) -> impl Iterator<Item = (u64, Record)> {
    let (count, ring) = match in_graphs {
        true => (offset_of!(Ledger, node_count), offset_of!(Ledger, nodes)),
        false => (
            offset_of!(Ledger, launch_count),
            offset_of!(Ledger, launch_ring),
        ),
    };
    let at = move |number: u64| {
        stop.agent.ledger
            + (ring + number as usize % LAUNCHES * size_of::<kernels::Launch>()) as u64
    };
    (1..=ledger(stop).get(count))
        .rev()
        .take(LAUNCHES)
        .map(move |number| (number, Record(stop, at(number))))
}

impl Checker {
    fn launch(&self, record: Record, observer: &Observer) -> Option<Launch> {
        let (planned, thread) = (self.planned(record.plan())?, record.0.thread);
        let units = planned
            .code
            .as_ref()
            .filter(|it| it.library.is_none())
            .and_then(|it| it.units(thread, planned.architecture).ok());
        let function = units
            .into_iter()
            .flatten()
            .flat_map(|module| &module.functions)
            .find(|it| it.name == planned.name);
        let kinds = function
            .map(|it| it.describe_parameters(&[]))
            .unwrap_or_default();
        let parameter = |(index, &size): (usize, &u64)| {
            let guess = if size == 8 {
                ParameterKind::Word
            } else {
                ParameterKind::Other
            };
            let kind = kinds.get(index).map_or(guess, |it| it.kind);
            match index < KEPT_PARAMETER_WORDS {
                true => Parameter {
                    size,
                    kind,
                    value: record.get(offset_of!(kernels::Launch, parameters) + 8 * index),
                    ..Parameter::default()
                },
                false => Parameter {
                    size,
                    kind: ParameterKind::Other,
                    ..Parameter::default()
                },
            }
        };
        let shape = |index: usize| record.get(offset_of!(kernels::Launch, shape) + 8 * index);
        let launch = Launch {
            kernel: planned.name.clone(),
            grid: [0, 1, 2].map(|axis| shape(axis) as u32),
            block: [3, 4, 5].map(|axis| shape(axis) as u32),
            dynamic_shared: shape(6),
            parameters: planned
                .parameter_sizes
                .iter()
                .enumerate()
                .map(parameter)
                .collect(),
            is_from_graph: planned.variant.is_for_graph,
            ..Launch::default()
        };
        let site = (
            record.get(offset_of!(kernels::Launch, sequence)),
            record.get(offset_of!(kernels::Launch, stack)) as u16,
        );
        let place = |depth: usize| {
            [0, 8].map(|it| record.get(offset_of!(kernels::Launch, python) + 16 * depth + it))
        };
        let places: Vec<_> = (0..cuwhy_abi::python::DEPTH)
            .map(place)
            .take_while(|place| place[0] != 0)
            .collect();
        let stand_in = record
            .0
            .image
            .modules
            .iter()
            .filter(|it| it.is_users())
            .find_map(|it| it.address_of(&planned.name));
        Some(observer.launched_from_python(observer.launch(launch, site, stand_in), &places))
    }

    /// `error` is 0 unless a call has just failed. Returns the faults that are new.
    pub(crate) fn faults(
        &mut self,
        stop: Stop,
        observer: &Observer,
        error: u32,
    ) -> Vec<KernelFault> {
        let mailbox = offset_of!(Ledger, mailbox);
        let count = ledger(stop).get(mailbox + offset_of!(Mailbox, count));
        let at = |number: u64| {
            stop.agent.ledger
                + (mailbox
                    + offset_of!(Mailbox, reports)
                    + number as usize % REPORTS * size_of::<Report>()) as u64
        };
        let reports = || {
            (count.saturating_sub(REPORTS as u64)..count)
                .map(|number| (number, Record(stop, at(number))))
        };
        let verdict = |report: Record| report.get(offset_of!(Report, verdict));
        let is_news = |report: Record| verdict(report) > Verdict::Suspect as u64;

        let new =
            reports().filter(|&(number, report)| number >= self.reports_seen && is_news(report));
        let mut faults: Vec<_> = new
            .filter_map(|(_, report)| self.reported(report, observer))
            .collect();
        // One that is still being written is read next time.
        self.reports_seen = reports()
            .find(|&(_, report)| verdict(report) == 0)
            .map_or(count, |(number, _)| number)
            .max(self.reports_seen);
        let is_explained = |report: Record| {
            verdict(report) == Verdict::Stopping as u64
                || is_news(report) && !stop.allowances.has_kernel_kinds()
        };
        if error != 0
            && !reports().any(|(_, report)| is_explained(report))
            && faults.iter().all(|it| stop.allowances.covers(it))
        {
            // Memory that only the driver knows is set aside in the process; the host's own and unmapped memory are not.
            let is_surely_bad = |fault: &KernelFault| matches!(&fault.problem, Problem::Access(access) if access.place != Place::Reserved);
            let suspects = reports()
                .rev()
                .filter(|&(_, report)| verdict(report) == Verdict::Suspect as u64 && error == 700);
            let suspect = suspects
                .filter_map(|(_, report)| self.reported(report, observer))
                .find(is_surely_bad);
            faults.extend(suspect.or_else(|| self.unlocated(stop, observer, error)));
        }
        faults
    }

    fn reported(&self, report: Record, observer: &Observer) -> Option<KernelFault> {
        let (stop, number) = (report.0, report.get(offset_of!(Report, plan)));
        let planned = self.planned(number)?;
        let (address, pointer) = (
            report.get(offset_of!(Report, address)),
            report.get(offset_of!(Report, pointer)),
        );
        let site = planned
            .rewrite(stop.thread)
            .ok()?
            .sites
            .get(report.get(offset_of!(Report, site)) as usize)?
            .clone();
        let module = &planned
            .code
            .as_ref()?
            .units(stop.thread, planned.architecture)
            .ok()?[site.unit];
        let function = &module.functions[site.function];

        // A graph's kernel does not know its launch, which is then the latest that was given this pointer.
        let has_pointer = |record: Record| {
            (0..KEPT_PARAMETER_WORDS).any(|index| {
                record.get(offset_of!(kernels::Launch, parameters) + 8 * index) == pointer
            })
        };
        let own = launches(stop, planned.variant.is_for_graph)
            .filter(|(_, record)| record.plan() == number);
        let (_, record) = own.max_by_key(|&(at, record)| {
            (
                at == report.get(offset_of!(Report, launch)),
                has_pointer(record),
                at,
            )
        })?;
        let launch = self.launch(record, observer)?;

        let (instruction, problem) = match &function.instructions[site.instructions[0]] {
            first if first.is_assert() => (
                site.instructions[0],
                Problem::Assert {
                    condition: module.assert_condition(function, site.instructions[0]),
                },
            ),
            first if first.opcode == Opcode::Trap => (site.instructions[0], Problem::Trap),
            _ => access(
                module,
                function,
                &site,
                [address, pointer],
                &launch,
                observer,
            )?,
        };
        let [thread, block] = [offset_of!(Report, thread), offset_of!(Report, block)]
            .map(|it| report.get(it))
            .map(|it| [it as u32, u32::from((it >> 32) as u16), (it >> 48) as u32]);
        let mut stack = Stack(module.source_frames(function, instruction));
        if !function.is_kernel {
            // The kernel's own frame is not known, but its first line lets the rules find its parameters' names.
            let units = planned
                .code
                .as_ref()?
                .units(stop.thread, planned.architecture)
                .ok()?;
            let kernel = units.iter().find_map(|module| {
                Some((
                    module,
                    module
                        .functions
                        .iter()
                        .find(|it| it.name == planned.name && it.has_body)?,
                ))
            });
            stack.0.extend(kernel.and_then(|(module, kernel)| {
                module
                    .source_frames(
                        kernel,
                        kernel
                            .instructions
                            .iter()
                            .position(|it| it.call_operands().is_some())?,
                    )
                    .pop()
            }));
        }
        let mut fault = observer.kernel_fault(KernelFault {
            launch,
            block,
            thread,
            stack,
            problem,
            ended_the_run: false,
        });
        fault.ended_the_run =
            matches!(fault.problem, Problem::Access(_)) && !stop.allowances.covers(&fault);
        Some(fault)
    }

    /// The GPU has faulted in a kernel that said nothing. It is one of those since the last wait for the device.
    fn unlocated(&self, stop: Stop, observer: &Observer, error: u32) -> Option<KernelFault> {
        const CANDIDATES: usize = 8;
        let finished = ledger(stop).get(offset_of!(Ledger, finished_launches));
        let mut pending: Vec<_> = launches(stop, false)
            .take_while(|&(number, _)| number > finished)
            .map(|(_, it)| it)
            .collect();
        let is_unchecked =
            |record: &Record| record.get(offset_of!(kernels::Launch, is_checked)) == 0;
        let is_graph = |record: &Record| record.plan() == 0 && is_unchecked(record);
        if pending.iter().any(is_graph) {
            pending.extend(launches(stop, true).map(|(_, record)| record));
        }
        pending.retain(|record| record.plan() != 0);
        if pending.iter().any(is_unchecked) {
            pending.retain(is_unchecked);
        }
        let mut seen = std::collections::HashSet::new();
        let places = |record: &Record| {
            [0, 1, 2, 3]
                .map(|depth| record.get(offset_of!(kernels::Launch, python) + 16 * depth + 8))
        };
        pending.retain(|record| {
            seen.insert((
                record.get(offset_of!(kernels::Launch, stack)),
                places(record),
            ))
        });

        let recursion = |planned: &Planned| {
            if let Err(Refusal::Recursive(frames)) = planned.rewrite(stop.thread) {
                Some(frames)
            } else {
                None
            }
        };
        let planned = self.planned(pending.first()?.plan()).filter(|it| {
            pending.len() == 1 && it.code.as_ref().is_some_and(|it| it.library.is_none())
        });
        let mut candidates = pending
            .iter()
            .take(CANDIDATES)
            .filter_map(|&record| self.launch(record, observer));
        let launch = candidates.next()?;
        let places = launch.parameters.iter().enumerate().filter(|(_, it)| {
            matches!(it.kind, ParameterKind::Pointer | ParameterKind::Word) && it.value >> 16 != 0
        });
        let arguments = places
            .map(|(index, it)| (index, observer.place(it.value)))
            .collect();
        let (stack, problem) = match planned
            .and_then(recursion)
            .filter(|_| matches!(error, 700 | 714))
        {
            Some(frames) => (
                Stack(frames),
                Problem::StackOverflow {
                    calls: None,
                    limit: None,
                },
            ),
            None => (
                Stack::default(),
                Problem::Unlocated {
                    error,
                    arguments,
                    others: candidates.collect(),
                },
            ),
        };
        Some(observer.kernel_fault(KernelFault {
            launch,
            block: [0; 3],
            thread: [0; 3],
            stack,
            problem,
            ended_the_run: false,
        }))
    }

    pub(crate) fn stale_argument(
        &self,
        stop: Stop,
        observer: &Observer,
        record: u64,
        pointer: u64,
    ) -> Option<KernelFault> {
        let launch = self.launch(Record(stop, record), observer)?;
        let index = launch
            .parameters
            .iter()
            .position(|it| it.value == pointer && it.size == 8)?;
        let problem = Problem::Unlocated {
            error: 0,
            arguments: vec![(index, observer.place(pointer))],
            others: Vec::new(),
        };
        Some(KernelFault {
            launch,
            block: [0; 3],
            thread: [0; 3],
            stack: Stack::default(),
            problem,
            ended_the_run: false,
        })
    }
}

/// One check covers several accesses, and `address` is the lowest one's. This picks the first that is bad.
fn access(
    module: &PtxModule,
    function: &PtxFunction,
    site: &CheckSite,
    [address, pointer]: [u64; 2],
    launch: &Launch,
    observer: &Observer,
) -> Option<(usize, Problem)> {
    let accesses = site.accesses(function);
    let lowest = accesses.iter().map(|(_, access)| access.offset).min()?;
    let is_short = site.object.as_ref().is_some_and(|it| {
        matches!(
            it.kind,
            ObjectKind::Shared | ObjectKind::DynamicShared | ObjectKind::Local
        )
    });
    let address = if is_short {
        pointer.wrapping_add_signed((address.wrapping_sub(pointer) as i32).into())
    } else {
        address
    };
    let object = site.object.clone().map(|it| Object {
        start: pointer,
        size: if it.kind == ObjectKind::DynamicShared {
            launch.dynamic_shared
        } else {
            it.size
        },
        ..it
    });
    let block_at = |at: u64| {
        if let Place::Block { block, .. } = observer.place(at) {
            Some((block.start, block.size))
        } else {
            None
        }
    };
    // A pointer may lie just outside its block, and a stray address in its block's padding.
    let block = [
        pointer,
        pointer.wrapping_sub(1),
        pointer.wrapping_add(512) & !511,
        address & !511,
    ]
    .into_iter()
    .filter(|_| object.is_none())
    .find_map(block_at);
    let (start, size) = object
        .as_ref()
        .map(|it| (it.start, it.size))
        .or(block)
        .unwrap_or((pointer, 0));

    let placed = accesses.iter().map(|&(at, access)| {
        (
            at,
            access,
            address.wrapping_add_signed(access.offset - lowest),
        )
    });
    let is_bad = |(_, access, address): &(usize, MemoryAccess, u64)| {
        address % access.size() != 0
            || address
                .wrapping_sub(start)
                .saturating_add(access.checked_size(object.is_some()))
                > size
    };
    let (instruction, access, address) = placed.clone().find(is_bad).or(placed.clone().next())?;
    let origins = PointerOrigins::new(function);
    let line_of = |at: usize| module.source_frames(function, at).pop();
    let holder = match site.root {
        Some(PointerRoot::Parameter { index, offset }) if function.is_kernel => {
            Holder::Parameter { index, offset }
        }
        Some(PointerRoot::Fetched { instruction, .. }) => {
            match origins.call_that_returned(instruction) {
                Some((at, name)) => Holder::Returned {
                    function: name.into(),
                    at: line_of(at)?,
                },
                None => Holder::Memory {
                    address: table_of(&origins, instruction, launch),
                    filled_by: None,
                },
            }
        }
        _ => launch
            .parameters
            .iter()
            .position(|it| it.size == 8 && it.value == start)
            .map_or(Holder::Unknown, |index| Holder::Parameter {
                index,
                offset: 0,
            }),
    };
    let found = KernelAccess {
        address,
        size: access.size(),
        element_size: access.element.size(),
        writes: access.writes(),
        pointer: site.root.as_ref().map(|_| pointer),
        holder,
        object,
        anchor: start,
        place: Place::default(),
        narrow_product: origins.narrow_product(access.base).and_then(line_of),
    };
    Some((instruction, Problem::Access(found.into())))
}

/// The parameter that points to the memory from which a load read a pointer.
fn table_of(origins: &PointerOrigins, load: usize, launch: &Launch) -> Option<u64> {
    let access = origins.function.instructions[load]
        .access()
        .filter(|_| origins.function.is_kernel)?;
    let [PointerRoot::Parameter { index, offset: 0 }] = origins.of(access.base, load).roots[..]
    else {
        return None;
    };
    launch
        .parameters
        .get(index)
        .map(|parameter| parameter.value.wrapping_add_signed(access.offset))
}
