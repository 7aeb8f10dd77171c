//! Puts the checked kernel in the original's place, with the bounds of its pointers, unless a proof shows no need.

use super::super::x86_64::{self, cuwhy_peek};
use super::super::{CUWHY_LEDGER as LEDGER, Shared};
use super::driver::{self, Locked, address};
use super::likeness::Attribute;
use super::prepare::{self, Key, Variant};
use super::{held, loading, memory, quiet};
use cuwhy_abi::kernels::{Extra, LAUNCHES, Launch, Obstacle, PARAMETERS, Plan, ROOTS};
use cuwhy_abi::ledger::{Request, STALE_ARGUMENTS};
use cuwhy_abi::proof;
use cuwhy_abi::python::Layout;
use cuwhy_cuda::api::{Arguments, Function};

/// Grid, block, and dynamic shared memory.
type Shape = [u64; 7];
/// The address of each parameter's value.
type Values = [u64; PARAMETERS + 1];

/// These read the program's own arguments, and fault as the driver would if those are bad.
fn read<T>(address: u64) -> T {
    // SAFETY: only plain integers are read, from where the driver is about to read them.
    unsafe { (address as *const T).read_unaligned() }
}

fn shape_at(address: u64) -> Shape {
    read::<[u32; 7]>(address).map(u64::from)
}

fn threads_per_block(shape: &Shape) -> u64 {
    shape[3].saturating_mul(shape[4]).saturating_mul(shape[5])
}

fn variant_for(handle: u64, shape: &Shape, is_for_graph: bool) -> Option<(Variant, &'static Plan)> {
    let registers = (65_536
        / threads_per_block(shape)
            .clamp(256, 1024)
            .next_power_of_two())
    .min(255);
    let context = driver::current_context().filter(|_| handle != 0)?;
    let variant = prepare::variant(Key {
        handle,
        context,
        registers,
        is_for_graph,
    })?;
    Some((variant, variant.plan?))
}

fn checked_copy(variant: &Variant, shape: &Shape) -> Option<u64> {
    variant.stand_in(threads_per_block(shape), shape[6])
}

struct Given<'a> {
    shape: &'a Shape,
    values: &'a Values,
    bounds: &'a [[u64; 2]; ROOTS],
}

impl proof::ProofLaunch for Given<'_> {
    fn size(&self, index: u8) -> u64 {
        self.shape[usize::from(index) % self.shape.len()]
    }

    fn parameter(&self, index: u8, offset: u16, bytes: u8) -> u64 {
        first_word(
            self.values[usize::from(index) % PARAMETERS] + u64::from(offset),
            bytes.into(),
        )
    }

    fn bounds(&self, root: u8) -> [u64; 2] {
        self.bounds[usize::from(root) % ROOTS]
    }
}

fn is_proven(
    &Plan {
        proof: [steps, count],
        ..
    }: &Plan,
    given: &Given,
) -> bool {
    // SAFETY: zeros are valid ranges.
    static RANGES: Locked<[proof::ValueRange; proof::STEPS]> = unsafe { core::mem::zeroed() };
    // SAFETY: the supervisor put that many steps there, in a mapping that stays.
    let steps = (steps != 0)
        .then(|| unsafe { core::slice::from_raw_parts(steps as *const [u64; 2], count as usize) });
    steps.is_some_and(|steps| RANGES.with(|ranges| proof::holds(steps, given, ranges)))
}

fn first_word(address: u64, size: u32) -> u64 {
    match size {
        8.. => read(address),
        4.. => read::<u32>(address).into(),
        2.. => read::<u16>(address).into(),
        _ => read::<u8>(address).into(),
    }
}

/// The parameters come as an array of pointers, or else packed in one buffer that `extra` names.
fn values(plan: &Plan, pointers: u64, extra: u64) -> Option<Values> {
    const BUFFER: u64 = 1;
    let mut values = [0; PARAMETERS + 1];
    let keys = (0..4)
        .map(|pair| extra + 16 * pair)
        .take_while(|&at| extra != 0 && pointers == 0 && read::<u64>(at) != 0);
    let buffer = keys
        .into_iter()
        .find(|&at| read::<u64>(at) == BUFFER)
        .map(|at| read::<u64>(at + 8));
    for ((value, [offset, _]), index) in values
        .iter_mut()
        .zip(plan.parameters.get(..plan.parameter_count as usize)?)
        .zip(0..)
    {
        *value = if pointers != 0 {
            read(pointers + 8 * index)
        } else {
            buffer? + u64::from(*offset)
        };
    }
    Some(values)
}

