//! One warp: 32 threads that run each operation together.
//!
//! Lanes that branch apart become separate paths. The path that is furthest behind runs first, so paths meet again
//! where their code does. A path that loops for long gives way, so that a thread may wait for its neighbour.

use std::cmp::Reverse;
use std::rc::Rc;
use std::sync::atomic::AtomicU32;

use cuwhy_evidence::Problem;

use super::block::{BARRIERS, Common, coordinates};
use super::{LaunchStop, Worker};
use crate::lanes::{self, LANES, Registers, Row, extend};
use crate::memory::{LOCAL, LOCAL_OBJECT_BITS, LOCAL_WINDOW_BITS, PARAMETERS, Window};
use crate::routine::{Action, Call, Callee, Constant, Operation, Routine};

/// Backward branches and calls in one turn, for kernels whose threads may wait for each other and for the rest.
const SHORT_TURN: u32 = 128;
const LONG_TURN: u32 = 1 << 13;
/// What a local address has room for.
const DEPTH_LIMIT: u64 = 1 << (56 - LOCAL_OBJECT_BITS - LOCAL_WINDOW_BITS);

/// One call. Lanes that are in different calls use the same rows, each in its own column.
pub(super) struct Frame<'a> {
    pub routine: &'a Routine,
    /// With the place of its call.
    pub caller: Option<(Rc<Frame<'a>>, u32)>,
    pub depth: u64,
    narrow: usize,
    wide: usize,
    local: u64,
    /// The least stack that recursion has taken so far.
    stack_bytes: u64,
}

impl Drop for Frame<'_> {
    /// Dropping a long chain of callers one inside the other would overflow cuwhy's own stack.
    fn drop(&mut self) {
        while let Some(mut caller) = self
            .caller
            .take()
            .and_then(|(caller, _)| Rc::into_inner(caller))
        {
            self.caller = caller.caller.take();
        }
    }
}

impl<'a> Frame<'a> {
    pub(super) fn chain(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |frame| {
            frame.caller.as_ref().map(|(caller, _)| &**caller)
        })
    }

    fn is_same(&self, other: &Self) -> bool {
        let key = |frame: &Self| {
            (
                frame.routine.function,
                frame.caller.as_ref().map(|(_, pc)| *pc),
            )
        };
        let pairs = self
            .chain()
            .zip(other.chain())
            .take_while(|(a, b)| !std::ptr::eq(*a, *b));
        self.depth == other.depth && pairs.into_iter().all(|(a, b)| key(a) == key(b))
    }

    /// Keeps the alignment that the object has in the frame.
    pub(super) fn local_address(&self, object: usize) -> u64 {
        let window = (self.depth << LOCAL_OBJECT_BITS | object as u64) << LOCAL_WINDOW_BITS;
        LOCAL | window | 1 << (LOCAL_WINDOW_BITS - 1) | (self.routine.locals[object].offset % 32)
    }

    /// Without its words, which are each lane's own.
    pub(super) fn local_window(&self, object: usize) -> Option<Window<'a>> {
        let local = self.routine.locals.get(object)?;
        Some(Window {
            start: self.local_address(object),
            size: local.size,
            words: &[],
            first: self.local + local.offset,
            is_variable: true,
        })
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum State {
    Ready,
    GivingWay,
    AtCollective,
    AtBarrier { number: usize, threads: Option<u32> },
}

#[derive(Clone)]
pub(super) struct Path<'a> {
    pub lanes: u32,
    pub pc: u32,
    pub frame: Rc<Frame<'a>>,
    pub state: State,
}

impl<'a> Path<'a> {
    pub(super) fn operation(&self) -> &'a Operation {
        &self.frame.routine.operations[self.pc as usize]
    }
}

#[derive(Default)]
pub(super) struct Storage {
    narrow: Vec<Row<u32>>,
    wide: Vec<Row<u64>>,
    local: [Vec<AtomicU32>; LANES],
}

