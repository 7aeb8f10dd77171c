//! Says what can be said of a kernel that was not checked: which launch it may have been, and what it was given.

use std::collections::{HashMap, HashSet};
use std::mem::offset_of;

use cuwhy_abi::ledger::Ledger;
use cuwhy_abi::{Word, kernels};
use cuwhy_cuda::{Address, Error};
use cuwhy_evidence::{Frame, KernelFault, Launch, ParameterKind, Place, Problem, Stack};
use cuwhy_ptx::rewrite::Refusal;

use super::asserts;
use super::checker::Checker;
use super::launches::python_places;
use super::stop::{Ring, Stop};
use crate::observe::Observer;

const CANDIDATES: usize = 8;
/// Launches from one stack are told apart by so many of Python's frames.
const TELLING_FRAMES: usize = 4;

/// The launches since the last wait for the device, newest first and one for each place in the program. If some were
/// not checked, only those.
fn suspects(stop: Stop) -> Vec<kernels::LaunchHeader> {
    let finished: u64 = stop
        .in_ledger(offset_of!(Ledger, finished_launches))
        .unwrap_or(0);
    let launches = stop.launches(Ring::Launches);
    let mut pending: Vec<_> = launches
        .take_while(|record| record.number.get() > finished)
        .collect();
    let is_graph =
        |record: &kernels::LaunchHeader| !record.plan.is_set() && !record.is_checked.is_set();
    if pending.iter().any(is_graph) {
        pending.extend(stop.launches(Ring::Nodes));
    }
    pending.retain(|record| record.plan.is_set() && !record.has_failed.is_set());
    let faulted: u64 = stop
        .in_ledger(offset_of!(Ledger, faulted_launch))
        .unwrap_or(0);
    if faulted != 0 {
        pending.retain(|record| record.number.get() == faulted);
    }
    if pending.iter().any(|record| !record.is_checked.is_set()) {
        pending.retain(|record| !record.is_checked.is_set());
    }
    let mut seen = HashSet::new();
    pending.retain(|record| {
        let mut places = python_places(record);
        places.truncate(TELLING_FRAMES);
        seen.insert((
            record.stack.get(),
            record.plan.get(),
            record.shape.each_ref().map(Word::get),
            places,
        ))
    });
    pending
}

/// What each argument that may be a pointer points at.
fn pointer_arguments(launch: &Launch, observer: &Observer) -> Vec<(usize, Place)> {
    const LOWEST_ADDRESS: u64 = 1 << 16;
    let mut arguments = Vec::new();
    for (index, parameter) in launch.parameters.iter().enumerate() {
        let may_be_pointer = matches!(parameter.kind, ParameterKind::Pointer | ParameterKind::Word);
        if may_be_pointer && parameter.value >= LOWEST_ADDRESS {
            arguments.push((index, observer.place(parameter.value)));
        }
    }
    arguments
}

fn fault_of(launch: Launch, stack: Stack, problem: Problem) -> KernelFault {
    KernelFault {
        launch,
        block: [0; 3],
        thread: [0; 3],
        stack,
        problem,
        ended_the_run: false,
        trail: Default::default(),
    }
}

impl Checker {
    /// The GPU has faulted in a kernel that said nothing.
    pub(super) fn unlocated(
        &self,
        stop: Stop,
        observer: &Observer,
        error: Error,
    ) -> Option<KernelFault> {
        let suspects = suspects(stop);
        let assert = self
            .printed_assert
            .clone()
            .filter(|_| error == Error::Assert);
        let considered = if assert.is_some() {
            suspects.len()
        } else {
            CANDIDATES
        };
        let records = suspects.iter().take(considered);
        let mut launches: Vec<_> = records
            .filter_map(|record| self.launch(stop, record, observer))
            .collect();
        if let Some(assert) = &assert {
            let mut answers = HashMap::new();
            for launch in &launches {
                answers
                    .entry(launch.symbol.clone())
                    .or_insert_with(|| self.has_string(stop, &launch.symbol, &assert.condition));
            }
            asserts::narrow(&mut launches, assert, |launch| {
                *answers.get(&launch.symbol)?
            });
        }
        let mut seen = HashSet::new();
        launches.retain(|launch| {
            seen.insert((launch.symbol.clone(), launch.stack.user_location().cloned()))
        });
        let mut candidates = launches.into_iter().take(CANDIDATES);
        let launch = candidates.next()?;
        if let [only] = &suspects[..]
            && matches!(error, Error::IllegalAddress | Error::HardwareStackError)
            && let Some(frames) = self.recursion_in(stop, only)
        {
            let problem = Problem::StackOverflow {
                calls: None,
                limit: None,
            };
            return Some(observer.kernel_fault(fault_of(launch, Stack(frames), problem)));
        }
        let problem = Problem::Unlocated {
            error: error.code(),
            arguments: pointer_arguments(&launch, observer),
            others: candidates.collect(),
            assert: assert.map(Box::new),
        };
        Some(observer.kernel_fault(fault_of(launch, Stack::default(), problem)))
    }

    /// `line` is the address of what the driver is printing. If the fault is known already, it is made more exact.
    pub(crate) fn note_assert(
        &mut self,
        stop: Stop,
        observer: &Observer,
        line: Address,
        faults: &mut [KernelFault],
    ) {
        const LINE_LIMIT: usize = 8192;
        self.printed_assert = asserts::parse(&String::from_utf8_lossy(
            &stop.memory.c_string(line.0, LINE_LIMIT),
        ));
        for fault in faults {
            if matches!(fault.problem, Problem::Unlocated { error, .. } if error == Error::Assert.code())
                && let Some(exact) = self.unlocated(stop, observer, Error::Assert)
            {
                *fault = exact;
            }
        }
    }

    /// Whether the binary that a kernel is in has this text.
    fn has_string(&self, stop: Stop, kernel: &str, text: &str) -> Option<bool> {
        let planned = self.plans.iter().rfind(|planned| planned.name == kernel)?;
        planned
            .code
            .as_ref()?
            .has_string(stop.thread, planned.architecture, text)
    }

    fn recursion_in(&self, stop: Stop, record: &kernels::LaunchHeader) -> Option<Vec<Frame>> {
        let planned = self.planned(record.plan.get())?;
        if planned.library.is_some() {
            return None;
        }
        match planned.rewrite(stop.thread) {
            Err(Refusal::Recursive(frames)) => Some(frames),
            _ => None,
        }
    }

    /// The launch that is recorded at that address is given a freed block.
    pub(crate) fn stale_argument(
        &self,
        stop: Stop,
        observer: &Observer,
        record: Address,
        pointer: Address,
    ) -> Option<KernelFault> {
        let launch = self.launch(stop, &stop.memory.value(record)?, observer)?;
        let mut parameters = launch.parameters.iter();
        let index =
            parameters.position(|parameter| parameter.value == pointer.0 && parameter.size == 8)?;
        let problem = Problem::Unlocated {
            error: 0,
            arguments: vec![(index, observer.place(pointer.0))],
            others: Vec::new(),
            assert: None,
        };
        Some(fault_of(launch, Stack::default(), problem))
    }
}