fn record(
    kernel: Option<(&Plan, &Values)>,
    shape: &Shape,
    is_checked: bool,
    is_for_graph: bool,
) -> u64 {
    let (count, ring) = if is_for_graph {
        (&LEDGER.node_count, &LEDGER.nodes)
    } else {
        (&LEDGER.launch_count, &LEDGER.launch_ring)
    };
    let (number, call) = (count.bump() + 1, &x86_64::thread().0.call);
    let launch = &ring[number as usize % LAUNCHES];
    launch.number.set(number);
    launch.sequence.set(call.sequence.get());
    launch.stack.set(call.stack.get());
    launch.plan.set(kernel.map_or(0, |(plan, _)| plan.number));
    launch.is_checked.set(is_checked.into());
    launch
        .shape
        .iter()
        .zip(shape)
        .for_each(|(slot, &size)| slot.set(size));
    note_python_frames(launch);
    let Some((plan, values)) = kernel else {
        return number;
    };
    // One word for each parameter: its first eight bytes.
    for ((slot, &value), &[_, size]) in launch
        .parameters
        .iter()
        .zip(values)
        .zip(&plan.parameters)
        .take(plan.parameter_count as usize)
    {
        slot.set(first_word(value, size));
        if !is_checked
            && size == 8
            && held::starts_at(slot.get())
            && LEDGER.stale_arguments.bump() < STALE_ARGUMENTS
        {
            x86_64::request(Request::StaleArgument, address(launch), slot.get());
        }
    }
    number
}

/// While all work is in one stream, a wait for that stream rules its launches out of a later fault.
fn note_stream(stream: u64) {
    // 0 and 1 both name the default stream.
    let is_alone = LEDGER.finished_launches.get() == LEDGER.launch_count.get()
        || LEDGER.busy_stream.get() == stream.max(1);
    LEDGER
        .busy_stream
        .set(if is_alone { stream.max(1) } else { u64::MAX });
}

fn note_python_frames(launch: &Launch) {
    let Some(layout) = Layout::of(LEDGER.python[0].get()) else {
        return;
    };
    // SAFETY: the supervisor found that function there. It may be called without the interpreter's lock.
    let state =
        unsafe { core::mem::transmute::<u64, extern "C" fn() -> u64>(LEDGER.python[1].get())() };
    for (slots, place) in launch.python.iter().zip(
        layout
            .frames(state, |address| cuwhy_peek(address))
            .chain([[0; 2]]),
    ) {
        slots
            .iter()
            .zip(place)
            .for_each(|(slot, word)| slot.set(word));
    }
}

fn pointer_in(values: &Values, [index, offset]: [u32; 2]) -> u64 {
    read(values[index as usize % PARAMETERS] + u64::from(offset))
}

/// Such work is numbered as a launch, so that a later wait for its stream shows it to be over.
pub(super) fn enqueue_wait(stream: u64, call: impl FnOnce() -> u64) -> u64 {
    note_stream(stream);
    quiet::note_waiter(record(None, &[0; 7], true, false));
    quiet::submit(call)
}

fn launch_graph(stream: u64, call: impl FnOnce() -> u64) -> u64 {
    if LEDGER.node_count.get() > 0
        && let Some(context) = driver::current_context()
        && !loading::update_table(context)
    {
        LEDGER.stale_graph_launches.bump();
    }
    note_stream(stream);
    record(None, &[0; 7], false, false);
    quiet::submit(call)
}

/// The bounds to pass to the checked copy, and whether a proof shows that it is not needed.
fn bound_pointers(plan: &Plan, shape: &Shape, values: &Values) -> (Extra, bool) {
    let mut added = Extra {
        launch: 0,
        doubts: 0,
        bounds: [[0; 2]; ROOTS],
    };
    let mut with_blocks_before = added.bounds;
    for (index, &root) in plan.roots.iter().enumerate().take(plan.root_count as usize) {
        let reach = memory::reach_of(pointer_in(values, root));
        added.bounds[index] = reach.bounds;
        added.doubts |= u64::from(reach.is_in_doubt) << index;
        with_blocks_before[index] = [
            reach.block_before.unwrap_or(reach.bounds[0]),
            reach.bounds[1],
        ];
    }
    if is_proven(
        plan,
        &Given {
            shape,
            values,
            bounds: &added.bounds,
        },
    ) {
        return (added, true);
    }
    let is_between_blocks = with_blocks_before != added.bounds;
    if plan.image != 0
        && (is_between_blocks || plan.needs_table != 0 && memory::have_blocks_touched())
    {
        LEDGER.launches_between_blocks.bump();
    }
    added.bounds = with_blocks_before;
    let is_proven = is_between_blocks
        && is_proven(
            plan,
            &Given {
                shape,
                values,
                bounds: &added.bounds,
            },
        );
    (added, is_proven)
}