impl Storage {
    pub(super) fn registers(&mut self, frame: &Frame) -> Registers<'_> {
        Registers {
            narrow: &mut self.narrow[frame.narrow..],
            wide: &mut self.wide[frame.wide..],
        }
    }

    fn make_room(&mut self, frame: &Frame) {
        let routine = frame.routine;
        self.narrow.resize(
            self.narrow.len().max(frame.narrow + routine.narrow_rows),
            Row([0; LANES]),
        );
        self.wide.resize(
            self.wide.len().max(frame.wide + routine.wide_rows),
            Row([0; LANES]),
        );
        let words = ((frame.local + routine.local_bytes) / 4) as usize;
        self.local
            .iter_mut()
            .for_each(|lane| lane.resize_with(lane.len().max(words), AtomicU32::default));
    }
}

pub(super) struct Warp<'a> {
    pub index: u32,
    pub paths: Vec<Path<'a>>,
    pub storage: Storage,
    /// The lanes that have not exited.
    pub alive: u32,
    kernel: Rc<Frame<'a>>,
    clock: u64,
}

/// A path that is running, with all that its operations may touch.
pub(super) struct Running<'r, 'a> {
    pub worker: &'r mut Worker<'a>,
    pub block: &'r Common,
    pub warp: u32,
    pub path: &'r mut Path<'a>,
    pub registers: Registers<'r>,
    pub local: &'r [Vec<AtomicU32>; LANES],
}

impl<'a> Warp<'a> {
    pub(super) fn new(worker: &Worker<'a>, block: &Common, index: u32) -> Self {
        let routine = worker.launch.code.routine(worker.launch.kernel.function);
        let kernel = Rc::new(Frame {
            routine,
            caller: None,
            depth: 0,
            narrow: 0,
            wide: 0,
            local: 0,
            stack_bytes: 0,
        });
        let mut warp = Self {
            index,
            paths: Vec::new(),
            storage: Storage::default(),
            alive: 0,
            kernel: kernel.clone(),
            clock: 0,
        };
        warp.storage.make_room(&kernel);
        warp.set_constants(worker, block, &kernel, u32::MAX);
        warp
    }

    pub(super) fn start(&mut self, worker: &Worker<'a>, block: &Common) {
        let frame = self.kernel.clone();
        self.alive = !u32::MAX.unbounded_shl(worker.launch.threads() - 32 * self.index);
        for &(slot, constant) in &frame.routine.constants[..frame.routine.block_constants] {
            let value = block.constant(constant);
            match slot.is_wide {
                true => self.storage.wide[slot.index as usize] = Row([value; LANES]),
                false => self.storage.narrow[slot.index as usize] = Row([value as u32; LANES]),
            }
        }
        if !self.storage.local[0].is_empty() {
            self.storage
                .local
                .iter_mut()
                .for_each(|lane| lane.fill_with(AtomicU32::default));
        }
        self.paths.push(Path {
            lanes: self.alive,
            pc: 0,
            frame,
            state: State::Ready,
        });
        self.clock = 0;
    }

    fn set_constants(&mut self, worker: &Worker, block: &Common, frame: &Frame, lanes: u32) {
        let (launch, index) = (worker.launch, u64::from(self.index));
        let mut registers = self.storage.registers(frame);
        for &(slot, constant) in &frame.routine.constants {
            let mut by_lane = |value: &dyn Fn(u64) -> u64| {
                lanes::each(lanes).for_each(|lane| registers.set(slot, lane, value(lane as u64)))
            };
            let value = match constant {
                Constant::Value(value) => value,
                Constant::Parameter {
                    offset,
                    size,
                    is_signed,
                } => extend(
                    worker.parameters.read(PARAMETERS + offset, size),
                    8 * size as u32,
                    is_signed,
                ),
                Constant::Local { object, offset } => {
                    frame.local_address(object).wrapping_add_signed(offset)
                }
                Constant::Shared { variable, offset } => {
                    let is_dynamic = launch.code.linker().shared_variable(variable).size == 0;
                    let number = launch
                        .kernel
                        .shared
                        .iter()
                        .position(|it| *it == variable)
                        .map_or(0, |index| index + 2);
                    u64::from(worker.shared[if is_dynamic { 1 } else { number }].start)
                        .wrapping_add_signed(offset)
                }
                Constant::Block(_) | Constant::Multiprocessor => block.constant(constant),
                Constant::BlockSize(axis) => launch.block[axis].into(),
                Constant::GridSize(axis) => launch.grid[axis].into(),
                Constant::Warp => index,
                Constant::DynamicShared => launch.dynamic_shared,
                Constant::Workspace { is_high } => launch.workspace >> (32 * u32::from(is_high)),
                Constant::Thread(_) | Constant::Lane | Constant::LaneMask(_) => {
                    by_lane(&|lane| match constant {
                        Constant::Thread(axis) => {
                            coordinates(32 * index + lane, launch.block)[axis].into()
                        }
                        Constant::LaneMask(parts) => [(1 << lane) - 1, 1 << lane, !1 << lane]
                            .iter()
                            .zip(parts)
                            .map(|(mask, is_in)| mask * u64::from(is_in))
                            .sum(),
                        _ => lane,
                    });
                    continue;
                }
            };
            match slot.is_wide {
                true => registers.store(slot.index, [value; LANES], !lanes),
                false => registers.store(slot.index, [value as u32; LANES], !lanes),
            }
        }
    }

    /// The barrier at which every living lane waits, and the number of threads that it is for.
    pub(super) fn barrier(&self) -> Option<(usize, Option<u32>)> {
        let state @ State::AtBarrier { number, threads } = self.paths.first()?.state else {
            return None;
        };
        self.paths
            .iter()
            .all(|path| path.state == state)
            .then_some((number, threads))
    }

    pub(super) fn take_turn(
        &mut self,
        worker: &mut Worker<'a>,
        block: &mut Common,
    ) -> Result<(), LaunchStop> {
        let full_turn = if worker.launch.kernel.communicates {
            SHORT_TURN
        } else {
            LONG_TURN
        };
        let mut fuel = full_turn;
        while let Some(mut path) = self.next_path() {
            let is_ahead =
                |other: &&Path| other.state == State::Ready && other.frame.is_same(&path.frame);
            let meeting = self
                .paths
                .iter()
                .filter(is_ahead)
                .map(|other| other.pc)
                .min()
                .unwrap_or(u32::MAX);
            let Storage {
                narrow,
                wide,
                local,
            } = &mut self.storage;
            let registers = Registers {
                narrow: &mut narrow[path.frame.narrow..],
                wide: &mut wide[path.frame.wide..],
            };
            let mut running = Running {
                worker,
                block,
                warp: self.index,
                path: &mut path,
                registers,
                local,
            };
            let (alive, clock) = (self.alive, &mut self.clock);
            let lanes = match running.worker.vectors {
                Some(vectors) => vectors.run(
                    #[inline(always)]
                    || running.run_straight(alive, meeting, &mut fuel, clock),
                )?,
                None => running.run_straight(alive, meeting, &mut fuel, clock)?,
            };
            if fuel == 0 {
                (path.state, fuel) = (State::GivingWay, full_turn);
            }
            if lanes != 0 && lanes != path.lanes {
                self.paths.push(Path {
                    lanes: path.lanes & !lanes,
                    pc: path.pc + 1,
                    ..path.clone()
                });
            }
            match lanes {
                0 if path.lanes == 0 => {}
                0 => self.paths.push(path),
                _ => self.redirect(worker, block, Path { lanes, ..path })?,
            }
        }
        self.paths
            .iter_mut()
            .filter(|path| path.state == State::GivingWay)
            .for_each(|path| path.state = State::Ready);
        Ok(())
    }