pub(super) fn launch(
    function: &Function,
    a: &Arguments,
    original: &dyn Fn(&Arguments) -> u64,
) -> u64 {
    // The positions of the kernel, of its parameters and of `extra`.
    let ([kernel, pointers, extra], shape, stream) = match function.name {
        "cuGraphLaunch" => return launch_graph(a[1], || original(a)),
        "cuLaunchKernelEx" if a[0] == 0 => return original(a),
        "cuLaunchKernelEx" => ([1, 2, 3], shape_at(a[0]), read(a[0] + 32)),
        _ => (
            [0, 9, 10],
            core::array::from_fn(|index| a[index + 1] & 0xffff_ffff),
            a[8],
        ),
    };
    note_stream(stream);
    let is_captured = quiet::is_capturing(stream);
    let start = |a: &Arguments| {
        if is_captured {
            original(a)
        } else {
            quiet::submit(|| original(a))
        }
    };
    let unplanned = || {
        let result = start(a);
        if result as u32 == 0 {
            LEDGER.unplanned_launches.bump();
        }
        result
    };
    let Some((variant, plan)) = variant_for(a[kernel], &shape, is_captured) else {
        return unplanned();
    };
    let has_extra = function.name != "cuLaunchCooperativeKernel";
    let Some(mut values) = values(plan, a[pointers], if has_extra { a[extra] } else { 0 }) else {
        return unplanned();
    };
    let (mut added, is_proven) = bound_pointers(plan, &shape, &values);
    let mut checked = if is_proven {
        None
    } else {
        checked_copy(&variant, &shape)
    };
    // A graph's table is brought up to date when the graph is launched.
    let needs_table = !is_captured && (plan.needs_table != 0 || added.doubts != 0);
    if checked.is_some() && needs_table && !loading::update_table(variant.key.context) {
        variant.report(Obstacle::BusyDevice);
        checked = None;
    }
    added.launch = record(
        Some((plan, &values)),
        &shape,
        is_proven || checked.is_some(),
        is_captured,
    );
    if plan.may_wait != 0 && !is_captured {
        quiet::note_waiter(added.launch);
    }
    if let Some(checked) = checked {
        values[plan.parameter_count as usize] = address(&added);
        let mut replaced = *a;
        (replaced[kernel], replaced[pointers], replaced[extra]) = (checked, address(&values), 0);
        if start(&replaced) as u32 == 0 {
            return 0;
        }
    }
    let result = start(a);
    if result as u32 != 0 {
        let limits = [
            Attribute::MostThreads,
            Attribute::Registers,
            Attribute::StaticShared,
            Attribute::DynamicShared,
        ];
        for (slot, attribute) in x86_64::thread().0.kernel_limits.iter().zip(limits) {
            slot.set(attribute.of(variant.original).unwrap_or(0));
        }
    } else if checked.is_some() {
        variant.report(Obstacle::Resources);
    }
    result
}

/// `CUDA_KERNEL_NODE_PARAMS_v2` as words: the function, the shape, the parameters, `extra`, the kernel, the context.
type Node = [u64; 9];

pub(super) fn set_node(
    position: usize,
    a: &Arguments,
    original: &dyn Fn(&Arguments) -> u64,
) -> u64 {
    let Some(mut node) = a
        .get(position)
        .filter(|&&at| at != 0)
        .map(|&at| read::<Node>(at))
    else {
        return original(a);
    };
    let shape = shape_at(a[position] + 8);
    let found = variant_for(if node[0] != 0 { node[0] } else { node[7] }, &shape, true);
    if let Some((variant, plan, values)) =
        found.and_then(|(variant, plan)| Some((variant, plan, values(plan, node[5], node[6])?)))
    {
        let checked = checked_copy(&variant, &shape);
        record(Some((plan, &values)), &shape, checked.is_some(), true);
        // Looking the pointers up enters memory that only the driver knows.
        plan.roots
            .iter()
            .take(plan.root_count as usize)
            .for_each(|&root| _ = memory::reach_of(pointer_in(&values, root)));
        (node[0], node[7]) = (checked.unwrap_or(0), 0);
        let mut replaced = *a;
        replaced[position] = address(&node);
        if checked.is_some() {
            if original(&replaced) as u32 == 0 {
                return 0;
            }
            variant.report(Obstacle::Resources);
        }
    }
    original(a)
}

/// A program that reads a node back must find its own kernel there.
pub(super) fn restore_node(node: u64) {
    if let Some(variant) = prepare::with_checked_function(cuwhy_peek(node)) {
        let kernel = if variant.key.handle == variant.original {
            0
        } else {
            variant.key.handle
        };
        let mut restored = read::<Node>(node);
        (restored[0], restored[7]) = (variant.original, kernel);
        // SAFETY: the driver has just filled in the whole struct.
        unsafe { (node as *mut Node).write_unaligned(restored) };
    }
}