    /// Takes out the ready path that is furthest behind, joined with any that are at the same place.
    fn next_path(&mut self) -> Option<Path<'a>> {
        if let []
        | [
            Path {
                state: State::Ready,
                ..
            },
        ] = self.paths[..]
        {
            return self.paths.pop();
        }
        if self
            .paths
            .iter()
            .any(|path| path.state == State::AtCollective)
        {
            self.complete_collectives();
        }
        let ready = self
            .paths
            .iter()
            .enumerate()
            .filter(|(_, path)| path.state == State::Ready);
        let (index, _) = ready.min_by_key(|(_, path)| (Reverse(path.frame.depth), path.pc))?;
        let mut path = self.paths.swap_remove(index);
        self.paths.retain(|other| {
            let joins = other.state == State::Ready
                && other.pc == path.pc
                && other.frame.is_same(&path.frame);
            path.lanes |= if joins { other.lanes } else { 0 };
            !joins
        });
        Some(path)
    }

    /// Carries out an operation that changes which paths there are.
    fn redirect(
        &mut self,
        worker: &mut Worker<'a>,
        block: &mut Common,
        mut path: Path<'a>,
    ) -> Result<(), LaunchStop> {
        let first = path.lanes.trailing_zeros() as usize;
        let registers = self.storage.registers(&path.frame);
        let thread = 32 * self.index + first as u32;
        let fault = |worker: &Worker, path: &Path, problem| {
            Box::new(worker.fault(block, thread, worker.stack(path), problem))
        };
        // Lanes that go elsewhere stay behind, and run the operation again.
        let mut split_by = |slot, path: &mut Path<'a>| {
            let value = registers.get(slot, first);
            let others = lanes::each(path.lanes)
                .filter(|&lane| registers.get(slot, lane) != value)
                .fold(0, |mask, lane| mask | 1 << lane);
            self.paths.extend((others != 0).then(|| Path {
                lanes: others,
                ..path.clone()
            }));
            path.lanes &= !others;
            value
        };
        match &path.operation().action {
            Action::Branch(target) => path.pc = *target,
            Action::Table(index, targets) => {
                match targets.get(split_by(*index, &mut path) as usize) {
                    Some(target) => path.pc = *target,
                    None => return Err(LaunchStop::Fault(fault(worker, &path, Problem::Trap))),
                }
            }
            Action::Call(call) => {
                let function = match call.callee {
                    Callee::Direct(function) => function,
                    Callee::Indirect(pointer) => {
                        let address = split_by(pointer, &mut path);
                        let bad_call =
                            || LaunchStop::Fault(fault(worker, &path, worker.bad_call(address)));
                        worker
                            .launch
                            .code
                            .linker()
                            .function_at(address)
                            .ok_or_else(bad_call)?
                    }
                    Callee::Builtin(_) => return Ok(()),
                };
                let frame = enter(&path, call, worker.launch.code.routine(function));
                if frame.stack_bytes > worker.launch.stack_limit || frame.depth >= DEPTH_LIMIT {
                    let problem = Problem::StackOverflow {
                        calls: Some(frame.depth),
                        limit: Some(worker.launch.stack_limit),
                    };
                    return Err(LaunchStop::Fault(fault(worker, &path, problem)));
                }
                self.storage.make_room(&frame);
                self.set_constants(worker, block, &frame, path.lanes);
                let parameters = worker
                    .launch
                    .code
                    .linker()
                    .function(function)
                    .parameters
                    .clone();
                call.arguments
                    .iter()
                    .zip(parameters)
                    .for_each(|(&from, to)| {
                        self.pass(path.lanes, (&path.frame, from), (&frame, to))
                    });
                (path.frame, path.pc) = (Rc::new(frame), 0);
            }
            Action::Return if let Some((caller, pc)) = path.frame.caller.clone() => {
                if let Action::Call(call) = &caller.routine.operations[pc as usize].action {
                    call.results.iter().enumerate().for_each(|(from, &to)| {
                        self.pass(path.lanes, (&path.frame, from), (&caller, to))
                    });
                }
                (path.frame, path.pc) = (caller, pc + 1);
            }
            Action::Return | Action::Exit => {
                self.alive &= !path.lanes;
                return Ok(());
            }
            Action::Barrier(barrier) => {
                let number = registers.get(barrier.number, first) as usize % BARRIERS;
                if barrier.waits {
                    path.state = State::AtBarrier {
                        number,
                        threads: barrier.threads.map(|it| registers.get(it, first) as u32),
                    };
                } else {
                    block.arrivals[number] +=
                        u32::from(self.alive.trailing_zeros() as usize == first);
                    path.pc += 1;
                }
            }
            Action::Collective(_) => path.state = State::AtCollective,
            Action::Unsupported(what) => {
                return Err(LaunchStop::Unsupported {
                    what: what.clone(),
                    place: fault(worker, &path, Problem::Trap),
                });
            }
            _ => return Err(LaunchStop::Fault(fault(worker, &path, Problem::Trap))),
        }
        self.paths.push(path);
        Ok(())
    }

    /// Copies an argument or a result between two frames.
    fn pass(&mut self, lanes: u32, (from, source): (&Frame, usize), (to, target): (&Frame, usize)) {
        let Some((from, to)) = from.local_window(source).zip(to.local_window(target)) else {
            return;
        };
        for words in lanes::each(lanes).map(|lane| &self.storage.local[lane][..]) {
            let (from, to) = (Window { words, ..from }, Window { words, ..to });
            (0..from.size.min(to.size))
                .step_by(4)
                .for_each(|at| to.write(to.start + at, 4, from.read(from.start + at, 4)));
        }
    }
}

fn enter<'a>(path: &Path<'a>, call: &Call, routine: &'a Routine) -> Frame<'a> {
    let caller = &path.frame;
    // The driver makes room for every function once; only going round again uses up the stack's limit.
    let is_again = caller
        .chain()
        .skip(1)
        .any(|outer| outer.routine.function == caller.routine.function);
    Frame {
        routine,
        caller: Some((caller.clone(), path.pc)),
        depth: caller.depth + 1,
        narrow: caller.narrow + caller.routine.narrow_rows,
        wide: caller.wide + caller.routine.wide_rows,
        local: caller.local + caller.routine.local_bytes,
        stack_bytes: caller.stack_bytes + if is_again { call.stack_bytes } else { 0 },
    }
}

impl Running<'_, '_> {
    /// Runs until the path reaches `meeting` or is out of fuel, and returns 0; or until an operation needs the
    /// whole warp's state, and returns the lanes that it applies to.
    #[inline(always)]
    fn run_straight(
        &mut self,
        alive: u32,
        meeting: u32,
        fuel: &mut u32,
        clock: &mut u64,
    ) -> Result<u32, LaunchStop> {
        let (operations, all) = (&self.path.frame.routine.operations[..], self.path.lanes);
        let end = operations.len().min(meeting as usize);
        loop {
            // Most operations are these, and need nothing else.
            let mut pc = self.path.pc as usize;
            while let Some(Operation {
                action: Action::Compute(compute),
                guard: None,
                kept,
                ..
            }) = operations[..end].get(pc)
            {
                compute(&mut self.registers, alive & !all & kept);
                pc += 1;
            }
            self.path.pc = pc as u32;
            let Some(operation) = operations[..end].get(pc) else {
                break;
            };
            let lanes = match operation.guard {
                Some((predicate, flip)) if let Some(vectors) = self.worker.vectors => {
                    all & (vectors.mask(&self.registers.narrow[predicate as usize]) ^ flip)
                }
                Some((predicate, flip)) => all & (self.registers.mask(predicate) ^ flip),
                None => all,
            };
            match &operation.action {
                _ if lanes == 0 => {}
                Action::Compute(compute) => compute(&mut self.registers, alive & !lanes),
                Action::Load(access) => {
                    self.load(access, lanes, alive & !lanes & operation.kept)?
                }
                Action::Store(access) => self.store(access, lanes)?,
                Action::Atomic(atomic) => self.atomic(atomic, lanes)?,
                Action::Branch(target) => {
                    *fuel -= u32::from(*target <= self.path.pc);
                    if lanes != all {
                        return Ok(lanes);
                    }
                    self.path.pc = *target;
                    if *fuel == 0 { break } else { continue }
                }
                Action::Return if lanes == alive && self.path.frame.depth == 0 => {
                    self.path.lanes = 0;
                    break;
                }
                Action::Call(call) if let Callee::Builtin(builtin) = call.callee => {
                    self.builtin(builtin, call, lanes)?
                }
                Action::ActiveMask(result) => lanes::each(lanes)
                    .for_each(|lane| self.registers.set(*result, lane, lanes.into())),
                // Time passes only when it is looked at, so that runs are alike and timed waits are short.
                Action::Clock(result) => {
                    *clock += 1000;
                    lanes::each(lanes).for_each(|lane| self.registers.set(*result, lane, *clock));
                }
                action => {
                    *fuel -= u32::from(matches!(action, Action::Call(_) | Action::Table(..)));
                    return Ok(lanes);
                }
            }
            self.path.pc += 1;
        }
        Ok(0)
    }
}
